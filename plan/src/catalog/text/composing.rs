//! Makes texts by joining, padding, repeating and rearranging others.

use std::collections::HashMap;

use arrow::array::ArrayRef;
use viewmill_change::text::Output;
use viewmill_change::{Code, Result};

use super::columns::{Optional, Raw, Writer, write_each, write1, write2, write3};
use super::cutting::{at_least_zero, bytes_of_first, count_characters};
use crate::catalog::arguments::{Arguments, Input};
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__concat", &[Text, Text], Text, join_two),
    Function::new("concat", &[Any], Text, |call| join(call, false))
        .showing_times()
        .repeating()
        .takes_nulls()
        .doc("The values as text, one after another. NULLs are left out."),
    Function::new("concat_ws", &[Text, Any], Text, |call| join(call, true))
        .showing_times()
        .repeating()
        .takes_nulls()
        .doc("The values as text, with the first argument between them. NULLs are left out."),
    Function::new("lpad", &[Text, Int8], Text, |call| pad(call, true))
        .doc("The text cut to n characters, or filled on the left with spaces or another text."),
    Function::new("lpad", &[Text, Int8, Text], Text, |call| pad(call, true)),
    Function::new("rpad", &[Text, Int8], Text, |call| pad(call, false))
        .doc("The text cut to n characters, or filled on the right with spaces or another text."),
    Function::new("rpad", &[Text, Int8, Text], Text, |call| pad(call, false)),
    Function::new("repeat", &[Text, Int8], Text, |call| write2(call, repeat))
        .doc("The text n times."),
    Function::new("reverse", &[Text], Text, |call| write1(call, reverse))
        .never_fails()
        .doc("The characters in reverse order."),
    Function::new("overlay", &[Text, Text, Int8], Text, overlay_text).doc(
        "The first text with the second written over it from a position on, in the place of as \
         many characters as it has, or of n.",
    ),
    Function::new("overlay", &[Text, Text, Int8, Int8], Text, overlay_text),
    Function::new("translate", &[Text, Text, Text], Text, translate).doc(
        "The first text with each character of the second replaced by the one at the same \
         position in the third, or dropped if there is none.",
    ),
    Function::new("chr", &[Int8], Text, |call| write1(call, chr))
        .doc("The character with a Unicode number."),
];

/// `||` of two texts, or of two values of bytes.
pub(super) fn join_two(call: &Arguments) -> Result<ArrayRef> {
    write2(call, |first: Raw, second: Raw, out| {
        out.push(first.0)?;
        out.push(second.0)
    })
}

fn join(call: &Arguments, has_separator: bool) -> Result<ArrayRef> {
    let separators = has_separator.then(|| call.column::<&str>(0));
    let mut values = Vec::new();
    for array in &call.values[usize::from(has_separator)..] {
        values.push((Output::new(array)?, array.len() == 1));
    }
    write_each(call, |row, out| {
        let separator = separators.as_ref().map_or(Some(""), |column| column.get(row));
        let Some(separator) = separator else { return Ok(false) };
        let mut gap = "";
        for (output, is_constant) in &mut values {
            if let Some(text) = output.text(if *is_constant { 0 } else { row })? {
                out.push(gap)?;
                out.push(text)?;
                gap = separator;
            }
        }
        Ok(true)
    })
}

fn pad(call: &Arguments, is_left: bool) -> Result<ArrayRef> {
    let texts = call.column::<&str>(0);
    let widths = call.column::<i64>(1);
    let fills = Optional::new(call, 2, " ");
    write_each(call, |row, out| {
        let (Some(text), Some(width), Some(fill)) =
            (texts.get(row), widths.get(row), fills.get(row))
        else {
            return Ok(false);
        };
        let width = at_least_zero(width);
        let text = &text[..bytes_of_first(text, width)];
        if !is_left {
            out.push(text)?;
        }
        if !fill.is_empty() {
            let missing = width - count_characters(text);
            let fill_width = count_characters(fill);
            out.push_repeated(fill, missing / fill_width)?;
            out.push(&fill[..bytes_of_first(fill, missing % fill_width)])?;
        }
        if is_left {
            out.push(text)?;
        }
        Ok(true)
    })
}

