//! A result in the format that a request accepts. It is encoded a batch at a time, as the client takes it.

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::Response;
use serde_json::{Value, json};
use viewmill_change::text::Printer;
use viewmill_change::{Result, Showing, types};
use viewmill_engine::{Interrupt, Outcome, Rows};
use viewmill_format::TextEncoder;

use super::{typed, workbook};

const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
const WORKBOOK: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

type Parts = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Json,
    Csv(TextEncoder),
    Arrow,
    Workbook,
}

impl Format {
    /// The first that the request accepts, or else JSON.
    pub fn accepted(headers: &HeaderMap, csv: TextEncoder) -> Self {
        let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let formats = [
            ("application/json", Self::Json),
            ("text/csv", Self::Csv(csv)),
            ("application/vnd.apache.arrow", Self::Arrow),
            (WORKBOOK, Self::Workbook),
        ];
        let named = formats.into_iter().filter_map(|(name, it)| Some((accepted?.find(name)?, it)));
        named.min_by_key(|(place, _)| *place).map_or(Self::Json, |(_, format)| format)
    }
}

/// It blocks while a workbook is made, which has to be whole before its first byte is sent.
pub(super) fn response(
    outcome: &Outcome,
    format: Format,
    interrupt: &Interrupt,
) -> Result<Response> {
    let no_rows = || Rows::new(types::schema::<String>([]), Vec::new());
    let rows = outcome.rows.clone().unwrap_or_else(no_rows);
    let (media_type, parts) = match format {
        Format::Json => ("application/json", json(&rows, outcome)),
        Format::Csv(encoder) => ("text/csv; charset=utf-8", csv(&rows, encoder)),
        Format::Arrow => (ARROW_STREAM, arrow(&rows.shown(Showing::Plainly)?)?),
        Format::Workbook => (WORKBOOK, Box::new(workbook::parts(&rows, interrupt)?) as Parts),
    };
    let mut response = typed(media_type, Body::from_stream(futures::stream::iter(parts)));
    response.headers_mut().insert("viewmill-epoch", outcome.epoch.into());
    for warning in &outcome.warnings {
        if let Ok(warning) = HeaderValue::from_str(&warning.escape_default().to_string()) {
            response.headers_mut().append("viewmill-warning", warning);
        }
    }
    Ok(response)
}

pub(super) fn columns_json(rows: &Rows) -> Value {
    let fields = rows.schema().fields().iter();
    fields
        .map(|field| json!({"name": field.name(), "type": types::name(field.data_type())}))
        .collect()
}

/// Adds one row as a JSON array.
pub(super) fn row_json(columns: &[Printer], row: usize, out: &mut String) -> Result<()> {
    out.push('[');
    for (index, column) in columns.iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        column.json(row, out)?;
    }
    out.push(']');
    Ok(())
}

/// `start`, each batch that has rows, and `end`.
fn parts(
    start: Result<Vec<u8>>,
    rows: &Rows,
    mut batch: impl FnMut(bool, &RecordBatch) -> Result<Vec<u8>> + Send + 'static,
    end: Vec<u8>,
) -> Parts {
    let filled =
        Vec::from_iter(rows.batches().iter().filter(|batch| batch.num_rows() > 0).cloned());
    Box::new(
        [start]
            .into_iter()
            .chain(
                filled.into_iter().enumerate().map(move |(index, rows)| batch(index == 0, &rows)),
            )
            .chain([Ok(end)]),
    )
}

fn json(rows: &Rows, outcome: &Outcome) -> Parts {
    let start = format!("{{\"columns\":{},\"rows\":[", columns_json(rows));
    let mut end = format!("],\"epoch\":{}", outcome.epoch);
    end.extend(outcome.rows.is_none().then(|| format!(",\"count\":{}", outcome.count)));
    end.extend(
        (!outcome.warnings.is_empty())
            .then(|| format!(",\"warnings\":{}", json!(outcome.warnings))),
    );
    let batch = |is_first: bool, batch: &RecordBatch| {
        let (columns, mut out) =
            (batch.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?, String::new());
        for row in 0..batch.num_rows() {
            out.push_str(if is_first && row == 0 { "" } else { "," });
            row_json(&columns, row, &mut out)?;
        }
        Ok(out.into())
    };
    parts(Ok(start.into()), rows, batch, (end + "}\n").into())
}

fn csv(rows: &Rows, encoder: TextEncoder) -> Parts {
    let mut header = Vec::new();
    let batch = move |_, batch: &RecordBatch| {
        let mut out = Vec::new();
        encoder.rows(batch, &mut out).map(|()| out)
    };
    parts(encoder.header(rows.schema(), &mut header).map(|()| header), rows, batch, Vec::new())
}

fn arrow(rows: &Rows) -> Result<Parts> {
    const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema())?;
    let start = std::mem::take(writer.get_mut());
    Ok(parts(
        Ok(start),
        rows,
        move |_, batch| Ok(writer.write(batch).map(|()| std::mem::take(writer.get_mut()))?),
        END_OF_STREAM.into(),
    ))
}
