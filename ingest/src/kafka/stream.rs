//! One topic as it is being read, and the checks that it still holds what its position assumes.
//!
//! | Loss | Shows as |
//! |---|---|
//! | The topic was made again | Another id |
//! | Messages expired unread | A partition that begins after its position |
//! | A partition lost its tail | It ends before its position, or has another message where the last was read. Fetching starts with that one |
//! | Tombstones were purged unread | Offsets with no message, which are older than `delete.retention.ms` |

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use viewmill_change::{Code, Error, Result, cbor};
use viewmill_kafka::{Fetched, Fetcher, Kind, Survey, now_millis};

use super::position::{Position, Trace, UNPLACED};

/// Kafka's default for `delete.retention.ms`.
const USUAL_TOMBSTONE_MILLIS: i64 = 86_400_000;
/// While it stays connected, a source trusts tombstones to last this long. With a shorter time it
/// could never get through a topic, as it learns only every second that it has caught up.
const MIN_TOMBSTONE_MILLIS: i64 = 60_000;

/// Messages that the table needs, and can no longer have.
pub(super) struct Loss {
    pub cause: Error,
    remedy: Remedy,
}

/// How to go on without them.
enum Remedy {
    /// From the start of this many partitions.
    Restart(usize),
    /// From these offsets of these partitions.
    Move(Vec<(usize, i64)>),
    TrustTombstones,
    ForgetTopic,
}

/// What the broker does with a topic's old messages.
#[derive(Clone, Copy, PartialEq)]
enum Cleanup {
    Delete,
    /// It keeps a tombstone for this many milliseconds.
    Compact(i64),
    Unknown,
}

/// What is known of a partition beside its position.
#[derive(Clone, Default)]
pub(super) struct Partition {
    /// Where its committed messages began and ended when its leader last answered.
    pub extent: Range<i64>,
    pub has_leader: bool,
    pub is_paused: bool,
    is_fetched: bool,
    /// Nothing before this offset is left to receive.
    reached: i64,
    /// The offset after the last message that was received.
    received_to: i64,
    /// The message that must come first, as it is the last that was read before.
    unverified: Option<Trace>,
    /// An end that the position has yet to reach, and the time when it was the end.
    checkpoint: Option<(i64, i64)>,
}

impl Partition {
    /// Whether all before its noted end has been received.
    pub fn is_drained(&self) -> bool {
        self.is_fetched && self.reached >= self.extent.end
    }

    /// Whether something is due to arrive.
    pub fn is_behind(&self) -> bool {
        self.has_leader && !self.is_paused && !self.is_drained()
    }
}

pub(super) struct Stream {
    pub name: String,
    pub position: Position,
    /// The position as the table has it. None if the table is to be given it in any case.
    marked: Option<Position>,
    pub partitions: Vec<Partition>,
    /// The table deletes rows by tombstones.
    needs_tombstones: bool,
    cleanup: Cleanup,
    /// When the topic's settings were last read.
    pub configured: Option<Instant>,
    /// When fetching last began.
    connected_millis: i64,
    /// When messages last arrived, and whether more have since.
    pub heard: Instant,
    pub has_news: bool,
}

impl Stream {
    pub fn new(name: String, marked: Option<Position>, needs_tombstones: bool) -> Self {
        Self {
            name,
            position: marked.clone().unwrap_or_default(),
            marked,
            partitions: Vec::new(),
            needs_tombstones,
            cleanup: Cleanup::Unknown,
            configured: None,
            connected_millis: 0,
            heard: Instant::now(),
            has_news: false,
        }
    }

    /// Whether any check depends on the topic's settings.
    pub fn needs_settings(&self) -> bool {
        self.needs_tombstones || self.partitions.iter().any(|it| it.unverified.is_some())
    }

    /// Takes the topic's settings in, which are None if they are hidden.
    pub fn configure(&mut self, settings: Option<BTreeMap<String, String>>) {
        let settings = settings.unwrap_or_default();
        let life = settings.get("delete.retention.ms").and_then(|millis| millis.parse().ok());
        self.cleanup = match settings.get("cleanup.policy") {
            None => Cleanup::Unknown,
            Some(policy) if policy.contains("compact") => {
                Cleanup::Compact(life.unwrap_or(USUAL_TOMBSTONE_MILLIS))
            }
            Some(_) => Cleanup::Delete,
        };
        self.configured = Some(Instant::now());
    }

    /// How long a tombstone is sure to last. None if it does not matter.
    fn tombstone_millis(&self) -> Option<i64> {
        match self.cleanup {
            _ if !self.needs_tombstones => None,
            Cleanup::Delete => None,
            Cleanup::Compact(millis) => Some(millis),
            Cleanup::Unknown => Some(USUAL_TOMBSTONE_MILLIS),
        }
    }

