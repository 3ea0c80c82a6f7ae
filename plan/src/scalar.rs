//! An expression as plain data, which each worker compiles to a DataFusion `PhysicalExpr`.
//! Columns are positions and functions are names, and all coercions are already explicit.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{Column, DFSchema, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{BinaryExpr, Case, Expr, Like, Operator, binary_expr, cast, try_cast};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Result, ipc, types};

use crate::{from_datafusion, function};

/// An expression over one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    Column(usize),
    /// One array of one value.
    Literal(#[serde(with = "ipc")] Vec<ArrayRef>),
    /// An operator, as SQL spells it.
    Binary(Box<Scalar>, String, Box<Scalar>),
    Not(Box<Scalar>),
    IsNull(Box<Scalar>),
    Cast {
        value: Box<Scalar>,
        to: DataType,
        or_null: bool,
    },
    Case {
        operand: Option<Box<Scalar>>,
        arms: Vec<(Scalar, Scalar)>,
        other: Option<Box<Scalar>>,
    },
    In(Box<Scalar>, Vec<Scalar>),
    Like {
        value: Box<Scalar>,
        pattern: Box<Scalar>,
        escape: Option<char>,
        any_case: bool,
    },
    Call(String, Vec<Scalar>),
}

const OPERATORS: [Operator; 24] = {
    use Operator::*;
    [
        Eq,
        NotEq,
        Lt,
        LtEq,
        Gt,
        GtEq,
        And,
        Or,
        IsDistinctFrom,
        IsNotDistinctFrom,
        RegexMatch,
        RegexIMatch,
        RegexNotMatch,
        RegexNotIMatch,
        LikeMatch,
        ILikeMatch,
        NotLikeMatch,
        NotILikeMatch,
        BitwiseAnd,
        BitwiseOr,
        BitwiseXor,
        BitwiseShiftLeft,
        BitwiseShiftRight,
        StringConcat,
    ]
};

impl Scalar {
    /// Translates a coerced expression over `schema`.
    pub fn new(expr: &Expr, schema: &DFSchema) -> Result<Scalar> {
        let one = |expr: &Expr| Scalar::new(expr, schema);
        let boxed = |expr: &Expr| one(expr).map(Box::new);
        let all = |exprs: &[Expr]| exprs.iter().map(one).collect::<Result<Vec<_>>>();
        let not_if = |negated: bool, test| if negated { Scalar::Not(Box::new(test)) } else { test };
        let is = |expr: &Expr, truth: bool, negated: bool| -> Result<Scalar> {
            let same = Operator::IsNotDistinctFrom.to_string();
            let truth = Box::new(Scalar::literal(&truth.into())?);
            Ok(not_if(negated, Scalar::Binary(boxed(expr)?, same, truth)))
        };
        Ok(match expr {
            Expr::Alias(alias) => one(&alias.expr)?,
            Expr::Column(column) => {
                Scalar::Column(schema.index_of_column(column).map_err(from_datafusion)?)
            }
            Expr::Literal(value, _) => Scalar::literal(value)?,
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if OPERATORS.contains(op) => {
                Scalar::Binary(boxed(left)?, op.to_string(), boxed(right)?)
            }
            Expr::Not(test) => Scalar::Not(boxed(test)?),
            Expr::IsNull(value) | Expr::IsUnknown(value) => Scalar::IsNull(boxed(value)?),
            Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => {
                not_if(true, Scalar::IsNull(boxed(value)?))
            }
            Expr::IsTrue(test) => is(test, true, false)?,
            Expr::IsFalse(test) => is(test, false, false)?,
            Expr::IsNotTrue(test) => is(test, true, true)?,
            Expr::IsNotFalse(test) => is(test, false, true)?,
            Expr::Between(between) => {
                let value = || between.expr.as_ref().clone();
                let (low, high) = (between.low.as_ref().clone(), between.high.as_ref().clone());
                not_if(between.negated, one(&value().gt_eq(low).and(value().lt_eq(high)))?)
            }
            Expr::Cast(cast) => {
                let to = cast.field.data_type().clone();
                Scalar::Cast { value: boxed(&cast.expr)?, to, or_null: false }
            }
            Expr::TryCast(cast) => {
                let to = cast.field.data_type().clone();
                Scalar::Cast { value: boxed(&cast.expr)?, to, or_null: true }
            }
            Expr::Case(Case { expr, when_then_expr, else_expr }) => Scalar::Case {
                operand: expr.as_deref().map(boxed).transpose()?,
                arms: (when_then_expr.iter())
                    .map(|(when, then)| Ok((one(when)?, one(then)?)))
                    .collect::<Result<_>>()?,
                other: else_expr.as_deref().map(boxed).transpose()?,
            },
            Expr::InList(test) => {
                not_if(test.negated, Scalar::In(boxed(&test.expr)?, all(&test.list)?))
            }
            Expr::Like(like) => {
                let test = Scalar::Like {
                    value: boxed(&like.expr)?,
                    pattern: boxed(&like.pattern)?,
                    escape: like.escape_char,
                    any_case: like.case_insensitive,
                };
                not_if(like.negated, test)
            }
            Expr::ScalarFunction(call) => Scalar::Call(call.name().into(), all(&call.args)?),
            other => {
                let what = other.human_display();
                return Err(Code::Unsupported.error(format!("a view cannot hold {what}")));
            }
        })
    }

