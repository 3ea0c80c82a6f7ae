"""A faulty statement gets PostgreSQL's SQLSTATE, and an error that points at the word at fault."""

import re

import psycopg
import pytest

TABLES = "CREATE TABLE t (id INT PRIMARY KEY, n INT, s TEXT, xs INT[]); CREATE TABLE u (id INT, m INT)"
FOREIGN_WORDS = re.compile(r"(?i)datafusion|arrow|utf8|int(16|32|64)|float(32|64)|decimal128|schema error|__\w|\x01")

# The caret stands before the word that the error must point at.
STATEMENTS = [
    "SELECT ^nope FROM t",
    "SELECT n FROM ^nowhere",
    "SELECT ^x.n FROM t",
    "SELECT ^id FROM t, u",
    "SELECT n FROM t, ^t",
    "SELECT ^nope(n) FROM t",
    "SELECT ^upper(n) FROM t",
    "SELECT n ^+ s FROM t",
    "SELECT n FROM t WHERE n ^= s",
    "SELECT n FROM t WHERE ^n",
    "SELECT n FROM t WHERE n = ^'seven'",
    "SELECT n FROM t WHERE ^sum(n) > 1",
    "SELECT n FROM t WHERE ^rank() OVER () = 1",
    "SELECT ^s FROM t GROUP BY n",
    "SELECT sum(^sum(n)) FROM t",
    "SELECT n FROM t ORDER BY ^3",
    "SELECT DISTINCT n FROM t ORDER BY ^s",
    "SELECT n::^nope FROM t",
    "SELECT ^xs::date FROM t",
    "SELECT ^n[1] FROM t",
    "SELECT ^rank() FROM t",
    "SELECT rank() OVER ^w FROM t",
    "SELECT n FROM t JOIN u USING (^n)",
    "SELECT n FROM t UNION ^SELECT s FROM t",
    "SELECT n FROM t UNION ^SELECT n, n FROM t",
    "SELECT n FROM t WHERE n IN (^SELECT id, m FROM u)",
    "WITH a AS (SELECT 1), ^a AS (SELECT 2) SELECT * FROM a",
    "SELECT DATE ^'2025-02-30'",
    "SELECT CAST(CAST(n AS ^) AS INT) FROM t",
    "INSERT INTO ^nowhere VALUES (1)",
    "INSERT INTO t (id, ^nope) VALUES (1, 2)",
    "INSERT INTO t (id, ^id) VALUES (1, 2)",
    "INSERT INTO t (id, n) VALUES (1, ^'seven')",
    "INSERT INTO t (id, n) VALUES (1, ^nope)",
    "INSERT INTO t (id, ^n) VALUES (1, ARRAY[1])",
    "INSERT INTO t VALUES (1) ON ^CONFLICT (n) DO NOTHING",
    "UPDATE t SET ^nope = 1",
    "UPDATE t SET n = ^nope",
    "UPDATE t SET ^n = xs",
    "DELETE FROM t WHERE ^nope = 1",
    "CREATE TABLE ^t (a INT)",
    "CREATE TABLE v (a INT, ^a INT)",
    "CREATE TABLE v (a ^nope)",
    "CREATE TABLE v (a INT, PRIMARY KEY (^b))",
    "CREATE TABLE ^nowhere.v (a INT)",
    "ALTER TABLE t ADD COLUMN ^n INT",
    "CREATE MATERIALIZED VIEW v AS SELECT ^nope FROM t",
    "CREATE SCHEMA ^public",
    "UPDATE t SET ^n = DATE '2025-01-01'",
    "DROP TABLE ^nowhere",
    "DROP VIEW ^t",
]


def failure(connection, sql):
    try:
        connection.execute(sql)
    except psycopg.Error as error:
        return error.diag
    pytest.fail(f"it did not fail: {sql}")


def test_codes_and_positions(db, postgres):
    for connection in (db, postgres):
        connection.execute(TABLES)
    faults = []
    for marked in STATEMENTS:
        sql = marked.replace("^", "")
        ours, theirs = failure(db, sql), failure(postgres, sql)
        wanted = (theirs.sqlstate, str(marked.index("^") + 1), None)
        found = (ours.sqlstate, ours.statement_position, FOREIGN_WORDS.search(ours.message_primary))
        if found != wanted:
            faults.append(f"{marked}: wanted {wanted}, found {found}: {ours.message_primary}")
    assert not faults, "\n".join(faults)


def test_a_fault_in_a_metric_view_points_at_its_key(db):
    db.execute(TABLES)
    sql = """CREATE VIEW m WITH METRICS LANGUAGE YAML AS $$
source: t
measures:
  - name: total
    expr: SUM(nope)
$$"""
    error = failure(db, sql)
    assert (error.sqlstate, error.statement_position) == ("42703", str(sql.index("expr:") + 1))
