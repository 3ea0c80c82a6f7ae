"""Protobuf that protoc's classes and Confluent's serializer wrote."""

import json
import math
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import grpc_tools
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2, timeofday_pb2
from grpc_tools import protoc

from product import run
from topics import comes_to, fails, fresh, has_status, numbered, rejected

MOMENT = datetime(1969, 3, 1, 12, 30, 45, 123456, UTC)
PART = 'syntax = "proto3"; package shop; message Part { int32 a = 1; string b = 2; }'
WIDE = """
syntax = "proto3";
package shop;
import "shop/part.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "google/type/timeofday.proto";
message Wide {
  enum Suit { option allow_alias = true; HEARTS = 0; CLUBS = 1; SPADES = 2; PIKES = 2; }
  bool yes = 1; int32 small = 2; sint64 big = 3; fixed32 positive = 4; uint64 huge = 5;
  float single = 6; double twice = 7; string word = 8; bytes data = 9;
  Suit suit = 10; Suit unnamed = 11; optional int32 maybe = 12; repeated int32 items = 13 [packed = false];
  Part part = 14; repeated Part parts = 15; map<int32, Suit> suits = 16;
  oneof either { int32 count = 17; string title = 18; }
  google.protobuf.Timestamp moment = 19; google.protobuf.Duration span = 20; google.protobuf.Int64Value boxed = 21;
  google.protobuf.Struct loose = 22; google.type.Date day = 23; google.type.TimeOfDay clock = 24;
  confluent.type.Decimal price = 25;
}
"""
# Each field's value as it is written, as it is read, and as it is read from a message that lacks it.
FIELDS = {
    "yes": (True, True, False),
    "small": (-(2**31), -(2**31), 0),
    "big": (-(2**63), -(2**63), 0),
    "positive": (2**32 - 1, 2**32 - 1, 0),
    "huge": (2**64 - 1, 2**64 - 1, 0),
    "single": (-math.inf, -math.inf, 0),
    "twice": (1e-300, 1e-300, 0),
    "word": ('é "😀"\n', 'é "😀"\n', ""),
    "data": (b"\0\xff", b"\0\xff", b""),
    "suit": ("CLUBS", "CLUBS", "HEARTS"),
    "unnamed": (7, "7", "HEARTS"),
    "maybe": (0, 0, None),
    "items": ([1, 0], [1, 0], []),
    "part": ({"a": 1}, {"a": 1, "b": ""}, None),
    "suits": ({10: 1, 9: 0}, '{"9":"HEARTS","10":"CLUBS"}', "{}"),
    "count": (0, 0, None),
    "title": (None, None, None),
    "moment": (MOMENT, MOMENT, None),
    "span": (timedelta(seconds=-1.5), timedelta(seconds=-1.5), None),
    "boxed": ({"value": 0}, 0, None),
    "loose": ({"a": [1.5, None, "b"]}, '{"a":[1.5,null,"b"]}', None),
    "day": ({"year": 2025, "month": 3, "day": 1}, date(2025, 3, 1), None),
    "clock": ({"hours": 1, "minutes": 2, "nanos": 4000}, time(1, 2, 0, 4), None),
    "price": ({"value": (-12345).to_bytes(2, signed=True), "scale": 2}, "-123.45", None),
}
WRITTEN = {name: case[0] for name, case in FIELDS.items()} | {"parts": [{"a": 1}, {"b": "x"}]}
NUMBER = 'syntax = "proto3"; message Row { int32 n = 1; }'
SEVERAL = """
syntax = "proto3";
package shop;
message Key { int64 id = 1; }
message Outer { map<string, int32> tags = 1; message Row { int32 n = 2; } message Other { int32 m = 2; } }
"""


def compiled(folder, text, name, imports=None):
    """The class of a message type. The text is saved as `shop/main.proto`, and its imports beside it."""
    for path, source in {"shop/main.proto": text, **(imports or {})}.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(source)
    known = descriptor_pb2.FileDescriptorSet()
    for module in decimal_pb2, date_pb2, timeofday_pb2:
        module.DESCRIPTOR.CopyToProto(known.file.add())
    (folder / "known.bin").write_bytes(known.SerializeToString())
    line = ["protoc", f"-I{folder}", f"-I{Path(grpc_tools.__file__).parent / '_proto'}", "--include_imports"]
    line += [f"--descriptor_set_in={folder}/known.bin", f"--descriptor_set_out={folder}/all.bin", "shop/main.proto"]
    assert protoc.main(line) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "all.bin").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def header(number, *indexes):
    return b"\0" + number.to_bytes(4) + bytes(2 * n for n in (len(indexes), *indexes))


