//! What needs librdkafka's mock cluster, and broken input for the decoders. The tests against
//! Apache Kafka are in `tests/e2e`.

use std::time::Duration;

use rand::prelude::*;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::command::Folder;
use crate::results::{engine, lines};

type Cluster = MockCluster<'static, DefaultProducerContext>;

fn produce(cluster: &Cluster, topic: &str, messages: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) {
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    for (key, value) in messages {
        producer.send(BaseRecord::to(topic).key(&key).payload(&value)).unwrap();
    }
    producer.flush(Duration::from_secs(120)).unwrap();
}

#[test]
fn each_record_counts_once_through_request_errors_a_new_leader_and_a_lost_broker() {
    let (cluster, engine) = (MockCluster::new(2).unwrap(), engine(2));
    cluster.create_topic("t", 2, 2).unwrap();
    let lead = |broker| {
        (0..2).for_each(|partition| cluster.partition_leader("t", partition, Some(broker)).unwrap())
    };
    lead(1);
    engine
        .execute(&format!(
            "CREATE TABLE t (n BIGINT) WITH (connector = 'kafka', brokers = '{}', topic = 't')",
            cluster.bootstrap_servers()
        ))
        .unwrap();
    let errors = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    ];
    let faults: [&dyn Fn(); 5] = [
        &|| (),
        &|| cluster.request_errors(RDKafkaApiKey::Fetch, &errors),
        &|| cluster.request_errors(RDKafkaApiKey::ListOffsets, &errors),
        &|| lead(2),
        &|| {
            lead(1);
            cluster.broker_down(2).unwrap();
        },
    ];
    for (round, fault) in (1..).zip(faults) {
        produce(
            &cluster,
            "t",
            (round * 100 - 100..round * 100)
                .map(|n| (n.to_string().into(), format!("{{\"n\":{n}}}").into())),
        );
        fault();
        assert_eq!(
            lines(&engine, "SELECT COUNT(*), SUM(n) FROM t").unwrap(),
            [format!("{}|{}", round * 100, (0..round * 100).sum::<i64>())]
        );
    }
    cluster.broker_down(1).unwrap();
    assert_eq!(lines(&engine, "SELECT * FROM t").unwrap_err().sqlstate(), "08006");
}

const COLUMNS: &str = "(id INT PRIMARY KEY, price DECIMAL(9,2), at TIMESTAMP, day DATE, span INTERVAL, raw BYTEA, tags TEXT[])";
const ROW: &str = r#"{"id":7,"price":"MDk=","at":1700000000000,"day":19000,"span":"P1Y2DT3S","raw":"AP8=","tags":["__debezium_unavailable_value"]}"#;
const SCHEMA: &str = r#"{"type":"struct","fields":[{"field":"after","type":"struct","fields":[{"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},{"field":"at","type":"int64","name":"io.debezium.time.NanoTimestamp"}]}]}"#;

fn broken(bytes: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.random_range(0..3) {
        let at = random.random_range(0..bytes.len());
        match random.random_range(0..4) {
            0 => bytes.truncate(at + 1),
            1 => drop(bytes.splice(
                at..at,
                [&b"99999999999"[..], b"-", b"null", b"[{"].choose(random).unwrap().iter().copied(),
            )),
            2 => bytes[at] = random.random(),
            _ => bytes[at] = *b"\",:{}[]\\09dtu\xff\x01".choose(random).unwrap(),
        }
    }
    bytes
}

