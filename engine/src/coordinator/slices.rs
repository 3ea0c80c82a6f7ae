//! Cuts long work into slices, and sizes them so that other commands wait for about the same time whatever a row costs.

use std::collections::VecDeque;
use std::time::Duration;

use viewmill_change::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Error, RelationId, Result};
use viewmill_dataflow::Outputs;

/// The first slice is small, as nothing is known of how much work its rows make.
const FIRST_ROWS: usize = 8;
pub(super) const MAX_SLICE_ROWS: usize = 16 * BATCH_ROWS;
/// Wide rows would otherwise fill the memory within one round, before any state can go to disk.
const MAX_SLICE_BYTES: usize = BATCH_BYTES;
/// Work that nobody waits behind, such as a replay, is sliced too. A join that makes many rows of
/// each would otherwise pass the limit in one round, though it did not when it first ran.
pub(super) const UNHURRIED_SLICE: Duration = Duration::from_millis(50);
/// Partitions that are read again in every slice make the work quadratic. Once slices of fewer rows than
/// this fill their time, each may take this share of the time so far, which leaves few of them.
const STARVED_ROWS: usize = 1024;
const STARVED_SHARE: u32 = 4;

pub(super) struct Slices {
    /// How many rows the next slice takes.
    pub rows: usize,
    /// About what a slice costs, however few its rows. Each of the smallest measures it afresh, as
    /// it grows where every change has a window's whole partition computed again.
    least_cost: Duration,
    spent: Duration,
    is_starved: bool,
}

impl Default for Slices {
    fn default() -> Self {
        Self {
            rows: FIRST_ROWS,
            least_cost: Duration::MAX,
            spent: Duration::ZERO,
            is_starved: false,
        }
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

    /// As [`Self::adapt`], for a slice through views of which one perhaps `rereads` its partitions.
    pub fn adapt_to_views(&mut self, rows: usize, cost: Duration, time: Duration, rereads: bool) {
        self.spent += cost;
        self.is_starved |= rereads && self.rows < STARVED_ROWS && cost >= time;
        let time = if self.is_starved { time.max(self.spent / STARVED_SHARE) } else { time };
        self.adapt(rows, cost, time);
    }
}

/// Takes the first changes of a `queue`, which are at most `room` and about [`MAX_SLICE_BYTES`],
/// and gives them with their number.
pub(super) fn take_rows(
    queue: &mut VecDeque<(RelationId, ChangeBatch)>,
    room: usize,
) -> (Outputs, usize) {
    let mut taken = Outputs::new();
    let (mut rows, mut bytes) = (0, 0);
    while rows < room
        && bytes < MAX_SLICE_BYTES
        && let Some((relation, batch)) = queue.pop_front()
    {
        let fitting = batch.len().min(room - rows);
        if fitting < batch.len() {
            queue.push_front((relation, batch.slice(fitting, batch.len() - fitting)));
        }
        let piece = batch.slice(0, fitting);
        (rows, bytes) = (rows + fitting, bytes + piece.bytes());
        taken.entry(relation).or_default().push(piece);
    }
    (taken, rows)
}

/// The rows that a relation had at one epoch, which are read only as they are taken.
pub(super) struct Pinned {
    pub relation: RelationId,
    pub count: usize,
    unread: Option<Box<dyn Iterator<Item = ChangeBatch> + Send>>,
    read: VecDeque<(RelationId, ChangeBatch)>,
}

impl Pinned {
    pub fn new(
        relation: RelationId,
        count: usize,
        batches: Box<dyn Iterator<Item = ChangeBatch> + Send>,
    ) -> Self {
        Self { relation, count, unread: Some(batches), read: VecDeque::new() }
    }

    pub fn is_exhausted(&self) -> bool {
        self.unread.is_none() && self.read.is_empty()
    }

    /// The next rows, of which there are at most `room` and about [`MAX_SLICE_BYTES`], and their
    /// number. It fails if they are damaged.
    pub fn take(&mut self, room: usize) -> Result<(Vec<ChangeBatch>, usize)> {
        let mut rows: usize = self.read.iter().map(|(_, batch)| batch.len()).sum();
        let mut bytes = 0;
        while rows < room
            && bytes < MAX_SLICE_BYTES
            && let Some(unread) = &mut self.unread
        {
            match Error::catch(|| Ok(unread.next()))? {
                Some(batch) => {
                    (rows, bytes) = (rows + batch.len(), bytes + batch.bytes());
                    self.read.push_back((self.relation, batch));
                }
                None => self.unread = None,
            }
        }
        let (mut taken, rows) = take_rows(&mut self.read, room);
        Ok((taken.remove(&self.relation).unwrap_or_default(), rows))
    }
}
