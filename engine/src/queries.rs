//! A session's queries: answered from a view or the cache where that gives the same rows, within
//! `maximum_bytes`, and explained.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Code, RelationId, Result};
use viewmill_sql::{Candidate, Kind, Query, Rows, Scan, Select, Tuning};

use crate::cache::{Cached, Key};
use crate::catalog::Body;
use crate::describe::Listing;
use crate::epochs::State;
use crate::reads::{Overlays, Running};
use crate::{Session, Status};

impl State {
    /// Why a materialized view cannot stand in for what it reads, if it cannot.
    fn obstacle(&self, id: RelationId, overlays: &Overlays) -> Option<String> {
        let fault = |id: RelationId| match self.catalog.entries[&id].table() {
            Some(_) if overlays.contains_key(&id) => {
                Some("this transaction has written its tables".into())
            }
            Some(table) if !table.rows.retains() => {
                Some("its table has retain = false, so query the view by name".into())
            }
            _ => None,
        };
        self.catalog
            .upstream([id])
            .into_iter()
            .find_map(fault)
            .or_else(|| Some(format!("it is failing: {}", self.check(id).err()?.message())))
    }

    pub fn candidates(
        &self,
        relations: &BTreeSet<RelationId>,
        overlays: &Overlays,
    ) -> Vec<Candidate> {
        let rows = |id: &RelationId| {
            match &self.catalog.entries[id].body {
                Body::Table(table) => table.rows.count() as i64,
                // Files cost more to read than as many rows in memory.
                Body::Lake(table) => 10 * table.kept.records as i64,
                _ => self.dataflow.rows(*id),
            }
        };
        // Each relation under the views is looked into once, however many of them read it.
        let mut is_clear = std::collections::BTreeMap::new();
        let candidate = |id: &RelationId| {
            let view = self.catalog.entries[id]
                .materialized()
                .filter(|view| !view.inputs.is_disjoint(relations))?;
            let is_usable = self.dataflow.check(*id).is_ok()
                && self.catalog.is_named(*id)
                && self.lag(*id).is_none()
                && view.inputs.iter().all(|input| {
                    *is_clear
                        .entry(*input)
                        .or_insert_with(|| self.obstacle(*input, overlays).is_none())
                });
            let saved_rows =
                view.inputs.intersection(relations).map(rows).sum::<i64>().saturating_sub(rows(id));
            let view = view.rewritable.clone()?;
            is_usable.then_some(Candidate { id: *id, view, saved_rows })
        };
        self.catalog.order.iter().filter_map(candidate).collect()
    }
}

impl Session {
    pub(crate) fn tuning(&self) -> Tuning {
        if self.settings.is("rewrite", "on") { Tuning::On } else { Tuning::Off }
    }

    pub(crate) fn query(&mut self, select: &Select, running: &Running) -> Result<Rows> {
        // Rather than compute a view afresh for writes that merely came in the same message.
        if self.ends_message
            && self.transaction.status == Status::Implicit
            && !self.transaction.overlays.is_empty()
        {
            let trial = Running { parameters: running.parameters, ..self.running() };
            self.reader(&trial).plan(select)?;
            if trial.recomputes.get() {
                self.transaction.commit(&self.engine.0)?;
            }
        }
        running.tuning.set(self.tuning());
        let planned = self.reader(running).plan(select);
        let may_differ = planned
            .as_ref()
            .map_or(self.tuning() != Tuning::Off, |query| !query.choices.used.is_empty());
        let rows = match planned.and_then(|query| self.cached(select, &query, running)) {
            // A view has failed or been replaced since it was chosen, or the tables would fail too.
            Err(error)
                if may_differ
                    && ![Code::Cancelled, Code::OutOfMemory, Code::Stopping]
                        .into_iter()
                        .any(|code| error.is(code)) =>
            {
                running.tuning.set(Tuning::Off);
                self.reader(running)
                    .plan(select)
                    .and_then(|query| self.cached(select, &query, running))
                    .map_err(|other| if error.is(Code::Limit) { error } else { other })?
                    .0
            }
            outcome => outcome?.0,
        };
        self.check_array_nulls(&rows).map(|()| rows)
    }

