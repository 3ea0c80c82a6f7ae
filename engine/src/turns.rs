//! One statement at a time works out a write to a table, so that a lone statement meets no conflict.
//! A turn is for some tables only, and holds up no other.

use std::collections::BTreeSet;

use parking_lot::{Condvar, Mutex, MutexGuard};
use viewmill_change::{RelationId, Result};

use crate::interrupt::{PATIENCE, Watch};

#[derive(Default)]
pub(crate) struct Turns {
    taken: Mutex<BTreeSet<RelationId>>,
    freed: Condvar,
}

pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    tables: Vec<RelationId>,
}

impl Turns {
    /// Waits until all of `tables` are free at once, so two who want the same ones cannot block each other.
    pub fn take(&self, tables: Vec<RelationId>, watch: Watch) -> Result<Turn<'_>> {
        let mut taken = self.taken.lock();
        while tables.iter().any(|id| taken.contains(id)) {
            self.freed.wait_for(&mut taken, PATIENCE);
            MutexGuard::unlocked(&mut taken, watch)?;
        }
        taken.extend(&tables);
        Ok(Turn { turns: self, tables })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.taken.lock().retain(|id| !self.tables.contains(id));
        self.turns.freed.notify_all();
    }
}
