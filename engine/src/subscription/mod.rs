//! A query's changes as a stream for a program.
//!
//! Equal subscriptions share one [`LiveQuery`], and each [`Event`] of it. A query that only filters
//! one relation is worked out by its subscribers, and any other by a [`Runner`].

mod event;
mod history;
mod query;
mod queue;
mod runner;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use viewmill_change::{ChangeBatch, Code, Epoch, Result, RowSet, Showing, types};
use viewmill_spill::Memory;

pub use event::Event;
pub(crate) use history::{Entry, History, RESUME_TIME, too_old};
pub(crate) use query::{Input, Key, LiveQuery, Screen};
pub(crate) use queue::Queue;
pub(crate) use runner::{Advance, Job, Runner, Step};

use crate::interrupt::{PATIENCE, Watch};

/// One epoch's changes to a relation. No row is there twice, and the retractions come first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Changes {
    /// The epoch at which the changes took effect.
    pub epoch: Epoch,
    /// The rows that changed.
    pub rows: RecordBatch,
    /// How many times each row was added. A negative number retracts it.
    pub diffs: Vec<i64>,
}

/// The engine's end of a subscription. Its first event says where it starts.
pub(crate) type Subscriber = Arc<Queue<Arc<Event>>>;

/// Returns once every epoch so far is on disk.
pub(crate) type Saved = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// A relation's current rows, and then the changes of each epoch that has any.
pub struct Subscription {
    queue: Subscriber,
    stored_schema: SchemaRef,
    /// The columns as a program is given them.
    schema: SchemaRef,
    /// The first event, until it is taken.
    opening: Option<Arc<Event>>,
    /// That event has all the changes up to this epoch.
    start: Epoch,
    has_started: bool,
    /// The sum of the changes that are held back while something that it reads has an error.
    held: Option<RowSet>,
    saved: Saved,
    memory: Memory,
}

impl Subscription {
    /// One that has yet to be given to the coordinator, and then to be opened.
    pub(crate) fn new(schema: SchemaRef, saved: Saved, memory: &Memory) -> (Subscriber, Self) {
        let queue = Queue::new(memory);
        let subscription = Self {
            queue: queue.clone(),
            schema: Showing::Plainly.schema(&schema),
            stored_schema: schema,
            opening: None,
            start: 0,
            has_started: false,
            held: None,
            saved,
            memory: memory.clone(),
        };
        (queue, subscription)
    }

    /// Waits for the first event, so that a subscription which cannot start fails at once.
    pub(crate) fn open(&mut self, watch: Watch) -> Result<()> {
        loop {
            if let Some(event) = self.queue.pop(Some(Instant::now() + PATIENCE))? {
                event.batches()?;
                self.open_with(event);
                return Ok(());
            } else if self.queue.is_over() {
                return Err(Code::Stopping.error("the engine has closed"));
            }
            watch()?;
        }
    }

    /// Starts with this event, and passes over the changes up to its epoch.
    pub(crate) fn open_with(&mut self, event: Arc<Event>) {
        self.start = event.epoch;
        self.opening = Some(event);
    }

    /// The columns of every [`Changes`].
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns of every [`Event`].
    #[doc(hidden)]
    pub fn stored_schema(&self) -> &SchemaRef {
        &self.stored_schema
    }

    /// Has `wake` called whenever there may be a further event, or an end.
    #[doc(hidden)]
    pub fn on_arrival(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.queue.waker.get_or_init(|| Box::new(wake));
    }

    /// Waits for the next changes. None means that the engine has closed; an error, that the
    /// relation was dropped or this subscriber was too slow.
    pub fn recv(&mut self) -> Result<Option<Changes>> {
        self.changes_until(None)
    }

    /// As [`Self::recv`], but None also if nothing comes within `timeout`, which may be zero.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Changes>> {
        self.changes_until(Instant::now().checked_add(timeout))
    }

    /// As [`Self::recv_timeout`], with the changes as other subscribers share them. Only the first
    /// event may have none.
    #[doc(hidden)]
    pub fn recv_event(&mut self, timeout: Duration) -> Result<Option<Arc<Event>>> {
        self.event_until(Instant::now().checked_add(timeout))
    }

    fn changes_until(&mut self, deadline: Option<Instant>) -> Result<Option<Changes>> {
        let Some(event) = self.event_until(deadline)? else { return Ok(None) };
        let mut changes = event.batches()?.to_vec();
        changes.push(ChangeBatch::inserts(&RecordBatch::new_empty(self.stored_schema.clone())));
        let all = ChangeBatch::concat(&changes)?;
        Ok(Some(Changes {
            epoch: event.epoch,
            rows: Showing::Plainly.batch(&all.rows(&self.stored_schema)?)?,
            diffs: all.diffs().to_vec(),
        }))
    }

    fn event_until(&mut self, deadline: Option<Instant>) -> Result<Option<Arc<Event>>> {
        let event = match self.next_changes(deadline) {
            Ok(Some(event)) => event,
            Ok(None) => return Ok(None),
            // What came after an epoch that could not be worked out would follow a gap.
            Err(error) => {
                self.queue.abort(Err(error.clone()));
                return Err(error);
            }
        };
        (self.saved)()?;
        self.queue.check_not_aborted()?;
        Ok(Some(event))
    }

    fn next_changes(&mut self, deadline: Option<Instant>) -> Result<Option<Arc<Event>>> {
        loop {
            let mut event = match self.opening.take() {
                Some(opening) => opening,
                None => match self.queue.pop(deadline)? {
                    Some(event) if event.epoch <= self.start => continue,
                    Some(event) => event,
                    None => return Ok(None),
                },
            };
            if !event.is_whole {
                self.hold(&event)?;
                continue;
            } else if let Some(mut held) = self.held.take() {
                let changes = [&held.take(), event.batches()?].concat();
                event = Event::new(event.epoch, true, &self.memory, move || Ok(changes));
            }
            if !std::mem::replace(&mut self.has_started, true) || !event.batches()?.is_empty() {
                return Ok(Some(event));
            }
        }
    }

    fn hold(&mut self, event: &Event) -> Result<()> {
        let held = match &mut self.held {
            Some(held) => held,
            none => none.insert(RowSet::new(&types::of(&self.stored_schema))?),
        };
        event.batches()?.iter().for_each(|batch| held.add(batch));
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.queue.abort(Ok(()));
    }
}
