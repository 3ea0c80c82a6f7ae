"""What Debezium sent from PostgreSQL and MySQL, replayed into topics and files. The databases' rows are the answers."""

import gzip
import json

import psycopg
import pytest

import recorded
from broker import topic_name
from product import command, eventually, run
from recorded.replay import ACCOUNTS, DEBEZIUM, ITEMS, NOTES, TRANSFERS, differences, plain_rows, table
from topics import fails, has_status

DATABASES = ["postgres", "mysql"]
SKIP = "on_error = 'skip'"
UNAVAILABLE = "__debezium_unavailable_value"
EVENTS = recorded.messages("postgres", "bare", "items")
ITEM_ROWS = plain_rows("postgres", "items")


def rows(statement, *flags):
    return run(statement + "SELECT * FROM t ORDER BY id", *flags)


def first(messages, op):
    return next(message for message in messages if message.value and message.payload["op"] == op)


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("form", ["schema", "bare", "split", "avro", "file"])
def test_inserts_updates_deletes_and_a_change_of_key(replay, database, form):
    statement = table(ITEMS, replay.recorded(database, form, "items"), DEBEZIUM)
    assert rows(statement, "--epoch-rows", "3") == plain_rows(database, "items")


WITH_SCHEMAS = recorded.messages("postgres", "schema", "items")
DELIVERIES = {
    "each_twice": [message for message in EVENTS for _ in range(2)],
    "repeated_after_a_crash": EVENTS[:-1] + EVENTS[3:],
    "schemas_turned_on": EVENTS[:5] + WITH_SCHEMAS[5:],
    "no_tombstones": [message for message in EVENTS if message.value],
    "deletes_compacted_away": [message for message in EVENTS if not message.value or message.payload["op"] != "d"],
    "no_before": [message.changed(before=None) if message.value else message for message in EVENTS],
    "logical_message": [*EVENTS[:4], *recorded.messages("postgres", "schema", "message"), *EVENTS[4:]],
}


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_the_view_is_the_same_however_events_are_delivered(replay, delivery):
    script = f"""{table(ITEMS, replay.topic(DELIVERIES[delivery]), DEBEZIUM)}
        CREATE MATERIALIZED VIEW v AS SELECT SUM(n) AS total, ARRAY_AGG(n ORDER BY n DESC LIMIT 3) AS top FROM t;
        SELECT * FROM v
    """
    numbers = sorted((row["n"] for row in ITEM_ROWS), reverse=True)
    assert run(script, "--epoch-rows", "2") == [{"total": sum(numbers), "top": numbers[:3]}]


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("form, epoch_rows", [("schema", "1"), ("avro", "1000"), ("file", "1000")])
def test_truncate(replay, database, form, epoch_rows):
    statement = table(ITEMS, replay.recorded(database, form, "emptied"), DEBEZIUM)
    assert rows(statement, "--epoch-rows", epoch_rows) == plain_rows(database, "emptied")


def test_a_truncate_among_several_partitions_is_a_bad_record(replay):
    source = replay.topic(recorded.messages("postgres", "schema", "emptied"), partitions=2)
    fails(table(ITEMS, source, DEBEZIUM), "offset 2", "partitions")


def test_a_truncate_of_one_of_a_topics_tables_stops_the_source(replay, broker, tmp_path):
    topic, flags = broker.create_topic(), ("--data-dir", str(tmp_path / "data"))
    statement = table(ITEMS, broker.options(topic), DEBEZIUM)
    replay.send(topic, WITH_SCHEMAS)
    assert rows(statement, *flags) == ITEM_ROWS
    replay.send(topic, [first(recorded.messages("postgres", "schema", "emptied"), "t")])
    done = command("run", "-c", statement, *flags)
    assert done.returncode == 1 and "only one of the database's tables" in done.stderr, done.stderr


@pytest.mark.parametrize("form", ["schema", "split", "avro"])
@pytest.mark.parametrize("epoch_rows", ["1", "1000"])
def test_unchanged_large_values_stay_with_their_row_as_its_key_changes(replay, serve, postgres, form, epoch_rows):
    server = serve(table(NOTES, replay.recorded("postgres", form, "notes"), DEBEZIUM), "--epoch-rows", epoch_rows)
    assert differences(server, postgres, NOTES, recorded.rows("postgres", "notes")) == []


def test_an_unchanged_value_with_no_stored_row_stops_the_source(replay):
    update = first(recorded.messages("postgres", "schema", "notes"), "u")
    statement = table("id INT PRIMARY KEY, body TEXT", replay.topic([update]), DEBEZIUM)
    fails(statement, "offset 0", '"body"', "REPLICA IDENTITY")


