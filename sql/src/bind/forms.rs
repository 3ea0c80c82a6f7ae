//! The calls that have no one kernel, and are written out as other expressions.

use arrow::datatypes::DataType;
use viewmill_change::{Code, Result, types};

use super::expression::{chosen, conditionally, expression, expressions};
use super::typed::{Typed, condition, settled};
use super::{Binder, access, aggregates, calls, literals, operators};
use crate::algebra::{self, HIDDEN};
use crate::{ast, template, unsupported};

/// The function that gives an array's own elements in `FROM`, where `unnest` would flatten it.
pub(super) const ELEMENTS: &str = "\u{1}elements";

/// The value of a word such as `current_date`, which needs no brackets.
pub(super) fn bare_word(binder: &mut Binder, word: &str) -> Result<Option<Typed>> {
    let now = |binder: &mut Binder, to: &DataType| {
        let now = calls::function(binder, "now", Vec::new())?;
        literals::cast_to(binder, now, to)
    };
    Ok(Some(match word {
        "current_timestamp" => now(binder, &types::timestamptz())?,
        "localtimestamp" => now(binder, &types::TIMESTAMP)?,
        "current_date" => now(binder, &DataType::Date32)?,
        "current_time" | "localtime" => now(binder, &types::TIME)?,
        "current_user" | "current_role" | "session_user" | "user" => {
            match binder.relations.session_value(word) {
                Some(name) => Typed::literal(name),
                None => calls::function(binder, "current_user", Vec::new())?,
            }
        }
        // No schema of the search path exists.
        "current_schema"
            if binder.relations.session_value(word).is_some_and(|it| it.is_empty()) =>
        {
            Typed::new(algebra::null(&DataType::Utf8), DataType::Utf8)
        }
        "current_schema" | "current_catalog" => session_value(binder, word)?,
        _ => return Ok(None),
    }))
}

fn session_value(binder: &Binder, name: &str) -> Result<Typed> {
    let value = binder.relations.session_value(name).map(Typed::literal);
    value.ok_or_else(|| unsupported(format!("{name} in a view or a policy")))
}

/// A call of one of [`viewmill_plan::FORMS`].
pub(super) fn form(binder: &mut Binder, name: &str, written: &[&ast::Expr]) -> Result<Typed> {
    let args = match (name, written) {
        ("grouping", [_, ..]) => return aggregates::grouping(binder, written),
        ("unnest", [array]) => {
            let array = unnested(binder, array)?;
            return calls::rows_of(binder, name, array);
        }
        (_, [array, ast::Expr::Lambda(lambda)]) => {
            return over_elements(binder, name, array, lambda);
        }
        ("if" | "nvl2", _) => {
            conditionally(binder, "IF", |binder| expressions(binder, written.iter().copied()))?
        }
        _ => expressions(binder, written.iter().copied())?,
    };
    match (name, &args[..]) {
        ("if", [test, yes, no]) => {
            let test = condition(binder, test.clone(), "IF")?;
            chosen(binder, None, vec![test], vec![yes.clone(), no.clone()])
        }
        ("nvl2", [value, yes, no]) => {
            let test = algebra::folded(value.expr.clone().is_not_null());
            chosen(binder, None, vec![test], vec![yes.clone(), no.clone()])
        }
        ("pg_typeof", [value]) => Ok(Typed::literal(crate::types::long_name(&value.data_type))),
        ("safe_add" | "safe_subtract" | "safe_multiply", [_, _]) | ("safe_negate", [_]) => {
            let entry = name.replace("safe_", "__");
            binder.with_safety(true, |binder| operators::operator(binder, name, &entry, args))
        }
        ("generate_array", [_, _] | [_, _, _]) => calls::function(binder, "generate_series", args),
        ("jsonb_populate_record" | "json_populate_record", [base, object]) => {
            record(binder, object.clone(), base.clone())
        }
        (_, [_, ..]) if name.ends_with("_record") || name.ends_with("_recordset") => {
            Err(unsupported(format!("{name} outside FROM")))
        }
        ("struct" | "row", _) => literals::row(binder, args),
        ("named_struct", [_, _, ..]) if args.len() % 2 == 0 => {
            let field = |pair: &[Typed]| Ok((constant_name(&pair[0])?, pair[1].clone()));
            let fields = args.chunks(2).map(field).collect::<Result<_>>()?;
            literals::make_struct(binder, fields)
        }
        ("get_field", [value, names @ ..]) if !names.is_empty() => names
            .iter()
            .try_fold(value.clone(), |value, name| access::field(value, &constant_name(name)?)),
        ("current_database", []) => session_value(binder, name),
        (_, [])
            if let Some(value) =
                bare_word(binder, if name == "today" { "current_date" } else { name })? =>
        {
            Ok(value)
        }
        _ => Err(calls::no_signature(name, &args)),
    }
}

