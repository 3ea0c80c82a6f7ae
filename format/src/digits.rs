//! Whether a type keeps a number just as it is written.

use arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use viewmill_change::{Code, Error};

/// A number in its plain spelling, such as `-12.50` or `1.5e-3`, taken apart.
pub(crate) struct Digits<'a> {
    text: &'a str,
    whole: &'a str,
    pub fraction: &'a str,
    exponent: i64,
}

/// Whether `text` is a code such as `007`, or a telephone number, of which a number would lose a part.
#[inline]
pub(crate) fn is_code(text: &str) -> bool {
    match text.as_bytes() {
        [b'0', b'0'..=b'9', ..] | [b'-' | b'+', b'0', b'0'..=b'9', ..] => true,
        [b'+', digits @ ..] => digits.len() > 7 && digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// For a number with a point, whether that could be one between thousands, as in `12.500`.
pub(crate) fn may_part_thousands(text: &str) -> Option<bool> {
    let (whole, fraction) = text.trim_start_matches('-').split_once('.')?;
    text.parse::<f64>().ok()?;
    Some(fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0'))
}

pub(crate) fn doubtful_point(column: &str, number: &str) -> Error {
    Code::BadText
        .error(format!("column \"{column}\": the point in {number} may part thousands"))
        .with_hint("set decimal_comma to true or false")
}

/// Whether `to` would drop some of the digits of a number that it can otherwise take.
#[inline]
pub(crate) fn loses_digits(text: &str, to: &DataType) -> bool {
    match to {
        DataType::Float64 if text.len() <= f64::DIGITS as usize => false,
        DataType::Float64 => Digits::of(text).is_some_and(|digits| !digits.fit_a_double()),
        DataType::Float32 => Digits::of(text).is_some_and(|digits| !digits.fit_a_real()),
        DataType::Decimal128(_, scale) => {
            Digits::of(text).is_some_and(|digits| digits.needed_places() > i64::from(*scale))
        }
        _ => false,
    }
}

impl<'a> Digits<'a> {
    /// None for `NaN` and the infinities.
    pub fn of(text: &'a str) -> Option<Self> {
        let split = |text: &'a str| {
            text.split_at(
                text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()),
            )
        };
        let (whole, rest) = split(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split);
        let exponent = match rest {
            "" => 0,
            _ => rest.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        };
        Some(Self { text, whole, fraction, exponent })
    }

    /// How many digits come before the point.
    pub fn whole_digits(&self) -> i64 {
        (self.whole.trim_start_matches('0').len() as i64 + self.exponent).max(0)
    }

    /// How many digits are written after the point.
    pub fn places(&self) -> i64 {
        (self.fraction.len() as i64 - self.exponent).max(0)
    }

    fn needed_places(&self) -> i64 {
        let zeros = self.all().rev().take_while(|digit| *digit == b'0').count();
        (self.fraction.len() as i64 - self.exponent - zeros as i64).max(0)
    }

    fn all(&self) -> impl DoubleEndedIterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    fn significant(&self) -> String {
        [self.whole, self.fraction].concat().trim_matches('0').into()
    }

    /// Whether a float's `shortest` spelling, or its `value` to as many digits, has these digits.
    fn are_spelt_by(&self, shortest: impl std::fmt::LowerExp, value: f64) -> bool {
        let own = self.significant();
        let is_same = |text: String| Digits::of(&text).is_some_and(|it| it.significant() == own);
        is_same(format!("{shortest:e}"))
            || is_same(format!("{value:.*e}", own.len().clamp(1, 100) - 1))
    }

    /// Whether `value` rounds to these digits. It is a quick answer for most of what programs print.
    fn are_plainly(&self, value: f64) -> Option<bool> {
        let digits = self.all().try_fold(0_u64, |sum, digit| {
            sum.checked_mul(10)?.checked_add((digit - b'0').into())
        })?;
        // The value is `mantissa / 2^shift`.
        let bits = value.abs().to_bits();
        let mantissa = u128::from(bits & ((1 << 52) - 1) | 1 << 52);
        let shift = 1075_u64.checked_sub(bits >> 52).filter(|shift| (1..128).contains(shift))?;
        let places = u32::try_from(self.fraction.len() as i64 - self.exponent).ok()?;
        let scaled = mantissa.checked_mul(10_u128.checked_pow(places)?)?;
        Some(scaled.checked_add(1 << (shift - 1))? >> shift == u128::from(digits))
    }

    pub fn fit_a_double(&self) -> bool {
        let Ok(value) = self.text.parse::<f64>() else { return false };
        self.are_plainly(value) == Some(true) || self.are_spelt_by(value, value)
    }

    fn fit_a_real(&self) -> bool {
        self.text.parse::<f32>().is_ok_and(|value| self.are_spelt_by(value, value.into()))
    }
}

/// The digits of a text such as `-12.50`, and how many of them follow the point.
#[inline]
pub(crate) fn short_decimal(text: &str) -> Option<(i128, i64)> {
    const MAX_BYTES: usize = 18;
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if whole.is_empty() || text.len() > MAX_BYTES {
        return None;
    }
    let mut digits = 0_i64;
    for digit in whole.bytes().chain(fraction.bytes()) {
        if !digit.is_ascii_digit() {
            return None;
        }
        digits = digits * 10 + i64::from(digit - b'0');
    }
    Some((i128::from(sign * digits), fraction.len() as i64))
}

/// What a `DECIMAL` stores for `digits` of which so many `places` follow the point, if it needs no rounding.
#[inline]
pub(crate) fn scaled(digits: i128, places: i64, precision: u8, scale: i8) -> Option<i128> {
    let zeros = u32::try_from(i64::from(scale).checked_sub(places)?).ok()?;
    let digits = digits.checked_mul(10_i128.checked_pow(zeros)?)?;
    Decimal128Type::is_valid_decimal_precision(digits, precision).then_some(digits)
}
