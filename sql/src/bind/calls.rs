//! A call, which is of a scalar function, a set-returning function, an aggregate or a window function.

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, Volatility, lit};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Error, Result};
use viewmill_plan::catalog::{self, Function, Typing};
use viewmill_plan::function::Retractable;
use viewmill_plan::{FORMS, WINDOW_FUNCTIONS};

use super::expression::{conditionally, expression, expressions};
use super::typed::{Typed, converted, unmatched};
use super::{
    Binder, access, aggregates, at, collections, dates, forms, guises, routines, whole_rows,
    windows,
};
use crate::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use crate::name::folded;
use crate::{algebra, refuse, template, unsupported};

pub(super) fn function_name(name: &ast::ObjectName) -> String {
    let parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()).map(folded));
    parts
        .strip_prefix(&["pg_catalog".to_string()])
        .filter(|rest| rest.len() == 1)
        .unwrap_or(&parts)
        .join(".")
}

pub(crate) fn name_of(call: &ast::Function) -> String {
    function_name(&call.name)
}

pub(super) fn is_window_function(name: &str) -> bool {
    WINDOW_FUNCTIONS.iter().any(|(names, ..)| names.contains(&name))
}

pub(crate) fn is_aggregate(name: &str) -> bool {
    viewmill_plan::function::aggregate(name).is_some() || collections::AGGREGATES.contains(&name)
}

fn is_form(name: &str) -> bool {
    FORMS.iter().any(|(names, ..)| names.contains(&name))
}

fn is_in_catalog(name: &str) -> bool {
    !name.starts_with("__") && !catalog::named(name).is_empty()
}

/// Whether the name has a meaning that no user has given it.
pub(crate) fn is_built_in(name: &str) -> bool {
    is_in_catalog(name) || is_form(name) || is_aggregate(name) || is_window_function(name)
}

/// Whether `call` can only be of a function that a user has made.
pub(crate) fn is_users_call(call: &ast::Function) -> bool {
    let name = name_of(call);
    let is_position = ["offset", "ordinal", "week"].contains(&name.trim_start_matches("safe_"));
    matches!(call.args, FunctionArguments::List(_))
        && !is_position
        && !is_built_in(name.trim_start_matches("safe."))
}

/// Arguments that are all plain expressions.
pub(super) fn values_of(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let value = |arg| match arg {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) => Ok(value),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)) => {
            Err(unsupported("table.* as an argument"))
        }
        FunctionArg::Unnamed(_) => Err(Code::WrongKind.error("only COUNT takes *")),
        FunctionArg::Named { .. } | FunctionArg::ExprNamed { .. } => {
            Err(unsupported("a named argument"))
        }
    };
    args.iter().map(value).collect()
}

/// The arguments of a call that may have no clause.
pub(super) fn plain_arguments(call: &ast::Function) -> Result<Vec<&ast::Expr>> {
    let ast::Function {
        name: _,
        uses_odbc_syntax: _,
        parameters: _,
        args,
        filter,
        null_treatment,
        over,
        within_group,
    } = call;
    let shown = name_of(call).to_uppercase();
    let list = match args {
        FunctionArguments::None => return Ok(Vec::new()),
        FunctionArguments::Subquery(_) => return Err(unsupported(format!("{shown}(subquery)"))),
        FunctionArguments::List(list) => list,
    };
    let has_clause =
        filter.is_some() || null_treatment.is_some() || over.is_some() || !within_group.is_empty();
    if has_clause || list.duplicate_treatment.is_some() || !list.clauses.is_empty() {
        return Err(
            Code::WrongKind.error(format!("{shown} is not an aggregate, so it takes no clause"))
        );
    }
    values_of(&list.args)
}

