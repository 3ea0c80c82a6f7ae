//! A query's operators are driven by its caller's thread, so that no query waits for another.
//!
//! DataFusion sorts the runs of a large sort as tasks, and merges them. A query that sorts borrows a
//! few threads for that, which it shares with no other.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::{Builder, Runtime};
use viewmill_change::Result;
use viewmill_plan::{WATCH_INTERVAL, check_watch};

use crate::STACK_BYTES;

/// More threads than this would sort runs faster than the query's own can merge them.
const MAX_THREADS_PER_SORT: usize = 4;
/// The most sets of threads that are kept for later queries.
const MAX_IDLE_RUNTIMES: usize = 16;

/// The threads that are lent to queries that sort.
pub(super) struct SortThreads {
    per_query: usize,
    idle: Mutex<Vec<Runtime>>,
}

impl SortThreads {
    pub fn new(workers: usize) -> Result<Self> {
        let per_query = workers.clamp(1, MAX_THREADS_PER_SORT);
        Ok(Self { per_query, idle: Mutex::new(vec![start(per_query)?]) })
    }

    /// Runs `work`, whose tasks get threads of their own. It must not panic.
    pub fn lend<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let spare = self.idle().pop();
        let runtime = match spare {
            Some(runtime) => runtime,
            None => start(self.per_query)?,
        };
        let entered = runtime.enter();
        let outcome = work();
        drop(entered);
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE_RUNTIMES {
            idle.push(runtime);
        } else {
            runtime.shutdown_background();
        }
        outcome
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Runtime>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A runtime that is merely dropped panics where the caller is itself inside one.
impl Drop for SortThreads {
    fn drop(&mut self) {
        for runtime in self.idle().drain(..) {
            runtime.shutdown_background();
        }
    }
}

fn start(threads: usize) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_stack_size(STACK_BYTES).thread_name("sort");
    Ok(builder.build()?)
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `work` on this thread, and drops it if the statement's watch fails while it waits. The
/// libraries' own `block_on` panics where the caller is itself inside an executor.
pub(super) fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let mut context = Context::from_waker(&waker);
    // Inside a task of Tokio's, it would use up that task's budget, which nothing here renews.
    let mut work = pin!(tokio::task::coop::unconstrained(work));
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut context) {
            return Ok(outcome);
        }
        thread::park_timeout(WATCH_INTERVAL);
        check_watch()?;
    }
}
