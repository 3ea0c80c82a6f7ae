//! An expression as plain data, which a view stores and each worker compiles. Columns are positions
//! and functions are names, and every conversion is explicit.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Case, Expr, Operator};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Result, ipc, types};

use crate::function::Applied;
use crate::{Compiled, from_datafusion};

/// An expression over one row. This is part of the stored format.
///
/// `Cast`, `Like` and `Call` are found only in the plans that were stored under the first semantics.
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
    /// A value, and its lower and upper bounds.
    Between(Box<[Scalar; 3]>),
    /// Whether all the tests are true. One that is false or NULL keeps a row from those after it.
    All(Vec<Scalar>),
    /// The entry of the catalog that has this signature.
    Function {
        signature: String,
        args: Vec<Scalar>,
        returns: DataType,
    },
}

impl Scalar {
    /// Translates a bound expression over `schema`.
    pub fn new(expr: &Expr, schema: &DFSchema) -> Result<Scalar> {
        let one = |expr: &Expr| Scalar::new(expr, schema);
        let boxed = |expr: &Expr| one(expr).map(Box::new);
        let all = |exprs: &[Expr]| exprs.iter().map(one).collect::<Result<Vec<_>>>();
        let not_if = |negated: bool, test| if negated { Scalar::Not(Box::new(test)) } else { test };
        Ok(match expr {
            Expr::Alias(alias) => one(&alias.expr)?,
            Expr::Column(column) => {
                Scalar::Column(schema.index_of_column(column).map_err(from_datafusion)?)
            }
            Expr::Literal(value, _) => Scalar::literal(value)?,
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                Scalar::Binary(boxed(left)?, op.to_string(), boxed(right)?)
            }
            Expr::Not(test) => Scalar::Not(boxed(test)?),
            Expr::IsNull(value) => Scalar::IsNull(boxed(value)?),
            Expr::IsNotNull(value) => not_if(true, Scalar::IsNull(boxed(value)?)),
            Expr::Between(test) => {
                let parts = [one(&test.expr)?, one(&test.low)?, one(&test.high)?];
                not_if(test.negated, Scalar::Between(Box::new(parts)))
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
            _ if let Some((call, args)) = Applied::of(expr) => Scalar::Function {
                signature: call.function.signature(),
                args: all(args)?,
                returns: call.returns.clone(),
            },
            Expr::Placeholder(parameter) => {
                let message = format!("the parameter {} has no value here", parameter.id);
                return Err(Code::UndefinedParameter.error(message));
            }
            _ => return Err(Code::Unsupported.error("a subquery is not supported here")),
        })
    }

    /// Translates the condition of a filter or a join, of which only truth matters.
    pub fn test(test: &Expr, schema: &DFSchema) -> Result<Scalar> {
        let Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) = test else {
            return Scalar::new(test, schema);
        };
        let tests = split_conjunction(test).into_iter().map(|test| Scalar::new(test, schema));
        Ok(Scalar::All(tests.collect::<Result<_>>()?))
    }

    pub fn literal(value: &ScalarValue) -> Result<Scalar> {
        Ok(Scalar::Literal(vec![value.to_array().map_err(from_datafusion)?]))
    }

    /// `CAST(self AS to)`.
    pub fn cast(self, to: &DataType) -> Scalar {
        let witness = Scalar::Literal(vec![new_null_array(to, 1)]);
        let signature = crate::catalog::named("__cast")[0].signature();
        Scalar::Function { signature, args: vec![self, witness], returns: to.clone() }
    }

    /// Its value in the form in which keys of `data_type` are compared.
    pub fn into_key(self, data_type: &DataType) -> Scalar {
        if !types::has_equal_forms(data_type) {
            return self;
        }
        let signature = crate::catalog::named("__key")[0].signature();
        Scalar::Function { signature, args: vec![self], returns: data_type.clone() }
    }

    /// The same over other columns, if `place` has one for each that it reads.
    pub fn moved(&self, place: &dyn Fn(usize) -> Option<usize>) -> Option<Scalar> {
        let mut moved = self.clone();
        let mut parts = vec![&mut moved];
        while let Some(part) = parts.pop() {
            match part {
                Scalar::Column(column) => *column = place(*column)?,
                Scalar::Literal(_) => {}
                Scalar::Binary(left, _, right)
                | Scalar::Like { value: left, pattern: right, .. } => {
                    parts.extend([&mut **left, &mut **right])
                }
                Scalar::Not(value) | Scalar::IsNull(value) | Scalar::Cast { value, .. } => {
                    parts.push(value)
                }
                Scalar::Case { operand, arms, other } => {
                    parts.extend(operand.as_deref_mut().into_iter().chain(other.as_deref_mut()));
                    parts.extend(arms.iter_mut().flat_map(|(when, then)| [when, then]));
                }
                Scalar::In(value, list) => parts.extend(list.iter_mut().chain([&mut **value])),
                Scalar::Between(three) => parts.extend(three.iter_mut()),
                Scalar::Call(_, args) | Scalar::All(args) | Scalar::Function { args, .. } => {
                    parts.extend(args)
                }
            }
        }
        Some(moved)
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

    /// Prepares the expression for batches under a [`Self::schema`].
    pub fn compile(&self, schema: &SchemaRef) -> Result<Compiled> {
        crate::evaluate::compile(self, schema)
    }
}