pub(super) fn call(binder: &mut Binder, call: &ast::Function) -> Result<Typed> {
    let name = name_of(call);
    refuse(&[(call.parameters != FunctionArguments::None, "a call with two lists of arguments")])?;
    if let (FunctionArguments::None, [ast::ObjectNamePart::Identifier(word)]) =
        (&call.args, &call.name.0[..])
    {
        // The parser takes `user` for a call, though a column may have that name.
        return access::name(binder, std::slice::from_ref(word));
    }
    if let ("array", FunctionArguments::Subquery(query)) = (name.as_str(), &call.args) {
        return collections::of_subquery(binder, query);
    } else if let Some(call) = whole_rows::without_stars(call) {
        return self::call(binder, &call);
    } else if let Some(value) = collections::aggregate(binder, &name, call)? {
        return Ok(value);
    } else if let Some(inner) = name.strip_prefix("safe.").filter(|inner| is_built_in(inner)) {
        refuse(&[(is_aggregate(inner) || is_window_function(inner), "SAFE. before an aggregate")])?;
        return binder.with_safety(true, |binder| scalar(binder, inner, call));
    }
    if name == "information_schema._pg_expandarray" {
        let args = expressions(binder, plain_arguments(call)?)?;
        let pairs = function(binder, "__numbered_elements", args)?;
        return rows_of(binder, "_pg_expandarray", pairs);
    }
    let is_aggregate = is_aggregate(&name);
    if call.over.is_some() && (is_aggregate || is_window_function(&name)) {
        return windows::call(binder, &name, call);
    } else if is_aggregate || name == "nth_value" {
        return aggregates::call(binder, &name, call);
    } else if is_window_function(&name) {
        refuse(&[(!call.within_group.is_empty(), "a rank WITHIN GROUP")])?;
        return Err(Code::WrongKind.error(format!("the window function {name} needs OVER")));
    }
    match (name.as_str(), is_built_in(&name)) {
        (_, true) => scalar(binder, &name, call),
        (template::IN_ZONE | template::LITERALS_IN | template::NEXT_NUMBER, _) => {
            own_call(binder, &name, call)
        }
        _ => {
            let args = plain_arguments(call);
            routines::call(binder, &call.name, args)
        }
    }
}

/// A call that we have written ourselves.
fn own_call(binder: &mut Binder, name: &str, call: &ast::Function) -> Result<Typed> {
    let args = plain_arguments(call)?;
    if name == template::NEXT_NUMBER {
        let args = expressions(binder, args)?;
        return function(binder, "__next_number", args);
    }
    let zone =
        Zone::of_arrow_name(expression(binder, args[0])?.given().text().unwrap_or_default())?;
    let is_for_literals = name == template::LITERALS_IN;
    binder.in_zone(if is_for_literals { binder.zone } else { zone }, |binder| {
        binder.literal_zone = Some(zone);
        expression(binder, args[1])
    })
}

/// A call of a form or of an entry in the catalog.
fn scalar(binder: &mut Binder, name: &str, call: &ast::Function) -> Result<Typed> {
    if let ("make_interval", FunctionArguments::List(list)) = (name, &call.args)
        && list.args.iter().any(|arg| matches!(arg, FunctionArg::Named { .. }))
    {
        let args = by_name(
            binder,
            &list.args,
            &["years", "months", "weeks", "days", "hours", "mins", "secs"],
        )?;
        return function(binder, name, args);
    }
    let args = plain_arguments(call)?;
    if let Some(value) = dates::form(binder, name, &args)? {
        return Ok(value);
    } else if is_form(name) {
        return forms::form(binder, name, &args);
    }
    if args.is_empty()
        && let Some(value) = binder.relations.session_value(name)
    {
        return Ok(Typed::literal(value));
    }
    let args = match catalog::named(name)[0].name {
        "format" | "concat" | "concat_ws" | "quote_literal" | "quote_nullable" => {
            let args = expressions(binder, args)?.into_iter();
            args.map(|arg| guises::shown(binder, arg)).collect::<Result<_>>()?
        }
        "coalesce" => conditionally(binder, "COALESCE", |binder| expressions(binder, args))?,
        "age" if args.len() == 1 => {
            let today = forms::bare_word(binder, "current_date")?;
            today.into_iter().chain(expressions(binder, args)?).collect()
        }
        "now" if args.len() == 1 => {
            let now = function(binder, name, Vec::new())?;
            let args = vec![now, expression(binder, args[0])?];
            return function(binder, "__round_time", args);
        }
        "format_timestamp" | "unix_seconds" | "unix_millis" | "unix_micros" => {
            args.into_iter().map(|arg| dates::time(binder, arg)).collect::<Result<_>>()?
        }
        _ => expressions(binder, args)?,
    };
    let first = args.first().and_then(|first| first.guise);
    let (value, entry) = array_or_value(binder, name, args)?;
    match entry.name {
        "generate_subscripts" => {
            let position = rows_of(binder, name, value)?;
            guises::rebased(binder, first, position, -1)
        }
        "array_lower" | "array_upper" => guises::rebased(binder, first, value, -1),
        _ if entry.gives_rows => rows_of(binder, name, value),
        _ => Ok(value),
    }
}

