"""What a transaction defines, drops or grants is its own until it commits."""

import pytest

from builds import view_state
from oracle import ask
from readers import Simple, denied, new_user
from refusal import refused

DATA = ("--data-dir", "data")
SCRIPT = f"""
CREATE TABLE t (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1, 10), (2, 20);
CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM t;
{new_user("ana")}
"""
NAMES = "SELECT table_name FROM information_schema.tables ORDER BY 1"
ONLY_FIRST = "CREATE ROW ACCESS POLICY p ON {} GRANT TO (ana) FILTER USING (id = 1)"


@pytest.fixture
def server(serve):
    return serve(SCRIPT, *DATA)


def names(server):
    return [name for (name,) in server.sql(NAMES)]


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_new_table_takes_no_other_sessions_rows(server, db, end):
    db.execute("BEGIN; CREATE SCHEMA drafts; CREATE TABLE made (n INT); INSERT INTO made VALUES (1)")
    for statement in ("SELECT * FROM made", "INSERT INTO made VALUES (2)"):
        with refused("42P01"):
            server.sql(statement)
    assert server.http("POST", "/v1/tables/made", '{"n": 3}').status == 404
    assert "made" not in server.http("GET", "/v1/status").text
    with refused("3F000"):
        server.sql("CREATE TABLE drafts.other (n INT)")
    assert names(server) == ["t", "total"]
    assert db.execute(NAMES).fetchall() == [("made",), ("t",), ("total",)]
    db.execute(end)
    if end == "COMMIT":
        assert server.sql("SELECT * FROM made") == [(1,)]
    else:
        assert names(server) == ["t", "total"]


def test_a_new_view_has_what_others_wrote_before_its_commit(serve, server, db):
    db.execute("BEGIN; CREATE MATERIALIZED VIEW most AS SELECT MAX(n) AS n, COUNT(*) AS copies FROM t")
    server.sql("INSERT INTO t VALUES (3, 30)")
    with refused("42P01"):
        server.sql("SELECT * FROM most")
    assert db.execute("SELECT * FROM most").fetchall() == [(30, 3)]
    server.sql("CHECKPOINT")
    server.sql("UPDATE t SET n = 40 WHERE id = 1")
    db.execute("DELETE FROM t WHERE id = 2; COMMIT")
    assert server.sql("SELECT * FROM most") == [(40, 2)]
    server.kill()
    assert serve(None, *DATA).sql("SELECT * FROM most") == [(40, 2)]


def test_what_is_being_dropped_goes_on_working_for_others(server, db):
    db.execute("BEGIN; DROP TABLE t CASCADE")
    assert db.execute(NAMES).fetchall() == []
    server.sql("INSERT INTO t VALUES (3, 30)")
    assert server.sql("SELECT * FROM total") == [(60,)]
    db.execute("ROLLBACK")
    assert db.execute("SELECT * FROM total").fetchall() == [(60,)]
    db.execute("BEGIN; DROP TABLE t CASCADE")
    assert names(server) == ["t", "total"]
    db.execute("COMMIT")
    assert names(server) == []


@pytest.mark.parametrize("end, ids", [("COMMIT", ["1"]), ("ROLLBACK", ["1", "2"])])
def test_a_policy_binds_from_its_commit(server, db, end, ids):
    server.sql("GRANT SELECT ON t TO ana")
    ana = Simple(server, "ana")
    db.execute(f"BEGIN; {ONLY_FIRST.format('t')}")
    assert ana.column("SELECT id FROM t") == ["1", "2"]
    assert server.sql("SHOW POLICIES") == []
    assert len(db.execute("SHOW POLICIES").fetchall()) == 1
    db.execute(end)
    assert ana.column("SELECT id FROM t") == ids


def test_a_grant_and_a_revoke_hold_from_their_commits(server, db):
    ana = Simple(server, "ana")
    for end in ("ROLLBACK", "COMMIT"):
        db.execute("BEGIN; GRANT SELECT ON t TO ana")
        with denied():
            ana("SELECT id FROM t")
        db.execute(end)
    db.execute("BEGIN; REVOKE SELECT ON t FROM ana")
    assert ana.column("SELECT id FROM t") == ["1", "2"]
    db.execute("COMMIT")
    with denied():
        ana("SELECT id FROM t")


def test_a_copy_and_its_policy_appear_together(serve, server, db):
    server.sql("CREATE SCHEMA open; GRANT SELECT ON SCHEMA open TO ana")
    ana = Simple(server, "ana")
    for statement in ("BEGIN; CREATE TABLE open.copy AS SELECT * FROM t", ONLY_FIRST.format("open.copy")):
        db.execute(statement)
        with denied(sqlstate="42"):
            ana("SELECT id FROM open.copy")
    db.execute("COMMIT")
    assert ana.column("SELECT id FROM open.copy") == ["1"]
    server.kill()
    assert Simple(serve(None, *DATA), "ana").column("SELECT id FROM open.copy") == ["1"]


