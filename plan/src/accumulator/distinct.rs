//! `DISTINCT` before an aggregate: a count for each pair of group and value. The aggregate behind
//! it sees a value when its first copy arrives and when its last one goes.
//!
//! State: distinct pairs. Work for one change: constant.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use hashbrown::HashMap;
use viewmill_change::{ChangeBatch, Error, KeyTable, Result, Slot, as_key};

use super::{Accumulator, Faults, Move};
use crate::StateSize;
use crate::ranking::Leaders;

pub(super) struct Distinct {
    /// Keyed by the group's slot, then the value.
    pairs: KeyTable,
    counts: Vec<i64>,
    /// For each group, its pairs whose count is above zero, and those below.
    groups: Vec<[u32; 2]>,
    /// The group of each pair, so that a few groups can be saved without decoding all.
    owners: Vec<Slot>,
    behind: Box<dyn Accumulator>,
}

impl Distinct {
    pub fn new(types: &[DataType], behind: Box<dyn Accumulator>) -> Result<Self> {
        let pairs = KeyTable::new(&[&[DataType::UInt32], types].concat())?;
        Ok(Self { pairs, counts: Vec::new(), groups: Vec::new(), owners: Vec::new(), behind })
    }
}

impl Accumulator for Distinct {
    fn grow(&mut self, slot_count: usize) {
        self.groups.resize(slot_count, [0; 2]);
        self.behind.grow(slot_count);
    }

    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let mut columns: Vec<ArrayRef> = vec![Arc::new(UInt32Array::from(slots.to_vec()))];
        columns.extend(changes.columns().iter().map(as_key));
        let pairs = self.pairs.insert(&columns, slots.len());
        self.counts.resize(self.pairs.slot_count(), 0);
        self.owners.resize(self.pairs.slot_count(), 0);
        let (mut edges, mut emptied) = (vec![0; slots.len()], Vec::new());
        for (row, (&pair, &diff)) in pairs.iter().zip(changes.diffs()).enumerate() {
            let before = self.counts[pair as usize];
            let after = before + diff;
            self.counts[pair as usize] = after;
            if before.signum() != after.signum() {
                let [above, below] = &mut self.groups[slots[row] as usize];
                *above = *above + u32::from(after > 0) - u32::from(before > 0);
                *below = *below + u32::from(after < 0) - u32::from(before < 0);
                edges[row] = i64::from(after > 0) - i64::from(before > 0);
                self.owners[pair as usize] = slots[row];
            }
            if after == 0 {
                emptied.push(pair);
            }
        }
        emptied.sort_unstable();
        emptied.dedup();
        emptied.retain(|&pair| self.counts[pair as usize] == 0);
        emptied.into_iter().for_each(|pair| self.pairs.remove(pair));

        let keep = edges.iter().map(|&edge| edge != 0).collect::<Vec<_>>().into();
        let mut edges = ChangeBatch::new(columns, edges).filter(&keep).arrays();
        let slots = edges.remove(0);
        let slots = slots.as_primitive::<UInt32Type>().values();
        self.behind.update(slots, &ChangeBatch::from_arrays(edges));
    }

    fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        let broken = (0..slots.len()).filter(|&at| self.groups[slots[at] as usize][1] > 0);
        faults.extend(broken.map(|position| (position, Error::missing_row())));
        self.behind.results(slots, faults)
    }

    fn slide(&self, rows: &ChangeBatch, moves: &[Move]) -> Result<ArrayRef> {
        let keys: Vec<ArrayRef> = rows.columns().iter().map(as_key).collect();
        let types: Vec<DataType> = keys.iter().map(|key| key.data_type().clone()).collect();
        let mut table = KeyTable::new(&types)?;
        let values = table.insert(&keys, rows.len());
        let mut copies = vec![0u32; table.slot_count()];
        let mut edges = Vec::new();
        for &step in moves {
            let is_edge = match step {
                Move::Enter(row) => {
                    let copies = &mut copies[values[row as usize] as usize];
                    *copies += 1;
                    *copies == 1
                }
                Move::Leave(row) => {
                    let copies = &mut copies[values[row as usize] as usize];
                    *copies -= 1;
                    *copies == 0
                }
                Move::Read(_) => true,
            };
            if is_edge {
                edges.push(step);
            }
        }
        self.behind.slide(&rows.with_columns(keys), &edges)
    }

    fn is_blank(&mut self, slot: Slot) -> bool {
        self.groups[slot as usize] == [0; 2]
    }

    fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        let positions: HashMap<Slot, usize> = slots.iter().copied().zip(0..).collect();
        let mut members = vec![Vec::new(); slots.len()];
        for pair in self.pairs.slots() {
            if let Some(&position) = positions.get(&self.owners[pair as usize]) {
                members[position].push(pair);
            }
        }
        let pairs = members.concat();
        let counts: Vec<i64> = pairs.iter().map(|&pair| self.counts[pair as usize]).collect();
        let values = ChangeBatch::new(self.pairs.keys(&pairs).split_off(1), counts);
        Leaders::from_lengths(members.iter().map(Vec::len), values).into_lists()
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        let (slots, values) = Leaders::from_lists(slots, saved);
        self.update(&slots, &values);
        Ok(())
    }

    fn size(&self) -> StateSize {
        let vectors = size_of_val(&self.counts[..])
            + size_of_val(&self.groups[..])
            + size_of_val(&self.owners[..]);
        StateSize { rows: self.pairs.len(), bytes: self.pairs.bytes() + vectors }
            + self.behind.size()
    }
}
