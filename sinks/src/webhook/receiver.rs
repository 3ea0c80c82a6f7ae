//! The requests to a webhook's URL, and what each answer means.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use ureq::http::response::Parts;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use viewmill_change::{Code, Error, OptionList, Result};
use viewmill_format::{agent_config, take_authorities};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a request may take once the sink is hurried.
const HURRIED_TIMEOUT: Duration = Duration::from_secs(3);
/// A request that may do better is tried again after each of these, before the sink counts as stalled.
const QUICK_RESTS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];
/// The longest `Retry-After` that is kept to.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// The headers that the sink sets itself.
const OWN_HEADERS: [&str; 5] =
    ["content-length", "host", "idempotency-key", "transfer-encoding", "viewmill-epoch-complete"];

pub(super) struct Receiver {
    url: Uri,
    headers: HeaderMap,
    agent: ureq::Agent,
    /// It has asked for no request before this time, with this answer.
    pub pause: Option<(Instant, Error)>,
    pub is_hurried: Arc<AtomicBool>,
}

impl Receiver {
    pub fn new(options: &mut OptionList) -> Result<Self> {
        let url = options.required("url")?.parse::<Uri>().ok().filter(|url| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|it| !it.as_str().contains('@'))
        });
        let url = url.ok_or_else(|| {
            Code::BadOption
                .error("option \"url\" must be an http:// or https:// URL with no password in it")
                .with_hint("give a login as \"header.Authorization\" = env('NAME')")
        })?;
        let timeout = options.duration("timeout")?.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() || timeout > MAX_RETRY_AFTER {
            return Err(
                Code::BadOption.error("option \"timeout\" must be above 0, and at most '5min'")
            );
        }
        let authorities = take_authorities(options, "ca", url.scheme_str() == Some("https"))?;
        let agent = agent_config(timeout, authorities).user_agent("viewmill").build().into();
        let headers = headers(options)?;
        Ok(Self { url, headers, agent, pause: None, is_hurried: Arc::default() })
    }

    /// Returns once the receiver has taken the request.
    pub fn post(&mut self, json: &str, key: &str, is_last: bool) -> Result<()> {
        let mut rests = QUICK_RESTS.into_iter();
        while let Err(error) = self.try_post(json, key, is_last) {
            match rests.next().filter(|_| error.is(Code::Unreachable) && self.pause.is_none()) {
                Some(rest) => std::thread::sleep(rest),
                None => return Err(error),
            }
        }
        Ok(())
    }

    /// The rest of the URL may be a secret.
    fn failure(&self, code: Code, cause: impl std::fmt::Display) -> Error {
        code.error(format!("webhook at {}: {cause}", self.url.authority().expect("it was checked")))
    }

    /// The request has a thread of its own, so that a sink that is hurried can leave it.
    fn exchange(&self, request: Request<String>) -> Result<Parts> {
        let (sender, answers) = channel();
        let agent = self.agent.clone();
        std::thread::Builder::new().name("webhook".into()).spawn(move || {
            let answer = agent.run(request).map(|mut response| {
                // A connection is used again only once its answer has been read.
                let _ = response.body_mut().with_config().limit(64 << 10).read_to_vec();
                response.into_parts().0
            });
            let _ = sender.send(answer);
        })?;
        let error = loop {
            match answers.recv_timeout(HURRIED_TIMEOUT) {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => break error,
                Err(RecvTimeoutError::Timeout) if !self.is_hurried.load(Ordering::Relaxed) => {}
                Err(_) => return Err(self.failure(Code::Io, "it has not answered")),
            }
        };
        Err(match error.to_string() {
            // This is not tried again at once, as that would take as long.
            _ if matches!(error, ureq::Error::Timeout(_)) => {
                self.failure(Code::Io, "it has not answered within the sink's timeout")
            }
            cause if cause.contains("UnknownIssuer") => self
                .failure(Code::Forbidden, cause)
                .with_hint("name its certificate authority's PEM file in the option ca"),
            cause => self.failure(Code::Unreachable, cause),
        })
    }

    fn try_post(&mut self, json: &str, key: &str, is_last: bool) -> Result<()> {
        if let Some((until, answer)) = &self.pause
            && Instant::now() < *until
        {
            return Err(answer.clone());
        }
        self.pause = None;
        let mut request = Request::post(&self.url)
            .header("idempotency-key", key)
            .header("viewmill-epoch-complete", is_last.to_string())
            .body(json.to_string())
            .expect("its parts were checked");
        request.headers_mut().extend(self.headers.clone());
        let Parts { status, headers, .. } = self.exchange(request)?;
        let may_pass = status.is_server_error()
            || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        let code = if may_pass { Code::Unreachable } else { Code::WrongState };
        let error = self.failure(code, format!("it answered {status}"));
        let seconds = headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
        match (status.as_u16(), seconds) {
            (200..=299, _) => Ok(()),
            (300..=399, _) => {
                Err(error.with_hint("a redirect is not followed, so set url to where it leads"))
            }
            (401 | 403, _) => Err(error.with_hint("check the sink's headers")),
            (413, _) => Err(error.with_hint("lower max_request_bytes with CREATE OR REPLACE SINK")),
            (_, Some(seconds)) => {
                let until = Instant::now() + Duration::from_secs(seconds).min(MAX_RETRY_AFTER);
                self.pause = Some((until, error.clone()));
                Err(error)
            }
            _ => Err(error),
        }
    }
}

fn headers(options: &mut OptionList) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/json"));
    for (name, value) in options.prefixed("header.") {
        let refusal =
            |fault: &str| Code::BadOption.error(format!("option \"header.{name}\" {fault}"));
        if OWN_HEADERS.contains(&name.as_str()) {
            return Err(refusal("names a header that the sink sets itself"));
        }
        let header = HeaderName::try_from(&name).map_err(|_| refusal("names no valid header"))?;
        let value = HeaderValue::try_from(value)
            .map_err(|_| refusal("has a line break or another control character in its value"))?;
        headers.insert(header, value);
    }
    Ok(headers)
}
