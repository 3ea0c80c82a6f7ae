//! Debezium's snapshots. A second one has no events for the rows that were deleted since the first,
//! so the table is then read afresh from where it begins.
//!
//! Partitions are read in no order among themselves, so a first pass finds the latest snapshot and
//! its first row in each. In a partition that has none of its rows, the messages' timestamps tell
//! what came after it.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use viewmill_change::{BATCH_ROWS, Code, Result};
use viewmill_format::{Decoded, SnapshotId, TAKE_SNAPSHOT};
use viewmill_kafka::Fetched;

use super::options::Selection;
use super::position::{Position, UNPLACED};
use super::reader::Reader;
use super::records::Records;
use super::stream::Stream;
use crate::Progress;
use crate::bad_records::BadRecords;

/// Where nothing else shows that a topic has a past before a snapshot, a message must be this much
/// older than the snapshot to count as before it.
const PAST_MILLIS: i64 = 5000;
/// Debezium marks the only row of its first table as the first, and not as the last. So a snapshot
/// of one row is over after this long.
const LONE_ROW_WAIT: Duration = Duration::from_secs(2);
/// How long the next row of a snapshot is waited for.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The id of a snapshot among the `decoded` messages that is not the one that the table's rows come
/// from. If they have the stream's first snapshot, that is noted.
pub(super) fn foreign_snapshot<M: Borrow<Fetched>>(
    position: &mut Position,
    messages: &[M],
    decoded: &Decoded,
) -> Option<SnapshotId> {
    let (record, first) = decoded.snapshots.first()?;
    if position.snapshot.is_none() {
        let row: &Fetched = messages[*record].borrow();
        let is_past = |partition: usize, timestamp: Option<i64>| {
            let times = timestamp.zip(row.timestamp);
            partition == row.partition() || times.is_some_and(|(it, row)| it < row - PAST_MILLIS)
        };
        let mut taken = position.traces.iter().enumerate();
        let mut before = messages[..*record].iter().map(<M as Borrow<Fetched>>::borrow);
        let has_past = taken.any(|(at, it)| it.is_some_and(|it| is_past(at, it.timestamp)))
            || before.any(|it| is_past(it.partition(), it.timestamp));
        if !has_past {
            position.snapshot = Some(first.id);
        }
    }
    let ids = decoded.snapshots.iter().map(|(_, row)| row.id);
    ids.filter(|id| Some(*id) != position.snapshot).max()
}

/// Whether the foreign snapshot `id` has the table read afresh. Under a pattern it stops the table
/// instead, as the other topics may no longer hold all their rows.
pub(super) fn is_superseded(
    stream: &mut Stream,
    id: SnapshotId,
    selection: &Selection,
    bad: &mut BadRecords,
    progress: &dyn Progress,
) -> Result<bool> {
    if selection.is_pattern() && Some(id) > stream.position.snapshot {
        let message = format!(
            "topic \"{}\" has a new snapshot, which does not say which rows have been deleted",
            stream.name
        );
        let cause = Code::WrongState.error(message).with_hint(
            "ALTER TABLE ... RESUME SNAPSHOT replaces the table's rows with what its topics hold \
             now, and ALTER TABLE ... RESUME SKIP keeps them, and adds the snapshot's",
        );
        bad.lose(cause, progress)?;
        stream.position.snapshot = Some(id);
    }
    Ok(!selection.is_pattern())
}

/// The latest snapshot so far in one topic.
struct Snapshot {
    id: SnapshotId,
    /// The offset of its first row in each partition that has one.
    starts: BTreeMap<usize, i64>,
    /// The timestamp of its first row.
    first_millis: i64,
    /// How many messages those partitions have from there on.
    messages: usize,
    has_first_row: bool,
    is_over: bool,
}

#[derive(Default)]
struct Findings {
    latest: Option<Snapshot>,
    has_several: bool,
    /// The timestamp of a late message that is no snapshot's row.
    changed_millis: i64,
}

impl Findings {
    /// Takes in some decoded `messages` of one partition.
    fn note(&mut self, messages: &[Fetched], decoded: &Decoded, ends_in_change: bool) {
        let partition = messages[0].partition();
        let mut first = 0;
        for (record, row) in &decoded.snapshots {
            self.has_several |= self.latest.as_ref().is_some_and(|latest| latest.id != row.id);
            self.latest.take_if(|latest| latest.id < row.id);
            let latest = self.latest.get_or_insert_with(|| Snapshot {
                id: row.id,
                starts: BTreeMap::new(),
                first_millis: i64::MAX,
                messages: 0,
                has_first_row: false,
                is_over: false,
            });
            if latest.id != row.id {
                continue;
            }
            latest.has_first_row |= row.is_first;
            latest.is_over |= row.is_last;
            latest.starts.entry(partition).or_insert_with(|| {
                first = *record;
                messages[first].offset()
            });
            let millis = messages[*record].timestamp.unwrap_or(0);
            latest.first_millis = latest.first_millis.min(millis);
        }
        if let Some(latest) = &mut self.latest
            && latest.starts.contains_key(&partition)
        {
            latest.messages += messages.len() - first;
            latest.is_over |= ends_in_change;
        }
        if ends_in_change {
            let millis = messages.last().and_then(|last| last.timestamp);
            self.changed_millis = self.changed_millis.max(millis.unwrap_or(0));
        }
    }

