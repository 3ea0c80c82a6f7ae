//! A result as an `.xlsx` file. A value is a number or a date only where the spreadsheet holds it
//! exactly. Any other is text, and none is ever a formula.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use regex::Regex;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use viewmill_change::text::Printer;
use viewmill_change::{Code, DAY_MICROS, Error, Result};
use viewmill_engine::{Interrupt, Rows};

/// A sheet's limits. Its first row is the header.
const MAX_ROWS: usize = (1 << 20) - 1;
const MAX_COLUMNS: usize = 1 << 14;
const MAX_CELL_CHARS: usize = 32_767;
const MAX_DIGITS: usize = 15;
/// A spreadsheet's number for 1 January 1970, and those of the days that it gets right.
const UNIX_DAY: f64 = 25_569.0;
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;
const PART_BYTES: u64 = 1 << 20;

struct Formats {
    header: Format,
    /// It keeps text as text even when its cell is edited.
    text: Format,
    whole: Format,
    date: Format,
    second: Format,
    millisecond: Format,
}

fn from_writer(error: XlsxError) -> Error {
    Code::Io.error(format!("the .xlsx file could not be written: {error}"))
}

fn too_large(what: String) -> Error {
    Code::Limit.error(what).with_hint("export it as CSV")
}

/// The bytes of the file, which waits on disk.
pub(super) fn parts(
    rows: &Rows,
    interrupt: &Interrupt,
) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    let mut file = write(rows, interrupt)?;
    file.rewind()?;
    Ok(std::iter::from_fn(move || {
        let mut part = Vec::new();
        match (&mut file).take(PART_BYTES).read_to_end(&mut part) {
            Ok(0) => None,
            Ok(_) => Some(Ok(part)),
            Err(error) => Some(Err(error.into())),
        }
    }))
}

fn write(rows: &Rows, interrupt: &Interrupt) -> Result<File> {
    let fields = rows.schema().fields();
    if fields.len() > MAX_COLUMNS {
        return Err(too_large(format!("a sheet may have at most {MAX_COLUMNS} columns")));
    }
    let with = |pattern: &str| Format::new().set_num_format(pattern);
    let formats = Formats {
        header: with("@").set_bold(),
        text: with("@"),
        whole: with("0"),
        date: with("yyyy-mm-dd"),
        second: with("yyyy-mm-dd hh:mm:ss"),
        millisecond: with("yyyy-mm-dd hh:mm:ss.000"),
    };
    let mut workbook = Workbook::new();
    let mut sheet = add_sheet(&mut workbook, rows, &formats).map_err(from_writer)?;
    let mut written = 0;
    let mut text = String::new();
    for batch in rows.batches() {
        interrupt.check()?;
        let printers = batch.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            if written > 0 && written % MAX_ROWS == 0 {
                sheet = add_sheet(&mut workbook, rows, &formats).map_err(from_writer)?;
            }
            for (at, printer) in printers.iter().enumerate().filter(|(_, it)| !it.is_null(row)) {
                text.clear();
                printer.text(row, &mut text)?;
                if text.len() > MAX_CELL_CHARS && text.encode_utf16().count() > MAX_CELL_CHARS {
                    let (name, number) = (fields[at].name(), written + 1);
                    return Err(too_large(format!(
                        "row {number}: column \"{name}\" has over {MAX_CELL_CHARS} characters, which no cell holds"
                    )));
                }
                let place = ((written % MAX_ROWS + 1) as u32, at as u16);
                write_cell(sheet, place, (batch.column(at), row), &text, &formats)
                    .map_err(from_writer)?;
            }
            written += 1;
        }
    }
    let mut file = tempfile::tempfile()?;
    workbook.save_to_writer(&mut file).map_err(from_writer)?;
    Ok(file)
}

