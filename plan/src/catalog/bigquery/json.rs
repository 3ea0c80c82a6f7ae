//! `JSON_VALUE` and its kin. They take JSON, or a text that holds it. A text keeps the order of its
//! keys and the spelling of its numbers, and gives NULL if it is not valid.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use serde_json::value::RawValue;
use viewmill_change::json::{Json, Kind, Writer};
use viewmill_change::{Code, Result, cast, types};

use super::to_json_string::to_json_string;
use crate::catalog::arguments::{Arguments, Input};
use crate::catalog::function::{Function, Given, Kind::*};
use crate::catalog::time::batch::Meanings;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("json_value", &[Text, Text], Text, value_in_text)
        .also(&["json_extract_scalar"])
        .doc("The scalar at a path such as `'$.a[0]'`, by default `'$'`, as text. It is NULL for an array or an object."),
    Function::new("json_value", &[Jsonb, Text], Text, value_in_json),
    Function::new("json_value", &[Text], Text, value_in_text),
    Function::new("json_value", &[Jsonb], Text, value_in_json),
    Function::new("json_query", &[Text, Text], Text, query_text).also(&["json_extract"]).doc("The JSON at the path."),
    Function::new("json_query", &[Jsonb, Text], Jsonb, query),
    Function::new("json_value_array", &[Text, Text], TextArray, values_in_text)
        .also(&["json_extract_string_array"])
        .doc("The elements of the array of scalars at the path, as texts."),
    Function::new("json_value_array", &[Jsonb, Text], TextArray, values_in_json),
    Function::new("json_value_array", &[Text], TextArray, values_in_text),
    Function::new("json_value_array", &[Jsonb], TextArray, values_in_json),
    Function::new("json_query_array", &[Text, Text], TextArray, query_texts)
        .also(&["json_extract_array"])
        .doc("The elements of the array at the path, as JSON."),
    Function::new("json_query_array", &[Jsonb, Text], Array, query_array).returning(array_type),
    Function::new("json_query_array", &[Text], TextArray, query_texts),
    Function::new("json_query_array", &[Jsonb], Array, query_array).returning(array_type),
    Function::new("parse_json", &[Text], Jsonb, |call| cast(&call.array(0)?, call.returns))
        .doc("The JSON that the text spells."),
    Function::new("to_json_string", &[Any], Text, to_json_string)
        .takes_nulls()
        .doc("Any value as JSON text, with a struct's fields in their order. It is indented if the second argument is true."),
    Function::new("to_json_string", &[Any, Bool], Text, to_json_string).takes_nulls(),
];

fn array_type(_: &[Given]) -> arrow::datatypes::DataType {
    types::list(types::JSONB)
}

enum Step {
    Key(String),
    Index(usize),
}

/// Reads `$`, and then any of `.key`, `."key"`, `['key']` and `[0]`.
fn steps(path: &str) -> Result<Vec<Step>> {
    let read = || {
        let mut rest =
            path.trim().strip_prefix('$').filter(|rest| *rest != ".").or(path.strip_prefix("$."))?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let between = |open: &str, close: &str| rest.strip_prefix(open)?.split_once(close);
            let (step, after) = if let Some((key, after)) =
                between(".\"", "\"").or(between("['", "']")).or(between("[\"", "\"]"))
            {
                (Step::Key(key.into()), after)
            } else if let Some((inside, after)) = between("[", "]") {
                let is_word = !inside.is_empty()
                    && inside.chars().all(|it| it.is_alphanumeric() || it == '_');
                (
                    inside
                        .trim()
                        .parse()
                        .map(Step::Index)
                        .ok()
                        .or(is_word.then(|| Step::Key(inside.into())))?,
                    after,
                )
            } else {
                let own = rest.strip_prefix('.')?;
                let (key, after) = own.split_at(own.find(['.', '[']).unwrap_or(own.len()));
                (
                    Step::Key(
                        Some(key)
                            .filter(|key| !key.is_empty() && !key.contains(['*', '@']))?
                            .into(),
                    ),
                    after,
                )
            };
            steps.push(step);
            rest = after;
        }
        Some(steps)
    };
    read().ok_or_else(|| {
        let error = Code::BadOption.error(format!("'{path}' is not a path of keys and indexes"));
        error.with_hint("write it as '$.a.b[0]'; jsonb_path_query takes filters and wildcards")
    })
}

/// A value of JSON in either form.
trait Node<'a>: Copy {
    type Given: Input<'a>;

    fn of(given: Self::Given) -> Option<Self>;
    fn member(self, key: &str) -> Option<Self>;
    /// None unless it is an array.
    fn items(self) -> Option<Vec<Self>>;
    /// None for an array or an object, and inside that None for `null`.
    fn scalar(self) -> Option<Option<String>>;
}

