"""Seeded policies and writes. Each user's answers must be those of a copy that holds only what they may see.

The copy is made in Python, and is on a server that has no users and no materialized views.
"""

import random
import re
from collections import Counter
from contextlib import closing

import pytest

from catalogs import mentions
from masks import masked
from readers import NULL, Events, Simple, denied, new_user

ROUNDS = 7
USERS = ["ana", "bo"]
ROLE = "clerks"
COLUMNS = {
    "orders": {"id": "INT", "tenant": "TEXT", "item": "TEXT", "amount": "INT", "email": "TEXT"},
    "items": {"item": "TEXT", "tenant": "TEXT", "price": "INT"},
}
TENANTS, ITEMS = ["ana", "bo", "cy", None], ["kettle", "kettles", "mug", "pan", None]
EMAILS = ["a@x.example", "b@x.example", "c@y.example", "none", None]
VIEWS = {
    "tenants": "SELECT tenant, COUNT(*) AS n, SUM(amount) AS total FROM orders GROUP BY tenant",
    "pairs": "SELECT tenant, item, SUM(amount) AS total, MAX(email) AS email FROM orders GROUP BY tenant, item",
    "whole": "SELECT COUNT(*) AS n, COUNT(DISTINCT email) AS emails FROM orders",
    "large": "SELECT id, tenant, upper(item) AS item, email FROM orders WHERE amount > 3",
    "swapped": "SELECT tenant AS item, item AS tenant, amount + 1 AS amount FROM orders",
    "distincts": "SELECT DISTINCT tenant, item FROM orders",
    "rolled": "SELECT tenant, item, COUNT(*) AS n FROM orders GROUP BY ROLLUP (tenant, item)",
    "joined": "SELECT o.tenant, i.item, SUM(price) AS total FROM orders o JOIN items i ON o.item = i.item GROUP BY ALL",
    "matched": "SELECT o.tenant, o.id, i.price FROM orders o JOIN items i ON o.tenant = i.tenant",
    "lefts": "SELECT o.id, o.tenant, i.tenant AS maker, i.price FROM orders o LEFT JOIN items i ON o.item = i.item",
    "fulls": "SELECT o.tenant, i.tenant AS maker, o.id FROM orders o FULL JOIN items i ON o.tenant = i.tenant",
    "unsold": "SELECT tenant, item FROM items i WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.item = i.item)",
    "sold": "SELECT tenant, item FROM items WHERE item IN (SELECT item FROM orders)",
    "twins": "SELECT a.tenant, COUNT(*) AS n FROM orders a JOIN orders b ON a.item = b.item GROUP BY a.tenant",
    "stacked": "SELECT tenant, item FROM orders UNION ALL SELECT tenant, item FROM items",
    "crossed": "SELECT tenant, item FROM orders UNION SELECT item, tenant FROM orders",
    "lacking": "SELECT tenant, item FROM orders EXCEPT SELECT tenant, item FROM items",
    "running": "SELECT id, tenant, item, SUM(amount) OVER (PARTITION BY tenant ORDER BY id) AS total FROM orders",
    "shares": "SELECT id, tenant, amount, amount - (SELECT MAX(amount) FROM orders) AS gap FROM orders",
    "top": "SELECT id, tenant, amount FROM orders ORDER BY amount DESC, id LIMIT 4",
    "best": "SELECT id, tenant, item FROM orders "
    "QUALIFY ROW_NUMBER() OVER (PARTITION BY tenant ORDER BY amount DESC, id) <= 2",
    "busy": "SELECT tenant, COUNT(*) AS items, MAX(total) AS most FROM pairs GROUP BY tenant HAVING COUNT(*) > 1",
    "ranked": "SELECT tenant, RANK() OVER (ORDER BY n) AS place FROM tenants",
    "beside": "SELECT p.tenant, p.item, t.n FROM pairs p JOIN tenants t ON p.tenant = t.tenant",
}
METRICS = """
source: orders
joins: [{name: goods, source: items, using: [item]}]
fields: [{name: tenant, expr: source.tenant}, {name: item, expr: source.item}, {name: maker, expr: goods.tenant}]
measures: [{name: total, expr: SUM(amount)}, {name: emails, expr: COUNT(DISTINCT email)}]
"""
MATERIALIZATIONS = """
materialization:
  materialized_views:
    - {name: sums, type: aggregated, dimensions: [tenant, item], measures: [total]}
    - {name: wide, type: unaggregated}
"""
QUERIES = [
    *VIEWS.values(),
    "SELECT item, SUM(amount) FROM orders GROUP BY item",
    "SELECT SUM(amount), COUNT(*) FROM orders",
    "SELECT * FROM tenants WHERE tenant = 'bo'",
    "SELECT * FROM pairs WHERE tenant = 'ana' AND item = 'XXXXXttle'",
    "SELECT * FROM orders WHERE id = 3",
    "SELECT tenant, MEASURE(total) FROM sales GROUP BY tenant",
    "SELECT MEASURE(total) FROM sales",
    "SELECT maker, MEASURE(emails) FROM sales GROUP BY maker",
]
# Each with its meaning for a row and a user.
SHARED_FILTERS = {
    "TRUE": lambda row, user: True,
    "tenant = current_user()": lambda row, user: row["tenant"] == user,
    "tenant <> 'cy'": lambda row, user: row["tenant"] not in ("cy", None),
    "tenant IS NULL OR tenant = 'bo'": lambda row, user: row["tenant"] in ("bo", None),
    "item LIKE 'k%'": lambda row, user: (row["item"] or "").startswith("k"),
    "tenant IN (SELECT tenant FROM staff WHERE name = current_user())": lambda row, user: row["tenant"] in (user, "cy"),
}
FILTERS = {
    "orders": SHARED_FILTERS | {"amount < 6": lambda row, user: row["amount"] < 6},
    "items": SHARED_FILTERS | {"price > 2": lambda row, user: row["price"] > 2},
}
MASKS = [
    ("orders", "email", "EMAIL"),
    ("orders", "email", "NULL"),
    ("orders", "item", "FIRST_FOUR"),
    ("orders", "item", "LAST_FOUR"),
    ("orders", "tenant", "DEFAULT"),
    ("orders", "tenant", "SHA256"),
    ("items", "tenant", "NULL"),
    ("items", "item", "FIRST_FOUR"),
]


