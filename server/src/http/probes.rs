//! `/healthz` and `/readyz`. They need no login, and never wait for the engine.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use viewmill_change::{Code, Error};

use super::{Address, Shared, guard};
use crate::Context;

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route("/healthz", get(health)).route("/readyz", get(ready))
}

/// Why the server is not healthy. The error's own message may name files and relations, so anyone
/// but admin is told only its kind.
pub(super) fn cause(error: &Error, is_admin: bool) -> String {
    let kind = if is_admin {
        error.message()
    } else if error.is(Code::DiskFull) {
        "the disk is full: there is no space left for writes"
    } else if error.is(Code::Io) {
        "the data folder cannot be written"
    } else if error.is(Code::OutOfMemory) {
        "memory is near its limit"
    } else if error.is(Code::Stopping) {
        "the server is stopping"
    } else {
        "the server cannot run an epoch"
    };
    format!("{kind} (SQLSTATE {})", error.sqlstate())
}

async fn health(
    State(context): Shared,
    Extension(address): Address,
    headers: HeaderMap,
) -> Response {
    let Err(error) = context.service.health() else {
        return "ok\n".into_response();
    };
    let mut is_admin = false;
    if let Some(authorization) = guard::authorization(&headers) {
        let login = guard::log_in(&context, address.ip(), Some(authorization)).await;
        is_admin = login.is_ok_and(|login| login.user.is_admin());
    }
    (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", cause(&error, is_admin))).into_response()
}

async fn ready(State(context): Shared) -> Response {
    match context.service.behind() {
        0 => "ready\n".into_response(),
        count => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("sources that have not caught up: {count}\n"))
                .into_response()
        }
    }
}
