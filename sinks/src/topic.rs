//! A Kafka topic, written in transactions of whole epochs. The transactional id is the sink's own,
//! so a producer that starts fences the one before it.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use viewmill_change::{Code, OptionList, Result, hash_rows};
use viewmill_format::{Format, MessageEncoder, Registry};
use viewmill_kafka::{Listener, PATIENCE, Scout, Topic};

use crate::envelope::{Envelope, Wrapped, Wrapper};
use crate::progress::{self, Claim};
use crate::{Committed, Delivery, Destination};

/// How often deliveries are looked for while the producer waits for them.
const POLL: Duration = Duration::from_micros(500);

pub(crate) struct Producer {
    topic: Topic,
    progress: Topic,
    wrapper: Wrapper,
    registry: Option<Registry>,
    keys: MessageEncoder,
    values: MessageEncoder,
    client: Option<Client>,
    partitions: usize,
    claims: u64,
    /// One of this process's claims is known to have been committed.
    has_claimed: bool,
}

struct Client(BaseProducer<Listener>);

impl Client {
    fn send(&self, mut record: BaseRecord<[u8], [u8]>) -> KafkaResult<()> {
        loop {
            match self.0.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), back)) => {
                    record = back
                }
                outcome => return outcome.map_err(|(error, _)| error),
            }
            self.0.poll(POLL);
            self.0.context().check_deliveries()?;
        }
    }

    /// Ends the transaction with a record of progress.
    fn commit(&self, topic: &Topic, key: String, value: &impl serde::Serialize) -> KafkaResult<()> {
        self.send(
            BaseRecord::to(&topic.name)
                .partition(0)
                .key(key.as_bytes())
                .payload(&serde_json::to_vec(value).expect("it is plain data")[..]),
        )?;
        // The library's own wait is in steps of 100 ms.
        let (mut least, mut heard) = (self.0.in_flight_count(), Instant::now());
        while least > 0 {
            self.0.poll(Duration::ZERO);
            self.0.context().check_deliveries()?;
            // The count takes in reports of errors too, so it can rise.
            let left = self.0.in_flight_count();
            if left < least {
                (least, heard) = (left, Instant::now());
            } else if heard.elapsed() > PATIENCE {
                return Err(KafkaError::Flush(RDKafkaErrorCode::MessageTimedOut));
            } else {
                std::thread::sleep(POLL);
            }
        }
        self.0.commit_transaction(PATIENCE)
    }
}

impl Drop for Client {
    /// An open transaction would hold readers up until it timed out.
    fn drop(&mut self) {
        self.0.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
        let started = Instant::now();
        while self.0.in_flight_count() > 0 && started.elapsed() < PATIENCE / 10 {
            self.0.poll(POLL);
        }
        let _ = self.0.abort_transaction(PATIENCE / 10);
    }
}

/// Makes the topic if it is not there, and says how many partitions it has.
fn provide(topic: &Topic, scout: &Scout, new: NewTopic) -> Result<usize> {
    if let Some(count) = scout.partitions()? {
        return Ok(count);
    }
    let (admin, started): (AdminClient<Listener>, _) = (topic.client(&[], &[])?, Instant::now());
    let made = futures::executor::block_on(
        admin.create_topics([&new], &AdminOptions::new().request_timeout(Some(PATIENCE / 2))),
    );
    let refusal = made.map_or_else(
        |error| Some(error.to_string()),
        |made| Some(made.into_iter().next()?.err()?.1.to_string()),
    );
    // Some brokers make a topic only when a producer asks for it.
    let _ = admin.inner().fetch_metadata(Some(&topic.name), PATIENCE / 2);
    loop {
        match (scout.partitions()?, &refusal) {
            (Some(count), _) => return Ok(count),
            (None, None) if started.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(50))
            }
            (None, _) => {
                return Err(topic.failure(format_args!(
                    "it does not exist and could not be made: {}",
                    refusal.unwrap_or("it never appeared".into())
                )));
            }
        }
    }
}

impl Producer {
    pub fn new(options: &mut OptionList, wrapper: Wrapper) -> Result<Self> {
        let (topic, format) = (
            Topic::new(options)?,
            options
                .choice("format", &[("json", Format::Json), ("avro", Format::Avro)])?
                .unwrap_or(Format::Json),
        );
        let key = wrapper.rows.project(wrapper.key.as_deref().unwrap_or_default())?.into();
        Ok(Self {
            progress: topic.beside(format!("{}{}", topic.name, progress::SUFFIX)),
            registry: Registry::for_format(format, options)?,
            keys: MessageEncoder::new(format, &topic.name, "key", &key)?,
            values: MessageEncoder::new(format, &topic.name, "value", &wrapper.schema)?,
            topic,
            wrapper,
            client: None,
            partitions: 1,
            claims: 0,
            has_claimed: false,
        })
    }

