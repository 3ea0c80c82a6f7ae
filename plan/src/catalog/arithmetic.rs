//! The operators on numbers: `/` never truncates, and overflow and a zero divisor are errors.
//! Stored plans call these by name, so the result types must never change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::nullif;
use arrow::datatypes::DataType::{self, Decimal128, Float32, Float64, Int16, Int32, Int64};
use arrow::datatypes::{Float32Type, Float64Type};
use arrow::error::ArrowError;
use datafusion_common::ScalarValue;
use viewmill_change::{Code, Error, Result, as_key, convert, one_nan, types};

use super::arguments::Arguments;
use super::decimal;
use super::function::{Function, Given, Typing};
use super::typing::literal_type;
use crate::from_datafusion;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[("Arithmetic", FUNCTIONS)];

/// The entry for an operator on two numbers.
macro_rules! operator {
    ($name:literal, $operator:expr) => {
        Function::ruled(
            $name,
            ("number, number", "number"),
            |given| $operator.typing(given),
            |call| $operator.apply(call),
        )
    };
}

/// The entry for an operator on the bits of two integers of one type.
macro_rules! bitwise {
    ($name:literal, $operator:tt) => {
        Function::ruled($name, ("integer, integer", "integer"), bits_typing, |call| {
            match call.returns {
                Int16 => call.map2(|a: i16, b: i16| Ok(a $operator b)),
                Int32 => call.map2(|a: i32, b: i32| Ok(a $operator b)),
                _ => call.map2(|a: i64, b: i64| Ok(a $operator b)),
            }
        })
        .never_fails()
    };
}

/// The entry for a shift. Its distance is taken modulo 64 for a BIGINT, and modulo 32 otherwise.
macro_rules! shift {
    ($name:literal, $shift:ident) => {
        Function::ruled($name, ("integer, integer", "integer"), shift_typing, |call| {
            match call.returns {
                Int16 => call.map2(|a: i16, by: i64| Ok(i32::from(a).$shift(by as u32) as i16)),
                Int32 => call.map2(|a: i32, by: i64| Ok(a.$shift(by as u32))),
                _ => call.map2(|a: i64, by: i64| Ok(a.$shift(by as u32))),
            }
        })
        .never_fails()
    };
}

static FUNCTIONS: &[Function] = &[
    operator!("__add", Operator::Add),
    operator!("__subtract", Operator::Subtract),
    operator!("__multiply", Operator::Multiply),
    operator!("__divide", Operator::Divide),
    operator!("mod", Operator::Modulo)
        .doc("The remainder of a division, with the sign of the dividend; also written `a % b`."),
    operator!("div", Operator::Div).doc("The quotient without its fraction."),
    Function::ruled(
        "safe_divide",
        ("number, number", "number"),
        |given| Operator::Divide.typing(given),
        safe_divide,
    )
    .doc("The same as `a / b`, but NULL where the divisor is zero."),
    Function::ruled("__negate", ("number", "number"), negate_typing, negate),
    shift!("__shift_left", wrapping_shl),
    shift!("__shift_right", wrapping_shr),
    bitwise!("__bit_and", &),
    bitwise!("__bit_or", |),
    bitwise!("__bit_xor", ^),
    Function::ruled("__bit_not", ("integer", "integer"), bit_not_typing, bit_not).never_fails(),
];

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    /// The division that drops the fraction.
    Div,
}

impl Operator {
    fn typing(self, given: &[Given]) -> Option<Typing> {
        let (left, right) = operand_types(given)?;
        let common = match (&left, &right) {
            (Float32, Float32) => Float32,
            _ if left.is_floating() || right.is_floating() => Float64,
            _ if left.is_decimal() || right.is_decimal() => {
                return Some(self.decimal_typing(&left, &right));
            }
            _ if self == Self::Divide => Float64,
            _ => wider(left, right),
        };
        Some(Typing { takes: vec![common.clone(), common.clone()], returns: common })
    }