    pub fn literal(value: &ScalarValue) -> Result<Scalar> {
        Ok(Scalar::Literal(vec![value.to_array().map_err(from_datafusion)?]))
    }

    pub fn as_column(&self) -> Option<usize> {
        match self {
            Scalar::Column(index) => Some(*index),
            _ => None,
        }
    }

    /// The schema under which expressions see columns of `types`.
    pub fn schema(types: &[DataType]) -> SchemaRef {
        types::schema(types.iter().enumerate().map(|(index, t)| (format!("#{index}"), t.clone())))
    }

    /// The expression over a [`Self::schema`].
    pub fn expr(&self) -> Result<Expr> {
        let boxed = |scalar: &Scalar| scalar.expr().map(Box::new);
        let all = |scalars: &[Scalar]| scalars.iter().map(Scalar::expr).collect::<Result<Vec<_>>>();
        let unknown =
            |name: &str| Code::UndefinedFunction.error(format!("a view cannot hold {name}"));
        Ok(match self {
            Scalar::Column(index) => Expr::Column(Column::from_name(format!("#{index}"))),
            Scalar::Literal(arrays) => {
                let value = ScalarValue::try_from_array(&arrays[0], 0).map_err(from_datafusion)?;
                Expr::Literal(value, None)
            }
            Scalar::Binary(left, name, right) => {
                let op = OPERATORS.into_iter().find(|op| op.to_string() == *name);
                binary_expr(left.expr()?, op.ok_or_else(|| unknown(name))?, right.expr()?)
            }
            Scalar::Not(test) => Expr::Not(boxed(test)?),
            Scalar::IsNull(value) => value.expr()?.is_null(),
            Scalar::Cast { value, to, or_null: false } => cast(value.expr()?, to.clone()),
            Scalar::Cast { value, to, or_null: true } => try_cast(value.expr()?, to.clone()),
            Scalar::Case { operand, arms, other } => Expr::Case(Case::new(
                operand.as_deref().map(boxed).transpose()?,
                arms.iter()
                    .map(|(when, then)| Ok((boxed(when)?, boxed(then)?)))
                    .collect::<Result<_>>()?,
                other.as_deref().map(boxed).transpose()?,
            )),
            Scalar::In(value, list) => value.expr()?.in_list(all(list)?, false),
            Scalar::Like { value, pattern, escape, any_case } => {
                Expr::Like(Like::new(false, boxed(value)?, boxed(pattern)?, *escape, *any_case))
            }
            Scalar::Call(name, args) => {
                function::named(name).ok_or_else(|| unknown(name))?.call(all(args)?)
            }
        })
    }

    /// Prepares the expression for batches under a [`Self::schema`].
    pub fn compile(&self, schema: &SchemaRef) -> Result<Compiled> {
        let input = DFSchema::try_from(schema.clone()).map_err(from_datafusion)?;
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(function::settings());
        let context = PhysicalPlanningContext::default();
        let expr = create_physical_expr(&self.expr()?, &input, &properties, &context);
        let expr = expr.map_err(from_datafusion)?;
        Ok(Compiled { data_type: expr.data_type(schema).map_err(from_datafusion)?, expr })
    }
}

/// An expression that is ready to run.
pub struct Compiled {
    pub(crate) expr: Arc<dyn PhysicalExpr>,
    data_type: DataType,
}

impl Compiled {
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The value for each row. One failing row fails them all.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let values = self.expr.evaluate(rows).and_then(|values| values.into_array(rows.num_rows()));
        viewmill_change::convert(&values.map_err(from_datafusion)?, &self.data_type)
    }
}
