//! A table at one moment, which any thread can read while the table goes on changing.
//!
//! A version shares the table's segments and batches, so taking one costs the same whatever the
//! table holds. For as long as it is held, it keeps in memory those that the table has since let go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use viewmill_change::partition::Key;
use viewmill_change::{ChangeBatch, Envelope, Result};
use viewmill_spill::{Bag, Memory};

use crate::batch_list::BatchList;
use crate::counted::{Appended, Hashed};
use crate::keyed::Keyed;
use crate::keyed_rows::KeyedRows;
use crate::partitions::Partitions;
use crate::shape::Shape;

/// The table at one moment. It is cheap to clone.
#[derive(Clone)]
pub struct Version(Arc<Contents>);

pub(crate) struct Contents {
    pub shape: Arc<Shape>,
    pub partitions: Option<Partitions>,
    pub rows: SharedRows,
    pub count: usize,
    pub total: i64,
}

pub(crate) enum SharedRows {
    /// `retain = false`. `lost` is whether any rows have passed.
    Forgotten {
        lost: bool,
    },
    Appended(Appended),
    /// Only the table itself has the rows.
    Hashed,
    Keyed(KeyedRows),
}

const HASHED: &str = "a version is scanned only if it has its rows";

impl Version {
    pub(crate) fn new(contents: Contents) -> Self {
        Self(Arc::new(contents))
    }

    pub fn memory(&self) -> &Memory {
        &self.0.shape.memory
    }

    pub(crate) fn shape(&self) -> &Arc<Shape> {
        &self.0.shape
    }

    /// Its rows, if the table has an index.
    pub(crate) fn keyed(&self) -> Option<&KeyedRows> {
        match &self.0.rows {
            SharedRows::Keyed(rows) => Some(rows),
            _ => None,
        }
    }

