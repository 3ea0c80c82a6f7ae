"""Tables that read a topic."""

import json
import random
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition

from product import PATIENCE_SECONDS, command, eventually, run
from refusal import refused
from topics import becomes_ready, comes_to, fails, fresh, has_status, numbered, rejected

KEYED = "id INT PRIMARY KEY, n INT"
SKIP = "on_error = 'skip'"


class Topic:
    def __init__(self, broker, partitions=1, config=None):
        self.broker, self.name = broker, broker.create_topic(None, partitions, config)

    def send(self, *messages, **options):
        self.broker.produce(self.name, messages, **options)

    def table(self, columns="n INT", *options):
        return f"CREATE TABLE t ({columns}) WITH ({', '.join([self.broker.options(self.name), *options])});"

    def rows(self, columns="n INT", *options, flags=()):
        return run(self.table(columns, *options) + "SELECT * FROM t ORDER BY 1", *flags)


@pytest.fixture
def topic(broker):
    return Topic(broker)


@pytest.mark.parametrize("flags", [("--workers", "1"), ("--workers", "3", "--epoch-rows", "70")], ids=["one", "many"])
def test_every_partition_is_read_once(broker, flags):
    topic = Topic(broker, 4)
    for partition in range(3):
        topic.send(*numbered(*range(partition, 3000, 3)), partition=partition)
    assert topic.rows(flags=flags) == numbered(*range(3000))


def test_an_empty_topic(topic):
    assert topic.rows() == []


def test_compressed_batches(broker, topic):
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        producer = broker.producer({"compression.type": codec, "linger.ms": 50})
        topic.send(*[{"n": n, "padding": "x" * 500}] * 20, producer=producer)
    assert topic.rows() == numbered(*sorted([0, 1, 2, 3] * 20))


def test_fields_match_by_name(topic):
    wrapped = {"schema": {"type": "struct", "fields": [{"field": "n", "type": "int32"}]}, "payload": {"n": 3}}
    topic.send({"WORD": "a", "other": [1], "N": 1}, b'\xef\xbb\xbf{\n "n": 2\n}\r\n', wrapped)
    assert topic.rows("n INT, word TEXT") == [{"n": 1, "word": "a"}, {"n": 2, "word": None}, {"n": 3, "word": None}]


def test_a_csv_message_is_one_record(topic):
    topic.send("1,tea", '2,"two\nlines, ""quoted"""\r\n', "3,", '4,""', "5", "6,a,b", "7,a\n8,b")
    words = ["tea", 'two\nlines, "quoted"', None, ""]
    rows = topic.rows("n INT, word TEXT", "format = 'csv'", SKIP)
    assert rows == [{"n": n + 1, "word": w} for n, w in enumerate(words)]


def test_text_options(topic):
    topic.send("café;1.234,5;01/02/25;NA".encode("cp1252"))
    options = "delimiter = ';', decimal_comma = true, date_format = '%d/%m/%y', null_text = 'NA', encoding = 'latin1'"
    rows = topic.rows("word TEXT, x DOUBLE, day DATE, n INT", "format = 'csv'", options)
    assert rows == [{"word": "café", "x": 1234.5, "day": "2025-02-01", "n": None}]


def test_diff(topic):
    topic.send({"n": 1, "_diff": 3}, {"n": 2, "_diff": 1}, {"n": 1, "_diff": -1}, {"n": 2, "_diff": -1})
    assert topic.rows("n INT", "envelope = 'diff'") == numbered(1, 1)
    topic.send(("key", None))
    fails(topic.table("n INT", "envelope = 'diff'"), "offset 4", "tombstone")


@pytest.mark.parametrize("epoch_rows", ["7", "100000"])
def test_the_last_change_to_a_key_wins(broker, epoch_rows):
    topic, chance, model = Topic(broker, 3), random.Random(1), {}
    messages = []
    for n in range(600):
        key = chance.randrange(20)
        model[key] = None if chance.random() < 0.3 else {"id": key, "n": n}
        messages.append(({"id": key}, model[key]))
    topic.send(*messages)
    assert topic.rows(KEYED, flags=["--epoch-rows", epoch_rows]) == [model[k] for k in sorted(model) if model[k]]


