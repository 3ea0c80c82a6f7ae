//! Requests to a schema registry over HTTP. It may have several addresses, which are tried in turn.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::http::{Request, StatusCode};
use viewmill_change::{Code, Error, OptionList, Result};

use crate::http_agent::{agent_config, take_authorities};

/// How long each address has to answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How much of the registry's own explanation a message repeats.
const MAX_EXPLANATION_BYTES: usize = 500;

pub(super) struct Client {
    /// The option as it was given. Only in that form is a value from `env()` hidden in messages.
    written: String,
    urls: Vec<String>,
    /// The place among `urls` of the one that last answered.
    preferred: AtomicUsize,
    authorization: Option<String>,
    agent: ureq::Agent,
}

impl Client {
    pub fn new(options: &mut OptionList) -> Result<Self> {
        let written = options.required("schema_registry")?;
        let urls = urls(&written)?;
        let user = options.text("schema_registry_user");
        let password = options.text("schema_registry_password");
        if user.is_none() && password.is_some() {
            return Err(options.missing("schema_registry_user"));
        }
        let authorization = user.map(|user| {
            let login = format!("{user}:{}", password.unwrap_or_default());
            format!("Basic {}", BASE64_STANDARD.encode(login))
        });
        let is_https = urls.iter().any(|url| url.starts_with("https://"));
        let authorities = take_authorities(options, "schema_registry_ca", is_https)?;
        let agent = agent_config(TIMEOUT, authorities).build().into();
        Ok(Self { written, urls, preferred: AtomicUsize::new(0), authorization, agent })
    }

    /// An error whose message starts by naming the registry.
    pub fn failure(&self, code: Code, cause: impl std::fmt::Display) -> Error {
        code.error(format!("schema registry {}: {cause}", self.written))
    }

    /// Gets `path`, or posts `body` to it. None means that the registry has no such subject,
    /// version or id. The error is `Unreachable` if no address gave an answer that can be used.
    pub fn call(&self, path: &str, body: Option<&Value>) -> Result<Option<Value>> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        let mut hint = None;
        for at in (first..self.urls.len()).chain(0..first) {
            let (status, answer) = match self.exchange(&self.urls[at], path, body) {
                Ok(reply) => reply,
                Err(error) => {
                    let cause = error.to_string();
                    if cause.contains("UnknownIssuer") {
                        hint =
                            Some("name its certificate authority's PEM file in schema_registry_ca");
                    }
                    causes.push(cause);
                    continue;
                }
            };
            let said = answer["message"].as_str().unwrap_or_default();
            let said = &said[..said.floor_char_boundary(MAX_EXPLANATION_BYTES)];
            let cause = format!("{path} was answered with {status} {said}").trim_end().to_string();
            let found = match (status.as_u16(), answer["error_code"].as_u64()) {
                (200, _) if answer.is_object() || answer.is_array() => Some(answer),
                (404, Some(40401..=40403)) => None,
                (409, _) => {
                    return Err(self.failure(Code::WrongState, cause).with_hint(
                        "the subject's compatibility rule refuses the sink's columns: \
                         relax that rule, or write to another topic",
                    ));
                }
                (401 | 403, _) => {
                    hint = Some("check schema_registry_user and schema_registry_password");
                    causes.push(status.to_string());
                    continue;
                }
                _ => {
                    causes.push(cause);
                    continue;
                }
            };
            self.preferred.store(at, Ordering::Relaxed);
            return Ok(found);
        }
        causes.dedup();
        let error = self.failure(Code::Unreachable, causes.join("; "));
        Err(match hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        })
    }

    /// One request to one address. An answer that is not JSON is given as null.
    fn exchange(
        &self,
        url: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Value), ureq::Error> {
        let mut request = Request::builder().uri(format!("{url}/{path}"));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = match body {
            Some(body) => {
                let request = request
                    .method("POST")
                    .header("Content-Type", "application/vnd.schemaregistry.v1+json");
                self.agent.run(request.body(body.to_string())?)?
            }
            None => self.agent.run(request.body(())?)?,
        };
        let bytes = response.body_mut().read_to_vec()?;
        Ok((response.status(), serde_json::from_slice(&bytes).unwrap_or_default()))
    }
}

fn urls(written: &str) -> Result<Vec<String>> {
    let urls: Vec<String> =
        written.split(',').map(|url| url.trim().trim_end_matches('/').to_string()).collect();
    let is_http = |url: &String| url.starts_with("http://") || url.starts_with("https://");
    if written.contains('@') || !urls.iter().all(is_http) {
        let error = Code::BadOption.error(
            "option \"schema_registry\" must be an http:// or https:// URL with no password in it, \
             or several with commas between them",
        );
        return Err(
            error.with_hint("give a login as schema_registry_user and schema_registry_password")
        );
    }
    Ok(urls)
}
