//! `GET /v1/views/{name}/changes`: server-sent events, one an epoch.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::{Duration, Instant};

use arrow::datatypes::Schema;
use axum::body::Body;
use axum::extract::{Extension, Path, State};
use tokio::sync::mpsc::{Sender, channel};
use viewmill_change::text::{Printer, json_object};
use viewmill_change::{ChangeBatch, Epoch, Error, Result};
use viewmill_engine::{Interrupt, Subscription};

use super::{Address, Answer, Caller, Shared, error_json, typed, with_client};

/// How often a subscription with no changes looks whether it is still wanted.
const PATIENCE: Duration = Duration::from_millis(200);
/// A comment is sent after this long a silence, so that a proxy keeps the connection.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const PART_BYTES: usize = 256 << 10;

pub(super) async fn follow(
    State(context): Shared,
    Extension(login): Caller,
    Extension(address): Address,
    Path(name): Path<String>,
) -> Answer {
    let path = viewmill_sql::Path::parse(&name)?;
    let (subscription, warnings) =
        with_client(&context, login.clone(), address, move |client| client.subscribe(&path))
            .await?;
    crate::check_no_diff(subscription.stored_schema())?;
    let ((parts, mut sent), interrupt) = (channel(1), Interrupt::new(login));
    let ticket = context.clients.enter(&interrupt, None)?;
    tokio::task::spawn_blocking(move || {
        if let Err(error) = Error::catch(|| stream(subscription, warnings, &interrupt, &parts)) {
            let _ = parts.blocking_send(format!("event: error\ndata: {}\n\n", error_json(&error)));
        }
    });
    let parts = futures::stream::poll_fn(move |waker| {
        // The server does not stop before the last event has been taken.
        let _held = &ticket;
        sent.poll_recv(waker).map(|part| part.map(Ok::<_, Infallible>))
    });
    Ok(typed("text/event-stream", Body::from_stream(parts)))
}

fn stream(
    mut subscription: Subscription,
    mut warnings: Vec<String>,
    interrupt: &Interrupt,
    parts: &Sender<String>,
) -> Result<()> {
    // A failure means that the client has gone, which the loop finds out.
    let (send, mut last_sent) = (|part: String| drop(parts.blocking_send(part)), Instant::now());
    while !parts.is_closed() {
        interrupt.check()?;
        let received = subscription.recv_batches(PATIENCE)?;
        // The login may have ended during the wait.
        interrupt.check_alive()?;
        match received {
            Some((epoch, changes)) => event(
                epoch,
                &changes,
                subscription.stored_schema(),
                &std::mem::take(&mut warnings),
                send,
            )?,
            None if last_sent.elapsed() > MAX_SILENCE => send(":\n\n".into()),
            None => continue,
        }
        last_sent = Instant::now();
    }
    Ok(())
}

fn event(
    epoch: Epoch,
    batches: &[ChangeBatch],
    schema: &Schema,
    warnings: &[String],
    send: impl Fn(String),
) -> Result<()> {
    let mut out = format!("data: {{\"epoch\":{epoch},\"changes\":[");
    let mut separator = "";
    for changes in batches {
        let columns = changes.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
        for (row, diff) in changes.diffs().iter().enumerate() {
            out.push_str(std::mem::replace(&mut separator, ","));
            json_object(schema.fields(), &columns, row, &mut out)?;
            out.pop();
            write!(out, ",\"_diff\":{diff}}}").expect("a string takes any text");
            if out.len() > PART_BYTES {
                send(std::mem::take(&mut out));
            }
        }
    }
    let warnings = if warnings.is_empty() {
        String::new()
    } else {
        format!(",\"warnings\":{}", serde_json::json!(warnings))
    };
    send(format!("{out}]{warnings}}}\n\n"));
    Ok(())
}
