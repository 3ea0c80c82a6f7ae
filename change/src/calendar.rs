//! Days since 1970 as years, months and days. SQL's dates reach further than `chrono`'s, so each
//! is moved into the first 400 years, after which the calendar repeats. The year 0 is 1 BC.

use chrono::{Datelike, NaiveDate};

pub(crate) const SECOND_MICROS: i64 = 1_000_000;
pub(crate) const MINUTE_MICROS: i64 = 60 * SECOND_MICROS;
pub(crate) const HOUR_MICROS: i64 = 60 * MINUTE_MICROS;
pub const DAY_MICROS: i64 = 24 * HOUR_MICROS;

/// The timestamp and the date `infinity`. Their negatives are `-infinity`.
pub const INFINITE_MICROS: i64 = i64::MAX;
pub const INFINITE_DAYS: i32 = i32::MAX;

const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i64 = 146_097;

/// The number of 1970-01-01, if 0001-01-01 is day 1.
const EPOCH_DAY: i64 = 719_163;

/// The days from 1970 to a date, if there is such a date.
pub(crate) fn days(year: i32, month: u32, day: u32) -> Option<i64> {
    let year = i64::from(year);
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(CYCLE_YEARS) as i32, month, day)?;
    Some(year.div_euclid(CYCLE_YEARS) * CYCLE_DAYS + i64::from(date.num_days_from_ce()) - EPOCH_DAY)
}

/// The year, month and day that are `days` after 1970-01-01.
pub(crate) fn date(days: i64) -> (i64, u32, u32) {
    let number = days + EPOCH_DAY;
    let date = NaiveDate::from_num_days_from_ce_opt(number.rem_euclid(CYCLE_DAYS) as i32)
        .expect("the first 400 years are dates");
    (number.div_euclid(CYCLE_DAYS) * CYCLE_YEARS + i64::from(date.year()), date.month(), date.day())
}

#[inline]
pub fn is_infinite(micros: i64) -> bool {
    micros.unsigned_abs() == INFINITE_MICROS as u64
}

#[inline]
pub fn is_infinite_day(days: i32) -> bool {
    days.unsigned_abs() == INFINITE_DAYS as u32
}

/// The date that a timestamp is in.
#[inline]
pub fn day_of(micros: i64) -> i32 {
    if is_infinite(micros) {
        return INFINITE_DAYS * micros.signum() as i32;
    }
    micros.div_euclid(DAY_MICROS) as i32
}

/// The timestamp at which a date starts, if there is one.
#[inline]
pub fn midnight(days: i32) -> Option<i64> {
    if is_infinite_day(days) {
        return Some(INFINITE_MICROS * i64::from(days.signum()));
    }
    i64::from(days).checked_mul(DAY_MICROS)
}

/// A time or a timestamp with only so many `digits` of a second. As in PostgreSQL, a half goes away
/// from the start of the year 2000, or for a time of day from midnight.
pub fn rounded_time(micros: i64, digits: u8, has_date: bool) -> i64 {
    const Y2K_MICROS: i64 = 10_957 * DAY_MICROS;
    let unit = 10_i64.pow(6 - u32::from(digits));
    let rest = micros.rem_euclid(unit);
    let goes_up = 2 * rest > unit || 2 * rest == unit && (!has_date || micros > Y2K_MICROS);
    match micros.checked_add(if goes_up { unit - rest } else { -rest }) {
        Some(rounded) if !is_infinite(micros) => rounded,
        _ => micros,
    }
}
