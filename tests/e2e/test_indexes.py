"""CREATE INDEX, the indexes that joins share, the order of joins, and band joins."""

import random
import re

import pytest

from product import eventually
from readers import Simple, new_user
from refusal import refused

ORDERS = """
CREATE TABLE orders (id INT PRIMARY KEY, shop INT, item TEXT, price DOUBLE PRECISION);
INSERT INTO orders SELECT i, i % 500, 'item ' || (i % 7)::text, i % 3 FROM generate_series(1, 20000) AS g(i);
"""
SHOPS = """
CREATE TABLE shops (shop INT PRIMARY KEY, region INT, size INT);
INSERT INTO shops SELECT i, i % 5, i % 11 FROM generate_series(0, 499) AS g(i);
"""
INDEXES = "SELECT name, relation, columns, is_automatic, used_by FROM information_schema.indexes ORDER BY 2, 3"


def read_bytes(db, query):
    db.execute("SET cache = off")
    lines = [line for (line,) in db.execute(f"EXPLAIN ANALYZE {query}")]
    return next(int(line.split()[1]) for line in lines if line.startswith("bytes: "))


def both(db, postgres, sql):
    """Runs it on each, and wants the same rows."""
    found, expected = (connection.execute(sql) for connection in (db, postgres))
    if expected.description:
        assert sorted(found.fetchall(), key=repr) == sorted(expected.fetchall(), key=repr), sql
    else:
        assert found.statusmessage == expected.statusmessage, sql


@pytest.mark.parametrize(
    "relation, columns, test",
    [
        ("orders", "shop", "shop = 7"),
        ("orders", "shop", "shop IN (7, 8, 7, NULL) AND price > 0"),
        ("orders", "item DESC, shop", "shop = 7 AND item = 'item 0'"),
        ("orders", "price, shop", "price = '-0' AND shop = 9"),
        ("plain", "shop", "shop = 7"),
        ("joined", "id", "id = 77"),
    ],
)
def test_a_look_up_by_an_index_scans_nothing(db, postgres, relation, columns, test):
    joined = "joined AS SELECT id, shop, region FROM orders JOIN shops USING (shop)"
    for connection, kind in (db, "MATERIALIZED VIEW"), (postgres, "VIEW"):
        connection.execute(f"{ORDERS} {SHOPS} CREATE {kind} {joined}; CREATE VIEW plain AS SELECT * FROM orders")
    query = f"SELECT * FROM {relation} WHERE {test}"
    db.execute("SET rewrite = off")
    scanned = read_bytes(db, query)
    indexed = f"{relation.replace('plain', 'orders')} ({columns})"
    db.execute(f"CREATE INDEX ON {indexed}")
    assert (f"index: {indexed.replace(' DESC', '')}",) in db.execute(f"EXPLAIN {query}").fetchall()
    for write in "DELETE FROM orders WHERE id % 5 = 0", "UPDATE orders SET shop = 7 WHERE id BETWEEN 70 AND 79":
        assert read_bytes(db, query) < scanned / 50
        both(db, postgres, query)
        both(db, postgres, write)
    both(db, postgres, query)


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_writes_and_transactions_find_their_rows_by_an_index(db, postgres, key):
    for statement in f"""
        {ORDERS.replace("PRIMARY KEY", key)} {SHOPS}
        CREATE INDEX by_shop ON orders (shop);
        BEGIN;
        DELETE FROM orders WHERE shop = 3 AND id > 10000;
        UPDATE orders SET shop = 3 WHERE shop = 4;
        INSERT INTO orders VALUES (0, 3, 'new', 1), (-1, NULL, 'none', 1);
        SELECT * FROM orders WHERE shop = 3;
        SELECT * FROM orders WHERE shop = 4;
        COMMIT;
        UPDATE orders SET price = size FROM shops WHERE shops.shop = orders.shop AND shops.shop < 5;
        DELETE FROM orders WHERE shop IN (1, 2);
        SELECT * FROM orders WHERE shop = NULL;
        ALTER TABLE orders ADD COLUMN note TEXT DEFAULT 'x';
        SELECT * FROM orders WHERE shop = 3;
        SELECT * FROM orders""".split(";"):
        both(db, postgres, statement)
    assert db.execute("SELECT COUNT(*) FROM orders WHERE shop = %s", [3], prepare=True).fetchall() == [(61,)]
    # A write that scanned the table would pass this.
    eventually(lambda: read_bytes(db, "SELECT * FROM orders WHERE shop = 9") < 10_000)
    db.execute("SET maximum_bytes = 10000")
    assert db.execute("DELETE FROM orders WHERE shop = 9").rowcount == 40


