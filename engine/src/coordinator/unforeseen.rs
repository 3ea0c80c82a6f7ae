//! The views that fail in a recovery where the log does not say that they did, as under a lower
//! memory limit. Their sinks may have been sent later rows, so no rebuild could give those the
//! difference. The folder is then left as it is, and loses nothing if the cause is mended.

use std::collections::BTreeMap;

use viewmill_catalog::Catalog;
use viewmill_change::{Error, RelationId, Result};

#[derive(Default)]
pub(super) struct Unforeseen {
    /// The epochs that are being replayed were written in safe mode.
    pub is_in_safe_run: bool,
    /// These failed in such an epoch, which no sink has had unless a full run follows.
    unseen: BTreeMap<RelationId, Error>,
    overtaken: BTreeMap<RelationId, Error>,
}

impl Unforeseen {
    pub fn add(&mut self, id: RelationId, cause: Error) {
        let failures = if self.is_in_safe_run { &mut self.unseen } else { &mut self.overtaken };
        failures.insert(id, cause);
    }

    pub fn begin_full_run(&mut self) {
        self.is_in_safe_run = false;
        self.overtaken.append(&mut self.unseen);
    }

    /// Fails if one of the views has a sink that may be ahead of it.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        for (id, cause) in &self.overtaken {
            let mut readers =
                catalog.downstream(&[*id]).into_iter().map(|id| &catalog.entries[&id]);
            if let Some(sink) = readers.find(|entry| entry.sink().is_some()) {
                let view = catalog.entries[id].title();
                let place = format!("{view}, which feeds {}, failed in the recovery", sink.title());
                let hint = "raise --memory-limit if that is the cause, or start with --safe-mode and drop the sink";
                return Err(cause.clone().at(place).with_hint(hint));
            }
        }
        Ok(())
    }
}
