//! The changes that some state has taken since a checkpoint last asked for them. State that changes
//! in place is stored as the sum of such changes, so that no checkpoint has to copy it.

use viewmill_change::{BATCH_BYTES, BATCH_ROWS, ChangeBatch};

use crate::memory::Memory;

/// This many small batches in a row are joined into one.
const MAX_SMALL_BATCHES: usize = 32;
/// With more than this in memory, it goes to disk.
const MAX_HOT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Trail {
    parked: Vec<ChangeBatch>,
    hot: Vec<ChangeBatch>,
    hot_bytes: usize,
    rows: usize,
}

impl Trail {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn hot_bytes(&self) -> usize {
        self.hot_bytes
    }

    pub fn push(&mut self, changes: &ChangeBatch, memory: &Memory) {
        if changes.is_empty() {
            return;
        }
        self.rows += changes.len();
        self.hot_bytes += changes.bytes();
        self.hot.push(changes.clone());
        join_small(&mut self.hot);
        if self.hot_bytes > MAX_HOT_BYTES {
            self.park(memory);
        }
    }

    /// Moves it to disk, as far as there is room.
    pub fn park(&mut self, memory: &Memory) {
        for rows in self.hot.drain(..) {
            self.parked.push(memory.park(&rows).map_or(rows, |(parked, _)| parked));
        }
        self.hot_bytes = 0;
    }

    /// Gives all its changes, and begins again.
    pub fn take(&mut self) -> Vec<ChangeBatch> {
        let Self { mut parked, hot, .. } = std::mem::take(self);
        parked.extend(hot);
        parked
    }
}

/// Joins the last of `batches` into one, if they are many and small.
pub(crate) fn join_small(batches: &mut Vec<ChangeBatch>) {
    let Some(start) = batches.len().checked_sub(MAX_SMALL_BATCHES) else { return };
    let last = &batches[start..];
    if last.iter().all(|batch| batch.len() < BATCH_ROWS / MAX_SMALL_BATCHES)
        && last.iter().all(|batch| batch.bytes() < BATCH_BYTES / MAX_SMALL_BATCHES)
        && let Ok(joined) = ChangeBatch::concat(last)
    {
        batches.truncate(start);
        batches.push(joined);
    }
}
