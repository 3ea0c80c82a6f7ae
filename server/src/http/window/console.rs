//! A window's SQL console: one session that lasts as long as the window's socket. As in `psql`, each
//! statement commits by itself unless a transaction is open, and a script stops at its first error.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::{Client, Interrupt, Outcome, Prepared, Status};
use viewmill_sql::Statement;

use super::{Outgoing, Seat, shown};
use crate::clients::client_has_gone;
use crate::http::downloads::Download;
use crate::http::error_json;
use crate::tags::tag;

const MAX_ROWS: usize = 1000;
const MAX_TEXT_CHARS: usize = 200;
/// Of one run's results, this many of the latest can be downloaded.
const MAX_DOWNLOADS: usize = 32;

pub(super) struct Console {
    seat: Seat,
    /// It is taken out while a script runs.
    idle: Arc<Mutex<Option<Client>>>,
    /// The latest run, and what ends its statement. The session is made for the first.
    latest: Option<(u64, Interrupt)>,
    downloads: Arc<Mutex<Vec<Download>>>,
}

impl Console {
    pub fn new(seat: Seat) -> Self {
        Self { seat, idle: Arc::default(), latest: None, downloads: Arc::default() }
    }

    /// The error is the message for the page.
    pub fn run(&mut self, id: u64, sql: String) -> Result<(), String> {
        let idle = self.idle.lock().take();
        let client = match idle {
            Some(client) => client,
            None if self.latest.is_none() => new_client(&self.seat),
            None => {
                let error = Code::WrongState.error("the console is still running a statement");
                return Err(done(id, Status::Idle, Some(&error), 0));
            }
        };
        client.interrupt().set(None);
        self.latest = Some((id, client.interrupt().clone()));
        self.forget_results();
        let mut run =
            Run { id, client, seat: self.seat.clone(), downloads: self.downloads.clone(), left: 0 };
        let idle = self.idle.clone();
        tokio::task::spawn_blocking(move || {
            let error = Error::catch(|| run.script(&sql)).err();
            if error.is_some() {
                run.client.fail();
                // What came before the error has been committed, and its sources must start.
                let _ = run.client.sync();
            }
            let Run { client, seat, left, .. } = run;
            client.note_idle();
            let message = done(id, client.status(), error.as_ref(), left);
            // A session that has been terminated is of no more use.
            let is_alive = client.interrupt().check_alive().is_ok();
            *idle.lock() = Some(if is_alive { client } else { new_client(&seat) });
            let _ = seat.outbox.blocking_send(Outgoing::Console(message));
        });
        Ok(())
    }

    pub fn cancel(&self, id: u64) {
        if let Some((_, interrupt)) = self.latest.as_ref().filter(|(latest, _)| *latest == id) {
            interrupt.set(Some(Code::Cancelled.error("the statement was cancelled")));
        }
    }

    pub fn forget_results(&self) {
        self.downloads.lock().clear();
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some((_, interrupt)) = &self.latest {
            interrupt.set(Some(client_has_gone()));
            // Ending a session rolls back its transaction, which may wait for the engine.
            let idle = std::mem::take(&mut self.idle);
            tokio::task::spawn_blocking(move || drop(idle));
        }
    }
}

fn new_client(seat: &Seat) -> Client {
    let client = seat.context.service.client(seat.login.clone());
    client.introduce(Some(seat.address));
    client
}

fn transaction(status: Status) -> &'static str {
    match status {
        Status::Idle | Status::Implicit => "idle",
        Status::Open => "open",
        Status::Failed => "failed",
    }
}

fn done(id: u64, status: Status, error: Option<&Error>, skipped: usize) -> String {
    let error = error.map(|error| error_json(error)["error"].take());
    let done = json!({"transaction": transaction(status), "error": error, "skipped": skipped});
    json!({"id": id, "done": done}).to_string()
}

struct Run {
    id: u64,
    client: Client,
    seat: Seat,
    downloads: Arc<Mutex<Vec<Download>>>,
    /// How many of its statements have not been begun.
    left: usize,
}

impl Run {
    fn script(&mut self, sql: &str) -> Result<()> {
        let _ticket = self.seat.context.clients.enter(self.client.interrupt(), None)?;
        let all = self.client.parse(sql)?;
        for (index, prepared) in all.iter().enumerate() {
            self.left = all.len() - index - 1;
            self.client.interrupt().check()?;
            let message = self.statement(index, prepared)?;
            let sent = self.seat.outbox.blocking_send(Outgoing::Console(message));
            sent.map_err(|_| client_has_gone())?;
        }
        Ok(())
    }

    /// Runs it, and returns the message that says what it did.
    fn statement(&mut self, index: usize, prepared: &Prepared) -> Result<String> {
        let started = Instant::now();
        let rollback;
        let mut effective = prepared;
        // As in PostgreSQL, this is all that a failed transaction can come to.
        if matches!(prepared.statement, Statement::Commit) && self.client.status() == Status::Failed
        {
            rollback = Prepared::all("ROLLBACK")?;
            effective = &rollback[0];
        }
        let outcome = self.client.run(effective, &[], false)?;
        self.client.sync()?;
        let tag = match &effective.statement {
            Statement::Write(_) => tag(&effective.statement, outcome.count),
            _ if outcome.rows.is_some() => format!("SELECT {}", outcome.count),
            other => tag(other, outcome.count),
        };
        let mut about = json!({
            "index": index,
            "text": String::from_iter(prepared.shown_text().chars().take(MAX_TEXT_CHARS)),
            "tag": tag,
            "seconds": started.elapsed().as_secs_f64(),
            "warnings": outcome.warnings,
            "transaction": transaction(self.client.status()),
            "download": null,
        });
        let mut result = String::from("null");
        if let Some(rows) = &outcome.rows {
            let fields = shown::fields(&self.seat, &outcome, rows, MAX_ROWS)?;
            result = format!("{{{fields},\"epoch\":{}}}", outcome.epoch);
            about["download"] = self.keep(outcome).into();
        }
        let about = about.to_string();
        let about = about.strip_suffix('}').expect("it is an object");
        Ok(format!("{{\"id\":{},\"statement\":{about},\"result\":{result}}}}}", self.id))
    }

    /// Returns the route by which it can be downloaded.
    fn keep(&self, outcome: Outcome) -> String {
        let download = self.seat.context.downloads.keep(self.seat.login.user, outcome);
        let route = download.route();
        let mut downloads = self.downloads.lock();
        if downloads.len() == MAX_DOWNLOADS {
            downloads.remove(0);
        }
        downloads.push(download);
        route
    }
}
