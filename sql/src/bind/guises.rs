//! Casts to `regclass` and the other [`Guise`]s, and from those to text.

use arrow::datatypes::DataType;
use datafusion_expr::lit;
use viewmill_change::{Result, types};

use super::expression::expression;
use super::typed::{Typed, converted};
use super::{Binder, Bound, calls, literals, operators};
use crate::ast::{self, ArrayElemTypeDef};
use crate::name::folded;
use crate::{Guise, algebra, refuse};

/// The name of the type or of its elements, if PostgreSQL has it only for its catalog, and whether it is an array.
pub(crate) fn catalog_type(written: &ast::DataType) -> Option<(String, bool)> {
    let name = match written {
        ast::DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => {
            return Some((catalog_type(item)?.0, true));
        }
        ast::DataType::Regclass => "regclass".into(),
        ast::DataType::Custom(name, _) => calls::function_name(name),
        _ => return None,
    };
    Guise::named(&name).is_some().then_some((name, false))
}

/// The cast, if it is to one of the catalog's types.
pub(super) fn cast(
    binder: &mut Binder,
    value: &ast::Expr,
    written: &ast::DataType,
) -> Result<Option<Typed>> {
    let Some((name, is_array)) = catalog_type(written) else { return Ok(None) };
    let (value, guise) = (expression(binder, value)?, Guise::named(&name));
    let element = match guise {
        Some(Guise::Char | Guise::Name) => DataType::Utf8,
        Some(Guise::Vector) => types::list(DataType::Int16),
        _ => DataType::Int64,
    };
    let is_by_name = guise.is_some_and(Guise::is_shown_as_text);
    refuse(&[(
        is_by_name && (is_array || guise == Some(Guise::Vector)),
        &format!("a cast to {written}"),
    )])?;
    let mut cast = if is_by_name && matches!(value.data_type, DataType::Null | DataType::Utf8) {
        calls::function(binder, "__number_of", vec![Typed::literal(name), value])?
    } else {
        literals::cast_to(binder, value, &if is_array { types::list(element) } else { element })?
    };
    if guise == Some(Guise::Char) && !is_array {
        cast = calls::function(binder, "left", vec![cast, Typed::literal(1i64)])?;
    }
    Ok(Some(Typed { guise, ..cast }))
}

/// `value` as its text, if that is what a result has of it. A view has no catalog to ask for names.
pub(super) fn shown(binder: &mut Binder, mut value: Typed) -> Result<Typed> {
    let is_array = matches!(value.data_type, DataType::List(_));
    match value.guise.take_if(|guise| guise.is_shown_as_text() && binder.relations.has_session()) {
        Some(Guise::Vector) => {
            calls::function(binder, "array_to_string", vec![value, Typed::literal(" ")])
        }
        Some(guise) => {
            refuse(&[(is_array, &format!("an array of {} as text", guise.name()))])?;
            calls::function(binder, "__name_of", vec![Typed::literal(guise.name()), value])
        }
        None => Ok(value),
    }
}

/// A statement's result, with each column as it is shown.
pub(super) fn result(binder: &mut Binder, bound: Bound) -> Result<Bound> {
    if !binder.relations.has_session() {
        return Ok(Bound { guises: vec![None; bound.names.len()], ..bound });
    } else if !bound.guises.iter().flatten().any(|guise| guise.is_shown_as_text()) {
        return Ok(bound);
    }
    let (mut outputs, mut guises) = (Vec::new(), Vec::new());
    for (value, name) in bound.values().into_iter().zip(&bound.names) {
        let value = shown(binder, value)?;
        guises.push(value.guise);
        outputs.push((value.expr, binder.names.column(name)));
    }
    Ok(Bound { plan: algebra::project(bound.plan, outputs), guises, ..bound })
}

/// The guise of a call of `function`, whose first argument has the guise `first`.
pub(super) fn of_call(function: &str, first: Option<Guise>) -> Option<Guise> {
    match function {
        "coalesce" | "nullif" | "greatest" | "least" | "min" | "max" => first,
        "array_agg" | "make_array" => first.filter(|guise| *guise != Guise::Vector),
        "pg_my_temp_schema" => Some(Guise::Oid),
        _ => Guise::named(function.strip_prefix("to_reg").map(|_| &function[3..])?),
    }
}

/// The order in which PostgreSQL happens to hold `value`, if that is the name of a column or an enum's
/// label. Tools rely on it, and collect those with no `ORDER BY`.
pub(super) fn usual_order(binder: &mut Binder, value: &ast::Expr) -> Option<ast::OrderByExpr> {
    let mut key = value.clone();
    let column = match &mut key {
        ast::Expr::Identifier(column) => column,
        ast::Expr::CompoundIdentifier(path) => path.last_mut()?,
        _ => return None,
    };
    *column = ast::Ident::new(match folded(column).as_str() {
        "attname" => "attnum",
        "enumlabel" => "enumsortorder",
        _ => return None,
    });
    let is_of_catalog = expression(binder, value).ok()?.guise == Some(Guise::Name);
    (is_of_catalog && expression(binder, &key).is_ok()).then(|| ast::OrderByExpr {
        expr: key,
        options: Default::default(),
        with_fill: None,
    })
}

/// `position`, which counts from 1, `moved` by so much if `array` counts from 0.
pub(super) fn rebased(
    binder: &mut Binder,
    array: Option<Guise>,
    position: Typed,
    moved: i32,
) -> Result<Typed> {
    if array != Some(Guise::Vector) {
        return Ok(position);
    }
    let by = Typed::new(lit(moved), DataType::Int32);
    let by = Typed::new(converted(binder, by, &position.data_type)?, position.data_type.clone());
    operators::arithmetic(binder, "+", "__add", position, by)
}
