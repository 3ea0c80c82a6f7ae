//! A URL that is sent each epoch's changes as JSON, in order and at least once.
//!
//! An epoch that is too large for one request is cut into several. Its changes are sorted first, so
//! that a request which is sent again after a restart has the same body, and the same key.

use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use viewmill_change::text::{Printer, json_object};
use viewmill_change::{ChangeBatch, Code, Epoch, Error, OptionList, Result};
use viewmill_format::{DIFF_FIELD, authorities_in, system_authorities};

use crate::backlog::Delivery;
use crate::destination::{Committed, Delivered, Destination, Taken};
use crate::envelope::{Order, Wrapper};

const DEFAULT_REQUEST_BYTES: usize = 1 << 20;
const REQUEST_BYTES: std::ops::RangeInclusive<usize> = 256..=64 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A request that may do better is tried again after each of these, before the sink counts as stalled.
const QUICK_RESTS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];
/// The longest `Retry-After` that is kept to.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// The engine hears this often how far a long backlog has been sent.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// The headers that the sink sets itself.
const OWN_HEADERS: [&str; 5] =
    ["content-length", "host", "idempotency-key", "transfer-encoding", "viewmill-epoch-complete"];

pub(crate) struct Webhook {
    url: Uri,
    headers: HeaderMap,
    agent: ureq::Agent,
    max_bytes: usize,
    wrapper: Wrapper,
    taken: Taken,
    /// The receiver has asked for no request before this time, with this answer.
    pause: Option<(Instant, Error)>,
}

/// Some of an epoch's changes, from the `first` on.
struct Body {
    json: String,
    first: usize,
    count: usize,
}

impl Body {
    const END: &str = "]}";

    fn new(epoch: Epoch, first: usize) -> Self {
        Self { json: format!("{{\"epoch\":{epoch},\"changes\":["), first, count: 0 }
    }

    fn bytes_with(&self, change: &str) -> usize {
        self.json.len() + usize::from(self.count > 0) + change.len() + Self::END.len()
    }

    fn push(&mut self, change: &str) {
        if self.count > 0 {
            self.json.push(',');
        }
        self.json.push_str(change);
        self.count += 1;
    }
}

impl Webhook {
    pub fn wrapper(options: &mut OptionList, rows: &SchemaRef) -> Result<Wrapper> {
        options.choice("envelope", &[("diff", ())])?;
        options.choice("format", &[("json", ())])?;
        Wrapper::new(&mut OptionList::default(), rows, None, false)
    }