class Topic:
    def __init__(self, broker, registry):
        self.broker, self.name = broker, broker.create_topic()
        self.client = SchemaRegistryClient({"url": registry.url})
        self.registered = f"schema_registry = '{registry.url}'"

    def framed(self, message, part="value"):
        return ProtobufSerializer(type(message), self.client)(message, SerializationContext(self.name, part))

    def send(self, *messages):
        self.broker.produce(self.name, messages)

    def table(self, columns, *options):
        listed = ", ".join([self.broker.options(self.name), "format = 'protobuf'", *options])
        return f"CREATE TABLE t {columns} WITH ({listed});"


@pytest.fixture
def topic(broker, registry):
    return Topic(broker, registry)


@pytest.fixture
def wide(tmp_path):
    return compiled(tmp_path, WIDE, "shop.Wide", {"shop/part.proto": PART})


DESCRIPTOR = "descriptor = 'shop/main.proto'"


@pytest.mark.parametrize("schema", ["from the serializer", "as text", "from a file"])
def test_every_type_with_inferred_columns(topic, registry, serve, wide, schema):
    messages = [wide(**WRITTEN), wide()]
    if schema == "from the serializer":
        topic.send(*map(topic.framed, messages))
    elif schema == "as text":
        registry.register("part", PART, schemaType="PROTOBUF")
        references = [{"name": "shop/part.proto", "subject": "part", "version": 1}]
        number = registry.register(f"{topic.name}-value", WIDE, schemaType="PROTOBUF", references=references)
        topic.send(*(header(number) + message.SerializeToString() for message in messages))
    else:
        topic.send(*(message.SerializeToString() for message in messages))
    server = serve(topic.table("", DESCRIPTOR if schema == "from a file" else topic.registered))
    names = ", ".join(f'"{name}"' for name in FIELDS)
    expected = [tuple(case[at] for case in FIELDS.values()) for at in (1, 2)]
    assert fresh(server, f"SELECT {names} FROM t ORDER BY yes DESC") == expected
    assert server.sql("SELECT (parts[2]).b FROM t WHERE yes") == [("x",)]


def test_declared_columns_take_decimals_and_leave_other_fields(topic, serve, wide):
    topic.send(topic.framed(wide(**WRITTEN)))
    server = serve(topic.table("(price DECIMAL(12,2), moment TIMESTAMP, absent INT)", topic.registered))
    assert fresh(server, "SELECT * FROM t") == [(Decimal("-123.45"), MOMENT.replace(tzinfo=None), None)]


def test_each_message_is_read_with_its_writers_schema_which_is_fetched_once(topic, registry, tmp_path):
    old = compiled(tmp_path, 'syntax = "proto3"; message Row { int32 n = 1; string old = 2; }', "Row")
    new = compiled(tmp_path, 'syntax = "proto3"; message Row { int64 n = 1; string new = 3; }', "Row")
    topic.send(*[topic.framed(old(n=1, old="a")), topic.framed(new(n=2, new="b"))] * 200)
    registry.requests.clear()
    table = topic.table("(n BIGINT, old TEXT, new TEXT)", topic.registered)
    got = run(table + "SELECT DISTINCT * FROM t ORDER BY n", "--epoch-rows", "50")
    assert got == [{"n": 1, "old": "a", "new": None}, {"n": 2, "old": None, "new": "b"}]
    by_id = [request for request in registry.requests if "/schemas/ids/" in request]
    assert sorted(by_id) == ["GET /schemas/ids/1", "GET /schemas/ids/2"]
    # For each, the subject's list of versions and both of those show whether a field was renamed. The older is
    # looked at again once the newer has been met.
    assert len(registry.requests) == 2 + 3 * 3


def test_nested_types_keys_and_tombstones(topic, tmp_path):
    key, row = compiled(tmp_path, SEVERAL, "shop.Key"), compiled(tmp_path, SEVERAL, "shop.Outer.Row")
    zero, two = (topic.framed(key(id=n), "key") for n in (0, 2))
    topic.send((zero, topic.framed(row(n=1))), (two, topic.framed(row(n=2))), (two, None))
    table = topic.table("(id INT PRIMARY KEY, n INT)", topic.registered, "message = 'Outer.Row'")
    assert run(table + "SELECT * FROM t") == [{"id": 0, "n": 1}]
    fails(topic.table("", topic.registered), '"message"', "shop.Key, shop.Outer")
    assert run(topic.table("", topic.registered, "message = 'shop.Key'", "start = 'latest'") + "SELECT id FROM t") == []


