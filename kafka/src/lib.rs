//! What Kafka sources and sinks share: a client's settings, and asking the brokers about a topic in
//! a way that fails soon and with the cause. It knows nothing of records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, DeliveryResult};
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use viewmill_change::{Code, Error, OptionList, Result};

/// How long the brokers may take to answer, or to send what they have.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The settings on which each record's counting once depends.
const OURS: [&str; 7] = [
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "transactional.id",
];

/// A topic, and how to reach it.
#[derive(Clone)]
pub struct Topic {
    pub name: String,
    brokers: String,
    given: BTreeMap<String, String>,
}

/// Hears of the failures that librdkafka only reports on the side.
#[derive(Default)]
pub struct Listener {
    cause: Mutex<Option<String>>,
    /// Waiting longer will not help.
    is_hopeless: Mutex<bool>,
    undelivered: Mutex<Option<KafkaError>>,
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL};
        let code = error.rdkafka_error_code();
        *self.is_hopeless.lock() |= matches!(code, Some(AllBrokersDown | Authentication | SSL));
        if !matches!(code, Some(AllBrokersDown | PartitionEOF)) {
            *self.cause.lock() = Some(reason.split(" (after ").next().unwrap_or(reason).into());
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert(error.clone());
        }
    }
}

impl Listener {
    /// Fails if a message could not be delivered.
    pub fn check_deliveries(&self) -> KafkaResult<()> {
        self.undelivered.lock().clone().map_or(Ok(()), Err)
    }
}

impl Topic {
    /// Takes `brokers`, `topic` and every `"kafka.*"`.
    pub fn new(options: &mut OptionList) -> Result<Self> {
        let (brokers, name) = (options.required("brokers")?, options.required("topic")?);
        if !(1..=230).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            return Err(OptionList::invalid(
                "topic",
                &name,
                "one name of up to 230 letters, digits, dots, underscores and hyphens",
            ));
        }
        let given = BTreeMap::from_iter(options.prefixed("kafka."));
        for (setting, value) in &given {
            let refused =
                |cause: &str| Code::BadOption.error(format!("option \"kafka.{setting}\" {cause}"));
            if OURS.contains(&setting.as_str()) && value != "read_committed" {
                return Err(refused("is Viewmill's to set")
                    .with_hint("use the option start to say where reading begins"));
            } else if setting == "plugin.library.paths"
                || setting.contains("kinit")
                || setting.starts_with("ssl.engine")
                || setting == "ssl.providers"
            {
                return Err(refused("is not supported, as it would run other code"));
            } else if let Err(error) =
                ClientConfig::new().set(setting, value).create_native_config()
            {
                return Err(refused(&format!("is refused by librdkafka: {}", cause(&error))));
            }
        }
        Ok(Self { name, brokers, given })
    }

    /// Another topic on the same brokers.
    pub fn beside(&self, name: String) -> Self {
        Self { name, ..self.clone() }
    }

    /// The consumer group, if one was given.
    pub fn has_group(&self) -> bool {
        self.given.contains_key("group.id")
    }

    /// A client whose settings are the `usual` ones, then the user's, then the `fixed` ones.
    pub fn client<T: FromClientConfigAndContext<Listener>>(
        &self,
        usual: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        // A poll that meets a line of the log returns as if nothing more were waiting.
        config.set_log_level(RDKafkaLogLevel::Emerg).set("log_level", "0");
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "viewmill")
            .set("reconnect.backoff.max.ms", "1000");
        let given = self.given.iter().map(|(setting, value)| (setting.as_str(), value.as_str()));
        config.extend(
            usual
                .iter()
                .copied()
                .chain(given)
                .chain(fixed.iter().copied())
                .map(|(setting, value)| (setting.to_string(), value.to_string())),
        );
        config.create_with_context(Listener::default()).map_err(|error| {
            Code::BadOption.error(format!("Kafka's client cannot start: {}", cause(&error)))
        })
    }

    /// A consumer of committed records, which joins no group and moves no offset by itself.
    pub fn consumer(&self, usual: &[(&str, &str)]) -> Result<BaseConsumer<Listener>> {
        let fixed = [
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
        ];
        self.client(
            &[
                &[
                    ("group.id", "viewmill"),
                    ("session.timeout.ms", "6000"),
                    ("receive.message.max.bytes", "2000000000"),
                ],
                usual,
            ]
            .concat(),
            &fixed,
        )
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Code::Unreachable.error(format!("topic \"{}\" at {}: {cause}", self.name, self.brokers))
    }

    /// `error`, with what the `listener` has heard of its cause.
    pub fn explained(&self, error: &KafkaError, listener: &Listener) -> Error {
        self.failure(
            listener
                .cause
                .lock()
                .take()
                .map_or(cause(error), |heard| format!("{}: {heard}", cause(error))),
        )
    }
}

