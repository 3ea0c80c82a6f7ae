//! The data folder: its format's version, the last checkpoint, and the logs since. Checkpoint `n`
//! holds the state at the start of log `n`. What a record means is the engine's business.

use std::io::{self, Read};
use std::sync::Arc;

use viewmill_change::{Code, Error, Result};

use crate::disk::Disk;
use crate::frame::{Kind, Reader, Writer};
use crate::log::{Log, log_name};

const VERSION: u64 = 1;
const FORMAT: &str = "FORMAT";
const FORMAT_WORDS: &str = "viewmill data folder, version ";
/// Ends the name of a file that is not whole yet.
pub(crate) const DRAFT: &str = ".draft";
/// Begins the name of a file that lists the views which a replay passes over.
pub(crate) const SKIPPED: &str = "skipped";

fn checkpoint_name(number: u64) -> String {
    format!("checkpoint-{number:010}")
}

pub(crate) fn number(name: &str, kind: &str) -> Option<u64> {
    name.strip_prefix(kind)?.strip_prefix('-')?.parse().ok()
}

#[derive(Clone)]
pub struct DataFolder(Arc<dyn Disk>);

/// A checkpoint that is being written. If it is dropped unfinished, it is removed.
pub struct Checkpoint {
    folder: DataFolder,
    writer: Writer,
}

impl DataFolder {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    /// Does `work`, and names the file in its error.
    pub(crate) fn on<T>(&self, name: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        work().map_err(|cause| {
            Code::of_disk(&cause).error(cause.to_string()).at(self.0.path().join(name).display())
        })
    }

    fn damaged(&self, name: &str, fault: impl std::fmt::Display) -> Error {
        Code::Damaged
            .error(fault.to_string())
            .at(self.0.path().join(name).display())
            .with_hint("nothing has been changed; restore the folder from a backup")
    }

    pub(crate) fn names(&self) -> Result<Vec<String>> {
        self.on("", || self.0.names())
    }

    pub(crate) fn create(&self, name: &str, number: u64) -> Result<Writer> {
        let file = self.on(name, || self.0.append(name))?;
        self.on(name, || file.truncate(0))?;
        Ok(Writer { file: file.into(), number, length: 0, synced: 0 })
    }

    /// Begins a new folder, which is one only after [`Checkpoint::found`]. It may hold nothing but
    /// what an earlier attempt left.
    fn begin(&self, first: u64) -> Result<Checkpoint> {
        let is_left_over = |name: &str| {
            let is_empty = || self.0.read(name).is_ok_and(|(bytes, _)| bytes == 0);
            name.starts_with('.')
                || name == "lost+found"
                || name == format!("{FORMAT}{DRAFT}")
                || name.strip_suffix(DRAFT).unwrap_or(name) == checkpoint_name(0)
                || name == log_name(0) && is_empty()
        };
        match self.names()?.iter().find(|name| !is_left_over(name)) {
            Some(name)
                if number(name, "log").or(number(name, "checkpoint")).is_some()
                    && !self.names()?.contains(&FORMAT.into()) =>
            {
                Err(self.damaged(FORMAT, "the file is missing"))
            }
            Some(name) => Err(Code::WrongState
                .error(format!("the folder is not empty: it holds {name}"))
                .at(self.0.path().display())
                .with_hint("name an empty folder, or one that does not exist")),
            None => {
                self.create(&log_name(first), first)?;
                self.checkpoint(first)
            }
        }
    }

    /// Begins a copy. It starts at 1, so that an unfinished one is never taken for an empty folder.
    pub fn backup(&self) -> Result<Checkpoint> {
        self.begin(1)
    }

    fn checkpoint(&self, number: u64) -> Result<Checkpoint> {
        Ok(Checkpoint {
            writer: self.create(&(checkpoint_name(number) + DRAFT), number)?,
            folder: self.clone(),
        })
    }

