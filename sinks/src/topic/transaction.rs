//! A transactional producer, whose failures name their cause.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use serde::Serialize;
use viewmill_change::{Error, Result};
use viewmill_kafka::{Listener, PATIENCE, Scout, Topic};

/// How often deliveries are looked for while the producer waits for them.
const POLL: Duration = Duration::from_micros(500);
/// About what a message costs besides its key and value.
const MESSAGE_OVERHEAD_BYTES: usize = 100;

/// What a sink's options say of its producer.
#[derive(Clone)]
pub(super) struct Target {
    pub topic: Topic,
    pub progress: Topic,
    pub transactional_id: Option<String>,
    pub timeout: Duration,
}

pub(super) struct Client {
    producer: BaseProducer<Listener>,
    target: Target,
    transactional_id: String,
    /// When the open transaction began.
    began: Option<Instant>,
    /// The size of the largest message that the open transaction has for the sink's own topic.
    largest_bytes: Option<usize>,
    unacknowledged_bytes: usize,
    batch_bytes: usize,
    batch_was_too_large: bool,
}

impl Client {
    /// Fences any earlier producer of the sink, and ends the transaction that it left open.
    pub fn start(target: &Target, sink: u64, batch_bytes: usize) -> Result<Self> {
        let transactional_id =
            target.transactional_id.clone().unwrap_or_else(|| format!("viewmill-{sink:016x}"));
        let usual = [
            // Java's clients put a key in the same partition.
            ("partitioner", "murmur2_random"),
            ("linger.ms", "2"),
            ("queue.buffering.max.kbytes", "32768"),
        ];
        let timeout_millis = target.timeout.as_millis().to_string();
        let batch_size = batch_bytes.to_string();
        let fixed = [
            ("transactional.id", transactional_id.as_str()),
            ("transaction.timeout.ms", timeout_millis.as_str()),
            ("batch.size", batch_size.as_str()),
            ("allow.auto.create.topics", "false"),
        ];
        let producer = target.topic.client(&usual, &fixed)?;
        let mut client = Self {
            producer,
            target: target.clone(),
            transactional_id,
            began: None,
            largest_bytes: None,
            unacknowledged_bytes: 0,
            batch_bytes,
            batch_was_too_large: false,
        };
        client.producer.init_transactions(PATIENCE).map_err(|error| client.explain(error))?;
        Ok(client)
    }

