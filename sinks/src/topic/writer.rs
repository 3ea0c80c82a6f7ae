//! Filling one transaction, within its timeout.
//!
//! A transaction takes no further epoch after a sixth of the timeout, and ends inside an epoch after
//! a third. The rest is left for what has been sent to get through. Only an epoch that was sorted
//! can be cut, and sorting is for large epochs and slow brokers. If time runs out in any other, the
//! transaction is given up, and the epoch is sorted for the next.

use std::time::{Duration, Instant};

use rdkafka::producer::BaseRecord;
use viewmill_change::{ChangeBatch, Code, Epoch, Error, Result};

use super::messages::{Encoded, Messages};
use super::pace::Pace;
use super::transaction::Client;
use crate::backlog::Delivery;
use crate::destination::{Committed, Part, START_OVER};
use crate::envelope::{Envelope, Order, Wrapped, Wrapper};

const LARGE_EPOCH_BYTES: usize = 4 << 20;

pub(super) struct Writer {
    pub wrapper: Wrapper,
    pub pace: Pace,
    messages: Messages,
    topic: String,
    timeout: Duration,
    /// The records of the epoch that the last transaction ended in, to save sorting them again.
    unfinished: Option<(Epoch, Vec<Wrapped>)>,
}

impl Writer {
    pub fn new(
        wrapper: Wrapper,
        pace: Pace,
        messages: Messages,
        topic: String,
        timeout: Duration,
    ) -> Self {
        Self { wrapper, pace, messages, topic, timeout, unfinished: None }
    }

    /// Sends what follows the `last` commit, and says which epoch it ended with, or in.
    /// None means that the transaction must be given up.
    pub fn fill(
        &mut self,
        client: &mut Client,
        partitions: usize,
        epochs: &[Delivery],
        last: Option<Committed>,
        goal: Epoch,
    ) -> Result<Option<(Epoch, Option<Part>)>> {
        let mut begun = last.and_then(|last| last.part.map(|part| (last.epoch, part)));
        let mut previous = None;
        for (epoch, changes) in epochs {
            let is_large =
                changes.iter().map(ChangeBatch::bytes).sum::<usize>() > LARGE_EPOCH_BYTES;
            if let Some(previous) = previous
                && (is_large || client.age() > self.timeout / 6)
            {
                return Ok(Some((previous, None)));
            }
            let can_cut = begun.is_some() || is_large || self.pace.is_short_of_time();
            let records = match self.unfinished.take() {
                Some((unfinished, records)) if unfinished == *epoch => records,
                _ if can_cut => self.wrapper.wrap(*epoch, changes, Order::ByValue)?,
                _ => self.wrapper.wrap(*epoch, changes, Order::Any)?,
            };
            let of: u64 = records.iter().map(|wrapped| self.count(wrapped)).sum();
            let done = match begun.take() {
                None => 0,
                Some((begun, part)) if begun == *epoch && part.of == of => part.records,
                Some((begun, _)) => return Err(self.out_of_step(begun)),
            };
            let reached = self.send_epoch(client, partitions, &records, done)?;
            if reached < of {
                self.pace.note_shortage();
                if !can_cut {
                    return Ok(None);
                }
                self.unfinished = Some((*epoch, records));
                return Ok(Some((*epoch, Some(Part { records: reached, of }))));
            }
            previous = Some(*epoch);
        }
        match begun {
            Some((begun, _)) => Err(self.out_of_step(begun)),
            None => Ok(Some((goal, None))),
        }
    }

    fn out_of_step(&self, epoch: Epoch) -> Error {
        let message = format!(
            "topic \"{}\" has a part of epoch {epoch}, for which the data folder has other changes",
            self.topic
        );
        Code::WrongState.error(message).with_hint(START_OVER)
    }

    /// How many records a change stands for.
    fn copies(&self, diff: i64) -> u64 {
        if self.wrapper.envelope == Envelope::Append { diff.unsigned_abs() } else { 1 }
    }

    fn count(&self, wrapped: &Wrapped) -> u64 {
        wrapped.changes.diffs().iter().map(|&diff| self.copies(diff)).sum()
    }

    /// Sends the `records` after the first `done`, until time runs out, and says how many are done
    /// then. It always sends one.
    fn send_epoch(
        &mut self,
        client: &mut Client,
        partitions: usize,
        records: &[Wrapped],
        done: u64,
    ) -> Result<u64> {
        let mut position: u64 = 0;
        for wrapped in records {
            let end = position + self.count(wrapped);
            if end <= done {
                position = end;
                continue;
            }
            let encoded = self.messages.encode(&self.wrapper, wrapped)?;
            for (row, &diff) in wrapped.changes.diffs().iter().enumerate() {
                let next = position + self.copies(diff);
                for number in position.max(done)..next {
                    if client.unacknowledged_bytes() >= self.pace.window_bytes() {
                        let started = Instant::now();
                        client.drain()?;
                        self.pace.observe(started.elapsed());
                        if number > done && client.age() > self.timeout / 3 {
                            return Ok(number);
                        }
                    }
                    self.send_record(client, partitions, &encoded, row, diff)?;
                }
                position = next;
            }
        }
        Ok(position)
    }

    fn send_record(
        &self,
        client: &mut Client,
        partitions: usize,
        encoded: &Encoded,
        row: usize,
        diff: i64,
    ) -> Result<()> {
        let key = encoded.keys.as_ref().map(|keys| &keys[row][..]);
        let value = &encoded.values[row][..];
        let partition =
            encoded.hashes.as_ref().map(|hashes| (hashes[row] % partitions as u64) as i32);
        let mut send = |payload| {
            client.send(BaseRecord { key, payload, partition, ..BaseRecord::to(&self.topic) })
        };
        match self.wrapper.envelope {
            Envelope::Upsert if diff < 0 => send(None),
            Envelope::Debezium if diff < 0 => {
                send(Some(value))?;
                send(None)
            }
            _ => send(Some(value)),
        }
    }
}
