//! Puts a finished plan in the form that DataFusion's operators run. They are handed only columns,
//! literals and [`Evaluated`] expressions, so they evaluate and infer nothing of their own.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Column, DFSchema, NullEquality, TableReference};
use datafusion_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion_expr::{
    Aggregate, Expr, Filter, Join, JoinType, LogicalPlan, ScalarUDF, Sort, Window,
    WindowFrameUnits, WindowUDF, lit,
};
use viewmill_change::{Result, types};
use viewmill_plan::function::{Evaluated, Over};
use viewmill_plan::{Scalar, SortKey, WindowCall, Windowing};

use super::series;
use crate::algebra::{self, Groups, Names, Output, type_of};
use crate::rules::settle_ties;

pub(super) fn adapt(plan: LogicalPlan, watch: &dyn Fn() -> Result<()>) -> Result<LogicalPlan> {
    Adapter { names: Names::new("x"), watch }.step(plan)
}

struct Adapter<'a> {
    names: Names,
    watch: &'a dyn Fn() -> Result<()>,
}

impl Adapter<'_> {
    fn step(&mut self, step: LogicalPlan) -> Result<LogicalPlan> {
        (self.watch)()?;
        if let LogicalPlan::Unnest(unnest) = &step
            && let Some(rows) = series::streamed(unnest)
        {
            return Ok(rows);
        }
        Ok(match algebra::try_with_inputs(step, |input| self.step(input))? {
            LogicalPlan::Projection(step) => {
                let outputs = all_evaluated(algebra::outputs(&step), step.input.schema())?;
                algebra::project(Arc::unwrap_or_clone(step.input), outputs)
            }
            LogicalPlan::Filter(step) => {
                let test = compiled(step.predicate, step.input.schema(), Scalar::test)?;
                LogicalPlan::Filter(Filter::new(test, step.input))
            }
            LogicalPlan::Sort(mut step) => {
                for key in &mut step.expr {
                    key.expr = evaluated(std::mem::take(&mut key.expr), step.input.schema())?;
                }
                step.expr.retain(|key| key.expr.as_literal().is_none());
                match step.expr.is_empty() {
                    true => Arc::unwrap_or_clone(step.input),
                    false => LogicalPlan::Sort(step),
                }
            }
            LogicalPlan::Aggregate(step) => self.aggregate(step)?,
            LogicalPlan::Join(step) => self.join(step)?,
            LogicalPlan::Window(step) => self.window(step)?,
            LogicalPlan::SubqueryAlias(mark) => Arc::unwrap_or_clone(mark.input),
            other => other,
        })
    }

    /// The column that will hold `value`. If that is a new one, it is added to `more`.
    fn column(&mut self, value: Expr, more: &mut Vec<Output>) -> Expr {
        if let Expr::Column(_) = value {
            return value;
        }
        let at = more.iter().position(|(other, _)| *other == value).unwrap_or_else(|| {
            more.push((value, self.names.column("value")));
            more.len() - 1
        });
        Expr::Column(more[at].1.clone())
    }

    fn aggregate(&mut self, step: Aggregate) -> Result<LogicalPlan> {
        let schema = step.input.schema();
        let mut groups = Groups::of(&step);
        groups.keys = all_evaluated(groups.keys, schema)?;
        for (call, _) in &mut groups.calls {
            let Expr::AggregateFunction(call) = call else { continue };
            let params = &mut call.params;
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            for value in params.args.iter_mut().chain(order).chain(params.filter.as_deref_mut()) {
                *value = evaluated(std::mem::take(value), schema)?;
            }
        }
        Ok(groups.over(Arc::unwrap_or_clone(step.input)))
    }

    /// A hash join has one rule for the NULLs of all its keys. So where some keys match NULL with
    /// NULL, all do, and the others are also tested to have a value.
    fn join(&mut self, step: Join) -> Result<LogicalPlan> {
        let (kind, mark) = algebra::join_kind(&step);
        let schemas = [step.left.schema().as_ref(), step.right.schema().as_ref()];
        let (mut left_more, mut right_more) = (Vec::new(), Vec::new());
        let mut as_columns = |left: Expr, right: Expr| {
            (self.column(left, &mut left_more), self.column(right, &mut right_more))
        };
        let mut keys = Vec::from_iter(
            step.on.iter().map(|(left, right)| as_columns(left.clone(), right.clone())),
        );
        let mut tests = Vec::new();
        for test in step.filter.iter().flat_map(algebra::conjuncts) {
            match algebra::null_safe_key(test, schemas) {
                Some([left, right]) => keys.push(as_columns(left, right)),
                None => tests.push(test.clone()),
            }
        }
        let is_null_safe = keys.len() > step.on.len();
        if is_null_safe {
            tests.splice(
                ..0,
                keys[..step.on.len()].iter().map(|(left, _)| left.clone().is_not_null()),
            );
        }
        let left = extended(Arc::unwrap_or_clone(step.left), left_more)?;
        let right = extended(Arc::unwrap_or_clone(step.right), right_more)?;
        let both = algebra::schema(
            [left.schema(), right.schema()]
                .into_iter()
                .flat_map(|side| algebra::typed_columns(side)),
        );
        let mut test = algebra::all_of(tests);
        // A join can go through many pairs and give no row. Its test is then all that asks the watch,
        // so that is a call even if it is a column or a literal.
        let gives_pairs =
            matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
        if !gives_pairs || test != lit(true) {
            test = as_call(test, &both, Scalar::test)?;
        }
        // DataFusion gives the column of a mark this name, whatever the plan says.
        let named = |_| Column::new(Some(TableReference::bare(self.names.name("join"))), "mark");
        let given_mark = mark.map(named);
        let mut joined =
            algebra::join_with(left, right, (kind, given_mark.clone()), keys, vec![test]);
        if let LogicalPlan::Join(join) = &mut joined
            && is_null_safe
        {
            join.null_equality = NullEquality::NullEqualsNull;
        }
        if kind != JoinType::LeftMark {
            return Ok(algebra::select(joined, step.schema.columns()));
        }
        let mut values = algebra::columns(&step.schema);
        values.splice(values.len() - 1.., given_mark.map(Expr::Column));
        Ok(algebra::project_as(joined, values, &step.schema))
    }

    /// The rows are sorted by partition and order, and each call is then given all of them at once.
    fn window(&mut self, step: Window) -> Result<LogicalPlan> {
        let (mut more, mut calls, mut order) = (Vec::new(), Vec::new(), Vec::new());
        let mut has_ties = false;
        for (call, name) in algebra::window_calls(&step) {
            let returns = type_of(&call, step.input.schema());
            let Expr::WindowFunction(call) = call else { unreachable!("a window has only calls") };
            let WindowFunctionParams { partition_by, order_by, .. } = &call.params;
            let partitions = partition_by.iter().map(|key| key.clone().sort(true, true));
            order = partitions.chain(order_by.iter().cloned()).collect();
            for key in &mut order {
                key.expr = self.column(std::mem::take(&mut key.expr), &mut more);
            }
            let mut args = Vec::from_iter(order.iter().map(|key| key.expr.clone()));
            let bound = WindowCall::bound(&call, returns.clone(), |value| {
                args.push(self.column(value.clone(), &mut more));
                Ok(args.len() - 1)
            })?;
            let key = |(key, column): (&datafusion_expr::SortExpr, usize)| SortKey {
                column,
                descending: !key.asc,
                nulls_first: key.nulls_first,
            };
            let windowing = Windowing {
                partition_keys: partition_by.len(),
                order: order_by.iter().zip(partition_by.len()..).map(key).collect(),
                calls: vec![bound],
                bound: None,
            };
            has_ties |= tells_ties_apart(&call);
            calls.push((prepared(&call, returns, windowing, args), name));
        }
        if has_ties {
            settle_ties(&mut order, step.input.schema());
        }
        let mut input = extended(Arc::unwrap_or_clone(step.input), more)?;
        if !order.is_empty() {
            input = LogicalPlan::Sort(Sort { expr: order, input: Arc::new(input), fetch: None });
        }
        Ok(algebra::select(algebra::window(input, calls), step.schema.columns()))
    }
}

