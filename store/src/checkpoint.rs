//! Writing a checkpoint: first the runs that the folder lacks, and then the records, which name them.

use std::sync::Arc;

use viewmill_change::Result;

use crate::folder::{DRAFT, DataFolder, RUNS, SYNC_BYTES, checkpoint_name, number};
use crate::frame::{Kind, Writer};
use crate::log::{Log, log_name};
use crate::run_files::{Extent, RunWriter, runs_name};
use crate::shelf::{Shelf, Shelved};

/// A checkpoint that is being written. If it is dropped unfinished, it is removed.
pub struct Checkpoint {
    folder: DataFolder,
    writer: Writer,
    runs: RunWriter,
    /// It may have been given its name, so its runs must stay.
    may_count: bool,
}

/// Ends the present log, and goes on in the one that follows a checkpoint.
type Turn = Box<dyn FnOnce() -> Result<()> + Send>;

impl Log {
    /// Makes the files for a checkpoint, and returns it with what starts the log after it. That is
    /// to be called at the moment whose state the checkpoint is to hold. If it fails, the checkpoint
    /// must be dropped. Only one checkpoint may be under way at a time.
    pub fn checkpoint(self: &Arc<Self>) -> Result<(Checkpoint, Turn)> {
        self.save()?;
        let folder = DataFolder::new(self.disk.clone());
        let number = self.number() + 1;
        let next = folder.create(&log_name(number), number)?;
        folder.on("", || self.disk.sync())?;
        let log = self.clone();
        let turn: Turn = Box::new(move || log.turn(next));
        Ok((Checkpoint::new(&folder, number, false)?, turn))
    }
}

impl Checkpoint {
    pub(crate) fn new(folder: &DataFolder, number: u64, is_backup: bool) -> Result<Self> {
        Ok(Self {
            writer: folder.create(&(checkpoint_name(number) + DRAFT), number)?,
            folder: folder.clone(),
            runs: RunWriter::new(folder, number, is_backup),
            may_count: false,
        })
    }

    fn name(&self) -> String {
        checkpoint_name(self.writer.number)
    }

    /// Sees that the folder has the runs of `shelves`, which are all that the checkpoint has.
    pub fn place(
        &mut self,
        mut shelves: Vec<&mut Shelf>,
        watch: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        shelves.iter_mut().for_each(|shelf| shelf.list());
        let runs = shelves.iter().flat_map(|shelf| &shelf.runs).map(|shelved| &shelved.run);
        self.runs.place(&Vec::from_iter(runs), watch)
    }

    /// Where the runs of a shelf that it has placed are.
    pub fn extents(&self, shelf: &Shelf) -> Vec<Shelved<Extent>> {
        shelf.runs.iter().map(|shelved| shelved.at(self.runs.extent(&shelved.run))).collect()
    }

    pub fn write(&mut self, record: &[u8]) -> Result<()> {
        self.folder.on(&self.name(), || {
            self.writer.write(Kind::Last, record)?;
            if self.writer.length > self.writer.synced + SYNC_BYTES {
                self.writer.file.sync()?;
                self.writer.synced = self.writer.length;
            }
            Ok(())
        })
    }

    /// Puts it in place, removes what it replaces, and returns its size with that of its runs.
    pub fn finish(mut self) -> Result<u64> {
        let (name, disk) = (self.name(), &self.folder.disk);
        self.folder.on(&name, || {
            self.writer.write(Kind::End, &[]).and_then(|()| self.writer.file.sync())?;
            self.may_count = true;
            disk.rename(&format!("{name}{DRAFT}"), &name).and_then(|()| disk.sync())
        })?;
        let used = self.runs.settle();
        self.folder.remove_before(self.writer.number)?;
        let is_unused = |name: &str| number(name, RUNS).is_some_and(|file| !used.contains(&file));
        self.folder.remove_where(is_unused)?;
        Ok(self.writer.length + self.runs.bytes())
    }

    /// Finishes a new folder's first checkpoint, and the folder with it.
    pub fn found(self) -> Result<()> {
        let folder = self.folder.clone();
        self.finish()?;
        folder.write_version()
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        let _ = self.folder.disk.remove(&(self.name() + DRAFT));
        if !self.may_count {
            let _ = self.folder.disk.remove(&runs_name(self.writer.number));
        }
    }
}
