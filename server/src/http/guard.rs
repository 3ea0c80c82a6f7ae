//! Who may call. A page on another site can make a browser send requests to a loopback port, or
//! point its own host name at it, so both the origin and the host are checked.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use viewmill_change::{Code, Result};
use viewmill_engine::Login;

use super::{Address, Failure, Shared, blocking, probes};
use crate::{Config, Context};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

pub(super) fn authorization(headers: &HeaderMap) -> Option<String> {
    text(headers, "authorization").map(String::from)
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

fn check_caller(config: &Config, request: &Request, is_listed: bool) -> Result<()> {
    let (headers, path) = (request.headers(), request.uri().path());
    let host = text(headers, "host").unwrap_or("localhost");
    if !config.has_password && !is_loopback(host) {
        return Err(Code::Forbidden
            .error("the Host is not this machine's own, and there is no password")
            .with_hint("use localhost, or set VIEWMILL_ADMIN_PASSWORD"));
    }
    let is_foreign = match text(headers, "origin") {
        Some(origin) => {
            origin.split_once("://").is_none_or(|(_, own)| !own.eq_ignore_ascii_case(host))
        }
        // A link to the dashboard may be followed from anywhere.
        None => {
            path != "/"
                && matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
        }
    };
    if is_foreign && !is_listed {
        return Err(Code::Forbidden
            .error("the request comes from another web origin")
            .with_hint("allow it with --allow-origin"));
    }
    Ok(())
}

/// The user whose name and password the request has. With none, it is admin if admin needs none.
pub(super) async fn log_in(
    context: &Arc<Context>,
    address: IpAddr,
    authorization: Option<String>,
) -> Result<Login> {
    let given = || {
        let (_, encoded) = authorization
            .as_ref()?
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let text = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        text.split_once(':').map(|(name, password)| (name.to_string(), password.to_string()))
    };
    let context = context.clone();
    let user = match given() {
        None => context.service.open_login().ok_or_else(crate::logins::refusal),
        Some((name, password)) => {
            let log_in = move || match context.service.has_passwords() {
                true => context.attempt(address, &name)?.finish_with(&password),
                false => context.service.open_login().ok_or_else(crate::logins::refusal),
            };
            blocking(log_in).await
        }
    };
    user.map_err(|error| {
        if error.is(Code::BadPassword) {
            error.with_hint("use Basic authentication")
        } else {
            error
        }
    })
}

pub(super) async fn check(
    State(context): Shared,
    Extension(address): Address,
    mut request: Request,
    next: Next,
) -> Response {
    let is_listed = |origin: &&HeaderValue| {
        context.config.origins.iter().any(|listed| {
            listed.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin.as_bytes())
        })
    };
    let listed = request.headers().get(header::ORIGIN).filter(is_listed).cloned();
    let authorization = authorization(request.headers());
    let mut response = match check_caller(&context.config, &request, listed.is_some()) {
        Err(error) => Failure::from(error).into_response(),
        Ok(()) if request.method() == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        Ok(()) if probes::PATHS.contains(&request.uri().path()) => next.run(request).await,
        Ok(()) => match log_in(&context, address.ip(), authorization).await {
            Ok(user) => {
                request.extensions_mut().insert(user);
                next.run(request).await
            }
            Err(error) => Failure::from(error).into_response(),
        },
    };
    let mut fixed = vec![
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    if let Some(origin) = listed {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        fixed.extend([
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type"),
            (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
        ]);
    }
    response
        .headers_mut()
        .extend(fixed.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
