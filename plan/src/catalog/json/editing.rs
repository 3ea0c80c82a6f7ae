//! A value with a part set, added or removed.

use arrow::array::ArrayRef;
use viewmill_change::json::{Json, Kind, Writer};
use viewmill_change::{Code, Result};

use super::{index_of, unfit, write_each};
use crate::catalog::arguments::{Arguments, Texts};
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__concat", &[Jsonb, Jsonb], Jsonb, concatenate),
    Function::new("__subtract", &[Jsonb, Text], Jsonb, without_key),
    Function::new("__subtract", &[Jsonb, Int8], Jsonb, without_index),
    Function::new("__subtract", &[Jsonb, TextArray], Jsonb, without_keys),
    Function::new("jsonb_concat", &[Jsonb, Jsonb], Jsonb, concatenate)
        .doc("The members of two objects, where the second's win, or else the elements of both; also written `a || b`."),
    Function::new("jsonb_delete", &[Jsonb, Text], Jsonb, without_key)
        .doc("The value without those keys or strings, or without the element at that index; also written `j - 'a'`."),
    Function::new("jsonb_delete", &[Jsonb, Int8], Jsonb, without_index),
    Function::new("jsonb_delete", &[Jsonb, TextArray], Jsonb, without_keys),
    Function::new("jsonb_delete_path", &[Jsonb, TextArray], Jsonb, |call| edit(call, |_| Ok(Some(Edit::Remove))))
        .doc("The value without the part at that path; also written `j #- '{a,0}'`."),
    Function::new("jsonb_set", &[Jsonb, TextArray, Jsonb], Jsonb, set)
        .doc("The value with a new part at that path. A missing last step is added, unless the fourth argument is false."),
    Function::new("jsonb_set", &[Jsonb, TextArray, Jsonb, Bool], Jsonb, set),
    Function::new("jsonb_set_lax", &[Jsonb, TextArray, Jsonb], Jsonb, set_lax)
        .takes_nulls()
        .doc("As `jsonb_set`. The last argument says what a NULL does: `use_json_null`, `delete_key`, `return_target` or `raise_exception`."),
    Function::new("jsonb_set_lax", &[Jsonb, TextArray, Jsonb, Bool], Jsonb, set_lax).takes_nulls(),
    Function::new("jsonb_set_lax", &[Jsonb, TextArray, Jsonb, Bool, Text], Jsonb, set_lax).takes_nulls(),
    Function::new("jsonb_insert", &[Jsonb, TextArray, Jsonb], Jsonb, insert)
        .doc("The value with a new key, or with a new element before that one, or after it if the fourth argument is true."),
    Function::new("jsonb_insert", &[Jsonb, TextArray, Jsonb, Bool], Jsonb, insert),
    Function::new("jsonb_strip_nulls", &[Jsonb], Jsonb, strip_nulls)
        .also(&["json_strip_nulls"])
        .doc("The value without the members that are `null`, at any depth."),
];

fn write_pairs<'a>(
    pairs: impl IntoIterator<Item = (&'a str, Json<'a>)>,
    out: &mut Writer,
) -> Result<()> {
    out.object(|out| {
        pairs.into_iter().try_for_each(|(key, value)| out.key(key).and_then(|()| out.value(value)))
    })
}

fn write_elements<'a>(
    elements: impl IntoIterator<Item = Json<'a>>,
    out: &mut Writer,
) -> Result<()> {
    out.array(|out| elements.into_iter().try_for_each(|element| out.value(element)))
}

fn concatenate<'a>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let [firsts, seconds] = [0, 1].map(|at| call.column::<Json>(at));
    let as_array =
        |value: Json<'a>| value.elements().chain((value.kind() != Kind::Array).then_some(value));
    write_each(call, |row, out| match firsts.get(row).zip(seconds.get(row)) {
        None => Ok(()),
        Some((first, second)) if [first.kind(), second.kind()] == [Kind::Object; 2] => {
            write_pairs(first.pairs().chain(second.pairs()), out)
        }
        Some((first, second)) => write_elements(as_array(first).chain(as_array(second)), out),
    })
}

