//! Arithmetic on dates, times, timestamps and intervals.
//!
//! An untyped operand takes the first entry that fits, so those with an interval come first.

use arrow::array::ArrayRef;
use arrow::datatypes::IntervalMonthDayNano;
use viewmill_change::{Code, Result, is_infinite, is_infinite_day, midnight};

use super::batch::{map_column, map_pairs};
use super::calendar::{self, DAY_MICROS, date_overflow, timestamp_overflow};
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kernel, Kind, Kind::*};
use crate::catalog::interval::{self, Span};

/// The places of the two operands, as they are written or the other way round.
type Order = (usize, usize);
const WRITTEN: Order = (0, 1);
const SWAPPED: Order = (1, 0);

pub(super) static FUNCTIONS: &[Function] = &[
    add(&[Interval, Interval], Interval, add_intervals),
    add(&[Timestamptz, Interval], Timestamptz, |call| timestamp_plus_interval(call, WRITTEN))
        .in_zone(),
    add(&[Interval, Timestamptz], Timestamptz, |call| timestamp_plus_interval(call, SWAPPED))
        .in_zone(),
    add(&[Timestamp, Interval], Timestamp, |call| timestamp_plus_interval(call, WRITTEN)),
    add(&[Interval, Timestamp], Timestamp, |call| timestamp_plus_interval(call, SWAPPED)),
    add(&[Date, Interval], Timestamp, |call| date_plus_interval(call, WRITTEN)),
    add(&[Interval, Date], Timestamp, |call| date_plus_interval(call, SWAPPED)),
    add(&[Time, Interval], Time, |call| time_plus_interval(call, WRITTEN)).never_fails(),
    add(&[Interval, Time], Time, |call| time_plus_interval(call, SWAPPED)).never_fails(),
    add(&[Date, Int8], Date, |call| date_plus_days(call, WRITTEN)),
    add(&[Int8, Date], Date, |call| date_plus_days(call, SWAPPED)),
    add(&[Timestamp, Time], Timestamp, |call| timestamp_plus_time(call, WRITTEN)),
    add(&[Time, Timestamp], Timestamp, |call| timestamp_plus_time(call, SWAPPED)),
    add(&[Timestamptz, Time], Timestamptz, |call| timestamp_plus_time(call, WRITTEN)),
    add(&[Time, Timestamptz], Timestamptz, |call| timestamp_plus_time(call, SWAPPED)),
    subtract(&[Interval, Interval], Interval, subtract_intervals),
    subtract(&[Timestamptz, Interval], Timestamptz, timestamp_minus_interval).in_zone(),
    subtract(&[Timestamp, Interval], Timestamp, timestamp_minus_interval),
    subtract(&[Date, Interval], Timestamp, date_minus_interval),
    subtract(&[Time, Interval], Time, time_minus_interval).never_fails(),
    subtract(&[Date, Int8], Date, date_minus_days),
    subtract(&[Timestamp, Time], Timestamp, timestamp_minus_time),
    subtract(&[Timestamptz, Time], Timestamptz, timestamp_minus_time),
    subtract(&[Timestamptz, Timestamptz], Interval, subtract_timestamps),
    subtract(&[Timestamp, Timestamp], Interval, subtract_timestamps),
    subtract(&[Date, Date], Int8, subtract_dates),
    subtract(&[Time, Time], Interval, subtract_times),
    Function::new("__multiply", &[Interval, Float8], Interval, |call| multiply(call, WRITTEN)),
    Function::new("__multiply", &[Float8, Interval], Interval, |call| multiply(call, SWAPPED)),
    Function::new("__divide", &[Interval, Float8], Interval, |call| call.map2(divide)),
    Function::new("__negate", &[Interval], Interval, negate),
];

const fn add(takes: &'static [Kind], returns: Kind, kernel: Kernel) -> Function {
    Function::new("__add", takes, returns, kernel)
}

const fn subtract(takes: &'static [Kind], returns: Kind, kernel: Kernel) -> Function {
    Function::new("__subtract", takes, returns, kernel)
}

fn timestamp_plus_interval(call: &Arguments, order: Order) -> Result<ArrayRef> {
    let add =
        |time: i64, by: IntervalMonthDayNano| calendar::shift_in(time, Span::of(by), call.zone);
    map_pairs(call, order, add, timestamp_overflow)
}

fn timestamp_minus_interval(call: &Arguments) -> Result<ArrayRef> {
    let back = |time: i64, by: IntervalMonthDayNano| {
        calendar::shift_in(time, Span::of(by).negated(), call.zone)
    };
    map_pairs(call, WRITTEN, back, timestamp_overflow)
}

fn shift_date(date: i32, by: Span) -> Option<i64> {
    calendar::shift(midnight(date)?, by)
}

