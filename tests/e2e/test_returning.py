"""`RETURNING` on writes."""

import pytest

from readers import Http, Simple, denied, new_user

pytest_plugins = "twins"

TABLES = """
CREATE TABLE t (id SERIAL PRIMARY KEY, code TEXT UNIQUE, price DECIMAL(6,2) DEFAULT 1.5, qty INT)
CREATE TABLE u (id INT, note TEXT)
INSERT INTO u VALUES (1, 'one'), (2, 'two'), (2, 'two')
"""


def test_a_write_returns_its_rows_as_they_are_stored(twins):
    twins.agree(TABLES)
    twins.agree(
        """
        INSERT INTO t (code, qty) VALUES ('a', 1), ('b', 2) RETURNING *
        INSERT INTO t (code, price) VALUES ('c', 1.005) RETURNING price, t.id, upper(code) AS "Up", qty IS NULL AS no
        INSERT INTO t DEFAULT VALUES RETURNING t.*
        INSERT INTO t AS x (code) SELECT DISTINCT note FROM u ORDER BY 1 RETURNING x.id, code
        UPDATE t SET qty = qty + 10, id = id + 100 WHERE qty = 2 RETURNING id, qty
        UPDATE t SET qty = qty WHERE id = 1 RETURNING id, qty
        UPDATE t SET qty = 0 WHERE false RETURNING *
        UPDATE u SET note = 'twice' WHERE id = 2 RETURNING *
        DELETE FROM u WHERE id = 2 RETURNING note
        DELETE FROM t WHERE id > 3 RETURNING *
        DELETE FROM t RETURNING id
        """,
        is_typed=True,
    )


def test_conflicts_joins_and_subqueries(twins):
    twins.agree(TABLES)
    twins.agree("""
        INSERT INTO t VALUES (1, 'a', 1, 1), (3, 'c', 3, 3)
        INSERT INTO t VALUES (1, 'x', 9, 9), (4, 'd', 4, 4) ON CONFLICT DO NOTHING RETURNING id, code
        INSERT INTO t VALUES (1, 'x', 9, 9), (5, 'e', 5, 5) ON CONFLICT (id) DO UPDATE SET qty = t.qty + excluded.qty
          RETURNING *
        INSERT INTO t VALUES (8, 'c', 3, 3) ON CONFLICT (code) DO UPDATE SET qty = excluded.qty RETURNING id
        INSERT INTO t VALUES (1, 'x', 9, 9) ON CONFLICT (id) DO UPDATE SET qty = 0 WHERE t.qty < 0 RETURNING id
        UPDATE t SET qty = 7 FROM u WHERE u.id = t.id RETURNING t.id, qty
        UPDATE t SET qty = 9 RETURNING id, (SELECT MAX(note) FROM u WHERE u.id = t.id) AS note
        INSERT INTO t (id) VALUES (9) RETURNING (SELECT COUNT(*) FROM t) AS before
        DELETE FROM t AS x USING u WHERE u.id = x.id RETURNING x.*
        SELECT * FROM t
    """)


def test_a_list_that_fails_changes_nothing(twins):
    twins.agree(TABLES)
    twins.agree("""
        INSERT INTO t VALUES (1, 'a', 1, 0)
        !INSERT INTO t VALUES (2, 'b', 1, 0) RETURNING 1 / qty
        !UPDATE t SET code = 'z' RETURNING code::int
        !DELETE FROM t RETURNING 1 / qty
        !DELETE FROM t RETURNING absent
        !DELETE FROM t RETURNING COUNT(*)
        !INSERT INTO t VALUES (2, 'a', 1, 0) RETURNING id
        BEGIN
        INSERT INTO t VALUES (2, 'b', 1, 0) RETURNING id
        UPDATE t SET qty = 5 RETURNING id, qty
        b: SELECT * FROM t
        ROLLBACK
        SELECT * FROM t
    """)


@pytest.mark.parametrize("options", [{}, {"prepare": True, "binary": True}], ids=["text", "prepared"])
def test_a_driver_gets_the_rows_and_the_count(twins, options):
    twins.agree(TABLES)

    def seen(db):
        for sql, values in [
            ("INSERT INTO t (code, qty) VALUES (%s, 1), (%s, 2) RETURNING id, price", ["a", "b"]),
            ("UPDATE t SET qty = %s RETURNING id, code || %s AS code", [3, "!"]),
            ("DELETE FROM t WHERE id = %s RETURNING *", [7]),
        ]:
            cursor = db.execute(sql, values, **options)
            yield cursor.statusmessage, [column.name for column in cursor.description], sorted(cursor)
        cursor = db.cursor()
        cursor.executemany("INSERT INTO t (code) VALUES (%s) RETURNING id", [["c"], ["d"]], returning=True)
        yield cursor.fetchall(), cursor.nextset(), cursor.fetchall()

    control, viewmill = twins.session()
    assert list(seen(viewmill)) == list(seen(control))


GUARDED = f"""
{new_user("ana")}
CREATE TABLE t (id INT PRIMARY KEY, pay INT DEFAULT 7, email TEXT);
INSERT INTO t VALUES (1, 10, 'a@x.example');
CREATE TABLE hidden AS SELECT 1 AS n;
GRANT INSERT, UPDATE, DELETE ON t TO ana;
"""
WRITES = ["INSERT INTO t (id) VALUES (2)", "UPDATE t SET email = NULL", "DELETE FROM t"]


def test_it_needs_select_on_what_it_returns(serve):
    server = serve(GUARDED + "GRANT SELECT (id) ON t TO ana")
    ana = Simple(server, "ana")
    for write in WRITES:
        for returned in ("pay", "id, pay > 5", "t", "(SELECT n FROM hidden)", "(SELECT t.pay)"):
            with denied():
                ana(f"{write} RETURNING {returned}")
    assert server.sql("SELECT * FROM t") == [(1, 10, "a@x.example")]
    assert [ana.column(f"{write} RETURNING id") for write in WRITES] == [["2"], ["1", "2"], ["1", "2"]]
    assert Http(server, "ana")(f"{WRITES[0]} RETURNING id") == [("2",)]


@pytest.mark.parametrize(
    "policy",
    [
        "CREATE ROW ACCESS POLICY p ON t GRANT TO (ana) FILTER USING (id > 1)",
        "CREATE MASKING POLICY p ON t (pay) USING NULL",
    ],
    ids=["rows", "mask"],
)
def test_it_is_refused_to_a_user_whom_a_policy_binds(serve, policy):
    server = serve(f"{GUARDED} GRANT SELECT ON t TO ana; {policy}")
    for write in WRITES:
        with denied():
            Simple(server, "ana")(f"{write} RETURNING pay")
    assert server.sql("DELETE FROM t RETURNING *") == [(1, 10, "a@x.example")]


def test_a_subquery_in_the_list_is_bound_by_policies(serve):
    policy = "CREATE ROW ACCESS POLICY p ON hidden GRANT TO (ana) FILTER USING (n > 1)"
    server = serve(f"{GUARDED} GRANT SELECT ON SCHEMA public TO ana; {policy}")
    assert Simple(server, "ana")("DELETE FROM t RETURNING id, (SELECT COUNT(*) FROM hidden)") == [("1", "0")]
