//! Gives equal values, such as `1.0` and `1`, equal bytes. Their length stays as it is.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;

use super::{Json, Kind, tag};

/// The column with each value in its form as a key.
pub(crate) fn keys(column: &ArrayRef) -> ArrayRef {
    let values = column.as_binary::<i64>();
    let first = values.offsets()[0];
    let bytes = &values.value_data()[first as usize..values.offsets()[values.len()] as usize];
    let mut copy = None;
    let mut set = |byte: &u8, new: u8| {
        if *byte != new {
            let at = std::ptr::from_ref(byte).addr() - bytes.as_ptr().addr();
            copy.get_or_insert_with(|| bytes.to_vec())[at] = new;
        }
    };
    for value in Json::each(column).flatten() {
        if value.kind() == Kind::Array && value.count() == 0 {
            set(&value.0[0], tag::LEAST);
        } else {
            settle(value, &mut set);
        }
    }
    let Some(copy) = copy else { return column.clone() };
    let offsets = OffsetBuffer::new(values.offsets().iter().map(|offset| offset - first).collect());
    Arc::new(LargeBinaryArray::new(offsets, copy.into(), values.nulls().cloned()))
}

/// Has `set` give each byte of `value` that may differ between equal values its one form.
fn settle(value: Json, set: &mut impl FnMut(&u8, u8)) {
    match value.kind() {
        Kind::Number => value.0[value.0.len() - 2..].iter().for_each(|byte| set(byte, 0)),
        Kind::Array => set(&value.0[0], tag::ARRAY),
        _ => {}
    }
    if !value.is_scalar() {
        value.children().for_each(|child| settle(child, set));
    }
}
