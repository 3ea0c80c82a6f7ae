//! Rows without a key. They stay in the batches that they came in until the first retraction, and
//! move to a [`RowSet`] then, so that input which only grows is never hashed.
//!
//! When memory is pressed they all go to disk. A row comes back before it is changed, so none is in
//! both places.

use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Error, ErrorCounts, FailingRow, Result, RowSet, StateSize};

use crate::cold_rows::ColdRows;
use crate::memory::{Memory, Relief};
use crate::trail::join_small;

/// A collection of rows, in which equal rows may repeat.
pub struct Bag {
    appended: Vec<ChangeBatch>,
    appended_bytes: usize,
    counted: Option<RowSet>,
    cold: Option<Box<ColdRows>>,
    relief: Relief,
    types: Vec<DataType>,
    total: i64,
}

impl Bag {
    pub fn new(types: &[DataType], memory: &Memory) -> Result<Self> {
        RowSet::new(types)?;
        Ok(Self {
            appended: Vec::new(),
            appended_bytes: 0,
            counted: None,
            cold: None,
            relief: Relief::new(memory),
            types: types.to_vec(),
            total: 0,
        })
    }

    pub fn update(&mut self, changes: &ChangeBatch) {
        self.update_signed(changes, |_, _, _| {});
    }

    /// As [`Self::update`], keeping each row in `errors` while its count is below zero.
    pub fn update_checked(&mut self, changes: &ChangeBatch, errors: &mut ErrorCounts) {
        self.update_signed(changes, |row, before, after| {
            if (before < 0) != (after < 0) {
                errors.add(missing(changes, row), if after < 0 { 1 } else { -1 });
            }
        });
    }

    /// As [`Self::update`], and tells `watch` each change's row and the count before and after it.
    pub fn update_watched(&mut self, changes: &ChangeBatch, watch: impl FnMut(usize, i64, i64)) {
        self.counted();
        self.update_signed(changes, watch);
    }

    /// `watch` need not be told anything while no count has been below zero.
    fn update_signed(&mut self, changes: &ChangeBatch, watch: impl FnMut(usize, i64, i64)) {
        self.total = changes.diffs().iter().fold(self.total, |sum, diff| sum.wrapping_add(*diff));
        let only_adds = self.counted.is_none() && changes.diffs().iter().all(|&diff| diff > 0);
        if !only_adds || self.cold.is_some() {
            self.make_room_to_hash();
        }
        self.fetch(changes);
        if only_adds && self.counted.is_none() {
            self.append(changes);
        } else {
            self.counted().update(changes, watch);
        }
        self.relieve();
    }

    /// Hashed rows take several times the memory of their batches, so many go to disk instead.
    fn make_room_to_hash(&mut self) {
        const MAX_HASHED_PART: u64 = 16;
        let limit = self.relief.memory().limit();
        if limit.is_some_and(|limit| self.appended_bytes as u64 > limit / MAX_HASHED_PART) {
            _ = self.spill();
        }
    }

    /// Brings back from disk the rows that equal one of `rows`.
    fn fetch(&mut self, rows: &ChangeBatch) {
        let Some(cold) = &mut self.cold else { return };
        let fetched = cold.take(rows.columns(), rows.len());
        for rows in fetched {
            self.counted().add(&rows);
        }
        self.cold.take_if(|cold| cold.rows() == 0);
    }

    /// Moves its rows to disk, if memory is pressed and they are many.
    pub fn relieve(&mut self) {
        if let Some(least) = self.relief.begin() {
            let outcome = if self.hot_bytes() < least { Ok(false) } else { self.spill() };
            self.relief.end(outcome);
        }
    }

    fn spill(&mut self) -> Result<bool> {
        if self.appended.is_empty() && self.counted.as_ref().is_none_or(RowSet::is_empty) {
            return Ok(false);
        } else if self.cold.is_none() {
            let cold = ColdRows::new(&self.types, self.types.len(), self.relief.memory())?;
            self.cold = Some(Box::new(cold));
        }
        let written = self.cold.as_ref().expect("it was just made").write(self.hot_batches())?;
        self.cold.as_mut().expect("it was just written").add(written);
        self.appended = Vec::new();
        self.appended_bytes = 0;
        self.counted = None;
        Ok(true)
    }