    /// `fault` follows the topic's name, and `skipping` says what `RESUME SKIP` does.
    fn loss(&self, fault: &str, skipping: &str, remedy: Remedy) -> Loss {
        let hint = format!(
            "ALTER TABLE ... RESUME SNAPSHOT replaces the table's rows with what the topic holds \
             now, and ALTER TABLE ... RESUME SKIP {skipping}"
        );
        let cause = Code::WrongState.error(format!("topic \"{}\"{fault}", self.name));
        Loss { cause: cause.with_hint(hint), remedy }
    }

    /// Goes on in spite of a loss. Nothing is being fetched.
    pub fn accept(&mut self, loss: Loss) {
        match loss.remedy {
            Remedy::Restart(partitions) => {
                let snapshot = self.position.snapshot;
                self.place(Position::at(vec![UNPLACED; partitions]));
                self.position.snapshot = snapshot;
            }
            Remedy::Move(offsets) => {
                for (partition, offset) in offsets {
                    self.position.next[partition] = offset;
                    self.position.traces[partition] = None;
                }
            }
            Remedy::TrustTombstones => {
                // A time before the next connection would stop it at the same offsets again.
                self.position.sound_millis.fill(now_millis() + MIN_TOMBSTONE_MILLIS);
                self.marked = None;
            }
            Remedy::ForgetTopic => {
                self.position.is_deleted = true;
                self.partitions.clear();
            }
        }
    }

    /// Puts it somewhere else. Nothing is being fetched.
    pub fn place(&mut self, position: Position) {
        self.position = position;
        self.marked = None;
        self.partitions.clear();
    }

    /// Takes in that a pattern no longer finds the topic.
    pub fn vanish(&mut self) -> Result<(), Loss> {
        if self.partitions.is_empty() || !self.is_read() {
            let fault = " has been deleted, and may not have been read to its end";
            return Err(self.loss(fault, "goes on without it", Remedy::ForgetTopic));
        }
        self.position.is_deleted = true;
        self.partitions.clear();
        Ok(())
    }

