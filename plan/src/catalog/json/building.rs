//! Makes JSON of SQL's values.

use arrow::array::{Array as _, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use viewmill_change::json::{Json, Source, Writer};
use viewmill_change::{Code, Result, cast, types};

use super::write_each;
use crate::catalog::arguments::{Arguments, Texts};
use crate::catalog::function::{Function, Given, Kind::*, Typing};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("to_jsonb", &[Any], Jsonb, |call| Source::new(&call.array(0)?)?.column())
        .showing_times()
        .also(&["to_json", "row_to_json", "array_to_json"])
        .doc("The value as JSON. An array becomes an array, a struct or a row an object, and a text a string."),
    Function::new("jsonb_build_array", &[Any], Jsonb, build_array)
        .repeating()
        .takes_nulls()
        .showing_times()
        .also(&["json_build_array", "json_array"])
        .doc("An array of the values."),
    Function::new("jsonb_build_array", &[], Jsonb, build_array),
    Function::new("jsonb_build_object", &[Any, Any], Jsonb, build_object)
        .repeating()
        .takes_nulls()
        .showing_times()
        .also(&["json_build_object"])
        .doc("An object, from each key and value in turn."),
    Function::new("jsonb_build_object", &[], Jsonb, build_object),
    Function::new("jsonb_object", &[TextArray], Jsonb, of_alternating)
        .also(&["json_object"])
        .doc("An object of strings, from keys and values in turn, from pairs, or from an array of each."),
    Function::new("jsonb_object", &[TextArray, TextArray], Jsonb, of_two_arrays),
    Function::ruled("jsonb_object", ("text[][]", "jsonb"), pairs_typing, of_pairs),
    // An object, from an array of structs that are each a key and a value.
    Function::new("__json_of_members", &[Any], Jsonb, of_members).showing_times(),
];

/// The row of an argument that may be a constant.
fn own_row(values: &ArrayRef, row: usize) -> usize {
    row.min(values.len() - 1)
}

fn build_array(call: &Arguments) -> Result<ArrayRef> {
    let mut sources = call.values.iter().map(Source::new).collect::<Result<Vec<_>>>()?;
    write_each(call, |row, out| {
        let mut elements = sources.iter_mut().zip(call.values);
        out.array(|out| {
            elements.try_for_each(|(source, values)| source.write(own_row(values, row), out))
        })
    })
}

/// The values as the texts of keys.
fn keys_of(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        of if types::is_composite(of) || *of == types::JSONB => {
            let message = format!("a key must be a scalar, not {}", types::name(of));
            Err(Code::BadOption.error(message))
        }
        DataType::Timestamp(..) => {
            viewmill_change::json::texts(Json::each(&Source::new(values)?.column()?))
        }
        _ => cast(values, &DataType::Utf8),
    }
}

fn write_key(key: Option<&str>, out: &mut Writer) -> Result<()> {
    out.key(key.ok_or_else(|| Code::BadOption.error("a key must not be NULL"))?)
}

fn text_at(texts: &ArrayRef, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.as_string::<i32>().value(row))
}

fn build_object(call: &Arguments) -> Result<ArrayRef> {
    if call.values.len() % 2 == 1 {
        return Err(Code::BadOption.error("jsonb_build_object needs a value for each key"));
    }
    let mut members = Vec::new();
    for pair in call.values.chunks(2) {
        members.push((keys_of(&pair[0])?, &pair[1], Source::new(&pair[1])?));
    }
    write_each(call, |row, out| {
        out.object(|out| {
            members.iter_mut().try_for_each(|(keys, values, source)| {
                write_key(text_at(keys, own_row(keys, row)), out)?;
                source.write(own_row(values, row), out)
            })
        })
    })
}

fn of_members(call: &Arguments) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let pairs = lists.values().as_struct();
    let keys = keys_of(pairs.column(0))?;
    let mut values = Source::new(pairs.column(1))?;
    write_each(call, |row, out| {
        if lists.is_null(row) {
            return Ok(());
        }
        out.object(|out| {
            (lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize).try_for_each(|at| {
                write_key(text_at(&keys, at), out)?;
                values.write(at, out)
            })
        })
    })
}

fn write_strings<'a>(
    mut pairs: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>,
    out: &mut Writer,
) -> Result<()> {
    out.object(|out| {
        pairs.try_for_each(|(key, value)| {
            write_key(key, out)?;
            match value {
                Some(text) => out.text(text),
                None => out.value(Json::NULL),
            }
        })
    })
}

fn check_paired(are_paired: bool) -> Result<()> {
    if are_paired {
        Ok(())
    } else {
        Err(Code::BadSubscript.error("jsonb_object needs a value for each key"))
    }
}

fn of_alternating(call: &Arguments) -> Result<ArrayRef> {
    let lists = call.column::<Texts>(0);
    write_each(call, |row, out| {
        let Some(texts) = lists.get(row) else { return Ok(()) };
        check_paired(texts.len().is_multiple_of(2))?;
        write_strings(texts.clone().step_by(2).zip(texts.skip(1).step_by(2)), out)
    })
}

fn of_two_arrays(call: &Arguments) -> Result<ArrayRef> {
    let [keys, values] = [0, 1].map(|at| call.column::<Texts>(at));
    write_each(call, |row, out| {
        let Some((keys, values)) = keys.get(row).zip(values.get(row)) else { return Ok(()) };
        check_paired(keys.len() == values.len())?;
        write_strings(keys.zip(values), out)
    })
}

fn pairs_typing(given: &[Given]) -> Option<Typing> {
    let pairs = types::list(types::list(DataType::Utf8));
    matches!(given, [one] if one.data_type == pairs)
        .then(|| Typing { takes: vec![pairs], returns: types::JSONB })
}

fn of_pairs(call: &Arguments) -> Result<ArrayRef> {
    let lists = call.column::<ArrayRef>(0);
    write_each(call, |row, out| {
        let Some(pairs) = lists.get(row) else { return Ok(()) };
        let pairs = Vec::from_iter(pairs.as_list::<i32>().iter().flatten());
        check_paired(pairs.iter().all(|pair| pair.len() == 2))?;
        write_strings(pairs.iter().map(|pair| (text_at(pair, 0), text_at(pair, 1))), out)
    })
}
