//! How many bytes rows take, and how many rows go in one batch.
//!
//! A column of Arrow texts holds at most 2 GiB, and one wide row that is copied for each of its
//! matches soon passes that. So whoever gathers rows into a batch cuts it by bytes as well as by
//! rows. To keep that free for narrow rows, it first asks whether even the widest could matter.

use std::ops::Range;

use arrow::array::{Array, AsArray, OffsetSizeTrait};
use arrow::datatypes::DataType;

/// The most rows that a stage makes at once, so that its columns stay in the processor's cache.
pub const BATCH_ROWS: usize = 8192;

/// About the most bytes that a stage makes at once. A row that is wider has a batch to itself.
pub const BATCH_BYTES: usize = 4 << 20;

/// How many rows of `row_bytes` each go in one batch: from 1 to [`BATCH_ROWS`].
pub fn rows_that_fit(row_bytes: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS)
}

/// Cuts `items` into runs that each go in one batch. An item of over [`BATCH_BYTES`] stands alone.
///
/// No item may have over `widest` bytes. Only where that bound leaves a doubt is `measure` asked
/// for the bytes of each of some items.
pub fn cut_to_fit<T>(
    items: &[T],
    widest: usize,
    mut measure: impl FnMut(&[T]) -> Vec<usize>,
) -> Vec<&[T]> {
    let mut runs = Vec::new();
    for chunk in items.chunks(BATCH_ROWS) {
        let mut start = 0;
        if chunk.len() > rows_that_fit(widest) {
            let mut total = 0usize;
            for (at, bytes) in measure(chunk).into_iter().enumerate() {
                total = total.saturating_add(bytes);
                if total > BATCH_BYTES && at > start {
                    runs.push(&chunk[start..at]);
                    start = at;
                    total = bytes;
                }
            }
        }
        runs.push(&chunk[start..]);
    }
    runs
}

/// The bytes of some `rows` of a column, as they would be if they were copied out of it.
pub fn column_bytes(column: &dyn Array, rows: Range<usize>) -> usize {
    let count = rows.len();
    let offset_bytes = (count + 1) * size_of::<i32>();
    let values = match column.data_type() {
        DataType::Null => 0,
        DataType::Boolean => count.div_ceil(8),
        DataType::Utf8 => offset_bytes + span(column.as_string::<i32>().offsets(), rows).len(),
        DataType::Binary => offset_bytes + span(column.as_binary::<i32>().offsets(), rows).len(),
        DataType::LargeBinary => {
            2 * offset_bytes + span(column.as_binary::<i64>().offsets(), rows).len()
        }
        DataType::FixedSizeBinary(width) => count * *width as usize,
        DataType::Utf8View => offset_bytes + viewed(&column.as_string_view().views()[rows]),
        DataType::BinaryView => offset_bytes + viewed(&column.as_binary_view().views()[rows]),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            offset_bytes + column_bytes(lists.values(), span(lists.offsets(), rows))
        }
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            2 * offset_bytes + column_bytes(lists.values(), span(lists.offsets(), rows))
        }
        DataType::Struct(_) => {
            column.as_struct().columns().iter().map(|part| column_bytes(part, rows.clone())).sum()
        }
        other => match other.primitive_width() {
            Some(width) => count * width,
            None => column.slice(rows.start, count).to_data().get_slice_memory_size().unwrap_or(0),
        },
    };
    values + column.nulls().map_or(0, |_| count.div_ceil(8))
}

/// At least the bytes of any one value of `column`.
pub(crate) fn widest_value(column: &dyn Array) -> usize {
    /// Two offsets, and a byte for the flag of a NULL.
    const OVERHEAD_BYTES: usize = 2 * size_of::<i32>() + 1;
    match column.data_type() {
        DataType::Null | DataType::Boolean => 2,
        DataType::Utf8 => OVERHEAD_BYTES + longest(column.as_string::<i32>().offsets()),
        DataType::Binary => OVERHEAD_BYTES + longest(column.as_binary::<i32>().offsets()),
        DataType::LargeBinary => 2 * OVERHEAD_BYTES + longest(column.as_binary::<i64>().offsets()),
        DataType::FixedSizeBinary(width) => 1 + *width as usize,
        DataType::Struct(_) => {
            1 + column.as_struct().columns().iter().map(|part| widest_value(part)).sum::<usize>()
        }
        other => match other.primitive_width() {
            Some(width) => 1 + width,
            None => {
                (0..column.len()).map(|row| column_bytes(column, row..row + 1)).max().unwrap_or(0)
            }
        },
    }
}

/// The bytes or elements that `rows` refer to.
fn span<O: OffsetSizeTrait>(offsets: &[O], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

fn longest<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| *end - *start);
    lengths.fold(O::zero(), O::max).as_usize()
}

/// A view has the length of its text in its lowest 32 bits.
fn viewed(views: &[u128]) -> usize {
    views.iter().map(|&view| view as u32 as usize).sum()
}

/// How much a table or an operator holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct StateSize {
    /// Groups, rows and distinct values.
    pub rows: usize,
    /// In memory.
    pub bytes: usize,
    pub disk_bytes: usize,
}

impl StateSize {
    pub fn in_memory(rows: usize, bytes: usize) -> Self {
        Self { rows, bytes, disk_bytes: 0 }
    }

    pub fn all_bytes(self) -> usize {
        self.bytes + self.disk_bytes
    }
}

impl std::ops::Add for StateSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            bytes: self.bytes + other.bytes,
            disk_bytes: self.disk_bytes + other.disk_bytes,
        }
    }
}

impl std::iter::Sum for StateSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| sum + size)
    }
}
