"""Users, roles, grants and policies as statements: what each does, who may run it, and bad input."""

import pytest

from readers import Cursor, Denied, Events, Http, Prepared, Simple, denied, new_user, password
from refusal import refused

pytest_plugins = "own_user"

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, team TEXT, pay INT); INSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20);"
SUMS = "CREATE MATERIALIZED VIEW sums AS SELECT team, SUM(pay) AS pay FROM t GROUP BY team;"
IDS = "SELECT id FROM t"


def policy(condition, name="p", on="t", to="ana"):
    return f"CREATE OR REPLACE ROW ACCESS POLICY {name} ON {on} GRANT TO ({to}) FILTER USING ({condition});"


def test_roles_nest_and_follow_renaming(guarded, admin):
    admin(TABLE + new_user("cy") + "CREATE ROLE inner_role; CREATE ROLE outer_role")
    cy = Simple(guarded, "cy")
    admin("GRANT SELECT ON t TO outer_role; GRANT outer_role TO inner_role; GRANT inner_role TO cy")
    admin(policy("id = 1", to='"group:outer_role"'))
    assert cy("SELECT id, current_user(), is_member('outer_role'), is_member('absent') FROM t") == [
        ("1", "cy", "True", "False")
    ]
    with denied(sqlstate=""):
        admin("GRANT inner_role TO outer_role")
    admin("ALTER ROLE outer_role RENAME TO renamed")
    assert cy.column(IDS) == ["1"]
    assert {"inner_role", "renamed"} <= {row[0] for row in admin("SHOW ROLES")}
    admin("REVOKE inner_role FROM cy")
    with denied("SELECT"):
        cy(IDS)
    admin("DROP USER cy; DROP ROLE inner_role; DROP ROLE renamed; DROP ROLE IF EXISTS renamed")
    assert [row[0] for row in admin("SHOW USERS") if row[0] != "admin"] == ["ana", "bo"]


def test_a_new_user_or_table_inherits_nothing_from_a_namesake(guarded, admin, ana):
    admin(TABLE + new_user("di") + "GRANT SELECT ON t TO di, ana;" + policy("TRUE", to='"user:di"'))
    old = Simple(guarded, "di")
    admin("DROP USER di")
    with denied(sqlstate=""):
        old("SELECT 1")
    admin(new_user("di"))
    new = Simple(guarded, "di")
    with denied("SELECT"):
        new(IDS)
    admin("GRANT SELECT ON t TO di")
    assert new(IDS) == []
    with denied(sqlstate=""):
        old(IDS)
    admin("DROP USER di; DROP TABLE t;" + TABLE)
    with denied("SELECT"):
        ana(IDS)


def test_a_user_changes_only_their_own_password(guarded, admin):
    admin(new_user("ed"))
    ed = Simple(guarded, "ed")
    assert Http(guarded, "ed")("SELECT 1") == [("1",)]
    for other in ("ana", "admin", "absent"):
        with denied():
            ed(f"ALTER USER {other} PASSWORD 'taken'")
    with denied():
        ed("ALTER USER ed PASSWORD env('PATH')")
    ed("ALTER USER ed PASSWORD 'it''s new'")
    with denied(sqlstate="28P01"):
        Http(guarded, "ed")("SELECT 1")
    with refused("", "password authentication failed"):
        guarded.connect(user="ed", password=password("ed"))
    admin("ALTER USER ed RENAME TO edna")
    assert guarded.connect(user="edna", password="it's new").execute("SELECT current_user").fetchone() == ("edna",)
    admin("DROP USER edna")


def test_a_schemas_grant_covers_later_tables_and_shows(admin, ana, schema):
    admin(f"GRANT SELECT ON SCHEMA {schema} TO ana;" + TABLE + "GRANT SELECT (pay), INSERT ON TABLE t TO bo")
    assert ana.column(IDS) == ["1", "2"]
    assert [row[:2] for row in ana("SHOW GRANTS")] == [("ana", "SELECT")]
    assert [(row[1], row[4]) for row in admin("SHOW GRANTS FOR bo")] == [("INSERT", "\\N"), ("SELECT", "pay")]
    assert {row[0] for row in admin("SHOW GRANTS ON t")} >= {"bo"}
    assert "bo" not in {row[0] for row in ana("SHOW GRANTS ON t")}
    admin(f"REVOKE ALL PRIVILEGES ON SCHEMA {schema} FROM ana")
    with denied("SELECT"):
        ana(IDS)
    admin("GRANT SELECT ON t TO PUBLIC")
    assert ana.column(IDS) == ["1", "2"]


