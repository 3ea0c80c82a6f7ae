//! Decimal arithmetic within 38 digits. Sums and most products are exact. Quotients, and products
//! too long to hold, are rounded half away from zero. A result past 38 digits is an error.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, i256};
use viewmill_change::types::MAX_DIGITS;
use viewmill_change::{Code, Error, Result};

use super::arguments::Arguments;

const QUOTIENT_SCALE: i8 = 16;
const PRODUCT_SCALE: i8 = 18;

/// Every power of ten that an `i128` holds.
const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// How many digits a decimal type has in all, and how many of them follow the point.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub precision: u8,
    pub scale: i8,
}

impl Size {
    /// The size of a decimal type, or the size that an integer type counts as.
    pub fn of(data_type: &DataType) -> Self {
        match *data_type {
            DataType::Decimal128(precision, scale) => Self { precision, scale },
            DataType::Int16 => Self { precision: 5, scale: 0 },
            DataType::Int32 => Self { precision: 10, scale: 0 },
            _ => Self { precision: 19, scale: 0 },
        }
    }

    /// The size with `whole_digits` before the point, or as many as there is room for.
    pub fn new(whole_digits: i64, scale: i8) -> Self {
        let precision = (whole_digits + i64::from(scale)).clamp(1, MAX_DIGITS.into());
        Self { precision: precision as u8, scale }
    }

    /// The number of digits before the point.
    pub fn whole_digits(self) -> i64 {
        i64::from(self.precision) - i64::from(self.scale)
    }

    pub fn data_type(self) -> DataType {
        DataType::Decimal128(self.precision, self.scale)
    }
}

pub(super) fn sum_type(a: Size, b: Size) -> DataType {
    Size::new(a.whole_digits().max(b.whole_digits()) + 1, a.scale.max(b.scale)).data_type()
}

pub(super) fn is_product_exact(a: Size, b: Size) -> bool {
    a.scale + b.scale <= PRODUCT_SCALE || a.precision + b.precision <= MAX_DIGITS
}

pub(super) fn product_type(a: Size, b: Size) -> DataType {
    if is_product_exact(a, b) {
        return Size::new(a.whole_digits() + b.whole_digits() + 1, a.scale + b.scale).data_type();
    }
    DataType::Decimal128(MAX_DIGITS, a.scale.max(b.scale).max(PRODUCT_SCALE))
}

/// The type of a quotient or mean, given the scale of what is divided.
pub fn quotient_type(scale: i8) -> DataType {
    DataType::Decimal128(MAX_DIGITS, scale.max(QUOTIENT_SCALE))
}

pub(super) fn overflow() -> Error {
    Code::Overflow.error(format!("overflow: a DECIMAL result has over {MAX_DIGITS} digits"))
}

pub(super) fn division_by_zero() -> Error {
    Code::DivisionByZero.error("division by zero")
}

/// Whether a decimal can hold these digits.
pub(super) fn fits(digits: i128) -> bool {
    digits.unsigned_abs() < POWERS_OF_TEN[MAX_DIGITS as usize].unsigned_abs()
}

pub(crate) fn within_digits(value: i256) -> Option<i128> {
    value.to_i128().filter(|&digits| fits(digits))
}

/// None if the exponent is negative or over 38.
pub(super) fn power_of_ten(exponent: i64) -> Option<i128> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

/// `digits * 10^shift`. A negative shift counts as none.
pub(super) fn shifted(digits: i128, shift: i8) -> Option<i256> {
    let factor = match power_of_ten(shift.max(0).into()) {
        Some(factor) => i256::from_i128(factor),
        None => i256::from_i128(10).checked_pow(shift as u32)?,
    };
    i256::from_i128(digits).checked_mul(factor)
}

fn rounded(numerator: i256, denominator: i256) -> Option<i128> {
    let half = denominator.wrapping_abs() >> 1;
    let away = if numerator.is_negative() {
        numerator.checked_sub(half)
    } else {
        numerator.checked_add(half)
    };
    within_digits(away?.checked_div(denominator)?)
}

/// `a * 10^shift / b`, rounded.
pub(crate) fn divide(a: i128, b: i128, shift: i8) -> Option<i128> {
    let narrow = || {
        let scaled = a.checked_mul(power_of_ten(shift.max(0).into())?)?;
        let half = (b.unsigned_abs() / 2) as i128;
        scaled.checked_add(if scaled < 0 { -half } else { half })?.checked_div(b)
    };
    match narrow() {
        Some(digits) => fits(digits).then_some(digits),
        None => rounded(shifted(a, shift)?, i256::from_i128(b)),
    }
}

/// The results of an exact operation, unless one has too many digits.
pub(super) fn checked(results: ArrayRef) -> Result<ArrayRef> {
    let decimals = results.as_primitive::<Decimal128Type>();
    // A type of fewer digits was made wide enough for any result.
    if decimals.precision() == MAX_DIGITS {
        for (row, &digits) in decimals.values().iter().enumerate() {
            if !fits(digits) && decimals.is_valid(row) {
                return Err(overflow());
            }
        }
    }
    Ok(results)
}

/// The scale of argument `at`.
pub(super) fn scale_of(call: &Arguments, at: usize) -> i8 {
    Size::of(call.values[at].data_type()).scale
}

pub(super) fn rounded_product(call: &Arguments) -> Result<ArrayRef> {
    let dropped = scale_of(call, 0) + scale_of(call, 1) - Size::of(call.returns).scale;
    let unit = shifted(1, dropped).ok_or_else(overflow)?;
    call.map2(|a: i128, b: i128| {
        let product = i256::from_i128(a).checked_mul(i256::from_i128(b));
        product.and_then(|product| rounded(product, unit)).ok_or_else(overflow)
    })
}

pub(super) fn quotient(call: &Arguments) -> Result<ArrayRef> {
    let shift = Size::of(call.returns).scale - scale_of(call, 0) + scale_of(call, 1);
    call.map2(|a: i128, b: i128| {
        if b == 0 {
            return Err(division_by_zero());
        }
        divide(a, b, shift).ok_or_else(overflow)
    })
}

pub(super) fn remainder(call: &Arguments) -> Result<ArrayRef> {
    map_aligned(call, |a, b| a.checked_rem(b).ok_or_else(division_by_zero))
}

pub(super) fn whole_quotient(call: &Arguments) -> Result<ArrayRef> {
    map_aligned(call, |a, b| a.checked_div(b).ok_or_else(division_by_zero))
}

/// Applies `function` to the digits of two decimals, both at the greater of their scales.
pub(super) fn map_aligned(
    call: &Arguments,
    function: impl Fn(i256, i256) -> Result<i256>,
) -> Result<ArrayRef> {
    let difference = scale_of(call, 1) - scale_of(call, 0);
    call.map2(|a: i128, b: i128| {
        let a = shifted(a, difference).ok_or_else(overflow)?;
        let b = shifted(b, -difference).ok_or_else(overflow)?;
        within_digits(function(a, b)?).ok_or_else(overflow)
    })
}
