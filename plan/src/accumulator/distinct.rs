//! `DISTINCT` before an aggregate: a count for each pair of group and value. The aggregate behind
//! it sees a value when its first copy arrives and when its last one goes.
//!
//! State: distinct pairs, which can go to disk and come back when they change. Work for one change: constant.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use viewmill_change::{ChangeBatch, Code, Error, KeyTable, Result, Slot, StateSize, as_key};
use viewmill_spill::{ColdRows, Memory};

use super::{Accumulator, Faults, Move, numbered};
use crate::ranking::{Leaders, Reading};
use crate::running::until_stopped;

pub(super) struct Distinct {
    /// Keyed by the group's slot, then the value.
    pairs: KeyTable,
    counts: Vec<i64>,
    /// For each group, its pairs whose count is above zero, and those below.
    groups: Vec<[u32; 2]>,
    /// The group of each pair, so that a few groups can be saved without decoding all.
    owners: Vec<Slot>,
    /// This is worked out when groups are saved, and lasts until the next change.
    members: OnceLock<Members>,
    /// The pairs on disk, none of which is also in `pairs`.
    cold: Option<ColdRows>,
    behind: Box<dyn Accumulator>,
}

/// All pairs in the order of their groups.
struct Members {
    pairs: Vec<Slot>,
    /// Where each group's pairs start, and where the last one's end.
    starts: Vec<usize>,
}

impl Distinct {
    pub fn new(types: &[DataType], behind: Box<dyn Accumulator>) -> Result<Self> {
        let pairs = KeyTable::new(&[&[DataType::UInt32], types].concat())?;
        Ok(Self {
            pairs,
            counts: Vec::new(),
            groups: Vec::new(),
            owners: Vec::new(),
            members: OnceLock::new(),
            cold: None,
            behind,
        })
    }

    /// The pairs in memory with their counts, a batch at a time.
    fn hot_pairs(&self) -> impl Iterator<Item = ChangeBatch> {
        self.pairs.batches(self.pairs.slots(), |pairs| {
            let counts = Vec::from_iter(pairs.iter().map(|&pair| self.counts[pair as usize]));
            ChangeBatch::new(self.pairs.keys(pairs), counts)
        })
    }

    /// Takes back pairs that have been on disk.
    fn restore(&mut self, rows: &ChangeBatch) {
        let pairs = self.pairs.insert(rows.columns(), rows.len());
        self.counts.resize(self.pairs.slot_count(), 0);
        self.owners.resize(self.pairs.slot_count(), 0);
        for ((&pair, &owner), &count) in pairs.iter().zip(owners(rows)).zip(rows.diffs()) {
            self.counts[pair as usize] = count;
            self.owners[pair as usize] = owner;
        }
    }

    fn hot_bytes(&self) -> usize {
        self.pairs.bytes() + size_of_val(&self.counts[..]) + size_of_val(&self.owners[..])
    }

    fn sort_members(&self) -> Members {
        let mut starts = vec![0];
        for (group, [above, below]) in self.groups.iter().enumerate() {
            starts.push(starts[group] + (above + below) as usize);
        }
        let mut next = starts.clone();
        let mut pairs = vec![0; self.pairs.len()];
        for pair in self.pairs.slots() {
            let place = &mut next[self.owners[pair as usize] as usize];
            pairs[*place] = pair;
            *place += 1;
        }
        Members { pairs, starts }
    }

    /// The pairs of one group.
    fn members(&self, slot: Slot) -> &[Slot] {
        if self.groups[slot as usize] == [0; 2] {
            return &[];
        }
        let Members { pairs, starts } = self.members.get_or_init(|| self.sort_members());
        &pairs[starts[slot as usize]..starts[slot as usize + 1]]
    }

    /// A list of values and counts for each of `lists` of pairs.
    fn saved(&self, lists: &[&[Slot]]) -> ArrayRef {
        let pairs = lists.concat();
        let counts: Vec<i64> = pairs.iter().map(|&pair| self.counts[pair as usize]).collect();
        let values = ChangeBatch::new(self.pairs.keys(&pairs).split_off(1), counts);
        Leaders::from_lengths(lists.iter().map(|list| list.len()), values).into_lists()
    }
}

