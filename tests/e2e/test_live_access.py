"""A subscription to a query shows its reader only what a one-off query would, and only while that stays so."""

import random
from collections import Counter

import pytest

from masks import masked
from metrics import metrics
from readers import Denied, Simple, denied, new_user
from subscribers import BOTH_PROTOCOLS, OverHttp, OverSql, write

SCRIPT = f"""
    CREATE TABLE orders (id INT PRIMARY KEY, owner TEXT, email TEXT, amount INT);
    CREATE TABLE rates (amount INT, owner TEXT, rate INT);
    CREATE MATERIALIZED VIEW owners AS SELECT owner, SUM(amount) AS total FROM orders GROUP BY owner;
    INSERT INTO orders VALUES (1, 'ana', 'ana@a.example', 1), (2, 'bo', 'bo@b.example', 2);
    {new_user("ana")} {new_user("bo")}
"""
GRANT = "GRANT SELECT ON SCHEMA public TO ana; GRANT SELECT ON SCHEMA public TO bo;"
OWN = "CREATE ROW ACCESS POLICY own ON {} GRANT TO (ana, bo) FILTER USING (owner = current_user());"
MASK = "CREATE MASKING POLICY hide ON orders (email) USING EMAIL EXCEPT (bo);"
BOTH_SHAPES = pytest.mark.parametrize(
    "query", ["SELECT id, email FROM orders", "SELECT DISTINCT id, email FROM orders"], ids=["filter", "dataflow"]
)
ANAS = (1, "ana@a.example")
BOS = (2, "bo@b.example")

# PostgreSQL is given each user's rows as that user may see them, and no policies.
QUERIES = [
    "SELECT * FROM orders",
    "SELECT id FROM orders WHERE owner = 'bo'",
    "SELECT id, amount FROM orders WHERE id IN (1, 2, 3)",
    "SELECT id FROM orders WHERE email = 'x@a.example'",
    "SELECT id FROM orders WHERE email = 'XXXXX@a.example'",
    "SELECT id FROM orders WHERE email LIKE 'y%'",
    "SELECT COUNT(*) AS n FROM orders",
    "SELECT email, SUM(amount) AS total FROM orders GROUP BY email",
    "SELECT id FROM orders ORDER BY amount DESC, id LIMIT 2",
    "SELECT id, rate FROM orders LEFT JOIN rates USING (amount)",
    "SELECT a.id, b.id AS other FROM orders a JOIN orders b ON a.email = b.email AND a.id < b.id",
    "SELECT * FROM owners",
    "SELECT MAX(total) AS most FROM owners",
]


def show_as(postgres, user, orders, rates):
    postgres.execute("DELETE FROM orders; DELETE FROM rates")
    for key, (owner, email, amount) in orders.items():
        if user in (None, owner):
            shown = masked("EMAIL", email) if user == "ana" else email
            postgres.execute("INSERT INTO orders VALUES (%s, %s, %s, %s)", [key, owner, shown, amount])
    for rate in rates:
        if user in (None, rate[1]):
            postgres.execute("INSERT INTO rates VALUES (%s, %s, %s)", rate)


@BOTH_PROTOCOLS
def test_each_users_rows_are_the_querys_over_what_that_user_may_see(serve, postgres, follow):
    server = serve(SCRIPT + GRANT + OWN.format("orders") + OWN.format("rates") + MASK + "DELETE FROM orders")
    postgres.execute(SCRIPT.partition("INSERT")[0].replace("MATERIALIZED", ""))
    subscribers = {user: [follow(server, query, user=user) for query in QUERIES] for user in ("ana", "bo", None)}
    chance = random.Random(7)
    orders, rates, epoch = {}, [], None
    for _ in range(50):
        for user, own in subscribers.items():
            show_as(postgres, user, orders, rates)
            for query, subscriber in zip(QUERIES, own, strict=True):
                print(user, query)
                subscriber.expect(postgres.execute(query), epoch)
        key, owner, amount = chance.randrange(8), chance.choice(["ana", "bo", "cy"]), chance.randrange(4)
        if chance.random() < 0.2:
            rates.append((amount, owner, key))
            epoch = write(server, f"INSERT INTO rates VALUES {rates[-1]}")
        else:
            orders[key] = (owner, f"{chance.choice('xy')}@{chance.choice('ab')}.example", amount)
            row = (key, *orders[key])
            epoch = write(server, f"DELETE FROM orders WHERE id = {key}; INSERT INTO orders VALUES {row}")


