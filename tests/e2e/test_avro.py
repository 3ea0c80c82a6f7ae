"""Avro that fastavro wrote, in topics and in files."""

import io
import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest

from broker import topic_name
from product import command, eventually, run
from recorded.replay import DEBEZIUM, Replay, plain_rows
from refusal import refused
from registry import certify, framed
from topics import comes_to, fails, fresh, has_status, numbered, rejected


def record(called, /, **fields):
    return {"type": "record", "name": called, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def logical(base, name, /, **more):
    return {"type": base, "logicalType": name} | more


SKIP = "on_error = 'skip'"
NUMBER = record("row", n="int")
MOMENT = datetime(2025, 3, 1, 12, 30, 45, 123000, UTC)
# Each field's schema, the value written, and where it differs the value read.
FIELDS = {
    "yes": ("boolean", True),
    "small": ("int", -(2**31)),
    "big": ("long", 2**63 - 1),
    "single": ("float", 1.5),
    "twice": ("double", 0.1),
    "word": ("string", 'é "😀"\n'),
    "data": ("bytes", b"\0\xff"),
    "pair": ({"type": "fixed", "name": "pair", "size": 2}, b"ab"),
    "suit": ({"type": "enum", "name": "suit", "symbols": ["HEARTS", "CLUBS"]}, "CLUBS"),
    "absent": (["long", "null"], None),
    "price": (logical("bytes", "decimal", precision=12, scale=2), Decimal("-123.45")),
    "cost": (logical("fixed", "decimal", name="cost", size=8, precision=12, scale=3), Decimal("-0.001")),
    "day": (logical("int", "date"), date(1969, 12, 31)),
    "clock": (logical("int", "time-millis"), time(1, 2, 3, 4000)),
    "millis": (logical("long", "timestamp-millis"), MOMENT),
    "micros": (logical("long", "timestamp-micros"), MOMENT),
    "wall": (logical("long", "local-timestamp-micros"), -1, datetime.fromisoformat("1969-12-31 23:59:59.999999")),
    "uid": (logical("string", "uuid"), UUID(int=7), str(UUID(int=7))),
    "items": ({"type": "array", "items": ["null", "int"]}, [1, None]),
    "part": (record("part", a="int", b="suit"), {"a": 1, "b": "HEARTS"}),
    "counts": ({"type": "map", "values": "int"}, {"a": 1}, '{"a":1}'),
    "either": (["null", "int", "string"], 5, "5"),
}
WIDE = record("wide", **{name: case[0] for name, case in FIELDS.items()})
WRITTEN = {name: case[1] for name, case in FIELDS.items()}
READ = tuple(case[-1] for case in FIELDS.values())


class Topic:
    def __init__(self, broker, registry):
        self.broker, self.registry, self.name = broker, registry, broker.create_topic()

    def value(self, value, schema=NUMBER):
        return self.registry.encode(f"{self.name}-value", schema, value)

    def send(self, *messages):
        self.broker.produce(self.name, messages)

    def table(self, columns="(n INT)", *options):
        listed = ", ".join([self.broker.options(self.name), self.registry.options, *options])
        return f"CREATE TABLE t {columns} WITH ({listed});"


@pytest.fixture
def topic(broker, registry):
    return Topic(broker, registry)


def test_columns_are_inferred_from_the_registry(topic, serve):
    topic.send(topic.value(WRITTEN, WIDE))
    assert fresh(serve(topic.table("")), "SELECT * FROM t") == [READ]


def test_fields_come_and_go_and_each_schema_is_fetched_once(topic, registry):
    versions = [
        (record("row", n="int", old="string"), {"n": 1, "old": "a"}),
        (
            record("row", extra={"type": "array", "items": "int"}, N="long", new="string"),
            {"extra": [1], "N": 2, "new": "b"},
        ),
    ]
    topic.send(*(topic.value(value, schema) for _ in range(200) for schema, value in versions))
    got = run(
        topic.table("(n BIGINT, old TEXT, new TEXT)") + "SELECT DISTINCT * FROM t ORDER BY n", "--epoch-rows", "50"
    )
    assert got == [{"n": 1, "old": "a", "new": None}, {"n": 2, "old": None, "new": "b"}]
    by_id = [request for request in registry.requests if "/schemas/ids/" in request]
    assert sorted(by_id) == ["GET /schemas/ids/1", "GET /schemas/ids/2"]
    # The others are for the reader's schema: once for each, and again for the older once the newer has come.
    assert len(registry.requests) <= 5


def test_a_schema_that_refers_to_another(topic, registry):
    part = record("shop.part", a="int")
    registry.register("shared/part", part)
    references = [{"name": "shop.part", "subject": "shared/part", "version": 1}]
    number = registry.register(f"{topic.name}-value", record("row", part="shop.part"), references=references)
    topic.send(framed(number, record("row", part=part), {"part": {"a": 1}}))
    assert run(topic.table("") + "SELECT * FROM t") == [{"part": {"a": 1}}]


@pytest.mark.parametrize("schema, spell", [(record("key", id="int"), lambda key: {"id": key}), ("long", int)])
def test_keys_and_tombstones(topic, registry, schema, spell):
    one, two = (registry.encode(f"{topic.name}-key", schema, spell(key)) for key in (1, 2))
    topic.send((one, topic.value({"n": 1})), (two, topic.value({"n": 2})), (one, None))
    assert run(topic.table("(id INT PRIMARY KEY, n INT)") + "SELECT * FROM t") == [{"id": 2, "n": 2}]


def test_debezium_with_inferred_columns(broker, registry, tmp_path):
    options = Replay(broker, registry, tmp_path).recorded("postgres", "avro", "items")
    got = run(f"CREATE TABLE t (PRIMARY KEY (id)) WITH ({options}, {DEBEZIUM}); SELECT * FROM t ORDER BY id")
    assert got == plain_rows("postgres", "items")


def test_bad_messages_are_kept_with_their_causes(topic, serve):
    good, chain = topic.value({"n": 1000}), None
    for _ in range(70):
        chain = {"n": 1, "next": chain}
    bad = {
        b'{"n": 1}': "schema's id",
        good[:-1]: "Avro",
        good + b"\0": "follow",
        topic.value({"n": "two"}, record("row", n="string")): '"n"',
        topic.value(chain, record("link", n="int", next=["null", "link"])): "64",
    }
    topic.send(*bad, good)
    server = serve(topic.table("(n INT)", SKIP))
    errors = dict(rejected(server))
    assert list(errors) == list(bad)
    for at, (message, cause) in enumerate(bad.items()):
        assert f"offset {at}" in errors[message] and cause in errors[message], errors[message]
    comes_to(server, 1000)


def damaged(data, chance, start=0):
    at = chance.randrange(start, len(data))
    return data[:at] + chance.choice([b"", chance.randbytes(1) + data[at + 1 :], b"\xfe" * 8 + b"\1" + data[at:]])


def test_each_damaged_message_is_a_row_or_is_rejected(topic, serve):
    good, chance = topic.value(WRITTEN, WIDE), random.Random(3)
    topic.send(*(damaged(good, chance, 5) for _ in range(600)))
    server = serve(topic.table("", SKIP))
    ((count,),) = fresh(server, "SELECT COUNT(*) FROM t")
    assert server.sql("SELECT status, skipped_records FROM information_schema.sources") == [("running", 600 - count)]


def test_a_registry_that_goes_away_loses_nothing(topic, registry, serve):
    topic.send(topic.value({"n": 1}))
    server = serve(topic.table())
    comes_to(server, 1)
    registry.stop()
    topic.send(topic.value({"n": 2}), topic.value({"n": 3}, record("row", n="long")), topic.value({"n": 4}))
    fails(topic.table(), registry.url)
    has_status(server, "sources", "retrying", registry.url)
    with refused("", registry.url):
        server.sql(topic.table("").replace("TABLE t", "TABLE inferred"))
    registry.start()
    comes_to(server, 1, 2, 3, 4)
    assert rejected(server) == []


def test_a_sink_waits_for_its_registry(broker, registry, serve):
    topic = topic_name()
    registry.stop()
    options = f"{broker.options(topic)}, {registry.options}, envelope = 'upsert'"
    server = serve(f"CREATE TABLE t (n INT PRIMARY KEY); CREATE SINK s FROM t WITH ({options})")
    server.sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
    has_status(server, "sinks", "stalled", registry.url)
    registry.start()
    eventually(lambda: [registry.decode(message.value) for message in broker.read(topic)], numbered(1, 2))
    assert sorted(registry.subjects) == [f"{topic}-key", f"{topic}-value"]


def test_a_registry_behind_tls_and_a_password(topic, registry, tmp_path):
    registry.stop()
    registry.tls, authority = certify(tmp_path / "tls")
    registry.login = "ana", "open:sesame"
    registry.start()
    topic.send(topic.value({"n": 1}))
    login, trust = "schema_registry_user = 'ana', schema_registry_password = env('P')", "schema_registry_ca"
    script = topic.table("(n INT)", login, f"{trust} = '{authority}'") + "SELECT * FROM t"
    assert run(script, env={"P": "open:sesame"}) == numbered(1)
    assert "out-of-date" not in fails(script, "401", "schema_registry_password", env={"P": "out-of-date"})
    fails(topic.table("(n INT)", login), "certificate", env={"P": "open:sesame"})


def test_inference_needs_a_subject(topic):
    fails(topic.table(""), f"{topic.name}-value")


def container(schema, values, codec="null"):
    out = io.BytesIO()
    fastavro.writer(out, schema, values, codec, sync_interval=300, sync_marker=b"m" * 16)
    return out.getvalue()


FILES = "CREATE TABLE t WITH (connector = 'file', path = '*.avro');"


def test_files(tmp_path, serve):
    for codec in "null", "deflate":
        (tmp_path / f"{codec}.avro").write_bytes(container(WIDE, [WRITTEN] * 10, codec))
    (tmp_path / "empty.avro").write_bytes(container(WIDE, []))
    assert fresh(serve(FILES), "SELECT * FROM t") == [READ] * 20


@pytest.mark.parametrize(
    "codec, block", [("snappy", "0510000204060833a3b8fe"), ("zstandard", "28b52ffd20052900000002040608")]
)
def test_codecs_that_fastavro_needs_other_packages_for(tmp_path, codec, block):
    """Each block is the numbers 0 to 4, as fastavro packs them when it has those packages."""
    out, marker = io.BytesIO(), b"m" * 16
    out.write(b"Obj\1")
    header = {"avro.codec": codec, "avro.schema": json.dumps(NUMBER)}
    fastavro.schemaless_writer(out, {"type": "map", "values": "string"}, header)
    out.write(marker)
    fastavro.schemaless_writer(out, record("block", n="long", data="bytes"), {"n": 5, "data": bytes.fromhex(block)})
    (tmp_path / "a.avro").write_bytes(out.getvalue() + marker)
    assert run(FILES + "SELECT * FROM t ORDER BY n", cwd=tmp_path) == numbered(*range(5))


def test_files_that_cannot_be_read(tmp_path):
    whole = container(NUMBER, numbered(*range(500)))
    for data, cause in (whole[:-20], "Avro"), (b"n\n1\n2\n", "Avro"), (container(NUMBER, numbered(1), "xz"), "xz"):
        (tmp_path / "a.avro").write_bytes(data)
        fails(FILES, "a.avro", cause, cwd=tmp_path)
    (tmp_path / "a.avro").write_bytes(whole)
    fails(FILES.replace(" t ", " t (other INT) "), "a.avro", '"other"', cwd=tmp_path)


def test_damaged_files_never_crash(tmp_path):
    whole, chance = container(WIDE, [WRITTEN] * 20), random.Random(4)
    for _ in range(15):
        (tmp_path / "a.avro").write_bytes(damaged(whole, chance))
        done = command("run", "-c", FILES + "SELECT * FROM t", cwd=tmp_path)
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr
