"""Users who make and own things: what they may do, and that nothing of theirs gets round a policy."""

import pytest

from catalogs import mentions
from oracle import ask
from readers import Cursor, Denied, Http, Simple, denied, new_user
from refusal import refused

DATA = ("--data-dir", "data", "--workers", "2")
SHOP = f"""
{"".join(map(new_user, ["ana", "bo", "cy"]))}
CREATE SCHEMA work; GRANT CREATE, USAGE ON SCHEMA work TO ana, bo;
CREATE TABLE pay (id INT PRIMARY KEY, team TEXT, n INT);
INSERT INTO pay VALUES (1, 'ana', 1111), (2, 'bo', 2222), (3, 'cy', 3333);
GRANT SELECT ON pay TO ana;
"""
OWN_ROWS = "CREATE ROW ACCESS POLICY own ON pay GRANT TO (PUBLIC) FILTER USING (team = current_user())"
MASK = "CREATE MASKING POLICY hide ON pay (n) USING DEFAULT EXCEPT (ana, cy)"
THINGS = """
CREATE TYPE work.size AS ENUM ('small');
CREATE TABLE work.t (id SERIAL PRIMARY KEY, n INT, spare INT);
INSERT INTO work.t (n) VALUES (1), (2);
CREATE INDEX i ON work.t (n);
CREATE VIEW work.v AS SELECT n FROM work.t;
CREATE MATERIALIZED VIEW work.m AS SELECT SUM(n) AS n FROM work.v;
"""
OWNERS_STATEMENTS = [
    "COMMENT ON TABLE work.t IS 'x'",
    "COMMENT ON COLUMN work.t.n IS 'x'",
    "COMMENT ON TYPE work.size IS 'x'",
    "COMMENT ON INDEX work.i IS 'x'",
    "GRANT SELECT ON work.m TO cy",
    "REVOKE SELECT ON work.m FROM bo",
    "CREATE INDEX j ON work.t (id, n)",
    "ALTER TABLE work.t ADD COLUMN extra INT",
    "ALTER TABLE work.t ADD UNIQUE (extra)",
    "ALTER TABLE work.t DROP COLUMN spare",
    "ALTER TABLE work.t ALTER n TYPE BIGINT",
    "ALTER TABLE work.t RENAME id TO key",
    "CREATE OR REPLACE VIEW work.v AS SELECT n * 2 AS n FROM work.t",
    "CREATE OR REPLACE MATERIALIZED VIEW work.m AS SELECT MAX(n) AS n FROM work.v",
    "REFRESH MATERIALIZED VIEW work.m",
    "ALTER MATERIALIZED VIEW work.m REBUILD",
    "ALTER INDEX work.i RENAME TO k",
    "DROP INDEX work.k",
    "CREATE OR REPLACE TABLE work.t AS SELECT 5 AS n",
    "ALTER VIEW work.v RENAME TO w",
    "ALTER TABLE work.t RENAME TO u",
    "DROP TYPE work.size",
    "DROP MATERIALIZED VIEW work.m",
    "DROP TABLE work.u CASCADE",
]


class Shop:
    """A server, and a session for each user."""

    def __init__(self, serve):
        self._serve, self.server, self._sessions = serve, serve(SHOP, *DATA), {}

    def __getattr__(self, user):
        if user not in self._sessions:
            self._sessions[user] = Simple(self.server, user)
        return self._sessions[user]

    def restart(self):
        self.server.kill()
        self.server, self._sessions = self._serve(None, *DATA), {}


@pytest.fixture
def shop(serve):
    return Shop(serve)


def not_denied(session, statements):
    """The answer to each statement that is not refused for want of a privilege."""
    answers = {statement: ask(session.db, statement) for statement in statements}
    return {statement: str(answer) for statement, answer in answers.items() if answer.sqlstate != "42501"}


