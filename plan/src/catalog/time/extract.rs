//! One field of a date, a time or an interval, as a number.
//!
//! A field is first found exactly, as a count of its `steps`, and only then made the result's type.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::nullif;
use arrow::datatypes::{ArrowNativeType, DataType, IntervalMonthDayNano};
use viewmill_change::{Code, Result, cast, is_infinite, is_infinite_day, types};

use super::batch::map_named;
use super::calendar::{
    self, Civil, DAY_MICROS, HOUR_MICROS, MINUTE_MICROS, SECOND_MICROS, timestamp_overflow,
};
use super::field::Field;
use super::truncate;
use crate::catalog::arguments::{Arguments, Input};
use crate::catalog::function::{Function, Given, Kernel, Kind, Kind::*, Typing};
use crate::catalog::interval::Span;

pub(super) static FUNCTIONS: &[Function] = &[
    extract(&[Text, Timestamp], timestamps).doc(
        "`EXTRACT(field FROM value)` is a field such as `year`, `dow`, `second` or `epoch`. One \
         that is always whole is an `INTEGER`.",
    ),
    extract(&[Text, Timestamptz], instants).in_zone(),
    extract(&[Text, Date], |call| dates(call, Source::Date)),
    extract(&[Text, Time], times),
    extract(&[Text, Interval], intervals),
    Function::ruled("extract", ("TEXT, TEXT", "DECIMAL"), extract_of_text, timestamps),
    date_part(&[Text, Timestamp], timestamps)
        .also(&["datepart"])
        .doc("As `extract`, but a field that can have a fraction is a `DOUBLE`."),
    date_part(&[Text, Timestamptz], instants).in_zone(),
    date_part(&[Text, Date], |call| dates(call, Source::Timestamp)),
    date_part(&[Text, Time], times),
    date_part(&[Text, Interval], intervals),
    Function::ruled("date_part", ("TEXT, TEXT", "DOUBLE"), date_part_of_text, timestamps),
    Function::new("isfinite", &[Timestamptz], Bool, |call| {
        call.map1(|time: i64| Ok(!is_infinite(time)))
    })
    .never_fails()
    .doc("Whether it is neither `infinity` nor `-infinity`. No interval is."),
    Function::new("isfinite", &[Date], Bool, |call| {
        call.map1(|days: i32| Ok(!is_infinite_day(days)))
    })
    .never_fails(),
    Function::new("isfinite", &[Interval], Bool, |call| {
        call.map1(|_: IntervalMonthDayNano| Ok(true))
    })
    .never_fails(),
];

const fn extract(takes: &'static [Kind], kernel: Kernel) -> Function {
    Function::new("extract", takes, Decimal, kernel).returning(extract_type)
}

const fn date_part(takes: &'static [Kind], kernel: Kernel) -> Function {
    Function::new("date_part", takes, Float8, kernel).returning(date_part_type)
}

fn constant_field(given: &[Given]) -> Option<Field> {
    Field::named(given.first()?.text()?).ok()
}

fn date_part_type(given: &[Given]) -> DataType {
    match constant_field(given) {
        Some(Field::Nanosecond) => DataType::Int64,
        Some(field) if steps(field) == 1 => DataType::Int32,
        _ => DataType::Float64,
    }
}

fn extract_type(given: &[Given]) -> DataType {
    let is_date = given[1].data_type == DataType::Date32;
    match constant_field(given) {
        Some(Field::Millisecond) => DataType::Decimal128(8, 3),
        Some(Field::Second) => DataType::Decimal128(8, 6),
        Some(Field::Epoch | Field::Julian) if is_date => DataType::Decimal128(15, 0),
        Some(Field::Epoch) => DataType::Decimal128(22, 6),
        Some(Field::Julian) | None => DataType::Decimal128(38, 20),
        Some(_) => date_part_type(given),
    }
}

fn extract_of_text(given: &[Given]) -> Option<Typing> {
    let takes = truncate::of_text(given)?.takes;
    Some(Typing { takes, returns: extract_type(given) })
}

fn date_part_of_text(given: &[Given]) -> Option<Typing> {
    let takes = truncate::of_text(given)?.takes;
    Some(Typing { takes, returns: date_part_type(given) })
}

/// The type that a field is taken from.
#[derive(Clone, Copy)]
enum Source {
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
}

