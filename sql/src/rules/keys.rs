//! Makes grouping, joining and sorting depend on values alone. Each key gets the one form of its
//! value, and where SQL leaves a choice between tied rows, their other columns settle it.

use std::sync::Arc;

use datafusion_common::{Column, DFSchema};
use datafusion_expr::{Aggregate, Expr, FetchType, Limit, LogicalPlan, SkipType, Sort, SortExpr};
use viewmill_change::{Result, types};
use viewmill_plan::from_datafusion;

use crate::algebra::{self, Groups, HIDDEN, can_fail, case, key, type_of};

pub(super) fn rewrite(step: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match step {
        LogicalPlan::Aggregate(step) => grouped(step),
        LogicalPlan::Join(mut join) => {
            let pair =
                |(left, right)| (key(left, join.left.schema()), key(right, join.right.schema()));
            join.on = join.on.into_iter().map(pair).collect();
            LogicalPlan::Join(join)
        }
        LogicalPlan::Sort(sort) => {
            LogicalPlan::Sort(Sort { expr: sort_keys(sort.expr, sort.input.schema()), ..sort })
        }
        LogicalPlan::Limit(limit) => limited(limit)?,
        LogicalPlan::Window(step) => {
            let schema = step.input.schema();
            let mut calls = algebra::window_calls(&step);
            for (call, _) in &mut calls {
                if let Expr::WindowFunction(call) = call {
                    let params = &mut call.params;
                    params.partition_by =
                        params.partition_by.drain(..).map(|value| key(value, schema)).collect();
                    params.order_by = sort_keys(std::mem::take(&mut params.order_by), schema);
                    guard(params.args.iter_mut(), params.filter.as_deref());
                }
            }
            algebra::window(Arc::unwrap_or_clone(step.input), calls)
        }
        other => other,
    })
}

/// Keeps the rows that an aggregate's `FILTER` leaves out from the arguments that could fail on them.
fn guard<'a>(inputs: impl Iterator<Item = &'a mut Expr>, filter: Option<&Expr>) {
    let Some(filter) = filter else { return };
    for input in inputs.filter(|input| can_fail(input)) {
        *input = case(vec![(filter.clone(), std::mem::take(input))], None);
    }
}

fn grouped(step: Aggregate) -> LogicalPlan {
    let input = step.input.schema();
    let mut groups = Groups::of(&step);
    for (call, _) in &mut groups.calls {
        if let Expr::AggregateFunction(call) = call {
            let params = &mut call.params;
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            guard(params.args.iter_mut().chain(order), params.filter.as_deref());
        }
    }
    // `30 days` equals `1 mon`, but gives another date. So a group shows one of its own values.
    let mut shown = algebra::carried(&step.schema);
    let call_count = groups.calls.len();
    for (at, (value, column)) in groups.keys.iter_mut().enumerate() {
        if types::has_telling_forms(&type_of(value, input)) {
            let least = Column::from_name(format!("least{HIDDEN}k{at}"));
            groups.calls.push((algebra::aggregate_call("min", value.clone()), least.clone()));
            shown[at].0 =
                case(vec![(Expr::Column(column.clone()).is_not_null(), least.into())], None);
        }
        *value = key(std::mem::take(value), input);
    }
    let has_intervals = groups.calls.len() > call_count;
    let grouped = groups.over(step.input.as_ref().clone());
    if has_intervals { algebra::project(grouped, shown) } else { grouped }
}

fn sort_keys(order: Vec<SortExpr>, schema: &DFSchema) -> Vec<SortExpr> {
    order.into_iter().map(|sort| SortExpr { expr: key(sort.expr, schema), ..sort }).collect()
}

/// Adds the columns of `schema` that `order` lacks.
pub(crate) fn settle_ties(order: &mut Vec<SortExpr>, schema: &DFSchema) {
    for column in algebra::columns(schema) {
        if order.iter().all(|sort| sort.expr != column) {
            order.push(column.sort(true, true));
        }
    }
}

/// Tells a limit's sort how many rows to keep.
fn limited(limit: Limit) -> Result<LogicalPlan> {
    let skip = limit.get_skip_type().map_err(from_datafusion)?;
    let fetch = limit.get_fetch_type().map_err(from_datafusion)?;
    Ok(match (limit.input.as_ref(), skip, fetch) {
        (input, _, FetchType::Literal(Some(0))) => algebra::no_rows(input.schema().clone()),
        (LogicalPlan::Sort(sort), SkipType::Literal(skip), FetchType::Literal(fetch)) => {
            let mut sort =
                Sort { fetch: fetch.map(|fetch| fetch.saturating_add(skip)), ..sort.clone() };
            settle_ties(&mut sort.expr, sort.input.schema());
            LogicalPlan::Limit(Limit { input: Arc::new(LogicalPlan::Sort(sort)), ..limit })
        }
        _ => LogicalPlan::Limit(limit),
    })
}
