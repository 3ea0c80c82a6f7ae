//! Rows of narrow values as one word for each value, which sorts as the value does. With no byte to
//! mark a NULL they are half the size of `arrow-row` bytes, and are made a column at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, StructArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

pub(super) const SIGN: u64 = 1 << 63;

/// The words for a value of this type, if it has such a form.
pub(super) fn count(data_type: &DataType) -> Option<usize> {
    use DataType::*;
    match data_type {
        Struct(fields) if !fields.is_empty() => {
            fields.iter().map(|field| count(field.data_type())).sum()
        }
        Boolean | Int32 | Int64 | Float64 | Date32 | Time64(_) | Timestamp(..) | Decimal128(..) => {
            Some(1)
        }
        _ => None,
    }
}

/// Turns a float's bits into an integer of the same order, and back.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn mask(descending: bool) -> u64 {
    if descending { !SIGN } else { SIGN }
}

fn natives<T: ArrowNativeType>(column: &ArrayRef) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Adds a vector to `leaves` for each word of the column. None means a NULL, or too long a decimal.
pub(super) fn pack(column: &ArrayRef, descending: bool, leaves: &mut Vec<Vec<u64>>) -> Option<()> {
    if column.null_count() > 0 {
        return None;
    }
    let mask = mask(descending);
    let word = move |value: i64| value as u64 ^ mask;
    let words = match column.data_type() {
        DataType::Struct(_) => {
            let parts = column.as_struct().columns();
            return parts.iter().try_for_each(|part| pack(part, descending, leaves));
        }
        DataType::Boolean => column.as_boolean().values().iter().map(|v| word(v.into())).collect(),
        DataType::Int32 | DataType::Date32 => {
            natives::<i32>(column).iter().map(|&value| word(value.into())).collect()
        }
        DataType::Float64 => natives(column).iter().map(|&bits| word(ordered(bits))).collect(),
        DataType::Decimal128(..) => {
            let digits = natives::<i128>(column);
            digits.iter().map(|&value| value.try_into().ok().map(word)).collect::<Option<_>>()?
        }
        _ => natives(column).iter().map(|&value| word(value)).collect(),
    };
    leaves.push(words);
    Some(())
}

/// The column whose first word is at `*at` in each of the `rows`. It moves `at` past its words.
pub(super) fn unpack(
    data_type: &DataType,
    descending: bool,
    rows: std::slice::ChunksExact<u64>,
    at: &mut usize,
) -> ArrayRef {
    if let DataType::Struct(fields) = data_type {
        let parts = fields.iter().map(|f| unpack(f.data_type(), descending, rows.clone(), at));
        return Arc::new(StructArray::new(fields.clone(), parts.collect(), None));
    }
    let (place, mask, len) = (std::mem::replace(at, *at + 1), mask(descending), rows.len());
    let values = rows.map(|row| (row[place] ^ mask) as i64);
    let buffer = match data_type {
        DataType::Boolean => {
            let truths = BooleanBuffer::from_iter(values.map(|value| value != 0));
            return Arc::new(BooleanArray::new(truths, None));
        }
        DataType::Int32 | DataType::Date32 => {
            Buffer::from_vec(Vec::from_iter(values.map(|value| value as i32)))
        }
        DataType::Float64 => Buffer::from_vec(Vec::from_iter(values.map(ordered))),
        DataType::Decimal128(..) => Buffer::from_vec(Vec::from_iter(values.map(i128::from))),
        _ => Buffer::from_vec(Vec::from_iter(values)),
    };
    let data = ArrayData::builder(data_type.clone()).len(len).add_buffer(buffer).build();
    make_array(data.expect("a value for each row"))
}
