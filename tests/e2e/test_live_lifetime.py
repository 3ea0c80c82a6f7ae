"""What a subscription to a query lives through, what ends it, and what is refused at its start."""

import pyarrow as pa
import pyarrow.parquet
import pytest

from metrics import metrics
from product import eventually
from readers import denied
from refusal import assert_refused, refused
from subscribers import BOTH_PROTOCOLS, OverHttp, OverSql, changes_path, write

SCRIPT = """
    CREATE TABLE t (id INT PRIMARY KEY, remark TEXT, team TEXT, n INT);
    INSERT INTO t VALUES (1, '', 'a', 1), (2, '', 'b', 2);
    CREATE MATERIALIZED VIEW teams AS SELECT team, SUM(n) AS n FROM t GROUP BY team;
    CREATE VIEW plain AS SELECT team, n FROM t;
"""
# The two give the same rows while each team has one, but only the second needs a dataflow.
BOTH_SHAPES = pytest.mark.parametrize(
    "shape",
    ["SELECT team, n FROM {} WHERE n > 0", "SELECT team, MAX(n) AS n FROM {} WHERE n > 0 GROUP BY team"],
    ids=["filter", "dataflow"],
)
FIRST = [("a", 1), ("b", 2)]


@pytest.fixture
def server(serve):
    return serve(SCRIPT)


def followers(server, query, rows=FIRST):
    both = [OverHttp(server, query), OverSql(server, query)]
    expect(both, rows)
    return both


def expect(subscribers, rows, epoch=None):
    for subscriber in subscribers:
        subscriber.expect(rows, epoch)


def assert_ended(subscribers, *words, sqlstate=""):
    for subscriber in subscribers:
        with denied(*words, sqlstate=sqlstate):
            subscriber.next_event()


@BOTH_SHAPES
@pytest.mark.parametrize("relation", ["t", "teams"])
def test_it_follows_a_truncation_and_a_replaced_table(server, shape, relation):
    both = followers(server, shape.format(relation))
    expect(both, [], write(server, "TRUNCATE t"))
    expect(both, [("c", 3)], write(server, "INSERT INTO t VALUES (3, '', 'c', 3)"))
    server.sql("CREATE OR REPLACE TABLE t AS SELECT 4::int AS id, '' AS remark, 'd' AS team, 4::int AS n")
    expect(both, [("d", 4)])


@BOTH_SHAPES
def test_it_gets_the_difference_when_a_view_is_replaced_and_none_when_it_is_rebuilt(server, shape):
    both = followers(server, shape.format("teams"))
    server.sql("ALTER MATERIALIZED VIEW teams REBUILD")
    server.sql("CREATE OR REPLACE MATERIALIZED VIEW teams AS SELECT team, SUM(n * n) AS n FROM t GROUP BY team")
    assert [subscriber.next_event().changes for subscriber in both] == [[(-1, "b", 2), (1, "b", 4)]] * 2
    expect(both, [("a", 9), ("b", 4)], write(server, "UPDATE t SET n = 3 WHERE id = 1"))


@BOTH_SHAPES
def test_a_held_views_changes_come_at_its_refresh(server, shape):
    server.sql("CREATE MATERIALIZED VIEW held REFRESH MANUAL AS SELECT team, n FROM t")
    both = followers(server, shape.format("held"))
    server.sql("UPDATE t SET n = 5 WHERE id = 1")
    server.sql("UPDATE t SET n = 6 WHERE id = 1")
    server.sql("REFRESH MATERIALIZED VIEW held")
    expect(both, [("a", 6), ("b", 2)])


