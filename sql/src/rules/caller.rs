//! `current_user()` and `is_member()`. A view's plan keeps them as calls, and each reader's query
//! puts its own values in their place.

use datafusion_expr::{Expr, LogicalPlan, lit};
use viewmill_change::{Code, Result};

use crate::algebra::{self, folded, is_call, rewritten, rewritten_plan, with_expressions};

const FUNCTIONS: [&str; 2] = ["current_user", "is_member"];

/// `caller` gives the reader's name and then its roles. With none, a call is refused.
pub(super) fn bind(
    plan: LogicalPlan,
    caller: &dyn Fn() -> Option<Vec<String>>,
) -> Result<LogicalPlan> {
    let mut called = None;
    algebra::visit_plan(&plan, |part| {
        called = called.or(FUNCTIONS.into_iter().find(|name| is_call(part, name)));
    });
    let Some(function) = called else { return Ok(plan) };
    let names = caller().ok_or_else(|| {
        Code::DependsOnCaller
            .error(format!("{function} depends on the reader, so it cannot be materialized"))
            .with_hint("use it in a plain view or a row access policy")
    })?;
    let value = |part: Expr| match part {
        _ if is_call(&part, "current_user") => lit(&names[0]),
        Expr::ScalarFunction(mut call) if call.name() == "is_member" => {
            folded(call.args.remove(0).in_list(names.iter().map(lit).collect(), false))
        }
        other => folded(other),
    };
    rewritten_plan(plan, |step| Ok(with_expressions(step, |expr| rewritten(expr, value))))
}
