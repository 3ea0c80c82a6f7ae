//! `POST /v1/tables/{name}`. The body is read as a file would be, and the query string gives the
//! options that a file source takes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, Write};

use axum::body::Body;
use axum::extract::{Extension, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use serde_json::json;
use viewmill_change::{BATCH_ROWS, Code, Column, Envelope, Epoch, Error, OptionList, Result};
use viewmill_engine::{Client, Loading};
use viewmill_format::{
    DIFF_FIELD, Decoder, EPOCH_FIELD, Format, Inference, OP_FIELD, Part, Reading, TextOptions,
};

use super::{Address, Answer, Caller, Failure, Shared, json_response, read_body, with_client};
use crate::{MAX_LOAD_BYTES, no_column, too_much_to_load};

/// What messages call the body.
const NAME: &str = "body";

pub(super) async fn load(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Path(name): Path<String>,
    Query(given): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (path, mut options) = (viewmill_sql::Path::parse(&name)?, OptionList::default());
    for (name, value) in given {
        options.set(name, value);
    }
    let media_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    // The last is what curl sends when it is not told.
    let formats = [
        ("json", Format::Json),
        ("csv", Format::Csv),
        ("tab-separated", Format::Csv),
        ("arrow", Format::Arrow),
        ("parquet", Format::Parquet),
        ("avro", Format::Avro),
        ("text/plain", Format::Json),
        ("urlencoded", Format::Json),
    ];
    let named = formats
        .into_iter()
        .find(|(word, _)| media_type.contains(word) || media_type.is_empty())
        .map(|(_, format)| format);
    let unknown = || {
        Code::Unsupported
            .error("the Content-Type is not supported")
            .with_hint("send application/x-ndjson, text/csv or application/vnd.apache.arrow.stream")
    };
    let format = Format::take(&mut options)?
        .or(named)
        .ok_or_else(|| Failure::with(StatusCode::UNSUPPORTED_MEDIA_TYPE, unknown()))?;
    let text = TextOptions::take(&mut options)?;
    options.finish().and_then(|()| text.check(format))?;

    let mut file = tempfile::tempfile().map_err(Error::from)?;
    read_body(body, MAX_LOAD_BYTES, too_much_to_load, |part| Ok(file.write_all(part)?)).await?;
    let work = move |client: &mut Client| {
        apply(client, &path, file, format, text).map_err(|error| client.load_error(&path, error))
    };
    let (count, epoch) = with_client(&context, login, address, work).await?;
    Ok(json_response(&json!({"count": count, "epoch": epoch})))
}

fn apply(
    client: &mut Client,
    path: &viewmill_sql::Path,
    mut file: File,
    format: Format,
    text: TextOptions,
) -> Result<(usize, Epoch)> {
    let ((definitions, key, envelope), mut inference) =
        (client.loaded_table(path)?, Inference::default());
    let all = Vec::from_iter(definitions.iter().map(|definition| definition.column.clone()));
    let names = Vec::from_iter(all.iter().map(|column| column.name.clone()));
    file.rewind()?;
    inference.sample(file.try_clone()?, NAME, format, &text)?;
    let found = if text.has_header() {
        inference.columns().into_iter().map(|column| column.name).collect()
    } else {
        names.clone()
    };
    let is_own = |name: &str| {
        [DIFF_FIELD, EPOCH_FIELD].contains(&name)
            || name == OP_FIELD && envelope == Envelope::Upsert
    };
    if let Some(unknown) =
        found.iter().find(|name| Column::position(&names, name).is_none() && !is_own(name))
    {
        return Err(no_column(unknown, &all).at(NAME));
    }
    // A column that the body lacks takes its default. In JSON it may only be missing from the first records.
    let is_read = |at: &usize| {
        Column::position(&found, &names[*at]).is_some()
            || key.contains(at)
            || format == Format::Json && definitions[*at].default.is_none()
            || all[*at].not_null && definitions[*at].default.is_none()
    };
    let read = Vec::from_iter((0..all.len()).filter(is_read));
    let has_diffs =
        found.iter().any(|name| name == DIFF_FIELD) && !names.iter().any(|name| name == DIFF_FIELD);
    let reading = Reading {
        format,
        text,
        envelope: if has_diffs {
            Envelope::Diff
        } else if envelope == Envelope::Upsert {
            envelope
        } else {
            Envelope::Append
        },
        debezium: false,
        op_column: None,
        columns: read.iter().map(|&at| all[at].clone()).collect(),
        envelope_place: read.len(),
        key: (0..read.len()).filter(|&at| key.contains(&read[at])).collect(),
        inferred: false,
        fence: Default::default(),
        skips_bad: false,
        metadata: Vec::new(),
    };
    let part = Part { bytes: Box::new(file.try_clone()?), lines_before: None, may_grow: false };
    let (mut decoder, mut batches) =
        (Decoder::open(file, part, NAME.into(), &reading, &vec![true; read.len()])?, Vec::new());
    while let Some(decoded) = decoder.read(BATCH_ROWS)? {
        decoded.rejected.into_iter().next().map_or(Ok(()), |record| Err(record.cause))?;
        client.interrupt().check().and_then(|()| client.check_memory())?;
        batches.push(decoded.changes);
    }
    let epoch = client.load(
        path,
        &reading.columns,
        &batches,
        if has_diffs { Loading::Diffs } else { Loading::Upserts },
        false,
    )?;
    Ok((batches.iter().map(|batch| batch.len()).sum(), epoch))
}
