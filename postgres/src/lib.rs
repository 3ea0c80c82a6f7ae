//! What PostgreSQL sources and sinks share: connections, the replication stream, and what the
//! database's catalog says. It knows nothing of Arrow's columns.
//!
//! Every call blocks its thread, and asks a [`Watch`] meanwhile whether it is still wanted.

mod client;
mod description;
mod faults;
mod names;
pub mod pgoutput;
mod publication;
mod settings;
mod slot;
mod stream;

use std::pin::pin;
use std::time::Duration;

use tokio::runtime::Runtime;
use viewmill_change::Result;

pub use client::{Client, Parameter, Row};
pub use description::{Attribute, Description, Leaf, describe, tables_in};
pub use names::{MAX_NAME_BYTES, TableName, quoted};
pub use publication::Publication;
pub use settings::{IDENTITY_OPTION, Settings, new_identity};
pub use slot::{Slot, SlotFacts};
pub use stream::{Bell, Event, Stream};

/// A place in the database's write-ahead log.
pub type Lsn = u64;

/// Long work asks this now and then, and ends with its error.
pub type Watch<'a> = &'a dyn Fn() -> Result<()>;

/// The longest that a wait goes without asking its [`Watch`].
const PATIENCE: Duration = Duration::from_millis(20);

/// A runtime that runs only while a thread waits on it, so that no row passes between threads.
fn new_runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

fn wait<T>(runtime: &Runtime, watch: Watch, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime.block_on(async {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout(PATIENCE, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => watch()?,
            }
        }
    })
}
