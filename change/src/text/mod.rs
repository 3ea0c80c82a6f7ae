//! Values as text and as JSON. `Printer` spells them for sinks, the command line and messages, and
//! sources read that back. `Output` spells them as PostgreSQL does, for its protocol and for casts.

mod float;
mod output;
mod time;

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StringBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Fields, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::util::display::{ArrayFormatter, FormatOptions};

pub use self::output::Output;
pub(crate) use self::output::{cast_to_text, push_text};
use crate::json::{Json, Style};
use crate::{Enum, Result, types, uuid};

const SPELLING: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

/// Prints the values of one array.
pub struct Printer<'a> {
    array: &'a dyn Array,
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    Scalar(ArrayFormatter<'a>),
    Json,
    Uuid,
    Enum(Enum),
    List(&'a ListArray, Box<Printer<'a>>),
    Struct(&'a Fields, Vec<Printer<'a>>),
}

impl<'a> Printer<'a> {
    pub fn new(array: &'a ArrayRef) -> Result<Self> {
        let shape = match array.data_type() {
            &types::JSONB => Shape::Json,
            &types::UUID => Shape::Uuid,
            other if let Some(own) = Enum::of(other) => Shape::Enum(own),
            DataType::List(_) => {
                let list = array.as_list();
                Shape::List(list, Box::new(Printer::new(list.values())?))
            }
            DataType::Struct(fields) => {
                let columns = array.as_struct().columns().iter().map(Printer::new);
                Shape::Struct(fields, columns.collect::<Result<_>>()?)
            }
            _ => Shape::Scalar(ArrayFormatter::try_new(array, &SPELLING)?),
        };
        Ok(Self { array, nulls: array.logical_nulls(), shape })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL. An array or a struct is JSON.
    pub fn text(&self, row: usize, out: &mut String) -> Result<()> {
        match &self.shape {
            Shape::Scalar(formatter) => return self.scalar(formatter, row, out),
            Shape::List(..) | Shape::Struct(..) => return self.json(row, out),
            Shape::Json => return self.document(row).write(Style::Spaced, out),
            Shape::Uuid => uuid::write(self.array.as_fixed_size_binary().value(row), out),
            Shape::Enum(own) => out.push_str(own.label(self.array, row)),
        }
        Ok(())
    }

    fn document(&self, row: usize) -> Json<'a> {
        Json::from_bytes(self.array.as_binary::<i64>().value(row))
    }

    fn scalar(&self, formatter: &ArrayFormatter, row: usize, out: &mut String) -> Result<()> {
        if let Some(intervals) = self.array.as_primitive_opt::<IntervalMonthDayNanoType>() {
            out.push_str(&interval(intervals.value(row)));
            return Ok(());
        }
        if matches!(self.array.data_type(), DataType::Binary) {
            out.push_str("\\x");
        }
        // Arrow knows no summer time after 2099, and leaves out the seconds of an offset.
        if matches!(self.array.data_type(), DataType::Timestamp(_, Some(zone)) if **zone != *types::UTC)
            && time::write(self.array, row, out)
        {
            if out[out.len() - 3..].starts_with(['+', '-']) {
                out.push_str(":00");
            }
            return Ok(());
        }
        let start = out.len();
        if let Err(error) = formatter.value(row).write(out) {
            // Arrow has no text for 24:00:00, for infinity, or for a year after 262142.
            out.truncate(start);
            if !time::write(self.array, row, out) {
                return Err(error.into());
            }
        }
        if self.array.data_type().is_floating() && out.ends_with("inf") {
            out.replace_range(out.len() - 3.., "Infinity");
        }
        Ok(())
    }

    /// Appends a value as JSON. NaN and the infinities, which JSON lacks, are strings.
    pub fn json(&self, row: usize, out: &mut String) -> Result<()> {
        if self.is_null(row) {
            out.push_str("null");
            return Ok(());
        }
        match &self.shape {
            Shape::List(list, elements) => {
                let (start, end) = (list.offsets()[row] as usize, list.offsets()[row + 1] as usize);
                out.push('[');
                for element in start..end {
                    if element > start {
                        out.push(',');
                    }
                    elements.json(element, out)?;
                }
                out.push(']');
            }
            Shape::Struct(fields, columns) => json_object(fields, columns, row, out)?,
            Shape::Json => self.document(row).write(Style::Compact, out)?,
            Shape::Scalar(_) | Shape::Uuid | Shape::Enum(_) => {
                let start = out.len();
                self.text(row, out)?;
                let data_type = self.array.data_type();
                let number = data_type.is_numeric() && out.ends_with(|c: char| c.is_ascii_digit());
                if !number && *data_type != DataType::Boolean {
                    let text = out.split_off(start);
                    json_string(&text, out);
                }
            }
        }
        Ok(())
    }

    /// Every value as text.
    pub fn column(&self) -> Result<StringArray> {
        let (mut texts, mut text) = (StringBuilder::new(), String::new());
        for row in 0..self.array.len() {
            text.clear();
            if self.is_null(row) {
                texts.append_null();
            } else {
                self.text(row, &mut text)?;
                push_text(Some(&text), &mut texts)?;
            }
        }
        Ok(texts.finish())
    }
}

/// As PostgreSQL prints it: `1 year 2 mons 3 days 04:05:06.5`.
fn interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> String {
    let counts = [(months / 12, "year"), (months % 12, "mon"), (days, "day")]
        .into_iter()
        .filter(|(count, _)| *count != 0);
    let mut parts: Vec<String> = counts
        .map(|(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" }))
        .collect();
    if nanoseconds != 0 || parts.is_empty() {
        let (seconds, rest) = (
            nanoseconds.unsigned_abs() / 1_000_000_000,
            nanoseconds.unsigned_abs() % 1_000_000_000,
        );
        let (sign, fraction) = (if nanoseconds < 0 { "-" } else { "" }, format!(".{rest:09}"));
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{fraction}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    parts.join(" ")
}

/// Appends one row of `columns` as a JSON object.
pub fn json_object(
    fields: &Fields,
    columns: &[Printer],
    row: usize,
    out: &mut String,
) -> Result<()> {
    out.push('{');
    for (index, (field, column)) in fields.iter().zip(columns).enumerate() {
        if index > 0 {
            out.push(',');
        }
        json_string(field.name(), out);
        out.push(':');
        column.json(row, out)?;
    }
    out.push('}');
    Ok(())
}

/// Appends `text` in quotes, with JSON's escapes.
pub fn json_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        write!(out, "{}", serde_json::Value::from(text)).expect("a string takes any text");
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// One value for a message, cut short if it is long.
pub fn excerpt(array: &ArrayRef, row: usize) -> String {
    let mut text = String::new();
    match Printer::new(array).and_then(|printer| printer.json(row, &mut text)) {
        Ok(()) => shortened(text),
        Err(_) => "a value that cannot be printed".into(),
    }
}

/// `text`, cut short if it is too long for a message.
pub fn shortened(mut text: String) -> String {
    const MAX_BYTES: usize = 80;
    if text.len() > MAX_BYTES {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.push_str("...");
    }
    text
}

/// One row for a message, as `(name = value, ...)`.
pub fn describe<S: AsRef<str>>(names: &[S], columns: &[ArrayRef], row: usize) -> String {
    let pair = |(name, column): (&S, _)| format!("{} = {}", name.as_ref(), excerpt(column, row));
    format!("({})", names.iter().zip(columns).map(pair).collect::<Vec<_>>().join(", "))
}
