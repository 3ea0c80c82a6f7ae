"""PostgreSQL, Debezium and Kafka running together, with the connector's configuration that the manual gives.

KILLS is how often each of Viewmill, Connect and the broker is killed, and SEED chooses the transactions and the order.
"""

import json
import os
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import recorded
from broker import topic_name
from connect import CONNECTOR, Connect, postgres_connector
from kafka_node import java
from oracle import must
from product import PATIENCE_SECONDS, eventually, run
from recorded.replay import ACCOUNTS, DEBEZIUM, ITEMS, NOTES, POSTGRES_TYPES, TRANSFERS, differences, table
from topics import has_status

KILLS = int(os.environ.get("KILLS", "1"))
SEED = int(os.environ.get("SEED", "1"))


@pytest.fixture(scope="module")
def kafka(spare_broker):
    spare_broker.start()
    return spare_broker


@pytest.fixture(scope="module")
def worker(kafka, tmp_path_factory):
    started = Connect(tmp_path_factory.mktemp("connect"), kafka.address)
    yield started
    started.kill()


@pytest.fixture
def connect(worker, kafka):
    """The worker, with no connectors."""
    kafka.start()
    worker.start()
    yield worker
    worker.remove_all()


def read_in_java(kafka, *topics):
    """For each topic, the keys and values that Connect's JsonConverter makes of its committed messages."""
    line = java(Path(__file__).with_name("ReadTopics.java"), kafka.address, *topics)
    done = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert done.returncode == 0, done.stderr
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    return [[(key, value) for name, key, value in messages if name == topic] for topic in topics]


def running(server):
    """The server, having checked that none of its sources has stopped."""
    assert server.sql("SELECT name, error FROM information_schema.sources WHERE status = 'stopped'") == []
    return server


def comes_to_the_answer_of(postgres, server, query):
    eventually(lambda: running(server).sql(query), postgres.execute(query).fetchall())


def test_the_manual_shows_the_configuration_that_is_tested():
    assert CONNECTOR.read_text() in (Path(__file__).parents[2] / "docs/debezium.md").read_text()


def test_the_documented_configuration_gives_the_tables_of_the_database(connect, kafka, postgres, serve):
    """Debezium's defaults would not: they send no TRUNCATE, and a column's default in place of a NULL."""
    tables = {"types": POSTGRES_TYPES, "notes": NOTES, "items": ITEMS, "emptied": ITEMS}
    tables |= {"accounts": ACCOUNTS, "transfers": TRANSFERS}
    prefix, (before, after) = topic_name(), recorded.statements("postgres")
    for statement in before:
        must(postgres, statement)
    connect.add(prefix, postgres_connector(postgres, prefix))
    options = f"{DEBEZIUM}, transaction_topic = '{prefix}.transaction'"
    eventually(lambda: len(kafka.read(f"{prefix}.public.types")), 4)
    # Some of the topics do not exist yet.
    statements = [table(tables[name], kafka.options(f"{prefix}.public.{name}"), options, name=name) for name in tables]
    server = serve("".join(statements))
    for statement in after:
        must(postgres, statement)
    # The last transaction changes this table.
    comes_to_the_answer_of(postgres, server, "SELECT * FROM transfers ORDER BY id")
    for name, columns in tables.items():
        assert differences(server, postgres, columns, recorded.postgres_rows(postgres, name), name) == []


def test_a_new_snapshot_replaces_the_rows_of_a_running_table(connect, kafka, postgres, serve):
    must(postgres, f"CREATE TABLE t ({ITEMS}); INSERT INTO t SELECT n, 'a', n FROM generate_series(1, 500) n")
    prefix, query = topic_name(), "SELECT * FROM t ORDER BY id"
    settings = postgres_connector(postgres, prefix) | {"topic.creation.default.partitions": "3"}
    connect.add(f"{prefix}-1", settings)
    eventually(lambda: len(kafka.read(f"{prefix}.public.t")), 500)
    server = serve(table(ITEMS, kafka.options(f"{prefix}.public.t"), DEBEZIUM))
    comes_to_the_answer_of(postgres, server, query)

    # A connector that has lost its slot knows nothing of what happened meanwhile.
    connect.remove(f"{prefix}-1")
    must(postgres, "DELETE FROM t WHERE id % 3 = 0; UPDATE t SET n = -n WHERE id % 5 = 0")
    connect.add(f"{prefix}-2", settings | {"slot.name": settings["slot.name"] + "_2"})
    comes_to_the_answer_of(postgres, server, query)
    must(postgres, "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'b', 0)")
    comes_to_the_answer_of(postgres, server, query)


