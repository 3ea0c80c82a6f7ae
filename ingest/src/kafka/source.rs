//! A table that reads one topic, or all whose names match a pattern.

use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use arrow::array::new_empty_array;
use viewmill_change::{
    BATCH_ROWS, ChangeBatch, Code, Column, Envelope, Error, OptionList, Result, cbor,
};
use viewmill_format::{Format, Habits, MessageDecoder, Protobuf, Registry};
use viewmill_kafka::{Committer, Topic};

use super::asides::Asides;
use super::options::{Selection, Start};
use super::reader::Reader;
use super::records::{Headers, Records, guarded, with_remedy};
use super::snapshots::{Search, foreign_snapshot, is_superseded};
use super::transactions::membership::Membership;
use crate::bad_records::BadRecords;
use crate::shape::Decoding;
use crate::watermark::Watermark;
use crate::{Marks, Pace, Progress, Shape, Source, Taken};

const HABITS_MARK: &str = "habits";
/// How often the offsets are committed to a consumer group, if there is one.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long one read looks for a snapshot, as the engine rests after each that gives no records.
const SEARCH_SLICE: Duration = Duration::from_millis(50);
/// The rest while all that is left to read has been set aside.
const ASIDE_REST: Duration = Duration::from_millis(10);

enum Phase {
    Usual,
    /// It is being read afresh, and is looking for Debezium's latest snapshot.
    Searching(Search),
    /// It is being read afresh, up to the ends that were noted.
    Rereading,
}

pub struct KafkaSource {
    pub(super) reader: Reader,
    pub(super) records: Records,
    pub(super) bad: BadRecords,
    /// It has this if it has a `transaction_topic`.
    pub(super) membership: Option<Membership>,
    watermark: Option<Watermark>,
    phase: Phase,
    asides: Asides,
    first_marks: Marks,
    marked_habits: Habits,
    committer: Option<Committer>,
    committed: Instant,
    /// Why the source stops, once the records before the cause have been taken.
    failure: Option<Error>,
}