    /// Whether more rows of the latest snapshot are to come. Debezium sends no change during one,
    /// which shows its end even if compaction has removed its last row.
    fn is_unfinished(&self, silence: Duration) -> bool {
        self.latest.as_ref().is_some_and(|latest| {
            let is_lone = latest.messages == 1 && silence > LONE_ROW_WAIT;
            !latest.is_over && !is_lone && self.changed_millis <= latest.first_millis
        })
    }
}

/// Fails if the topic's first messages have expired, and no whole snapshot has come since.
fn check_head(stream: &Stream, latest: Option<&Snapshot>) -> Result<()> {
    for (number, partition) in stream.partitions.iter().enumerate() {
        let head = partition.extent.start;
        let is_whole = |latest: &Snapshot| match latest.starts.get(&number) {
            Some(&start) => start > head || latest.has_first_row,
            None => true,
        };
        if head > 0 && !latest.is_some_and(is_whole) {
            let message = format!(
                "topic \"{}\", partition {number}: the messages before offset {head} have expired, \
                 and no whole snapshot follows them, so rows would be missing",
                stream.name
            );
            return Err(Code::WrongState.error(message).with_hint(TAKE_SNAPSHOT));
        }
    }
    Ok(())
}

/// The first pass over the topics.
pub(super) struct Search {
    /// By the streams' places.
    findings: BTreeMap<usize, Findings>,
    heard: Instant,
}

impl Search {
    pub fn new() -> Self {
        Self { findings: BTreeMap::new(), heard: Instant::now() }
    }

    /// Looks at some more messages. Once it has seen them all, it puts the reader where the second
    /// pass begins, and returns true.
    pub fn advance(
        &mut self,
        reader: &mut Reader,
        records: &mut Records,
        used: &[bool],
    ) -> Result<bool> {
        reader.refresh()?;
        if reader.is_read() {
            reader.check_leaders()?;
            let silence = self.heard.elapsed();
            let unfinished = self.findings.iter().find(|(_, it)| it.is_unfinished(silence));
            let Some((&number, _)) = unfinished else {
                return self.finish(reader).map(|()| true);
            };
            if silence > MAX_WAIT {
                let topic = reader.topic.beside(reader.streams[number].name.clone());
                return Err(topic.failure("the rest of Debezium's latest snapshot has not come"));
            }
            reader.is_bounded = false;
        }
        reader.receive(BATCH_ROWS)?;
        while let Some(first) = reader.received.first() {
            let (number, partition) = (first.topic, first.partition());
            let is_alike = |it: &&Fetched| it.topic == number && it.partition() == partition;
            let run = &reader.received[..reader.received.iter().take_while(is_alike).count()];
            let decoded = records.decode(reader, run, used)?;
            let run = &run[..decoded.records];
            // Only the first of several rows of a snapshot is sure to be reported as one.
            let last = records.decode(reader, &run[run.len() - 1..], used)?;
            let ends_in_change = last.snapshots.is_empty() && last.rejected.is_empty();
            self.findings.entry(number).or_default().note(run, &decoded, ends_in_change);
            reader.take(decoded.records);
            self.heard = Instant::now();
        }
        Ok(false)
    }

    fn finish(&self, reader: &mut Reader) -> Result<()> {
        let mut positions = Vec::new();
        for number in 0..reader.streams.len() {
            let latest = self.findings.get(&number).and_then(|it| it.latest.as_ref());
            check_head(&reader.streams[number], latest)?;
            let Stream { name, position: end, .. } = &reader.streams[number];
            let (name, end) = (name.clone(), end.clone());
            let mut position = Position::at(vec![UNPLACED; end.next.len()]);
            position.id = end.id;
            position.is_deleted = end.is_deleted;
            if let Some(Findings { latest: Some(latest), has_several, .. }) =
                self.findings.get(&number)
                && !end.is_deleted
            {
                let has_past = *has_several || latest.starts.values().any(|start| *start > 0);
                let millis = latest.first_millis - if has_past { 0 } else { PAST_MILLIS };
                let at = Offset::Offset(millis.max(0));
                let by_time = reader.scout()?.offsets_of(&name, end.next.len(), at)?;
                for (partition, by_time) in by_time.into_iter().enumerate() {
                    position.next[partition] = match latest.starts.get(&partition) {
                        Some(start) => *start,
                        None if by_time >= 0 => by_time.min(end.next[partition]),
                        None => end.next[partition],
                    };
                }
                position.snapshot = Some(latest.id);
            }
            positions.push(position);
        }
        reader.disconnect();
        reader.is_bounded = true;
        for (stream, position) in reader.streams.iter_mut().zip(positions) {
            stream.place(position);
        }
        Ok(())
    }
}
