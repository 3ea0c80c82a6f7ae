//! Chooses among the entries of one name, by the cheapest conversions of the arguments.

use arrow::datatypes::DataType;
use viewmill_change::types;

use super::function::{Kind, Signature};
use super::typing::{decimal, digits, rank};
use super::{Function, Given, Typing, common_type, converts_implicitly, literal_type, named};

/// The entry that a call of `name` means, with its types. None if no entry takes these arguments.
pub fn resolve(name: &str, given: &[Given]) -> Option<(&'static Function, Typing)> {
    let entries = named(name).iter().copied();
    let listed = entries.clone().filter_map(|function| Some((function, listed(function, given)?)));
    let cheapest = listed.min_by_key(|(_, (cost, _))| *cost);
    let ruled = || {
        entries.clone().find_map(|function| match function.signature {
            Signature::Ruled { rule, .. } => Some((function, rule(given)?)),
            Signature::Listed { .. } => None,
        })
    };
    // Beside a number, an operand with no type is a number too, and not a date or an interval.
    let is_arithmetic = name.starts_with("__")
        && given.iter().all(|arg| arg.data_type.is_numeric() || arg.data_type.is_null());
    let cheapest = cheapest.map(|(function, (_, typing))| (function, typing));
    if is_arithmetic { ruled().or(cheapest) } else { cheapest.or_else(ruled) }
}

/// The one type of a kind, if it has only one.
fn fixed(kind: Kind) -> Option<DataType> {
    Some(match kind {
        Kind::Bool => DataType::Boolean,
        Kind::Int2 => DataType::Int16,
        Kind::Int4 => DataType::Int32,
        Kind::Int8 => DataType::Int64,
        Kind::Float4 => DataType::Float32,
        Kind::Float8 => DataType::Float64,
        Kind::Text => DataType::Utf8,
        Kind::TextArray => types::list(DataType::Utf8),
        Kind::Bytes => DataType::Binary,
        Kind::Date => DataType::Date32,
        Kind::Time => types::TIME,
        Kind::Timestamp => types::TIMESTAMP,
        Kind::Timestamptz => types::timestamptz(),
        Kind::Interval => types::INTERVAL,
        Kind::Jsonb => types::JSONB,
        Kind::Uuid => types::UUID,
        Kind::Decimal | Kind::Any | Kind::Element | Kind::Array => return None,
    })
}

/// What it costs to give a value of `from` for a parameter of `kind`, whose type is `to`.
fn cost(from: &DataType, kind: Kind, to: &DataType) -> u32 {
    let is_generic = matches!(kind, Kind::Any | Kind::Element | Kind::Array);
    match rank(from).zip(rank(to)) {
        _ if from.is_null() => u32::from(kind != Kind::Text),
        _ if is_generic => 10,
        _ if from == to => 0,
        // PostgreSQL prefers DOUBLE to every other number that is not an integer.
        Some((from, to)) if kind == Kind::Float8 => 20 + to.1 - from.1,
        Some(_) if matches!(kind, Kind::Decimal | Kind::Float4) => 30,
        Some((from, to)) => 10 + to.1 - from.1,
        None => 10,
    }
}

/// The cost and the types of a call, if the entry is a listed one and takes these arguments.
fn listed(function: &Function, given: &[Given]) -> Option<(u32, Typing)> {
    let Signature::Listed { takes: kinds, returns, repeats, refine } = function.signature else {
        return None;
    };
    if given.len() < kinds.len() || given.len() > kinds.len() && !repeats {
        return None;
    }
    let kinds = Vec::from_iter((0..given.len()).map(|at| kinds[at.min(kinds.len() - 1)]));
    let element = element_type(&kinds, given)?;
    let mut takes = Vec::new();
    let mut total = 0;
    for (&kind, arg) in kinds.iter().zip(given) {
        let wanted = match kind {
            Kind::Any => types::canonical(&arg.data_type),
            Kind::Element => element.clone(),
            Kind::Array => types::list(element.clone()),
            Kind::Decimal if arg.data_type.is_null() => literal_type(arg, &decimal((1, 0))),
            Kind::Decimal if arg.data_type.is_decimal() => arg.data_type.clone(),
            Kind::Decimal => decimal(digits(&arg.data_type)?),
            _ => fixed(kind)?,
        };
        let is_common = matches!(kind, Kind::Element | Kind::Array);
        if !is_common && !converts_implicitly(&arg.data_type, &wanted) {
            return None;
        }
        total += cost(&arg.data_type, kind, &wanted);
        takes.push(wanted);
    }
    let returns = match (refine, returns) {
        (Some(refine), _) => {
            let converted = |(arg, data_type): (&Given, &DataType)| Given {
                data_type: data_type.clone(),
                constant: arg.constant.as_ref().map(|value| converted(value, data_type)),
            };
            refine(&Vec::from_iter(given.iter().zip(&takes).map(converted)))
        }
        (None, Kind::Element) => element,
        (None, Kind::Array) => types::list(element),
        (None, Kind::Any | Kind::Decimal) => {
            takes[kinds.iter().position(|kind| *kind == returns)?].clone()
        }
        (None, _) => fixed(returns)?,
    };
    Some((total, Typing { takes, returns }))
}

/// A quoted integer as that integer, so that it can decide a result's type.
fn converted(
    value: &datafusion_common::ScalarValue,
    to: &DataType,
) -> datafusion_common::ScalarValue {
    match value.cast_to(to) {
        Ok(number) if to.is_integer() => number,
        _ => value.clone(),
    }
}

/// The type that the call's `Element`s and the elements of its `Array`s have in common.
fn element_type(kinds: &[Kind], given: &[Given]) -> Option<DataType> {
    let mut elements = Vec::new();
    for (kind, arg) in kinds.iter().zip(given) {
        match (kind, &arg.data_type) {
            (Kind::Element, _) | (Kind::Array, DataType::Null) => elements.push(arg.clone()),
            (Kind::Array, DataType::List(item)) => elements.push(Given {
                data_type: item.data_type().clone(),
                constant: arg.constant.clone(),
            }),
            (Kind::Array, _) => return None,
            _ => {}
        }
    }
    common_type(&elements)
}
