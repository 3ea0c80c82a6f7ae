//! What a sink asks of the place that it writes to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Epoch, Error, Result};

use crate::backlog::Delivery;

/// The remedy when a destination cannot be brought back in step with the sink.
pub(crate) const START_OVER: &str =
    "drop the sink and create it again, with a destination that is empty";

/// What a destination keeps of its last commit.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Committed {
    pub sink: u64,
    pub run: u64,
    pub epoch: Epoch,
    /// Present if the commit ended inside `epoch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

/// The first `records` of an epoch that has `of` in all, in the order of their values.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Part {
    pub records: u64,
    pub of: u64,
}

impl Committed {
    /// The last epoch that has been delivered whole.
    pub fn whole_epoch(&self) -> Option<Epoch> {
        match self.part {
            Some(_) => self.epoch.checked_sub(1),
            None => Some(self.epoch),
        }
    }
}

/// What a sink knows, before it asks its destination, of what it has delivered.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivered {
    /// This process made the sink, and has not tried to write.
    Nothing,
    /// Only a checkpoint records a delivery, so a process that was killed may have made some.
    Unknown,
    Something,
}

/// The last epoch of which a receiver has taken anything from this process, and how many of its changes.
pub(crate) type Taken = Option<(Epoch, usize)>;

pub(crate) trait Destination: Send {
    /// Fails, before a new sink is made, if its changes could not go here.
    fn claim(&mut self) -> Result<()> {
        Ok(())
    }

    /// Readies it for the sink, shuts out any earlier writer, and returns the last commit.
    fn open(&mut self, sink: u64, run: u64, delivered: Delivered) -> Result<Option<Committed>>;

    /// Makes one commit, and returns it. That is `goal` if it holds all of `epochs`, and otherwise
    /// the caller comes again with those that are not yet whole.
    ///
    /// None means that it committed nothing, and will do better once it has been opened again.
    fn write(&mut self, epochs: &[Delivery], goal: Committed) -> Result<Option<Committed>>;

    /// A destination that keeps no record has this instead. After a restart the sink goes on from
    /// what the engine has logged, and so may repeat epochs.
    fn taken(&mut self) -> Option<&mut Taken> {
        None
    }

    /// Its last commit, if it may keep that only in memory. The destination that takes its place is given it.
    fn remembered(&mut self) -> Option<&mut Option<Committed>> {
        None
    }

    /// Gives it a flag that is set once it must not wait long for an answer.
    fn heed(&mut self, _is_hurried: Arc<AtomicBool>) {}

    /// The user has told the sink to go on, so the next `open` gives way to no other writer.
    fn resume(&mut self) {}

    /// The least time from one commit to the next, so that small epochs share one.
    fn spacing(&self) -> Duration;
}

pub(crate) fn lost_record() -> Error {
    Code::WrongState
        .error("the destination has lost its record of what was delivered")
        .with_hint(START_OVER)
}
