//! A copy of rows whose owner changes them in place: a view's, or those of a hashed table.
//! Readers use it with no lock, and each epoch's changes give a new copy that shares most of it.

use std::sync::Arc;

use arrow::array::ArrayRef;
use viewmill_change::{ChangeBatch, Result, consolidate};

use crate::batch_list::BatchList;
use crate::layers::{Layers, only_adds};

/// To keep a copy up, an epoch may rewrite this many of its rows, and so many more for each change.
const FREE_ROWS: usize = 1024;
const ROWS_PER_CHANGE: usize = 16;

/// An immutable copy of some rows. It is cheap to clone.
#[derive(Clone)]
pub struct ReadCopy(Arc<Rows>);

enum Rows {
    Unkeyed(Unkeyed),
    Keyed(Layers),
}

#[derive(Clone, Default)]
struct Unkeyed {
    list: BatchList,
    /// Whether a row has been retracted before it came, and must cancel when it does.
    has_retractions: bool,
}

impl ReadCopy {
    /// `key` may be empty, and need not be unique. Keys are compared after `as_key`.
    pub fn new(rows: Vec<ChangeBatch>, key: &[usize]) -> Result<Self> {
        let empty = match key {
            [] => Rows::Unkeyed(Unkeyed::default()),
            _ => Rows::Keyed(Layers::new(key)),
        };
        let copy = Self(Arc::new(empty)).after(rows)?;
        Ok(copy.expect("an empty copy has no rows to rewrite"))
    }

    /// The copy after one epoch's changes, or None if keeping it up would cost far more than they
    /// do. That is when a large copy with no key meets a retraction, or a key with many rows changes.
    pub fn with_changes(&self, changes: &[ChangeBatch]) -> Result<Option<Self>> {
        self.after(changes.to_vec())
    }

    fn after(&self, mut changes: Vec<ChangeBatch>) -> Result<Option<Self>> {
        changes.retain(|batch| !batch.is_empty());
        if changes.is_empty() {
            return Ok(Some(self.clone()));
        }
        let changed: usize = changes.iter().map(ChangeBatch::len).sum();
        let max_rewritten = FREE_ROWS + ROWS_PER_CHANGE * changed;
        let rows = match &*self.0 {
            Rows::Unkeyed(rows) => rows.with_changes(changes, max_rewritten)?.map(Rows::Unkeyed),
            Rows::Keyed(layers) => layers.with_changes(changes, max_rewritten)?.map(Rows::Keyed),
        };
        Ok(rows.map(|rows| Self(Arc::new(rows))))
    }

    /// Some `columns` of the rows, with their counts. Given `keys`, a copy with a key returns only
    /// their rows. Equal rows may be apart, each with some of the count.
    pub fn scan(&self, columns: &[usize], keys: Option<&[ArrayRef]>) -> Result<Vec<ChangeBatch>> {
        match (&*self.0, keys) {
            (Rows::Unkeyed(rows), _) => {
                Ok(rows.list.batches()?.iter().map(|rows| rows.project(columns)).collect())
            }
            (Rows::Keyed(layers), None) => Ok(layers.scan(columns)),
            (Rows::Keyed(layers), Some(keys)) => layers.look_up(columns, keys),
        }
    }

    /// How many rows a whole scan returns, whatever their counts.
    pub fn rows(&self) -> usize {
        match &*self.0 {
            Rows::Unkeyed(rows) => rows.list.count(),
            Rows::Keyed(layers) => layers.rows(),
        }
    }
}

impl Unkeyed {
    /// Additions are appended, and a retraction has all the rows added up again.
    fn with_changes(
        &self,
        mut changes: Vec<ChangeBatch>,
        max_rewritten: usize,
    ) -> Result<Option<Self>> {
        let mut list = self.list.clone();
        let mut has_retractions = self.has_retractions || !only_adds(&changes);
        if has_retractions {
            if list.count() > max_rewritten {
                return Ok(None);
            }
            changes = consolidate(&[list.batches()?, changes].concat())?;
            has_retractions = !only_adds(&changes);
            list = BatchList::default();
        }
        for rows in changes {
            list.push(rows);
        }
        Ok(Some(Self { list, has_retractions }))
    }
}