def test_indexes_count_the_types_that_the_text_spells_out(topic, registry, tmp_path):
    """The registry keeps a `map` as it is, or else writes its entry out as a type, with Confluent's options."""
    spelt_out = """
        syntax = "proto3";
        import "confluent/meta.proto";
        message Outer {
          repeated TagsEntry tags = 1;
          message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }
          message Row { int32 n = 2 [(confluent.field_meta) = { params: [{ key: "connect.type", value: "int16" }] }]; }
        }
    """
    first, second = (registry.register("s", text, schemaType="PROTOBUF") for text in (SEVERAL, spelt_out))
    row, outer = compiled(tmp_path, SEVERAL, "shop.Outer.Row"), compiled(tmp_path, SEVERAL, "shop.Outer")
    topic.send(
        header(first, 1, 0) + row(n=1).SerializeToString(),
        header(second, 0, 1) + row(n=2).SerializeToString(),
        header(second) + outer(tags={"a": 3}).SerializeToString(),
    )
    got = run(topic.table("(n INT, tags TEXT)", topic.registered) + "SELECT * FROM t ORDER BY n NULLS LAST")
    assert [(row["n"], json.loads(row["tags"] or "null")) for row in got] == [(1, None), (2, None), (None, {"a": 3})]


@pytest.mark.parametrize("column", ["name", "title"])
def test_a_renamed_field_is_known_by_its_number(topic, tmp_path, column):
    for n, name in enumerate(["name", "title"]):
        row = compiled(tmp_path, f'syntax = "proto3"; message Row {{ int32 n = 1; string {name} = 2; }}', "Row")
        topic.send(topic.framed(row(n=n, **{name: "tea"})))
    got = run(topic.table(f"(n INT, {column} TEXT)", topic.registered) + "SELECT * FROM t ORDER BY n")
    assert got == [{"n": 0, column: "tea"}, {"n": 1, column: "tea"}]


def test_a_rename_reaches_a_schema_that_has_already_been_read(topic, serve, tmp_path):
    old, new = (
        compiled(tmp_path, f'syntax = "proto3"; message Row {{ int32 n = 1; string {name} = 2; }}', "Row")
        for name in "ab"
    )
    topic.send(topic.framed(old(n=1, a="x")))
    server = serve(topic.table("(n INT, b TEXT)", topic.registered))
    assert fresh(server, "SELECT COUNT(*) FROM t") == [(1,)]
    topic.send(topic.framed(new(n=2, b="y")), topic.framed(old(n=3, a="z")))
    assert fresh(server, "SELECT * FROM t WHERE n > 1 ORDER BY n") == [(2, "y"), (3, "z")]


@pytest.mark.parametrize(
    "field, value, later", [("int32 a = 2;", 5, "int32 b = 2; int32 a = 3;"), ("string a = 2;", "x", "int32 b = 2;")]
)
def test_a_number_that_is_given_to_a_new_field_is_no_rename(topic, tmp_path, field, value, later):
    old, new = (
        compiled(tmp_path, f'syntax = "proto3"; message Row {{ int32 n = 1; {f} }}', "Row") for f in (field, later)
    )
    topic.send(topic.framed(old(n=1, a=value)), topic.framed(new(n=2, b=7)))
    got = run(topic.table("(n INT, b INT)", topic.registered) + "SELECT * FROM t ORDER BY n")
    assert got == [{"n": 1, "b": None}, {"n": 2, "b": 7}]


def test_proto2_has_its_own_defaults_and_required_fields(topic, tmp_path):
    text = "message Row { required int32 n = 1; optional int32 a = 2 [default = 5]; optional int32 b = 3; }"
    row = compiled(tmp_path, f'syntax = "proto2"; {text}', "Row")
    topic.send(row(n=1).SerializeToString())
    script = topic.table("", DESCRIPTOR) + "SELECT * FROM t"
    assert run(script, cwd=tmp_path) == [{"n": 1, "a": 5, "b": None}]
    topic.send(row(a=1).SerializePartialToString())
    fails(script, "offset 1", "Row.n is required", cwd=tmp_path)


def test_a_descriptor_reads_framed_messages_of_its_own_type_only(topic, serve, tmp_path):
    row = compiled(tmp_path, NUMBER, "Row")
    topic.send(topic.framed(row(n=1)), header(1, 1) + row(n=2).SerializeToString())
    server = serve(topic.table("", DESCRIPTOR, "on_error = 'skip'"))
    has_status(server, "sources", "stopped", "offset 1", "descriptor")
    comes_to(server, 1)