def test_a_hidden_column_cannot_be_named_anywhere(admin, ana):
    admin(TABLE + "GRANT SELECT (id, team), UPDATE, DELETE, INSERT ON t TO ana")
    assert ana("SELECT COUNT(*), MAX(team) FROM t") == [("2", "b")]
    for statement in (
        "SELECT * FROM t",
        "SELECT t.* FROM t",
        "SELECT id FROM t WHERE pay > 10",
        "SELECT id FROM t ORDER BY pay",
        "SELECT COUNT(*) FROM t GROUP BY pay",
        "SELECT RANK() OVER (ORDER BY pay) FROM t",
        "SELECT 1 FROM t JOIN (SELECT 10 AS pay) AS x USING (pay)",
        "SELECT c FROM t AS x (a, b, c)",
        "SELECT id FROM t WHERE EXISTS (SELECT 1 WHERE pay = 10)",
        "WITH x AS (SELECT pay FROM t) SELECT * FROM x",
        "COPY t (pay) TO STDOUT",
        "UPDATE t SET team = CAST(pay AS TEXT)",
        "UPDATE t SET team = 'c' WHERE pay = 10",
        "DELETE FROM t WHERE pay = 10",
        "INSERT INTO t VALUES (1, 'a', 0) ON CONFLICT (id) DO UPDATE SET team = CAST(t.pay AS TEXT)",
        "MERGE INTO t USING (SELECT 10 AS n) AS x ON t.pay = x.n WHEN MATCHED THEN DELETE",
    ):
        with denied("SELECT"):
            print(statement, ana(statement))
    ana("UPDATE t SET team = 'c' WHERE id = 1")
    assert admin("SELECT * FROM t") == [("1", "c", "10"), ("2", "b", "20")]
    assert ana("COPY t (id) TO STDOUT") == [("1",), ("2",)]


WRITES = {
    "INSERT INTO t VALUES (3, 'a', 30)": ["INSERT"],
    "INSERT INTO t VALUES (1, 'a', 0) ON CONFLICT (id) DO UPDATE SET pay = 0": ["INSERT", "UPDATE"],
    "UPDATE t SET pay = 1": ["UPDATE"],
    "MERGE INTO t USING (SELECT 1 AS n) AS x ON id = n WHEN MATCHED THEN UPDATE SET pay = 2": ["UPDATE"],
    "MERGE INTO t USING (SELECT 1 AS n) AS x ON id = n WHEN MATCHED THEN DELETE": ["DELETE"],
    "DELETE FROM t WHERE id = 2": ["DELETE"],
    "TRUNCATE t": ["DELETE"],
}


def test_each_write_needs_its_privileges(admin, ana):
    admin(TABLE)
    for statement, privileges in WRITES.items():
        before = admin("SELECT * FROM t")
        for missing in privileges:
            admin(f"GRANT ALL ON t TO ana; REVOKE {missing} ON t FROM ana")
            with denied(missing):
                ana(statement)
        assert admin("SELECT * FROM t") == before
        admin(f"REVOKE ALL ON t FROM ana; GRANT SELECT, {', '.join(privileges)} ON t TO ana")
        ana(statement)
        assert admin("SELECT * FROM t") != before, statement


