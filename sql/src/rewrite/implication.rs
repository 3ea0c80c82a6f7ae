//! Whether some tests make another true. "No" only means that it could not be shown.

use std::cmp::Ordering;

use arrow::datatypes::i256;
use datafusion_common::ScalarValue;
use datafusion_expr::utils::{split_binary, split_conjunction};
use datafusion_expr::{Expr, Operator};

use crate::algebra::uncast;

pub(super) fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn compare(a: &ScalarValue, b: &ScalarValue) -> Option<Ordering> {
    let number = |value: &ScalarValue| match *value {
        ScalarValue::Int16(number) => Some((number?.into(), 0)),
        ScalarValue::Int32(number) => Some((number?.into(), 0)),
        ScalarValue::Int64(number) => Some((number?.into(), 0)),
        ScalarValue::Decimal128(number, _, scale) => Some((number?, u32::try_from(scale).ok()?)),
        _ => None,
    };
    let scaled = |digits: i128, places: u32| {
        i256::from_i128(digits).checked_mul(i256::from_i128(10).checked_pow(places)?)
    };
    match (number(a), number(b), a, b) {
        (Some((a, a_scale)), Some((b, b_scale)), ..) => {
            Some(scaled(a, b_scale)?.cmp(&scaled(b, a_scale)?))
        }
        (.., ScalarValue::Float64(a), ScalarValue::Float64(b)) => {
            a.as_ref()?.partial_cmp(b.as_ref()?)
        }
        _ if a.data_type() == b.data_type()
            && !viewmill_change::types::has_equal_forms(&a.data_type())
            && !a.data_type().is_nested() =>
        {
            a.partial_cmp(b)
        }
        _ => None,
    }
}

/// A test of one value against constants, of which it must pass one.
struct Bound<'a> {
    value: &'a Expr,
    op: Operator,
    constants: Vec<&'a ScalarValue>,
}

fn bound<'a>(test: &'a Expr) -> Option<Bound<'a>> {
    let constant = |expr: &'a Expr| expr.as_literal().filter(|value| !value.is_null());
    let (value, op, constants) = match test {
        Expr::BinaryExpr(pair)
            if is_comparison(pair.op)
                && !matches!(pair.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) =>
        {
            (&pair.left, pair.op, vec![constant(&pair.right)?])
        }
        Expr::InList(list) if !list.negated => {
            (&list.expr, Operator::Eq, list.list.iter().map(constant).collect::<Option<_>>()?)
        }
        _ => return None,
    };
    Some(Bound { value: uncast(value), op, constants })
}

/// Whether `x known a` makes `x wanted b` true, given how `a` compares with `b`.
fn follows(known: Operator, order: Ordering, wanted: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match (known, wanted) {
        (Eq, Eq) | (NotEq, NotEq) => order.is_eq(),
        (Eq, NotEq) => order.is_ne(),
        (Gt, Gt | GtEq | NotEq) | (Eq | GtEq, GtEq) => order.is_ge(),
        (Lt, Lt | LtEq | NotEq) | (Eq | LtEq, LtEq) => order.is_le(),
        (Eq, Gt) | (GtEq, Gt | NotEq) => order.is_gt(),
        (Eq, Lt) | (LtEq, Lt | NotEq) => order.is_lt(),
        _ => false,
    }
}

fn one_implies(known: &Expr, wanted: &Expr) -> bool {
    match (known, wanted) {
        _ if known == wanted => true,
        (Expr::BinaryExpr(pair), Expr::IsNotNull(value)) if is_comparison(pair.op) => {
            !matches!(pair.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
                && [&pair.left, &pair.right].iter().any(|side| uncast(side) == value.as_ref())
        }
        (Expr::InList(list), Expr::IsNotNull(value)) => {
            !list.list.is_empty() && uncast(&list.expr) == value.as_ref()
        }
        (Expr::ScalarFunction(like), Expr::IsNotNull(value))
            if ["__like", "__ilike"].contains(&like.name()) =>
        {
            like.args[0] == **value
        }
        _ => bound(known).zip(bound(wanted)).is_some_and(|(known, wanted)| {
            let passes = |a: &&ScalarValue| {
                wanted
                    .constants
                    .iter()
                    .any(|b| compare(a, b).is_some_and(|order| follows(known.op, order, wanted.op)))
            };
            known.value == wanted.value && known.constants.iter().all(passes)
        }),
    }
}

/// Whether `wanted` is true of each row of which all of `known` are.
pub(super) fn implies(known: &[&Expr], wanted: &Expr) -> bool {
    /// How deep in ANDs and ORs it looks. The work grows as a power of that.
    const MAX_DEPTH: usize = 4;
    wanted.as_literal() == Some(&true.into()) || within(known, wanted, MAX_DEPTH)
}

fn within(known: &[&Expr], wanted: &Expr, depth: usize) -> bool {
    let (all, any) = (split_conjunction(wanted), split_binary(wanted, Operator::Or));
    let in_each_case = |test: &&Expr| {
        let cases = split_binary(test, Operator::Or);
        cases.len() > 1
            && cases.iter().all(|case| within(&split_conjunction(case), wanted, depth - 1))
    };
    known.iter().any(|test| one_implies(test, wanted))
        || depth > 0
            && match (&all[..], &any[..]) {
                ([_, _, ..], _) => all.iter().all(|part| within(known, part, depth - 1)),
                (_, [_, _, ..]) if any.iter().any(|part| within(known, part, depth - 1)) => true,
                _ => known.iter().any(in_each_case),
            }
}

/// Whether `test` lets `value` be only one constant.
pub(super) fn pins(test: &Expr, value: &Expr) -> bool {
    match test {
        Expr::BinaryExpr(pair) if pair.op == Operator::Eq => {
            uncast(&pair.left) == value
                && matches!(uncast(&pair.right), Expr::Literal(..) | Expr::Placeholder(_))
        }
        Expr::IsNull(null) => null.as_ref() == value,
        _ => false,
    }
}