fn prepared(
    call: &WindowFunction,
    returns: DataType,
    windowing: Windowing,
    args: Vec<Expr>,
) -> Expr {
    let over = Over { name: call.fun.name().into(), returns, windowing: Some(Arc::new(windowing)) };
    let params = WindowFunctionParams { args, ..algebra::over(Vec::new(), Vec::new()) };
    Expr::from(WindowFunction { fun: Arc::new(WindowUDF::from(over)).into(), params })
}

/// Whether the result depends on the order among the rows that the window's own order ties.
fn tells_ties_apart(call: &WindowFunction) -> bool {
    match call.fun.name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        "count" | "sum" | "avg" | "min" | "max" => {
            call.params.window_frame.units == WindowFrameUnits::Rows
        }
        _ => true,
    }
}

fn extended(input: LogicalPlan, more: Vec<Output>) -> Result<LogicalPlan> {
    let more = all_evaluated(more, input.schema())?;
    Ok(algebra::extend(input, more))
}

fn all_evaluated(outputs: Vec<Output>, schema: &DFSchema) -> Result<Vec<Output>> {
    outputs.into_iter().map(|(value, name)| Ok((evaluated(value, schema)?, name))).collect()
}

fn evaluated(value: Expr, schema: &DFSchema) -> Result<Expr> {
    compiled(value, schema, Scalar::new)
}

/// `source` as one call on the columns that it reads, unless it is a column or a literal.
fn compiled(
    source: Expr,
    schema: &DFSchema,
    translate: fn(&Expr, &DFSchema) -> Result<Scalar>,
) -> Result<Expr> {
    if matches!(source, Expr::Column(_) | Expr::Literal(..)) {
        return Ok(source);
    }
    as_call(source, schema, translate)
}

fn as_call(
    source: Expr,
    schema: &DFSchema,
    translate: fn(&Expr, &DFSchema) -> Result<Scalar>,
) -> Result<Expr> {
    let read = std::collections::BTreeSet::from_iter(algebra::reads(&source));
    let args = Vec::from_iter(read.iter().map(|&column| Expr::Column(column.clone())));
    let input =
        algebra::schema(read.into_iter().cloned().zip(args.iter().map(|arg| type_of(arg, schema))));
    let compiled =
        translate(&source, &input)?.compile(&Scalar::schema(&types::of(input.as_arrow())))?;
    Ok(ScalarUDF::from(Evaluated { source, compiled: Arc::new(compiled) }).call(args))
}
