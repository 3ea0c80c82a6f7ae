//! What one view has cost one worker in a round, and whether it may go on.
//!
//! All of a view's code runs under its meter. The first error, panic or refusal by the watch is kept
//! as the view's failure. From then on its operators discard their input, so the round still ends
//! on every worker, and no other view notices.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use viewmill_change::{Error, RelationId, Result};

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
}

impl Meter {
    pub fn new(watch: Watch) -> Self {
        Self {
            watch,
            view: Cell::new(0),
            emitted_bytes: Cell::new(0),
            busy: Cell::new(Duration::ZERO),
            failure: OnceCell::new(),
        }
    }

    /// Starts counting afresh. The id is given each time, as a view that replaces another takes its id.
    pub fn start_round(&self, view: RelationId) {
        self.view.set(view);
        self.emitted_bytes.set(0);
        self.busy.set(Duration::ZERO);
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
