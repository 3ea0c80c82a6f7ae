//! `FORMAT(pattern, ...)`, after BigQuery: `%t` is readable text and `%T` a SQL literal, for a value
//! of any type. `%s`, `%d`, `%f` and `%%` are as in C, with a width, a precision and the flags
//! `-` and `0`. `%I` and `%L` quote a name and a literal, as in PostgreSQL.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use viewmill_change::text::{self, Printer};
use viewmill_change::{Code, Error, Result, convert, types};

use super::arguments::Arguments;
use super::function::{Function, Given, Typing};
use super::text::quoting::{identifier, literal};

const MAX_WIDTH_CHARS: usize = 10_000;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[("Formatting", FUNCTIONS)];

static FUNCTIONS: &[Function] = &[
    Function::ruled("format", ("TEXT, any, ...", "TEXT"), typing, format_rows).takes_nulls().doc(
        "The pattern with a value in the place of each `%t`, `%T`, `%s`, `%d`, `%i` and `%f`, as in BigQuery. `%I` quotes a name and `%L` a literal, as in PostgreSQL.",
    ),
];

/// Takes a pattern and then values of any types. Those that have none are text.
fn typing(given: &[Given]) -> Option<Typing> {
    let takes: Vec<DataType> = given.iter().map(|one| types::canonical(&one.data_type)).collect();
    (takes.first() == Some(&DataType::Utf8)).then_some(Typing { takes, returns: DataType::Utf8 })
}

fn format_rows(call: &Arguments) -> Result<ArrayRef> {
    let patterns = call.column::<&str>(0);
    call.each(|row| match patterns.get(row) {
        Some(pattern) => format(pattern, &call.values[1..], row),
        None => Ok(None),
    })
}

fn fault(why: impl std::fmt::Display) -> Error {
    Code::BadOption.error(format!("FORMAT: {why}"))
}

/// NULL if a value is NULL under any specifier but `%t` and `%T`.
fn format(mut pattern: &str, values: &[ArrayRef], row: usize) -> Result<Option<String>> {
    let mut out = String::new();
    let mut values = values.iter();
    while let Some((before, rest)) = pattern.split_once('%') {
        out.push_str(before);
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
        let shape = &rest[..rest.len() - after.len()];
        let letter = after.chars().next().ok_or_else(|| fault("the pattern ends inside a %"))?;
        pattern = &after[letter.len_utf8()..];
        if letter == '%' {
            out.push('%');
            continue;
        }
        let value = values.next().ok_or_else(|| fault("too few values for the pattern"))?;
        let number = |digits: &str| match digits.trim_start_matches(['-', '0']) {
            "" => Ok(0),
            digits => (digits.parse().ok().filter(|&n| n <= MAX_WIDTH_CHARS))
                .ok_or_else(|| fault(format!("%{shape}{letter} is not supported"))),
        };
        let (width, precision) = match shape.split_once('.') {
            Some((width, precision)) => (number(width)?, Some(number(precision)?)),
            None => (number(shape)?, None),
        };
        let at = if value.len() == 1 { 0 } else { row };
        let Some(text) = specifier(letter, precision, value, at)? else {
            return Ok(None);
        };
        let padding = width.saturating_sub(text.chars().count());
        match shape.chars().next() {
            Some('-') => out.extend([text, " ".repeat(padding)]),
            Some('0') if "dif".contains(letter) => {
                let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
                out.extend([sign, &"0".repeat(padding), digits]);
            }
            _ => out.extend([" ".repeat(padding), text]),
        }
    }
    match values.next() {
        Some(_) => Err(fault("too many values for the pattern")),
        None => Ok(Some(out + pattern)),
    }
}