def test_only_the_owner_changes_what_they_made(shop):
    shop.ana(THINGS)
    assert not_denied(shop.bo, ["SELECT * FROM work.t", "SELECT * FROM work.m", "INSERT INTO work.t VALUES (9)"]) == {}
    shop.restart()
    shop.ana("GRANT ALL ON work.t TO bo; GRANT SELECT ON work.v TO bo; GRANT SELECT ON work.m TO bo")
    shop.bo("INSERT INTO work.t (n) VALUES (4)")
    assert shop.bo("SELECT * FROM work.m") == Http(shop.server, "ana")("SELECT * FROM work.m") == [("7",)]
    owners = "SELECT DISTINCT pg_get_userbyid(relowner) FROM pg_class WHERE relnamespace = 'work'::regnamespace"
    assert shop.admin.column(owners) == ["ana"]
    for statement in OWNERS_STATEMENTS:
        assert not_denied(shop.bo, [statement]) == {}
        shop.ana(statement)
    assert shop.admin(owners) == []


def test_the_machine_and_the_rules_stay_admins(shop, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    shop.ana(THINGS)
    statements = [
        "CREATE TABLE public.x (n INT)",
        "CREATE VIEW public.x AS SELECT 1 AS n",
        "CREATE TYPE public.x AS ENUM ('a')",
        "CREATE INDEX ON pay (n)",
        "CREATE SCHEMA x",
        "ALTER SCHEMA work RENAME TO x",
        "COMMENT ON SCHEMA work IS 'x'",
        "DROP SCHEMA work CASCADE",
        "CREATE TABLE work.x (n INT) WITH (connector = 'file', path = 'in.csv')",
        "CREATE OR REPLACE TABLE work.t (n INT) WITH (connector = 'file', path = 'in.csv')",
        "CREATE TABLE work.x (n INT) WITH (envelope = env('HOME'))",
        "CREATE TEMP TABLE x (n INT) WITH (envelope = env('HOME'))",
        "CREATE EXTERNAL TABLE work.x OPTIONS (format = 'CSV', uris = ['in.csv'])",
        "CREATE SINK work.x FROM work.t WITH (connector = 'file', path = 'out')",
        "CREATE CONNECTION x WITH (type = 'postgres', host = '127.0.0.1', database = 'x', user = 'x')",
        "CREATE FUNCTION work.f() RETURNS INT RETURN 1",
        "CREATE ROW ACCESS POLICY p ON work.t GRANT TO (bo) FILTER USING (true)",
        "CREATE MASKING POLICY p ON work.t (n) USING NULL",
        "DROP ALL ROW ACCESS POLICIES ON work.t",
        "ALTER TABLE work.t OWNER TO bo",
        "ALTER TABLE pay OWNER TO ana",
        "GRANT SELECT ON pay TO bo",
        "GRANT SELECT ON SCHEMA work TO bo",
        "GRANT CREATE ON SCHEMA work TO cy",
        "CREATE ROLE x",
        "CREATE VIEW work.x AS SELECT * FROM work.absent",
    ]
    assert not_denied(shop.ana, statements) == {}
    assert ask(shop.ana.db, "ALTER TABLE work.t SET OPTIONS (connector = 'file', path = 'in.csv')").sqlstate
    shop.admin("REVOKE CREATE ON SCHEMA work FROM ana")
    with denied():
        shop.ana("CREATE TABLE work.x (n INT)")
    assert shop.ana("SELECT * FROM work.m") == [("3",)]


def test_admin_gives_things_to_another_owner(shop):
    shop.ana(THINGS + "DROP TYPE work.size")
    shop.admin("ALTER USER ana RENAME TO anna; ALTER USER anna RENAME TO ana")
    for thing in ("TABLE work.t", "VIEW work.v", "MATERIALIZED VIEW work.m"):
        with refused("2BP01"):
            shop.server.sql("DROP USER ana")
        shop.admin(f"ALTER {thing} OWNER TO bo")
    with refused("42704"):
        shop.server.sql("ALTER TABLE work.t OWNER TO nobody")
    assert not_denied(shop.ana, ["SELECT * FROM work.t", "DROP MATERIALIZED VIEW work.m"]) == {}
    shop.admin("DROP USER ana")
    shop.restart()
    assert shop.bo("SELECT * FROM work.m") == [("3",)]
    shop.bo("DROP INDEX work.i; DROP TABLE work.t CASCADE")
    shop.admin("DROP USER bo")


def test_an_owner_who_is_given_a_source_cannot_point_it_elsewhere(shop, tmp_path):
    for name in ("in.csv", "other.csv"):
        (tmp_path / name).write_text("n\n1\n")
    shop.admin("CREATE TABLE work.fed (n INT) WITH (connector = 'file', path = 'in.csv')")
    ask(shop.admin.db, "ALTER TABLE work.fed OWNER TO ana")
    assert not_denied(shop.ana, ["ALTER TABLE work.fed SET OPTIONS (path = 'other.csv')"]) == {}


@pytest.mark.parametrize(
    "user, dependant, is_named",
    [
        ("bo", "CREATE VIEW work.theirs AS SELECT n FROM work.t", False),
        ("admin", "CREATE MATERIALIZED VIEW theirs AS SELECT n FROM work.v", False),
        ("admin", "CREATE FUNCTION vault.theirs() RETURNS INT RETURN (SELECT MAX(n) FROM work.t)", False),
        ("admin", "CREATE SINK theirs FROM work.t WITH (connector = 'null')", True),
    ],
    ids=["view", "deep view", "function", "sink"],
)
def test_what_others_depend_on_stays_and_no_hidden_name_is_told(shop, user, dependant, is_named):
    shop.admin("CREATE SCHEMA vault")
    shop.ana("CREATE TABLE work.t (id INT, n INT); CREATE VIEW work.v AS SELECT n FROM work.t")
    shop.ana("GRANT SELECT ON work.t TO bo")
    getattr(shop, user)(dependant)
    for statement in ("DROP TABLE work.t", "DROP TABLE work.t CASCADE", "ALTER TABLE work.t DROP COLUMN n"):
        with pytest.raises(Denied, match="^(2BP01|42501)") as caught:
            shop.ana(statement)
        assert is_named or "theirs" not in str(caught.value), statement
    shop.ana("ALTER TABLE work.t RENAME TO u")
    said = ask(shop.ana.db, "ALTER TABLE work.u ALTER n TYPE BYTEA USING NULL")
    assert is_named or "theirs" not in f"{said} {shop.ana.notices} {mentions(shop.ana, 'theirs')}"


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_view_lasts_only_as_long_as_its_owners_grant(shop, kind):
    shop.ana(f"CREATE {kind} work.v AS SELECT id FROM pay; GRANT SELECT ON work.v TO bo")
    shop.bo(f"CREATE {kind} work.above AS SELECT id FROM work.v; GRANT SELECT ON work.above TO cy")
    shop.admin("CREATE VIEW admins AS SELECT id FROM work.v; GRANT SELECT ON admins TO cy")
    reads = [("ana", "work.v"), ("bo", "work.v"), ("bo", "work.above"), ("cy", "work.above"), ("cy", "admins")]
    for user, view in reads:
        assert getattr(shop, user).column(f"SELECT id FROM {view}") == ["1", "2", "3"]
    shop.admin("REVOKE SELECT ON pay FROM ana; GRANT SELECT (team) ON pay TO ana")
    for _ in range(2):
        for user, view in reads:
            assert not_denied(getattr(shop, user), [f"SELECT id FROM {view}"]) == {}, user
        assert len(shop.admin("SELECT id FROM work.above")) == 3
        shop.restart()
    shop.admin("GRANT SELECT (id) ON pay TO ana")
    assert len(shop.cy("SELECT id FROM work.above")) == 3


def test_a_subscription_ends_when_the_owner_loses_the_grant(shop):
    shop.ana("CREATE MATERIALIZED VIEW work.v AS SELECT id FROM pay; GRANT SELECT ON work.v TO bo")
    subscriber = Cursor(shop.server, "bo", "work.v")
    assert len(subscriber.next_epoch()) == 3
    shop.admin("REVOKE SELECT ON pay FROM ana")
    shop.admin("INSERT INTO pay VALUES (4, 'bo', 4444)")
    with denied():
        subscriber.next_epoch("10s")


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
@pytest.mark.parametrize("is_policy_first", [True, False])
def test_each_readers_policies_apply_beneath_a_view(shop, kind, is_policy_first):
    shop.admin(OWN_ROWS if is_policy_first else "SELECT 1")
    shop.ana(f"CREATE {kind} work.v AS SELECT SUM(n) AS n FROM pay; GRANT SELECT ON work.v TO bo")
    shop.admin("SELECT 1" if is_policy_first else OWN_ROWS)
    assert shop.ana("SELECT * FROM work.v") == shop.ana("SELECT SUM(n) FROM pay") == [("1111",)]
    with denied():
        shop.bo("SELECT * FROM work.v")
    shop.admin("GRANT SELECT ON pay TO bo")
    assert shop.bo("SELECT * FROM work.v") == [("2222",)]
    assert shop.admin("SELECT * FROM work.v") == [("6666",)]


def test_a_views_failures_and_sizes_tell_its_owner_nothing_of_hidden_rows(shop):
    shop.admin(OWN_ROWS)
    statements = [
        "CREATE MATERIALIZED VIEW work.failing AS SELECT team, ('x' || n)::int AS n FROM pay WHERE id > 1",
        "SELECT * FROM work.failing",
        "REFRESH MATERIALIZED VIEW work.failing",
        "ALTER MATERIALIZED VIEW work.failing REBUILD",
        "CREATE MATERIALIZED VIEW work.held REFRESH MANUAL AS SELECT ('x' || n)::int AS n FROM pay WHERE id > 1",
        "REFRESH MATERIALIZED VIEW work.held",
        "SELECT * FROM work.held",
        "SELECT * FROM information_schema.task_runs",
        "CREATE MATERIALIZED VIEW work.doubled AS SELECT team, n FROM pay, (VALUES (1), (2)) AS two (x) WHERE id > 1",
        "CREATE UNIQUE INDEX ON work.doubled (n)",
        "CREATE MATERIALIZED VIEW work.parted PARTITION BY (n) AS SELECT n FROM pay",
        "SHOW PARTITIONS FROM work.parted",
        "SELECT partition_name FROM information_schema.partitions",
        "SELECT name, error, last_refresh_error_message, inactive_reason FROM information_schema.materialized_views",
    ]
    said = [f"{statement} {ask(shop.ana.db, statement)}" for statement in statements] + shop.ana.notices
    assert [text for text in said if "x2222" in text or "x3333" in text or "'2222'" in text or "(2222" in text] == []
    counted = shop.ana.db.execute("CREATE MATERIALIZED VIEW work.every AS SELECT * FROM pay")
    assert counted.rowcount != 3
    sizes = """SELECT table_rows::bigint FROM information_schema.materialized_views WHERE name LIKE '%every'
        UNION ALL SELECT reltuples::bigint FROM pg_class WHERE relname = 'every'"""
    assert "3" not in shop.ana.column(sizes)


EMPTY = "CREATE TABLE work.copy (n INT);"
FILLS = {
    "as": "CREATE TABLE work.copy AS SELECT n FROM pay WHERE id = 1",
    "insert": EMPTY + "INSERT INTO work.copy SELECT n FROM pay WHERE id = 1",
    "values": EMPTY + "INSERT INTO work.copy VALUES ((SELECT MIN(n) FROM pay))",
    "update": EMPTY + "INSERT INTO work.copy VALUES (0); UPDATE work.copy SET n = pay.n FROM pay WHERE id = 1",
    "delete": EMPTY
    + "INSERT INTO work.copy VALUES (1111), (9); DELETE FROM work.copy WHERE n < (SELECT MIN(n) FROM pay)",
    "merge": EMPTY + "MERGE INTO work.copy USING pay ON false WHEN NOT MATCHED AND id = 1 THEN INSERT VALUES (pay.n)",
    "temporary": "CREATE TEMP TABLE a AS SELECT n FROM pay WHERE id = 1; CREATE TABLE work.copy AS SELECT * FROM a",
    "view": "CREATE VIEW work.a AS SELECT MIN(n) AS n FROM pay; CREATE TABLE work.copy AS SELECT * FROM work.a",
    "second copy": "CREATE TABLE work.a AS SELECT MIN(n) AS n FROM pay; CREATE TABLE work.b AS SELECT * FROM work.a;"
    "DROP TABLE work.a; ALTER TABLE work.b RENAME TO copy",
    "replace": EMPTY + "CREATE OR REPLACE TABLE work.copy AS SELECT MIN(n) AS n FROM pay",
    "retype": "CREATE TABLE work.copy AS SELECT MIN(n) AS n FROM pay; ALTER TABLE work.copy ALTER n TYPE BIGINT",
}


@pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS)
def test_a_copy_is_closed_to_those_whom_its_sources_policy_binds(shop, fill):
    shop.admin(MASK)
    for statement in fill.split(";"):
        shop.ana(statement)
    shop.ana("CREATE MATERIALIZED VIEW work.above AS SELECT MAX(n) FROM work.copy")
    shop.ana("GRANT ALL ON work.copy TO PUBLIC; GRANT SELECT ON work.above TO PUBLIC")
    reads = ["SELECT * FROM work.copy", "SELECT * FROM work.above", "DECLARE c CURSOR FOR SUBSCRIBE work.copy"]
    assert not_denied(shop.bo, [*reads, "UPDATE work.copy SET n = n RETURNING n"]) == {}
    shop.restart()
    assert not_denied(shop.bo, reads) == {}
    for user in (shop.ana, shop.cy):
        assert user("SELECT * FROM work.copy, work.above") == [("1111", "1111")]