    fn check_version(&self) -> Result<()> {
        let text = self.on(FORMAT, || io::read_to_string(self.0.read(FORMAT)?.1.take(256)))?;
        match text.trim_end().strip_prefix(FORMAT_WORDS).and_then(|version| version.parse().ok()) {
            Some(VERSION) => Ok(()),
            Some(newer) if newer > VERSION => {
                let error = Code::Unsupported.error(format!("the data folder has format version {newer}, and this release reads up to {VERSION}"));
                Err(error.at(self.0.path().display()).with_hint("use a newer release of Viewmill"))
            }
            _ => Err(self.damaged(FORMAT, "it names no format version")),
        }
    }

    /// Gives `apply` every record that counts, and tells `progress` the bytes read and their total.
    /// Only when all are applied is anything changed. Also returns the checkpoint's size.
    pub fn open(
        &self,
        apply: &mut dyn FnMut(&[u8]) -> Result<()>,
        progress: &dyn Fn(u64, u64),
    ) -> Result<(Log, u64)> {
        if !self.names()?.iter().any(|name| name == FORMAT) {
            self.begin(0)?.found()?;
        }
        self.check_version()?;
        let names = self.names()?;
        let size = |name: &str| self.on(name, || self.0.read(name)).map(|(bytes, _)| bytes);
        let logs = || names.iter().filter_map(|name| number(name, "log"));
        let first = names.iter().filter_map(|name| number(name, "checkpoint")).max();
        let first = first.ok_or_else(|| {
            self.damaged(&checkpoint_name(logs().min().unwrap_or(0)), "the file is missing")
        })?;
        let checkpoint_bytes = size(&checkpoint_name(first))?;
        let total = checkpoint_bytes
            + logs()
                .filter(|log| *log >= first)
                .map(|log| size(&log_name(log)))
                .sum::<Result<u64>>()?;
        self.replay(&checkpoint_name(first), first, false, apply, &|read| progress(read, total))?;
        let (mut last, mut done) = (first, checkpoint_bytes);
        let length = loop {
            let name = log_name(last);
            if !names.contains(&name) {
                return Err(self.damaged(&name, "the file is missing"));
            }
            // A later log is written to only once this one is whole.
            let is_last = logs().filter(|log| *log > last).all(|log| size(&log_name(log)) == Ok(0));
            match self.replay(&name, last, is_last, apply, &|read| progress(done + read, total))? {
                Some(length) => break length,
                None => (last, done) = (last + 1, done + size(&name)?),
            }
        };
        // What was read may so far be only in the system's cache.
        (first..last)
            .map(log_name)
            .try_for_each(|name| self.on(&name, || self.0.append(&name)?.sync()))?;
        let (name, file) =
            (log_name(last), self.on(&log_name(last), || self.0.append(&log_name(last)))?);
        self.on(&name, || {
            file.truncate(length).and_then(|()| file.sync()).and_then(|()| self.0.sync())
        })?;
        self.remove_before(first)?;
        self.remove_where(|name| name.ends_with(DRAFT))?;
        let writer = Writer { file: file.into(), number: last, length, synced: length };
        Ok((Log::new(self.0.clone(), writer, done + length - checkpoint_bytes), checkpoint_bytes))
    }

    /// None if the file is whole, and otherwise where its last whole group ends.
    pub(crate) fn replay(
        &self,
        name: &str,
        number: u64,
        may_be_torn: bool,
        apply: &mut dyn FnMut(&[u8]) -> Result<()>,
        progress: &dyn Fn(u64),
    ) -> Result<Option<u64>> {
        let (mut reader, mut group, mut whole) =
            (Reader::new(self.on(name, || self.0.read(name))?, number), Vec::new(), 0);
        while let Some((kind, record)) = self.on(name, || reader.next())? {
            group.extend((!record.is_empty()).then_some(record));
            match kind {
                Kind::End if reader.offset < reader.length => {
                    return Err(self.damaged(name, "bytes follow the file's end"));
                }
                Kind::End => return Ok(None),
                Kind::Last => group
                    .drain(..)
                    .try_for_each(|record| apply(&record))
                    .map_err(|error| error.at(self.0.path().join(name).display()))?,
                Kind::Part | Kind::Synced => {}
            }
            whole = if group.is_empty() { reader.offset } else { whole };
            progress(reader.offset);
        }
        match !may_be_torn
            || reader.offset < reader.length
                && self.on(name, || reader.is_damaged(self.0.read(name)?.1))?
        {
            true => {
                Err(self
                    .damaged(name, format_args!("the file is damaged at byte {}", reader.offset)))
            }
            false => Ok(Some(whole)),
        }
    }