def test_a_load_needs_what_its_rows_do(guarded, admin, ana, schema):
    admin(TABLE)

    def load(body):
        return Http(guarded, "ana").send("POST", f"/v1/tables/{schema}.t", body)

    with denied("INSERT"):
        load('{"id": 3}')
    with refused("42501", "INSERT"), ana.db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row((3, "a", 30))
    admin("GRANT INSERT ON t TO ana")
    with ana.db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row((3, "a", 30))
    for body in ('{"id": 1, "pay": 0}', '{"id": 1, "_op": "d"}', '{"id": 1, "team": "a", "pay": 10, "_diff": -1}'):
        with pytest.raises(Denied):
            load(body)
    admin("GRANT ALL ON t TO ana;" + policy("id = 1"))
    with denied():
        load('{"id": 2, "pay": 0}')
    assert admin.column("SELECT pay FROM t") == ["10", "20", "30"]
    admin(policy("TRUE"))
    assert load('{"id": 2, "pay": 0}').json()["count"] == 1


def test_writes_need_a_true_policy_and_no_mask(admin, ana):
    admin(TABLE + "GRANT ALL ON t TO ana;" + policy("team = 'a'"))
    for statement in WRITES:
        with denied():
            ana(statement)
    admin(policy("TRUE", "whole") + "CREATE MASKING POLICY m ON t (pay) USING DEFAULT")
    for statement in list(WRITES)[1:]:
        with denied():
            ana(statement)
    ana("BEGIN; INSERT INTO t VALUES (3, 'a', 30)")
    assert ana.column("SELECT pay FROM t") == ["0", "0", "0"]
    ana("COMMIT")
    assert admin.column("SELECT pay FROM t") == ["10", "20", "30"]


def test_what_a_user_who_owns_nothing_may_not_do(guarded, admin, ana, schema):
    admin(TABLE + SUMS + f"GRANT ALL ON SCHEMA {schema} TO ana;" + policy("TRUE"))
    (guarded.folder / "rows.csv").write_text("n\n1\n")
    for statement in (
        "CREATE TABLE mine (n INT)",
        "CREATE TABLE mine AS SELECT 1 AS n",
        "CREATE TABLE mine WITH (connector = 'file', path = 'rows.csv')",
        "CREATE EXTERNAL TABLE mine OPTIONS (format = 'CSV', uris = ['rows.csv'])",
        "CREATE TEMP EXTERNAL TABLE mine OPTIONS (format = 'CSV', uris = ['rows.csv'])",
        "CREATE SINK mine FROM t WITH (connector = 'file', path = 'out')",
        "CREATE CONNECTION mine WITH (type = 'kafka', brokers = '127.0.0.1:1')",
        "CREATE VIEW mine AS SELECT 1",
        "CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT 1 AS n",
        "CREATE SCHEMA mine",
        "ALTER TABLE t ADD COLUMN n INT",
        "DROP TABLE t CASCADE",
        "REFRESH MATERIALIZED VIEW sums",
        "CALL BQ.REFRESH_EXTERNAL_METADATA_CACHE('t')",
        "CHECKPOINT",
        "BACKUP TO 'out'",
        "SHOW CREATE TABLE t",
        "EXPLAIN MATERIALIZED VIEW sums",
        "SHOW USERS",
        "SHOW ROLES",
        "SHOW POLICIES",
        "SELECT * FROM information_schema.rejected_records",
        new_user("mine"),
        "CREATE ROLE mine",
        "DROP USER bo",
        "ALTER USER ana RENAME TO mine",
        "GRANT SELECT ON t TO bo",
        "REVOKE SELECT ON t FROM bo",
        policy("TRUE", "mine"),
        "DROP ALL ROW ACCESS POLICIES ON t",
        "CREATE MASKING POLICY mine ON t (pay) USING NULL",
    ):
        with denied("permission denied"):
            print(statement, ana(statement))
    for statement in (
        "SELECT * FROM 'rows.csv'",
        "COPY t FROM 'rows.csv'",
        "COPY t TO 'out'",
        "SET ROLE admin",
        "SET SESSION AUTHORIZATION admin",
    ):
        with pytest.raises(Denied):
            print(statement, ana(statement))
    assert ana("RESET ALL; SELECT current_user()") == [("ana",)]
    ana("DISCARD ALL")
    assert ana("SELECT current_user()") == [("ana",)]
    assert not (guarded.folder / "out").exists()