fn write_without(value: Json, is_removed: impl Fn(&str) -> bool, out: &mut Writer) -> Result<()> {
    match value.kind() {
        Kind::Object => write_pairs(value.pairs().filter(|(key, _)| !is_removed(key)), out),
        Kind::Array => write_elements(
            value.elements().filter(|it| !it.as_text().is_some_and(&is_removed)),
            out,
        ),
        _ => Err(unfit("a key can only be removed from an object or an array", value)),
    }
}

fn without_key(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(0);
    let keys = call.column::<&str>(1);
    write_each(call, |row, out| {
        let Some((value, key)) = values.get(row).zip(keys.get(row)) else { return Ok(()) };
        write_without(value, |own| own == key, out)
    })
}

fn without_keys(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(0);
    let keys = call.column::<Texts>(1);
    write_each(call, |row, out| {
        let Some((value, keys)) = values.get(row).zip(keys.get(row)) else { return Ok(()) };
        let mut keys = Vec::from_iter(keys.flatten());
        keys.sort_unstable();
        write_without(value, |own| keys.binary_search(&own).is_ok(), out)
    })
}

fn without_index(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(0);
    let indexes = call.column::<i64>(1);
    write_each(call, |row, out| {
        let Some((value, index)) = values.get(row).zip(indexes.get(row)) else { return Ok(()) };
        if value.kind() != Kind::Array {
            return Err(unfit("an index can only be removed from an array", value));
        }
        let index = if index < 0 { index + value.count() as i64 } else { index };
        write_elements(
            value.elements().zip(0..).filter(|(_, at)| *at != index).map(|(it, _)| it),
            out,
        )
    })
}

/// What is done at the end of a path.
#[derive(Clone, Copy)]
enum Edit<'a> {
    Nothing,
    Remove,
    Set { new: Json<'a>, adds: bool },
    Insert { new: Json<'a>, is_after: bool },
}

impl<'a> Edit<'a> {
    /// The value that it puts where there is none.
    fn added(self) -> Option<Json<'a>> {
        match self {
            Self::Set { new, adds: true } | Self::Insert { new, .. } => Some(new),
            _ => None,
        }
    }
}

/// Applies to each row the edit that `edit_of` gives. With none, the row is NULL.
fn edit<'a>(
    call: &Arguments<'a>,
    edit_of: impl Fn(usize) -> Result<Option<Edit<'a>>>,
) -> Result<ArrayRef> {
    let values = call.column::<Json>(0);
    let paths = call.column::<Texts>(1);
    write_each(call, |row, out| {
        let Some((value, path)) = values.get(row).zip(paths.get(row)) else { return Ok(()) };
        match edit_of(row)? {
            None => Ok(()),
            Some(Edit::Nothing) => out.value(value),
            Some(_) if value.is_scalar() => Err(unfit("a path needs an object or an array", value)),
            Some(edit) if value.count() == 0 && edit.added().is_none() => out.value(value),
            Some(edit) => write_edited(value, path, edit, out),
        }
    })
}

fn write_edited(value: Json, mut path: Texts, edit: Edit, out: &mut Writer) -> Result<()> {
    let Some(step) = path.next() else { return out.value(value) };
    let step = step.ok_or_else(|| Code::NullValue.error("a step of a path must not be NULL"))?;
    match value.kind() {
        Kind::Object => write_edited_object(value, step, path, edit, out),
        Kind::Array => {
            let message =
                || format!("the step \"{step}\" of a path into an array is not an integer");
            let index = index_of(step).ok_or_else(|| Code::BadText.error(message()))?;
            write_edited_array(value, index, path, edit, out)
        }
        _ => out.value(value),
    }
}

