//! What one statement sees: the catalog from its session's schema, and the rows of one epoch under
//! its transaction's own changes.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use arrow::compute::{SortColumn, lexsort_to_indices};
use viewmill_change::{ChangeBatch, Code, Epoch, RelationId, Result, as_key};
use viewmill_plan::GroupPart;
use viewmill_sql::{Definition, MetricView, Path, Plans, Query, Rows, Run, Scan, Select, Tuning};
use viewmill_store::Overlay;

use crate::Interrupt;
use crate::access::{UserId, concealed};
use crate::catalog::{Entry, Schema};
use crate::describe::SYSTEM_TABLES;
use crate::engine::Shared;
use crate::epochs::State;
use crate::lakes::{LakeReads, Temporary};
use crate::partitions::{check_filter, sifted};
use crate::redefine::Drafts;
use crate::refresh::Gate;

/// The id of the rows that `ON CONFLICT` calls `excluded`. The system tables' ids are just below.
pub(crate) const EXCLUDED: RelationId = RelationId::MAX;

pub(crate) type Overlays = BTreeMap<RelationId, Overlay>;

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub shared: &'a Shared,
    pub schema: &'a Schema,
    pub overlays: &'a Overlays,
    pub excluded: Option<&'a Rows>,
    /// Definitions that are not in the catalog yet.
    pub drafts: Option<&'a Drafts>,
    pub temporary: &'a Temporary,
    pub running: &'a Running<'a>,
    /// Whose rights it has, and whom `current_user()` names.
    pub user: UserId,
    pub caller: UserId,
    /// The table of a write that reads no other. Its errors can only quote what the write names.
    pub written_alone: Option<RelationId>,
}

/// All that a plan depends on: the catalog's version, the schema, the tables written so far,
/// whether it may use other views, and those that are failing or behind.
pub(crate) type Version = (u64, Schema, Vec<RelationId>, Tuning, BTreeSet<RelationId>);

/// One statement while it runs.
pub(crate) struct Running<'a> {
    pub parameters: &'a [ArrayRef],
    pub plans: Option<&'a parking_lot::Mutex<Plans<Version>>>,
    pub interrupt: Interrupt,
    pub started: Instant,
    pub timeout: Option<Duration>,
    pub waits_for_sources: bool,
    /// What `now()` is in each of its queries.
    pub now_micros: OnceCell<i64>,
    /// The epoch that it has read.
    pub epoch: Cell<Option<Epoch>>,
    pub warnings: RefCell<Vec<String>>,
    /// A materialized view was planned to be computed afresh.
    pub recomputes: Cell<bool>,
    pub tuning: Cell<Tuning>,
    /// The catalog's version when it was planned.
    pub version: Cell<u64>,
    pub read_bytes: Cell<u64>,
    pub max_bytes: Cell<Option<u64>>,
    pub lakes: LakeReads,
    /// A policy has made its result depend on more than the relations that it reads.
    pub is_uncacheable: Cell<bool>,
}

impl Running<'_> {
    pub fn new(interrupt: Interrupt, timeout: Option<Duration>, waits_for_sources: bool) -> Self {
        let (epoch, warnings, recomputes, tuning, version, read_bytes, max_bytes) =
            Default::default();
        Self {
            parameters: &[],
            plans: None,
            interrupt,
            started: Instant::now(),
            timeout,
            waits_for_sources,
            now_micros: OnceCell::new(),
            epoch,
            warnings,
            recomputes,
            tuning,
            version,
            read_bytes,
            max_bytes,
            lakes: LakeReads::default(),
            is_uncacheable: Cell::default(),
        }
    }

    /// Adds a warning, unless it has that one.
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        let is_new = !warnings.contains(&warning);
        warnings.extend(is_new.then_some(warning));
    }

    pub fn check_bytes(&self, bytes: u64) -> Result<()> {
        match self.max_bytes.get().filter(|max| bytes > *max) {
            Some(max) => Err(Code::Limit
                .error(format!("the query would read {bytes} bytes, and maximum_bytes is {max}"))
                .with_hint("EXPLAIN shows what it reads, and why each view is not used")),
            None => Ok(()),
        }
    }

    /// Fails once it has been cancelled or has run for too long.
    pub fn check(&self) -> Result<()> {
        match self.timeout.filter(|timeout| self.started.elapsed() > *timeout) {
            Some(timeout) => Err(Code::Cancelled
                .error(format!(
                    "the statement was cancelled after its statement_timeout of {timeout:?}"
                ))
                .with_hint(
                    "raise it with SET statement_timeout, or keep the query as a materialized view",
                )),
            None => self.interrupt.check(),
        }
    }
}

