//! Casts, number literals and calls, in the forms that give them the dialect's meaning.

use viewmill_change::{Code, Result};
use viewmill_plan::function;

use super::comparisons;
use super::template::{self, take};
use crate::ast::{
    self, BinaryOperator, CastKind, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArguments, UnaryOperator, Value,
};
use crate::name::folded;
use crate::{refuse, types, unsupported};

pub(super) fn expression(expr: &mut Expr) -> Result<()> {
    *expr = match expr {
        _ if let Some(written_out) = comparisons::written_out(expr)? => written_out,
        Expr::SimilarTo { .. } => {
            return Err(
                unsupported("SIMILAR TO").with_hint("use LIKE, or ~ with a regular expression")
            );
        }
        Expr::Collate { .. } => {
            return Err(unsupported("COLLATE").with_hint("text sorts by its bytes"));
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            template::call("__at_zone", vec![take(timestamp), take(time_zone)])
        }
        Expr::Cast { kind, expr, data_type, array, format } => {
            refuse(&[(*array, "CAST ... ARRAY"), (format.is_some(), "CAST ... FORMAT")])?;
            cast(
                take(expr),
                data_type.clone(),
                matches!(kind, CastKind::TryCast | CastKind::SafeCast),
            )
        }
        // DataFusion does not read a time of day in one.
        Expr::Interval(ast::Interval { value, leading_field: None, .. })
            if value.to_string().contains([':', '$']) =>
        {
            cast(take(value), ast::DataType::Interval { fields: None, precision: None }, false)
        }
        Expr::TypedString(typed) => {
            cast(Expr::Value(typed.value.clone()), typed.data_type.clone(), false)
        }
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => match number(digits) {
                Some(typed) => typed,
                None => return Ok(()),
            },
            _ => return Ok(()),
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(**expr, Expr::Value(_)) => {
            template::expr("__negate($1)", [take(expr)])
        }
        Expr::BinaryOp { left, op: BinaryOperator::PGExp, right } => {
            template::expr("power($1, $2)", [double(take(left)), double(take(right))])
        }
        // DataFusion plans the elements of an array literal without the queries around them.
        Expr::Array(array) if !array.elem.is_empty() => {
            template::call("make_array", std::mem::take(&mut array.elem))
        }
        Expr::Struct { values, .. } => {
            for value in values {
                let name = match value {
                    Expr::Identifier(name) => name.clone(),
                    Expr::CompoundIdentifier(parts) => parts[parts.len() - 1].clone(),
                    Expr::Named { name, .. } => name.clone(),
                    _ => continue,
                };
                let expr = match take(value) {
                    Expr::Named { expr, .. } => expr,
                    column => Box::new(column),
                };
                *value = Expr::Named { expr, name: template::quoted(&folded(&name)) };
            }
            return Ok(());
        }
        Expr::Function(call) => {
            let start =
                call.name.0.first().and_then(|part| part.as_ident()).map(|name| name.span.start);
            let (line, column) = start.map_or((0, 0), |start| (start.line, start.column));
            match rewrite_call(call).map_err(|error| error.near(line, column))? {
                Some(replacement) => replacement,
                None => return Ok(()),
            }
        }
        _ => return Ok(()),
    };
    Ok(())
}

fn cast(value: Expr, data_type: ast::DataType, or_null: bool) -> Expr {
    let max_chars = types::max_chars(&data_type);
    let null = Box::new(Expr::value(Value::Null));
    let witness =
        Expr::Cast { kind: CastKind::Cast, expr: null, data_type, array: false, format: None };
    let cast = template::expr(
        if or_null { "__try_cast($1, $2)" } else { "__cast($1, $2)" },
        [value, witness],
    );
    match max_chars {
        Some(length) => template::expr(&format!("\"left\"($1, {length})"), [cast]),
        None => cast,
    }
}

fn double(value: Expr) -> Expr {
    cast(value, ast::DataType::DoublePrecision, false)
}

/// A literal that is not a BIGINT or a DECIMAL as it stands.
fn number(digits: &str) -> Option<Expr> {
    let digits = digits.replace('_', "");
    let text = || Expr::value(Value::SingleQuotedString(digits.clone()));
    if digits.contains(['e', 'E']) || digits.bytes().filter(u8::is_ascii_digit).count() > 38 {
        return Some(double(text()));
    }
    // 2^63 is left for the minus sign that may stand before it.
    let unsigned = digits.parse::<u64>().is_ok_and(|value| value > 1 << 63);
    unsigned
        .then(|| cast(text(), ast::DataType::Decimal(ast::ExactNumberInfo::Precision(20)), false))
}