def test_an_index_has_a_name_and_goes_with_its_relation(serve):
    server = serve(ORDERS + "CREATE INDEX ON orders (shop); CREATE INDEX ON orders (shop ASC)", "--data-dir", "data")
    db = server.connect()
    db.execute("BEGIN; CREATE INDEX undone ON orders (item); ROLLBACK")
    db.execute("CREATE INDEX CONCURRENTLY IF NOT EXISTS orders_shop_idx ON orders USING btree (item)")
    listed = [(name, "orders", "shop", False, "") for name in ("orders_shop_idx", "orders_shop_idx1")]
    assert db.execute(INDEXES).fetchall() == listed
    server.kill()
    db = serve(None, "--data-dir", "data").connect()
    assert db.execute(INDEXES).fetchall() == listed
    assert read_bytes(db, "SELECT * FROM orders WHERE shop = 7") < 10_000
    assert db.execute("DROP INDEX orders_shop_idx1").statusmessage == "DROP INDEX"
    assert db.execute("SHOW INDEXES").fetchall() == [("orders_shop_idx",)]
    db.execute(f"BEGIN; DROP TABLE orders; {ORDERS} CREATE INDEX orders_shop_idx ON orders (item); COMMIT")
    assert db.execute(INDEXES).fetchall() == [("orders_shop_idx", "orders", "item", False, "")]
    assert db.execute("SELECT COUNT(*) FROM orders WHERE item = 'item 1'").fetchall() == [(2858,)]


@pytest.mark.parametrize(
    "statement, sqlstate, words",
    [
        ("CREATE INDEX ON t (lower(s))", "0A", "expression"),
        ("CREATE INDEX ON t (n) WHERE n > 0", "0A", "WHERE"),
        ("CREATE INDEX ON t USING gin (n)", "0A", "USING"),
        ("CREATE INDEX ON t (nn)", "42703", '"nn"'),
        ("CREATE INDEX ON passing (n)", "42", "retain = false"),
        ("CREATE INDEX ON plain (n)", "42", "keeps no rows"),
        ("CREATE INDEX t ON t (n)", "42", "already exists"),
        ("SELECT * FROM by_n", "42", "cannot be read"),
        ("DROP TABLE by_n", "42", "DROP INDEX"),
        ("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT s FROM t", "2B", 'index "by_n"'),
    ],
)
def test_what_an_index_cannot_be_is_refused_by_name(db, statement, sqlstate, words):
    db.execute("""
        CREATE TABLE t (n INT, s TEXT); CREATE TABLE passing (n INT) WITH (envelope = 'append', retain = false);
        CREATE VIEW plain AS SELECT * FROM t; CREATE MATERIALIZED VIEW v AS SELECT * FROM t; CREATE INDEX by_n ON v (n)
    """)
    with refused(sqlstate, words):
        db.execute(statement)


def test_an_index_shows_nothing_that_policies_hide(serve):
    server = serve(f"""{ORDERS} {new_user("ana")}
        GRANT SELECT ON orders TO ana; CREATE INDEX ON orders (shop); CREATE INDEX ON orders (item);
        CREATE ROW ACCESS POLICY few ON orders GRANT TO (ana) FILTER USING (id < 600);
        CREATE MASKING POLICY secret ON orders (item) USING ('hidden')""")
    ana = Simple(server, "ana")
    assert sorted(ana("SELECT id FROM orders WHERE shop = 7")) == [("507",), ("7",)]
    assert ana("SELECT COUNT(*) FROM orders WHERE item = 'item 1'") == [("0",)]
    assert ana("SELECT COUNT(*) FROM orders WHERE item = 'hidden'") == [("599",)]
    assert ana("SELECT * FROM information_schema.indexes") == []


def test_joins_on_one_relation_and_key_hold_it_once(serve, postgres):
    server = serve(None, "--data-dir", "data", "--workers", "2")
    db = server.connect()
    joined = "FROM orders JOIN shops USING (shop)"
    views = {
        "v1": f"SELECT region, COUNT(*) {joined} GROUP BY region",
        "v2": f"SELECT item, SUM(size) {joined} WHERE id % 2 = 0 GROUP BY item",
        "v3": f"SELECT MAX(100000 % (30000 - id)), SUM(price) {joined} WHERE size > 3",
    }
    for connection, kind in (db, "MATERIALIZED VIEW"), (postgres, "VIEW"):
        connection.execute(ORDERS + SHOPS + "".join(f"CREATE {kind} {name} AS {sql};" for name, sql in views.items()))
    shared = [(None, relation, "shop", True, "v1, v2, v3") for relation in ("orders", "shops")]
    for restarts in False, True:
        if restarts:
            db.execute("CHECKPOINT")
            server.kill()
            db = serve(None, "--data-dir", "data", "--workers", "3").connect()
        assert db.execute(INDEXES).fetchall() == shared
        [(indexed,)] = db.execute("SELECT SUM(memory_bytes) FROM information_schema.indexes")
        [(own,)] = db.execute("SELECT SUM(memory_bytes) FROM information_schema.materialized_views")
        assert own < indexed / 4
        writes = (
            "UPDATE orders SET shop = shop + 1 WHERE id % 9 = 0; UPDATE shops SET size = size + 1 WHERE shop % 2 = 0"
        )
        for connection in db, postgres:
            connection.execute(f"BEGIN; {writes}; COMMIT")
        for name in views:
            both(db, postgres, f"SELECT * FROM {name}")
    db.execute("DROP MATERIALIZED VIEW v1, v2, v3")
    assert db.execute(INDEXES).fetchall() == []


