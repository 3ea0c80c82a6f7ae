//! Reads one epoch from a source, and hands it to the coordinator.

use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use viewmill_catalog::{Catalog, Entry};
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Error, RelationId, Result};
use viewmill_ingest::{Origin, Pace, Source, Taken};

use crate::commands::{Command, Ingest, Inspection, Replacement};
use crate::condition::Condition;
use crate::feed::{Feed, Intake, Recipe, Reporter};
use crate::interrupt::{Watch, to_the_end};
use crate::shared::Shared;
use crate::snapshot::{Request, Snapshot};

/// By default an epoch doubles with the backlog, from one batch to this.
const MAX_ADAPTIVE_ROWS: usize = 16 * BATCH_ROWS;
/// An epoch ends once it holds this much, however few its records.
const MAX_EPOCH_BYTES: usize = 256 << 20;
/// The longest that one epoch waits for sinks that are behind.
const MAX_SINK_WAIT: Duration = Duration::from_secs(1);

/// What a source for this definition of the table would be made from, to go on where the table is.
/// The caller holds the present source.
pub(crate) fn recipe(
    shared: &Shared,
    id: RelationId,
    entry: &Entry,
    catalog: &Catalog,
    watch: Watch,
) -> Result<Recipe> {
    let marks = shared.coordinator.inspect(watch, |reply| Inspection::Marks(id, reply))?;
    Ok(Recipe::of(entry, catalog, marks))
}

/// For each column of a table, whether anything will look at it.
fn used_columns(snapshot: &Snapshot, id: RelationId, width: usize) -> Vec<bool> {
    let entries = || snapshot.catalog.entries.values();
    let has_sink = || entries().any(|entry| entry.sink().is_some_and(|sink| sink.relation == id));
    if !snapshot.is_pruned(id) || snapshot.subscribed.contains(&id) || has_sink() {
        return vec![true; width];
    }
    let mut used = vec![false; width];
    for column in
        entries().filter_map(|entry| entry.materialized()).flat_map(|view| view.used_columns(id))
    {
        used[column] = true;
    }
    used
}

/// Waits a while for the sinks that the table's changes reach, if they are behind.
fn wait_for_sinks(snapshot: &Snapshot, table: RelationId) {
    let deadline = Instant::now() + MAX_SINK_WAIT;
    for (id, sink) in &snapshot.sinks {
        if snapshot.catalog.upstream([*id]).contains(&table) {
            sink.watch.wait_until(deadline);
        }
    }
}

/// Notes why the source is not read for the moment, and logs that once.
pub(super) fn delay<T>(
    shared: &Shared,
    id: RelationId,
    feed: &Feed,
    condition: Condition,
    cause: Error,
) -> Result<T> {
    let before = feed.tally.figures.lock().delay.replace((condition, cause.clone()));
    if before.is_none_or(|(earlier, _)| earlier != condition) {
        shared.warn(format!(
            "{} is {condition}: {cause}",
            shared.published.latest().catalog.get(id)?.title()
        ));
    }
    Err(cause)
}

/// Reads one epoch, after `turns` others in a row, and says whether there is more. None means that
/// there was nothing. An error stops the table, unless it is to be tried again.
pub(super) fn turn(
    shared: &Shared,
    id: RelationId,
    feed: &Feed,
    source: &mut Box<dyn Source>,
    pace: Pace,
    turns: u32,
) -> Result<Option<bool>> {
    let snapshot = shared.published.latest();
    let is_stopped = feed.tally.figures.lock().stopped.is_some();
    let Some(table) = snapshot.tables.get(&id).filter(|_| !is_stopped) else { return Ok(None) };
    let used = used_columns(&snapshot, id, table.rows.width());
    *feed.tally.fence.lock() = table.rows.partitions().map(|partitions| partitions.scheme.clone());
    feed.tally.figures.lock().has_been_read = true;
    wait_for_sinks(&snapshot, id);
    let title = snapshot.catalog.entries[&id].title();
    let is_serving = snapshot.is_serving;
    drop(snapshot);
    let grown = BATCH_ROWS.saturating_mul(2usize.saturating_pow(turns)).min(MAX_ADAPTIVE_ROWS);
    let limit = shared.environment.options.epoch_rows.unwrap_or(if shared.has_clients() {
        BATCH_ROWS
    } else {
        grown
    });
    let mut is_refused = false;
    let outcome = Error::catch(|| {
        if turns == 0 {
            source.look(pace, &feed.tally.reporter())?;
        }
        match read_epoch(shared, id, feed, source, &used, limit) {
            Ok(outcome) => outcome,
            // The source has moved on, and the table has not.
            Err(error) => {
                is_refused = shared.published.folder.refusal().is_some();
                let catalog = shared.published.latest().catalog.clone();
                *source =
                    recipe(shared, id, catalog.get(id)?, &catalog, &to_the_end)?.successor(feed)?;
                Err(error)
            }
        }
    });
    let error = match outcome {
        Ok(has_more) => {
            if feed.tally.figures.lock().delay.take().is_some() {
                shared.environment.counters.inform(format_args!("{title} is being read again"));
            }
            return Ok(has_more);
        }
        Err(error) => feed.tally.hide(error),
    };
    if is_serving && is_refused {
        return delay(shared, id, feed, Condition::Paused, error);
    } else if is_serving && error.is(Code::Unreachable) {
        return delay(shared, id, feed, Condition::Retrying, error);
    }
    // The records before the one that stops it reach the sinks first.
    let _ = shared.settle(&to_the_end);
    shared.published.latest().catalog.get(id)?;
    feed.tally.figures.lock().stopped = Some(error.clone());
    shared.environment.counters.alert(format_args!("{title} has stopped: {error}"));
    Err(error)
}

