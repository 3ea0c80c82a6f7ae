//! A `LATERAL` subquery that takes the nearest row in time, by `ORDER BY ... LIMIT 1`, is an as-of join.

use datafusion_common::DFSchema;
use datafusion_expr::{Expr, FetchType, Join, JoinType, LogicalPlan, SkipType, SortExpr, lit};

use super::domain::{is_correlated, rebased};
use crate::algebra::{self, AsOf, Names};

/// A subquery that only filters, sorts and limits rows which do not depend on the outer ones.
struct Flat<'a> {
    input: &'a LogicalPlan,
    /// These are over the columns of `input` and of the outer rows.
    values: Vec<Expr>,
    tests: Vec<Expr>,
    order: Vec<SortExpr>,
    takes_one: bool,
}

fn flattened<'a>(plan: &'a LogicalPlan, outer: &DFSchema) -> Option<Flat<'a>> {
    if !is_correlated(plan, outer) {
        let values = algebra::columns(plan.schema());
        return Some(Flat {
            input: plan,
            values,
            tests: Vec::new(),
            order: Vec::new(),
            takes_one: false,
        });
    }
    let [input] = plan.inputs()[..] else { return None };
    let mut flat = flattened(input, outer)?;
    let values = flat.values.clone();
    let over_input = |expr: &Expr| rebased(expr.clone(), input.schema(), &values, outer);
    match plan {
        LogicalPlan::Projection(step) => flat.values = step.expr.iter().map(over_input).collect(),
        _ if flat.takes_one => return None,
        LogicalPlan::Filter(step) => flat.tests.push(over_input(&step.predicate)),
        LogicalPlan::Sort(step) => {
            flat.order = step.expr.iter().map(|key| key.with_expr(over_input(&key.expr))).collect()
        }
        LogicalPlan::Limit(step)
            if matches!(step.get_skip_type(), Ok(SkipType::Literal(0)))
                && matches!(step.get_fetch_type(), Ok(FetchType::Literal(Some(1)))) =>
        {
            flat.takes_one = true
        }
        _ => return None,
    }
    Some(flat)
}

/// `step`, whose right side refers to its left, as an as-of join if it is one.
pub(super) fn as_of(step: &Join, names: &mut Names) -> Option<LogicalPlan> {
    let is_outer = step.join_type == JoinType::Left;
    let outer = step.left.schema();
    let flat = flattened(&step.right, outer).filter(|flat| flat.takes_one)?;
    let inner = flat.input.schema();
    let (first, ties) = flat.order.split_first()?;
    let mut found =
        AsOf::of(&flat.tests, [outer, inner]).filter(|found| found.is_first_by(first))?;
    found.ties = ties.to_vec();
    let is_plain = |key: &SortExpr| algebra::is_over(&key.expr, inner) && !key.expr.is_volatile();
    if !(is_outer || step.join_type == JoinType::Inner)
        || found.can_fail()
        || !ties.iter().all(is_plain)
    {
        return None;
    }

    let present = names.column("present");
    let right = algebra::extend(flat.input.clone(), vec![(lit(true), present.clone())]);
    let joined = found.join(step.left.as_ref().clone(), right, is_outer, names);
    let on = algebra::all_of(algebra::join_tests(step));
    let on = rebased(on, step.right.schema(), &flat.values, outer);
    let is_bare = |value: &Expr| value.try_as_col().is_some_and(|column| inner.has_column(column));
    let padded = |value: Expr| match is_outer && !(on == lit(true) && is_bare(&value)) {
        true => {
            let is_match = algebra::case(vec![(present.clone().into(), on.clone())], None);
            algebra::case(vec![(is_match, value)], None)
        }
        false => value,
    };
    let values =
        algebra::columns(outer).into_iter().chain(flat.values.into_iter().map(padded)).collect();
    let joined = if is_outer { joined } else { algebra::filter(joined, vec![on]) };
    Some(algebra::project_as(joined, values, &step.schema))
}