def insert(table, rows):
    values = ", ".join(f"({', '.join('NULL' if v is None else repr(v) for v in row.values())})" for row in rows)
    return f"INSERT INTO {table} VALUES {values};" if rows else ""


def definitions(is_stored):
    for table, columns in COLUMNS.items():
        key = ", PRIMARY KEY (id)" if is_stored and table == "orders" else ""
        yield f"CREATE TABLE {table} ({', '.join(map(' '.join, columns.items()))}{key});"
    yield from (f"CREATE {'MATERIALIZED' * is_stored} VIEW {name} AS {query};" for name, query in VIEWS.items())
    yield f"CREATE VIEW sales WITH METRICS LANGUAGE YAML AS $${METRICS}{MATERIALIZATIONS * is_stored}$$;"


class World:
    """The rows and policies, here and on the server."""

    def __init__(self, admin, seed):
        self.admin, self.chance = admin, random.Random(seed)
        self.rows = {table: [] for table in COLUMNS}
        self.filters, self.mask = {}, None

    def write(self):
        pick, below = self.chance.choice, self.chance.randrange
        ids = self.chance.sample(range(24), 12)
        orders = [(key, pick(TENANTS), pick(ITEMS), below(10), pick(EMAILS)) for key in ids[:10]]
        items = [(pick(ITEMS), pick(TENANTS), below(6)) for _ in range(6)]
        new = {
            table: [dict(zip(COLUMNS[table], row, strict=True)) for row in rows]
            for table, rows in (("orders", orders), ("items", items))
        }
        self.admin(f"DELETE FROM orders WHERE id IN {tuple(ids)}; DELETE FROM items")
        self.admin("".join(insert(*each) for each in new.items()))
        self.rows = new | {"orders": [row for row in self.rows["orders"] if row["id"] not in ids] + new["orders"]}

    def restrict(self):
        for table, choices in FILTERS.items():
            self.admin(f"DROP ALL ROW ACCESS POLICIES ON {table}; DROP MASKING POLICY IF EXISTS hide ON {table}")
            for user in USERS:
                count = self.chance.choice([1, 1, 1, 2])
                is_free = table == "items" and self.chance.random() < 0.4
                self.filters[table, user] = ["TRUE"] if is_free else self.chance.sample(list(choices), count)
                for at, test in enumerate(self.filters[table, user]):
                    self.admin(
                        f"CREATE ROW ACCESS POLICY {user}{at} ON {table} GRANT TO ({user}) FILTER USING ({test})"
                    )
        self.mask = self.chance.choice(MASKS)
        self.admin("CREATE MASKING POLICY hide ON {} ({}) USING {} EXCEPT (bo)".format(*self.mask))

    def restrict_the_role(self):
        for table, choices in FILTERS.items():
            test = self.chance.choice(list(choices))
            self.admin(f"CREATE ROW ACCESS POLICY {ROLE} ON {table} GRANT TO ({ROLE}) FILTER USING ({test})")
            self.filters[table, ROLE] = [test]
            for user in USERS:
                self.filters[table, user].append(test)

    def is_masked(self, table, reader):
        return self.mask[0] == table and reader != "bo"

    def binds(self, table, user):
        return "TRUE" not in self.filters[table, user] or self.is_masked(table, user)

    def seen(self, table, user, role=None):
        tests = [FILTERS[table][text] for text in self.filters[table, role or user]]
        rows = [row for row in self.rows[table] if any(test(row, user) for test in tests)]
        _, column, rule = self.mask
        is_masked = self.is_masked(table, role or user)
        return [row | {column: masked(rule, row[column])} for row in rows] if is_masked else rows

    def fill(self, copy, user, role=None):
        copy("".join(f"DELETE FROM {table}; {insert(table, self.seen(table, user, role))}" for table in COLUMNS))


