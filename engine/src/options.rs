//! How an engine is set up.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

/// The most dataflow threads in one process.
pub const MAX_WORKERS: usize = 256;

/// The settings of an [`Engine`](crate::Engine).
#[derive(Clone)]
pub struct Options {
    pub(crate) workers: usize,
    pub(crate) epoch_rows: Option<usize>,
    pub(crate) memory_limit: Option<u64>,
    clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { workers: cores.min(MAX_WORKERS), epoch_rows: None, memory_limit: None, clock: Arc::new(SystemTime::now) }
    }
}

impl Options {
    /// The number of dataflow threads, from 1 to 256. The default is one for each core.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// The most records that a source puts in one epoch. By default, epochs grow with the backlog.
    pub fn epoch_rows(mut self, rows: usize) -> Self {
        self.epoch_rows = Some(rows);
        self
    }

    /// The memory that the whole process may take. Near it, sources, writes that add rows and big
    /// queries are refused. By default there is no limit.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// What `now()` reads, in place of the system's clock. It is asked at each epoch and each query.
    pub fn clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    pub(crate) fn now_micros(&self) -> i64 {
        (self.clock)().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
    }
}
