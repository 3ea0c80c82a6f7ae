//! Moves tests down towards the scans, where they can look rows up and pass over files.
//!
//! Tests that cannot fail are tried first, and the others in the order in which they were written.
//! One that can fail stays behind any test that would have kept a row from it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_common::Column;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, lit};
use viewmill_change::types;

use super::joins::{self, Inputs};
use super::semi_joins;
use crate::algebra::{
    self, Groups, Output, can_fail, conjuncts, is_over, is_trivial, reads, size, substituted,
    type_of, with_inputs,
};

/// The most parts that a test may gain by taking in the values that a projection computes for it.
const MAX_COPIED_PARTS: usize = 64;

pub(super) fn push_down(plan: LogicalPlan) -> LogicalPlan {
    push(plan, Vec::new())
}

/// `plan` under a filter of `tests`.
fn push(plan: LogicalPlan, tests: Vec<Expr>) -> LogicalPlan {
    if tests.iter().any(|test| test.as_literal().is_some() && *test != lit(true)) {
        return algebra::no_rows(plan.schema().clone());
    }
    match plan {
        LogicalPlan::Filter(step) => {
            let own = conjuncts(&step.predicate).into_iter().cloned().flat_map(joins::factored);
            push(Arc::unwrap_or_clone(step.input), own.chain(tests).collect())
        }
        LogicalPlan::SubqueryAlias(step) => push(Arc::unwrap_or_clone(step.input), tests),
        LogicalPlan::Join(step) => join(step, tests),
        LogicalPlan::Union(step) => {
            let (moved, held) = split(tests, |test| Some(test.clone()));
            let union = with_inputs(LogicalPlan::Union(step), |input| push(input, moved.clone()));
            held_above(union, held)
        }
        step => {
            let values = if tests.is_empty() { None } else { passed_through(&step) };
            let (moved, held) = split(tests, |test| written_out(test, values.as_ref()?));
            held_above(with_inputs(step, |input| push(input, moved.clone())), held)
        }
    }
}

fn held_above(plan: LogicalPlan, tests: Vec<Expr>) -> LogicalPlan {
    algebra::filter(plan, joins::in_order(tests))
}

/// The tests as `moved` rewrites them, and those that must stay.
fn split(tests: Vec<Expr>, moved: impl Fn(&Expr) -> Option<Expr>) -> (Vec<Expr>, Vec<Expr>) {
    let mut below = Vec::new();
    let mut held = Vec::new();
    for test in joins::in_order(tests) {
        let is_free = !test.is_volatile() && (held.is_empty() || !can_fail(&test));
        match moved(&test).filter(|_| is_free) {
            Some(test) => below.extend(conjuncts(&test).into_iter().cloned()),
            None => held.push(test),
        }
    }
    (below, held)
}

/// The columns of a step that a test may read and still move below it, each with its value there.
fn passed_through(step: &LogicalPlan) -> Option<HashMap<Column, Expr>> {
    let input = step.inputs().first()?.schema();
    // A test could tell `1 day` from `24 hours`, and would then split a group.
    let is_exact = |(key, _): &Output| !types::has_equal_forms(&type_of(key, input));
    let outputs: Vec<Output> = match step {
        LogicalPlan::Projection(step) => algebra::outputs(step),
        LogicalPlan::Sort(_) => algebra::carried(input),
        LogicalPlan::Aggregate(step) => {
            let groups = Groups::of(step);
            // These have a row even where no row of their input passes.
            if groups.sets.is_some() || groups.keys.is_empty() {
                return None;
            }
            groups.keys.into_iter().filter(is_exact).collect()
        }
        LogicalPlan::Window(step) => {
            let Expr::WindowFunction(call) = algebra::bare(&step.window_expr[0]) else {
                return None;
            };
            let keys = call.params.partition_by.iter().filter_map(Expr::try_as_col);
            keys.cloned().map(algebra::kept).filter(is_exact).collect()
        }
        LogicalPlan::Unnest(step) => {
            let mut others = algebra::carried(input);
            others.retain(|(_, column)| !step.exec_columns.contains(column));
            others
        }
        _ => return None,
    };
    Some(outputs.into_iter().map(|(value, column)| (column, value)).collect())
}

/// `test` over the input of a step, unless that would compute something large or compute it twice.
fn written_out(test: &Expr, values: &HashMap<Column, Expr>) -> Option<Expr> {
    let mut computed = Vec::new();
    let mut parts = 0;
    for column in reads(test) {
        let value = values.get(column)?;
        if !is_trivial(value) {
            parts += size(value);
            if computed.contains(&column) || parts > MAX_COPIED_PARTS || value.is_volatile() {
                return None;
            }
            computed.push(column);
        }
    }
    Some(substituted(test.clone(), |column| values.get(column).cloned()))
}

fn join(step: Join, tests: Vec<Expr>) -> LogicalPlan {
    let shown = step.schema.columns();
    let (kind, mark) = algebra::join_kind(&step);
    let kind = joins::narrowed(kind, &step, &tests);
    let on = Vec::from_iter(algebra::join_tests(&step).into_iter().flat_map(joins::factored));
    let left = Arc::unwrap_or_clone(step.left);
    let right = Arc::unwrap_or_clone(step.right);
    let joined = match kind {
        JoinType::Inner => {
            let mut inputs = Inputs::default();
            inputs.add(left);
            inputs.add(right);
            inputs.joined([on, tests].concat(), push)
        }
        JoinType::Full => {
            held_above(joins::keyed(push_down(left), push_down(right), (kind, None), on), tests)
        }
        JoinType::Right => one_sided(right, left, (JoinType::Left, None), on, tests),
        _ => one_sided(left, right, (kind, mark), on, tests),
    };
    algebra::select(joined, shown)
}

/// A join that keeps or drops each left row by whether it has a match.
fn one_sided(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: (JoinType, Option<Column>),
    on: Vec<Expr>,
    tests: Vec<Expr>,
) -> LogicalPlan {
    let only =
        |side: &LogicalPlan, test: &Expr| !test.is_volatile() && is_over(test, side.schema());
    let (mut for_left, held) = split(tests, |test| only(&left, test).then(|| test.clone()));
    let (mut for_right, mut on): (Vec<_>, Vec<_>) =
        on.into_iter().partition(|test| only(&right, test));
    if kind.0 == JoinType::LeftSemi {
        for_left.extend(on.extract_if(.., |test| only(&left, test)));
    }
    // A right row can only match a left row that has passed these.
    let both = algebra::schema(
        [left.schema(), right.schema()].into_iter().flat_map(|side| algebra::typed_columns(side)),
    );
    let mut implied = joins::implied(&[&for_left[..], &on].concat(), &both);
    implied.retain(|test| only(&right, test));
    for_right.extend(implied);
    let joined = joins::keyed(push(left, for_left), push(right, for_right), kind, on);
    held_above(semi_joins::sunk(joined), held)
}
