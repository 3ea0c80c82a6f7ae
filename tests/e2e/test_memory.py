"""Whatever clients do, the process stays within --memory-limit, and other work goes on."""

import contextlib

import pytest

from product import eventually
from readers import Simple, denied, new_user
from refusal import refused
from resident import MIB, anonymous_bytes, watched
from wire import Wire

LIMIT = 256 * MIB
NOTES = "CREATE TABLE notes (n INT);"


@pytest.fixture
def limited(serve):
    """`limited(script)` starts a server, which must have kept to the limit and take a write at the end."""
    with contextlib.ExitStack() as stack:
        started = []

        def start(script="", *flags):
            server = serve(NOTES, "--memory-limit", str(LIMIT), "--workers", "2", *flags)
            started.append((server, stack.enter_context(watched(server.process.pid))))
            if script:
                server.sql(script)
            return server

        yield start
        for server, peak in started:
            assert peak.bytes <= LIMIT, f"{peak.bytes // MIB} MiB"
            eventually(lambda server=server: server.http("POST", "/v1/sql", "INSERT INTO notes VALUES (1)").status, 200)


def wide(rows, width=1000):
    return f"SELECT i AS id, repeat('x', {width}) || i::text AS s FROM generate_series(1, {rows}) AS g(i)"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT generate_series(1, 1000000000)",
        "SELECT * FROM generate_series(1, 1000000000)",
        "SELECT range(0, 9000000 + i) FROM generate_series(1, 12) AS g(i)",
        "SELECT array_resize(ARRAY[i], 9000000, 0) FROM generate_series(1, 12) AS g(i)",
        "SELECT repeat('x', 900000000)",
        f"SELECT * FROM ({wide(1_000_000)}) w ORDER BY id DESC",
        f"SELECT COUNT(*) FROM (SELECT DISTINCT s FROM ({wide(1_000_000)}) w) d",
        f"SELECT COUNT(*) FROM ({wide(1_000_000)}) a JOIN ({wide(1_000_000)}) b USING (s)",
        f"SELECT MAX(p) FROM (SELECT LAG(s) OVER () AS p FROM ({wide(1_000_000)}) w) l",
    ],
    ids=["series", "series_in_from", "range", "array_resize", "repeat", "sort", "distinct", "join", "window"],
)
def test_a_query_that_needs_too_much_fails_alone(limited, query):
    ana = Simple(limited(new_user("ana")), "ana")
    with denied(sqlstate="5"):
        ana(query)
    assert ana("SELECT 1") == [("1",)]


def test_a_result_may_be_larger_than_the_limit(limited):
    db, count = limited().connect(), 0
    for count, (id, text) in enumerate(db.cursor().stream(wide(150_000, 2000)), 1):
        assert (id, len(text)) == (count, 2000 + len(str(count)))
    assert count == 150_000


def test_a_view_whose_join_explodes_is_added_up_as_it_goes(limited):
    server = limited("CREATE TABLE t AS SELECT i AS id, 0 AS k FROM generate_series(1, 4000) AS g(i)")
    server.sql("CREATE MATERIALIZED VIEW v AS SELECT SUM(a.id - b.id), COUNT(*) FROM t a JOIN t b USING (k)")
    assert server.sql("SELECT * FROM v") == [(0, 4000**2)]


def test_a_view_whose_rows_explode_fails_alone(limited):
    server = limited(f"CREATE TABLE t AS SELECT id, s, 0 AS k FROM ({wide(4000)}) w")
    server.sql("CREATE TABLE u (id INT, k INT)")
    server.sql("CREATE MATERIALIZED VIEW v AS SELECT t.s, u.id FROM t JOIN u USING (k)")
    server.sql("INSERT INTO u SELECT i, 0 FROM generate_series(1, 4000) AS g(i)")
    with refused("", "memory"):
        server.sql("SELECT COUNT(*) FROM v")


def test_a_band_join_keeps_none_of_the_pairs_that_it_tests(limited):
    server = limited(
        "CREATE TABLE points AS SELECT i AS x FROM generate_series(1, 10000) AS g(i);"
        "CREATE TABLE bands AS SELECT 10 * i - 9 AS low, 10 * i AS high FROM generate_series(1, 1000) AS g(i)"
    )
    before = anonymous_bytes(server.process.pid)
    with watched(server.process.pid) as peak:
        server.sql("CREATE MATERIALIZED VIEW v AS SELECT x, low FROM points JOIN bands ON x BETWEEN low AND high")
    assert server.sql("SELECT COUNT(*), MAX(x - low) FROM v") == [(10_000, 9)]
    assert peak.bytes - before < 64 * MIB