@BOTH_SHAPES
def test_no_event_tells_of_a_hidden_row_or_of_a_change_behind_a_mask(serve, query):
    server = serve(SCRIPT + GRANT + OWN.format("orders") + MASK)
    ana = OverHttp(server, query, user="ana")
    assert ana.rows == Counter([(1, "XXXXX@a.example")])
    server.sql("UPDATE orders SET email = 'new@b.example' WHERE id = 2")
    server.sql("UPDATE orders SET email = 'new@a.example' WHERE id = 1")
    ana.expect([], write(server, "UPDATE orders SET owner = 'bo' WHERE id = 1"))


@BOTH_PROTOCOLS
@pytest.mark.parametrize("share", ["DIV(12, amount)", "SUM(DIV(12, amount))"])
def test_a_readers_expression_never_runs_on_a_hidden_row(serve, follow, share):
    server = serve(SCRIPT + GRANT + OWN.format("orders") + "UPDATE orders SET amount = 0 WHERE id = 2")
    ana = follow(server, f"SELECT {share} AS share FROM orders WHERE DIV(1, amount) >= 0", user="ana")
    ana.expect([(12,)])
    server.sql("INSERT INTO orders VALUES (3, 'bo', '', 0)")
    ana.expect([(4,)], write(server, "UPDATE orders SET amount = 3 WHERE id = 1"))


@BOTH_PROTOCOLS
def test_it_needs_a_grant_on_each_table_and_column_that_it_names(serve, follow):
    server = serve(SCRIPT + "GRANT SELECT (id, amount) ON orders TO ana")
    for query in (
        "SELECT * FROM rates",
        "SELECT * FROM absent",
        "SELECT id FROM orders JOIN rates USING (amount)",
        "SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM owners)",
        "SELECT email FROM orders",
        "SELECT id FROM orders WHERE email = 'bo@b.example'",
        "SELECT COUNT(*) FROM orders GROUP BY owner",
    ):
        print(query)
        with denied("SELECT"):
            follow(server, query, user="ana").next_event()
    ana = follow(server, "SELECT id, amount FROM orders", user="ana")
    ana.expect([(1, 1), (2, 2)])
    ana.expect([(2, 2)], write(server, "DELETE FROM orders WHERE id = 1"))


@BOTH_PROTOCOLS
def test_a_granted_view_over_a_hidden_table_keeps_that_tables_policies(serve, follow):
    views = """
        CREATE VIEW contacts AS SELECT id, email FROM orders;
        CREATE VIEW overall AS SELECT SUM(amount) AS total FROM orders;
        GRANT SELECT ON contacts TO ana; GRANT SELECT ON overall TO ana; GRANT SELECT ON owners TO ana;
    """
    server = serve(SCRIPT + views + OWN.format("orders") + MASK)
    contacts, overall, owners = (
        follow(server, f"SELECT * FROM {view}", user="ana") for view in ("contacts", "overall", "owners")
    )
    contacts.expect([(1, "XXXXX@a.example")])
    overall.expect([(1,)])
    owners.expect([("ana", 1)])
    epoch = write(server, "INSERT INTO orders VALUES (3, 'ana', 'a@c.example', 10), (4, 'bo', 'b@c.example', 100)")
    contacts.expect([(1, "XXXXX@a.example"), (3, "XXXXX@c.example")], epoch)
    overall.expect([(11,)], epoch)
    owners.expect([("ana", 11)], epoch)
    server.sql("REVOKE SELECT ON contacts FROM ana")
    with denied():
        contacts.next_event()


