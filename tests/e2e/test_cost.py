"""EXPLAIN as a dry run, EXPLAIN ANALYZE, maximum_bytes and the result cache."""

import pytest

from product import eventually
from refusal import assert_refused, refused
from rewriting import analyze, explain

ROWS = 2000
SCRIPT = f"""
CREATE TABLE orders (id BIGINT PRIMARY KEY, shop BIGINT, qty BIGINT, note TEXT);
CREATE TABLE others (x INT);
INSERT INTO orders SELECT n, n % 4, n % 10, repeat('x', 200) FROM generate_series(1, {ROWS}) AS g(n);
CREATE MATERIALIZED VIEW shops AS SELECT shop, COUNT(*) AS n FROM orders GROUP BY shop;
CREATE MATERIALIZED VIEW big AS SELECT shop, COUNT(*) AS n FROM orders WHERE qty > 5 GROUP BY shop;
CREATE MATERIALIZED VIEW unrelated AS SELECT COUNT(*) AS n FROM others"""
# The first has a view, and the second none.
COUNT, SUM = "SELECT COUNT(*) FROM orders WHERE shop >= 0", "SELECT SUM(qty) FROM orders"
TOTAL = sum(n % 10 for n in range(1, ROWS + 1))


@pytest.fixture
def server(serve):
    return serve(SCRIPT)


def value(db, query, parameters=None):
    return db.execute(query, parameters).fetchone()[0]


def is_cached(db, query):
    """Whether the query is answered from the cache once it has run."""
    db.execute(query)
    return analyze(db, query).one("cache") == "hit"


def test_the_defaults(db):
    assert [value(db, f"SHOW {name}") for name in ("rewrite", "cache", "maximum_bytes")] == ["on", "on", "0"]


@pytest.mark.parametrize("setting", ["rewrite = sometimes", "cache = 7", "maximum_bytes = -1", "maximum_bytes = 'x'"])
def test_a_bad_setting_is_refused(db, setting):
    with refused("22023", setting.split()[0]):
        db.execute(f"SET {setting}")


def test_explain_names_what_is_read_and_each_view_passed_over(db):
    assert len(db.execute(f"EXPLAIN {COUNT}").description) == 1
    planned = explain(db, COUNT)
    assert planned.scans == {"shops"}
    assert list(planned.skipped) == ["big"] and "qty > 5" in planned.skipped["big"]
    assert not planned.values("rows") and not planned.values("cache")
    assert set(explain(db, SUM).skipped) == {"shops", "big"}
    db.execute("SET rewrite = off")
    assert explain(db, COUNT).scans == {"orders"}
    assert explain(db, "SELECT * FROM shops, others").scans == {"shops", "others"}


def test_explain_runs_nothing(db):
    failing = "SELECT 1 / qty FROM orders"
    assert explain(db, failing).scans == {"orders"}
    with refused("22012"):
        analyze(db, failing)
    explain(db, SUM)
    assert analyze(db, SUM).one("cache") == "miss"


def test_bytes_follow_the_columns_and_rows_that_are_needed(db):
    def size(query):
        return explain(db, query).bytes

    narrow = size(SUM)
    assert narrow == (8 + 8) * ROWS
    assert size("SELECT MAX(note) FROM orders") >= 200 * ROWS
    assert 0 < size(COUNT) < narrow / 50
    assert size("SELECT qty FROM orders WHERE id = 3") < narrow / 50
    assert size("SELECT 1") == 0
    db.execute(f"INSERT INTO orders SELECT id + {ROWS}, shop, qty, note FROM orders")
    assert size(SUM) == pytest.approx(2 * narrow, rel=0.1)


@pytest.mark.parametrize("query, rows", [(SUM, 1), (COUNT, 1), ("SELECT id, note FROM orders WHERE qty = 0", 200)])
def test_analyze_tells_what_was_read(db, query, rows):
    planned, first, second = explain(db, query), analyze(db, query), analyze(db, query)
    assert first.scans == planned.scans and first.bytes == pytest.approx(planned.bytes, rel=0.25)
    assert (first.one("cache"), first.one("rows")) == ("miss", str(rows))
    assert (second.one("cache"), second.one("rows"), second.bytes) == ("hit", str(rows), 0)


def test_maximum_bytes_refuses_a_query_before_it_starts(db):
    needed = explain(db, SUM).bytes
    db.execute(f"SET maximum_bytes = {needed}")
    assert value(db, SUM) == TOTAL and is_cached(db, SUM)
    db.execute(f"SET maximum_bytes = {needed - 1}")
    for query in (SUM, f"EXPLAIN ANALYZE {SUM}", "SELECT 1 / qty FROM orders"):
        with refused("54000", "maximum_bytes"):
            db.execute(query)
    assert explain(db, SUM).bytes == needed
    db.execute("SET maximum_bytes = 0")
    assert value(db, SUM) == TOTAL


