"""A subscription to a query holds that query's rows at every epoch, whatever the query's kind."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice

import psycopg
import pytest

from metric_shop import BY_CITY, TABLES, TAKINGS
from metrics import metrics
from product import eventually
from subscribers import BOTH_PROTOCOLS, OverHttp, OverSql, changes_path, write

SCHEMA = """
    CREATE TABLE t (id INT PRIMARY KEY, k INT, n INT, tag TEXT, ts TIMESTAMP);
    CREATE TABLE u (k INT, w INT);
    CREATE VIEW big AS SELECT id, k, n FROM t WHERE n > 3;
    CREATE VIEW counts AS SELECT k, COUNT(*) AS c FROM big GROUP BY k;
    CREATE {} VIEW sums AS SELECT k, SUM(n) AS total FROM t GROUP BY k;
"""
SMALL = """
    CREATE TABLE t (id INT PRIMARY KEY, team TEXT, n INT);
    INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2);
    CREATE MATERIALIZED VIEW teams AS SELECT team, SUM(n) AS n FROM t GROUP BY team;
"""
SESSIONS = """
    WITH starts AS (
        SELECT k, ts, id, ts - LAG(ts) OVER (PARTITION BY k ORDER BY ts, id) < INTERVAL '10 seconds' AS goes_on FROM t),
    numbered AS (
        SELECT k, COUNT(*) FILTER (WHERE goes_on IS NOT TRUE) OVER (PARTITION BY k ORDER BY ts, id) AS number, id
        FROM starts)
    SELECT k, MIN(id), COUNT(*) FROM numbered GROUP BY k, number"""
# A pair is Viewmill's query and then PostgreSQL's.
KINDS = {
    "filters": [
        "SELECT id, k, n, tag FROM t",
        "SELECT id, n FROM t WHERE k = 1",
        "SELECT id, n FROM t WHERE 2 = k AND n > 2",
        "SELECT id, tag FROM t WHERE id IN (1, 2, 3, NULL)",
        "SELECT id FROM t WHERE k = 1 OR tag = 'b'",
        "SELECT id FROM t WHERE k NOT IN (1, 2)",
        "SELECT id FROM t WHERE k IS NULL",
        "SELECT id FROM t WHERE k = 1.0 OR k = 2.5",
        "SELECT id FROM t WHERE k + 1 = 2",
        "SELECT id FROM t WHERE k = 1 AND k = 2",
        "SELECT k FROM t WHERE tag = 'a'",
        "SELECT 1 AS one FROM t",
        "SELECT upper(tag) || '!' AS loud, n * 2 AS twice FROM t WHERE tag LIKE 'a%' ORDER BY id",
        "SELECT * FROM (SELECT n AS k, k AS n FROM t) AS swapped WHERE k = 1",
        "SELECT * FROM u WHERE k = 1",
        "SELECT * FROM sums WHERE k = 2",
        "SELECT k FROM sums WHERE total > 8",
    ],
    "joins": [
        "SELECT id, w FROM t JOIN u USING (k)",
        "SELECT id, w FROM t LEFT JOIN u ON t.k = u.k AND w > n WHERE tag = 'a'",
        "SELECT id, w FROM t FULL JOIN u ON t.k = u.k",
        "SELECT a.id, b.id AS other FROM t a JOIN t b ON a.n = b.n WHERE a.k = 1 AND b.k = 2",
        "SELECT id, total - n AS rest FROM t JOIN sums USING (k)",
        "SELECT id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.k = t.k)",
        "SELECT id FROM t WHERE n > (SELECT MIN(w) FROM u)",
        "SELECT k FROM t WHERE k = 1 UNION ALL SELECT n FROM t WHERE k = 2",
        "SELECT k FROM t EXCEPT SELECT k FROM u",
    ],
    "aggregates": [
        "SELECT COUNT(*) AS c, SUM(n) AS s, MAX(tag) AS m FROM t",
        "SELECT COUNT(*) AS c FROM t WHERE k = 1",
        "SELECT k, MIN(n) AS least, COUNT(DISTINCT tag) AS tags FROM t GROUP BY k HAVING COUNT(*) > 1",
        "SELECT k, tag, COUNT(*) AS c FROM t GROUP BY ROLLUP (k, tag)",
        "SELECT DISTINCT tag FROM t",
        "SELECT k, string_agg(tag, ',' ORDER BY id) AS tags FROM t GROUP BY k",
        "SELECT MAX(total) AS most FROM sums",
    ],
    "ranks": [
        "SELECT id, n FROM t ORDER BY n DESC NULLS LAST, id LIMIT 3",
        "SELECT id FROM t WHERE tag = 'a' ORDER BY n, id LIMIT 2 OFFSET 1",
        "SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, n, id",
        "SELECT * FROM (SELECT id, RANK() OVER (PARTITION BY k ORDER BY n) AS place FROM t) AS r WHERE place <= 2",
        "SELECT id, SUM(n) OVER (PARTITION BY k ORDER BY id) AS running, LAG(n) OVER (ORDER BY id) AS prior FROM t",
    ],
    "recursion": [
        """WITH RECURSIVE reach(id) AS (SELECT k FROM u UNION SELECT t.n FROM reach JOIN t USING (id))
           SELECT id FROM reach""",
    ],
    "time": [
        (
            """SELECT k, MIN(id) AS first, COUNT(*) AS c FROM SESSION(t, ts, INTERVAL '10 seconds', k)
               GROUP BY k, window_start, window_end""",
            SESSIONS,
        ),
        (
            "SELECT a.id, b.id AS prior FROM t a ASOF LEFT JOIN t b ON a.k = b.k AND a.id > b.id",
            "SELECT id, (SELECT MAX(id) FROM t b WHERE a.k = b.k AND a.id > b.id) FROM t a",
        ),
        (
            "SELECT MIN(id) AS first, COUNT(*) AS c FROM TUMBLE(t, ts, INTERVAL '20 seconds') GROUP BY window_start",
            "SELECT MIN(id), COUNT(*) FROM t GROUP BY date_bin('20 seconds', ts, '1970-01-01')",
        ),
        "SELECT id FROM t WHERE k = 1 AND ts < now() - INTERVAL '1 day'",
    ],
    "views and constants": [
        "SELECT * FROM big WHERE k = 1",
        "SELECT * FROM counts",
        "SELECT id, part FROM t, UNNEST(ARRAY[k, n]) AS parts(part)",
        "SELECT 1 AS one",
        "SELECT id, word FROM t JOIN (VALUES (1, 'one'), (2, 'two')) AS words(k, word) USING (k)",
    ],
}


def random_write(chance):
    key = chance.randrange(12)
    k = chance.choice([1, 1, 2, 2, 3, "NULL"])
    n = chance.randrange(8)
    # No two times are exactly a session's gap apart.
    row = f"({key}, {k}, {n}, '{chance.choice('ab')}', '2025-03-01 10:00:{3 * chance.randrange(20):02}')"
    replace = f"DELETE FROM t WHERE id = {key}; INSERT INTO t VALUES {row}"
    others = [
        f"DELETE FROM t WHERE id = {key}",
        f"UPDATE t SET k = {k} WHERE n = {n}",
        f"UPDATE t SET n = (n + 3) % 8 WHERE k = {k}",
        f"INSERT INTO u VALUES ({k}, {n}), ({k}, {n})",
        f"DELETE FROM u WHERE k = {k}; {replace}",
    ]
    return chance.choice([replace] * 4 + others)


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_are_postgresqls_at_every_epoch(serve, postgres, kind):
    server = serve(SCHEMA.format("MATERIALIZED"))
    postgres.execute(SCHEMA.format(""))
    pairs = [query if isinstance(query, tuple) else (query, query) for query in KINDS[kind]]
    chance = random.Random(26)
    subscribers = []
    for step in range(60):
        # The first start on empty tables, and the others join them later.
        for ours, theirs in pairs:
            for follow in {0: [OverHttp], 20: [OverSql], 30: [OverHttp]}.get(step, []):
                subscribers.append((follow(server, ours), theirs))
                subscribers[-1][0].expect(postgres.execute(theirs))
        statement = "TRUNCATE t" if step == 45 else random_write(chance)
        postgres.execute(statement)
        epoch = write(server, statement)
        for subscriber, theirs in subscribers:
            print(step, statement, theirs)
            subscriber.expect(postgres.execute(theirs), epoch)


@BOTH_PROTOCOLS
def test_rows_enter_and_leave_a_filter_on_the_clock_with_no_write(serve, follow):
    server = serve("CREATE TABLE t (id INT, ts TIMESTAMPTZ); INSERT INTO t VALUES (1, '2999-01-01')")
    recent = follow(server, "SELECT id FROM t WHERE ts > now() - INTERVAL '1 second'")
    due = follow(server, "SELECT COUNT(*) AS n FROM t WHERE ts <= now()")
    recent.expect([(1,)])
    due.expect([(0,)])
    soon = datetime.now(UTC) + timedelta(seconds=2)
    server.sql("INSERT INTO t VALUES (2, %s)", [soon])
    recent.expect([(1,), (2,)])
    due.expect([(1,)])
    assert datetime.now(UTC) >= soon
    recent.expect([(1,)])
    assert datetime.now(UTC) >= soon + timedelta(seconds=1)


@BOTH_PROTOCOLS
@pytest.mark.parametrize("materialization", ["", BY_CITY], ids=["plain", "materialized"])
def test_a_metric_view(serve, follow, materialization):
    view = f"CREATE VIEW takings WITH METRICS LANGUAGE YAML AS $$version: 1.1{TAKINGS}{materialization}$$"
    server = serve(TABLES + view)
    cities = follow(server, "SELECT city, MEASURE(total) AS total FROM takings GROUP BY city")
    cities.expect([("Oslo", 30), ("Rome", 40), (None, 80)])
    epoch = write(server, "INSERT INTO shops VALUES (9, 'Rome', 1)")
    cities.expect([("Oslo", 30), ("Rome", 120)], epoch)
    epoch = write(server, "DELETE FROM sales WHERE item = 'mug'")
    cities.expect([("Oslo", 20), ("Rome", 80)], epoch)


@BOTH_PROTOCOLS
def test_a_watermark_closes_no_row_that_is_still_in_the_result(serve, follow):
    server = serve("CREATE TABLE clicks (ts TIMESTAMP, WATERMARK FOR ts AS ts)")
    query = "SELECT date_part('minute', window_start) AS minute, COUNT(*) AS n"
    minutes = follow(server, f"{query} FROM TUMBLE(clicks, ts, INTERVAL '1 minute') GROUP BY window_start")
    clicks = Counter()
    for second in range(0, 200, 25):
        epoch = write(server, f"INSERT INTO clicks VALUES ('2025-03-01 10:{second // 60:02}:{second % 60:02}')")
        clicks[second // 60] += 1
        minutes.expect(clicks.items(), epoch)
    minutes.expect([], write(server, "TRUNCATE clicks"))


@BOTH_PROTOCOLS
@pytest.mark.parametrize(
    "query, first, second",
    [
        ("SELECT a.n, b.n FROM t a JOIN t b ON a.id + 1 = b.id", [(1, 2)], [(1, 7)]),
        ("SELECT id AS n, n, n + 1, n + 1 FROM t WHERE id = 2", [(2, 2, 3, 3)], [(2, 7, 8, 8)]),
    ],
    ids=["join", "filter"],
)
def test_no_value_is_lost_to_a_repeated_column_name(serve, follow, query, first, second):
    server = serve(SMALL)
    subscriber = follow(server, query)
    subscriber.expect(first)
    subscriber.expect(second, write(server, "UPDATE t SET n = 7 WHERE id = 2"))


@BOTH_PROTOCOLS
def test_parameters_keep_subscriptions_apart(serve, follow):
    server = serve(SMALL)
    one = "SELECT id FROM t WHERE team = $1"
    total = "SELECT COUNT(*) AS c FROM t WHERE n >= $1 AND team <> $2"
    odd = "a' OR 'b' = 'b"
    subscribers = [follow(server, one, [team]) for team in ("a", "b", odd)]
    subscribers += [follow(server, total, [least, "c"]) for least in (1, 2)]
    for subscriber, rows in zip(subscribers, [[(1,)], [(2,)], [], [(2,)], [(1,)]], strict=True):
        subscriber.expect(rows)
    server.sql("INSERT INTO t VALUES (3, 'a', 1), (4, 'b', 5), (5, %s, 0)", [odd])
    for subscriber, rows in zip(subscribers, [[(1,), (3,)], [(2,), (4,)], [(5,)], [(4,)], [(2,)]], strict=True):
        subscriber.expect(rows)


@BOTH_PROTOCOLS
def test_a_key_is_found_however_its_equal_is_spelled(server, postgres, follow):
    for kind, stored, constant in [
        ("BIGINT", "9007199254740993", "9007199254740993"),
        ("SMALLINT", "7", "7::bigint"),
        ("DECIMAL(10,2)", "1.50", "1.5"),
        ("DOUBLE PRECISION", "'-0'", "0"),
        ("DOUBLE PRECISION", "'NaN'", "'NaN'"),
        ("TEXT", "''", "''"),
        ("BOOLEAN", "false", "false"),
        ("DATE", "'2025-03-01'", "TIMESTAMP '2025-03-01 00:00'"),
        ("TIMESTAMPTZ", "'2025-03-01 12:00+02'", "'2025-03-01 10:00Z'"),
        ("INTERVAL", "'1 day'", "'24 hours'"),
        ("UUID", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'"),
    ]:
        print(kind, stored, constant)
        table = f"DROP TABLE IF EXISTS t; CREATE TABLE t (id INT, k {kind})"
        insert = f"INSERT INTO t VALUES (1, {stored}), (2, NULL)"
        query = f"SELECT id FROM t WHERE k = {constant}"
        postgres.execute(f"{table}; {insert}")
        assert postgres.execute(query).fetchall() == [(1,)]
        server.sql(table)
        follow(server, query).expect([(1,)], write(server, insert))


@BOTH_PROTOCOLS
@pytest.mark.parametrize("query", ["SELECT team, n FROM t", "SELECT team, SUM(n) AS n FROM t GROUP BY team"])
def test_without_a_snapshot_only_later_changes_come(serve, follow, query):
    server = serve(SMALL)
    subscriber = follow(server, query, snapshot=False)
    epoch = write(server, "UPDATE t SET n = 5 WHERE id = 2")
    event = subscriber.next_event()
    assert (event.epoch, event.changes) == (epoch, [(-1, "b", 2), (1, "b", 5)])


def test_copy_and_a_stream_take_a_query_and_its_clauses(serve):
    server = serve(SMALL)
    query = "SELECT team, n FROM teams WHERE n > 1"
    start = OverHttp(server, query).epoch
    epoch = write(server, "UPDATE t SET n = 5 WHERE id = 1")
    current = f"COPY (SUBSCRIBE ({query}) WITH (SNAPSHOT = true)) TO STDOUT"
    with pytest.raises(psycopg.errors.QueryCanceled), (db := server.connect()).cursor().copy(current) as copy:
        assert sorted(row[1:] for row in islice(copy.rows(), 2)) == [("1", "a", "5"), ("1", "b", "2")]
        db.cancel_safe()
        copy.read()
    for clauses in (f"AS OF {start} WITH (SNAPSHOT = false)", f"WITH (SNAPSHOT = false) AS OF {start}"):
        libpq = server.connect().pgconn
        libpq.exec_(f"COPY (SUBSCRIBE ({query}) {clauses}) TO STDOUT WITH (FORMAT csv)".encode())
        assert bytes(libpq.get_copy_data(0)[1]) == b"%d,1,a,5\n" % epoch
    for binary in (False, True):
        cursor = server.connect().cursor()
        rows = cursor.stream("SUBSCRIBE (SELECT team FROM teams WHERE n > %s) AS OF %s", [1, start], binary=binary)
        assert next(rows) == (epoch, 1, "a")
        assert [column.name for column in cursor.description] == ["_epoch", "_diff", "team"]
        rows.close()


def test_a_plain_view_is_followed_by_its_name(serve):
    server = serve(SMALL + "CREATE VIEW total AS SELECT SUM(n) AS n FROM t")
    db = server.connect()
    db.execute("DECLARE changes CURSOR FOR SUBSCRIBE total")
    assert [row[1:] for row in db.execute("FETCH ALL changes")] == [(1, 3)]
    events = OverHttp(server, "", path="/v1/views/total/changes")
    events.expect([(3,)])
    epoch = write(server, "DELETE FROM t WHERE id = 1")
    events.expect([(2,)], epoch)
    assert db.execute("FETCH ALL changes").fetchall() == [(epoch, -1, 3), (epoch, 1, 2)]


def test_an_event_keeps_every_digit_and_any_text(serve):
    server = serve("CREATE TABLE t (n DECIMAL(38,10), text TEXT)")
    subscriber = OverHttp(server, "SELECT * FROM t")
    row = (Decimal("1234567890123456789012345678.0123456789"), '\n\nevent: reset\r\ndata: "é"\\')
    server.sql("INSERT INTO t VALUES (%s, %s)", row)
    subscriber.expect([row])


@pytest.mark.parametrize("query", ["SELECT n FROM t WHERE n % 2 = 0", "SELECT DISTINCT n FROM t WHERE n % 2 = 0"])
def test_an_epoch_of_many_rows_is_one_event(serve, query):
    server = serve("CREATE TABLE t (n INT); INSERT INTO t SELECT * FROM generate_series(0, 39999)")
    subscriber = OverHttp(server, query)
    assert subscriber.rows == Counter((n,) for n in range(0, 40_000, 2))
    subscriber.expect([(n,) for n in range(20_000, 60_000, 2)], write(server, "UPDATE t SET n = n + 20000"))


def counts(server):
    found = metrics(server)
    return found["subscriptions"], found["subscription_dataflows"]


def test_a_filter_builds_no_dataflow_and_equal_queries_share_one(serve):
    server = serve(SMALL + "CREATE VIEW low AS SELECT * FROM t WHERE n < 5")
    filters = [
        "SELECT * FROM t",
        "SELECT id, n * 2 AS twice FROM t WHERE team IN ('a', 'b') AND n > 0",
        "SELECT * FROM teams WHERE team = 'a' ORDER BY n",
        "SELECT id FROM low WHERE team = 'a'",
    ]
    subscribers = [follow(server, query) for query in filters for follow in (OverHttp, OverSql)]
    assert counts(server) == (8, 0)

    total = "SELECT SUM(n) AS n FROM t WHERE n > {}"
    equal = [follow(server, total.format(0)) for follow in (OverHttp, OverHttp, OverSql, OverSql)]
    equal.append(OverHttp(server, "select  sum(n) as n\nfrom public.t where n > 0"))
    assert counts(server) == (13, 1)
    other = OverHttp(server, total.format(1))
    assert counts(server) == (14, 2)

    for subscriber in equal:
        subscriber.expect([(3,)])
    equal.pop(0).close()
    epoch = write(server, "INSERT INTO t VALUES (3, 'a', 10)")
    other.expect([(12,)], epoch)
    for subscriber in equal:
        subscriber.expect([(13,)], epoch)
    for subscriber in [*subscribers, *equal, other]:
        subscriber.close()
    eventually(lambda: metrics(server)["subscriptions"], 0)


def test_queries_that_differ_only_in_their_names_keep_them(serve):
    server = serve(SMALL)
    for query in ("SELECT SUM(n) AS {} FROM t", "SELECT n + 2 AS {} FROM t WHERE id = 1"):
        streams = {name: server.request("GET", changes_path(query.format(name))) for name in ("x", "y")}
        for name, stream in streams.items():
            assert f'[{{"{name}":3,"_diff":1}}]' in stream.readline().decode()
