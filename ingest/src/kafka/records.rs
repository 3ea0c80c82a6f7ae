//! Messages as a table's records, and what stops the table among them.

use std::borrow::Borrow;

use viewmill_change::{BATCH_ROWS, Error, Result};
use viewmill_format::{Decoded, Message, MessageDecoder};
use viewmill_kafka::Fetched;

use super::reader::Reader;
use crate::Progress;
use crate::bad_records::BadRecords;

/// Which of a message's headers are copied for the decoder. Each costs two allocations.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Headers {
    None,
    /// All but those that Debezium puts on every event. Of those, a table with another envelope is
    /// given one, which shows that the row is a flattened event.
    Telling,
    All,
}

pub(super) struct Records {
    pub decoder: MessageDecoder,
    pub headers: Headers,
}

/// A message of `topic` as the decoder takes it, without its headers.
#[inline]
pub(super) fn message<'a>(fetched: &'a Fetched, topic: &'a str) -> Message<'a> {
    Message {
        key: fetched.key(),
        value: fetched.value(),
        topic,
        partition: fetched.partition() as i32,
        offset: fetched.offset(),
        timestamp_millis: fetched.timestamp,
        headers: &[],
    }
}

pub(super) fn place(message: &Message) -> String {
    let Message { topic, partition, offset, .. } = message;
    format!("topic \"{topic}\", partition {partition}, offset {offset}")
}

/// The error for a bad record, with the statement that goes on from there.
pub(super) fn with_remedy(error: Error) -> Error {
    const REMEDY: &str = "ALTER TABLE ... RESUME SKIP passes the record over";
    let hint = match error.hint() {
        Some(hint) if hint.contains("RESUME") => hint.to_string(),
        Some(hint) => format!("{hint}; {REMEDY}"),
        None => REMEDY.to_string(),
    };
    error.with_hint(hint)
}

/// Has the reader take a `step`. A loss stops it there, until `RESUME SKIP` accepts that.
pub(super) fn guarded<T>(
    reader: &mut Reader,
    bad: &mut BadRecords,
    progress: &dyn Progress,
    mut step: impl FnMut(&mut Reader) -> Result<T>,
) -> Result<T> {
    loop {
        if let Some(cause) = reader.loss() {
            bad.lose(cause.clone(), progress)?;
            reader.accept_loss();
        }
        let outcome = step(reader);
        if reader.loss().is_none() {
            return outcome;
        }
    }
}

impl Records {
    /// Decodes some of the `reader`'s messages, from the first on and all of one topic. There must
    /// be at least one.
    pub fn decode<M: Borrow<Fetched>>(
        &mut self,
        reader: &Reader,
        fetched: &[M],
        used: &[bool],
    ) -> Result<Decoded> {
        let all = || fetched.iter().take(BATCH_ROWS).map(<M as Borrow<Fetched>>::borrow);
        let number = all().next().map_or(0, |first| first.topic);
        let topic = &reader.streams[number].name;
        let mut headers = Vec::new();
        let mut messages = Vec::with_capacity(fetched.len().min(BATCH_ROWS));
        messages.extend(all().take_while(|it| it.topic == number).map(|it| message(it, topic)));
        if self.headers != Headers::None {
            let wants_all = self.headers == Headers::All;
            let is_debezium = self.decoder.reading().debezium;
            let wanted = |name: &[u8]| match name.strip_prefix(b"__debezium.context.") {
                Some(rest) => wants_all || !is_debezium && rest == b"taskId",
                None => true,
            };
            let mut ranges = Vec::with_capacity(messages.len());
            for fetched in all().take(messages.len()) {
                let start = headers.len();
                fetched.copy_headers(wanted, &mut headers);
                ranges.push(start..headers.len());
            }
            for (message, range) in messages.iter_mut().zip(ranges) {
                message.headers = &headers[range];
            }
        }
        let is_ordered = reader.partition_count() == 1;
        self.decoder.decode(&messages, used, is_ordered, |at| place(&messages[at]))
    }
}
