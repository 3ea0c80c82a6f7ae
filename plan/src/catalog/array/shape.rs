//! The dimensions of arrays. As in PostgreSQL, an empty array has none.

use arrow::array::{Array, ArrayRef, AsArray};
use viewmill_change::Result;

use super::building::build_integers;
use super::reading::{Leaves, Lists, place, span};
use crate::catalog::arguments::Arguments;

/// The length of a row's array, then that of its first element, and so on while they are arrays
/// that have elements.
fn lengths(argument: &ArrayRef, row: usize) -> impl Iterator<Item = i32> {
    let mut level = argument;
    let mut at = place(argument.as_ref(), row);
    std::iter::from_fn(move || {
        let lists = level.as_list_opt::<i32>()?;
        let all = span(lists, at).filter(|all| !all.is_empty())?;
        level = lists.values();
        at = all.start;
        Some(all.len() as i32)
    })
}

fn length_in(argument: &ArrayRef, row: usize, dimension: i64) -> Option<i32> {
    lengths(argument, row).nth(usize::try_from(dimension).ok()?.checked_sub(1)?)
}

pub(super) fn length(call: &Arguments) -> Result<ArrayRef> {
    let dimensions = call.column::<i64>(1);
    call.each(|row| Ok(dimensions.get(row).and_then(|at| length_in(&call.values[0], row, at))))
}

pub(super) fn lower(call: &Arguments) -> Result<ArrayRef> {
    let dimensions = call.column::<i64>(1);
    call.each(|row| {
        let length = dimensions.get(row).and_then(|at| length_in(&call.values[0], row, at));
        Ok(length.map(|_| 1_i32))
    })
}

pub(super) fn outer_length(call: &Arguments) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    call.each(|row| Ok(arrays.get(row).map(|all| all.len() as i32)))
}

pub(super) fn dimension_count(call: &Arguments) -> Result<ArrayRef> {
    call.each(|row| {
        let count = lengths(&call.values[0], row).count() as i32;
        Ok((count > 0).then_some(count))
    })
}

pub(super) fn dimensions(call: &Arguments) -> Result<ArrayRef> {
    call.each(|row| {
        let mut text = String::new();
        for length in lengths(&call.values[0], row) {
            text.push_str(&format!("[1:{length}]"));
        }
        Ok((!text.is_empty()).then_some(text))
    })
}

pub(super) fn cardinality(call: &Arguments) -> Result<ArrayRef> {
    let mut leaves = Leaves::of(&call.values[0]);
    call.each(|row| {
        Ok(leaves.get(row).map(|runs| runs.iter().map(|run| run.len() as i32).sum::<i32>()))
    })
}

pub(super) fn subscripts(call: &Arguments) -> Result<ArrayRef> {
    let arrays = &call.values[0];
    let dimensions = call.column::<i64>(1);
    let descents = (call.values.len() > 2).then(|| call.column::<bool>(2));
    build_integers(call, |row, out| {
        let descends = descents.as_ref().map_or(Some(false), |descents| descents.get(row));
        let (Some(dimension), Some(descends)) = (dimensions.get(row), descends) else {
            return false;
        };
        let all = 1..=length_in(arrays, row, dimension).unwrap_or(0);
        if descends {
            out.extend(all.rev());
        } else {
            out.extend(all);
        }
        arrays.is_valid(place(arrays.as_ref(), row))
    })
}
