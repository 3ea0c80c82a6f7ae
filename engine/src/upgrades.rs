//! Bringing the views of a data folder up to this build's semantics.
//!
//! A stored view holds values that an older build computed, which a corrected function's retraction
//! would not cancel. So the log is replayed on the stored plans, and then each older view is planned
//! again and rebuilt. All of them change at one epoch, in one group of the log: after a crash either
//! all is done or it starts over.
//!
//! No definition stops the start. One that this build refuses makes its view fail until it is replaced.

use std::collections::BTreeSet;
use std::sync::Arc;

use viewmill_change::{Code, Column, Error, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_sql::{Definition, SEMANTICS};

use crate::catalog::{Body, Catalog, Entry, Materialized};
use crate::epochs::{Input, State};
use crate::metric_views::metric_columns;
use crate::reads::Reader;
use crate::redefine::{Defined, defined};
use crate::views::used_columns;

/// What planning a materialized view again has given.
enum Planned {
    View(Box<Materialized>),
    /// Its definition is not valid in this build.
    Refused(Error),
    /// It may be tried again at the next start.
    Postponed(Error),
}

fn refused(cause: Error) -> Error {
    let cause = cause.unplaced().at("its stored definition is not valid in this version");
    cause.with_hint("give it a new definition with CREATE OR REPLACE, or DROP it")
}

impl Materialized {
    /// Whether its plan is known to compute what its definition means in this build.
    pub fn is_current(&self) -> bool {
        self.semantics == SEMANTICS && self.fault.is_none() && self.definition.is_ok()
    }
}

impl Entry {
    /// Makes it the plain or metric view that its stored statement has been bound as.
    pub fn define(&mut self, bound: Result<Defined>) {
        self.body = match bound {
            Ok(Defined::Query(definition)) => Body::View(definition),
            Ok(Defined::Metrics(view)) => {
                self.columns = metric_columns(&view);
                Body::Metrics(Arc::new(view))
            }
            Err(cause) => Body::Broken(cause),
        };
    }
}

impl Catalog {
    /// Binds a view's stored statement. A query keeps the names and types of its stored columns.
    pub fn bind_stored(&self, entry: &Entry) -> Result<Defined> {
        let metric_view = |id: RelationId| self.entries.get(&id)?.metric_view().cloned();
        let bound = Error::catch(|| match defined(&entry.sql, &entry.bindings, &metric_view)? {
            Defined::Query(query) => query.conformed(&entry.plain_columns()).map(Defined::Query),
            metrics => Ok(metrics),
        });
        // A broken metric view would be said not to exist.
        bound.map_err(|cause| self.check_definitions_under(entry).err().unwrap_or(refused(cause)))
    }

    /// As [`Self::bind_stored`], for a materialized view.
    pub fn bind_stored_query(&self, entry: &Entry) -> Result<Definition> {
        match self.bind_stored(entry)? {
            Defined::Query(definition) => Ok(definition),
            Defined::Metrics(_) => Err(Code::Damaged.error("a view's statement defines no query")),
        }
    }

    /// Fails if a plain or metric view that is part of the entry's plan is broken.
    fn check_definitions_under(&self, entry: &Entry) -> Result<()> {
        let is_stored = |id: RelationId| self.entries[&id].materialized().is_some();
        for id in self.upstream_until(entry.reads.keys().copied(), is_stored) {
            self.entries[&id].check_definition()?;
        }
        Ok(())
    }

    /// Binds the broken plain and metric views again, as what they read may have been mended.
    fn mend_plain_views(&mut self) {
        for id in self.upstream(self.entries.keys().copied()) {
            if matches!(self.entries[&id].body, Body::Broken(_)) {
                let bound = self.bind_stored(&self.entries[&id]);
                self.entries.get_mut(&id).expect("it was just found").define(bound);
                self.version += 1;
            }
        }
        self.sort();
    }
}

impl Reader<'_> {
    /// Upgrades every view that is not current, as far as it can. Returns what admin should be told.
    pub fn upgrade_views(&self) -> Result<Vec<String>> {
        let mut state = self.shared.state.lock();
        state.catalog.mend_plain_views();
        let mut warnings = Vec::new();
        for entry in state.catalog.entries.values() {
            warnings.extend(entry.check_definition().err().map(|error| error.to_string()));
        }
        let mut outdated = Vec::new();
        for id in &state.catalog.order {
            let view = state.catalog.entries[id].materialized();
            if let Some(view) = view.filter(|view| !view.is_current()) {
                outdated.push((*id, view.clone()));
            }
        }
        drop(state);
        if !outdated.is_empty() {
            let plans = outdated.into_iter().map(|(id, old)| (id, self.plan_again(id, &old)));
            let plans = Vec::from_iter(plans);
            warnings.extend(self.shared.state.lock().upgrade(plans)?);
        }
        Ok(warnings)
    }

    fn plan_again(&self, id: RelationId, old: &Materialized) -> Planned {
        let state = self.shared.state.lock();
        let entry = &state.catalog.entries[&id];
        let columns = entry.plain_columns();
        let bound = state.catalog.check_definitions_under(entry);
        let bound = bound.and_then(|()| state.catalog.bind_stored_query(entry));
        drop(state);
        let plan = |definition: Definition| {
            let view =
                self.materialize(definition, old.layout.clone(), |_| Ok(old.policy.clone()))?;
            if Column::of(&view.kept.schema) != columns {
                return Err(Code::TypeMismatch.error("its columns would change their types"));
            }
            Ok(view)
        };
        let planned =
            bound.and_then(|definition| Error::catch(|| plan(definition)).map_err(refused));
        let mut view = match planned {
            Ok(view) => view,
            Err(cause) => return Planned::Refused(cause),
        };
        // A cast to a stored type hides the query's ORDER BY.
        if view.kept.order.is_empty() {
            view.kept.order = old.kept.order.clone();
        }
        let lacks_columns = self.shared.state.lock().lacks_lake_columns(&view);
        if lacks_columns && let Err(cause) = self.load_lakes([&view].into_iter()) {
            return Planned::Postponed(cause);
        }
        Planned::View(Box::new(view))
    }
}