def test_an_op_column(topic):
    ops = [(1, "c"), (2, "c"), (3, "+I"), (4, "c"), (1, "d"), (2, "-D"), (3, "-U"), (4, "delete")]
    topic.send(*({"id": key, "n": n, "op": op} for n, (key, op) in enumerate(ops)))
    assert topic.rows(KEYED, "op_column = 'op'") == [{"id": 3, "n": 2}]


KEY_FORMS = {
    "object": ("INT", [1, 2], lambda key: {"ID": key}),
    "number": ("BIGINT", [1, 2], str),
    "string": ("TEXT", ["a", "b"], json.dumps),
    "text": ("TEXT", ["007", "b c"], str),
    "wrapped": ("INT", [1, 2], lambda key: {"schema": {"type": "int32"}, "payload": key}),
    "wrapped_object": ("INT", [1, 2], lambda key: {"schema": {"type": "struct"}, "payload": {"id": key}}),
}


@pytest.mark.parametrize("form", KEY_FORMS)
def test_the_key_comes_from_the_message_key(topic, form):
    name, (kept, deleted), spell = KEY_FORMS[form]
    topic.send((spell(kept), {"n": 1}), (spell(deleted), {"n": 2}), (spell(kept), {"n": 3}), (spell(deleted), None))
    assert topic.rows(f"id {name} PRIMARY KEY, n INT") == [{"id": kept, "n": 3}]


def test_a_key_of_two_columns(topic):
    columns = "a INT, b TEXT, n INT, PRIMARY KEY (a, b)"
    topic.send(({"a": 1, "b": "x"}, {"n": 1}), {"a": 1, "b": "y", "n": 2}, ({"b": "x", "a": 1}, None))
    assert topic.rows(columns) == [{"a": 1, "b": "y", "n": 2}]
    topic.send(("1", None))
    fails(topic.table(columns), "offset 3", "key")


def test_a_row_with_no_key_is_a_bad_record(topic):
    topic.send({"n": 1})
    fails(topic.table(KEYED), "offset 0", '"id"')


def test_start_at_a_time(broker):
    topic, first = Topic(broker, 2), int(time.time()) - 600
    for n in range(4):
        topic.send({"n": n}, partition=0, timestamp=(first + n * 60) * 1000)
    topic.send({"n": -1}, partition=1, timestamp=first * 1000)
    for seconds, numbers in (120, [2, 3]), (9999, []):
        start = datetime.fromtimestamp(first + seconds, UTC).isoformat()
        assert topic.rows("n INT", f"start = '{start}'") == numbered(*numbers)


def test_latest_is_the_end_when_the_table_was_made(topic, server):
    topic.send({"n": 1})
    server.sql(topic.table("n INT", "start = 'latest'"))
    topic.send({"n": 2})
    assert fresh(server, "SELECT n FROM t") == [(2,)]


def test_a_fresh_query_sees_what_was_just_sent(broker, serve):
    topic = Topic(broker, 2)
    server = serve(topic.table() + "CREATE MATERIALIZED VIEW total AS SELECT SUM(n) FROM t")
    for n in range(1, 9):
        topic.send({"n": n}, partition=n % 2)
        assert fresh(server, "SELECT * FROM total") == [(sum(range(n + 1)),)]
    shown = "SELECT name, status, records, lag_records, error FROM information_schema.sources"
    eventually(lambda: server.sql(shown), [("t", "running", 8, 0, None)])
    with refused("", "connector"):
        server.sql("INSERT INTO t VALUES (1)")


def test_ready_means_caught_up(topic, serve):
    topic.send(*numbered(*range(20000)))
    server = serve(topic.table("n INT", "retain = false") + "CREATE MATERIALIZED VIEW c AS SELECT COUNT(*) FROM t")
    becomes_ready(server)
    assert server.sql("SELECT * FROM c") == [(20000,)]


