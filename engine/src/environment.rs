//! What the coordinator and the sessions both use, and neither waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_spill::{Limits, Memory};
use viewmill_sql::STACK_BYTES;

use crate::options::Options;
use crate::stats::Counters;

pub(crate) struct Environment {
    pub options: Options,
    pub counters: Arc<Counters>,
    pub memory: Memory,
    last_id: AtomicU64,
    last_micros: AtomicI64,
}

impl Environment {
    pub fn new(options: Options) -> Self {
        let folder = options.limits.folder.clone().or(options.data_dir.clone());
        Self {
            counters: Arc::default(),
            memory: Memory::new(Limits { folder, ..options.limits.clone() }),
            options,
            last_id: 0.into(),
            last_micros: 0.into(),
        }
    }

    /// Fails in safe mode.
    pub fn check_full_mode(&self) -> Result<()> {
        if self.options.is_safe_mode { Err(not_in_safe_mode()) } else { Ok(()) }
    }

    /// An id that no relation has had.
    pub fn new_id(&self) -> RelationId {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn last_id(&self) -> RelationId {
        self.last_id.load(Ordering::Relaxed)
    }

    /// Notes an id that the data folder has given out.
    pub fn pass_id(&self, id: RelationId) {
        self.last_id.fetch_max(id, Ordering::Relaxed);
    }

    /// The clock's time, which is never before `least` or an earlier reading.
    pub fn now_micros(&self, least: i64) -> i64 {
        let now = least.max(self.options.now_micros());
        now.max(self.last_micros.fetch_max(now, Ordering::Relaxed))
    }
}

pub(crate) fn not_in_safe_mode() -> Error {
    Code::WrongState
        .error("views, sources, sinks and checkpoints do not run in safe mode")
        .with_hint("drop what is at fault, and start again without --safe-mode")
}

/// Runs a statement's `work` with room for the deepest statement, and reports a panic in it as an
/// error. That is safe because only the coordinator changes what others see.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || Error::catch(work))
}