def test_an_unchanged_value_that_no_column_needs_is_no_fault(replay):
    update = first(recorded.messages("postgres", "schema", "notes"), "u")
    assert rows(table("id INT PRIMARY KEY, n INT", replay.topic([update]), DEBEZIUM)) == [{"id": 1, "n": 1}]


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("form, options", [("flat", []), ("rewritten", []), ("rewritten", ["op_column = '__deleted'"])])
def test_flattened_events(replay, database, form, options):
    assert rows(table(ITEMS, replay.recorded(database, form, "items"), *options)) == plain_rows(database, "items")


@pytest.mark.parametrize("form", ["flat", "rewritten"])
def test_flattened_events_keep_unchanged_large_values(replay, serve, postgres, form):
    server = serve(table(NOTES, replay.recorded("postgres", form, "notes")))
    assert differences(server, postgres, NOTES, recorded.rows("postgres", "notes")) == []


@pytest.mark.parametrize("form", ["schema", "bare", "avro"])
@pytest.mark.parametrize("columns", [ITEMS, "id INT, shop TEXT, n INT"], ids=["upsert", "append"])
def test_events_under_another_envelope_stop_the_source(replay, form, columns):
    fails(table(columns, replay.recorded("postgres", form, "items"), SKIP), "offset 0", DEBEZIUM)


def test_flattened_events_are_not_taken_for_whole_ones(replay):
    fails(table(ITEMS, replay.recorded("postgres", "flat", "items"), DEBEZIUM, SKIP), "offset 0", "envelope = 'upsert'")


def test_no_primary_key_is_refused(replay):
    assert "primary key" in fails(table("id INT, n INT", replay.file(EVENTS), DEBEZIUM)).lower()


@pytest.mark.parametrize("form", ["schema", "bare", "avro"])
def test_a_key_that_is_not_the_messages_stops_the_source(replay, form):
    source = replay.recorded("postgres", form, "items")
    fails(table("id INT, shop TEXT, n INT PRIMARY KEY", source, DEBEZIUM, SKIP), "offset 0", "key", "id")


@pytest.mark.parametrize("form", ["schema", "bare"])
def test_a_delete_that_names_its_row_by_another_index_stops_the_source(replay, form):
    """Debezium makes up the key 0 for it."""
    source = replay.recorded("postgres", form, "members")
    fails(table("id INT PRIMARY KEY, email TEXT, n INT", source, DEBEZIUM), "offset 4", "REPLICA IDENTITY")


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("epoch_rows", ["1", "1000"])
def test_a_second_snapshot_drops_the_rows_that_it_lacks_and_an_incremental_one_does_not(replay, database, epoch_rows):
    statement = table(ITEMS, replay.recorded(database, "again", "stock"), DEBEZIUM)
    assert rows(statement, "--epoch-rows", epoch_rows) == plain_rows(database, "stock")


@pytest.mark.parametrize("database", DATABASES)
def test_a_second_snapshot_of_one_row(replay, serve, database):
    """Debezium marks that row as the first, and none as the last."""
    server = serve(table(ITEMS, replay.recorded(database, "again", "shelves"), DEBEZIUM))
    expected = [tuple(row.values()) for row in plain_rows(database, "shelves")]
    eventually(lambda: server.sql("SELECT * FROM t"), expected)


@pytest.mark.parametrize("expired", [2, 5], ids=["part", "all"])
def test_a_table_needs_a_whole_snapshot_once_messages_have_expired(replay, broker, serve, expired):
    topic, messages = broker.create_topic(), recorded.messages("postgres", "again", "stock")
    replay.send(topic, messages[:5])
    broker.expire(topic, expired)
    server = serve(table(ITEMS, broker.options(topic), DEBEZIUM))
    has_status(server, "sources", "stopped", "expired", "RESUME SNAPSHOT")
    with pytest.raises(psycopg.Error, match="no whole snapshot"):
        server.sql("ALTER TABLE t RESUME SNAPSHOT")
    replay.send(topic, messages[5:])
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    expected = [tuple(row.values()) for row in plain_rows("postgres", "stock")]
    assert server.sql("SELECT * FROM t ORDER BY id") == expected


def test_a_second_snapshot_is_noticed_after_a_restart(replay, broker, tmp_path):
    topic, messages = broker.create_topic(), recorded.messages("postgres", "again", "stock")
    statement, flags = table(ITEMS, broker.options(topic), DEBEZIUM), ("--data-dir", str(tmp_path / "data"))
    replay.send(topic, messages[:5])
    assert [row["id"] for row in rows(statement, *flags)] == [1, 2, 3, 4, 5]
    replay.send(topic, messages[5:])
    assert rows(statement, *flags) == plain_rows("postgres", "stock")