def test_offsets_are_committed_to_a_group_but_never_taken_from_it(broker, topic):
    topic.send(*numbered(1, 2, 3))
    option, monitor = f"\"kafka.group.id\" = 'g{topic.name}'", broker.consumer({"group.id": f"g{topic.name}"})
    for _ in range(2):
        assert topic.rows("n INT", option) == numbered(1, 2, 3)
        assert monitor.committed([TopicPartition(topic.name, 0)], PATIENCE_SECONDS)[0].offset == 3
    monitor.close()


def transact(topic, *outcomes):
    producer = topic.broker.producer({"transactional.id": topic.name})
    producer.init_transactions(PATIENCE_SECONDS)
    for n, end in enumerate(outcomes):
        producer.begin_transaction()
        topic.send({"n": n}, producer=producer, partition=0)
        if end:
            getattr(producer, f"{end}_transaction")(PATIENCE_SECONDS)
    return producer


@pytest.mark.parametrize("ends", [["commit", "abort", "commit"], ["commit", "abort"], ["abort"]], ids="-".join)
def test_aborted_transactions_and_a_last_marker(broker, serve, ends):
    topic, committed = Topic(broker, 2), [n for n, end in enumerate(ends) if end == "commit"]
    transact(topic, *ends)
    assert topic.rows() == numbered(*committed)
    server = serve(topic.table())
    becomes_ready(server)
    assert fresh(server, "SELECT n FROM t ORDER BY n") == [(n,) for n in committed]
    eventually(lambda: server.sql("SELECT lag_records FROM information_schema.sources"), [(0,)])


def test_an_open_transaction_is_not_read_or_waited_for(topic, serve):
    producer = transact(topic, "commit", None)
    assert topic.rows() == numbered(0)
    server = serve(topic.table())
    becomes_ready(server)
    producer.commit_transaction(PATIENCE_SECONDS)
    comes_to(server, 0, 1)


def test_gaps_left_by_compaction(broker, serve):
    topic = Topic(broker, 1, {"cleanup.policy": "compact"})
    topic.send(*((str(key), {"n": n}) for n, key in enumerate([1, 2, 2, 2, 3, 3, 3, 3])))
    broker.compact(topic.name)
    assert [row["n"] for row in topic.rows(KEYED)] == [0, 3, 7]
    server = serve(topic.table(KEYED))
    becomes_ready(server)
    comes_to(server, 0, 3, 7)


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_added_partitions_are_read_from_their_start(broker, topic, serve, start):
    server = serve(topic.table("n INT", f"start = '{start}'"))
    topic.send({"n": 1})
    comes_to(server, 1)
    broker.grow_topic(topic.name, 3)
    topic.send(*numbered(2, 3), partition=2)
    eventually(lambda: server.sql("SELECT COUNT(*) FROM t"), [(3,)])


BAD = {
    b'{"n": 1, "word": "cut': "JSON",
    b'{"word": "half", "n": "two"}': '"n"',
    b'{"n": 99999999999}': '"n"',
    b'{"n": 1, "word": "\xff"}': "UTF-8",
    b'{"n": 1} {"n": 2}': "JSON",
    b"[1]": "object",
    b"": "",
    b'{"n": 1, "word": ' + b"[" * 200 + b"]" * 200 + b"}": "128",
}


def test_bad_records_are_skipped_and_kept_only_if_the_table_says_so(topic, serve):
    good = {"n": 5, "word": "good"}
    topic.send(*(message for bad in BAD for message in (good, bad)))
    fails(topic.table("n INT, word TEXT"), "offset 1", "RESUME")
    server = serve(topic.table("n INT, word TEXT", SKIP))
    errors = dict(rejected(server))
    assert list(errors) == list(BAD)
    for at, (bad, cause) in enumerate(BAD.items()):
        assert f'"{topic.name}", partition 0, offset {2 * at + 1}:' in errors[bad] and cause in errors[bad], errors[bad]
    assert server.sql("SELECT * FROM t") == [(5, "good")] * len(BAD)
    done = command("run", "-c", topic.table("n INT, word TEXT", SKIP))
    assert done.returncode == 0 and str(len(BAD)) in done.stderr.splitlines()[-1], done.stderr


