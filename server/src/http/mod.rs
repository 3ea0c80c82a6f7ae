//! The HTTP routes. Whatever touches the engine runs on a blocking thread.

mod changes;
mod dashboard;
mod guard;
mod load;
mod sql;
mod status;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Extension, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use futures::StreamExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::{Client, Interrupt, Login};

use crate::{Context, GREETING_TIME, too_many_clients};

/// Connections past the limit that are let in far enough to hear why not.
const SPARE_CONNECTIONS: usize = 32;
/// The longest pause in a request's body.
const BODY_PAUSE: Duration = Duration::from_secs(60);

type Shared = State<Arc<Context>>;
type Caller = Extension<Login>;
type Answer = Result<Response, Failure>;

pub(crate) async fn accept(listener: tokio::net::TcpListener, context: &Arc<Context>) {
    let routes = dashboard::routes()
        .route("/v1/sql", post(sql::run))
        .route("/v1/tables/{name}", post(load::load))
        .route("/v1/views/{name}/changes", get(changes::follow))
        .route("/v1/status", get(status::status))
        .route("/metrics", get(status::metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(status::ready))
        .fallback(async || {
            Failure::with(
                StatusCode::NOT_FOUND,
                Code::UndefinedRelation.error("there is no such route"),
            )
        })
        .method_not_allowed_fallback(async || {
            Failure::with(
                StatusCode::METHOD_NOT_ALLOWED,
                Code::Unsupported.error("this route takes another method"),
            )
        })
        .layer(middleware::from_fn_with_state(context.clone(), guard::check))
        .with_state(context.clone());
    let busy = too_many_clients(&context.config);
    let refusal = Router::new().fallback(async move || Failure::from(busy));
    let [sockets, served] = [SPARE_CONNECTIONS, 0]
        .map(|spare| Arc::new(Semaphore::new(context.config.max_connections + spare)));
    while let Ok(socket) = sockets.clone().acquire_owned().await {
        let stream = crate::next_connection(&listener).await;
        let permit = served.clone().try_acquire_owned();
        let (Ok(peer), tls) =
            (stream.peer_addr(), context.tls.clone().map(tokio_rustls::TlsAcceptor::from))
        else {
            continue;
        };
        let routes =
            TowerToHyperService::new(if permit.is_ok() { routes.clone() } else { refusal.clone() });
        let routes = hyper::service::service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(peer.ip());
            hyper::service::Service::call(&routes, request)
        });
        tokio::spawn(async move {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(GREETING_TIME)
                .keep_alive(permit.is_ok());
            match tls {
                None => drop(http.serve_connection(TokioIo::new(stream), routes).await),
                Some(tls) => {
                    if let Ok(Ok(stream)) =
                        tokio::time::timeout(GREETING_TIME, tls.accept(stream)).await
                    {
                        let _ = http.serve_connection(TokioIo::new(stream), routes).await;
                    }
                }
            }
            drop((socket, permit));
        });
    }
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
            "08006" | "53200" | "53300" | "57P01" | "58030" => StatusCode::SERVICE_UNAVAILABLE,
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
        let mut response = (self.0, json_response(&error_json(&self.1))).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"Viewmill\", charset=\"UTF-8\""),
            );
        }
        response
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

/// Cancels a request's statement if its client goes away.
struct Attendance(Interrupt);

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.set(Some(Code::Cancelled.error("the client has gone")));
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(move || Error::catch(work));
    done.await.unwrap_or_else(|_| Err(crate::clients::stopping()))
}

/// Does `work` in a session of its own.
async fn with_client<T: Send + 'static>(
    context: &Context,
    login: Login,
    work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut client = context.service.client(login);
    let (_attendance, ticket) =
        (Attendance(client.interrupt().clone()), context.clients.enter(client.interrupt(), None)?);
    blocking(move || {
        let _ticket = ticket;
        work(&mut client)
    })
    .await
}
