"""Statements through psycopg: parameters, prepared plans, cursors, settings and cancelling."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest

from product import eventually
from refusal import refused
from shop import ENDLESS, SHOP


@pytest.fixture
def server(serve):
    return serve(SHOP)


def test_one_message_gives_each_result_and_tag(db):
    cursor = db.execute("SELECT 1; UPDATE orders SET amount = 2 WHERE shop = 'north'; SELECT revenue FROM shops")
    assert cursor.fetchall() == [(1,)]
    assert cursor.nextset() and (cursor.statusmessage, cursor.rowcount) == ("UPDATE 2", 2)
    assert cursor.nextset() and sorted(cursor) == [(4,), (45.5,)]
    assert db.execute("-- nothing").pgresult.status == psycopg.pq.ExecStatus.EMPTY_QUERY


@pytest.mark.parametrize(
    "sql, sqlstate",
    [
        ("SELEC 1", "42601"),
        ("SELECT * FROM nothing", "42P01"),
        ("SELECT nothing FROM orders", "42703"),
        ("SELECT 1 / 0", "22012"),
        ("INSERT INTO orders VALUES (1, 'a', 'b', 1)", "23505"),
        ("INSERT INTO orders (id) VALUES (9)", "23502"),
        ("DROP TABLE orders", "2BP01"),
        ("SELECT $1", "42"),
    ],
)
def test_errors_have_their_sqlstate(db, sql, sqlstate):
    with refused(sqlstate):
        db.execute(sql)
    assert db.execute("SELECT COUNT(*) FROM orders").fetchone() == (3,)


@pytest.mark.parametrize("prepare", [False, True])
def test_parameters_in_every_clause(db, prepare):
    for sql, values, rows in [
        ("SELECT revenue FROM shops WHERE shop = %s", ["south"], [(45.5,)]),
        ("SELECT revenue FROM shops WHERE shop = %s", ["north"], [(38,)]),
        ("SELECT revenue FROM shops WHERE shop = %s", [None], []),
        ("SELECT item FROM orders WHERE id = %s", ["2"], [("mug",)]),
        ("SELECT item FROM orders WHERE id = %s", [Decimal("2.5")], []),
        ("SELECT item FROM orders WHERE id = %s", [Decimal("2.0")], [("mug",)]),
        ("SELECT id FROM orders WHERE id = ANY(%s) ORDER BY 1", [[1, 3, 9]], [(1,), (3,)]),
        ("SELECT id FROM orders WHERE item = ANY(%s) ORDER BY 1", [["mug", "x"]], [(2,)]),
        ("SELECT id FROM orders WHERE id IN (%s, %s) ORDER BY 1", [2, 2], [(2,)]),
        ("SELECT id FROM orders WHERE amount BETWEEN %s AND %s", ["8.5", 30.0], [(1,)]),
        ("SELECT id FROM orders WHERE item LIKE %s", ["k%"], [(1,)]),
        ("SELECT id FROM orders ORDER BY id LIMIT %s OFFSET %s", [1, 1], [(2,)]),
        ("SELECT id FROM orders ORDER BY id LIMIT %s OFFSET %s", [2, 0], [(1,), (2,)]),
        ("SELECT shop FROM orders GROUP BY shop HAVING COUNT(*) > %s", [1], [("north",)]),
        ("SELECT amount * %s FROM orders WHERE id = 2", [Decimal("0.125")], [(1,)]),
        ("SELECT COALESCE(%s, item) FROM orders WHERE id = 2", [None], [("mug",)]),
        ("SELECT (SELECT MAX(id) FROM orders WHERE shop = %s)", ["north"], [(2,)]),
        ("SELECT %s::int + 1, upper(%s)", ["41", "'; --"], [(42, "'; --")]),
    ]:
        assert db.execute(sql, values, prepare=prepare).fetchall() == rows, (sql, values)


def test_prepared_writes_match_a_model(db):
    db.execute("TRUNCATE orders")
    model = {}
    upsert = "INSERT INTO orders VALUES (%s, %s, 'x', %s) ON CONFLICT (id) DO UPDATE SET amount = orders.amount + %s"
    for step in range(60):
        key = step * 7 % 11
        if step % 4 == 3:
            deleted = db.execute("DELETE FROM orders WHERE id = %s", [key], prepare=True).rowcount
            assert deleted == (model.pop(key, None) is not None)
        else:
            db.execute(upsert, [key, f"s{key % 3}", step, step], prepare=True)
            model[key] = model.get(key, 0) + step
        amounts = [amount for other, amount in model.items() if other % 3 == key % 3]
        found = db.execute("SELECT orders, revenue FROM shops WHERE shop = %s", [f"s{key % 3}"], prepare=True)
        assert found.fetchall() == ([(len(amounts), sum(amounts))] if amounts else [])


def test_a_prepared_query_follows_the_catalog_and_the_clock(server, db):
    def read(sql):
        return db.execute(sql, prepare=True).fetchall()

    assert sorted(read("SELECT id FROM dear")) == [(1,), (3,)]
    server.sql("CREATE OR REPLACE VIEW dear AS SELECT id, item FROM orders WHERE amount > 40")
    assert read("SELECT id FROM dear") == [(3,)]
    server.sql("DROP VIEW dear")
    with refused("42P01"):
        read("SELECT id FROM dear")
    assert read("SELECT now()") < read("SELECT now()")
    assert read("SELECT random()") != read("SELECT random()")


def test_a_pipeline_is_all_or_nothing(db):
    insert = "INSERT INTO orders (id, shop) VALUES (%s, 'east')"
    db.cursor().executemany(insert, [[n] for n in range(10, 60)])
    with refused("23505"):
        db.cursor().executemany(insert, [[60], [10], [61]])
    assert db.execute("SELECT orders FROM shops WHERE shop = 'east'").fetchone() == (50,)


def test_a_large_result_arrives_whole(db):
    rows = db.execute("SELECT a, 'row ' || a::text FROM generate_series(1, 50000) AS t(a) ORDER BY a").fetchall()
    assert rows == [(n, f"row {n}") for n in range(1, 50001)]


def test_a_cursor_keeps_its_snapshot(server, db):
    with db.transaction(), db.cursor("pages") as cursor:
        cursor.execute("SELECT id FROM orders WHERE id >= %s ORDER BY id", [1])
        assert cursor.fetchone() == (1,)
        server.sql("DELETE FROM orders")
        assert cursor.fetchmany(5) == [(2,), (3,)]
        assert cursor.fetchall() == []


def test_only_a_held_cursor_outlives_its_transaction(db):
    db.execute("BEGIN; DECLARE a CURSOR FOR SELECT 1; DECLARE b CURSOR WITH HOLD FOR SELECT 2; COMMIT")
    assert db.execute("FETCH b").fetchall() == [(2,)]
    with refused("34000"):
        db.execute("FETCH a")


def test_settings_belong_to_the_session(server, db):
    db.execute("SET application_name = 'till'; SET TIME ZONE 'UTC'; SET statement_timeout = '2min'")
    assert db.execute("SHOW application_name").fetchone() == ("till",)
    assert server.sql("SHOW statement_timeout") == [("5min",)]
    db.execute("RESET statement_timeout")
    assert db.execute("SHOW statement_timeout").fetchone() == ("5min",)
    db.execute("DISCARD ALL")
    assert db.execute("SHOW application_name").fetchone() == ("",)
    with refused("22023", "statement_timeout"):
        db.execute("SET statment_timeout = 1")
    with refused("22023", "Asia/Kyoto"):
        db.execute("SET timezone = 'Asia/Kyoto'")


def test_what_a_driver_asks_of_the_session(server):
    server.sql("CREATE SCHEMA sales")
    db = server.connect(dbname="shop", options="-c search_path=sales -c statement_timeout=7min")
    assert db.info.server_version == 150000
    assert db.execute("SELECT version()").fetchone()[0].startswith("PostgreSQL 15")
    asked = "SELECT current_schema(), current_user, current_setting('statement_timeout'), pg_backend_pid()"
    assert db.execute(asked).fetchone() == ("sales", "admin", "7min", db.info.backend_pid)


@pytest.mark.parametrize(
    "sql", [ENDLESS, f"INSERT INTO orders (id, shop) SELECT ({ENDLESS}), 'x'"], ids=["read", "write"]
)
def test_cancel(db, sql):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(db.execute, sql)
        eventually(lambda: db.cancel_safe() or running.done())
        with refused("57014"):
            running.result()
    assert db.execute("SELECT COUNT(*) FROM orders").fetchone() == (3,)


def test_a_cancel_while_idle_does_nothing(db):
    db.cancel_safe()
    assert db.execute("SELECT 1").fetchone() == (1,)


@pytest.mark.parametrize(
    "sql",
    [
        ENDLESS,
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT MAX(n) FROM r",
        "SELECT COUNT(*) FROM generate_series(1, 1000000) AS s(a), generate_series(1, 1000000) AS t(b) WHERE a + b < 0",
    ],
    ids=["scan", "recursion", "join"],
)
def test_statement_timeout(db, sql):
    db.execute("SET statement_timeout = 300")
    with refused("57014", "statement_timeout"):
        db.execute(sql)
    db.execute("SET statement_timeout = 0")
    assert db.execute("SELECT COUNT(*) FROM orders").fetchone() == (3,)


def test_a_failing_view_heals(server, db):
    db.execute("CREATE MATERIALIZED VIEW shares AS SELECT id, 90 / amount AS share FROM orders")
    db.execute("UPDATE orders SET amount = 0 WHERE id = 2")
    with refused("22012"):
        db.execute("SELECT share FROM shares WHERE id = %s", [1])
    assert server.sql("SELECT revenue FROM shops WHERE shop = 'north'") == [(30,)]
    db.execute("DELETE FROM orders WHERE id = 2")
    assert db.execute("SELECT share FROM shares WHERE id = %s", [1]).fetchall() == [(3,)]
