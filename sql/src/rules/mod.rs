//! Rewrites of DataFusion's logical plan, the same for a one-off query and for a view.

mod barrier;
pub(crate) mod caller;
mod clock;
mod coerce;
mod domain;
mod filters;
mod fold;
mod guard;
mod keys;
mod set_operations;
mod subqueries;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Projection, Volatility,
};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{Analyzer, AnalyzerRule, Optimizer, OptimizerContext};
use viewmill_change::{Code, Error, RelationId, types};
use viewmill_plan::{from_datafusion, function, to_datafusion};

use crate::relation::Provider;
use crate::{Catalog, Definition};
pub(crate) use barrier::BARRIER;
pub(crate) use clock::Clock;
pub(crate) use guard::conjuncts;

/// The most steps in a plan, with every CTE, plain view and subquery written out.
const MAX_PLAN_STEPS: usize = 5000;

/// DataFusion's rules that are safe for us. Others split sums, choose between tied rows, or
/// rewrite tests and subqueries without SQL's rules for NULL.
const OPTIMIZER_RULES: [&str; 9] = [
    "optimize_unions",
    "extract_equijoin_predicate",
    "eliminate_duplicated_expr",
    "eliminate_filter",
    "eliminate_cross_join",
    "eliminate_limit",
    "eliminate_outer_join",
    "push_down_filter",
    "optimize_projections",
];

pub(crate) fn apply(plan: LogicalPlan, clock: Clock) -> Result<LogicalPlan, Error> {
    finish(prepare(plan, clock)?, clock)
}

/// Leaves a plan with no subqueries and with every type settled, but with its steps as they were written.
pub(crate) fn prepare(plan: LogicalPlan, clock: Clock) -> Result<LogicalPlan, Error> {
    let rewrite = |plan: LogicalPlan| {
        let plan = plan.transform_up_with_subqueries(|node| clock.rewrite(node))?.data;
        let plan = plan.transform_up_with_subqueries(set_operations::rewrite)?.data;
        let plan = subqueries::remove(plan)?;
        check_size(&plan).map_err(to_datafusion)?;
        // GROUPING() finds its keys by equality, which a key's cast and alias would spoil.
        let plan = ResolveGroupingFunction::new().analyze(plan, &function::settings())?;
        barrier::settle(settle_types(plan.transform_up(coerce::rewrite)?.data, clock)?)
    };
    rewrite(plan).map_err(from_datafusion)
}

pub(crate) fn settle_types(plan: LogicalPlan, clock: Clock) -> Result<LogicalPlan> {
    let plan = Analyzer::new().execute_and_check(plan, &function::settings(), |_, _| {})?;
    Ok(canonical_output(plan)?.transform_up(|node| fold::rewrite(node, clock))?.data)
}

pub(crate) fn finish(plan: LogicalPlan, clock: Clock) -> Result<LogicalPlan, Error> {
    let rewrite = |plan: LogicalPlan| {
        let plan =
            optimize(plan)?.transform_up(|node| keys::rewrite(node, clock != Clock::Moving))?.data;
        Ok(plan.transform_up(guard::rewrite)?.data)
    };
    rewrite(plan).map_err(from_datafusion)
}

fn optimize(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut rules = Optimizer::new().rules;
    rules.retain(|rule| OPTIMIZER_RULES.contains(&rule.name()));
    debug_assert_eq!(rules.len(), OPTIMIZER_RULES.len());
    for rule in rules.iter_mut().filter(|rule| rule.name() == "push_down_filter") {
        *rule = Arc::new(filters::LowerFilters);
    }
    // DataFusion drops a DISTINCT over rows that it takes for unique, though UNNEST has repeated them.
    let grouped = |node| match node {
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let keys = columns(input.schema());
            Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(
                input,
                keys,
                Vec::new(),
            )?)))
        }
        other => Ok(Transformed::no(other)),
    };
    let plan = plan.transform_up(grouped)?.data;
    let context = OptimizerContext::new_with_config_options(function::settings());
    Optimizer::with_rules(rules).optimize(plan, &context, |_, _| {})
}

/// Gives each result column the one layout of its type.
fn canonical_output(plan: LogicalPlan) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    let column = |(expr, field): (Expr, &arrow::datatypes::FieldRef)| match types::canonical(
        field.data_type(),
    ) {
        same if same == *field.data_type() => Ok(expr),
        other => function::cast(expr, &other),
    };
    let exprs: Vec<Expr> =
        columns(&schema).into_iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
    if exprs == columns(&schema) { Ok(plan) } else { project_as(plan, exprs, &schema) }
}

