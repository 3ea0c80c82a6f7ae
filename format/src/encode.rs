//! Rows as the bytes of a file, in a form that a source reads back.

use std::fs::File;
use std::io::{BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow::ipc::writer::FileWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use viewmill_change::text::{self, Printer};
use viewmill_change::{Code, Error, Result, Showing, convert, types};

use crate::Format;
use crate::avro::ContainerWriter;

/// Writes CSV or JSON lines.
#[derive(Clone, Copy)]
pub enum TextEncoder {
    /// With `escape_formulas`, text that a spreadsheet would run gets an apostrophe before it.
    Csv {
        escape_formulas: bool,
    },
    /// CSV in which no part of a value is run, even if a spreadsheet splits its lines at `;` or tabs.
    SpreadsheetCsv,
    Json,
}

const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

impl TextEncoder {
    /// Adds a field of a CSV line. Only a user's text may start as a formula does.
    fn field(self, text: &str, is_users_text: bool, line: &mut String) {
        match self {
            Self::Csv { escape_formulas } => {
                csv_field(text, escape_formulas && is_users_text, line)
            }
            _ => csv_field(&without_formulas(text, is_users_text), false, line),
        }
    }

    /// Writes what comes before the first row.
    pub fn header(self, schema: &SchemaRef, out: &mut dyn Write) -> Result<()> {
        let mut line = String::new();
        if !matches!(self, Self::Json) {
            for (index, field) in schema.fields().iter().enumerate() {
                line.push_str(if index > 0 { "," } else { "" });
                self.field(field.name(), true, &mut line);
            }
            line.push('\n');
        }
        Ok(out.write_all(line.as_bytes())?)
    }

    pub fn rows(self, rows: &RecordBatch, out: &mut dyn Write) -> Result<()> {
        let columns = rows.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
        let (mut line, mut cell) = (String::new(), String::new());
        for row in 0..rows.num_rows() {
            line.clear();
            match self {
                Self::Json => {
                    text::json_object(rows.schema_ref().fields(), &columns, row, &mut line)?
                }
                _ => {
                    for (index, column) in columns.iter().enumerate() {
                        line.push_str(if index > 0 { "," } else { "" });
                        if !column.is_null(row) {
                            cell.clear();
                            column.text(row, &mut cell)?;
                            self.field(
                                &cell,
                                is_users_text(rows.column(index).data_type()),
                                &mut line,
                            );
                        }
                    }
                }
            }
            line.push('\n');
            out.write_all(line.as_bytes())?;
        }
        Ok(())
    }
}

/// Whether a value's text may start with any character. That of JSON cannot be a formula.
fn is_users_text(data_type: &DataType) -> bool {
    *data_type == DataType::Utf8 || types::is_enum(data_type)
}

/// `text` with an apostrophe wherever a cell could start with a formula.
fn without_formulas(text: &str, is_users_text: bool) -> String {
    let mut safe = String::with_capacity(text.len());
    for (at, part) in text.split_inclusive([';', '\t', '\r', '\n']).enumerate() {
        let start = part.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"');
        if (at > 0 || is_users_text) && start.starts_with(FORMULA_STARTS) {
            safe.push('\'');
        }
        safe.push_str(part);
    }
    safe
}

/// Empty text has quotes, which tells it from NULL.
fn csv_field(text: &str, escape_formula: bool, line: &mut String) {
    let guard =
        if escape_formula && text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) || text.trim() != text {
        line.extend(["\"", guard, &text.replace('"', "\"\""), "\""]);
    } else {
        line.extend([guard, text]);
    }
}

/// Writes one file.
pub struct Encoder(Output);

enum Output {
    Text(TextEncoder, BufWriter<File>),
    Parquet(Box<ArrowWriter<File>>, SchemaRef),
    Arrow(Box<FileWriter<BufWriter<File>>>),
    Avro(ContainerWriter),
}

fn from_parquet(error: ParquetError) -> Error {
    Code::Io.error(error.to_string())
}

/// Parquet has no interval with nanoseconds, so ours are written as text, as JSON, UUIDs and enums are.
fn for_parquet(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Interval(_) => DataType::Utf8,
        _ if types::is_shown_as_text(data_type) => DataType::Utf8,
        DataType::List(item) => types::list(for_parquet(item.data_type())),
        DataType::Struct(fields) => DataType::Struct(
            fields.iter().map(|f| Field::new(f.name(), for_parquet(f.data_type()), true)).collect(),
        ),
        other => other.clone(),
    }
}

impl Encoder {
    /// Fails if rows of `schema` cannot be written in `format`.
    pub fn check(format: Format, schema: &SchemaRef) -> Result<()> {
        match format {
            Format::Avro => crate::avro::schema_text("value", schema.fields()).map(drop),
            Format::Protobuf => Err(Format::no_protobuf_files()),
            _ => Ok(()),
        }
    }

    pub fn new(
        file: File,
        format: Format,
        schema: &SchemaRef,
        escape_formulas: bool,
    ) -> Result<Self> {
        Ok(Self(match format {
            Format::Csv | Format::Json => {
                let encoder = if format == Format::Csv {
                    TextEncoder::Csv { escape_formulas }
                } else {
                    TextEncoder::Json
                };
                let mut out = BufWriter::new(file);
                encoder.header(schema, &mut out)?;
                Output::Text(encoder, out)
            }
            Format::Parquet => {
                let schema = types::schema(
                    schema
                        .fields()
                        .iter()
                        .map(|field| (field.name(), for_parquet(field.data_type()))),
                );
                let properties =
                    WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties))
                    .map_err(from_parquet)?;
                Output::Parquet(Box::new(writer), schema)
            }
            Format::Protobuf => return Err(Format::no_protobuf_files()),
            Format::Avro => Output::Avro(ContainerWriter::new(file, schema)?),
            Format::Arrow => Output::Arrow(Box::new(FileWriter::try_new_buffered(
                file,
                &Showing::Plainly.schema(schema),
            )?)),
        }))
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        match &mut self.0 {
            Output::Text(encoder, out) => encoder.rows(rows, out),
            Output::Parquet(writer, schema) => {
                let columns = rows
                    .columns()
                    .iter()
                    .zip(schema.fields())
                    .map(|(column, f)| convert(column, f.data_type()));
                writer
                    .write(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
                    .map_err(from_parquet)
            }
            Output::Arrow(writer) => Ok(writer.write(&Showing::Plainly.batch(rows)?)?),
            Output::Avro(writer) => writer.write(rows),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self.0 {
            Output::Text(_, mut out) | Output::Avro(ContainerWriter { mut out, .. }) => {
                Ok(out.flush()?)
            }
            Output::Parquet(writer, _) => writer.close().map(drop).map_err(from_parquet),
            Output::Arrow(writer) => Ok(writer.into_inner()?.flush()?),
        }
    }
}