    fn decimal_typing(self, left: &DataType, right: &DataType) -> Typing {
        let a = decimal::Size::of(left);
        let b = decimal::Size::of(right);
        let returns = match self {
            Self::Add | Self::Subtract => decimal::sum_type(a, b),
            Self::Multiply => decimal::product_type(a, b),
            Self::Divide => decimal::quotient_type(a.scale),
            Self::Modulo => Decimal128(types::MAX_DIGITS, a.scale.max(b.scale)),
            Self::Div => Decimal128(types::MAX_DIGITS, 0),
        };
        Typing { takes: vec![a.data_type(), b.data_type()], returns }
    }

    fn apply(self, call: &Arguments) -> Result<ArrayRef> {
        match call.returns {
            Float64 => self.on_doubles(call),
            Float32 => self.on_reals(call),
            Decimal128(..) => self.on_decimals(call),
            _ => self.by_arrow(call),
        }
    }

    fn by_arrow(self, call: &Arguments) -> Result<ArrayRef> {
        let left = Operand(&call.values[0]);
        let right = Operand(&call.values[1]);
        let results = match self {
            Self::Add => numeric::add(&left, &right),
            Self::Subtract => numeric::sub(&left, &right),
            Self::Multiply => numeric::mul(&left, &right),
            Self::Modulo => numeric::rem(&left, &right),
            Self::Divide | Self::Div => numeric::div(&left, &right),
        };
        results.map_err(|error| match error {
            ArrowError::DivideByZero => decimal::division_by_zero(),
            _ => out_of_range(call.returns),
        })
    }

    fn on_decimals(self, call: &Arguments) -> Result<ArrayRef> {
        let a = decimal::Size::of(call.values[0].data_type());
        let b = decimal::Size::of(call.values[1].data_type());
        match self {
            Self::Multiply if !decimal::is_product_exact(a, b) => decimal::rounded_product(call),
            Self::Add | Self::Subtract | Self::Multiply => decimal::checked(self.by_arrow(call)?),
            Self::Divide => decimal::quotient(call),
            Self::Modulo => decimal::remainder(call),
            Self::Div => decimal::whole_quotient(call),
        }
    }

    /// Computes the whole batch unchecked, and then looks again at the results that can hide a fault.
    fn on_doubles(self, call: &Arguments) -> Result<ArrayRef> {
        let results = self.by_arrow(call)?;
        let doubles = results.as_primitive::<Float64Type>();
        let left = call.column::<f64>(0);
        let right = call.column::<f64>(1);
        let mut has_nan = false;
        for (row, &result) in doubles.values().iter().enumerate() {
            if result.is_normal() {
                continue;
            }
            if let (Some(a), Some(b)) = (left.get(row), right.get(row)) {
                self.check_double(a, b, result)?;
                has_nan |= result.is_nan();
            }
        }
        let results: ArrayRef = match self {
            Self::Div => Arc::new(doubles.unary::<_, Float64Type>(f64::trunc)),
            _ => results,
        };
        Ok(if has_nan { one_nan(&results) } else { results })
    }

    fn check_double(self, a: f64, b: f64, result: f64) -> Result<()> {
        let divides = matches!(self, Self::Divide | Self::Modulo | Self::Div);
        if divides && b == 0.0 && !a.is_nan() {
            return Err(decimal::division_by_zero());
        }
        if !a.is_finite() || !b.is_finite() {
            return Ok(());
        }
        if result.is_infinite() {
            return Err(out_of_range(&Float64));
        }
        if matches!(self, Self::Multiply | Self::Divide) && result == 0.0 && a != 0.0 && b != 0.0 {
            return Err(underflow(&Float64));
        }
        Ok(())
    }

    /// A DOUBLE has over twice the digits of a REAL, so rounding twice gives the nearest REAL.
    fn on_reals(self, call: &Arguments) -> Result<ArrayRef> {
        let values = [convert(&call.values[0], &Float64)?, convert(&call.values[1], &Float64)?];
        let wide = Arguments { values: &values, returns: &Float64, ..*call };
        let doubles = self.on_doubles(&wide)?;
        Ok(Arc::new(doubles.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?))
    }
}

