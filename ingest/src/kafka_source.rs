//! A topic's committed messages, from all partitions and in each one's order. The offsets are ours:
//! they move only as records are taken, and are stored with them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, StringArray, new_empty_array};
use arrow::datatypes::TimestampMicrosecondType;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset};
use viewmill_change::{
    BATCH_ROWS, ChangeBatch, Code, Column, Envelope, Error, OptionList, Result, cbor, parsed, types,
};
use viewmill_format::{Format, Message, MessageDecoder, Registry};
use viewmill_kafka::{Listener, PATIENCE, Scout, Topic, is_passing};

use crate::bad_records::BadRecords;
use crate::partitions::{Extent, Position, Trace};
use crate::shape::Decoding;
use crate::{Marks, Pace, Progress, Shape, Source, Taken};

const POSITION_MARK: &str = "position";
/// How often a followed topic is asked for its partitions and their ends.
const SCOUT_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that one read waits for messages that are known to be there.
const MAX_WAIT: Duration = Duration::from_millis(20);
/// After this long with an end not reached, what is left of a partition may be no messages at all.
const QUIET: Duration = Duration::from_millis(500);
/// How often the consumer may fail with no message in between, before that is reported.
const MAX_FAULTS: u32 = 2;
/// In a silence this long, the topic could have been made again.
const SUSPECT_SILENCE: Duration = Duration::from_millis(200);
const MAX_BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Earliest,
    Latest,
    Millis(i64),
}

/// A message that has been received and not yet taken.
struct Received {
    trace: Trace,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

struct Assignment {
    consumer: BaseConsumer<Listener>,
    /// The partitions' ends when they were assigned, which any end that the consumer meets is past.
    ends: Vec<i64>,
    /// For each partition, an offset before which nothing is left to receive.
    reached: Vec<i64>,
    /// The consumer has met each partition's end since its last message.
    at_end: Vec<bool>,
    heard: Instant,
}

pub struct KafkaSource {
    topic: Topic,
    decoder: MessageDecoder,
    start: Start,
    bad: BadRecords,
    follower: Arc<OnceLock<Thread>>,
    first_marks: Marks,
    position: Position,
    marked: Position,
    committed: Vec<i64>,
    /// The last message that had been read at the last scouting, until it has been looked at again.
    witness: Option<Trace>,
    witnessed: Instant,
    scout: Option<Scout>,
    scouted: Option<Instant>,
    extent: Extent,
    assignment: Option<Assignment>,
    pace: Pace,
    bytes: Vec<u8>,
    received: Vec<Received>,
    /// When messages were last taken.
    taken: Instant,
    faults: u32,
    failure: Option<Error>,
}

fn start(text: String) -> Result<Start> {
    let instant = parsed(&StringArray::from(vec![text.trim()]), &types::TIMESTAMP)?;
    match (
        text.to_lowercase().as_str(),
        instant.as_primitive::<TimestampMicrosecondType>().iter().next().flatten(),
    ) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Some(micros)) => Ok(Start::Millis(micros.max(0) / 1000)),
        _ => Err(OptionList::invalid(
            "start",
            &text,
            "earliest, latest or a timestamp such as '2025-03-01 12:00'",
        )),
    }
}

/// Fails unless `options` are just those that say how to reach a topic.
pub fn check_kafka(mut options: OptionList) -> Result<()> {
    Topic::new(&mut options).and_then(|_| options.finish())
}

