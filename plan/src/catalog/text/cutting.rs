//! Measures texts, and takes parts of them by position or by trimming.

use std::ops::Range;

use arrow::array::ArrayRef;
use viewmill_change::{Code, Result};

use super::columns::Raw;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("length", &[Text], Int4, |call| call.map1(length))
        .also(&["char_length", "character_length"])
        .never_fails()
        .doc("The number of characters."),
    Function::new("octet_length", &[Text], Int4, octet_length)
        .never_fails()
        .doc("The number of bytes."),
    Function::new("bit_length", &[Text], Int4, bit_length).doc("The number of bits."),
    Function::new("ascii", &[Text], Int4, |call| call.map1(ascii))
        .never_fails()
        .doc("The Unicode number of the first character, or 0 if there is none."),
    Function::new("left", &[Text, Int8], Text, |call| call.map2(left))
        .never_fails()
        .doc("The first n characters, or all but the last -n."),
    Function::new("right", &[Text, Int8], Text, |call| call.map2(right))
        .never_fails()
        .doc("The last n characters, or all but the first -n."),
    Function::new("substring", &[Text, Int8], Text, |call| call.map2(tail))
        .never_fails()
        .doc("The characters from a position on, or so many of them."),
    Function::new("substring", &[Text, Int8, Int8], Text, |call| call.map3(substring)),
    Function::new("substr", &[Text, Int8], Text, |call| call.map2(tail))
        .never_fails()
        .doc("The same as `substring` with positions."),
    Function::new("substr", &[Text, Int8, Int8], Text, |call| call.map3(substring)),
    Function::new("btrim", &[Text], Text, |call| call.map1(btrim_spaces))
        .also(&["trim"])
        .never_fails()
        .doc("The text without spaces, or any of the given characters, at either end."),
    Function::new("btrim", &[Text, Text], Text, |call| call.map2(btrim)).never_fails(),
    Function::new("ltrim", &[Text], Text, |call| call.map1(ltrim_spaces))
        .never_fails()
        .doc("The text without spaces, or any of the given characters, at its start."),
    Function::new("ltrim", &[Text, Text], Text, |call| call.map2(ltrim)).never_fails(),
    Function::new("rtrim", &[Text], Text, |call| call.map1(rtrim_spaces))
        .never_fails()
        .doc("The text without spaces, or any of the given characters, at its end."),
    Function::new("rtrim", &[Text, Text], Text, |call| call.map2(rtrim)).never_fails(),
];

/// A count, with 0 for a negative one.
pub(super) fn at_least_zero(count: i64) -> usize {
    usize::try_from(count).unwrap_or(0)
}

#[inline]
pub(super) fn count_characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// The length in bytes of the first `count` characters, or of all if there are fewer.
#[inline]
pub(super) fn bytes_of_first(text: &str, count: usize) -> usize {
    if count >= text.len() {
        return text.len();
    }
    if text.as_bytes()[..count].is_ascii() {
        return count;
    }
    text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)
}

/// Where the last `count` characters start.
fn start_of_last(text: &str, count: usize) -> usize {
    if count >= text.len() {
        return 0;
    }
    if text.as_bytes()[text.len() - count..].is_ascii() {
        return text.len() - count;
    }
    text.char_indices().nth_back(count - 1).map_or(0, |(at, _)| at)
}

/// The places, counted from 0, that `count` positions from `start` on cover.
pub(super) fn places(start: i64, count: i64) -> Result<Range<usize>> {
    if count < 0 {
        return Err(Code::BadSubstring.error("the length of a substring cannot be negative"));
    }
    Ok(at_least_zero(start).saturating_sub(1)
        ..at_least_zero(start.saturating_add(count)).saturating_sub(1))
}

fn length(text: &str) -> Result<i32> {
    Ok(count_characters(text) as i32)
}

pub(super) fn octet_length(call: &Arguments) -> Result<ArrayRef> {
    call.map1(|value: Raw| Ok(value.0.len() as i32))
}

pub(super) fn bit_length(call: &Arguments) -> Result<ArrayRef> {
    call.map1(|value: Raw| {
        i32::try_from(value.0.len() * 8)
            .map_err(|_| Code::Overflow.error("the number of bits is out of range for INTEGER"))
    })
}

fn ascii(text: &str) -> Result<i32> {
    Ok(text.chars().next().map_or(0, |c| c as i32))
}

fn left(text: &str, count: i64) -> Result<&str> {
    let size = count.unsigned_abs() as usize;
    let end = if count < 0 { start_of_last(text, size) } else { bytes_of_first(text, size) };
    Ok(&text[..end])
}

fn right(text: &str, count: i64) -> Result<&str> {
    let size = count.unsigned_abs() as usize;
    let start = if count < 0 { bytes_of_first(text, size) } else { start_of_last(text, size) };
    Ok(&text[start..])
}

fn tail(text: &str, start: i64) -> Result<&str> {
    Ok(&text[bytes_of_first(text, at_least_zero(start).saturating_sub(1))..])
}

fn substring(text: &str, start: i64, count: i64) -> Result<&str> {
    let places = places(start, count)?;
    let rest = &text[bytes_of_first(text, places.start)..];
    Ok(&rest[..bytes_of_first(rest, places.len())])
}

fn btrim_spaces(text: &str) -> Result<&str> {
    Ok(text.trim_matches(' '))
}

fn ltrim_spaces(text: &str) -> Result<&str> {
    Ok(text.trim_start_matches(' '))
}

fn rtrim_spaces(text: &str) -> Result<&str> {
    Ok(text.trim_end_matches(' '))
}

fn btrim<'a>(text: &'a str, unwanted: &str) -> Result<&'a str> {
    rtrim(ltrim(text, unwanted)?, unwanted)
}

fn ltrim<'a>(text: &'a str, unwanted: &str) -> Result<&'a str> {
    Ok(text.trim_start_matches(|c: char| unwanted.contains(c)))
}

fn rtrim<'a>(text: &'a str, unwanted: &str) -> Result<&'a str> {
    Ok(text.trim_end_matches(|c: char| unwanted.contains(c)))
}
