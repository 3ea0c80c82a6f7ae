"""A Kafka sink checks its topics, repeats and loses nothing, and says why it stalls."""

import json
import re
import struct
import time
from collections import Counter
from pathlib import Path

import pytest

from broker import topic_name
from product import PATIENCE_SECONDS, eventually, run
from topics import fails, has_status, parsed

DATA = ("--data-dir", "data")
TABLE = "CREATE TABLE t (n BIGINT PRIMARY KEY, word TEXT);"
ONE_ROW = TABLE + "INSERT INTO t VALUES (1, 'a');"
COMPACT = {"cleanup.policy": "compact"}


def sink(*options, relation="t"):
    return f"CREATE SINK s FROM {relation} WITH ({', '.join(options)});"


def progress(topic):
    return f"{topic}.viewmill-progress"


def numbers(broker, topic):
    return [value["n"] for _, value in parsed(broker.read(topic))]


def rows(count, width):
    return f"INSERT INTO t SELECT n, REPEAT('x', {width}) FROM generate_series(1, {count}) AS numbers (n);"


def writer(broker, topic, without=None):
    """A user with the fewest rights that a sink needs, on topics that exist. One may be left out."""
    user = broker.new_user()
    broker.create_topic(progress(topic), config=COMPACT)
    rights = {
        "write": ("Write", "topic", topic),
        "write_progress": ("Write", "topic", progress(topic)),
        "read_progress": ("Read", "topic", progress(topic)),
        "transactional_id": ("Write", "transactional_id", "viewmill-", True),
    }
    for name, right in rights.items():
        if name != without:
            broker.allow(user, *right)
    if without == "write":
        broker.allow(user, "Describe", "topic", topic)
    return user


