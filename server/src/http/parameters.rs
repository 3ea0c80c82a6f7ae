//! The values of a statement's parameters, from JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray, new_null_array};
use arrow::datatypes::DataType;
use serde::Deserialize;
use serde_json::value::RawValue;
use viewmill_change::{Code, Column, Result, cast_in};
use viewmill_engine::{Client, Prepared};
use viewmill_format::TextOptions;
use viewmill_sql::postgres::{Base, Type};

use crate::pg::decode;

/// They stay text until their types are known, so that a number keeps all its digits.
pub(super) type Parameters = Vec<Box<RawValue>>;

/// SQL, and the values of its `$1`, `$2` and so on.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sql {
    pub sql: String,
    #[serde(default)]
    pub parameters: Parameters,
}

/// A number or a truth has a type of its own, as it would in SQL. Any other value takes that of its place.
pub(super) fn values(
    client: &Client,
    prepared: &Prepared,
    given: &Parameters,
) -> Result<Vec<ArrayRef>> {
    if given.len() != prepared.parameters {
        let message =
            format!("there are {} values for {} parameters", given.len(), prepared.parameters);
        return Err(Code::UndefinedParameter
            .error(message)
            .with_hint("give them as \"parameters\""));
    } else if given.is_empty() {
        return Ok(Vec::new());
    }
    let own = given.iter().map(|value| literal(client, value.get())).collect::<Result<Vec<_>>>()?;
    let known = own.iter().map(|value| Some(value.as_ref()?.data_type().clone())).collect();
    let types = client.parameter_types(prepared, known);
    let mut values = Vec::new();
    for (at, own) in own.into_iter().enumerate() {
        let value = own.map_or_else(|| typed(client, given[at].get(), &types[at]), Ok);
        values.push(value.map_err(|error| error.at(format_args!("parameter ${}", at + 1)))?);
    }
    Ok(values)
}

fn literal(client: &Client, json: &str) -> Result<Option<ArrayRef>> {
    if let Ok(truth) = json.parse::<bool>() {
        return Ok(Some(Arc::new(BooleanArray::from(vec![truth]))));
    } else if let Ok(integer) = json.parse::<i64>() {
        return Ok(Some(Arc::new(Int64Array::from(vec![integer]))));
    } else if !json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        return Ok(None);
    }
    let numeric = Type { base: Base::Numeric, is_array: false };
    decode::parameter(numeric, &numeric.data_type(), Some(json.as_bytes()), false, client.zone())
        .map(Some)
}

fn typed(client: &Client, json: &str, to: &DataType) -> Result<ArrayRef> {
    if json == "null" {
        return Ok(new_null_array(to, 1));
    } else if json.starts_with('"') {
        let text: String =
            serde_json::from_str(json).map_err(|it| Code::BadText.error(it.to_string()))?;
        return decode::parameter(Type::of(to), to, Some(text.as_bytes()), false, client.zone());
    }
    let text: ArrayRef = Arc::new(StringArray::from(vec![json]));
    if !to.is_nested() {
        return cast_in(&text, to, client.zone());
    }
    let column = Column::new("value", to.clone());
    let (value, faults) = viewmill_format::fit(&text, &column, &TextOptions::for_assignment())?;
    faults.into_iter().next().map_or(Ok(value), |(_, error)| Err(error))
}
