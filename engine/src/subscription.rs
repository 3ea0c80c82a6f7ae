//! A relation's changes as a stream for a program. The engine never waits for a subscriber: one
//! that falls too far behind is dropped, and told why.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use parking_lot::Mutex;
use viewmill_catalog::access::UserId;
use viewmill_change::{ChangeBatch, Code, Epoch, Error, RelationId, Result, Showing};
use viewmill_spill::{Memory, consolidate_within, is_large};

/// How much may wait for a subscriber. This bounds its queue, with `EPOCH_BYTES` for each entry.
const MAX_WAITING_BYTES: usize = 256 << 20;
const EPOCH_BYTES: usize = 2048;
/// Less may wait under a small memory limit: one part in so many of it, and in more while it is near.
const WAITING_PART: u64 = 8;
const TIGHT_WAITING_PART: u64 = 128;

/// Large epochs are added up one at a time, however many subscribers have them.
static ADDING_UP: Mutex<()> = Mutex::new(());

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

#[derive(Default)]
struct Link {
    waiting_bytes: AtomicUsize,
    ended: OnceLock<Error>,
}

/// What a user's subscription was allowed on.
pub(crate) struct Clearance {
    pub user: UserId,
    /// The version of the last catalog under which the user had this `standing`.
    pub version: u64,
    pub standing: Vec<String>,
    /// The tables that its policies look in, which must not change after the epoch.
    pub look_ups: Vec<RelationId>,
    pub epoch: Epoch,
}

/// The engine's end.
pub(crate) struct Subscriber {
    queue: Sender<(Epoch, Vec<ChangeBatch>, usize)>,
    /// To free what waits for a subscriber that is dropped.
    backlog: Receiver<(Epoch, Vec<ChangeBatch>, usize)>,
    link: Arc<Link>,
    memory: Memory,
    pub clearance: Option<Clearance>,
}

/// A relation's current rows, and then the changes of each epoch that has any.
pub struct Subscription {
    queue: Receiver<(Epoch, Vec<ChangeBatch>, usize)>,
    link: Arc<Link>,
    stored_schema: SchemaRef,
    /// The columns as a program is given them.
    schema: SchemaRef,
    started: bool,
    saved: Saved,
    memory: Memory,
    pub(crate) screen: Option<Screen>,
}

/// Gives what the subscriber is shown of some changes.
type Screen = Box<dyn Fn(Vec<ChangeBatch>) -> Result<Vec<ChangeBatch>> + Send + Sync>;

/// Returns once every epoch so far is on disk.
type Saved = Arc<dyn Fn() -> Result<()> + Send + Sync>;

impl Subscriber {
    pub fn new(
        schema: SchemaRef,
        saved: Saved,
        clearance: Option<Clearance>,
        memory: &Memory,
    ) -> (Self, Subscription) {
        let ((sender, queue), link) = (unbounded(), Arc::<Link>::default());
        (
            Self {
                queue: sender,
                backlog: queue.clone(),
                link: link.clone(),
                memory: memory.clone(),
                clearance,
            },
            Subscription {
                queue,
                link,
                schema: Showing::Plainly.schema(&schema),
                stored_schema: schema,
                started: false,
                saved,
                memory: memory.clone(),
                screen: None,
            },
        )
    }

    /// Says whether the subscriber is still there.
    pub fn send(&self, epoch: Epoch, changes: Vec<ChangeBatch>) -> bool {
        let most = self.most_waiting(WAITING_PART);
        let bytes = EPOCH_BYTES + changes.iter().map(ChangeBatch::bytes).sum::<usize>();
        // One epoch may be of any size, as the first holds the whole relation.
        let bytes = bytes.min(most / 2);
        if self.link.waiting_bytes.fetch_add(bytes, Ordering::Relaxed) > most {
            self.drop_for_lag(format!("the subscriber fell more than {} MiB behind", most >> 20));
            return false;
        }
        self.is_wanted() && self.queue.send((epoch, changes, bytes)).is_ok()
    }