fn specifier(
    letter: char,
    precision: Option<usize>,
    value: &ArrayRef,
    row: usize,
) -> Result<Option<String>> {
    let mut out = String::new();
    match letter {
        't' | 'T' => spell(value, row, letter == 'T', &mut out)?,
        'I' if value.is_null(row) => return Err(fault("%I takes no NULL")),
        'L' if value.is_null(row) => out.push_str("NULL"),
        'I' | 'L' => {
            Printer::new(value)?.text(row, &mut out)?;
            out = if letter == 'I' { identifier(&out) } else { literal(&out) };
        }
        's' | 'd' | 'i' | 'f' if value.is_null(row) => return Ok(None),
        's' => Printer::new(value)?.text(row, &mut out)?,
        'd' | 'i' if precision.is_none() && is_whole(value.data_type()) => {
            Printer::new(value)?.text(row, &mut out)?;
        }
        'f' if value.data_type().is_numeric() => {
            let float = convert(&value.slice(row, 1), &DataType::Float64)?;
            let float = float.as_primitive::<Float64Type>().value(0);
            return Ok(Some(format!("{float:.*}", precision.unwrap_or(6)).to_lowercase()));
        }
        _ => {
            let name = types::name(value.data_type());
            let error = fault(format!("%{letter} is not supported for {name}"));
            return Err(error.with_hint("%t prints a value of any type"));
        }
    }
    Ok(Some(out.chars().take(precision.unwrap_or(usize::MAX)).collect()))
}

fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Decimal128(_, 0))
}

/// Appends the value as `%t` or, with `literal`, as `%T`.
fn spell(value: &ArrayRef, row: usize, literal: bool, out: &mut String) -> Result<()> {
    let mut list = |open: &str, items: Vec<(ArrayRef, usize)>, close: char| {
        out.push_str(open);
        for (index, (item, row)) in items.iter().enumerate() {
            out.push_str(if index > 0 { ", " } else { "" });
            spell(item, *row, literal, out)?;
        }
        out.push(close);
        Ok(())
    };
    match value.data_type() {
        _ if value.is_null(row) => {
            out.push_str("NULL");
            Ok(())
        }
        DataType::List(_) => {
            let items = value.as_list::<i32>().value(row);
            list("[", (0..items.len()).map(|row| (items.clone(), row)).collect(), ']')
        }
        of if let Some(fields) = types::fields(of) => {
            let open = if literal && fields.len() < 2 { "STRUCT(" } else { "(" };
            list(open, value.as_struct().columns().iter().map(|c| (c.clone(), row)).collect(), ')')
        }
        _ => spell_scalar(value, row, literal, out),
    }
}

fn spell_scalar(value: &ArrayRef, row: usize, literal: bool, out: &mut String) -> Result<()> {
    let mut text = String::new();
    Printer::new(value)?.text(row, &mut text)?;
    let mut quotes = None;
    match value.data_type() {
        DataType::Float32 | DataType::Float64 if !text.ends_with(|c: char| c.is_ascii_digit()) => {
            text = text.to_lowercase().replace("infinity", "inf");
            quotes = Some(("CAST(", " AS FLOAT64)"));
        }
        DataType::Decimal128(..) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            text = format!("{whole}.{:0<1}", fraction.trim_end_matches('0'));
            quotes = Some(("NUMERIC ", ""));
        }
        DataType::Binary => {
            let escape = |&byte: &u8| match byte {
                b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
                _ => format!("\\x{byte:02x}"),
            };
            text = value.as_binary::<i32>().value(row).iter().map(escape).collect();
            if literal {
                text = format!("b\"{text}\"");
            }
        }
        DataType::Timestamp(..) if text.ends_with("infinity") => quotes = Some(("TIMESTAMP ", "")),
        DataType::Timestamp(..) => {
            text = format!("{}+00", text.trim_end_matches(types::UTC));
            quotes = Some(("TIMESTAMP ", ""));
        }
        &types::JSONB => quotes = Some(("JSON ", "")),
        of if *of == DataType::Utf8 || types::is_shown_as_text(of) => quotes = Some(("", "")),
        DataType::Date32 => quotes = Some(("DATE ", "")),
        DataType::Time64(_) => quotes = Some(("TIME ", "")),
        DataType::Interval(_) => quotes = Some(("INTERVAL ", "")),
        _ => {}
    }
    match quotes.filter(|_| literal) {
        Some((before, after)) => {
            out.push_str(before);
            text::json_string(&text, out);
            out.push_str(after);
        }
        None => out.push_str(&text),
    }
    Ok(())
}
