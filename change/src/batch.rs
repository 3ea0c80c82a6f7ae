//! Arrow columns with a diff for each row: the only thing that flows between stages.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions,
    UInt32Array,
};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{FilterBuilder, concat, take_arrays};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::size::widest_value;
use crate::{BATCH_BYTES, BATCH_ROWS, Result, column_bytes, ipc, rows_that_fit};

/// The largest size of one record's diff. Below it, no count of records can overflow a total.
pub const MAX_DIFF: i64 = i32::MAX as i64;

/// The diffs of most batches, which so take no memory of their own.
static ONES: LazyLock<ScalarBuffer<i64>> = LazyLock::new(|| vec![1; 16 * BATCH_ROWS].into());

/// Rows, each added `diff` times. A negative diff retracts.
#[derive(Clone, Debug)]
pub struct ChangeBatch {
    columns: Vec<ArrayRef>,
    diffs: ScalarBuffer<i64>,
}

impl ChangeBatch {
    /// Pairs `columns` with one diff a row.
    pub fn new(columns: Vec<ArrayRef>, diffs: impl Into<ScalarBuffer<i64>>) -> Self {
        let diffs = diffs.into();
        assert!(columns.iter().all(|column| column.len() == diffs.len()), "one diff a row");
        Self { columns, diffs }
    }

    /// Adds each row of `rows` once.
    pub fn inserts(rows: &RecordBatch) -> Self {
        Self::each_once(rows.columns().to_vec(), rows.num_rows())
    }

    /// Adds each of so many `rows` once.
    pub fn each_once(columns: Vec<ArrayRef>, rows: usize) -> Self {
        if rows <= ONES.len() {
            Self::new(columns, ONES.slice(0, rows))
        } else {
            Self::new(columns, vec![1; rows])
        }
    }

    /// The same changes, whose diffs take no memory if each is 1.
    pub fn with_shared_diffs(self) -> Self {
        let rows = self.len();
        if self.has_each_once() { Self::each_once(self.columns, rows) } else { self }
    }

    /// Whether every diff is 1.
    pub fn has_each_once(&self) -> bool {
        self.diffs.iter().fold(0, |all, diff| all | (diff ^ 1)) == 0
    }

    pub fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    pub fn diffs(&self) -> &ScalarBuffer<i64> {
        &self.diffs
    }

    pub fn len(&self) -> usize {
        self.diffs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.diffs.is_empty()
    }

    /// The memory that the rows take, leaving out any other part of the buffers they share.
    pub fn bytes(&self) -> usize {
        self.bytes_of(0..self.len())
    }

    fn bytes_of(&self, rows: Range<usize>) -> usize {
        let columns = self.columns.iter().map(|column| column_bytes(column, rows.clone()));
        columns.sum::<usize>() + rows.len() * size_of::<i64>()
    }

    /// At least the bytes of any one row. It costs one pass over the offsets of each column of texts.
    pub fn widest_row(&self) -> usize {
        self.columns.iter().map(|column| widest_value(column)).sum::<usize>() + size_of::<i64>()
    }

    /// The same diffs on other columns.
    pub fn with_columns(&self, columns: Vec<ArrayRef>) -> Self {
        Self::new(columns, self.diffs.clone())
    }

    /// The same changes, with each column converted to its type among `types`.
    pub fn converted(&self, types: &[DataType]) -> Result<Self> {
        let columns = self.columns.iter().zip(types).map(|(values, to)| crate::convert(values, to));
        Ok(self.with_columns(columns.collect::<Result<_>>()?))
    }

    /// The same diffs on the columns at `indices`.
    pub fn project(&self, indices: &[usize]) -> Self {
        self.with_columns(indices.iter().map(|&index| self.columns[index].clone()).collect())
    }

