"""What is made of a message: its key, its metadata, an older Avro schema, and the signs of a wrong declaration."""

import io
import json
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.serialization import DoubleSerializer, IntegerSerializer, StringSerializer

from product import run
from topics import fails, fresh, has_status, numbered

SKIP = "on_error = 'skip'"
KEYED = "id BIGINT PRIMARY KEY, n INT"
ROWS = "SELECT * FROM t ORDER BY 1"


@pytest.fixture
def topic(broker):
    return broker.create_topic()


@pytest.fixture
def table(broker, topic):
    """`table(columns, *options)` is the statement for a table `t` that reads the topic."""
    return lambda columns, *options: (
        f"CREATE TABLE t ({columns}) WITH ({', '.join([broker.options(topic), *options])});"
    )


def record(called, *fields):
    return {"type": "record", "name": called, "fields": list(fields)}


def field(name, schema, **more):
    return {"name": name, "type": schema} | more


def java_long(number):
    return struct.pack(">q", number)


def test_a_record_that_fits_no_column_stops_the_source_until_it_is_skipped(broker, topic, table, serve):
    broker.produce(topic, [{"n": 1}, {}, {"number": 2}, {"n": 3}])
    server = serve(table("n INT, word TEXT", SKIP))
    has_status(server, "sources", "stopped", "offset 2", "number", "none of the table's columns")
    server.sql("ALTER TABLE t RESUME SKIP")
    assert fresh(server, "SELECT n FROM t ORDER BY n NULLS LAST") == [(1,), (3,), (None,)]


def test_a_record_fits_a_column_that_no_view_uses(broker, topic, table):
    broker.produce(topic, [{"n": 1}, {"word": "a"}])
    script = table("n INT, word TEXT", "retain = false") + "CREATE MATERIALIZED VIEW v AS SELECT SUM(n) AS n FROM t;"
    assert run(script + "SELECT * FROM v") == numbered(1)


@pytest.mark.parametrize("mark, envelope", [({"_diff": -1}, "diff"), ({"__deleted": "true"}, "upsert")])
def test_a_retraction_is_not_appended(broker, topic, table, mark, envelope):
    broker.produce(topic, [{"n": 1} | mark])
    fails(table("n INT", SKIP), "offset 0", f"envelope = '{envelope}'")
    assert len(run(table(f"n INT, {next(iter(mark))} TEXT") + ROWS)) == 1


@pytest.mark.parametrize("key", [{"customer": 1}, {"id": 1, "part": 2}, {"id": 2}, "2", java_long(2)])
def test_another_key_than_the_tables_stops_the_source_unless_keys_are_ignored(broker, topic, table, key):
    broker.produce(topic, [(key, {"id": 1, "n": 5})])
    fails(table(KEYED, SKIP), "offset 0", "primary key", "key_format")
    assert run(table(KEYED, "key_format = 'none'") + ROWS) == [{"id": 1, "n": 5}]


def test_long_keys_beside_avro_values_ask_nothing_of_the_registry(broker, topic, table, registry):
    schema = record("row", field("id", "long"), field("n", "int"))
    keys = [-1, 0, 7, *range(1 << 24, 40 << 24, 1 << 24)]
    messages = [(java_long(key), registry.encode(f"{topic}-value", schema, {"id": key, "n": 1})) for key in keys]
    broker.produce(topic, [*messages, (java_long(7), None)])
    assert run(table(KEYED, registry.options) + ROWS) == [{"id": key, "n": 1} for key in keys if key != 7]
    assert len(registry.requests) == 1


@pytest.mark.parametrize(
    "name, serializer, kept, deleted",
    [
        ("INT", IntegerSerializer(), int.from_bytes(b"1234"), -5),
        ("DOUBLE", DoubleSerializer(), 1.5, -0.25),
        ("TEXT", StringSerializer(), '"quoted"', "null"),
    ],
)
def test_raw_keys(broker, topic, table, name, serializer, kept, deleted):
    broker.produce(topic, [(serializer(kept), {"n": 1}), (serializer(deleted), {"n": 2}), (serializer(deleted), None)])
    assert run(table(f"id {name} PRIMARY KEY, n INT", "key_format = 'raw'") + ROWS) == [{"id": kept, "n": 1}]