    pub fn new(options: &mut OptionList, wrapper: Wrapper) -> Result<Self> {
        let url = options.required("url")?.parse::<Uri>().ok().filter(|url| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|it| !it.as_str().contains('@'))
        });
        let url = url.ok_or_else(|| {
            Code::BadOption
                .error("option \"url\" must be an http:// or https:// URL with no password in it")
                .with_hint("give a login as \"header.Authorization\" = env('NAME')")
        })?;
        let max_bytes = options.count("max_request_bytes")?.unwrap_or(DEFAULT_REQUEST_BYTES);
        if !REQUEST_BYTES.contains(&max_bytes) {
            let wanted = format!("{} to {}", REQUEST_BYTES.start(), REQUEST_BYTES.end());
            return Err(OptionList::invalid("max_request_bytes", &max_bytes.to_string(), &wanted));
        }
        let timeout = options.duration("timeout")?.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() || timeout > MAX_RETRY_AFTER {
            return Err(
                Code::BadOption.error("option \"timeout\" must be above 0, and at most '5min'")
            );
        }
        let authorities = match options.text("ca") {
            Some(path) => authorities_in("ca", &path)?,
            None if url.scheme_str() == Some("https") => system_authorities(),
            None => RootCerts::WebPki,
        };
        // A redirect would take the headers, and their secrets, to another address.
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent("viewmill")
            .tls_config(TlsConfig::builder().root_certs(authorities).build());
        let agent = config.build().into();
        let headers = headers(options)?;
        Ok(Self { url, headers, agent, max_bytes, wrapper, taken: None, pause: None })
    }

    /// Sends those of an epoch's changes that have not been taken.
    fn send_epoch(&mut self, sink: u64, epoch: Epoch, changes: &[ChangeBatch]) -> Result<()> {
        let taken = match self.taken {
            Some((later, _)) if later > epoch => return Ok(()),
            Some((same, count)) if same == epoch => count,
            _ => 0,
        };
        let diff = Field::new(DIFF_FIELD, DataType::Int64, false).into();
        let fields = Fields::from_iter(self.wrapper.rows.fields().iter().cloned().chain([diff]));
        let mut body = Body::new(epoch, taken);
        let mut to_pass = taken;
        let mut change = String::new();
        for wrapped in self.wrapper.wrap(epoch, changes, Order::ByValue)? {
            let columns = wrapped.changes.arrays();
            let printers = columns.iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
            for row in to_pass.min(wrapped.changes.len())..wrapped.changes.len() {
                change.clear();
                json_object(&fields, &printers, row, &mut change)?;
                if body.count > 0 && body.bytes_with(&change) > self.max_bytes {
                    let next = Body::new(epoch, body.first + body.count);
                    self.post(sink, epoch, std::mem::replace(&mut body, next), false)?;
                }
                if body.bytes_with(&change) > self.max_bytes {
                    return Err(Code::Limit
                        .error(format!(
                            "a row of epoch {epoch} needs a request of {} bytes",
                            body.bytes_with(&change)
                        ))
                        .with_hint("raise max_request_bytes with CREATE OR REPLACE SINK"));
                }
                body.push(&change);
            }
            to_pass = to_pass.saturating_sub(wrapped.changes.len());
        }
        if body.count == 0 { Ok(()) } else { self.post(sink, epoch, body, true) }
    }

    fn post(&mut self, sink: u64, epoch: Epoch, body: Body, is_last: bool) -> Result<()> {
        let Body { json, first, count } = body;
        let json = json + Body::END;
        // An older copy of the data folder would give other changes the same numbers.
        let key = format!("{sink:016x}-{epoch}-{first}-{:08x}", crc32fast::hash(json.as_bytes()));
        let mut rests = QUICK_RESTS.into_iter();
        while let Err(error) = self.try_post(&json, &key, is_last) {
            match rests.next().filter(|_| error.is(Code::Unreachable) && self.pause.is_none()) {
                Some(rest) => std::thread::sleep(rest),
                None => return Err(error),
            }
        }
        self.taken = Some((epoch, first + count));
        Ok(())
    }

    fn try_post(&mut self, json: &str, key: &str, is_last: bool) -> Result<()> {
        if let Some((until, answer)) = &self.pause
            && Instant::now() < *until
        {
            return Err(answer.clone());
        }
        self.pause = None;
        // The rest of the URL may be a secret.
        let host = self.url.authority().expect("it was checked");
        let failure = |code: Code, cause: String| code.error(format!("webhook at {host}: {cause}"));
        let mut request = Request::post(&self.url)
            .header("idempotency-key", key)
            .header("viewmill-epoch-complete", is_last.to_string())
            .body(json)
            .expect("its parts were checked");
        request.headers_mut().extend(self.headers.clone());
        let mut response = self.agent.run(request).map_err(|error| match error.to_string() {
            // Each try would take as long again.
            cause if matches!(error, ureq::Error::Timeout(_)) => failure(Code::Io, cause),
            cause if cause.contains("UnknownIssuer") => failure(Code::Forbidden, cause)
                .with_hint("name its certificate authority's PEM file in the option ca"),
            cause => failure(Code::Unreachable, cause),
        })?;
        // A connection is used again only once its answer has been read.
        let _ = response.body_mut().with_config().limit(64 << 10).read_to_vec();
        let status = response.status();
        let may_pass = status.is_server_error()
            || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        let code = if may_pass { Code::Unreachable } else { Code::WrongState };
        let error = failure(code, format!("it answered {status}"));
        let seconds =
            response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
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

impl Destination for Webhook {
    fn open(&mut self, _: u64, _: u64, _: Delivered) -> Result<Option<Committed>> {
        Ok(None)
    }

    fn write(&mut self, epochs: &[Delivery], goal: Committed) -> Result<Option<Committed>> {
        let started = Instant::now();
        for (epoch, changes) in epochs {
            self.send_epoch(goal.sink, *epoch, changes)?;
            if started.elapsed() > REPORT_INTERVAL {
                return Ok(Some(Committed { epoch: *epoch, ..goal }));
            }
        }
        Ok(Some(goal))
    }

    fn taken(&mut self) -> Option<&mut Taken> {
        Some(&mut self.taken)
    }

    fn resume(&mut self) {
        self.pause = None;
    }

    fn spacing(&self) -> Duration {
        Duration::ZERO
    }
}