#[test]
fn every_broken_message_is_taken_or_kept_with_its_place() {
    const MESSAGES: usize = 1000;
    let event = format!(r#"{{"before":{{"id":8}},"after":{ROW},"op":"u"}}"#);
    let forms = [
        ("envelope = 'debezium'", event.replace("__debezium", "")),
        ("envelope = 'debezium'", event.clone()),
        ("envelope = 'debezium'", format!(r#"{{"schema":{SCHEMA},"payload":{event}}}"#)),
        ("envelope = 'upsert'", ROW.replace("P1Y2DT3S", "1 day")),
        (
            "envelope = 'upsert', format = 'csv'",
            "7,1.5,1700000000000,2024-01-31,1 day,\\x00,\"[\"\"a\"\"]\"".into(),
        ),
    ];
    let (cluster, engine) = (MockCluster::new(1).unwrap(), engine(1));
    for seed in crate::seeds(forms.len() as u64) {
        let ((options, value), topic, mut random) =
            (&forms[seed as usize % forms.len()], format!("t{seed}"), StdRng::seed_from_u64(seed));
        cluster.create_topic(&topic, 1, 1).unwrap();
        produce(
            &cluster,
            &topic,
            (0..MESSAGES).map(|_| {
                // Few keys are broken, as one that is not the table's stops the source.
                let mut key = b"{\"id\":7}".to_vec();
                if random.random_bool(0.02) {
                    key = broken(&key, &mut random);
                }
                (key, broken(value.as_bytes(), &mut random))
            }),
        );
        let (mode, brokers) = (
            if options.contains("csv") { "string" } else { "precise" },
            cluster.bootstrap_servers(),
        );
        let create = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t {COLUMNS} WITH (connector = 'kafka', brokers = '{brokers}', topic = '{topic}', {options}, on_error = 'skip', decimal_mode = '{mode}', timestamp_unit = 'ms')"
        );
        const CAUSES: &str = "SELECT error FROM information_schema.rejected_records";
        let mut outcome = lines(&engine, &format!("{create}; {CAUSES}"));
        // A message that seems to be for another table stops the source even under `skip`.
        for _ in 0..MESSAGES {
            let Err(error) = &outcome else { break };
            assert!(error.message().contains("partition 0, offset "), "seed {seed}: {error}");
            outcome = lines(&engine, &format!("ALTER TABLE t RESUME SKIP; {CAUSES}"));
        }
        let causes = outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(
            causes.len() > MESSAGES / 10
                && causes
                    .iter()
                    .all(|cause| cause.contains("partition 0, offset ")
                        && !cause.contains("internal")),
            "seed {seed}"
        );
        let taken: usize = lines(&engine, "SELECT records FROM information_schema.sources")
            .unwrap()[0]
            .parse()
            .unwrap();
        // Only an event that was broken into a truncation is neither.
        assert!(
            taken + causes.len() > MESSAGES * 99 / 100,
            "seed {seed}: {taken} and {}",
            causes.len()
        );
    }
}

#[test]
fn a_broken_avro_file_is_read_or_refused_by_name() {
    let (folder, engine) = (Folder::empty(), engine(1));
    let rows = "(1, 1.5, '2024-01-31 10:00', '2024-01-31', '1 day', 'ab', ARRAY['a', NULL]), (2, NULL, NULL, NULL, NULL, NULL, ARRAY['b'])";
    folder.run(&format!("CREATE TABLE t {COLUMNS}; INSERT INTO t VALUES {rows}; CREATE SINK s FROM t WITH (connector = 'file', path = '.', format = 'avro', envelope = 'upsert')")).printed();
    let (whole, path) = (
        std::fs::read(folder.path().join(format!("{:020}.avro", 1))).unwrap(),
        folder.path().join("t.avro"),
    );
    let mut read = 0;
    for seed in crate::seeds(300) {
        let mut random = StdRng::seed_from_u64(seed);
        let (start, end) = whole.split_at(if seed % 3 == 0 { 0 } else { whole.len() - 70 });
        std::fs::write(&path, [start, &broken(end, &mut random)].concat()).unwrap();
        match engine.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t WITH (connector = 'file', path = '{}'); SELECT * FROM t", path.display())) {
Ok(_) => read += 1,
Err(error) => assert!(error.sqlstate() != "XX000" && error.message().contains("t.avro"), "seed {seed}: {error}"),
}
    }
    assert!(read > 0);
}
