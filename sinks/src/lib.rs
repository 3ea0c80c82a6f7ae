//! Sinks: a relation's changes, delivered once each on a thread of their own. It knows nothing of
//! sources or SQL.
//!
//! A destination commits whole epochs, and with them the number of the last. After any failure,
//! and after a restart, the sink asks for that number and goes on after it.

mod backlog;
mod envelope;
mod folder;
mod progress;
mod sink;
mod topic;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Epoch, OptionList, Result, Secrets};

pub use backlog::{Delivery, Waiting};
pub use sink::{Sink, Watch};

use envelope::Wrapper;
use folder::Folder;
use topic::Producer;

/// What the engine's sinks have in common.
#[derive(Clone)]
pub struct Setting {
    /// Each time that the data folder was opened: a random number, and the first epoch of that
    /// time. The last is the present one.
    pub runs: Arc<[(u64, Epoch)]>,
    /// The data folder, if there is one.
    pub folder: Option<PathBuf>,
    /// Returns once all that the sinks have been sent is on disk.
    pub saved: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

/// What a destination keeps of its last commit.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Committed {
    sink: u64,
    run: u64,
    epoch: Epoch,
}

trait Destination: Send {
    /// Fails, before a new sink is made, if its changes could not go here.
    fn claim(&mut self) -> Result<()> {
        Ok(())
    }

    /// Readies it for the sink, and shuts out any earlier writer. Unless the sink `is_new`, it
    /// returns the last commit.
    fn open(&mut self, sink: u64, run: u64, is_new: bool) -> Result<Option<Committed>>;

    /// Commits all of `epochs` or none.
    fn write(&mut self, epochs: &[Delivery], committed: Committed) -> Result<()>;

    /// The least time from one commit to the next, so that small epochs share one.
    fn spacing(&self) -> Duration;
}

/// A sink whose options have been checked, and which has touched nothing yet.
pub struct Prepared {
    /// The `null` sink has none.
    destination: Option<Box<dyn Destination>>,
    secrets: Secrets,
    /// The columns that must tell the rows apart, where the relation does not promise it.
    pub unpromised_key: Option<Vec<usize>>,
}

impl Prepared {
    /// For rows of `schema`, which `key` tells apart if there is one. A `path` is relative to `base`.
    pub fn new(
        options: OptionList,
        base: &Path,
        schema: &SchemaRef,
        key: Option<&[usize]>,
        setting: &Setting,
    ) -> Result<Self> {
        let (mut options, secrets) = options.resolved()?;
        let prepare = || {
            let connector =
                options.choice("connector", &["file", "kafka", "null"].map(|word| (word, word)))?;
            let connector = connector.ok_or_else(|| options.missing("connector"))?;
            let wrapper = Wrapper::new(&mut options, schema, key, connector == "kafka")?;
            let unpromised_key = wrapper.unpromised_key(key);
            let destination: Option<Box<dyn Destination>> = match connector {
                "file" => Some(Box::new(Folder::new(
                    &mut options,
                    base,
                    wrapper,
                    setting.folder.is_some(),
                )?)),
                "kafka" => Some(Box::new(Producer::new(&mut options, wrapper)?)),
                _ => None,
            };
            options.finish().map(|()| (destination, unpromised_key))
        };
        let (destination, unpromised_key) = prepare().map_err(|error| secrets.hide(error))?;
        Ok(Self { destination, secrets, unpromised_key })
    }

    pub fn is_null(&self) -> bool {
        self.destination.is_none()
    }

    /// Fails if a new sink could not have the destination.
    pub fn claim(&mut self) -> Result<()> {
        self.destination
            .iter_mut()
            .try_for_each(|destination| destination.claim())
            .map_err(|error| self.secrets.hide(error))
    }
}

fn bytes(changes: &[ChangeBatch]) -> usize {
    /// What an epoch takes besides its rows.
    const EPOCH_BYTES: usize = 2048;
    EPOCH_BYTES + changes.iter().map(ChangeBatch::bytes).sum::<usize>()
}
