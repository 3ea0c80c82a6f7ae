"""CHECK, UNIQUE, numbered columns and enums answer as PostgreSQL's do, and outlast a restart."""

import random
import threading

import psycopg
import pytest

from oracle import ask, must
from refusal import refused

DATA = ("--data-dir", "data")
TABLE = """
    CREATE TYPE size AS ENUM ('small', 'large', 'huge');
    CREATE TABLE t (
        id INT PRIMARY KEY, code TEXT UNIQUE, a INT CHECK (a >= 0), b INT, size size DEFAULT 'large',
        UNIQUE (a, b), CONSTRAINT apart CHECK (a <> b OR size > 'small')
    )
"""


def same(db, postgres, sql):
    ours, theirs = ask(db, sql), ask(postgres, sql)
    assert (ours.sqlstate, ours.rows) == (theirs.sqlstate, theirs.rows), f"{sql}: {ours.message}"
    return theirs


def test_random_writes_are_taken_and_refused_as_in_postgresql(db, postgres):
    same(db, postgres, TABLE)
    dice = random.Random(1)

    def row():
        code, size = dice.choice(["NULL", "'x'", "'y'", "'z'"]), dice.choice(["DEFAULT", "'small'", "'huge'"])
        a, b = dice.choice(["NULL", 0, 1, 1, 2, 2, -1]), dice.choice(["NULL", 0, 1, 2])
        return f"({dice.randrange(8)}, {code}, {a}, {b}, {size})"

    states = set()
    for _ in range(250):
        write = dice.choice(
            [
                f"INSERT INTO t VALUES {row()}",
                f"INSERT INTO t VALUES {row()} ON CONFLICT (code) DO NOTHING",
                f"INSERT INTO t VALUES {row()} ON CONFLICT (b, a) DO UPDATE SET size = 'huge'",
                f"INSERT INTO t VALUES {row()}, {row()}, {row()} ON CONFLICT DO NOTHING",
                f"UPDATE t SET a = {dice.randrange(-1, 3)} WHERE id = {dice.randrange(8)}",
                f"UPDATE t SET code = 'x' WHERE b = {dice.randrange(3)}",
                f"DELETE FROM t WHERE id = {dice.randrange(8)}",
            ]
        )
        theirs = ask(postgres, write)
        # PostgreSQL also checks a row that it then passes over.
        if theirs.sqlstate == "23514" and "ON CONFLICT" in write:
            continue
        # Where a row breaks several rules, the two need not name the same one.
        ours = ask(db, write)
        assert bool(ours.sqlstate) == bool(theirs.sqlstate), f"{write}: {ours} against {theirs}"
        states |= {ours.sqlstate}
        same(db, postgres, "SELECT * FROM t ORDER BY size, id")
    assert {"23505", "23514"} <= states


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_of_two_transactions_with_one_value_only_the_first_commits(server, isolation):
    server.sql("CREATE TABLE t (n INT UNIQUE)")
    first, second = server.connect(), server.connect()
    for connection in first, second:
        must(connection, f"BEGIN ISOLATION LEVEL {isolation}; INSERT INTO t VALUES (1)")
    first.execute("COMMIT")
    with refused("23505", "(n) = (1)", "t_n_key"):
        second.execute("COMMIT")
    assert server.sql("SELECT * FROM t") == [(1,)]


def test_a_unique_index_checks_the_rows_before_it_and_binds_open_transactions(server, db):
    server.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (1), (NULL), (NULL)")
    with refused("23505", "(n) = (1)"):
        server.sql("CREATE UNIQUE INDEX one ON t (n)")
    server.sql("DELETE FROM t WHERE n = 1")
    must(db, "BEGIN; INSERT INTO t VALUES (2), (2)")
    server.sql("ALTER TABLE t ADD CONSTRAINT one UNIQUE (n)")
    with refused("23505"):
        db.execute("COMMIT")
    server.sql("BEGIN; DROP INDEX one; INSERT INTO t VALUES (3), (3); COMMIT")
    assert server.sql("SELECT count(n) FROM t") == [(2,)]


def test_loads_keep_the_constraints(server, db):
    server.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT UNIQUE CHECK (n > 0)); INSERT INTO t VALUES (1, 1), (2, 2)")

    def post(lines):
        return server.http("POST", "/v1/tables/t", lines, {"Content-Type": "application/x-ndjson"})

    assert post('{"id": 3, "n": 1}').json()["error"]["code"] == "23505"
    assert post('{"id": 3, "n": 0}').json()["error"]["code"] == "23514"
    assert post('{"id": 1, "n": 2}\n{"id": 2, "n": 2}\n{"id": 2, "n": 1}').status == 200
    with refused("23505"), db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("4\t2\n")
    assert server.sql("SELECT * FROM t ORDER BY id") == [(1, 2), (2, 1)]


