"""A subscription's first rows and its changes fit together, whatever its session and the writers are doing."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from metrics import metrics
from product import eventually
from readers import denied
from refusal import refused
from subscribers import BOTH_PROTOCOLS, OverHttp, OverSql, write

SCRIPT = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0);"
# Only the second needs a dataflow, and only the first takes its first rows from a one-off query.
BOTH_SHAPES = pytest.mark.parametrize("select", ["SELECT", "SELECT DISTINCT"], ids=["filter", "dataflow"])


def fetch(db):
    return sorted(row[1:] for row in db.execute("FETCH ALL changes"))


@pytest.mark.parametrize("flags", [(), ("--data-dir", "data")], ids=["memory", "folder"])
def test_subscribers_that_join_amid_writes_miss_none_and_get_none_twice(serve, flags):
    server = serve(SCRIPT + "CREATE MATERIALIZED VIEW v AS SELECT id, MAX(n) AS n FROM t GROUP BY id", *flags)
    done = threading.Event()
    epochs = {}

    def count_up():
        while not done.is_set():
            n = len(epochs) + 1
            epochs[n] = write(server, f"UPDATE t SET n = {n} WHERE id = 1")

    seen = []
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(count_up)
        try:
            eventually(lambda: epochs)
            for number in range(60):
                select = ["SELECT", "SELECT", "SELECT DISTINCT"][number % 3]
                # Some of the queries are new, and the others have had a subscriber before.
                query = f"{select} n FROM {'tv'[number % 2]} WHERE id = 1 AND n > -{number // 18}"
                subscriber = [OverHttp, OverSql][number // 6 % 2](server, query)
                if not subscriber.rows:
                    subscriber.next_event()
                ((first,),) = subscriber.rows.elements()
                start = subscriber.epoch
                for n in (first + 1, first + 2):
                    assert subscriber.next_event().changes == [(-1, n - 1), (1, n)], query
                seen.append((first, start, subscriber.epoch))
                subscriber.close()
        finally:
            done.set()
    writing.result()
    for first, start, end in seen:
        assert epochs[first] <= start < epochs[first + 1] and end == epochs[first + 2]


@BOTH_SHAPES
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_in_a_transaction_it_starts_from_the_latest_committed_rows(serve, select, isolation):
    server = serve(SCRIPT)
    db = server.connect()
    db.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT * FROM t")
    db.execute("INSERT INTO t VALUES (3, 0)")
    server.sql("UPDATE t SET n = 1 WHERE id = 1")
    db.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE ({select} id, n FROM t)")
    assert fetch(db) == [(1, 1, 1), (1, 2, 0)]
    server.sql("UPDATE t SET n = 2 WHERE id = 1")
    assert fetch(db) == [(-1, 1, 1), (1, 1, 2)]


@BOTH_SHAPES
def test_sessions_in_other_zones_and_schemas_get_their_own_rows(serve, select):
    server = serve("""
        CREATE TABLE t (at TIMESTAMPTZ); INSERT INTO t VALUES ('2025-03-01 20:00Z');
        CREATE SCHEMA other; CREATE TABLE other.t (at TIMESTAMPTZ); INSERT INTO other.t VALUES ('2025-03-09 20:00Z');
    """)
    days = {"SET TIME ZONE 'UTC'": 1, "SET TIME ZONE 'Asia/Tokyo'": 2, "USE other": 9}
    sessions = {setting: server.connect() for setting in days}
    for setting, db in sessions.items():
        db.execute(setting)
        db.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE ({select} EXTRACT(DAY FROM at)::int AS day FROM t)")
        assert fetch(db) == [(1, days[setting])]
    server.sql("DELETE FROM t; DELETE FROM other.t")
    for setting, db in sessions.items():
        assert fetch(db) == [(-1, days[setting])]


@BOTH_SHAPES
def test_each_session_follows_its_own_temporary_table(serve, select):
    server = serve(SCRIPT)
    sessions = {n: server.connect() for n in (1, 2)}
    for n, db in sessions.items():
        db.execute(f"CREATE TEMPORARY TABLE mine (n INT); INSERT INTO mine VALUES ({n})")
        db.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE ({select} n FROM mine)")
        assert fetch(db) == [(1, n)]
    for n, db in sessions.items():
        db.execute("DELETE FROM mine")
        assert fetch(db) == [(-1, n)]
        db.close()
    eventually(lambda: metrics(server)["subscription_dataflows"], 0)


@BOTH_SHAPES
def test_a_table_that_is_not_committed_is_refused(serve, select):
    db = serve().connect()
    db.execute("BEGIN; CREATE TABLE fresh (n INT)")
    with refused("42P01", "fresh"):
        db.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE ({select} n FROM fresh)")


@BOTH_SHAPES
def test_a_stale_view_that_may_answer_queries_gives_no_first_rows(serve, select):
    server = serve(f"""{SCRIPT}
        CREATE MATERIALIZED VIEW stale REFRESH MANUAL PROPERTIES ('query_rewrite_consistency' = 'loose')
        AS SELECT id, n FROM t WHERE n >= 0""")
    server.sql("UPDATE t SET n = 1")
    subscriber = OverHttp(server, f"{select} id, n FROM t WHERE n >= 0")
    assert subscriber.rows == Counter([(1, 1), (2, 1)])


@BOTH_SHAPES
def test_a_replaced_function_is_not_mixed_with_the_old_one(serve, select):
    function = "CREATE OR REPLACE FUNCTION score(n INT) RETURNS INT RETURN n + {}"
    server = serve(SCRIPT + function.format(10))
    query = f"{select} score(n) AS score FROM t WHERE id = 1"
    old = OverHttp(server, query)
    old.close()
    server.sql(function.format(20))
    resumed = OverHttp(server, query, after=old.epoch, rows=old.rows)
    server.sql("UPDATE t SET n = 1")
    assert (resumed.next_event().kind, list(resumed.rows)) == ("reset", [(20,)])
    resumed.expect([(21,)])


@BOTH_PROTOCOLS
def test_a_source_that_keeps_no_rows_is_followed_only_from_now(serve, tmp_path, follow):
    file = tmp_path / "a.csv"
    file.write_text("n\n1\n")
    server = serve("""
        CREATE TABLE unkept (n INT) WITH (connector = 'file', path = 'a.csv', retain = false);
        CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM unkept;
    """)
    eventually(lambda: server.sql("SELECT n FROM total"), [(1,)])
    for query in ("SELECT n FROM unkept", "SELECT SUM(n) AS n FROM unkept"):
        with denied("unkept", sqlstate=""):
            follow(server, query).next_event()
    subscriber = follow(server, "SELECT n FROM unkept WHERE n > 2", snapshot=False)
    with file.open("a") as lines:
        lines.write("2\n3\n")
    subscriber.expect([(3,)])


def test_a_server_decodes_an_unused_column_again_for_a_subscriber(serve, tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("id,note\n1,one\n")
    server = serve("""
        CREATE TABLE events (id INT, note TEXT) WITH (connector = 'file', path = 'events.csv', retain = false);
        CREATE MATERIALIZED VIEW total AS SELECT SUM(id) AS ids FROM events;""")

    def append(line, total):
        with path.open("a") as file:
            file.write(line)
        eventually(lambda: server.sql("SELECT ids FROM total"), [(total,)])

    append("2,two\n", 3)
    append("3,three\n", 6)
    subscriber = OverHttp(server, "SELECT note FROM events WHERE id > 0", snapshot=False)
    append("4,four\n", 10)
    subscriber.expect([("four",)])