@BOTH_PROTOCOLS
def test_a_failure_over_a_hidden_table_quotes_none_of_it(serve, follow):
    view = "CREATE VIEW numbers AS SELECT CAST(email AS INT) AS n FROM orders; GRANT SELECT ON numbers TO ana"
    server = serve(f"{SCRIPT} UPDATE orders SET email = '7'; {view}")
    queries = ["SELECT n FROM numbers", "SELECT n FROM numbers ORDER BY n LIMIT 5"]
    subscribers = [follow(server, query, user="ana") for query in queries]
    for subscriber in subscribers:
        subscriber.expect([(7,), (7,)])
    server.sql("UPDATE orders SET email = 'secret' WHERE id = 2")
    for query, subscriber in zip(queries, subscribers, strict=True):
        with pytest.raises(Denied) as ended:
            subscriber.next_event()
        with pytest.raises(Denied) as refused:
            follow(server, query, user="ana").next_event()
        for said in (str(ended.value), str(refused.value)):
            assert not any(word in said for word in ("secret", "email", "orders")), said


@BOTH_PROTOCOLS
def test_a_total_over_all_users_rows_is_never_sent(serve, follow):
    server = serve(SCRIPT + GRANT + OWN.format("orders"))
    server.sql("CREATE MATERIALIZED VIEW overall AS SELECT SUM(amount) AS total FROM orders")
    ana = follow(server, "SELECT total FROM overall", user="ana")
    ana.expect([(1,)])
    server.sql("UPDATE orders SET amount = 20 WHERE id = 2")
    ana.expect([(10,)], write(server, "UPDATE orders SET amount = 10 WHERE id = 1"))


@BOTH_PROTOCOLS
@pytest.mark.parametrize("columns", ["id", "MAX(id) AS id"])
def test_current_user_is_the_subscriber(serve, follow, columns):
    server = serve(SCRIPT + GRANT)
    query = f"SELECT {columns} FROM orders WHERE owner = current_user()"
    ana, bo = (follow(server, query, user=user) for user in ("ana", "bo"))
    ana.expect([(1,)])
    bo.expect([(2,)])
    epoch = write(server, "UPDATE orders SET id = id + 10")
    ana.expect([(11,)], epoch)
    bo.expect([(12,)], epoch)


@BOTH_PROTOCOLS
def test_a_query_that_asks_for_a_role_ends_when_its_user_loses_it(serve, follow):
    server = serve(SCRIPT + GRANT + "CREATE ROLE staff; GRANT staff TO ana;")
    server.sql("CREATE VIEW staffs AS SELECT id FROM orders WHERE is_member('staff')")
    ana = follow(server, "SELECT id FROM staffs", user="ana")
    ana.expect([(1,), (2,)])
    server.sql("REVOKE staff FROM ana")
    server.sql("INSERT INTO orders VALUES (3, 'bo', '', 3)")
    with denied():
        ana.next_event()


def test_two_users_never_share_a_dataflow_or_its_history(serve):
    server = serve(SCRIPT + GRANT + OWN.format("orders"))
    query = "SELECT SUM(amount) AS total FROM orders"
    admin, ana, again, bo = (OverHttp(server, query, user=user) for user in (None, "ana", "ana", "bo"))
    assert [list(each.rows) for each in (admin, ana, again, bo)] == [[(3,)], [(1,)], [(1,)], [(2,)]]
    assert metrics(server)["subscription_dataflows"] == 3
    epoch = write(server, "UPDATE orders SET amount = amount * 10")
    OverHttp(server, query, user="ana", after=bo.epoch, rows=[(1,)]).expect([(10,)], epoch)


def test_a_filter_that_starts_from_anothers_history_is_screened(serve):
    server = serve(SCRIPT + GRANT + OWN.format("orders") + MASK)
    query = "SELECT id, email FROM orders"
    start = OverHttp(server, query).epoch
    server.sql("INSERT INTO orders VALUES (3, 'ana', 'a@c.example', 10), (4, 'bo', 'b@c.example', 100)")
    for follow in (OverHttp, OverSql):
        assert follow(server, query, user="ana", after=start).next_event().changes == [(1, 3, "XXXXX@c.example")]


