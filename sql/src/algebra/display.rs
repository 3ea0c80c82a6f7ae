//! A planned expression for a message, close to how it was written.

use datafusion_common::ScalarValue;
use datafusion_expr::Expr;

pub(crate) fn display(expr: &Expr) -> String {
    let list = |exprs: &[Expr]| Vec::from_iter(exprs.iter().map(display)).join(", ");
    let operators = [
        ("__add", "+"),
        ("__subtract", "-"),
        ("__multiply", "*"),
        ("__divide", "/"),
        ("mod", "%"),
        ("__concat", "||"),
        ("__like", "LIKE"),
        ("__ilike", "ILIKE"),
        ("__match", "~"),
    ];
    match expr {
        Expr::Literal(ScalarValue::Utf8(Some(text)), _) => format!("'{text}'"),
        Expr::Literal(value, _) => value.to_array().map_or(value.to_string(), |array| {
            viewmill_change::text::excerpt(&array, 0).replace('"', "'")
        }),
        Expr::Alias(alias) => display(&alias.expr),
        Expr::Column(column) => super::shown_name(&column.name).into(),
        Expr::Not(test) => format!("NOT {}", display(test)),
        _ if super::uncast(expr) != expr => display(super::uncast(expr)),
        Expr::BinaryExpr(pair) => {
            format!("{} {} {}", display(&pair.left), pair.op, display(&pair.right))
        }
        Expr::IsNull(value) => format!("{} IS NULL", display(value)),
        Expr::IsNotNull(value) => format!("{} IS NOT NULL", display(value)),
        Expr::InList(test) => format!(
            "{} {}IN ({})",
            display(&test.expr),
            if test.negated { "NOT " } else { "" },
            list(&test.list)
        ),
        Expr::ScalarFunction(call) => {
            match (operators.iter().find(|(name, _)| *name == call.name()), &call.args[..]) {
                (Some((_, sign)), [left, right]) => {
                    format!("{} {sign} {}", display(left), display(right))
                }
                (_, [value, Expr::Literal(witness, _)]) if call.name() == "__cast" => format!(
                    "CAST({} AS {})",
                    display(value),
                    viewmill_change::types::name(&witness.data_type())
                ),
                (_, [value]) if call.name() == "__key" => display(value),
                (_, args) => format!("{}({})", call.name().trim_start_matches('_'), list(args)),
            }
        }
        Expr::AggregateFunction(call) => {
            let (params, name) = (&call.params, call.func.name().to_uppercase());
            let (args, limit) = match &params.args[..] {
                [Expr::Literal(..)] if name == "COUNT" => ("*".into(), String::new()),
                [value, limit] if name == "ARRAY_AGG" => {
                    (display(value), format!(" LIMIT {}", display(limit)))
                }
                args => (list(args), String::new()),
            };
            let order = params
                .order_by
                .iter()
                .map(|key| display(&key.expr) + if key.asc { "" } else { " DESC" })
                .reduce(|a, b| format!("{a}, {b}"));
            let filter = params
                .filter
                .as_ref()
                .map_or(String::new(), |filter| format!(" FILTER (WHERE {})", display(filter)));
            format!(
                "{name}({}{args}{}{limit}){filter}",
                if params.distinct { "DISTINCT " } else { "" },
                order.map_or(String::new(), |keys| format!(" ORDER BY {keys}"))
            )
        }
        other => other.human_display().to_string().replace(super::HIDDEN, "#"),
    }
}
