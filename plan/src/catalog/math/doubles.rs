//! Roots, powers and logarithms of DOUBLEs, and the loops that apply any function of one.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use viewmill_change::{Code, Result};

use crate::catalog::arguments::Arguments;
use crate::catalog::arithmetic::{out_of_range, underflow};
use crate::catalog::decimal::division_by_zero;

pub(super) fn each_double(
    call: &Arguments,
    function: impl Fn(f64) -> Result<f64>,
) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let doubles = values.as_primitive::<Float64Type>();
    Ok(Arc::new(doubles.try_unary::<_, Float64Type, _>(|x| function(x).map(positive_nan))?))
}

pub(super) fn each_plain_double(
    call: &Arguments,
    function: impl Fn(f64) -> f64,
) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let doubles = values.as_primitive::<Float64Type>();
    Ok(Arc::new(doubles.unary::<_, Float64Type>(|x| positive_nan(function(x)))))
}

pub(super) fn positive_nan(x: f64) -> f64 {
    if x.is_nan() { f64::NAN } else { x }
}

/// Checks a result whose exact value is neither zero nor infinite.
pub(super) fn in_range(result: f64) -> Result<f64> {
    if result.is_infinite() {
        return Err(out_of_range(&DataType::Float64));
    }
    if result == 0.0 {
        return Err(underflow(&DataType::Float64));
    }
    Ok(result)
}

pub(super) fn sign(x: f64) -> f64 {
    if x == 0.0 || x.is_nan() { 0.0 } else { x.signum() }
}

pub(super) fn sqrt(x: f64) -> Result<f64> {
    if x < 0.0 {
        return Err(Code::BadPower.error("a negative number has no square root"));
    }
    Ok(x.sqrt())
}

pub(super) fn exp(x: f64) -> Result<f64> {
    if x.is_finite() { in_range(x.exp()) } else { Ok(x.exp()) }
}

pub(super) fn power(base: f64, exponent: f64) -> Result<f64> {
    if base == 0.0 && exponent < 0.0 {
        return Err(Code::BadPower.error("zero has no negative power"));
    }
    if base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0 {
        return Err(Code::BadPower.error("a negative number has only whole powers"));
    }
    let result = base.powf(exponent);
    if base != 0.0 && base.is_finite() && exponent.is_finite() {
        return in_range(result);
    }
    Ok(positive_nan(result))
}

fn above_zero(x: f64) -> Result<f64> {
    if x == 0.0 {
        return Err(Code::BadLogarithm.error("zero has no logarithm"));
    }
    if x < 0.0 {
        return Err(Code::BadLogarithm.error("a negative number has no logarithm"));
    }
    Ok(x)
}

pub(super) fn ln(x: f64) -> Result<f64> {
    Ok(above_zero(x)?.ln())
}

pub(super) fn log10(x: f64) -> Result<f64> {
    Ok(above_zero(x)?.log10())
}

pub(super) fn log(base: f64, x: f64) -> Result<f64> {
    if base.is_nan() || x.is_nan() {
        return Ok(f64::NAN);
    }
    let ratio = ln(x)? / ln(base)?;
    if base == 1.0 {
        return Err(division_by_zero());
    }
    // The ratio of two rounded logarithms can miss an exact power, as with 1000 to base 10.
    let whole = ratio.round();
    let result = if base.powf(whole) == x { whole } else { ratio };
    // Adding zero drops the sign of -0.
    Ok(positive_nan(result + 0.0))
}