def test_a_message_that_needs_a_registry_is_never_skipped(topic):
    topic.send(b"\0\0\0\0\1\2")
    fails(topic.table("n INT", SKIP), "offset 0", "schema's id", "schema_registry")


def test_an_overlong_record(broker):
    topic = Topic(broker, 1, {"max.message.bytes": str(32 << 20)})
    topic.send({"n": 1, "padding": "x" * (16 << 20)}, {"n": 2})
    fails(topic.table(), "offset 0", "16 MiB")
    assert topic.rows("n INT", SKIP) == numbered(2)


def test_a_keyed_topic_stops_at_a_bad_record_until_it_is_skipped(broker, serve):
    topic = Topic(broker, 2)
    topic.send(("1", {"n": 1}), ("2", {"n": "two"}), ("3", {"n": 3}), ("4", "{"), ("5", {"n": 5}), partition=1)
    fails(topic.table(KEYED), topic.name, "partition 1", "offset 1", '"n"', "two")
    server = serve(topic.table(KEYED))
    has_status(server, "sources", "stopped", "offset 1")
    assert "offset 1" in server.http("POST", "/v1/sql", "SELECT * FROM t").json()["warnings"][0]
    assert server.http("GET", "/readyz").status == 503
    eventually(lambda: server.sql("SELECT lag_records FROM information_schema.sources"), [(4,)])
    server.sql("ALTER TABLE t RESUME")
    has_status(server, "sources", "stopped", "offset 1")
    comes_to(server, 1)
    server.sql("ALTER TABLE t RESUME SKIP")
    has_status(server, "sources", "stopped", "offset 3")
    comes_to(server, 1, 3)
    server.sql("ALTER TABLE t SET OPTIONS (on_error = 'skip'); ALTER TABLE t RESUME")
    comes_to(server, 1, 3, 5)
    assert [record for record, _ in rejected(server)] == [b'{"n": "two"}', b"{"]
    becomes_ready(server)


def test_a_column_added_to_a_running_table(topic, serve):
    topic.send({"n": 1})
    server = serve(topic.table())
    comes_to(server, 1)
    server.sql("ALTER TABLE t ADD COLUMN word TEXT")
    topic.send({"n": 2, "word": "new"})
    assert fresh(server, "SELECT * FROM t ORDER BY n") == [(1, None), (2, "new")]
    server.sql("DROP TABLE t")
    assert server.stop() == 0


@pytest.mark.parametrize(
    "option, words",
    [
        ("topik = 'a'", ["topik"]),
        ("start = 'yesterday noon'", ["start", "earliest"]),
        ("format = 'parquet'", ["parquet"]),
        ("format = 'avro'", ["schema_registry"]),
        ("on_delete = 'retract'", ["on_delete"]),
        ("\"kafka.no.such\" = '1'", ["no.such"]),
        ("\"kafka.isolation.level\" = 'read_uncommitted'", ["isolation.level"]),
        ("envelope = 'debezium'", ["PRIMARY KEY"]),
    ],
)
def test_options_that_are_refused(topic, option, words):
    said = fails(topic.table("n INT", option)).lower()
    assert all(word.lower() in said for word in words), said


def test_json_needs_declared_columns(broker, topic):
    fails(f"CREATE TABLE t WITH ({broker.options(topic.name)})", "columns")


def test_what_a_table_reads_cannot_be_altered(topic, serve):
    server = serve(topic.table())
    for name, value in {"topic": "other", "format": "csv", "start": "latest", "envelope": "diff"}.items():
        with refused("", name):
            server.sql(f"ALTER TABLE t SET OPTIONS ({name} = '{value}')")
