"""A one-off query over many rows runs on several threads, and gives what DuckDB gives."""

import threading
from pathlib import Path

import duckdb
import psycopg
import pytest

from product import Server, eventually
from refusal import refused

ROWS = 150_000
ORDERS = f"""
    SELECT n AS id, CAST(n * 7919 % 1009 AS INT) AS shop, CASE WHEN n % 11 > 0 THEN 'kind ' || n % 7 END AS kind,
           CAST(n * 31 % 5000 / 100.0 AS DECIMAL(12, 2)) AS amount, CASE WHEN n % 5 > 0 THEN n % 97 END AS qty
    FROM generate_series(1, {ROWS}) AS numbers(n)"""
SHOPS = "SELECT CAST(n AS INT) AS shop, n % 4 AS region FROM generate_series(500, 1500) AS numbers(n)"

# Each reads {orders}, which is a table or a Parquet file.
QUERIES = [
    "SELECT COUNT(*), COUNT(qty), SUM(amount), MIN(kind), MAX(id), BIT_XOR(id), BOOL_OR(qty > 95) FROM {orders}",
    "SELECT COUNT(*), SUM(amount), MAX(kind) FROM {orders} WHERE id < 0",
    "SELECT shop, COUNT(*), SUM(qty), MIN_BY(kind, id) FROM {orders} WHERE kind IS NOT NULL GROUP BY shop",
    "SELECT kind, qty, SUM(amount) FILTER (WHERE shop < 100), COUNT(*) FROM {orders} GROUP BY kind, qty",
    "SELECT kind, ROUND(CAST(AVG(qty) AS DOUBLE) * 1000), ROUND(STDDEV(qty) * 1000) FROM {orders} GROUP BY kind",
    "SELECT kind, ROUND(CORR(qty, id) * 1e6), REGR_COUNT(qty, id), COUNTIF(shop > 5) FROM {orders} GROUP BY kind",
    "SELECT id, MAX(amount), COUNT(qty) FROM {orders} GROUP BY id",
    "SELECT kind, shop % 3 AS s, GROUPING(kind), SUM(id) FROM {orders} GROUP BY ROLLUP (kind, shop % 3)",
    "SELECT COUNT(*) FROM {orders} WHERE id < 0 GROUP BY GROUPING SETS ((), (kind))",
    "SELECT DISTINCT kind, qty FROM {orders}",
    "SELECT kind, COUNT(DISTINCT shop), MEDIAN(qty) FROM {orders} WHERE shop % 2 = 0 GROUP BY kind",
    "SELECT region, SUM(amount) FROM shops JOIN {orders} USING (shop) GROUP BY region",
    "SELECT region, COUNT(*), COUNT(id) FROM shops LEFT JOIN {orders} USING (shop) GROUP BY region",
    "SELECT region, COUNT(*), COUNT(id) FROM shops FULL JOIN {orders} USING (shop) GROUP BY region",
    "SELECT region, id FROM {orders} LEFT JOIN shops USING (shop) WHERE qty = 3",
    "SELECT COUNT(*) FROM shops WHERE shop NOT IN (SELECT shop FROM {orders})",
    "SELECT COUNT(*) FROM shops s WHERE EXISTS (SELECT 1 FROM {orders} o WHERE o.shop = s.shop AND qty = 3)",
    "SELECT COUNT(*) FROM {orders} JOIN (SELECT shop FROM shops ORDER BY region, shop LIMIT 9) s USING (shop)",
    "SELECT COUNT(*) FROM {orders} JOIN (SELECT shop, MAX(id) AS id FROM {orders} GROUP BY shop) m USING (id)",
    "SELECT id, amount FROM {orders} WHERE qty > 5 ORDER BY amount DESC, id LIMIT 7 OFFSET 3",
    """WITH RECURSIVE r(n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT id * 2 FROM r JOIN {orders} ON id = n)
       SELECT n FROM r""",
    # Going through every pair of equal keys would take hours.
    "SELECT COUNT(*) FROM {orders} WHERE id % 3 IN (SELECT id % 2 FROM {orders})",
    "SELECT COUNT(*) FROM {orders} o WHERE NOT EXISTS (SELECT 1 FROM {orders} p WHERE p.kind = o.kind)",
]


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    duck = duckdb.connect()
    duck.execute(f"CREATE TABLE orders AS {ORDERS}; CREATE TABLE shops AS {SHOPS}")
    duck.execute(f"COPY orders TO '{folder}/orders.parquet' (ROW_GROUP_SIZE 20000)")
    script = f"""
        CREATE EXTERNAL TABLE filed OPTIONS (format = 'PARQUET', uris = ['orders.parquet']);
        CREATE TABLE orders AS SELECT * FROM filed;
        CREATE TABLE shops AS {SHOPS};"""
    server = Server(folder, script, "--workers", "3")
    yield server, duck
    server.kill()