def test_a_savepoint_takes_back_definitions_and_grants(server, db):
    db.execute("BEGIN; CREATE TABLE kept (n INT); SAVEPOINT a")
    db.execute("CREATE MATERIALIZED VIEW undone AS SELECT n FROM t; GRANT SELECT ON t TO ana")
    db.execute("DROP MATERIALIZED VIEW total")
    db.execute("ROLLBACK TO a; COMMIT")
    assert names(server) == ["kept", "t", "total"]
    assert view_state(server, "undone") is None
    with denied():
        Simple(server, "ana")("SELECT id FROM t")


def test_transactions_that_define_other_things_both_commit(server):
    first, second = server.connect(), server.connect()
    first.execute("BEGIN; CREATE TABLE a AS SELECT 1 AS n")
    second.execute("BEGIN; CREATE TABLE b AS SELECT 2 AS n")
    second.execute("COMMIT")
    first.execute("COMMIT")
    assert server.sql("SELECT * FROM a, b") == [(1, 2)]


@pytest.mark.parametrize(
    "earlier, later, left",
    [
        ("CREATE TABLE made (n INT)", "CREATE VIEW made AS SELECT 1 AS n", ["made", "t", "total"]),
        ("DROP TABLE t CASCADE", "CREATE MATERIALIZED VIEW made AS SELECT n FROM t", []),
        ("CREATE VIEW made AS SELECT n FROM total", "DROP MATERIALIZED VIEW total", ["made", "t", "total"]),
        ("DROP TABLE t CASCADE", "GRANT SELECT ON t TO ana", []),
        ("DROP TABLE t CASCADE", "INSERT INTO t VALUES (3, 30)", []),
    ],
    ids=["one name", "view of a dropped table", "drop under a new view", "grant", "write"],
)
def test_the_later_of_two_conflicting_commits_fails_whole(serve, server, earlier, later, left):
    first, second = server.connect(), server.connect()
    second.execute(f"BEGIN; CREATE TABLE witness (n INT); {later}")
    first.execute(f"BEGIN; {earlier}")
    first.execute("COMMIT")
    answer = ask(second, "COMMIT")
    # It may be named as a conflict, or as what the statement would now meet.
    assert answer.sqlstate in ("40001", "42P01", "42P07", "2BP01"), answer
    assert names(server) == left
    server.kill()
    assert names(serve(None, *DATA)) == left


@pytest.mark.parametrize("columns", ["COUNT(*) AS n", "'a' AS q, COUNT(*) AS n", "SUM(x) AS s, 'a' AS n"])
@pytest.mark.parametrize("undo", ["SELECT 1", "ROLLBACK TO before"])
def test_a_view_is_replaced_under_a_dependant_that_has_not_committed(serve, columns, undo):
    script = """
        CREATE TABLE t (x INT); INSERT INTO t VALUES (10), (20);
        CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n, SUM(x) AS s FROM t"""
    server = serve(script, "--data-dir", "data")
    db = server.connect()
    db.execute(f"BEGIN; SAVEPOINT before; CREATE MATERIALIZED VIEW above AS SELECT * FROM v; {undo}")
    server.sql(f"CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT {columns} FROM t")
    server.sql("INSERT INTO t VALUES (30)")
    if undo == "SELECT 1":
        with refused("40001"):
            db.execute("COMMIT")
    server.kill()
    server = serve(None, "--data-dir", "data")
    assert server.sql("SELECT name FROM information_schema.materialized_views") == [("v",)]
    assert server.sql("SELECT * FROM v") == server.sql(f"SET rewrite = off; SELECT {columns} FROM t")


@pytest.mark.parametrize(
    "statements",
    [
        "INSERT INTO gone VALUES (2); DROP TABLE gone CASCADE",
        "DROP TABLE gone CASCADE; CREATE TABLE gone AS SELECT 2 AS n; DROP TABLE gone",
        "DELETE FROM gone; CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 2 AS n; DROP SCHEMA s CASCADE",
    ],
)
def test_a_transaction_drops_a_table_that_it_has_written(serve, statements):
    server = serve(None, "--data-dir", "data")
    server.sql("CREATE TABLE kept (n INT); CREATE TABLE gone AS SELECT 1 AS n")
    server.sql("CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) FROM gone")
    server.sql(f"BEGIN; INSERT INTO kept VALUES (7); {statements}; COMMIT")
    assert server.sql("SELECT * FROM kept") == [(7,)]
    server.kill()
    assert serve(None, "--data-dir", "data").sql("SELECT * FROM kept") == [(7,)]
