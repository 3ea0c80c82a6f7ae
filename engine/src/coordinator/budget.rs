//! What the workers ask while they run a view, so that one view can be ended alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytesize::ByteSize;
use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Code, Result};
use viewmill_dataflow::{Outputs, Watch};

use crate::commands::Claim;
use crate::environment::Environment;

/// When memory is tight, a view is to blame if one worker has made more of it in a round than this
/// and a multiple of the round's input. An innocent view only passes its input along.
const FREE_BYTES: usize = 16 << 20;
const MAX_GROWTH: usize = 8;

pub(super) struct Budget {
    environment: Arc<Environment>,
    input_bytes: AtomicUsize,
    /// That of the build whose slice is running, if one is.
    claim: Mutex<Option<Claim>>,
}

impl Budget {
    pub fn new(environment: Arc<Environment>) -> Self {
        Self { environment, input_bytes: 0.into(), claim: Mutex::default() }
    }

    pub fn watch(self: &Arc<Self>) -> Watch {
        let budget = self.clone();
        Arc::new(move |_, emitted_bytes| budget.check(emitted_bytes))
    }

    pub fn begin_round(&self, inputs: &Outputs, claim: Option<&Claim>) {
        if self.environment.memory.limit().is_some() {
            let bytes = inputs.values().flatten().map(ChangeBatch::bytes).sum();
            self.input_bytes.store(bytes, Ordering::Relaxed);
        }
        *self.claim.lock() = claim.cloned();
    }

    fn check(&self, emitted_bytes: usize) -> Result<()> {
        let Environment { options, memory, .. } = &*self.environment;
        if let Some(fault) = &options.operator_faults {
            fault()?;
        }
        if self.claim.lock().as_ref().is_some_and(Claim::is_withdrawn) {
            return Err(Code::Cancelled.error("the build was cancelled"));
        }
        let allowed = FREE_BYTES + MAX_GROWTH * self.input_bytes.load(Ordering::Relaxed);
        if emitted_bytes > allowed && memory.is_tight() {
            let limit = ByteSize(memory.limit().unwrap_or(0));
            let message = format!(
                "the view makes far more rows than it reads, and memory is near its limit of {limit}"
            );
            return Err(Code::OutOfMemory
                .error(message)
                .with_hint("narrow its joins, or raise --memory-limit"));
        }
        Ok(())
    }
}
