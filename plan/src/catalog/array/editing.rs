//! Makes arrays, joins them, and takes parts of them.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::text::Output;
use viewmill_change::{Code, Result};

use super::building::{Budget, build, bytes, lists};
use super::reading::{Leaves, Lists, place, positions_in, span};
use super::searching::Comparison;
use crate::catalog::arguments::Arguments;

pub(super) fn make(call: &Arguments) -> Result<ArrayRef> {
    let length = call.values.len();
    let mut budget = Budget::of(call);
    for values in call.values {
        let copies = if values.len() == 1 { call.rows } else { 1 };
        budget.spend(copies, bytes(values.as_ref(), 0..values.len()))?;
    }
    let elements = match (length, call.returns) {
        (0, DataType::List(item)) => new_empty_array(item.data_type()),
        (1, _) => call.array(0)?,
        _ => {
            let sources: Vec<&dyn Array> =
                call.values.iter().map(|values| values.as_ref()).collect();
            let steps = Vec::from_iter(sources.iter().map(|values| usize::from(values.len() > 1)));
            budget.spend(call.rows * length, size_of::<(usize, usize)>())?;
            let mut picks = Vec::with_capacity(call.rows * length);
            for row in 0..call.rows {
                picks.extend(steps.iter().enumerate().map(|(source, step)| (source, row * step)));
            }
            interleave(&sources, &picks)?
        }
    };
    lists(OffsetBuffer::from_lengths(std::iter::repeat_n(length, call.rows)), elements, None)
}

pub(super) fn subscript(call: &Arguments) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    if arrays.elements().is_empty() {
        return Ok(new_null_array(call.returns, call.rows));
    }
    let subscripts = call.column::<i64>(1);
    let position = |row: usize| {
        let before = usize::try_from(subscripts.get(row)?).ok()?.checked_sub(1)?;
        arrays.get(row)?.nth(before).map(|position| position as u32)
    };
    Ok(take(arrays.elements(), &UInt32Array::from_iter((0..call.rows).map(position)), None)?)
}

pub(super) fn slice(call: &Arguments) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    let firsts = call.column::<i64>(1);
    let lasts = call.column::<i64>(2);
    build(call, &[arrays.elements()], |row, out| {
        let (Some(all), Some(first), Some(last)) =
            (arrays.get(row), firsts.get(row), lasts.get(row))
        else {
            return Ok(false);
        };
        let after = |count: i64| all.start + count.clamp(0, all.len() as i64) as usize;
        out.copy(0, after(first.saturating_sub(1))..after(last))?;
        Ok(true)
    })
}

pub(super) fn trim(call: &Arguments) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    let counts = call.column::<i64>(1);
    build(call, &[arrays.elements()], |row, out| {
        let (Some(all), Some(count)) = (arrays.get(row), counts.get(row)) else {
            return Ok(false);
        };
        if !(0..=all.len() as i64).contains(&count) {
            let message = format!("trim_array: the count must be from 0 to {}", all.len());
            return Err(Code::BadSubscript.error(message));
        }
        out.copy(0, all.start..all.end - count as usize)?;
        Ok(true)
    })
}

/// Joins an array and one element, in either order.
pub(super) fn append(call: &Arguments) -> Result<ArrayRef> {
    join_parts(call, false)
}

/// Joins arrays and elements. An element that is itself an array adds nothing if it is NULL or empty.
pub(super) fn concatenate(call: &Arguments) -> Result<ArrayRef> {
    join_parts(call, true)
}

/// An argument of the result's type gives its elements, and any other is one element.
fn join_parts(call: &Arguments, skips_empty_arrays: bool) -> Result<ArrayRef> {
    let mut whole_arrays = Vec::new();
    let mut sources = Vec::new();
    for values in call.values {
        let arrays = (values.data_type() == call.returns).then(|| Lists::of(values));
        sources.push(arrays.map_or(values, Lists::elements));
        whole_arrays.push(arrays);
    }
    build(call, &sources, |row, out| {
        let mut is_known = false;
        for (source, arrays) in whole_arrays.iter().enumerate() {
            let run = match arrays {
                Some(arrays) => arrays.get(row),
                None => {
                    let at = place(sources[source].as_ref(), row);
                    match sources[source].as_list_opt::<i32>() {
                        Some(inner) if skips_empty_arrays => {
                            span(inner, at).map(|all| at..at + usize::from(!all.is_empty()))
                        }
                        _ => Some(at..at + 1),
                    }
                }
            };
            if let Some(run) = run {
                out.copy(source, run)?;
                is_known = true;
            }
        }
        Ok(is_known)
    })
}

