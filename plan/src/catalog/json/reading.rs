//! Takes a part out of a value, or says what it is.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::Result;
use viewmill_change::json::{self, Json, Style, Writer};

use super::{index_of, unfit};
use crate::catalog::arguments::{Arguments, Texts};
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__json_get", &[Jsonb, Text], Jsonb, by_key).never_fails(),
    Function::new("__json_get", &[Jsonb, Int8], Jsonb, by_index).never_fails(),
    Function::new("__json_get_text", &[Jsonb, Text], Text, by_key).never_fails(),
    Function::new("__json_get_text", &[Jsonb, Int8], Text, by_index).never_fails(),
    Function::new("__json_at", &[Jsonb, TextArray], Jsonb, by_path).never_fails(),
    Function::new("__json_at_text", &[Jsonb, TextArray], Text, by_path).never_fails(),
    Function::new("jsonb_extract_path", &[Jsonb, Text], Jsonb, by_steps)
        .repeating()
        .never_fails()
        .also(&["json_extract_path"])
        .doc("The part that the keys and indexes lead to; also written `j #> '{a,0}'`, `j -> 'a' -> 0` or `j['a'][0]`."),
    Function::new("jsonb_extract_path_text", &[Jsonb, Text], Text, by_steps)
        .repeating()
        .never_fails()
        .also(&["json_extract_path_text"])
        .doc("The same as text, with no quotes around a string; also written with `#>>` or `->>`."),
    Function::new("jsonb_typeof", &[Jsonb], Text, |call| call.map1(|value: Json| Ok(value.kind().name())))
        .never_fails()
        .also(&["json_typeof", "json_type"])
        .doc("`object`, `array`, `string`, `number`, `boolean` or `null`."),
    Function::new("jsonb_array_length", &[Jsonb], Int4, |call| call.map1(array_length))
        .also(&["json_array_length"])
        .doc("The number of an array's elements."),
    Function::new("jsonb_pretty", &[Jsonb], Text, |call| call.map1(|value: Json| value.text(Style::Indented(4))))
        .doc("Its text, with a line for each member."),
];

/// The parts that `part` finds, as JSON or as text.
fn found<'a>(
    call: &Arguments<'a>,
    part: impl Fn(Json<'a>, usize) -> Option<Json<'a>>,
) -> Result<ArrayRef> {
    let values = call.column::<Json>(0);
    let parts = (0..call.rows).map(|row| part(values.get(row)?, row));
    if *call.returns == DataType::Utf8 {
        return json::texts(parts);
    }
    let mut out = Writer::new(call.rows);
    for part in parts {
        out.push(part);
    }
    Ok(out.finish())
}

fn by_key(call: &Arguments) -> Result<ArrayRef> {
    let keys = call.column::<&str>(1);
    found(call, |value, row| value.get(keys.get(row)?))
}

/// As in PostgreSQL, a scalar is its own only element here.
fn by_index(call: &Arguments) -> Result<ArrayRef> {
    let indexes = call.column::<i64>(1);
    found(call, |value, row| match indexes.get(row)? {
        0 | -1 if value.is_scalar() => Some(value),
        index => value.element(index),
    })
}

fn follow<'a>(value: Json<'a>, step: Option<&str>) -> Option<Json<'a>> {
    value.get(step?).or_else(|| value.element(index_of(step?)?))
}

fn by_path(call: &Arguments) -> Result<ArrayRef> {
    let paths = call.column::<Texts>(1);
    found(call, |value, row| paths.get(row)?.try_fold(value, follow))
}

fn by_steps(call: &Arguments) -> Result<ArrayRef> {
    let steps = Vec::from_iter((1..call.values.len()).map(|at| call.column::<&str>(at)));
    found(call, |value, row| steps.iter().map(|step| step.get(row)).try_fold(value, follow))
}

fn array_length(value: Json) -> Result<i32> {
    match value.kind() {
        json::Kind::Array => Ok(value.count() as i32),
        _ => Err(unfit("jsonb_array_length needs an array", value)),
    }
}
