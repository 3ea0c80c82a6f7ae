//! The parameters `$1`, `$2` and so on.

use datafusion_expr::Expr;
use viewmill_change::{Code, Error};

use crate::ast;

/// Where the value of the parameter called `name` is.
pub(crate) fn index(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

/// The parameter that `value` is, if it is one.
pub(crate) fn written(value: &ast::Expr) -> Option<usize> {
    match value {
        ast::Expr::Value(value) if let ast::Value::Placeholder(name) = &value.value => index(name),
        _ => None,
    }
}

pub(crate) fn planned(value: &Expr) -> Option<usize> {
    if let Expr::Placeholder(parameter) = value { index(&parameter.id) } else { None }
}

pub(crate) fn no_value(index: usize) -> Error {
    Code::UndefinedParameter.error(format!("the parameter ${} has no value here", index + 1))
}