    /// The rows, and whether the cache had them.
    fn cached(
        &self,
        select: &Select,
        query: &Arc<Query>,
        running: &Running,
    ) -> Result<(Rows, bool)> {
        let (shared, reader) = (&self.engine.0, self.reader(running));
        running
            .max_bytes
            .set(self.settings.maximum_bytes().filter(|_| !reader.reads_hidden(query)));
        // A prepared look-up is as quick as the cache.
        let is_look_up = query.is_direct() && !running.parameters.is_empty();
        if is_look_up
            || !query.is_steady
            || !self.settings.is("cache", "on")
            || !self.transaction.overlays.is_empty()
        {
            return Ok((reader.run(query, None)?, false));
        }
        let (key, relations) = (
            Key::new(
                select,
                running.parameters,
                &self.schema,
                running.version.get(),
                !query.choices.used.is_empty(),
                self.user,
            )?,
            query.relations(),
        );
        let mut state = shared.state.lock();
        state.settle()?;
        // A lake's files change with no epoch.
        if relations.iter().any(|id| state.catalog.lakes.contains(id))
            || !state.catalog.lakes_under(query.choices.used.iter().copied()).is_empty()
        {
            drop(state);
            return Ok((reader.run(query, None)?, false));
        }
        let is_fresh = |cached: &Cached| {
            let is_unchanged = |id: &RelationId| {
                state.changed_at.get(id).is_none_or(|epoch| *epoch <= cached.epoch)
                    && state.check(*id).is_ok()
                    && state.halts(*id).is_empty()
            };
            state.catalog.version == running.version.get()
                && cached.relations == relations
                && cached.relations.iter().all(is_unchanged)
        };
        if let Some(cached) = shared.cache.lock().get(&key).filter(is_fresh) {
            running.epoch.set(Some(state.epoch));
            return running.check_bytes(cached.read_bytes).map(|()| (cached.rows, true));
        }
        // The system's tables change with no epoch.
        let can_keep = relations.iter().all(|id| state.catalog.entries.contains_key(id));
        drop(state);
        let rows = reader.run(query, None)?;
        if let Some(epoch) =
            running.epoch.get().filter(|_| can_keep && !running.is_uncacheable.get())
        {
            shared.cache.lock().put(
                key,
                Cached {
                    rows: rows.clone(),
                    epoch,
                    relations,
                    read_bytes: running.read_bytes.get(),
                },
            );
        }
        Ok((rows, false))
    }

