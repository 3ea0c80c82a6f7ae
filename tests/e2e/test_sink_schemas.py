"""How a Kafka sink spells its keys and values for Kafka Connect, Confluent's deserializer and Java's applications."""

import base64
import json
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from broker import topic_name
from product import run
from topics import fails, fresh

COLUMNS = """(id INT PRIMARY KEY, price DECIMAL(12,2), day DATE, clock TIME, wall TIMESTAMP, moment TIMESTAMPTZ,
              data BYTEA, ratio DOUBLE, days DATE[], absent SMALLINT)"""
TABLE = f"""CREATE TABLE t {COLUMNS};
INSERT INTO t VALUES (1, -123.45, '1969-12-31', '00:00:01.002003', '1969-12-31 23:59:59.999999',
    '1970-01-01 00:00:02.000500+00', '\\x00ff', 0.5, ARRAY[DATE '1970-01-03', NULL], NULL);"""
ROW = {
    "id": 1,
    "price": Decimal("-123.45"),
    "day": date(1969, 12, 31),
    "clock": time(0, 0, 1, 2003),
    "wall": datetime.fromisoformat("1969-12-31 23:59:59.999999"),
    "moment": datetime(1970, 1, 1, 0, 0, 2, 500, UTC),
    "data": b"\0\xff",
    "ratio": 0.5,
    "days": [date(1970, 1, 3), None],
    "absent": None,
}
CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."


def sink(broker, topic, *options):
    listed = ", ".join([broker.options(topic), "envelope = 'upsert'", *options])
    return f"CREATE SINK s FROM t WITH ({listed});"


def deserialized(registry, topic, data, part):
    return AvroDeserializer(SchemaRegistryClient({"url": registry.url}))(data, SerializationContext(topic, part))


def latest_types(registry, subject):
    schema = json.loads(registry.schemas[registry.subjects[subject][-1] - 1]["schema"])
    return {field["name"]: field["type"][1] for field in schema["fields"]}


def test_avro_keeps_microseconds_under_debeziums_names(broker, registry):
    topic = topic_name()
    run(TABLE + sink(broker, topic, registry.options))
    (message,) = broker.read(topic)
    assert deserialized(registry, topic, message.key, "key") == {"id": 1}
    assert deserialized(registry, topic, message.value, "value") == ROW
    types = latest_types(registry, f"{topic}-value")
    names = [types[name]["connect.name"].removeprefix(DEBEZIUM) for name in ("clock", "wall", "moment")]
    assert names == ["MicroTime", "MicroTimestamp", "MicroTimestamp"]


def test_avro_in_milliseconds_has_only_the_logical_types_of_connects_converter(broker, registry):
    topic = topic_name()
    run(TABLE + sink(broker, topic, registry.options, "timestamp_unit = 'ms'"))
    (message,) = broker.read(topic)
    assert deserialized(registry, topic, message.value, "value") == ROW | {
        "clock": time(0, 0, 1, 2000),
        "wall": datetime(1969, 12, 31, 23, 59, 59, 999000, UTC),
        "moment": datetime(1970, 1, 1, 0, 0, 2, 0, UTC),
    }
    types = latest_types(registry, f"{topic}-value")
    logical = [types[name]["logicalType"] for name in ("price", "day", "clock", "wall", "moment")]
    assert logical == ["decimal", "date", "time-millis", "timestamp-millis", "timestamp-millis"]


def test_milliseconds_never_merge_two_keys(broker, registry):
    script = TABLE + sink(broker, topic_name(), registry.options, "timestamp_unit = 'ms'", "key = 'wall'")
    fails(script, '"wall"', "microseconds")


def test_a_new_column_keeps_a_subject_compatible(broker, registry):
    registry.checks_compatibility, topic = True, topic_name()

    def script(columns):
        return f"CREATE TABLE t AS SELECT 1 AS id, {columns};" + sink(broker, topic, registry.options, "key = 'id'")

    nested = "named_struct('b', named_struct('c', 1)) AS a, named_struct('d', 2) AS a_b"
    run(script(nested))
    run(script(f"'new' AS added, {nested}"))
    assert len(registry.subjects[f"{topic}-value"]) == 2
    fails(script("'text' AS a"), f"{topic}-value", "409", "compatibility")


@pytest.mark.parametrize(
    "unit, names, counts",
    [
        ("us", [DEBEZIUM + "MicroTime", DEBEZIUM + "MicroTimestamp"], [1_002_003, -1, 2_000_500]),
        ("ms", [CONNECT + "Time", CONNECT + "Timestamp"], [1002, -1, 2000]),
    ],
)
def test_connects_wrapper(broker, unit, names, counts):
    topic = topic_name()
    run(TABLE + sink(broker, topic, "json_schema = true", f"timestamp_unit = '{unit}'"))
    (message,) = broker.read(topic)
    key, value = json.loads(message.key), json.loads(message.value)
    assert key["payload"] == {"id": 1} and list(key) == ["schema", "payload"]
    assert value["payload"] == dict(zip(["clock", "wall", "moment"], counts, strict=True)) | {
        "id": 1,
        "price": base64.b64encode((-12345).to_bytes(2, signed=True)).decode(),
        "day": -1,
        "data": "AP8=",
        "ratio": 0.5,
        "days": [2, None],
        "absent": None,
    }
    fields = {field["field"]: field for field in value["schema"]["fields"]}
    named = [fields[name]["name"] for name in ("price", "day", "clock", "wall")]
    assert named == [CONNECT + "Decimal", CONNECT + "Date", *names]
    assert fields["price"]["parameters"]["scale"] == "2" and all(field["optional"] for field in fields.values())


def test_a_source_reads_connects_wrapper_back(broker, serve):
    topic = topic_name()
    run(TABLE + sink(broker, topic, "json_schema = true"))
    server = serve(f"CREATE TABLE t {COLUMNS} WITH ({broker.options(topic)})")
    assert fresh(server, "SELECT * FROM t") == [tuple(ROW.values())]


def keyed(kind, value):
    return f"CREATE TABLE t (k {kind}, n INT); INSERT INTO t VALUES ({value}, 1);"


def test_a_float_that_connect_would_read_as_zero_is_refused(broker):
    fails(keyed("DOUBLE", "'NaN'") + sink(broker, topic_name(), "json_schema = true", "key = 'n'"), '"k"', "NaN")


@pytest.mark.parametrize(
    "kind, value, expected",
    [
        ("TEXT", "'é'", "é".encode()),
        ("BYTEA", "'\\x00ff'", b"\0\xff"),
        ("BOOLEAN", "true", b"\1"),
        ("SMALLINT", "-2", struct.pack(">h", -2)),
        ("INT", "-2", struct.pack(">i", -2)),
        ("BIGINT", "-2", struct.pack(">q", -2)),
        ("REAL", "0.5", struct.pack(">f", 0.5)),
        ("DOUBLE", "0.5", struct.pack(">d", 0.5)),
    ],
)
def test_raw_keys(broker, kind, value, expected):
    topic = topic_name()
    run(keyed(kind, value) + sink(broker, topic, "key = 'k'", "key_format = 'raw'"))
    assert [message.key for message in broker.read(topic)] == [expected]


@pytest.mark.parametrize(
    "kind, value, key, word",
    [("DATE", "NULL", "k", "DATE"), ("INT", "1", "k, n", "one"), ("TEXT", "NULL", "k", "NULL")],
)
def test_keys_that_cannot_be_raw(broker, kind, value, key, word):
    fails(keyed(kind, value) + sink(broker, topic_name(), f"key = '{key}'", "key_format = 'raw'"), "key_format", word)
