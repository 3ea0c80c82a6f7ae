//! Days since 1970 as years, months and days. SQL's dates reach further than `chrono`'s, so each
//! is moved into the first 400 years, after which the calendar repeats. The year 0 is 1 BC.

use chrono::{Datelike, NaiveDate};

pub(crate) const SECOND_MICROS: i64 = 1_000_000;
pub(crate) const MINUTE_MICROS: i64 = 60 * SECOND_MICROS;
pub(crate) const HOUR_MICROS: i64 = 60 * MINUTE_MICROS;
pub const DAY_MICROS: i64 = 24 * HOUR_MICROS;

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
