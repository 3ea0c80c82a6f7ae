//! Questions to the brokers. Each is tried until it is answered or the cause of its failure is plain.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use viewmill_change::Result;

use crate::admin::{topic_ids, topic_settings};
use crate::causes::{code, is_forbidden, is_passing};
use crate::native::{Connection, Queue, Tap};
use crate::{PATIENCE, Topic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicFacts {
    /// A topic that is deleted and made again has another. It is all zeros before Kafka 2.8.
    pub id: [u8; 16],
    pub partitions: usize,
}

/// What a topic holds now.
pub struct Survey {
    pub name: String,
    pub id: [u8; 16],
    /// The offsets of each partition's committed messages. None if no leader answers for it.
    pub partitions: Vec<Option<Range<i64>>>,
}

/// Where the partitions of some topics are.
struct Leaders {
    /// For each topic, the broker that leads each partition, which is negative if none does.
    topics: BTreeMap<String, Vec<i32>>,
    /// The broker that said so, and so is known to be up.
    informant: i32,
}

/// Asks the brokers about one topic, or about several beside it.
pub struct Scout {
    topic: Topic,
    connection: Connection,
}

impl Scout {
    pub fn new(topic: &Topic) -> Result<Self> {
        let connection = topic.connect(&[
            ("fetch.wait.max.ms", "10"),
            ("queued.min.messages", "1"),
            ("fetch.queue.backoff.ms", "10"),
            ("max.partition.fetch.bytes", "65536"),
        ])?;
        Ok(Self { topic: topic.clone(), connection })
    }

    /// Tries `request` with longer and longer timeouts, until the cause of its failure is plain.
    fn ask<T>(&self, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let started = Instant::now();
        let mut timeout = Duration::from_millis(500);
        let listener = self.connection.context();
        loop {
            let outcome = request(timeout);
            let wait = Duration::from_millis(if outcome.is_ok() { 0 } else { 5 });
            while self.connection.poll(wait).is_some() {}
            let is_hopeless = std::mem::take(&mut *listener.is_hopeless.lock());
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(error)
                    if is_forbidden(&error)
                        || is_hopeless && started.elapsed() > PATIENCE / 10
                        || started.elapsed() > PATIENCE * 2 / 3 =>
                {
                    return Err(self.topic.explained(&error, listener));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
            *listener.is_hopeless.lock() |= is_hopeless;
            timeout = (timeout * 2).min(PATIENCE / 2);
        }
    }

    /// The leaders of the topics that `pattern` accepts, or else of the scout's own if it exists.
    fn leaders(
        &self,
        pattern: Option<&dyn Fn(&str) -> bool>,
        timeout: Duration,
    ) -> KafkaResult<Leaders> {
        let only = pattern.is_none().then_some(self.topic.name.as_str());
        let metadata = self.connection.fetch_metadata(only, timeout)?;
        let mut topics = BTreeMap::new();
        for topic in metadata.topics() {
            if pattern.is_some_and(|accepts| !accepts(topic.name())) {
                continue;
            }
            match topic.error().map(RDKafkaErrorCode::from) {
                None => {}
                Some(
                    RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic,
                ) => continue,
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
            let mut leaders = vec![-1; topic.partitions().len()];
            for partition in topic.partitions() {
                if let Some(leader) = leaders.get_mut(partition.id() as usize) {
                    *leader = partition.leader();
                }
            }
            topics.insert(topic.name().to_string(), leaders);
        }
        Ok(Leaders { topics, informant: metadata.orig_broker_id() })
    }

    /// How many partitions the topic has. None if it does not exist.
    pub fn partitions(&self) -> Result<Option<usize>> {
        self.ask(|timeout| Ok(self.leaders(None, timeout)?.topics.values().next().map(Vec::len)))
    }

    /// None if the topic does not exist.
    pub fn facts(&self) -> Result<Option<TopicFacts>> {
        self.ask(|timeout| {
            let Leaders { topics, informant } = self.leaders(None, timeout)?;
            let Some((name, leaders)) = topics.first_key_value() else { return Ok(None) };
            let ids = topic_ids(&self.connection, &[name.as_str()], informant, timeout)?;
            Ok(ids.get(name).map(|&id| TopicFacts { id, partitions: leaders.len() }))
        })
    }

    /// Whether each of the `topics` is known to have the id beside it still. It asks only once.
    pub fn confirms(&self, topics: &[(&str, [u8; 16])]) -> bool {
        let names = Vec::from_iter(topics.iter().map(|(name, _)| *name));
        topic_ids(&self.connection, &names, -1, PATIENCE / 20)
            .is_ok_and(|ids| topics.iter().all(|(name, id)| ids.get(*name) == Some(id)))
    }

    /// The topic's configuration. None if the ACLs hide it, or the broker cannot give it.
    pub fn settings(&self) -> Result<Option<BTreeMap<String, String>>> {
        self.settings_of(&self.topic.name)
    }

    /// As [`Self::settings`], for a topic beside the scout's own.
    pub fn settings_of(&self, topic: &str) -> Result<Option<BTreeMap<String, String>>> {
        use RDKafkaErrorCode::{UnsupportedFeature, UnsupportedVersion};
        self.ask(|timeout| {
            let informant = self.connection.fetch_metadata(Some(topic), timeout)?.orig_broker_id();
            match topic_settings(&self.connection, topic, informant, timeout) {
                Err(error)
                    if is_forbidden(&error)
                        || matches!(
                            code(&error),
                            Some(UnsupportedFeature | UnsupportedVersion)
                        ) =>
                {
                    Ok(None)
                }
                outcome => outcome.map(Some),
            }
        })
    }

    fn list_offsets(
        &self,
        partitions: &[(&str, usize)],
        at: Offset,
        timeout: Duration,
    ) -> KafkaResult<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut list = TopicPartitionList::new();
        for &(topic, partition) in partitions {
            list.add_partition(topic, partition as i32).set_offset(at)?;
        }
        let found = self.connection.offsets_for_times(list, timeout)?;
        let mut offsets = Vec::new();
        for element in found.elements() {
            element.error()?;
            offsets.push(element.offset().to_raw().unwrap_or(-1));
        }
        Ok(offsets)
    }

    /// For each partition, where it begins, where it ends, or its first offset at or after a time
    /// in milliseconds, which is -1 if it has none.
    pub fn offsets(&self, partitions: usize, at: Offset) -> Result<Vec<i64>> {
        self.offsets_of(&self.topic.name, partitions, at)
    }

    /// As [`Self::offsets`], for a topic beside the scout's own.
    pub fn offsets_of(&self, topic: &str, partitions: usize, at: Offset) -> Result<Vec<i64>> {
        let partitions = Vec::from_iter((0..partitions).map(|partition| (topic, partition)));
        self.ask(|timeout| self.list_offsets(&partitions, at, timeout))
    }

    /// The extents of the partitions whose leaders are `chosen`.
    fn extents<'a>(
        &self,
        leaders: &'a Leaders,
        chosen: impl Fn(i32) -> bool,
        timeout: Duration,
    ) -> KafkaResult<BTreeMap<(&'a str, usize), Range<i64>>> {
        let mut partitions = Vec::new();
        for (topic, brokers) in &leaders.topics {
            let led = (0..brokers.len()).filter(|&partition| chosen(brokers[partition]));
            partitions.extend(led.map(|partition| (topic.as_str(), partition)));
        }
        let starts = self.list_offsets(&partitions, Offset::Beginning, timeout)?;
        let ends = self.list_offsets(&partitions, Offset::End, timeout)?;
        let extents = starts.into_iter().zip(ends).map(|(start, end)| start..end);
        let found = partitions.into_iter().zip(extents);
        Ok(found.filter(|(_, extent)| extent.start >= 0 && extent.end >= 0).collect())
    }

    /// The extents of all partitions whose leaders answer. It fails only if none does.
    fn reachable_extents<'a>(
        &self,
        leaders: &'a Leaders,
        timeout: Duration,
    ) -> KafkaResult<BTreeMap<(&'a str, usize), Range<i64>>> {
        let brokers = leaders.topics.values().flatten().copied().filter(|broker| *broker >= 0);
        let brokers = BTreeSet::from_iter(brokers);
        let error = match self.extents(leaders, |broker| broker >= 0, timeout) {
            Err(error) if brokers.len() > 1 && !is_forbidden(&error) => error,
            outcome => return outcome,
        };
        let mut found = BTreeMap::new();
        for broker in brokers {
            found.extend(self.extents(leaders, |it| it == broker, timeout).unwrap_or_default());
        }
        if found.is_empty() { Err(error) } else { Ok(found) }
    }

    /// Looks at the topics that `pattern` accepts, or else at the scout's own if it exists.
    pub fn survey(&self, pattern: Option<&dyn Fn(&str) -> bool>) -> Result<Vec<Survey>> {
        self.ask(|timeout| {
            let leaders = self.leaders(pattern, timeout)?;
            let extents = self.reachable_extents(&leaders, timeout)?;
            // The ids come last, so that a new topic's offsets are never taken for the old one's.
            let names = Vec::from_iter(leaders.topics.keys().map(String::as_str));
            let ids = topic_ids(&self.connection, &names, leaders.informant, timeout)?;
            let mut surveys = Vec::new();
            for (name, brokers) in &leaders.topics {
                let Some(&id) = ids.get(name) else { continue };
                let extent = |partition| extents.get(&(name.as_str(), partition)).cloned();
                let partitions = (0..brokers.len()).map(extent).collect();
                surveys.push(Survey { name: name.clone(), id, partitions });
            }
            Ok(surveys)
        })
    }

    /// Shows `visit` a partition's messages from `offset` on, and None each time that it ends, until
    /// that returns false.
    pub fn read(
        &self,
        partition: usize,
        offset: i64,
        mut visit: impl FnMut(Option<&BorrowedMessage>) -> bool,
    ) -> Result<()> {
        let failed = |error: KafkaError| self.topic.explained(&error, self.connection.context());
        let queue = Queue::main(&self.connection);
        let mut tap = Tap::new(&self.connection, &self.topic.name).map_err(failed)?;
        tap.start(partition as i32, offset, &queue).map_err(failed)?;
        let mut heard = Instant::now();
        loop {
            let goes_on = match self.connection.poll(PATIENCE / 20) {
                Some(Ok(message)) if message.offset() >= offset => visit(Some(&message)),
                Some(Err(KafkaError::PartitionEOF(_))) => visit(None),
                Some(Err(error)) if !is_passing(&error) => return Err(failed(error)),
                _ if heard.elapsed() > PATIENCE => {
                    return Err(self.topic.failure("its messages do not arrive"));
                }
                _ => continue,
            };
            heard = Instant::now();
            if !goes_on {
                return Ok(());
            }
        }
    }
}
