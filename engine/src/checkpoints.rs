//! Checkpoints and backups. The state is gathered between two epochs, mostly as references to
//! batches that never change, and is written while the epochs go on.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use viewmill_change::{Code, Error, Result, cbor};
use viewmill_store::{Checkpoint, DataFolder, LocalDisk, Log};

use crate::engine::{Shared, guarded};
use crate::journal::Record;

/// The least time between two checkpoints that nobody asked for.
const SPACING: Duration = Duration::from_secs(1);

fn write(records: Vec<Record>, checkpoint: &mut Checkpoint) -> Result<()> {
    records.into_iter().try_for_each(|record| checkpoint.write(&cbor::encode(&record)?))
}

impl Shared {
    /// Returns once all that has been logged is on disk.
    pub fn save(&self) -> Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.save())
    }

    pub fn data_log(&self, statement: &str) -> Result<&Log> {
        self.log.as_deref().ok_or_else(|| {
            Code::WrongState
                .error(format!("{statement} needs a data folder"))
                .with_hint("start Viewmill with --data-dir")
        })
    }

    pub fn checkpoint(&self) -> Result<()> {
        let (log, _one) = (self.data_log("CHECKPOINT")?, self.checkpointing.lock());
        let (mut checkpoint, turn) = log.checkpoint()?;
        let mut state = self.state.lock();
        state.settle().and_then(|()| state.flush()).and_then(|()| turn())?;
        let records = state.everything()?;
        state.journal.wasted_bytes = 0;
        drop(state);
        write(records, &mut checkpoint)?;
        let bytes = checkpoint.finish()?;
        self.state.lock().journal.checkpoint_bytes = bytes;
        Ok(())
    }

    /// Takes one if it would free more than `quarters` of the last one's size, and says whether it
    /// tried. A failure only warns, as the log still has everything.
    pub fn checkpoint_if_due(&self, quarters: u64) -> bool {
        let _one = self.checkpointing.lock();
        let is_due = self.state.lock().journal.is_checkpoint_due(quarters);
        if is_due && let Err(error) = guarded(|| self.checkpoint()) {
            self.counters.warn(format!("a checkpoint failed: {error}"));
        }
        is_due
    }

    /// Writes a data folder that holds everything as it is now.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        self.data_log("BACKUP")?;
        let disk = LocalDisk::open(path).map_err(|error| Error::from(error).at(path.display()))?;
        let mut checkpoint = DataFolder::new(Arc::new(disk)).backup()?;
        let mut state = self.state.lock();
        let records = state.settle().and_then(|()| state.everything())?;
        drop(state);
        self.save().and_then(|()| write(records, &mut checkpoint)).and_then(|()| checkpoint.found())
    }
}

/// Syncs the log and takes the checkpoints that fall due, until the engine is dropped.
pub(crate) fn keep_folder(shared: &Weak<Shared>, calls: &Receiver<()>) {
    let (mut allowed, mut looks_again) = (Instant::now(), false);
    loop {
        let _ = if looks_again { calls.recv_deadline(allowed).ok() } else { calls.recv().ok() };
        let Some(shared) = shared.upgrade() else { return };
        // Whoever needs it saved hears of a failure.
        let _ = shared.save();
        looks_again = Instant::now() < allowed;
        if !looks_again && shared.checkpoint_if_due(3) {
            (allowed, looks_again) = (Instant::now() + SPACING, true);
        }
    }
}