pub(crate) fn system_table(id: RelationId) -> Option<&'static str> {
    SYSTEM_TABLES.get((EXCLUDED - id).checked_sub(1)? as usize).copied()
}

impl<'a> Reader<'a> {
    /// Admin's.
    pub fn new(
        shared: &'a Shared,
        schema: &'a Schema,
        overlays: &'a Overlays,
        running: &'a Running<'a>,
    ) -> Self {
        static NONE: Temporary = Temporary::new();
        let (user, caller) = (UserId::ADMIN, UserId::ADMIN);
        Self {
            shared,
            schema,
            overlays,
            excluded: None,
            drafts: None,
            temporary: &NONE,
            running,
            user,
            caller,
            written_alone: None,
        }
    }

    pub fn metrics_of(&self, id: RelationId) -> Option<Arc<MetricView>> {
        self.drafts
            .and_then(|drafts| drafts.get(&id))
            .or(self.shared.state.lock().catalog.entries.get(&id))?
            .metric_view()
            .cloned()
    }

    /// Has `look` at what `path` names, and at which of its columns the reader may know of.
    pub fn with_entry<T>(
        &self,
        path: &Path,
        look: impl FnOnce(&Entry, &dyn Fn(&str) -> bool) -> T,
    ) -> Result<T> {
        let state = self.shared.state.lock();
        let named = || {
            state
                .find_for(self.user, path, self.schema, None)
                .map(|id| (id, &state.catalog.entries[&id]))
        };
        let (id, entry) = self.temporary_table(path).map_or_else(named, Ok)?;
        let rights = state.rights(self.user, id);
        Ok(look(entry, &|column| rights.lists(column)))
    }

    pub fn wait_for_sources(&self) -> Result<()> {
        if self.running.waits_for_sources {
            self.shared.catch_up(&self.running.interrupt, self.running.timeout)
        } else {
            Ok(())
        }
    }

    /// As [`Self::wait_for_sources`], for the tables under `ids` that keep their rows.
    pub fn wait_for_tables_under(&self, ids: impl IntoIterator<Item = RelationId>) -> Result<()> {
        let state = self.shared.state.lock();
        let (under, mut feeds) = (state.catalog.upstream(ids), state.feeds());
        let retains = |id: &RelationId| {
            state.catalog.entries[id].table().is_some_and(|table| table.rows.retains())
        };
        feeds.retain(|(id, _)| self.running.waits_for_sources && under.contains(id) && retains(id));
        drop(state);
        self.shared.read_to_ends(&feeds, &self.running.interrupt, self.running.timeout)
    }

    pub fn plan(&self, select: &Select) -> Result<Arc<Query>> {
        let (now_micros, version, failing) = {
            let mut state = self.shared.state.lock();
            let now_micros = state.refresh()?;
            let lagging = state.refreshers.keys().copied().filter(|id| state.lag(*id).is_some());
            (now_micros, state.catalog.version, state.dataflow.failing().chain(lagging).collect())
        };
        self.running.version.set(version);
        let now_micros = *self.running.now_micros.get_or_init(|| now_micros);
        let values = self.running.parameters;
        let Some(plans) = self.running.plans else {
            let types = Vec::from_iter(values.iter().map(|value| Some(value.data_type().clone())));
            return Definition::with_parameters(select, self, &types)?
                .bound(values)?
                .once(self, now_micros)
                .map(Arc::new);
        };
        let version = (
            version,
            self.schema.clone(),
            self.overlays.keys().copied().collect(),
            self.running.tuning.get(),
            failing,
        );
        let mut plans = plans.lock();
        let query = plans.query(select, values, version, self, now_micros);
        if self.running.lakes.is_named.get() {
            plans.clear();
        }
        query
    }

