//! Finds values in arrays. Elements are compared as keys, so -0 equals 0 and a day equals 24 hours.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use viewmill_change::{Code, Result, as_key};

use super::building::build_integers;
use super::reading::{Leaves, Lists, place, positions_in};
use crate::catalog::arguments::Arguments;

/// Sorting an array pays once it and the values that are sought in it both number more than this.
const MAX_SCANNED_ELEMENTS: usize = 32;

/// Compares the values of one column with those of another. NULL is the same as NULL.
pub(super) struct Comparison(DynComparator);

impl Comparison {
    pub fn new(left: &ArrayRef, right: &ArrayRef) -> Result<Self> {
        let left = as_key(left);
        let right = as_key(right);
        Ok(Self(make_comparator(left.as_ref(), right.as_ref(), SortOptions::default())?))
    }

    fn order(&self, left: usize, right: usize) -> Ordering {
        (self.0)(left, right)
    }

    pub fn is_same(&self, left: usize, right: usize) -> bool {
        self.order(left, right).is_eq()
    }
}

pub(super) fn position(call: &Arguments) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    let sought = &call.values[1];
    let comparison = Comparison::new(arrays.elements(), sought)?;
    let starts = (call.values.len() > 2).then(|| call.column::<i64>(2));
    call.each(|row| {
        let Some(all) = arrays.get(row).filter(|all| !all.is_empty()) else {
            return Ok(None);
        };
        let at = place(sought.as_ref(), row);
        let first_from = |skipped: usize| {
            let found =
                all.clone().skip(skipped).find(|&position| comparison.is_same(position, at));
            found.map(|position| (position - all.start + 1) as i32)
        };
        match starts.as_ref().map_or(Some(1), |starts| starts.get(row)) {
            Some(start) => Ok(first_from(start.max(1) as usize - 1)),
            // PostgreSQL does not look at the start if it seeks a NULL in an array that has none.
            None if sought.is_null(at) && first_from(0).is_none() => Ok(None),
            None => Err(Code::NullValue.error("array_position: the start cannot be NULL")),
        }
    })
}

pub(super) fn positions(call: &Arguments) -> Result<ArrayRef> {
    let arrays = Lists::of(&call.values[0]);
    let sought = &call.values[1];
    let comparison = Comparison::new(arrays.elements(), sought)?;
    build_integers(call, |row, found| {
        let Some(all) = arrays.get(row) else {
            return false;
        };
        let at = place(sought.as_ref(), row);
        for (before, position) in all.enumerate() {
            if comparison.is_same(position, at) {
                found.push(before as i32 + 1);
            }
        }
        true
    })
}

/// `width_bucket` with an array of bounds.
pub(super) fn bucket(call: &Arguments) -> Result<ArrayRef> {
    let values = &call.values[0];
    let arrays = Lists::of(&call.values[1]);
    let bounds = arrays.elements();
    if matches!(bounds.data_type(), DataType::List(_)) {
        return Err(Code::BadSubscript.error("width_bucket: the bounds must have one dimension"));
    }
    let comparison = Comparison::new(bounds, values)?;
    call.each(|row| {
        let at = place(values.as_ref(), row);
        let Some(all) = arrays.get(row).filter(|_| values.is_valid(at)) else {
            return Ok(None);
        };
        if bounds.null_count() > 0 && all.clone().any(|position| bounds.is_null(position)) {
            return Err(Code::NullValue.error("width_bucket: a bound cannot be NULL"));
        }
        let mut unsure = all.clone();
        while !unsure.is_empty() {
            let middle = unsure.start.midpoint(unsure.end);
            match comparison.order(middle, at) {
                Ordering::Greater => unsure.end = middle,
                _ => unsure.start = middle + 1,
            }
        }
        Ok(Some((unsure.start - all.start) as i32))
    })
}

/// Whether the first array has every element of the second. No array has a NULL.
pub(super) fn contains(call: &Arguments) -> Result<ArrayRef> {
    search(call, false)
}

/// Whether the first array has some element of the second.
pub(super) fn overlaps(call: &Arguments) -> Result<ArrayRef> {
    search(call, true)
}

/// Seeks the second array's elements in the first. The answer is `decisive` as soon as one search
/// gives that, and otherwise its opposite.
fn search(call: &Arguments, decisive: bool) -> Result<ArrayRef> {
    let mut held = Leaves::of(&call.values[0]);
    let mut sought = Leaves::of(&call.values[1]);
    let sought_values = sought.elements();
    let across = Comparison::new(held.elements(), sought_values)?;
    let within = Comparison::new(held.elements(), held.elements())?;
    let count = |runs: &[Range<usize>]| runs.iter().map(|run| run.len()).sum::<usize>();
    let mut sorted = Vec::new();
    call.each(|row| {
        let (Some(held), Some(sought)) = (held.get(row), sought.get(row)) else {
            return Ok(None);
        };
        let sorts = count(held).min(count(sought)) > MAX_SCANNED_ELEMENTS;
        if sorts {
            sorted.clear();
            sorted.extend(positions_in(held));
            sorted.sort_unstable_by(|&a, &b| within.order(a, b));
        }
        for at in positions_in(sought) {
            let is_found = if sought_values.is_null(at) {
                false
            } else if sorts {
                sorted.binary_search_by(|&position| across.order(position, at)).is_ok()
            } else {
                positions_in(held).any(|position| across.is_same(position, at))
            };
            if is_found == decisive {
                return Ok(Some(decisive));
            }
        }
        Ok(Some(!decisive))
    })
}
