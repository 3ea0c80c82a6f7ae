//! Floats that do not fail, and subscripts that do.

use arrow::array::{Array as _, ArrayRef};
use viewmill_change::{Code, Result};

use crate::catalog::function::{Function, Kind::*};
use crate::catalog::{Arguments, named};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("ieee_divide", &[Float8, Float8], Float8, |call| call.map2(divide))
        .never_fails()
        .doc("The quotient, which is infinite or NaN where the divisor is zero."),
    Function::new("is_nan", &[Float8], Bool, |call| call.map1(|x: f64| Ok(x.is_nan())))
        .never_fails()
        .doc("Whether the number is NaN."),
    Function::new("is_inf", &[Float8], Bool, |call| call.map1(|x: f64| Ok(x.is_infinite())))
        .never_fails()
        .doc("Whether it is infinite."),
    // `(array, index, first)`: the element at an index that is counted from `first`, which must be there.
    Function::new("__element", &[Array, Int8, Int8], Element, element),
];

fn divide(dividend: f64, divisor: f64) -> Result<f64> {
    let quotient = dividend / divisor;
    Ok(if quotient.is_nan() { f64::NAN } else { quotient })
}

/// An index as a position, which is counted from 1.
fn position(array: ArrayRef, index: i64, first: i64) -> Result<i64> {
    if (first..first + array.len() as i64).contains(&index) {
        return Ok(index - first + 1);
    }
    let word = if first == 0 { "OFFSET" } else { "ORDINAL" };
    let message = format!("{word}({index}) is outside an array of {} elements", array.len());
    Err(Code::BadSubscript.error(message).with_hint(format!("SAFE_{word} gives NULL there")))
}

fn element(call: &Arguments) -> Result<ArrayRef> {
    let positions = Arguments { returns: call.values[1].data_type(), ..*call }.map3(position)?;
    let values = [call.values[0].clone(), positions];
    (named("__subscript")[0].kernel)(&Arguments { values: &values, ..*call })
}
