//! `width_bucket` between two bounds. The first bound may be the greater, and is in the first bucket.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};
use viewmill_change::{Code, Error, Result};

use crate::catalog::arguments::{Arguments, Input};
use crate::catalog::arithmetic::out_of_range;
use crate::catalog::decimal;

pub(super) fn of_doubles(call: &Arguments) -> Result<ArrayRef> {
    each_bucket(call, |[value, first, last]: [f64; 3], count| {
        if value.is_nan() || !first.is_finite() || !last.is_finite() {
            return Err(fault("the value must be a number, and the bounds finite"));
        }
        if let Some(bucket) = outer_bucket(&value, &first, &last, count)? {
            return Ok(bucket);
        }
        let buckets = count as f64;
        let mut before = buckets * (value - first) / (last - first);
        if !before.is_finite() || (last - first).is_infinite() {
            // The halves of two finite numbers have a finite difference.
            before = buckets * ((value / 2.0 - first / 2.0) / (last / 2.0 - first / 2.0));
        }
        Ok((before as i64 + 1).min(count))
    })
}

pub(super) fn of_decimals(call: &Arguments) -> Result<ArrayRef> {
    let scales = [0, 1, 2].map(|at| decimal::scale_of(call, at));
    let scale = scales[0].max(scales[1]).max(scales[2]);
    each_bucket(call, |digits: [i128; 3], count| {
        let aligned = |at: usize| {
            decimal::shifted(digits[at], scale - scales[at]).ok_or_else(decimal::overflow)
        };
        let value = aligned(0)?;
        let first = aligned(1)?;
        let last = aligned(2)?;
        if let Some(bucket) = outer_bucket(&value, &first, &last, count)? {
            return Ok(bucket);
        }
        let scaled =
            (value - first).checked_mul(i256::from(count)).ok_or_else(decimal::overflow)?;
        Ok((scaled / (last - first)).as_i128() as i64 + 1)
    })
}

fn fault(why: &str) -> Error {
    Code::BadBucket.error(format!("width_bucket: {why}"))
}

/// Calls `bucket` with each row's value and bounds, and its count of buckets.
fn each_bucket<T: for<'a> Input<'a>>(
    call: &Arguments,
    bucket: impl Fn([T; 3], i64) -> Result<i64>,
) -> Result<ArrayRef> {
    let numbers = [0, 1, 2].map(|at| call.column::<T>(at));
    let counts = call.column::<i64>(3);
    let narrow = |wide: i64| i32::try_from(wide).map_err(|_| out_of_range(&DataType::Int32));
    call.each(|row| {
        let given = numbers.each_ref().map(|column| column.get(row));
        let ([Some(value), Some(first), Some(last)], Some(count)) = (given, counts.get(row)) else {
            return Ok(None);
        };
        if count <= 0 {
            return Err(fault("the count must be above zero"));
        }
        narrow(count)?;
        narrow(bucket([value, first, last], count)?).map(Some)
    })
}

/// The bucket of a value that is outside the bounds.
fn outer_bucket<T: PartialOrd>(value: &T, first: &T, last: &T, count: i64) -> Result<Option<i64>> {
    if first == last {
        return Err(fault("the two bounds must differ"));
    }
    let rises = first < last;
    if rises && value < first || !rises && value > first {
        return Ok(Some(0));
    }
    if rises && value >= last || !rises && value <= last {
        return Ok(Some(count + 1));
    }
    Ok(None)
}
