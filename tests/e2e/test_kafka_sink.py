"""What sinks put in a topic, as confluent-kafka reads it."""

import random
import time
from collections import Counter

import pytest

from broker import Broker, topic_name
from product import eventually, run
from refusal import refused
from topics import fails, fresh, has_status, numbered, parsed

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a');"
CHANGES = "UPDATE t SET v = 'b'; UPDATE t SET v = 'b'; DELETE FROM t;"
KEY, A, B = {"id": 1}, {"id": 1, "v": "a"}, {"id": 1, "v": "b"}


def sink(broker, topic, *options, relation="t"):
    return f"CREATE SINK s FROM {relation} WITH ({', '.join([broker.options(topic), *options])});"


def written(broker, *options):
    topic = topic_name()
    run(TABLE + sink(broker, topic, *options) + CHANGES)
    return parsed(broker.read(topic))


@pytest.mark.parametrize("options, key", [([], None), (["key = 'id'"], KEY)], ids=["no_key", "key"])
def test_diff(broker, options, key):
    messages = written(broker, *options)
    first, second, also_second, third = (value.pop("_epoch") for _, value in messages)
    assert first < second == also_second < third
    assert messages == [(key, row | {"_diff": diff}) for row, diff in [(A, 1), (A, -1), (B, 1), (B, -1)]]


def test_upsert(broker):
    assert written(broker, "envelope = 'upsert'") == [(KEY, A), (KEY, B), (KEY, None)]


def test_debezium(broker):
    began = time.time()
    *events, tombstone = written(broker, "envelope = 'debezium'")
    assert tombstone == (KEY, None)
    images = [(key, event["op"], event["before"], event["after"]) for key, event in events]
    assert images == [(KEY, "c", None, A), (KEY, "u", A, B), (KEY, "d", B, None)]
    first, second, third = (event["source"]["epoch"] for _, event in events)
    assert first < second < third
    for _, event in events:
        assert event["source"]["connector"] == "viewmill" and began - 60 < event["ts_ms"] / 1000 < time.time() + 60


def test_a_sink_goes_on_from_a_progress_topic_that_has_been_compacted(broker, serve):
    topic, data = topic_name(), ("--data-dir", "data")
    progress = f"{topic}.viewmill-progress"
    server = serve("CREATE TABLE t (n INT);" + sink(broker, topic), *data)
    for n in range(1, 5):
        server.sql(f"INSERT INTO t VALUES ({n})")
        eventually(lambda: len(broker.read(topic)), n)
    server.kill()
    assert broker.topic_settings(progress)["cleanup.policy"] == "compact"
    before = len(broker.read(progress))
    broker.compact(progress)
    assert len(broker.read(progress)) < before
    server = serve(None, *data)
    server.sql("INSERT INTO t VALUES (5)")
    assert server.stop() == 0
    assert [value["n"] for _, value in parsed(broker.read(topic))] == [1, 2, 3, 4, 5]


def test_an_idle_sink_outlasts_its_transactional_id(serve, tmp_path, request):
    settings = {
        "transactional.id.expiration.ms": "1500",
        "transaction.remove.expired.transaction.cleanup.interval.ms": "200",
    }
    broker, topic = Broker(tmp_path / "broker", settings), topic_name()
    request.addfinalizer(broker.kill)
    server = serve("CREATE TABLE t AS SELECT 1 AS n;" + sink(broker, topic))
    eventually(lambda: broker.read(topic))
    # The broker forgets an id by writing a tombstone for it.
    eventually(lambda: broker.read("__transaction_state")[-1].value is None)
    server.sql("INSERT INTO t VALUES (2)")
    eventually(lambda: [value["n"] for _, value in parsed(broker.read(topic))], [1, 2])
    has_status(server, "sinks", "running")


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compression(broker, codec):
    topic, script = topic_name(), "CREATE TABLE t AS SELECT REPEAT('x', 5000) AS v;"
    run(script + sink(broker, topic, f"\"kafka.compression.type\" = '{codec}'"))
    assert [value["v"] for _, value in parsed(broker.read(topic))] == ["x" * 5000]


def test_a_pipeline_keeps_each_group_in_one_partition(broker):
    source, out, chance, orders = broker.create_topic(None, 2), broker.create_topic(None, 3), random.Random(2), {}
    messages = []
    for _ in range(800):
        key = chance.randrange(30)
        orders[key] = {"shop": chance.randrange(25), "n": chance.randrange(99)} if chance.random() < 0.7 else None
        messages.append((str(key), orders[key]))
    broker.produce(source, messages)
    script = f"""
        CREATE TABLE t (id INT PRIMARY KEY, shop INT, n INT) WITH ({broker.options(source)});
        CREATE MATERIALIZED VIEW v AS SELECT shop, ARRAY_AGG(n ORDER BY n DESC LIMIT 2) AS top FROM t GROUP BY shop;
    """
    run(script + sink(broker, out, "envelope = 'upsert'", relation="v"), "--epoch-rows", "20")
    model = {}
    for order in filter(None, orders.values()):
        model[order["shop"]] = sorted([*model.get(order["shop"], []), order["n"]], reverse=True)[:2]
    messages = broker.read(out)
    latest = {key["shop"]: value for key, value in parsed(messages)}
    assert {shop: value["top"] for shop, value in latest.items() if value} == model
    assert len({(message.key, message.partition) for message in messages}) == len(latest)
    assert {message.partition for message in messages} == {0, 1, 2}


