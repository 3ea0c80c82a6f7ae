//! Tells readers and the log how a connection's tables are doing.

use std::sync::atomic::Ordering;

use bytesize::ByteSize;
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_ingest::postgres::Standing;

use crate::condition::Condition;
use crate::databases::{Database, Replication, database_settings, tables_of};
use crate::interrupt::to_the_end;
use crate::shared::Shared;
use crate::sources::reading::delay;

/// Shows each table's standing after a read that went well.
pub(super) fn report(shared: &Shared, replication: &Replication) -> Result<()> {
    let counters = &shared.environment.counters;
    for (id, (entry, feed)) in &replication.members {
        let shown = feed.tally.trouble().map(|(condition, _)| condition);
        let standing = replication.replica.standing(*id).expect("it is a member");
        let condition = match &standing {
            Standing::Loading => Some(Condition::Building),
            Standing::Live => None,
            Standing::Stopped(_) => Some(Condition::Stopped),
        };
        if shown == condition {
            continue;
        }
        // Whoever sees the new status must also see the rows that go with it.
        shared.settle(&to_the_end)?;
        let title = entry.title();
        let mut stopped = None;
        let mut delay = None;
        match standing {
            Standing::Loading => delay = Some(loading()),
            Standing::Live if shown == Some(Condition::Building) => {
                counters.inform(format_args!("{title} has its snapshot"))
            }
            Standing::Live => counters.inform(format_args!("{title} is being read again")),
            Standing::Stopped(cause) => {
                let cause = stopped.insert(feed.tally.worded(cause));
                counters.alert(format_args!("{title} has stopped: {cause}"));
            }
        }
        let mut figures = feed.tally.figures.lock();
        figures.stopped = stopped;
        figures.delay = delay;
    }
    Ok(())
}

/// Why a table that waits for its snapshot may be out of date.
pub(crate) fn loading() -> (Condition, Error) {
    (Condition::Building, Code::WrongState.error("its snapshot is being read"))
}

/// Shows how much of its log the database keeps for the slot, and warns each time that this doubles.
pub(super) fn report_slot(shared: &Shared, database: &Database, replication: &Replication) {
    let Replication { replica, members, connection, .. } = replication;
    for (_, feed) in members.values() {
        feed.tally.figures.lock().slot_bytes = replica.held_bytes;
    }
    let Some(held) = replica.held_bytes else { return };
    let multiple = held / replica.settings().warning_bytes.max(1);
    let warnings = multiple.checked_ilog2().map_or(0, |doublings| doublings + 1);
    if warnings > database.warnings.swap(warnings, Ordering::Relaxed) {
        shared.warn(format!(
            "{}: PostgreSQL keeps {} of its log for the slot {}\nhint: mend a table that has stopped \
             or paused, or end a long transaction there; max_slot_wal_keep_size bounds it",
            connection.title(),
            ByteSize(held),
            replica.slot_name()
        ));
    }
}

pub(super) fn report_delay(shared: &Shared, id: RelationId, condition: Condition, cause: &Error) {
    let snapshot = shared.published.latest();
    for table in tables_of(&snapshot.catalog, id) {
        if let Some(feed) = snapshot.feed(table) {
            delay(shared, table, feed, condition, cause);
        }
    }
}

/// Returns the error with no secrets. Under `serve` the connection is tried again, whatever its cause.
pub(super) fn report_failure(shared: &Shared, id: RelationId, error: Error) -> Error {
    let snapshot = shared.published.latest();
    let secrets = database_settings(&snapshot.catalog, id).map(|(_, secrets)| secrets);
    let error = secrets.unwrap_or_default().hide(error);
    if snapshot.is_serving && shared.check_running().is_ok() {
        let is_refused = shared.published.folder.refusal().is_some() || error.is(Code::OutOfMemory);
        let condition = if is_refused { Condition::Paused } else { Condition::Retrying };
        report_delay(shared, id, condition, &error);
    }
    error
}
