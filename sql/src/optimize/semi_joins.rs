//! Moves `x IN (SELECT ... HAVING ...)` below the inner joins, to the input that has `x`. Such a
//! subquery mostly keeps few rows, so those joins then hold and pair few.

use datafusion_expr::{Expr, Join, JoinType, LogicalPlan};

use crate::algebra::{self, is_over, with_inputs};

/// `plan`, moved down if it is such a join.
pub(super) fn sunk(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Join(join) if is_movable(&join) => below(join.left.as_ref().clone(), &join),
        other => other,
    }
}

/// Its keys cannot fail on the rows that the inner joins would have kept from them.
fn is_movable(join: &Join) -> bool {
    let has_plain_keys = join.on.iter().all(|(key, _)| matches!(key, Expr::Column(_)));
    join.join_type == JoinType::LeftSemi
        && join.filter.is_none()
        && has_plain_keys
        && filters_groups(&join.right, false)
}

fn filters_groups(plan: &LogicalPlan, is_filtered: bool) -> bool {
    match plan {
        LogicalPlan::Projection(step) => filters_groups(&step.input, is_filtered),
        LogicalPlan::Filter(step) => filters_groups(&step.input, true),
        LogicalPlan::Aggregate(_) => is_filtered,
        _ => false,
    }
}

/// `plan`, with the semi `join` as far down in it as its keys allow.
fn below(plan: LogicalPlan, join: &Join) -> LogicalPlan {
    let has_keys =
        |input: &LogicalPlan| join.on.iter().all(|(key, _)| is_over(key, input.schema()));
    let lets_through = match &plan {
        LogicalPlan::Join(step) => step.join_type == JoinType::Inner,
        LogicalPlan::Projection(step) => step.expr.iter().all(|it| matches!(it, Expr::Column(_))),
        _ => false,
    };
    if lets_through && plan.inputs().into_iter().any(has_keys) {
        return with_inputs(
            plan,
            |input| if has_keys(&input) { below(input, join) } else { input },
        );
    }
    let (right, kind) = (join.right.as_ref().clone(), (JoinType::LeftSemi, None));
    algebra::join_with(plan, right, kind, join.on.clone(), Vec::new())
}
