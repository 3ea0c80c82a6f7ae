"""Renaming relations, schemas and columns: all that depends on them follows, also through a restart."""

import pytest

from contents import delivered, summed
from oracle import ask
from product import eventually
from readers import Cursor, Simple, denied, new_user
from refusal import refused
from topics import fresh

pytest_plugins = "twins"

DATA = ("--data-dir", "data")
SHOP = """
CREATE SCHEMA s
CREATE TYPE s.size AS ENUM ('small', 'large')
CREATE TABLE s.t (id SERIAL PRIMARY KEY, k TEXT DEFAULT 'a', n INT CHECK (n > 0), size s.size DEFAULT 'small')
CREATE TABLE labels (k TEXT, label TEXT)
INSERT INTO s.t (k, n) VALUES ('a', 1), ('b', 2)
INSERT INTO labels VALUES ('a', 'first'), ('b', 'second')
CREATE UNIQUE INDEX by_n ON s.t (n)
CREATE FUNCTION s.most() RETURNS INT RETURN (SELECT MAX(n) FROM s.t)
CREATE VIEW s.plain AS SELECT t.id, k, s.t.n, label FROM s.t JOIN labels USING (k)
CREATE MATERIALIZED VIEW s.totals AS SELECT label, SUM(n) AS total FROM s.plain GROUP BY label
CREATE MATERIALIZED VIEW top AS SELECT totals.*, s.most() FROM s.totals WHERE total > 1
CREATE VIEW starred AS SELECT * FROM s.t WHERE size = 'small'::s.size
COMMENT ON TABLE s.t IS 'The table'
COMMENT ON COLUMN s.t.n IS 'The column'
COMMENT ON SCHEMA s IS 'The schema'
COMMENT ON SCHEMA public IS NULL
COMMENT ON INDEX s.by_n IS 'The index'
"""
CATALOG = """
SELECT nspname, relname, relkind, obj_description(c.oid, 'pg_class') AS own, col_description(c.oid, 3) AS third,
  obj_description(n.oid, 'pg_namespace') AS schemas FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE nspname NOT IN ('pg_catalog', 'pg_toast', 'information_schema') AND relkind <> 'S' AND relname NOT LIKE '%pkey'
"""


