//! Times to and from text, by a pattern. A pattern is PostgreSQL's, such as `YYYY-MM-DD`, unless it
//! holds a `%`, which makes it one for `strftime`.

mod found;
mod read;
mod strftime;
mod tokens;
mod write;

use std::sync::Arc;

use arrow::array::{Array as _, ArrayRef, AsArray, BooleanArray, StringBuilder};
use arrow::compute::nullif;
use arrow::datatypes::{IntervalMonthDayNano, TimestampMicrosecondType};
use chrono::format::Item;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, INFINITE_MICROS, Result, cast_in, is_infinite, midnight};

use super::batch::{Meanings, map_column};
use super::calendar::{self, date_overflow, timestamp_overflow};
use crate::catalog::arguments::{Arguments, Input, Output};
use crate::catalog::function::{Function, Kind::*};
use crate::catalog::interval::{self, Span};
use tokens::Token;

const MAX_PATTERN_BYTES: usize = 10_000;

/// The most bytes of text in one column of a batch, which Arrow's offsets set.
const MAX_COLUMN_BYTES: usize = i32::MAX as usize;

/// The start of the year 2000. PostgreSQL counts from it, which shows in how it rounds.
const Y2K_DAY: i64 = 10_957;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("to_char", &[Timestamptz, Text], Text, |call| {
        to_char(call, |time| Value::instant(time, call.zone))
    })
    .in_zone()
    .also(&["date_format"])
    .doc(
        "A time as text, by a pattern of PostgreSQL's such as `'YYYY-MM-DD HH24:MI'`. A \
             pattern with a `%` is one for `strftime`.",
    ),
    Function::new("to_char", &[Timestamp, Text], Text, |call| to_char(call, Value::timestamp)),
    Function::new("to_char", &[Date, Text], Text, |call| {
        to_char(call, |days| Value::date(days, call.zone))
    })
    .in_zone(),
    Function::new("to_char", &[Time, Text], Text, |call| {
        to_char(call, |time| Some(Value::Time(time)))
    }),
    Function::new("to_char", &[Interval, Text], Text, |call| to_char(call, Value::interval)),
    Function::new("to_date", &[Text, Text], Date, |call| from_text(call, read_date))
        .repeating()
        .doc(
            "Reads a date by the first of the patterns that fits. With no pattern it is a cast, \
             and a number is days since 1970.",
        ),
    Function::new("to_date", &[Text], Date, converted),
    Function::new("to_date", &[Timestamptz], Date, converted).in_zone(),
    Function::new("to_date", &[Float8], Date, |call| map_column(call, 0, day, date_overflow)),
    Function::new("to_timestamp", &[Text, Text], Timestamptz, |call| {
        from_text(call, |it| read_instant(it, call.zone))
    })
    .in_zone()
    .repeating()
    .doc(
        "Reads an instant by the first of the patterns that fits. With no pattern it is a \
             cast, and a number is seconds since 1970.",
    ),
    Function::new("to_timestamp", &[Float8], Timestamptz, |call| {
        map_column(call, 0, from_seconds, timestamp_overflow)
    }),
    Function::new("to_timestamp", &[Text], Timestamptz, from_seconds_or_text).in_zone(),
    Function::new("to_timestamp", &[Timestamptz], Timestamptz, converted),
];

enum Pattern<'a> {
    Postgres(Vec<Token>),
    Strftime(Vec<Item<'a>>),
}

impl<'a> Pattern<'a> {
    fn of(text: &'a str) -> Result<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            let message = format!("a date pattern may have at most {MAX_PATTERN_BYTES} bytes");
            return Err(Code::Limit.error(message));
        }
        if text.contains('%') {
            return Ok(Self::Strftime(strftime::items(text)?));
        }
        Ok(Self::Postgres(tokens::of(text)))
    }
}

/// What is written as text.
#[derive(Clone, Copy)]
enum Value {
    /// The date and time that are shown, and for an instant its zone and itself.
    Timestamp {
        days: i64,
        time: i64,
        instant: Option<(Zone, i64)>,
    },
    Time(i64),
    Interval(Span),
}

/// An infinite time has no text.
impl Value {
    fn shown(local: i64, instant: Option<(Zone, i64)>) -> Option<Self> {
        let (days, time) = calendar::split(local);
        (!is_infinite(local)).then_some(Self::Timestamp { days, time, instant })
    }

    fn timestamp(micros: i64) -> Option<Self> {
        Self::shown(micros, None)
    }

    fn instant(micros: i64, zone: Zone) -> Option<Self> {
        Self::shown(zone.to_local(micros)?, Some((zone, micros)))
    }

    fn date(days: i32, zone: Zone) -> Option<Self> {
        match midnight(days) {
            Some(local) => Self::instant(zone.to_utc(local)?, zone),
            None => Some(Self::Timestamp { days: days.into(), time: 0, instant: Some((zone, 0)) }),
        }
    }

