//! What one table has been given of transactions that are not yet in an epoch. It can be of any size.

use arrow::array::ArrayRef;
use viewmill_catalog::Entry;
use viewmill_change::{ChangeBatch, Envelope, Result};
use viewmill_spill::{Memory, consolidate_within};
use viewmill_store::Table;

#[derive(Default)]
pub(crate) struct Gathered {
    /// The table's present rows all go, before it takes the records.
    pub is_emptied: bool,
    pub records: Vec<ChangeBatch>,
    /// The rows that so many of the records leave, by key. It is made only when it is needed.
    sum: Option<(Table, usize)>,
}

impl Gathered {
    pub fn emptied() -> Self {
        Self { is_emptied: true, ..Self::default() }
    }

    fn sum(&mut self, entry: &Entry, memory: &Memory) -> Result<&Table> {
        let (sum, applied) = match &mut self.sum {
            Some(sum) => sum,
            none => {
                let key = &entry.stored_table()?.key;
                let columns = entry.plain_columns();
                none.insert((Table::new(&columns, key, Envelope::Upsert, true, memory)?, 0))
            }
        };
        for records in &self.records[*applied..] {
            sum.apply(records.clone())?;
            *applied += 1;
        }
        Ok(sum)
    }

    /// The rows with `keys` that the records have put, in a table that has a key.
    pub fn rows(
        &mut self,
        entry: &Entry,
        keys: &[ArrayRef],
        memory: &Memory,
    ) -> Result<Vec<ChangeBatch>> {
        if self.records.is_empty() {
            return Ok(Vec::new());
        }
        self.sum(entry, memory)?.scan(&Vec::from_iter(0..entry.columns.len()), Some(keys))
    }

    /// The records of a table that is emptied of its `old` rows. They change only the rows that differ.
    pub fn replacing(
        mut self,
        old: &[ChangeBatch],
        entry: &Entry,
        memory: &Memory,
    ) -> Result<Vec<ChangeBatch>> {
        if old.iter().all(ChangeBatch::is_empty) {
            return Ok(self.records);
        }
        let new = match entry.key() {
            Some(_) => self.sum(entry, memory)?.batches()?,
            None => std::mem::take(&mut self.records),
        };
        drop(self);
        let changes = Vec::from_iter(old.iter().map(ChangeBatch::negated).chain(new));
        // The retractions come first, so under a key none deletes the key's new row.
        consolidate_within(&changes, memory)
    }
}