    fn most_waiting(&self, part: u64) -> usize {
        self.memory
            .limit()
            .map_or(MAX_WAITING_BYTES, |limit| MAX_WAITING_BYTES.min((limit / part) as usize))
    }

    /// It is called while memory is near its limit.
    pub fn end_if_lagging(&self) {
        let waiting = self.link.waiting_bytes.load(Ordering::Relaxed);
        if self.backlog.len() > 1 && waiting > self.most_waiting(TIGHT_WAITING_PART) {
            self.drop_for_lag("the subscriber was behind while memory was near its limit".into());
        }
    }

    fn drop_for_lag(&self, message: String) {
        self.end(Code::Limit.error(message).with_hint("subscribe again"));
        self.backlog.try_iter().for_each(drop);
    }

    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.link) > 1 && self.link.ended.get().is_none()
    }

    /// Gives the reason why nothing more will be sent.
    pub fn end(&self, reason: Error) {
        self.link.ended.get_or_init(|| reason);
    }
}

impl Subscription {
    /// The columns of every [`Changes`].
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns of what [`Self::recv_batches`] gives.
    #[doc(hidden)]
    pub fn stored_schema(&self) -> &SchemaRef {
        &self.stored_schema
    }

    /// Waits for the next changes. None means that the engine has closed; an error, that the
    /// relation was dropped or this subscriber was too slow.
    pub fn recv(&mut self) -> Result<Option<Changes>> {
        self.until(None)
    }

    /// As [`Self::recv`], but None also if nothing comes within `timeout`, which may be zero.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Changes>> {
        self.until(Instant::now().checked_add(timeout))
    }

    /// As [`Self::recv_timeout`], with the epoch's changes in batches, of which there may be none.
    #[doc(hidden)]
    pub fn recv_batches(&mut self, timeout: Duration) -> Result<Option<(Epoch, Vec<ChangeBatch>)>> {
        self.batches_until(Instant::now().checked_add(timeout))
    }

    fn until(&mut self, deadline: Option<Instant>) -> Result<Option<Changes>> {
        let Some((epoch, mut changes)) = self.batches_until(deadline)? else { return Ok(None) };
        changes.push(ChangeBatch::inserts(&RecordBatch::new_empty(self.stored_schema.clone())));
        let all = ChangeBatch::concat(&changes)?;
        Ok(Some(Changes {
            epoch,
            rows: Showing::Plainly.batch(&all.rows(&self.stored_schema)?)?,
            diffs: all.diffs().to_vec(),
        }))
    }

    fn batches_until(
        &mut self,
        deadline: Option<Instant>,
    ) -> Result<Option<(Epoch, Vec<ChangeBatch>)>> {
        loop {
            let received = match deadline {
                Some(deadline) => self.queue.recv_deadline(deadline),
                None => self.queue.recv().map_err(RecvTimeoutError::from),
            };
            // What a slow subscriber gets after it was dropped might follow a gap, and one whose access
            // has changed gets nothing more.
            let is_whole = self
                .link
                .ended
                .get()
                .is_none_or(|reason| !reason.is(Code::Limit) && !reason.is(Code::Forbidden));
            let Some((epoch, changes, bytes)) = received.ok().filter(|_| is_whole) else {
                return self.link.ended.get().cloned().map_or(Ok(None), Err);
            };
            self.link.waiting_bytes.fetch_sub(bytes, Ordering::Relaxed);
            (self.saved)()?;
            let changes = match &self.screen {
                Some(screen) => {
                    screen(changes).inspect_err(|error| drop(self.link.ended.set(error.clone())))?
                }
                None => changes,
            };
            let _turn = is_large(&changes, &self.memory).then(|| ADDING_UP.lock());
            let changes = consolidate_within(&changes, &self.memory)?;
            if !std::mem::replace(&mut self.started, true) || !changes.is_empty() {
                return Ok(Some((epoch, changes)));
            }
        }
    }
}