pub(super) fn remove(call: &Arguments) -> Result<ArrayRef> {
    substitute(call, None)
}

pub(super) fn replace(call: &Arguments) -> Result<ArrayRef> {
    substitute(call, Some(&call.values[2]))
}

/// Puts a replacement, or nothing, in the place of each element that equals the second argument.
fn substitute(call: &Arguments, replacements: Option<&ArrayRef>) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    let sought = &call.values[1];
    let comparison = Comparison::new(arrays.elements(), sought)?;
    let sources = Vec::from_iter([arrays.elements()].into_iter().chain(replacements));
    build(call, &sources, |row, out| {
        let Some(all) = arrays.get(row) else {
            return Ok(false);
        };
        let sought_at = place(sought.as_ref(), row);
        let mut kept_from = all.start;
        for position in all.clone().filter(|&position| comparison.is_same(position, sought_at)) {
            out.copy(0, kept_from..position)?;
            kept_from = position + 1;
            if let Some(replacements) = replacements {
                let at = place(replacements.as_ref(), row);
                out.copy(1, at..at + 1)?;
            }
        }
        out.copy(0, kept_from..all.end)?;
        Ok(true)
    })
}

pub(super) fn fill(call: &Arguments) -> Result<ArrayRef> {
    let values = &call.values[0];
    let dimensions = Lists::of(&call.values[1]);
    let lengths = dimensions.elements().as_primitive::<Int64Type>();
    let mut budget = Budget::of(call);
    build(call, &[values], |row, out| {
        let Some(all) =
            dimensions.get(row).filter(|all| all.clone().all(|at| lengths.is_valid(at)))
        else {
            return Err(Code::NullValue.error("array_fill: a length cannot be NULL"));
        };
        if all.len() > 1 {
            return Err(Code::Unsupported.error("array_fill makes arrays of only one dimension"));
        }
        let length = if all.is_empty() { 0 } else { lengths.value(all.start) };
        let Ok(length) = usize::try_from(length) else {
            return Err(Code::Limit.error("array_fill: a length cannot be negative"));
        };
        let at = place(values.as_ref(), row);
        // This refuses a length that is too great before any of it is made.
        budget.spend(length, bytes(values.as_ref(), at..at + 1))?;
        for _ in 0..length {
            out.copy(0, at..at + 1)?;
        }
        Ok(true)
    })
}

pub(super) fn flatten(call: &Arguments) -> Result<ArrayRef> {
    if call.values[0].data_type() == call.returns {
        return call.array(0);
    }
    let mut leaves = Leaves::of(&call.values[0]);
    build(call, &[leaves.elements()], |row, out| {
        let Some(runs) = leaves.get(row) else {
            return Ok(false);
        };
        for run in runs {
            out.copy(0, run.clone())?;
        }
        Ok(true)
    })
}

/// The elements as one text.
pub(super) fn join(call: &Arguments) -> Result<ArrayRef> {
    let mut leaves = Leaves::of(&call.values[0]);
    let mut output = Output::new(leaves.elements())?;
    let delimiters = call.column::<&str>(1);
    let null_texts = (call.values.len() > 2).then(|| call.column::<&str>(2));
    let mut budget = Budget::of(call);
    call.each(|row| {
        let (Some(runs), Some(delimiter)) = (leaves.get(row), delimiters.get(row)) else {
            return Ok(None);
        };
        let null_text = null_texts.as_ref().and_then(|texts| texts.get(row));
        let mut joined = String::new();
        let mut before = "";
        for position in positions_in(runs) {
            if let Some(text) = output.text(position)?.or(null_text) {
                budget.spend(1, before.len() + text.len())?;
                joined.push_str(before);
                joined.push_str(text);
                before = delimiter;
            }
        }
        Ok(Some(joined))
    })
}