    /// Takes in what the topic held at a time.
    pub fn observe(&mut self, survey: &Survey, millis: i64) -> Result<(), Loss> {
        let id = Some(survey.id).filter(|id| *id != [0; 16]);
        let count = survey.partitions.len();
        let is_remade = match self.position.id.zip(id) {
            Some((old, new)) => old != new,
            None => count < self.position.next.len(),
        };
        if is_remade {
            let fault = " has been deleted and made again, so messages may have been missed";
            let skipping = "keeps them, and adds the new topic from its start";
            return Err(self.loss(fault, skipping, Remedy::Restart(count)));
        }
        self.position.id = id.or(self.position.id);
        self.position.is_deleted = false;
        self.position.widen(count);
        self.partitions.resize(self.position.next.len(), Partition::default());
        let mut faults = Vec::new();
        let mut moves = Vec::new();
        for (number, partition) in self.partitions.iter_mut().enumerate() {
            let extent = survey.partitions.get(number).cloned().flatten();
            partition.has_leader = extent.is_some();
            let Some(Range { start, end }) = extent else { continue };
            partition.extent = start..end;
            partition.checkpoint.get_or_insert((end, millis));
            let next = self.position.next[number];
            if next == UNPLACED {
                self.position.next[number] = start;
            } else if next > end {
                faults.push(format!(
                    "partition {number} has lost its tail: it was read up to offset {next}, and \
                     now ends at offset {end}"
                ));
                moves.push((number, end));
            } else if next < start && !partition.is_fetched {
                // One that is being fetched may have received them, and fails if it has not.
                faults.push(format!(
                    "partition {number}, offsets {next} to {}: the messages expired before they \
                     were read",
                    start - 1
                ));
                moves.push((number, start));
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        let skipping = "keeps them, and goes on without those messages";
        Err(self.loss(&format!(", {}", faults.join("; ")), skipping, Remedy::Move(moves)))
    }

    /// Has the `fetcher` start on the partitions that have a leader and are not being fetched.
    pub fn fetch(&mut self, number: usize, fetcher: &mut Fetcher, millis: i64) -> Result<()> {
        if !self.partitions.iter().any(|partition| partition.is_fetched) {
            self.connected_millis = millis;
            self.heard = Instant::now();
        }
        for (at, partition) in self.partitions.iter_mut().enumerate() {
            if partition.is_fetched || !partition.has_leader {
                continue;
            }
            let trace = self.position.traces[at];
            // With no rows from it, no tombstone so far can matter. A stored position may have no time.
            if trace.is_none() || self.position.sound_millis[at] == 0 {
                self.position.sound_millis[at] = millis;
            }
            partition.unverified = trace.filter(|trace| trace.offset >= partition.extent.start);
            partition.reached = partition.unverified.map_or(self.position.next[at], |it| it.offset);
            fetcher.start(number, &self.name, at, partition.reached)?;
            partition.is_fetched = true;
        }
        Ok(())
    }

    /// Forgets what has been received and not taken.
    pub fn disconnect(&mut self) {
        self.configured = None;
        for partition in &mut self.partitions {
            let (extent, has_leader) = (partition.extent.clone(), partition.has_leader);
            *partition = Partition { extent, has_leader, ..Partition::default() };
        }
    }

    /// Takes in a message or a partition's end, and says whether it is a message to be read.
    #[inline]
    pub fn admit(&mut self, fetched: &Fetched) -> Result<bool, Loss> {
        let (number, offset) = (fetched.partition(), fetched.offset());
        if fetched.kind() != Kind::Message {
            return self.reach(number, offset).map(|()| false);
        }
        let (reached, next) = (self.partitions[number].reached, self.position.next[number]);
        if offset < reached {
            return Ok(false);
        } else if offset > reached || offset < next {
            self.check(number, offset, Some(Trace::of(fetched)))?;
        }
        let partition = &mut self.partitions[number];
        partition.reached = offset + 1;
        if offset >= next {
            partition.received_to = offset + 1;
            self.has_news = true;
        }
        Ok(offset >= next)
    }

    /// Takes in that a partition has no more messages before `offset`.
    pub fn reach(&mut self, number: usize, offset: i64) -> Result<(), Loss> {
        if offset > self.partitions[number].reached {
            self.check(number, offset, None)?;
            self.partitions[number].reached = offset;
        }
        Ok(())
    }

    /// Checks a step to `offset`, where a message may have been `found`, if that passes over some
    /// offsets or stays before the position.
    #[cold]
    fn check(&mut self, number: usize, offset: i64, found: Option<Trace>) -> Result<(), Loss> {
        let next = self.position.next[number];
        let is_unread = found.is_none() || offset >= next;
        let is_intact = match self.partitions[number].unverified.take() {
            Some(expected) if expected.offset == offset => found == Some(expected),
            Some(_) => is_unread && self.cleanup != Cleanup::Delete,
            None => is_unread,
        };
        if !is_intact {
            let fault = format!(
                ", partition {number} has lost its tail: other messages have taken the place of \
                 those that were read before offset {next}"
            );
            let skipping = format!("keeps them, and goes on from offset {next}");
            return Err(self.loss(&fault, &skipping, Remedy::Move(vec![(number, next)])));
        }
        let from = next.max(self.partitions[number].reached);
        let Some(life) = self.tombstone_millis().filter(|_| from < offset) else { return Ok(()) };
        let sound = self.position.sound_millis[number];
        let was_away = sound < self.connected_millis;
        let allowance = if was_away { life } else { life.max(MIN_TOMBSTONE_MILLIS) };
        if now_millis() - sound <= allowance {
            return Ok(());
        }
        let setting = match self.cleanup {
            Cleanup::Unknown => "taken to be a day, as the ACL DescribeConfigs is missing".into(),
            _ => format!("{life} ms"),
        };
        let fault = format!(
            ", partition {number}, offsets {from} to {}: tombstones may have been purged before \
             they were read, as the source is further behind than delete.retention.ms ({setting})",
            offset - 1
        );
        let skipping = "keeps them, though some may have been deleted";
        Err(self.loss(&fault, skipping, Remedy::TrustTombstones))
    }

    /// Moves the position past a message. [`Self::settle`] must follow the last of a batch.
    #[inline]
    pub fn pass(&mut self, message: &Fetched) {
        self.position.next[message.partition()] = message.offset() + 1;
        self.position.traces[message.partition()] = Some(Trace::of(message));
    }

    /// Moves the position past the offsets that hold no message, such as transactions' markers.
    pub fn settle(&mut self) {
        for (number, partition) in self.partitions.iter_mut().enumerate() {
            let next = &mut self.position.next[number];
            if partition.is_fetched && *next >= partition.received_to {
                *next = partition.reached.max(*next);
            }
            if let Some((_, millis)) = partition.checkpoint.take_if(|(end, _)| *end <= *next) {
                self.position.sound_millis[number] = millis;
            }
        }
    }

    /// Whether all that has a leader has been taken, up to the ends that were noted.
    pub fn is_read(&self) -> bool {
        let mut partitions = self.partitions.iter().zip(&self.position.next);
        partitions.all(|(it, next)| !it.has_leader || *next >= it.extent.end)
    }

    /// How many offsets are known to be left.
    pub fn lag(&self) -> u64 {
        let partitions = self.partitions.iter().zip(&self.position.next);
        let placed = partitions.filter(|(_, next)| **next != UNPLACED);
        placed.map(|(it, next)| (it.extent.end.max(it.reached) - next).max(0) as u64).sum()
    }

    /// The position, if the table should store it. An idle source does so now and then, so that
    /// after a restart it does not seem to have been away for longer than it was.
    pub fn mark(&mut self) -> Result<Option<Vec<u8>>> {
        let is_due = self.marked.as_ref().is_none_or(|marked| {
            let times = self.position.sound_millis.iter().zip(&marked.sound_millis);
            let gain = times.map(|(new, old)| new - old).max().unwrap_or(0);
            self.position.differs(marked)
                || self.tombstone_millis().is_some_and(|life| gain > (life / 10).max(1000))
        });
        if !is_due {
            return Ok(None);
        }
        self.marked = Some(self.position.clone());
        cbor::encode(&self.position).map(Some)
    }
}
