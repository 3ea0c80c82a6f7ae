//! Reads the sources into epochs. Each decodes on its own thread, while the workers run its last
//! epoch. A query that must see a source's end reads it there itself, taking turns with that thread.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::FairMutex;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Envelope, Error, RelationId, Result};
use viewmill_ingest::{Origin, Pace, Source, Taken};

use crate::Interrupt;
use crate::catalog::{Entry, StoredTable};
use crate::engine::Shared;
use crate::epochs::State;
use crate::reads::Running;
use crate::stats::Tally;
use crate::views::used_columns;

/// By default an epoch doubles with the backlog, from one batch to this.
const MAX_ADAPTIVE_ROWS: usize = 16 * BATCH_ROWS;
/// An epoch ends once it holds this much, however few its records.
const MAX_EPOCH_BYTES: usize = 256 << 20;
/// A source with nothing new is asked again after a rest that doubles between these.
const MIN_REST: Duration = Duration::from_millis(2);
const MAX_REST: Duration = Duration::from_millis(200);
/// The rest may also be this multiple of the time that asking takes, as in a folder of many files.
const REST_SPACING: u32 = 200;

pub(crate) struct Feed {
    pub source: FairMutex<Box<dyn Source>>,
    pub connector: &'static str,
    pub tally: Tally,
    /// The thread that follows it.
    pub follower: OnceLock<Thread>,
}

impl StoredTable {
    /// Why its source is not being read, with a word for that.
    pub fn trouble(&self) -> Option<(&'static str, Error)> {
        let stopped = self.stopped.clone().map(|cause| ("stopped", cause));
        stopped.or_else(|| self.feed.as_ref()?.tally.figures.lock().delay.clone())
    }
}

