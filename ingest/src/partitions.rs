//! Where each of a topic's partitions has been read to, and whether the topic still holds what
//! that assumes.

use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Error, Result};
use viewmill_kafka::{Scout, Topic};

/// Enough of a message to tell it from another that has taken its offset.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub partition: usize,
    pub offset: i64,
    timestamp: Option<i64>,
    bytes: usize,
}

impl Trace {
    /// Whether its offset still has this message. None if it has expired or been compacted away.
    pub fn stands(self, extent: &Extent, scout: &Scout) -> Result<Option<bool>> {
        let (mut found, start) = (None, extent.starts.get(self.partition));
        if start.is_some_and(|start| *start <= self.offset) {
            scout.read(self.partition, self.offset, |message| {
                found = message.map(Trace::of);
                false
            })?;
        }
        Ok(found.filter(|found| found.offset == self.offset).map(|found| found == self))
    }

    pub fn of(message: &BorrowedMessage) -> Self {
        Self {
            partition: message.partition() as usize,
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            bytes: message.key_len() + message.payload_len(),
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// For each partition, the offset to read next.
    pub next: Vec<i64>,
    /// The last message that was read.
    pub last: Option<Trace>,
}

/// The offsets at which the partitions begin, and those at which their committed messages end.
#[derive(Clone, Default)]
pub(crate) struct Extent {
    pub starts: Vec<i64>,
    pub ends: Vec<i64>,
}

impl Extent {
    pub fn of(topic: &Topic, scout: &Scout) -> Result<Self> {
        let count = scout.partitions()?.ok_or_else(|| topic.failure("it does not exist"))?;
        Ok(Self {
            starts: scout.offsets(count, Offset::Beginning)?,
            ends: scout.offsets(count, Offset::End)?,
        })
    }
}

impl Position {
    /// Whether this is a position in another topic of the same name. `witness` is a message that
    /// was read, and is looked at again.
    pub fn is_foreign(
        &self,
        extent: &Extent,
        witness: Option<Trace>,
        scout: &Scout,
    ) -> Result<bool> {
        if self.next.len() > extent.ends.len()
            || self.next.iter().zip(&extent.ends).any(|(next, end)| next > end)
        {
            return Ok(true);
        }
        Ok(witness.map(|witness| witness.stands(extent, scout)).transpose()? == Some(Some(false)))
    }

    /// The error for the offsets that have expired unread, if any have.
    pub fn expired(&self, extent: &Extent, topic: &Topic) -> Option<Error> {
        let gaps = self
            .next
            .iter()
            .zip(&extent.starts)
            .enumerate()
            .filter(|(_, (next, start))| next < start);
        let gaps = gaps
            .map(|(partition, (next, start))| {
                format!("partition {partition}, offsets {next} to {}", start - 1)
            })
            .reduce(|a, b| format!("{a}; {b}"))?;
        Some(Code::WrongState.error(format!(
            "topic \"{}\", {gaps}: the messages expired before they were read",
            topic.name
        )))
    }
}
