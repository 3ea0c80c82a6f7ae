//! Plans and runs a statement's queries against one snapshot, on the session's own thread. Grants are
//! checked when a name is resolved. Policies are applied to rows as they leave storage, before any of
//! a reader's own expressions can run on them.

pub(crate) mod constraints;
mod explain;
mod fetch;
mod guards;
mod lakes;
mod masks;
mod names;
mod operators;
mod results;
mod rewrite;
mod running;
mod screen;
mod subscribe;
pub(crate) mod system;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use viewmill_catalog::access::UserId;
use viewmill_catalog::{Catalog, Entry, Schema, Search};
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_lake::Lake;
use viewmill_plan::SMALL_BYTES;
use viewmill_sql::{Backends, Definition, Name, Path, Query, Rows, Run, Select, Signal};
use viewmill_store::{Overlay, Version};

pub(crate) use explain::explain;
pub(crate) use guards::broken_policies;
pub(crate) use masks::masked;
pub(crate) use operators::{explain_view, list_operators};
pub(crate) use results::{Preferences, answer};
pub(crate) use running::{Assignment, PlanKey, Running, SessionState};
pub(crate) use subscribe::{followed_columns, subscribe, subscribe_to};

use crate::commands::{Pin, stale};
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::{numbers, sources};

/// A transaction's changes to each table that it has written.
pub(crate) type Overlays = BTreeMap<RelationId, Overlay>;

/// A session's own external tables.
pub(crate) type Temporary = BTreeMap<RelationId, (Entry, Arc<Lake>)>;

static NO_OVERLAYS: Overlays = Overlays::new();
static NO_TABLES: Temporary = Temporary::new();

/// What one statement sees: the catalog by its session's names, and the rows of one epoch under
/// its transaction's own changes.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub shared: &'a Shared,
    pub snapshot: &'a Snapshot,
    /// Under `REPEATABLE READ`, the rows are those of this moment.
    pub pin: Option<&'a Arc<Pin>>,
    pub search: &'a Search,
    /// The engine's own statements have none.
    pub session: Option<&'a dyn SessionState>,
    pub overlays: &'a Overlays,
    pub excluded: Option<&'a Rows>,
    pub temporary: &'a Temporary,
    pub running: &'a Running<'a>,
    /// Whose rights it has, and whom `current_user()` names.
    pub user: UserId,
    pub caller: UserId,
    /// The table of a write that reads no other. Its errors can only quote what the write names.
    pub written_alone: Option<RelationId>,
    /// A view that it plans may rely on how the views under that change.
    pub trusts_views: bool,
}

/// An error without its cause, which might tell of rows or relations that the reader may not see.
pub(crate) fn concealed(error: Error) -> Error {
    match error.is(Code::Forbidden) || error.is(Code::Limit) || is_from_outside(&error) {
        true => error,
        false => error
            .unplaced()
            .reworded(|_| "the rows could not be read or computed".into())
            .with_hint("admin is shown the cause"),
    }
}

/// Whether the error comes from other statements or from the server, and not from what is computed.
pub(crate) fn is_from_outside(error: &Error) -> bool {
    use Code::{Cancelled, Conflict, OutOfMemory, Stale, Stopping, Terminated};
    [Cancelled, Conflict, OutOfMemory, Stale, Stopping, Terminated]
        .into_iter()
        .any(|code| error.is(code))
}

impl<'a> Reader<'a> {
    /// Admin's, outside any transaction.
    pub fn new(
        shared: &'a Shared,
        snapshot: &'a Snapshot,
        search: &'a Search,
        running: &'a Running<'a>,
    ) -> Self {
        Self {
            shared,
            snapshot,
            pin: None,
            search,
            session: None,
            overlays: &NO_OVERLAYS,
            excluded: None,
            temporary: &NO_TABLES,
            running,
            user: UserId::ADMIN,
            caller: UserId::ADMIN,
            trusts_views: false,
            written_alone: None,
        }
    }