fn add_sheet<'a>(
    workbook: &'a mut Workbook,
    rows: &Rows,
    formats: &Formats,
) -> Result<&'a mut Worksheet, XlsxError> {
    let sheet = workbook.add_worksheet_with_constant_memory();
    sheet.set_freeze_panes(1, 0)?;
    for (at, field) in rows.schema().fields().iter().enumerate() {
        // A date or a number that is wider than its column is shown as ####.
        let least = if matches!(field.data_type(), DataType::Timestamp(..)) { 24 } else { 17 };
        sheet.set_column_width(at as u16, (field.name().len() + 2).clamp(least, 50) as f64)?;
        sheet.write_string_with_format(0, at as u16, field.name(), &formats.header)?;
    }
    Ok(sheet)
}

/// `text` is how SQL spells the value.
fn write_cell(
    sheet: &mut Worksheet,
    (line, column): (u32, u16),
    (values, row): (&ArrayRef, usize),
    text: &str,
    formats: &Formats,
) -> Result<(), XlsxError> {
    let data_type = values.data_type();
    if *data_type == DataType::Boolean {
        sheet.write_boolean(line, column, values.as_boolean().value(row))?;
    } else if let Some((days, format)) = day_number(values, row, formats) {
        sheet.write_number_with_format(line, column, days, format)?;
    } else if let Some(number) = exact_number(data_type, text) {
        // With no format, one of 12 digits is shown with an exponent.
        if data_type.is_integer() {
            sheet.write_number_with_format(line, column, number, &formats.whole)?;
        } else {
            sheet.write_number(line, column, number)?;
        }
    } else if let Some(pieces) = split_before_controls(text) {
        let plain = Format::new();
        sheet.write_rich_string(
            line,
            column,
            &Vec::from_iter(pieces.map(|piece| (&plain, piece))),
        )?;
    } else if text.len() < 256 {
        sheet.write_string_with_format(line, column, text, &formats.text)?;
    } else {
        // Excel shows longer text in that format as ####.
        sheet.write_string(line, column, text)?;
    }
    Ok(())
}

/// The file spells a control character as `_x000D_`, whose first `_` would complete an `_x0041` before
/// it. Pieces of one cell's text are read apart.
fn split_before_controls(text: &str) -> Option<impl Iterator<Item = &str>> {
    static NEAR_ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"_x[0-9A-Fa-f]{4}[\x00-\x1F]").expect("it is a valid pattern")
    });
    let cuts = Vec::from_iter(NEAR_ESCAPE.find_iter(text).map(|found| found.end() - 1));
    if cuts.is_empty() {
        return None;
    }
    let starts = [0].into_iter().chain(cuts.clone());
    Some(starts.zip(cuts.into_iter().chain([text.len()])).map(|(start, end)| &text[start..end]))
}

fn exact_number(data_type: &DataType, text: &str) -> Option<f64> {
    let digits = String::from_iter(text.chars().filter(char::is_ascii_digit));
    let significant = digits.trim_start_matches('0');
    let significant =
        if text.contains('.') { significant.trim_end_matches('0') } else { significant };
    let fits = data_type.is_floating() || data_type.is_numeric() && significant.len() <= MAX_DIGITS;
    text.parse().ok().filter(|number: &f64| fits && number.is_finite())
}

/// A date, or a time with no zone and in whole milliseconds, as a spreadsheet counts it.
fn day_number<'a>(
    values: &ArrayRef,
    row: usize,
    formats: &'a Formats,
) -> Option<(f64, &'a Format)> {
    let (days, format) = match values.data_type() {
        DataType::Date32 => {
            (f64::from(values.as_primitive::<Date32Type>().value(row)), &formats.date)
        }
        DataType::Timestamp(_, None) => {
            let micros = values.as_primitive_opt::<TimestampMicrosecondType>()?.value(row);
            let format = match micros % 1_000_000 {
                0 => &formats.second,
                fraction if fraction % 1000 == 0 => &formats.millisecond,
                _ => return None,
            };
            (micros as f64 / DAY_MICROS as f64, format)
        }
        _ => return None,
    };
    DAYS.contains(&(days + UNIX_DAY)).then_some((days + UNIX_DAY, format))
}
