//! Finds among a join's tests a value of one side that must be between two bounds of the other.

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, Operator, Volatility};
use viewmill_change::Result;
use viewmill_plan::{Band, Scalar};

use crate::algebra::{self, can_fail, is_over, type_of};

pub(super) struct Found<'a> {
    side: usize,
    value: &'a Expr,
    bounds: [&'a Expr; 2],
}

/// Each pair that `test` needs to be in order, with the lesser first.
fn orderings(test: &Expr) -> Vec<(&Expr, &Expr)> {
    match test {
        Expr::Between(test) if !test.negated => {
            vec![(&test.low, &test.expr), (&test.expr, &test.high)]
        }
        Expr::BinaryExpr(pair) if matches!(pair.op, Operator::Lt | Operator::LtEq) => {
            vec![(&pair.left, &pair.right)]
        }
        Expr::BinaryExpr(pair) if matches!(pair.op, Operator::Gt | Operator::GtEq) => {
            vec![(&pair.right, &pair.left)]
        }
        _ => Vec::new(),
    }
}

fn is_on_a_line(data_type: &DataType) -> bool {
    use DataType::{Date32, Time64, Timestamp};
    data_type.is_numeric() || matches!(data_type, Date32 | Time64(_) | Timestamp(..))
}

fn is_steady(expr: &Expr) -> bool {
    !algebra::has(expr, |part| match part {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        _ => false,
    })
}

pub(super) fn find<'a>(tests: &[&'a Expr], schemas: [&DFSchema; 2]) -> Option<Found<'a>> {
    let pairs = Vec::from_iter(tests.iter().copied().flat_map(orderings));
    let is_of = |expr: &Expr, side: usize| {
        expr.any_column_refs() && is_over(expr, schemas[side]) && is_steady(expr)
    };
    for &(low, value) in pairs.iter().filter(|(_, value)| !can_fail(value)) {
        let Some(side) = (0..2).find(|&side| is_of(value, side)) else { continue };
        let data_type = type_of(value, schemas[side]);
        let is_bound =
            |bound: &Expr| is_of(bound, 1 - side) && type_of(bound, schemas[1 - side]) == data_type;
        if is_on_a_line(&data_type)
            && is_bound(low)
            && let Some((_, high)) = pairs.iter().find(|(it, high)| *it == value && is_bound(high))
        {
            return Some(Found { side, value, bounds: [low, high] });
        }
    }
    None
}

impl Found<'_> {
    /// It as the join takes it, whose sides have the columns of `schemas` at `places`.
    pub fn over(self, schemas: [&DFSchema; 2], places: [&[usize]; 2]) -> Result<Band> {
        let scalar = |expr: &Expr, side: usize| -> Result<Scalar> {
            let moved = Scalar::new(expr, schemas[side])?.moved(&|at| Some(places[side][at]));
            Ok(moved.expect("each column has a place"))
        };
        let Self { side, value, bounds: [low, high] } = self;
        let bounds = [scalar(low, 1 - side)?, scalar(high, 1 - side)?];
        Ok(Band { side, value: scalar(value, side)?, bounds })
    }
}
