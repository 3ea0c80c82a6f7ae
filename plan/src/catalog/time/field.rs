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
    /// The zone's offset, or its hours or minutes, all of which are zero.
    Zone,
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
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millennia" | "mil" | "mils" => Self::Millennium,
            "timezone" | "timezone_h" | "timezone_m" => Self::Zone,
            "dow" => Self::Weekday,
            "isodow" => Self::IsoWeekday,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "julian" | "j" | "jd" => Self::Julian,
            "epoch" => Self::Epoch,
            _ => return Err(unknown(name)),
        })
    }

    /// The field that `name` stands for, which must be a unit of time.
    pub fn unit_named(name: &str) -> Result<Self> {
        match Self::named(name)? {
            Self::Zone => Err(Code::Unsupported.error(format!("cannot truncate to \"{name}\""))),
            unit if (Self::Microsecond..=Self::Millennium).contains(&unit) => Ok(unit),
            _ => Err(unknown(name)),
        }
    }
}

fn unknown(name: &str) -> Error {
    let usual = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"];
    Code::BadOption.error(format!("\"{name}\" is not a unit of time")).suggesting(name, usual)
}
