"""Ways around grants and policies, each of which must stay shut."""

import pytest

from readers import Cursor, Denied, Events, Http, Simple, as_denial, denied, new_user

pytest_plugins = "own_user"

STAFF = """
    CREATE TABLE staff (id INT PRIMARY KEY, name TEXT, salary INT NOT NULL);
    INSERT INTO staff VALUES (1, 'al', 7777), (2, 'bea', 8888);
"""


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE staff AS excluded SET name = CAST(excluded.salary AS TEXT)",
        "UPDATE staff AS excluded SET name = CAST(CAST('x' || CAST(excluded.salary AS TEXT) AS INT) AS TEXT)",
        "DELETE FROM staff AS excluded WHERE excluded.salary > 8000",
        "UPDATE staff SET name = boss.name",
        'UPDATE staff SET name = "default"',
    ],
)
def test_no_other_name_reaches_a_hidden_column(admin, ana, statement):
    admin(STAFF + "ALTER TABLE staff ADD COLUMN boss STRUCT<name TEXT>")
    admin('ALTER TABLE staff ADD COLUMN "default" TEXT')
    admin("GRANT SELECT (id, name), INSERT, UPDATE, DELETE ON staff TO ana")
    with denied("SELECT"):
        ana(statement)
    ana("UPDATE staff AS excluded SET name = excluded.name || '!' WHERE excluded.id = 1")
    ana("INSERT INTO staff VALUES (2, 'bo', 5) ON CONFLICT (id) DO UPDATE SET salary = excluded.salary")
    assert admin("SELECT name, salary FROM staff") == [("al!", "7777"), ("bea", "5")]


def test_an_alias_cannot_rename_a_hidden_column(admin, ana):
    admin(STAFF + "GRANT SELECT (id, name), UPDATE ON staff TO ana")
    statement = "UPDATE staff AS s (id, salary, name) SET id = CAST(CAST(name AS TEXT) || 'x' AS INT)"
    assert "7777" not in failure(ana, statement)


def failure(work, *arguments):
    with pytest.raises(Denied) as caught:
        work(*arguments)
    return str(caught.value)


def test_a_failed_write_names_no_hidden_column(guarded, admin, ana, schema):
    admin(STAFF + "GRANT SELECT (id, name), INSERT, UPDATE ON staff TO ana")

    def copy(columns, row):
        with as_denial(), ana.db.cursor().copy(f"COPY staff {columns} FROM STDIN") as rows:
            rows.write(row)

    def load(options, body):
        Http(guarded, "ana").send("POST", f"/v1/tables/{schema}.staff?{options}", body)

    said = [
        failure(ana, "UPDATE staff SET salry = 1"),
        failure(ana, "INSERT INTO staff (id, salry) VALUES (3, 1)"),
        failure(ana, "INSERT INTO staff VALUES (3, 'c', 1) ON CONFLICT (salry) DO NOTHING"),
        failure(ana, "MERGE INTO staff USING (SELECT 1 AS n) AS x ON id = n WHEN MATCHED THEN UPDATE SET salry = 1"),
        failure(ana, "INSERT INTO staff (id) VALUES (3)"),
        failure(ana, "INSERT INTO staff VALUES (3, 'c', 'much')"),
        failure(copy, "(id, salry)", ""),
        failure(copy, "(id)", "3\n"),
        failure(copy, "", "3\tc\tmuch\n"),
        failure(load, "format=json", '{"id": 3, "salry": 1}'),
        failure(load, "format=json", '{"id": 3}'),
        failure(load, "format=csv", "id,name\n3,c\n"),
    ]
    assert [text for text in said if "salary" in text] == []
    assert 'did you mean "name"' in failure(ana, "UPDATE staff SET nme = 'c'")
    assert 'did you mean "salary"' in failure(admin, "UPDATE staff SET salry = 1")


def test_a_failed_write_quotes_no_hidden_value(admin, ana):
    admin("""
        CREATE TABLE keyed (id INT, salary INT, PRIMARY KEY (id, salary));
        INSERT INTO keyed VALUES (1, 7777), (2, 7777);
        CREATE TABLE listed (id INT, salary INT) PARTITION BY LIST (id, salary) (PARTITION p VALUES IN ((1, 7777)));
        INSERT INTO listed VALUES (1, 7777);
        GRANT SELECT (id), UPDATE ON keyed TO ana; GRANT SELECT (id), UPDATE ON listed TO ana;
    """)
    for table, sqlstate in (("keyed", "23505"), ("listed", "23514")):
        said = failure(ana, f"UPDATE {table} SET id = 2 WHERE id = 1")
        assert said.startswith(sqlstate) and "7777" not in said and "salary" not in said, said


def test_a_new_password_ends_all_that_the_old_one_opened(serve):
    server = serve(STAFF + new_user("bob") + new_user("cy") + "GRANT SELECT ON staff TO PUBLIC")
    streams = [Cursor(server, "bob", "staff"), Events(server, "bob", "staff")]
    others = [Cursor(server, "cy", "staff"), Events(server, "cy", "staff")]
    assert [len(stream.next_epoch()) for stream in streams + others] == [2] * 4
    idle, holder, copier, own = (Simple(server, "bob") for _ in range(4))
    holder("DECLARE held CURSOR WITH HOLD FOR SELECT * FROM staff")
    with denied("password"), as_denial(), copier.db.cursor().copy("COPY (SUBSCRIBE staff) TO STDOUT") as copy:
        assert copy.read_row() and copy.read_row()
        own("ALTER USER bob PASSWORD 'another'")
        server.sql("INSERT INTO staff VALUES (3, 'cy', 1)")
        if row := copy.read_row():
            copier.db.cancel()
            pytest.fail(f"it sent {row}")
    for stream in streams:
        with denied("password"):
            stream.next_epoch()
    for session, statement in ((idle, "SELECT * FROM staff"), (holder, "FETCH ALL held")):
        with denied("password"):
            session(statement)
    assert own.column("SELECT id FROM staff") == ["1", "2", "3"]
    assert [stream.next_epoch() for stream in others] == [[("1", "3", "cy", "1")]] * 2
    server.sql("ALTER USER bob PASSWORD 'a third'")
    with denied("password"):
        own("SELECT 1")