    fn send(&mut self, client: &Client, Wrapped { records, changes }: Wrapped) -> Result<()> {
        let (registry, wrapper) = (self.registry.as_ref(), &self.wrapper);
        let keys = wrapper
            .key
            .as_ref()
            .map(|key| {
                self.keys.encode(
                    &changes
                        .with_columns(wrapper.keys(&changes))
                        .rows(&wrapper.rows.project(key)?.into())?,
                    registry,
                )
            })
            .transpose()?;
        // With no key, a row's retraction must still follow it in one partition.
        let hashes =
            keys.is_none().then(|| hash_rows(changes.columns(), changes.len())).transpose()?;
        for (row, value) in self.values.encode(&records, registry)?.iter().enumerate() {
            let values = match wrapper.envelope {
                Envelope::Upsert if changes.diffs()[row] < 0 => &[None][..],
                Envelope::Debezium if changes.diffs()[row] < 0 => &[Some(&value[..]), None],
                _ => &[Some(&value[..])],
            };
            for &payload in values {
                let (key, partition) = (
                    keys.as_ref().map(|keys| &keys[row][..]),
                    hashes.as_ref().map(|hashes| (hashes[row] % self.partitions as u64) as i32),
                );
                client
                    .send(BaseRecord {
                        key,
                        payload,
                        partition,
                        ..BaseRecord::to(&self.topic.name)
                    })
                    .map_err(|error| match error.rdkafka_error_code() {
                        Some(RDKafkaErrorCode::MessageSizeTooLarge) => self
                            .topic
                            .failure(format_args!(
                                "a message of {} bytes is too large",
                                value.len()
                            ))
                            .with_hint(
                                "raise \"kafka.message.max.bytes\", and the topic's own limit",
                            ),
                        _ => self.topic.explained(&error, client.0.context()),
                    })?;
            }
        }
        Ok(())
    }
}

impl Destination for Producer {
    fn open(&mut self, sink: u64, run: u64, is_new: bool) -> Result<Option<Committed>> {
        self.client = None;
        let (scout, usual) = (Scout::new(&self.progress)?, TopicReplication::Fixed(-1));
        self.partitions = provide(
            &self.topic,
            &Scout::new(&self.topic)?,
            NewTopic::new(&self.topic.name, -1, TopicReplication::Fixed(-1)),
        )?
        .max(1);
        provide(
            &self.progress,
            &scout,
            NewTopic::new(&self.progress.name, 1, usual).set("cleanup.policy", "compact"),
        )?;
        if self.has_claimed
            && progress::latest(&scout, sink, None)?.0.is_some_and(|claim| claim.run != run)
        {
            return Err(Code::WrongState.error(format!(
                "topic \"{}\": a newer process has taken this sink over",
                self.topic.name
            )));
        }
        // Java's clients put a key in the same partition.
        let usual = [
            ("partitioner", "murmur2_random"),
            ("linger.ms", "2"),
            ("queue.buffering.max.kbytes", "32768"),
        ];
        let client = Client(
            self.topic.client(&usual, &[("transactional.id", &format!("viewmill-{sink:016x}"))])?,
        );
        let claim = Claim { run, number: self.claims };
        self.claims += 1;
        let claimed = client
            .0
            .init_transactions(PATIENCE)
            .and_then(|()| client.0.begin_transaction())
            .and_then(|()| client.commit(&self.progress, progress::claim_key(sink), &claim));
        claimed.map_err(|error| self.topic.explained(&error, client.0.context()))?;
        (self.client, self.has_claimed) = (Some(client), true);
        if is_new { Ok(None) } else { Ok(progress::latest(&scout, sink, Some(claim))?.1) }
    }

    fn write(&mut self, epochs: &[Delivery], committed: Committed) -> Result<()> {
        let client = self.client.take().expect("it was opened");
        client
            .0
            .begin_transaction()
            .map_err(|error| self.topic.explained(&error, client.0.context()))?;
        for (epoch, changes) in epochs {
            self.wrapper
                .wrap(*epoch, changes)?
                .into_iter()
                .try_for_each(|wrapped| self.send(&client, wrapped))?;
        }
        client
            .commit(&self.progress, progress::commit_key(committed.sink), &committed)
            .map_err(|error| self.topic.explained(&error, client.0.context()))?;
        self.client = Some(client);
        Ok(())
    }

    fn spacing(&self) -> Duration {
        Duration::from_millis(10)
    }
}
