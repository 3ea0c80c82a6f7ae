//! Reads one epoch from a source or a group of them, and hands it to the coordinator.

use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Error, RelationId, Result};
use viewmill_ingest::{Member, Origin, Pace, Taken, read_together};

use super::group::{Locked, has_stopped, worded};
use super::position::rewind;
use super::reload::reload;
use super::widening::widen;
use crate::commands::{Command, Ingest, Replacement};
use crate::condition::Condition;
use crate::feed::{Feed, Intake, Reporter};
use crate::interrupt::{Watch, to_the_end};
use crate::shared::Shared;
use crate::snapshot::{Request, Snapshot};

/// By default an epoch doubles with the backlog, from one batch to this.
const MAX_ADAPTIVE_ROWS: usize = 16 * BATCH_ROWS;
/// An epoch ends once it holds this much, however few its records, or this part of the memory limit.
const MAX_EPOCH_BYTES: usize = 256 << 20;
const MAX_EPOCH_PART: u64 = 64;
/// The longest that one epoch waits for sinks that are behind.
const MAX_SINK_WAIT: Duration = Duration::from_secs(1);
/// The rest before a group is asked again for a transaction that is not whole yet.
const TRANSACTION_REST: Duration = Duration::from_millis(1);

/// For each column of a table, whether anything will look at it.
fn used_columns(shared: &Shared, snapshot: &Snapshot, id: RelationId, width: usize) -> Vec<bool> {
    let entries = || snapshot.catalog.entries.values();
    let has_sink = || entries().any(|entry| entry.sink().is_some_and(|sink| sink.relation == id));
    if !snapshot.is_pruned(id) || shared.followed_sources.lock().contains(&id) || has_sink() {
        return vec![true; width];
    }
    let mut used = vec![false; width];
    if let Some(event_time) = snapshot.catalog.entries[&id].event_time() {
        used[event_time.column] = true;
    }
    for column in
        entries().filter_map(|entry| entry.materialized()).flat_map(|view| view.used_columns(id))
    {
        used[column] = true;
    }
    used
}

/// Waits a while for the sinks that the changes of some tables reach, if they are behind.
pub(super) fn wait_for_sinks(snapshot: &Snapshot, is_read: impl Fn(RelationId) -> bool) {
    let deadline = Instant::now() + MAX_SINK_WAIT;
    for (id, sink) in &snapshot.sinks {
        if snapshot.catalog.upstream([*id]).into_iter().any(&is_read) {
            sink.watch.wait_until(deadline);
        }
    }
}

/// Notes why the source is not read for the moment, and logs that once.
pub(super) fn delay(
    shared: &Shared,
    id: RelationId,
    feed: &Feed,
    condition: Condition,
    cause: &Error,
) {
    let before = feed.tally.figures.lock().delay.replace((condition, cause.clone()));
    if before.is_none_or(|(earlier, _)| earlier != condition)
        && let Ok(entry) = shared.published.latest().catalog.get(id)
    {
        shared.warn(format!("{} is {condition}: {cause}", entry.title()));
    }
}

/// Reads one epoch from a group's `tables`, after `turns` others in a row, and says whether there is
/// more. None means that there was nothing. An error stops them all, unless it is to be tried again.
pub(super) fn turn(
    shared: &Shared,
    tables: &mut Vec<Locked>,
    pace: Pace,
    turns: u32,
    watch: Watch,
) -> Result<Option<bool>> {
    let snapshot = shared.published.latest();
    tables.retain(|table| snapshot.tables.contains_key(&table.id));
    if tables.is_empty() || has_stopped(tables) {
        return Ok(None);
    }
    let mut used = Vec::new();
    for Locked { id, feed, .. } in tables.iter() {
        let rows = &snapshot.tables[id].rows;
        used.push(used_columns(shared, &snapshot, *id, rows.width()));
        *feed.tally.fence.lock() = rows.partitions().map(|partitions| partitions.scheme.clone());
        feed.tally.figures.lock().has_been_read = true;
        wait_for_sinks(&snapshot, |table| table == *id);
    }
    let catalog = snapshot.catalog.clone();
    let is_serving = snapshot.is_serving;
    drop(snapshot);
    let limit = max_epoch_rows(shared, turns);
    let mut is_refused = false;
    let outcome = Error::catch(|| {
        for table in tables.iter_mut() {
            rewind(shared, table)?;
            if turns == 0 {
                table.source.look(pace, &table.feed.tally.reporter())?;
            }
        }
        let read = if tables[0].feed.transaction_topic.is_some() {
            read_transactions(shared, tables, &used, limit, watch)
        } else {
            read_epoch(shared, &mut tables[0], &used[0], limit, pace, watch)
        };
        match read {
            Ok(outcome) => outcome,
            // The sources have moved on, and the tables have not.
            Err(error) => {
                is_refused =
                    shared.published.folder.refusal().is_some() || error.is(Code::OutOfMemory);
                for table in tables.iter_mut() {
                    table.feed.tally.figures.lock().is_ahead = true;
                    // If this fails, it is tried again before the source is next read.
                    let _ = rewind(shared, table);
                }
                Err(error)
            }
        }
    });
    let error = match outcome {
        Ok(has_more) => {
            for Locked { id, feed, .. } in tables.iter() {
                if feed.tally.figures.lock().delay.take().is_some() {
                    let title = catalog.entries[id].title();
                    shared.environment.counters.inform(format_args!("{title} is being read again"));
                }
            }
            return Ok(has_more);
        }
        Err(error) => worded(tables, &catalog, error),
    };
    // A reader that has been cancelled is no fault of the sources.
    watch()?;
    if is_serving && (is_refused || error.is(Code::Unreachable)) {
        let condition = if is_refused { Condition::Paused } else { Condition::Retrying };
        for table in tables.iter() {
            delay(shared, table.id, table.feed, condition, &error);
        }
        return Err(error);
    }
    // The records before the one that stops it reach the sinks first.
    let _ = shared.settle(&to_the_end);
    let latest = shared.published.latest();
    if tables.iter().any(|table| !latest.tables.contains_key(&table.id)) {
        // The others go on without the one that was dropped.
        return Ok(Some(true));
    }
    for Locked { id, feed, .. } in tables.iter() {
        feed.tally.figures.lock().stopped = Some(error.clone());
        let title = catalog.entries[id].title();
        shared.environment.counters.alert(format_args!("{title} has stopped: {error}"));
    }
    Err(error)
}