    /// With `runs`, the query is run and its rows are dropped.
    pub(crate) fn explain(&self, select: &Select, runs: bool, running: &Running) -> Result<Rows> {
        running.tuning.set(if self.tuning() == Tuning::On {
            Tuning::Explained
        } else {
            Tuning::Off
        });
        let (reader, mut totals) = (self.reader(running), Vec::new());
        let query = reader.plan(select)?;
        if runs {
            let (rows, is_hit) = self.cached(select, &query, running)?;
            totals = vec![
                format!("bytes: {}", running.read_bytes.get()),
                format!("rows: {}", rows.len()),
                format!("cache: {}", if is_hit { "hit" } else { "miss" }),
            ];
        }
        let (mut lines, scans) = (query.explain(), query.scans());
        let lakes =
            scans.iter().filter(|_| !runs).map(|scan| Ok(reader.estimate_lake(scan)?.unwrap_or(0)));
        let lake_bytes = lakes.sum::<Result<u64>>()?;
        if !runs {
            let fetch = |state: &mut State, scans: &[Scan]| {
                state.settle().map(|()| {
                    scans.iter().map(|scan| reader.fetch(state, scan).unwrap_or_default()).collect()
                })
            };
            let bytes: usize = reader
                .fetch_screened(&scans, fetch)?
                .iter()
                .flatten()
                .map(ChangeBatch::bytes)
                .sum();
            totals.push(format!("bytes: {}", bytes as u64 + lake_bytes));
        }
        // The bytes of a look-up would tell whether a hidden row has its key.
        if reader.reads_hidden(&query) {
            totals[0] = "bytes: (hidden)".into();
        }
        let state = self.engine.0.state.lock();
        let (catalog, scanned) =
            (&state.catalog, BTreeSet::from_iter(scans.iter().map(|scan| scan.relation)));
        let is_visible = |id: &RelationId| state.rights(self.user, *id).reads_any();
        // A plan holds the definition of each view that is written out in it.
        if !self.user.is_admin()
            && catalog.names.values().any(|id| {
                !scanned.contains(id) && catalog.entries[id].kind() != Kind::Table && is_visible(id)
            })
            || !scanned.iter().all(is_visible)
        {
            lines.clear();
        }
        for id in &scanned {
            let name = catalog
                .entries
                .get(id)
                .or(self.temporary.get(id))
                .map(|entry| entry.name.to_string());
            lines.extend(
                name.map(|name| {
                    format!("scan: {}", if is_visible(id) { &name } else { "(hidden)" })
                }),
            );
        }
        let tables = |ids: &mut dyn Iterator<Item = RelationId>| {
            BTreeSet::from_iter(
                catalog
                    .upstream(ids)
                    .into_iter()
                    .filter(|id| catalog.entries[id].kind() == Kind::Table),
            )
        };
        let read = tables(&mut scanned.iter().copied());
        for &id in catalog.order.iter().filter(|id| {
            !scanned.contains(id)
                && catalog.is_named(**id)
                && is_visible(id)
                && !tables(&mut [**id].into_iter()).is_disjoint(&read)
        }) {
            let (entry, choices) = (&catalog.entries[&id], &query.choices);
            let view = entry.materialized().expect("only these are in the order");
            let under = view.inputs.iter().find(|input| {
                catalog.entries[input].materialized().is_some()
                    && !scanned.contains(input)
                    && !choices.used.contains(input)
            });
            let reason = match under {
                _ if self.tuning() == Tuning::Off => "rewrite is off".into(),
                _ if !self.user.is_admin() => "admin is shown why".into(),
                _ if catalog.upstream(scanned.iter().copied()).contains(&id) => {
                    "a view over it is read".into()
                }
                Some(under) => {
                    format!("it reads {}, which is not used", catalog.entries[under].name)
                }
                None => state
                    .lag(id)
                    .or(state.obstacle(id, &self.transaction.overlays))
                    .or(choices.skipped.get(&id).cloned())
                    .or(view.rewritable.as_ref().map(|view| view.usual_reason().into()))
                    .unwrap_or_default(),
            };
            lines.push(format!("skipped: {}: {reason}", entry.name));
        }
        Ok(Listing::of([lines, totals].concat()).text("plan", String::clone).rows())
    }

    fn check_array_nulls(&self, rows: &Rows) -> Result<()> {
        for batch in rows.batches().iter().filter(|_| self.settings.is("array_nulls", "error")) {
            if let Some(at) = batch.columns().iter().position(has_null_element) {
                let message = format!(
                    "Array cannot have a null element; error in writing field {}",
                    rows.schema().field(at).name()
                );
                return Err(Code::NullValue
                    .error(message)
                    .with_hint("add IGNORE NULLS, or print it with FORMAT('%T', ...)"));
            }
        }
        Ok(())
    }
}

fn has_null_element(values: &ArrayRef) -> bool {
    match values.data_type() {
        DataType::List(_) => values
            .as_list::<i32>()
            .iter()
            .flatten()
            .any(|items| items.null_count() > 0 || has_null_element(&items)),
        DataType::Struct(_) => values.as_struct().flatten().1.iter().any(has_null_element),
        _ => false,
    }
}
