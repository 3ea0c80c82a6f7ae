"""Statements whose planning could double at each level. One that did would never end."""

import pytest

from refusal import refused

TABLE = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (7), (NULL)"


def nested(form, levels):
    text = "n"
    for _ in range(levels):
        text = form.replace("?", text)
    return text


def chain_of_ctes(count):
    step = "SELECT CASE WHEN n > 3 THEN n - 1 WHEN n < 2 THEN n + 2 ELSE n END AS n"
    steps = [f"c{at + 1} AS ({step} FROM c{at})" for at in range(count)]
    return f"WITH c0 AS (SELECT n FROM t), {', '.join(steps)} SELECT n FROM c{count} WHERE n IS DISTINCT FROM 0"


QUERIES = {
    "ctes": chain_of_ctes(100),
    "coalesce": f"SELECT {nested('COALESCE(? + 1, 0)', 60)} FROM t",
    "nullif": f"SELECT {nested('NULLIF(?, 7)', 60)} FROM t",
    "case": f"SELECT {nested('CASE ? WHEN 1 THEN 7 WHEN 7 THEN 2 ELSE 1 END', 60)} FROM t",
    "casts": f"SELECT {nested('CAST(? AS BIGINT)', 60)} FROM t",
    "sum": f"SELECT {' + '.join(['n'] * 900)} FROM t",
    "subqueries": f"SELECT {nested('(SELECT ? + 1)', 25)} FROM t",
}


@pytest.mark.parametrize("name", QUERIES)
def test_deep_queries_give_postgresqls_rows(db, postgres, name):
    for connection in (db, postgres):
        connection.execute(TABLE)
    # PostgreSQL would write each CTE out in the next, which is what doubles.
    wanted = sorted(postgres.execute(QUERIES[name].replace(" AS (", " AS MATERIALIZED (")), key=str)
    assert sorted(db.execute(QUERIES[name]), key=str) == wanted
    db.execute(f"CREATE MATERIALIZED VIEW v AS {QUERIES[name]}")
    assert sorted(db.execute("SELECT * FROM v"), key=str) == wanted


def test_nested_between(db):
    """PostgreSQL itself doubles here. The innermost test gives 1, 0 and NULL, which each further one keeps."""
    db.execute(TABLE)
    rows = db.execute(f"SELECT {nested('(? BETWEEN 1 AND 2)::int', 60)} FROM t ORDER BY n").fetchall()
    assert rows == [(None,), (1,), (0,)]


@pytest.mark.parametrize("form", ["CAST(? AS INT)", "CASE WHEN true THEN ? END", "TRIM(?)", "NOT (?)"])
def test_a_slip_deep_inside_is_a_syntax_error(db, form):
    with refused("42601"):
        db.execute("SELECT " + nested(form, 30).replace("n", "1 +", 1))


def test_planning_obeys_the_timeout(db):
    db.execute(TABLE)
    db.execute("SET statement_timeout = '1ms'")
    columns = ", ".join(f"n + {at}" for at in range(9000))
    with refused("57014", "statement_timeout"):
        db.execute(f"CREATE VIEW wide AS SELECT {columns} FROM t")
