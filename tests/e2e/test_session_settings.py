"""A session's search path, settings, prepared statements and role, and `admin`'s password."""

import psycopg
import pytest

from oracle import ask
from product import basic
from readers import Cursor, Prepared, Simple, denied, new_user
from refusal import refused

pytest_plugins = "twins"


def test_a_search_path_of_several_schemas(twins):
    twins.agree("""
        CREATE SCHEMA a; CREATE SCHEMA "B b"
        CREATE TABLE a.t AS SELECT 'a' AS s; CREATE TABLE "B b".t AS SELECT 'b' AS s
        CREATE TABLE "B b".u AS SELECT 'b' AS s; CREATE TABLE public.u AS SELECT 'public' AS s
        SET search_path = absent, a, "B b", public
        SHOW search_path
        SELECT current_schema(), current_schemas(false) AS some, current_schemas(true) AS every
        SELECT * FROM current_schema()
        SELECT t.s, u.s AS other FROM t, u
        UPDATE u SET s = 'changed'
        CREATE VIEW v AS SELECT t.s, u.s AS other FROM t, u
        CREATE MATERIALIZED VIEW m AS SELECT t.s, u.s AS other FROM t, u
        CREATE TABLE u AS SELECT 'new' AS s
        SELECT * FROM u
        SET search_path TO 'public', 'B b'
        SELECT t.s, u.s AS other FROM t, u
        SELECT * FROM a.v UNION ALL SELECT * FROM a.m
        DROP TABLE u
        SELECT * FROM u
        SELECT set_config('search_path', '"B b", a', false)
        SELECT * FROM t
        SET search_path = pg_catalog
        SELECT relname FROM pg_class WHERE relname = 'v'
        SET search_path = ''
        SELECT current_schema()
        !CREATE TABLE nowhere (n INT)
        RESET search_path
        SELECT current_schema()
        -- restart
        SELECT * FROM a.v UNION ALL SELECT * FROM a.m
    """)


def test_types_and_functions_are_found_on_the_path(twins):
    twins.agree("""
        CREATE SCHEMA a; CREATE SCHEMA b
        CREATE TYPE b.size AS ENUM ('small', 'large')
        CREATE FUNCTION a.f(x INT) RETURNS INT RETURN x + 1
        CREATE FUNCTION b.f(x INT) RETURNS INT RETURN x + 2
        SET search_path = public, b, a
        CREATE TABLE t (n INT, size size)
        INSERT INTO t VALUES (1, 'large')
        CREATE VIEW v AS SELECT f(n), size > 'small'::size AS is_large FROM t
        SET search_path = a, b, public
        SELECT f(n) FROM t
        -- restart
        SELECT * FROM v
    """)


def test_the_path_starts_as_public_or_as_the_client_says(server):
    assert server.sql("SHOW search_path") == [("public",)]
    server.sql("CREATE SCHEMA a; CREATE SCHEMA b")
    db = server.connect(options="-c search_path=b,a")
    db.execute("SET search_path = a; RESET search_path")
    assert db.execute("SELECT current_schemas(false)::text[]").fetchone() == (["b", "a"],)


def test_the_databases_name_stands_for_the_catalog(twins):
    name = twins.database
    twins.agree(f"""
        CREATE SCHEMA s
        CREATE TABLE {name}.s.t (n INT)
        INSERT INTO "{name}"."s"."t" VALUES (1)
        CREATE VIEW {name}.s.v AS SELECT {name}.s.t.n FROM {name}.s.t
        CREATE MATERIALIZED VIEW {name}.s.m AS SELECT n FROM {name}.s.v
        COMMENT ON COLUMN {name}.s.t.n IS 'x'
        SELECT current_database(), current_catalog, '{name}.s.t'::regclass
        SELECT table_catalog, table_name FROM {name}.information_schema.tables WHERE table_name IN ('t', 'v')
        SELECT DISTINCT table_catalog, udt_catalog FROM information_schema.columns WHERE table_schema = 's'
        SELECT catalog_name FROM information_schema.schemata WHERE schema_name = 's'
        SELECT datname FROM pg_database WHERE datname = current_database()
        -- restart
        SELECT * FROM {name}.s.m
    """)
    assert twins.server.sql("SELECT * FROM viewmill.s.v, viewmill.s.m") == [(1, 1)]