/// The rows that a table of `width` columns has now. Given `keys`, it may leave out the others.
pub(super) fn present(
    shared: &Shared,
    id: RelationId,
    width: usize,
    keys: Option<&[ArrayRef]>,
) -> Result<Vec<ChangeBatch>> {
    let request =
        Request { keys: keys.map(Vec::from), ..Request::whole(id, Vec::from_iter(0..width)) };
    shared.read_latest(request, &to_the_end).map(|(_, rows)| rows)
}

/// The records that empty a table, and then give it `batch`.
fn afresh(
    shared: &Shared,
    id: RelationId,
    width: usize,
    batch: ChangeBatch,
) -> Result<Vec<(Origin, ChangeBatch)>> {
    let old = present(shared, id, width, None)?;
    Ok(old.iter().map(ChangeBatch::negated).chain([batch]).map(|batch| (0, batch)).collect())
}

/// How far the source has got, and what it has skipped, since this was last called.
fn progress(table: &mut Locked) -> Result<Intake> {
    let marks = table.source.marks()?;
    Ok(Intake {
        marks,
        watermark: table.source.watermark(),
        rejected: table.feed.tally.take_rejected(),
        ..Intake::default()
    })
}

/// The outer error is the coordinator's, which has not taken what was read. The inner is the source's own.
fn read_epoch(
    shared: &Shared,
    table: &mut Locked,
    used: &[bool],
    limit: usize,
    pace: Pace,
    watch: Watch,
) -> Result<Result<Option<bool>>> {
    let id = table.id;
    let mut records = Vec::<(Origin, ChangeBatch)>::new();
    let mut intake = Intake::default();
    let mut rows = 0;
    let mut bytes = 0;
    loop {
        let stored = |keys: &[ArrayRef]| {
            let waiting = records.iter().map(|(_, batch)| batch.clone());
            Ok(present(shared, id, used.len(), Some(keys))?.into_iter().chain(waiting).collect())
        };
        let taken = table.source.read(used, limit - rows, &Reporter(&table.feed.tally, &stored));
        if matches!(taken, Ok(Some(Taken::Superseded))) {
            send(shared, vec![Ingest { table: id, records, intake }])?;
            reload(shared, table, watch)?;
            return Ok(Ok(Some(true)));
        }
        if let Ok(Some(Taken::Wider(columns))) = &taken {
            send(shared, vec![Ingest { table: id, records, intake }])?;
            widen(shared, table, columns, watch)?;
            return Ok(table.source.look(pace, &table.feed.tally.reporter()).map(|()| Some(true)));
        }
        let later = progress(table)?;
        if let Ok(Some(Taken::Replacement(origin, rows))) = taken {
            send(shared, vec![Ingest { table: id, records, intake }])?;
            let replacement = Box::new(Replacement { table: id, origin, rows, intake: later });
            shared
                .coordinator
                .call(&to_the_end, |reply| Command::ReplaceFile(replacement, reply))?;
            return Ok(Ok(Some(true)));
        }
        // An empty mark must reach the table, where it removes one.
        intake.marks.extend(later.marks);
        intake.watermark = later.watermark;
        intake.rejected.absorb(later.rejected);
        let outcome = match taken {
            Ok(Some(Taken::Records(origin, batch))) => {
                (rows, bytes) = (rows + batch.len(), bytes + batch.bytes());
                // Bad records take time too.
                let is_full = rows >= limit
                    || bytes + intake.rejected.bytes >= max_epoch_bytes(shared)
                    || batch.is_empty();
                records.push((origin, batch));
                if !is_full {
                    continue;
                }
                Ok(Some(true))
            }
            Ok(Some(Taken::Afresh(batch))) => {
                records = afresh(shared, id, used.len(), batch)?;
                Ok(Some(true))
            }
            end => end.map(|_| (!records.is_empty()).then_some(false)),
        };
        send(shared, vec![Ingest { table: id, records, intake }])?;
        return Ok(outcome);
    }
}