def ordered(rows):
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])


def query_threads(server):
    names = Path(f"/proc/{server.process.pid}/task").glob("*/comm")
    count = 0
    for name in names:
        try:
            count += name.read_text() == "query\n"
        except OSError:
            pass  # The thread has just ended.
    return count


@pytest.mark.parametrize("orders", ["orders", "filed"])
@pytest.mark.parametrize("query", QUERIES)
def test_the_rows_are_duckdbs(sides, query, orders):
    server, duck = sides
    expected = duck.execute(query.replace("{orders}", "orders")).fetchall()
    assert expected
    assert ordered(server.sql(query.replace("{orders}", orders))) == ordered(expected)


def test_a_tables_rows_and_groups_keep_their_stored_order(sides):
    server, _ = sides
    assert server.sql("SELECT id FROM orders WHERE qty = 3 UNION ALL SELECT 0") == [
        *((n,) for n in range(1, ROWS + 1) if n % 5 and n % 97 == 3),
        (0,),
    ]
    assert server.sql("SELECT DIV(id, 1000) FROM orders GROUP BY 1") == [(n,) for n in range(ROWS // 1000 + 1)]


@pytest.mark.parametrize("orders", ["orders", "filed"])
def test_a_failing_row_in_any_part_fails_the_query(sides, orders):
    server, _ = sides
    for bad in (1, ROWS):
        with refused("22012", "division by zero"):
            server.sql(f"SELECT SUM(1 / (id - {bad})) FROM {orders}")


def test_a_function_of_the_session_works_over_many_rows(sides):
    server, _ = sides
    assert server.sql("SELECT COUNT(*) FROM orders WHERE id + pg_backend_pid() > pg_backend_pid()") == [(ROWS,)]


def test_many_workers_fit_where_one_does(serve, tmp_path):
    duckdb.execute(f"COPY ({ORDERS}) TO '{tmp_path}/orders.parquet' (ROW_GROUP_SIZE 20000)")
    table = "CREATE EXTERNAL TABLE filed OPTIONS (format = 'PARQUET', uris = ['orders.parquet'])"
    server = serve(table, "--workers", "16", "--memory-limit", "128MiB")
    query = "SELECT COUNT(*) FROM (SELECT id / 2 AS n, SUM(amount), MAX(kind) FROM filed GROUP BY 1) AS groups"
    assert server.sql(query) == [(ROWS,)]


def test_a_cancelled_query_leaves_no_thread_at_work(sides):
    server, _ = sides
    db, errors = server.connect(), []

    def run():
        try:
            db.execute("SELECT SUM(a.id % b.id) FROM orders a JOIN orders b USING (kind)")
        except psycopg.Error as error:
            errors.append(error.sqlstate)

    running = threading.Thread(target=run)
    running.start()
    eventually(lambda: query_threads(server), 3)
    db.cancel_safe()
    running.join()
    assert errors == ["57014"]
    eventually(lambda: query_threads(server), 0)
