//! Rewrites of a bound plan into the steps that both a one-off query and a view can run.

mod barrier;
mod caller;
mod clock;
mod domain;
mod inlining;
mod keys;
mod limits;
mod nearest;
mod ordering;
mod places;
mod subqueries;

use std::collections::BTreeMap;

use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_expr::LogicalPlan;
use viewmill_change::{RelationId, Result};
use viewmill_plan::from_datafusion;

use crate::algebra::{check_size, rewritten_plan};
use crate::definition::{Definition, Views};
use crate::optimize::optimize;
use crate::relation::{Provider, scanned_columns, with_facts};
pub(crate) use clock::Clock;
pub(crate) use domain::is_correlated;
pub(crate) use inlining::{inline, inline_plain};
pub(crate) use keys::settle_ties;
pub(crate) use limits::common_divisor;
pub(crate) use ordering::with_order;
pub(crate) use places::Places;

/// Fails once the statement has been cancelled or has run for too long.
pub(crate) type Watch<'a> = &'a dyn Fn() -> Result<()>;

/// The plan that keeps `definition` as a view.
pub(crate) fn for_view(definition: &Definition, views: &dyn Views) -> Result<LogicalPlan> {
    let plan = with_facts(inline_plain(definition.plan.clone(), views)?, views)?;
    apply(plan, Clock::Moving, &|| views.watch())
}

/// The plan that keeps `definition` for a reader, who may have to compute some views afresh.
pub(crate) fn for_subscription(definition: &Definition, views: &dyn Views) -> Result<LogicalPlan> {
    let plan = with_facts(inline(definition.plan.clone(), views)?, views)?;
    apply(plan, Clock::Moving, &|| views.watch())
}

fn apply(plan: LogicalPlan, clock: Clock, watch: Watch) -> Result<LogicalPlan> {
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

/// Each relation that a query names, with the columns of it that matter.
pub(crate) fn reads(definition: &Definition) -> Result<BTreeMap<RelationId, Vec<String>>> {
    let mut reads = BTreeMap::from_iter(definition.written_out.iter().map(|id| (*id, Vec::new())));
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
