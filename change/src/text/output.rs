//! Values as PostgreSQL writes them, for the protocol and for casts to text.

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::{Printer, float, time};
use crate::{Code, Result, types};

/// The most bytes in one column of texts, whose offsets have 32 bits.
const MAX_COLUMN_BYTES: usize = i32::MAX as usize;

/// Writes the values of one array as the PostgreSQL protocol sends them.
pub struct Output<'a> {
    array: &'a ArrayRef,
    printer: Printer<'a>,
    /// The elements of an array that is written in braces.
    elements: Option<Box<Output<'a>>>,
    text: String,
}

impl<'a> Output<'a> {
    /// A struct, or an array of arrays or of structs, will be JSON.
    pub fn new(array: &'a ArrayRef) -> Result<Self> {
        Self::with_braces(array, |element| !types::is_composite(element))
    }

    /// An array will be in braces if the type of its elements passes `has_braces`.
    fn with_braces(array: &'a ArrayRef, has_braces: fn(&DataType) -> bool) -> Result<Self> {
        let mut elements = None;
        if let Some(list) = array.as_list_opt::<i32>()
            && has_braces(list.values().data_type())
        {
            elements = Some(Box::new(Self::with_braces(list.values(), has_braces)?));
        }
        Ok(Self { array, printer: Printer::new(array)?, elements, text: String::new() })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.printer.is_null(row)
    }

    /// The text of a value, or None for NULL.
    pub fn text(&mut self, row: usize) -> Result<Option<&str>> {
        if self.is_null(row) {
            return Ok(None);
        }
        let array = self.array;
        let text = &mut self.text;
        text.clear();
        if let Some(elements) = &mut self.elements {
            let offsets = array.as_list::<i32>().offsets();
            elements.in_braces(offsets[row] as usize..offsets[row + 1] as usize, text)?;
            return Ok(Some(text));
        }
        match array.data_type() {
            DataType::Utf8 => return Ok(Some(array.as_string::<i32>().value(row))),
            DataType::Boolean => text.push(if array.as_boolean().value(row) { 't' } else { 'f' }),
            DataType::Float32 => {
                self.printer.text(row, text)?;
                float::respell_real(array.as_primitive::<Float32Type>().value(row), text);
            }
            DataType::Float64 => {
                self.printer.text(row, text)?;
                float::respell_double(array.as_primitive::<Float64Type>().value(row), text);
            }
            _ => {
                if !time::write(array.as_ref(), row, text) {
                    self.printer.text(row, text)?;
                }
            }
        }
        Ok(Some(text))
    }

    /// Appends some of the values as the elements of one array.
    fn in_braces(&mut self, rows: std::ops::Range<usize>, out: &mut String) -> Result<()> {
        let are_arrays = self.elements.is_some();
        out.push('{');
        for row in rows.clone() {
            if row > rows.start {
                out.push(',');
            }
            match self.text(row)? {
                None => out.push_str("NULL"),
                Some(element) if are_arrays || !needs_quotes(element) => out.push_str(element),
                Some(element) => {
                    out.push('"');
                    for letter in element.chars() {
                        if letter == '"' || letter == '\\' {
                            out.push('\\');
                        }
                        out.push(letter);
                    }
                    out.push('"');
                }
            }
        }
        out.push('}');
        Ok(())
    }
}

fn needs_quotes(element: &str) -> bool {
    let is_special =
        |byte| matches!(byte, b'\t'..=b'\r' | b' ' | b'{' | b'}' | b',' | b'"' | b'\\');
    element.is_empty() || element.eq_ignore_ascii_case("null") || element.bytes().any(is_special)
}

/// The values cast to text. That is what the protocol sends, except that a boolean is a whole word
/// and an array of arrays is in braces.
pub(crate) fn cast_to_text(array: &ArrayRef) -> Result<StringArray> {
    if let Some(truths) = array.as_boolean_opt() {
        let word = |truth| if truth { "true" } else { "false" };
        return Ok(truths.iter().map(|truth| truth.map(word)).collect());
    }
    let mut output = Output::with_braces(array, |element| {
        !types::contains(element, |part| types::fields(part).is_some())
    })?;
    let mut texts = StringBuilder::with_capacity(array.len(), array.len() * 8);
    for row in 0..array.len() {
        push_text(output.text(row)?, &mut texts)?;
    }
    Ok(texts.finish())
}

/// Adds a value to a column of texts, unless that would pass the limit of its offsets.
#[inline]
pub(crate) fn push_text(text: Option<&str>, texts: &mut StringBuilder) -> Result<()> {
    if texts.values_slice().len() + text.map_or(0, str::len) > MAX_COLUMN_BYTES {
        return Err(Code::Limit.error("the values come to more than 2 GiB of text"));
    }
    texts.append_option(text);
    Ok(())
}