@BOTH_SHAPES
@pytest.mark.parametrize(
    "change",
    [
        "REVOKE SELECT ON orders FROM readers",
        "REVOKE readers FROM ana",
        "CREATE ROW ACCESS POLICY p ON orders GRANT TO (bo) FILTER USING (true)",
        MASK,
        "ALTER USER ana PASSWORD 'another'",
        "DROP USER ana",
    ],
)
def test_a_change_of_access_ends_it_with_no_write(serve, query, change):
    grants = "CREATE ROLE readers; GRANT readers TO ana; GRANT SELECT ON orders TO readers;"
    server = serve(SCRIPT + grants)
    anas = [follow(server, query, user="ana") for follow in (OverHttp, OverSql)]
    admin = OverHttp(server, query)
    for ana in anas:
        ana.expect([ANAS, BOS])
    server.sql(change)
    for ana in anas:
        with denied():
            ana.next_event()
    admin.expect([BOS], write(server, "DELETE FROM orders WHERE id = 1"))


@BOTH_SHAPES
def test_a_change_of_anothers_access_does_not_end_it(serve, query):
    server = serve(SCRIPT + GRANT + OWN.format("orders"))
    ana = OverHttp(server, query, user="ana")
    server.sql(f"REVOKE SELECT ON SCHEMA public FROM bo; {new_user('cy')}")
    ana.expect([], write(server, "DELETE FROM orders WHERE id = 1"))


@BOTH_SHAPES
@pytest.mark.parametrize(
    "before, change, rows",
    [
        ("", OWN.format("orders"), [ANAS]),
        (OWN.format("orders"), "DROP ALL ROW ACCESS POLICIES ON orders", [ANAS, BOS]),
        ("", MASK, [(1, "XXXXX@a.example"), (2, "XXXXX@b.example")]),
        (
            """CREATE TABLE allowed (id INT); INSERT INTO allowed VALUES (1);
               CREATE ROW ACCESS POLICY p ON orders GRANT TO (ana) FILTER USING (id IN (SELECT id FROM allowed));""",
            "UPDATE allowed SET id = 2",
            [BOS],
        ),
    ],
    ids=["narrowed", "widened", "masked", "looked up"],
)
def test_it_does_not_resume_across_a_change_of_access(serve, query, before, change, rows):
    server = serve(SCRIPT + GRANT + before)
    # Admin's subscription keeps the table's changes, so only the change of access stands in the way.
    OverHttp(server, query)
    old = OverHttp(server, query, user="ana")
    old.close()
    server.sql(change)
    with denied("without AS OF", sqlstate="72000"):
        OverSql(server, query, user="ana", after=old.epoch).next_event()
    resumed = OverHttp(server, query, user="ana", after=old.epoch, rows=old.rows)
    assert resumed.next_event().kind == "reset"
    assert resumed.rows == Counter(rows)


@BOTH_SHAPES
def test_a_new_grant_does_not_open_the_changes_from_before_it(serve, query):
    server = serve(SCRIPT)
    start = OverHttp(server, query).epoch
    server.sql("DELETE FROM orders WHERE id = 2")
    with denied():
        OverHttp(server, query, user="ana", after=start)
    server.sql(GRANT)
    event = OverHttp(server, query, user="ana", after=start).next_event()
    assert (event.kind, event.changes) == ("reset", [(1, *ANAS)])


def test_admin_subscribes_as_another_user_but_no_user_does_under_a_role(serve):
    server = serve(SCRIPT + GRANT + OWN.format("orders") + "CREATE ROLE staff; GRANT staff TO ana;")
    server.sql("GRANT SELECT ON orders TO staff")
    first_rows = "DECLARE changes CURSOR FOR SUBSCRIBE (SELECT id FROM orders); FETCH ALL changes"
    admin, ana = Simple(server, "admin"), Simple(server, "ana")
    admin("SET ROLE bo")
    assert [row[1:] for row in admin(first_rows)] == [("1", "2")]
    ana("SET ROLE staff")
    with denied("RESET ROLE", sqlstate="0A000"):
        ana(first_rows)