def test_a_tombstones_key_is_read_as_the_rows_keys_were(broker, topic, table, tmp_path):
    """The bytes of the second key are the text of the first."""
    statement, serialize = table("id INT PRIMARY KEY") + ROWS, IntegerSerializer()
    kept, deleted, flags = 1234, int.from_bytes(b"1234"), ("--data-dir", str(tmp_path / "data"))
    broker.produce(topic, [(serialize(key), {"id": key}) for key in (kept, deleted)])
    assert run(statement, *flags) == [{"id": kept}, {"id": deleted}]
    broker.produce(topic, [(serialize(deleted), None)])
    assert run(statement, *flags) == [{"id": kept}]


def test_a_running_source_follows_a_new_avro_schema(broker, topic, table, registry, serve):
    old = record("row", field("n", "int"), field("name", "string"))
    renamed, added = field("title", "string", aliases=["name"]), field("region", "string", default="eu")
    new = record("row", field("n", "int"), renamed, added)
    broker.produce(topic, [registry.encode(f"{topic}-value", old, {"n": 1, "name": "a"})])
    server = serve(table("n INT, name TEXT, region TEXT", registry.options))
    assert fresh(server, ROWS) == [(1, "a", None)]
    later = [(new, {"n": 2, "title": "b", "region": "us"}), (old, {"n": 3, "name": "c"})]
    broker.produce(topic, [registry.encode(f"{topic}-value", *message) for message in later])
    assert fresh(server, ROWS) == [(1, "a", None), (2, "b", "us"), (3, "c", "eu")]


def test_a_renamed_avro_field_fills_a_column_of_each_name(broker, topic, table, registry):
    def row(*names, **more):
        return record("row", field(*names, **more), field("part", record("part", field(*names, **more))))

    old, new = row("name", "string"), row("title", "string", aliases=["name"])
    messages = [(old, {"name": "a", "part": {"name": "b"}}), (new, {"title": "c", "part": {"title": "d"}})]
    broker.produce(topic, [registry.encode(f"{topic}-value", *message) for message in messages])
    statement = table("name TEXT, title TEXT, part STRUCT<name TEXT, title TEXT>", registry.options)
    expected = [{"name": x, "title": x, "part": {"name": y, "title": y}} for x, y in ("ab", "cd")]
    assert run(statement + ROWS) == expected


def test_a_misspelt_op_column_stops_the_source(broker, topic, table):
    broker.produce(topic, [(None, {"id": 1, "v": 1}), (None, {"id": 2, "v": 2}), (None, {"id": 1, "operation": "d"})])
    columns = "id INT PRIMARY KEY, v INT"
    fails(table(columns, "op_column = 'op'", "on_error = 'skip'"), "offset 2", "op_column = 'operation'")
    assert run(table(columns, "op_column = 'operation'") + ROWS) == [{"id": 2, "v": 2}]


def test_an_older_avro_record_has_the_readers_defaults_and_aliases(broker, topic, table, registry):
    old = record("row", field("n", "int"), field("title", "string"), field("part", record("part", field("a", "int"))))
    new = record(
        "row",
        field("n", "int"),
        field("name", "string", aliases=["title"]),
        field("part", record("part", field("a", "int"), field("b", "int", default=4))),
        field("tags", {"type": "array", "items": "string"}, default=["x", "y"]),
        field("size", ["long", "null"], default=9),
        field("note", ["null", "string"], default=None),
    )
    message = registry.encode(f"{topic}-value", old, {"n": 1, "title": "tea", "part": {"a": 2}})
    registry.register(f"{topic}-value", new)
    broker.produce(topic, [message])
    columns = "n INT, name TEXT, part STRUCT<a INT, b INT>, tags TEXT[], size BIGINT, note TEXT"
    assert run(table(columns, registry.options) + ROWS) == [
        fastavro.schemaless_reader(io.BytesIO(message[5:]), old, new)
    ]


def test_a_default_has_its_fields_logical_type(broker, topic, table, registry, serve):
    old = record("row", field("n", "int"))
    day = field("day", {"type": "int", "logicalType": "date"}, default=1)
    price = field("price", {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}, default="\xff")
    broker.produce(topic, [registry.encode(f"{topic}-value", old, {"n": 1})])
    registry.register(f"{topic}-value", record("row", field("n", "int"), day, price))
    server = serve(table("n INT, day DATE, price DECIMAL(4,2)", registry.options))
    assert fresh(server, ROWS) == [(1, date(1970, 1, 2), Decimal("-0.01"))]