def test_a_snapshot_by_several_threads_is_one_snapshot(connect, kafka, postgres):
    must(postgres, f"CREATE TABLE t ({ITEMS}); INSERT INTO t SELECT n, 'a', n FROM generate_series(1, 900) n")
    prefix = topic_name()
    connect.add(prefix, postgres_connector(postgres, prefix) | {"snapshot.max.threads": "3"})
    eventually(lambda: len(kafka.read(f"{prefix}.public.t")), 900)
    statement = table(ITEMS, kafka.options(f"{prefix}.public.t"), DEBEZIUM)
    assert run(statement + "SELECT id FROM t ORDER BY id") == [{"id": n} for n in range(1, 901)]


def test_an_unchanged_array_that_is_sent_as_null_is_not_lost(connect, kafka, postgres, serve):
    columns, prefix = "id INT PRIMARY KEY, n INT, vector REAL[]", topic_name()
    large = "(SELECT ARRAY_AGG(random()) FROM generate_series(1, 1536))"
    for name in ("plain", "whole"):
        must(postgres, f"CREATE TABLE {name} ({columns}); INSERT INTO {name} VALUES (1, 0, {large}), (2, 0, '{{1}}')")
    must(postgres, "ALTER TABLE whole REPLICA IDENTITY FULL")
    connect.add(prefix, postgres_connector(postgres, prefix))
    server = serve(
        "".join(table(columns, kafka.options(f"{prefix}.public.{n}"), DEBEZIUM, name=n) for n in ("plain", "whole"))
    )
    sizes = "SELECT id, n, cardinality(vector) FROM {} ORDER BY id".format
    comes_to_the_answer_of(postgres, server, sizes("whole"))
    for change in ("n = 1", "vector = NULL"):
        must(postgres, f"UPDATE whole SET {change}")
        comes_to_the_answer_of(postgres, server, sizes("whole"))
    must(postgres, "UPDATE plain SET vector = NULL WHERE id = 2")
    comes_to_the_answer_of(postgres, server, sizes("plain"))
    before = postgres.execute(sizes("plain")).fetchall()
    must(postgres, "UPDATE plain SET n = 1")
    server.sql("DROP TABLE whole")
    has_status(server, "sources", "stopped", '"vector"', "REPLICA IDENTITY FULL")
    assert server.sql(sizes("plain")) == before


def test_an_unchanged_array_of_a_flattened_event_is_not_lost(connect, kafka, postgres, serve):
    columns, prefix = "id INT PRIMARY KEY, n INT, vector REAL[]", topic_name()
    large = "(SELECT ARRAY_AGG(random()) FROM generate_series(1, 1536))"
    for name in ("plain", "whole"):
        must(postgres, f"CREATE TABLE {name} ({columns}); INSERT INTO {name} VALUES (1, 0, {large})")
    must(postgres, "ALTER TABLE whole REPLICA IDENTITY FULL")
    flattened = {"transforms": "flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"}
    connect.add(prefix, postgres_connector(postgres, prefix) | flattened)
    whole = table(columns, kafka.options(f"{prefix}.public.whole"), "replica_identity = 'full'", name="whole")
    server = serve(whole + table(columns, kafka.options(f"{prefix}.public.plain"), name="plain"))
    sizes = "SELECT id, n, cardinality(vector) FROM {} ORDER BY id".format
    for change in ("n = 0", "n = 1", "vector = NULL"):
        must(postgres, f"UPDATE whole SET {change}")
        comes_to_the_answer_of(postgres, server, sizes("whole"))
    comes_to_the_answer_of(postgres, server, sizes("plain"))
    must(postgres, "UPDATE plain SET n = 1")
    server.sql("DROP TABLE whole")
    has_status(server, "sources", "stopped", '"vector"', "REPLICA IDENTITY FULL")
    assert server.sql(sizes("plain")) == [(1, 0, 1536)]


