"""A temporary table is one session's own, and leaves nothing behind."""

import pytest

from catalogs import mentions
from oracle import ask
from product import eventually
from readers import Simple, denied, new_user
from refusal import refused

pytest_plugins = "twins"


def test_it_is_written_and_read_as_any_table_is(twins):
    twins.agree("""
        CREATE TABLE kept (id INT PRIMARY KEY, n INT)
        INSERT INTO kept VALUES (1, 10), (2, 20)
        CREATE TEMP TABLE t (id SERIAL PRIMARY KEY, n INT NOT NULL DEFAULT 5 CHECK (n > 0), code TEXT UNIQUE)
        INSERT INTO t (code) VALUES ('a'), ('b'), ('c') RETURNING *
        !INSERT INTO t VALUES (1, 1, 'd')
        !INSERT INTO t VALUES (7, 0, 'd')
        !INSERT INTO t VALUES (7, 1, 'a')
        CREATE INDEX ON t (n)
        UPDATE t SET n = kept.n + 1 FROM kept WHERE kept.id = t.id
        DELETE FROM t WHERE n = 11
        MERGE INTO kept USING t ON kept.id = t.id WHEN MATCHED THEN UPDATE SET n = t.n
          WHEN NOT MATCHED THEN INSERT VALUES (t.id, t.n)
        CREATE TEMPORARY TABLE "Copy" AS (SELECT * FROM kept WHERE n > 5)
        ALTER TABLE "Copy" ADD COLUMN extra TEXT
        ALTER TABLE "Copy" RENAME TO u
        SELECT * FROM pg_temp.u FULL JOIN t USING (id, n)
        !CREATE TEMP TABLE t (n INT)
        CREATE TEMP TABLE IF NOT EXISTS t (n INT)
        !CREATE TEMP TABLE public.v (n INT)
        TRUNCATE t
        SELECT * FROM t
        DROP TABLE t, u
        !SELECT * FROM t
        -- restart
        SELECT * FROM kept
    """)


def test_each_session_has_its_own_which_hides_a_lasting_one(twins):
    twins.agree("""
        CREATE TABLE t AS SELECT 'lasting' AS s
        CREATE VIEW v AS SELECT * FROM t
        SELECT * FROM t
        CREATE TEMP TABLE t AS SELECT 'first' AS s
        b: SELECT * FROM t
        b: CREATE TEMP TABLE t AS SELECT 'second' AS s
        SELECT * FROM t
        b: SELECT * FROM t
        c: SELECT * FROM t
        SELECT * FROM public.t UNION ALL SELECT * FROM v
        SELECT relpersistence, relnamespace = pg_my_temp_schema() AS is_mine, pg_is_other_temp_schema(relnamespace)
          FROM pg_class WHERE oid = 't'::regclass
        SELECT table_type FROM information_schema.tables WHERE table_name = 't'
        SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't'
        DROP TABLE t
        SELECT * FROM t
        b: SELECT * FROM t
    """)


def test_transactions_and_discard(twins):
    twins.agree("""
        BEGIN; CREATE TEMP TABLE undone (n INT); ROLLBACK
        !SELECT * FROM undone
        CREATE TEMP TABLE t AS SELECT 1 AS n
        BEGIN; INSERT INTO t VALUES (2); SAVEPOINT a; DROP TABLE t; ROLLBACK TO a; COMMIT
        BEGIN; DELETE FROM t; ROLLBACK
        SELECT * FROM t
        BEGIN
        CREATE TEMP TABLE brief (n INT) ON COMMIT DROP
        CREATE TEMP TABLE copied ON COMMIT DROP AS SELECT * FROM t
        INSERT INTO brief SELECT n + 10 FROM copied
        INSERT INTO t SELECT * FROM brief
        COMMIT
        !SELECT * FROM brief
        !SELECT * FROM copied
        CREATE TEMP TABLE brief (n INT) ON COMMIT DROP
        !SELECT * FROM brief
        CREATE TEMP TABLE preserved (n INT) ON COMMIT PRESERVE ROWS
        BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM t
        CREATE TEMP TABLE late AS SELECT * FROM t
        SELECT * FROM late
        COMMIT
        DISCARD TEMP
        !SELECT * FROM t
        CREATE TEMP TABLE t (s TEXT)
        SELECT * FROM t
        DISCARD ALL
        !SELECT * FROM t
    """)