impl<'a> Node<'a> for Json<'a> {
    type Given = Self;

    fn of(given: Self) -> Option<Self> {
        Some(given)
    }

    fn member(self, key: &str) -> Option<Self> {
        self.get(key)
    }

    fn items(self) -> Option<Vec<Self>> {
        (self.kind() == Kind::Array).then(|| self.elements().collect())
    }

    fn scalar(self) -> Option<Option<String>> {
        let text = self.as_text().map(String::from).or(self.as_boolean().map(|it| it.to_string()));
        self.is_scalar().then(|| text.or(self.as_number().map(|it| it.text())))
    }
}

#[derive(Clone, Copy)]
struct Raw<'a>(&'a RawValue);

impl<'a> Node<'a> for Raw<'a> {
    type Given = &'a str;

    fn of(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    fn member(self, key: &str) -> Option<Self> {
        let members: HashMap<String, &RawValue> = serde_json::from_str(self.0.get()).ok()?;
        members.get(key).copied().map(Self)
    }

    fn items(self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.0.get()).ok()?;
        Some(items.into_iter().map(Self).collect())
    }

    fn scalar(self) -> Option<Option<String>> {
        match self.0.get() {
            text if text.starts_with(['[', '{']) => None,
            text if text == "null" || text.starts_with('"') => serde_json::from_str(text).ok(),
            text => Some(Some(text.into())),
        }
    }
}

impl Raw<'_> {
    /// Its text with no spaces between its parts.
    fn compact(self) -> String {
        let mut is_in_string = false;
        let mut is_escaped = false;
        let is_kept = |letter: &char| {
            is_in_string ^= *letter == '"' && !is_escaped;
            is_escaped = *letter == '\\' && !is_escaped;
            is_in_string || !letter.is_ascii_whitespace()
        };
        self.0.get().chars().filter(is_kept).collect()
    }
}

/// Finds the value at each row's path.
fn finder<'a, N: Node<'a>>(call: &Arguments<'a>) -> impl FnMut(usize) -> Result<Option<N>> {
    let values = call.column::<N::Given>(0);
    let paths = call.optional(1, "$");
    let mut known = Meanings::new();
    move |row| {
        let Some((value, path)) = values.get(row).zip(paths(row)) else { return Ok(None) };
        let follow = |node: N, step: &Step| match step {
            Step::Key(key) => node.member(key),
            Step::Index(index) => node.items()?.get(*index).copied(),
        };
        let steps = known.of(path, steps)?;
        Ok(N::of(value).and_then(|root| steps.iter().try_fold(root, follow)))
    }
}

fn value_in_text(call: &Arguments) -> Result<ArrayRef> {
    value::<Raw>(call)
}

fn value_in_json(call: &Arguments) -> Result<ArrayRef> {
    value::<Json>(call)
}

fn values_in_text(call: &Arguments) -> Result<ArrayRef> {
    values::<Raw>(call)
}

fn values_in_json(call: &Arguments) -> Result<ArrayRef> {
    values::<Json>(call)
}

fn value<'a, N: Node<'a>>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let mut find = finder::<N>(call);
    call.each(|row| Ok(find(row)?.and_then(N::scalar).flatten()))
}

fn values<'a, N: Node<'a>>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let mut find = finder::<N>(call);
    let scalars = |array: N| array.items()?.into_iter().map(N::scalar).collect::<Option<Vec<_>>>();
    call.each(|row| Ok(find(row)?.and_then(scalars)))
}

fn query_text(call: &Arguments) -> Result<ArrayRef> {
    let mut find = finder::<Raw>(call);
    call.each(|row| Ok(find(row)?.map(Raw::compact).filter(|text| text != "null")))
}

fn query_texts(call: &Arguments) -> Result<ArrayRef> {
    let mut find = finder::<Raw>(call);
    let texts =
        |items: Vec<Raw>| Vec::from_iter(items.into_iter().map(|item| Some(item.compact())));
    call.each(|row| Ok(find(row)?.and_then(Raw::items).map(texts)))
}

fn query(call: &Arguments) -> Result<ArrayRef> {
    let mut find = finder::<Json>(call);
    let mut out = Writer::new(call.rows);
    for row in 0..call.rows {
        out.push(find(row)?);
    }
    Ok(out.finish())
}

fn query_array(call: &Arguments) -> Result<ArrayRef> {
    let mut find = finder::<Json>(call);
    let arrays = (0..call.rows)
        .map(|row| Ok(find(row)?.and_then(Json::items)))
        .collect::<Result<Vec<_>>>()?;
    let mut out = Writer::new(call.rows);
    arrays.iter().flatten().flatten().for_each(|item| out.push(Some(*item)));
    let offsets =
        OffsetBuffer::from_lengths(arrays.iter().map(|array| array.as_ref().map_or(0, Vec::len)));
    let nulls = NullBuffer::from_iter(arrays.iter().map(Option::is_some));
    let item = Arc::new(Field::new_list_field(types::JSONB, true));
    Ok(Arc::new(ListArray::try_new(item, offsets, out.finish(), Some(nulls))?))
}
