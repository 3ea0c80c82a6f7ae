//! Dates, times and intervals as PostgreSQL writes them in its default styles.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};

use crate::calendar::{self, DAY_MICROS, SECOND_MICROS, is_infinite, is_infinite_day};
use crate::types;
use crate::zone::{Zone, offset_text};

/// Appends a value that is not NULL, unless it has another type. Returns whether it did.
pub(super) fn write(array: &dyn Array, row: usize, out: &mut String) -> bool {
    match array.data_type() {
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().value(row);
            let end =
                if is_infinite_day(days) { infinity(days < 0) } else { date(days.into(), out) };
            out.push_str(end);
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            clock(array.as_primitive::<Time64MicrosecondType>().value(row), out);
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            timestamp(micros, zone.as_deref(), out);
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            interval(array.as_primitive::<IntervalMonthDayNanoType>().value(row), out);
        }
        _ => return false,
    }
    true
}

fn infinity(is_negative: bool) -> &'static str {
    if is_negative { "-infinity" } else { "infinity" }
}

fn timestamp(micros: i64, zone: Option<&str>, out: &mut String) {
    if is_infinite(micros) {
        return out.push_str(infinity(micros < 0));
    }
    let other_zone = zone.filter(|name| *name != types::UTC);
    let offset = other_zone.and_then(|name| Zone::of_arrow_name(name).ok()?.offset(micros));
    let time = micros.rem_euclid(DAY_MICROS) + i64::from(offset.unwrap_or(0)) * SECOND_MICROS;
    let era = date(micros.div_euclid(DAY_MICROS) + time.div_euclid(DAY_MICROS), out);
    out.push(' ');
    clock(time.rem_euclid(DAY_MICROS), out);
    match offset {
        Some(seconds) => out.push_str(&offset_text(seconds, false)),
        None if zone.is_some() => out.push_str("+00"),
        None => {}
    }
    out.push_str(era);
}

/// Appends a date, and returns the era that must end the value.
fn date(days: i64, out: &mut String) -> &'static str {
    let (year, month, day) = calendar::date(days);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    padded(year.unsigned_abs(), 4, out);
    out.push('-');
    padded(month.into(), 2, out);
    out.push('-');
    padded(day.into(), 2, out);
    era
}

fn clock(micros: i64, out: &mut String) {
    if micros < 0 {
        out.push('-');
    }
    let seconds = (micros / SECOND_MICROS).unsigned_abs();
    padded(seconds / 3600, 2, out);
    out.push(':');
    padded(seconds / 60 % 60, 2, out);
    out.push(':');
    padded(seconds % 60, 2, out);
    let fraction = (micros % SECOND_MICROS).unsigned_abs();
    if fraction != 0 {
        out.push('.');
        padded(fraction, 6, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

/// A positive part has a plus sign if it follows a negative one: `-1 mons +2 days 03:00:00`.
fn interval(value: IntervalMonthDayNano, out: &mut String) {
    let months = i64::from(value.months);
    let mut last = 0;
    for (count, unit) in
        [(months / 12, " year"), (months % 12, " mon"), (value.days.into(), " day")]
    {
        if count == 0 {
            continue;
        }
        separate(last, count, out);
        if count < 0 {
            out.push('-');
        }
        padded(count.unsigned_abs(), 1, out);
        out.push_str(unit);
        if count != 1 {
            out.push('s');
        }
        last = count;
    }
    let micros = value.nanoseconds / 1000;
    if micros != 0 || last == 0 {
        separate(last, micros, out);
        clock(micros, out);
    }
}

/// Appends what goes between two parts of an interval. `last` is zero before the first part.
fn separate(last: i64, next: i64, out: &mut String) {
    if last != 0 {
        out.push(' ');
    }
    if last < 0 && next > 0 {
        out.push('+');
    }
}

/// Appends a number, with zeros before it to make it `width` digits.
fn padded(mut number: u64, width: usize, out: &mut String) {
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    while number > 0 {
        start -= 1;
        digits[start] += (number % 10) as u8;
        number /= 10;
    }
    for digit in &digits[start.min(digits.len() - width)..] {
        out.push(char::from(*digit));
    }
}
