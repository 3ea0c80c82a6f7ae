//! The compacted topic, beside a sink's own, in which each of its transactions says how far it goes.
//!
//! A producer that starts writes a claim there, and reads up to it. All earlier transactions have
//! then ended, so the last record that it has seen is the truth.

use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use viewmill_change::Result;
use viewmill_kafka::Scout;

use crate::Committed;

pub(crate) const SUFFIX: &str = ".viewmill-progress";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub run: u64,
    /// How many claims this process has made before.
    pub number: u64,
}

pub(crate) fn commit_key(sink: u64) -> String {
    format!("{sink:016x}")
}

pub(crate) fn claim_key(sink: u64) -> String {
    format!("{sink:016x} claim")
}

/// A sink's last claim and last commit, up to the `awaited` claim or else the topic's end.
pub(crate) fn latest(
    scout: &Scout,
    sink: u64,
    awaited: Option<Claim>,
) -> Result<(Option<Claim>, Option<Committed>)> {
    let (start, end) = (scout.offsets(1, Offset::Beginning)?[0], scout.offsets(1, Offset::End)?[0]);
    let (keys, mut window) = ([claim_key(sink), commit_key(sink)], 64i64);
    loop {
        let (from, mut claim, mut committed) = (start.max(end - window), None, None);
        scout.read(0, from, |message| {
            match message.and_then(|message| message.key().zip(message.payload())) {
                Some((key, value)) if key == keys[0].as_bytes() => {
                    claim = serde_json::from_slice(value).ok()
                }
                Some((key, value)) if key == keys[1].as_bytes() => {
                    committed = serde_json::from_slice(value).ok()
                }
                _ => {}
            }
            // A claim that is not found from here is waited for from the start.
            awaited.is_none_or(|_| claim != awaited)
                && (message.is_some() || awaited.is_some() && from == start)
        })?;
        if from == start
            || awaited.map_or(claim.is_some(), |_| claim == awaited && committed.is_some())
        {
            return Ok((claim, committed));
        }
        window = window.saturating_mul(16);
    }
}