def test_maximum_bytes_counts_the_view_and_binds_one_session(server, db):
    db.execute("SET maximum_bytes = 1000")
    assert value(db, COUNT) == ROWS
    assert server.sql(SUM) == [(TOTAL,)]
    db.execute("SET rewrite = off")
    with refused("54000"):
        db.execute(COUNT)
    reply = server.http("POST", "/v1/sql", f"SET maximum_bytes = 1000; {SUM}")
    assert_refused(reply, reply.status, "54000", "maximum_bytes")


def test_the_cache_is_shared_and_outlasts_changes_to_other_tables(server, db):
    db.execute(SUM)
    server.sql("INSERT INTO others VALUES (1)")
    assert analyze(server.connect(), SUM).one("cache") == "hit"


def test_with_the_cache_off_nothing_is_read_from_it_or_added(db):
    assert is_cached(db, SUM)
    db.execute("SET cache = off")
    assert not is_cached(db, SUM) and not is_cached(db, COUNT)
    db.execute("SET cache = on")
    assert analyze(db, COUNT).one("cache") == "miss"


def test_no_change_leaves_a_stale_result(server, db):
    queries = [SUM, COUNT, "SELECT SUM(n) FROM shops"]
    changes = [
        ("INSERT INTO orders VALUES (0, 0, 5, '')", TOTAL + 5, ROWS + 1),
        ("UPDATE orders SET qty = 1", ROWS + 1, ROWS + 1),
        ("DELETE FROM orders WHERE id > 9", 10, 10),
        ("TRUNCATE orders", None, 0),
        (f"DROP TABLE orders, others CASCADE; {SCRIPT}", TOTAL, ROWS),
    ]
    for change, total, count in changes:
        assert all(is_cached(db, query) for query in queries)
        server.sql(change)
        assert [value(db, query) for query in queries] == [total, count, count or None], change


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_replaced_view_leaves_no_stale_result(db, kind):
    for bound in (3, 5):
        db.execute(f"CREATE OR REPLACE {kind} few AS SELECT id FROM orders WHERE id <= {bound}")
        assert [value(db, "SELECT MAX(id) FROM few") for _ in range(2)] == [bound, bound]


def test_a_source_leaves_no_stale_result(db, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.csv").write_text("x\n1\n")
    db.execute("CREATE TABLE lines (x INT) WITH (connector = 'file', path = 'in/*.csv')")
    query = "SELECT SUM(x) FROM lines"
    eventually(lambda: value(db, query), 1)
    assert is_cached(db, query)
    (tmp_path / "in/2.csv").write_text("x\n2\n")
    db.execute("SET freshness = 'source'")
    assert value(db, query) == 3


def test_uncommitted_writes_stay_out_of_the_cache(server, db):
    assert is_cached(db, SUM)
    with db.transaction(force_rollback=True):
        for _ in range(2):
            db.execute("UPDATE orders SET qty = qty + 1 WHERE id = 1")
            assert server.sql(SUM) == [(TOTAL,)]
            db.execute(SUM)
        assert value(db, SUM) == TOTAL + 2
        assert server.sql(SUM) == [(TOTAL,)]
    assert value(db, SUM) == TOTAL


def test_parameters_and_settings_tell_results_apart(db):
    for shop, count in [(1, ROWS // 4), (9, 0)] * 2:
        assert db.execute("SELECT COUNT(*) FROM orders WHERE shop = %s", [shop], prepare=True).fetchone() == (count,)
    db.execute("CREATE SCHEMA second; CREATE TABLE second.orders AS SELECT 1 AS qty")
    assert value(db, SUM) == TOTAL
    db.execute("USE second")
    assert value(db, SUM) == 1
    with_null = "SELECT [qty, NULL] FROM orders"
    assert is_cached(db, with_null)
    db.execute("SET array_nulls = 'error'")
    with refused("22"):
        db.execute(with_null)


def test_what_can_change_by_itself_is_never_cached(db):
    db.execute("CREATE VIEW clocked AS SELECT now() AS t, COUNT(*) AS n FROM orders")
    for column in ("now()", "current_date", "random()", "(SELECT COUNT(*) FROM information_schema.tables)"):
        assert not is_cached(db, f"SELECT {column}, SUM(qty) FROM orders"), column
    assert not is_cached(db, "SELECT * FROM clocked")


def test_the_cache_is_bounded(db):
    def sized(mebibytes, letter):
        return f"SELECT repeat('{letter}', {mebibytes} * 1048576 + qty) FROM orders WHERE id = 1"

    def outcome(query):
        return analyze(db, query).one("cache")

    assert [outcome(sized(9, "z")) for _ in range(2)] == ["miss", "miss"]
    queries = [sized(3, letter) for letter in "abcdefghijklmnopqrstuvwx"]
    assert {outcome(query) for query in queries} == {"miss"}
    assert outcome(queries[-1]) == "hit"
    assert "miss" in map(outcome, queries)


@pytest.mark.parametrize("write", ["CREATE TABLE copied AS", "INSERT INTO others"])
def test_maximum_bytes_limits_a_write(db, write):
    db.execute("SET maximum_bytes = 100")
    with refused("54000", "maximum_bytes"):
        db.execute(f"{write} SELECT qty FROM orders")
