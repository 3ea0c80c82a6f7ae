//! Sizes the slices of long work, so that other commands wait for about the same time whatever a row costs.

use std::time::Duration;

use viewmill_change::BATCH_ROWS;

/// The first slice is small, as nothing is known of how much work its rows make.
const FIRST_ROWS: usize = 8;
pub(super) const MAX_SLICE_ROWS: usize = 16 * BATCH_ROWS;

pub(super) struct Slices {
    /// How many rows the next slice takes.
    pub rows: usize,
    /// About what a slice costs, however few its rows. Each of the smallest measures it afresh, as
    /// it grows where every change has a window's whole partition computed again.
    least_cost: Duration,
}

impl Default for Slices {
    fn default() -> Self {
        Self { rows: FIRST_ROWS, least_cost: Duration::MAX }
    }
}

impl Slices {
    /// Notes what a slice of `rows` has cost, and sizes the next to take `time`.
    pub fn adapt(&mut self, rows: usize, cost: Duration, time: Duration) {
        let is_smallest = self.rows <= FIRST_ROWS;
        self.least_cost = if is_smallest { cost } else { self.least_cost.min(cost) };
        let time = time.max(2 * self.least_cost);
        let fitting = (rows as f64 * time.div_duration_f64(cost)) as usize;
        // One slow slice, as when a hash table grows, says little of the next.
        self.rows = fitting.clamp(self.rows / 4, 4 * self.rows).clamp(1, MAX_SLICE_ROWS);
    }
}