@pytest.mark.parametrize(
    "renames, table, schema",
    [
        ('ALTER TABLE s.t RENAME TO "New T"', 's."New T"', "s"),
        ("ALTER VIEW s.plain RENAME TO p; ALTER MATERIALIZED VIEW s.totals RENAME TO plain", "s.t", "s"),
        ("ALTER TABLE s.totals RENAME TO m; ALTER INDEX s.by_n RENAME TO i", "s.t", "s"),
        ("ALTER SCHEMA s RENAME TO z; CREATE SCHEMA s; CREATE TABLE s.t (n INT)", "z.t", "z"),
        ("ALTER TABLE s.t RENAME n TO label; ALTER TABLE s.t RENAME COLUMN k TO n", "s.t", "s"),
        ('ALTER TABLE s.t RENAME id TO "select"; ALTER TABLE labels RENAME k TO total', "s.t", "s"),
    ],
    ids=["table", "views", "index", "schema", "columns", "keys"],
)
def test_dependants_follow(twins, renames, table, schema):
    twins.agree(SHOP)
    twins.agree(renames)
    for number, between in enumerate(["", "-- restart", "-- checkpoint\n-- restart"], start=3):
        twins.agree(f"""{between}
INSERT INTO {table} VALUES (DEFAULT, DEFAULT, {number}) RETURNING *
!INSERT INTO {table} VALUES (100, 'a', 0)
!INSERT INTO {table} VALUES (100, 'a', 1)
-- refresh
SELECT * FROM top
SELECT * FROM starred
SELECT {schema}.most()
!DROP TABLE {table}{CATALOG}""")
    twins.agree(f"DROP TABLE {table} CASCADE{CATALOG}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT n FROM t",
        "SELECT x.n AS m, t.k FROM t AS x JOIN t ON x.n = t.n",
        "SELECT * FROM t NATURAL JOIN u",
        "SELECT * FROM t FULL JOIN u USING (n)",
        "SELECT n, m FROM t, (SELECT m FROM u) AS renamed",
        "SELECT * FROM t AS x (a)",
        "SELECT k AS n FROM t ORDER BY n DESC LIMIT 1",
        "SELECT k AS m FROM t ORDER BY n DESC LIMIT 1",
        "SELECT m FROM u WHERE EXISTS (SELECT FROM t WHERE t.n = m)",
        "SELECT k FROM t WHERE EXISTS (SELECT FROM (SELECT m FROM u) AS renamed WHERE m = n)",
        "WITH t AS (SELECT -n AS n FROM t), renamed AS (SELECT 7 AS m) SELECT * FROM t, renamed, public.t x (a)",
        "SELECT q.n, 't.n' AS s FROM (SELECT t.* FROM t) AS q UNION SELECT n, 'n' FROM u",
        "SELECT n, SUM(n) OVER (ORDER BY n) FROM t GROUP BY n HAVING n > 0",
    ],
)
def test_a_view_keeps_its_meaning(twins, query):
    twins.agree(f"""
        CREATE TABLE t (n INT, k TEXT); INSERT INTO t VALUES (1, 'b'), (2, 'a')
        CREATE TABLE u (n INT, m INT); INSERT INTO u VALUES (1, 2), (3, 5)
        CREATE VIEW v AS {query}
        CREATE MATERIALIZED VIEW kept AS {query}
        ALTER TABLE t RENAME n TO m
        ALTER TABLE t RENAME TO renamed
        CREATE TABLE t (n INT, k TEXT)
        SELECT * FROM v
        -- restart
        INSERT INTO renamed VALUES (5, 'c')
        -- refresh
        SELECT * FROM v
        SELECT * FROM kept
    """)


def test_bad_renames(twins):
    twins.agree(SHOP)
    twins.agree(f"""
!ALTER TABLE absent RENAME TO x
ALTER TABLE IF EXISTS absent RENAME TO x
ALTER VIEW IF EXISTS absent RENAME TO x
ALTER MATERIALIZED VIEW IF EXISTS absent RENAME TO x
ALTER INDEX IF EXISTS absent RENAME TO x
!ALTER TABLE s.t RENAME TO plain
!ALTER TABLE s.t RENAME TO t
!ALTER INDEX s.by_n RENAME TO totals
!ALTER VIEW s.t RENAME TO x
!ALTER MATERIALIZED VIEW s.plain RENAME TO x
!ALTER TABLE s.t RENAME absent TO x
!ALTER TABLE s.t RENAME n TO k
!ALTER SCHEMA absent RENAME TO x
!ALTER SCHEMA s RENAME TO public
!ALTER SCHEMA s RENAME TO information_schema
!ALTER SCHEMA s RENAME TO pg_catalog{CATALOG}""")


