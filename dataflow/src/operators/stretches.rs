//! The rows of a partition that lie around some changes, with their counts before and after those.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use viewmill_change::Slot;
use viewmill_plan::sorted_groups::{SortedGroups, slot_of};
use viewmill_spill::Entries;

/// The changes to one partition.
#[derive(Clone)]
pub(super) struct Touch {
    /// Their places among a round's sorted changes.
    pub changes: Range<usize>,
    /// How many unchanged entries are read on either side of each.
    pub margin: usize,
}

/// Some stretches, end to end.
#[derive(Default)]
pub(super) struct Stretches {
    /// Their counts are those before the changes.
    pub entries: Entries,
    pub new_counts: Vec<i64>,
    pub pieces: Vec<Piece>,
    /// All the stretches of each of these are here.
    pub touches: Vec<Touch>,
}

pub(super) struct Piece {
    pub entries: Range<usize>,
    pub slot: Slot,
    /// Whether its partition goes on before it, and after it.
    pub is_cut: [bool; 2],
    /// Its place among the touches.
    pub touch: usize,
}

impl Stretches {
    fn push(&mut self, entry: &[u8], count: i64, diff: i64) {
        self.entries.push(entry, count);
        self.new_counts.push(count + diff);
    }

    /// Adds the stretches around a partition's changes. With `runs_to_end` that is one, to its last row.
    pub fn add(
        &mut self,
        stored: &SortedGroups,
        changes: &Entries,
        touch: Touch,
        runs_to_end: bool,
    ) {
        let mut unread = touch.changes.clone();
        while !unread.is_empty() {
            let (start, first) = (self.entries.len(), changes.get(unread.start));
            let is_cut_before =
                self.add_earlier(stored, first, touch.margin) || unread != touch.changes;
            let margin = if runs_to_end { usize::MAX } else { touch.margin };
            let is_cut_after = self.add_later(stored, changes, &mut unread, margin);
            self.pieces.push(Piece {
                entries: start..self.entries.len(),
                slot: slot_of(first),
                is_cut: [is_cut_before, is_cut_after],
                touch: self.touches.len(),
            });
        }
        self.touches.push(touch);
    }

    /// Adds the `margin` entries before `end`, and says whether there are more.
    fn add_earlier(&mut self, stored: &SortedGroups, end: &[u8], margin: usize) -> bool {
        let mut earlier = Entries::default();
        let mut has_more = false;
        stored.before(end, |entry, count| {
            has_more = earlier.len() == margin;
            if has_more {
                return Break(());
            } else if count > 0 {
                earlier.push(entry, count);
            }
            Continue(())
        });
        earlier.iter().rev().for_each(|(entry, count)| self.push(entry, count, 0));
        has_more
    }

    /// Adds the entries from the first `unread` change on, until a `margin` of them has had no change.
    /// It says whether there are more.
    fn add_later(
        &mut self,
        stored: &SortedGroups,
        changes: &Entries,
        unread: &mut Range<usize>,
        margin: usize,
    ) -> bool {
        let mut unchanged = 0;
        let mut has_more = false;
        stored.from(changes.get(unread.start), |entry, count| {
            let mut diff = 0;
            while unread.start < unread.end && changes.get(unread.start) <= entry {
                let (changed, own) = (changes.get(unread.start), changes.counts()[unread.start]);
                if changed == entry {
                    diff = own;
                } else {
                    self.push(changed, 0, own);
                }
                unread.start += 1;
                unchanged = 0;
            }
            if diff != 0 {
                self.push(entry, count, diff);
            } else if unchanged == margin {
                has_more = true;
                return Break(());
            } else if count > 0 {
                self.push(entry, count, 0);
                unchanged += 1;
            }
            Continue(())
        });
        if !has_more {
            unread.for_each(|at| self.push(changes.get(at), 0, changes.counts()[at]));
        }
        has_more
    }
}
