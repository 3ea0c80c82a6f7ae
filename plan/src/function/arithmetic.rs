//! Arithmetic in the dialect: nothing wraps, `/` never truncates, and a zero divisor is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, new_empty_array};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{nullif, try_binary};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::error::ArrowError;
use datafusion_common::ScalarValue;
use datafusion_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDFImpl, Signature,
};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{BinaryExpr, Column};
use viewmill_change::{Code, Result, as_key, convert, one_nan, types};

use super::{decimal, interval};
use crate::{from_datafusion, to_datafusion};

/// An arithmetic operator, or a function that is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Negate,
    ShiftLeft,
    ShiftRight,
    /// `DIV(a, b)`, which truncates.
    Div,
    /// `SAFE_DIVIDE(a, b)`, which is NULL where `b` is zero.
    SafeDivide,
}

use Arithmetic::*;

impl Arithmetic {
    pub(super) const ALL: [Self; 10] =
        [Add, Subtract, Multiply, Divide, Modulo, Negate, ShiftLeft, ShiftRight, Div, SafeDivide];

    fn symbol(self) -> &'static str {
        match self {
            Add => "+",
            Subtract | Negate => "-",
            Multiply => "*",
            Divide => "/",
            Modulo => "%",
            ShiftLeft => "<<",
            ShiftRight => ">>",
            Div => "DIV",
            SafeDivide => "SAFE_DIVIDE",
        }
    }

    /// The types that the operands are converted to, if the operator takes them.
    fn operands(self, given: &[DataType]) -> Option<Vec<DataType>> {
        use DataType::*;
        use types::INTERVAL;
        let known = |t: &DataType| (!t.is_null()).then(|| types::canonical(t));
        let (left, right) = match given {
            [only] if self == Negate => {
                let only = known(only).unwrap_or(Int64);
                return (only.is_numeric() || only == INTERVAL).then(|| vec![only]);
            }
            [left, right] if self != Negate => match (known(left), known(right)) {
                (Some(left), Some(right)) => (left, right),
                (Some(one), None) | (None, Some(one)) => (one.clone(), one),
                (None, None) => (Int64, Int64),
            },
            _ => return None,
        };
        let digits = |t: &DataType| match t {
            Int16 => Decimal128(5, 0),
            Int32 => Decimal128(10, 0),
            Int64 => Decimal128(19, 0),
            decimal => decimal.clone(),
        };
        let instant = |t: &DataType| if *t == Date32 { types::TIMESTAMP } else { t.clone() };
        let both = |t: DataType| [t.clone(), t];
        let operands = match (self, &left, &right) {
            (ShiftLeft | ShiftRight, l, r) => {
                (l.is_integer() && r.is_integer()).then(|| both(Int64))?
            }
            (_, l, r) if l.is_numeric() && r.is_numeric() => match (l, r) {
                (Float32, Float32) => both(Float32),
                _ if l.is_floating() || r.is_floating() => both(Float64),
                _ if l.is_decimal() || r.is_decimal() => [digits(l), digits(r)],
                _ if matches!(self, Divide | SafeDivide) => both(Float64),
                _ => both(if l.primitive_width() > r.primitive_width() { left } else { right }),
            },
            (Add | Subtract, Date32, r) if r.is_integer() => [Date32, Int64],
            (Add, l, Date32) if l.is_integer() => [Int64, Date32],
            (Subtract, Date32, Date32) => both(Date32),
            (Subtract, Date32 | Timestamp(..), Date32 | Timestamp(..)) => both(types::TIMESTAMP),
            (Add | Subtract, Date32 | Timestamp(..) | Time64(_) | &INTERVAL, &INTERVAL | Utf8) => {
                [instant(&left), INTERVAL]
            }
            (Add, &INTERVAL, Date32 | Timestamp(..) | Time64(_)) => [INTERVAL, instant(&right)],
            (Multiply | Divide, &INTERVAL, r) if r.is_numeric() => [INTERVAL, Float64],
            (Multiply, l, &INTERVAL) if l.is_numeric() => [Float64, INTERVAL],
            _ => return None,
        };
        Some(operands.into())
    }

    fn apply(self, args: &[ArrayRef]) -> Result<ArrayRef> {
        use DataType::*;
        let [left, right] = args else {
            return Ok(one_nan(&numeric::neg(&args[0])?));
        };
        Ok(match (self, left.data_type(), right.data_type()) {
            (SafeDivide, _, divisor) => {
                let zero = ScalarValue::new_zero(divisor).and_then(|zero| zero.to_scalar());
                let zeros = cmp::eq(&as_key(right), &zero.map_err(from_datafusion)?)?;
                Divide.apply(&[left.clone(), nullif(right, &zeros)?])?
            }
            (ShiftLeft | ShiftRight, ..) => {
                let shift = |a: i64, bits: i64| match bits {
                    0..64 if self == ShiftRight => Ok(a >> bits),
                    0..64 if a << bits >> bits == a => Ok(a << bits),
                    _ => {
                        Err(ArrowError::ArithmeticOverflow(format!("{a} {} {bits}", self.symbol())))
                    }
                };
                Arc::new(try_binary::<_, _, _, Int64Type>(
                    left.as_primitive::<Int64Type>(),
                    right.as_primitive::<Int64Type>(),
                    shift,
                )?)
            }
            (_, Float64, Float64) => Arc::new(self.floats(left, right)?),
            (_, Float32, _) => {
                let wide = self.apply(&[convert(left, &Float64)?, convert(right, &Float64)?])?;
                convert(&wide, &Float32)?
            }
            (_, Decimal128(..), _) => decimal::apply(self, left, right)?,
            (Add, Int64, Date32) | (Multiply, Float64, Interval(_)) => {
                self.apply(&[right.clone(), left.clone()])?
            }
            (_, Date32, Int64) => {
                let days = self.apply(&[convert(left, &Int64)?, right.clone()])?;
                convert(&convert(&days, &Int32)?, &Date32)?
            }
            (Multiply | Divide, Interval(_), _) => interval::scale(left, right, self == Divide)?,
            (_, Timestamp(..), Timestamp(..)) => interval::between(left, right)?,
            (_, Date32 | Time64(_), _) | (_, _, Time64(_)) => self.by_datafusion(left, right)?,
            (Add, ..) => numeric::add(left, right)?,
            (Subtract, ..) => numeric::sub(left, right)?,
            (Multiply, ..) => numeric::mul(left, right)?,
            (Modulo, ..) => numeric::rem(left, right)?,
            _ => numeric::div(left, right)?,
        })
    }

    fn floats(self, left: &ArrayRef, right: &ArrayRef) -> Result<Float64Array, ArrowError> {
        let (left, right) =
            (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
        try_binary(left, right, |a: f64, b: f64| {
            let result = match self {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                _ if b == 0.0 => return Err(ArrowError::DivideByZero),
                Modulo => a % b,
                Div => (a / b).trunc(),
                _ => a / b,
            };
            match result {
                _ if result.is_finite() => Ok(result),
                _ if result.is_nan() => Ok(f64::NAN),
                _ if a.is_infinite() || b.is_infinite() => Ok(result),
                _ => Err(ArrowError::ArithmeticOverflow(format!("{a:e} {} {b:e}", self.symbol()))),
            }
        })
    }

    /// For the days between dates, and times of day, which wrap at midnight.
    fn by_datafusion(self, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef> {
        let rows = RecordBatch::try_from_iter([("a", left.clone()), ("b", right.clone())])?;
        let op = if self == Add { Operator::Plus } else { Operator::Minus };
        let expr =
            BinaryExpr::new(Arc::new(Column::new("a", 0)), op, Arc::new(Column::new("b", 1)));
        expr.evaluate(&rows)
            .and_then(|values| values.into_array(left.len()))
            .map_err(from_datafusion)
    }
}

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        match self {
            Add => "__add",
            Subtract => "__subtract",
            Multiply => "__multiply",
            Divide => "__divide",
            Negate => "__negate",
            ShiftLeft => "__shift_left",
            ShiftRight => "__shift_right",
            Modulo => "mod",
            Div => "div",
            SafeDivide => "safe_divide",
        }
    }

    fn schema_name(&self, args: &[Expr]) -> datafusion_common::Result<String> {
        let args: Vec<String> = args.iter().map(|arg| arg.schema_name().to_string()).collect();
        Ok(match self {
            Negate | Div | SafeDivide => format!("{}({})", self.symbol(), args.join(", ")),
            _ => format!("({})", args.join(&format!(" {} ", self.symbol()))),
        })
    }

    fn signature(&self) -> &Signature {
        super::own_signature()
    }

    /// Operands that do not fit are left alone, so that `return_type` can give our own message.
    fn coerce_types(&self, given: &[DataType]) -> datafusion_common::Result<Vec<DataType>> {
        Ok(self.operands(given).unwrap_or_else(|| given.to_vec()))
    }

    fn return_type(&self, given: &[DataType]) -> datafusion_common::Result<DataType> {
        let Some(operands) = self.operands(given) else {
            let names: Vec<String> = given.iter().map(types::name).collect();
            let message = format!("{} cannot take {}", self.symbol(), names.join(" and "));
            return Err(to_datafusion(Code::TypeMismatch.error(message).with_hint("add a CAST")));
        };
        let nothing: Vec<ArrayRef> = operands.iter().map(new_empty_array).collect();
        Ok(self.apply(&nothing).map_err(to_datafusion)?.data_type().clone())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion_common::Result<ColumnarValue> {
        super::invoke(call, |args| self.apply(args))
    }
}
