//! Reads the sources into epochs. Each decodes on its own thread, while the workers run its last
//! epoch. A query that must see a source's end reads it there itself, taking turns with that thread.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::FairMutex;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Error, RelationId, Result};
use viewmill_ingest::{Origin, Pace, Source, Taken};

use crate::Interrupt;
use crate::catalog::{Entry, Intake, StoredTable};
use crate::engine::Shared;
use crate::epochs::State;
use crate::journal::Record;
use crate::reads::Running;
use crate::stats::{Reporter, Tally};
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

/// The longest rest before a source that could not be reached is tried again.
const MAX_RETRY_REST: Duration = Duration::from_secs(4);
/// The longest that one epoch waits for sinks that are behind.
const MAX_SINK_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Feed {
    pub source: FairMutex<Box<dyn Source>>,
    pub tally: Tally,
    /// The thread that follows it.
    pub follower: Arc<OnceLock<Thread>>,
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
        let state = self.state.lock();
        let (feeds, lakes, is_serving) =
            (state.feeds(), state.catalog.lakes.clone(), state.is_serving);
        drop(state);
        let running = Running::new(interrupt.clone(), timeout, true);
        for id in lakes {
            // Under `serve` its status says why, and so does a warning to those who read its views.
            self.sync_lake(id, None, None, &|| running.check())
                .or_else(|error| if is_serving { running.check() } else { Err(error) })?;
        }
        self.read_to_ends(&feeds, interrupt, timeout)
    }

    pub fn read_to_ends(
        &self,
        feeds: &[(RelationId, Arc<Feed>)],
        interrupt: &Interrupt,
        timeout: Option<Duration>,
    ) -> Result<()> {
        if feeds.is_empty() {
            return Ok(());
        }
        let is_serving = self.state.lock().is_serving;
        // No view can be added between choosing the columns to decode and the last record.
        let _writers = (!is_serving).then(|| self.writers.lock());
        let pace = if is_serving { Pace::Waited } else { Pace::Final };
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get()).min(feeds.len());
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
        outcome
            .and(state.settle())
            .and_then(|()| if is_serving { Ok(()) } else { state.check_sinks() })
    }

    fn read_to_end(
        &self,
        id: RelationId,
        feed: &Feed,
        pace: Pace,
        running: &Running,
    ) -> Result<()> {
        let (mut source, mut turns) = (feed.source.lock(), 0);
        loop {
            running.check().and_then(|()| self.check_memory())?;
            match self.turn(id, feed, &mut source, pace, turns) {
                Ok(Some(true)) => turns += 1,
                Err(error) if pace == Pace::Final => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// Reads one epoch, after `turns` others in a row, and says whether there is more. None means
    /// that there was nothing. An error stops the table, unless it is to be tried again.
    fn turn(
        &self,
        id: RelationId,
        feed: &Feed,
        source: &mut Box<dyn Source>,
        pace: Pace,
        turns: u32,
    ) -> Result<Option<bool>> {
        let state = self.state.lock();
        let (Some(used), watches) = (state.used_columns(id), state.watches(id)) else {
            return Ok(None);
        };
        let partitions =
            state.catalog.entries[&id].table().and_then(|table| table.rows.partitions());
        *feed.tally.fence.lock() = partitions.map(|partitions| partitions.scheme.clone());
        drop(state);
        feed.tally.figures.lock().has_been_read = true;
        let deadline = Instant::now() + MAX_SINK_WAIT;
        watches.iter().for_each(|watch| watch.wait_until(deadline));
        let grown = BATCH_ROWS.saturating_mul(2usize.saturating_pow(turns)).min(MAX_ADAPTIVE_ROWS);
        let limit = self.epoch_rows.unwrap_or(if self.has_clients() { BATCH_ROWS } else { grown });
        let outcome = Error::catch(|| {
            if turns == 0 {
                source.look(pace, &feed.tally.reporter())?;
            }
            self.read_epoch(id, feed, source, &used, limit)
        });
        let Err(error) = outcome.clone().map_err(|error| feed.tally.hide(error)) else {
            feed.tally.figures.lock().delay = None;
            return outcome;
        };
        let mut state = self.state.lock();
        state.settle()?;
        let title = state.catalog.get(id)?.title();
        if state.is_serving && error.is(Code::Unreachable) {
            if feed.tally.figures.lock().delay.replace(("retrying", error.clone())).is_none() {
                self.counters.warn(format!("{title} is retrying: {error}"));
            }
        } else {
            state.catalog.table_mut(id)?.stopped = Some(error.clone());
            if state.is_serving {
                self.counters.warn(format!("{title} has stopped: {error}"));
            }
        }
        Err(error)
    }

    fn read_epoch(
        &self,
        id: RelationId,
        feed: &Feed,
        source: &mut Box<dyn Source>,
        used: &[bool],
        limit: usize,
    ) -> Result<Option<bool>> {
        let (mut records, mut intake, mut rows, mut bytes) =
            (Vec::<(Origin, ChangeBatch)>::new(), Intake::default(), 0, 0);
        loop {
            let stored = |keys: &[arrow::array::ArrayRef]| {
                let mut state = self.state.lock();
                let table = &state.catalog.table_mut(id)?.rows;
                let waiting = records.iter().map(|(_, batch)| batch.clone());
                Ok(table
                    .scan(&Vec::from_iter(0..table.width()), Some(keys))?
                    .into_iter()
                    .chain(waiting)
                    .collect())
            };
            let taken = source.read(used, limit - rows, &Reporter(&feed.tally, &stored));
            let later = Intake {
                marks: source.marks()?,
                rejected: std::mem::take(&mut feed.tally.figures.lock().rejected),
                ..Intake::default()
            };
            if let Ok(Some(Taken::Replacement(origin, new))) = taken {
                let mut state = self.state.lock();
                state.take_in(id, records, intake)?;
                if let Err(error) = state.replace_origin(id, origin, new, later) {
                    // The source has moved on, and the table has not.
                    *source = state
                        .recipe(
                            id,
                            state.catalog.get(id)?.connector().cloned().unwrap_or_default(),
                        )?
                        .successor(feed)?;
                    return Err(error);
                }
                return Ok(Some(true));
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
                    let old = self.state.lock().catalog.table_mut(id)?.rows.batches()?;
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
            return self.state.lock().take_in(id, records, intake).and(outcome);
        }
    }

    /// Under `serve`, starts a thread for each source that has none. One that keeps no rows waits
    /// for its first view or sink.
    pub fn follow_sources(self: &Arc<Self>) -> Result<()> {
        self.follow_lakes()?;
        let state = self.state.lock();
        for (id, feed) in state
            .feeds()
            .into_iter()
            .filter(|(_, feed)| state.is_serving && feed.follower.get().is_none())
        {
            if state.catalog.entries[&id].table().is_some_and(|table| table.rows.retains())
                || state.catalog.dependants(id).next().is_some()
            {
                let (shared, weak) = (Arc::downgrade(self), Arc::downgrade(&feed));
                let thread = std::thread::Builder::new()
                    .name("source".into())
                    .spawn(move || follow(&shared, id, &weak))?;
                feed.follower.get_or_init(|| thread.thread().clone());
            }
        }
        Ok(())
    }
}

fn follow(shared: &Weak<Shared>, id: RelationId, feed: &Weak<Feed>) {
    let (mut turns, mut rest) = (0, MIN_REST);
    while let (Some(shared), Some(feed)) = (shared.upgrade(), feed.upgrade())
        && !shared.is_stopping.load(Ordering::Relaxed)
    {
        let pause = shared.check_memory().err();
        if let Some(cause) = &pause {
            feed.tally.figures.lock().delay = Some(("paused", cause.clone()));
        }
        let mut source = feed.source.lock();
        let started = Instant::now();
        let outcome =
            pause.map_or_else(|| shared.turn(id, &feed, &mut source, Pace::Following, turns), Err);
        let spacing = match &outcome {
            Err(error) if error.is(Code::Unreachable) => MAX_RETRY_REST,
            _ => (started.elapsed() * REST_SPACING).clamp(MAX_REST, 5 * MAX_REST),
        };
        drop(source);
        if outcome == Ok(Some(true)) {
            turns += 1;
            continue;
        }
        let mut state = shared.state.lock();
        let is_read = state.settle().is_ok() && outcome.is_ok() && state.used_columns(id).is_some();
        drop(state);
        feed.tally.figures.lock().has_caught_up |= is_read;
        rest = if outcome == Ok(Some(false)) || turns > 0 {
            MIN_REST
        } else {
            (rest * 2).max(if outcome.is_err() { MAX_REST } else { MIN_REST }).min(spacing)
        };
        turns = 0;
        drop((shared, feed));
        std::thread::park_timeout(rest);
    }
}

impl State {
    pub fn feeds(&self) -> Vec<(RelationId, Arc<Feed>)> {
        self.catalog
            .entries
            .iter()
            .filter_map(|(id, entry)| Some((*id, entry.table()?.feed.clone()?)))
            .collect()
    }

    /// Gives a table `records`, and with them notes how far its source has got.
    fn take_in(
        &mut self,
        id: RelationId,
        mut records: Vec<(Origin, ChangeBatch)>,
        mut intake: Intake,
    ) -> Result<()> {
        records.retain(|(_, batch)| !batch.is_empty());
        if records.is_empty() && intake.marks.is_empty() && intake.rejected.count == 0 {
            return Ok(());
        }
        intake.absorb(self.catalog.table_mut(id)?.origins_of(&records)?);
        self.journal.note(Record::Intake(id, intake.clone()));
        if records.is_empty() {
            self.flush()
        } else {
            self.commit([(id, records.into_iter().map(|(_, batch)| batch).collect())].into())
        }?;
        self.catalog.table_mut(id)?.intake.absorb(intake);
        self.journal.wake_keeper();
        Ok(())
    }

    /// For each column of a table, whether anything will look at it. None if it is not to be read.
    fn used_columns(&self, id: RelationId) -> Option<Vec<bool>> {
        let entry = self.catalog.get(id).ok()?;
        let table = entry.table().filter(|table| table.stopped.is_none())?;
        // A client may add a view at any moment.
        let keeps_all = self.is_serving
            || table.rows.retains()
            || self.outlets.iter().any(|outlet| outlet.relation == id);
        let mut used = vec![keeps_all; entry.columns.len()];
        let views =
            self.catalog.entries.values().filter_map(Entry::materialized).filter(|_| !keeps_all);
        views
            .flat_map(|view| used_columns(&view.kept.plan, id))
            .for_each(|column| used[column] = true);
        Some(used)
    }
}