def test_a_swap_within_a_transaction(twins):
    twins.agree("""
        CREATE TABLE t AS SELECT 1 AS n
        CREATE VIEW v AS SELECT n FROM t
        BEGIN
        CREATE TABLE fresh AS SELECT 2 AS n
        INSERT INTO t VALUES (10)
        ALTER TABLE t RENAME TO backup
        ALTER TABLE fresh RENAME TO t
        ALTER TABLE backup RENAME n TO m
        INSERT INTO backup (m) VALUES (11)
        INSERT INTO t VALUES (20)
        CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) FROM t
        SAVEPOINT a
        ALTER TABLE t RENAME TO undone
        ALTER TABLE undone RENAME n TO undone
        ROLLBACK TO a
        SELECT * FROM t
        SELECT * FROM v
        COMMIT
        -- restart
        SELECT * FROM t, counted
        SELECT * FROM v
        SELECT * FROM backup
        BEGIN; ALTER TABLE t RENAME TO gone; DROP TABLE backup CASCADE; ALTER TABLE gone RENAME TO backup; COMMIT
        -- restart
        SELECT * FROM backup, counted
        !SELECT * FROM v
    """)


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize(
    "rename, new",
    [
        ("ALTER TABLE s.t RENAME TO u", "SELECT n FROM s.u"),
        ("ALTER TABLE s.t RENAME n TO m", "SELECT m FROM s.t"),
        ("ALTER SCHEMA s RENAME TO z", "SELECT n FROM z.t"),
    ],
    ids=["table", "column", "schema"],
)
def test_a_rename_is_private_until_its_commit(serve, rename, new, end):
    old = "SELECT n FROM s.t"
    server = serve("CREATE SCHEMA s; CREATE TABLE s.t (n INT); CREATE MATERIALIZED VIEW v AS " + old, *DATA)
    renaming, other = server.connect(), server.connect()
    renaming.execute(f"BEGIN; {rename}")
    other.execute("INSERT INTO s.t (n) VALUES (1)")
    other.execute("CHECKPOINT")
    assert ask(other, new).sqlstate
    assert ask(other, old).rows == ask(renaming, new).rows == [("1",)]
    renaming.execute(end)
    works, fails = (new, old) if end == "COMMIT" else (old, new)
    assert ask(other, fails).sqlstate and ask(other, works).rows == [("1",)]
    server.kill()
    server = serve(None, *DATA)
    assert server.sql(works) == server.sql("SELECT n FROM v") == [(1,)]


@pytest.mark.parametrize("is_rename_first", [True, False])
@pytest.mark.parametrize("rename", ["ALTER TABLE t RENAME TO u", "ALTER TABLE t RENAME n TO m"])
def test_a_view_that_is_made_meanwhile_follows_or_conflicts(serve, rename, is_rename_first):
    server = serve("CREATE TABLE t AS SELECT 1 AS n", *DATA)
    renaming, making = server.connect(), server.connect()
    renaming.execute(f"BEGIN; {rename}")
    making.execute("BEGIN; CREATE VIEW v AS SELECT n FROM t; CREATE MATERIALIZED VIEW kept AS SELECT n FROM t")
    first, second = (renaming, making) if is_rename_first else (making, renaming)
    first.execute("COMMIT")
    conflict = ask(second, "COMMIT").sqlstate
    assert conflict in (None, "40001")
    server.kill()
    answer = ask(serve(None, *DATA).connect(), "SELECT * FROM v, kept")
    assert answer.sqlstate == "42P01" if conflict and is_rename_first else answer.rows == [("1", "1")], answer


GUARDED = f"""
{new_user("ana")}
CREATE SCHEMA s; CREATE SCHEMA open;
CREATE TABLE s.t (id INT PRIMARY KEY, team TEXT, email TEXT, pay INT);
CREATE TABLE s.staff AS SELECT 'ana' AS name, 'eu' AS team;
CREATE TABLE open.notes AS SELECT 1 AS n;
INSERT INTO s.t VALUES (1, 'eu', 'a@x.example', 10), (2, 'us', 'b@x.example', 20);
GRANT SELECT (id, email) ON s.t TO ana; GRANT SELECT ON SCHEMA open TO ana;
CREATE ROW ACCESS POLICY own ON s.t GRANT TO (ana)
FILTER USING (team IN (SELECT team FROM s.staff WHERE name = current_user()));
CREATE MASKING POLICY hide ON s.t (email) USING (left(email, 1));
"""


def test_grants_and_policies_follow(serve):
    server = serve(GUARDED, *DATA)
    for column, policy in (("email", "hide"), ("team", "own")):
        with refused("2BP01", policy):
            server.sql(f"ALTER TABLE s.t RENAME {column} TO other")
    server.sql("""
        ALTER TABLE s.t RENAME id TO key; ALTER TABLE s.t RENAME pay TO id;
        ALTER TABLE s.staff RENAME TO people; ALTER TABLE s.t RENAME TO u;
        ALTER SCHEMA s RENAME TO z; ALTER SCHEMA open RENAME TO s; CREATE SCHEMA open;
        CREATE TABLE open.notes AS SELECT 2 AS n; CREATE TABLE z.staff AS SELECT 'ana' AS name, 'us' AS team""")
    for last in ("SELECT 1", "CHECKPOINT", "SELECT 1"):
        ana = Simple(server, "ana")
        assert ana("SELECT key, email, n FROM z.u, s.notes") == [("1", "a", "1")]
        for query in ("SELECT id FROM z.u", "SELECT n FROM open.notes"):
            with denied():
                ana(query)
        server.sql(last)
        server.kill()
        server = serve(None, *DATA)