/// The arguments for the parameters called `names`, each of which is zero unless it is given.
fn by_name(binder: &mut Binder, args: &[FunctionArg], names: &[&str]) -> Result<Vec<Typed>> {
    let mut values = vec![None; names.len()];
    for (position, arg) in args.iter().enumerate() {
        let (place, value) = match arg {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                (names.iter().position(|known| *known == folded(name)), value)
            }
            other => (Some(position), values_of(std::slice::from_ref(other))?[0]),
        };
        let Some(slot @ None) = place.and_then(|place| values.get_mut(place)) else {
            let error = Code::UndefinedFunction
                .error(format!("the argument {arg} is unknown or given twice"));
            return Err(at(error.with_hint(format!("the names are {}", names.join(", "))), arg));
        };
        *slot = Some(expression(binder, value)?);
    }
    Ok(values.into_iter().map(|value| value.unwrap_or(Typed::literal(0i64))).collect())
}

pub(super) fn unknown(name: &str) -> Error {
    let described =
        FORMS.iter().chain(WINDOW_FUNCTIONS).flat_map(|(names, ..)| names.iter().copied());
    Code::UndefinedFunction
        .error(format!("function \"{name}\" does not exist"))
        .suggesting(name, catalog::names().chain(Retractable::names()).chain(described))
}

pub(super) fn no_signature(name: &str, args: &[Typed]) -> Error {
    let types = Vec::from_iter(args.iter().map(Typed::type_name)).join(", ");
    let error = Code::UndefinedFunction.error(format!("function {name}({types}) does not exist"));
    let known = Vec::from_iter(catalog::named(name).iter().map(|function| function.signature()));
    match known.len() {
        1..=4 => error.with_hint(format!("add a CAST; there is {}", known.join(" and "))),
        _ => error.with_hint("check its arguments, or add a CAST"),
    }
}

/// The call of the entry that takes `args`.
pub(super) fn function(binder: &mut Binder, name: &str, args: Vec<Typed>) -> Result<Typed> {
    array_or_value(binder, name, args).map(|(value, _)| value)
}

/// Likewise, with that entry, which says whether the result is an array that stands for rows.
pub(super) fn array_or_value(
    binder: &mut Binder,
    name: &str,
    args: Vec<Typed>,
) -> Result<(Typed, &'static Function)> {
    let given = Vec::from_iter(args.iter().map(Typed::given));
    match catalog::resolve(name, &given) {
        Some((function, typing)) => Ok((applied(binder, (function, typing), args)?, function)),
        None if ["coalesce", "greatest", "least"].contains(&name) && !args.is_empty() => {
            Err(unmatched(&args, &name.to_uppercase()))
        }
        None => Err(no_signature(name, &args)),
    }
}

pub(super) fn applied(
    binder: &mut Binder,
    (function, typing): (&'static Function, Typing),
    args: Vec<Typed>,
) -> Result<Typed> {
    if function.needs_session && !binder.relations.has_session() {
        let name = function.name;
        return Err(unsupported(format!("{name} in a view or a policy")).naming(name));
    }
    let first = args.first().filter(|first| Some(&first.data_type) == typing.takes.first());
    let guise = guises::of_call(function.name, first.and_then(|first| first.guise));
    let args = arguments(binder, args, &typing.takes)?;
    let (mut function, mut args) = algebra::zoned(binder.zone, function, args, &typing);
    if binder.is_safe && function.can_fail && function.volatility == Volatility::Immutable {
        args.insert(0, lit(function.signature()));
        function = catalog::named("__safe")[0];
    }
    let call = algebra::applied(function, args, typing.takes.first(), typing.returns.clone());
    Ok(Typed { guise, ..Typed::new(call, typing.returns) })
}

/// Each of `args` as the type in its place among `takes`.
pub(super) fn arguments(
    binder: &mut Binder,
    args: Vec<Typed>,
    takes: &[DataType],
) -> Result<Vec<Expr>> {
    args.into_iter().zip(takes).map(|(arg, to)| converted(binder, arg, to)).collect()
}

/// A value for which the query gets a row for each element of `array`.
pub(super) fn rows_of(binder: &mut Binder, name: &str, array: Typed) -> Result<Typed> {
    let DataType::List(item) = array.data_type else { unreachable!("a set is bound as an array") };
    let clause = binder.level().clause;
    if !clause.takes_sets {
        let message =
            format!("the set-returning function {name} is not allowed in {}", clause.name);
        return Err(Code::Unsupported.error(message).with_hint("put it in FROM"));
    }
    let known = binder.level().sets.iter().find(|(other, _)| *other == array.expr);
    let column = match known.map(|(_, column)| column.clone()) {
        Some(column) => column,
        None => {
            let column = binder.names.column(name);
            binder.level().sets.push((array.expr, column.clone()));
            column
        }
    };
    Ok(Typed::new(column.into(), item.data_type().clone()))
}