    /// The changes that undo these.
    pub fn negated(&self) -> Self {
        Self::new(self.columns.clone(), self.diffs.iter().map(|diff| -diff).collect::<Vec<_>>())
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(offset, len)).collect();
        Self::new(columns, self.diffs.slice(offset, len))
    }

    /// Slices of at most `rows` rows.
    pub fn chunks(&self, rows: usize) -> impl Iterator<Item = Self> + '_ {
        (0..self.len()).step_by(rows).map(move |at| self.slice(at, rows.min(self.len() - at)))
    }

    /// Slices of at most `rows` rows and [`BATCH_BYTES`], or of one row that is wider.
    pub fn pieces(&self, rows: usize) -> impl Iterator<Item = Self> + '_ {
        let mut start = 0;
        let mut most = rows;
        std::iter::from_fn(move || {
            let mut len = most.min(self.len() - start);
            while len > 1 && self.bytes_of(start..start + len) > BATCH_BYTES {
                len = len.div_ceil(2);
            }
            let piece = match len {
                0 => return None,
                _ if len == self.len() => self.clone(),
                _ => self.slice(start, len),
            };
            start += len;
            most = rows.min(2 * len);
            Some(piece)
        })
    }

    /// The rows for which `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Self {
        if keep.true_count() == self.len() {
            return self.clone();
        }
        let keep = FilterBuilder::new(keep).optimize().build();
        let filter = |column: &ArrayRef| keep.filter(column).expect("a flag for each row");
        Self::from_arrays(self.arrays().iter().map(filter).collect())
    }

    /// The rows at `indices`.
    pub fn take(&self, indices: &UInt32Array) -> Result<Self> {
        Ok(Self::from_arrays(take_arrays(&self.arrays(), indices, None)?))
    }

    /// One batch with the rows of all `batches`, of which there is at least one.
    pub fn concat(batches: &[Self]) -> Result<Self> {
        let parts: Vec<Vec<ArrayRef>> = batches.iter().map(Self::arrays).collect();
        let column = |index: usize| {
            concat(&parts.iter().map(|part| part[index].as_ref()).collect::<Vec<&dyn Array>>())
        };
        Ok(Self::from_arrays((0..parts[0].len()).map(column).collect::<Result<_, _>>()?))
    }

    /// The rows under `schema`, once each, whatever their diffs.
    pub fn rows(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.len()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), self.columns.clone(), &options)?)
    }

    /// Each row as many times as its diff says, made a batch at a time.
    pub fn repeated(self) -> impl Iterator<Item = Result<Self>> + Send {
        let mut whole = self.has_each_once().then(|| self.clone());
        let rows = if whole.is_some() { 0 } else { self.len() as u32 };
        let room = if whole.is_some() { 0 } else { rows_that_fit(self.widest_row()) };
        let diffs = self.diffs.clone();
        let mut copies = (0..rows)
            .flat_map(move |row| std::iter::repeat_n(row, diffs[row as usize].max(0) as usize));
        std::iter::from_fn(move || {
            whole.take().map(Ok).or_else(|| {
                let indices = UInt32Array::from(copies.by_ref().take(room).collect::<Vec<_>>());
                let once = |taken: Self| Self::new(taken.columns, vec![1; indices.len()]);
                (!indices.is_empty()).then(|| self.take(&indices).map(once))
            })
        })
    }

    /// The columns, then the diffs as one more.
    pub fn arrays(&self) -> Vec<ArrayRef> {
        let diffs: ArrayRef = Arc::new(Int64Array::new(self.diffs.clone(), None));
        self.columns.iter().cloned().chain([diffs]).collect()
    }

    /// As [`Self::arrays`], for storing. Where each diff is 1, they are NULLs of no type, which take no room.
    pub fn stored_arrays(&self) -> Vec<ArrayRef> {
        if !self.has_each_once() {
            return self.arrays();
        }
        let ones: ArrayRef = Arc::new(NullArray::new(self.len()));
        self.columns.iter().cloned().chain([ones]).collect()
    }

    /// The reverse of [`Self::arrays`] and [`Self::stored_arrays`].
    pub fn from_arrays(mut columns: Vec<ArrayRef>) -> Self {
        let diffs = columns.pop().expect("the last array holds the diffs");
        match diffs.as_primitive_opt::<Int64Type>() {
            Some(diffs) => Self::new(columns, diffs.values().clone()),
            None => Self::each_once(columns, diffs.len()),
        }
    }
}

impl Serialize for ChangeBatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ipc::serialize(&self.stored_arrays(), serializer)
    }
}

impl<'de> Deserialize<'de> for ChangeBatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ipc::deserialize(deserializer).map(Self::from_arrays)
    }
}
