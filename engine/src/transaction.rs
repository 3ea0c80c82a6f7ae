//! A session's transaction. Its writes wait in overlays. Its `CREATE`s and `DROP`s take effect at
//! once but can be undone, as a dropped thing only loses its name until the commit.

use std::time::Duration;

use crossbeam::channel::Receiver;
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::Edit;

use crate::catalog::Names;
use crate::engine::Shared;
use crate::epochs::State;
use crate::reads::Overlays;

/// How long a definition waits for another session's transaction that holds one.
const MAX_TURN_WAIT: Duration = Duration::from_secs(30);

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

#[derive(Default)]
pub(crate) struct Transaction {
    pub status: Status,
    pub read_only: bool,
    pub overlays: Overlays,
    /// What made the overlays, so that they can be made again up to a savepoint.
    edits: Vec<(RelationId, Edit)>,
    savepoints: Vec<Savepoint>,
    turn: Option<Turn>,
}

struct Savepoint {
    name: String,
    edits: usize,
    /// None if the transaction had not changed the catalog.
    names: Option<Names>,
}

/// The sole right to change the catalog, and what it held before.
struct Turn {
    names: Names,
    token: Receiver<()>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.token.try_recv();
    }
}

impl Transaction {
    pub fn take_turn(&mut self, shared: &Shared, watch: &dyn Fn() -> Result<()>) -> Result<()> {
        const TRIES: u32 = 1000;
        for _ in 0..TRIES {
            if self.turn.is_some() {
                return Ok(());
            } else if shared.turn.0.send_timeout((), MAX_TURN_WAIT / TRIES).is_ok() {
                let catalog = &shared.state.lock().catalog;
                self.turn =
                    Some(Turn { names: catalog.copy_names(), token: shared.turn.1.clone() });
                return Ok(());
            }
            watch()?;
        }
        Err(Code::Conflict
            .error("another session's transaction holds a CREATE or DROP")
            .with_hint("try again once it has ended"))
    }

    /// Adds `edit`, if there is memory for it.
    pub fn stage(&mut self, state: &mut State, id: RelationId, edit: Edit) -> Result<()> {
        if edit.added.iter().any(|rows| !rows.is_empty()) {
            state.check_memory()?;
        }
        state.stage(&mut self.overlays, id, &edit)?;
        self.edits.push((id, edit));
        Ok(())
    }

    pub fn save(&mut self, shared: &Shared, name: &str) -> Result<()> {
        if !self.is_explicit() {
            return Err(Code::WrongState
                .error("SAVEPOINT needs a transaction")
                .with_hint("start one with BEGIN"));
        }
        let catalog = &shared.state.lock().catalog;
        let names = self.turn.as_ref().map(|_| catalog.copy_names());
        self.savepoints.push(Savepoint { name: name.into(), edits: self.edits.len(), names });
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| Code::WrongState.error(format!("savepoint \"{name}\" does not exist")))
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.savepoint(name).map(|at| self.savepoints.truncate(at))
    }

    pub fn roll_back_to(&mut self, shared: &Shared, name: &str) -> Result<()> {
        let at = self.savepoint(name)?;
        self.savepoints.truncate(at + 1);
        let (savepoint, mut state) = (&self.savepoints[at], shared.state.lock());
        if let Some(turn) = &self.turn {
            (state.catalog.names, state.catalog.schemas) =
                savepoint.names.as_ref().unwrap_or(&turn.names).clone();
            state.catalog.version += 1;
        }
        self.edits.truncate(savepoint.edits);
        self.overlays.clear();
        self.edits.iter().try_for_each(|(id, edit)| state.stage(&mut self.overlays, *id, edit))?;
        self.status = Status::Open;
        Ok(())
    }

    /// Applies what has been done so far. After an error it must be rolled back.
    pub fn commit(&mut self, shared: &Shared) -> Result<()> {
        (self.edits, self.savepoints) = Default::default();
        if self.has_work() {
            let _writers = shared.writers.lock();
            let mut state = shared.state.lock();
            state.commit_overlays(std::mem::take(&mut self.overlays), self.turn.is_some())?;
            if let Some(_turn) = self.turn.take() {
                // Queries go on while a dropped sink delivers the last of its changes.
                let threads = state.close_dropped_sinks()?;
                drop(state);
                threads.into_iter().for_each(|thread| drop(thread.join()));
                shared.state.lock().sweep()?;
            }
        }
        Ok(())
    }

    pub fn roll_back(&mut self, shared: &Shared) {
        (self.overlays, self.edits, self.savepoints) = Default::default();
        if let Some(mut turn) = self.turn.take() {
            let _writers = shared.writers.lock();
            let mut state = shared.state.lock();
            (state.catalog.names, state.catalog.schemas) = std::mem::take(&mut turn.names);
            // Only workers that have already failed could make it fail.
            let _ = state.sweep();
        }
    }

    pub fn fail(&mut self, shared: &Shared) {
        if self.savepoints.is_empty() || !self.is_explicit() {
            self.roll_back(shared);
        }
        self.status = if self.is_explicit() { Status::Failed } else { Status::Idle };
    }

    /// Whether a commit would change anything.
    pub fn has_work(&self) -> bool {
        !self.overlays.is_empty() || self.turn.is_some()
    }

    pub fn is_explicit(&self) -> bool {
        matches!(self.status, Status::Open | Status::Failed)
    }

    /// Readies for `what`, which could not be undone.
    pub fn leave(&mut self, shared: &Shared, what: &str) -> Result<()> {
        if self.is_explicit() {
            return Err(Code::InTransaction
                .error(format!("{what} cannot run inside a transaction"))
                .with_hint("COMMIT first, or turn on the driver's autocommit"));
        }
        self.status = Status::Idle;
        self.commit(shared)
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
