//! The routes by which the dashboard logs in and out, and by which admin views it as another user.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Extension, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use viewmill_change::{Code, Result};
use viewmill_engine::Login;

use super::page_logins::cookie_name;
use super::{Address, Answer, Failure, Shared, blocking, json_response, whole_body};
use crate::Context;
use crate::logins::refusal;

const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

#[derive(Deserialize)]
struct Viewed {
    /// None is admin again.
    user: Option<String>,
}

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route("/v1/login", get(present).post(log_in))
        .route("/v1/login/as", post(view_as))
        .route("/v1/logout", post(log_out))
}

/// Who the page is shown as, when `proved` is who has logged in.
pub(super) fn identity(context: &Context, shown: &Login, proved: &Login) -> Result<Value> {
    let is_open = proved.user.is_admin() && context.service.open_login().is_some();
    Ok(json!({
        "user": context.service.user_name(shown.user)?,
        "viewer": (shown.user != proved.user).then_some(crate::ADMIN),
        "can_log_out": !is_open,
    }))
}

/// The error leaves out what the body holds, which may be a password.
async fn fields<T: DeserializeOwned>(body: Body, wanted: &str) -> Result<T, Failure> {
    let bytes = whole_body(body, MAX_BODY_BYTES, "a login").await?;
    let invalid = |_| Code::BadText.error(format!("the body must be a JSON object with {wanted}"));
    Ok(serde_json::from_slice(&bytes).map_err(invalid)?)
}

fn with_cookie(
    context: &Context,
    headers: &HeaderMap,
    mut response: Response,
    value: &str,
) -> Response {
    let secure = if context.tls.is_some() { "; Secure" } else { "" };
    let name = cookie_name(headers);
    let cookie = format!("{name}={value}; Path=/; HttpOnly; SameSite=Strict{secure}");
    let cookie = HeaderValue::try_from(cookie).expect("a token has only digits and letters");
    response.headers_mut().insert(header::SET_COOKIE, cookie);
    response
}

/// Ends the browser's login, and so clears each of its windows.
fn end_previous(context: &Context, headers: &HeaderMap) {
    if let Some(page) = context.page_logins.find(headers) {
        page.login.end("this login has ended");
    }
}

/// Gives the browser a new login in the place of any that it has.
fn begin(context: &Context, headers: &HeaderMap, proved: Login, shown: &Login) -> Answer {
    end_previous(context, headers);
    let (token, page) = context.page_logins.add(proved, shown);
    let response = json_response(&identity(context, &page.login, &page.proved)?);
    Ok(with_cookie(context, headers, response, &token))
}

async fn present(State(context): Shared, headers: HeaderMap) -> Answer {
    if let Some(page) = context.page_logins.find(&headers) {
        return Ok(json_response(&identity(&context, &page.login, &page.proved)?));
    }
    let admin = context.service.open_login().ok_or_else(refusal)?;
    begin(&context, &headers, admin.clone(), &admin)
}

async fn log_in(
    State(context): Shared,
    Extension(address): Address,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let Credentials { user, password } = fields(body, "user and password").await?;
    let own = context.clone();
    let login = blocking(move || own.attempt(address.ip(), &user)?.finish_with(&password)).await?;
    begin(&context, &headers, login.clone(), &login)
}

async fn view_as(State(context): Shared, headers: HeaderMap, body: Body) -> Answer {
    let page = context.page_logins.find(&headers).map(|page| page.proved.clone());
    let proved = page.or_else(|| context.service.open_login()).ok_or_else(refusal)?;
    if !proved.user.is_admin() {
        let error = Code::Forbidden.error("permission denied: only admin may view as another user");
        return Err(error.into());
    }
    let Viewed { user } = fields(body, "user").await?;
    let name = user.as_deref().unwrap_or(crate::ADMIN);
    let (Some(shown), _) = context.service.login(name) else {
        let error = Code::UndefinedObject.error(format!("no user \"{name}\" can log in"));
        return Err(Failure::with(StatusCode::NOT_FOUND, error));
    };
    context.service.log_access(format_args!("admin views the dashboard as {name}"));
    begin(&context, &headers, proved, &shown)
}

async fn log_out(State(context): Shared, headers: HeaderMap) -> Response {
    end_previous(&context, &headers);
    with_cookie(&context, &headers, json_response(&json!({})), "; Max-Age=0")
}
