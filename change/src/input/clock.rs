//! The `04:05:06.7` that is part of a time, a timestamp or an interval.

use super::scanner::Scanner;
use super::{Fault, Reading};
use crate::calendar::{HOUR_MICROS, MINUTE_MICROS, SECOND_MICROS};

#[derive(Clone, Copy, Default)]
pub(super) struct Clock {
    pub hours: i64,
    /// The minutes, the seconds and their fraction.
    pub rest_micros: i64,
}

impl Clock {
    /// Reads two or three numbers with colons between them. Two are hours and minutes, unless they
    /// have a fraction or `pair_has_seconds` is set.
    pub fn read(scanner: &mut Scanner, pair_has_seconds: bool) -> Reading<Clock> {
        let first = count(scanner.digits())?;
        scanner.skip(b':');
        let second = count(scanner.digits())?;
        let mut third = None;
        if scanner.skip(b':') {
            third = Some(count(scanner.digits())?);
        }
        let fraction = scanner.fraction();
        if matches!(scanner.peek(), Some(b':' | b'.')) {
            return Err(Fault::Syntax);
        }
        match third {
            Some(third) => Clock::new(first, second, third, fraction),
            None if pair_has_seconds || !fraction.is_empty() => {
                Clock::new(0, first, second, fraction)
            }
            None => Clock::new(first, second, 0, ""),
        }
    }

    /// Reads the digits of `0405` or `040506`.
    pub fn compact(digits: &str, fraction: &str) -> Reading<Clock> {
        if digits.len() != 4 && digits.len() != 6 {
            return Err(Fault::Syntax);
        }
        Clock::new(count(&digits[..2])?, count(&digits[2..4])?, count(&digits[4..])?, fraction)
    }

    /// A 60th second, which is how a leap second is written, runs over into the next minute.
    fn new(hours: i64, minutes: i64, seconds: i64, fraction: &str) -> Reading<Clock> {
        if minutes > 59 || seconds > 60 {
            return Err(Fault::Field);
        }
        let fraction_micros = (fraction_value(fraction) * 1e6).round_ties_even() as i64;
        let rest_micros = minutes * MINUTE_MICROS + seconds * SECOND_MICROS + fraction_micros;
        Ok(Clock { hours, rest_micros })
    }

    pub fn micros(self) -> Reading<i64> {
        let micros = self.hours.checked_mul(HOUR_MICROS).ok_or(Fault::Field)?;
        micros.checked_add(self.rest_micros).ok_or(Fault::Field)
    }
}

/// The number that some digits spell. No digits are zero.
pub(super) fn count(digits: &str) -> Reading<i64> {
    if digits.is_empty() { Ok(0) } else { digits.parse().map_err(|_| Fault::Field) }
}

/// The number that a point and some digits spell. No digits are zero.
pub(super) fn fraction_value(fraction: &str) -> f64 {
    if fraction.len() < 2 { 0.0 } else { fraction.parse().unwrap_or_default() }
}