/// The columns of a table that declares none.
fn inferred_columns(
    topic: &Topic,
    selection: &Selection,
    registry: Option<&Registry>,
    protobuf: Option<&Protobuf>,
) -> Result<Vec<Column>> {
    let refusal = |cause: &str| Err(Code::BadStatement.error(cause).with_hint("declare them"));
    match (protobuf.and_then(Protobuf::columns), registry) {
        (Some(columns), _) => columns,
        (None, None) => refusal("a topic's columns are only inferred from a schema registry"),
        _ if selection.is_pattern() => refusal("columns are not inferred under a topic_pattern"),
        (None, Some(registry)) => registry.columns(&format!("{}-value", topic.name)),
    }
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
            return Err(Code::BadOption.error(
                "options \"header\" and \"skip_rows\" do not apply to Kafka, where a message is \
                 one record",
            ));
        }
        let (topic, mut selection) = Selection::take(&mut options)?;
        let decoding = Decoding::take(&mut options, &shape)?;
        let start = match Start::take(&mut options)? {
            // A row that has not changed since the snapshot is in no later message.
            Start::Earliest if shape.debezium => Start::Zero,
            start => start,
        };
        let mut membership = Membership::take(&mut options, &topic, &shape)?;
        // Debezium makes no topic for a table with no rows, which must not hold up the others.
        if membership.is_some() && !selection.is_pattern() && start != Start::Latest {
            selection = Selection::Awaited;
        }
        let format = decoding.known_format().unwrap_or(Format::Json);
        let registry = Registry::for_format(format, &mut options)?;
        let protobuf = Protobuf::for_format(format, &mut options, registry.is_some())?;
        options.finish()?;
        if matches!(format, Format::Parquet | Format::Arrow) {
            let wanted = "json, csv, avro or protobuf for Kafka";
            return Err(OptionList::invalid("format", format.name(), wanted));
        }
        decoding.text.check_for_messages()?;
        let marks = shape.marks;
        let is_upsert = shape.envelope == Envelope::Upsert;
        let shows_headers = shape.metadata.iter().any(|(_, key)| key.to_lowercase() == "headers");
        let headers = match (shows_headers, is_upsert) {
            (true, _) => Headers::All,
            (false, true) => Headers::Telling,
            (false, false) => Headers::None,
        };
        let (reading, first_marks) = decoding.reading(format, shape, |_| {
            inferred_columns(&topic, &selection, registry.as_ref(), protobuf.as_ref())
        })?;
        let committer = Committer::new(&topic)?;
        let mut reader = Reader::new(topic, selection, start, is_upsert, follower);
        reader.restore(marks)?;
        if marks.is_empty() && start == Start::Latest {
            reader.find()?;
            if let Some(membership) = &mut membership {
                membership.skip_to_end()?;
            }
        } else if marks.is_empty()
            && let Err(error) = reader.scout()
            && !error.is(Code::Unreachable)
        {
            return Err(error);
        }
        let mut decoder = MessageDecoder::new(reading, registry).with_protobuf(protobuf);
        if let Some(mark) = marks.get(HABITS_MARK) {
            decoder.habits = cbor::decode(mark)?;
        }
        Ok(Self {
            reader,
            bad: BadRecords::new(decoder.reading().skips_bad),
            watermark: Watermark::of(decoder.reading(), marks)?,
            marked_habits: decoder.habits,
            records: Records { decoder, headers },
            membership,
            phase: Phase::Usual,
            first_marks,
            asides: Asides::default(),
            committer,
            committed: Instant::now(),
            failure: None,
        })
    }

    /// Tells `progress` the lag, and the consumer group the offsets.
    pub(super) fn report(&mut self, progress: &dyn Progress) {
        progress.lag(self.reader.lag());
        if self.committed.elapsed() > COMMIT_INTERVAL {
            self.commit();
        }
        if let Some(warning) = self.committer.as_ref().and_then(Committer::take_warning) {
            progress.warn(warning);
        }
    }

    fn commit(&mut self) {
        self.committed = Instant::now();
        if let (Some(committer), Phase::Usual) = (&mut self.committer, &self.phase) {
            committer.commit(self.reader.offsets());
        }
    }

    fn nothing(&self) -> Taken {
        let columns = self.columns().iter().map(|column| new_empty_array(&column.data_type));
        Taken::Records(0, ChangeBatch::new(columns.collect(), Vec::new()))
    }

    fn take(&mut self, used: &[bool], limit: usize, progress: &dyn Progress) -> Result<Taken> {
        let reader = &mut self.reader;
        let topic = reader.received[0].topic;
        if let Some(watermark) = &mut self.watermark {
            watermark
                .prepare(&reader.streams[topic].name, reader.streams[topic].position.next.len());
        }
        let decoded = {
            let messages = &reader.received[..limit.clamp(1, reader.received.len())];
            self.records.decode(reader, messages, used)?
        };
        let stream = &mut reader.streams[topic];
        if let Some(id) = foreign_snapshot(&mut stream.position, &reader.received, &decoded) {
            let is_superseded = match self.phase {
                Phase::Usual => {
                    is_superseded(stream, id, &reader.selection, &mut self.bad, progress)?
                }
                // An older snapshot would be met again each time.
                _ => Some(id) > stream.position.snapshot,
            };
            if is_superseded {
                return Ok(Taken::Superseded);
            }
        }
        let mut sifted = self.bad.sift(decoded, &self.records.decoder.reading().key, progress)?;
        self.bad.skips = 0;
        if let Some(watermark) = &mut self.watermark {
            watermark.advance(&reader.streams[topic].name, &sifted.advances, sifted.records);
            watermark.settle(reader.busy_partitions());
        }
        reader.take(sifted.records);
        self.failure = sifted.stop.take().map(with_remedy);
        // If the partition cannot be set aside, the record stops the source.
        if sifted.is_early && self.asides.add(reader).unwrap_or(false) {
            self.failure = None;
        }
        Ok(sifted.taken(0))
    }

    fn advance(
        &mut self,
        used: &[bool],
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        if let Phase::Searching(search) = &mut self.phase {
            let started = Instant::now();
            while started.elapsed() < SEARCH_SLICE {
                if search.advance(&mut self.reader, &mut self.records, used)? {
                    self.phase = Phase::Rereading;
                    break;
                } else if self.reader.is_read() {
                    break;
                }
            }
            return Ok(Some(self.nothing()));
        }
        let is_done = guarded(&mut self.reader, &mut self.bad, progress, |reader| {
            reader.refresh()?;
            self.asides.follow(reader);
            if reader.is_bounded && reader.is_read() {
                return Ok(true);
            }
            if reader.received.is_empty() {
                self.asides.review(reader, |reader, create| {
                    let mut decoded = self.records.decode(reader, create, used)?;
                    decoded
                        .fill(&self.records.decoder.reading().key, |keys| progress.stored(keys))?;
                    Ok(!decoded.early.is_empty())
                })?;
            }
            if reader.received.is_empty() {
                reader.receive(limit.clamp(1, BATCH_ROWS))?;
            }
            Ok(reader.received.is_empty() && !reader.is_behind() && self.asides.is_empty())
        })?;
        if !is_done && !self.reader.received.is_empty() {
            return self.take(used, limit, progress).map(Some);
        }
        self.watermark
            .iter_mut()
            .for_each(|watermark| watermark.settle(self.reader.busy_partitions()));
        if !is_done {
            if !self.reader.is_behind() {
                std::thread::sleep(ASIDE_REST);
            }
            return Ok(Some(self.nothing()));
        }
        self.reader.check_leaders()?;
        if let (Phase::Rereading, Some(membership)) = (&self.phase, &mut self.membership) {
            membership.skip_to_end()?;
            // What has been set aside or received beyond the ends is for its group to receive.
            self.reader.disconnect();
        }
        self.phase = Phase::Usual;
        Ok(None)
    }
}

