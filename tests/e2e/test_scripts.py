"""A script that is given to `serve` is applied once. A client's statement is never passed over."""

import pytest

from contents import shows
from product import ANY_PORTS, command
from readers import Simple, denied, new_user
from refusal import refused

DATA = ("--data-dir", "data")
TABLE = "CREATE TABLE t (n INT);"
ONE = "INSERT INTO t VALUES (1);"
TWO = "INSERT INTO t VALUES (2);"


@pytest.fixture(params=[False, True], ids=["log", "checkpoint"])
def start(request, serve):
    """`start(script)` kills the last server, and starts another on its folder."""
    started = []

    def start(script):
        if started:
            if request.param:
                started[-1].sql("CHECKPOINT")
            started[-1].kill()
        started.append(serve(script, *DATA))
        return started[-1]

    return start


def numbers(server):
    return [n for (n,) in server.sql("SELECT n FROM t ORDER BY n")]


def test_a_restart_drops_nothing_and_seeds_nothing_again(start):
    script = f"""
        DROP TABLE IF EXISTS t; {TABLE} {ONE}
        CREATE TABLE keyed (id INT PRIMARY KEY, n INT);
        INSERT INTO keyed VALUES (1, 10), (2, 20);
        UPDATE keyed SET n = n + 1;
    """
    start(script).sql(f"{TWO} DELETE FROM keyed WHERE id = 2")
    for _ in range(2):
        shows(start(script), {"t": [(1,), (2,)], "keyed": [(1, 11)]})


def test_what_has_been_replaced_dropped_or_revoked_stays_so(start):
    script = f"""
        {TABLE} {ONE} {TWO} {new_user("ana")} {new_user("gone")}
        CREATE MATERIALIZED VIEW replaced AS SELECT SUM(n) AS n FROM t;
        CREATE MATERIALIZED VIEW dropped AS SELECT n FROM t;
        GRANT SELECT ON t TO ana;
    """
    server = start(script)
    server.sql("CREATE OR REPLACE MATERIALIZED VIEW replaced AS SELECT SUM(10 * n) AS n FROM t")
    server.sql("DROP MATERIALIZED VIEW dropped; REVOKE SELECT ON t FROM ana; DROP USER gone")
    server = start(script)
    assert server.sql("SELECT * FROM replaced") == [(30,)]
    with refused("42P01"):
        server.sql("SELECT * FROM dropped")
    with denied():
        Simple(server, "ana")("SELECT * FROM t")
    assert "gone" not in str(server.sql("SHOW USERS"))


def test_an_added_statement_runs_once_and_a_respelled_one_does_not(start):
    start(TABLE + ONE)
    longer = f"create table T (n int); {TWO}\n-- The first row.\ninsert  into t\nvalues (1);"
    for _ in range(2):
        assert numbers(start(longer)) == [1, 2]


def test_a_statement_that_is_there_twice_runs_twice(start):
    for _ in range(2):
        assert numbers(start(TABLE + ONE + ONE)) == [1, 1]


def test_only_the_last_script_counts(start):
    start(TABLE + ONE)
    assert numbers(start(TABLE)) == [1]
    assert numbers(start(TABLE + ONE)) == [1, 1]


def test_a_start_with_no_script_forgets_nothing(start):
    start(TABLE + ONE)
    start(None)
    assert numbers(start(TABLE + ONE)) == [1]


def test_use_and_queries_always_run(start):
    script = f"CREATE SCHEMA shop; USE shop; {TABLE} {ONE} SELECT SUM(n) + 4100 AS answer FROM t;"
    assert "4101" in start(script).printed
    server = start(script + "CREATE TABLE added AS SELECT 7 AS n")
    assert "4101" in server.printed
    assert server.sql("SELECT * FROM shop.added") == [(7,)]


def test_a_script_that_failed_goes_on_from_its_fault(serve, tmp_path):
    script = f"{TABLE} {ONE} INSERT INTO t SELECT n FROM missing; BEGIN; {TWO} COMMIT;"
    (tmp_path / "script.sql").write_text(script)
    for _ in range(2):
        done = command("serve", "script.sql", *DATA, *ANY_PORTS, cwd=tmp_path)
        assert done.returncode == 1 and "missing" in done.stderr, done.stderr
    for _ in range(2):
        server = serve("CREATE TABLE missing AS SELECT 5 AS n;" + script, *DATA)
        assert numbers(server) == [1, 2, 5]
        server.kill()


def test_a_transaction_that_failed_is_run_again_whole(serve, tmp_path):
    script = f"{TABLE} BEGIN; {ONE} INSERT INTO t SELECT n FROM missing; COMMIT;"
    (tmp_path / "script.sql").write_text(script)
    assert command("serve", "script.sql", *DATA, *ANY_PORTS, cwd=tmp_path).returncode == 1
    assert numbers(serve("CREATE TABLE missing AS SELECT 5 AS n;" + script, *DATA)) == [1, 5]


def test_a_client_may_repeat_the_scripts_statements(start):
    view = "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT * FROM t;"
    start(TABLE + ONE + view)
    server = start(TABLE + ONE + view)
    with refused("42P07"):
        server.sql(TABLE)
    server.sql(ONE)
    add_column = "ALTER TABLE t ADD COLUMN m INT DEFAULT 7"
    server.sql(add_column)
    with refused("42701"):
        server.sql(add_column)
    server.sql(view)
    assert server.sql("SELECT * FROM v") == [(1, 7), (1, 7)]