/// An argument for Arrow's kernels, which read a constant in place.
struct Operand<'a>(&'a ArrayRef);

impl Datum for Operand<'_> {
    fn get(&self) -> (&dyn Array, bool) {
        (self.0.as_ref(), self.0.len() == 1)
    }
}

/// The error for a result that is too great for its type.
pub(super) fn out_of_range(data_type: &DataType) -> Error {
    if data_type.is_decimal() {
        return decimal::overflow();
    }
    Code::Overflow
        .error(format!("overflow: the result is out of range for {}", types::name(data_type)))
}

/// The error for a result that is not zero, but too near it for its type.
pub(super) fn underflow(data_type: &DataType) -> Error {
    let name = types::name(data_type);
    Code::Overflow.error(format!("underflow: the result is too near zero for {name}"))
}

fn narrow(double: f64) -> Result<f32> {
    let real = double as f32;
    if real.is_infinite() && double.is_finite() {
        return Err(out_of_range(&Float32));
    }
    if real == 0.0 && double != 0.0 {
        return Err(underflow(&Float32));
    }
    Ok(if real.is_nan() { f32::NAN } else { real })
}

/// The types of two operands, if both are numbers.
fn operand_types(given: &[Given]) -> Option<(DataType, DataType)> {
    let [left, right] = given else {
        return None;
    };
    Some((number_type(left, &right.data_type)?, number_type(right, &left.data_type)?))
}

/// The type of an operand, if it is a number. One with no type takes it from the `other` operand.
fn number_type(operand: &Given, other: &DataType) -> Option<DataType> {
    let data_type = match (&operand.data_type, other) {
        (DataType::Null, DataType::Null) => Int64,
        (DataType::Null, _) => literal_type(operand, &types::canonical(other)),
        (known, _) => types::canonical(known),
    };
    data_type.is_numeric().then_some(data_type)
}

fn wider(left: DataType, right: DataType) -> DataType {
    if left.primitive_width() > right.primitive_width() { left } else { right }
}

fn safe_divide(call: &Arguments) -> Result<ArrayRef> {
    let divisors = &call.values[1];
    let zero = ScalarValue::new_zero(divisors.data_type()).and_then(|zero| zero.to_scalar());
    let is_zero = cmp::eq(&as_key(divisors), &zero.map_err(from_datafusion)?)?;
    let values = [call.values[0].clone(), nullif(divisors, &is_zero)?];
    Operator::Divide.apply(&Arguments { values: &values, ..*call })
}

fn negate_typing(given: &[Given]) -> Option<Typing> {
    let [only] = given else {
        return None;
    };
    let returns = number_type(only, &DataType::Null)?;
    Some(Typing { takes: vec![returns.clone()], returns })
}

fn negate(call: &Arguments) -> Result<ArrayRef> {
    let negated = numeric::neg(&call.values[0]).map_err(|_| out_of_range(call.returns))?;
    Ok(one_nan(&negated))
}

fn bits_typing(given: &[Given]) -> Option<Typing> {
    let (left, right) = operand_types(given)?;
    if !left.is_integer() || !right.is_integer() {
        return None;
    }
    let common = wider(left, right);
    Some(Typing { takes: vec![common.clone(), common.clone()], returns: common })
}

fn shift_typing(given: &[Given]) -> Option<Typing> {
    let (left, right) = operand_types(given)?;
    if !left.is_integer() || !right.is_integer() {
        return None;
    }
    Some(Typing { takes: vec![left.clone(), Int64], returns: left })
}

fn bit_not_typing(given: &[Given]) -> Option<Typing> {
    negate_typing(given).filter(|typing| typing.returns.is_integer())
}

fn bit_not(call: &Arguments) -> Result<ArrayRef> {
    match call.returns {
        Int16 => call.map1(|bits: i16| Ok(!bits)),
        Int32 => call.map1(|bits: i32| Ok(!bits)),
        _ => call.map1(|bits: i64| Ok(!bits)),
    }
}