/// The most records in an epoch that follows so many `turns` in a row.
pub(super) fn max_epoch_rows(shared: &Shared, turns: u32) -> usize {
    let grown = BATCH_ROWS.saturating_mul(2usize.saturating_pow(turns)).min(MAX_ADAPTIVE_ROWS);
    let usual = if shared.has_clients() { BATCH_ROWS } else { grown };
    shared.environment.options.epoch_rows.unwrap_or(usual)
}

pub(super) fn max_epoch_bytes(shared: &Shared) -> usize {
    let part = shared.environment.memory.limit().map(|limit| (limit / MAX_EPOCH_PART) as usize);
    part.unwrap_or(usize::MAX).min(MAX_EPOCH_BYTES)
}

/// As [`read_epoch`], for the tables of a transaction group. They take whole transactions together.
fn read_transactions(
    shared: &Shared,
    tables: &mut [Locked],
    used: &[Vec<bool>],
    limit: usize,
    watch: Watch,
) -> Result<Result<Option<bool>>> {
    let (lists, outcome) = match take_transactions(shared, tables, used, limit) {
        Ok(Some(lists)) => (lists, Ok(Some(true))),
        end => (Vec::new(), end.map(|_| None)),
    };
    let is_waiting = !lists.is_empty() && lists.iter().all(Vec::is_empty);
    let mut lists = lists.into_iter();
    let mut ingests = Vec::new();
    let mut superseded = Vec::new();
    for (at, table) in tables.iter_mut().enumerate() {
        let list = lists.next().unwrap_or_default();
        // Its marks stay as they are until it has its new rows.
        if matches!(list[..], [Taken::Superseded]) {
            superseded.push(at);
            continue;
        }
        let mut records = Vec::new();
        for taken in list {
            match taken {
                Taken::Records(origin, batch) => records.push((origin, batch)),
                Taken::Afresh(batch) => records = afresh(shared, table.id, used[at].len(), batch)?,
                Taken::Superseded => superseded.push(at),
                Taken::Replacement(..) | Taken::Wider(_) => {
                    return Err(Code::Internal.error("a topic has no files"));
                }
            }
        }
        ingests.push(Ingest { table: table.id, records, intake: progress(table)? });
    }
    send(shared, ingests)?;
    for at in superseded {
        reload(shared, &mut tables[at], watch)?;
    }
    if is_waiting {
        std::thread::sleep(TRANSACTION_REST);
    }
    Ok(outcome)
}

fn take_transactions(
    shared: &Shared,
    tables: &mut [Locked],
    used: &[Vec<bool>],
    limit: usize,
) -> Result<Option<Vec<Vec<Taken>>>> {
    let mut look_ups = Vec::new();
    for (table, used) in tables.iter().zip(used) {
        let id = table.id;
        let width = used.len();
        look_ups.push(move |keys: &[ArrayRef]| present(shared, id, width, Some(keys)));
    }
    let mut reporters = Vec::new();
    for (table, look_up) in tables.iter().zip(&look_ups) {
        let feed = table.feed;
        reporters.push(Reporter(&feed.tally, look_up));
    }
    let mut members = Vec::new();
    for ((table, used), progress) in tables.iter_mut().zip(used).zip(&reporters) {
        members.push(Member { source: &mut **table.source, used, progress });
    }
    read_together(&mut members, limit)
}

/// Gives tables their records in one epoch, and with them notes how far their sources have got.
fn send(shared: &Shared, mut ingests: Vec<Ingest>) -> Result<()> {
    ingests.retain_mut(|Ingest { records, intake, .. }| {
        records.retain(|(_, batch)| !batch.is_empty());
        !records.is_empty() || !intake.marks.is_empty() || intake.rejected.count > 0
    });
    if ingests.is_empty() {
        return Ok(());
    }
    shared.coordinator.call(&to_the_end, |reply| Command::Ingest(ingests, reply))
}