    /// How long the transaction has been open.
    pub fn age(&self) -> Duration {
        self.began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    pub fn unacknowledged_bytes(&self) -> usize {
        self.unacknowledged_bytes
    }

    /// After a failure that smaller batches may cure, the size to try.
    pub fn smaller_batch_bytes(&self) -> Option<usize> {
        self.batch_was_too_large.then_some(self.batch_bytes / 4)
    }

    /// Adds a message to the transaction, which the first one begins.
    pub fn send(&mut self, record: BaseRecord<[u8], [u8]>) -> Result<()> {
        let bytes = record.key.map_or(0, <[u8]>::len) + record.payload.map_or(0, <[u8]>::len);
        self.largest_bytes = self.largest_bytes.max(Some(bytes));
        self.enqueue(record, bytes)
    }

    /// Ends the transaction with a record in the progress topic.
    pub fn commit(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.record(key, value)?;
        self.end()
    }

    /// Adds a record in the progress topic, and waits until all that was sent is acknowledged.
    pub fn record(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_vec(value).expect("it is plain data");
        let name = self.target.progress.name.clone();
        let record = BaseRecord::to(&name).partition(0).key(key.as_bytes()).payload(&value[..]);
        self.enqueue(record, key.len() + value.len())?;
        self.drain()
    }

    /// The offset of the message that was last acknowledged.
    pub fn last_offset(&self) -> i64 {
        self.producer.context().last_offset()
    }

    /// Commits the transaction.
    pub fn end(&mut self) -> Result<()> {
        self.producer.commit_transaction(PATIENCE).map_err(|error| self.explain(error))?;
        self.began = None;
        self.largest_bytes = None;
        Ok(())
    }

    fn enqueue(&mut self, record: BaseRecord<[u8], [u8]>, bytes: usize) -> Result<()> {
        if self.began.is_none() {
            self.producer.begin_transaction().map_err(|error| self.explain(error))?;
            self.began = Some(Instant::now());
        }
        let outcome = match self.producer.send(record) {
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), record)) => {
                self.drain()?;
                self.producer.send(record)
            }
            outcome => outcome,
        };
        self.unacknowledged_bytes += bytes + MESSAGE_OVERHEAD_BYTES;
        let Err((error, _)) = outcome else {
            return Ok(());
        };
        let limit = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => "message.max.bytes",
            Some(RDKafkaErrorCode::QueueFull) => "queue.buffering.max.kbytes",
            _ => return Err(self.explain(error)),
        };
        Err(self
            .blamed()
            .failure(format_args!("a message of {bytes} bytes is too large"))
            .with_hint(format!("raise \"kafka.{limit}\", and the topic's own limit")))
    }

    /// Waits until all that was sent is acknowledged. The library's own wait is in steps of 100 ms.
    pub fn drain(&mut self) -> Result<()> {
        let mut least = self.producer.in_flight_count();
        let mut heard = Instant::now();
        loop {
            self.producer.poll(Duration::ZERO);
            // The count takes in reports of errors too, so it can rise.
            let left = self.producer.in_flight_count();
            self.producer.context().check_deliveries().map_err(|error| self.explain(error))?;
            if left == 0 {
                self.unacknowledged_bytes = 0;
                return Ok(());
            } else if left < least {
                least = left;
                heard = Instant::now();
            } else if self.age() > self.target.timeout {
                return Err(self.timed_out());
            } else if heard.elapsed() > PATIENCE / 2 {
                self.check_brokers()?;
                heard = Instant::now();
            } else {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Silence may be only a quota. A new connection tells that from a broker or topic that is gone.
    fn check_brokers(&self) -> Result<()> {
        for topic in [self.blamed(), &self.target.progress] {
            if Scout::new(topic)?.facts()?.is_none() {
                return Err(topic.failure("it has been deleted"));
            }
        }
        Ok(())
    }

    /// A transaction with no messages comes first, and shows that the progress topic can be written.
    fn blamed(&self) -> &Topic {
        match self.largest_bytes {
            Some(_) => &self.target.topic,
            None => &self.target.progress,
        }
    }

    fn timed_out(&self) -> Error {
        let millis = self.target.timeout.as_millis();
        self.blamed()
            .failure(format_args!("a transaction timed out, as it was open for over {millis} ms"))
            .with_hint(
                "the sink tries again; if this recurs, raise \"kafka.transaction.timeout.ms\"",
            )
    }

    /// A message is often failed only because its transaction has. Asked to begin another
    /// transaction, librdkafka refuses with the error that ended this one.
    fn first_cause(&self, error: KafkaError) -> KafkaError {
        if matches!(error, KafkaError::Transaction(_)) {
            return error;
        }
        match self.producer.begin_transaction() {
            Err(KafkaError::Transaction(cause))
                if cause.is_fatal() || cause.txn_requires_abort() =>
            {
                KafkaError::Transaction(cause)
            }
            _ => error,
        }
    }

    fn explain(&mut self, error: KafkaError) -> Error {
        use RDKafkaErrorCode as Cause;
        /// Below this, a batch is too small to be what the brokers object to.
        const MIN_BATCH_BYTES: usize = 1024;

        let error = self.first_cause(error);
        let cause = match &error {
            KafkaError::Transaction(cause) => Some(cause.code()),
            other => other.rdkafka_error_code(),
        };
        let is_too_large =
            matches!(cause, Some(Cause::MessageSizeTooLarge | Cause::MessageBatchTooLarge));
        let largest = self.largest_bytes.unwrap_or(0);
        self.batch_was_too_large = is_too_large && self.batch_bytes > largest.max(MIN_BATCH_BYTES);
        let topic = self.blamed();
        let id = &self.transactional_id;
        match cause {
            _ if self.age() >= self.target.timeout => self.timed_out(),
            _ if is_too_large => topic
                .failure(format_args!("a message of {largest} bytes is too large for the topic"))
                .with_hint("raise the topic's max.message.bytes"),
            Some(Cause::TopicAuthorizationFailed) => topic
                .failure("the ACLs do not let this user write to it")
                .with_hint("allow Write on the topic"),
            Some(Cause::TransactionalIdAuthorizationFailed) => self
                .target
                .topic
                .failure(format_args!("the ACLs deny this user the transactional id \"{id}\""))
                .with_hint("allow Write on it, or set the option transactional_id"),
            Some(Cause::InvalidTransactionTimeout) => self
                .target
                .topic
                .failure("the transaction timeout is over the brokers' transaction.max.timeout.ms")
                .with_hint("lower \"kafka.transaction.timeout.ms\""),
            Some(Cause::Fenced | Cause::ProducerFenced | Cause::InvalidProducerEpoch) => self
                .target
                .topic
                .failure(format_args!("another producer has taken the transactional id \"{id}\""))
                .with_hint("no two sinks may have the same transactional_id"),
            Some(Cause::InvalidRecord) => topic
                .failure("the broker refuses a message, as a compacted topic does one with no key")
                .with_hint("set the topic's cleanup.policy to delete, or use envelope = 'upsert'"),
            Some(Cause::MessageTimedOut) => {
                topic.failure("the brokers did not acknowledge a message in time")
            }
            _ => topic.explained(&error, self.producer.context()),
        }
    }
}

impl Drop for Client {
    /// An open transaction would hold readers up until it timed out.
    fn drop(&mut self) {
        self.producer.purge(PurgeConfig::default().queue().inflight());
        let started = Instant::now();
        while self.producer.in_flight_count() > 0 && started.elapsed() < PATIENCE / 10 {
            self.producer.poll(POLL);
        }
        let _ = self.producer.abort_transaction(PATIENCE / 10);
    }
}
