//! Sinks: a relation's changes, delivered once each on a thread of their own. It knows nothing of
//! sources or SQL.
//!
//! A destination commits changes together with a record of how far they go. After any failure,
//! and after a restart, the sink asks for that record and goes on from there. A webhook has no such
//! record, so it may be sent changes again.

mod backlog;
mod database;
mod destination;
mod envelope;
mod folder;
mod order;
mod sink;
mod topic;
mod webhook;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{ChangeBatch, Epoch, Error, OptionList, Result, Secrets, types};

pub use backlog::{Delivery, Waiting};
pub use sink::{Sink, Watch};

use database::Database;
use destination::Destination;
use envelope::{Envelope, Wrapper};
use folder::Folder;
use topic::Producer;
use webhook::Webhook;

/// Takes a sink's identity, and the cause of its stall or else None.
type Report = dyn Fn(u64, Option<&Error>) + Send + Sync;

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
    /// Called when a sink stalls, when the cause changes, and when it goes on.
    pub report: Arc<Report>,
}

/// A sink whose options have been checked, and which has touched nothing yet.
pub struct Prepared {
    /// The `null` sink has none.
    destination: Option<Box<dyn Destination>>,
    secrets: Secrets,
    /// The types of the columns that it writes.
    types: Vec<DataType>,
    is_append: bool,
    /// The columns that must tell the rows apart, where the relation does not promise it.
    pub unpromised_key: Option<Vec<usize>>,
}

impl Prepared {
    /// For rows of `schema`, which `key` tells apart if there is one. A `path` is relative to `base`.
    /// A sink to PostgreSQL has its connection's options in `database`.
    pub fn new(
        options: OptionList,
        database: Option<&OptionList>,
        base: &Path,
        schema: &SchemaRef,
        key: Option<&[usize]>,
        setting: &Setting,
    ) -> Result<Self> {
        let (mut options, mut secrets) = options.resolved()?;
        let (database, more) = database.cloned().unwrap_or_default().resolved()?;
        secrets.extend(more);
        let prepare = || {
            let connectors = ["file", "http", "kafka", "null", "postgres"].map(|word| (word, word));
            let connector = options.choice("connector", &connectors)?;
            let connector = connector.ok_or_else(|| options.missing("connector"))?;
            let wrapper = match connector {
                "http" => Webhook::wrapper(&mut options, schema)?,
                "postgres" => Database::wrapper(&mut options, schema, key)?,
                _ => Wrapper::new(&mut options, schema, key, connector == "kafka")?,
            };
            let unpromised_key = wrapper.unpromised_key(key);
            let is_append = wrapper.envelope == Envelope::Append;
            let destination: Option<Box<dyn Destination>> = match connector {
                "file" => Some(Box::new(Folder::new(
                    &mut options,
                    base,
                    wrapper,
                    setting.folder.is_some(),
                )?)),
                "kafka" => Some(Box::new(Producer::new(&mut options, wrapper)?)),
                "http" => Some(Box::new(Webhook::new(&mut options, wrapper)?)),
                "postgres" => Some(Box::new(Database::new(&mut options, database, wrapper)?)),
                _ => None,
            };
            options.finish().map(|()| (destination, is_append, unpromised_key))
        };
        let (destination, is_append, unpromised_key) =
            prepare().map_err(|error| secrets.hide(error))?;
        Ok(Self { destination, secrets, types: types::of(schema), is_append, unpromised_key })
    }

    pub fn is_null(&self) -> bool {
        self.destination.is_none()
    }

    /// Whether it writes bare rows, and so has no way to take one back.
    pub fn is_append(&self) -> bool {
        self.is_append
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