def test_set_local_ends_with_its_transaction(twins):
    twins.agree("""
        SET timezone = 'Asia/Tokyo'
        SET LOCAL timezone = 'Europe/Paris'
        SHOW timezone
        BEGIN; SET LOCAL timezone = 'Europe/Paris'; SAVEPOINT a; SET LOCAL TIME ZONE 'America/Lima'
        SELECT TIMESTAMPTZ '2025-03-01 12:00:00+00' AS at
        ROLLBACK TO a
        SHOW timezone
        SAVEPOINT b; SET LOCAL timezone = 'Africa/Cairo'; RELEASE b
        SHOW timezone
        COMMIT
        SHOW timezone
        BEGIN; SET LOCAL statement_timeout = '7s'; SET LOCAL timezone = 'Europe/Paris'
        SHOW statement_timeout
        !SELECT 1 / 0
        ROLLBACK
        SHOW timezone
        BEGIN; SET timezone = 'America/Lima'; SET LOCAL timezone = 'Europe/Paris'; COMMIT
        SHOW timezone
        BEGIN; SET LOCAL timezone = 'Europe/Paris'; SET timezone = 'Asia/Tokyo'; COMMIT
        SHOW timezone
        SET LOCAL timezone = 'Europe/Paris'; SHOW timezone
        SHOW timezone
        BEGIN; SET LOCAL timezone TO DEFAULT
        SHOW timezone
        COMMIT
        SHOW timezone
    """)
    control, viewmill = twins.session()
    for statement in ("BEGIN; SET LOCAL timezone = 'Europe/Paris'", "COMMIT"):
        control.execute(statement)
        viewmill.execute(statement)
        assert viewmill.info.parameter_status("TimeZone") == control.info.parameter_status("TimeZone")


def test_a_plain_set_outlasts_a_rollback(db):
    db.execute("BEGIN; SET timezone = 'Asia/Tokyo'; SET LOCAL timezone = 'Europe/Paris'; ROLLBACK")
    assert db.execute("SHOW timezone").fetchone() == ("Asia/Tokyo",)


def test_settings_are_read_and_set_by_functions(twins):
    twins.agree("""
        SELECT set_config('application_name', 'report', false)
        SELECT current_setting('application_name'), current_setting('TimeZone') AS zone
        SELECT setting FROM pg_settings WHERE name = 'application_name'
        BEGIN
        SELECT pg_catalog.set_config('timezone', 'Asia/Tokyo', true)
        SELECT TIMESTAMPTZ '2025-03-01 12:00:00+00' AS at
        COMMIT
        SHOW timezone
        SELECT current_setting('app.tenant', true)
        SET app.tenant = 'north'
        SELECT current_setting('app.tenant')
        SELECT set_config('app.tenant', 'south', false)
        SELECT current_setting('app.tenant')
        b: SELECT current_setting('app.tenant', true)
        SELECT name, current_setting(name) FROM (VALUES ('jit'), ('standard_conforming_strings'),
          ('server_encoding'), ('transaction_isolation')) AS v (name)
        !SELECT set_config('timezone', 'Nowhere/Land', false)
        SET TIME ZONE INTERVAL '+03:00' HOUR TO MINUTE
        SELECT TIMESTAMPTZ '2025-03-01 12:00:00+00' AS at
        UNLISTEN *
        UNLISTEN some_channel
    """)


def test_show_all_lists_what_show_gives(twins):
    twins.agree("SET timezone = 'Asia/Tokyo'")
    control, viewmill = twins.session()
    listed = ask(viewmill, "SHOW ALL")
    assert listed.names == ask(control, "SHOW ALL").names
    # A setting's name has no case.
    settings = {name.lower(): value for name, value, _ in listed.rows}
    assert settings["timezone"] == "Asia/Tokyo" and {"search_path", "server_version", "freshness"} <= set(settings)
    assert {name: ask(viewmill, f"SHOW {name}").rows[0][0] for name in settings} == settings


