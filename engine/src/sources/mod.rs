//! Reads the sources into epochs. Each decodes on its own thread, while the coordinator runs its last
//! epoch. A query that must see a source's end reads it there itself, taking turns with that thread.

mod database;
mod group;
mod lakes;
mod position;
mod reading;
mod reload;
mod widening;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use viewmill_change::{Code, RelationId, Result};
use viewmill_ingest::Pace;

pub(crate) use database::{Reading, loading};
pub(crate) use group::Group;
pub(crate) use lakes::{sync_lake, watched};
pub(crate) use position::recipe;
pub(crate) use reload::reload;

use crate::condition::Condition;
use crate::feed::Feed;
use crate::interrupt::Deadline;
use crate::shared::Shared;
use crate::snapshot::Snapshot;

/// A source with nothing new is asked again after a rest that doubles between these.
const MIN_REST: Duration = Duration::from_millis(2);
const MAX_REST: Duration = Duration::from_millis(200);
/// The rest may also be this multiple of the time that asking takes, as in a folder of many files.
const REST_SPACING: u32 = 200;

/// The longest rest before a source that could not be reached is tried again.
const MAX_RETRY_REST: Duration = Duration::from_secs(4);

/// Returns once every source that `snapshot` names has been read to where it ends now.
pub(crate) fn catch_up(shared: &Shared, snapshot: &Snapshot, deadline: &Deadline) -> Result<()> {
    if shared.environment.options.is_safe_mode {
        return Ok(());
    }
    for &id in snapshot.catalog.lakes.iter().filter(|id| snapshot.catalog.is_named(**id)) {
        // Under `serve` its status says why, and so does a warning to those who read its views.
        sync_lake(shared, id, None, None, &|| deadline.check())
            .or_else(|error| if snapshot.is_serving { deadline.check() } else { Err(error) })?;
    }
    read_to_ends(shared, &snapshot.feeds(), deadline)?;
    shared.published.save()
}

pub(crate) fn read_to_ends(
    shared: &Shared,
    feeds: &[(RelationId, Arc<Feed>)],
    deadline: &Deadline,
) -> Result<()> {
    if feeds.is_empty() {
        return Ok(());
    }
    let watch = || deadline.check();
    let snapshot = shared.published.latest();
    // No view can be added between choosing the columns to decode and the last record.
    let pruned = feeds
        .iter()
        .map(|(id, _)| *id)
        .filter(|id| !snapshot.is_serving && snapshot.is_pruned(*id));
    let _turn = shared.turns.take(pruned.collect(), &watch)?;
    let pace = if snapshot.is_serving { Pace::Waited } else { Pace::Final };
    drop(snapshot);
    // The tables of one database are read together, so one stands for them all.
    let mut databases = BTreeSet::new();
    let mut feeds = feeds.to_vec();
    feeds.retain(|(_, feed)| feed.database().is_none_or(|id| databases.insert(id)));
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| cores.get()).min(feeds.len());
    let share = |first: usize| {
        let mut own = feeds.iter().skip(first).step_by(threads);
        own.try_for_each(|(id, feed)| read_to_end(shared, *id, feed, pace, deadline))
    };
    let outcome = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|first| scope.spawn(move || share(first))).collect();
        let lost = |_| Err(Code::Internal.error("a source's thread was lost"));
        others
            .into_iter()
            .fold(share(0), |outcome, other| outcome.and(other.join().unwrap_or_else(lost)))
    });
    outcome.and(shared.settle(&watch))?;
    if pace == Pace::Final {
        let snapshot = shared.published.latest();
        // A copy of a data folder can be queried. Its held sinks are reported at the end.
        for (id, sink) in snapshot.sinks.iter().filter(|(id, _)| !snapshot.held_sinks.contains(*id))
        {
            let title = snapshot.catalog.entries[id].title();
            sink.watch.check().map_err(|error| snapshot.naming(*id, error).at(title))?;
        }
    }
    Ok(())
}

