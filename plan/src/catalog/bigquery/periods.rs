//! BigQuery's parts of dates, and times as counts since 1970.

use arrow::array::ArrayRef;
use viewmill_change::{Code, DAY_MICROS, Result, is_infinite, is_infinite_day};

use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};
use crate::catalog::time::batch::{map_column, map_named};
use crate::catalog::time::calendar::{self, Civil, date_overflow, timestamp_overflow};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("unix_seconds", &[Timestamptz], Int8, |call| count(call, 1_000_000))
        .doc("The whole seconds since 1970 began."),
    Function::new("unix_millis", &[Timestamptz], Int8, |call| count(call, 1000))
        .doc("The same in milliseconds."),
    Function::new("unix_micros", &[Timestamptz], Int8, |call| count(call, 1))
        .doc("The same in microseconds."),
    Function::new("unix_date", &[Date], Int8, |call| {
        map_column(
            call,
            0,
            |days: i32| (!is_infinite_day(days)).then_some(i64::from(days)),
            date_overflow,
        )
    })
    .doc("The days since 1970 began."),
    Function::new("timestamp_seconds", &[Int8], Timestamptz, |call| instant(call, 1_000_000))
        .doc("The instant that many seconds after 1970 began."),
    Function::new("timestamp_millis", &[Int8], Timestamptz, |call| instant(call, 1000))
        .doc("The same for milliseconds."),
    Function::new("timestamp_micros", &[Int8], Timestamptz, |call| instant(call, 1))
        .doc("The same for microseconds."),
    Function::new("date_from_unix_date", &[Int8], Date, |call| {
        map_column(call, 0, calendar::checked_date, date_overflow)
    })
    .doc("The date that many days after 1970 began."),
    // Each of these takes the name of a period first.
    Function::new("__period_start", &[Text, Timestamp], Timestamp, |call| {
        map_named(call, Period::find, |period, time| period.start(time, 0), timestamp_overflow)
    }),
    Function::new("__last_day", &[Text, Timestamp], Date, |call| {
        map_named(call, Period::find, last_day, date_overflow)
    }),
    Function::new("__week_number", &[Text, Timestamp], Int4, |call| {
        map_named(call, Period::find, week_number, date_overflow)
    }),
    Function::new("__periods_crossed", &[Text, Timestamp, Timestamp], Int8, |call| {
        between(call, crossed)
    }),
    Function::new("__whole_periods", &[Text, Timestamptz, Timestamptz], Int8, |call| {
        between(call, whole)
    }),
];

/// A unit of time, as BigQuery names it.
#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    /// A day, or a shorter unit.
    Micros(i64),
    /// A week that starts so many days after Monday.
    Week(i64),
    Months(i64),
    IsoYear,
}

impl Period {
    /// The period that has this name in small letters, such as `month` or `week(monday)`.
    pub fn named(name: &str) -> Option<Self> {
        const DAYS: [&str; 7] =
            ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
        Some(match name {
            "microsecond" => Self::Micros(1),
            "millisecond" => Self::Micros(1000),
            "second" => Self::Micros(1_000_000),
            "minute" => Self::Micros(60_000_000),
            "hour" => Self::Micros(3_600_000_000),
            "day" => Self::Micros(DAY_MICROS),
            "week" => Self::Week(6),
            "isoweek" => Self::Week(0),
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            "isoyear" => Self::IsoYear,
            _ => {
                let day = name.strip_prefix("week(")?.strip_suffix(')')?;
                Self::Week(DAYS.iter().position(|known| *known == day)? as i64)
            }
        })
    }

    fn find(name: &str) -> Result<Self> {
        Self::named(name)
            .ok_or_else(|| Code::BadOption.error(format!("\"{name}\" is not a part of a date")))
    }

    /// Consecutive periods have consecutive numbers.
    fn number(self, time: i64) -> Option<i64> {
        let days = time.div_euclid(DAY_MICROS);
        (!is_infinite(time)).then(|| match self {
            Self::Micros(length) => time.div_euclid(length),
            Self::Week(first) => (days + 3 - first).div_euclid(7),
            Self::Months(months) => Civil::of(days).months().div_euclid(months),
            Self::IsoYear => calendar::iso_week(days).0,
        })
    }

    /// The start of the period that is so many `later` than the one that `time` is in.
    fn start(self, time: i64, later: i64) -> Option<i64> {
        let Some(number) = self.number(time).map(|number| number + later) else {
            return Some(time);
        };
        match self {
            Self::Micros(length) => number.checked_mul(length),
            Self::Week(first) => calendar::join(number * 7 - 3 + first, 0),
            Self::Months(months) => calendar::join(calendar::month_start(number * months), 0),
            Self::IsoYear => calendar::join(calendar::iso_year_start(number), 0),
        }
    }
}

fn count(call: &Arguments, unit: i64) -> Result<ArrayRef> {
    map_column(
        call,
        0,
        |time: i64| (!is_infinite(time)).then(|| time.div_euclid(unit)),
        timestamp_overflow,
    )
}

fn instant(call: &Arguments, unit: i64) -> Result<ArrayRef> {
    let instant = |count: i64| {
        calendar::checked_timestamp(count.checked_mul(unit).filter(|it| !is_infinite(*it))?)
    };
    map_column(call, 0, instant, timestamp_overflow)
}

fn last_day(period: Period, time: i64) -> Option<i32> {
    let next = period.start(time, 1)?;
    Some(viewmill_change::day_of(if is_infinite(next) { next } else { next - 1 }))
}

/// The days before a year's first whole week are its week 0.
fn week_number(week: Period, time: i64) -> Option<i32> {
    crossed(week, time, Period::Months(12).start(time, 0)?.checked_sub(1)?)
        .map(|weeks| weeks as i32)
}

fn crossed(period: Period, end: i64, start: i64) -> Option<i64> {
    period.number(end)?.checked_sub(period.number(start)?)
}

fn whole(period: Period, end: i64, start: i64) -> Option<i64> {
    let Period::Micros(length) = period else { unreachable!("the binder lets only these through") };
    Some(end.checked_sub(start).filter(|_| !is_infinite(end) && !is_infinite(start))? / length)
}

fn between(call: &Arguments, count: fn(Period, i64, i64) -> Option<i64>) -> Result<ArrayRef> {
    let period = Period::find(call.column::<&str>(0).get(0).unwrap_or_default())?;
    Arguments { values: &call.values[1..], ..*call }
        .map2(|end: i64, start: i64| count(period, end, start).ok_or_else(timestamp_overflow))
}
