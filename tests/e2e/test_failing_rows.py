"""A failing view's error quotes a row that causes it, but only to those who may read that row."""

import pytest

from readers import Denied, Http, Simple, denied

pytest_plugins = "own_user"

SCRIPT = """
CREATE TABLE orders (id INT PRIMARY KEY, amount INT, qty INT);
INSERT INTO orders VALUES (1, 515151, 3);
CREATE MATERIALIZED VIEW prices AS SELECT id, DIV(amount, qty) AS price FROM orders;
CREATE MATERIALIZED VIEW dearest AS SELECT MAX(price) AS price FROM prices;
INSERT INTO orders VALUES (2, 424242, 0);
GRANT SELECT ON prices TO ana;
GRANT SELECT ON dearest TO ana;
"""
WHOLE_TABLE = "GRANT SELECT ON orders TO ana;"


def told(session, sql):
    """The rows or the error."""
    try:
        return str(session(sql))
    except Denied as error:
        return str(error)


def test_admin_is_shown_a_row_that_still_fails(guarded, admin, schema):
    admin(SCRIPT)
    for session in (admin, Http(guarded, "admin")):
        for view in ("prices", "dearest"):
            said = told(session, f"SELECT * FROM {schema}.{view}")
            assert said.startswith("22012") and "424242" in said and "515151" not in said, said
    admin("INSERT INTO orders VALUES (3, 737373, 0)")
    admin("DELETE FROM orders WHERE id = 2")
    said = told(admin, "SELECT * FROM prices")
    assert "737373" in said and "424242" not in said, said


def test_so_is_a_user_who_may_read_the_table(admin, ana):
    admin(SCRIPT + WHOLE_TABLE)
    with denied("424242", sqlstate="22012"):
        ana("SELECT * FROM prices")


@pytest.mark.parametrize(
    "access",
    [
        "",
        "GRANT SELECT (id, qty) ON orders TO ana",
        WHOLE_TABLE + "CREATE ROW ACCESS POLICY p ON orders GRANT TO (ana) FILTER USING (id = 1)",
        WHOLE_TABLE + "CREATE MASKING POLICY m ON orders (amount) USING DEFAULT",
    ],
    ids=["only the view", "other columns", "other rows", "masked"],
)
def test_a_user_who_may_not_read_the_row_is_not_shown_it(guarded, admin, ana, schema, access):
    admin(SCRIPT + access)
    assert "424242" in told(admin, "SELECT * FROM prices")
    client = Http(guarded, "ana")
    statements = [f"SELECT * FROM {schema}.{view}" for view in ("prices", "dearest")]
    statements += [f"SELECT price FROM {schema}.prices WHERE id = 1", f"EXPLAIN ANALYZE SELECT * FROM {schema}.prices"]
    statements += ["SELECT * FROM information_schema.materialized_views"]
    said = [told(session, statement) for session in (ana, client) for statement in statements]
    said += [client.send("GET", "/v1/status").text, *ana.notices]
    subscriber = Simple(guarded, "ana")
    said += [told(subscriber, f"DECLARE c CURSOR FOR SUBSCRIBE {schema}.prices; FETCH c WITH (timeout = '50ms')")]
    assert [text for text in said + subscriber.notices if "424242" in text] == []