def test_a_time_out_of_range_is_its_own_text(broker, topic, table, registry):
    schema = record("row", field("clock", {"type": "long", "connect.name": "io.debezium.time.MicroTime"}))
    broker.produce(topic, [registry.encode(f"{topic}-value", schema, {"clock": 100 * 3600 * 10**6})])
    assert run(table("clock TEXT", registry.options) + ROWS) == [{"clock": "100:00:00"}]
    fails(table("clock TIME", registry.options), "offset 0", '"clock"', "100:00:00", "INTERVAL")


def test_values_of_one_column_may_be_spelt_in_several_ways(broker, topic, table, serve):
    spellings = ["1.5", '"2.50"', "3e0", "null", '" 4 "', "0.125"]
    broker.produce(topic, [f'{{"n": {n}, "price": {text}}}' for n, text in enumerate(spellings)])
    server = serve(table("n INT, price DECIMAL(6,3)"))
    prices = [Decimal("1.5"), Decimal("2.5"), Decimal(3), None, Decimal(4), Decimal("0.125")]
    assert fresh(server, ROWS) == list(enumerate(prices))


def test_each_wrapped_message_is_read_by_its_own_schema(broker, topic, table, serve):
    def wrapped(n, scale):
        price = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}
        schema = {"type": "struct", "fields": [price | {"field": "price"}]}
        return {"schema": schema, "payload": {"n": n, "price": "BNI="}}

    scales = [2, 2, 1, 2, 1]
    messages = [wrapped(n, scale) for n, scale in enumerate(scales)]
    messages[3] = dict(reversed(messages[3].items()))
    broker.produce(topic, messages)
    server = serve(table("n INT, price DECIMAL(6,2)"))
    assert fresh(server, ROWS) == [(n, Decimal(1234).scaleb(-scale)) for n, scale in enumerate(scales)]


def test_metadata_columns(broker, topic, table, serve):
    value, moment = '{"n": 1, "place": "not this"}', datetime.now(UTC).replace(microsecond=0)
    headers = [("trace", b"abc"), ("empty", None)]
    broker.produce(topic, [("k", value)], headers=headers, timestamp=int(moment.timestamp()) * 1000)
    keys = {"topic": "TEXT", "partition": "INT", "timestamp": "TIMESTAMPTZ", "key": "BYTEA", "value": "JSONB"}
    columns = ", ".join(f"its_{key} {name} METADATA FROM '{key}'" for key, name in keys.items())
    server = serve(table(f"n INT, place BIGINT METADATA FROM 'offset', {columns}, headers JSONB METADATA"))
    ((*others, found),) = fresh(server, ROWS)
    assert others == [1, 0, topic, 0, moment, b"k", json.loads(value)]
    assert found == {"trace": "abc", "empty": None}


def test_the_messages_key_as_a_metadata_column_can_be_the_primary_key(broker, topic, table):
    broker.produce(topic, [("a", "1"), ("b", "2"), ("a", "3"), ("b", None)])
    statement = table("id TEXT METADATA FROM 'key', n INT, PRIMARY KEY (id)", "format = 'csv'")
    assert run(statement + ROWS) == [{"id": "a", "n": 3}]


@pytest.mark.parametrize(
    "column, cause",
    [("m TEXT METADATA", "no metadata"), ("m INT METADATA FROM 'offset'", "BIGINT"), ("op TEXT METADATA", "debezium")],
)
def test_metadata_that_is_refused(table, column, cause):
    fails(table(f"n INT, {column}"), cause)


@pytest.mark.parametrize(
    "codec, options", [("utf-8-sig", []), ("utf-16", []), ("cp1252", ["encoding = 'windows-1252'"])]
)
def test_a_key_is_text_in_the_same_way_as_a_value(broker, topic, table, codec, options):
    def put(name):
        return json.dumps({"k": name}, ensure_ascii=False).encode(codec), '{"v": "é"}'.encode(codec)

    broker.produce(topic, [put("Zoë"), put("Al"), ("Al".encode(codec), None)])
    assert run(table("k TEXT PRIMARY KEY, v TEXT", *options) + ROWS) == [{"k": "Zoë", "v": "é"}]


def test_bytes_that_are_invalid_in_the_encoding_make_a_bad_message(broker, topic, table):
    broker.produce(topic, [b'{"word": "Jos\xe9"}'])
    fails(table("word TEXT", "encoding = 'shift_jis'") + ROWS, "offset 0", "encoding")
