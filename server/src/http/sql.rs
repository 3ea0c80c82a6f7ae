//! `POST /v1/sql`.

use std::collections::HashMap;

use axum::body::Body;
use axum::extract::{Extension, Query, State};
use axum::http::{HeaderMap, header};
use viewmill_change::{Code, Result};
use viewmill_engine::{Client, Outcome, Status};
use viewmill_format::TextEncoder;
use viewmill_sql::MAX_STATEMENT_BYTES;

use super::parameters::{self, Sql};
use super::results::{Format, response};
use super::{Address, Answer, Caller, Shared, whole_body, with_client};

pub(super) async fn run(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Query(options): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let sql = read(&headers, whole_body(body, MAX_STATEMENT_BYTES, "the SQL").await?)?;
    let csv = match options.get("escape_formulas").map(String::as_str) {
        Some("all") => TextEncoder::SpreadsheetCsv,
        Some("true") => TextEncoder::Csv { escape_formulas: true },
        Some("false") | None => TextEncoder::Csv { escape_formulas: false },
        Some(_) => {
            return Err(Code::BadOption.error("escape_formulas must be true, false or all").into());
        }
    };
    let format = Format::accepted(&headers, csv);
    let answer =
        move |client: &mut Client| response(&script(client, &sql)?, format, client.interrupt());
    Ok(with_client(&context, login, address, answer).await?)
}

fn read(headers: &HeaderMap, body: Vec<u8>) -> Result<Sql> {
    let text = String::from_utf8(body).map_err(|_| Code::BadText.error("the SQL is not UTF-8"))?;
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if !content_type.is_some_and(|it| it.to_lowercase().starts_with("application/json")) {
        return Ok(Sql { sql: text, parameters: Vec::new() });
    }
    serde_json::from_str(&text).map_err(|cause| {
        Code::BadText.error(format!("the body is not the JSON of a query: {cause}")).with_hint(
            r#"send {"sql": "...", "parameters": [...]}, or the SQL alone as text/plain"#,
        )
    })
}

/// The last statement's outcome, with the warnings of all.
fn script(client: &mut Client, Sql { sql, parameters }: &Sql) -> Result<Outcome> {
    let all = client.parse(sql)?;
    let values = match &all[..] {
        [only] => parameters::values(client, only, parameters).map_err(|it| only.located(it))?,
        _ if parameters.is_empty() => Vec::new(),
        _ => return Err(Code::Syntax.error("a request with parameters must have one statement")),
    };
    let mut warnings = Vec::new();
    let mut last = None;
    for (index, prepared) in all.iter().enumerate() {
        let outcome = client.run(prepared, &values, index + 1 < all.len());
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
