//! An expression with its type, and how values come to have one type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::Placeholder;
use datafusion_expr::{Expr, lit};
use viewmill_change::{Code, Error, Result, cast_in, types};
use viewmill_plan::catalog::{Given, Typing, common_type, named};
use viewmill_plan::from_datafusion;

use super::{Binder, guises};
use crate::{Guise, algebra, parameters};

#[derive(Clone, PartialEq)]
pub(super) struct Typed {
    pub expr: Expr,
    /// `DataType::Null` for a quoted literal, a NULL or a parameter that has no type yet.
    pub data_type: DataType,
    /// Where a quoted literal was written, for the error if it does not fit its type.
    pub place: Option<(u64, u64)>,
    pub guise: Option<Guise>,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type, place: None, guise: None }
    }

    pub fn test(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self::new(lit(value.clone()), value.data_type())
    }

    pub fn is_untyped(&self) -> bool {
        self.data_type.is_null()
    }

    pub fn given(&self) -> Given {
        Given { data_type: self.data_type.clone(), constant: self.expr.as_literal().cloned() }
    }

    pub fn type_name(&self) -> String {
        if self.is_untyped() { "unknown".into() } else { types::name(&self.data_type) }
    }
}

/// `value` as a `to`, by a cast if it has another type. A literal that does not fit is an error now.
pub(super) fn converted(binder: &mut Binder, value: Typed, to: &DataType) -> Result<Expr> {
    let cast = |binder: &Binder, value: Expr, from: &DataType| match binder.is_safe && from != to {
        true => try_cast(binder, value, from, to),
        false => algebra::cast_in(binder.zone, value, from, to),
    };
    if !value.is_untyped() {
        let value = if *to == DataType::Utf8 { guises::shown(binder, value)? } else { value };
        return Ok(cast(binder, value.expr, &value.data_type));
    }
    match value.expr {
        Expr::Placeholder(Placeholder { id, field: None }) => {
            let index = parameters::index(&id).expect("the parser checked it");
            binder.parameters[index].get_or_insert(to.clone());
            let field = Some(Arc::new(Field::new("", to.clone(), true)));
            Ok(Expr::Placeholder(Placeholder { id, field }))
        }
        text @ Expr::Placeholder(_) => Ok(cast(binder, text, &DataType::Utf8)),
        text @ Expr::Literal(ScalarValue::Utf8(Some(_)), _) if binder.is_safe => {
            Ok(cast(binder, text, &DataType::Utf8))
        }
        Expr::Literal(text @ ScalarValue::Utf8(Some(_)), _) if *to != DataType::Utf8 => {
            let (line, column) = value.place.unwrap_or_default();
            let zone = binder.literal_zone.unwrap_or(binder.zone);
            let read = cast_in(&text.to_array().map_err(from_datafusion)?, to, zone);
            let read = read.map_err(|error| error.near(line, column))?;
            Ok(lit(ScalarValue::try_from_array(&read, 0).map_err(from_datafusion)?))
        }
        text @ Expr::Literal(ScalarValue::Utf8(Some(_)), _) => Ok(text),
        _ => Ok(algebra::null(to)),
    }
}

/// A cast that gives NULL for a value that does not fit.
pub(super) fn try_cast(binder: &Binder, value: Expr, from: &DataType, to: &DataType) -> Expr {
    let typing = Typing { takes: vec![from.clone(), to.clone()], returns: to.clone() };
    let args = vec![value, algebra::null(to)];
    let (function, args) = algebra::zoned(binder.zone, named("__try_cast")[0], args, &typing);
    algebra::applied(function, args, None, typing.returns)
}

/// `value` where nothing else gives it a type. What has none is text.
pub(super) fn settled(binder: &mut Binder, value: Typed) -> Result<Typed> {
    let data_type = types::canonical(&value.data_type);
    let guise = value.guise;
    Ok(Typed { guise, ..Typed::new(converted(binder, value, &data_type)?, data_type) })
}

/// `value` as the condition of `clause`.
pub(super) fn condition(binder: &mut Binder, value: Typed, clause: &str) -> Result<Expr> {
    if !value.is_untyped() && value.data_type != DataType::Boolean {
        let message =
            format!("the argument of {clause} must be BOOLEAN, not {}", value.type_name());
        return Err(Code::TypeMismatch.error(message));
    }
    converted(binder, value, &DataType::Boolean)
}

/// `value` as a count or a position, for which any number is rounded.
pub(super) fn whole_number(binder: &mut Binder, value: Typed, what: &str) -> Result<Expr> {
    if !value.is_untyped() && !value.data_type.is_numeric() {
        let message = format!("{what} must be an integer, not {}", value.type_name());
        return Err(Code::TypeMismatch.error(message));
    }
    converted(binder, value, &DataType::Int64)
}

/// The type that `values` have in common in `construct`, such as a `CASE`.
pub(super) fn shared_type(values: &[Typed], construct: &str) -> Result<DataType> {
    common_type(&Vec::from_iter(values.iter().map(Typed::given)))
        .ok_or_else(|| unmatched(values, construct))
}

pub(super) fn unmatched(values: &[Typed], construct: &str) -> Error {
    let mut typed = values.iter().filter(|value| !value.is_untyped());
    let first = typed.next().unwrap_or(&values[0]);
    let fits = |other: &&Typed| common_type(&[first.given(), other.given()]).is_some();
    let other = typed.clone().find(|other| !fits(other)).or(typed.next_back()).unwrap_or(first);
    let message = format!(
        "{construct} types {} and {} cannot be matched",
        first.type_name(),
        other.type_name()
    );
    Code::TypeMismatch.error(message).with_hint("add a CAST")
}

pub(super) fn all_converted(
    binder: &mut Binder,
    values: Vec<Typed>,
    to: &DataType,
) -> Result<Vec<Expr>> {
    values.into_iter().map(|value| converted(binder, value, to)).collect()
}