def test_bad_statements_change_nothing(admin):
    admin(TABLE + SUMS + "CREATE VIEW plain AS SELECT * FROM t;" + policy("TRUE"))
    admin("CREATE VIEW m WITH METRICS LANGUAGE YAML AS $$\nsource: t\nfields: [{name: team, expr: team}]\n$$")
    listings = ("SHOW USERS", "SHOW ROLES", "SHOW GRANTS", "SHOW POLICIES")
    before = [admin(listing) for listing in listings]
    for statement, word in {
        "CREATE USER ana PASSWORD 'other'": "ana",
        "CREATE USER admin PASSWORD 'other'": "admin",
        "CREATE USER public PASSWORD 'other'": "public",
        "CREATE USER new PASSWORD ''": "empty",
        "CREATE USER new": "PASSWORD",
        "CREATE USER new PASSWORD env('VIEWMILL_ABSENT')": "VIEWMILL_ABSENT",
        "CREATE ROLE ana": "ana",
        "ALTER USER ana RENAME TO bo": "bo",
        "ALTER USER ana RENAME TO admin": "admin",
        "DROP USER admin": "admin",
        "DROP USER absent": "absent",
        "GRANT admin TO ana": "admin",
        "GRANT absent TO ana": "absent",
        "GRANT SELECT ON absent TO ana": "absent",
        "GRANT SELECT ON t TO ana, absent": "absent",
        "GRANT SELECT (absent) ON t TO ana": "absent",
        "GRANT SELECT (team) ON m TO ana": "metric",
        "GRANT SELECT ON t TO ana WITH GRANT OPTION": "WITH",
        "CREATE ROW ACCESS POLICY p ON t FILTER USING (FALSE)": '"p"',
        policy("absent = 1"): "absent",
        policy("TRUE", to="absent"): "absent",
        policy("SUM(pay) > 1"): "",
        policy("team"): "",
        policy("id = $1"): "",
        policy("TRUE", on="plain"): "plain",
        "DROP ROW ACCESS POLICY p ON t": "DROP ALL",
        "DROP ROW ACCESS POLICY absent ON t": "absent",
        "CREATE MASKING POLICY x ON t (absent) USING NULL": "absent",
        "CREATE MASKING POLICY x ON t (pay) USING EMAIL": "pay",
        "CREATE MASKING POLICY x ON t (team) USING YEAR": "team",
        "CREATE MASKING POLICY x ON t (team) USING BLUR": "SHA256",
        "CREATE MASKING POLICY x ON t (team) USING NULL EXCEPT (absent)": "absent",
        "DROP MASKING POLICY absent ON t": "absent",
        "CREATE MATERIALIZED VIEW x AS SELECT id FROM t WHERE team = current_user()": "current_user",
        "CREATE MATERIALIZED VIEW x AS SELECT id FROM t WHERE is_member('a')": "is_member",
    }.items():
        with pytest.raises(Denied) as caught:
            print(statement, admin(statement))
        assert word in str(caught.value) and not str(caught.value).startswith("XX"), statement
    assert [admin(listing) for listing in listings] == before


def test_a_policys_lifetime(admin, ana):
    admin(TABLE + SUMS + "GRANT SELECT ON t TO ana; GRANT SELECT ON sums TO ana")
    for change, ids in (
        ("CREATE ROW ACCESS POLICY nobody ON t FILTER USING (TRUE)", []),
        (policy("id = 1"), ["1"]),
        ("CREATE ROW ACCESS POLICY IF NOT EXISTS p ON t GRANT TO (ana) FILTER USING (TRUE)", ["1"]),
        (policy("id > 1"), ["2"]),
        ("TRUNCATE t; INSERT INTO t VALUES (1, 'a', 10), (3, 'b', 30)", ["3"]),
        ("ALTER TABLE t ADD COLUMN note TEXT", ["3"]),
        ("DROP ROW ACCESS POLICY p ON t; DROP ROW ACCESS POLICY IF EXISTS p ON t", []),
        ("DROP ALL ROW ACCESS POLICIES ON t", ["1", "3"]),
    ):
        admin(change)
        assert ana.column(IDS) == ids, change
        assert ana.column("SELECT pay FROM sums") == [f"{key}0" for key in ids], change