@BOTH_SHAPES
@pytest.mark.parametrize(
    "relation, statement, words",
    [
        ("t", "DROP TABLE t CASCADE", ['"t"', "dropped"]),
        ("teams", "DROP MATERIALIZED VIEW teams", ["teams", "dropped"]),
        ("plain", "DROP VIEW plain", ["plain", "dropped"]),
        ("plain", "CREATE OR REPLACE VIEW plain AS SELECT team, -n AS n FROM t", ["plain", "subscribe again"]),
        ("t", "ALTER TABLE t ALTER COLUMN n TYPE BIGINT", ["subscribe again"]),
        ("t", "ALTER TABLE t DROP COLUMN n CASCADE", ["subscribe again"]),
    ],
)
def test_it_ends_when_what_it_reads_goes_or_means_something_else(server, shape, relation, statement, words):
    both = followers(server, shape.format(relation))
    epoch = write(server, "DELETE FROM t WHERE id = 1")
    server.sql(statement)
    expect(both, [("b", 2)], epoch)
    assert_ended(both, *words)
    eventually(lambda: metrics(server)["subscription_dataflows"], 0)


@BOTH_SHAPES
def test_it_goes_on_through_changes_that_leave_its_columns_alone(server, shape):
    both = followers(server, shape.format("t"))
    changes = [
        "ALTER TABLE t ADD COLUMN extra INT DEFAULT 7",
        "ALTER TABLE t ALTER COLUMN extra TYPE BIGINT",
        "ALTER TABLE t RENAME COLUMN remark TO note",
        "ALTER TABLE t DROP COLUMN extra",
        "CREATE INDEX ON t (team)",
        "DROP MATERIALIZED VIEW teams",
        "BEGIN; ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t; COMMIT",
    ]
    for n, change in enumerate(changes, 10):
        print(change)
        server.sql(change)
        expect(both, [("a", n), ("b", 2)], write(server, f"UPDATE t SET n = {n} WHERE id = 1"))


@BOTH_SHAPES
def test_it_ends_when_a_drop_moves_its_columns(server, shape):
    both = followers(server, shape.format("t"))
    server.sql("ALTER TABLE t DROP COLUMN remark")
    assert_ended(both, "columns", "subscribe again", sqlstate="55000")
    both = followers(server, shape.format("t"))
    expect(both, [("a", 5), ("b", 2)], write(server, "UPDATE t SET n = 5 WHERE id = 1"))


@BOTH_SHAPES
def test_a_query_on_a_name_that_has_passed_to_another_table_reads_that_one(server, shape):
    old = followers(server, shape.format("t"))
    server.sql("ALTER TABLE t RENAME TO u; CREATE TABLE t (team TEXT, n INT); INSERT INTO t VALUES ('z', 9)")
    followers(server, shape.format("t"), [("z", 9)])
    assert_ended(old, "no longer names", sqlstate="55000")


@BOTH_SHAPES
def test_it_ends_when_its_view_is_swapped_for_another(server, shape):
    server.sql("CREATE MATERIALIZED VIEW doubled AS SELECT team, 2 * SUM(n) AS n FROM t GROUP BY team")
    both = followers(server, shape.format("teams"))
    server.sql("ALTER MATERIALIZED VIEW teams SWAP WITH doubled")
    assert_ended(both, "teams", "no longer names", sqlstate="55000")


def test_a_name_is_not_resumed_across_a_swap(server):
    server.sql("CREATE MATERIALIZED VIEW doubled AS SELECT team, 2 * SUM(n) AS n FROM t GROUP BY team")
    twice = [("a", 2), ("b", 4)]
    stays = OverHttp(server, "", path="/v1/views/doubled/changes")
    stays.expect(twice)
    rows, after = [], None
    for expected in (FIRST, twice, FIRST):
        resumed = OverHttp(server, "", path="/v1/views/teams/changes?resume=true", after=after, rows=rows)
        resumed.expect(expected)
        rows, after = expected, resumed.epoch
        server.sql("ALTER MATERIALIZED VIEW teams SWAP WITH doubled")
    stays.expect([("a", 2)], write(server, "DELETE FROM t WHERE id = 2"))


@BOTH_SHAPES
def test_it_does_not_keep_a_view_from_losing_a_column(server, shape):
    both = followers(server, shape.format("teams"))
    server.sql("CREATE OR REPLACE MATERIALIZED VIEW teams AS SELECT team FROM t")
    assert_ended(both, "columns", sqlstate="55000")