@pytest.mark.parametrize("database", DATABASES)
def test_a_transaction_waits_for_its_last_event(replay, broker, serve, database):
    """Its END, and its events in one topic, come long before those in the other."""
    prefix, schema = topic_name(), "public" if database == "postgres" else "shop"
    topics = {name: broker.create_topic(f"{prefix}.{schema}.{name}", 3) for name in ("accounts", "transfers")}
    topics["transaction"] = broker.create_topic(f"{prefix}.transaction")
    messages = {name: recorded.messages(database, "split", name) for name in topics}
    replay.send(topics["transaction"], messages["transaction"])
    replay.send(topics["accounts"], messages["accounts"])
    together = f"{DEBEZIUM}, transaction_topic = '{topics['transaction']}'"
    sums = "SELECT balance AS n FROM accounts UNION ALL SELECT amount FROM transfers"
    server = serve(
        table(ACCOUNTS, broker.options(topics["accounts"]), together, name="accounts")
        + table(TRANSFERS, broker.options(topics["transfers"]), together, name="transfers")
        + f"CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM ({sums})",
        "--epoch-rows",
        "1",
    )
    eventually(lambda: server.sql("SELECT * FROM accounts ORDER BY id"), [(1, 100), (2, 100), (3, 100)])
    changes = broker.create_topic()
    server.sql(f"CREATE SINK s FROM total WITH ({broker.options(changes)})")
    replay.send(topics["transfers"], messages["transfers"])
    for name in ("accounts", "transfers"):
        expected = [tuple(row.values()) for row in plain_rows(database, name)]
        eventually(lambda name=name: server.sql(f"SELECT * FROM {name} ORDER BY id"), expected)
    eventually(lambda: broker.read(changes))
    assert server.stop() == 0
    assert [json.loads(message.value)["n"] for message in broker.read(changes)] == [300]


def test_metadata_columns(replay):
    columns = "id INT PRIMARY KEY, op TEXT METADATA, lsn BIGINT METADATA FROM 'source.lsn'"
    latest = {event["after"]["id"]: event for message in EVENTS if (event := message.payload) and event["after"]}
    events = [latest[row["id"]] for row in ITEM_ROWS]
    expected = [{"id": event["after"]["id"], "op": event["op"], "lsn": event["source"]["lsn"]} for event in events]
    assert rows(table(columns, replay.topic(EVENTS), DEBEZIUM)) == expected


@pytest.mark.parametrize("form", ["schema", "bare"])
def test_mongodb_is_refused_by_name(replay, form):
    source = replay.recorded("mongodb", form, "items")
    fails(table("_id INT PRIMARY KEY, shop TEXT, n BIGINT", source, DEBEZIUM, SKIP), "offset 0", "MongoDB")


@pytest.mark.parametrize(
    "damage, cause",
    [
        ({"op": "x"}, '"x"'),
        ({"after": None}, '"after"'),
        ({"op": "d", "after": None}, '"id"'),
        ({"op": "c", "after": {"id": 7, "shop": UNAVAILABLE}}, "REPLICA IDENTITY"),
        ({"before": {"id": 1}, "after": {"id": 2, "n": "many!"}}, '"n"'),
    ],
    ids=["odd_op", "no_after", "no_key", "placeholder", "half_a_key_change"],
)
def test_a_damaged_event_changes_nothing(replay, damage, cause):
    source = replay.file([EVENTS[0], first(EVENTS, "u").changed(**damage)])
    fails(table(ITEMS, source, DEBEZIUM), "events.jsonl:2", cause)
    assert rows(table(ITEMS, source, DEBEZIUM, SKIP)) == [EVENTS[0].payload["after"]]


@pytest.mark.parametrize("epoch_rows", ["1", "1000"])
def test_an_update_whose_before_has_another_key_moves_the_row(replay, epoch_rows):
    """Debezium sends a delete and an insert instead, but other tools write its format so."""
    row = EVENTS[0].payload["after"]
    moved = first(EVENTS, "u").changed(before={"id": row["id"]}, after={"id": 9, "shop": UNAVAILABLE, "n": 5})
    statement = table(ITEMS, replay.file([EVENTS[0], moved]), DEBEZIUM)
    assert rows(statement, "--epoch-rows", epoch_rows) == [row | {"id": 9, "n": 5}]


@pytest.mark.parametrize("messages", [WITH_SCHEMAS, EVENTS], ids=["schema", "bare"])
def test_columns_are_inferred_from_a_packed_array_of_events(tmp_path, messages):
    events = [json.loads(message.value) for message in messages if message.value]
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(events, indent=1).encode()))
    assert rows(table("PRIMARY KEY (id)", f"connector = 'file', path = '{tmp_path}'", DEBEZIUM)) == ITEM_ROWS
