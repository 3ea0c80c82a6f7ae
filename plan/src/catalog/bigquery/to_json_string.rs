//! Any value as JSON text, in BigQuery's encodings.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use viewmill_change::json::{Json, Style};
use viewmill_change::text::{Output, json_string};
use viewmill_change::{Result, types};

use crate::catalog::Arguments;

/// A greater integer is a string, as a double would not hold it.
const MAX_EXACT_INTEGER: u128 = 1 << 53;

pub(super) fn to_json_string(call: &Arguments) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let is_pretty = call.optional(1, false);
    call.each(|row| {
        let Some(is_pretty) = is_pretty(row) else { return Ok(None) };
        let mut text = String::new();
        write(&values, row, is_pretty.then_some(0), &mut text).map(|()| Some(text))
    })
}

fn new_line(level: Option<usize>) -> String {
    level.map_or(String::new(), |level| format!("\n{}", "  ".repeat(level)))
}

/// With a `level`, the value is indented by that many.
fn write(values: &ArrayRef, row: usize, level: Option<usize>, out: &mut String) -> Result<()> {
    match values.data_type() {
        _ if values.is_null(row) => out.push_str("null"),
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            write_members(['[', ']'], (0..items.len()).map(|at| (None, &items, at)), level, out)?
        }
        of if let Some(fields) = types::fields(of) => {
            let names =
                fields.iter().map(|field| if types::is_row(fields) { "" } else { field.name() });
            let members =
                names.zip(values.as_struct().columns()).map(|(name, part)| (Some(name), part, row));
            write_members(['{', '}'], members, level, out)?
        }
        &types::JSONB => {
            let style = level.map_or(Style::Compact, |_| Style::Indented(2));
            let text = Json::from_bytes(values.as_binary::<i64>().value(row)).text(style)?;
            out.push_str(&text.replace('\n', &new_line(level)));
        }
        DataType::Binary => {
            json_string(&BASE64_STANDARD.encode(values.as_binary::<i32>().value(row)), out)
        }
        of => write_scalar(Output::new(values)?.text(row)?.unwrap_or_default(), of, out),
    }
    Ok(())
}

fn write_members<'a>(
    [open, close]: [char; 2],
    members: impl ExactSizeIterator<Item = (Option<&'a str>, &'a ArrayRef, usize)>,
    level: Option<usize>,
    out: &mut String,
) -> Result<()> {
    let inner = level.map(|level| level + 1);
    let end = new_line(level.filter(|_| members.len() > 0));
    out.push(open);
    for (at, (name, values, row)) in members.enumerate() {
        out.extend([if at > 0 { "," } else { "" }, &new_line(inner)]);
        if let Some(name) = name {
            json_string(name, out);
            out.push_str(if level.is_some() { ": " } else { ":" });
        }
        write(values, row, inner, out)?;
    }
    out.push_str(&end);
    out.push(close);
    Ok(())
}

fn write_scalar(text: &str, of: &DataType, out: &mut String) {
    match of {
        DataType::Boolean => out.push_str(if text == "t" { "true" } else { "false" }),
        DataType::Timestamp(..) => {
            json_string(&text.replacen(' ', "T", 1).replace("+00", "Z"), out)
        }
        _ if of.is_floating() && text.ends_with(|it: char| it.is_ascii_digit()) => {
            out.push_str(text)
        }
        _ if of.is_numeric() => {
            let text = if text.contains('.') {
                text.trim_end_matches('0').trim_end_matches('.')
            } else {
                text
            };
            match text.parse::<i128>() {
                Ok(whole) if whole.unsigned_abs() <= MAX_EXACT_INTEGER => out.push_str(text),
                _ => json_string(text, out),
            }
        }
        _ => json_string(text, out),
    }
}
