//! A folder of whole files. Each holds whole epochs, is named after its last one, and is written
//! under a hidden name and then renamed, so that a reader never sees a part of one.
//!
//! With a data folder, a file is committed when `.sink` names its epoch. So a reader may take the
//! files away, and one that was committed but not yet renamed is renamed at the next start.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use viewmill_change::{Code, Epoch, Error, OptionList, Result};
use viewmill_format::{Encoder, Format};

use crate::backlog::Delivery;
use crate::destination::{Committed, Delivered, Destination};
use crate::envelope::{Envelope, Order, Wrapper};

const RECORD: &str = ".sink";
const UNFINISHED: &str = ".unfinished";

pub(crate) struct Folder {
    path: PathBuf,
    format: Format,
    escape_formulas: bool,
    wrapper: Wrapper,
    is_durable: bool,
    /// The folder itself, locked against other sinks.
    lock: Option<File>,
    committed: Option<Committed>,
}

fn taken() -> Error {
    Code::WrongState
        .error("the folder holds another sink's files")
        .with_hint("remove the folder, or choose another path")
}

impl Folder {
    pub fn new(
        options: &mut OptionList,
        base: &Path,
        wrapper: Wrapper,
        is_durable: bool,
    ) -> Result<Self> {
        let (path, format) =
            (base.join(options.required("path")?), Format::take(options)?.unwrap_or(Format::Json));
        let escape_formulas =
            format == Format::Csv && options.flag("escape_formulas")?.unwrap_or(false);
        Encoder::check(format, &wrapper.schema)?;
        Ok(Self { path, format, escape_formulas, wrapper, is_durable, lock: None, committed: None })
    }

    fn blamed<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| error.at(self.path.display()))
    }

    /// Makes and locks the folder, and returns the names in it.
    fn enter(&mut self) -> Result<Vec<String>> {
        self.lock = None;
        fs::create_dir_all(&self.path)?;
        let folder = File::open(&self.path)?;
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(taken()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Ok(()) => self.lock = Some(folder),
        }
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect()
    }

    fn unfinished(&self, epoch: Epoch) -> PathBuf {
        self.path.join(format!("{UNFINISHED}-{epoch}"))
    }

    /// Renames within the folder, in a way that lasts if it must.
    fn rename(&self, from: &Path, to: &str) -> Result<()> {
        fs::rename(from, self.path.join(to))?;
        Ok(self.lock.iter().filter(|_| self.is_durable).try_for_each(File::sync_all)?)
    }

    fn publish(&self, epoch: Epoch) -> Result<()> {
        self.rename(&self.unfinished(epoch), &format!("{epoch:020}.{}", self.format.name()))
    }

    fn recover(&mut self, sink: u64) -> Result<Option<Committed>> {
        let names = self.enter()?;
        if self.is_durable {
            self.committed = match fs::read(self.path.join(RECORD)) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                bytes => Some(
                    serde_json::from_slice(&bytes?)
                        .ok()
                        .filter(|committed: &Committed| committed.sink == sink)
                        .ok_or_else(taken)?,
                ),
            };
        }
        for path in names
            .iter()
            .filter(|name| name.starts_with(UNFINISHED))
            .map(|name| self.path.join(name))
        {
            match self.committed.filter(|committed| path == self.unfinished(committed.epoch)) {
                Some(committed) => self.publish(committed.epoch)?,
                None => fs::remove_file(path)?,
            }
        }
        Ok(self.committed)
    }

    fn commit(&mut self, epochs: &[Delivery], committed: Committed) -> Result<()> {
        let file = File::create(self.unfinished(committed.epoch))?;
        let mut encoder = Encoder::new(
            file.try_clone()?,
            self.format,
            &self.wrapper.schema,
            self.escape_formulas,
        )?;
        for (epoch, changes) in epochs {
            for wrapped in self.wrapper.wrap(*epoch, changes, Order::Any)? {
                if self.wrapper.envelope == Envelope::Append {
                    for copies in wrapped.changes.repeated() {
                        encoder.write(&copies?.rows(&self.wrapper.schema)?)?;
                    }
                } else {
                    encoder.write(&wrapped.records)?;
                }
            }
        }
        encoder.finish()?;
        if self.is_durable {
            file.sync_all()?;
            let path = self.path.join(UNFINISHED);
            let mut record = File::create(&path)?;
            record
                .write_all(&serde_json::to_vec(&committed).expect("it is plain data"))
                .and_then(|()| record.sync_all())?;
            self.rename(&path, RECORD)?;
        }
        self.committed = Some(committed);
        self.publish(committed.epoch)
    }
}

impl Destination for Folder {
    /// Mixed with ours, another sink's changes would count twice.
    fn claim(&mut self) -> Result<()> {
        let is_output = |name: &String| {
            name == RECORD
                || name
                    .split('.')
                    .next()
                    .is_some_and(|stem| stem.len() == 20 && stem.parse::<u64>().is_ok())
        };
        self.blamed(
            |folder| if folder.enter()?.iter().any(is_output) { Err(taken()) } else { Ok(()) },
        )
    }

    fn open(&mut self, sink: u64, _: u64, _: Delivered) -> Result<Option<Committed>> {
        self.blamed(|folder| folder.recover(sink))
    }

    fn write(&mut self, epochs: &[Delivery], goal: Committed) -> Result<Option<Committed>> {
        self.blamed(|folder| folder.commit(epochs, goal))?;
        Ok(Some(goal))
    }

    fn remembered(&mut self) -> Option<&mut Option<Committed>> {
        Some(&mut self.committed)
    }

    fn spacing(&self) -> Duration {
        Duration::from_millis(250)
    }
}