fn write_edited_object(
    object: Json,
    key: &str,
    rest: Texts,
    edit: Edit,
    out: &mut Writer,
) -> Result<()> {
    let others = object.pairs().filter(|(own, _)| *own != key);
    match (object.get(key), edit) {
        (Some(old), _) if rest.len() > 0 => out.object(|out| {
            for (own, value) in others {
                out.key(own)?;
                out.value(value)?;
            }
            out.key(key)?;
            write_edited(old, rest, edit, out)
        }),
        (None, _) if rest.len() > 0 => out.value(object),
        (Some(_), Edit::Insert { .. }) => Err(Code::BadOption
            .error(format!("the object has the key \"{key}\" already"))
            .with_hint("jsonb_set replaces its value")),
        (Some(_), Edit::Set { new, .. }) => write_pairs(others.chain([(key, new)]), out),
        _ => write_pairs(others.chain(edit.added().map(|new| (key, new))), out),
    }
}

fn write_edited_array(
    array: Json,
    index: i64,
    rest: Texts,
    edit: Edit,
    out: &mut Writer,
) -> Result<()> {
    let Some(old) = array.element(index) else {
        let added = edit.added().filter(|_| rest.len() == 0);
        let (before, after) = if index < 0 { (added, None) } else { (None, added) };
        return write_elements(before.into_iter().chain(array.elements()).chain(after), out);
    };
    let place = index.rem_euclid(array.count() as i64) as usize;
    out.array(|out| {
        array.elements().take(place).try_for_each(|element| out.value(element))?;
        match edit {
            _ if rest.len() > 0 => write_edited(old, rest, edit, out)?,
            Edit::Set { new, .. } => out.value(new)?,
            Edit::Insert { new, is_after } => {
                let pair = if is_after { [old, new] } else { [new, old] };
                pair.into_iter().try_for_each(|element| out.value(element))?
            }
            Edit::Remove | Edit::Nothing => {}
        }
        array.elements().skip(place + 1).try_for_each(|element| out.value(element))
    })
}

fn set(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(2);
    let adds = call.optional(3, true);
    edit(call, |row| Ok(values.get(row).zip(adds(row)).map(|(new, adds)| Edit::Set { new, adds })))
}

fn insert(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(2);
    let is_after = call.optional(3, false);
    edit(call, |row| {
        Ok(values.get(row).zip(is_after(row)).map(|(new, is_after)| Edit::Insert { new, is_after }))
    })
}

fn set_lax(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(2);
    let adds = call.optional(3, true);
    let treatments = call.optional(4, "use_json_null");
    edit(call, |row| {
        let Some(adds) = adds(row) else { return Ok(None) };
        Ok(Some(match (values.get(row), treatments(row)) {
            (Some(new), Some(_)) => Edit::Set { new, adds },
            (_, Some("use_json_null")) => Edit::Set { new: Json::NULL, adds },
            (_, Some("delete_key")) => Edit::Remove,
            (_, Some("return_target")) => Edit::Nothing,
            (_, Some("raise_exception")) => {
                return Err(Code::NullValue.error("the new value must not be NULL"));
            }
            _ => {
                let choices = "use_json_null, delete_key, return_target or raise_exception";
                return Err(Code::BadOption.error(format!("the last argument must be {choices}")));
            }
        }))
    })
}

fn strip_nulls(call: &Arguments) -> Result<ArrayRef> {
    let values = call.column::<Json>(0);
    write_each(call, |row, out| values.get(row).map_or(Ok(()), |value| write_stripped(value, out)))
}

fn write_stripped(value: Json, out: &mut Writer) -> Result<()> {
    match value.kind() {
        Kind::Array => out.array(|out| value.elements().try_for_each(|it| write_stripped(it, out))),
        Kind::Object => out.object(|out| {
            let mut kept = value.pairs().filter(|(_, value)| !value.is_null());
            kept.try_for_each(|(key, value)| out.key(key).and_then(|()| write_stripped(value, out)))
        }),
        _ => out.value(value),
    }
}