ROWS = "CREATE ROW ACCESS POLICY p ON t GRANT TO (ana) FILTER USING (id = 1);"
MASK = "CREATE MASKING POLICY m ON t (id) USING NULL;"
TABLE = "CREATE TABLE t AS SELECT id FROM staff;"
STORED = "CREATE MATERIALIZED VIEW t AS SELECT id FROM staff;"
OTHER = "CREATE MATERIALIZED VIEW other AS SELECT id FROM staff;"
LAKE = "CREATE EXTERNAL TABLE t (id INT) OPTIONS (format = 'CSV', uris = ['ids.csv']);"
IDS = "SELECT id FROM t"


@pytest.mark.parametrize("policy", [ROWS, MASK], ids=["rows", "mask"])
@pytest.mark.parametrize(
    ("first", "again"),
    [
        (TABLE, "DROP TABLE t;" + TABLE),
        (TABLE, "BEGIN; DROP TABLE t;" + TABLE + "COMMIT"),
        (TABLE, "DROP TABLE t; CREATE VIEW t AS SELECT id FROM staff"),
        (TABLE, "DROP TABLE t;" + TABLE + "DROP TABLE t;" + TABLE),
        (LAKE, "DROP TABLE t;" + LAKE),
        (STORED, "DROP TABLE staff CASCADE;" + STAFF + STORED),
        (TABLE, "DROP SCHEMA {schema} CASCADE; CREATE SCHEMA {schema};" + STAFF + TABLE),
        (TABLE, "DROP TABLE t;" + OTHER + "ALTER MATERIALIZED VIEW other RENAME t"),
        (STORED, OTHER + "ALTER MATERIALIZED VIEW other SWAP WITH t"),
    ],
    ids=["table", "transaction", "view", "twice", "lake", "cascade", "schema", "rename", "swap"],
)
def test_a_name_that_had_policies_stays_closed(guarded, admin, ana, schema, policy, first, again):
    (guarded.folder / "ids.csv").write_text("id\n1\n2\n")
    admin(STAFF + first + policy)
    admin(again.format(schema=schema))
    admin(f"CREATE VIEW above AS {IDS}; GRANT ALL ON SCHEMA {schema} TO ana")
    admin("DROP MASKING POLICY IF EXISTS m ON t")
    for statement in (IDS, "SELECT * FROM above", "DESCRIBE t", "DELETE FROM t"):
        with denied():
            ana(statement)
    assert any("closed" in notice for notice in admin.notices)
    assert ("closed", f"{schema}.t") in [row[1:3] for row in admin("SHOW POLICIES")]
    admin("DROP ALL ROW ACCESS POLICIES ON t")
    assert ana.column(IDS) == ana.column("SELECT * FROM above") == ["1", "2"]


def test_a_mask_does_not_open_a_name_that_hid_rows(admin, ana, schema):
    admin(STAFF + TABLE + ROWS + f"GRANT SELECT ON SCHEMA {schema} TO ana")
    for step in ("DROP TABLE t;" + TABLE + MASK, "DROP MASKING POLICY m ON t", MASK):
        admin(step)
        with denied():
            ana(IDS)
    admin(ROWS)
    assert ana.column("SELECT count(*) FROM t") == ["1"]
    admin("DROP TABLE t;" + TABLE + MASK + "DROP ALL ROW ACCESS POLICIES ON t")
    assert ana.column("SELECT count(*) FROM t") == ["2"]


def test_a_closed_names_lifetime(admin, ana, schema):
    admin(STAFF + TABLE + ROWS + f"GRANT SELECT ON SCHEMA {schema} TO ana")
    admin("BEGIN; DROP TABLE t;" + TABLE)
    assert ana.column(IDS) == ["1"]
    admin("ROLLBACK")
    assert ana.column(IDS) == ["1"]
    admin("DROP TABLE t;" + STORED + "ALTER MATERIALIZED VIEW t RENAME moved")
    with denied():
        ana("SELECT * FROM moved")
    admin(TABLE + ROWS)
    assert ana.column(IDS) == ["1"]
    admin("DROP ALL ROW ACCESS POLICIES ON t; DROP TABLE t;" + TABLE)
    assert ana.column(IDS) == ["1", "2"]


@pytest.mark.parametrize("last", ["SELECT 1", "CHECKPOINT"])
def test_a_closed_name_outlasts_a_restart(serve, last):
    def restarted(server, sql):
        server.sql(sql)
        server.sql(last)
        server.kill()
        return serve(None, "--data-dir", "data")

    script = new_user("ana") + STAFF + TABLE + ROWS + "GRANT SELECT ON SCHEMA public TO ana"
    server = serve(script, "--data-dir", "data")
    server = restarted(restarted(server, "DROP TABLE t"), TABLE)
    with denied():
        Simple(server, "ana")(IDS)
    server = restarted(server, "DROP ALL ROW ACCESS POLICIES ON t")
    assert Simple(server, "ana").column(IDS) == ["1", "2"]
