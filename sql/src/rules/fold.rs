//! Works out constants, and expands the functions that only exist to be expanded. DataFusion's own
//! simplifier also rewrites tests, and some of those rewrites forget NULL.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDF, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use viewmill_plan::function::{self, Planned};

use super::{Clock, map_expressions};

pub(super) fn rewrite(node: LogicalPlan, clock: Clock) -> Result<Transformed<LogicalPlan>> {
    let now = if let Clock::At(micros) = clock {
        chrono::DateTime::from_timestamp_micros(micros)
    } else {
        None
    };
    map_expressions(node, |expr, schema| {
        let context = SimplifyContext::builder()
            .with_config_options(function::settings())
            .with_query_execution_start_time(now);
        let context = context.with_schema(schema.clone().into()).build();
        expr.transform_up(|part| fold(part, schema, &context).map(Transformed::yes))
    })
}

fn is_constant(expr: &Expr) -> Result<bool> {
    let foldable = match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Volatile,
        other => matches!(
            other,
            Expr::Cast(_) | Expr::BinaryExpr(_) | Expr::Not(_) | Expr::Negative(_) | Expr::Case(_)
        ),
    };
    let mut constant = foldable;
    expr.apply_children(|child| {
        constant &= child.as_literal().is_some();
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    Ok(constant)
}

fn fold(expr: Expr, schema: &DFSchema, context: &SimplifyContext) -> Result<Expr> {
    // A constant that fails is left to fail on the rows that reach it.
    if is_constant(&expr)?
        && let Ok(value @ Expr::Literal(..)) =
            ExprSimplifier::new(context.clone()).simplify(expr.clone())
        && value.get_type(schema)? == expr.get_type(schema)?
    {
        return Ok(value);
    }
    let Expr::ScalarFunction(call) = expr else {
        return Ok(expr);
    };
    let is_plain = |arg: &Expr| matches!(arg, Expr::Column(_) | Expr::Literal(..));
    Ok(match call.name() {
        // As a CASE it holds its first argument twice, which doubles with each nesting.
        "coalesce" | "nvl" if call.args.iter().skip(1).all(is_plain) => {
            ScalarUDF::from(Planned::Coalesce).call(call.args)
        }
        "coalesce" | "nvl" | "nvl2" | "arrow_cast" | "arrow_try_cast" | "cast_to_type"
        | "try_cast_to_type" | "__cast" | "__try_cast" => {
            match call.func.simplify(call.args, context)? {
                ExprSimplifyResult::Simplified(expanded) => expanded,
                ExprSimplifyResult::Original(args) => call.func.call(args),
            }
        }
        _ => Expr::ScalarFunction(call),
    })
}
