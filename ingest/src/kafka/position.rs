//! How far one topic has been read. These types are part of the stored format.

use serde::{Deserialize, Serialize};
use viewmill_change::{Result, cbor};
use viewmill_format::SnapshotId;
use viewmill_kafka::Fetched;

/// Stands for the offset at which a partition begins, until its leader has been asked.
pub(super) const UNPLACED: i64 = -1;

/// Enough of a message to tell it from another that has taken its offset.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Trace {
    partition: usize,
    pub offset: i64,
    pub timestamp: Option<i64>,
    bytes: usize,
}

impl Trace {
    pub fn of(message: &Fetched) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp,
            bytes: message.size(),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// For each partition, the offset to read next.
    pub next: Vec<i64>,
    /// A stored position with no `traces` has here the last message that was read.
    last: Option<Trace>,
    /// The topic's id, if the broker gives one.
    #[serde(default)]
    pub id: Option<[u8; 16]>,
    /// For each partition, the last message that was read.
    #[serde(default)]
    pub traces: Vec<Option<Trace>>,
    /// For each partition, a time before which no unread tombstone that matters was written.
    #[serde(default)]
    pub sound_millis: Vec<i64>,
    /// The id of the snapshot of Debezium's that the rows come from.
    #[serde(default)]
    pub snapshot: Option<SnapshotId>,
    /// The topic matched a pattern, and is known to be gone.
    #[serde(default)]
    pub is_deleted: bool,
}

impl Position {
    pub fn at(next: Vec<i64>) -> Self {
        let mut position = Self { next, ..Self::default() };
        position.widen(0);
        position
    }

    pub fn decode(mark: &[u8]) -> Result<Self> {
        let mut position: Self = cbor::decode(mark)?;
        position.widen(0);
        if let Some(last) = position.last.take()
            && let Some(trace) = position.traces.get_mut(last.partition)
        {
            *trace = Some(last);
        }
        Ok(position)
    }

    /// Makes room for that many `partitions`. One that is added is read from offset 0, so that it
    /// shows if some of its messages have expired already.
    pub fn widen(&mut self, partitions: usize) {
        let partitions = partitions.max(self.next.len());
        self.next.resize(partitions, 0);
        self.traces.resize(partitions, None);
        self.sound_millis.resize(partitions, 0);
    }

    /// Whether the two differ in more than their times.
    pub fn differs(&self, other: &Self) -> bool {
        self.next != other.next
            || self.id != other.id
            || self.traces != other.traces
            || self.snapshot != other.snapshot
            || self.is_deleted != other.is_deleted
    }
}