    /// Whether the table's columns have not been altered between the two.
    pub fn has_columns_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.shape(), other.shape()) || self.shape().columns == other.shape().columns
    }

    pub fn width(&self) -> usize {
        self.0.shape.columns.len()
    }

    pub fn key(&self) -> &[usize] {
        &self.0.shape.key
    }

    pub fn envelope(&self) -> Envelope {
        self.0.shape.envelope
    }

    pub fn partitions(&self) -> Option<&Partitions> {
        self.0.partitions.as_ref()
    }

    /// About how many rows it has.
    pub fn count(&self) -> usize {
        self.0.count
    }

    /// How many rows it has, counting each copy.
    pub fn total(&self) -> i64 {
        self.0.total
    }

    pub fn retains(&self) -> bool {
        !matches!(self.0.rows, SharedRows::Forgotten { .. })
    }

    /// Whether the table has kept every row that it had been given.
    pub fn is_whole(&self) -> bool {
        !matches!(self.0.rows, SharedRows::Forgotten { lost: true })
    }

    /// False where the rows are only in the table itself, because it has no index and a retraction
    /// has had it hash them, or those of one partition. The three scans panic then.
    pub fn has_rows(&self) -> bool {
        !matches!(self.0.rows, SharedRows::Hashed)
    }

    /// Some `columns` of the rows, with their counts. Given `keys`, it may leave out the other rows.
    pub fn scan(&self, columns: &[usize], keys: Option<&[ArrayRef]>) -> Result<Vec<ChangeBatch>> {
        match &self.0.rows {
            SharedRows::Forgotten { .. } => Ok(Vec::new()),
            SharedRows::Appended(lists) => Ok(lists
                .values()
                .flat_map(|list| list.scan(columns, &self.shape().memory))
                .collect()),
            SharedRows::Hashed => panic!("{HASHED}"),
            SharedRows::Keyed(rows) => rows.scan(columns, keys),
        }
    }

    /// Some `columns` of every row. A segment is read only when its batch is taken.
    pub fn scan_lazily(&self, columns: &[usize]) -> Box<dyn Iterator<Item = ChangeBatch> + Send> {
        match &self.0.rows {
            SharedRows::Forgotten { .. } => Box::new(std::iter::empty()),
            SharedRows::Appended(lists) => {
                let lists: Vec<BatchList> = lists.values().cloned().collect();
                let (columns, memory) = (columns.to_vec(), self.shape().memory.clone());
                Box::new(lists.into_iter().flat_map(move |list| list.scan(&columns, &memory)))
            }
            SharedRows::Hashed => panic!("{HASHED}"),
            SharedRows::Keyed(rows) => rows.segments.scan_lazily(columns),
        }
    }

    /// Some `columns` of the rows in some partitions.
    pub fn scan_partitions(&self, keys: &[&Key], columns: &[usize]) -> Vec<ChangeBatch> {
        let mut batches = Vec::new();
        for part in keys.iter().filter_map(|key| self.partitions()?.part(key)) {
            match &self.0.rows {
                SharedRows::Forgotten { .. } => {}
                SharedRows::Appended(lists) => {
                    if let Some(list) = lists.get(&part) {
                        batches.extend(list.scan(columns, &self.shape().memory));
                    }
                }
                SharedRows::Hashed => panic!("{HASHED}"),
                SharedRows::Keyed(rows) => batches.extend(rows.scan_part(part, columns)),
            }
        }
        batches
    }

    /// Hashes the partitions that `changes` would be the first to retract from, so that the table's
    /// own thread need not. `watch` can end that.
    pub fn hashed_for(
        &self,
        changes: &[ChangeBatch],
        watch: &dyn Fn() -> Result<()>,
    ) -> Result<Option<Hashed>> {
        let SharedRows::Appended(lists) = &self.0.rows else { return Ok(None) };
        if self.envelope() == Envelope::Append {
            return Ok(None);
        }
        let mut parts = BTreeSet::new();
        let retracts =
            |batch: &ChangeBatch| batch.diffs().iter().fold(0, |all, diff| all | diff) < 0;
        for batch in changes.iter().filter(|batch| retracts(batch)) {
            let located = match self.partitions() {
                // The table itself reports a row that has no partition.
                Some(partitions) => partitions.locate(batch).unwrap_or_default(),
                None => vec![(0, batch.clone())],
            };
            parts.extend(located.iter().filter(|(_, rows)| retracts(rows)).map(|(part, _)| *part));
        }
        let mut bags = BTreeMap::new();
        for (part, list) in parts.iter().filter_map(|part| lists.get_key_value(part)) {
            let mut bag = Bag::new(&self.shape().types, &self.shape().memory)?;
            for rows in list.scan(&self.shape().all, &self.shape().memory) {
                watch()?;
                bag.update(&rows);
            }
            bags.insert(*part, bag);
        }
        Ok((!bags.is_empty()).then_some(Hashed(bags)))
    }

    /// Fails if one of `records` fits no partition.
    pub fn check_fit(&self, records: &ChangeBatch) -> Result<()> {
        let Some(partitions) = self.partitions() else { return Ok(()) };
        for (row, error) in partitions.scheme.misfits(records.columns())? {
            // A delete by key has no other values.
            if self.envelope() != Envelope::Upsert || records.diffs()[row] > 0 {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Fails unless consolidated `changes` to a table with an index retract only rows that it has,
    /// and add at most one row for each key.
    pub fn check_keyed(&self, changes: &[ChangeBatch]) -> Result<()> {
        let Some(stored) = self.keyed() else { return Ok(()) };
        let mut added = Keyed::new(self.shape())?;
        for batch in changes {
            let side = |sign: i64| {
                let is_on_side = batch.diffs().iter().map(|diff| diff.signum() == sign);
                batch.filter(&BooleanArray::from(Vec::from_iter(is_on_side)))
            };
            stored.check_removals(&side(-1))?;
            let additions = side(1);
            if let Some(row) = added.insert(&additions)? {
                return Err(self.shape().duplicate(&additions, row));
            }
        }
        Ok(())
    }
}
