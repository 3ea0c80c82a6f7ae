"""CREATE FUNCTION gives PostgreSQL's values, and what uses a function follows it."""

import pytest

from oracle import ask, must
from refusal import refused

DATA = ("--data-dir", "data")
SETUP = """
    CREATE TABLE rates (code TEXT, rate INT);
    CREATE TABLE t (x INT, code TEXT);
    INSERT INTO rates VALUES ('a', 10), ('b', 20);
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (NULL, 'a');
    CREATE FUNCTION twice(x INT) RETURNS INT RETURN x + x;
    CREATE FUNCTION twice(x TEXT) RETURNS TEXT LANGUAGE SQL IMMUTABLE AS $$ SELECT $1 || x $$;
    CREATE FUNCTION filled(INT) RETURNS INT STRICT RETURN coalesce($1, 0);
    CREATE FUNCTION net(price NUMERIC) RETURNS NUMERIC RETURN price * 0.8;
    CREATE FUNCTION priced(x INT, of TEXT) RETURNS INT RETURN (SELECT twice(x) * rate FROM rates WHERE code = of);
    CREATE FUNCTION rate_of(code TEXT) RETURNS INT RETURN (SELECT rate FROM rates WHERE code = rate_of.code);
    CREATE FUNCTION day_of(at TIMESTAMPTZ) RETURNS DATE RETURN at::date
"""


@pytest.mark.parametrize(
    "query",
    [
        "SELECT twice(x), twice(code), twice('q'), twice(twice(4)), filled(x), net(1.25) FROM t",
        "SELECT twice(count(*)::int), twice(x % 2) FROM t GROUP BY x % 2",
        "SELECT twice(x) AS d, count(*) FROM t GROUP BY twice(x)",
        "SELECT priced(x + 1, code), priced(1, 'b') FROM t",
        "WITH rates AS (SELECT 'a' AS code, 0 AS rate) SELECT priced(1, code) FROM rates",
        "SELECT (SELECT priced(t.x, 'a')) FROM t",
        "SELECT rate_of(code) FROM t",
        "SELECT * FROM twice(4)",
        "SELECT day_of('2025-03-01 02:00+00')",
        "SELECT twice(true)",
        "SELECT twice(1, 2)",
    ],
)
def test_as_postgresql(db, postgres, query):
    for connection in db, postgres:
        must(connection, f"{SETUP}; SET timezone = 'America/New_York'")
    ours, theirs = ask(db, query), ask(postgres, query)
    assert (ours.sqlstate, sorted(ours.rows, key=str)) == (theirs.sqlstate, sorted(theirs.rows, key=str))


def test_views_follow_a_function_that_is_replaced_also_after_a_restart(serve):
    server = serve(None, *DATA)
    server.sql(f"""{SETUP};
        CREATE VIEW plain AS SELECT priced(x, code) AS p FROM t;
        CREATE MATERIALIZED VIEW total AS SELECT sum(p) AS p FROM plain
    """)
    assert server.sql("SELECT p FROM total") == [(2 * 10 + 4 * 20,)]
    server.sql("CREATE OR REPLACE FUNCTION twice(x INT64) AS (x)")
    server.sql("CREATE OR REPLACE FUNCTION twice(x INT) RETURNS INT RETURN 3 * x")
    for before in "SELECT 1", "CHECKPOINT":
        server.sql(before)
        server.kill()
        server = serve(None, *DATA)
        assert server.sql("SELECT p, (SELECT sum(p) FROM plain) FROM total") == [(150, 150)]
    assert server.sql("UPDATE rates SET rate = 1; SELECT p FROM total") == [(9,)]
    with refused("2BP01", "priced(integer, text)"):
        server.sql("DROP TABLE rates")
    with refused("42725"):
        server.sql("DROP FUNCTION twice")
    with refused("42P17", "call itself"):
        server.sql("CREATE OR REPLACE FUNCTION twice(x INT) RETURNS INT RETURN priced(x, 'a')")
    with refused("2BP01"):
        server.sql("DROP FUNCTION twice(INT)")
    server.sql("DROP FUNCTION twice(INT) CASCADE")
    assert server.sql("SHOW MATERIALIZED VIEWS") == []


def test_a_function_reads_with_its_callers_rights(serve):
    server = serve(None, env={"VIEWMILL_ADMIN_PASSWORD": "long enough"})
    server.sql(f"{SETUP}; CREATE USER clerk PASSWORD 'long enough'")
    clerk = server.connect(user="clerk")
    assert clerk.execute("SELECT twice(2)").fetchall() == [(4,)]
    with refused("42501"):
        clerk.execute("SELECT priced(1, 'a')")
    server.sql("GRANT SELECT (code) ON rates TO clerk")
    with refused("42501"):
        clerk.execute("SELECT priced(1, 'a')")
    server.sql("GRANT SELECT ON rates TO clerk")
    assert clerk.execute("SELECT priced(1, 'a')").fetchall() == [(20,)]


@pytest.mark.parametrize(
    "sql, sqlstate, words",
    [
        ("CREATE FUNCTION upper(x INT) RETURN x", "42723", "built in"),
        ("CREATE FUNCTION f(x INT) RETURN y", "42703", '"y"'),
        ("CREATE FUNCTION f(x INT) RETURNS DATE RETURN x", "42804", "returns DATE"),
        ("CREATE FUNCTION f(x INT) RETURN sum(x)", "42803", "function's body"),
        ("CREATE FUNCTION f() RETURNS INT AS $$ BEGIN END $$ LANGUAGE plpgsql", "0A000", "LANGUAGE"),
        ("CREATE FUNCTION f(x DOUBLE) RETURN x - x; SELECT f(random())", "0A000", "volatile"),
    ],
)
def test_refusals(db, sql, sqlstate, words):
    with refused(sqlstate, words):
        db.execute(sql)


def test_calls_that_double_at_each_level_are_refused_quickly(db):
    db.execute("CREATE FUNCTION f0(x INT) RETURN x")
    with refused("54"):
        for n in range(1, 32):
            db.execute(f"CREATE FUNCTION f{n}(x INT) RETURN f{n - 1}(x) + f{n - 1}(x)")