impl Source {
    fn field(self, name: &str) -> Result<Field> {
        let field = Field::named(name)?;
        let up_to = |longest: Field| field <= longest || field == Field::Epoch;
        let (has_it, source) = match self {
            Self::Date => (field >= Field::Day && !matches!(field, Field::Zone(_)), "a DATE"),
            Self::Time => (up_to(Field::Hour), "a TIME"),
            Self::Timestamp => (!matches!(field, Field::Zone(_)), "a time without a zone"),
            Self::Timestamptz => return Ok(field),
            Self::Interval => (up_to(Field::Millennium) && field != Field::Week, "an INTERVAL"),
        };
        if !has_it {
            return Err(Code::Unsupported.error(format!("{source} has no field \"{name}\"")));
        }
        Ok(field)
    }
}

fn dates(call: &Arguments, source: Source) -> Result<ArrayRef> {
    let sign = |days: i32| is_infinite_day(days).then_some(days.signum().into());
    with_infinities(call, source, sign, |call| fields(call, source, of_date))
}

fn infinite_sign(time: i64) -> Option<f64> {
    is_infinite(time).then_some(time.signum() as f64)
}

fn timestamps(call: &Arguments) -> Result<ArrayRef> {
    with_infinities(call, Source::Timestamp, infinite_sign, |call| {
        fields(call, Source::Timestamp, of_timestamp)
    })
}

fn instants(call: &Arguments) -> Result<ArrayRef> {
    let of_instant = |field: Field, instant: i64| {
        let offset = call.zone.offset(instant).unwrap_or(0);
        match field {
            Field::Zone(60) => (offset / 60 % 60).into(),
            Field::Zone(unit) => (offset / unit).into(),
            Field::Epoch => instant.into(),
            _ => of_timestamp(field, instant.saturating_add(i64::from(offset) * SECOND_MICROS)),
        }
    };
    with_infinities(call, Source::Timestamptz, infinite_sign, |call| {
        fields(call, Source::Timestamptz, of_instant)
    })
}

/// What `finite` gives, and for each time that has an infinite `sign` NULL, or infinity if its field
/// grows with it. Only a `DOUBLE` can hold that.
fn with_infinities<'a, T: ArrowNativeType + Input<'a>>(
    call: &Arguments<'a>,
    source: Source,
    sign: impl Fn(T) -> Option<f64>,
    finite: impl Fn(&Arguments) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let times = call.column::<T>(1);
    let sign = |row: usize| sign(times.get(row)?);
    if (0..call.rows).all(|row| sign(row).is_none()) {
        return finite(call);
    }
    let names = call.column::<&str>(0);
    let infinite = Arguments { returns: &DataType::Float64, ..*call }.each(|row| {
        let Some((name, sign)) = names.get(row).zip(sign(row)) else { return Ok(None) };
        Ok(source.field(name)?.grows().then_some(sign * f64::INFINITY))
    })?;
    let infinite = cast(&infinite, call.returns).map_err(|_| {
        let message =
            format!("the field is infinite, which {} cannot hold", types::name(call.returns));
        Code::TimeOverflow.error(message).with_hint("test the time with isfinite first")
    })?;
    let is_infinite = BooleanArray::from_iter((0..call.rows).map(|row| Some(sign(row).is_some())));
    let values = [call.values[0].clone(), nullif(&call.array(1)?, &is_infinite)?];
    Ok(zip(&is_infinite, &infinite, &finite(&Arguments { values: &values, ..*call })?)?)
}

fn times(call: &Arguments) -> Result<ArrayRef> {
    fields(call, Source::Time, |field: Field, time: i64| of_day_and_time(field, 0, time))
}

fn intervals(call: &Arguments) -> Result<ArrayRef> {
    fields(call, Source::Interval, of_interval)
}

fn fields<'a, T: ArrowNativeType + Input<'a>>(
    call: &Arguments<'a>,
    source: Source,
    count: impl Fn(Field, T) -> i128,
) -> Result<ArrayRef> {
    let read = |name: &'a str| source.field(name);
    match *call.returns {
        DataType::Int32 => {
            let value = |field: Field, value: T| i32::try_from(count(field, value)).ok();
            map_named(call, read, value, timestamp_overflow)
        }
        DataType::Int64 => {
            let value = |field: Field, value: T| i64::try_from(count(field, value)).ok();
            map_named(call, read, value, timestamp_overflow)
        }
        DataType::Decimal128(_, scale) => {
            let one = 10_i128.pow(scale.unsigned_abs().into());
            let value = |field: Field, value: T| as_decimal(field, count(field, value), one);
            map_named(call, read, value, timestamp_overflow)
        }
        _ => {
            let value = |field: Field, value: T| Some(as_float(field, count(field, value)));
            map_named(call, read, value, timestamp_overflow)
        }
    }
}

