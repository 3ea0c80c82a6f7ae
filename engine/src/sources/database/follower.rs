//! The thread that reads a connection's stream under `serve`, and connects again after a failure.

use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::Duration;

use viewmill_change::{Code, RelationId, Result};
use viewmill_postgres::Lsn;

use super::reading::Reading;
use super::status;
use crate::condition::Condition;
use crate::databases::{Database, has_tables};
use crate::shared::Shared;

/// How long it waits for a change before it looks around.
const IDLE_WAIT: Duration = Duration::from_millis(200);
/// After a failure it rests for a time that doubles from `IDLE_WAIT` to this.
const MAX_RETRY_REST: Duration = Duration::from_secs(4);

/// The thread that follows a connection under `serve`. It is started if there is none.
pub(crate) fn follower(shared: &Arc<Shared>, id: RelationId) -> Result<Thread> {
    let database = shared.databases.get(id);
    if let Some(thread) = database.follower.get() {
        return Ok(thread.clone());
    }
    let weak = Arc::downgrade(shared);
    let own = database.clone();
    let thread = std::thread::Builder::new().name("replication".into());
    let thread = thread.spawn(move || follow(&weak, id, &own))?;
    Ok(database.follower.get_or_init(|| thread.thread().clone()).clone())
}

/// Whether the follower has read all that the database had when it began.
enum Start {
    Unknown,
    Behind(Lsn),
    CaughtUp,
}

fn follow(shared: &Weak<Shared>, id: RelationId, database: &Database) {
    // Two sessions may have started one each.
    if database.follower.get_or_init(std::thread::current).id() != std::thread::current().id() {
        return;
    }
    let mut rest = Duration::ZERO;
    let mut start = Start::Unknown;
    while let Some(shared) = shared.upgrade() {
        let is_running = || shared.check_running().and(shared.published.check());
        if is_running().is_err() || shared.published.latest().catalog.get(id).is_err() {
            return;
        }
        let watch = || match has_tables(&shared.published.latest().catalog, id) {
            true => is_running(),
            false => Err(Code::Cancelled.error("the connection has no tables")),
        };
        let Some(held) = database.hold_if_unwanted() else {
            std::thread::park_timeout(IDLE_WAIT);
            continue;
        };
        let mut reading = Reading { shared: &shared, id, database, held, watch: &watch };
        rest = match watch().map(|()| follow_once(&mut reading, &mut start)) {
            Ok(Ok(true)) => Duration::ZERO,
            Ok(Err(_)) => (rest * 2).clamp(IDLE_WAIT, MAX_RETRY_REST),
            _ => IDLE_WAIT,
        };
        drop(reading);
        drop(shared);
        if !rest.is_zero() {
            std::thread::park_timeout(rest);
        }
    }
}

/// Says whether the stream is being read.
fn follow_once(reading: &mut Reading, start: &mut Start) -> Result<bool> {
    let Reading { shared, id, database, watch, .. } = *reading;
    if let Some(cause) = shared.published.folder.refusal().or_else(|| shared.check_memory().err()) {
        status::report_delay(shared, id, Condition::Paused, &cause);
        return reading.attempt(|replication| {
            replication.replica.measure(watch)?;
            status::report_slot(shared, database, replication);
            Ok(false)
        });
    }
    if matches!(start, Start::Unknown) {
        *start = Start::Behind(reading.present_end()?);
    }
    reading.turn(IDLE_WAIT)?;
    let Some(replication) = reading.held.replication.as_ref() else { return Ok(false) };
    let is_stopped = replication.replica.is_stopped();
    if matches!(*start, Start::Behind(end) if reading.has_reached(end)) && !is_stopped {
        shared.settle(watch)?;
        for (_, feed) in replication.members.values() {
            feed.tally.figures.lock().has_caught_up = true;
        }
        *start = Start::CaughtUp;
    }
    Ok(!is_stopped)
}
