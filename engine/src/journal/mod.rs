//! The coordinator's end of the write-ahead log.

mod definitions;
mod folder;
mod records;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_bytes::ByteBuf;
use viewmill_change::{Epoch, Result, cbor};

pub(crate) use definitions::{defined_entry, definition_record};
pub(crate) use folder::Folder;
pub(crate) use records::{
    Digest, Input, Item, OperatorPart, Owner, Record, Removal, Suspension, Swap, WriteId,
};

/// A group this large is synced while the workers run it.
const EAGER_SYNC_BYTES: u64 = 64 << 10;

pub(crate) struct Journal {
    pub folder: Arc<Folder>,
    /// As in [`Record::Runs`].
    pub runs: Arc<[(u64, Epoch)]>,
    /// The statements of `serve`'s script that have run.
    pub script: BTreeSet<Digest>,
    /// As in [`Record::Home`]. A folder that is new, or from a release that did not record it, has none.
    pub home: Option<ByteBuf>,
    /// How many groups this process has logged.
    pub groups: u64,
    /// These have been applied already, as they cannot be refused. They lead the next group.
    overdue: Vec<Record>,
}

impl Journal {
    pub fn new(folder: Arc<Folder>) -> Self {
        let runs = if folder.is_durable() { [].into() } else { [(0, 0)].into() };
        Self { folder, runs, script: BTreeSet::new(), home: None, groups: 0, overdue: Vec::new() }
    }

    /// False with no data folder, and while that is being read.
    pub fn is_open(&self) -> bool {
        self.folder.log.get().is_some()
    }

    /// Logs `records` as one group. After a failure the log is as it was.
    pub fn write(&mut self, records: &[Record]) -> Result<()> {
        let Some(log) = self.folder.log.get() else { return Ok(()) };
        let before = log.bytes();
        log.write(self.overdue.iter().chain(records).map(cbor::encode))?;
        self.overdue.clear();
        self.groups += 1;
        if log.bytes() > before + EAGER_SYNC_BYTES {
            self.folder.ask_for_sync();
        }
        self.folder.ask_for_checkpoint_if_due();
        Ok(())
    }

    /// Has a record logged as soon as there is room, before any other.
    pub fn write_later(&mut self, record: Record) {
        if self.is_open() {
            self.overdue.push(record);
        }
    }

    pub fn write_overdue(&mut self) -> Result<()> {
        if self.overdue.is_empty() { Ok(()) } else { self.write(&[]) }
    }
}