def first_event(server, user, view):
    with closing(Events(server, user, view)) as events:
        return Counter(row[1:] for row in events.next_epoch() for _ in range(int(row[0])))


def servers(serve):
    """The one under test, and a session on the copy."""
    staff = "CREATE TABLE staff AS SELECT * FROM (VALUES ('ana', 'ana'), ('ana', 'cy'), ('bo', 'bo'), ('bo', 'cy'))"
    access = f"{staff} AS t (name, tenant); {''.join(map(new_user, USERS))} GRANT SELECT ON SCHEMA public TO ana, bo"
    server = serve("\n".join(definitions(is_stored=True)) + access, "--workers", "2")
    return server, Simple(serve("\n".join(definitions(is_stored=False)), "--workers", "1"), "admin")


@pytest.mark.parametrize("seed", [1])
def test_each_user_sees_a_copy_of_their_own_rows(serve, seed):
    server, copy = servers(serve)
    world, sessions = World(Simple(server, "admin"), seed), [Simple(server, user) for user in USERS]
    for turn in range(ROUNDS):
        # Either change alone must outdate what is cached.
        if turn % 3 != 1:
            world.write()
        if turn % 3 != 2:
            world.restrict()
        queries = world.chance.sample(QUERIES, 8)
        for session in sessions:
            user = session.user
            world.fill(copy, user)
            where = f"round {turn}, {user}, {world.filters}, {world.mask}"
            session(f"SET rewrite = {world.chance.choice(['on', 'on', 'off'])}")
            for query in queries:
                assert session(query) == session(query) == copy(query), f"{query}: {where}"
            for view in VIEWS:
                expected = copy(f"SELECT * FROM {view}")
                assert session(f"SELECT * FROM {view}") == expected, f"{view}: {where}"
                assert first_event(server, user, view) == Counter(expected), f"the events of {view}: {where}"


def new_world(server, seed):
    """One in which both users have the role."""
    server.sql(f"CREATE ROLE {ROLE}; GRANT {ROLE} TO ana, bo; GRANT SELECT ON SCHEMA public TO {ROLE}")
    return World(Simple(server, "admin"), seed)


def rounds(world, count):
    for turn in range(count):
        world.write()
        world.restrict()
        world.restrict_the_role()
        yield f"round {turn}, {world.filters}, {world.mask}"


@pytest.mark.parametrize("seed", [2])
def test_a_role_shows_the_rows_of_its_own_policies(serve, seed):
    server, copy = servers(serve)
    world, admin = new_world(server, seed), Simple(server, "admin")
    sessions = [Simple(server, user) for user in USERS]
    for where in rounds(world, 3):
        # The same queries throughout, so that an answer that is cached for one could reach another.
        queries = world.chance.sample(QUERIES, 3) + [f"SELECT * FROM {v}" for v in world.chance.sample(list(VIEWS), 3)]
        for session in sessions:
            user = session.user
            for reader, taken, role in ((session, "NONE", None), (session, ROLE, ROLE), (admin, user, None)):
                reader(f"SET ROLE {taken}")
                world.fill(copy, user, role)
                for query in queries:
                    assert reader(query) == copy(query), f"{query}: {reader.user} as {taken}, {where}"


def sources(query):
    """The tables under a query."""
    read = re.findall(r"(?:FROM|JOIN) (\w+)", query)
    return {table for name in read for table in (sources(VIEWS[name]) if name in VIEWS else [name])}