@pytest.mark.parametrize(
    "swap",
    [
        "CREATE TABLE s.copy AS SELECT * FROM s.t; ALTER TABLE s.t RENAME TO old; ALTER TABLE s.copy RENAME TO t",
        "CREATE TABLE open.t AS SELECT * FROM s.t; ALTER SCHEMA s RENAME TO old; ALTER SCHEMA open RENAME TO s",
    ],
    ids=["table", "schema"],
)
def test_a_table_that_takes_a_guarded_name_is_closed(serve, swap):
    server = serve(GUARDED + "GRANT SELECT ON SCHEMA s TO ana")
    server.sql(swap)
    with denied():
        Simple(server, "ana")("SELECT id FROM s.t")


def test_sinks_and_subscribers_go_on(serve, tmp_path):
    script = """
        CREATE SCHEMA s; CREATE TABLE s.t (id INT PRIMARY KEY, n INT); INSERT INTO s.t VALUES (1, 10);
        CREATE MATERIALIZED VIEW s.v AS SELECT id, n FROM s.t;
        CREATE SINK s.of_view FROM s.v WITH (connector = 'file', path = 'a');
        CREATE SINK of_query AS SELECT id, n FROM s.t WITH (connector = 'file', path = 'b')"""
    server = serve(script, *DATA)
    subscriber = Cursor(server, "admin", "s.v")
    assert subscriber.next_epoch() == [("1", "1", "10")]
    server.sql("""
        ALTER TABLE s.t RENAME n TO m; ALTER TABLE s.t RENAME TO u; ALTER MATERIALIZED VIEW s.v RENAME TO w;
        ALTER SCHEMA s RENAME TO z; INSERT INTO z.u VALUES (2, 20)""")
    assert subscriber.next_epoch() == [("1", "2", "20")]
    for key, last in ((3, "SELECT 1"), (4, "CHECKPOINT")):
        server.sql(last)
        server.kill()
        server = serve(None, *DATA)
        server.sql(f"INSERT INTO z.u VALUES ({key}, {key}0)")
    for folder in (tmp_path / "a", tmp_path / "b"):
        eventually(lambda folder=folder: summed(folder), [(1, 10), (2, 20), (3, 30), (4, 40)])
        assert [change["n"] for change in delivered(folder)] == [10, 20, 30, 40]


def test_a_source_keeps_its_place_and_reads_the_new_field(serve, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.json").write_text('{"n": 1, "m": 100}\n')
    script = """
        CREATE TABLE t (n INT) WITH (connector = 'file', path = 'in', format = 'json');
        CREATE MATERIALIZED VIEW v AS SELECT n FROM t"""
    server = serve(script, *DATA)
    assert fresh(server, "SELECT n FROM v") == [(1,)]
    with refused("25001"):
        server.sql("BEGIN; ALTER TABLE t RENAME n TO m")
    server.sql("BEGIN; ALTER TABLE t RENAME TO u; COMMIT")
    server.sql("ALTER TABLE u RENAME n TO m")
    (tmp_path / "in/2.json").write_text('{"n": 200, "m": 2}\n')
    assert fresh(server, "SELECT n FROM v ORDER BY 1") == [(1,), (2,)]
    server.kill()
    (tmp_path / "in/3.json").write_text('{"n": 300, "m": 3}\n')
    server = serve(None, *DATA)
    assert fresh(server, "SELECT m FROM u ORDER BY 1") == server.sql("SELECT n FROM v ORDER BY 1") == [(1,), (2,), (3,)]
