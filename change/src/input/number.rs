//! Integers, floats and decimals from text.

use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;

use super::scanner::{Scanner, trimmed};
use super::{Fault, Reading};

pub(super) fn integer<T: FromStr<Err = ParseIntError>>(text: &str) -> Reading<T> {
    trimmed(text).parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => Fault::Range,
        _ => Fault::Syntax,
    })
}

/// A number that would round to infinity or to zero is out of range. Every NaN becomes `nan`.
pub(super) fn float<T: FromStr + Into<f64> + Copy>(text: &str, nan: T) -> Reading<T> {
    let value: T = trimmed(text).parse().map_err(|_| Fault::Syntax)?;
    let wide: f64 = value.into();
    if wide.is_nan() {
        return Ok(nan);
    }
    if crate::is_out_of_range(text, wide) {
        return Err(Fault::Range);
    }
    Ok(value)
}

/// The number times `10^scale`, rounded half away from zero, if that has at most `precision` digits.
pub(crate) fn decimal(text: &str, precision: u8, scale: i8) -> Reading<i128> {
    let mut scanner = Scanner::new(trimmed(text));
    let is_negative = scanner.skip(b'-');
    if !is_negative {
        scanner.skip(b'+');
    }
    let whole = scanner.digits();
    let fraction = if scanner.skip(b'.') { scanner.digits() } else { "" };
    if whole.is_empty() && fraction.is_empty() {
        // The floats with no digits are NaN and the infinities, which a DECIMAL cannot hold.
        return Err(if trimmed(text).parse::<f64>().is_ok() {
            Fault::Range
        } else {
            Fault::Syntax
        });
    }
    let mut exponent = 0i32;
    if scanner.skip(b'e') || scanner.skip(b'E') {
        exponent = integer(scanner.take(|_| true))?;
    }
    if scanner.peek().is_some() {
        return Err(Fault::Syntax);
    }

    // This many digits are left of the point, once that has moved by the exponent and the scale.
    let mut wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut value = 0u128;
    for digit in whole.bytes().chain(fraction.bytes()) {
        if wanted <= 0 {
            value += u128::from(wanted == 0 && digit >= b'5');
            break;
        }
        if value >= 10u128.pow(37) {
            return Err(Fault::Range);
        }
        value = value * 10 + u128::from(digit - b'0');
        wanted -= 1;
    }
    if wanted > 0 && value > 0 {
        let zeros = u32::try_from(wanted).ok().and_then(|zeros| 10u128.checked_pow(zeros));
        value = zeros.and_then(|zeros| value.checked_mul(zeros)).ok_or(Fault::Range)?;
    }
    if value >= 10u128.pow(precision.into()) {
        return Err(Fault::Range);
    }
    Ok(if is_negative { -(value as i128) } else { value as i128 })
}
