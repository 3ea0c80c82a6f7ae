//! How an engine is set up.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use viewmill_change::{BATCH_ROWS, Error, Result};
use viewmill_dataflow::Cluster;
use viewmill_spill::Limits;
use viewmill_store::Disk;

/// The most dataflow threads in one process.
pub const MAX_WORKERS: usize = 256;

/// One dataflow thread for each core.
pub fn usual_workers() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_WORKERS)
}

/// The settings of an [`Engine`](crate::Engine).
#[derive(Clone)]
pub struct Options {
    pub(crate) workers: usize,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) epoch_rows: Option<usize>,
    pub(crate) large_write_rows: usize,
    pub(crate) limits: Limits,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) disk: Option<Arc<dyn Disk>>,
    pub(crate) on_recovery: Arc<dyn Fn(u64, u64) + Send + Sync>,
    pub(crate) is_safe_mode: bool,
    pub(crate) on_failure: Arc<dyn Fn(Error) + Send + Sync>,
    pub(crate) operator_faults: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
    clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: usual_workers(),
            cluster: None,
            epoch_rows: None,
            large_write_rows: 4 * BATCH_ROWS,
            limits: Limits::default(),
            data_dir: None,
            disk: None,
            on_recovery: Arc::new(|_, _| {}),
            is_safe_mode: false,
            on_failure: Arc::new(|_| {}),
            operator_faults: None,
            clock: Arc::new(SystemTime::now),
        }
    }
}

impl Options {
    /// The number of dataflow threads, from 1 to 256. The default is one for each core.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Makes this the first process of a cluster, in which each has [`Self::workers`].
    #[doc(hidden)]
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// The most records that a source puts in one epoch. By default, epochs grow with the backlog.
    pub fn epoch_rows(mut self, rows: usize) -> Self {
        self.epoch_rows = Some(rows);
        self
    }

    /// A server applies a write of this many records in slices, between other commands.
    #[doc(hidden)]
    pub fn large_write_rows(mut self, rows: usize) -> Self {
        self.large_write_rows = rows;
        self
    }

    /// The memory that the whole process may take. Well below it, state goes to disk. Near it,
    /// sources, writes that add rows and big queries are refused. By default there is no limit.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.limits.bytes = Some(bytes);
        self
    }

    /// Where state goes that memory cannot hold. The default is the data folder, or with none the
    /// system's temporary folder.
    pub fn spill_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.limits.folder = Some(path.into());
        self
    }

    /// Takes the place of a [`Self::memory_limit`] and a [`Self::spill_dir`].
    #[doc(hidden)]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The folder in which everything lasts, which is made if need be. A write is on disk when it
    /// returns. By default all is kept in memory only.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// Takes the place of a [`Self::data_dir`].
    #[doc(hidden)]
    pub fn disk(mut self, disk: Arc<dyn Disk>) -> Self {
        self.disk = Some(disk);
        self
    }

    /// Is told, while the data folder is opened, how many of its bytes have been read and their total.
    pub fn on_recovery(mut self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.on_recovery = Arc::new(progress);
        self
    }

    /// Opens the data folder's tables and catalog, but runs no view, source or sink, so that one
    /// which keeps the folder from opening can be dropped.
    pub fn safe_mode(mut self, is_on: bool) -> Self {
        self.is_safe_mode = is_on;
        self
    }

    /// Is told if the engine breaks one of its own invariants. From then on every call fails, and
    /// the data folder must be opened again.
    pub fn on_failure(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.on_failure = Arc::new(report);
        self
    }

    /// Is asked as the views' operators work. An error or a panic in it is the operator's own.
    #[doc(hidden)]
    pub fn operator_faults(
        mut self,
        fault: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.operator_faults = Some(Arc::new(fault));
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
