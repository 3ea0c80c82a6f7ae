//! Looks for one text in another, in order to locate it, replace it or split at it.

use arrow::array::ArrayRef;
use viewmill_change::{Code, Result};

use super::columns::{Writer, write_arrays, write3};
use super::cutting::count_characters;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("strpos", &[Text, Text], Int4, |call| call.map2(strpos))
        .also(&["position", "instr"])
        .never_fails()
        .doc("The position at which the second text first occurs in the first, or 0."),
    Function::new("starts_with", &[Text, Text], Bool, |call| call.map2(starts_with))
        .never_fails()
        .doc("Whether the first text starts with the second."),
    Function::new("replace", &[Text, Text, Text], Text, |call| write3(call, replace))
        .doc("The first text with the third in the place of each occurrence of the second."),
    Function::new("split_part", &[Text, Text, Int8], Text, |call| call.map3(split_part))
        .doc("The nth field between delimiters, counted from the end if n is negative."),
    Function::new("string_to_array", &[Text, Text], TextArray, string_to_array)
        .also(&["string_to_list"])
        .takes_nulls()
        .doc(
            "The fields between delimiters, or the characters if the delimiter is NULL. \
             A field that equals the third argument is NULL.",
        ),
    Function::new("string_to_array", &[Text, Text, Text], TextArray, string_to_array).takes_nulls(),
    Function::new("string_to_table", &[Text, Text], TextArray, string_to_array)
        .takes_nulls()
        .rows()
        .doc("A row for each element that `string_to_array` gives."),
    Function::new("string_to_table", &[Text, Text, Text], TextArray, string_to_array)
        .takes_nulls()
        .rows(),
];

/// Where `sought` first occurs.
#[inline]
pub(super) fn find(bytes: &[u8], sought: &[u8]) -> Option<usize> {
    match sought {
        [byte] => memchr::memchr(*byte, bytes),
        _ => memchr::memmem::find(bytes, sought),
    }
}

/// The fields between delimiters. An empty delimiter occurs nowhere.
fn fields<'a>(text: &'a str, delimiter: &str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        match find(text.as_bytes(), delimiter.as_bytes()) {
            Some(at) if !delimiter.is_empty() => {
                rest = Some(&text[at + delimiter.len()..]);
                Some(&text[..at])
            }
            _ => Some(text),
        }
    })
}

fn strpos(text: &str, sought: &str) -> Result<i32> {
    let found = find(text.as_bytes(), sought.as_bytes());
    Ok(found.map_or(0, |at| count_characters(&text[..at]) + 1) as i32)
}

fn starts_with(text: &str, prefix: &str) -> Result<bool> {
    Ok(text.starts_with(prefix))
}

fn replace(text: &str, old: &str, new: &str, out: &mut Writer) -> Result<()> {
    for (at, field) in fields(text, old).enumerate() {
        if at > 0 {
            out.push(new)?;
        }
        out.push(field)?;
    }
    Ok(())
}

fn split_part<'a>(text: &'a str, delimiter: &str, number: i64) -> Result<&'a str> {
    let distance = number.unsigned_abs() as usize;
    let skipped = match number {
        0 => return Err(Code::BadOption.error("split_part: the number of a field cannot be 0")),
        1.. => Some(distance - 1),
        // A search from the end would find other delimiters where they overlap.
        _ => fields(text, delimiter).count().checked_sub(distance),
    };
    Ok(skipped.and_then(|skipped| fields(text, delimiter).nth(skipped)).unwrap_or(""))
}

fn string_to_array(call: &Arguments) -> Result<ArrayRef> {
    let texts = call.column::<&str>(0);
    let delimiters = call.column::<&str>(1);
    let nulls = (call.values.len() > 2).then(|| call.column::<&str>(2));
    write_arrays(call, |row, out| {
        let Some(text) = texts.get(row) else { return Ok(false) };
        let null = nulls.as_ref().and_then(|nulls| nulls.get(row));
        let mut push = |field: &str| out.push(if null == Some(field) { None } else { Some(field) });
        match delimiters.get(row) {
            _ if text.is_empty() => {}
            Some(delimiter) => fields(text, delimiter).try_for_each(&mut push)?,
            None => text.split_inclusive(|_: char| true).try_for_each(&mut push)?,
        }
        Ok(true)
    })
}