def test_a_copy_follows_later_policies_and_outlasts_its_source(shop):
    shop.ana(f"{FILLS['as']}; GRANT SELECT ON work.copy TO bo")
    assert shop.bo("SELECT * FROM work.copy") == [("1111",)]
    for change in (OWN_ROWS, "ALTER TABLE pay RENAME TO wages", "DROP TABLE wages"):
        shop.admin(change)
        assert not_denied(shop.bo, ["SELECT * FROM work.copy"]) == {}, change
        assert shop.ana("SELECT * FROM work.copy") == [("1111",)]


def test_a_writer_cannot_pass_rows_to_the_tables_owner(shop):
    shop.admin(OWN_ROWS)
    shop.bo("CREATE TABLE work.inbox (n INT); GRANT INSERT ON work.inbox TO ana")
    shop.ana("INSERT INTO work.inbox SELECT n FROM pay")
    for statement in (
        "SELECT * FROM work.inbox",
        "DELETE FROM work.inbox WHERE n > 0 RETURNING n",
        "CREATE TABLE work.again AS SELECT * FROM work.inbox; SELECT * FROM work.again",
        "ALTER TABLE work.inbox ALTER n TYPE INT USING ('x' || n)::int",
        "ALTER TABLE work.inbox ALTER n TYPE DECIMAL(2,0)",
    ):
        answer = ask(shop.bo.db, statement)
        assert answer.sqlstate and "1111" not in str(answer), (statement, answer)


