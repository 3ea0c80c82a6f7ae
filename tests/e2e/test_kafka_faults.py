"""Brokers and topics that are missing, go away or lose messages."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import free_port, topic_name
from product import eventually, run
from refusal import refused
from topics import becomes_ready, comes_to, fails, has_status, numbered, parsed, rejected


def table(options):
    return f"CREATE TABLE t (n INT) WITH ({options});"


def test_a_missing_topic_is_waited_for_and_never_made(broker, serve):
    topic = topic_name()
    fails(table(broker.options(topic)), topic)
    server = serve(table(broker.options(topic)))
    has_status(server, "sources", "retrying", topic)
    assert server.http("GET", "/readyz").status == 503
    with refused("", topic):
        server.sql(f"CREATE TABLE later (n INT) WITH ({broker.options(topic)}, start = 'latest')")
    assert broker.partitions(topic) == 0
    broker.produce(broker.create_topic(topic), numbered(1))
    comes_to(server, 1)
    assert has_status(server, "sources", "running") == ""
    becomes_ready(server)


def test_a_wrong_address_is_shown_and_can_be_mended(broker, serve):
    topic, wrong = broker.create_topic(), f"127.0.0.1:{free_port()}"
    broker.produce(topic, numbered(1))
    script = table(f"connector = 'kafka', brokers = '{wrong}', topic = '{topic}'")
    server = serve(script)
    fails(script, wrong, "refused")
    has_status(server, "sources", "retrying", wrong)
    eventually(lambda: wrong in server.stderr)
    server.sql(f"ALTER TABLE t SET OPTIONS (brokers = '{broker.address}')")
    comes_to(server, 1)


def test_run_fails_if_a_sink_has_a_wrong_address():
    wrong = f"127.0.0.1:{free_port()}"
    sink = f"CREATE SINK s FROM t WITH (connector = 'kafka', brokers = '{wrong}', topic = 'out')"
    fails(f"CREATE TABLE t AS SELECT 1 AS n; {sink}", wrong)


def test_a_broker_that_goes_away_and_comes_back(own_broker, serve):
    topic = own_broker.create_topic("in", 2)
    server = serve(f"""{table(own_broker.options(topic))}
        CREATE TABLE typed (n INT);
        CREATE SINK s FROM typed WITH ({own_broker.options("out")});
        INSERT INTO typed VALUES (0);
    """)
    own_broker.produce(topic, numbered(1, 2))
    comes_to(server, 1, 2)
    eventually(lambda: own_broker.read("out"))
    own_broker.stop()
    for n in range(1, 40):
        server.sql(f"INSERT INTO typed VALUES ({n})")
    has_status(server, "sources", "retrying", own_broker.address)
    has_status(server, "sinks", "stalled")
    assert server.sql("SELECT COUNT(*) FROM typed") == [(40,)]
    own_broker.start()
    own_broker.produce(topic, numbered(3, 4))
    comes_to(server, 1, 2, 3, 4)
    has_status(server, "sources", "running")
    has_status(server, "sinks", "running")
    eventually(lambda: [value["n"] for _, value in parsed(own_broker.read("out"))], list(range(40)))


def test_the_server_stops_while_its_broker_is_away(serve):
    options = f"connector = 'kafka', brokers = '127.0.0.1:{free_port()}', topic = 'a'"
    server = serve(table(options))
    has_status(server, "sources", "retrying")
    assert server.stop() == 0


def test_what_expired_before_the_table_was_made_is_no_loss(broker):
    topic = broker.create_topic()
    broker.produce(topic, numbered(0, 1, 2))
    broker.expire(topic, 2)
    assert run(table(broker.options(topic)) + "SELECT * FROM t") == numbered(2)


@pytest.mark.parametrize("on_error", ["stop", "skip"])
def test_offsets_that_expired_unread(broker, serve, on_error):
    topic = broker.create_topic()
    broker.produce(topic, numbered(0))
    server = serve(table(f"{broker.options(topic)}, on_error = '{on_error}'"))
    comes_to(server, 0)
    server.sql(f"ALTER TABLE t SET OPTIONS (brokers = '127.0.0.1:{free_port()}')")
    broker.produce(topic, numbered(1, 2, 3, 4))
    broker.expire(topic, 4)
    server.sql(f"ALTER TABLE t SET OPTIONS (brokers = '{broker.address}')")
    has_status(server, "sources", "stopped", topic, "partition 0", "expired")
    comes_to(server, 0)
    server.sql("ALTER TABLE t RESUME SKIP")
    comes_to(server, 0, 4)
    ((_, error),) = rejected(server)
    assert "expired" in error and topic in error


@pytest.mark.parametrize("on_error, count", [("stop", 1), ("stop", 3), ("skip", 6)])
def test_a_topic_deleted_and_made_again(broker, serve, on_error, count):
    topic, new = broker.create_topic(), range(10, 10 + count)
    broker.produce(topic, numbered(1, 2, 3))
    server = serve(table(f"{broker.options(topic)}, on_error = '{on_error}'"))
    comes_to(server, 1, 2, 3)
    broker.delete_topic(topic)
    time.sleep(0.25)
    broker.produce(broker.create_topic(topic), numbered(*new))
    has_status(server, "sources", "stopped", topic)
    comes_to(server, 1, 2, 3)
    server.sql("ALTER TABLE t RESUME SKIP")
    comes_to(server, 1, 2, 3, *new)
    ((_, error),) = rejected(server)
    assert topic in error


def test_dropping_a_sink_whose_broker_has_just_gone_holds_nothing_up(own_broker, serve):
    def answers_during_the_drop():
        own_broker.start()
        topic, sinks = topic_name(), "SELECT * FROM information_schema.sinks"
        server = serve(f"CREATE TABLE t AS SELECT 1 AS n; CREATE SINK s FROM t WITH ({own_broker.options(topic)})")
        eventually(lambda: own_broker.read(topic))
        own_broker.stop()
        server.sql("INSERT INTO t VALUES (2)")
        with ThreadPoolExecutor(1) as pool:
            dropping = pool.submit(server.sql, "DROP SINK s")
            eventually(lambda: server.sql(sinks), [])
            for _ in range(20):
                assert server.sql("SELECT COUNT(*) FROM t") == [(2,)]
            is_dropping = not dropping.done()
        dropping.result()
        assert server.sql(sinks) == []
        return is_dropping

    # If the sink gives its broker up before the queries have run, that shows nothing.
    eventually(answers_during_the_drop)


@pytest.mark.parametrize("flags", [(), ("--data-dir", "data")], ids=["memory", "data_folder"])
def test_a_backlog_too_large_for_memory_is_delivered_once(own_broker, serve, flags):
    epochs, rows, width = 24, 20, 100_000
    script = f"CREATE TABLE t (n BIGINT, padding TEXT); CREATE SINK s FROM t WITH ({own_broker.options('out')});"
    server = serve(script + "INSERT INTO t VALUES (0, '')", *flags)
    eventually(lambda: own_broker.read("out"))
    own_broker.stop()
    for epoch in range(epochs):
        numbers = f"generate_series({epoch * rows + 1}, {(epoch + 1) * rows}) AS numbers (n)"
        server.sql(f"INSERT INTO t SELECT n, REPEAT('x', {width}) FROM {numbers}")
        if epoch == 0:
            has_status(server, "sinks", "stalled")
    own_broker.start()
    eventually(lambda: len(own_broker.read("out")) > epochs * rows, timeout=300)
    has_status(server, "sinks", "running")
    assert server.stop() == 0
    values = [value for _, value in parsed(own_broker.read("out"))]
    assert [value["_epoch"] for value in values] == sorted(value["_epoch"] for value in values)
    expected = [(0, 0, 1)] + [(n + 1, width, 1) for n in range(epochs * rows)]
    assert sorted((value["n"], len(value["padding"]), value["_diff"]) for value in values) == expected