fn read_to_end(
    shared: &Shared,
    id: RelationId,
    feed: &Arc<Feed>,
    pace: Pace,
    deadline: &Deadline,
) -> Result<()> {
    let watch = || deadline.check();
    if let Some(connection) = feed.database() {
        let database = shared.databases.get(connection);
        return match Reading::begin(shared, connection, &database, &watch)?.read_to_end() {
            // The tables' status says why, and so does a warning to those who read them.
            Err(error) if pace == Pace::Waited && !error.is(Code::OutOfMemory) => watch(),
            outcome => outcome.map_err(|error| feed.tally.worded(error)),
        };
    }
    let group = Group::of(&shared.published.latest(), id, feed);
    let mut tables = group.lock(&watch)?;
    for turns in 0.. {
        deadline.check()?;
        shared.check_memory()?;
        match reading::turn(shared, &mut tables, pace, turns, &watch) {
            Ok(Some(true)) => {}
            Err(error) if pace == Pace::Final => return Err(error),
            _ => break,
        }
    }
    Ok(())
}

/// Under `serve`, starts a thread for each source that has none. One that keeps no rows waits for
/// its first view or sink.
pub(crate) fn follow_sources(shared: &Arc<Shared>) -> Result<()> {
    let snapshot = shared.published.latest();
    if !snapshot.is_serving || shared.environment.options.is_safe_mode {
        return Ok(());
    }
    lakes::follow_lakes(shared, &snapshot)?;
    for (id, feed) in snapshot.feeds() {
        let is_wanted =
            snapshot.tables[&id].rows.retains() || snapshot.catalog.dependants(id).next().is_some();
        if let Some(connection) = feed.database() {
            let thread = database::follower(shared, connection)?;
            feed.follower.get_or_init(|| thread).unpark();
        } else if is_wanted && feed.follower.get().is_none() {
            let weak = (Arc::downgrade(shared), Arc::downgrade(&feed));
            std::thread::Builder::new()
                .name("source".into())
                .spawn(move || follow(&weak.0, id, &weak.1))
                .map(|thread| {
                    feed.follower.get_or_init(|| thread.thread().clone());
                })?;
        }
    }
    Ok(())
}

fn follow(shared: &Weak<Shared>, id: RelationId, feed: &Weak<Feed>) {
    let mut turns = 0;
    let mut rest = MIN_REST;
    while let (Some(shared), Some(feed)) = (shared.upgrade(), feed.upgrade()) {
        // Two sessions may have started one each.
        let is_follower =
            feed.follower.get_or_init(std::thread::current).id() == std::thread::current().id();
        let watch = || shared.check_running();
        let group = Group::of(&shared.published.latest(), id, &feed);
        let (Ok(mut tables), Ok(()), true) =
            (group.lock(&watch), shared.check_running().and(shared.published.check()), is_follower)
        else {
            return;
        };
        let started = Instant::now();
        let outcome =
            match shared.published.folder.refusal().or_else(|| shared.check_memory().err()) {
                Some(cause) => {
                    reading::delay(&shared, id, &feed, Condition::Paused, &cause);
                    Err(cause)
                }
                None => reading::turn(&shared, &mut tables, Pace::Following, turns, &watch),
            };
        let spacing = match &outcome {
            Err(error) if error.is(Code::Unreachable) => MAX_RETRY_REST,
            _ => (started.elapsed() * REST_SPACING).clamp(MAX_REST, 5 * MAX_REST),
        };
        drop(tables);
        if outcome == Ok(Some(true)) {
            turns += 1;
            continue;
        }
        let is_first_end = outcome.is_ok()
            && feed.tally.trouble().is_none()
            && !feed.tally.figures.lock().has_caught_up;
        if is_first_end && shared.settle(&|| shared.check_running()).is_ok() {
            feed.tally.figures.lock().has_caught_up = true;
        }
        rest = if outcome == Ok(Some(false)) || turns > 0 {
            MIN_REST
        } else {
            (rest * 2).max(if outcome.is_err() { MAX_REST } else { MIN_REST }).min(spacing)
        };
        turns = 0;
        drop((group, shared, feed));
        std::thread::park_timeout(rest);
    }
}
