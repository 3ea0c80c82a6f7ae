//! What one operator has been given since it was last saved. A checkpoint stores this beside the
//! state that it stored before, and so need not stop the workers to copy a large state.

use std::collections::BTreeMap;

use viewmill_change::ChangeBatch;
use viewmill_spill::{Memory, Trail};

use crate::command::{Form, Survey};
use crate::operators::Stateful;

/// The state is first measured when the trails have this many rows.
const FIRST_CHECK_ROWS: usize = 1024;

pub(crate) struct Trails {
    /// By form and port. It is None once they have outgrown the state, and where nothing is saved.
    kept: Option<BTreeMap<(Form, u8), Trail>>,
    next_check_rows: usize,
}

impl Trails {
    pub fn new(is_kept: bool) -> Self {
        Self { kept: is_kept.then(BTreeMap::new), next_check_rows: FIRST_CHECK_ROWS }
    }

    fn rows(&self) -> usize {
        self.kept.iter().flatten().map(|(_, trail)| trail.rows()).sum()
    }

    pub fn push(
        &mut self,
        operator: &dyn Stateful,
        port: u8,
        batch: &ChangeBatch,
        memory: &Memory,
    ) {
        if let Some(kept) = &mut self.kept
            && let Some(form) = operator.form_of(port)
        {
            kept.entry((form, port)).or_default().push(batch, memory);
        }
    }

    /// Gives up if the state has become the smaller thing to store. It is called between rounds.
    pub fn review(&mut self, operator: &dyn Stateful) {
        let rows = self.rows();
        if rows < self.next_check_rows {
            return;
        }
        self.next_check_rows = 2 * rows;
        if rows > operator.allowed_input(operator.measure()) {
            self.kept = None;
        }
    }

    pub fn survey(&self, operator: &dyn Stateful) -> Survey {
        let size = operator.measure();
        Survey {
            rows: self.rows(),
            is_lost: self.kept.is_none(),
            allowed_rows: operator.allowed_input(size),
            is_on_disk: size.disk_bytes > 0,
        }
    }

    /// Moves them to disk if they take at least `least` bytes.
    pub fn spill(&mut self, memory: &Memory, least: usize) {
        let trails = self.kept.iter_mut().flatten().map(|(_, trail)| trail);
        trails.filter(|trail| trail.hot_bytes() >= least).for_each(|trail| trail.park(memory));
    }

    /// Gives each batch with its form and port, and begins again.
    pub fn take(&mut self) -> Vec<(Form, u8, ChangeBatch)> {
        let mut batches = Vec::new();
        for ((form, port), mut trail) in
            std::mem::replace(self, Self::new(true)).kept.unwrap_or_default()
        {
            batches.extend(trail.take().into_iter().map(|rows| (form, port, rows)));
        }
        batches
    }
}
