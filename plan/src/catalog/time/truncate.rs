//! The start of the calendar unit, or of the bucket, that a time is in.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result, is_infinite, types};

use super::batch::{Meanings, constant, map_column, map_named};
use super::calendar::{
    self, Civil, DAY_MICROS, HOUR_MICROS, MINUTE_MICROS, SECOND_MICROS, timestamp_overflow,
};
use super::field::Field;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Given, Kind::*, Typing};
use crate::catalog::interval::{self, Span};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("date_trunc", &[Text, Timestamp], Timestamp, timestamps).also(&["datetrunc"]).doc(
        "The start of the unit, from `'microsecond'` to `'millennium'`, that a time is in: in the \
         session's zone, or in the given one. Weeks start on Monday.",
    ),
    Function::new("date_trunc", &[Text, Timestamptz], Timestamptz, instants).in_zone(),
    Function::new("date_trunc", &[Text, Timestamptz, Text], Timestamptz, in_zones),
    Function::new("date_trunc", &[Text, Interval], Interval, intervals),
    Function::new("date_trunc", &[Text, Time], Time, times),
    Function::ruled("date_trunc", ("TEXT, TEXT", "TIMESTAMP"), of_text, timestamps),
    Function::new("date_bin", &[Interval, Timestamp], Timestamp, bin_timestamps).doc(
        "The start of the bucket that a time is in. Buckets have the given length, which may be \
         whole months, and are counted from the origin, or else from 1970.",
    ),
    Function::new("date_bin", &[Interval, Timestamptz], Timestamptz, bin_timestamps),
    Function::new("date_bin", &[Interval, Time], Time, bin_times),
    Function::new("date_bin", &[Interval, Timestamp, Timestamp], Timestamp, bin_timestamps),
    Function::new("date_bin", &[Interval, Timestamptz, Timestamptz], Timestamptz, bin_timestamps),
    Function::new("date_bin", &[Interval, Time, Time], Time, bin_times),
];

/// Types a call on a field and a text, which is read as a timestamp.
pub(super) fn of_text(given: &[Given]) -> Option<Typing> {
    let [field, value] = given else { return None };
    if !matches!(field.data_type, DataType::Utf8 | DataType::Null) {
        return None;
    }
    if value.data_type != DataType::Utf8 {
        return None;
    }
    Some(Typing { takes: vec![DataType::Utf8, types::TIMESTAMP], returns: types::TIMESTAMP })
}

fn timestamps(call: &Arguments) -> Result<ArrayRef> {
    map_named(call, Field::unit_named, truncate, timestamp_overflow)
}

fn instants(call: &Arguments) -> Result<ArrayRef> {
    if call.zone == Zone::UTC {
        return timestamps(call);
    }
    let truncate = |unit: Field, instant: i64| truncate_in_zone(unit, instant, call.zone);
    map_named(call, Field::unit_named, truncate, timestamp_overflow)
}

#[inline]
fn truncate(unit: Field, timestamp: i64) -> Option<i64> {
    if is_infinite(timestamp) {
        return Some(timestamp);
    }
    calendar::checked_timestamp(timestamp)?;
    let floor = |length: i64| Some(timestamp - timestamp.rem_euclid(length));
    match unit {
        Field::Microsecond => Some(timestamp),
        Field::Millisecond => floor(1000),
        Field::Second => floor(SECOND_MICROS),
        Field::Minute => floor(MINUTE_MICROS),
        Field::Hour => floor(HOUR_MICROS),
        Field::Day => floor(DAY_MICROS),
        _ => calendar::join(first_day(unit, timestamp.div_euclid(DAY_MICROS)), 0),
    }
}

/// The first day of a unit that is longer than a day.
#[inline]
fn first_day(unit: Field, days: i64) -> i64 {
    if unit == Field::Week {
        return days - calendar::weekday(days);
    }
    let date = Civil::of(days);
    match unit {
        Field::Month => days - date.day + 1,
        Field::Quarter => calendar::month_start(date.months() - (date.month - 1) % 3),
        Field::Year => calendar::year_start(date.year),
        Field::Decade => calendar::year_start(date.year - date.year.rem_euclid(10)),
        Field::Century => calendar::year_start(date.year - (date.year - 1).rem_euclid(100)),
        _ => calendar::year_start(date.year - (date.year - 1).rem_euclid(1000)),
    }
}

fn in_zones<'a>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let mut known_units = Meanings::new();
    let mut known_zones = Meanings::new();
    call.map3(|unit: &'a str, instant: i64, zone: &'a str| {
        let zone = *known_zones.of(zone, Zone::find)?;
        let unit = *known_units.of(unit, Field::unit_named)?;
        truncate_in_zone(unit, instant, zone).ok_or_else(timestamp_overflow)
    })
}

