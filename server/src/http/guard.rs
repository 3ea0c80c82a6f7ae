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

use super::{Address, Failure, Shared, blocking};
use crate::{Config, Context};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The dashboard sends this header. It has a form of its own, and wants no prompt of the browser's.
const PAGE_HEADER: &str = "viewmill-page";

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

/// Says whether the request comes from another web origin.
fn check_caller(config: &Config, request: &Request, is_listed: bool) -> Result<bool> {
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
    Ok(is_foreign)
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

/// Lets a request in as the user of its password, or else of its cookie.
pub(super) async fn require_login(
    State(context): Shared,
    Extension(address): Address,
    mut request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let is_from_page = headers.contains_key(PAGE_HEADER)
        || headers.contains_key(header::UPGRADE) && headers.contains_key(header::ORIGIN);
    // A browser goes on sending a password that was once typed at its prompt, even after a logout.
    let authorization = authorization(headers).filter(|_| !is_from_page);
    let page = context.page_logins.find(headers).filter(|_| authorization.is_none());
    let login = match &page {
        Some(page) => Ok(page.login.clone()),
        None => log_in(&context, address.ip(), authorization).await,
    };
    match login {
        Ok(login) => {
            request.extensions_mut().insert(login);
            request.extensions_mut().insert(page);
            next.run(request).await
        }
        Err(error) if is_from_page => Failure::from(error.without_hint()).into_response(),
        Err(error) => {
            let mut response = Failure::from(error).into_response();
            if response.status() == StatusCode::UNAUTHORIZED {
                let challenge =
                    HeaderValue::from_static("Basic realm=\"Viewmill\", charset=\"UTF-8\"");
                response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
            }
            response
        }
    }
}

pub(super) async fn check(State(context): Shared, mut request: Request, next: Next) -> Response {
    let is_listed = |origin: &&HeaderValue| {
        context.config.origins.iter().any(|listed| {
            listed.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin.as_bytes())
        })
    };
    let listed = request.headers().get(header::ORIGIN).filter(is_listed).cloned();
    let mut response = match check_caller(&context.config, &request, listed.is_some()) {
        Err(error) => Failure::from(error).into_response(),
        Ok(_) if request.method() == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        Ok(is_foreign) => {
            // The dashboard's login is for the dashboard alone.
            if is_foreign {
                request.headers_mut().remove(header::COOKIE);
            }
            let mut response = next.run(request).await;
            if is_foreign {
                response.headers_mut().remove(header::SET_COOKIE);
            }
            response
        }
    };
    let mut fixed = vec![
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    if let Some(origin) = listed {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        fixed.extend([
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, last-event-id"),
            (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
        ]);
    }
    response
        .headers_mut()
        .extend(fixed.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
