//! Keeps a browser from resuming one user's stream as another. An event's id is only its epoch, which
//! does not say whose rows the browser holds, so a cookie notes whose streams it has had.

use axum::http::{HeaderMap, HeaderValue, header};
use viewmill_engine::Login;

const COOKIE: &str = "viewmill_streams";
/// The cookie's value once the browser has had the streams of more than one user.
const SEVERAL: &str = "several";

/// Whose streams a client has had, counting the one that it asks for.
pub(super) struct Owners(String);

impl Owners {
    pub fn of(login: &Login, request: &HeaderMap) -> Self {
        let own = login.user.number().to_string();
        let lines = request.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let cookies = lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
        let mut earlier = cookies.filter(|(name, _)| name.trim() == COOKIE);
        Self(if earlier.all(|(_, user)| user == own) { own } else { SEVERAL.into() })
    }

    /// Whether the rows that it holds may be another user's.
    pub fn are_several(&self) -> bool {
        self.0 == SEVERAL
    }

    pub fn note(&self, response: &mut HeaderMap) {
        let cookie = format!("{COOKIE}={}; HttpOnly; SameSite=Lax", self.0);
        response
            .insert(header::SET_COOKIE, HeaderValue::try_from(cookie).expect("it is plain text"));
    }
}
