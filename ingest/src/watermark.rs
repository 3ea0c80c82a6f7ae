//! A source's watermark. Each partition has its own, and the table's is the least of those that are not
//! idle. A table's files are one partition.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use viewmill_change::event_time::EventTime;
use viewmill_change::{Result, cbor};
use viewmill_format::{Advance, Lateness, Reading};

use crate::Marks;

const WATERMARK_MARK: &str = "watermark";

/// The watermark before any record.
const NONE: i64 = i64::MIN;

pub(crate) struct Watermark {
    /// The decoder judges each batch by this.
    lateness: Arc<Mutex<Lateness>>,
    times: Times,
    /// As the marks have them.
    marked: Times,
    /// For each topic, when each of its partitions last had something to read.
    heard: HashMap<String, Vec<Instant>>,
}

/// This is part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Times {
    table: Option<i64>,
    /// For each topic, the watermark of each partition.
    partitions: BTreeMap<String, Vec<i64>>,
}

impl Times {
    fn of_topic(&mut self, topic: &str, count: usize) -> &mut Vec<i64> {
        let own = self.partitions.entry(topic.into()).or_default();
        own.resize(own.len().max(count), NONE);
        own
    }
}

/// What a [`Reading`] shares with the source's [`Watermark`].
pub(crate) fn shared_lateness(event_time: EventTime) -> Arc<Mutex<Lateness>> {
    Arc::new(Mutex::new(Lateness { event_time, floors: Vec::new(), now_micros: 0 }))
}

impl Watermark {
    /// It goes on from `marks`. It is None if the table has no watermark.
    pub fn of(reading: &Reading, marks: &Marks) -> Result<Option<Self>> {
        let Some(lateness) = reading.lateness.clone() else { return Ok(None) };
        let times = marks.get(WATERMARK_MARK).map(|mark| cbor::decode(mark)).transpose()?;
        let times: Times = times.unwrap_or_default();
        Ok(Some(Self { lateness, marked: times.clone(), times, heard: HashMap::new() }))
    }

    pub fn time(&self) -> Option<i64> {
        self.times.table
    }

    /// Comes before a batch is decoded from a `topic` with so many partitions.
    pub fn prepare(&mut self, topic: &str, count: usize) {
        let table = self.times.table.unwrap_or(NONE);
        let mut lateness = self.lateness.lock();
        lateness.floors =
            self.times.of_topic(topic, count).iter().map(|own| table.max(*own)).collect();
        lateness.now_micros = viewmill_kafka::now_millis() * 1000;
    }

    /// Notes that so many `records` of that batch have been taken.
    pub fn advance(&mut self, topic: &str, advances: &[Advance], records: usize) {
        let own = self.times.of_topic(topic, 0);
        for advance in advances.iter().take_while(|advance| advance.record < records) {
            own[advance.partition] = advance.watermark;
        }
    }

    /// Moves the table's watermark, given for each topic which of its partitions have had something to
    /// read since the last call. With all of them idle, none holds back what the others have shown.
    pub fn settle<'a>(&mut self, topics: impl IntoIterator<Item = (&'a str, Vec<bool>)>) {
        let (now, idle_micros) = (Instant::now(), self.lateness.lock().event_time.idle_micros);
        let (mut least, mut greatest) = (None::<i64>, NONE);
        for (topic, are_busy) in topics {
            let heard = self.heard.entry(topic.into()).or_default();
            heard.resize(are_busy.len(), now);
            let own = self.times.of_topic(topic, are_busy.len());
            for ((is_busy, heard), &time) in are_busy.into_iter().zip(heard).zip(&*own) {
                if is_busy {
                    *heard = now;
                }
                if (now - *heard).as_micros() <= idle_micros as u128 {
                    least = Some(least.map_or(time, |least| least.min(time)));
                }
                greatest = greatest.max(time);
            }
        }
        self.times.table =
            self.times.table.max(Some(least.unwrap_or(greatest)).filter(|time| *time != NONE));
    }

    /// Adds itself to `marks` if it has changed.
    pub fn mark(&mut self, marks: &mut Marks) -> Result<()> {
        if self.times != self.marked {
            marks.insert(WATERMARK_MARK.into(), cbor::encode(&self.times)?.into());
            self.marked.clone_from(&self.times);
        }
        Ok(())
    }
}
