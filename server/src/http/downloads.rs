//! `GET /v1/results/{token}`: the whole of a result that the console has shown. Running its
//! statement again could write twice, and would not be in the console's session.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Extension, Path, State};
use axum::http::HeaderMap;
use parking_lot::Mutex;
use viewmill_change::Code;
use viewmill_engine::{Client, Outcome, UserId};
use viewmill_format::TextEncoder;

use super::page_logins::new_token;
use super::results::{Format, response};
use super::{Address, Answer, Caller, Shared, with_client};

type Kept = HashMap<String, (UserId, Arc<Outcome>)>;

#[derive(Default)]
pub(crate) struct Downloads(Arc<Mutex<Kept>>);

/// The result is kept until this is dropped.
pub(super) struct Download {
    token: String,
    kept: Arc<Mutex<Kept>>,
}

impl Downloads {
    pub(super) fn keep(&self, user: UserId, outcome: Outcome) -> Download {
        let token = new_token();
        self.0.lock().insert(token.clone(), (user, Arc::new(outcome)));
        Download { token, kept: self.0.clone() }
    }
}

impl Download {
    pub fn route(&self) -> String {
        format!("v1/results/{}", self.token)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.kept.lock().remove(&self.token);
    }
}

pub(super) async fn download(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Path(token): Path<String>,
    headers: HeaderMap,
) -> Answer {
    let found = context.downloads.0.lock().get(&token).cloned();
    let Some((_, outcome)) = found.filter(|(user, _)| *user == login.user) else {
        let error = Code::UndefinedRelation.error("the result is no longer kept");
        return Err(error.with_hint("run its query again").into());
    };
    let format = Format::accepted(&headers, TextEncoder::SpreadsheetCsv);
    let answer = move |client: &mut Client| response(&outcome, format, client.interrupt());
    Ok(with_client(&context, login, address, answer).await?)
}
