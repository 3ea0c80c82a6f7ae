//! Builds a column of arrays from runs of other columns' values, within a bound on its size.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, Int32Array, ListArray, MutableArrayData,
    NullBufferBuilder, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use viewmill_change::{Code, Result};

use crate::catalog::arguments::Arguments;
use crate::make_room;

/// The most bytes in the arrays that one call makes for one batch. As every element takes at least
/// a byte, it also keeps their count within what a list's offsets hold.
const MAX_BATCH_BYTES: usize = 1 << 30;

const OFFSET_BYTES: usize = size_of::<i32>();

/// What a call may still allocate for its result.
pub(in crate::catalog) struct Budget<'a> {
    function: &'a str,
    left_bytes: usize,
}

impl<'a> Budget<'a> {
    pub fn of(call: &Arguments<'a>) -> Self {
        Self { function: call.name, left_bytes: MAX_BATCH_BYTES }
    }

    /// Takes room for `count` things of `bytes` each.
    pub fn spend(&mut self, count: usize, bytes: usize) -> Result<()> {
        let Some(left) = self.left_bytes.checked_sub(count.saturating_mul(bytes)) else {
            let function =
                if self.function.starts_with("__") { "an operator" } else { self.function };
            return Err(Code::Limit.error(format!("{function} would make over 1 GiB at once")));
        };
        // The elements are picked first and then copied, in vectors that double.
        let [before, after] = [self.left_bytes, left].map(|left| MAX_BATCH_BYTES - left);
        if before.leading_zeros() != after.leading_zeros() {
            make_room(2 * after)?;
        }
        self.left_bytes = left;
        Ok(())
    }
}

/// The bytes that the values at these positions take, with all that is inside them.
pub(in crate::catalog) fn bytes(values: &dyn Array, run: Range<usize>) -> usize {
    let inner = |offsets: &[i32]| offsets[run.start] as usize..offsets[run.end] as usize;
    let offset_bytes = run.len() * OFFSET_BYTES;
    match values.data_type() {
        DataType::Utf8 => offset_bytes + inner(values.as_string::<i32>().value_offsets()).len(),
        DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
            viewmill_change::column_bytes(values, run)
        }
        DataType::Binary => offset_bytes + inner(values.as_binary::<i32>().value_offsets()).len(),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            offset_bytes + bytes(lists.values().as_ref(), inner(lists.value_offsets()))
        }
        DataType::Struct(_) => {
            let columns = values.as_struct().columns().iter();
            run.len() + columns.map(|column| bytes(column.as_ref(), run.clone())).sum::<usize>()
        }
        other => run.len() * other.primitive_width().unwrap_or(1),
    }
}

/// A column of arrays with these elements.
pub(super) fn lists(
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, elements, nulls)?))
}

/// The elements of the arrays that are being built.
pub(super) struct Elements<'a> {
    sources: &'a [&'a ArrayRef],
    copied: MutableArrayData<'a>,
    budget: Budget<'a>,
}

impl Elements<'_> {
    /// Adds a run of the values of the source with that number.
    pub fn copy(&mut self, source: usize, run: Range<usize>) -> Result<()> {
        if run.is_empty() {
            return Ok(());
        }
        self.budget.spend(1, bytes(self.sources[source].as_ref(), run.clone()))?;
        Ok(self.copied.try_extend(source, run.start, run.end)?)
    }
}

/// An array for each row, of what `fill` copies from `sources`, which all have one type. It returns
/// false, and copies nothing, for a row that is NULL.
pub(super) fn build(
    call: &Arguments,
    sources: &[&ArrayRef],
    mut fill: impl FnMut(usize, &mut Elements) -> Result<bool>,
) -> Result<ArrayRef> {
    let data: Vec<ArrayData> = sources.iter().map(|source| source.to_data()).collect();
    let copied = MutableArrayData::new(data.iter().collect(), false, call.rows);
    let mut elements = Elements { sources, copied, budget: Budget::of(call) };
    let mut offsets = Vec::with_capacity(call.rows + 1);
    let mut nulls = NullBufferBuilder::new(call.rows);
    offsets.push(0);
    for stride in call.strides() {
        for row in stride? {
            nulls.append(fill(row, &mut elements)?);
            offsets.push(elements.copied.len() as i32);
        }
    }
    lists(OffsetBuffer::new(offsets.into()), make_array(elements.copied.freeze()), nulls.finish())
}

/// An array of integers for each row, of what `fill` adds. It returns false for a row that is NULL.
pub(super) fn build_integers(
    call: &Arguments,
    mut fill: impl FnMut(usize, &mut Vec<i32>) -> bool,
) -> Result<ArrayRef> {
    let mut budget = Budget::of(call);
    let mut integers = Vec::new();
    let mut offsets = Vec::with_capacity(call.rows + 1);
    let mut nulls = NullBufferBuilder::new(call.rows);
    offsets.push(0);
    for stride in call.strides() {
        for row in stride? {
            let before = integers.len();
            nulls.append(fill(row, &mut integers));
            budget.spend(integers.len() - before, size_of::<i32>())?;
            offsets.push(integers.len() as i32);
        }
    }
    lists(OffsetBuffer::new(offsets.into()), Arc::new(Int32Array::from(integers)), nulls.finish())
}
