//! Partitions that wait for another. Debezium sends a change of key as a delete and a create, which
//! can be in different partitions, and the create may lack values that only the deleted row has. If
//! it is read first, its partition is set aside while the others go on.

use std::time::{Duration, Instant};

use viewmill_change::Result;
use viewmill_kafka::Fetched;

use super::reader::{Lane, Reader, lane};

/// How long the delete, which was sent first, may take to reach its partition.
const MAX_SKEW: Duration = Duration::from_secs(1);

struct Aside {
    /// All that has been received of the partition. The first is the create.
    messages: Vec<Fetched>,
    since: Instant,
    /// Offsets of the topic's partitions that the delete must be before, once they have been noted.
    ends: Option<Vec<i64>>,
}

impl Aside {
    /// Whether each partition has been read past where the delete could be, or is set aside too.
    fn is_hopeless(&self, reader: &Reader) -> bool {
        let stream = &reader.streams[self.messages[0].topic];
        self.ends.as_ref().is_some_and(|ends| {
            let mut partitions = stream.partitions.iter().zip(&stream.position.next).zip(ends);
            partitions.all(|((partition, next), end)| partition.is_paused || next >= end)
        })
    }
}

#[derive(Default)]
pub(super) struct Asides {
    waiting: Vec<Aside>,
    /// That of the reader when the messages were received.
    generation: u64,
    /// The lane and offset of a create whose delete is not to be found.
    abandoned: Option<(Lane, i64)>,
}

impl Asides {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Sets aside the partition of the first message that has been received, unless that has been
    /// tried in vain. It says whether it did.
    pub fn add(&mut self, reader: &mut Reader) -> Result<bool> {
        let Some(first) = reader.received.first() else { return Ok(false) };
        let own = lane(first);
        if self.abandoned == Some((own, first.offset())) {
            return Ok(false);
        }
        reader.set_paused(own, true)?;
        self.follow(reader);
        let messages = reader.received.extract_if(.., |message| lane(message) == own).collect();
        self.waiting.push(Aside { messages, since: Instant::now(), ends: None });
        Ok(true)
    }

    /// Forgets what the reader will receive again.
    pub fn follow(&mut self, reader: &Reader) {
        if std::mem::replace(&mut self.generation, reader.generation) != reader.generation {
            self.waiting.clear();
        }
    }

    /// Gives the reader back one partition's messages, if their create no longer `is_early`, or the
    /// other partitions have been read far enough without its delete.
    pub fn review(
        &mut self,
        reader: &mut Reader,
        mut is_early: impl FnMut(&Reader, &[Fetched]) -> Result<bool>,
    ) -> Result<()> {
        let is_due = |aside: &Aside| aside.ends.is_none() && aside.since.elapsed() > MAX_SKEW;
        if let Some(at) = self.waiting.iter().position(is_due) {
            reader.survey()?;
            let partitions = &reader.streams[self.waiting[at].messages[0].topic].partitions;
            if partitions.iter().all(|partition| partition.has_leader) {
                self.waiting[at].ends = Some(partitions.iter().map(|it| it.extent.end).collect());
            } else {
                self.waiting[at].since = Instant::now();
                return reader.check_leaders();
            }
        }
        self.follow(reader);
        for at in 0..self.waiting.len() {
            if !is_early(reader, &self.waiting[at].messages[..1])? {
                return self.give_back(at, reader);
            }
        }
        // A later create may be waiting for a delete that stands behind the oldest.
        let oldest =
            (0..self.waiting.len()).min_by_key(|&at| self.waiting[at].messages[0].timestamp);
        match oldest {
            Some(at) if self.waiting[at].is_hopeless(reader) => {
                let create = &self.waiting[at].messages[0];
                self.abandoned = Some((lane(create), create.offset()));
                self.give_back(at, reader)
            }
            _ => Ok(()),
        }
    }

    fn give_back(&mut self, at: usize, reader: &mut Reader) -> Result<()> {
        let Aside { messages, .. } = self.waiting.swap_remove(at);
        let own = lane(&messages[0]);
        reader.received.splice(..0, messages);
        reader.set_paused(own, false)
    }
}