@BOTH_SHAPES
def test_it_waits_out_a_failing_view_and_then_gets_the_net_change(server, shape):
    server.sql("CREATE MATERIALIZED VIEW shares AS SELECT team, DIV(12, n) AS n FROM t")
    query = shape.format("shares")
    both = followers(server, query, [("a", 12), ("b", 6)])
    start = both[0].epoch
    server.sql("UPDATE t SET n = 0 WHERE id = 1")
    server.sql("UPDATE t SET n = 4 WHERE id = 2")
    for follow in (OverHttp, OverSql):
        with denied("division by zero", sqlstate="22012"):
            follow(server, query).next_event()
    epoch = write(server, "UPDATE t SET n = 3 WHERE id = 1")
    both += [follow(server, query, after=start, rows=[("a", 12), ("b", 6)]) for follow in (OverHttp, OverSql)]
    expect(both, [("a", 4), ("b", 3)], epoch)


@pytest.mark.parametrize(
    "query", ["SELECT DIV(12, n) AS share FROM t", "SELECT DIV(12, MIN(n)) AS share FROM t GROUP BY team"]
)
def test_a_row_on_which_the_query_fails_ends_it_and_no_other(server, query):
    failing = followers(server, query, [(12,), (6,)])
    others = followers(server, "SELECT n FROM t", [(1,), (2,)])
    expect(others, [(0,), (2,)], write(server, "UPDATE t SET n = 0 WHERE id = 1"))
    assert_ended(failing, "division by zero", sqlstate="22012")
    for follow in (OverHttp, OverSql):
        with denied("division by zero", sqlstate="22012"):
            follow(server, query).next_event()
    server.sql("UPDATE t SET n = 3 WHERE id = 1")
    followers(server, query, [(4,), (6,)])


@BOTH_PROTOCOLS
def test_what_cannot_be_followed(server, follow):
    for query, sqlstate, words in [
        ("SELECT random() AS r FROM t", "0A000", ["random"]),
        ("SELECT now() AS at FROM t", "0A000", ["now()"]),
        ("SELECT table_name FROM information_schema.tables", "0A000", ["information_schema"]),
        ("SELECT * FROM nothing", "42P01", ["nothing"]),
        ("SELECT teem FROM t", "42703", ["team"]),
        ("SELECT n AS _diff FROM t", "42", ["_diff"]),
        ("DELETE FROM t", "", ["query"]),
        ("WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone", "", ["query"]),
        ("SELECT 1; DELETE FROM t", "42", []),
    ]:
        print(query)
        with denied(*words, sqlstate=sqlstate):
            follow(server, query).next_event()
    assert server.sql("SELECT COUNT(*) FROM t") == [(2,)]


def test_a_query_that_no_view_can_hold_is_refused_with_a_remedy(server):
    for query in (
        "SELECT random() AS r FROM t",
        "SELECT now() AS at FROM t",
        "SELECT * FROM information_schema.tables",
    ):
        reply = server.http("GET", changes_path(query))
        assert_refused(reply, 400, "0A000")
        assert reply.json()["error"]["hint"], reply.text


@BOTH_PROTOCOLS
def test_an_external_table_is_refused_with_the_remedy(server, tmp_path, follow):
    pa.parquet.write_table(pa.table({"n": [1]}), tmp_path / "a.parquet")
    server.sql("CREATE EXTERNAL TABLE lake OPTIONS (format = 'PARQUET', uris = ['a.parquet'])")
    with denied("lake", "materialized view", sqlstate="42809"):
        follow(server, "SELECT * FROM lake JOIN t USING (n)").next_event()
    server.sql("CREATE MATERIALIZED VIEW kept AS SELECT * FROM lake")
    follow(server, "SELECT team FROM kept JOIN t USING (n)").expect([("a",)])


def test_a_bad_request_is_a_400(server):
    for path, words in [
        ("/v1/changes", ["sql"]),
        (changes_path("SELECT 1", since=1), ["since", "as_of"]),
        (changes_path("SELECT 1", snapshot="perhaps"), ["snapshot"]),
        (changes_path("SELECT 1", as_of="-1"), ["as_of"]),
        (changes_path("SELECT 1", as_of=1, snapshot="true"), ["as_of", "snapshot"]),
        (changes_path("SELECT $1", parameters="{}"), ["parameters"]),
        (changes_path("SELECT $1"), ["parameters"]),
        (changes_path("SELECT 1", parameters="[1]"), ["parameters"]),
        (changes_path("SELECT * FROM t WHERE id = $1", parameters='["one"]'), ["$1", "one"]),
        ("/v1/views/t/changes?team=a", ["team", "snapshot"]),
    ]:
        print(path)
        assert_refused(server.http("GET", path), 400, "", *words)


