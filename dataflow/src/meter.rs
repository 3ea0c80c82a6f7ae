//! What one view has cost one worker in a round, and whether it may go on.
//!
//! All of a view's code runs under its meter. The first error, panic or refusal by the watch is kept
//! as the view's failure. From then on its operators discard their input, so the round still ends
//! on every worker, and no other view notices.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use viewmill_change::{ChangeBatch, Error, RelationId, Result};
use viewmill_spill::Memory;

/// Is asked whether a view may go on: before an operator takes a batch, for each batch that one
/// emits, and between the steps of a long loop. It is given the view, and the bytes that one
/// worker's operators of that view have emitted so far in the round. An error is the view's failure.
///
/// Only the workers of the coordinator's own process ask it.
pub type Watch = Arc<dyn Fn(RelationId, usize) -> Result<()> + Send + Sync>;

pub(crate) struct Meter {
    watch: Watch,
    view: Cell<RelationId>,
    emitted_bytes: Cell<usize>,
    busy: Cell<Duration>,
    failure: OnceCell<Error>,
    memory: Memory,
    /// How much the process had on disk when the round began.
    first_disk_bytes: Cell<usize>,
}

impl Meter {
    pub fn new(watch: Watch, memory: Memory) -> Self {
        Self {
            watch,
            view: Cell::new(0),
            emitted_bytes: Cell::new(0),
            busy: Cell::new(Duration::ZERO),
            failure: OnceCell::new(),
            memory,
            first_disk_bytes: Cell::new(0),
        }
    }

    /// Starts counting afresh. The id is given each time, as a view that replaces another takes its id.
    pub fn start_round(&self, view: RelationId) {
        self.view.set(view);
        self.emitted_bytes.set(0);
        self.busy.set(Duration::ZERO);
        self.first_disk_bytes.set(self.memory.disk_bytes());
    }

    /// The same changes, to be kept for a while. One change can touch all of a view's state, so a
    /// round that has made much puts a few times that on disk. Beyond that the view is making far more
    /// than it holds, and its changes stay in memory until the watch ends it.
    pub fn keep(&self, changes: ChangeBatch) -> ChangeBatch {
        /// The part of the limit that a round keeps in memory, and the multiple of the state.
        const FREE_PART: usize = 16;
        const MAX_GROWTH: usize = 5;
        let Some(limit) = self.memory.limit().map(|limit| limit as usize) else { return changes };
        if self.emitted_bytes.get() < limit / FREE_PART || !self.memory.is_pressed() {
            return changes;
        }
        let most = MAX_GROWTH * self.first_disk_bytes.get() + limit;
        if self.memory.disk_bytes() < most { self.memory.keep(changes) } else { changes }
    }

    /// Runs `work`, unless the view has failed. An error or a panic in it is the view's failure.
    pub fn guard(&self, work: impl FnOnce() -> Result<()>) {
        if self.failure().is_some() {
            return;
        }
        let started = Instant::now();
        self.keep_failure(Error::catch(work));
        self.busy.set(self.busy.get() + started.elapsed());
    }

    /// Counts `bytes` more, and asks the watch.
    pub fn ask(&self, bytes: usize) {
        if self.failure().is_some() {
            return;
        }
        let total = self.emitted_bytes.get().saturating_add(bytes);
        self.emitted_bytes.set(total);
        self.keep_failure(Error::catch(|| (self.watch)(self.view.get(), total)));
    }

    fn keep_failure(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.get_or_init(|| error);
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// How long the view's operators have run in this round.
    pub fn busy(&self) -> Duration {
        self.busy.get()
    }
}

/// The processor time that this thread has used. Reading it takes a system call.
pub(crate) fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`, which it leaves at zero if it fails.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
