//! `POST /v1/tables/{name}`. The body is read as a file would be, and the query string gives the
//! options that a file source takes.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use axum::body::Body;
use axum::extract::{Extension, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};
use viewmill_change::{BATCH_ROWS, Code, Column, Envelope, Error, OptionList, Result};
use viewmill_engine::{Client, Loading};
use viewmill_format::{
    DIFF_FIELD, Decoder, EPOCH_FIELD, Format, Input, Matching, Packing, Part, Reading, TextOptions,
    field_names,
};
use viewmill_sql::ColumnDefinition;

use super::{
    Address, Answer, Caller, Failure, Shared, blocking, json_response, read_body, with_client,
};
use crate::{MAX_LOAD_BYTES, too_much_to_load};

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
    let content_type = header_text(&headers, header::CONTENT_TYPE);
    let mut parameters = content_type.split(';');
    let media_type = parameters.next().unwrap_or_default();
    let charset = parameters.find_map(|parameter| parameter.trim().strip_prefix("charset="));
    let packing = content_encoding(&header_text(&headers, header::CONTENT_ENCODING))?;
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
    if let Some(charset) = charset.filter(|_| format.is_text() && options.get("encoding").is_none())
    {
        options.set("encoding".into(), charset.trim_matches('"').into());
    }
    let text = TextOptions::take(&mut options)?;
    options.finish().and_then(|()| text.check(format))?;

    let mut file = tempfile::tempfile().map_err(Error::from)?;
    read_body(body, MAX_LOAD_BYTES, too_much_to_load, |part| Ok(file.write_all(part)?)).await?;
    let mut input = Input::from(file);
    if let Some(packing) = packing {
        let too_long = || Failure::with(StatusCode::PAYLOAD_TOO_LARGE, too_much_to_load());
        input = blocking(move || unpacked(&input, packing)).await?.ok_or_else(too_long)?;
    }
    let work = move |client: &mut Client| {
        apply(client, &path, input, format, text).map_err(|error| client.load_error(&path, error))
    };
    Ok(json_response(&with_client(&context, login, address, work).await?))
}

/// A header's value in lower case.
fn header_text(headers: &HeaderMap, name: header::HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase()
}

fn content_encoding(name: &str) -> Result<Option<Packing>, Failure> {
    match name.trim() {
        "" | "identity" => Ok(None),
        "gzip" | "x-gzip" => Ok(Some(Packing::Gzip)),
        "zstd" => Ok(Some(Packing::Zstd)),
        other => {
            let message = format!("the Content-Encoding {other} is not supported");
            let error = Code::Unsupported.error(message).with_hint("send gzip or zstd");
            Err(Failure::with(StatusCode::UNSUPPORTED_MEDIA_TYPE, error))
        }
    }
}

/// None if that is more than a load may have.
fn unpacked(packed: &Input, packing: Packing) -> Result<Option<Input>> {
    let mut file = tempfile::tempfile()?;
    let mut bytes = packing.unpack(packed.bytes())?.take(MAX_LOAD_BYTES as u64 + 1);
    let count =
        std::io::copy(&mut bytes, &mut file).map_err(|error| Error::from(error).at(NAME))?;
    Ok((count <= MAX_LOAD_BYTES as u64).then(|| file.into()))
}

/// How a body whose first fields are `found` is read into a table with these columns, key and envelope.
fn reading(
    (definitions, key, envelope): (Vec<ColumnDefinition>, Vec<usize>, Envelope),
    found: &[String],
    format: Format,
    text: TextOptions,
) -> Result<Reading> {
    let has_diffs = Column::position(found, DIFF_FIELD).is_some()
        && definitions.iter().all(|definition| definition.column.name != DIFF_FIELD);
    let mut reading = Reading::new(format, text, Vec::new(), Matching::Exact);
    for (at, definition) in definitions.into_iter().enumerate() {
        let has_default = definition.default.is_some();
        let is_needed = key.contains(&at) || definition.column.not_null && !has_default;
        let is_there = format == Format::Json
            || !reading.text.has_header()
            || Column::position(found, &definition.column.name).is_some();
        // A column that a header lacks takes its default.
        if !is_there && !is_needed {
            continue;
        }
        if key.contains(&at) {
            reading.key.push(reading.columns.len());
        }
        if has_default {
            reading.defaulted.push(reading.columns.len());
        }
        reading.columns.push(definition.column);
    }
    reading.envelope_place = reading.columns.len();
    reading.ignored.push(EPOCH_FIELD.into());
    if has_diffs {
        reading.envelope = Envelope::Diff;
    } else if envelope == Envelope::Upsert {
        reading.envelope = envelope;
    }
    Ok(reading)
}

/// Returns the answer.
fn apply(
    client: &mut Client,
    path: &viewmill_sql::Path,
    input: Input,
    format: Format,
    text: TextOptions,
) -> Result<Value> {
    let table = client.loaded_table(path)?;
    let found = field_names(&input, NAME, format, &text)?;
    let reading = reading(table, &found, format, text)?;
    let used = vec![true; reading.columns.len()];
    let mut decoder =
        Decoder::open(input.clone(), Part::whole(&input), NAME.into(), &reading, &used)?;
    let mut batches = Vec::new();
    let mut absent = Vec::new();
    while let Some(decoded) = decoder.read(BATCH_ROWS)? {
        decoded.rejected.into_iter().next().map_or(Ok(()), |record| Err(record.cause))?;
        client.interrupt().check().and_then(|()| client.check_memory())?;
        batches.push(client.keep(decoded.changes));
        absent.push(decoded.absent);
    }
    let loading =
        if reading.envelope == Envelope::Diff { Loading::Diffs } else { Loading::Upserts };
    let epoch = client.load(path, &reading.columns, &batches, &absent, loading, false)?;
    let count: usize = batches.iter().map(|batch| batch.len()).sum();
    let mut answer = json!({"count": count, "epoch": epoch});
    let warnings = decoder.take_findings().warnings;
    if !warnings.is_empty() {
        answer["warnings"] = warnings.into();
    }
    Ok(answer)
}
