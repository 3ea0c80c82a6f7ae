//! The HTTP routes. Whatever touches the engine runs on a blocking thread.

mod changes;
mod connections;
mod dashboard;
mod downloads;
mod guard;
mod load;
mod login;
mod page_logins;
mod parameters;
mod probes;
mod results;
mod resuming;
mod sql;
mod status;
mod window;
mod workbook;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Extension, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use futures::StreamExt;
use serde_json::{Value, json};
use viewmill_change::{Code, Error, Result};
use viewmill_engine::{Client, Interrupt, Login};

use crate::clients::{client_has_gone, stopping};
use crate::{Context, too_many_clients};

pub(crate) use connections::accept;
pub(crate) use downloads::Downloads;
pub(crate) use page_logins::PageLogins;

/// The longest pause in a request's body.
const BODY_PAUSE: Duration = Duration::from_secs(60);

type Shared = State<Arc<Context>>;
type Caller = Extension<Login>;
type Address = Extension<SocketAddr>;
type Answer = Result<Response, Failure>;

fn routes(context: &Arc<Context>) -> Router {
    let open = dashboard::routes().merge(login::routes()).merge(probes::routes());
    Router::new()
        .route("/v1/changes", get(changes::follow_query))
        .route("/v1/results/{token}", get(downloads::download))
        .route("/v1/window", get(window::open))
        .route("/v1/sql", post(sql::run))
        .route("/v1/tables/{name}", post(load::load))
        .route("/v1/views/{name}/changes", get(changes::follow_relation))
        .route("/v1/status", get(status::status))
        .route("/metrics", get(status::metrics))
        .fallback(async || {
            Failure::with(
                StatusCode::NOT_FOUND,
                Code::UndefinedRelation.error("there is no such route"),
            )
        })
        .layer(middleware::from_fn_with_state(context.clone(), guard::require_login))
        .merge(open)
        .method_not_allowed_fallback(async || {
            Failure::with(
                StatusCode::METHOD_NOT_ALLOWED,
                Code::Unsupported.error("this route takes another method"),
            )
        })
        .layer(middleware::from_fn_with_state(context.clone(), guard::check))
        .with_state(context.clone())
}

/// The routes of a connection past the limit: the probes, and a refusal for all else.
fn spare_routes(context: &Arc<Context>) -> Router {
    let busy = too_many_clients(&context.config);
    probes::routes()
        .route_layer(middleware::from_fn_with_state(context.clone(), guard::check))
        .fallback(async move || Failure::from(busy))
        .with_state(context.clone())
}

struct Failure(StatusCode, Box<Error>);

impl Failure {
    fn with(status: StatusCode, error: Error) -> Self {
        Self(status, error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.sqlstate() {
            "28P01" => StatusCode::UNAUTHORIZED,
            "42501" => StatusCode::FORBIDDEN,
            "42P01" => StatusCode::NOT_FOUND,
            "40001" | "23505" => StatusCode::CONFLICT,
            "08006" | "53100" | "53200" | "53300" | "57P01" | "58030" => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            "XX000" | "XX001" => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::with(status, error)
    }
}

fn error_json(error: &Error) -> Value {
    let mut fields =
        json!({"code": error.sqlstate(), "message": error.message(), "hint": error.hint()});
    if let Some((line, column)) = error.position() {
        (fields["line"], fields["column"]) = (line.into(), column.into());
    }
    json!({"error": fields})
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, json_response(&error_json(&self.1))).into_response()
    }
}

fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
}

fn json_response(value: &Value) -> Response {
    typed("application/json", format!("{value}\n"))
}

/// Reads a body of at most `limit` bytes, and refuses one that says it is longer without reading it.
async fn read_body(
    body: Body,
    limit: usize,
    too_long: impl Fn() -> Error,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<(), Failure> {
    let too_long = || Failure::with(StatusCode::PAYLOAD_TOO_LARGE, too_long());
    let mut left = Some(limit)
        .filter(|_| hyper::body::Body::size_hint(&body).lower() <= limit as u64)
        .ok_or_else(too_long)?;
    let mut parts = body.into_data_stream();
    let cut_short = || Code::Protocol.error("the request's body was cut short");
    while let Some(part) =
        tokio::time::timeout(BODY_PAUSE, parts.next()).await.map_err(|_| cut_short())?
    {
        let part = part.map_err(|_| cut_short())?;
        left = left.checked_sub(part.len()).ok_or_else(too_long)?;
        take(&part)?;
    }
    Ok(())
}

/// A body of at most `limit` bytes. `what` names it in the error.
async fn whole_body(body: Body, limit: usize, what: &str) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let too_long = || Code::Limit.error(format!("{what} may have at most {} MiB", limit >> 20));
    let take = |part: &[u8]| {
        bytes.extend_from_slice(part);
        Ok(())
    };
    read_body(body, limit, too_long, take).await?;
    Ok(bytes)
}

/// Cancels a request's statement if its client goes away.
struct Attendance(Interrupt);

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.set(Some(client_has_gone()));
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(move || Error::catch(work));
    done.await.unwrap_or_else(|_| Err(stopping()))
}

/// Does `work` in a session of its own.
async fn with_client<T: Send + 'static>(
    context: &Context,
    login: Login,
    address: SocketAddr,
    work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut client = context.service.client(login);
    client.introduce(Some(address));
    let (_attendance, ticket) =
        (Attendance(client.interrupt().clone()), context.clients.enter(client.interrupt(), None)?);
    blocking(move || {
        let _ticket = ticket;
        work(&mut client)
    })
    .await
}
