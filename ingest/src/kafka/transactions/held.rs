//! A table's messages while they wait for their transactions' ENDs, and the plan for releasing them.
//!
//! In a partition, the first copies of events are in the order of the commits. So whatever stands
//! before a transaction's event can be released with it, and an event of a later transaction shows
//! that no more of this one will come. Connect's repeats take rows back to earlier values, so they
//! wait until the partition is through them all.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use viewmill_change::Result;
use viewmill_kafka::{Fetched, now_millis};

use super::ledger::{End, Id, Ledger, MAX_SKEW_MILLIS};
use crate::kafka::reader::{Lane, Reader, lane};
use crate::kafka::stream::Stream;

/// About what librdkafka keeps for a message beside its bytes.
const MESSAGE_BYTES: usize = 600;
/// A partition that holds this much is not fetched until half of it is gone, or it is waited for.
const MAX_QUEUE_BYTES: usize = 8 << 20;
/// Repeats that nothing follows are released when they are this old.
const REPEAT_MILLIS: i64 = 2000;

struct Item {
    message: Fetched,
    /// A snapshot's row, a tombstone and a bad record have none.
    transaction: Option<Id>,
}

impl Item {
    fn millis(&self) -> i64 {
        self.message.timestamp.unwrap_or(0)
    }
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    /// How many of the items the plan releases so far.
    planned: usize,
    /// How many are known to be of no transaction that is yet to be planned.
    scanned: usize,
    /// The next transaction may have more events in this partition.
    is_awaited: bool,
}

/// What a partition has of one transaction.
struct Claim {
    events: u64,
    /// How many items must be released to release those.
    through: usize,
    /// A later transaction follows.
    is_past: bool,
}

impl Queue {
    /// How many of the first items wait for no END. The table has had the transactions before `cursor`.
    fn loose(&self, ledger: &Ledger, cursor: i64, is_drained: bool) -> usize {
        let mut first_repeat = None;
        for (at, item) in self.items.iter().enumerate() {
            match item.transaction.map(|id| ledger.offset_of(id)) {
                None => {}
                Some(None) if ledger.has_passed(item.millis()) => {}
                Some(Some(offset)) if offset < cursor => first_repeat = first_repeat.or(Some(at)),
                Some(_) => return at,
            }
        }
        let is_old = self.items.back().is_some_and(|it| it.millis() < now_millis() - REPEAT_MILLIS);
        let is_through = is_drained && is_old && !ledger.is_replaying && !ledger.is_behind();
        match first_repeat {
            Some(first) if !is_through => first,
            _ => self.items.len(),
        }
    }

    fn claim(&mut self, ledger: &Ledger, end: &End) -> Claim {
        let mut claim = Claim { events: 0, through: self.planned, is_past: false };
        let from = self.scanned.max(self.planned);
        self.scanned = from;
        for (at, item) in (from..).zip(self.items.range(from..)) {
            let is_behind = match item.transaction {
                Some(id) if id == end.id => {
                    claim.events += 1;
                    claim.through = at + 1;
                    false
                }
                // A tombstone goes with the delete before it.
                None if claim.events > 0 && claim.through == at => {
                    claim.through += usize::from(item.message.value().is_none());
                    true
                }
                None => true,
                Some(id) => match ledger.offset_of(id) {
                    Some(offset) if offset < end.offset => true,
                    // It may be older than the ledger's memory, or its END may be yet to be read.
                    None if claim.events == 0 && item.millis() <= end.millis => false,
                    _ => {
                        claim.is_past = true;
                        break;
                    }
                },
            };
            if is_behind && self.scanned == at {
                self.scanned += 1;
            }
        }
        claim
    }
}

/// Some of a partition's items, which are released at one step of the plan.
struct Run {
    lane: Lane,
    items: Range<usize>,
    /// Step 0 has what waits for no END, and each later step has one transaction.
    step: usize,
}

/// How much of a transaction a table has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// It has all the events that its topic holds or ever will.
    Whole,
    /// Some events have not come for so long that they are no longer waited for.
    Overdue,
    Awaited,
}

#[derive(Default)]
pub(in crate::kafka) struct Held {
    queues: BTreeMap<Lane, Queue>,
    /// That of the reader when the messages were received.
    generation: u64,
    plan: Vec<Run>,
}

impl Held {
    pub fn clear(&mut self) {
        self.queues.clear();
        self.plan.clear();
    }

    /// Takes the messages that the reader has received, given the transaction of each.
    pub(super) fn add(&mut self, reader: &mut Reader, transactions: Vec<Option<Id>>) {
        self.follow(reader);
        for (message, transaction) in reader.received.drain(..).zip(transactions) {
            let queue = self.queues.entry(lane(&message)).or_default();
            queue.bytes += message.size() + MESSAGE_BYTES;
            queue.items.push_back(Item { message, transaction });
        }
    }

    /// Has a queue for each of the reader's partitions, and nothing that it will receive again.
    pub(super) fn follow(&mut self, reader: &Reader) {
        if std::mem::replace(&mut self.generation, reader.generation) != reader.generation {
            self.clear();
        }
        for (number, stream) in reader.streams.iter().enumerate() {
            for partition in 0..stream.partitions.len() {
                self.queues.entry((number, partition)).or_default();
            }
        }
    }

