//! Rewrites of a bound plan into the steps that both a one-off query and a view can run.

mod barrier;
mod caller;
mod clock;
mod domain;
mod inlining;
mod keys;
mod ordering;
mod subqueries;

use std::collections::BTreeMap;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use viewmill_change::{Code, RelationId, Result};
use viewmill_plan::from_datafusion;

use crate::algebra::rewritten_plan;
use crate::definition::Definition;
use crate::optimize::optimize;
use crate::relation::{Provider, scanned_columns};
pub(crate) use clock::Clock;
pub(crate) use inlining::{inline, inline_plain};
pub(crate) use keys::settle_ties;

/// The most steps in a plan, with every CTE, plain view and subquery written out.
const MAX_PLAN_STEPS: usize = 5000;

/// Fails once the statement has been cancelled or has run for too long.
pub(crate) type Watch<'a> = &'a dyn Fn() -> Result<()>;

pub(crate) fn apply(plan: LogicalPlan, clock: Clock, watch: Watch) -> Result<LogicalPlan> {
    finish(prepare(plan, clock, watch)?, watch)
}

/// Leaves a plan with no subqueries, but with its other steps as they were written.
pub(crate) fn prepare(plan: LogicalPlan, clock: Clock, watch: Watch) -> Result<LogicalPlan> {
    let plan = rewritten_plan(plan, |step| {
        watch()?;
        ordering::rewrite(clock.rewrite(step)?)
    })?;
    let plan = subqueries::remove(plan, watch)?;
    check_size(&plan)?;
    Ok(barrier::settle(plan))
}

pub(crate) fn finish(plan: LogicalPlan, watch: Watch) -> Result<LogicalPlan> {
    watch()?;
    rewritten_plan(optimize(plan), |step| watch().and_then(|()| keys::rewrite(step)))
}

pub(crate) fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut steps = 0;
    let count = |_: &LogicalPlan| {
        steps += 1;
        Ok(if steps > MAX_PLAN_STEPS {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    match plan.apply_with_subqueries(count).map_err(from_datafusion)? {
        TreeNodeRecursion::Stop => Err(Code::Limit
            .error(format!(
                "the query has over {MAX_PLAN_STEPS} steps once its parts are written out"
            ))
            .with_hint("keep a part that it repeats as a materialized view")),
        _ => Ok(()),
    }
}

/// Each relation that a query names, with the columns of it that matter.
pub(crate) fn reads(definition: &Definition) -> Result<BTreeMap<RelationId, Vec<String>>> {
    let mut reads = BTreeMap::from_iter(definition.metric_views.iter().map(|id| (*id, Vec::new())));
    let pruned = apply(definition.plan.clone(), Clock::At(0), &|| Ok(()))?;
    for (plan, has_columns) in [(&definition.plan, false), (&pruned, true)] {
        let note = |step: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = step
                && let Some(relation) = Provider::unread(scan)
            {
                let used = reads.entry(relation.id).or_default();
                if has_columns {
                    used.extend(scanned_columns(scan));
                }
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(note).map_err(from_datafusion)?;
    }
    Ok(reads)
}
