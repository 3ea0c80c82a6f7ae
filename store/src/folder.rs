//! The data folder: its format's version, the last checkpoint, and the logs since. Checkpoint `n`
//! holds the state at the start of log `n`. What a record means is the engine's business.

use std::io::{self, Read};
use std::sync::Arc;

use viewmill_change::{Code, Error, Result};

use crate::disk::Disk;
use crate::frame::{Kind, Reader, Writer};

pub(crate) const VERSION: u64 = 2;
pub(crate) const FORMAT: &str = "FORMAT";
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
pub struct DataFolder {
    pub(crate) disk: Arc<dyn Disk>,
}

impl DataFolder {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk }
    }

    /// Does `work`, and names the file in its error.
    pub(crate) fn on<T>(&self, name: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        work().map_err(|cause| {
            Code::of_disk(&cause).error(cause.to_string()).at(self.disk.path().join(name).display())
        })
    }

    pub(crate) fn damaged(&self, name: &str, fault: impl std::fmt::Display) -> Error {
        Code::Damaged
            .error(fault.to_string())
            .at(self.disk.path().join(name).display())
            .with_hint("nothing has been changed; restore the folder from a backup")
    }

    pub(crate) fn names(&self) -> Result<Vec<String>> {
        self.on("", || self.disk.names())
    }

    pub(crate) fn create(&self, name: &str, number: u64) -> Result<Writer> {
        let file = self.on(name, || self.disk.append(name))?;
        self.on(name, || file.truncate(0))?;
        Ok(Writer { file: file.into(), number, length: 0, synced: 0 })
    }

    /// Makes it a folder of this release's format, in one step.
    pub(crate) fn write_version(&self) -> Result<()> {
        let draft = format!("{FORMAT}{DRAFT}");
        let file = self.create(&draft, 0)?.file;
        self.on(FORMAT, || {
            file.write(format!("{FORMAT_WORDS}{VERSION}\n").as_bytes())
                .and_then(|()| file.sync())?;
            self.disk.rename(&draft, FORMAT).and_then(|()| self.disk.sync())
        })
    }

    pub(crate) fn version(&self) -> Result<u64> {
        let text = self.on(FORMAT, || io::read_to_string(self.disk.read(FORMAT)?.1.take(256)))?;
        match text.trim_end().strip_prefix(FORMAT_WORDS).and_then(|version| version.parse().ok()) {
            Some(known @ 1..=VERSION) => Ok(known),
            Some(newer) if newer > VERSION => {
                let error = Code::Unsupported.error(format!("the data folder has format version {newer}, and this release reads up to {VERSION}"));
                Err(error
                    .at(self.disk.path().display())
                    .with_hint("use a newer release of Viewmill"))
            }
            _ => Err(self.damaged(FORMAT, "it names no format version")),
        }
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
            (Reader::new(self.on(name, || self.disk.read(name))?, number), Vec::new(), 0);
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
                    .map_err(|error| error.at(self.disk.path().join(name).display()))?,
                Kind::Part | Kind::Synced => {}
            }
            whole = if group.is_empty() { reader.offset } else { whole };
            progress(reader.offset);
        }
        match !may_be_torn
            || reader.offset < reader.length
                && self.on(name, || reader.is_damaged(self.disk.read(name)?.1))?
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
                self.on(&name, || self.disk.remove(&name))?;
            }
        }
        Ok(())
    }
}
