//! Decimal arithmetic within 38 digits. Sums and most products are exact. Quotients, and products
//! too long to hold, are rounded half away from zero. A result past 38 digits is an error.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal128Type, i256};
use arrow::error::ArrowError;
use viewmill_change::types::MAX_DIGITS;
use viewmill_change::{Code, Result};

use super::Arithmetic;

const QUOTIENT_SCALE: i8 = 16;
const PRODUCT_SCALE: i8 = 18;

/// The type of a quotient or mean, given the scale of what is divided.
pub fn quotient_type(scale: i8) -> DataType {
    DataType::Decimal128(MAX_DIGITS, scale.max(QUOTIENT_SCALE))
}

pub(crate) fn within_digits(value: i256) -> Option<i128> {
    value.to_i128().filter(|value| value.unsigned_abs() < 10u128.pow(MAX_DIGITS.into()))
}

fn power_of_ten(exponent: i8) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.max(0) as u32)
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
    rounded(i256::from_i128(a).checked_mul(power_of_ten(shift)?)?, i256::from_i128(b))
}

pub(super) fn apply(op: Arithmetic, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef> {
    let (a, b) = (left.as_primitive::<Decimal128Type>(), right.as_primitive::<Decimal128Type>());
    let overflow =
        || Code::Overflow.error(format!("overflow: a DECIMAL result has over {MAX_DIGITS} digits"));
    let each = |data_type: DataType, kernel: &dyn Fn(i128, i128) -> Option<i128>| {
        let checked = |a, b| match kernel(a, b) {
            None if b == 0 => Err(ArrowError::DivideByZero),
            result => result.ok_or(ArrowError::ArithmeticOverflow(String::new())),
        };
        let results = try_binary::<_, _, _, Decimal128Type>(a, b, checked);
        results.map(|results| Arc::new(results.with_data_type(data_type)) as ArrayRef)
    };
    let (scale, wide) = (a.scale().max(b.scale()), i256::from_i128);
    let aligned = |x: i128, y: i128| {
        let x = wide(x).checked_mul(power_of_ten(scale - a.scale())?)?;
        Some((x, wide(y).checked_mul(power_of_ten(scale - b.scale())?)?))
    };
    let product_scale = a.scale() + b.scale();
    let product_fits =
        product_scale <= PRODUCT_SCALE || a.precision() + b.precision() <= MAX_DIGITS;
    let results = match op {
        Arithmetic::Add => numeric::add(left, right),
        Arithmetic::Subtract => numeric::sub(left, right),
        Arithmetic::Multiply if product_fits => numeric::mul(left, right),
        Arithmetic::Multiply => {
            let scale = scale.max(PRODUCT_SCALE);
            each(DataType::Decimal128(MAX_DIGITS, scale), &|x, y| {
                rounded(wide(x).checked_mul(wide(y))?, power_of_ten(product_scale - scale)?)
            })
        }
        Arithmetic::Modulo => each(DataType::Decimal128(MAX_DIGITS, scale), &|x, y| {
            aligned(x, y).and_then(|(x, y)| within_digits(x.checked_rem(y)?))
        }),
        Arithmetic::Div => each(DataType::Decimal128(MAX_DIGITS, 0), &|x, y| {
            aligned(x, y).and_then(|(x, y)| within_digits(x.checked_div(y)?))
        }),
        _ => {
            let shift = a.scale().max(QUOTIENT_SCALE) - a.scale() + b.scale();
            each(quotient_type(a.scale()), &|x, y| divide(x, y, shift))
        }
    };
    let results = results.map_err(|error| match error {
        ArrowError::ArithmeticOverflow(_) => overflow(),
        other => other.into(),
    })?;
    let digits = results.as_primitive::<Decimal128Type>();
    digits.validate_decimal_precision(digits.precision()).map_err(|_| overflow())?;
    Ok(results)
}
