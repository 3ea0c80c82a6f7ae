//! The recent changes of a relation or of a query, from which a subscriber can resume.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use viewmill_change::{ChangeBatch, Code, Epoch, Error};
use viewmill_spill::Memory;

use super::queue::{epoch_bytes, largest_entry};

/// How long changes are kept, and so a query that has lost its last subscriber.
pub(crate) const RESUME_TIME: Duration = Duration::from_secs(5 * 60);

/// The changes of one epoch, not yet added up.
pub(crate) struct Entry {
    pub epoch: Epoch,
    pub changes: Vec<ChangeBatch>,
    /// As [`Event::is_whole`](super::Event).
    pub is_whole: bool,
    pub bytes: usize,
    made: Instant,
}

impl Entry {
    pub fn new(epoch: Epoch, changes: Vec<ChangeBatch>, is_whole: bool) -> Arc<Self> {
        let bytes = epoch_bytes(&changes);
        Arc::new(Self { epoch, changes, is_whole, bytes, made: Instant::now() })
    }
}

pub(crate) struct History {
    /// It has every change after this epoch.
    pub since: Epoch,
    entries: VecDeque<Arc<Entry>>,
    bytes: usize,
}

impl History {
    pub fn new(since: Epoch) -> Self {
        Self { since, entries: VecDeque::new(), bytes: 0 }
    }

    pub fn add(&mut self, entry: Arc<Entry>, memory: &Memory) {
        self.bytes += entry.bytes;
        self.entries.push_back(entry);
        let most = largest_entry(memory);
        self.forget_while(|_, bytes| bytes > most);
    }

    /// Lets go of what is past its time, and of all if memory is short.
    pub fn expire(&mut self, memory: &Memory) {
        let is_pressed = memory.is_pressed();
        self.forget_while(|entry, _| is_pressed || entry.made.elapsed() > RESUME_TIME);
    }

    pub fn forget_up_to(&mut self, epoch: Epoch) {
        self.forget_while(|entry, _| entry.epoch <= epoch);
    }

    fn forget_while(&mut self, is_due: impl Fn(&Entry, usize) -> bool) {
        while let Some(entry) = self.entries.pop_front_if(|entry| is_due(entry, self.bytes)) {
            self.bytes -= entry.bytes;
            self.since = self.since.max(entry.epoch);
        }
    }

    /// The changes after `epoch`, if it has them all.
    pub fn after(&self, epoch: Epoch) -> Option<Vec<Arc<Entry>>> {
        let first = self.entries.partition_point(|entry| entry.epoch <= epoch);
        (epoch >= self.since).then(|| self.entries.range(first..).cloned().collect())
    }
}

pub(crate) fn too_old(epoch: Epoch) -> Error {
    let message = format!("epoch {epoch} is too old: the changes after it are no longer kept");
    Code::TooOld.error(message).with_hint("subscribe without AS OF, and start again from its rows")
}
