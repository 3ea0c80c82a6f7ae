//! Orders from the broker that `KAFKA_BOOTSTRAP` names, against a bare consumer that only parses them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use viewmill::{Engine, Options};

use crate::orders::{Form, Order};
use crate::{Pair, workload};

const PARTITIONS: i32 = 4;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(serde::Deserialize)]
struct Row<'a> {
    id: i64,
    shop: i64,
    item: &'a str,
    amount: i64,
}

/// What a consumer of Debezium's events needs of one. It passes over the rest.
#[derive(serde::Deserialize)]
struct Event<'a> {
    op: &'a str,
    #[serde(borrow)]
    after: Row<'a>,
}

#[derive(serde::Deserialize)]
struct Wrapped<'a> {
    #[serde(borrow)]
    payload: Event<'a>,
}

pub fn brokers() -> String {
    std::env::var("KAFKA_BOOTSTRAP")
        .expect("KAFKA_BOOTSTRAP names a broker, as it does under benches/run kafka")
}

fn config() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers()).clone()
}

pub fn topic_name() -> String {
    format!("bench-{:016x}", rand::random::<u64>())
}

/// A new topic of these orders.
fn fill(form: Form, orders: &[Order]) -> String {
    let (topic, admin): (_, AdminClient<DefaultClientContext>) =
        (topic_name(), config().create().expect("the client starts"));
    let new = NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(1));
    futures::executor::block_on(admin.create_topics([&new], &AdminOptions::new()))
        .expect("the topic is made");
    let producer: BaseProducer =
        config().set("enable.idempotence", "true").create().expect("the client starts");
    for order in orders {
        let (key, value) = form.message(order);
        let mut record = BaseRecord::<String, String>::to(&topic)
            .partition(order.id as i32 % PARTITIONS)
            .payload(&value);
        record.key = key.as_ref();
        while let Err((error, unsent)) = producer.send(record) {
            assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull), "{error}");
            record = unsent;
            producer.poll(Duration::from_millis(5));
        }
    }
    producer.flush(PATIENCE).expect("the messages are delivered");
    topic
}

/// Each shop with the sum and the ten largest amounts of its orders, as they last were.
fn expected(orders: &[Order]) -> Vec<Vec<i64>> {
    let latest: BTreeMap<i64, &Order> = orders.iter().map(|order| (order.id, order)).collect();
    let mut model = BTreeMap::new();
    for order in latest.values() {
        workload::add_to_top_ten(&mut model, order.shop, order.amount);
    }
    model.into_values().collect()
}

fn parse(form: Form, value: &[u8]) -> serde_json::Result<Row<'_>> {
    let event: Event = match form {
        Form::Json => return serde_json::from_slice(value),
        Form::Debezium => serde_json::from_slice(value)?,
        Form::DebeziumWithSchemas => serde_json::from_slice::<Wrapped>(value)?.payload,
    };
    std::hint::black_box(event.op);
    Ok(event.after)
}

/// The consumer fetches again as soon as it has room, which is faster than librdkafka's defaults.
fn parse_all(form: Form, topic: &str, messages: usize) -> i64 {
    let settings = [
        ("group.id", "bare"),
        ("receive.message.max.bytes", "2000000000"),
        ("enable.auto.commit", "false"),
        ("fetch.queue.backoff.ms", "5"),
        ("queued.max.messages.kbytes", "32768"),
    ];
    let (mut config, mut partitions) = (config(), TopicPartitionList::new());
    config.extend(settings.map(|(name, value)| (name.to_string(), value.to_string())));
    let consumer: BaseConsumer = config.create().expect("the client starts");
    (0..PARTITIONS).for_each(|at| {
        partitions.add_partition_offset(topic, at, Offset::Beginning).expect("it is an offset")
    });
    consumer.assign(&partitions).expect("the partitions exist");
    let amount = |_| {
        let message = std::iter::repeat_with(|| consumer.poll(PATIENCE))
            .flatten()
            .next()
            .expect("it goes on")
            .expect("a message arrives");
        let Row { id, shop, item, amount } =
            parse(form, message.payload().unwrap_or_default()).expect("it is an order");
        std::hint::black_box((id, shop, item));
        amount
    };
    let sum = (0..messages).map(amount).sum();
    // Closing is not timed on either side.
    std::thread::spawn(move || drop(consumer));
    sum
}

pub fn against_bare_consumer(form: Form) -> Pair {
    let orders = form.orders();
    let topic = fill(form, &orders);
    let expected = expected(&orders);
    let total: i64 = orders.iter().map(|order| order.amount).sum();
    let rate = |started: Instant| orders.len() as f64 / started.elapsed().as_secs_f64() / 1e6;
    let (key, envelope) = match form {
        Form::Json => ("", "append"),
        Form::Debezium | Form::DebeziumWithSchemas => ("PRIMARY KEY", "debezium"),
    };
    let sql = format!(
        "CREATE TABLE t (id BIGINT {key}, shop BIGINT, item TEXT, amount BIGINT)
         WITH (connector = 'kafka', brokers = '{}', topic = '{topic}', envelope = '{envelope}');
         CREATE MATERIALIZED VIEW result AS
         SELECT shop, SUM(amount), ARRAY_AGG(amount ORDER BY amount DESC LIMIT 10) FROM t GROUP BY shop",
        brokers()
    );
    let ours = || {
        let engine = Engine::open(Options::default().workers(1)).expect("the engine starts");
        let started = Instant::now();
        engine.execute(&sql).expect("the SQL is valid");
        let (result, rate) = (workload::result(&engine), rate(started));
        assert!(result == expected, "the results differ");
        rate
    };
    let bare = || {
        let started = Instant::now();
        assert_eq!(parse_all(form, &topic, orders.len()), total);
        rate(started)
    };
    Pair::of("M/s", ours, bare)
}