impl State {
    /// Whether the view reads a column that a lake table does not keep. If not, no store is asked.
    fn lacks_lake_columns(&self, view: &Materialized) -> bool {
        view.inputs.iter().any(|input| {
            let Some(table) = self.catalog.entries.get(input).and_then(Entry::lake) else {
                return false;
            };
            let used = used_columns(&view.kept.plan, *input);
            let cover = table.kept.cover.as_ref();
            cover.is_none_or(|cover| used.iter().any(|at| !cover.columns.contains(at)))
        })
    }

    /// `plans` has each view after those that it reads. Returns what admin should be told.
    fn upgrade(&mut self, plans: Vec<(RelationId, Planned)>) -> Result<Vec<String>> {
        self.refresh()?;
        let mut changes = Outputs::new();
        let mut altered = BTreeSet::new();
        let mut warnings = Vec::new();
        // Each view is built from its inputs' old rows, and takes their differences in the epoch below.
        // A difference has only the columns that are used, so the views that use them go first.
        for (id, planned) in plans.into_iter().rev() {
            let (cause, is_refused) = match planned {
                Planned::View(view) => match self.adopt(id, *view, &mut changes) {
                    Ok(()) => {
                        altered.insert(id);
                        continue;
                    }
                    Err(cause) => (cause, false),
                },
                Planned::Refused(cause) => (cause, true),
                Planned::Postponed(cause) => (cause, false),
            };
            let before = self.fault(id).cloned();
            warnings.push(self.keep_stored_plan(id, cause, is_refused));
            if self.fault(id) != before.as_ref() {
                altered.insert(id);
            }
        }
        if altered.is_empty() {
            return Ok(warnings);
        }
        self.catalog.version += 1;
        self.catalog.sort();
        let mut rebuilt = Vec::new();
        for id in self.catalog.order.clone() {
            if changes.contains_key(&id) {
                self.note_whole(id)?;
                rebuilt.push(self.catalog.entries[&id].name.to_string());
            } else if altered.contains(&id) {
                self.note_definition(id);
            }
        }
        if !rebuilt.is_empty() {
            warnings.push(format!("built again for this version: {}", rebuilt.join(", ")));
        }
        // Even an empty difference would count as a cause for a refresh.
        changes.retain(|_, batches| batches.iter().any(|batch| !batch.is_empty()));
        self.seal(Input { changes, ..Input::default() })?;
        self.settle()?;
        Ok(warnings)
    }

    /// Makes `view` the plan of `id`. If that takes a new dataflow, its difference goes in `changes`.
    fn adopt(&mut self, id: RelationId, view: Materialized, changes: &mut Outputs) -> Result<()> {
        let reads = view.definition.clone()?.reads()?;
        let old = self.catalog.entries[&id].materialized().expect("only these are planned");
        let is_same = old.kept.plan.fingerprint() == view.kept.plan.fingerprint();
        // A rebuild also gives a failing view's errors their present wording.
        let is_needless = self.dataflow.check(id).is_ok() || !self.has_whole_inputs(old);
        if is_same && is_needless {
            let entry = self.catalog.entries.get_mut(&id).expect("it was just found");
            entry.body = Body::Materialized(Box::new(view));
        } else {
            changes.extend(self.rebuild(vec![(id, view)])?);
        }
        self.catalog.entries.get_mut(&id).expect("it was just found").reads = reads;
        Ok(())
    }

    fn has_whole_inputs(&self, view: &Materialized) -> bool {
        view.inputs.iter().all(|input| self.check_whole(*input).is_ok())
    }

    /// Leaves a view as it was stored. One that `is_refused` fails from here on, unless it could
    /// never be replaced, as its rows are the only record of its input. Returns a warning.
    fn keep_stored_plan(&mut self, id: RelationId, cause: Error, is_refused: bool) -> String {
        let entry = &self.catalog.entries[&id];
        let title = entry.title();
        let mut view = entry.materialized().expect("only these are planned").clone();
        if !self.has_whole_inputs(&view) {
            view.fault = None;
        } else if is_refused {
            view.fault = Some(cause.clone());
        }
        let entry = self.catalog.entries.get_mut(&id).expect("it was just found");
        let warning = if view.fault.is_some() {
            // A plain view between the two may be replaced, while this plan goes on reading them.
            for input in &view.inputs {
                entry.reads.entry(*input).or_default();
            }
            cause.at(title).to_string()
        } else {
            format!("{title} goes on as an earlier version planned it: {}", cause.message())
        };
        entry.body = Body::Materialized(Box::new(view));
        warning
    }
}
