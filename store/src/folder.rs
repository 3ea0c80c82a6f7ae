//! The data folder: its format's version, the last checkpoint, and the logs since. Checkpoint `n`
//! holds the state at the start of log `n`. What a record means is the engine's business.

use std::io::{self, Read};
use std::sync::Arc;

use viewmill_change::{Code, Error, Result};

use crate::checkpoint::Checkpoint;
use crate::disk::Disk;
use crate::frame::{Kind, Reader, Writer};
use crate::log::{Log, log_name};

const VERSION: u64 = 2;
const FORMAT: &str = "FORMAT";
const FORMAT_WORDS: &str = "viewmill data folder, version ";
/// Ends the name of a file that is not whole yet.
pub(crate) const DRAFT: &str = ".draft";
/// Begins the name of a file that lists the views which a replay passes over.
pub(crate) const SKIPPED: &str = "skipped";
/// Begins the name of a file of runs.
pub(crate) const RUNS: &str = "runs";
/// Syncing a long file as it grows keeps the log's own syncs from waiting behind all of it.
pub(crate) const SYNC_BYTES: u64 = 16 << 20;

pub(crate) fn checkpoint_name(number: u64) -> String {
    format!("checkpoint-{number:010}")
}

pub(crate) fn number(name: &str, kind: &str) -> Option<u64> {
    name.strip_prefix(kind)?.strip_prefix('-')?.parse().ok()
}

#[derive(Clone)]
pub struct DataFolder(Arc<dyn Disk>);

impl DataFolder {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.0
    }

    /// Does `work`, and names the file in its error.
    pub(crate) fn on<T>(&self, name: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        work().map_err(|cause| {
            Code::of_disk(&cause).error(cause.to_string()).at(self.0.path().join(name).display())
        })
    }

    pub(crate) fn damaged(&self, name: &str, fault: impl std::fmt::Display) -> Error {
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
                Checkpoint::new(self, first, true)
            }
        }
    }

    /// Begins a copy. It starts at 1, so that an unfinished one is never taken for an empty folder.
    pub fn backup(&self) -> Result<Checkpoint> {
        self.begin(1)
    }

    /// Makes it a folder of this release's format, in one step.
    pub(crate) fn write_version(&self) -> Result<()> {
        let draft = format!("{FORMAT}{DRAFT}");
        let file = self.create(&draft, 0)?.file;
        self.on(FORMAT, || {
            file.write(format!("{FORMAT_WORDS}{VERSION}\n").as_bytes())
                .and_then(|()| file.sync())?;
            self.0.rename(&draft, FORMAT).and_then(|()| self.0.sync())
        })
    }

    fn version(&self) -> Result<u64> {
        let text = self.on(FORMAT, || io::read_to_string(self.0.read(FORMAT)?.1.take(256)))?;
        match text.trim_end().strip_prefix(FORMAT_WORDS).and_then(|version| version.parse().ok()) {
            Some(known @ 1..=VERSION) => Ok(known),
            Some(newer) if newer > VERSION => {
                let error = Code::Unsupported.error(format!("the data folder has format version {newer}, and this release reads up to {VERSION}"));
                Err(error.at(self.0.path().display()).with_hint("use a newer release of Viewmill"))
            }
            _ => Err(self.damaged(FORMAT, "it names no format version")),
        }
    }

    /// Gives `apply` every record that counts, and tells `progress` the bytes read and their total.
    /// Only when all are applied is anything changed. Also returns the size of the checkpoint
    /// and its runs.
    pub fn open(
        &self,
        apply: &mut dyn FnMut(&[u8]) -> Result<()>,
        progress: &dyn Fn(u64, u64),
    ) -> Result<(Log, u64)> {
        if !self.names()?.iter().any(|name| name == FORMAT) {
            self.begin(0)?.found()?;
        }
        let version = self.version()?;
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
        let is_unfinished = |name: &str| number(name, RUNS).is_some_and(|file| file > first);
        self.remove_where(|name| name.ends_with(DRAFT) || is_unfinished(name))?;
        // Each version only adds kinds of files and records, so an older folder is also one of this
        // version. It says so before anything is written that an older release could not read.
        if version < VERSION {
            self.write_version()?;
        }
        let writer = Writer { file: file.into(), number: last, length, synced: length };
        let runs = self.names()?.into_iter().filter(|name| number(name, RUNS).is_some());
        let run_bytes = runs.map(|name| size(&name)).sum::<Result<u64>>()?;
        let log = Log::new(self.0.clone(), writer, done + length - checkpoint_bytes);
        Ok((log, checkpoint_bytes + run_bytes))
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
    pub(crate) fn remove_before(&self, first: u64) -> Result<()> {
        self.remove_where(|name| {
            let name = name.strip_suffix(DRAFT).unwrap_or(name);
            let is_old = |kind: &str| number(name, kind).is_some_and(|number| number < first);
            is_old("log") || is_old("checkpoint") || is_old(SKIPPED)
        })
    }

    pub(crate) fn remove_where(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        for name in self.names()? {
            if is_unwanted(&name) {
                self.on(&name, || self.0.remove(&name))?;
            }
        }
        Ok(())
    }
}