fn truncate_in_zone(unit: Field, instant: i64, zone: Zone) -> Option<i64> {
    let local = zone.to_local(instant)?;
    let start = truncate(unit, local)?;
    // An hour that the clocks repeat is two hours, so a short unit keeps the instant's offset.
    if unit < Field::Day {
        return calendar::checked_timestamp(instant - (local - start));
    }
    calendar::checked_timestamp(zone.to_utc(start)?)
}

fn times(call: &Arguments) -> Result<ArrayRef> {
    let truncate = |unit: Field, time: i64| Some(truncate_time(unit, time));
    map_named(call, interval_unit, truncate, interval::overflow)
}

fn intervals(call: &Arguments) -> Result<ArrayRef> {
    map_named(call, interval_unit, truncate_interval, interval::overflow)
}

fn interval_unit(name: &str) -> Result<Field> {
    match Field::unit_named(name)? {
        Field::Week => Err(Code::Unsupported.error("only a date or a timestamp has weeks")),
        unit => Ok(unit),
    }
}

fn truncate_time(unit: Field, micros: i64) -> i64 {
    let length = match unit {
        Field::Microsecond => 1,
        Field::Millisecond => 1000,
        Field::Second => SECOND_MICROS,
        Field::Minute => MINUTE_MICROS,
        Field::Hour => HOUR_MICROS,
        _ => return 0,
    };
    micros - micros % length
}

fn truncate_interval(unit: Field, value: IntervalMonthDayNano) -> Option<IntervalMonthDayNano> {
    let span = Span::of(value);
    let unit_months = match unit {
        Field::Quarter => 3,
        Field::Year => 12,
        Field::Decade => 120,
        Field::Century => 1200,
        Field::Millennium => 12_000,
        _ => 1,
    };
    let months = span.months - span.months % unit_months;
    let days = if unit > Field::Day { 0 } else { span.days };
    Span { months, days, micros: truncate_time(unit, span.micros) }.interval()
}

/// The length of a bucket, which is above zero.
#[derive(Clone, Copy)]
enum Stride {
    Micros(i64),
    Months(i64),
}

impl Stride {
    fn of(length: IntervalMonthDayNano) -> Result<Self> {
        let stride = if length.months == 0 {
            Self::Micros(interval::micros(length).ok_or_else(interval::overflow)?)
        } else if length.days == 0 && length.nanoseconds == 0 {
            Self::Months(length.months.into())
        } else {
            return Err(Code::Unsupported.error("a bucket cannot mix months with days or time"));
        };
        if let Self::Micros(..=0) | Self::Months(..=0) = stride {
            return Err(Code::TimeOverflow.error("a bucket's length must be above zero"));
        }
        Ok(stride)
    }

    #[inline]
    fn bucket_start(self, time: i64, origin: i64) -> Option<i64> {
        match self {
            _ if is_infinite(time) => Some(time),
            _ if is_infinite(origin) => None,
            Self::Micros(length) => {
                let age = time.checked_sub(origin)?.rem_euclid(length);
                calendar::checked_timestamp(time.checked_sub(age)?)
            }
            Self::Months(length) => {
                let month = |time: i64| Civil::of(time.div_euclid(DAY_MICROS)).months();
                let after = |months| calendar::shift(origin, Span { months, days: 0, micros: 0 });
                let months = (month(time) - month(origin)).div_euclid(length) * length;
                let start = after(months)?;
                if start <= time { Some(start) } else { after(months - length) }
            }
        }
    }
}

fn bin_timestamps(call: &Arguments) -> Result<ArrayRef> {
    let origin = if call.values.len() == 2 { Some(0) } else { constant::<i64>(call, 2) };
    let stride = constant::<IntervalMonthDayNano>(call, 0).map(Stride::of);
    if let (Some(Ok(stride)), Some(origin)) = (stride, origin) {
        let start = |time: i64| stride.bucket_start(time, origin);
        return map_column(call, 1, start, timestamp_overflow);
    }
    bin_rows(call, |length, time, origin| {
        Stride::of(length)?.bucket_start(time, origin).ok_or_else(timestamp_overflow)
    })
}

fn bin_times(call: &Arguments) -> Result<ArrayRef> {
    bin_rows(call, |length, time, origin| {
        let stride = Stride::of(length)?;
        if !matches!(stride, Stride::Micros(..DAY_MICROS)) {
            return Err(Code::BadOption.error("a bucket of times must be shorter than a day"));
        }
        let start = stride.bucket_start(time, origin).ok_or_else(timestamp_overflow)?;
        Ok(start.rem_euclid(DAY_MICROS))
    })
}

fn bin_rows(
    call: &Arguments,
    bin: fn(IntervalMonthDayNano, i64, i64) -> Result<i64>,
) -> Result<ArrayRef> {
    if call.values.len() == 2 {
        return call.map2(|length: IntervalMonthDayNano, time: i64| bin(length, time, 0));
    }
    call.map3(bin)
}