/// How many of what is counted make one of the field.
#[inline]
fn steps(field: Field) -> i64 {
    match field {
        Field::Millisecond => 1000,
        Field::Second | Field::Epoch => SECOND_MICROS,
        Field::Julian => DAY_MICROS,
        _ => 1,
    }
}

/// The digits of a decimal in which `one` stands for 1.
#[inline]
fn as_decimal(field: Field, count: i128, one: i128) -> Option<i128> {
    let steps = i128::from(steps(field));
    if steps == one {
        return Some(count);
    }
    let fraction = (count % steps * one + count.signum() * (steps / 2)) / steps;
    (count / steps).checked_mul(one)?.checked_add(fraction)
}

/// Whole seconds and their fraction are added as floats, which gives PostgreSQL's last digit.
#[inline]
fn as_float(field: Field, count: i128) -> f64 {
    let in_units = |micros: i64, unit: f64| {
        (micros / SECOND_MICROS) as f64 * (1e6 / unit) + (micros % SECOND_MICROS) as f64 / unit
    };
    match field {
        Field::Millisecond => in_units(count as i64, 1e3),
        Field::Second => in_units(count as i64, 1e6),
        Field::Julian => {
            let day = i128::from(DAY_MICROS);
            (count / day) as f64 + in_units((count % day) as i64, 1e6) / 86_400.0
        }
        _ => count as f64 / steps(field) as f64,
    }
}

#[inline]
fn of_date(field: Field, days: i32) -> i128 {
    of_day_and_time(field, days.into(), 0)
}

#[inline]
fn of_timestamp(field: Field, timestamp: i64) -> i128 {
    let (days, time) = calendar::split(timestamp);
    of_day_and_time(field, days, time)
}

#[inline]
fn of_day_and_time(field: Field, days: i64, time: i64) -> i128 {
    let since = |day: i64| i128::from(days - day) * i128::from(DAY_MICROS) + i128::from(time);
    i128::from(match field {
        Field::Nanosecond => time % MINUTE_MICROS * 1000,
        Field::Microsecond | Field::Millisecond | Field::Second => time % MINUTE_MICROS,
        Field::Minute => time / MINUTE_MICROS % 60,
        Field::Hour => time / HOUR_MICROS,
        Field::Day => Civil::of(days).day,
        Field::Week => calendar::iso_week(days).1,
        Field::Month => Civil::of(days).month,
        Field::Quarter => (Civil::of(days).month + 2) / 3,
        Field::Year => calendar::without_year_zero(Civil::of(days).year),
        Field::Decade => Civil::of(days).year.div_euclid(10),
        Field::Century => calendar::period(Civil::of(days).year, 100),
        Field::Millennium => calendar::period(Civil::of(days).year, 1000),
        Field::Zone(_) => 0,
        Field::DayOfWeek => (calendar::weekday(days) + 1) % 7 + 1,
        Field::Weekday => (calendar::weekday(days) + 1) % 7,
        Field::IsoWeekday => calendar::weekday(days) + 1,
        Field::DayOfYear => days - calendar::year_start(Civil::of(days).year) + 1,
        Field::IsoYear => calendar::without_year_zero(calendar::iso_week(days).0),
        Field::Julian => return since(calendar::FIRST_DAY),
        Field::Epoch => return since(0),
    })
}

#[inline]
fn of_interval(field: Field, interval: IntervalMonthDayNano) -> i128 {
    let span = Span::of(interval);
    let years = span.months / 12;
    i128::from(match field {
        Field::Day => span.days,
        Field::Month => span.months % 12,
        Field::Quarter => span.months % 12 / 3 + 1,
        Field::Year => years,
        Field::Decade => years / 10,
        Field::Century => years / 100,
        Field::Millennium => years / 1000,
        // A whole year has 365.25 days, which is 126 hours more than twelve months of 30.
        Field::Epoch => return span.length() + i128::from(years) * i128::from(126 * HOUR_MICROS),
        _ => return of_day_and_time(field, 0, span.micros),
    })
}
