"""Debezium's events, from topics and from files."""

import base64
import gzip
import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from product import run
from topics import fails, fresh, has_status, rejected

UNCHANGED = "__debezium_unavailable_value"
COLUMNS = "id INT PRIMARY KEY, shop TEXT, n INT"
ROW_SCHEMA = [{"field": "id", "type": "int32"}, {"field": "shop", "type": "string"}, {"field": "n", "type": "int32"}]


def event(op, after=None, before=None):
    return {"before": before, "after": after, "source": {"connector": "postgresql", "lsn": 7}, "op": op, "ts_ms": 1}


def wrapped(payload, fields=ROW_SCHEMA):
    images = [{"field": name, "type": "struct", "optional": True, "fields": fields} for name in ("before", "after")]
    return {"schema": {"type": "struct", "fields": [*images, {"field": "op", "type": "string"}]}, "payload": payload}


def row(key, n, shop="a"):
    return {"id": key, "shop": shop, "n": n}


def b64(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def from_topic(broker):
    """`from_topic(messages, columns, *options)` is the statement for a table `t` that reads them."""

    def table(messages, columns=COLUMNS, *options, partitions=1):
        broker.produce(topic := broker.create_topic(None, partitions), messages)
        listed = ", ".join([broker.options(topic), "envelope = 'debezium'", *options])
        return f"CREATE TABLE t ({columns}) WITH ({listed});"

    return table


@pytest.fixture
def from_file(tmp_path):
    def table(messages, columns=COLUMNS, *options):
        values = (message[1] if isinstance(message, tuple) else message for message in messages)
        (path := tmp_path / "events.jsonl").write_text("".join(json.dumps(value) + "\n" for value in values))
        listed = ", ".join([f"connector = 'file', path = '{path}', envelope = 'debezium'", *options])
        return f"CREATE TABLE t ({columns}) WITH ({listed});"

    return table


@pytest.fixture(params=["from_topic", "from_file"])
def table(request):
    return request.getfixturevalue(request.param)


def rows(statement, *flags):
    return run(statement + "SELECT * FROM t ORDER BY id", *flags)


def history():
    """A database's clean events, and its rows after each."""
    chance, stored, events, states = random.Random(5), {}, [], []
    for n in range(300):
        key = chance.randrange(25)
        before = stored.pop(key, None)
        if before and chance.random() < 0.3:
            events.append(({"id": key}, event("d", None, before)))
        else:
            stored[key] = row(key, n, chance.choice("abc"))
            events.append(({"id": key}, event("u" if before else "c", stored[key], before)))
        states.append(list(stored.values()))
    return events, states


EVENTS, STATES = history()


def with_before(change):
    return [(key, value | {"before": value["before"] and change(key, value)}) for key, value in EVENTS]


STREAMS = {
    "clean": EVENTS,
    "wrapped_or_not": [(key, wrapped(value) if at % 3 else value) for at, (key, value) in enumerate(EVENTS)],
    "each_twice": [message for message in EVENTS for _ in range(2)],
    "replayed": EVENTS[:250] + EVENTS[180:],
    "second_snapshot": [*EVENTS[:290], *(({"id": r["id"]}, event("r", r)) for r in STATES[289]), *EVENTS[290:]],
    "tombstones": [m for key, value in EVENTS for m in [(key, value), (key, None)][: 1 + (value["op"] == "d")]],
    "null_before": with_before(lambda key, value: key if value["op"] == "d" else None),
    "key_only_before": with_before(lambda key, _: row(key["id"], None, None)),
    "logical_messages": [m for message in EVENTS for m in (message, ({"prefix": "p"}, {"op": "m", "message": {}}))],
}


@pytest.mark.parametrize("stream", STREAMS)
def test_the_view_is_that_of_the_clean_stream(table, stream):
    script = f"""{table(STREAMS[stream])}
        CREATE MATERIALIZED VIEW v AS
        SELECT shop, SUM(n) AS total, ARRAY_AGG(n ORDER BY n DESC LIMIT 3) AS top FROM t GROUP BY shop;
        SELECT * FROM v ORDER BY shop
    """
    shops = {shop: sorted((r["n"] for r in STATES[-1] if r["shop"] == shop), reverse=True) for shop in "abc"}
    expected = [{"shop": shop, "total": sum(numbers), "top": numbers[:3]} for shop, numbers in shops.items()]
    assert run(script, "--epoch-rows", "37") == expected


def test_no_primary_key_is_refused(table):
    assert "primary key" in fails(table([], "id INT, n INT")).lower()


def test_a_delete_with_no_before_has_the_message_key(from_topic):
    messages = [({"id": key}, event("c", row(key, 0))) for key in (1, 2, 3)]
    assert rows(from_topic([*messages, ({"id": 1}, event("d")), ({"id": 2}, None)])) == [row(3, 0)]


def test_key_changes(table):
    messages = [
        ({"id": 1}, event("c", row(1, 5))),
        ({"id": 1}, event("d", None, {"id": 1})),
        ({"id": 1}, None),
        ({"id": 2}, event("c", row(2, 5))),
        ({"id": 7}, event("c", row(7, 6))),
        ({"id": 8}, event("u", row(8, 6), row(7, 6))),
    ]
    assert rows(table(messages)) == [row(2, 5), row(8, 6)]


@pytest.mark.parametrize("epoch_rows", ["1", "1000"])
def test_truncate(table, epoch_rows):
    events = [event("c", row(1, 1)), event("t"), event("c", row(2, 2)), event("t"), event("c", row(3, 3))]
    assert rows(table(events), "--epoch-rows", epoch_rows) == [row(3, 3)]


def test_a_truncate_among_several_partitions_is_a_bad_record(from_topic):
    fails(from_topic([event("t")], partitions=2), "offset 0", "partitions")


@pytest.mark.parametrize("epoch_rows", ["1", "2", "1000"])
def test_unchanged_large_values(table, epoch_rows):
    full = {"id": 1, "n": 0, "words": "long", "data": b64(b"\1\2"), "tags": ["x"]}
    lacking = {"id": 1, "words": UNCHANGED, "data": b64(UNCHANGED.encode()), "tags": [UNCHANGED]}
    updates = [lacking | {"n": 1}, lacking | {"n": 2, "words": "new"}, lacking | {"n": 3}]
    columns = "id INT PRIMARY KEY, n INT, words TEXT, data BYTEA, tags TEXT[]"
    statement = table([event("c", full), *(event("u", update) for update in updates)], columns)
    assert rows(statement, "--epoch-rows", epoch_rows) == [full | {"n": 3, "words": "new", "data": "\\x0102"}]


def test_a_replayed_update_of_a_deleted_row_is_skipped_and_reported(table, serve):
    update, delete = event("u", row(1, 2, UNCHANGED)), event("d", None, {"id": 1})
    server = serve(table([event("c", row(1, 1)), update, delete, update, delete, event("c", row(2, 2))]))
    ((record, error),) = rejected(server)
    assert json.loads(record) == update and '"shop"' in error
    assert server.sql("SELECT * FROM t") == [(2, "a", 2)]
    has_status(server, "sources", "running")


@pytest.mark.parametrize(
    "bad, cause",
    [
        (row(1, 1), '"op"'),
        (event("x", row(1, 1)), '"x"'),
        (event("u"), '"after"'),
        (event("d"), '"id"'),
        (event("c", row(1, 1, UNCHANGED)), "REPLICA IDENTITY"),
        (event("u", row(2, "many!"), row(9, 9)), '"n"'),
    ],
    ids=["plain_row", "odd_op", "no_after", "no_key", "placeholder", "half_a_key_change"],
)
def test_a_bad_event_changes_nothing(from_file, bad, cause):
    events = [event("c", row(9, 9)), bad]
    fails(from_file(events), "events.jsonl:2", cause)
    assert rows(from_file(events, COLUMNS, "on_error = 'skip'")) == [row(9, 9)]


def named(name, base, **parameters):
    package = "org.apache.kafka.connect.data" if name == "Decimal" else "io.debezium"
    return {"type": base, "name": f"{package}.{name}", "parameters": parameters}


MOMENT = datetime.fromisoformat("2025-03-01 12:30:45.123")
MILLIS = int(MOMENT.replace(tzinfo=UTC).timestamp()) * 1000 + 123
# A column's type, its schema, the value in the event, and what that means.
DESCRIBED = [
    ("DECIMAL(12,2)", named("Decimal", "bytes", scale="2"), "MDk=", Decimal("123.45")),
    ("DECIMAL(12,4)", named("Decimal", "bytes", scale="2"), "z8c=", Decimal("-123.45")),
    ("DOUBLE", named("Decimal", "bytes", scale="3"), "MDk=", 12.345),
    ("DECIMAL(9,3)", named("data.VariableScaleDecimal", "struct"), {"scale": 1, "value": "MDk="}, Decimal("1234.5")),
    ("DECIMAL(12,2)", {"type": "string"}, "1234", Decimal(1234)),
    ("DECIMAL(12,2)", {"type": "double"}, 0.1, Decimal("0.1")),
    ("DATE", named("time.Date", "int32"), -1, date(1969, 12, 31)),
    ("TIMESTAMP", named("time.Timestamp", "int64"), MILLIS, MOMENT),
    ("TIMESTAMP", named("time.MicroTimestamp", "int64"), MILLIS * 1000, MOMENT),
    ("TIMESTAMP", named("time.NanoTimestamp", "int64"), MILLIS * 10**6, MOMENT),
    ("TIMESTAMP", named("time.MicroTimestamp", "int64"), -1, datetime.fromisoformat("1969-12-31 23:59:59.999999")),
    (
        "TIMESTAMPTZ",
        named("time.ZonedTimestamp", "string"),
        "2025-03-01T13:30:45.123+01:00",
        MOMENT.replace(tzinfo=UTC),
    ),
    ("TIME", named("time.Time", "int32"), 3_600_001, time(1, 0, 0, 1000)),
    ("TIME", named("time.MicroTime", "int64"), 3_600_001, time(0, 0, 3, 600001)),
    ("INTERVAL", named("time.MicroDuration", "int64"), 90_000_000_001, timedelta(1, 3600, 1)),
    ("INTERVAL", named("time.Interval", "string"), "P0Y0M3DT4H5M6.78S", timedelta(3, 14706.78)),
    ("BYTEA", {"type": "bytes"}, "AP8=", b"\0\xff"),
    ("TEXT", named("data.Json", "string"), '{"a": 1}', '{"a": 1}'),
    ("DATE[]", {"type": "array", "items": named("time.Date", "int32")}, [1, None], [date(1970, 1, 2), None]),
]


def test_a_schema_says_what_values_mean(table, serve):
    columns = ", ".join(f"c{at} {case[0]}" for at, case in enumerate(DESCRIBED))
    fields = [case[1] | {"field": f"c{at}"} for at, case in enumerate(DESCRIBED)]
    after = {f"c{at}": case[2] for at, case in enumerate(DESCRIBED)}
    events = [wrapped(event("c", image), fields) for image in (after | {"id": 1}, dict.fromkeys(after) | {"id": 2})]
    server = serve(table(events, f"id INT PRIMARY KEY, {columns}"))
    expected = [(1, *(case[3] for case in DESCRIBED)), (2, *[None] * len(DESCRIBED))]
    assert fresh(server, "SELECT * FROM t ORDER BY id") == expected


@pytest.mark.parametrize(
    "name, value, option, meant",
    [
        ("DECIMAL(12,2)", "z8c=", "decimal_mode = 'precise'", "-123.45"),
        ("DECIMAL(12,2)", "1234", "decimal_mode = 'string'", "1234.00"),
        ("TIMESTAMP", MILLIS // 1000, "timestamp_unit = 's'", "2025-03-01 12:30:45"),
        ("TIMESTAMP", MILLIS, "timestamp_unit = 'ms'", "2025-03-01 12:30:45.123"),
        ("TIMESTAMP", MILLIS * 10**6, "timestamp_unit = 'ns'", "2025-03-01 12:30:45.123"),
        ("TIME", 61_000_000, "timestamp_unit = 'us'", "00:01:01"),
    ],
)
def test_with_no_schema_an_option_says(from_file, name, value, option, meant):
    events, columns = [event("c", {"id": 1, "v": value})], f"id INT PRIMARY KEY, v {name}"
    fails(from_file(events, columns), '"v"', option.split()[0])
    assert run(from_file(events, columns, option) + "SELECT v::TEXT AS v FROM t") == [{"v": meant}]


def test_what_needs_neither_schema_nor_option(from_file):
    after = {"id": 1, "day": 20148, "data": "AP8=", "a": 1.5, "b": "2.50"}
    columns = "id INT PRIMARY KEY, day DATE, data BYTEA, a DECIMAL(4,2), b DECIMAL(4,2)"
    expected = after | {"day": "2025-03-01", "data": "\\x00ff", "b": 2.5}
    assert rows(from_file([event("c", after)], columns)) == [expected]


@pytest.mark.parametrize("wrap", [wrapped, dict], ids=["wrapped", "bare"])
def test_columns_are_inferred_from_a_packed_array_of_events(tmp_path, wrap):
    events = [event("c", row(1, 1)), event("c", row(2, 2)), event("d", None, {"id": 1})]
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps([*map(wrap, events)], indent=1).encode()))
    options = f"connector = 'file', path = '{tmp_path}', envelope = 'debezium'"
    assert rows(f"CREATE TABLE t (PRIMARY KEY (id)) WITH ({options});") == [row(2, 2)]


@pytest.mark.parametrize("epoch_rows", ["1", "100"])
def test_an_unchanged_value_moves_with_its_row_to_a_new_key(table, epoch_rows):
    events = [event("c", row(1, 1, "big")), event("u", row(2, 5, UNCHANGED), {"id": 1})]
    assert run(table(events) + "SELECT * FROM t", "--epoch-rows", epoch_rows) == [row(2, 5, "big")]