pub(crate) fn check_size(plan: &LogicalPlan) -> Result<(), Error> {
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

/// Writes out what a reader's query reads but is not stored for that reader, and what names the reader.
pub(crate) fn inline(plan: LogicalPlan, catalog: &dyn Catalog) -> Result<LogicalPlan, Error> {
    let plan = write_out(plan, &|id| Some((catalog.inlined(id)?, catalog.is_opaque(id))))?;
    match crate::planner::calls(&plan, Volatility::Volatile) {
        true => caller::bind(plan, &|| catalog.caller()).map_err(from_datafusion),
        false => Ok(plan),
    }
}

/// Writes out the plain views in a materialized view's query, which has no reader.
pub(crate) fn inline_plain(plan: LogicalPlan, catalog: &dyn Catalog) -> Result<LogicalPlan, Error> {
    caller::bind(write_out(plan, &|id| Some((catalog.plain_view(id)?, false)))?, &|| None)
        .map_err(from_datafusion)
}

/// Puts a query where each relation is read that `view` has one for, with a barrier if it says so.
fn write_out(
    plan: LogicalPlan,
    view: &dyn Fn(RelationId) -> Option<(Definition, bool)>,
) -> Result<LogicalPlan, Error> {
    let replace = |node: LogicalPlan| {
        let LogicalPlan::TableScan(scan) = &node else {
            return Ok(Transformed::no(node));
        };
        let Some((Definition { plan, names, .. }, is_opaque)) =
            Provider::unread(scan).and_then(|relation| view(relation.id))
        else {
            return Ok(Transformed::no(node));
        };
        let mut input = write_out(plan, view).map_err(to_datafusion)?;
        if is_opaque {
            let named = columns(input.schema())
                .into_iter()
                .zip(&names)
                .map(|(column, name)| column.alias(name))
                .collect();
            input = LogicalPlanBuilder::new(project(input, named)?)
                .alias(TableReference::bare(BARRIER))?
                .build()?;
        }
        let given = columns(input.schema());
        // A column that the view has lost since this query was planned is one that it does not use.
        let column = |field: &arrow::datatypes::FieldRef| {
            let position = names.iter().position(|name| name == field.name());
            let null = datafusion::logical_expr::lit(datafusion::common::ScalarValue::Null);
            function::cast(position.map_or(null, |at| given[at].clone()), field.data_type())
        };
        let exprs = node.schema().fields().iter().map(column).collect::<Result<_>>()?;
        project_as(input, exprs, node.schema()).map(Transformed::yes)
    };
    let plan = plan.transform_up_with_subqueries(replace).map_err(from_datafusion)?.data;
    check_size(&plan).map(|()| plan)
}

pub(crate) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

pub(crate) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Names the first of `exprs` after the columns of `schema`.
fn named_as(mut exprs: Vec<Expr>, schema: &DFSchema) -> Vec<Expr> {
    for (expr, column) in exprs.iter_mut().zip(schema.columns()) {
        if expr.try_as_col() != Some(&column) {
            *expr = std::mem::take(expr).unalias().alias_qualified(column.relation, column.name);
        }
    }
    exprs
}

pub(crate) fn project_as(
    input: LogicalPlan,
    exprs: Vec<Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    project(input, named_as(exprs, schema))
}

/// Changes each of the node's expressions, given the columns that it sees, and keeps their names.
fn map_expressions(
    node: LogicalPlan,
    mut change: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let changed = node.map_expressions(|expr| {
        if let Expr::GroupingSet(_) = expr {
            return expr.map_children(|key| {
                let name = names.save(&key);
                Ok(change(key, &schema)?.update_data(|key| name.restore(key)))
            });
        }
        let name = names.save(&expr);
        Ok(change(expr, &schema)?.update_data(|expr| name.restore(expr)))
    })?;
    Ok(Transformed::yes(changed.data.recompute_schema()?))
}

fn unsupported<T>(what: &str) -> Result<T> {
    Err(to_datafusion(crate::unsupported(what)))
}

/// A call of one of our aggregates.
pub(crate) fn aggregate(name: &str, value: Expr) -> Expr {
    function::aggregate(name).expect("it is one of ours").call(vec![value])
}

/// `ROW_NUMBER() OVER (PARTITION BY partition ORDER BY order)` beside the rows of `input`, of which
/// those numbered above `skip` and up to `last` are kept.
fn numbered(
    input: LogicalPlan,
    partition: Vec<Expr>,
    order: Vec<datafusion::logical_expr::SortExpr>,
    skip: i64,
    last: i64,
) -> Result<LogicalPlan> {
    use datafusion::logical_expr::{ExprFunctionExt, WindowFrame, lit};
    let kept = columns(input.schema());
    let number = function::window("row_number").expect("DataFusion has it").call(Vec::new());
    let number = number
        .partition_by(partition)
        .order_by(order)
        .window_frame(WindowFrame::new(Some(true)))
        .build()?;
    let numbered = LogicalPlanBuilder::new(input).window([number])?;
    let number = columns(numbered.schema()).pop().expect("the window added a column");
    let wanted = number.clone().gt(lit(skip as u64)).and(number.lt_eq(lit(last as u64)));
    project(numbered.filter(wanted)?.build()?, kept)
}
