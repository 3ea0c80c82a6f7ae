//! Decides which relations get a published copy. An aggregate stores no output, which is much of its
//! speed, so a view has one only while clients read it often enough to pay for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use viewmill_change::{BATCH_ROWS, ChangeBatch, RelationId};
use viewmill_dataflow::Outputs;
use viewmill_spill::Memory;
use viewmill_store::ReadCopy;

use crate::snapshot::{Copied, Snapshot};

/// A look-up on the workers costs about as much as copying this many rows.
const LOOK_UP_ROWS: usize = 1024;
/// A copy goes once it has not been read for this long, or through this many changes and a few
/// times its own size.
const MAX_IDLE: Duration = Duration::from_secs(30);
const MAX_UNREAD_CHANGES: usize = 32 * BATCH_ROWS;
/// The least that a copy is taken to need for each row, and the part of the limit that it may have.
const MIN_ROW_BYTES: usize = 200;
const MAX_PART: u64 = 8;
/// Adding its rows up again takes this many times their size for a moment.
const REWRITING_FACTOR: usize = 3;

#[derive(Default)]
pub(super) struct Copies(BTreeMap<RelationId, Demand>);

struct Demand {
    /// What the reads that found no copy have cost, in rows.
    spent_rows: usize,
    read_at: Instant,
    unread_changes: usize,
    /// All the rows that have been given for a copy, which tell how wide one is.
    seen_rows: usize,
    seen_bytes: usize,
}

impl Demand {
    fn new() -> Self {
        let read_at = Instant::now();
        Self { spent_rows: 0, read_at, unread_changes: 0, seen_rows: 0, seen_bytes: 0 }
    }

    /// A copy cannot go to disk, so it is only of `rows` that are small beside the limit.
    fn has_room(&self, rows: usize, more_bytes: usize, memory: &Memory) -> bool {
        let row_bytes = MIN_ROW_BYTES.max(self.seen_bytes / self.seen_rows.max(1));
        let bytes = rows.saturating_mul(row_bytes).saturating_add(more_bytes);
        memory.limit().is_none_or(|limit| {
            bytes as u64 <= limit / MAX_PART && memory.has_room(REWRITING_FACTOR * bytes)
        })
    }

    /// Says whether a copy of so many `rows` has room for these `batches` too.
    fn admit(&mut self, rows: usize, batches: &[ChangeBatch], memory: &Memory) -> bool {
        let bytes = batches.iter().map(ChangeBatch::bytes).sum();
        let has_room = self.has_room(rows, bytes, memory);
        self.seen_rows += batches.iter().map(ChangeBatch::len).sum::<usize>();
        self.seen_bytes += bytes;
        has_room
    }

    fn note_reads(&mut self, copy: &Copied) {
        if copy.is_read.swap(false, Ordering::Relaxed) {
            self.read_at = Instant::now();
            self.unread_changes = 0;
        }
    }
}

impl Copies {
    /// Counts a read of a relation with so many `rows`, and says whether a copy would now pay and fit.
    pub fn count_read(
        &mut self,
        id: RelationId,
        rows: usize,
        is_look_up: bool,
        memory: &Memory,
    ) -> bool {
        let demand = self.0.entry(id).or_insert_with(Demand::new);
        demand.read_at = Instant::now();
        let pays = rows <= demand.spent_rows + BATCH_ROWS;
        demand.spent_rows += if is_look_up { LOOK_UP_ROWS } else { rows };
        pays && demand.has_room(rows, 0, memory)
    }

    /// Publishes a copy of `rows`, if one can be made.
    pub fn add(
        &mut self,
        id: RelationId,
        rows: Vec<ChangeBatch>,
        key: &[usize],
        now: &mut Snapshot,
        memory: &Memory,
    ) {
        if !self.0.entry(id).or_insert_with(Demand::new).admit(0, &rows, memory) {
            return;
        }
        match ReadCopy::new(rows, key) {
            Ok(rows) => {
                let is_read = Arc::new(AtomicBool::new(true));
                now.copies
                    .insert(id, Arc::new(Copied { rows, is_keyed: !key.is_empty(), is_read }));
            }
            Err(_) => self.remove(id, now),
        }
    }

    pub fn remove(&mut self, id: RelationId, now: &mut Snapshot) {
        self.0.remove(&id);
        now.copies.remove(&id);
    }

    /// Brings the copies up to an epoch's changes.
    pub fn follow(&mut self, changes: &Outputs, now: &mut Snapshot, memory: &Memory) {
        for (id, batches) in changes {
            let Some((copy, demand)) = now.copies.get(id).cloned().zip(self.0.get_mut(id)) else {
                continue;
            };
            demand.note_reads(&copy);
            let is_wanted = demand.unread_changes <= MAX_UNREAD_CHANGES + 4 * copy.rows.rows();
            demand.unread_changes += batches.iter().map(ChangeBatch::len).sum::<usize>();
            if is_wanted
                && demand.admit(copy.rows.rows(), batches, memory)
                && let Ok(Some(rows)) = copy.rows.with_changes(batches)
            {
                let next = Copied { rows, is_keyed: copy.is_keyed, is_read: copy.is_read.clone() };
                now.copies.insert(*id, Arc::new(next));
            } else {
                self.remove(*id, now);
            }
        }
    }

    /// Drops the copies that would take long to bring up to `changes`.
    pub fn drop_outgrown(&mut self, changes: &Outputs, now: &mut Snapshot) {
        for (id, batches) in changes {
            if batches.iter().map(ChangeBatch::len).sum::<usize>() > MAX_UNREAD_CHANGES {
                self.remove(*id, now);
            }
        }
    }

    pub fn drop_unread(&mut self, now: &mut Snapshot, is_memory_tight: bool) {
        self.0.retain(|id, demand| {
            if let Some(copy) = now.copies.get(id) {
                demand.note_reads(copy);
            }
            let stays = !is_memory_tight && demand.read_at.elapsed() < MAX_IDLE;
            if !stays {
                now.copies.remove(id);
            }
            stays
        });
    }
}