    pub fn catalog(&self) -> &'a Catalog {
        &self.snapshot.catalog
    }

    /// The name that something which is made as `path` gets.
    pub fn name_of(&self, path: &Path) -> Name {
        self.search.name_of(self.catalog(), path)
    }

    pub fn schema_at(&self, path: &Path) -> Result<Schema> {
        self.search.schema_at(self.catalog(), path)
    }

    /// One that sees what has been committed, as a view's definition does.
    pub fn committed(&self) -> Self {
        Self { overlays: &NO_OVERLAYS, pin: None, ..*self }
    }

    /// The same with admin's rights, for work that its user has been found to be allowed.
    pub fn as_admin(&self) -> Self {
        Self { user: UserId::ADMIN, ..*self }
    }

    /// A reader with admin's rights, for whom `current_user()` is still this one.
    fn as_definer<'b>(&'b self, running: &'b Running<'b>) -> Reader<'b> {
        Reader {
            user: UserId::ADMIN,
            excluded: None,
            written_alone: None,
            running,
            ..self.committed()
        }
    }

    /// `error` as this reader may hear of it, where it comes from storage.
    fn told(&self, error: Error) -> Error {
        if self.user.is_admin() { error } else { concealed(error) }
    }

    /// What `now()` is in this statement.
    pub fn now_micros(&self) -> i64 {
        *self
            .running
            .now_micros
            .get_or_init(|| self.shared.environment.now_micros(self.snapshot.now_micros))
    }

    pub fn temporary_table(&self, path: &Path) -> Option<(RelationId, &'a Entry)> {
        let found =
            self.temporary.iter().find(|(_, (entry, _))| path.0 == [entry.name.name.as_str()]);
        found.map(|(id, (entry, _))| (*id, entry))
    }

    /// What `path` names, if the reader has any grant on it.
    pub fn find(&self, path: &Path) -> Result<(RelationId, &'a Entry)> {
        if let Some(found) = self.temporary_table(path) {
            return Ok(found);
        }
        let id = self.catalog().find_for(self.user, path, self.search, None)?;
        Ok((id, self.catalog().get(id)?))
    }

    /// The table as this statement sees it, without the transaction's own changes.
    pub fn version(&self, id: RelationId) -> Result<&'a Version> {
        let present = &self.snapshot.table(id)?.rows;
        match self.pin.and_then(|pin| pin.0.tables.get(&id)) {
            Some(pinned) if !pinned.rows.has_columns_of(present) => {
                Err(Pin::lost().at(self.catalog().get(id)?.title()))
            }
            Some(pinned) => Ok(&pinned.rows),
            None => Ok(present),
        }
    }

    /// Reads the sources to their ends, if the statement must see those and has not done so. This
    /// snapshot is then stale.
    pub fn wait_for_sources(&self) -> Result<()> {
        let has_sources = || !self.catalog().lakes.is_empty() || !self.snapshot.feeds().is_empty();
        if !self.running.waits_for_sources.take() || self.pin.is_some() || !has_sources() {
            return Ok(());
        }
        sources::catch_up(self.shared, self.snapshot, &self.running.deadline)?;
        Err(stale())
    }

    /// As [`Self::wait_for_sources`], for the tables under `ids` that keep their rows. It is for
    /// work that the coordinator does, which needs no new snapshot.
    pub fn wait_for_tables_under(&self, ids: impl IntoIterator<Item = RelationId>) -> Result<()> {
        if !self.running.waits_for_sources.get() {
            return Ok(());
        }
        let under = self.catalog().upstream(ids);
        let mut feeds = self.snapshot.feeds();
        feeds.retain(|(id, _)| under.contains(id) && self.snapshot.tables[id].rows.retains());
        sources::read_to_ends(self.shared, &feeds, &self.running.deadline)
    }

    pub fn plan(&self, select: &Select) -> Result<Arc<Query>> {
        let now_micros = self.now_micros();
        let values = self.running.parameters;
        // What a pinned transaction computes afresh depends on its moment, which is no part of a plan's key.
        let Some(plans) = self.running.plans.filter(|_| self.pin.is_none()) else {
            let types = Vec::from_iter(values.iter().map(|value| Some(value.data_type().clone())));
            let definition = Definition::with_parameters(select, self, &types)?;
            return definition.bound(values)?.once(self, now_micros).map(Arc::new);
        };
        let is_unfit = |id: &RelationId| {
            self.snapshot.check_view(*id).is_err() || self.snapshot.lag(*id, now_micros).is_some()
        };
        let key = PlanKey {
            catalog_version: self.catalog().version,
            search: self.search.clone(),
            zone: self.running.zone,
            tuning: self.running.tuning.get(),
            own_tables: self.overlays.keys().chain(self.temporary.keys()).copied().collect(),
            unfit_views: self.snapshot.irregular.iter().copied().filter(is_unfit).collect(),
        };
        let mut plans = plans.lock();
        let query = plans.query(select, values, key, self, now_micros);
        if self.running.lakes.is_named.get() {
            plans.clear();
        }
        query
    }

    /// `written` is the table that the query is part of a write to.
    pub fn run(&self, query: &Query, written: Option<RelationId>) -> Result<Rows> {
        /// A result waits on disk while it is sent. A user's may be this many times the memory limit.
        const MAX_RESULT_MULTIPLE: u64 = 4;
        let memory = &self.shared.environment.memory;
        let before = Cell::new(None);
        let watch = || {
            self.running.check()?;
            if memory.limit().is_none() {
                return Ok(());
            }
            let now = memory.resident();
            before.set(before.get().or(Some(now)));
            if before.get() < now.checked_sub(SMALL_BYTES as u64) {
                self.shared.check_memory()
            } else {
                Ok(())
            }
        };
        watch()?;
        if !self.user.is_admin() && self.running.notes_reads.get() {
            self.running.read_relations.borrow_mut().extend(query.relations());
        }
        self.running.max_bytes.update(|max| max.filter(|_| !self.reads_hidden(query)));
        let run = Run {
            parameters: self.running.parameters,
            written,
            open: &|scan| self.open_lake(scan),
            watch: &watch,
            room: &|bytes| self.shared.make_room(bytes),
            backends: self,
            memory,
            max_result_bytes: match memory
                .limit()
                .filter(|_| written.is_none() && !self.user.is_admin())
            {
                Some(limit) => limit.saturating_mul(MAX_RESULT_MULTIPLE) as usize,
                None => usize::MAX,
            },
        };
        let listed = self.sync_chosen(query)?;
        // The views that rewrite has chosen must still stand for their queries where the rows come from.
        let check_choices = |snapshot: &Snapshot| {
            let is_outdated = |id: &RelationId| {
                !snapshot.catalog.agrees_on(self.catalog(), *id)
                    || snapshot.lag(*id, self.now_micros()).is_some()
                    || snapshot.is_held(*id) && snapshot.check_query(*id).is_err()
            };
            let has_moved = |(id, digest): &(RelationId, u64)| {
                snapshot
                    .lakes
                    .get(id)
                    .and_then(|table| table.kept.matched)
                    .is_none_or(|(_, own)| own != *digest)
            };
            if query.choices.used.iter().any(is_outdated) || listed.iter().any(has_moved) {
                return Err(
                    Code::WrongState.error("the views have changed since the query was planned")
                );
            }
            Ok(())
        };
        let rows = query.run(&self.shared.executor, &run, &mut |scans| {
            let fetched = self.fetch_screened(scans, &|scans| {
                self.fetch(scans, !listed.is_empty(), &check_choices)
            })?;
            if self.running.counts_bytes.get() || self.running.max_bytes.get().is_some() {
                self.running
                    .read_bytes
                    .set(fetched.iter().flatten().map(|batch| batch.bytes() as u64).sum());
            }
            self.running.check_bytes(
                self.running.read_bytes.get() + self.running.lakes.expected_bytes.get(),
            )?;
            Ok(fetched)
        });
        self.finish_lake_scans();
        rows.map_err(|error| if self.reads_hidden(query) { concealed(error) } else { error })
    }

    /// Whether the query computes from something of which the reader is only granted a view.
    pub fn reads_hidden(&self, query: &Query) -> bool {
        !self.user.is_admin()
            && query.scan_list().iter().any(|scan| {
                let rights = self.catalog().rights(self.user, scan.relation);
                self.written_alone != Some(scan.relation)
                    && !(rights.reads_any()
                        && scan.columns.iter().all(|column| rights.reads(column)))
            })
    }
}

impl Backends for Reader<'_> {
    fn own_pid(&self) -> i32 {
        self.running.pid
    }

    fn signal(&self, pid: i32, signal: Signal) -> Result<bool> {
        self.shared.backends.signal(self.caller, pid, signal)
    }

    fn look_up(&self, function: &str, arguments: &[Option<&str>]) -> Result<Option<String>> {
        system::look_up(self, function, arguments)
    }

    fn next_numbers(&self, table: RelationId, column: usize, count: usize) -> Result<Vec<i64>> {
        let definition = &self.catalog().get(table)?.columns[column];
        let identity = definition.identity.expect("only such a column has this default");
        let first = numbers::take(self.shared, (table, column), count, &|| self.running.check())?;
        (first..).take(count).map(|earlier| identity.number(earlier, &definition.column)).collect()
    }
}
