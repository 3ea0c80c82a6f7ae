//! Intervals in the units that people use: ages, and hours or days carried into larger units.

use arrow::array::ArrayRef;
use arrow::datatypes::IntervalMonthDayNano;
use viewmill_change::{Result, is_infinite};

use super::calendar::{self, Civil, DAY_MICROS};
use crate::catalog::Arguments;
use crate::catalog::function::{Function, Kind::*};
use crate::catalog::interval::{self, Span};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("age", &[Timestamptz, Timestamptz], Interval, ages)
        .in_zone()
        .doc("From the second time to the first, in years, months, days and a rest."),
    Function::new("age", &[Timestamp, Timestamp], Interval, ages),
    Function::new("justify_days", &[Interval], Interval, |call| call.map1(justify_days))
        .doc("Turns each 30 days into a month."),
    Function::new("justify_hours", &[Interval], Interval, |call| call.map1(justify_hours))
        .doc("Turns each 24 hours into a day."),
    Function::new("justify_interval", &[Interval], Interval, |call| call.map1(justify_interval))
        .doc("Turns hours into days and days into months, and gives all the parts one sign."),
];

fn ages(call: &Arguments) -> Result<ArrayRef> {
    let local = |time: i64| {
        call.zone
            .to_local(time)
            .filter(|time| !is_infinite(*time))
            .ok_or_else(calendar::timestamp_overflow)
    };
    call.map2(|end: i64, start: i64| age(local(end)?, local(start)?))
}

fn age(end: i64, start: i64) -> Result<IntervalMonthDayNano> {
    let span = if end < start { elapsed(end, start).negated() } else { elapsed(start, end) };
    span.interval().ok_or_else(interval::overflow)
}

/// Subtracts part by part. A month that is borrowed has as many days as that of `earlier`.
fn elapsed(earlier: i64, later: i64) -> Span {
    let (first_day, first_time) = calendar::split(earlier);
    let (last_day, last_time) = calendar::split(later);
    let first = Civil::of(first_day);
    let last = Civil::of(last_day);
    let mut span = Span {
        months: last.months() - first.months(),
        days: last.day - first.day,
        micros: last_time - first_time,
    };
    if span.micros < 0 {
        span.micros += DAY_MICROS;
        span.days -= 1;
    }
    if span.days < 0 {
        span.days += calendar::month_length(first.months());
        span.months -= 1;
    }
    span
}

fn justify_days(value: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    days_into_months(Span::of(value)).interval().ok_or_else(interval::overflow)
}

fn justify_hours(value: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    hours_into_days(Span::of(value)).interval().ok_or_else(interval::overflow)
}

fn justify_interval(value: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    let span = Span::of(value);
    let in_days = Span { months: 0, days: span.months * 30 + span.days, micros: span.micros };
    days_into_months(hours_into_days(in_days)).interval().ok_or_else(interval::overflow)
}

fn days_into_months(span: Span) -> Span {
    let days = span.months * 30 + span.days;
    Span { months: days / 30, days: days % 30, micros: span.micros }
}

fn hours_into_days(span: Span) -> Span {
    let length = Span { months: 0, ..span }.length();
    let day = i128::from(DAY_MICROS);
    Span { months: span.months, days: (length / day) as i64, micros: (length % day) as i64 }
}
