//! Debezium's transaction topic: which transactions have ended, and in which order.
//!
//! After a crash Connect sends its latest transactions again. The ledger knows these by their ids,
//! and for that it starts some way before the tables' cursors.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use viewmill_change::{BATCH_ROWS, Code, Error, Result};
use viewmill_format::MessageDecoder;
use viewmill_kafka::Topic;

use crate::kafka::options::{Selection, Start};
use crate::kafka::reader::Reader;
use crate::kafka::records::{message, place};

/// For how many offsets a transaction is remembered. Each has two, for its BEGIN and its END.
const MEMORY_OFFSETS: i64 = 200_000;
/// How long the messages of one connector may take to overtake each other in different topics.
pub(super) const MAX_SKEW_MILLIS: i64 = 30_000;

/// A hash of a transaction's id.
pub(super) type Id = u64;

pub(super) fn id_of(text: &str) -> Id {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// The first END of a transaction.
pub(super) struct End {
    pub offset: i64,
    pub id: Id,
    /// The message's timestamp.
    pub millis: i64,
    /// How many events each of the database's tables has in it.
    pub counts: Vec<(String, u64)>,
}

pub(super) struct Ledger {
    pub reader: Reader,
    /// The transactions before this offset have been applied to every table.
    pub floor: i64,
    /// The transactions from there on, as far as they have been read.
    pub pending: VecDeque<End>,
    /// The offset of each transaction's first END, and the same in the order of the offsets.
    offsets: HashMap<Id, i64>,
    order: VecDeque<(i64, Id)>,
    /// The timestamp of the last END that was applied, or else of the first message.
    horizon_millis: Option<i64>,
    /// The timestamp of the first message that was read, if there were others before it.
    head_millis: Option<i64>,
    /// Connect is repeating transactions, and has not yet come to the last that it had sent.
    pub is_replaying: bool,
    /// The tables' cursors have been checked against the topic.
    pub is_checked: bool,
}

impl Ledger {
    pub fn new(topic: Topic, floor: i64, follower: Arc<OnceLock<Thread>>) -> Self {
        let start = Start::Near(floor - MEMORY_OFFSETS);
        Self {
            reader: Reader::new(topic, Selection::Awaited, start, false, follower),
            floor,
            pending: VecDeque::new(),
            offsets: HashMap::new(),
            order: VecDeque::new(),
            horizon_millis: None,
            head_millis: None,
            is_replaying: false,
            is_checked: false,
        }
    }

    /// The offset to read next, and the end that was noted. None until the topic is made, which
    /// Debezium does for its first transaction.
    pub fn extent(&self) -> Option<(i64, i64)> {
        let stream = self.reader.streams.first()?;
        Some((*stream.position.next.first()?, stream.partitions.first()?.extent.end))
    }

    /// Whether it has yet to read the transactions that were applied before it was made.
    pub fn is_recalling(&self) -> bool {
        self.extent().is_some_and(|(next, end)| next < self.floor.min(end))
    }

    /// Whether more ENDs may be there than have been read.
    pub fn is_behind(&self) -> bool {
        !self.reader.is_read()
    }

    /// The pending transactions that are to be applied now.
    pub fn due(&self) -> impl Iterator<Item = &End> {
        let end = self.extent().filter(|_| self.reader.is_bounded).map_or(i64::MAX, |it| it.1);
        self.pending.iter().take_while(move |it| it.offset < end)
    }

    /// Where a transaction's first END is, if it has been read.
    pub fn offset_of(&self, id: Id) -> Option<i64> {
        self.offsets.get(&id).copied()
    }

    /// Whether an event of this time, whose END is not known, is too old for it to be still to come.
    /// Then the END has expired, or Connect never wrote it.
    pub fn has_passed(&self, millis: i64) -> bool {
        let is_empty = self.extent().is_some_and(|(next, end)| next >= end);
        let horizon = self.horizon_millis.or(is_empty.then_some(self.reader.surveyed_millis));
        let has_expired = self.head_millis.is_some_and(|head| millis < head);
        let Some(horizon) = horizon else { return has_expired };
        // Once all has been read and nothing more has come for a while, no skew need be allowed for.
        let is_quiet = is_empty && horizon < self.reader.surveyed_millis - MAX_SKEW_MILLIS;
        let is_overtaken =
            if is_quiet { millis <= horizon } else { millis < horizon - MAX_SKEW_MILLIS };
        has_expired || is_overtaken
    }

    /// Reads some more, unless enough is pending. A message that cannot be read is passed over if
    /// it is before the offset `seen`. Otherwise it is left, and its fault is returned once nothing
    /// before it is pending.
    pub fn read(&mut self, decoder: &mut MessageDecoder, seen: i64) -> Result<Option<Error>> {
        self.reader.refresh()?;
        let partitions = self.reader.partition_count();
        if partitions > 1 {
            let error = Code::Unsupported.error(format!(
                "transaction topic \"{}\" has {partitions} partitions, so it does not keep the \
                 order of the commits",
                self.reader.topic.name
            ));
            return Err(error.with_hint("make it with one, and run ALTER TABLE ... RESUME"));
        } else if self.pending.len() >= BATCH_ROWS {
            return Ok(None);
        } else if self.reader.received.is_empty() {
            self.reader.receive(BATCH_ROWS)?;
        }
        let is_first = self.horizon_millis.is_none();
        let mut count = 0;
        let mut outcome = Ok(None);
        while let Some(fetched) = self.reader.received.get(count) {
            let (offset, millis) = (fetched.offset(), fetched.timestamp.unwrap_or(0));
            let message = message(fetched, &self.reader.topic.name);
            match decoder.transaction_end(&message) {
                Ok(None) => {}
                Ok(Some((id, counts))) => self.add(End { offset, id: id_of(&id), millis, counts }),
                Err(error) if error.is(Code::Unreachable) => outcome = Err(error),
                Err(_) if offset < seen => {}
                Err(error) => outcome = Ok(Some(error.at(place(&message)))),
            }
            if !matches!(outcome, Ok(None)) {
                break;
            }
            if is_first && count == 0 && offset > 0 {
                self.head_millis = Some(millis);
            }
            self.horizon_millis.get_or_insert(millis);
            count += 1;
        }
        self.reader.take(count);
        outcome.map(|fault| fault.filter(|_| self.pending.is_empty()))
    }

    fn add(&mut self, end: End) {
        if self.offsets.contains_key(&end.id) {
            self.is_replaying = self.order.back().is_some_and(|(_, last)| *last != end.id);
            return;
        }
        self.is_replaying = false;
        self.offsets.insert(end.id, end.offset);
        self.order.push_back((end.offset, end.id));
        if end.offset < self.floor {
            self.horizon_millis = Some(end.millis);
        } else {
            self.pending.push_back(end);
        }
    }

    /// Takes in that the transactions before `floor` have been applied to every table.
    pub fn advance(&mut self, floor: i64) {
        self.floor = floor;
        while let Some(end) = self.pending.pop_front_if(|end| end.offset < floor) {
            self.horizon_millis = Some(end.millis);
        }
        while let Some((_, id)) = self.order.pop_front_if(|it| it.0 < floor - MEMORY_OFFSETS) {
            self.offsets.remove(&id);
        }
    }
}
