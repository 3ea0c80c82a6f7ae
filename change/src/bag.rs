//! Rows without a key. They stay in the batches that they came in until the first retraction, and
//! move to a [`RowSet`] then, so that input which only grows is never hashed.

use arrow::datatypes::DataType;

use crate::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Error, ErrorCounts, FailingRow, Result, RowSet};

/// This many small batches in a row are joined into one.
const MAX_SMALL_BATCHES: usize = 32;

/// A collection of rows, in which equal rows may repeat.
pub struct Bag {
    appended: Vec<ChangeBatch>,
    counted: Option<RowSet>,
    types: Vec<DataType>,
    total: i64,
}

impl Bag {
    pub fn new(types: &[DataType]) -> Result<Self> {
        RowSet::new(types)?;
        Ok(Self { appended: Vec::new(), counted: None, types: types.to_vec(), total: 0 })
    }

    /// Applies `changes`, and tells `missing` of each row whose count goes below zero, with 1, or
    /// comes back, with -1.
    pub fn update(&mut self, changes: &ChangeBatch, mut missing: impl FnMut(usize, i64)) {
        self.total = changes.diffs().iter().fold(self.total, |sum, diff| sum.wrapping_add(*diff));
        if self.counted.is_none() && changes.diffs().iter().all(|&diff| diff > 0) {
            return self.append(changes);
        }
        self.counted().update(changes, |row, before, after| {
            if (before < 0) != (after < 0) {
                missing(row, if after < 0 { 1 } else { -1 });
            }
        });
    }

    /// As [`Self::update`], keeping each row in `errors` while its count is below zero.
    pub fn update_checked(&mut self, changes: &ChangeBatch, errors: &mut ErrorCounts) {
        self.update(changes, |row, diff| errors.add(missing(changes, row), diff));
    }

    /// Fails unless the rows that consolidated `changes` retract are all here.
    pub fn check_removals(&mut self, changes: &[ChangeBatch]) -> Result<()> {
        for batch in changes.iter().filter(|batch| batch.diffs().iter().any(|&diff| diff < 0)) {
            let counts = self.counted().counts(batch);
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
            rows
        })
    }

    fn append(&mut self, changes: &ChangeBatch) {
        self.appended.extend(changes.pieces(usize::MAX));
        let Some(start) = self.appended.len().checked_sub(MAX_SMALL_BATCHES) else {
            return;
        };
        let last = &self.appended[start..];
        if last.iter().all(|batch| batch.len() < BATCH_ROWS / MAX_SMALL_BATCHES)
            && last.iter().all(|batch| batch.bytes() < BATCH_BYTES / MAX_SMALL_BATCHES)
            && let Ok(joined) = ChangeBatch::concat(last)
        {
            self.appended.truncate(start);
            self.appended.push(joined);
        }
    }

    /// Undoes `changes`, which must be the last that it was given.
    pub fn take_back(&mut self, changes: &[ChangeBatch]) {
        if self.counted.is_some() {
            return changes.iter().for_each(|batch| self.update(&batch.negated(), |_, _| {}));
        }
        let diffs = changes.iter().flat_map(|batch| batch.diffs().iter());
        self.total = diffs.fold(self.total, |sum, diff| sum.wrapping_sub(*diff));
        let mut rows: usize = changes.iter().map(ChangeBatch::len).sum();
        while rows > 0 {
            let last = self.appended.pop().expect("the changes were appended");
            if last.len() > rows {
                self.appended.push(last.slice(0, last.len() - rows));
            }
            rows = rows.saturating_sub(last.len());
        }
    }

    /// The rows, with their counts as diffs. A row may be in several batches.
    pub fn batches(&self) -> Vec<ChangeBatch> {
        self.counted.as_ref().map_or_else(|| self.appended.clone(), RowSet::batches)
    }

    /// How many rows there are, counting each copy.
    pub fn total(&self) -> i64 {
        self.total
    }

    /// How many rows are stored.
    pub fn rows(&self) -> usize {
        self.counted.as_ref().map_or(0, RowSet::len)
            + self.appended.iter().map(ChangeBatch::len).sum::<usize>()
    }

    pub fn bytes(&self) -> usize {
        self.counted.as_ref().map_or(0, RowSet::bytes)
            + self.appended.iter().map(ChangeBatch::bytes).sum::<usize>()
    }
}

fn missing(changes: &ChangeBatch, row: usize) -> Error {
    let row = FailingRow::new(changes.columns(), row);
    Error::missing_row().at(format_args!("row ({})", row.values.join(", "))).with_row(row)
}
