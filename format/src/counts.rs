//! Dates, times and intervals that are written as a count of some unit.

use arrow::datatypes::DataType;
use chrono::{DateTime, Datelike};
use viewmill_change::DAY_MICROS;

/// How many of a unit there are in a second.
pub(crate) type Unit = i64;
pub(crate) const UNITS: [(&str, Unit); 4] =
    [("s", 1), ("ms", MILLIS), ("us", MICROS), ("ns", NANOS)];
pub(crate) const MILLIS: Unit = 1_000;
pub(crate) const MICROS: Unit = 1_000_000;
pub(crate) const NANOS: Unit = 1_000_000_000;

/// How far from 1970 a date or timestamp may be.
pub(crate) const MAX_DAYS: u64 = 90_000_000;
pub(crate) const MAX_MICROS: u64 = MAX_DAYS * DAY_MICROS as u64;

const DAY_SECONDS: i64 = 86_400;

/// What is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Count {
    Days,
    Timestamp(Unit),
    /// The time since midnight. MySQL's may be negative, or longer than a day.
    Time(Unit),
    Interval(Unit),
}

impl Count {
    /// The number that a column of `data_type` stores, if the count is a value of that type.
    pub fn stored(self, count: i64, data_type: &DataType) -> Option<i64> {
        let micros = |unit: Unit| match unit {
            NANOS => Some(count.div_euclid(NANOS / MICROS)),
            _ => count.checked_mul(MICROS / unit),
        };
        match (self, data_type) {
            (Self::Days, DataType::Date32) if count.unsigned_abs() <= MAX_DAYS => Some(count),
            (Self::Timestamp(unit), DataType::Timestamp(..)) if self.infinity(count).is_none() => {
                micros(unit).filter(|micros| micros.unsigned_abs() <= MAX_MICROS)
            }
            (Self::Time(unit), DataType::Time64(_)) => {
                micros(unit).filter(|micros| (0..=DAY_MICROS).contains(micros))
            }
            _ => None,
        }
    }

    /// Debezium writes PostgreSQL's infinite dates and timestamps as these counts, by its version.
    /// Our sinks write the greatest count and its negative.
    fn infinity(self, count: i64) -> Option<&'static str> {
        match (self, count) {
            (Self::Days, 2_146_033_979 | -2_147_472_692 | 2_147_483_647)
            | (Self::Timestamp(_), i64::MAX | 9_223_372_036_825_200_000) => Some("infinity"),
            (Self::Days, -2_147_472_691 | -2_147_483_647)
            | (
                Self::Timestamp(_),
                i64::MIN | -9_223_372_036_854_775_807 | -9_223_372_036_832_400_000,
            ) => Some("-infinity"),
            _ => None,
        }
    }

    /// The plain spelling. Every count has one, even if no column but a TEXT can hold it.
    pub fn text(self, count: i64) -> String {
        if let Some(infinity) = self.infinity(count) {
            return infinity.into();
        }
        match self {
            Self::Days => date(count),
            Self::Timestamp(unit) => {
                let day = DAY_SECONDS * unit;
                format!("{} {}", date(count.div_euclid(day)), clock(count.rem_euclid(day), unit))
            }
            Self::Time(unit) => clock(count, unit),
            Self::Interval(unit) => {
                let day = DAY_SECONDS * unit;
                format!("{} days {} nanoseconds", count / day, count % day * (NANOS / unit))
            }
        }
    }
}

/// The calendar repeats every 400 years, which gives the days that are beyond `chrono`'s range.
fn date(days: i64) -> String {
    const CYCLE_DAYS: i64 = 146_097;
    let day = DateTime::from_timestamp(days.rem_euclid(CYCLE_DAYS) * DAY_SECONDS, 0)
        .expect("it is within 400 years of 1970");
    let year = i64::from(day.year()) + days.div_euclid(CYCLE_DAYS) * 400;
    match year {
        0..=9999 => format!("{year:04}-{:02}-{:02}", day.month(), day.day()),
        _ => format!("{year:+05}-{:02}-{:02}", day.month(), day.day()),
    }
}

fn clock(count: i64, unit: Unit) -> String {
    let sign = if count < 0 { "-" } else { "" };
    let seconds = (count / unit).unsigned_abs();
    let fraction = format!(".{:09}", (count % unit).abs() * (NANOS / unit));
    let fraction = fraction.trim_end_matches("000").trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
