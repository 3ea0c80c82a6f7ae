//! `UNION`, `INTERSECT` and `EXCEPT`. The last two count each row's copies on both sides.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::Column;
use datafusion_expr::{Expr, LogicalPlan, lit};
use viewmill_change::{Code, Result, types};

use super::typed::{Typed, converted, shared_type};
use super::{Binder, Bound};
use crate::algebra::{self, aggregate_call};
use crate::ast::{SetOperator, SetQuantifier};
use crate::{Guise, unsupported};

pub(super) fn combined(
    binder: &mut Binder,
    mut left: Bound,
    (op, quantifier): (&SetOperator, &SetQuantifier),
    mut right: Bound,
) -> Result<Bound> {
    use SetQuantifier::{All, AllByName, ByName, DistinctByName};
    if matches!(quantifier, ByName | AllByName | DistinctByName) {
        crate::refuse(&[(*op != SetOperator::Union, "BY NAME without UNION")])?;
        let mut names = left.names.clone();
        names.extend(right.names.iter().filter(|name| !left.names.contains(name)).cloned());
        left = by_name(binder, left, &names);
        right = by_name(binder, right, &names);
    }
    let types = common_types(&left, &right, op)?;
    let names = left.names.clone();
    let guises = shared_guises(&left, &right, &types);
    let left = as_types(binder, left, &types)?;
    let right = as_types(binder, right, &types)?;
    let keeps_copies = matches!(quantifier, All | AllByName);
    let plan = match op {
        SetOperator::Union if keeps_copies => union(binder, left, right, &names),
        SetOperator::Union => algebra::distinct(union(binder, left, right, &names)),
        SetOperator::Intersect | SetOperator::Except => {
            counted(binder, [left, right], op, keeps_copies)
        }
        SetOperator::Minus => return Err(unsupported("MINUS").with_hint("write EXCEPT")),
    };
    Ok(Bound { guises, ..Bound::new(plan, names) })
}

/// The guise of the first side that has one, for each column that keeps its type among `types`.
pub(super) fn shared_guises(left: &Bound, right: &Bound, types: &[DataType]) -> Vec<Option<Guise>> {
    let pairs = left.values().into_iter().zip(right.values()).zip(types);
    let kept = |value: Typed, to: &DataType| value.guise.filter(|_| value.data_type == *to);
    pairs.map(|((a, b), to)| kept(a, to).or(kept(b, to))).collect()
}

/// Each column's value, or its literal if it still has no type.
fn open_values(side: &Bound) -> Vec<Typed> {
    side.values()
        .into_iter()
        .zip(&side.untyped)
        .map(|(value, untyped)| untyped.clone().unwrap_or(value))
        .collect()
}

pub(super) fn common_types(left: &Bound, right: &Bound, op: &SetOperator) -> Result<Vec<DataType>> {
    if left.names.len() != right.names.len() {
        return Err(
            Code::Syntax.error(format!("both sides of {op} must have the same number of columns"))
        );
    }
    let pairs = open_values(left).into_iter().zip(open_values(right));
    pairs.map(|(a, b)| shared_type(&[a, b], &op.to_string())).collect()
}

/// The rows of `side`, with its columns as `types`.
pub(super) fn as_types(
    binder: &mut Binder,
    side: Bound,
    types: &[DataType],
) -> Result<LogicalPlan> {
    if types::of(side.plan.schema().as_arrow()) == types {
        return Ok(side.plan);
    }
    let mut outputs = Vec::new();
    for ((value, to), name) in open_values(&side).into_iter().zip(types).zip(&side.names) {
        outputs.push((converted(binder, value, to)?, binder.names.column(name)));
    }
    Ok(algebra::project(side.plan, outputs))
}

/// `side` with these columns, which are NULL where it lacks one.
fn by_name(binder: &mut Binder, side: Bound, names: &[String]) -> Bound {
    let values = side.values();
    let mut outputs = Vec::new();
    let mut untyped = Vec::new();
    for name in names {
        let position = side.names.iter().position(|other| other == name);
        let value = position.map_or(algebra::null(&DataType::Utf8), |at| values[at].expr.clone());
        outputs.push((value, binder.names.column(name)));
        untyped.push(
            position.map_or(Some(Typed::literal(datafusion_common::ScalarValue::Null)), |at| {
                side.untyped[at].clone()
            }),
        );
    }
    Bound { untyped, ..Bound::new(algebra::project(side.plan, outputs), names.to_vec()) }
}

/// A chain of unions is one step with many inputs.
fn union(
    binder: &mut Binder,
    left: LogicalPlan,
    right: LogicalPlan,
    names: &[String],
) -> LogicalPlan {
    match left {
        LogicalPlan::Union(step) => {
            let columns = step.schema.columns();
            algebra::union(
                step.inputs.into_iter().map(Arc::unwrap_or_clone).chain([right]).collect(),
                &columns,
            )
        }
        left => algebra::union(
            vec![left, right],
            &Vec::from_iter(names.iter().map(|name| binder.names.column(name))),
        ),
    }
}

fn counted(
    binder: &mut Binder,
    sides: [LogicalPlan; 2],
    op: &SetOperator,
    keeps_copies: bool,
) -> LogicalPlan {
    let values = Vec::from_iter(
        sides[0].schema().columns().iter().map(|column| binder.names.column(&column.name)),
    );
    let [is_left, left, right] = ["side", "count", "count"].map(|stem| binder.names.column(stem));
    let tagged =
        |(side, tag): (LogicalPlan, bool)| algebra::extend(side, vec![(lit(tag), is_left.clone())]);
    let both = sides.into_iter().zip([true, false]).map(tagged).collect();
    let both = algebra::union(both, &[&values[..], std::slice::from_ref(&is_left)].concat());
    let counts = vec![
        (aggregate_call("countif", is_left.clone().into()), left.clone()),
        (aggregate_call("countif", !Expr::Column(is_left)), right.clone()),
    ];
    let counted =
        algebra::aggregate(both, values.iter().cloned().map(algebra::kept).collect(), counts);
    let [left, right] = [left, right].map(Expr::Column);
    let intersects = *op == SetOperator::Intersect;
    let rows = if keeps_copies {
        let copies = algebra::resolved(
            if intersects { "least" } else { "__subtract" },
            vec![left, right],
            counted.schema(),
        );
        repeated(binder, counted, copies.expect("both take two integers"))
    } else {
        let other = if intersects { right.gt(lit(0i64)) } else { right.eq(lit(0i64)) };
        algebra::filter(counted, vec![left.gt(lit(0i64)), other])
    };
    algebra::select(rows, values)
}

/// Each row of `input`, as many times as `copies` says.
pub(super) fn repeated(binder: &mut Binder, input: LogicalPlan, copies: Expr) -> LogicalPlan {
    let column: Column = binder.names.column("copies");
    let nulls = algebra::call("__copies", vec![copies], types::list(DataType::Null));
    algebra::unnest(algebra::extend(input, vec![(nulls, column.clone())]), vec![column])
}
