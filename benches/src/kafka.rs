//! JSON from the broker that `KAFKA_BOOTSTRAP` names, against a bare consumer that only parses it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::prelude::*;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use viewmill::{Engine, Options};

use crate::{Pair, workload};

const MESSAGES: usize = 2_000_000;
const PARTITIONS: i32 = 4;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(serde::Deserialize)]
struct Order<'a> {
    id: i64,
    shop: i64,
    item: &'a str,
    amount: i64,
}

pub fn brokers() -> String {
    std::env::var("KAFKA_BOOTSTRAP")
        .expect("KAFKA_BOOTSTRAP names a broker, as it does under benches/run")
}

fn config() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers()).clone()
}

pub fn topic_name() -> String {
    format!("bench-{:016x}", rand::random::<u64>())
}

/// A new topic of orders, and each shop's sum and ten largest.
fn fill() -> (String, Vec<Vec<i64>>) {
    let (topic, admin): (_, AdminClient<DefaultClientContext>) =
        (topic_name(), config().create().expect("the client starts"));
    let new = NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(1));
    futures::executor::block_on(admin.create_topics([&new], &AdminOptions::new()))
        .expect("the topic is made");
    let producer: BaseProducer =
        config().set("enable.idempotence", "true").create().expect("the client starts");
    let (mut random, mut model) = (workload::random(), BTreeMap::new());
    for id in 0..MESSAGES {
        let (shop, amount) =
            (workload::skewed_key(&mut random, 1000), random.random_range(0..1_000_000_000));
        let value =
            format!(r#"{{"id":{id},"shop":{shop},"item":"item {}","amount":{amount}}}"#, id % 5000);
        while producer
            .send(BaseRecord::<(), _>::to(&topic).partition(id as i32 % PARTITIONS).payload(&value))
            .is_err()
        {
            producer.poll(Duration::from_millis(5));
        }
        workload::add_to_top_ten(&mut model, shop, amount);
    }
    producer.flush(PATIENCE).expect("the messages are delivered");
    (topic, model.into_values().collect())
}

/// The consumer has the fetch settings that Viewmill's has, which are faster than the defaults.
fn parse_all(topic: &str) -> i64 {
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
        let Order { id, shop, item, amount } =
            serde_json::from_slice(message.payload().unwrap_or_default()).expect("it is an order");
        std::hint::black_box((id, shop, item));
        amount
    };
    let sum = (0..MESSAGES).map(amount).sum();
    // Closing is not timed on either side.
    std::thread::spawn(move || drop(consumer));
    sum
}

pub fn against_bare_consumer() -> Pair {
    let ((topic, expected), rate) =
        (fill(), |started: Instant| MESSAGES as f64 / started.elapsed().as_secs_f64() / 1e6);
    let ours = || {
        let engine = Engine::open(Options::default().workers(1)).expect("the engine starts");
        let sql = format!(
"CREATE TABLE t (id BIGINT, shop BIGINT, item TEXT, amount BIGINT) WITH (connector = 'kafka', brokers = '{}', topic = '{topic}');
             CREATE MATERIALIZED VIEW result AS SELECT shop, SUM(amount), ARRAY_AGG(amount ORDER BY amount DESC LIMIT 10) FROM t GROUP BY shop",
brokers()
);
        let started = Instant::now();
        engine.execute(&sql).expect("the SQL is valid");
        let (result, rate) = (workload::result(&engine), rate(started));
        assert!(result == expected, "the results differ");
        rate
    };
    let bare = || {
        let started = Instant::now();
        assert_eq!(parse_all(&topic), expected.iter().map(|row| row[1]).sum::<i64>());
        rate(started)
    };
    Pair::of("M/s", ours, bare)
}
