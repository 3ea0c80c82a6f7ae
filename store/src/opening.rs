//! Beginning a data folder, and recovering one.

use viewmill_change::{Code, Result};

use crate::checkpoint::Checkpoint;
use crate::folder::{DRAFT, DataFolder, FORMAT, RUNS, VERSION, checkpoint_name, number};
use crate::frame::Writer;
use crate::log::{Log, log_name};

impl DataFolder {
    /// Begins a new folder, which is one only after [`Checkpoint::found`]. It may hold nothing but
    /// what an earlier attempt left.
    fn begin(&self, first: u64) -> Result<Checkpoint> {
        let is_left_over = |name: &str| {
            let is_empty = || self.disk.read(name).is_ok_and(|(bytes, _)| bytes == 0);
            name.starts_with('.')
                || name == "lost+found"
                || name == format!("{FORMAT}{DRAFT}")
                || name.strip_suffix(DRAFT).unwrap_or(name) == checkpoint_name(0)
                || name == log_name(0) && is_empty()
        };
        let names = self.names()?;
        let is_ours = |name: &String| {
            !is_left_over(name) && number(name, "log").or(number(name, "checkpoint")).is_some()
        };
        match names.iter().find(|name| !is_left_over(name)) {
            Some(_) if names.iter().any(is_ours) && !names.contains(&FORMAT.into()) => {
                Err(self.damaged(FORMAT, "the file is missing"))
            }
            Some(name) => Err(Code::WrongState
                .error(format!("the folder is not empty: it holds {name}"))
                .at(self.disk.path().display())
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

    /// The format version that opening it will give it, if it has an earlier one.
    pub fn upgrade(&self) -> Option<u64> {
        self.version().is_ok_and(|version| version < VERSION).then_some(VERSION)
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
        let size = |name: &str| self.on(name, || self.disk.read(name)).map(|(bytes, _)| bytes);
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
            .try_for_each(|name| self.on(&name, || self.disk.append(&name)?.sync()))?;
        let (name, file) =
            (log_name(last), self.on(&log_name(last), || self.disk.append(&log_name(last)))?);
        self.on(&name, || {
            file.truncate(length).and_then(|()| file.sync()).and_then(|()| self.disk.sync())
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
        let log = Log::new(self.disk.clone(), writer, done + length - checkpoint_bytes);
        Ok((log, checkpoint_bytes + run_bytes))
    }
}