impl KafkaSource {
    /// Takes its options. The `follower` is woken when messages arrive.
    pub fn new(
        mut options: OptionList,
        shape: Shape,
        follower: Arc<OnceLock<Thread>>,
    ) -> Result<Self> {
        if options.get("skip_rows").is_some()
            || options.get("header").is_some_and(|value| !value.eq_ignore_ascii_case("false"))
        {
            return Err(Code::BadOption.error("options \"header\" and \"skip_rows\" do not apply to Kafka, where a message is one record"));
        }
        let (topic, mut decoding) =
            (Topic::new(&mut options)?, Decoding::take(&mut options, &shape)?);
        let (start, format) = (
            options.text("start").map_or(Ok(Start::Earliest), start)?,
            decoding.known_format().unwrap_or(Format::Json),
        );
        let registry = Registry::for_format(format, &mut options)?;
        options.finish()?;
        if matches!(format, Format::Parquet | Format::Arrow) {
            return Err(OptionList::invalid(
                "format",
                format.name(),
                "json, csv or avro for Kafka",
            ));
        }
        let is_new = shape.marks.is_empty();
        let skips_all = *decoding.skips_bad.get_or_insert(shape.envelope == Envelope::Append);
        let position: Position = shape
            .marks
            .get(POSITION_MARK)
            .map_or(Ok(Position::default()), |mark| cbor::decode(mark))?;
        let (reading, first_marks) = decoding.reading(format, shape, |_| match &registry {
            Some(registry) => registry.columns(&format!("{}-value", topic.name)),
            None => Err(Code::BadStatement
                .error("a topic's columns are only inferred from a schema registry")
                .with_hint("declare them")),
        })?;
        let mut source = Self {
            decoder: MessageDecoder::new(reading, registry),
            start,
            bad: BadRecords { skips_all, skips_next: false },
            follower,
            first_marks,
            marked: position.clone(),
            committed: Vec::new(),
            witness: position.last,
            witnessed: Instant::now(),
            position,
            scout: is_new.then(|| Scout::new(&topic)).transpose()?,
            topic,
            scouted: None,
            extent: Extent::default(),
            assignment: None,
            pace: Pace::Final,
            bytes: Vec::new(),
            received: Vec::new(),
            taken: Instant::now(),
            faults: 0,
            failure: None,
        };
        if let Some(scout) = source.scout.as_ref().filter(|_| start == Start::Latest) {
            source.position.next = Extent::of(&source.topic, scout)?.ends;
        }
        Ok(source)
    }

    /// Finds the partitions and their ends, and makes sure that the position is one in this topic.
    fn scout(&mut self, progress: &dyn Progress) -> Result<()> {
        let scout = self.scout.take().map_or_else(|| Scout::new(&self.topic), Ok)?;
        let extent = Extent::of(&self.topic, &scout)?;
        // A topic that stands still is looked into less often.
        let is_due = extent.ends != self.extent.ends
            || self.assignment.is_none()
            || self.pace != Pace::Following
            || self.witnessed.elapsed() > 3 * SCOUT_INTERVAL;
        let witness = self.witness.filter(|_| is_due);
        if self.position.is_foreign(&extent, witness, &scout)? {
            self.disconnect();
            let cause = format!(
                "topic \"{}\" has been deleted and made again, so messages may have been missed",
                self.topic.name
            );
            self.bad.lose(Code::WrongState.error(cause), progress)?;
            // If some of the new topic has been read already, starting again would count that twice.
            if self.position.last.is_none_or(|last| {
                !last.stands(&extent, &scout).is_ok_and(|stands| stands == Some(true))
            }) {
                self.position = Position { next: extent.starts.clone(), last: None };
            }
        } else if witness.is_some() {
            self.witnessed = Instant::now();
        }
        if let (Start::Millis(millis), []) = (self.start, &self.position.next[..]) {
            let found = scout.offsets(extent.ends.len(), Offset::Offset(millis))?;
            self.position.next = found
                .into_iter()
                .zip(&extent.ends)
                .map(|(found, &end)| if found < 0 { end } else { found.min(end) })
                .collect();
        }
        if self.position.next.len() < extent.starts.len() {
            self.disconnect();
            self.position.next.extend(&extent.starts[self.position.next.len()..]);
        }
        (self.witness, self.extent, self.scout, self.scouted) =
            (self.position.last, extent, Some(scout), Some(Instant::now()));
        if self.assignment.is_none() {
            if let Some(cause) = self.position.expired(&self.extent, &self.topic) {
                self.bad.lose(cause, progress)?;
                self.position
                    .next
                    .iter_mut()
                    .zip(&self.extent.starts)
                    .for_each(|(next, start)| *next = *start.max(next));
            }
            let usual = [
                ("fetch.wait.max.ms", "250"),
                ("fetch.queue.backoff.ms", "5"),
                ("queued.max.messages.kbytes", "32768"),
            ];
            let (mut consumer, follower) = (self.topic.consumer(&usual)?, self.follower.clone());
            consumer
                .set_nonempty_callback(move || follower.get().into_iter().for_each(Thread::unpark));
            self.assign(consumer)?;
        }
        self.commit(CommitMode::Async);
        Ok(())
    }