def test_a_policy_on_a_view_binds_rewrite_and_outlasts_a_replacement(admin, ana):
    admin(
        TABLE + SUMS + "CREATE VIEW over AS SELECT * FROM sums; GRANT SELECT ON over TO ana; GRANT SELECT ON t TO ana"
    )
    admin(policy("pay > 10", on="sums"))
    assert ana("SELECT * FROM over") == [("b", "20")]
    assert ana("SELECT team, SUM(pay) FROM t GROUP BY team") == [("a", "10"), ("b", "20")]
    admin("CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT team, SUM(pay) - 1 AS pay FROM t GROUP BY team")
    assert ana("SELECT * FROM over") == [("b", "19")]


def test_a_replacement_cannot_shed_a_mask(admin):
    admin(TABLE + SUMS + "CREATE MASKING POLICY m ON sums (pay) USING NULL")
    with denied("pay", sqlstate="2BP01"):
        admin("CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT team, SUM(pay) AS total FROM t GROUP BY team")


def test_views_can_name_the_reader(guarded, admin, ana):
    admin(TABLE + "UPDATE t SET team = 'ana' WHERE id = 1; UPDATE t SET team = 'bo' WHERE id = 2")
    admin("CREATE VIEW mine AS SELECT id FROM t WHERE team = current_user(); GRANT SELECT ON mine TO PUBLIC")
    yaml = "source: t\nfilter: team = current_user()\nmeasures: [{name: total, expr: SUM(pay)}]"
    admin(f"CREATE VIEW m WITH METRICS LANGUAGE YAML AS $$\n{yaml}\n$$; GRANT SELECT ON m TO PUBLIC")
    readers = (ana, Simple(guarded, "bo"), admin)
    assert [reader.column("SELECT * FROM mine") for reader in readers] == [["1"], ["2"], []]
    assert [reader.column("SELECT MEASURE(total) FROM m") for reader in readers] == [["10"], ["20"], ["\\N"]]


def test_a_change_binds_prepared_statements_and_open_transactions(guarded, admin):
    admin(TABLE + "GRANT ALL ON t TO ana")
    session, look_up = Prepared(guarded, "ana"), "SELECT team FROM t WHERE id = %s"
    session("BEGIN")
    for change, teams in (
        ("SELECT 1", ["a", "b"]),
        (policy("id = 2"), ["b"]),
        ("CREATE MASKING POLICY m ON t (team) USING ('?')", ["?"]),
    ):
        admin(change)
        assert session.column("SELECT team FROM t") == teams
        assert [team for key in (1, 2) for (team,) in session.db.execute(look_up, [key], prepare=True)] == teams
    admin("REVOKE SELECT ON t FROM ana")
    with refused("42501", "SELECT"):
        session.db.execute(look_up, [2], prepare=True)


@pytest.mark.parametrize(
    "change",
    [
        "REVOKE SELECT ON sums FROM ana",
        policy("team = 'b'"),
        "CREATE MASKING POLICY m ON t (pay) USING NULL",
        "DELETE FROM teams",
        "CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT 'a' AS team, SUM(pay) AS pay FROM t",
    ],
)
def test_a_change_ends_subscriptions(guarded, admin, schema, change):
    admin(TABLE + SUMS + "CREATE TABLE teams AS SELECT 'a' AS name; GRANT SELECT ON sums TO ana")
    admin(policy("team IN (SELECT name FROM teams)"))
    streams = [kind(guarded, "ana", f"{schema}.sums") for kind in (Cursor, Events)]
    assert [stream.next_epoch() for stream in streams] == [[("1", "a", "10")]] * 2
    admin("GRANT SELECT ON t TO bo")
    admin("UPDATE t SET pay = pay + 1")
    assert [stream.next_epoch() for stream in streams] == [[("-1", "a", "10"), ("1", "a", "11")]] * 2
    admin(change)
    admin("UPDATE t SET pay = pay + 1")
    for stream in streams:
        with denied():
            print(stream.next_epoch())
