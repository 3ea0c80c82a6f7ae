//! Where an operator puts what it emits. Each batch is cut to size and told to the view's meter.

use std::rc::Rc;

use viewmill_change::{BATCH_ROWS, ChangeBatch, ErrorCounts};

use crate::meter::Meter;

/// An operator that can pause does so once it has emitted this much.
const PAUSE_BYTES: usize = 1 << 20;

/// Changes to an operator's rows, and changes to its errors. The default one has no meter, and
/// serves for reads.
#[derive(Default)]
pub(crate) struct Output {
    /// Each with the port of the next operator that it is for.
    pub batches: Vec<(u8, ChangeBatch)>,
    pub errors: ErrorCounts,
    bytes: usize,
    meter: Option<Rc<Meter>>,
}

impl Output {
    pub fn metered(meter: &Rc<Meter>) -> Self {
        Self { meter: Some(meter.clone()), ..Self::default() }
    }

    /// An empty one with the same meter, for changes that may yet be dropped or cancelled.
    pub fn aside(&self) -> Self {
        Self { meter: self.meter.clone(), ..Self::default() }
    }

    pub fn emit(&mut self, batch: ChangeBatch) {
        self.emit_to(0, batch);
    }

    pub fn emit_to(&mut self, port: u8, batch: ChangeBatch) {
        self.count(&batch);
        self.add_counted(port, batch);
    }

    /// Tells the meter of a batch that has been made.
    pub fn count(&mut self, batch: &ChangeBatch) {
        if let Some(meter) = &self.meter
            && !batch.is_empty()
        {
            let bytes = batch.bytes();
            self.bytes += bytes;
            meter.ask(bytes);
        }
    }

    /// Emits a batch that the meter knows of.
    pub fn add_counted(&mut self, port: u8, batch: ChangeBatch) {
        self.batches.extend(batch.pieces(BATCH_ROWS).map(|piece| (port, piece)));
    }

    /// Emits all that was put aside in `other`.
    pub fn absorb(&mut self, other: Output) {
        self.batches.extend(other.batches);
        self.errors.absorb(other.errors);
    }

    /// Whether the view has failed, so that further work would be wasted.
    pub fn is_stopped(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| meter.failure().is_some())
    }

    /// The opposite of [`Self::is_stopped`], after asking the watch again. A loop that may emit
    /// nothing for a long time calls it at each step.
    pub fn may_go_on(&self) -> bool {
        if let Some(meter) = &self.meter {
            meter.ask(0);
        }
        !self.is_stopped()
    }

    /// Whether it is time to let the operators that follow take what is here.
    pub fn is_full(&self) -> bool {
        self.bytes >= PAUSE_BYTES
    }

    pub fn into_batches(self) -> Vec<ChangeBatch> {
        self.batches.into_iter().map(|(_, batch)| batch).collect()
    }
}
