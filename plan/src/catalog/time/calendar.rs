//! The Gregorian calendar, extended back before its time. A day is counted from 1970-01-01, and a
//! timestamp is microseconds from that midnight. The year 0 is 1 BC.
//!
//! As in PostgreSQL, dates run from 4714 BC to the year 5874897. Timestamps start on the same day,
//! and end in the year 294247 with the `i64`.

use viewmill_change::zone::Zone;
use viewmill_change::{Code, Error, is_infinite};

pub(crate) use viewmill_change::DAY_MICROS;

use crate::catalog::interval::Span;

pub(crate) const SECOND_MICROS: i64 = 1_000_000;
pub(crate) const MINUTE_MICROS: i64 = 60 * SECOND_MICROS;
pub(crate) const HOUR_MICROS: i64 = 60 * MINUTE_MICROS;

/// The earliest date, from which Julian days are counted.
pub(crate) const FIRST_DAY: i64 = -2_440_588;
const LAST_DAY: i64 = 2_145_042_905;

/// The calendar repeats after 400 years, which have this many days.
const CYCLE_DAYS: i64 = 146_097;

/// The first of March of the year 0. A year that is counted from March ends with its leap day.
const FIRST_MARCH: i64 = -719_468;

/// A day by its names.
#[derive(Clone, Copy)]
pub(crate) struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    #[inline]
    pub fn of(days: i64) -> Self {
        // Counting quarters of a day makes every century, and every year in one, equally long.
        let quarters = 4 * (days - FIRST_MARCH) + 3;
        let century = quarters.div_euclid(CYCLE_DAYS);
        let quarters = (quarters - century * CYCLE_DAYS) as u32 | 3;
        let year = century * 100 + i64::from(quarters / 1461);
        let since_march = quarters % 1461 / 4;
        // From March on, each five months have 153 days.
        let months = (5 * since_march + 2) / 153;
        let day = i64::from(since_march - (153 * months + 2) / 5) + 1;
        let month = i64::from(months) + 3;
        if month > 12 {
            return Self { year: year + 1, month: month - 12, day };
        }
        Self { year, month, day }
    }

    /// The months since the start of the year 0.
    #[inline]
    pub fn months(self) -> i64 {
        self.year * 12 + self.month - 1
    }

    /// The day's number. A day past the end of its month runs on into the next.
    #[inline]
    pub fn days(self) -> i64 {
        month_start(self.months()) + self.day - 1
    }

    /// Whether the calendar has such a month and day.
    pub fn exists(self) -> bool {
        (1..=12).contains(&self.month) && (1..=month_length(self.months())).contains(&self.day)
    }
}

/// The first day of a month, which is counted from the start of the year 0.
#[inline]
pub(crate) fn month_start(months: i64) -> i64 {
    let year = (months - 2).div_euclid(12);
    let since_march = (months - 2).rem_euclid(12);
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    FIRST_MARCH + year * 365 + leap_days + (153 * since_march + 2) / 5
}

pub(crate) fn month_length(months: i64) -> i64 {
    month_start(months + 1) - month_start(months)
}

pub(crate) fn year_start(year: i64) -> i64 {
    month_start(year * 12)
}

/// The days since Monday.
#[inline]
pub(crate) fn weekday(days: i64) -> i64 {
    (days + 3).rem_euclid(7)
}

/// The ISO year and week of a day. A week belongs to the year that its Thursday is in.
pub(crate) fn iso_week(days: i64) -> (i64, i64) {
    let thursday = days - weekday(days) + 3;
    let year = Civil::of(thursday).year;
    (year, (thursday - year_start(year)) / 7 + 1)
}

/// The Monday on which an ISO year starts.
pub(crate) fn iso_year_start(year: i64) -> i64 {
    let fourth = year_start(year) + 3;
    fourth - weekday(fourth)
}

/// A year as SQL counts it, where 1 BC is -1.
pub(crate) fn without_year_zero(year: i64) -> i64 {
    if year > 0 { year } else { year - 1 }
}

/// The number of the century or millennium that holds a year. The first starts with the year 1.
pub(crate) fn period(year: i64, years: i64) -> i64 {
    without_year_zero((year - 1).div_euclid(years) + 1)
}

/// A timestamp's day, and its microseconds since midnight.
#[inline]
pub(crate) fn split(timestamp: i64) -> (i64, i64) {
    (timestamp.div_euclid(DAY_MICROS), timestamp.rem_euclid(DAY_MICROS))
}

/// The timestamp that is `micros` after the start of a day, if it is in range.
#[inline]
pub(crate) fn join(days: i64, micros: i64) -> Option<i64> {
    checked_timestamp(days.checked_mul(DAY_MICROS)?.checked_add(micros)?)
}

#[inline]
pub(crate) fn checked_timestamp(micros: i64) -> Option<i64> {
    (micros >= FIRST_DAY * DAY_MICROS || is_infinite(micros)).then_some(micros)
}

#[inline]
pub(crate) fn checked_date(days: i64) -> Option<i32> {
    (FIRST_DAY..=LAST_DAY).contains(&days).then_some(days as i32)
}

/// Adds the months, then the days, then the time. A day that the new month lacks becomes its last.
#[inline]
pub(crate) fn shift(mut timestamp: i64, span: Span) -> Option<i64> {
    if is_infinite(timestamp) {
        return Some(timestamp);
    } else if span.months != 0 {
        let (days, time) = split(timestamp);
        let date = Civil::of(days);
        let months = date.months() + span.months;
        timestamp = join(month_start(months) + date.day.min(month_length(months)) - 1, time)?;
    }
    checked_timestamp(join(span.days, timestamp)?.checked_add(span.micros)?)
}

/// As [`shift`] for an instant. The months, and then the days, go by the clocks of `zone`.
#[inline]
pub(crate) fn shift_in(mut instant: i64, span: Span, zone: Zone) -> Option<i64> {
    if zone == Zone::UTC {
        return shift(instant, span);
    }
    for (months, days) in [(span.months, 0), (0, span.days)] {
        if months != 0 || days != 0 {
            instant =
                zone.to_utc(shift(zone.to_local(instant)?, Span { months, days, micros: 0 })?)?;
        }
    }
    shift(instant, Span { months: 0, days: 0, ..span })
}

pub(crate) fn timestamp_overflow() -> Error {
    Code::TimeOverflow.error("a timestamp is out of range")
}

pub(crate) fn date_overflow() -> Error {
    Code::TimeOverflow.error("a date is out of range")
}
