//! The data folder, as far as any thread may use it: to sync the log, and to ask how it is doing.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam::channel::{Receiver, Sender, bounded};
use viewmill_change::{Code, Error, Result};
use viewmill_store::Log;

/// A shorter log is never worth a checkpoint.
const MIN_LOG_BYTES: u64 = 1 << 20;

pub(crate) struct Folder {
    /// None if the engine keeps everything in memory only.
    pub path: Option<PathBuf>,
    /// It is set once the folder has been read.
    pub log: OnceLock<Arc<Log>>,
    /// The last checkpoint's size, and about how much of it has been dropped since.
    pub checkpoint_bytes: AtomicU64,
    pub wasted_bytes: AtomicU64,
    /// These wake the thread that syncs, and the one that takes checkpoints.
    pub sync_calls: (Sender<()>, Receiver<()>),
    pub checkpoint_calls: (Sender<()>, Receiver<()>),
}

impl Folder {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            log: OnceLock::new(),
            checkpoint_bytes: 0.into(),
            wasted_bytes: 0.into(),
            sync_calls: bounded(1),
            checkpoint_calls: bounded(1),
        }
    }

    pub fn is_durable(&self) -> bool {
        self.path.is_some()
    }

    /// The log, for a `statement` that needs one.
    pub fn needed_log(&self, statement: &str) -> Result<&Arc<Log>> {
        self.log.get().ok_or_else(|| {
            Code::WrongState
                .error(format!("{statement} needs a data folder"))
                .with_hint("start Viewmill with --data-dir")
        })
    }

    /// Why the last write to the log failed, unless room has been found since.
    pub fn refusal(&self) -> Option<Error> {
        self.log.get()?.refusal()
    }

    pub fn ask_for_sync(&self) {
        let _ = self.sync_calls.0.try_send(());
    }

    /// Counts state that the folder still holds and the engine no longer does.
    pub fn waste(&self, bytes: usize) {
        if bytes > 0 {
            self.wasted_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
            self.ask_for_checkpoint_if_due();
        }
    }

    /// Makes a checkpoint due, whatever the sizes.
    pub fn waste_all(&self) {
        self.wasted_bytes.store(u64::MAX / 8, Ordering::Relaxed);
    }

    pub fn ask_for_checkpoint_if_due(&self) {
        if self.is_checkpoint_due(3) {
            let _ = self.checkpoint_calls.0.try_send(());
        }
    }

    /// Whether a checkpoint would free more than `quarters` of the last one's size.
    pub fn is_checkpoint_due(&self, quarters: u64) -> bool {
        let Some(log) = self.log.get() else { return false };
        let freed = log.bytes() + 2 * self.wasted_bytes.load(Ordering::Relaxed);
        let last = self.checkpoint_bytes.load(Ordering::Relaxed);
        freed > MIN_LOG_BYTES.max(last / 4 * quarters) && log.refusal().is_none()
    }
}
