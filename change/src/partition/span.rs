//! Lengths of time, and the grids that they make. Times are microseconds since 1970, in UTC.

use std::fmt;

use chrono::{DateTime, Datelike, Months, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::{Code, Result};

pub(super) const DAY: i64 = 86_400_000_000;
/// Grids start at the first of January of the year 1, a Monday.
const ORIGIN: i64 = -719_162 * DAY;
/// The longest, in years.
const MAX_YEARS: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Span {
    Micros(i64),
    Months(i64),
}

const UNITS: [(&str, Span); 8] = [
    ("YEAR", Span::Months(12)),
    ("QUARTER", Span::Months(3)),
    ("MONTH", Span::Months(1)),
    ("WEEK", Span::Micros(7 * DAY)),
    ("DAY", Span::Micros(DAY)),
    ("HOUR", Span::Micros(DAY / 24)),
    ("MINUTE", Span::Micros(60_000_000)),
    ("SECOND", Span::Micros(1_000_000)),
];

impl Span {
    pub const DAY: Self = Self::Micros(DAY);

    pub(super) fn is_whole_days(self) -> bool {
        !matches!(self, Self::Micros(micros) if micros % DAY != 0)
    }

    /// Reads a number and a unit, such as `2 MONTH` or `1.5 days`.
    pub fn parse(text: &str) -> Result<Self> {
        let read = || {
            let (count, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic)?);
            let (count, unit) = (count.trim().parse::<f64>().ok()?, unit.to_uppercase());
            match UNITS.iter().find(|(name, _)| *name == unit.trim_end_matches('S'))?.1 {
                Self::Micros(each) => Some((count * each as f64).round() as i64)
                    .filter(|micros| (1..=MAX_YEARS * 366 * DAY).contains(micros))
                    .map(Self::Micros),
                Self::Months(each) => Some(count * each as f64)
                    .filter(|months| months.fract() == 0.0)
                    .map(|months| months as i64)
                    .filter(|months| (1..=MAX_YEARS * 12).contains(months))
                    .map(Self::Months),
            }
        };
        read().ok_or_else(|| {
            Code::BadOption.error(format!("'{text}' is not a length of time")).with_hint(
                "write a number above zero and SECOND, MINUTE, HOUR, DAY, WEEK, MONTH, QUARTER or YEAR",
            )
        })
    }

    /// `time` moved by this span, `count` times. Beyond the calendar it is the least or greatest time.
    pub fn shift(self, time: i64, count: i64) -> i64 {
        let months = match self {
            Self::Micros(micros) => return time.saturating_add(micros.saturating_mul(count)),
            Self::Months(months) => months.saturating_mul(count),
        };
        let shifted = || {
            let start = DateTime::from_timestamp_micros(time)?;
            let distance = Months::new(months.unsigned_abs().try_into().ok()?);
            if months < 0 {
                start.checked_sub_months(distance)
            } else {
                start.checked_add_months(distance)
            }
        };
        shifted()
            .map_or(if months < 0 { i64::MIN } else { i64::MAX }, |time| time.timestamp_micros())
    }

    /// The last point of its grid that is not after `time`. The least time stands for all beyond the calendar.
    pub fn floor(self, time: i64) -> i64 {
        let floor = || match self {
            Self::Micros(micros) => time.checked_sub(time.checked_sub(ORIGIN)?.rem_euclid(micros)),
            Self::Months(months) => {
                let date = DateTime::from_timestamp_micros(time)?;
                let month = (date.year() as i64 - 1) * 12 + date.month0() as i64;
                let month = month - month.rem_euclid(months);
                let first = NaiveDate::from_ymd_opt(
                    month.div_euclid(12) as i32 + 1,
                    month.rem_euclid(12) as u32 + 1,
                    1,
                )?;
                Some(first.and_hms_opt(0, 0, 0)?.and_utc().timestamp_micros())
            }
        };
        floor().unwrap_or(i64::MIN)
    }

    /// The first of the times `start`, one span later, two spans later and so on that is after `time`.
    pub fn next_after(self, start: i64, time: i64) -> i64 {
        let longest = match self {
            Self::Micros(micros) => micros,
            Self::Months(months) => months * 31 * DAY,
        };
        let times =
            (time.saturating_sub(start).max(0) / longest..).map(|count| self.shift(start, count));
        times.into_iter().find(|next| *next > time).unwrap_or(i64::MAX)
    }

    /// How much of a time a partition's name shows.
    pub(super) fn pattern(self) -> &'static str {
        match self {
            Self::Months(months) if months % 12 == 0 => "%Y",
            Self::Months(_) => "%Y%m",
            Self::Micros(micros) if micros % DAY == 0 => "%Y%m%d",
            Self::Micros(micros) if micros % (DAY / 24) == 0 => "%Y%m%d%H",
            Self::Micros(micros) if micros % 60_000_000 == 0 => "%Y%m%d%H%M",
            Self::Micros(_) => "%Y%m%d%H%M%S%.f",
        }
    }
}

/// As [`Span::parse`] reads it.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS.iter().find_map(|(name, unit)| match (*self, *unit) {
            (Self::Micros(all), Self::Micros(each)) | (Self::Months(all), Self::Months(each)) => {
                (all % each == 0).then(|| format!("{} {name}", all / each))
            }
            _ => None,
        });
        f.write_str(&whole.unwrap_or_else(|| format!("{} SECOND", self.shift(0, 1) as f64 / 1e6)))
    }
}