def test_bare_messages_of_another_type_are_not_rows_of_defaults(topic, tmp_path):
    topic.send(compiled(tmp_path, SEVERAL, "shop.Outer.Row")(n=1).SerializeToString())
    table = topic.table("", DESCRIPTOR, "message = 'Key'", "on_error = 'skip'")
    fails(table + "SELECT * FROM t", "offset 0", "shop.Key", cwd=tmp_path)


def test_bad_messages_are_kept_with_their_causes(topic, serve, tmp_path):
    text = 'syntax = "proto3"; message Row { int32 n = 1; Row next = 2; } message Other { int32 n = 1; }'
    row, other = compiled(tmp_path, text, "Row"), compiled(tmp_path, text, "Other")
    good, chain = topic.framed(row(n=1000)), row()
    for _ in range(70):
        chain = row(next=chain)
    bad = {
        b'{"n": 1}': "schema's id",
        good[:3]: "cut short",
        good[:5]: "indexes",
        good[:-1]: "Protobuf",
        header(1, 9): "no message type",
        topic.framed(other(n=1)): "Other, not a Row",
        topic.framed(chain): "64",
    }
    topic.send(*bad, good)
    server = serve(topic.table("(n INT)", topic.registered, "message = 'Row'", "on_error = 'skip'"))
    errors = dict(rejected(server))
    assert list(errors) == list(bad)
    for at, (message, cause) in enumerate(bad.items()):
        assert f"offset {at}" in errors[message] and cause in errors[message], errors[message]
    comes_to(server, 1000)


def test_each_damaged_message_is_a_row_or_is_rejected(topic, serve, wide):
    good, chance = topic.framed(wide(**WRITTEN)), random.Random(3)
    places = [chance.randrange(6, len(good)) for _ in range(600)]
    topic.send(*(good[:at] + chance.randbytes(chance.randrange(3)) + good[at + 1 :] for at in places))
    server = serve(topic.table("", topic.registered, "on_error = 'skip'"))
    ((count,),) = fresh(server, "SELECT COUNT(*) FROM t")
    assert server.sql("SELECT status, skipped_records FROM information_schema.sources") == [("running", 600 - count)]


@pytest.mark.parametrize(
    "text, more, words",
    [
        ("message {", [], ["main.proto:1"]),
        ('import "nowhere.proto";', [], ["nowhere.proto"]),
        ("message Row { Unknown n = 1; }", [], ["Unknown"]),
        ("message Row { repeated E e = 1; message E { option map_entry = true; } }", [], ["Row.E"]),
        ("message Row { int32 n = 1; }", ["message = 'Rows'"], ["Rows", "it has Row"]),
    ],
)
def test_a_descriptor_that_cannot_be_used_is_refused(topic, tmp_path, text, more, words):
    (tmp_path / "main.proto").write_text(f'syntax = "proto3"; {text}')
    fails(topic.table("(n INT)", "descriptor = 'main.proto'", *more), *words, cwd=tmp_path)


def test_a_schema_is_needed(topic, tmp_path):
    fails(topic.table("(n INT)"), "schema_registry", "descriptor")
    fails(topic.table("(n INT)", DESCRIPTOR), "main.proto", cwd=tmp_path)
    topic.send(compiled(tmp_path, NUMBER, "Row")(n=1).SerializeToString())
    assert run(topic.table("(n INT)", DESCRIPTOR) + "SELECT * FROM t", cwd=tmp_path) == numbered(1)


@pytest.mark.parametrize("outer", ["item", "line"])
@pytest.mark.parametrize("inner", ["name", "title"])
def test_a_renamed_field_of_a_struct_is_known_by_its_number(topic, tmp_path, outer, inner):
    for n, (field, name) in enumerate([("item", "name"), ("line", "title")]):
        item = f"message Item {{ string {name} = 1; }}"
        text = f"message Row {{ int32 n = 1; Item {field} = 2; repeated Item more = 3; {item} }}"
        row = compiled(tmp_path, f'syntax = "proto3"; {text}', "Row")
        topic.send(topic.framed(row(n=n, more=[{name: "pan"}], **{field: {name: "tea"}})))
    table = topic.table(f"(n INT, {outer} STRUCT<{inner} TEXT>, more STRUCT<{inner} TEXT>[])", topic.registered)
    expected = [{"n": n, outer: {inner: "tea"}, "more": [{inner: "pan"}]} for n in (0, 1)]
    assert run(table + "SELECT * FROM t ORDER BY n") == expected