def test_idle_connections_take_little(limited):
    server = limited(f"CREATE TABLE t AS {wide(6000)}", "--max-connections", "300")
    clients = [server.connect() for _ in range(200)]
    for db in clients:
        assert db.execute("SELECT COUNT(*), MAX(length(s)) FROM t WHERE id > 1").fetchall() == [(5999, 1004)]
    server.sql("INSERT INTO notes VALUES (1)")


def test_many_subscribers_to_a_large_view(limited):
    rows = 38_000
    server = limited(f"CREATE TABLE t AS {wide(rows)}; CREATE MATERIALIZED VIEW v AS SELECT * FROM t")
    clients = [server.connect() for _ in range(22)]
    for db in clients:
        db.execute("DECLARE changes CURSOR FOR SUBSCRIBE v")
        assert len(db.execute("FETCH 1 changes").fetchall()) == 1
    server.sql("DELETE FROM t WHERE id = 1")
    diffs = []
    while -1 not in diffs:
        diffs += [diff for _, diff, _, _ in clients[0].execute("FETCH 20000 changes")]
    assert diffs == [1] * (rows - 1) + [-1]


def test_a_stuck_subscriber_holds_up_no_write(limited):
    server = limited("CREATE TABLE kept (id INT PRIMARY KEY, s TEXT)")
    stuck = Wire(server)
    stuck.query("SUBSCRIBE kept")
    for turn in range(40):
        server.sql(f"DELETE FROM kept; INSERT INTO kept SELECT id + {turn} * 1000, s FROM ({wide(1000, 5000)}) w")
    assert server.sql("SELECT MIN(id), COUNT(*) FROM kept") == [(39_001, 1000)]


def test_a_long_list_of_values_is_refused_before_it_is_parsed(limited):
    server = limited("CREATE TABLE t (a INT, b INT, c TEXT)")
    with refused("53200", "the statement needs", "--memory-limit"):
        server.sql("INSERT INTO t VALUES " + ", ".join(f"({i}, 7, 'x')" for i in range(900_000)))
    server.sql("INSERT INTO t VALUES " + ", ".join(f"({i}, 7, 'x')" for i in range(60_000)))
    server.sql(f"INSERT INTO t VALUES (0, 7, '{'x, ' * 4_000_000}')")
    assert server.sql("SELECT COUNT(*) FROM t") == [(60_001,)]


@pytest.mark.parametrize(
    "view",
    [
        "SELECT s, COUNT(*) FROM t GROUP BY s",
        "SELECT COUNT(DISTINCT s) FROM t",
        "SELECT COUNT(*) FROM t a JOIN t b USING (s)",
        "SELECT COUNT(b.id) FROM t a LEFT JOIN t b USING (s)",
        "SELECT s FROM t",
    ],
    ids=["groups", "distinct", "join", "outer_join", "rows"],
)
def test_deleted_state_is_given_back(serve, view):
    server = serve(
        f"CREATE TABLE t (id INT PRIMARY KEY, s TEXT); CREATE MATERIALIZED VIEW v AS {view}", "--workers", "1"
    )
    held = """SELECT SUM(memory_bytes) FROM (SELECT memory_bytes FROM information_schema.materialized_views
    UNION ALL SELECT memory_bytes FROM information_schema.indexes) AS holders"""
    server.sql(f"INSERT INTO t {wide(150_000, 100)}")
    full = eventually(lambda: server.sql(held)[0][0] > 10 * MIB and server.sql(held)[0][0])
    server.sql("DELETE FROM t")
    eventually(lambda: server.sql(held)[0][0] < full / 4)


def test_five_sources_with_a_backlog_read_all_of_it(limited, broker):
    """Together they have more to read than the limit."""
    messages, topic = 60_000, broker.create_topic(partitions=4)
    broker.produce(topic, (f'{{"n":{n},"note":"{"x" * 1000}"}}' for n in range(messages)))
    server = limited()
    for name in "abcde":
        server.sql(f"""
            CREATE TABLE {name} (n BIGINT) WITH ({broker.options(topic)}, retain = false);
            CREATE MATERIALIZED VIEW sum_{name} AS SELECT SUM(n) FROM {name}
        """)
    for name in "abcde":
        assert server.sql(f"SET freshness = 'source'; SELECT * FROM sum_{name}") == [(sum(range(messages)),)]