def test_a_transaction_holds_whole_epochs(broker, serve):
    topic = broker.create_topic()
    server = serve("CREATE TABLE t (n INT);" + sink(broker, topic))
    for _ in range(12):
        server.sql("INSERT INTO t SELECT * FROM generate_series(1, 1500)")
    eventually(lambda: len(broker.read(topic)), 18000)
    messages = broker.read(topic)
    epochs = [value["_epoch"] for _, value in parsed(messages)]
    assert epochs == sorted(epochs) and set(Counter(epochs).values()) == {1500}
    # A transaction's marker takes an offset, so none may lie inside an epoch, and one must come last.
    assert all(messages[at + 1499].offset - messages[at].offset == 1499 for at in range(0, 18000, 1500))
    assert broker.offsets(topic)[1] == messages[-1].offset + 2


def test_a_sink_waits_while_two_rows_share_its_key(broker, serve):
    topic = topic_name()
    server = serve(TABLE + sink(broker, topic, "envelope = 'upsert', key = 'v'"))
    eventually(lambda: parsed(broker.read(topic)), [({"v": "a"}, A)])
    server.sql("INSERT INTO t VALUES (2, 'a')")
    eventually(lambda: "key" in str(server.sql("SELECT error FROM information_schema.sinks")))
    server.sql("DELETE FROM t WHERE id = 1")
    eventually(lambda: parsed(broker.read(topic)), [({"v": "a"}, A), ({"v": "a"}, {"id": 2, "v": "a"})])
    has_status(server, "sinks", "running")


def test_a_slow_sink_slows_the_source(broker, own_broker, serve):
    topic, count = broker.create_topic(), 8000
    broker.produce(topic, numbered(0))
    script = f"""
        CREATE TABLE t (n INT) WITH ({broker.options(topic)});
        CREATE MATERIALIZED VIEW wide AS SELECT n, REPEAT('x', 2000) AS padding FROM t;
        CREATE SINK s FROM wide WITH ({own_broker.options("out")});
    """
    server = serve(script, "--epoch-rows", "100")
    eventually(lambda: own_broker.read("out"))
    with own_broker.frozen():
        began = time.monotonic()
        broker.produce(topic, numbered(*range(1, count)))
        eventually(lambda: server.sql("SELECT COUNT(*) >= 2000 FROM t"), [(True,)])
        time.sleep(2)
        ((records,),) = server.sql("SELECT records FROM information_schema.sources")
        # Past some 2,100 rows an epoch waits a second for the sink, unless that has given up for now.
        has_given_up = server.sql("SELECT status FROM information_schema.sinks") == [("stalled",)]
        assert records < 3000 + 100 * (time.monotonic() - began) or has_given_up
    assert fresh(server, "SELECT COUNT(*) FROM t") == [(count,)]
    eventually(lambda: sorted(value["n"] for _, value in parsed(own_broker.read("out"))) == list(range(count)))


def test_a_row_too_large_for_a_message_fails_the_run_and_shows_none_of_its_epoch(broker):
    topic = broker.create_topic()
    script = "CREATE TABLE t AS SELECT REPEAT('x', n) AS v FROM (VALUES (1), (3000000)) AS sizes (n);"
    fails(script + sink(broker, topic), "large")
    assert broker.read(topic) == []


@pytest.mark.parametrize(
    "option, word",
    [
        ("envelope = 'upsert'", "key"),
        ("envelope = 'debezium'", "key"),
        ("key = 'missing'", "missing"),
        ("format = 'csv'", "csv"),
        ("format = 'avro'", "schema_registry"),
        ("path = 'out'", "path"),
    ],
)
def test_options_that_are_refused(broker, option, word):
    topic = topic_name()
    fails("CREATE TABLE t (n INT);" + sink(broker, topic, option), word)
    assert broker.partitions(topic) == 0


def test_a_view_is_replaced_only_by_one_that_keeps_its_sinks_key(broker, serve):
    topic, view = topic_name(), "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT a, {}(b) AS n FROM t GROUP BY {};"
    script = "CREATE TABLE t (a INT, b BIGINT); INSERT INTO t VALUES (1, 2), (1, 3);" + view.format("MIN", "a")
    server = serve(script + sink(broker, topic, "envelope = 'upsert'", relation="v"))
    with refused("2BP01", "key", "drop the sink"):
        server.sql(view.format("MIN", "a, b"))
    server.sql(view.format("MAX", "a"))
    eventually(lambda: parsed(broker.read(topic)), [({"a": 1}, {"a": 1, "n": n}) for n in (2, 3)])


def test_a_sink_of_other_changes_cannot_replace_one_in_its_topic(broker, serve):
    topic = topic_name()
    server = serve(TABLE + "CREATE TABLE other AS SELECT 2 AS id;" + sink(broker, topic))
    with refused("", "old sink's changes", "another topic"):
        server.sql(sink(broker, topic, relation="other").replace("CREATE", "CREATE OR REPLACE"))
    assert server.stop() == 0
    assert [value["id"] for _, value in parsed(broker.read(topic))] == [1]
