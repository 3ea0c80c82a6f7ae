//! Interval arithmetic as in PostgreSQL: a fraction of a month spills into days at 30 a month, and
//! a fraction of a day into time at 24 hours a day.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::try_binary;
use arrow::datatypes::{
    Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use viewmill_change::Result;

const DAY_NANOS: i128 = 86_400_000_000_000;

/// Months, days and nanoseconds.
pub(crate) type Parts = [i128; 3];

pub(crate) fn parts(interval: IntervalMonthDayNano) -> Parts {
    [interval.months.into(), interval.days.into(), interval.nanoseconds.into()]
}

/// `parts / divisor` to the microsecond, if it fits.
pub(crate) fn divide([months, days, nanos]: Parts, divisor: i128) -> Option<IntervalMonthDayNano> {
    let days = days + months % divisor * 30;
    let nanos = nanos.checked_add((days % divisor).checked_mul(DAY_NANOS)?)? / divisor;
    let nanos = (nanos + 500 * nanos.signum()) / 1000 * 1000;
    let (months, days) = ((months / divisor).try_into().ok()?, (days / divisor).try_into().ok()?);
    Some(IntervalMonthDayNano::new(months, days, nanos.try_into().ok()?))
}

fn overflow() -> ArrowError {
    ArrowError::ArithmeticOverflow("an INTERVAL".into())
}

/// Each interval times its factor or, with `invert`, over it.
pub(super) fn scale(intervals: &ArrayRef, factors: &ArrayRef, invert: bool) -> Result<ArrayRef> {
    /// A factor is taken to this many parts in one.
    const UNIT: i128 = 1_000_000_000_000;
    let scaled = |interval, factor: f64| {
        let factor = (factor.abs() < 1e18).then(|| (factor * UNIT as f64).round() as i128);
        let factor = factor.ok_or_else(overflow)?;
        let (times, over) = if invert { (UNIT, factor) } else { (factor, UNIT) };
        if over == 0 {
            return Err(ArrowError::DivideByZero);
        }
        let [months, days, nanos] = parts(interval).map(|part| part.checked_mul(times));
        (|| divide([months?, days?, nanos?], over))().ok_or_else(overflow)
    };
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let factors = factors.as_primitive::<Float64Type>();
    Ok(Arc::new(try_binary::<_, _, _, IntervalMonthDayNanoType>(intervals, factors, scaled)?))
}

/// From each of `starts` to its end, in days and a rest.
pub(super) fn between(ends: &ArrayRef, starts: &ArrayRef) -> Result<ArrayRef> {
    let length = |end: i64, start: i64| {
        let nanos = (i128::from(end) - i128::from(start)) * 1000;
        divide([0, nanos / DAY_NANOS, nanos % DAY_NANOS], 1).ok_or_else(overflow)
    };
    let ends = ends.as_primitive::<TimestampMicrosecondType>();
    let starts = starts.as_primitive::<TimestampMicrosecondType>();
    Ok(Arc::new(try_binary::<_, _, _, IntervalMonthDayNanoType>(ends, starts, length)?))
}
