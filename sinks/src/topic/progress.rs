//! The compacted topic, beside a sink's own, in which each of its transactions says how far it goes.
//!
//! A producer that starts writes a claim there, and reads up to it. All earlier transactions have
//! then ended, so the last record that it has seen is the truth. A sink has a record from before
//! its first message on, so one that has messages and no record knows that the record was lost.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Error, Result};
use viewmill_kafka::{PATIENCE, Scout, Topic};

use crate::destination::Committed;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub run: u64,
    /// How many claims this process has made before.
    number: u64,
}

impl Claim {
    /// One that equals no earlier claim, even of a sink whose options have been replaced.
    pub fn next(run: u64) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { run, number: MADE.fetch_add(1, Ordering::Relaxed) }
    }
}

/// A sink's last commit. Before its first, the record is JSON's `null`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub committed: Committed,
    /// The id of the topic that it went to, if the brokers give topics ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
}

/// What the progress topic says.
#[derive(Default)]
struct Found {
    /// This sink's last claim.
    claim: Option<Claim>,
    /// The last record of each sink. If this sink has made a commit, others may be left out.
    records: BTreeMap<u64, Option<Record>>,
}

pub(super) fn record_key(sink: u64) -> String {
    format!("{sink:016x}")
}

pub(super) fn claim_key(sink: u64) -> String {
    format!("{sink:016x} claim")
}

/// Reads one sink's progress.
pub(super) struct Reader<'a> {
    topic: &'a Topic,
    scout: &'a Scout,
    sink: u64,
    start: i64,
    end: i64,
}

impl<'a> Reader<'a> {
    /// It must be made before the claim that it is to wait for.
    pub fn new(topic: &'a Topic, scout: &'a Scout, sink: u64) -> Result<Self> {
        let start = scout.offsets(1, Offset::Beginning)?[0];
        let end = scout.offsets(1, Offset::End)?[0];
        Ok(Self { topic, scout, sink, start, end })
    }

    /// The last claim that has been committed.
    pub fn last_claim(&self) -> Result<Option<Claim>> {
        Ok(self.search(None, |found| found.claim.is_some())?.claim)
    }

    /// The records as they were when `claim` was committed.
    pub fn records_at(&self, claim: Claim) -> Result<BTreeMap<u64, Option<Record>>> {
        let has_commit = |found: &Found| found.records.get(&self.sink).is_some_and(Option::is_some);
        Ok(self.search(Some(claim), has_commit)?.records)
    }

    /// The records of all sinks, once the transactions that have one before `offset` have ended.
    pub fn records_before(&self, offset: i64) -> Result<BTreeMap<u64, Option<Record>>> {
        let started = Instant::now();
        while self.scout.offsets(1, Offset::End)?[0] < offset {
            if started.elapsed() > PATIENCE {
                return Err(self.blocked());
            }
            std::thread::sleep(PATIENCE / 1000);
        }
        Ok(self.read(self.start, None)?.records)
    }

    fn blocked(&self) -> Error {
        let message = format!(
            "topic \"{}\": another producer has a transaction open in partition 0, behind which \
             the sink's progress cannot be read",
            self.topic.name
        );
        let hint = "the sink goes on once that transaction ends or times out";
        Code::Unreachable.error(message).with_hint(hint)
    }

    /// Reads more and more of the topic's tail, until it has enough or has read everything.
    fn search(&self, awaited: Option<Claim>, is_enough: impl Fn(&Found) -> bool) -> Result<Found> {
        let mut window = 64i64;
        loop {
            let from = self.start.max(self.end - window);
            let found = self.read(from, awaited)?;
            if from == self.start || is_enough(&found) {
                return Ok(found);
            }
            window = window.saturating_mul(16);
        }
    }

    /// Reads up to the `awaited` claim, or else to the topic's end.
    fn read(&self, from: i64, awaited: Option<Claim>) -> Result<Found> {
        let claim_key = claim_key(self.sink);
        let mut found = Found::default();
        let mut is_at_end = false;
        let outcome = self.scout.read(0, from, |message| {
            is_at_end = message.is_none();
            let Some(message) = message else {
                return awaited.is_some();
            };
            let key = message.key().unwrap_or_default();
            let value = message.payload().unwrap_or_default();
            if key == claim_key.as_bytes() {
                found.claim = serde_json::from_slice(value).ok();
            } else if let Ok(sink) = u64::from_str_radix(&String::from_utf8_lossy(key), 16) {
                match serde_json::from_slice(value) {
                    Ok(record) => found.records.insert(sink, record),
                    Err(_) => found.records.remove(&sink),
                };
            }
            awaited.is_none() || found.claim != awaited
        });
        match outcome {
            Ok(()) => Ok(found),
            // The claim is committed and the brokers answer, yet what can be read ends before it.
            Err(_) if is_at_end && self.scout.offsets(1, Offset::End).is_ok() => {
                Err(self.blocked())
            }
            Err(error) => Err(error),
        }
    }
}