impl Shared {
    /// Returns once every source has been read to where it ends now.
    pub fn catch_up(&self, interrupt: &Interrupt, timeout: Option<Duration>) -> Result<()> {
        let (feeds, is_serving) = {
            let state = self.state.lock();
            (state.feeds(), state.is_serving)
        };
        if feeds.is_empty() {
            return Ok(());
        }
        // No view can be added between choosing the columns to decode and the last record.
        let _writers = (!is_serving).then(|| self.writers.lock());
        let pace = if is_serving { Pace::Waited } else { Pace::Final };
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get()).min(feeds.len());
        let share = |first: usize| {
            let running = Running::new(interrupt.clone(), timeout, true);
            let mut own = feeds.iter().skip(first).step_by(threads);
            own.try_for_each(|(id, feed)| self.read_to_end(*id, feed, pace, &running))
        };
        let outcome = std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|first| scope.spawn(move || share(first))).collect();
            let lost = |_| Err(Code::Internal.error("a source's thread was lost"));
            others
                .into_iter()
                .fold(share(0), |outcome, other| outcome.and(other.join().unwrap_or_else(lost)))
        });
        let mut state = self.state.lock();
        outcome.and(state.settle()).and_then(|()| if is_serving { Ok(()) } else { state.check_sinks() })
    }

    fn read_to_end(&self, id: RelationId, feed: &Feed, pace: Pace, running: &Running) -> Result<()> {
        let (mut source, mut turns) = (feed.source.lock(), 0);
        loop {
            running.check().and_then(|()| self.check_memory())?;
            match self.turn(id, feed, source.as_mut(), pace, turns) {
                Ok(Some(true)) => turns += 1,
                Err(error) if pace == Pace::Final => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// Reads one epoch, after `turns` others in a row, and says whether there is more. None means
    /// that there was nothing. An error stops the table.
    fn turn(&self, id: RelationId, feed: &Feed, source: &mut dyn Source, pace: Pace, turns: u32) -> Result<Option<bool>> {
        let Some(used) = self.state.lock().used_columns(id) else {
            return Ok(None);
        };
        let grown = BATCH_ROWS.saturating_mul(2usize.saturating_pow(turns)).min(MAX_ADAPTIVE_ROWS);
        let limit = self.epoch_rows.unwrap_or(if self.has_clients() { BATCH_ROWS } else { grown });
        let outcome = Error::catch(|| {
            if turns == 0 {
                source.look(pace, &feed.tally)?;
            }
            self.read_epoch(id, feed, source, &used, limit)
        });
        if let Err(error) = &outcome {
            let mut state = self.state.lock();
            state.settle()?;
            state.catalog.table_mut(id)?.stopped = Some(error.clone());
            if state.is_serving {
                self.counters.warn(format!("{} has stopped: {error}", state.catalog.get(id)?.title()));
            }
        }
        outcome
    }

    fn read_epoch(&self, id: RelationId, feed: &Feed, source: &mut dyn Source, used: &[bool], limit: usize) -> Result<Option<bool>> {
        let (mut records, mut rows, mut bytes, mut replacement) = (Vec::new(), 0, 0, None);
        let outcome = loop {
            match source.read(used, limit - rows, &feed.tally) {
                Ok(Some(Taken::Records(origin, batch))) => {
                    (rows, bytes) = (rows + batch.len(), bytes + batch.bytes());
                    records.push((origin, batch));
                }
                Ok(Some(Taken::Replacement(origin, rows))) => replacement = Some((origin, rows)),
                end => break end.map(|_| (!records.is_empty()).then_some(false)),
            }
            // Bad records take time too.
            if rows >= limit || bytes >= MAX_EPOCH_BYTES || replacement.is_some() || records.last().is_some_and(|(_, batch)| batch.is_empty()) {
                break Ok(Some(true));
            }
        };
        if rows > 0 {
            self.state.lock().take_in(id, records)?;
        }
        if let Some((origin, rows)) = replacement {
            self.state.lock().replace_origin(id, origin, rows)?;
        }
        outcome
    }

    /// Under `serve`, starts a thread for each source that has none. One that keeps no rows waits
    /// for its first view or sink.
    pub fn follow_sources(self: &Arc<Self>) -> Result<()> {
        let state = self.state.lock();
        for (id, feed) in state.feeds().into_iter().filter(|(_, feed)| state.is_serving && feed.follower.get().is_none()) {
            if state.catalog.entries[&id].table().is_some_and(|table| table.rows.retains()) || state.catalog.dependants(id).next().is_some() {
                let (shared, weak) = (Arc::downgrade(self), Arc::downgrade(&feed));
                let thread = std::thread::Builder::new().name("source".into()).spawn(move || follow(&shared, id, &weak))?;
                feed.follower.get_or_init(|| thread.thread().clone());
            }
        }
        Ok(())
    }
}

fn follow(shared: &Weak<Shared>, id: RelationId, feed: &Weak<Feed>) {
    let (mut turns, mut rest) = (0, MIN_REST);
    while let (Some(shared), Some(feed)) = (shared.upgrade(), feed.upgrade()) && !shared.is_stopping.load(Ordering::Relaxed) {
        let pause = shared.check_memory().err();
        feed.tally.figures.lock().delay = pause.clone().map(|cause| ("paused", cause));
        let mut source = feed.source.lock();
        let started = Instant::now();
        let outcome = pause.map_or_else(|| shared.turn(id, &feed, source.as_mut(), Pace::Following, turns), Err);
        let spacing = (started.elapsed() * REST_SPACING).clamp(MAX_REST, 10 * MAX_REST);
        drop(source);
        if outcome == Ok(Some(true)) {
            turns += 1;
            continue;
        }
        let mut state = shared.state.lock();
        let is_read = state.settle().is_ok() && outcome.is_ok() && state.used_columns(id).is_some();
        drop(state);
        feed.tally.figures.lock().has_caught_up |= is_read;
        rest = if outcome == Ok(Some(false)) || turns > 0 { MIN_REST } else { (rest * 2).min(spacing) };
        turns = 0;
        drop((shared, feed));
        std::thread::park_timeout(rest);
    }
}

impl State {
    pub fn feeds(&self) -> Vec<(RelationId, Arc<Feed>)> {
        self.catalog.entries.iter().filter_map(|(id, entry)| Some((*id, entry.table()?.feed.clone()?))).collect()
    }

    fn take_in(&mut self, id: RelationId, records: Vec<(Origin, ChangeBatch)>) -> Result<()> {
        let table = self.catalog.table_mut(id)?;
        for (origin, batch) in records.iter().filter(|_| table.rows.envelope() == Envelope::Append && table.rows.retains()) {
            match table.origins.last_mut() {
                Some((last, rows)) if last == origin => *rows += batch.len(),
                _ => table.origins.push((*origin, batch.len())),
            }
        }
        self.commit(vec![(id, records.into_iter().map(|(_, batch)| batch).collect())])
    }

    /// For each column of a table, whether anything will look at it. None if it is not to be read.
    fn used_columns(&self, id: RelationId) -> Option<Vec<bool>> {
        let entry = self.catalog.get(id).ok()?;
        let table = entry.table().filter(|table| table.stopped.is_none())?;
        // A client may add a view at any moment.
        let keeps_all = self.is_serving || table.rows.retains() || self.outlets.iter().any(|outlet| outlet.relation == id);
        let mut used = vec![keeps_all; entry.columns.len()];
        let views = self.catalog.entries.values().filter_map(Entry::materialized).filter(|_| !keeps_all);
        views
            .flat_map(|view| used_columns(&view.kept.plan, id))
            .for_each(|column| used[column] = true);
        Some(used)
    }
}
