//! A relation's changes as a stream for a program. The engine never waits for a subscriber: one
//! that falls too far behind is dropped, and told why.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use viewmill_catalog::access::UserId;
use viewmill_change::{ChangeBatch, Code, Epoch, Error, RelationId, Result, consolidate};

/// How much may wait for a subscriber. This bounds its queue, with `EPOCH_BYTES` for each entry.
const MAX_WAITING_BYTES: usize = 256 << 20;
const EPOCH_BYTES: usize = 2048;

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
    pub clearance: Option<Clearance>,
}

/// A relation's current rows, and then the changes of each epoch that has any.
pub struct Subscription {
    queue: Receiver<(Epoch, Vec<ChangeBatch>, usize)>,
    link: Arc<Link>,
    schema: SchemaRef,
    started: bool,
    saved: Saved,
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
    ) -> (Self, Subscription) {
        let ((sender, queue), link) = (unbounded(), Arc::<Link>::default());
        (
            Self { queue: sender, backlog: queue.clone(), link: link.clone(), clearance },
            Subscription { queue, link, schema, started: false, saved, screen: None },
        )
    }

    /// Says whether the subscriber is still there.
    pub fn send(&self, epoch: Epoch, changes: Vec<ChangeBatch>) -> bool {
        let bytes = EPOCH_BYTES + changes.iter().map(ChangeBatch::bytes).sum::<usize>();
        // One epoch may be of any size, as the first holds the whole relation.
        let bytes = bytes.min(MAX_WAITING_BYTES / 2);
        if self.link.waiting_bytes.fetch_add(bytes, Ordering::Relaxed) > MAX_WAITING_BYTES {
            let message =
                format!("the subscriber fell more than {} MiB behind", MAX_WAITING_BYTES >> 20);
            self.end(Code::Limit.error(message).with_hint("subscribe again"));
            self.backlog.try_iter().for_each(drop);
            return false;
        }
        self.is_wanted() && self.queue.send((epoch, changes, bytes)).is_ok()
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

    /// Waits for the next changes. None means that the engine has closed; an error, that the
    /// relation was dropped or this subscriber was too slow.
    pub fn recv(&mut self) -> Result<Option<Changes>> {
        self.until(None)
    }

    /// As [`Self::recv`], but None also if nothing comes within `timeout`, which may be zero.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Changes>> {
        self.until(Instant::now().checked_add(timeout))
    }

    fn until(&mut self, deadline: Option<Instant>) -> Result<Option<Changes>> {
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
            let mut changes = consolidate(&changes)?;
            if !std::mem::replace(&mut self.started, true) || !changes.is_empty() {
                changes.push(ChangeBatch::inserts(&RecordBatch::new_empty(self.schema.clone())));
                let all = ChangeBatch::concat(&changes)?;
                return Ok(Some(Changes {
                    epoch,
                    rows: all.rows(&self.schema)?,
                    diffs: all.diffs().to_vec(),
                }));
            }
        }
    }
}
