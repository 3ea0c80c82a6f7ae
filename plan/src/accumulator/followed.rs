//! The percentiles of large groups that are read again and again.
//!
//! Such a group's values are held a second time, in a form that can be read from its middle, with a
//! cursor at its last result. A change moves the percentile by at most its own count, so the cursor
//! has only that far to go.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{Break, Continue};

use arrow::array::BooleanArray;
use viewmill_change::{ChangeBatch, Error, Result, Slot, StateSize};
use viewmill_spill::{Entries, Memory};

use super::Faults;
use super::percentile::{Between, Percentile};
use crate::ranking::{Cut, Ranking};
use crate::sorted_groups::{SortedGroups, slot_of};

/// A group with fewer distinct values is as quickly read whole.
pub(super) const MIN_FOLLOWED_ENTRIES: usize = 256;

pub(super) struct Followed {
    pub percentile: Percentile,
    cut: Cut,
    values: SortedGroups,
    cursors: HashMap<Slot, Cursor>,
    /// The large groups that have been read once. A one-off query reads none twice.
    read_once: HashSet<Slot>,
}

#[derive(Default)]
struct Cursor {
    /// A place among the group's entries, and how many of its values are before that.
    place: Vec<u8>,
    before: usize,
    total: usize,
    /// How many of its values have been retracted without being there.
    missing: usize,
}

fn weight(cut: Cut, count: i64) -> usize {
    if count == 0 { 0 } else { cut.weight(count) }
}

impl Followed {
    pub fn new(percentile: Percentile, cut: Cut, values: SortedGroups) -> Self {
        Self { percentile, cut, values, cursors: HashMap::new(), read_once: HashSet::new() }
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.cursors.contains_key(&slot)
    }

    /// Notes that a large group has been read whole.
    pub fn note_read(&mut self, slot: Slot) {
        self.read_once.insert(slot);
    }

    /// Follows those of `slots` that have been read whole before.
    pub fn follow(&mut self, slots: &[Slot], ranking: &mut Ranking) {
        for &slot in slots {
            if !self.read_once.remove(&slot) || ranking.is_empty(slot) {
                continue;
            }
            let cursor = Cursor { place: slot.to_be_bytes().into(), ..Cursor::default() };
            self.cursors.insert(slot, cursor);
            let mut read = 0;
            while let page = ranking.page(slot, read, 0)
                && !page.is_empty()
            {
                read += page.len();
                self.update(&vec![slot; page.len()], &page);
            }
        }
    }

    pub fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        if self.cursors.is_empty() {
            return;
        }
        let is_followed = BooleanArray::from_iter(slots.iter().map(|slot| Some(self.has(*slot))));
        let slots = Vec::from_iter(slots.iter().copied().filter(|slot| self.has(*slot)));
        let mut entries = Entries::default();
        self.values.encode(&slots, &changes.filter(&is_followed), &mut entries);
        self.values.update(&entries.sorted(), |entry, before, after| {
            let cursor = self.cursors.get_mut(&slot_of(entry)).expect("its group is followed");
            let [old, new] = [before, after].map(|count| weight(self.cut, count));
            cursor.total = cursor.total + new - old;
            cursor.missing = cursor.missing + usize::from(after < 0) - usize::from(before < 0);
            if *entry < *cursor.place {
                cursor.before = cursor.before + new - old;
            }
        });
        for slot in slots {
            if self.cursors.get(&slot).is_some_and(|cursor| cursor.total == 0) {
                self.cursors.remove(&slot);
            }
        }
    }

    /// Moves a group's cursor to the entry that has the value with `wanted` others before it.
    fn seek(&mut self, slot: Slot, wanted: usize) -> &[u8] {
        let cursor = self.cursors.get_mut(&slot).expect("the group is followed");
        let start = std::mem::take(&mut cursor.place);
        if wanted < cursor.before {
            self.values.before(&start, |entry, count| {
                cursor.before -= weight(self.cut, count);
                if wanted < cursor.before {
                    return Continue(());
                }
                cursor.place = entry.into();
                Break(())
            });
        } else {
            self.values.from(&start, |entry, count| {
                if cursor.before + weight(self.cut, count) <= wanted {
                    cursor.before += weight(self.cut, count);
                    return Continue(());
                }
                cursor.place = entry.into();
                Break(())
            });
        }
        &cursor.place
    }

    /// The entries around the percentile of each of `slots`, and where among them that lies.
    pub fn read(
        &mut self,
        slots: &[Slot],
        faults: &mut Faults,
    ) -> (ChangeBatch, Vec<Option<Between>>) {
        let mut entries = Entries::default();
        let mut points = Vec::new();
        for (position, &slot) in slots.iter().enumerate() {
            let Cursor { total, missing, .. } = self.cursors[&slot];
            if missing > 0 {
                faults.push((position, Error::missing_row()));
            }
            let places = self.percentile.places(total).expect("a followed group has values");
            points.push(Some(Between { low: entries.len(), high: entries.len() + 1, ..places }));
            entries.push(self.seek(slot, places.low), 1);
            entries.push(self.seek(slot, places.high), 1);
        }
        (self.values.decode(&entries, 0..entries.len()).1, points)
    }

    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.values.spill(memory, least)
    }

    /// Its rows are counted where they are first held.
    pub fn size(&self) -> StateSize {
        StateSize { rows: 0, ..self.values.size() }
    }
}
