//! `POST /v1/sql`. The answer is encoded a batch at a time, as the client takes it.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::extract::{Extension, Query, State};
use axum::http::{HeaderMap, HeaderValue, header};
use serde_json::{Value, json};
use viewmill_change::text::Printer;
use viewmill_change::{Code, Result, Showing, types};
use viewmill_engine::{Client, Outcome, Rows, Status};
use viewmill_format::TextEncoder;
use viewmill_sql::MAX_STATEMENT_BYTES;

use super::{Address, Answer, Caller, Shared, read_body, typed, with_client};

pub(super) const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";

type Parts = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

pub(super) async fn run(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Query(options): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let mut sql = Vec::new();
    let too_long =
        || Code::Limit.error(format!("the SQL may have at most {} MiB", MAX_STATEMENT_BYTES >> 20));
    read_body(body, MAX_STATEMENT_BYTES, too_long, |part| {
        sql.extend_from_slice(part);
        Ok(())
    })
    .await?;
    let sql = String::from_utf8(sql).map_err(|_| Code::BadText.error("the SQL is not UTF-8"))?;
    let outcome = with_client(&context, login, address, move |client| script(client, &sql)).await?;
    let (epoch, warnings) = (outcome.epoch, outcome.warnings.clone());
    let rows =
        outcome.rows.clone().unwrap_or_else(|| Rows::new(types::schema::<String>([]), Vec::new()));
    let accepted =
        headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let first = ["application/json", "text/csv", "application/vnd.apache.arrow"]
        .into_iter()
        .filter_map(|name| Some((accepted.find(name)?, name)))
        .min();
    let (media_type, parts) = match first.map(|(_, name)| name) {
        Some("text/csv") => (
            "text/csv; charset=utf-8",
            csv(&rows, options.get("escape_formulas").is_some_and(|value| value == "true")),
        ),
        Some("application/vnd.apache.arrow") => {
            (ARROW_STREAM, arrow(&rows.clone().shown(Showing::Plainly)?)?)
        }
        _ => ("application/json", json(&rows, &outcome)),
    };
    let mut response = typed(media_type, Body::from_stream(futures::stream::iter(parts)));
    response.headers_mut().insert("viewmill-epoch", epoch.into());
    for warning in warnings
        .iter()
        .filter_map(|warning| HeaderValue::from_str(&warning.escape_default().to_string()).ok())
    {
        response.headers_mut().append("viewmill-warning", warning);
    }
    Ok(response)
}

/// The last statement's outcome, with the warnings of all.
fn script(client: &mut Client, sql: &str) -> Result<Outcome> {
    let (all, mut warnings, mut last) = (client.parse(sql)?, Vec::new(), None);
    for (index, prepared) in all.iter().enumerate() {
        let outcome = client.run(prepared, &[], index + 1 < all.len());
        warnings.append(&mut last.insert(outcome.inspect_err(|_| client.end())?).warnings);
    }
    if client.status() == Status::Open {
        client.end();
        return Err(Code::InTransaction
            .error("a transaction was left open, and is rolled back")
            .with_hint("end it with COMMIT in the same request"));
    }
    client.sync()?;
    let last = last.ok_or_else(|| {
        Code::Syntax.error("the request has no statement").with_hint("send the SQL as the body")
    })?;
    Ok(Outcome { warnings, ..last })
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
    let columns = rows
        .schema()
        .fields()
        .iter()
        .map(|field| json!({"name": field.name(), "type": types::name(field.data_type())}));
    let start = format!("{{\"columns\":{},\"rows\":[", Value::from_iter(columns));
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
            out.push_str(if is_first && row == 0 { "[" } else { ",[" });
            for (index, column) in columns.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                column.json(row, &mut out)?;
            }
            out.push(']');
        }
        Ok(out.into())
    };
    parts(Ok(start.into()), rows, batch, (end + "}\n").into())
}

fn csv(rows: &Rows, escape_formulas: bool) -> Parts {
    let (encoder, mut header) = (TextEncoder::Csv { escape_formulas }, Vec::new());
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
