//! `current_user()` and `is_member()`. A view's plan keeps them as calls, and each reader's query
//! puts its own values in their place.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, Volatility, create_udf, lit};
use viewmill_change::Code;
use viewmill_plan::to_datafusion;

use super::map_expressions;

pub(crate) const CURRENT_USER: &str = "__current_user";
const IS_MEMBER: &str = "is_member";

fn refusal(name: &str) -> datafusion::common::DataFusionError {
    let message = format!(
        "{} depends on the reader, so it cannot be materialized",
        name.trim_start_matches('_')
    );
    to_datafusion(
        Code::DependsOnCaller
            .error(message)
            .with_hint("use it in a plain view or a row access policy"),
    )
}

pub(crate) fn function(name: &str) -> Option<Arc<ScalarUDF>> {
    let (name, arguments, result) = match name {
        CURRENT_USER => (CURRENT_USER, Vec::new(), DataType::Utf8),
        IS_MEMBER => (IS_MEMBER, vec![DataType::Utf8], DataType::Boolean),
        _ => return None,
    };
    // Volatile, so that nothing works it out early.
    Some(Arc::new(create_udf(
        name,
        arguments,
        result,
        Volatility::Volatile,
        Arc::new(|_| Err(refusal(name))),
    )))
}

/// `caller` gives the reader's name and then its roles. With none, a call is refused.
pub(super) fn bind(
    plan: LogicalPlan,
    caller: &dyn Fn() -> Option<Vec<String>>,
) -> Result<LogicalPlan> {
    let is_call = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if [CURRENT_USER, IS_MEMBER].contains(&call.name()));
    let value = |part: Expr| {
        let (true, Expr::ScalarFunction(call)) = (is_call(&part), &part) else {
            return Ok(Transformed::no(part));
        };
        let names = caller().ok_or_else(|| refusal(call.name()))?;
        Ok(Transformed::yes(match &call.args[..] {
            [] => lit(&names[0]),
            [Expr::Literal(ScalarValue::Utf8(Some(role)), _)] => lit(names.contains(role)),
            [role, ..] => role.clone().in_list(names.iter().map(lit).collect(), false),
        }))
    };
    let bind = |node: LogicalPlan| match node
        .expressions()
        .iter()
        .any(|expr| expr.exists(|part| Ok(is_call(part))).unwrap_or(false))
    {
        true => map_expressions(node, |expr, _| expr.transform_up(value)),
        false => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up_with_subqueries(bind)?.data)
}