def test_prepare_execute_and_deallocate(twins):
    twins.agree("""
        CREATE TABLE t (id INT PRIMARY KEY, day DATE, note TEXT)
        PREPARE put (INT, DATE, TEXT) AS INSERT INTO t VALUES ($1, $2, $3) RETURNING id
        EXECUTE put (1, '2025-03-01', 'it''s')
        EXECUTE put (1 + 1, DATE '2025-03-01' + 1, NULL)
        !EXECUTE put (1, NULL, NULL)
        !EXECUTE put (3)
        !EXECUTE put ('x', NULL, NULL)
        PREPARE get AS SELECT * FROM t WHERE id >= $1 OR id = $1 - 5
        EXECUTE get (2)
        EXECUTE GET ('1')
        EXECUTE get (NULL)
        b: !EXECUTE get (1)
        !PREPARE broken AS SELECT * FROM absent
        !EXECUTE broken
        BEGIN; PREPARE counted AS SELECT COUNT(*) FROM t; ROLLBACK
        PREPARE gone (INT) AS DELETE FROM t WHERE id = $1
        EXECUTE gone (1)
        EXECUTE counted
        DEALLOCATE get
        !DEALLOCATE get
        !EXECUTE get (1)
        DEALLOCATE PREPARE put
        DEALLOCATE ALL
        !EXECUTE counted
        PREPARE counted AS SELECT 1 AS n
        DISCARD ALL
        !EXECUTE counted
    """)


TEAMS = f"""
{new_user("ana")} {new_user("bo")}
CREATE ROLE staff; CREATE ROLE eu; CREATE ROLE us; GRANT staff TO eu; GRANT eu TO ana;
CREATE TABLE t (id INT PRIMARY KEY, team TEXT);
INSERT INTO t VALUES (1, 'ana'), (2, 'eu'), (3, 'us'), (4, 'bo'), (5, 'all');
CREATE TABLE diary AS SELECT 1 AS n;
GRANT SELECT ON t TO staff, us, bo; GRANT SELECT ON diary TO ana;
CREATE ROW ACCESS POLICY own ON t GRANT TO (staff, us, bo) FILTER USING (team = current_user());
CREATE ROW ACCESS POLICY common ON t GRANT TO (ana) FILTER USING (team = 'all');
"""
IDS = "SELECT id FROM t"
WHO = "SELECT current_user, session_user"


@pytest.fixture
def teams(serve):
    return serve(TEAMS)


def test_admin_becomes_just_another_user(teams):
    admin = Simple(teams, "admin")
    admin("SET ROLE bo")
    assert admin(WHO) == [("bo", "admin")]
    assert admin.column(IDS) == ["4"]
    assert admin("SELECT relname FROM pg_class WHERE relname = 'diary'") == []
    for statement in ("SELECT * FROM diary", "CREATE TABLE u (n INT)", "GRANT SELECT ON diary TO bo", "CHECKPOINT"):
        with denied():
            admin(statement)
    admin("SET ROLE ana")
    assert admin.column(IDS) == ["1", "5"]
    for back in ("RESET ROLE", "SET ROLE NONE", "DISCARD ALL"):
        admin("SET ROLE bo")
        admin(back)
        assert admin(WHO) == [("admin", "admin")]
        assert len(admin(IDS)) == 5


@pytest.mark.parametrize("client", [Simple, Prepared])
def test_a_role_has_only_its_own_grants_and_policies(teams, client):
    ana = client(teams, "ana")
    for role in ("eu", "staff"):
        assert ana.column(IDS) == ["1", "5"]
        assert ana.column("SELECT n FROM diary") == ["1"]
        ana(f"SET ROLE {role}")
        assert ana(WHO) == [(role, "ana")]
        assert ana.column(IDS) == ["1"]
        with denied():
            ana("SELECT n FROM diary")
        ana("RESET ROLE")


