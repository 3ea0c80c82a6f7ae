//! Interval arithmetic as in PostgreSQL: a fraction of a month spills into days at 30 a month, and
//! a fraction of a day into time at 24 hours a day.

use arrow::datatypes::IntervalMonthDayNano;
use viewmill_change::{Code, DAY_MICROS, Error};

/// An interval in microseconds, if it has a fixed length.
pub fn micros(interval: IntervalMonthDayNano) -> Option<i64> {
    if interval.months != 0 {
        return None;
    }
    i64::from(interval.days).checked_mul(DAY_MICROS)?.checked_add(interval.nanoseconds / 1000)
}

/// Months, days and nanoseconds, with room for the sum of a column.
pub(crate) type Parts = [i128; 3];

pub(crate) fn parts(interval: IntervalMonthDayNano) -> Parts {
    [interval.months.into(), interval.days.into(), interval.nanoseconds.into()]
}

/// `parts / divisor` to the microsecond, if it fits.
pub(crate) fn divide([months, days, nanos]: Parts, divisor: i128) -> Option<IntervalMonthDayNano> {
    let span = Span {
        months: months.try_into().ok()?,
        days: days.try_into().ok()?,
        micros: (nanos / 1000).try_into().ok()?,
    };
    // A sum must be exact, which floats are not.
    if divisor == 1 {
        return span.interval();
    }
    span.scaled(|part| part / divisor as f64)?.interval()
}

pub(crate) fn overflow() -> Error {
    Code::TimeOverflow.error("an interval is out of range")
}

/// An interval while it is computed with. A few intervals can be added without overflow.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl Span {
    #[inline]
    pub fn of(interval: IntervalMonthDayNano) -> Self {
        Self {
            months: interval.months.into(),
            days: interval.days.into(),
            micros: interval.nanoseconds / 1000,
        }
    }

    /// The value of SQL's type, if it fits.
    #[inline]
    pub fn interval(self) -> Option<IntervalMonthDayNano> {
        Some(IntervalMonthDayNano::new(
            self.months.try_into().ok()?,
            self.days.try_into().ok()?,
            self.micros.checked_mul(1000)?,
        ))
    }

    #[inline]
    pub fn negated(self) -> Self {
        Self { months: -self.months, days: -self.days, micros: -self.micros }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            months: self.months + other.months,
            days: self.days + other.days,
            micros: self.micros + other.micros,
        }
    }

    /// Its length in microseconds, with months of 30 days.
    pub fn length(self) -> i128 {
        i128::from(self.months * 30 + self.days) * i128::from(DAY_MICROS) + i128::from(self.micros)
    }

    /// Applies `scale` to each part. What spills over is rounded to six places at each step, which
    /// keeps a third of a month at ten days, and gives PostgreSQL's last digits.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Option<Self> {
        let six_places = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let months = scale(self.months as f64);
        let days = scale(self.days as f64);
        let spilled_days = six_places(months.fract() * 30.0);
        let spilled_seconds =
            six_places((days.fract() + spilled_days - spilled_days.trunc()) * 86_400.0);
        let carried_days = (spilled_seconds / 86_400.0).trunc();
        let micros = scale(self.micros as f64) + (spilled_seconds - carried_days * 86_400.0) * 1e6;
        Some(Self {
            months: whole(months)?,
            days: whole(days.trunc() + spilled_days.trunc() + carried_days)?,
            micros: whole(micros.round_ties_even())?,
        })
    }
}

/// The whole part of a float, unless that is NaN or too large for an `i64`.
pub(super) fn whole(number: f64) -> Option<i64> {
    (number.abs() < i64::MAX as f64).then_some(number as i64)
}