    pub(super) fn count(&self) -> usize {
        self.queues.values().map(|queue| queue.items.len()).sum()
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.queues.values().any(|queue| queue.is_awaited)
    }

    /// The timestamp of the oldest message that heads a partition.
    pub(super) fn oldest_millis(&self) -> Option<i64> {
        self.queues.values().filter_map(|queue| queue.items.front()).map(Item::millis).min()
    }

    /// Starts a plan, with the messages that wait for no END.
    pub(super) fn plan_loose(&mut self, reader: &Reader, ledger: &Ledger, cursor: i64) {
        self.plan.clear();
        for (&lane, queue) in &mut self.queues {
            let is_drained = reader.streams[lane.0].partitions[lane.1].is_drained();
            queue.planned = queue.loose(ledger, cursor, is_drained);
            queue.scanned = 0;
            queue.is_awaited = false;
            if queue.planned > 0 {
                self.plan.push(Run { lane, items: 0..queue.planned, step: 0 });
            }
        }
    }

    /// Adds a transaction to the plan as its `step`, as far as it is there. The END says that it has
    /// `expected` events for the table. Repeats could make up that number, so each partition must
    /// also be past the transaction or at its end.
    pub(super) fn plan_transaction(
        &mut self,
        reader: &Reader,
        ledger: &Ledger,
        end: &End,
        expected: u64,
        step: usize,
    ) -> Presence {
        let mut events = 0;
        let (mut are_past, mut are_closed, mut have_leaders) = (true, true, true);
        for (&lane, queue) in &mut self.queues {
            let partition = &reader.streams[lane.0].partitions[lane.1];
            let claim = queue.claim(ledger, end);
            events += claim.events;
            queue.is_awaited = !claim.is_past;
            if !claim.is_past {
                are_past = false;
                have_leaders &= partition.has_leader;
                are_closed &= partition.is_drained() || !partition.has_leader;
            }
            if claim.through > queue.planned {
                self.plan.push(Run { lane, items: queue.planned..claim.through, step });
                queue.planned = claim.through;
            }
        }
        let is_overdue = have_leaders && end.millis < reader.surveyed_millis - MAX_SKEW_MILLIS;
        let presence = if are_past || are_closed && events >= expected {
            Presence::Whole
        } else if are_closed && is_overdue {
            Presence::Overdue
        } else {
            return Presence::Awaited;
        };
        for queue in self.queues.values_mut() {
            queue.is_awaited = false;
        }
        presence
    }

    /// How many messages the plan has at `step`, which is its last.
    pub(super) fn planned_at(&self, step: usize) -> usize {
        let runs = self.plan.iter().rev().take_while(|run| run.step == step);
        runs.map(|run| run.items.len()).sum()
    }

    /// The messages that the plan releases, in order.
    pub(super) fn planned(&self) -> Vec<&Fetched> {
        let items = |run: &Run| self.queues[&run.lane].items.range(run.items.clone());
        self.plan.iter().flat_map(items).map(|item| &item.message).collect()
    }

    /// Leaves out of the plan all that comes after the step `last`.
    pub(super) fn cut_after(&mut self, last: usize) {
        self.plan.retain(|run| run.step <= last);
    }

    /// Ends the plan before the message at `offset` of `lane`, and returns that message's step.
    pub(super) fn cut_at(&mut self, lane: Lane, offset: i64) -> usize {
        let before = self.queues[&lane].items.partition_point(|it| it.message.offset() < offset);
        let at = self.plan.iter().position(|run| run.lane == lane && run.items.contains(&before));
        let at = at.expect("the message is in the plan");
        self.plan.truncate(at + 1);
        let run = &mut self.plan[at];
        let step = run.step;
        run.items.end = before;
        self.plan.retain(|run| !run.items.is_empty());
        step
    }

    /// Takes the planned messages, and says whether there were any.
    pub(super) fn release(&mut self, reader: &mut Reader) -> bool {
        let has_any = !self.plan.is_empty();
        for run in self.plan.drain(..) {
            let queue = self.queues.entry(run.lane).or_default();
            for Item { message, .. } in queue.items.drain(..run.items.len()) {
                queue.bytes -= message.size() + MESSAGE_BYTES;
                reader.streams[message.topic].pass(&message);
            }
        }
        reader.streams.iter_mut().for_each(Stream::settle);
        has_any
    }

    /// Keeps partitions that run ahead of the others from filling memory, unless `wants_all`.
    pub(super) fn throttle(&self, reader: &mut Reader, wants_all: bool) -> Result<()> {
        for (&lane, queue) in &self.queues {
            let was_paused = reader.streams[lane.0].partitions[lane.1].is_paused;
            let room = if was_paused { MAX_QUEUE_BYTES / 2 } else { MAX_QUEUE_BYTES };
            let may_wait = self.queues.len() > 1 && !wants_all && !queue.is_awaited;
            reader.set_paused(lane, may_wait && queue.bytes > room)?;
        }
        Ok(())
    }
}
