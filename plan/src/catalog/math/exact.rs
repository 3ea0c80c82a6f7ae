//! The functions of integers and decimals whose results need no rounding.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};
use viewmill_change::types::MAX_DIGITS;
use viewmill_change::{Code, Result};

use crate::catalog::arguments::{Arguments, Input, Output};
use crate::catalog::arithmetic::out_of_range;
use crate::catalog::decimal::{self, Size};
use crate::catalog::function::Given;

/// An integer, or the digits of a decimal.
pub(super) trait Exact: for<'a> Input<'a> + Output + Into<i128> + TryFrom<i128> {}

impl Exact for i16 {}
impl Exact for i32 {}
impl Exact for i64 {}
impl Exact for i128 {}

fn narrow<T: Exact>(call: &Arguments, wide: i128) -> Result<T> {
    T::try_from(wide).map_err(|_| out_of_range(call.returns))
}

pub(super) fn abs<T: Exact>(call: &Arguments) -> Result<ArrayRef> {
    call.map1(|number: T| narrow::<T>(call, Into::<i128>::into(number).abs()))
}

pub(super) fn factorial(last: i64) -> Result<i128> {
    if last < 0 {
        return Err(Code::Overflow.error("a negative number has no factorial"));
    }
    let mut product = 1_i128;
    for factor in 2..=last {
        let next = product.checked_mul(factor.into()).filter(|&next| decimal::fits(next));
        product = next.ok_or_else(decimal::overflow)?;
    }
    Ok(product)
}

fn gcd<T: Copy + Default + PartialEq + std::ops::Rem<Output = T>>(mut a: T, mut b: T) -> T {
    while b != T::default() {
        (a, b) = (b, a % b);
    }
    a
}

/// Applies `function` to two integers without their signs.
fn map_magnitudes<T: Exact>(
    call: &Arguments,
    function: impl Fn(u64, u64) -> i128,
) -> Result<ArrayRef> {
    let magnitude = |number: T| Into::<i128>::into(number).unsigned_abs() as u64;
    call.map2(|a: T, b: T| narrow::<T>(call, function(magnitude(a), magnitude(b))))
}

pub(super) fn gcd_of_integers<T: Exact>(call: &Arguments) -> Result<ArrayRef> {
    map_magnitudes::<T>(call, |a, b| i128::from(gcd(a, b)))
}

pub(super) fn lcm_of_integers<T: Exact>(call: &Arguments) -> Result<ArrayRef> {
    map_magnitudes::<T>(call, |a, b| i128::from(a / gcd(a, b).max(1)) * i128::from(b))
}

/// The widest decimal with the greater of two arguments' scales.
pub(super) fn aligned_type(given: &[Given]) -> DataType {
    let scale = Size::of(&given[0].data_type).scale.max(Size::of(&given[1].data_type).scale);
    DataType::Decimal128(MAX_DIGITS, scale)
}

pub(super) fn gcd_of_decimals(call: &Arguments) -> Result<ArrayRef> {
    decimal::map_aligned(call, |a, b| Ok(gcd(a, b).wrapping_abs()))
}

pub(super) fn lcm_of_decimals(call: &Arguments) -> Result<ArrayRef> {
    decimal::map_aligned(call, |a, b| {
        let factor = a.checked_div(gcd(a, b)).unwrap_or(i256::ZERO);
        factor.checked_mul(b).map(i256::wrapping_abs).ok_or_else(decimal::overflow)
    })
}