    fn offsets(&self) -> rdkafka::TopicPartitionList {
        self.topic.list(self.position.next.iter().map(|&next| Offset::Offset(next)).enumerate())
    }

    fn assign(&mut self, consumer: BaseConsumer<Listener>) -> Result<()> {
        consumer
            .assign(&self.offsets())
            .map_err(|error| self.topic.explained(&error, consumer.context()))?;
        let (ends, reached) = (self.extent.ends.clone(), self.position.next.clone());
        self.assignment = Some(Assignment {
            consumer,
            at_end: vec![false; ends.len()],
            ends,
            reached,
            heard: Instant::now(),
        });
        Ok(())
    }

    /// Forgets what was received. The next scouting starts again from the position.
    fn disconnect(&mut self) {
        (self.assignment, self.scouted) = (None, None);
        self.received.clear();
    }

    /// Tells the group, if there is one, for the sake of lag monitors. Nothing depends on it.
    fn commit(&mut self, mode: CommitMode) {
        if let Some(assignment) = self
            .assignment
            .as_ref()
            .filter(|_| self.topic.has_group() && self.committed != self.position.next)
            && assignment.consumer.commit(&self.offsets(), mode).is_ok()
        {
            self.committed = self.position.next.clone();
        }
    }

    /// How many offsets are left before the ends that were noted.
    fn lag(&self) -> u64 {
        let reached =
            self.assignment.as_ref().map_or(&self.position.next, |assignment| &assignment.reached);
        reached
            .iter()
            .zip(&self.extent.ends)
            .map(|(reached, end)| (end - reached).max(0) as u64)
            .sum::<u64>()
            + self.received.len() as u64
    }

