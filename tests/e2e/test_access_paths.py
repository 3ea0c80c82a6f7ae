"""Every way to read, under every kind of restriction, through every client.

Each path gives the same report: for each region, the sum of the amounts and the greatest email.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from masks import masked
from product import Server, tls_flags
from readers import Cursor, Events, Http, Prepared, Psql, Simple, denied, new_user, spelled


class Order(NamedTuple):
    id: int
    region: str
    owner: str
    amount: int
    email: str


ORDERS = [
    Order(1, "EU", "by_name", 1, "ana@one.example"),
    Order(2, "EU", "other", 20, "zoe@one.example"),
    Order(3, "US", "by_name", 300, "bo@two.example"),
    Order(4, "US", "other", 4, "cy@three.example"),
    Order(5, "ASIA", "other", 50, "di@two.example"),
]
REPORT = "SELECT region, SUM(amount) AS total, MAX(email) AS email FROM {} GROUP BY region"
METRICS = """
source: orders
fields: [{name: region, expr: region}, {name: owner, expr: owner}]
measures: [{name: total, expr: SUM(amount)}, {name: latest, expr: MAX(email)}]
"""
STORED = "{name: m, type: aggregated, dimensions: [region, owner], measures: [total, latest]}"
SHOP = f"""
CREATE TABLE orders (id INT PRIMARY KEY, region TEXT, owner TEXT, amount INT, email TEXT);
INSERT INTO orders VALUES {", ".join(str(tuple(order)) for order in ORDERS)};
CREATE EXTERNAL TABLE lake (id INT, region TEXT, owner TEXT, amount INT, email TEXT)
OPTIONS (format = 'CSV', uris = ['orders.csv'], skip_leading_rows = 1);
CREATE VIEW plain AS SELECT * FROM orders;
CREATE MATERIALIZED VIEW stored AS {REPORT.format("orders")};
CREATE MATERIALIZED VIEW stored_lake AS {REPORT.format("lake")};
CREATE VIEW plain_over_stored AS SELECT * FROM stored;
CREATE MATERIALIZED VIEW stored_over_plain AS {REPORT.format("plain")};
CREATE MATERIALIZED VIEW stored_twice AS SELECT * FROM stored WHERE region <> '';
CREATE VIEW metric WITH METRICS LANGUAGE YAML AS $${METRICS}$$;
CREATE VIEW stored_metric WITH METRICS LANGUAGE YAML AS $${METRICS}materialization: {{materialized_views: [{STORED}]}}
$$;
CREATE SCHEMA private;
CREATE TABLE private.staff (name TEXT, region TEXT);
INSERT INTO private.staff VALUES ('by_look_up', 'US'), ('by_look_up', 'ASIA'), ('other', 'EU');
CREATE SCHEMA desk;
CREATE TABLE desk.notes (region TEXT, total BIGINT, email TEXT);
CREATE TABLE desk.regions (name TEXT);
INSERT INTO desk.regions VALUES ('EU'), ('US'), ('ASIA'), ('far');
GRANT ALL ON SCHEMA desk TO PUBLIC;
CREATE ROLE europe; CREATE ROLE sales; GRANT europe TO sales;
"""
GROUPED = ["stored", "stored_lake", "plain_over_stored", "stored_over_plain", "stored_twice"]


@dataclass
class Restriction:
    filters: tuple[str, ...] = ("TRUE",)
    keeps: Callable[[Order], bool] = lambda _: True
    mask: str | None = None
    shows: Callable[[Order], Order] = lambda order: order
    # Whether the rows of a view by region, as they are stored, can serve.
    is_exact: bool = True

    def orders(self, orders=ORDERS):
        return [self.shows(order) for order in orders if self.keeps(order)]

    def report(self, orders=ORDERS):
        seen = self.orders(orders)
        groups = {region: [order for order in seen if order.region == region] for _, region, *_ in seen}
        return spelled((key, sum(o.amount for o in of), max(o.email for o in of)) for key, of in groups.items())


def with_email(rule):
    return lambda order: order._replace(email=masked(rule, order.email))


# Each is also the name of the user whom it binds.
RESTRICTIONS = {
    "unbound": Restriction(),
    "by_key": Restriction(("region = 'EU'",), lambda o: o.region == "EU"),
    "by_value": Restriction(("amount > 10",), lambda o: o.amount > 10, is_exact=False),
    "by_name": Restriction(("owner = current_user()",), lambda o: o.owner == "by_name", is_exact=False),
    "by_role": Restriction(("region = 'EU' AND is_member('europe')",), lambda o: o.region == "EU"),
    "by_look_up": Restriction(
        ("region IN (SELECT region FROM private.staff WHERE name = current_user())",), lambda o: o.region != "EU"
    ),
    "by_either": Restriction(("region = 'EU'", "region = 'ASIA'"), lambda o: o.region != "US"),
    "no_policy": Restriction((), lambda _: False),
    "failing": Restriction(("DIV(1, amount - 4) <> 7",), lambda _: False, is_exact=False),
    "masked_value": Restriction(mask="(email) USING SHA256", shows=with_email("SHA256"), is_exact=False),
    "masked_key": Restriction(
        mask="(region) USING (CASE WHEN region = 'EU' THEN region ELSE 'far' END)",
        shows=lambda o: o if o.region == "EU" else o._replace(region="far"),
        is_exact=False,
    ),
    "rows_and_mask": Restriction(
        ("email LIKE '_o@%' OR region = 'EU'",), lambda o: o.id <= 3, "(email) USING EMAIL", with_email("EMAIL"), False
    ),
}
USERS = [*RESTRICTIONS, "some_columns", "no_grant"]


def access():
    yield from map(new_user, USERS)
    yield f"GRANT sales TO by_role; GRANT SELECT ON SCHEMA public TO {', '.join(RESTRICTIONS)};"
    for name in ("orders", "lake", "plain"):
        yield f"GRANT SELECT (id, region, amount) ON {name} TO some_columns;"
    yield from (f"GRANT SELECT (region, total) ON {name} TO some_columns;" for name in GROUPED)
    for table in ("orders", "lake"):
        yield f"CREATE ROW ACCESS POLICY rest ON {table} GRANT TO (some_columns, no_grant) FILTER USING (TRUE);"
        for user, restriction in RESTRICTIONS.items():
            for at, condition in enumerate(restriction.filters):
                yield f"CREATE ROW ACCESS POLICY {user}_{at} ON {table} GRANT TO ({user}) FILTER USING ({condition});"
            if restriction.mask:
                others = ", ".join(other for other in USERS if other != user)
                yield f"CREATE MASKING POLICY {user} ON {table} {restriction.mask} EXCEPT ({others});"


def summed(source):
    return [f"SELECT region, SUM(amount), MAX(«email») FROM {source} GROUP BY region"]


def written(*statements):
    return ["DELETE FROM desk.notes", *statements, "SELECT region, total, email FROM desk.notes"]


SUMS = "SELECT region, SUM(amount) AS total, MAX(«email») AS email FROM orders GROUP BY region"
OWN_REGION = "FROM orders o WHERE o.region = notes.region"
# The last statement gives the report. What stands in «» reads the emails.
PATHS = {
    "table": ["SELECT region, SUM(amount), MAX(«email») FROM orders WHERE random() < 2 GROUP BY region"],
    "look-up": summed("orders WHERE id IN (1, 2, 3, 4, 5)"),
    "rewrite": summed("orders"),
    "lake": summed("lake WHERE id > 0"),
    "plain": summed("plain"),
    **{name: [f"SELECT region, total, «email» FROM {name}"] for name in GROUPED},
    "metric": ["SELECT region, MEASURE(total), «MEASURE(latest)» FROM metric GROUP BY region"],
    "stored_metric": ["SELECT region, MEASURE(total), «MEASURE(latest)» FROM stored_metric GROUP BY region"],
    "COPY": [f"COPY ({SUMS}) TO STDOUT"],
    "INSERT": written(f"INSERT INTO desk.notes {SUMS}"),
    "UPDATE and DELETE": written(
        "INSERT INTO desk.notes (region) SELECT name FROM desk.regions",
        "DELETE FROM desk.notes WHERE region NOT IN (SELECT region FROM stored)",
        f"UPDATE desk.notes SET total = (SELECT SUM(amount) {OWN_REGION}), email = (SELECT MAX(«email») {OWN_REGION})",
    ),
    "MERGE": written(
        f"MERGE INTO desk.notes n USING ({SUMS}) s ON n.region = s.region "
        "WHEN NOT MATCHED THEN INSERT VALUES (s.region, s.total, s.email)"
    ),
}
CLIENTS = [Simple, Prepared, Psql, Http]


def follow(client, path, reads_emails=True):
    for statement in PATHS[path]:
        before, _, rest = statement.partition("«")
        emails, _, after = rest.partition("»")
        rows = client(before + (emails if reads_emails or not emails else "'unread'") + after)
    return rows


@pytest.fixture(scope="module", params=["plain", "tls"])
def shop(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "orders.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in [Order._fields, *ORDERS]))
    flags = tls_flags(folder) if request.param == "tls" else ()
    server = Server(folder, SHOP + "\n".join(access()), "--workers", "2", *flags, env={"VIEWMILL_ADMIN_PASSWORD": "a"})
    # This leaves admin's results in the cache.
    for path in PATHS:
        assert follow(Simple(server, "admin"), path) == Restriction().report(), path
    yield server
    server.kill()
    print(server.stderr)


def crossings(shop, user):
    """Clients with paths. Each path meets each client, and under TLS a different one for each user."""
    for turn, kind in enumerate(CLIENTS):
        with closing(kind(shop, user)) as client:
            for at, path in enumerate(PATHS):
                is_chosen = (at + USERS.index(user)) % len(CLIENTS) == turn
                if (is_chosen or not shop.certificate) and (kind, path) != (Http, "COPY"):
                    yield client, path


@pytest.mark.parametrize("user", RESTRICTIONS)
def test_statements(shop, user):
    for client, path in crossings(shop, user):
        assert follow(client, path) == RESTRICTIONS[user].report(), (path, client)
    assert Simple(shop, user)("COPY orders TO STDOUT") == spelled(RESTRICTIONS[user].orders())


def test_statements_under_a_grant_on_columns(shop):
    for client, path in crossings(shop, "some_columns"):
        with denied("SELECT"):
            follow(client, path)
        if "metric" not in path:
            expected = [(region, total, "unread") for region, total, _ in Restriction().report()]
            assert follow(client, path, reads_emails=False) == expected, (path, client)


def test_statements_with_no_grant(shop):
    for client, path in crossings(shop, "no_grant"):
        with denied("SELECT"):
            follow(client, path, reads_emails=False)


def difference(before, after):
    gone, new = [row for row in before if row not in after], [row for row in after if row not in before]
    return sorted([*(("-1", *row) for row in gone), *(("1", *row) for row in new)])


def test_a_failing_policy_ends_a_subscription(shop):
    with denied("could not be evaluated"):
        Cursor(shop, "failing", "orders").next_epoch()


@pytest.mark.parametrize("user", [user for user in RESTRICTIONS if user != "failing"])
def test_subscriptions(shop, user):
    restriction, streams = RESTRICTIONS[user], []
    models = {"orders": lambda orders: spelled(restriction.orders(orders))}
    models |= {"stored": restriction.report, "stored_twice": restriction.report}
    for kind in (Cursor, Events):
        for relation, model in models.items():
            streams.append((kind(shop, user, relation), model))
            if kind is Events or model(ORDERS):
                assert streams[-1][0].next_epoch() == difference([], model(ORDERS)), (kind, relation)
    later = [order._replace(amount=order.amount + 10 * (order.id != 4)) for order in ORDERS]
    shop.sql("UPDATE orders SET amount = amount + 10 WHERE id <> 4")
    try:
        for stream, model in streams:
            with closing(stream):
                if changes := difference(model(ORDERS), model(later)):
                    assert stream.next_epoch() == changes
                elif isinstance(stream, Cursor):
                    assert stream.next_epoch("20ms") == []
    finally:
        shop.sql("UPDATE orders SET amount = amount - 10 WHERE id <> 4")


@pytest.mark.parametrize("user", ["some_columns", "no_grant"])
def test_a_subscription_needs_every_column(shop, user):
    for kind in (Cursor, Events):
        for relation in ("orders", "stored"):
            with denied("SELECT"):
                kind(shop, user, relation).next_epoch()
    with denied("SELECT"):
        Simple(shop, user)("COPY orders TO STDOUT")


@pytest.mark.parametrize("user", ["by_key", "by_role", "by_look_up", "by_either", "by_value", "masked_key"])
def test_the_stored_rows_serve_where_that_is_exact(shop, user):
    session = Simple(shop, user)
    for path in ("stored", "rewrite", "stored_metric"):
        scans = session.column("EXPLAIN " + PATHS[path][0].replace("«", "").replace("»", ""))
        if RESTRICTIONS[user].is_exact:
            assert "scan: orders" not in scans, (path, scans)
        elif path == "stored":
            assert "scan: stored" not in scans, scans