/// The groups of some pairs.
fn owners(pairs: &ChangeBatch) -> &[Slot] {
    pairs.columns()[0].as_primitive::<UInt32Type>().values()
}

impl Accumulator for Distinct {
    fn grow(&mut self, slot_count: usize) {
        self.groups.resize(slot_count, [0; 2]);
        self.behind.grow(slot_count);
    }

    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        self.members = OnceLock::new();
        let mut columns: Vec<ArrayRef> = vec![Arc::new(UInt32Array::from(slots.to_vec()))];
        columns.extend(changes.columns().iter().map(as_key));
        if let Some(cold) = &mut self.cold {
            cold.take(&columns, slots.len()).for_each(|rows| self.restore(&rows));
            self.cold.take_if(|cold| cold.rows() == 0);
        }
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
        let values = numbered(&mut table, &keys, rows.len())?;
        let mut copies = vec![0u32; table.slot_count()];
        let mut edges = Vec::new();
        for &step in until_stopped(moves) {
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
        self.saved(&Vec::from_iter(slots.iter().map(|&slot| self.members(slot))))
    }

    fn dump(&self, visit: &mut dyn FnMut(&[Slot], ArrayRef)) {
        for pairs in self.hot_pairs().chain(self.cold.iter().flat_map(ColdRows::batches)) {
            let values = pairs.with_columns(pairs.columns()[1..].to_vec());
            let groups = || owners(&pairs).chunk_by(Slot::eq);
            let lists = Leaders::from_lengths(groups().map(<[_]>::len), values).into_lists();
            visit(&Vec::from_iter(groups().map(|same| same[0])), lists);
        }
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        if self.pairs.is_empty() || self.hot_bytes() < least {
            return Ok(false);
        }
        let types = self.pairs.types();
        let mut cold =
            self.cold.take().map_or_else(|| ColdRows::new(types, types.len(), memory), Ok)?;
        let outcome = cold.write(self.hot_pairs()).map(|written| cold.add(written));
        self.cold = Some(cold);
        outcome?;
        self.pairs = self.pairs.emptied();
        (self.counts, self.owners, self.members) = Default::default();
        Ok(true)
    }

    fn prepare_summaries(&mut self) -> Result<()> {
        if self.cold.as_ref().is_some_and(|cold| !cold.would_fit_in_memory()) {
            let message = "the view's distinct values are too many to add up its groups in memory";
            return Err(Code::OutOfMemory
                .error(message)
                .with_hint("SET rewrite = off, or raise --memory-limit"));
        }
        if let Some(cold) = self.cold.take() {
            self.members = OnceLock::new();
            cold.batches().for_each(|rows| self.restore(&rows));
        }
        Ok(())
    }

    fn is_sparse(&self) -> bool {
        self.pairs.is_sparse()
    }

    fn widest(&self, reading: Reading) -> usize {
        match reading {
            Reading::State(_) => self.pairs.len() * self.pairs.widest(),
            Reading::Result | Reading::FarEnd => 0,
        }
    }

    fn add_bytes(&mut self, slots: &[Slot], reading: Reading, totals: &mut [usize]) {
        if let Reading::State(_) = reading {
            for (total, &slot) in totals.iter_mut().zip(slots) {
                let sizes = self.members(slot).iter().map(|&pair| self.pairs.key_bytes(pair));
                *total = total.saturating_add(sizes.sum());
            }
        }
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        let (slots, values) = Leaders::from_lists(slots, saved);
        self.update(&slots, &values);
        Ok(())
    }

    fn size(&self) -> StateSize {
        let bytes = self.hot_bytes() + size_of_val(&self.groups[..]);
        let cold = self.cold.as_ref().map(ColdRows::size).unwrap_or_default();
        StateSize::in_memory(self.pairs.len(), bytes) + cold + self.behind.size()
    }
}