def test_connect_reads_each_type_of_a_sink(kafka):
    topic = kafka.create_topic(config={"cleanup.policy": "compact"})
    run(f"""
        CREATE TABLE t (id INT PRIMARY KEY, yes BOOLEAN, big BIGINT, twice DOUBLE, price DECIMAL(12,2), words TEXT,
            data BYTEA, day DATE, moment TIMESTAMP, prices DECIMAL(4,2)[], pair STRUCT<a INT, b TEXT>);
        INSERT INTO t VALUES (1, true, 9223372036854775807, 0.1, -12.34, 'naïve', x'00ff', '1969-12-31',
            '1970-01-01 00:00:01.000002', [1.5, NULL], STRUCT(1 AS a, 'x' AS b));
        INSERT INTO t (id) VALUES (2);
        CREATE SINK s FROM t WITH ({kafka.options(topic)}, envelope = 'upsert', json_schema = true);
    """)
    row = {"id": 1, "yes": True, "big": 2**63 - 1, "twice": 0.1, "price": "-12.34", "words": "naïve", "data": "00ff"}
    # Connect has no type for microseconds, so they stay a number, under Debezium's name for them.
    row |= {"day": "1969-12-31T00:00:00Z", "moment": 1_000_002, "prices": ["1.50", None], "pair": {"a": 1, "b": "x"}}
    (messages,) = read_in_java(kafka, topic)
    assert {key["id"]: value for key, value in messages} == {1: row, 2: dict.fromkeys(row) | {"id": 2}}


CUSTOMER_COUNT = 12
CUSTOMERS = "id INT PRIMARY KEY, region TEXT, spent DECIMAL(12,2)"
ORDERS = "id INT PRIMARY KEY, customer INT, amount DECIMAL(12,2)"
LEADERS = """
    SELECT region, place, id, amount FROM (
        SELECT c.region, o.id, o.amount, ROW_NUMBER() OVER (PARTITION BY c.region ORDER BY o.amount DESC, o.id) AS place
        FROM orders o JOIN customers c ON c.id = o.customer
    ) ranked WHERE place <= 5
"""
# Every transaction leaves this empty, and no part of one does.
UNBALANCED = """
    SELECT c.id FROM customers c LEFT JOIN orders o ON o.customer = c.id
    GROUP BY c.id, c.spent HAVING c.spent <> COALESCE(SUM(o.amount), 0)
"""


def random_change(chance, new_id):
    cents, customer = chance.randrange(1, 100_000), chance.randrange(CUSTOMER_COUNT)
    some_order = f"(SELECT MIN(id) FROM orders WHERE id >= {chance.randrange(new_id)})"
    dearest = "(SELECT id FROM orders ORDER BY amount DESC, id LIMIT 1)"
    return chance.choice(
        [
            *[f"INSERT INTO orders VALUES ({new_id}, {customer}, {cents} / 100.0)"] * 4,
            f"UPDATE orders SET amount = {cents} / 100.0 WHERE id = {some_order}",
            f"UPDATE orders SET customer = {customer} WHERE id = {some_order}",
            f"UPDATE orders SET id = {new_id} WHERE id = {some_order}",
            f"DELETE FROM orders WHERE id = {some_order}",
            f"DELETE FROM orders WHERE id = {dearest}",
            f"UPDATE customers SET region = '{chance.choice('abcd')}' WHERE id = {customer}",
        ]
    )


def transact(database, stop):
    """Runs random transactions until `stop` is set. Each brings what the customers have spent up to date."""
    chance, new_id = random.Random(SEED), 0
    while not stop.wait(0.03):
        with database.transaction(force_rollback=chance.random() < 0.1):
            for _ in range(chance.choices([1, 4, 60], [20, 10, 1])[0]):
                new_id += 1
                database.execute(random_change(chance, new_id))
            database.execute("""
                UPDATE customers SET spent = total FROM (
                    SELECT c.id, COALESCE(SUM(amount), 0) AS total
                    FROM customers c LEFT JOIN orders o ON o.customer = c.id GROUP BY c.id
                ) totals WHERE totals.id = customers.id AND spent <> total
            """)