/// Whether a consumer's error is one lost connection, which librdkafka makes again by itself.
pub fn is_passing(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::Resolve)
    )
}

/// Not the error's own text, which for a setting has its value.
fn cause(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
        KafkaError::Transaction(cause) => cause.to_string(),
        other => {
            other.rdkafka_error_code().map_or_else(|| other.to_string(), |code| code.to_string())
        }
    }
}

/// Asks the brokers about one topic.
pub struct Scout {
    topic: Topic,
    consumer: BaseConsumer<Listener>,
}

impl Scout {
    pub fn new(topic: &Topic) -> Result<Self> {
        Ok(Self {
            topic: topic.clone(),
            consumer: topic.consumer(&[
                ("fetch.wait.max.ms", "10"),
                ("queued.min.messages", "1"),
                ("fetch.queue.backoff.ms", "10"),
                ("max.partition.fetch.bytes", "65536"),
            ])?,
        })
    }

    /// Tries `request` with longer and longer timeouts, until the cause of its failure is plain.
    fn ask<T>(&self, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let (started, mut timeout, listener) =
            (Instant::now(), Duration::from_millis(500), self.consumer.context());
        loop {
            let outcome = request(timeout);
            while self
                .consumer
                .poll(Duration::from_millis(if outcome.is_ok() { 0 } else { 5 }))
                .is_some()
            {}
            let is_hopeless = std::mem::take(&mut *listener.is_hopeless.lock());
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(error)
                    if is_hopeless && started.elapsed() > PATIENCE / 10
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

    /// How many partitions the topic has. None if it does not exist.
    pub fn partitions(&self) -> Result<Option<usize>> {
        self.ask(|timeout| {
            let metadata = self.consumer.fetch_metadata(Some(&self.topic.name), timeout)?;
            let Some(topic) = metadata.topics().first() else { return Ok(None) };
            match topic.error().map(RDKafkaErrorCode::from) {
                None => Ok(Some(topic.partitions().len())),
                Some(
                    RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic,
                ) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })
    }

    /// For each partition, where it begins, where it ends, or its first offset at or after a time
    /// in milliseconds, which is -1 if it has none.
    pub fn offsets(&self, partitions: usize, at: Offset) -> Result<Vec<i64>> {
        self.ask(|timeout| {
            let found = self.consumer.offsets_for_times(
                self.topic.list((0..partitions).map(|partition| (partition, at))),
                timeout,
            )?;
            found
                .elements()
                .iter()
                .map(|element| element.error().map(|()| element.offset().to_raw().unwrap_or(-1)))
                .collect()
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
        let failed = |error: KafkaError| self.topic.explained(&error, self.consumer.context());
        self.consumer
            .assign(&self.topic.list([(partition, Offset::Offset(offset))]))
            .map_err(failed)?;
        let mut heard = Instant::now();
        let outcome = loop {
            let goes_on = match self.consumer.poll(PATIENCE / 20) {
                Some(Ok(message)) if message.offset() >= offset => visit(Some(&message)),
                Some(Err(KafkaError::PartitionEOF(_))) => visit(None),
                Some(Err(error)) if !is_passing(&error) => break Err(failed(error)),
                _ if heard.elapsed() > PATIENCE => {
                    break Err(self.topic.failure("its messages do not arrive"));
                }
                _ => continue,
            };
            heard = Instant::now();
            if !goes_on {
                break Ok(());
            }
        };
        self.consumer.unassign().map_err(failed).and(outcome)
    }
}

impl Topic {
    pub fn list(&self, offsets: impl IntoIterator<Item = (usize, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name, partition as i32, offset)
                .expect("no offset here is negative");
        }
        list
    }
}
