//! A view may hide rows from a reader who has no grant on what lies under it. The optimizer would
//! move that reader's tests down among those rows, where a failure would tell of them.
//!
//! So such a view's query is marked. Where a test above it can fail, the mark becomes a `LIMIT` that
//! nothing is moved through. Elsewhere it is dropped, and costs nothing.

use std::sync::Arc;

use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{LogicalPlan, lit};

use crate::algebra::{self, BARRIER, can_fail, with_inputs};

fn is_mark(step: &LogicalPlan) -> bool {
    matches!(step, LogicalPlan::SubqueryAlias(step) if step.alias.table() == BARRIER)
}

pub(super) fn settle(plan: LogicalPlan) -> LogicalPlan {
    let is_marked = plan.exists(|step| Ok(is_mark(step))).expect("nothing here fails");
    if is_marked { visit(plan, false, false) } else { plan }
}

/// Above the step there may be a test, and something that it would take down with it that can fail.
fn visit(step: LogicalPlan, is_tested: bool, is_risky: bool) -> LogicalPlan {
    match step {
        LogicalPlan::SubqueryAlias(mark) if mark.alias.table() == BARRIER => {
            let input = visit(Arc::unwrap_or_clone(mark.input), false, false);
            if is_risky { algebra::limit(input, None, Some(lit(i64::MAX))) } else { input }
        }
        step => {
            let is_tested =
                is_tested || matches!(step, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
            let exprs = match &step {
                LogicalPlan::Aggregate(step) => step.group_expr.clone(),
                other => other.expressions(),
            };
            let is_risky = is_risky || is_tested && exprs.iter().any(can_fail);
            with_inputs(step, |input| visit(input, is_tested, is_risky))
        }
    }
}