fn date_plus_interval(call: &Arguments, order: Order) -> Result<ArrayRef> {
    let add = |date: i32, by: IntervalMonthDayNano| shift_date(date, Span::of(by));
    map_pairs(call, order, add, timestamp_overflow)
}

fn date_minus_interval(call: &Arguments) -> Result<ArrayRef> {
    let back = |date: i32, by: IntervalMonthDayNano| shift_date(date, Span::of(by).negated());
    map_pairs(call, WRITTEN, back, timestamp_overflow)
}

/// A time of day wraps at midnight.
fn shift_time(time: i64, by: Span) -> Option<i64> {
    Some((time % DAY_MICROS + by.micros).rem_euclid(DAY_MICROS))
}

fn time_plus_interval(call: &Arguments, order: Order) -> Result<ArrayRef> {
    let add = |time: i64, by: IntervalMonthDayNano| shift_time(time, Span::of(by));
    map_pairs(call, order, add, interval::overflow)
}

fn time_minus_interval(call: &Arguments) -> Result<ArrayRef> {
    let back = |time: i64, by: IntervalMonthDayNano| shift_time(time, Span::of(by).negated());
    map_pairs(call, WRITTEN, back, interval::overflow)
}

fn later_date(date: i32, days: i64) -> Option<i32> {
    if is_infinite_day(date) {
        Some(date)
    } else {
        calendar::checked_date(i64::from(date).checked_add(days)?)
    }
}

fn later_time(start: i64, micros: i64) -> Option<i64> {
    calendar::shift(start, Span { months: 0, days: 0, micros })
}

fn date_plus_days(call: &Arguments, order: Order) -> Result<ArrayRef> {
    map_pairs(call, order, later_date, date_overflow)
}

fn date_minus_days(call: &Arguments) -> Result<ArrayRef> {
    let back = |date: i32, days: i64| later_date(date, days.checked_neg()?);
    map_pairs(call, WRITTEN, back, date_overflow)
}

fn timestamp_plus_time(call: &Arguments, order: Order) -> Result<ArrayRef> {
    map_pairs(call, order, later_time, timestamp_overflow)
}

fn timestamp_minus_time(call: &Arguments) -> Result<ArrayRef> {
    let back = |start: i64, time: i64| later_time(start, -time);
    map_pairs(call, WRITTEN, back, timestamp_overflow)
}

fn subtract_timestamps(call: &Arguments) -> Result<ArrayRef> {
    let between = |end: i64, start: i64| {
        let micros = end.checked_sub(start).filter(|_| !is_infinite(end) && !is_infinite(start))?;
        Span { months: 0, days: micros / DAY_MICROS, micros: micros % DAY_MICROS }.interval()
    };
    map_pairs(call, WRITTEN, between, interval::overflow)
}

fn subtract_dates(call: &Arguments) -> Result<ArrayRef> {
    let between = |end: i32, start: i32| {
        (!is_infinite_day(end) && !is_infinite_day(start))
            .then(|| i64::from(end) - i64::from(start))
    };
    map_pairs(call, WRITTEN, between, date_overflow)
}

fn subtract_times(call: &Arguments) -> Result<ArrayRef> {
    let between = |end: i64, start: i64| {
        Span { months: 0, days: 0, micros: end.checked_sub(start)? }.interval()
    };
    map_pairs(call, WRITTEN, between, interval::overflow)
}

fn add_intervals(call: &Arguments) -> Result<ArrayRef> {
    let add =
        |a: IntervalMonthDayNano, b: IntervalMonthDayNano| Span::of(a).plus(Span::of(b)).interval();
    map_pairs(call, WRITTEN, add, interval::overflow)
}

fn subtract_intervals(call: &Arguments) -> Result<ArrayRef> {
    let subtract = |a: IntervalMonthDayNano, b: IntervalMonthDayNano| {
        Span::of(a).plus(Span::of(b).negated()).interval()
    };
    map_pairs(call, WRITTEN, subtract, interval::overflow)
}

fn negate(call: &Arguments) -> Result<ArrayRef> {
    let negate = |value: IntervalMonthDayNano| Span::of(value).negated().interval();
    map_column(call, 0, negate, interval::overflow)
}

fn multiply(call: &Arguments, order: Order) -> Result<ArrayRef> {
    let multiply = |value: IntervalMonthDayNano, factor: f64| {
        Span::of(value).scaled(|part| part * factor)?.interval()
    };
    map_pairs(call, order, multiply, interval::overflow)
}

fn divide(value: IntervalMonthDayNano, divisor: f64) -> Result<IntervalMonthDayNano> {
    if divisor == 0.0 {
        return Err(Code::DivisionByZero.error("division by zero"));
    }
    let quotient = Span::of(value).scaled(|part| part / divisor);
    quotient.and_then(Span::interval).ok_or_else(interval::overflow)
}
