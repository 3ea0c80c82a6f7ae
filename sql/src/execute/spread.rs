//! Spreads a query's work on many rows over several threads.
//!
//! A *pipeline* is a scan and the filters, projections and probes of hash joins above it. Its scan is
//! cut into parts, and a thread takes each part through it. If the pipeline ends in an aggregate whose
//! groups stay small, or in a sort for a few rows, each thread does that for its part too, and the
//! caller's thread puts the results together.

use std::sync::Arc;

use datafusion_common::tree_node::TreeNode;
use datafusion_common::{JoinType, Result};
use datafusion_expr::LogicalPlan;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use datafusion_physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion_physical_plan::execution_plan::replace_children_if_necessary as with_inputs;
use datafusion_physical_plan::filter::FilterExec;
use datafusion_physical_plan::joins::HashJoinExec;
use datafusion_physical_plan::projection::ProjectionExec;
use datafusion_physical_plan::recursive_query::RecursiveQueryExec;
use datafusion_physical_plan::sorts::sort::SortExec;
use viewmill_change::BATCH_ROWS;
use viewmill_plan::function::{Applied, Retractable};
use viewmill_spill::Memory;

use super::gathered::Gathered;
use super::operators::Operator;
use crate::algebra;
use crate::supply::Supplied;

/// Whether `plan` calls a function that only the session's own thread can compute.
pub(super) fn needs_session(plan: &LogicalPlan) -> Result<bool> {
    let is_of_session =
        |part: &_| Applied::of(part).is_some_and(|(call, _)| call.function.needs_session);
    plan.exists(|step| Ok(step.expressions().iter().any(|expr| algebra::has(expr, is_of_session))))
}

/// How many of the `wanted` threads there is memory for.
pub(super) fn affordable(wanted: usize, memory: &Memory) -> usize {
    /// Each has pages of the allocator's, its groups, and batches that wait to be read.
    const THREAD_BYTES: u64 = 64 << 20;
    let free = memory.limit().map_or(u64::MAX, |limit| limit.saturating_sub(memory.resident()));
    wanted.min((free / THREAD_BYTES) as usize)
}

pub(super) struct Spreader<'a> {
    pub threads: usize,
    pub memory: &'a Memory,
}

impl Spreader<'_> {
    /// An operator that gives the same rows as `step`, in one partition.
    pub fn spread(&self, step: Operator) -> Result<Operator> {
        // Its operators run once for each round, and parts can be read only once.
        if step.is::<RecursiveQueryExec>() {
            return Ok(step);
        }
        if let Some(aggregate) = step.downcast_ref::<AggregateExec>()
            && aggregate.aggr_expr().iter().all(|call| stays_small(call))
            && let Some(parts) = self.in_parts(aggregate.input(), true)?
        {
            return self.in_two_steps(aggregate, parts);
        }
        if let Some(sort) = step.downcast_ref::<SortExec>()
            && sort.fetch().is_some_and(|rows| rows <= BATCH_ROWS)
            && let Some(parts) = self.in_parts(sort.input(), false)?
        {
            let each = SortExec::new(sort.expr().clone(), parts).with_preserve_partitioning(true);
            let leaders = self.gathered(Arc::new(each.with_fetch(sort.fetch())));
            return with_inputs(step, vec![leaders]);
        }
        if (step.is::<FilterExec>() || step.is::<HashJoinExec>())
            && let Some(parts) = self.in_parts(&step, false)?
        {
            return Ok(self.gathered(parts));
        }
        let inputs = step.children().into_iter().map(|input| self.spread(input.clone()));
        with_inputs(step.clone(), inputs.collect::<Result<_>>()?)
    }

    /// `step` in several partitions, if it is a pipeline over enough rows. Read one after the other,
    /// those have its rows in their order, unless `any_order` will do.
    fn in_parts(&self, step: &Operator, any_order: bool) -> Result<Option<Operator>> {
        if let Some(scan) = step.downcast_ref::<Supplied>() {
            return Ok(scan.in_parts(self.threads, any_order).map(|it| Arc::new(it) as _));
        }
        let (hashed, streamed) = match step.downcast_ref::<HashJoinExec>() {
            Some(join) if any_order || keeps_order(*join.join_type()) => {
                (Some(join.left()), join.right())
            }
            None if step.is::<FilterExec>() || step.is::<ProjectionExec>() => {
                (None, step.children()[0])
            }
            _ => return Ok(None),
        };
        let Some(parts) = self.in_parts(streamed, any_order)? else { return Ok(None) };
        let hashed = hashed.map(|side| self.spread(side.clone())).transpose()?;
        with_inputs(step.clone(), hashed.into_iter().chain([parts]).collect()).map(Some)
    }

    /// Makes the groups of each of the `parts` of its input, and then adds those up.
    fn in_two_steps(&self, aggregate: &AggregateExec, parts: Operator) -> Result<Operator> {
        let step = |mode, groups, input| {
            let (calls, filters) =
                (aggregate.aggr_expr().to_vec(), aggregate.filter_expr().to_vec());
            AggregateExec::try_new(mode, groups, calls, filters, input, aggregate.input_schema())
        };
        let groups = aggregate.group_expr();
        let each = Arc::new(step(AggregateMode::Partial, groups.clone(), parts)?);
        Ok(Arc::new(step(AggregateMode::Final, groups.as_final(), self.gathered(each))?))
    }

    fn gathered(&self, parts: Operator) -> Operator {
        Arc::new(Gathered::new(parts, self.memory.clone()))
    }
}

/// The others end with rows of the hashed side, which come from whichever thread finishes last.
fn keeps_order(kind: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark)
}

fn stays_small(call: &AggregateFunctionExpr) -> bool {
    !call.is_distinct() && Retractable::named(call.fun().name()).is_some_and(|it| it.stays_small())
}
