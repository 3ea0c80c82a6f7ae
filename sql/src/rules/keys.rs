//! Makes grouping, joining and sorting depend on values alone. Each key gets the one form of its
//! value, and where SQL leaves a choice between tied rows, their other columns settle it.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::generate_sort_key;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, Limit, LogicalPlan, SkipType, Sort, SortExpr,
    Window, WindowFrameUnits,
};
use viewmill_plan::function;

use super::{columns, map_expressions, project_as};

/// A sort's limit that keeps every row. DataFusion may replace a sort that has none with another.
const ALL: usize = i64::MAX as usize;

/// A view's window operator settles ties by itself, so only with `once` are they written out.
pub(super) fn rewrite(node: LogicalPlan, once: bool) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match node {
        LogicalPlan::Aggregate(node) if !node.group_expr.is_empty() => {
            let keys = Aggregate::try_new(node.input.clone(), node.group_expr, Vec::new())?;
            let keys = map_expressions(LogicalPlan::Aggregate(keys), |expr, schema| {
                key(expr, schema).map(Transformed::yes)
            })?;
            let LogicalPlan::Aggregate(keys) = keys.data else {
                unreachable!("it stays an aggregate")
            };
            LogicalPlan::Aggregate(Aggregate::try_new(node.input, keys.group_expr, node.aggr_expr)?)
        }
        LogicalPlan::Join(mut join) => {
            let pair = |(left, right)| {
                Ok((key(left, join.left.schema())?, key(right, join.right.schema())?))
            };
            join.on = join.on.into_iter().map(pair).collect::<Result<_>>()?;
            LogicalPlan::Join(join)
        }
        LogicalPlan::Sort(sort) => {
            LogicalPlan::Sort(Sort { expr: sort_keys(sort.expr, sort.input.schema())?, ..sort })
        }
        LogicalPlan::Limit(mut limit) => {
            // DataFusion moves a later sort below an OFFSET that has no LIMIT.
            if let (true, SkipType::Literal(skip @ 1..), FetchType::Literal(None)) =
                (once, limit.get_skip_type()?, limit.get_fetch_type()?)
            {
                limit.fetch =
                    Some(Box::new(datafusion::logical_expr::lit(ALL.saturating_sub(skip) as i64)));
            }
            limited(limit)?
        }
        LogicalPlan::Window(_) => {
            let call = |expr: Expr, schema: &DFSchema| match expr.unalias_nested().data {
                Expr::WindowFunction(mut call) => {
                    let params = &mut call.params;
                    params.partition_by = params
                        .partition_by
                        .drain(..)
                        .map(|expr| key(expr, schema))
                        .collect::<Result<_>>()?;
                    params.order_by = sort_keys(std::mem::take(&mut params.order_by), schema)?;
                    Ok(Transformed::yes(Expr::WindowFunction(call)))
                }
                other => Ok(Transformed::yes(other)),
            };
            match map_expressions(node, call)?.data {
                LogicalPlan::Window(window) if once => LogicalPlan::Window(sorted(window)?),
                other => other,
            }
        }
        other => other,
    }))
}

fn key(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let data_type = expr.get_type(schema)?;
    Ok(function::key(expr.unalias(), &data_type))
}

fn sort_keys(order: Vec<SortExpr>, schema: &DFSchema) -> Result<Vec<SortExpr>> {
    order.into_iter().map(|sort| Ok(SortExpr { expr: key(sort.expr, schema)?, ..sort })).collect()
}

fn settle_ties(order: &mut Vec<SortExpr>, schema: &DFSchema) {
    for column in columns(schema) {
        if order.iter().all(|sort| sort.expr != column) {
            order.push(column.sort(true, true));
        }
    }
}

/// Puts a limit right above its sort, which then keeps only that many rows.
fn limited(limit: Limit) -> Result<LogicalPlan> {
    match (limit.input.as_ref(), limit.get_skip_type()?, limit.get_fetch_type()?) {
        (LogicalPlan::Projection(select), ..) => {
            let input = limited(Limit { input: select.input.clone(), ..limit.clone() })?;
            project_as(input, select.expr.clone(), &select.schema)
        }
        (LogicalPlan::Sort(sort), SkipType::Literal(skip), FetchType::Literal(fetch)) => {
            let mut sort = Sort {
                fetch: Some(fetch.map_or(ALL, |fetch| fetch.saturating_add(skip))),
                ..sort.clone()
            };
            settle_ties(&mut sort.expr, sort.input.schema());
            Ok(LogicalPlan::Limit(Limit { input: Arc::new(LogicalPlan::Sort(sort)), ..limit }))
        }
        _ => Ok(LogicalPlan::Limit(limit)),
    }
}

/// Gives the window its rows in the order that a view would, if the order of tied rows can show.
fn sorted(mut window: Window) -> Result<Window> {
    let calls = window.window_expr.iter().map(|expr| expr.clone().unalias());
    let call = calls
        .filter_map(|expr| if let Expr::WindowFunction(call) = expr { Some(call) } else { None })
        .find(|call| ties_show(call));
    if let Some(call) = call {
        let keys = generate_sort_key(&call.params.partition_by, &call.params.order_by)?;
        let mut expr = keys.into_iter().map(|(key, _)| key).collect();
        settle_ties(&mut expr, window.input.schema());
        window.input =
            Arc::new(LogicalPlan::Sort(Sort { expr, input: window.input, fetch: Some(ALL) }));
    }
    Ok(window)
}

fn ties_show(call: &WindowFunction) -> bool {
    let frame = &call.params.window_frame;
    let whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    match call.fun.name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        "array_agg" | "string_agg" => true,
        name => function::window(name).is_some() || frame.units == WindowFrameUnits::Rows && !whole,
    }
}
