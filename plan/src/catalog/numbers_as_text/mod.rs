//! Numbers to and from text by one of PostgreSQL's patterns, such as `FM999,990.00`, and sizes in bytes.

mod pattern;
mod read;
mod write;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use viewmill_change::{Code, Result, cast, types};

use super::function::Kind::{Decimal, Float4, Float8, Int4, Int8, Text};
use super::time::batch::Meanings;
use super::{Arguments, Function, Given};
use pattern::Pattern;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "Numbers as text",
    &[
        Function::new("to_char", &[Int8, Text], Text, to_char)
            .doc("A number as text, by a pattern of PostgreSQL's such as `'FM999,990.00'`."),
        Function::new("to_char", &[Decimal, Text], Text, to_char),
        Function::new("to_char", &[Float8, Text], Text, to_char),
        Function::new("to_char", &[Float4, Text], Text, to_char),
        Function::new("to_number", &[Text, Text], Decimal, to_number)
            .returning(number_type)
            .doc("Reads a number by such a pattern."),
        Function::new("min_scale", &[Decimal], Int4, min_scale)
            .doc("The fewest places after the point that hold the number."),
        Function::new("pg_size_pretty", &[Int8], Text, pretty_sizes)
            .doc("A number of bytes with a unit, such as `12 MB`."),
        Function::new("pg_size_pretty", &[Decimal], Text, pretty_sizes),
    ],
)];

/// The text of each value of the first argument.
fn spelt(call: &Arguments) -> Result<ArrayRef> {
    cast(&call.array(0)?, &DataType::Utf8)
}

fn to_char(call: &Arguments) -> Result<ArrayRef> {
    let numbers = spelt(call)?;
    let mut numbers = numbers.as_string::<i32>().iter();
    let patterns = call.column::<&str>(1);
    let mut known = Meanings::new();
    let of = call.values[0].data_type();
    call.each(|row| {
        let Some((number, pattern)) = numbers.next().flatten().zip(patterns.get(row)) else {
            return Ok(None);
        };
        write::write(number, of, known.of(pattern, Pattern::parse)?).map(Some)
    })
}

/// It has the places of a constant pattern, and otherwise those of a `NUMERIC` with no size.
fn number_type(given: &[Given]) -> DataType {
    let pattern = given[1].text().and_then(|text| Pattern::parse(text).ok());
    let places = pattern.map_or(9, |pattern| pattern.places + pattern.shift);
    DataType::Decimal128(types::MAX_DIGITS, places.min(types::MAX_DIGITS.into()) as i8)
}

fn to_number(call: &Arguments) -> Result<ArrayRef> {
    let mut known = Meanings::new();
    let plain = Arguments { returns: &DataType::Utf8, ..*call }.map2(|text: &str, pattern| {
        let known = known.of(pattern, Pattern::parse)?;
        if pattern.is_empty() { Ok(None) } else { read::read(text, known).map(Some) }
    })?;
    cast(&plain, call.returns)
}

fn min_scale(call: &Arguments) -> Result<ArrayRef> {
    let places = |text: &str| {
        text.split_once('.').map_or(0, |(_, it)| it.trim_end_matches('0').len() as i32)
    };
    Arguments { values: &[spelt(call)?], ..*call }.map1(|text: &str| Ok(places(text)))
}

fn pretty_sizes(call: &Arguments) -> Result<ArrayRef> {
    let sizes = spelt(call)?;
    let texts = sizes.as_string::<i32>().iter().map(|size| size.map(pretty_size).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

/// It takes the next unit once a size would be 10,240 or more.
fn pretty_size(size: &str) -> Result<String> {
    const UNITS: [&str; 5] = ["kB", "MB", "GB", "TB", "PB"];
    let whole = size.split('.').next().and_then(|whole| whole.parse::<i128>().ok());
    let whole = whole.ok_or_else(|| Code::Overflow.error("the size is out of range"))?;
    if whole.abs() < 10_240 {
        return Ok(format!("{size} bytes"));
    }
    let rounded = |unit: usize| (whole / (1 << (10 * unit + 9)) + whole.signum()) / 2;
    let unit =
        (0..UNITS.len() - 1).find(|unit| rounded(*unit).abs() < 10_240).unwrap_or(UNITS.len() - 1);
    Ok(format!("{} {}", rounded(unit), UNITS[unit]))
}
