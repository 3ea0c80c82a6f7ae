//! The part of Iceberg's REST catalog protocol that a reader needs: a login, and one table's metadata.

use std::time::Duration;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Response, StatusCode};
use viewmill_change::{Code, Error, OptionList, Result, text};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) struct RestCatalog {
    uri: String,
    warehouse: Option<String>,
    /// An OAuth client's id and secret, with a colon between them.
    credential: Option<String>,
    token_uri: String,
    scope: String,
    agent: ureq::Agent,
    /// The one that was given, or that was last granted for the credential.
    token: Mutex<Option<String>>,
    /// What the paths of the warehouse's tables start with, once the catalog has said.
    prefix: Mutex<Option<String>>,
}

fn http_url(name: &str, url: String) -> Result<String> {
    if (url.starts_with("http://") || url.starts_with("https://")) && !url.contains('@') {
        return Ok(url.trim_end_matches('/').into());
    }
    let message =
        format!("option \"{name}\" must be an http:// or https:// URL with no password in it");
    Err(Code::BadOption.error(message).with_hint("give a login as token or as credential"))
}

impl RestCatalog {
    /// Takes its options, and asks nothing of the catalog.
    pub fn new(options: &mut OptionList) -> Result<Self> {
        let uri = http_url("uri", options.required("uri")?)?;
        let token_uri =
            options.text("oauth2_server_uri").unwrap_or(format!("{uri}/v1/oauth/tokens"));
        let config = viewmill_format::agent_config(TIMEOUT, viewmill_format::system_authorities());
        Ok(Self {
            uri,
            warehouse: options.text("warehouse"),
            credential: options.text("credential"),
            token_uri: http_url("oauth2_server_uri", token_uri)?,
            scope: options.text("scope").unwrap_or("catalog".into()),
            agent: config.build().into(),
            token: options.text("token").into(),
            prefix: Mutex::default(),
        })
    }

    /// Where the current metadata of the table `namespace.name` is, and that metadata.
    pub fn load(&self, table: &str) -> Result<(String, Value)> {
        let load = || {
            let (namespace, name) = table.rsplit_once('.').expect("it has been checked for a dot");
            let levels = namespace.replace('.', "\u{1f}");
            let [levels, name] = [&*levels, name].map(|part| utf8_percent_encode(part, ESCAPED));
            let mut answer = self.get(
                &format!("{}namespaces/{levels}/tables/{name}", self.prefix()?),
                "the table",
            )?;
            match answer["metadata-location"].as_str().map(String::from) {
                Some(location) => Ok((location, answer["metadata"].take())),
                None => Err(Code::BadData.error("its answer names no metadata file")),
            }
        };
        load().map_err(|error: Error| error.at(format_args!("{table}: catalog {}", self.uri)))
    }

    fn prefix(&self) -> Result<String> {
        if let Some(known) = self.prefix.lock().clone() {
            return Ok(known);
        }
        let query = self
            .warehouse
            .as_ref()
            .map(|name| format!("?warehouse={}", utf8_percent_encode(name, ESCAPED)));
        let config = self.get(&format!("config{}", query.unwrap_or_default()), "the warehouse")?;
        let given =
            config["overrides"]["prefix"].as_str().or(config["defaults"]["prefix"].as_str());
        let given =
            given.map(|prefix| prefix.trim_matches('/')).filter(|prefix| !prefix.is_empty());
        Ok(self
            .prefix
            .lock()
            .insert(given.map_or(String::new(), |prefix| format!("{prefix}/")))
            .clone())
    }

    /// `what` is asked for at `path`. A granted token is used until the catalog refuses it.
    fn get(&self, path: &str, what: &str) -> Result<Value> {
        let send = |token: Option<&String>| {
            let mut request = self.agent.get(format!("{}/v1/{path}", self.uri));
            if let Some(token) = token {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            answer(request.call())
        };
        let mut token = self.token.lock().clone();
        let mut reply = match (&token, &self.credential) {
            (None, Some(_)) => (StatusCode::UNAUTHORIZED, Value::Null),
            _ => send(token.as_ref())?,
        };
        if let Some(credential) =
            self.credential.as_ref().filter(|_| matches!(reply.0.as_u16(), 401 | 419))
        {
            token = Some(self.log_in(credential)?);
            self.token.lock().clone_from(&token);
            reply = send(token.as_ref())?;
        }
        match reply {
            (StatusCode::OK, answer) => Ok(answer),
            (status, answer) => {
                let said = answer["error"]["message"].as_str().unwrap_or_default();
                let said = token
                    .iter()
                    .fold(said.into(), |said: String, token| said.replace(token, "***"));
                Err(refusal(status, what, &said))
            }
        }
    }

    fn log_in(&self, credential: &str) -> Result<String> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id),
            ("client_secret", secret),
            ("scope", &self.scope),
        ];
        let form = form.into_iter().filter(|(_, value)| !value.is_empty());
        let (status, granted) = answer(self.agent.post(&self.token_uri).send_form(form))?;
        match granted["access_token"].as_str() {
            Some(token) if status == StatusCode::OK => Ok(token.into()),
            _ => Err(refusal(status, "a token", "")),
        }
    }
}

/// An answer that is not JSON is given as null.
fn answer(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<(StatusCode, Value)> {
    let read = || {
        let mut response = response?;
        let bytes = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
        Ok((response.status(), serde_json::from_slice(&bytes).unwrap_or_default()))
    };
    read().map_err(|cause: ureq::Error| Code::Unreachable.error(cause.to_string()))
}

/// What a server `said` of a login may quote it, and so is not passed on.
fn refusal(status: StatusCode, what: &str, said: &str) -> Error {
    let message = format!("the request for {what} was answered with {status}");
    match status.as_u16() {
        401 | 403 | 419 => {
            Code::Io.error(message).with_hint("check the connection's token or credential")
        }
        number => {
            let code =
                if number >= 500 || number == 429 { Code::Unreachable } else { Code::BadData };
            match said {
                "" => code.error(message),
                _ => code.error(text::shortened(said.into())).at(message),
            }
        }
    }
}