    /// Removes what checkpoint `first` has replaced. Later drafts may be in use, and stay.
    fn remove_before(&self, first: u64) -> Result<()> {
        self.remove_where(|name| {
            let name = name.strip_suffix(DRAFT).unwrap_or(name);
            let is_old = |kind: &str| number(name, kind).is_some_and(|number| number < first);
            is_old("log") || is_old("checkpoint") || is_old(SKIPPED)
        })
    }

    fn remove_where(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        for name in self.names()? {
            if is_unwanted(&name) {
                self.on(&name, || self.0.remove(&name))?;
            }
        }
        Ok(())
    }
}

/// Ends the present log, and goes on in the one that follows a checkpoint.
type Turn = Box<dyn FnOnce() -> Result<()> + Send>;

impl Log {
    /// Makes the files for a checkpoint, and returns it with what starts the log after it. That is
    /// to be called at the moment whose state the checkpoint is to hold. If it fails, the checkpoint
    /// must be dropped. Only one checkpoint may be under way at a time.
    pub fn checkpoint(self: &Arc<Self>) -> Result<(Checkpoint, Turn)> {
        self.save()?;
        let folder = DataFolder(self.disk.clone());
        let number = self.number() + 1;
        let next = folder.create(&log_name(number), number)?;
        folder.on("", || self.disk.sync())?;
        let log = self.clone();
        let turn: Turn = Box::new(move || log.turn(next));
        Ok((folder.checkpoint(number)?, turn))
    }
}

impl Checkpoint {
    fn name(&self) -> String {
        checkpoint_name(self.writer.number)
    }

    pub fn write(&mut self, record: &[u8]) -> Result<()> {
        /// Syncing as it goes keeps the log's own syncs from waiting behind all of it.
        const SYNC_BYTES: u64 = 16 << 20;
        self.folder.on(&self.name(), || {
            self.writer.write(Kind::Last, record)?;
            if self.writer.length > self.writer.synced + SYNC_BYTES {
                self.writer.file.sync()?;
                self.writer.synced = self.writer.length;
            }
            Ok(())
        })
    }

    /// Puts it in place, removes what it replaces, and returns its size.
    pub fn finish(mut self) -> Result<u64> {
        let (name, DataFolder(disk)) = (self.name(), &self.folder);
        self.folder.on(&name, || {
            self.writer.write(Kind::End, &[]).and_then(|()| self.writer.file.sync())?;
            disk.rename(&format!("{name}{DRAFT}"), &name).and_then(|()| disk.sync())
        })?;
        self.folder.remove_before(self.writer.number).map(|()| self.writer.length)
    }

    /// Finishes a new folder's first checkpoint, and the folder with it.
    pub fn found(self) -> Result<()> {
        let (folder, draft) = (self.folder.clone(), format!("{FORMAT}{DRAFT}"));
        self.finish()?;
        let file = folder.create(&draft, 0)?.file;
        folder.on(FORMAT, || {
            file.write(format!("{FORMAT_WORDS}{VERSION}\n").as_bytes())
                .and_then(|()| file.sync())?;
            folder.0.rename(&draft, FORMAT).and_then(|()| folder.0.sync())
        })
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        let _ = self.folder.0.remove(&(self.name() + DRAFT));
    }
}