def test_any_user_makes_one_that_nobody_else_sees(serve):
    server = serve(new_user("ana"))
    ana = Simple(server, "ana")
    ana("CREATE TEMP TABLE scratch (scratch_id INT PRIMARY KEY); INSERT INTO scratch VALUES (1)")
    ana("CREATE INDEX ON scratch (scratch_id); UPDATE scratch SET scratch_id = 2")
    assert ana.column("SELECT * FROM scratch") == ["2"]
    ask(ana.db, "GRANT SELECT ON scratch TO PUBLIC")
    (schema,) = ana.column("SELECT table_schema FROM information_schema.tables WHERE table_name = 'scratch'")
    for other in (Simple(server, "ana"), Simple(server, "admin")):
        assert mentions(other, "scratch") == []
        assert other("SHOW TABLES") == other("SHOW GRANTS") == []
        for name in ("scratch", "pg_temp.scratch", f"{schema}.scratch"):
            for statement in ("SELECT * FROM {}", "INSERT INTO {} VALUES (3)", "DROP TABLE {}"):
                assert ask(other.db, statement.format(name)).sqlstate in ("42P01", "3F000", "42501"), (name, statement)
        ask(other.db, f"DROP SCHEMA {schema} CASCADE")
    assert "scratch" not in server.http("GET", "/v1/status").text + server.http("GET", "/metrics").text
    assert server.http("POST", f"/v1/tables/{schema}.scratch", '{"scratch_id": 3}').status == 404
    assert ana.column("SELECT * FROM scratch") == ["2"]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE VIEW v AS SELECT * FROM scratch",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM kept WHERE n IN (SELECT n FROM scratch)",
        "CREATE SINK s FROM scratch WITH (connector = 'null')",
        "CREATE SINK s AS SELECT n FROM scratch WITH (connector = 'null')",
        "CREATE FUNCTION f() RETURNS INT RETURN (SELECT MAX(n) FROM scratch)",
        "CREATE ROW ACCESS POLICY p ON kept GRANT TO (PUBLIC) FILTER USING (n IN (SELECT n FROM scratch))",
        "CREATE TEMP TABLE fed (n INT) WITH (connector = 'file', path = 'in', format = 'json')",
    ],
)
def test_nothing_lasting_depends_on_one(db, tmp_path, statement):
    (tmp_path / "in").mkdir()
    db.execute("CREATE TABLE kept (n INT); CREATE TEMP TABLE scratch (n INT)")
    with refused("", "temporary"):
        db.execute(statement)


def test_a_user_gives_one_no_connector(serve, tmp_path):
    (tmp_path / "in.json").write_text('{"n": 1}\n')
    with denied(sqlstate=("42501", "0A000")):
        Simple(serve(new_user("ana")), "ana")("CREATE TEMP TABLE t (n INT) WITH (connector = 'file', path = 'in.json')")


@pytest.mark.parametrize("last", ["SELECT 1", "BEGIN; INSERT INTO t VALUES ('small')"])
def test_it_goes_with_its_session(server, last):
    server.sql("CREATE TYPE size AS ENUM ('small')")
    leaving, staying = server.connect(), server.connect()
    leaving.execute("CREATE TEMP TABLE t (size size)")
    leaving.execute(last)
    leaving.close()
    # An enum cannot be dropped while a table uses it.
    eventually(lambda: ask(staying, "DROP TYPE size").sqlstate, None, timeout=20)


@pytest.mark.parametrize("last", ["SELECT 1", "CHECKPOINT"])
def test_it_does_not_outlast_a_kill(serve, last):
    server = serve(None, "--data-dir", "data")
    db = server.connect()
    db.execute("CREATE TYPE size AS ENUM ('small'); CREATE TEMP TABLE scratch (n INT, size size)")
    db.execute("INSERT INTO scratch VALUES (1, 'small'); CREATE TABLE kept AS SELECT n FROM scratch")
    db.execute(last)
    db.execute("INSERT INTO scratch VALUES (2, 'small'); INSERT INTO kept VALUES (2)")
    server.kill()
    server = serve(None, "--data-dir", "data")
    admin = Simple(server, "admin")
    assert mentions(admin, "scratch") == []
    assert admin.column("SELECT n FROM kept") == ["1", "2"]
    admin("DROP TYPE size; CREATE TEMP TABLE scratch (s TEXT)")
    assert admin("SELECT * FROM scratch") == []