    /// Takes up to `limit` of the messages that have arrived, and waits a little if some are due.
    fn receive(&mut self, limit: usize) -> Result<()> {
        let mut wait = if self.lag() > 0 { MAX_WAIT } else { Duration::ZERO };
        let Some(Assignment { consumer, ends, reached, at_end, heard }) = &mut self.assignment
        else {
            return Ok(());
        };
        self.bytes.clear();
        while self.received.len() < limit && self.bytes.len() < MAX_BATCH_BYTES {
            match consumer.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Ok(message)) => {
                    let mut copy = |part: &[u8]| {
                        self.bytes.extend_from_slice(part);
                        self.bytes.len() - part.len()..self.bytes.len()
                    };
                    let trace = Trace::of(&message);
                    (reached[trace.partition], at_end[trace.partition]) = (trace.offset + 1, false);
                    self.received.push(Received {
                        trace,
                        key: message.key().map(&mut copy),
                        value: message.payload().map(&mut copy),
                    });
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let at = partition as usize;
                    (reached[at], at_end[at]) = (reached[at].max(ends[at]), true);
                }
                // librdkafka connects again by itself, and the scout notices if it cannot.
                Some(Err(error)) if is_passing(&error) => {}
                Some(Err(error)) => return Err(self.topic.explained(&error, consumer.context())),
            }
        }
        if !self.received.is_empty() {
            *heard = Instant::now();
        }
        Ok(())
    }

    /// With nothing received, moves past transactions' markers, and says whether the ends are reached.
    fn settle(&mut self) -> Result<bool> {
        let Some(mut assignment) = self.assignment.take() else { return Ok(false) };
        for element in assignment.consumer.position().iter().flat_map(|list| list.elements()) {
            if let (Offset::Offset(offset), Some(next)) =
                (element.offset(), self.position.next.get_mut(element.partition() as usize))
            {
                *next = offset.max(*next);
            }
        }
        assignment
            .reached
            .iter_mut()
            .zip(&self.position.next)
            .for_each(|(reached, next)| *reached = *next.max(reached));
        let behind = Vec::from_iter(
            (0..assignment.ends.len()).filter(|&at| assignment.reached[at] < self.extent.ends[at]),
        );
        if behind.is_empty() {
            assignment.heard = Instant::now();
        } else if assignment.heard.elapsed() > QUIET
            && behind.iter().all(|&at| assignment.at_end[at])
        {
            // That end may have been met before the ends were noted. One that is met from now on was not.
            return self.assign(assignment.consumer).map(|()| false);
        } else if assignment.heard.elapsed() > PATIENCE {
            return Err(self.topic.explained(
                &KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut),
                assignment.consumer.context(),
            ));
        }
        self.assignment = Some(assignment);
        Ok(behind.is_empty())
    }

    fn take(&mut self, used: &[bool], limit: usize, progress: &dyn Progress) -> Result<Taken> {
        let (received, part) =
            (&self.received[..limit.min(self.received.len())], |range: &Option<Range<usize>>| {
                Some(&self.bytes[range.clone()?])
            });
        let messages = Vec::from_iter(
            received
                .iter()
                .map(|message| Message { key: part(&message.key), value: part(&message.value) }),
        );
        let place = |at: usize| {
            format!(
                "topic \"{}\", partition {}, offset {}",
                self.topic.name, received[at].trace.partition, received[at].trace.offset
            )
        };
        let decoded = self.decoder.decode(&messages, used, self.position.next.len() == 1, place)?;
        let mut sifted = self.bad.sift(decoded, &self.decoder.reading().key, progress)?;
        for Received { trace, .. } in self.received.drain(..sifted.records) {
            (self.position.next[trace.partition], self.position.last) =
                (trace.offset + 1, Some(trace));
        }
        self.witness = self.witness.or(self.position.last);
        (self.failure, self.faults, self.taken) = (sifted.stop.take(), 0, Instant::now());
        Ok(sifted.taken(0))
    }

    fn advance(
        &mut self,
        used: &[bool],
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        if self
            .scouted
            .is_none_or(|at| self.pace == Pace::Following && at.elapsed() > SCOUT_INTERVAL)
        {
            self.scout(progress)?;
        }
        if self.pace != Pace::Following && self.lag() == 0 {
            return self.settle().map(|_| None);
        }
        if self.received.is_empty()
            && let Err(error) = self.receive(limit.min(BATCH_ROWS))
        {
            // Scouting finds the cause if the topic has changed, and may get past it.
            self.disconnect();
            self.scout(progress)?;
            self.faults += 1;
            if self.faults > MAX_FAULTS {
                return Err(error);
            }
        }
        if !self.received.is_empty()
            && self.taken.elapsed() > SUSPECT_SILENCE
            && let Some((last, scout)) = self.position.last.zip(self.scout.as_ref())
            && last.stands(&self.extent, scout) != Ok(Some(true))
        {
            (self.witness, self.extent.ends) = (Some(last), Vec::new());
            self.scout(progress)?;
        }
        if !self.received.is_empty() {
            return self.take(used, limit, progress).map(Some);
        }
        let nothing = || {
            ChangeBatch::new(
                self.columns().iter().map(|column| new_empty_array(&column.data_type)).collect(),
                Vec::new(),
            )
        };
        let nothing = Taken::Records(0, nothing());
        Ok((!self.settle()?).then_some(nothing))
    }

    /// After a failure to reach the topic, everything is asked afresh.
    fn checked<T>(&mut self, outcome: Result<T>, progress: &dyn Progress) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| error.is(Code::Unreachable)) {
            self.disconnect();
        }
        progress.lag(self.lag());
        outcome
    }
}

impl Source for KafkaSource {
    fn columns(&self) -> &[Column] {
        &self.decoder.reading().columns
    }

    fn look(&mut self, pace: Pace, progress: &dyn Progress) -> Result<()> {
        self.pace = pace;
        let outcome = if pace == Pace::Following { Ok(()) } else { self.scout(progress) };
        self.checked(outcome, progress)
    }

    fn read(
        &mut self,
        used: &[bool],
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let outcome = self.advance(used, limit, progress);
        self.checked(outcome, progress)
    }

    fn marks(&mut self) -> Result<Marks> {
        let mut marks = std::mem::take(&mut self.first_marks);
        if self.marked != self.position {
            self.marked = self.position.clone();
            marks.insert(POSITION_MARK.into(), cbor::encode(&self.position)?.into());
        }
        Ok(marks)
    }

    fn resume(&mut self, skip: bool) {
        (self.failure, self.bad.skips_next) = (None, skip);
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.committed.clear();
        self.commit(CommitMode::Sync);
    }
}