@pytest.mark.parametrize("seed", [3])
def test_what_a_user_makes_shows_nobody_more_than_their_own_rows(serve, seed):
    server, copy = servers(serve)
    world = new_world(server, seed)
    server.sql(f"CREATE SCHEMA made; GRANT CREATE ON SCHEMA made TO {ROLE}; {new_user('cy')}")
    sessions = {user: Simple(server, user) for user in (*USERS, "cy")}
    # Each with its owner and its query, and a table with the rows that it was given.
    views, tables = {}, {}
    for turn, where in enumerate(rounds(world, 4)):
        for user in USERS:
            session, name = sessions[user], f"made.{user}{turn}"
            query, copied = world.chance.sample(list(VIEWS.values()), 2)
            session(f"CREATE {world.chance.choice(['', 'MATERIALIZED'])} VIEW {name}_view AS {query}")
            views[f"{name}_view"] = user, query
            session(f"CREATE TEMP TABLE scratch{turn} AS {copied}")
            origin = world.chance.choice([f"scratch{turn}", f"({copied}) AS q"])
            session(f"CREATE TABLE {name} AS SELECT * FROM {origin}")
            session(f"GRANT SELECT ON {name} TO PUBLIC; GRANT SELECT ON {name}_view TO PUBLIC")
            world.fill(copy, user)
            tables[name] = user, copied, copy(copied)
        for user in USERS:
            session = sessions[user]
            world.fill(copy, user)
            assert session(f"SELECT * FROM scratch{turn}") == tables[f"made.{user}{turn}"][2], f"{user}, {where}"
            for name, (_, query) in views.items():
                assert session(f"SELECT * FROM {name}") == copy(query), f"{query}: {user}, {where}"
            for name, (owner, query, rows) in tables.items():
                if owner == user or not any(world.binds(table, user) for table in sources(query)):
                    assert session(f"SELECT * FROM {name}") == rows, f"{query}: {user}, {where}"
                else:
                    with denied():
                        session(f"SELECT * FROM {name}")
        # `cy` has no grant on the tables, and passes none of their policies.
        for name, (owner, query, *_) in (views | tables).items():
            if name in tables or any(world.binds(table, owner) for table in sources(query)):
                with denied():
                    sessions["cy"](f"SELECT * FROM {name}")
    assert mentions(world.admin, "scratch") == []


LISTS = [
    "SELECT relname FROM pg_class WHERE relkind <> 'i'",
    "SELECT DISTINCT table_name FROM information_schema.columns",
    "SELECT table_name FROM information_schema.tables",
    "SELECT description FROM pg_description",
    "SELECT attname FROM pg_attribute WHERE attrelid IN (SELECT oid FROM pg_class WHERE relkind <> 'i')",
]


@pytest.mark.parametrize("seed", [4])
def test_the_catalog_lists_just_what_is_granted_or_owned(serve, seed):
    chance, names = random.Random(seed), [f"thing_{letter}" for letter in "abcdefgh"]
    server = serve(f"{''.join(map(new_user, USERS))} CREATE ROLE {ROLE}; GRANT {ROLE} TO ana")
    admin, ana, bo, stand_in = (Simple(server, user) for user in ("admin", "ana", "bo", "admin"))
    for name in names:
        kind = chance.choice(["TABLE", "VIEW", "MATERIALIZED VIEW"])
        admin(f"CREATE {kind} {name} AS SELECT 1 AS {name}; COMMENT ON {kind} {name} IS '{name}'")
    oids = dict(admin("SELECT relname, oid::bigint FROM pg_class WHERE relname LIKE 'thing%'"))
    grants, owners = set(), dict.fromkeys(names, "admin")
    for turn in range(4):
        for _ in range(5):
            grant = chance.choice(names), chance.choice([*USERS, ROLE, "PUBLIC"])
            admin(("REVOKE SELECT ON {} FROM {}" if grant in grants else "GRANT SELECT ON {} TO {}").format(*grant))
            grants ^= {grant}
        name = chance.choice(names)
        owners[name] = chance.choice(USERS)
        admin(f"ALTER TABLE {name} OWNER TO {owners[name]}")
        readers = [(ana, "NONE", ["ana", ROLE]), (ana, ROLE, [ROLE]), (bo, "NONE", ["bo"]), (stand_in, "bo", ["bo"])]
        for session, role, held in readers:
            session(f"SET ROLE {role}")
            shown = [n for n in names if owners[n] in held or any((n, each) in grants for each in (*held, "PUBLIC"))]
            where = f"round {turn}, {session.user} as {role}, {grants}, {owners}"
            for query in LISTS:
                assert [name for name in session.column(query) if name in names] == shown, f"{query}: {where}"
            asked = " UNION ALL ".join(
                f"SELECT to_regclass('{name}')::text, obj_description({oid}, 'pg_class')" for name, oid in oids.items()
            )
            assert [row for row in session(asked) if row != (NULL, NULL)] == [(name, name) for name in shown], where