def test_the_manual(broker):
    page, topic = (Path(__file__).parents[2] / "docs/kafka-sinks.md").read_text(), topic_name()
    (sql,) = re.findall(r"^```sql\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    place = "connector = 'kafka', brokers = 'localhost:9092', topic = 'shops'"
    assert place in sql
    run(sql.replace(place, broker.options(topic)))
    assert [(m.key, json.loads(m.value)) for m in broker.read(topic)] == [(b"north", {"shop": "north", "orders": 1})]


@pytest.mark.parametrize("envelope, policy", [("upsert", "compact"), ("debezium", "compact"), ("diff", "delete")])
def test_a_new_topic_has_the_policy_that_its_envelope_needs(broker, envelope, policy):
    topic = topic_name()
    run(ONE_ROW + sink(broker.options(topic), f"envelope = '{envelope}'"))
    assert broker.topic_settings(topic)["cleanup.policy"] == policy


@pytest.mark.parametrize("options, cause", [([], "without a key"), (["key = 'n'"], "drop changes")])
def test_a_diff_sink_refuses_a_compacted_topic(broker, options, cause):
    topic = broker.create_topic(config=COMPACT)
    fails(ONE_ROW + sink(broker.options(topic), *options), topic, "is compacted", cause)
    assert broker.offsets(topic) == (0, 0)


def test_a_sink_waits_until_its_progress_topic_is_compacted(broker, serve):
    topic = broker.create_topic()
    broker.create_topic(progress(topic), config={"cleanup.policy": "compact,delete"})
    server = serve(ONE_ROW + sink(broker.options(topic)))
    has_status(server, "sinks", "stalled", progress(topic), "cleanup.policy")
    eventually(lambda: "could expire" in server.stderr)
    assert broker.read(topic) == []
    broker.alter_topic(progress(topic), COMPACT)
    eventually(lambda: numbers(broker, topic), [1])
    has_status(server, "sinks", "running")


def test_a_script_that_runs_twice_does_not_double_its_topic(broker):
    topic = topic_name()
    script = ONE_ROW + sink(broker.options(topic))
    run(script)
    fails(script, topic, "another sink's changes", "--data-dir")
    assert numbers(broker, topic) == [1]
    broker.delete_topic(topic)
    run(script)
    assert numbers(broker, topic) == [1]


def test_of_two_sinks_that_find_a_topic_empty_only_one_writes(broker, serve):
    topic = broker.create_topic()
    server = serve(TABLE + "".join(f"CREATE SINK {name} FROM t WITH ({broker.options(topic)});" for name in "ab"))
    # Each has made its claim, and has recorded that it has delivered nothing.
    eventually(lambda: len(broker.read(progress(topic))), 4)
    server.sql("INSERT INTO t VALUES (1, 'a')")
    states = "SELECT status, error LIKE '%another sink''s changes%' FROM information_schema.sinks ORDER BY 1"
    eventually(lambda: server.sql(states), [("running", None), ("stalled", True)])
    server.sql("INSERT INTO t VALUES (2, 'b')")
    eventually(lambda: numbers(broker, topic), [1, 2])


@pytest.mark.parametrize("loss", ["deleted", "expired"])
def test_no_row_is_repeated_when_the_progress_is_lost_before_a_checkpoint(broker, serve, loss):
    topic = topic_name()
    server = serve(ONE_ROW + sink(broker.options(topic)), *DATA)
    eventually(lambda: numbers(broker, topic), [1])
    server.kill()
    if loss == "deleted":
        broker.delete_topic(progress(topic))
    else:
        broker.alter_topic(progress(topic), {"cleanup.policy": "delete"})
        broker.expire(progress(topic), broker.offsets(progress(topic))[1])
        broker.alter_topic(progress(topic), COMPACT)
    # What the first start writes to the new progress topic must not reassure the second.
    for _ in range(2):
        server = serve(None, *DATA)
        has_status(server, "sinks", "stalled", progress(topic), "lost its record")
        server.kill()
    assert numbers(broker, topic) == [1]


@pytest.mark.parametrize("is_remade", [False, True], ids=["missing", "remade"])
def test_a_deleted_topic_gets_later_changes_only_after_resume(broker, serve, is_remade):
    topic = topic_name()
    server = serve(ONE_ROW + sink(broker.options(topic)), *DATA)
    eventually(lambda: numbers(broker, topic), [1])
    broker.delete_topic(topic)
    if is_remade:
        broker.create_topic(topic)
    # The sink looks at its topic once a second.
    time.sleep(1.1)
    server.sql("INSERT INTO t VALUES (2, 'b')")
    has_status(server, "sinks", "stalled", topic, "has been deleted")
    server.kill()
    server = serve(None, *DATA)
    has_status(server, "sinks", "stalled", topic, "has been deleted")
    assert broker.partitions(topic) == int(is_remade) and broker.read(topic) == []
    server.sql("ALTER SINK s RESUME")
    eventually(lambda: numbers(broker, topic), [2])
    server.kill()
    serve(None, *DATA).sql("INSERT INTO t VALUES (3, 'c')")
    eventually(lambda: numbers(broker, topic), [2, 3])


def test_a_restored_copy_takes_nothing_over_until_it_is_resumed(broker, serve):
    topic = topic_name()
    original = serve(ONE_ROW + sink(broker.options(topic)), *DATA)
    eventually(lambda: numbers(broker, topic), [1])
    original.sql("BACKUP TO 'copy'")
    before = broker.read(progress(topic))
    copy = serve(None, "--data-dir", "copy")
    copy.sql("INSERT INTO t VALUES (2, 'b')")
    has_status(copy, "sinks", "stalled", "is a copy")
    time.sleep(1)
    assert broker.read(progress(topic)) == before and numbers(broker, topic) == [1]
    copy.sql("ALTER SINK s RESUME")
    eventually(lambda: numbers(broker, topic), [1, 2])
    original.sql("INSERT INTO t VALUES (99, 'z')")
    has_status(original, "sinks", "stalled", "newer process")
    assert numbers(broker, topic) == [1, 2]


def test_a_snapshot_under_a_quota_is_committed_in_parts_and_survives_a_kill(broker, serve):
    topic, count = broker.create_topic(None, 2), 6000
    user = writer(broker, topic)
    broker.limit(user, producer_byte_rate=60_000)
    options = user.options(topic).replace(f"'{user.password}'", "env('SECRET')")
    env = {"SECRET": user.password}
    script = f"""{TABLE} {rows(count, 220)}
        CREATE MATERIALIZED VIEW v AS SELECT n, MAX(word) AS word FROM t GROUP BY n;
        {sink(options, '"kafka.transaction.timeout.ms" = 15000', relation="v")}"""
    server = serve(script, *DATA, "--workers", "1", env=env)
    eventually(lambda: broker.read(topic))
    server.kill()
    assert len(broker.read(topic)) < count
    # Other workers give the epoch's rows in another order.
    server = serve(None, *DATA, "--workers", "3", env=env)
    eventually(lambda: time.sleep(1) or len(broker.read(topic)) >= count)
    assert server.stop() == 0
    assert sorted(numbers(broker, topic)) == list(range(1, count + 1))


def test_a_transaction_that_times_out_is_named_and_sent_again(own_broker, serve):
    topic = topic_name()
    server = serve(ONE_ROW + sink(own_broker.options(topic), '"kafka.transaction.timeout.ms" = 2000'))
    eventually(lambda: numbers(own_broker, topic), [1])
    db, last = server.connect(), 1
    # The freeze may meet the sink as it looks at its topic, before any transaction. Then this tries again.
    while "a transaction timed out" not in server.stderr:
        assert last < 12, server.stderr
        time.sleep(1.1)
        db.execute(f"INSERT INTO t VALUES ({last + 1}, 'b')")
        time.sleep(0.3)
        with own_broker.frozen():
            db.execute(f"INSERT INTO t VALUES ({last + 2}, 'c')")
            time.sleep(3)
        last += 2
        eventually(lambda: numbers(own_broker, topic), list(range(1, last + 1)))


@pytest.mark.parametrize("is_hidden", [False, True], ids=["known", "hidden"])
def test_batches_fit_a_topics_small_limit(broker, is_hidden):
    topic, count = broker.create_topic(config={"max.message.bytes": "20000"}), 5000
    options = writer(broker, topic).options(topic) if is_hidden else broker.options(topic)
    run(TABLE + rows(count, 200) + sink(options))
    assert sorted(numbers(broker, topic)) == list(range(1, count + 1))


def test_a_row_over_the_topics_limit_is_named(broker):
    topic = broker.create_topic(config={"max.message.bytes": "20000"})
    fails(TABLE + rows(1, 30000) + sink(broker.options(topic)), topic, "too large", "max.message.bytes")


@pytest.mark.parametrize(
    "without, words",
    [
        ("write", ['topic "{topic}"', "ACL", "Write"]),
        ("write_progress", ["{topic}.viewmill-progress", "ACL", "Write"]),
        ("read_progress", ["{topic}.viewmill-progress", "ACL"]),
        ("transactional_id", ["transactional id", "viewmill-", "ACL"]),
    ],
)
def test_a_missing_acl_is_named_at_the_first_start(broker, without, words):
    topic = broker.create_topic()
    options = writer(broker, topic, without).options(topic)
    fails(ONE_ROW + sink(options), *(word.format(topic=topic) for word in words))
    assert broker.read(topic) == []


def test_a_sink_uses_the_transactional_id_that_it_is_given(broker):
    topic = broker.create_topic()
    user = writer(broker, topic, "transactional_id")
    broker.allow(user, "Write", "transactional_id", f"ours-{topic}")
    run(ONE_ROW + sink(user.options(topic), f"transactional_id = 'ours-{topic}'"))
    assert numbers(broker, topic) == [1]


def test_an_open_transaction_on_the_progress_topic_is_named(broker, serve):
    topic = broker.create_topic()
    broker.create_topic(progress(topic), config=COMPACT)
    other = broker.producer({"transactional.id": f"other-{topic}", "transaction.timeout.ms": 300_000})
    other.init_transactions(PATIENCE_SECONDS)
    other.begin_transaction()
    broker.produce(progress(topic), [("other", "other")], other)
    server = serve(ONE_ROW + sink(broker.options(topic)))
    has_status(server, "sinks", "stalled", progress(topic), "transaction open")
    other.abort_transaction(PATIENCE_SECONDS)
    eventually(lambda: numbers(broker, topic), [1])


def test_raw_keys_and_connects_wrapper(broker):
    topic = topic_name()
    options = "envelope = 'upsert', key_format = 'raw', json_schema = true"
    run(ONE_ROW + sink(broker.options(topic), options) + "DELETE FROM t")
    put, tombstone = broker.read(topic)
    assert put.key == tombstone.key == struct.pack(">q", 1) and tombstone.value is None
    value = json.loads(put.value)
    assert value["payload"] == {"n": 1, "word": "a"}
    assert [(field["field"], field["type"]) for field in value["schema"]["fields"]] == [
        ("n", "int64"),
        ("word", "string"),
    ]


@pytest.mark.parametrize(
    "options, word",
    [
        ("key_format = 'raw'", "one column"),
        ("key_format = 'raw', key = 'n, word'", "one column"),
        ("json_schema = true, format = 'avro'", "format = 'json'"),
        ("transactional_id = ''", "transactional_id"),
        ("\"kafka.acks\" = '0'", "kafka.acks"),
        ("\"kafka.partitioner\" = 'random'", "kafka.partitioner"),
    ],
)
def test_options_that_do_not_fit_are_refused(broker, options, word):
    fails(TABLE + sink(broker.options(topic_name()), options), word)


@pytest.mark.parametrize("connector", ["kafka", "file"])
def test_append_writes_each_copy_of_a_row_bare(broker, tmp_path, connector):
    topic, given = topic_name(), [1, 2, 2, 3, 2]
    (tmp_path / "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in given))
    place = broker.options(topic) if connector == "kafka" else "connector = 'file', path = 'out'"
    table = "CREATE TABLE t (n INT) WITH (connector = 'file', path = 'in.csv');"
    run(table + sink(place, "envelope = 'append'"), cwd=tmp_path)
    if connector == "kafka":
        written = [value for _, value in parsed(broker.read(topic))]
    else:
        written = [json.loads(line) for path in tmp_path.glob("out/*.json") for line in path.read_text().splitlines()]
    assert Counter(tuple(row.items()) for row in written) == Counter((("n", n),) for n in given)
