//! Dates, times and intervals from the numbers that are their parts.

use arrow::array::ArrayRef;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result};

use super::batch::Meanings;
use super::calendar::{
    self, Civil, DAY_MICROS, HOUR_MICROS, MINUTE_MICROS, date_overflow, timestamp_overflow,
};
use super::zones;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind, Kind::*};
use crate::catalog::interval::{self, Span};

const DATE_AND_TIME: &[Kind] = &[Int8, Int8, Int8, Int8, Int8, Float8];
const WITH_ZONE: &[Kind] = &[Int8, Int8, Int8, Int8, Int8, Float8, Text];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("make_date", &[Int8, Int8, Int8], Date, |call| call.map3(make_date))
        .doc("The date with a year, month and day. A negative year is BC."),
    Function::new("make_time", &[Int8, Int8, Float8], Time, |call| call.map3(make_time))
        .doc("The time with an hour, minute and second."),
    Function::new("make_timestamp", DATE_AND_TIME, Timestamp, make_timestamps)
        .doc("The timestamp with a year, month, day, hour, minute and second."),
    Function::new("make_timestamptz", DATE_AND_TIME, Timestamptz, make_timestamps).in_zone()
        .doc("The instant with a year, month, day, hour, minute and second, in the session's zone or in the given one."),
    Function::new("make_timestamptz", WITH_ZONE, Timestamptz, make_timestamps),
    make_interval(&[Int8, Int8, Int8, Int8, Int8, Int8, Float8]).doc(
        "The interval of so many years, months, weeks, days, hours, minutes and seconds. Those \
         left off the end are zero.",
    ),
    make_interval(&[Int8; 6]),
    make_interval(&[Int8; 5]),
    make_interval(&[Int8; 4]),
    make_interval(&[Int8; 3]),
    make_interval(&[Int8; 2]),
    make_interval(&[Int8]),
    make_interval(&[]),
];

const fn make_interval(takes: &'static [Kind]) -> Function {
    Function::new("make_interval", takes, Interval, make_intervals)
}

fn make_date(year: i64, month: i64, day: i64) -> Result<i32> {
    if i32::try_from(year).is_err() {
        return Err(date_overflow());
    }
    let date = Civil { year: if year < 0 { year + 1 } else { year }, month, day };
    if year == 0 || !date.exists() {
        let message = format!("there is no date {year}-{month:02}-{day:02}");
        return Err(Code::TimeOverflow.error(message));
    }
    calendar::checked_date(date.days()).ok_or_else(date_overflow)
}

fn make_time(hour: i64, minute: i64, second: f64) -> Result<i64> {
    let micros = (second * 1e6).round_ties_even();
    if (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60e6).contains(&micros) {
        let time = hour * HOUR_MICROS + minute * MINUTE_MICROS + micros as i64;
        if time <= DAY_MICROS {
            return Ok(time);
        }
    }
    Err(Code::TimeOverflow.error(format!("there is no time {hour}:{minute:02}:{second:02}")))
}

fn make_timestamps(call: &Arguments) -> Result<ArrayRef> {
    let numbers = [0, 1, 2, 3, 4].map(|at| call.column::<i64>(at));
    let seconds = call.column::<f64>(5);
    let zone_names = (call.values.len() == WITH_ZONE.len()).then(|| call.column::<&str>(6));
    let mut known_zones = Meanings::new();
    call.each(|row| {
        let parts = numbers.each_ref().map(|column| column.get(row));
        let [Some(year), Some(month), Some(day), Some(hour), Some(minute)] = parts else {
            return Ok(None);
        };
        let zone = zone_names.as_ref().map_or(Some(None), |names| names.get(row).map(Some));
        let (Some(second), Some(zone)) = (seconds.get(row), zone) else {
            return Ok(None);
        };
        let date = make_date(year, month, day)?;
        let time = make_time(hour, minute, second)?;
        let local = calendar::join(date.into(), time).ok_or_else(timestamp_overflow)?;
        let zone = zone.map_or(Ok(call.zone), |name| known_zones.of(name, Zone::find).copied())?;
        zones::to_utc(zone, local).map(Some).ok_or_else(timestamp_overflow)
    })
}

fn make_intervals(call: &Arguments) -> Result<ArrayRef> {
    let given = call.values.len();
    let numbers: Vec<_> = (0..given.min(6)).map(|at| call.column::<i64>(at)).collect();
    let seconds = (given > 6).then(|| call.column::<f64>(6));
    call.each(|row| {
        let mut counts = [0; 6];
        for (count, column) in counts.iter_mut().zip(&numbers) {
            let Some(number) = column.get(row) else { return Ok(None) };
            *count = number;
        }
        let Some(seconds) = seconds.as_ref().map_or(Some(0.0), |column| column.get(row)) else {
            return Ok(None);
        };
        span(counts, seconds).and_then(Span::interval).map(Some).ok_or_else(interval::overflow)
    })
}

fn span([years, months, weeks, days, hours, minutes]: [i64; 6], seconds: f64) -> Option<Span> {
    let minutes = hours.checked_mul(60)?.checked_add(minutes)?;
    let micros = interval::whole((seconds * 1e6).round_ties_even())?;
    Some(Span {
        months: years.checked_mul(12)?.checked_add(months)?,
        days: weeks.checked_mul(7)?.checked_add(days)?,
        micros: minutes.checked_mul(MINUTE_MICROS)?.checked_add(micros)?,
    })
}