fn repeat(text: &str, times: i64, out: &mut Writer) -> Result<()> {
    out.push_repeated(text, at_least_zero(times))
}

fn reverse(text: &str, out: &mut Writer) -> Result<()> {
    if !text.is_ascii() {
        return text.chars().rev().try_for_each(|c| out.push_char(c));
    }
    out.push(text)?;
    out.current().reverse();
    Ok(())
}

fn overlay_text(call: &Arguments) -> Result<ArrayRef> {
    overlay(call, count_characters, bytes_of_first)
}

/// `overlay` of texts or of bytes, given how to count their units and how many bytes some take.
pub(super) fn overlay<'a, T>(
    call: &Arguments<'a>,
    length: fn(T) -> usize,
    bytes_of_first: fn(T, usize) -> usize,
) -> Result<ArrayRef>
where
    T: Input<'a> + AsRef<[u8]> + Copy,
{
    let olds = call.column::<T>(0);
    let news = call.column::<T>(1);
    let starts = call.column::<i64>(2);
    let counts = Optional::new(call, 3, 0_i64);
    write_each(call, |row, out| {
        let (Some(old), Some(new), Some(start), Some(count)) =
            (olds.get(row), news.get(row), starts.get(row), counts.get(row))
        else {
            return Ok(false);
        };
        if start < 1 {
            return Err(Code::BadSubstring.error("overlay: the position must be at least 1"));
        }
        let count = if call.values.len() > 3 { count } else { length(new) as i64 };
        let end = start.saturating_add(count);
        if end > i64::from(i32::MAX) {
            return Err(Code::Overflow.error("overlay: the end is out of range for INTEGER"));
        }
        out.push(&old.as_ref()[..bytes_of_first(old, at_least_zero(start - 1))])?;
        out.push(new)?;
        out.push(&old.as_ref()[bytes_of_first(old, at_least_zero(end).saturating_sub(1))..])?;
        Ok(true)
    })
}

/// What each character becomes in `translate`. None drops it.
struct Translation {
    ascii: [Option<char>; 128],
    others: HashMap<char, Option<char>>,
}

impl Translation {
    fn new(from: &str, to: &str) -> Self {
        let mut ascii: [Option<char>; 128] =
            std::array::from_fn(|code| Some(char::from(code as u8)));
        let mut others = HashMap::new();
        // Only the first mention of a character counts.
        let mut is_mentioned = [false; 128];
        let mut news = to.chars();
        for old in from.chars() {
            let new = news.next();
            if !old.is_ascii() {
                others.entry(old).or_insert(new);
            } else if !is_mentioned[old as usize] {
                is_mentioned[old as usize] = true;
                ascii[old as usize] = new;
            }
        }
        Self { ascii, others }
    }

    fn of(&self, c: char) -> Option<char> {
        match self.ascii.get(c as usize) {
            Some(new) => *new,
            None => self.others.get(&c).copied().unwrap_or(Some(c)),
        }
    }
}

fn translate<'a>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let mut sets = ("", "");
    let mut translation = Translation::new("", "");
    write3(call, |text: &'a str, from: &'a str, to: &'a str, out| {
        if sets != (from, to) {
            sets = (from, to);
            translation = Translation::new(from, to);
        }
        text.chars().filter_map(|c| translation.of(c)).try_for_each(|c| out.push_char(c))
    })
}

fn chr(number: i64, out: &mut Writer) -> Result<()> {
    if number < 0 {
        return Err(Code::BadOption.error("chr: the number of a character cannot be negative"));
    }
    match u32::try_from(number).ok().and_then(char::from_u32) {
        Some(c) if c != '\0' => out.push_char(c),
        _ => Err(Code::Limit.error(format!("chr: a text cannot hold character {number}"))),
    }
}
