//! The names of the parts of a time, as `extract` and `date_trunc` take them.

use viewmill_change::{Code, Error, Result};

/// Only this many letters of a name count, as in PostgreSQL.
const SIGNIFICANT_LETTERS: usize = 10;

/// The units are in the order of their lengths, from `Microsecond` to `Millennium`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Field {
    Nanosecond,
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    /// The zone's offset, in units of so many seconds.
    Zone(i32),
    /// BigQuery's, which is 1 on a Sunday.
    DayOfWeek,
    Weekday,
    IsoWeekday,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
}

impl Field {
    pub fn named(name: &str) -> Result<Self> {
        let letters = name.get(..SIGNIFICANT_LETTERS).unwrap_or(name).to_ascii_lowercase();
        Ok(match letters.as_str() {
            "nanosecond" => Self::Nanosecond,
            "microsecon" | "us" | "usec" | "usecs" | "usecond" | "useconds" => Self::Microsecond,
            "millisecon" | "ms" | "msec" | "msecs" | "msecond" | "mseconds" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" | "isoweek" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millennia" | "mil" | "mils" => Self::Millennium,
            "timezone" => Self::Zone(1),
            "timezone_m" => Self::Zone(60),
            "timezone_h" => Self::Zone(3600),
            "dayofweek" => Self::DayOfWeek,
            "dow" => Self::Weekday,
            "isodow" => Self::IsoWeekday,
            "doy" | "dayofyear" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "julian" | "j" | "jd" => Self::Julian,
            "epoch" => Self::Epoch,
            _ => return Err(unknown(name)),
        })
    }

    /// Whether it grows with the time, and so is infinite where that is.
    pub fn grows(self) -> bool {
        (Self::Year..=Self::Millennium).contains(&self) || self >= Self::IsoYear
    }

    /// The field that `name` stands for, which must be a unit of time.
    pub fn unit_named(name: &str) -> Result<Self> {
        match Self::named(name)? {
            Self::Zone(_) => Err(Code::Unsupported.error(format!("cannot truncate to \"{name}\""))),
            unit if (Self::Microsecond..=Self::Millennium).contains(&unit) => Ok(unit),
            _ => Err(unknown(name)),
        }
    }
}

fn unknown(name: &str) -> Error {
    let usual = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"];
    Code::BadOption.error(format!("\"{name}\" is not a unit of time")).suggesting(name, usual)
}