def test_bad_clauses(server, db):
    assert_refused(server.http("GET", changes_path("SELECT 1"), None, {"Last-Event-ID": "x"}), 400, "", "Last-Event-ID")
    for clauses in ("WITH (SNAPSHOTS = false)", "AS OF 'x'", "AS OF -1", "AS OF 1 WITH (SNAPSHOT = true)"):
        with refused(""):
            db.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE t {clauses}")
    with refused("", "AS OF"):
        next(db.cursor().stream("SUBSCRIBE t AS OF %s", [None]))


def test_too_many_subscriptions(serve):
    server = serve(SCRIPT, "--max-subscriptions", "4")
    query = "SELECT team, n FROM t"
    held = followers(server, query) + followers(server, query)
    assert_refused(server.http("GET", changes_path(query)), 503, "53300", "--max-subscriptions")
    assert_refused(server.http("GET", "/v1/views/t/changes"), 503, "53300", "--max-subscriptions")
    with denied("--max-subscriptions", sqlstate="53300"):
        OverSql(server, query).next_event()
    held.pop().db.execute("CLOSE changes")
    held.append(OverHttp(server, query))
    expect(held, [("b", 2)], write(server, "DELETE FROM t WHERE id = 1"))


def test_too_many_dataflows(serve):
    server = serve(SCRIPT, "--max-subscriptions", "20")
    total = "SELECT SUM(n) + {} AS n FROM t"
    first, second = (OverSql(server, total.format(n)) for n in (1, 2))
    remedies = ("filter on a materialized view", "--max-subscriptions")
    assert_refused(server.http("GET", changes_path(total.format(3))), 503, "53300", *remedies)
    with denied(*remedies, sqlstate="53300"):
        OverSql(server, total.format(3)).next_event()
    followers(server, total.format(2), [(5,)])
    followers(server, "SELECT * FROM teams")
    first.db.execute("CLOSE changes")
    followers(server, total.format(3), [(6,)])
    second.expect([(5,)])


def test_an_http_subscription_takes_none_of_the_connections(serve):
    server = serve(SCRIPT, "--max-connections", "3")
    subscribers = [OverHttp(server, "SELECT team, n FROM t") for _ in range(12)]
    expect(subscribers, [("b", 2)], write(server, "DELETE FROM t WHERE id = 1"))


def test_a_resumption_does_not_meet_a_row_again_that_has_been_mended(server):
    query = "SELECT team, DIV(12, n) FROM t"
    first = OverHttp(server, query)
    server.sql("UPDATE t SET n = 0 WHERE id = 1")
    assert_ended([first], "zero", sqlstate="22012")
    server.sql("UPDATE t SET n = 4 WHERE id = 1")
    second = OverHttp(server, query, after=first.epoch, rows=first.rows)
    assert second.next_event().kind == "reset"
    assert sorted(second.rows) == [("a", 3), ("b", 6)]


def test_rows_that_expired_with_nobody_following_are_not_kept_by_a_resumption(serve):
    # Only one query may have a dataflow, so the second takes the place of the first.
    server = serve("CREATE TABLE seen (id INT, at TIMESTAMPTZ)", "--max-subscriptions", "2")
    query = "SELECT id FROM seen WHERE at > now() - INTERVAL '2 seconds'"
    first = OverHttp(server, query)
    first.expect([(1,)], write(server, "INSERT INTO seen VALUES (1, now())"))
    first.close()
    eventually(lambda: metrics(server)["subscriptions"], 0)
    OverHttp(server, "SELECT COUNT(*) FROM seen").close()
    eventually(lambda: metrics(server)["subscriptions"], 0)
    eventually(lambda: server.sql(query), [])
    OverHttp(server, query, after=first.epoch, rows=first.rows).expect([])