    /// Fails unless the rows that consolidated `changes` retract are all here.
    pub fn check_removals(&mut self, changes: &[ChangeBatch]) -> Result<()> {
        for batch in changes.iter().filter(|batch| batch.diffs().iter().any(|&diff| diff < 0)) {
            self.make_room_to_hash();
            let mut counts = self.counted().counts(batch);
            let mut matches = self.cold.as_ref().map(|it| it.matches(batch.columns(), batch.len()));
            while let Some((rows, found)) = matches.as_mut().and_then(|it| it.next_batch(0)) {
                for (&row, count) in rows.values().iter().zip(found.diffs()) {
                    counts[row as usize] += count;
                }
            }
            let short = counts
                .iter()
                .zip(batch.diffs())
                .position(|(count, diff)| *diff < 0 && count + diff < 0);
            short.map_or(Ok(()), |row| Err(missing(batch, row)))?;
        }
        Ok(())
    }

    fn counted(&mut self) -> &mut RowSet {
        self.counted.get_or_insert_with(|| {
            let mut rows = RowSet::new(&self.types).expect("these types made one before");
            self.appended.drain(..).for_each(|batch| rows.add(&batch));
            self.appended_bytes = 0;
            rows
        })
    }

    fn append(&mut self, changes: &ChangeBatch) {
        self.appended_bytes += changes.bytes();
        self.appended.extend(changes.pieces(usize::MAX));
        join_small(&mut self.appended);
    }

    /// Undoes `changes`, which must be the last that it was given.
    pub fn take_back(&mut self, changes: &[ChangeBatch]) {
        // The latest rows are cut off their batches. Hashing them would take several times their memory.
        let mut earlier = changes.to_vec();
        while let Some(given) = earlier.pop() {
            let Some(last) = self.appended.pop() else {
                earlier.push(given);
                break;
            };
            let common = given.len().min(last.len());
            let diffs = last.diffs()[last.len() - common..].iter();
            self.total = diffs.fold(self.total, |sum, diff| sum.wrapping_sub(*diff));
            let head =
                |of: &ChangeBatch| (of.len() > common).then(|| of.slice(0, of.len() - common));
            earlier.extend(head(&given));
            self.appended.extend(head(&last));
        }
        self.appended_bytes = self.appended.iter().map(ChangeBatch::bytes).sum();
        earlier.iter().for_each(|batch| self.update(&batch.negated()));
    }

    fn hot_batches(&self) -> impl Iterator<Item = ChangeBatch> {
        self.appended.iter().cloned().chain(self.counted.iter().flat_map(RowSet::each_batch))
    }

    /// The rows, with their counts as diffs. A row may be in several batches.
    pub fn each_batch(&self) -> impl Iterator<Item = ChangeBatch> {
        self.hot_batches().chain(self.cold.iter().flat_map(|cold| cold.batches()))
    }

    /// As [`Self::each_batch`], all at once. They are on disk as far as memory is pressed.
    pub fn batches(&self) -> Vec<ChangeBatch> {
        self.relief.memory().keep_all(self.each_batch())
    }

    /// How many rows there are, counting each copy.
    pub fn total(&self) -> i64 {
        self.total
    }

    /// How many rows are stored.
    pub fn rows(&self) -> usize {
        self.counted.as_ref().map_or(0, RowSet::len)
            + self.appended.iter().map(ChangeBatch::len).sum::<usize>()
            + self.cold.as_ref().map_or(0, |cold| cold.rows())
    }

    fn hot_bytes(&self) -> usize {
        self.counted.as_ref().map_or(0, RowSet::bytes) + self.appended_bytes
    }

    pub fn size(&self) -> StateSize {
        let cold = self.cold.as_ref().map(|cold| cold.size()).unwrap_or_default();
        StateSize { rows: self.rows(), bytes: self.hot_bytes() + cold.bytes, ..cold }
    }
}

fn missing(changes: &ChangeBatch, row: usize) -> Error {
    let row = FailingRow::new(changes.columns(), row);
    Error::missing_row().at(format_args!("row ({})", row.values.join(", "))).with_row(row)
}