    fn interval(interval: IntervalMonthDayNano) -> Option<Self> {
        Some(Self::Interval(Span::of(interval)))
    }

    /// The seconds by which its zone is ahead of UTC.
    fn offset(self) -> i32 {
        match self {
            Self::Timestamp { instant: Some((zone, micros)), .. } => {
                zone.offset(micros).unwrap_or(0)
            }
            _ => 0,
        }
    }
}

/// What a text was read as.
struct Reading {
    days: i64,
    /// The microseconds since midnight.
    time: i64,
    /// The microseconds that its zone is ahead of UTC, if it names one.
    offset: Option<i64>,
}

fn to_char<'a, T: Input<'a>>(
    call: &Arguments<'a>,
    value_of: impl Fn(T) -> Option<Value>,
) -> Result<ArrayRef> {
    let values = call.column::<T>(0);
    let patterns = call.column::<&str>(1);
    let mut known = Meanings::new();
    let mut results = StringBuilder::with_capacity(call.rows, call.rows * 16);
    let mut text = String::new();
    for row in 0..call.rows {
        let (Some(value), Some(pattern)) = (values.get(row).and_then(&value_of), patterns.get(row))
        else {
            results.append_null();
            continue;
        };
        if pattern.is_empty() {
            results.append_null();
            continue;
        }
        text.clear();
        match known.of(pattern, Pattern::of)? {
            Pattern::Postgres(tokens) => write::write(&mut text, value, tokens)?,
            Pattern::Strftime(items) => strftime::write(&mut text, value, items)?,
        }
        if results.values_slice().len() + text.len() > MAX_COLUMN_BYTES {
            return Err(Code::Limit.error("to_char: the results of one batch have over 2 GiB"));
        }
        results.append_value(&text);
    }
    Ok(Arc::new(results.finish()))
}

/// Reads each text by the first of its patterns that fits, or fails as the last one does.
fn from_text<R: Output>(
    call: &Arguments,
    finish: impl Fn(Reading) -> Result<R>,
) -> Result<ArrayRef> {
    let texts = call.column::<&str>(0);
    let patterns: Vec<_> = (1..call.values.len()).map(|at| call.column::<&str>(at)).collect();
    let mut known = Meanings::new();
    call.each(|row| {
        let Some(text) = texts.get(row) else { return Ok(None) };
        if patterns.iter().any(|column| column.get(row).is_none()) {
            return Ok(None);
        }
        let mut result = Ok(None);
        for pattern in patterns.iter().filter_map(|column| column.get(row)) {
            let reading = match known.of(pattern, Pattern::of)? {
                Pattern::Postgres(tokens) => read::read(text, tokens),
                Pattern::Strftime(items) => strftime::read(text, items),
            };
            result = reading.and_then(&finish).map(Some);
            if result.is_ok() {
                break;
            }
        }
        result.map_err(|error| error.at(format!("{}('{text}')", call.name)))
    })
}

fn read_date(reading: Reading) -> Result<i32> {
    calendar::checked_date(reading.days).ok_or_else(date_overflow)
}

fn read_instant(Reading { days, time, offset }: Reading, zone: Zone) -> Result<i64> {
    let instant = match offset {
        Some(offset) => calendar::join(days, time - offset),
        None => calendar::join(days, time).and_then(|local| zone.to_utc(local)),
    };
    instant.ok_or_else(timestamp_overflow)
}

fn converted(call: &Arguments) -> Result<ArrayRef> {
    cast_in(&call.array(0)?, call.returns, call.zone)
}

fn day(days: f64) -> Option<i32> {
    calendar::checked_date(interval::whole(days)?)
}

fn from_seconds(seconds: f64) -> Option<i64> {
    if seconds.is_infinite() {
        return Some(INFINITE_MICROS * seconds.signum() as i64);
    }
    let since_y2k = (seconds - Y2K_DAY as f64 * 86_400.0) * 1e6;
    calendar::join(Y2K_DAY, interval::whole(since_y2k.round_ties_even())?)
}

/// A quoted literal or a parameter arrives as text, although it may well be a number.
fn from_seconds_or_text(call: &Arguments) -> Result<ArrayRef> {
    let texts = call.column::<&str>(0);
    let number = |row: usize| texts.get(row)?.trim().parse::<f64>().ok();
    let numbers: Vec<Option<f64>> = (0..call.rows).map(number).collect();
    let is_number: BooleanArray = numbers.iter().map(|number| Some(number.is_some())).collect();
    let others = cast_in(&nullif(&call.array(0)?, &is_number)?, call.returns, call.zone)?;
    let instants = others.as_primitive::<TimestampMicrosecondType>();
    call.each(|row| match numbers[row] {
        Some(seconds) => from_seconds(seconds).map(Some).ok_or_else(timestamp_overflow),
        None => Ok(instants.is_valid(row).then(|| instants.value(row))),
    })
}
