//! What can be asked of a bound expression or plan.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, LogicalPlan, Operator, Volatility, WindowFunctionDefinition};
use viewmill_change::{Code, Result};
use viewmill_plan::function::{Applied, Over};

/// The most steps in a plan, with every CTE, plain view and subquery written out.
const MAX_PLAN_STEPS: usize = 5000;

/// The type of `expr` over `schema`. A column that the schema lacks has none.
pub(crate) fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    match expr {
        Expr::Alias(alias) => type_of(&alias.expr, schema),
        Expr::Column(column) => match schema.maybe_index_of_column(column) {
            Some(at) => schema.field(at).data_type().clone(),
            None => DataType::Null,
        },
        Expr::OuterReferenceColumn(field, _) => field.data_type().clone(),
        Expr::Literal(value, _) => value.data_type(),
        Expr::Placeholder(parameter) => {
            parameter.field.as_ref().map_or(DataType::Utf8, |field| field.data_type().clone())
        }
        Expr::Case(case) => type_of(&case.when_then_expr[0].1, schema),
        Expr::ScalarSubquery(query) => query.subquery.schema().field(0).data_type().clone(),
        Expr::ScalarFunction(call) => call.func.return_type(&[]).unwrap_or(DataType::Null),
        Expr::AggregateFunction(call) => {
            let args = Vec::from_iter(call.params.args.iter().map(|arg| type_of(arg, schema)));
            call.func.return_type(&args).unwrap_or(DataType::Null)
        }
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::WindowUDF(function)
                if let Some(over) = function.inner().downcast_ref::<Over>() =>
            {
                over.returns.clone()
            }
            _ => DataType::Null,
        },
        _ => DataType::Boolean,
    }
}

/// Calls `look` on `expr` and each of its parts, but not on those of its subqueries' plans.
pub(crate) fn visit<'a>(expr: &'a Expr, mut look: impl FnMut(&'a Expr)) {
    let each = |part| {
        look(part);
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(each).expect("nothing here fails");
}

/// Calls `look` on each part of each expression of `plan`, its subqueries included.
pub(crate) fn visit_plan(plan: &LogicalPlan, mut look: impl FnMut(&Expr)) {
    let each = |step: &LogicalPlan| {
        step.apply_expressions(|expr| {
            visit(expr, &mut look);
            Ok(TreeNodeRecursion::Continue)
        })
    };
    plan.apply_with_subqueries(each).expect("nothing here fails");
}

pub(crate) fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).expect("nothing here fails")
}

/// The number of its parts.
pub(crate) fn size(expr: &Expr) -> usize {
    let mut count = 0;
    visit(expr, |_| count += 1);
    count
}

pub(crate) fn is_call(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == name)
}

/// The plan of the subquery that `expr` is, if it is one.
pub(crate) fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::Exists(test) => Some(&test.subquery.subquery),
        Expr::SetComparison(test) => Some(&test.subquery.subquery),
        Expr::ScalarSubquery(query) => Some(&query.subquery),
        _ => None,
    }
}

/// Whether this one part, apart from its operands, fails on some values.
pub(crate) fn is_fallible(part: &Expr) -> bool {
    Applied::of(part).is_some_and(|(call, _)| call.can_fail)
}

/// Whether some row can make it fail.
pub(crate) fn can_fail(expr: &Expr) -> bool {
    has(expr, is_fallible)
}

/// Whether it does something besides giving a value, as `pg_terminate_backend` does. It must then be
/// computed for just the rows that reach it, whether or not its value is used.
pub(crate) fn has_effect(expr: &Expr) -> bool {
    has(expr, |part| Applied::of(part).is_some_and(|(call, _)| call.function.has_effect()))
}

/// Whether the plan calls a function of this volatility.
pub(crate) fn calls(plan: &LogicalPlan, volatility: Volatility) -> bool {
    let mut is_found = false;
    visit_plan(plan, |part| {
        is_found |=
            Applied::of(part).is_some_and(|(call, _)| call.function.volatility == volatility);
    });
    is_found
}

/// Whether it costs nothing to compute again.
pub(crate) fn is_trivial(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::Column(_) | Expr::Literal(..) | Expr::Placeholder(_))
}

/// `expr` without the name that it is given.
pub(crate) fn bare(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { &alias.expr } else { expr }
}

/// The value under the casts that keep every number the same.
pub(crate) fn uncast(expr: &Expr) -> &Expr {
    match Applied::of(expr) {
        Some((cast, [value, _])) if cast.keeps_number => uncast(value),
        _ => expr,
    }
}

/// The tests that must all hold for `test` to, in the order in which they are tried.
pub(crate) fn conjuncts(test: &Expr) -> Vec<&Expr> {
    split_conjunction(test)
}

/// Whether every column that `expr` reads is among those of `schema`.
pub(crate) fn is_over(expr: &Expr, schema: &DFSchema) -> bool {
    !has(expr, |part| matches!(part, Expr::Column(column) if !schema.has_column(column)))
}

/// The columns that `expr` reads, each as often as it does.
pub(crate) fn reads(expr: &Expr) -> Vec<&Column> {
    let mut columns = Vec::new();
    visit(expr, |part| columns.extend(part.try_as_col()));
    columns
}

/// The two sides of `left IS NOT DISTINCT FROM right` as keys, if each reads one input of a join.
pub(crate) fn null_safe_key(test: &Expr, schemas: [&DFSchema; 2]) -> Option<[Expr; 2]> {
    let Expr::BinaryExpr(test) = test else { return None };
    let key = |value: &Expr, schema: &DFSchema| {
        let is_own = value.any_column_refs() && is_over(value, schema) && !value.is_volatile();
        is_own.then(|| super::key(value.clone(), schema))
    };
    let sides = |left: &Expr, right: &Expr| Some([key(left, schemas[0])?, key(right, schemas[1])?]);
    if test.op != Operator::IsNotDistinctFrom {
        return None;
    }
    sides(&test.left, &test.right).or_else(|| sides(&test.right, &test.left))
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
    if plan.apply_with_subqueries(count).expect("nothing here fails") != TreeNodeRecursion::Stop {
        return Ok(());
    }
    let message =
        format!("the query has over {MAX_PLAN_STEPS} steps once its parts are written out");
    Err(Code::Limit.error(message).with_hint("keep a part that it repeats as a materialized view"))
}