impl Source for KafkaSource {
    fn columns(&self) -> &[Column] {
        &self.records.decoder.reading().columns
    }

    fn look(&mut self, pace: Pace, progress: &dyn Progress) -> Result<()> {
        self.reader.is_bounded = pace != Pace::Following;
        if pace == Pace::Following {
            return Ok(());
        }
        if let Some(membership) = &mut self.membership {
            membership.has_looked = true;
        }
        let outcome = guarded(&mut self.reader, &mut self.bad, progress, Reader::survey);
        self.report(progress);
        outcome
    }

    fn read(
        &mut self,
        used: &[bool],
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let outcome = self.advance(used, limit, progress);
        self.report(progress);
        outcome
    }

    fn marks(&mut self) -> Result<Marks> {
        let mut marks = std::mem::take(&mut self.first_marks);
        self.reader.mark(&mut marks)?;
        self.watermark.iter_mut().try_for_each(|watermark| watermark.mark(&mut marks))?;
        let habits = self.records.decoder.habits;
        if std::mem::replace(&mut self.marked_habits, habits) != habits {
            marks.insert(HABITS_MARK.into(), cbor::encode(&habits)?.into());
        }
        if let Some(membership) = &mut self.membership {
            membership.mark(&mut marks)?;
        }
        Ok(marks)
    }

    fn watermark(&self) -> Option<i64> {
        self.watermark.as_ref()?.time()
    }

    fn resume(&mut self, skip: bool) {
        self.failure = None;
        // A transaction is taken whole, so its bad records are skipped together, once there has
        // been a RESUME SKIP for each.
        let earlier = if self.membership.is_some() { self.bad.skips } else { 0 };
        self.bad.skips = earlier + usize::from(skip);
        if !skip {
            self.reader.dismiss_loss();
        }
    }

    fn start_afresh(&mut self, _: &dyn Progress) -> Result<()> {
        self.reader.rewind();
        self.reader.is_bounded = true;
        self.failure = None;
        self.bad.skips = 0;
        self.phase = match self.records.decoder.reading().debezium {
            true => Phase::Searching(Search::new()),
            false => Phase::Rereading,
        };
        if let Some(membership) = &mut self.membership {
            membership.held.clear();
        }
        self.reader.survey()
    }

    fn transaction_group(&self) -> Option<String> {
        self.membership.as_ref().map(Membership::group)
    }

    fn as_kafka(&mut self) -> Option<&mut KafkaSource> {
        Some(self)
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.commit();
    }
}