    /// `written` is the table that the query is part of a write to.
    pub fn run(&self, query: &Query, written: Option<RelationId>) -> Result<Rows> {
        /// A query that takes less than this is answered however little memory is left.
        const SMALL_BYTES: u64 = 16 << 20;
        let (memory, before) = (&self.shared.memory, Cell::new(None));
        let watch = || {
            self.running.check()?;
            let Some(now) = memory.limit.map(|_| memory.resident()) else {
                return Ok(());
            };
            before.set(before.get().or(Some(now)));
            if before.get() < now.checked_sub(SMALL_BYTES) {
                self.shared.check_memory()
            } else {
                Ok(())
            }
        };
        watch()?;
        self.running.max_bytes.update(|max| max.filter(|_| !self.reads_hidden(query)));
        let run = Run {
            parameters: self.running.parameters,
            written,
            open: &|scan| self.open_lake(scan),
            watch: &watch,
        };
        let listed = self.sync_chosen(query)?;
        let fetch = |state: &mut State, scans: &[Scan]| {
            state.settle()?;
            self.running.epoch.set(Some(state.epoch));
            let is_outdated = |id: &RelationId| {
                state.catalog.version != self.running.version.get()
                    || state.lag(*id).is_some()
                    || state.is_held(*id) && state.check_query(*id).is_err()
            };
            let has_moved = |(id, digest): &(RelationId, u64)| {
                state
                    .catalog
                    .entries
                    .get(id)
                    .and_then(|entry| entry.lake()?.kept.matched)
                    .is_none_or(|(_, own)| own != *digest)
            };
            if query.choices.used.iter().any(is_outdated) || listed.iter().any(has_moved) {
                return Err(Code::Conflict
                    .error("the views have changed since the query was planned")
                    .with_hint("run it again"));
            }
            scans.iter().map(|scan| self.fetch(state, scan)).collect()
        };
        let rows = query.run(&self.shared.executor, &run, &mut |scans| {
            let fetched = self.fetch_screened(scans, fetch)?;
            self.running
                .read_bytes
                .set(fetched.iter().flatten().map(|batch| batch.bytes() as u64).sum());
            self.running
                .check_bytes(
                    self.running.read_bytes.get() + self.running.lakes.expected_bytes.get(),
                )
                .map(|()| fetched)
        });
        self.running.read_bytes.set(self.running.read_bytes.get() + self.running.lakes.finish());
        rows.map_err(|error| if self.reads_hidden(query) { concealed(error) } else { error })
    }

    /// Whether the query computes from something of which the reader is only granted a view.
    pub fn reads_hidden(&self, query: &Query) -> bool {
        !self.user.is_admin() && {
            let state = self.shared.state.lock();
            let is_hidden = |scan: &Scan| {
                let rights = state.rights(self.user, scan.relation);
                self.written_alone != Some(scan.relation)
                    && !(rights.reads_any()
                        && scan.columns.iter().all(|column| rights.reads(column)))
            };
            query.scans().iter().any(is_hidden)
        }
    }