/// The struct `base`, with the fields that the JSON `object` has keys for.
pub(super) fn record(binder: &mut Binder, object: Typed, base: Typed) -> Result<Typed> {
    if types::fields(&base.data_type).is_none() {
        return Err(calls::no_signature("jsonb_populate_record", &[base, object]));
    }
    calls::function(binder, "__json_record", vec![object, base])
}

fn constant_name(name: &Typed) -> Result<String> {
    let name = name.given().text().map(String::from);
    name.ok_or_else(|| Code::TypeMismatch.error("a field's name must be a constant text"))
}

/// The argument of `unnest`, before it is known to be an array.
pub(super) fn unnest_argument(binder: &mut Binder, written: &ast::Expr) -> Result<Typed> {
    match written {
        // Here a series stands for the array of its values.
        ast::Expr::Function(call) if calls::name_of(call) == "generate_series" => {
            let args = expressions(binder, calls::plain_arguments(call)?)?;
            calls::function(binder, "generate_series", args)
        }
        other => expression(binder, other).and_then(|value| settled(binder, value)),
    }
}

/// The array of all that `unnest` gives. An array of arrays gives the elements of the innermost.
pub(super) fn unnested(binder: &mut Binder, written: &ast::Expr) -> Result<Typed> {
    let array = unnest_argument(binder, written)?;
    flattened(binder, array)
}

pub(super) fn flattened(binder: &mut Binder, array: Typed) -> Result<Typed> {
    match &array.data_type {
        DataType::List(item) if matches!(item.data_type(), DataType::List(_)) => {
            calls::function(binder, "__flatten", vec![array])
        }
        DataType::List(_) => Ok(array),
        _ => Err(calls::no_signature("unnest", &[array])),
    }
}

/// A function that takes a lambda, as a subquery on the array's elements.
fn over_elements(
    binder: &mut Binder,
    name: &str,
    array: &ast::Expr,
    lambda: &ast::LambdaFunction,
) -> Result<Typed> {
    let ast::LambdaFunction { params, body, syntax: _ } = lambda;
    let [ast::LambdaFunctionParameter { name: element, data_type: None }] = &params[..] else {
        return Err(unsupported("a lambda with several parameters, or with a type,"));
    };
    let rows = format!(
        "\"{ELEMENTS}\"(\"{HIDDEN}array\") WITH ORDINALITY AS \"{HIDDEN}u\"({element}, \"{HIDDEN}n\")"
    );
    let order = format!("ORDER BY \"{HIDDEN}n\"");
    let value = match name.rsplit('_').next() {
        Some("transform") => {
            format!("coalesce((SELECT array_agg($2 {order}) FROM {rows}), '{{}}')")
        }
        Some("filter") => {
            format!("coalesce((SELECT array_agg({element} {order}) FROM {rows} WHERE $2), '{{}}')")
        }
        Some("first") => format!("(SELECT {element} FROM {rows} WHERE $2 {order} LIMIT 1)"),
        Some("match") => format!("true IN (SELECT $2 FROM {rows})"),
        _ => return Err(unsupported(format!("a lambda in {name}"))),
    };
    let text = format!(
        "(SELECT CASE WHEN \"{HIDDEN}array\" IS NOT NULL THEN {value} END FROM (SELECT $1 AS \"{HIDDEN}array\") AS \"{HIDDEN}s\")"
    );
    expression(binder, &template::expr(&text, [array.clone(), *body.clone()]))
}