def test_views_of_different_tenants_keep_their_own_rows(db):
    db.execute(ORDERS + SHOPS)
    for item in 1, 2:
        query = f"SELECT COUNT(*) FROM orders JOIN shops USING (shop) WHERE item = 'item {item}'"
        db.execute(f"CREATE MATERIALIZED VIEW v{item} AS {query}")
    assert db.execute(INDEXES).fetchall() == [(None, "shops", "shop", True, "v1, v2")]


def test_joins_are_ordered_by_their_tables_sizes(db, postgres):
    query = """SELECT COUNT(*), SUM(a.id - b.id) FROM orders a JOIN orders b ON a.shop = b.shop
               JOIN chosen ON chosen.id = b.id"""
    for connection in db, postgres:
        connection.execute(ORDERS + "CREATE TABLE chosen AS SELECT * FROM generate_series(1, 5) AS g(id)")
    db.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
    assert db.execute("SELECT * FROM v").fetchall() == postgres.execute(query).fetchall()
    # In the written order, a join would hold 800,000 pairs.
    plan = "\n".join(line for (line,) in db.execute("EXPLAIN MATERIALIZED VIEW v"))
    assert max(int(rows) for rows in re.findall(r"\[rows: (\d+)", plan)) < 50_000


BANDS = {
    "BIGINT": lambda n: str(n * 10 ** (abs(n) % 17)),
    "DOUBLE PRECISION": lambda n: {0: "'-0'", 1: "0", 2: "'NaN'", 3: "'Infinity'", -3: "'-Infinity'"}.get(n, f"{n}e-3"),
    "DECIMAL(30, 20)": lambda n: f"1 + {n} * 0.00000000000000000001",
    "TIMESTAMP": lambda n: f"TIMESTAMP '2024-01-01' + {n * abs(n) ** 3} * INTERVAL '1 millisecond'",
    "DATE": lambda n: f"DATE '1970-01-01' + {n}",
}


@pytest.mark.parametrize("kind", BANDS)
def test_a_band_join_finds_the_pairs_that_postgresql_does(db, postgres, kind):
    draw = random.Random(kind)

    def values():
        return "NULL" if draw.random() < 0.05 else BANDS[kind](draw.randint(-40, 40))

    views = {
        "v1": "SELECT p.id, b.id AS band FROM p JOIN b ON x BETWEEN low AND high",
        "v2": "SELECT p.id, b.id AS band FROM b JOIN p ON p.id % 2 = b.id % 2 AND high > x AND x > low",
    }
    tables = f"CREATE TABLE p (id INT, x {kind}); CREATE TABLE b (id INT, low {kind}, high {kind});"
    for connection, word in (db, "MATERIALIZED VIEW"), (postgres, "VIEW"):
        connection.execute(tables + "".join(f"CREATE {word} {name} AS {sql};" for name, sql in views.items()))
    for turn in range(3):
        ids = range(turn * 60, turn * 60 + 60)
        both(db, postgres, "INSERT INTO p VALUES " + ", ".join(f"({id}, {values()})" for id in ids))
        both(db, postgres, "INSERT INTO b VALUES " + ", ".join(f"({id}, {values()}, {values()})" for id in ids))
        both(db, postgres, f"DELETE FROM {'pb'[turn % 2]} WHERE id % 3 = 0")
        for name in views:
            assert any("band join" in line for (line,) in db.execute(f"EXPLAIN MATERIALIZED VIEW {name}"))
            both(db, postgres, f"SELECT * FROM {name}")


def test_a_band_join_tests_only_the_pairs_near_its_bounds(server):
    """There are ten billion pairs, so no scan of them would end in time."""
    server.sql("""
        SET statement_timeout = '100s';
        CREATE TABLE t AS SELECT i AS x FROM generate_series(1, 100000) AS g(i);
        CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) FROM t a JOIN t b ON a.x BETWEEN b.x - 1 AND b.x + 1
    """)
    assert server.sql("SELECT * FROM v") == [(299_998,)]


def test_a_bound_that_fails_is_an_error_for_as_long_as_its_row_lasts(db):
    db.execute("""
        CREATE TABLE p AS SELECT 1 AS x; CREATE TABLE b AS SELECT 1 AS n;
        CREATE MATERIALIZED VIEW v AS SELECT x, n FROM p JOIN b ON x BETWEEN 1 / n AND n;
        INSERT INTO b VALUES (0)
    """)
    with refused("22012"):
        db.execute("SELECT * FROM v")
    db.execute("DELETE FROM b WHERE n = 0")
    assert db.execute("SELECT * FROM v").fetchall() == [(1, 1)]