def test_a_view_names_the_login_under_any_role(teams):
    teams.sql("CREATE VIEW me AS SELECT current_user() AS name, is_member('eu'); GRANT SELECT ON me TO staff")
    assert Simple(teams, "ana")("SET ROLE staff; SELECT * FROM me") == [("ana", "True")]


def test_a_user_takes_no_role_that_they_lack(teams):
    ana = Simple(teams, "ana")
    for role in ("us", "bo", "admin"):
        for statement in ("SET ROLE {}", "SET role = '{}'", "SELECT set_config('role', '{}', false)"):
            with denied():
                ana(statement.format(role))
        ask(ana.db, f"SET SESSION AUTHORIZATION {role}")
        ask(ana.db, f"SELECT set_config('session_authorization', '{role}', false)")
        assert ana(WHO) == [("ana", "ana")]
    assert ana.column(IDS) == ["1", "5"]


def test_set_local_role_ends_with_its_transaction(teams):
    admin = Simple(teams, "admin")
    admin("BEGIN; SET LOCAL ROLE bo; SAVEPOINT a; SET LOCAL ROLE ana")
    assert admin.column(IDS) == ["1", "5"]
    admin("ROLLBACK TO a")
    assert admin.column(IDS) == ["4"]
    admin("COMMIT")
    assert len(admin(IDS)) == 5


def test_a_prepared_statement_runs_with_the_present_role(teams):
    admin = Simple(teams, "admin")
    admin(f"PREPARE ids AS {IDS}; PREPARE diary AS SELECT * FROM diary; EXECUTE ids; SET ROLE bo")
    assert admin.column("EXECUTE ids") == ["4"]
    with denied():
        admin("EXECUTE diary")


@pytest.mark.parametrize("loss", ["REVOKE eu FROM ana", "REVOKE staff FROM eu"])
def test_losing_the_role_stops_the_next_statement(teams, loss):
    ana = Simple(teams, "ana")
    ana("SET ROLE staff")
    assert ana.column(IDS) == ["1"]
    teams.sql(loss)
    with denied():
        ana(IDS)


def test_only_admin_subscribes_under_a_role(teams):
    subscribe = "DECLARE c CURSOR FOR SUBSCRIBE t"
    ana, admin = Simple(teams, "ana"), Simple(teams, "admin")
    ana("SET ROLE eu")
    with denied(sqlstate=""):
        ana(subscribe)
    assert Cursor(teams, "ana", "t").next_epoch() == [("1", "1", "ana"), ("1", "5", "all")]
    admin("SET ROLE bo")
    admin(subscribe)
    assert [row[1:] for row in admin("FETCH ALL c")] == [("1", "4", "bo")]


def accepted(server, *passwords):
    """Those with which `admin` can log in, which must be the same on both ports."""

    def logs_in(password):
        try:
            server.connect(password=password)
        except psycopg.OperationalError:
            return False
        return True

    by_http = [p for p in passwords if server.http("POST", "/v1/sql", "SELECT 1", basic("admin", p)).status == 200]
    assert by_http == list(filter(logs_in, passwords))
    return by_http


def test_admins_password_changes_with_no_restart(serve, tmp_path):
    def start(password):
        return serve(None, "--data-dir", "data", env={"VIEWMILL_ADMIN_PASSWORD": password})

    server = start("first word")
    server.sql(new_user("ana"))
    with denied():
        Simple(server, "ana")("ALTER USER admin PASSWORD 'taken'")
    changer, other = server.connect(), server.connect()
    assert accepted(server, "first word") == ["first word"]
    changer.execute("ALTER USER admin PASSWORD 'second word'")
    with refused("42501"):
        other.execute("SELECT 1")
    assert accepted(server, "second word", "first word") == ["second word"]
    changer.execute("CHECKPOINT")
    server.kill()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"second word" in path.read_bytes()]
    server = start("first word")
    assert accepted(server, "second word", "first word") == ["second word"]
    for given in ("third word", "first word"):
        server.kill()
        server = start(given)
        assert accepted(server, given, "second word") == [given]
