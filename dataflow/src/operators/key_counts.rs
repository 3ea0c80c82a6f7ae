//! How many rows one side of a join has for a key, which says whether the other side's rows with that
//! key have a match. Most keys have few, and those are counted when they are wanted. Only the counts
//! of crowded keys are kept, and they are never saved.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot};

use super::Output;
use super::sides::Sides;

/// A key is crowded if so many rows were read to count it.
const CROWD_ROWS: usize = 16;

pub(super) struct KeyCounts {
    side: usize,
    crowded: KeyTable,
    counts: Vec<i64>,
}

/// The distinct keys of a batch, with the rows that the side has for each.
struct Tally {
    keys: Vec<ArrayRef>,
    /// For each row of the batch, the position of its key.
    positions: Vec<Slot>,
    counts: Vec<i64>,
}

impl KeyCounts {
    pub fn new(side: usize, key_types: &[DataType]) -> Result<Self> {
        Ok(Self { side, crowded: KeyTable::new(key_types)?, counts: Vec::new() })
    }

    fn tally(&mut self, sides: &mut Sides, batch: &ChangeBatch, out: &Output) -> Result<Tally> {
        let mut distinct = self.crowded.emptied();
        let positions = distinct.insert(&batch.columns()[..distinct.types().len()], batch.len());
        let (keys, count) = (distinct.keys(&distinct.slots()), distinct.len());
        let known = self.crowded.find(&keys, count);
        let kept = |slot: &Option<Slot>| slot.map_or(0, |slot| self.counts[slot as usize]);
        let mut counts = Vec::from_iter(known.iter().map(kept));

        let numbers = Arc::new(UInt32Array::from_iter_values(0..count as u32));
        let numbered = ChangeBatch::each_once([&keys[..], &[numbers]].concat(), count);
        let unknown = numbered.filter(&Vec::from_iter(known.iter().map(Option::is_none)).into());
        let mut reading = sides.read(self.side, &unknown, None)?;
        let mut rows_read = vec![0; count];
        let numbers_in = |own: &ChangeBatch| {
            own.columns()[keys.len()].as_primitive::<UInt32Type>().values().clone()
        };
        while !reading.is_over() && out.may_go_on() {
            let note = |own: &_| numbers_in(own).iter().for_each(|&at| rows_read[at as usize] += 1);
            for [own, rows] in sides.next_matches_noting(&mut reading, note)? {
                for (&at, &diff) in numbers_in(&own).iter().zip(rows.diffs()) {
                    counts[at as usize] = counts[at as usize].wrapping_add(diff);
                }
            }
        }

        let is_crowded =
            |&at: &Slot| rows_read[at as usize] >= CROWD_ROWS && counts[at as usize] != 0;
        let crowded = Vec::from_iter((0..count as Slot).filter(is_crowded));
        let slots = self.crowded.insert(&distinct.keys(&crowded), crowded.len());
        self.counts.resize(self.crowded.slot_count(), 0);
        for (slot, at) in slots.into_iter().zip(crowded) {
            self.counts[slot as usize] = counts[at as usize];
        }
        Ok(Tally { keys, positions, counts })
    }

    /// The number of matches of each row of a batch of the other side.
    pub fn matches(
        &mut self,
        sides: &mut Sides,
        batch: &ChangeBatch,
        out: &Output,
    ) -> Result<Vec<i64>> {
        let Tally { positions, counts, .. } = self.tally(sides, batch, out)?;
        Ok(positions.into_iter().map(|at| counts[at as usize]).collect())
    }

    /// Notes a batch that its side is about to store. The result is the keys that get their first row
    /// by it, with a diff of 1, and those that lose their last, with -1.
    pub fn change(
        &mut self,
        sides: &mut Sides,
        batch: &ChangeBatch,
        out: &Output,
    ) -> Result<ChangeBatch> {
        let Tally { keys, positions, counts: before } = self.tally(sides, batch, out)?;
        let mut after = before.clone();
        for (at, &diff) in positions.into_iter().zip(batch.diffs()) {
            after[at as usize] = after[at as usize].wrapping_add(diff);
        }
        for (slot, &count) in self.crowded.find(&keys, after.len()).into_iter().zip(&after) {
            match slot {
                Some(slot) if count == 0 => self.crowded.remove(slot),
                Some(slot) => self.counts[slot as usize] = count,
                None => {}
            }
        }
        if self.crowded.is_sparse() {
            self.forget();
        }
        let flip = |(&before, &after): (&i64, &i64)| i64::from(after != 0) - i64::from(before != 0);
        let flips = Vec::from_iter(before.iter().zip(&after).map(flip));
        let has_flipped = Vec::from_iter(flips.iter().map(|&flip| flip != 0));
        Ok(ChangeBatch::new(keys, flips).filter(&has_flipped.into()))
    }

    /// Gives back its memory. Each count is made again when it is next wanted.
    pub fn forget(&mut self) {
        self.crowded = self.crowded.emptied();
        self.counts = Vec::new();
    }

    pub fn bytes(&self) -> usize {
        self.crowded.bytes() + size_of_val(&self.counts[..])
    }
}
