//! `GET /v1/window`: the one WebSocket of a dashboard's window. It carries the server's status, the
//! results that the window watches, and its console. A browser would allow all its windows only
//! six plain connections.

mod console;
mod shown;
mod watch;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Extension, State};
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc::{Sender, channel};
use tokio::task::JoinSet;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::{Login, Standing};
use viewmill_sql::MAX_STATEMENT_BYTES;

use self::console::Console;
use self::watch::{Watch, Watched};
use super::connections::Place;
use super::login::identity;
use super::page_logins::PageLogin;
use super::parameters::Sql;
use super::status::status_json;
use super::{Address, Caller, Shared, blocking, error_json};
use crate::Context;

const MAX_WATCHES: usize = 32;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// How often it looks whether its user, or what that may see, has changed.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A page that takes no message for so long has gone.
const SEND_TIME: Duration = Duration::from_secs(60);

/// What the page asks for. It has one of the optional fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    id: u64,
    watch: Option<Watched>,
    run: Option<Sql>,
    #[serde(default)]
    stop: bool,
    #[serde(default)]
    cancel: bool,
}

/// What a watch or the console has for the page.
enum Outgoing {
    /// It is dropped if the user's access has changed since the watch began, as counted by the first field.
    Watched(u64, String),
    Console(String),
    Status(String),
}

/// What all the parts of a window work with.
#[derive(Clone)]
struct Seat {
    context: Arc<Context>,
    login: Login,
    address: SocketAddr,
    outbox: Sender<Outgoing>,
}

struct Window {
    socket: WebSocket,
    seat: Seat,
    standing: Standing,
    access_changes: u64,
    watches: HashMap<u64, Watch>,
    console: Console,
    /// It has the task that gathers the status, while that is at work.
    status_task: JoinSet<()>,
    status_due: Instant,
}

pub(super) async fn open(
    State(context): Shared,
    Extension(login): Caller,
    Extension(page): Extension<Option<Arc<PageLogin>>>,
    Extension(address): Address,
    Extension(place): Extension<Place>,
    upgrade: WebSocketUpgrade,
) -> Response {
    // As JSON, a statement may be several times as long.
    upgrade.max_message_size(2 * MAX_STATEMENT_BYTES).on_upgrade(async move |socket| {
        // Whatever ends it, the page finds out by reconnecting.
        let _ = serve(socket, context, login, page, address).await;
        drop(place);
    })
}

async fn serve(
    socket: WebSocket,
    context: Arc<Context>,
    login: Login,
    page: Option<Arc<PageLogin>>,
    address: SocketAddr,
) -> Result<()> {
    let hello = identity(&context, &login, page.as_ref().map_or(&login, |page| &page.proved))?;
    let (outbox, mut outgoing) = channel(4);
    let seat = Seat { context, login, address, outbox };
    let mut window = Window {
        socket,
        console: Console::new(seat.clone()),
        seat,
        standing: Standing::default(),
        access_changes: 0,
        watches: HashMap::new(),
        status_task: JoinSet::new(),
        status_due: Instant::now(),
    };
    window.send(json!({"hello": hello}).to_string()).await?;
    let mut looks = tokio::time::interval(LOOK_INTERVAL);
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = looks.tick() => {
                page.iter().for_each(|page| page.touch());
                window.check_access().await?;
                window.gather_status();
            }
            Some(message) = outgoing.recv() => window.pass_on(message).await?,
            message = window.socket.recv() => match message {
                Some(Ok(Message::Text(text))) => window.obey(&text).await?,
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                _ => return Ok(()),
            },
        }
    }
}

/// The message that gives the request `id` an error.
fn refusal(id: u64, error: &Error) -> String {
    json!({"id": id, "error": error_json(error)["error"]}).to_string()
}

impl Window {
    async fn send(&mut self, text: String) -> Result<()> {
        match tokio::time::timeout(SEND_TIME, self.socket.send(Message::text(text))).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(crate::clients::client_has_gone()),
        }
    }

    /// Has the page drop what its user may no longer see. It fails if the window is to close.
    async fn check_access(&mut self) -> Result<()> {
        let Seat { context, login, .. } = self.seat.clone();
        context.clients.check()?;
        if let Err(error) = login.check() {
            self.send(json!({"cleared": "login"}).to_string()).await?;
            return Err(error);
        }
        if context.service.review(login.user, &mut self.standing) {
            self.access_changes += 1;
            self.console.forget_results();
            for (id, watch) in &mut self.watches {
                *watch = Watch::start(&self.seat, *id, watch.watched.clone(), self.access_changes);
            }
            self.status_due = Instant::now();
            self.send(json!({"cleared": "access"}).to_string()).await?;
        }
        Ok(())
    }

    fn gather_status(&mut self) {
        while self.status_task.try_join_next().is_some() {}
        if Instant::now() < self.status_due || !self.status_task.is_empty() {
            return;
        }
        self.status_due = Instant::now() + STATUS_INTERVAL;
        let Seat { context, login, outbox, .. } = self.seat.clone();
        self.status_task.spawn(async move {
            let gather =
                move || Ok(json!({"status": status_json(&context, login.user)?}).to_string());
            // It fails only if the user is gone or the server is stopping, which the next look finds.
            if let Ok(status) = blocking(gather).await {
                let _ = outbox.send(Outgoing::Status(status)).await;
            }
        });
    }

    async fn pass_on(&mut self, message: Outgoing) -> Result<()> {
        self.check_access().await?;
        match message {
            Outgoing::Watched(access_changes, _) if access_changes < self.access_changes => Ok(()),
            Outgoing::Watched(_, text) | Outgoing::Status(text) => self.send(text).await,
            Outgoing::Console(text) => {
                self.status_due = Instant::now();
                self.send(text).await
            }
        }
    }

    async fn obey(&mut self, text: &str) -> Result<()> {
        let unreadable =
            |cause| Code::Protocol.error(format!("the message cannot be read: {cause}"));
        let Request { id, watch, run, stop, cancel } =
            serde_json::from_str(text).map_err(unreadable)?;
        self.check_access().await?;
        if stop {
            self.watches.remove(&id);
        } else if cancel {
            self.console.cancel(id);
        } else if let Some(sql) = run {
            if let Err(refusal) = self.console.run(id, sql.sql) {
                self.send(refusal).await?;
            }
        } else if self.watches.len() >= MAX_WATCHES {
            let error =
                Code::Limit.error(format!("a window may watch at most {MAX_WATCHES} results"));
            self.send(refusal(id, &error)).await?;
        } else if let Some(watched) = watch {
            self.watches.insert(id, Watch::start(&self.seat, id, watched, self.access_changes));
        }
        Ok(())
    }
}