/// The outer error is the coordinator's, which has not taken what was read. The inner is the source's own.
fn read_epoch(
    shared: &Shared,
    id: RelationId,
    feed: &Feed,
    source: &mut Box<dyn Source>,
    used: &[bool],
    limit: usize,
) -> Result<Result<Option<bool>>> {
    let mut records = Vec::<(Origin, ChangeBatch)>::new();
    let mut intake = Intake::default();
    let mut rows = 0;
    let mut bytes = 0;
    let present = |keys: Option<&[ArrayRef]>| {
        let request = Request {
            keys: keys.map(Vec::from),
            ..Request::whole(id, Vec::from_iter(0..used.len()))
        };
        shared.read_latest(request, &to_the_end).map(|(_, rows)| rows)
    };
    loop {
        let stored = |keys: &[ArrayRef]| {
            let waiting = records.iter().map(|(_, batch)| batch.clone());
            Ok(present(Some(keys))?.into_iter().chain(waiting).collect())
        };
        let taken = source.read(used, limit - rows, &Reporter(&feed.tally, &stored));
        let later = Intake {
            marks: source.marks()?,
            rejected: std::mem::take(&mut feed.tally.figures.lock().rejected),
            ..Intake::default()
        };
        if let Ok(Some(Taken::Replacement(origin, rows))) = taken {
            send(shared, id, records, intake)?;
            let replacement = Box::new(Replacement { table: id, origin, rows, intake: later });
            shared
                .coordinator
                .call(&to_the_end, |reply| Command::ReplaceFile(replacement, reply))?;
            return Ok(Ok(Some(true)));
        }
        // An empty mark must reach the table, where it removes one.
        intake.marks.extend(later.marks);
        intake.rejected.absorb(later.rejected);
        let outcome = match taken {
            Ok(Some(Taken::Records(origin, batch))) => {
                (rows, bytes) = (rows + batch.len(), bytes + batch.bytes());
                // Bad records take time too.
                let is_full = rows >= limit || bytes >= MAX_EPOCH_BYTES || batch.is_empty();
                records.push((origin, batch));
                if !is_full {
                    continue;
                }
                Ok(Some(true))
            }
            Ok(Some(Taken::Afresh(batch))) => {
                let old = present(None)?;
                records = old
                    .iter()
                    .map(ChangeBatch::negated)
                    .chain([batch])
                    .map(|batch| (0, batch))
                    .collect();
                Ok(Some(true))
            }
            end => end.map(|_| (!records.is_empty()).then_some(false)),
        };
        send(shared, id, records, intake)?;
        return Ok(outcome);
    }
}

/// Gives a table `records`, and with them notes how far its source has got.
fn send(
    shared: &Shared,
    table: RelationId,
    mut records: Vec<(Origin, ChangeBatch)>,
    intake: Intake,
) -> Result<()> {
    records.retain(|(_, batch)| !batch.is_empty());
    if records.is_empty() && intake.marks.is_empty() && intake.rejected.count == 0 {
        return Ok(());
    }
    let ingest = Box::new(Ingest { table, records, intake });
    shared.coordinator.call(&to_the_end, |reply| Command::Ingest(ingest, reply))
}
