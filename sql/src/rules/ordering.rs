//! The steps that take the order of an ordered subquery, as they do in PostgreSQL: a `LIMIT`, and an
//! `ARRAY_AGG`, a `STRING_AGG` or a row's number that states no order of its own.
//!
//! A view's operators see no order in their input, so the order is written into the step.

use std::sync::Arc;

use datafusion_common::{Column, ScalarValue};
use datafusion_expr::{Expr, Limit, LogicalPlan, SortExpr, WindowFrameUnits};
use viewmill_change::{Code, Result};

use super::places::{self, Places};
use crate::algebra::{self, Groups, HIDDEN};

/// Rows, and the order that they have by some of their columns.
pub(crate) type Ordered = (LogicalPlan, Vec<SortExpr>);

pub(super) fn rewrite(step: LogicalPlan) -> Result<LogicalPlan> {
    let shown = || step.schema().columns();
    Ok(match &step {
        LogicalPlan::Limit(limit) => {
            let skip = count(limit.skip.as_deref(), "OFFSET", Code::BadOffset)?;
            let fetch = count(limit.fetch.as_deref(), "LIMIT", Code::BadLimit)?;
            let input = match limit.input.as_ref() {
                sorted @ LogicalPlan::Sort(_) => sorted.clone(),
                other => match with_order(other, Places::OfJson) {
                    Some((rows, order)) => algebra::sort(rows, order),
                    None => other.clone(),
                },
            };
            algebra::select(algebra::limit(input, skip, fetch), shown())
        }
        LogicalPlan::Aggregate(grouped)
            if grouped.aggr_expr.iter().any(collects_unordered)
                && let Some((rows, order)) = with_order(&grouped.input, Places::OfJsonInRows) =>
        {
            let mut groups = Groups::of(grouped);
            for (call, _) in &mut groups.calls {
                if collects_unordered(call)
                    && let Expr::AggregateFunction(call) = call
                {
                    call.params.order_by = order.clone();
                }
            }
            groups.over(rows)
        }
        LogicalPlan::Window(window)
            if window.window_expr.iter().all(counts_unordered)
                && let Some((rows, order)) = with_order(&window.input, Places::OfJson) =>
        {
            let mut calls = algebra::window_calls(window);
            for (call, _) in &mut calls {
                if let Expr::WindowFunction(call) = call {
                    call.params.order_by = order.clone();
                }
            }
            algebra::select(algebra::window(rows, calls), shown())
        }
        _ => step,
    })
}

/// The count of a `LIMIT` or an `OFFSET`, once checked. NULL is the same as none.
fn count(count: Option<&Expr>, clause: &str, code: Code) -> Result<Option<Expr>> {
    match count {
        None | Some(Expr::Literal(ScalarValue::Int64(None), _)) => Ok(None),
        Some(Expr::Literal(ScalarValue::Int64(Some(..0)), _)) => {
            Err(code.error(format!("{clause} must not be negative")))
        }
        Some(literal @ Expr::Literal(..)) => Ok(Some(literal.clone())),
        Some(other) => algebra::constant(other)
            .and_then(|value| self::count(Some(&Expr::Literal(value, None)), clause, code)),
    }
}

fn collects_unordered(call: &Expr) -> bool {
    matches!(algebra::bare(call), Expr::AggregateFunction(call)
        if ["array_agg", "string_agg"].contains(&call.func.name())
            && call.params.order_by.is_empty()
            && !call.params.distinct)
}

/// Whether a window function has no order, and would mean the same with one.
fn counts_unordered(call: &Expr) -> bool {
    let Expr::WindowFunction(call) = algebra::bare(call) else { return false };
    let counts_rows = match call.fun.name() {
        "row_number" | "lag" | "lead" | "ntile" => true,
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        _ => call.params.window_frame.units == WindowFrameUnits::Rows,
    };
    counts_rows && call.params.order_by.is_empty()
}

/// If the rows of `plan` have an order: those rows, with the columns that they are ordered by.
pub(crate) fn with_order(plan: &LogicalPlan, places: Places) -> Option<Ordered> {
    match plan {
        LogicalPlan::Sort(sort) => Some((sort.input.as_ref().clone(), sort.expr.clone())),
        LogicalPlan::Limit(limit) => match limit.input.as_ref() {
            LogicalPlan::Sort(sort) => Some((plan.clone(), sort.expr.clone())),
            other if places == Places::All => {
                let (rows, order) = with_order(other, places)?;
                let input = Arc::new(algebra::sort(rows, order.clone()));
                Some((LogicalPlan::Limit(Limit { input, ..limit.clone() }), order))
            }
            _ => None,
        },
        LogicalPlan::Unnest(step) => places::of_elements(step, places),
        LogicalPlan::Join(step) => places::of_lateral(step, places),
        LogicalPlan::Values(step) if places == Places::All => Some(places::of_values(step)),
        LogicalPlan::Union(step) if places == Places::All => places::of_union(step),
        LogicalPlan::SubqueryAlias(mark) => {
            let (rows, order) = with_order(&mark.input, places)?;
            Some((algebra::marked(rows, mark.alias.table()), order))
        }
        LogicalPlan::Filter(step) => {
            let (rows, order) = with_order(&step.input, places)?;
            let mut step = step.clone();
            step.input = Arc::new(rows);
            Some((LogicalPlan::Filter(step), order))
        }
        LogicalPlan::Projection(step) => {
            let (rows, mut order) = with_order(&step.input, places)?;
            let mut outputs = algebra::outputs(step);
            for key in &mut order {
                let shown = outputs.iter().find(|(value, _)| *value == key.expr);
                let column = match shown {
                    Some((_, column)) => column.clone(),
                    None => {
                        let name =
                            |number: usize| Column::from_name(format!("order{HIDDEN}o{number}"));
                        let is_free =
                            |column: &Column| outputs.iter().all(|(_, other)| other != column);
                        let own = key.expr.try_as_col().cloned();
                        let column = own.into_iter().chain((0..).map(name)).find(is_free)?;
                        outputs.push((key.expr.clone(), column.clone()));
                        column
                    }
                };
                key.expr = Expr::Column(column);
            }
            Some((algebra::project(rows, outputs), order))
        }
        _ => None,
    }
}
