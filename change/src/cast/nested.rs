//! Casts between arrays and between structs. A value is NULL if any part of it does not fit.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};

use crate::Result;
use crate::convert::{compact, misfits};

/// Casts the elements or one field, with NULL for each value that does not fit.
type CastPart<'a> = &'a dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

pub(super) fn lists(lists: &ListArray, item: &FieldRef, cast: CastPart) -> Result<ArrayRef> {
    let (_, offsets, given, nulls) = compact(lists).into_parts();
    let elements = cast(&given, item.data_type())?;
    let row_of = |at: usize| offsets.partition_point(|&end| end as usize <= at) - 1;
    let rows: Vec<usize> = misfits(&given, &elements).into_iter().map(row_of).collect();
    let nulls = with_nulls_at(nulls, lists.len(), &rows);
    Ok(Arc::new(ListArray::try_new(item.clone(), offsets, elements, nulls)?))
}

pub(super) fn structs(structs: &StructArray, to: &Fields, cast: CastPart) -> Result<ArrayRef> {
    let places = places(structs.fields(), to).unwrap_or_default();
    let mut columns = Vec::new();
    let mut rows = Vec::new();
    for (at, field) in to.iter().enumerate() {
        let Some(source) = places.iter().position(|place| *place == at) else {
            columns.push(new_null_array(field.data_type(), structs.len()));
            continue;
        };
        let column = cast(structs.column(source), field.data_type())?;
        rows.extend(misfits(structs.column(source), &column));
        columns.push(column);
    }
    let nulls = with_nulls_at(structs.nulls().cloned(), structs.len(), &rows);
    Ok(Arc::new(StructArray::try_new_with_length(to.clone(), columns, nulls, structs.len())?))
}

/// Where in `to` each field of `from` goes. They go by name if each has a namesake of its own, and
/// otherwise by position if there are as many. No field is ever left out.
pub(super) fn places(from: &Fields, to: &Fields) -> Option<Vec<usize>> {
    let mut places = Vec::new();
    for field in from {
        let exact = to.iter().position(|other| other.name() == field.name());
        let in_any_case =
            || to.iter().position(|other| other.name().eq_ignore_ascii_case(field.name()));
        match exact.or_else(in_any_case) {
            Some(at) if !places.contains(&at) => places.push(at),
            _ if from.len() == to.len() => return Some((0..to.len()).collect()),
            _ => return None,
        }
    }
    Some(places)
}

fn with_nulls_at(nulls: Option<NullBuffer>, length: usize, rows: &[usize]) -> Option<NullBuffer> {
    if rows.is_empty() {
        return nulls;
    }
    let mut fits = vec![true; length];
    for row in rows {
        fits[*row] = false;
    }
    NullBuffer::union(nulls.as_ref(), Some(&NullBuffer::from(fits)))
}