    pub fn fetch(
        &self,
        state: &mut State,
        Scan { relation: id, columns, keys, sieve, .. }: &Scan,
    ) -> Result<Vec<ChangeBatch>> {
        if let Some(rows) = system_table(*id)
            .map(|name| state.system_table(name, self.user))
            .transpose()?
            .as_ref()
            .or(self.excluded.filter(|_| *id == EXCLUDED))
        {
            let columns = columns
                .iter()
                .map(|name| rows.schema().index_of(name))
                .collect::<Result<Vec<_>, _>>()?;
            return Ok(rows
                .batches()
                .iter()
                .map(|batch| ChangeBatch::inserts(batch).project(&columns))
                .collect());
        }
        if self.temporary.contains_key(id) || state.catalog.lakes.contains(id) {
            return Ok(Vec::new());
        }
        state
            .check(*id)
            .map_err(|error| if self.user.is_admin() { error } else { concealed(error) })?;
        state.halts_for(self.user, *id).into_iter().for_each(|warning| self.running.warn(warning));
        if keys.as_ref().is_some_and(|keys| keys[0].is_empty()) {
            return Ok(Vec::new());
        }
        let entry = state.catalog.get(*id)?;
        if let Some(parts) = columns
            .iter()
            .map(|name| GroupPart::named(name))
            .collect::<Option<Vec<_>>>()
            .filter(|parts| !parts.is_empty() && entry.materialized().is_some())
        {
            return state.dataflow.look_up(*id, keys.as_deref(), Some(&parts));
        }
        let mut places = entry.layout(columns)?;
        if let Some(partitions) = entry
            .table()
            .and_then(|table| table.rows.partitions())
            .filter(|partitions| partitions.needs_filter)
        {
            check_filter(sieve.as_ref(), &partitions.scheme.columns(), "require_partition_filter")
                .map_err(|error| error.at(entry.title()))?;
        }
        match (entry.table(), self.overlays.get(id)) {
            (Some(table), _) if !table.rows.retains() && !self.user.is_admin() => {
                Err(Code::Forbidden.error("permission denied: the rows that this needs are not kept, and the user's policies cannot be applied to a stored view of them"))
            }
            (Some(table), _) if !table.rows.retains() => Err(Code::WrongState
                .error(format!("{} has retain = false, so it cannot be queried", entry.title()))
                .with_hint("query a materialized view over it")),
            (Some(table), Some(overlay)) => overlay.scan(&table.rows, &places, keys.as_deref()),
            (Some(table), None) if keys.is_some() => table.rows.scan(&places, keys.as_deref()),
            (Some(table), None) => sifted(&table.rows, &places, sieve.as_ref()),
            (None, _) => {
                let order =
                    entry.materialized().map(|view| view.kept.order.clone()).unwrap_or_default();
                let sort_keys: Vec<String> =
                    order.iter().map(|key| entry.columns[key.column].column.name.clone()).collect();
                places.extend(entry.layout(&sort_keys)?);
                let index = entry.materialized().map_or(&[][..], |view| &view.kept.index);
                let index_types = index.iter().map(|&at| &entry.columns[at].column.data_type);
                // The view may have been replaced since the query was planned.
                let is_level = |gate: &Gate| gate.is_level() && !gate.history.has_lost_rows;
                let rows = match keys.as_ref().filter(|keys| {
                    keys.iter().map(|key| key.data_type()).eq(index_types)
                        && state.gate(*id).is_none_or(is_level)
                }) {
                    Some(keys) => state
                        .dataflow
                        .look_up(*id, Some(keys), None)?
                        .iter()
                        .map(|rows| rows.project(&places))
                        .collect(),
                    None if let Some(gate) = state.gate(*id) => {
                        sifted(&gate.shown, &places, sieve.as_ref())?
                    }
                    None => state.snapshot(*id, &places)?,
                };
                if order.is_empty() || rows.is_empty() {
                    return Ok(rows);
                }
                let rows = ChangeBatch::concat(&rows)?;
                let (shown, sorted_by) = rows.columns().split_at(columns.len());
                let key = |(values, key): (&ArrayRef, &viewmill_plan::SortKey)| SortColumn {
                    values: as_key(values),
                    options: Some(key.options()),
                };
                let indices = lexsort_to_indices(
                    &sorted_by.iter().zip(&order).map(key).collect::<Vec<_>>(),
                    None,
                )?;
                Ok(vec![rows.with_columns(shown.to_vec()).take(&indices)?])
            }
        }
    }
}