def test_admins_policy_binds_the_owner(shop):
    shop.ana("CREATE TABLE work.t (id INT PRIMARY KEY, n INT, spare INT); INSERT INTO work.t VALUES (1, 10), (2, 20)")
    shop.admin("CREATE ROW ACCESS POLICY p ON work.t GRANT TO (ana) FILTER USING (id = 1)")
    assert shop.ana.column("SELECT n FROM work.t") == ["10"]
    changes = ["DROP COLUMN spare", "RENAME spare TO other", "ALTER id TYPE BIGINT USING 3 - id"]
    statements = [f"ALTER TABLE work.t {change}" for change in changes]
    statements += ["UPDATE work.t SET id = 3 - id", "DROP ALL ROW ACCESS POLICIES ON work.t"]
    assert not_denied(shop.ana, statements) == {}
    ask(shop.ana.db, "ALTER TABLE work.t RENAME TO u; ALTER TABLE work.u RENAME TO t")
    assert shop.ana.column("SELECT n FROM work.t") == ["10"]


def test_a_view_of_the_catalog_lists_what_its_reader_may_see(shop):
    shop.ana("CREATE VIEW work.names AS SELECT tablename FROM pg_tables; GRANT SELECT ON work.names TO bo")
    assert shop.ana("SELECT * FROM work.names") == [("pay",)]
    assert shop.bo("SELECT * FROM work.names") == []
