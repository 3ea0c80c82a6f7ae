//! Rows with counts, in which a retraction cancels its row at once.
//!
//! State: the distinct rows whose count is not zero. Work for one change: constant.

use arrow::datatypes::DataType;

use crate::{ChangeBatch, KeyTable, Result, warm};

/// The sum of a stream of changes.
pub struct RowSet {
    rows: KeyTable,
    counts: Vec<i64>,
}

impl RowSet {
    pub fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self { rows: KeyTable::new(types)?, counts: Vec::new() })
    }

    /// Applies `changes`, and tells `watch` each one's row and the count before and after it.
    pub fn update(&mut self, changes: &ChangeBatch, mut watch: impl FnMut(usize, i64, i64)) {
        let slots = self.rows.insert(changes.columns(), changes.len());
        self.counts.resize(self.rows.slot_count(), 0);
        warm(&self.counts, slots.iter().map(|&slot| slot as usize), |&count| count as u64);
        let mut emptied = Vec::new();
        for (row, (&slot, &diff)) in slots.iter().zip(changes.diffs()).enumerate() {
            let count = &mut self.counts[slot as usize];
            watch(row, *count, *count + diff);
            *count += diff;
            if *count == 0 {
                emptied.push(slot);
            }
        }
        emptied.retain(|&slot| self.counts[slot as usize] == 0);
        emptied.sort_unstable();
        emptied.dedup();
        emptied.into_iter().for_each(|slot| self.rows.remove(slot));
    }

    /// Applies `changes`.
    pub fn add(&mut self, changes: &ChangeBatch) {
        self.update(changes, |_, _, _| {});
    }

    /// The count of each of `rows`.
    pub fn counts(&self, rows: &ChangeBatch) -> Vec<i64> {
        let slots = self.rows.find(rows.columns(), rows.len());
        slots.into_iter().map(|slot| slot.map_or(0, |slot| self.counts[slot as usize])).collect()
    }

    /// Every row with its count, the negative ones first.
    pub fn batches(&self) -> Vec<ChangeBatch> {
        self.each_batch().collect()
    }

    /// As [`Self::batches`], each made when it is taken.
    pub fn each_batch(&self) -> impl Iterator<Item = ChangeBatch> {
        let mut slots = self.rows.slots();
        slots.sort_by_key(|&slot| self.counts[slot as usize] > 0);
        self.rows.batches(slots, |slots| {
            let counts: Vec<i64> = slots.iter().map(|&slot| self.counts[slot as usize]).collect();
            ChangeBatch::new(self.rows.keys(slots), counts)
        })
    }

    /// Gives back the room of the rows that are gone, if most are.
    pub fn shrink_if_sparse(&mut self) {
        if self.rows.is_sparse() {
            let mut smaller = Self { rows: self.rows.emptied(), counts: Vec::new() };
            self.each_batch().for_each(|rows| smaller.add(&rows));
            *self = smaller;
        }
    }

    /// Takes out every row.
    pub fn take(&mut self) -> Vec<ChangeBatch> {
        let batches = if self.is_empty() { Vec::new() } else { self.batches() };
        batches.iter().for_each(|batch| self.add(&batch.negated()));
        batches
    }

    /// The number of distinct rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(&self.counts[..])
    }
}

/// The same changes with each row at most once, no diff of zero, and the retractions first.
pub fn consolidate(changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
    let Some(first) = changes.first() else {
        return Ok(Vec::new());
    };
    let types: Vec<DataType> = first.columns().iter().map(|c| c.data_type().clone()).collect();
    let mut rows = RowSet::new(&types)?;
    changes.iter().for_each(|batch| rows.add(batch));
    Ok(rows.batches())
}