@pytest.mark.timeout(600 + 120 * KILLS)
def test_a_join_and_a_top_n_stay_exact_through_kills(connect, kafka, postgres, connect_to_postgres, serve, tmp_path):
    must(postgres, f"CREATE TABLE customers ({CUSTOMERS}); CREATE TABLE orders ({ORDERS})")
    must(postgres, f"INSERT INTO customers SELECT n, 'a', 0 FROM generate_series(0, {CUSTOMER_COUNT - 1}) n")
    prefix = topic_name()
    customers, orders = (kafka.create_topic(f"{prefix}.public.{name}", 3) for name in ("customers", "orders"))
    together = f"{DEBEZIUM}, transaction_topic = '{kafka.create_topic(f'{prefix}.transaction')}'"
    latest, changes, torn = (f"{prefix}-{name}" for name in ("latest", "changes", "torn"))
    script = f"""
        {table(CUSTOMERS, kafka.options(customers), together, name="customers")}
        {table(ORDERS, kafka.options(orders), together, name="orders")}
        CREATE MATERIALIZED VIEW leaders AS {LEADERS};
        CREATE MATERIALIZED VIEW unbalanced AS {UNBALANCED};
        CREATE SINK latest FROM leaders
        WITH ({kafka.options(latest)}, json_schema = true, envelope = 'upsert', key = 'region, place');
        CREATE SINK changes FROM leaders WITH ({kafka.options(changes)}, json_schema = true);
        CREATE SINK torn FROM unbalanced WITH ({kafka.options(torn)}, json_schema = true);
    """
    flags = ("--data-dir", str(tmp_path / "data"))
    server = serve(script, *flags)
    connect.add(prefix, postgres_connector(postgres, prefix))
    comes_to_the_answer_of(postgres, server, "SELECT COUNT(*) FROM customers")

    def catches_up():
        newest = "SELECT COALESCE(MAX(id), 0) FROM orders"
        mark = postgres.execute(newest).fetchall()
        eventually(lambda: connect.is_running(prefix) and running(server).sql(newest) > mark)

    chance, stop = random.Random(SEED), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(transact, connect_to_postgres(), stop)
        try:
            for victim in [name for _ in range(KILLS) for name in chance.sample(["viewmill", "connect", "broker"], 3)]:
                catches_up()
                time.sleep(chance.uniform(1, 3))
                if victim == "viewmill":
                    server.kill()
                    server = serve(script, *flags)
                else:
                    process = connect if victim == "connect" else kafka
                    process.kill()
                    process.start()
            catches_up()
        finally:
            stop.set()
            work.result()

    # A last order, which takes the lead, shows when each stage has come to the end.
    must(postgres, "INSERT INTO customers VALUES (-1, 'end', 1); INSERT INTO orders VALUES (-1, -1, 1)")
    for name in ("orders", "customers"):
        comes_to_the_answer_of(postgres, server, f"SELECT * FROM {name} ORDER BY id")
    for topic in (latest, changes):
        eventually(lambda topic=topic: any(b'"end"' in (message.value or b"") for message in kafka.read(topic)))

    def fields(row):
        return row["region"], row["place"], row["id"], row["amount"]

    answer = {(region, place, number, str(amount)) for region, place, number, amount in postgres.execute(LEADERS)}
    upserts, diffs, unbalanced = read_in_java(kafka, latest, changes, torn)
    last_of_each_key = {(key["region"], key["place"]): row for key, row in upserts}
    assert {fields(row) for row in last_of_each_key.values() if row} == answer
    counts = Counter()
    for _, row in diffs:
        counts[fields(row)] += row["_diff"]
        assert counts[fields(row)] in (0, 1), f"{row} is repeated"
    assert set(+counts) == answer
    assert unbalanced == []
