//! `GET /v1/changes` and `/v1/views/{name}/changes`: server-sent events, one an epoch.
//!
//! A stream holds no thread while it waits, for changes or for its client to read.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::Schema;
use axum::body::Body;
use axum::extract::{Extension, Path, Query, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::Response;
use bytes::Bytes;
use tokio::sync::Notify;
use viewmill_change::text::{Printer, json_object};
use viewmill_change::{ChangeBatch, Code, Error, OptionList, Result};
use viewmill_engine::{Client, Event, Interrupt, Subscription};
use viewmill_sql::{Followed, Start, Statement, Subscribe};

use super::connections::Place;
use super::parameters::{self, Parameters};
use super::resuming::Owners;
use super::{Address, Answer, Caller, Shared, blocking, error_json, typed, with_client};
use crate::Context;
use crate::clients::Ticket;

/// How often a subscription with no changes looks whether it is still wanted.
const PATIENCE: Duration = Duration::from_millis(500);
/// A comment is sent after this long a silence, so that a proxy keeps the connection.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const COMMENT: &[u8] = b":\n\n";
const PART_BYTES: usize = 64 << 10;

type Given = Query<BTreeMap<String, String>>;

pub(super) async fn follow_query(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Extension(place): Extension<Place>,
    Query(mut given): Given,
    headers: HeaderMap,
) -> Answer {
    let no_query =
        || Code::BadOption.error("the request has no query").with_hint("add ?sql=SELECT...");
    let sql = given.remove("sql").ok_or_else(no_query)?;
    let parameters = given.remove("parameters");
    let start = start(given, Some(&headers), "sql, parameters")?;
    let parameters: Parameters = serde_json::from_str(parameters.as_deref().unwrap_or("[]"))
        .map_err(|cause| {
            Code::BadOption.error(format!("parameters must be a JSON array: {cause}"))
        })?;
    let (own, owners) = (context.clone(), Owners::of(&login, &headers));
    let may_resume = !owners.are_several();
    let open = move |client: &mut Client| {
        let all = client.parse(&sql)?;
        let (Some(prepared), 1) = (all.first(), all.len()) else { return Err(not_a_query()) };
        let Statement::Query(select) = &prepared.statement else { return Err(not_a_query()) };
        let values = parameters::values(client, prepared, &parameters)?;
        let subscribe = Subscribe { followed: Followed::Query(select.clone()), start };
        Follower::open(&own, client, subscribe, &values, may_resume)
            .map_err(|error| prepared.located(error))
    };
    Ok(with_client(&context, login, address, open).await?.into_response(&place, &owners))
}

pub(super) async fn follow_relation(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Extension(place): Extension<Place>,
    Path(name): Path<String>,
    Query(mut given): Given,
    headers: HeaderMap,
) -> Answer {
    let followed = Followed::Relation(viewmill_sql::Path::parse(&name)?);
    // Unless a client says otherwise, it drops its rows when it reconnects, and needs them all again.
    let resumes = flag(&mut given, "resume")?.unwrap_or(false);
    let start = start(given, resumes.then_some(&headers), "resume")?;
    let (own, owners) = (context.clone(), Owners::of(&login, &headers));
    let may_resume = !owners.are_several();
    let open = move |client: &mut Client| {
        Follower::open(&own, client, Subscribe { followed, start }, &[], may_resume)
    };
    Ok(with_client(&context, login, address, open).await?.into_response(&place, &owners))
}

fn not_a_query() -> Error {
    Code::BadStatement.error("sql must be one query").with_hint("write only the SELECT")
}

fn flag(given: &mut BTreeMap<String, String>, name: &'static str) -> Result<Option<bool>> {
    let mut options = OptionList::default();
    if let Some(value) = given.remove(name) {
        options.set(name.into(), value);
    }
    options.flag(name)
}

/// Where a stream starts. `own` lists the parameters that the route has taken already.
fn start(
    mut given: BTreeMap<String, String>,
    headers: Option<&HeaderMap>,
    own: &str,
) -> Result<Start> {
    let wants_rows = flag(&mut given, "snapshot")?;
    let as_of = given.remove("as_of");
    if let Some(name) = given.keys().next() {
        let error = Code::BadOption.error(format!("the parameter \"{name}\" is not known"));
        return Err(error.with_hint(format!("this route takes {own}, snapshot and as_of")));
    } else if as_of.is_some() && wants_rows == Some(true) {
        return Err(
            Code::BadOption.error("as_of gives the changes after an epoch, and no snapshot")
        );
    }
    let last_id =
        headers.and_then(|headers| headers.get("last-event-id")).filter(|id| !id.is_empty());
    let last_id = last_id.map(|id| ("Last-Event-ID", id.to_str().unwrap_or_default()));
    match last_id.or(as_of.as_deref().map(|epoch| ("as_of", epoch))) {
        Some((name, epoch)) => {
            let invalid = |_| Code::BadOption.error(format!("{name} must be an epoch"));
            epoch.parse().map(Start::After).map_err(invalid)
        }
        None if wants_rows == Some(false) => Ok(Start::Now),
        None => Ok(Start::Rows),
    }
}

/// One subscriber, and how far its text has got.
struct Follower {
    subscription: Subscription,
    /// The event that is being sent, and the place of its next batch.
    sending: Option<(Arc<Event>, usize)>,
    /// What the first event is, until it has been taken.
    opening: Option<Opening>,
    warnings: Vec<String>,
    /// It has met an error, which it will meet again once the text before that has been sent.
    has_failed: bool,
    interrupt: Interrupt,
    /// The server does not stop before the last event has been taken.
    _ticket: Ticket,
}

enum Opening {
    Rows,
    Reset,
    Resumed,
}

impl Follower {
    fn open(
        context: &Context,
        client: &mut Client,
        mut subscribe: Subscribe,
        values: &[arrow::array::ArrayRef],
        may_resume: bool,
    ) -> Result<Self> {
        let limit = context.config.max_subscriptions;
        let mut opening = match subscribe.start {
            Start::After(_) if may_resume => Opening::Resumed,
            Start::After(_) => {
                subscribe.start = Start::Rows;
                Opening::Reset
            }
            _ => Opening::Rows,
        };
        let mut started = client.subscribe(&subscribe, values, limit);
        if started.as_ref().is_err_and(|error| error.is(Code::TooOld)) {
            opening = Opening::Reset;
            subscribe.start = Start::Rows;
            started = client.subscribe(&subscribe, values, limit);
        }
        let (subscription, warnings) = started?;
        crate::check_no_diff(subscription.stored_schema())?;
        let interrupt = Interrupt::new(client.interrupt().login.clone());
        let _ticket = context.clients.enter(&interrupt, None)?;
        Ok(Self {
            subscription,
            sending: None,
            opening: Some(opening),
            warnings,
            has_failed: false,
            interrupt,
            _ticket,
        })
    }

    fn into_response(self, place: &Place, owners: &Owners) -> Response {
        let arrival = Arc::new(Notify::new());
        let notified = arrival.clone();
        self.subscription.on_arrival(move || notified.notify_one());
        arrival.notify_one();
        let parts = futures::stream::unfold(Some(self), move |follower| {
            let arrival = arrival.clone();
            async move {
                let (part, follower) = match follower?.next_part(&arrival).await {
                    Ok((part, follower)) => (part, Some(follower)),
                    Err(error) => {
                        (format!("event: error\ndata: {}\n\n", error_json(&error)).into(), None)
                    }
                };
                Some((Ok::<_, Infallible>(part), follower))
            }
        });
        place.give_up();
        let mut response = typed("text/event-stream", Body::from_stream(parts));
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        owners.note(response.headers_mut());
        response
    }

    async fn next_part(mut self, arrival: &Notify) -> Result<(Vec<u8>, Self)> {
        let started = Instant::now();
        loop {
            let has_arrived = tokio::time::timeout(PATIENCE, arrival.notified()).await.is_ok();
            if has_arrived || self.interrupt.check().is_err() {
                let part;
                (part, self) = blocking(move || Ok((self.take_ready()?, self))).await?;
                // There may be more, or an error that is to follow this part.
                if part.len() >= PART_BYTES || self.has_failed {
                    arrival.notify_one();
                }
                if !part.is_empty() {
                    return Ok((part, self));
                }
            }
            if started.elapsed() > MAX_SILENCE {
                return Ok((COMMENT.into(), self));
            }
        }
    }

    /// The text of what has arrived, or of its first part.
    fn take_ready(&mut self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        while out.len() < PART_BYTES {
            match self.add_next(&mut out) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if out.is_empty() => return Err(error),
                Err(_) => {
                    self.has_failed = true;
                    break;
                }
            }
        }
        Ok(out)
    }

    /// Adds the start of an event, one of its batches or its end. It says whether there was any.
    fn add_next(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        let Some((event, place)) = &mut self.sending else { return self.begin_event(out) };
        if *place < event.batches()?.len() {
            let schema = self.subscription.stored_schema();
            let changes = event.encoded("json", *place, |batch| changes_json(batch, schema))?;
            out.extend_from_slice(if *place > 0 { b"," } else { b"" });
            out.extend_from_slice(&changes);
            *place += 1;
            return Ok(true);
        }
        let mut end = String::from("]");
        if !self.warnings.is_empty() {
            end +=
                &format!(",\"warnings\":{}", serde_json::json!(std::mem::take(&mut self.warnings)));
        }
        // The id is last, so that a client has it only once it has all the changes.
        end += &format!("}}\nid: {}\n\n", event.epoch);
        out.extend_from_slice(end.as_bytes());
        self.sending = None;
        Ok(true)
    }

    fn begin_event(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        self.interrupt.check()?;
        let Some(event) = self.subscription.recv_event(Duration::ZERO)? else { return Ok(false) };
        match self.opening.take() {
            Some(Opening::Resumed) => {
                out.extend_from_slice(COMMENT);
                return Ok(true);
            }
            Some(Opening::Reset) => out.extend_from_slice(b"event: reset\n"),
            Some(Opening::Rows) | None => {}
        }
        out.extend_from_slice(
            format!("data: {{\"epoch\":{},\"changes\":[", event.epoch).as_bytes(),
        );
        self.sending = Some((event, 0));
        Ok(true)
    }
}

/// Each change as a JSON object, with commas between.
fn changes_json(changes: &ChangeBatch, schema: &Schema) -> Result<Bytes> {
    let columns = changes.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
    let mut out = String::new();
    for (row, diff) in changes.diffs().iter().enumerate() {
        out.push_str(if row > 0 { "," } else { "" });
        json_object(schema.fields(), &columns, row, &mut out)?;
        out.pop();
        out.push_str(if columns.is_empty() { "" } else { "," });
        write!(out, "\"_diff\":{diff}}}").expect("a string takes any text");
    }
    Ok(out.into())
}