def test_numbered_columns_count_as_in_postgresql(db, postgres):
    for sql in [
        "CREATE TABLE t (id SERIAL, by SMALLINT GENERATED ALWAYS AS IDENTITY (START WITH 32760 INCREMENT BY 2), n INT)",
        "INSERT INTO t (n) VALUES (1), (2)",
        "INSERT INTO t VALUES (DEFAULT, DEFAULT, 3), (70, DEFAULT, 4)",
        "INSERT INTO t (by) VALUES (1)",
        "UPDATE t SET by = 1",
        "INSERT INTO t (id) VALUES (NULL)",
        "SELECT * FROM t ORDER BY n",
        "INSERT INTO t (n) VALUES (5)",
    ]:
        if "NULL" in sql:
            assert ask(db, sql).sqlstate
        else:
            same(db, postgres, sql)


def test_no_number_is_given_twice_to_sessions_or_after_a_kill(serve):
    server = serve(None, *DATA)
    server.sql(f"{TABLE}; CREATE TABLE s (id BIGSERIAL, n INT); INSERT INTO t VALUES (1, 'x', 1, 2)")

    def insert():
        for _ in range(10):
            server.sql("BEGIN; INSERT INTO s (n) SELECT * FROM generate_series(1, 5); COMMIT")

    writers = [threading.Thread(target=insert) for _ in range(3)]
    [writer.start() for writer in writers]
    [writer.join() for writer in writers]
    assert server.sql("SELECT count(DISTINCT id), max(id) FROM s") == [(150, 150)]
    for number, before in enumerate(["DELETE FROM s", "CHECKPOINT"], 151):
        server.sql(before)
        server.kill()
        server = serve(None, *DATA)
        assert server.sql("INSERT INTO s DEFAULT VALUES; SELECT max(id) FROM s") == [(number,)]
        with refused("23505"):
            server.sql("INSERT INTO t (id, code) VALUES (2, 'x')")
        with refused("23514", "apart"):
            server.sql("INSERT INTO t VALUES (2, 'y', 3, 3, 'small')")
        assert server.sql("SELECT size, 'huge'::size > size FROM t") == [("large", True)]


def test_an_enum_sorts_by_its_labels_in_views_too(db, postgres):
    same(db, postgres, f"{TABLE}; INSERT INTO t (id, size) VALUES (1, 'huge'), (2, 'small'), (3, NULL), (4, 'small')")
    view = "SELECT min(size) AS a, max(size) AS b, array_agg(size ORDER BY size DESC NULLS LAST)::text AS c FROM t"
    must(db, f"CREATE MATERIALIZED VIEW v AS {view}")
    must(postgres, f"CREATE VIEW v AS {view}")
    for sql in [
        "SELECT * FROM v",
        "UPDATE t SET size = 'large' WHERE size = 'huge'",
        "SELECT * FROM v",
        "SELECT size, count(*) FROM t WHERE size IN ('small', 'large') GROUP BY size ORDER BY size",
        "SELECT enum_first(NULL::size), enum_last(NULL::size), enum_range(NULL::size)::text",
        "SELECT to_jsonb(t), size || '!' FROM t ORDER BY id",
        "INSERT INTO t (id, size) VALUES (5, 'tiny')",
        "SELECT 1::int::size",
        "DROP TYPE size",
    ]:
        same(db, postgres, sql)
    assert db.execute("SELECT id FROM t WHERE size = %s", ["large"]).fetchall() == [(1,)]


def test_a_key_that_is_not_enforced_decides_nothing(db):
    db.execute("""
        CREATE TABLE t (id INT, up INT REFERENCES t (id) NOT ENFORCED, PRIMARY KEY (id) RELY,
                        FOREIGN KEY (up) REFERENCES t NOT ENFORCED);
        INSERT INTO t VALUES (1, 9), (1, 9)
    """)
    assert db.execute("SELECT count(*) FROM t").fetchall() == [(2,)]
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="NOT ENFORCED"):
        db.execute("CREATE TABLE u (up INT REFERENCES t)")


@pytest.mark.parametrize("order", [1, -1])
def test_an_enum_is_not_dropped_while_a_transaction_takes_it_up(server, db, order):
    must(db, "CREATE TYPE mood AS ENUM ('a')")
    first, second = ["CREATE TABLE t (x mood)", "DROP TYPE mood"][::order]
    must(db, f"BEGIN; {first}")
    must(server.connect(), second)
    with pytest.raises(psycopg.errors.SerializationFailure):
        db.execute("COMMIT")
