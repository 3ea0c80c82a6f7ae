//! A session's transaction. Its writes wait in overlays. What it creates is pending, and its changes
//! to names and access are edits to its own draft of the catalog. Others see none of it until the commit.

use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_catalog::{Catalog, Edit as CatalogEdit, Search};
use viewmill_change::{Code, Envelope, Epoch, Error, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_sql::{Edit, Modes};
use viewmill_store::{Overlay, Version};

use super::Settings;
use crate::commands::{Command, Commit, Pin};
use crate::interrupt::{Watch, to_the_end};
use crate::journal::Digest;
use crate::query::constraints::{changes_of, check_unique, unique_indexes};
use crate::query::{Overlays, Reader, Running};
use crate::shared::{Shared, log_access};
use crate::snapshot::Snapshot;
use crate::turns::Turn;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Status {
    #[default]
    Idle,
    /// Statements that a client sent together, with no `BEGIN`.
    Implicit,
    Open,
    /// A statement in it has failed, so it can only be rolled back.
    Failed,
}

/// A line for the log, which is written if the transaction commits.
pub(super) enum Event {
    Definition(String),
    Access(String),
}

#[derive(Default)]
pub(crate) struct Transaction {
    pub status: Status,
    /// What `BEGIN` and `SET TRANSACTION` have asked for.
    pub(super) modes: Modes,
    /// It has run a statement that reads, so its isolation can no longer change.
    pub(super) has_read: bool,
    pub(super) pin: Option<Arc<Pin>>,
    pub(super) overlays: Overlays,
    /// What made the overlays, each with the version that it was checked against, so that they can be made again up to a savepoint.
    writes: Vec<(RelationId, Version, Edit)>,
    pub(super) edits: Vec<CatalogEdit>,
    /// The entries that it has made. Those that it leaves with no name are removed at its end.
    pub(super) pending: Vec<RelationId>,
    /// Those of them that are `ON COMMIT DROP`.
    pub(super) fleeting: Vec<RelationId>,
    /// Each setting that has been given a value since the first `SET LOCAL`, with settings that have that value.
    pub(super) locals: Vec<(String, Settings)>,
    /// The statements of `serve`'s script that it has run, and whether that script has ended.
    pub(super) statements: Vec<Digest>,
    pub(super) ends_script: bool,
    pub(super) events: Vec<Event>,
    savepoints: Vec<Savepoint>,
    draft: Mutex<Option<Draft>>,
}

/// The catalog as a transaction last saw it.
struct Draft {
    /// The version of the committed catalog, and the number of edits.
    made_from: (u64, usize),
    catalog: Arc<Catalog>,
}

/// How long each of a transaction's lists was.
struct Savepoint {
    name: String,
    writes: usize,
    edits: usize,
    events: usize,
    locals: usize,
}

pub(super) fn only_grows() -> Error {
    Code::WrongKind
        .error("the append envelope takes no retraction")
        .with_hint("create the table with envelope = 'diff'")
}

fn overlay(overlays: &mut Overlays, id: RelationId, table: &Version, edit: &Edit) -> Result<()> {
    if table.envelope() == Envelope::Append && edit.removed.iter().any(|rows| !rows.is_empty()) {
        return Err(only_grows());
    }
    let overlay = match overlays.entry(id) {
        Entry::Occupied(slot) => slot.into_mut(),
        Entry::Vacant(slot) => slot.insert(Overlay::new(table)?),
    };
    overlay.edit(table, &edit.removed, &edit.added)
}

impl Transaction {
    /// `snapshot` as this transaction sees it, with its own edits to the catalog.
    pub(super) fn view_of(&self, snapshot: Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        if self.edits.is_empty() {
            return Ok(snapshot);
        }
        let key = (snapshot.catalog.version, self.edits.len());
        let mut draft = self.draft.lock();
        let catalog = match &*draft {
            Some(Draft { made_from, catalog }) if *made_from == key => catalog.clone(),
            _ => {
                let catalog = Arc::new(snapshot.catalog.edited(&self.edits)?);
                draft.insert(Draft { made_from: key, catalog }).catalog.clone()
            }
        };
        Ok(Arc::new(snapshot.with_catalog(catalog)))
    }

    /// Adds a write to the `table`, as the statement saw that.
    pub(super) fn stage(&mut self, id: RelationId, table: Version, mut edit: Edit) -> Result<()> {
        let memory = table.memory();
        edit.removed = memory.set_aside(edit.removed);
        edit.added = memory.set_aside(edit.added);
        overlay(&mut self.overlays, id, &table, &edit)?;
        self.writes.push((id, table, edit));
        Ok(())
    }

    pub(super) fn save(&mut self, name: &str) -> Result<()> {
        if !self.is_explicit() {
            return Err(Code::WrongState
                .error("SAVEPOINT needs a transaction")
                .with_hint("start one with BEGIN"));
        }
        let savepoint = Savepoint {
            name: name.into(),
            writes: self.writes.len(),
            edits: self.edits.len(),
            events: self.events.len(),
            locals: self.locals.len(),
        };
        self.savepoints.push(savepoint);
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| Code::WrongState.error(format!("savepoint \"{name}\" does not exist")))
    }

    pub(super) fn release(&mut self, name: &str) -> Result<()> {
        self.savepoint(name).map(|at| self.savepoints.truncate(at))
    }

    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let at = self.savepoint(name)?;
        self.savepoints.truncate(at + 1);
        let savepoint = &self.savepoints[at];
        self.writes.truncate(savepoint.writes);
        self.edits.truncate(savepoint.edits);
        self.events.truncate(savepoint.events);
        self.locals.truncate(savepoint.locals);
        *self.draft.get_mut() = None;
        self.overlays.clear();
        for (id, table, edit) in &self.writes {
            overlay(&mut self.overlays, *id, table, edit)?;
        }
        self.status = Status::Open;
        Ok(())
    }

    /// Commits what has been done so far, and returns its epoch if there was anything. `turn` is for
    /// all the tables that it has written, if the caller has that. After an error it must be rolled back.
    pub(super) fn commit(
        &mut self,
        shared: &Shared,
        turn: Option<Turn>,
        watch: Watch,
    ) -> Result<Option<Epoch>> {
        let mut epoch = None;
        if self.has_work() {
            let was_alone = turn.is_some();
            let _turn = turn.map_or_else(
                || shared.turns.take(self.overlays.keys().copied().collect(), watch),
                Ok,
            )?;
            epoch = Some(loop {
                watch()?;
                let commit = self.prepare(shared.published.latest())?;
                if !was_alone {
                    self.check_unique(shared, &commit.basis)?;
                }
                match shared.commit(commit, watch) {
                    // Time has changed one of its tables since it was checked.
                    Err(error) if error.is(Code::Stale) => {}
                    outcome => break outcome?,
                }
            });
        }
        for event in self.events.drain(..) {
            match event {
                Event::Definition(line) => {
                    shared.environment.counters.inform(format_args!("{line}"))
                }
                Event::Access(line) if shared.published.latest().is_serving => {
                    log_access(format_args!("{line}"))
                }
                Event::Access(_) => {}
            }
        }
        self.end(shared);
        Ok(epoch)
    }

    /// Others may have committed the same values since its statements were checked.
    fn check_unique(&self, shared: &Shared, basis: &Arc<Snapshot>) -> Result<()> {
        for id in self.overlays.keys() {
            let indexes = unique_indexes(&basis.catalog, *id, &self.edits);
            let own = || self.writes.iter().filter(|(table, ..)| table == id);
            if indexes.is_empty() {
                continue;
            }
            let (snapshot, search, running) =
                (self.view_of(basis.clone())?, Search::default(), Running::default());
            let reader = Reader::new(shared, &snapshot, &search, &running);
            let changes = Vec::from_iter(own().flat_map(|(.., edit)| changes_of(edit)));
            if snapshot.catalog.is_named(*id) {
                check_unique(&reader, *id, &indexes, &changes, false)?;
            }
        }
        Ok(())
    }

    /// Checks its writes against the tables as they are in `basis`.
    fn prepare(&self, basis: Arc<Snapshot>) -> Result<Commit> {
        let conflict =
            |message: &str| Code::Conflict.error(message).with_hint("run the transaction again");
        let mut records = Outputs::new();
        for (id, overlay) in &self.overlays {
            let dropped =
                || conflict("another transaction dropped a table that this one has written");
            let table = &basis.tables.get(id).ok_or_else(dropped)?.rows;
            let batches = overlay.records(table)?;
            batches.iter().try_for_each(|batch| table.check_fit(batch))?;
            if batches.iter().any(|batch| !batch.is_empty()) {
                records.insert(*id, batches);
            }
        }
        Ok(Commit {
            basis,
            records,
            on_missing_row: Some(conflict("another transaction changed the same rows first")),
            hashed: Default::default(),
            marks: Default::default(),
            edits: self.edits.clone(),
            statements: self.statements.clone(),
            is_whole_script: self.ends_script,
        })
    }

    /// Forgets all that has been done since the last commit.
    pub(super) fn end(&mut self, shared: &Shared) {
        let mut pending = std::mem::take(&mut self.pending);
        if !pending.is_empty() {
            let catalog = shared.published.latest().catalog.clone();
            pending.retain(|id| !catalog.is_named(*id) || self.fleeting.contains(id));
        }
        if !pending.is_empty() {
            // It fails only if the engine has stopped, and a recovery removes them then.
            let _ = shared.coordinator.commands.send(Command::Discard(pending));
        }
        if !self.fleeting.is_empty() {
            let _ = shared.settle(&to_the_end);
        }
        *self = Self { status: self.status, ..Self::default() };
    }

    pub(super) fn fail(&mut self, shared: &Shared) {
        if self.savepoints.is_empty() || !self.is_explicit() {
            self.end(shared);
        }
        self.status = if self.is_explicit() { Status::Failed } else { Status::Idle };
    }

    /// Whether a commit would change anything.
    pub fn has_work(&self) -> bool {
        !self.overlays.is_empty()
            || !self.edits.is_empty()
            || !self.statements.is_empty()
            || self.ends_script
    }

    pub fn is_explicit(&self) -> bool {
        matches!(self.status, Status::Open | Status::Failed)
    }

    pub fn check_usable(&self) -> Result<()> {
        match self.status {
            Status::Failed => Err(Code::FailedTransaction
                .error("a statement in this transaction has failed")
                .with_hint("end it with ROLLBACK")),
            _ => Ok(()),
        }
    }
}