/// A PostgreSQL date pattern as the `strftime` one that DataFusion takes. One with a `%` is that already.
fn strftime(pattern: &str) -> Result<String> {
    const FIELDS: [(&str, &str); 22] = [
        ("YYYY", "%Y"),
        ("IYYY", "%G"),
        ("YY", "%y"),
        ("FMMonth", "%B"),
        ("Mon", "%b"),
        ("MM", "%m"),
        ("FMMM", "%-m"),
        ("DDD", "%j"),
        ("DD", "%d"),
        ("FMDD", "%-d"),
        ("FMDay", "%A"),
        ("Dy", "%a"),
        ("IW", "%V"),
        ("HH24", "%H"),
        ("HH12", "%I"),
        ("HH", "%I"),
        ("MI", "%M"),
        ("SS", "%S"),
        ("MS", "%3f"),
        ("US", "%6f"),
        ("AM", "%p"),
        ("PM", "%p"),
    ];
    // The letter case of the others decides that of the result.
    let is_numeric = |field: &str| !["AM", "PM"].contains(&field);
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next().filter(|_| !pattern.contains('%')) {
        let field = FIELDS.iter().find(|(field, _)| {
            rest.starts_with(field) || is_numeric(field) && rest.to_uppercase().starts_with(field)
        });
        let (length, text) = match field {
            Some((field, code)) => (field.len(), *code),
            None if let Some((text, _)) =
                rest.strip_prefix('"').and_then(|rest| rest.split_once('"')) =>
            {
                (text.len() + 2, text)
            }
            None if !next.is_alphanumeric() => (next.len_utf8(), &rest[..next.len_utf8()]),
            None => {
                return Err(unsupported(format!("the pattern at '{rest}'"))
                    .with_hint("write it for strftime, as in '%Y-%m-%d'"));
            }
        };
        out.push_str(text);
        rest = &rest[length..];
    }
    Ok(out + rest)
}

fn rewrite_call(call: &mut ast::Function) -> Result<Option<Expr>> {
    let ast::Function {
        name,
        uses_odbc_syntax: _,
        parameters: _,
        args,
        filter,
        null_treatment,
        over,
        within_group,
    } = call;
    let name =
        name.0.iter().filter_map(|part| part.as_ident()).map(folded).collect::<Vec<_>>().join(".");
    let shown = name.to_uppercase();
    let list = match args {
        FunctionArguments::None => return Ok(None),
        FunctionArguments::Subquery(_) => return Err(unsupported(format!("{shown}(subquery)"))),
        FunctionArguments::List(list) => list,
    };
    if let Some(
        ast::WindowType::NamedWindow(name)
        | ast::WindowType::WindowSpec(ast::WindowSpec { window_name: Some(name), .. }),
    ) = over
    {
        return Err(Code::BadStatement.error(format!("window \"{}\" does not exist", name.value)));
    }
    let is_row = |arg: &FunctionArg| {
        matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)))
    };
    refuse(&[(list.args.iter().any(is_row), "table.* as an argument")])?;
    let is_aggregate = function::aggregate(&name).is_some();
    let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    if !is_aggregate && function::window(&name).is_none() {
        if function::named(&name).is_none() && !crate::planner::is_other_function(&name) {
            let error =
                Code::UndefinedFunction.error(format!("function \"{name}\" does not exist"));
            let windows = ["row_number", "rank", "dense_rank", "lag", "lead"];
            return Err(error.suggesting(
                &name,
                function::names().chain(function::Retractable::names()).chain(windows),
            ));
        }
        let has_clause = filter.is_some() || null_treatment.is_some() || over.is_some();
        if distinct || has_clause || !list.clauses.is_empty() || !within_group.is_empty() {
            return Err(Code::WrongKind
                .error(format!("{shown} is not an aggregate, so it takes no clause")));
        }
    }
    let mut values: Vec<&mut Expr> = (list.args.iter_mut())
        .filter_map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        })
        .collect();
    match (name.as_str(), values.as_mut_slice()) {
        ("if", [test, yes, no]) => {
            return Ok(Some(template::expr(
                "CASE WHEN $1 THEN $2 ELSE $3 END",
                [take(test), take(yes), take(no)],
            )));
        }
        ("date", [value]) => return Ok(Some(cast(take(value), ast::DataType::Date, false))),
        // DataFusion would keep a decimal's scale, and cut the result to it.
        ("power" | "pow" | "log", values) => {
            values.iter_mut().for_each(|value| **value = double(take(value)))
        }
        ("to_char" | "to_date" | "to_timestamp", [_, Expr::Value(pattern)]) => {
            if let Value::SingleQuotedString(text) = &mut pattern.value {
                *text = strftime(text)?;
            }
            refuse(&[(
                matches!(pattern.value, Value::Placeholder(_)),
                "a parameter as a date pattern",
            )])?;
        }
        ("array_agg", [_, _, ..]) | ("string_agg", [_, _, _, ..]) => {
            return Err(Code::UndefinedFunction.error(format!("{shown} has too many arguments")));
        }
        _ => {}
    }
    let value = values.first().map(|value| value.to_string().to_lowercase());
    let collects = matches!(name.as_str(), "array_agg" | "string_agg");
    if collects && !within_group.is_empty() {
        list.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(within_group)));
    }
    let argument = |expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr));
    if name == "string_agg" && list.args.len() == 1 {
        list.args.push(argument(template::expr("','", [])));
    }
    for clause in std::mem::take(&mut list.clauses) {
        match clause {
            FunctionArgumentClause::IgnoreOrRespectNulls(_) => list.clauses.push(clause),
            _ if over.is_some() => {
                return Err(unsupported(format!("{clause} inside a window function")));
            }
            FunctionArgumentClause::Limit(limit) if collects => list.args.push(argument(limit)),
            FunctionArgumentClause::OrderBy(ref keys) => {
                if distinct
                    && keys.iter().any(|key| Some(key.expr.to_string().to_lowercase()) != value)
                {
                    let message =
                        format!("{shown} with DISTINCT can only be ordered by its own value");
                    return Err(Code::BadStatement.error(message));
                }
                refuse(&[(name == "any_value", "ORDER BY inside ANY_VALUE")])
                    .map_err(|error| error.with_hint("use MIN_BY or MAX_BY"))?;
                list.clauses.push(clause);
            }
            other => return Err(unsupported(format!("{other} inside {shown}"))),
        }
    }
    Ok(None)
}
