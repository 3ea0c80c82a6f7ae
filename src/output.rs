//! Query results on standard output.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::util::pretty::pretty_format_batches_with_schema;
use viewmill::{Result, Rows};
use viewmill_change::text::Printer;
use viewmill_change::types;
use viewmill_format::TextEncoder;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub struct Output {
    format: Format,
    escape_formulas: bool,
    has_printed: bool,
}

/// Standard output, on which a reader that has gone, such as `head`, does not stop the sinks.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write_all(bytes) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
            _ => Ok(bytes.len()),
        }
    }

    /// Every result ends its last line, and standard output is flushed by lines.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output {
    pub fn new(format: Format, escape_formulas: bool) -> Self {
        Self { format, escape_formulas, has_printed: false }
    }

    pub fn print(&mut self, rows: &Rows) -> Result<()> {
        let mut out = BufWriter::new(Stdout);
        if std::mem::replace(&mut self.has_printed, true) && self.format != Format::Json {
            writeln!(out)?;
        }
        let encoder = match self.format {
            Format::Table => {
                return Ok(writeln!(out, "{}", table(rows)?).and_then(|()| out.flush())?);
            }
            Format::Csv => TextEncoder::Csv { escape_formulas: self.escape_formulas },
            Format::Json => TextEncoder::Json,
        };
        encoder.header(rows.schema(), &mut out)?;
        rows.batches().iter().try_for_each(|batch| encoder.rows(batch, &mut out))?;
        Ok(out.flush()?)
    }
}

/// Text with its control characters spelt out, so that a terminal shows them and does not obey them.
pub fn harmless(text: &str) -> String {
    text.chars()
        .map(
            |c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() },
        )
        .collect()
}

fn table(rows: &Rows) -> Result<String> {
    let schema = types::schema(
        rows.schema().fields().iter().map(|field| (harmless(field.name()), DataType::Utf8)),
    );
    let texts = |values: &ArrayRef| -> Result<ArrayRef> {
        let texts = Printer::new(values)?.column()?;
        Ok(Arc::new(StringArray::from_iter_values(
            texts.iter().map(|text| harmless(text.unwrap_or("NULL"))),
        )))
    };
    let batch = |batch: &RecordBatch| {
        Ok(RecordBatch::try_new(
            schema.clone(),
            batch.columns().iter().map(texts).collect::<Result<_>>()?,
        )?)
    };
    let batches = rows.batches().iter().map(batch).collect::<Result<Vec<_>>>()?;
    Ok(pretty_format_batches_with_schema(schema, &batches)?.to_string())
}
