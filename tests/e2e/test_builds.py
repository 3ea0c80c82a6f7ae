"""A view is built in the background: writes, reads and sources go on, and it has all of them when it is ready."""

import random
from collections import Counter

import pytest

from builds import LARGE, LARGE_ROWS, LONG_QUERY, is_building, slow, view_state
from contents import delivered, summed
from pending import Pending
from product import eventually
from refusal import refused
from topics import fresh

DATA = ("--data-dir", "data")
GROUPS = 5
FIRST_ORDERS = 60_000
TABLES = """
CREATE TABLE orders (id INT PRIMARY KEY, shop INT, n INT);
CREATE TABLE shops (shop INT PRIMARY KEY, region INT);
INSERT INTO shops SELECT i, i % 2 FROM generate_series(0, 4) AS g(i);
CREATE TABLE events (id INT, shop INT, n INT) WITH (connector = 'file', path = 'events.csv');
CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) AS n FROM orders;
"""


def totals(factor):
    return f"""
        SELECT region, COUNT(*) AS orders, SUM(n * {slow(factor, 6)}) AS total, MAX(n) AS most
        FROM (SELECT * FROM orders UNION ALL SELECT * FROM events) AS everything JOIN shops USING (shop)
        GROUP BY region"""


class Shop:
    """Makes the same changes to a server and to a model of its tables."""

    def __init__(self, server, folder):
        self.server = server
        self.db = server.connect()
        self.file = folder / "events.csv"
        self.chance = random.Random(1)
        self.orders = {}
        self.events = []
        self.regions = {shop: shop % 2 for shop in range(GROUPS)}
        self.last_id = 0

    def add_orders(self, count):
        ids = range(self.last_id + 1, self.last_id + count + 1)
        self.db.execute(f"INSERT INTO orders SELECT i, i % 5, i % 97 FROM generate_series({ids[0]}, {ids[-1]}) AS g(i)")
        self.orders |= {key: (key % 5, key % 97) for key in ids}
        self.last_id = ids[-1]

    def change_everything(self):
        """The rows are drawn from the whole table, so the build has taken some of them and not others."""
        self.add_orders(2)
        changed, deleted = self.chance.sample(list(self.orders), 2)
        self.orders[changed] = (self.chance.randrange(GROUPS), self.chance.randrange(1000))
        self.db.execute("UPDATE orders SET shop = %s, n = %s WHERE id = %s", [*self.orders[changed], changed])
        del self.orders[deleted]
        self.db.execute("DELETE FROM orders WHERE id = %s", [deleted])
        assert self.db.execute("SELECT n FROM counted").fetchall() == [(len(self.orders),)]

        self.events.append((self.chance.randrange(GROUPS), self.chance.randrange(1000)))
        with self.file.open("a") as file:
            print(len(self.events), *self.events[-1], sep=",", file=file)
        assert fresh(self.server, "SELECT COUNT(*) FROM events") == [(len(self.events),)]

    def move_a_shop(self):
        self.regions[0] += 1
        self.db.execute("UPDATE shops SET region = %s WHERE shop = 0", [self.regions[0]])

    def totals(self, factor):
        regions = {}
        for shop, n in [*self.orders.values(), *self.events]:
            regions.setdefault(self.regions[shop], []).append(n)
        return sorted((region, len(ns), factor * sum(ns), max(ns)) for region, ns in regions.items())

    def work_during(self, statement, is_readable):
        """Whether some round of changes began and ended while the statement's build was under way."""
        build, rounds = Pending(self.server.connect(), statement), 0
        eventually(lambda: is_building(self.server, "totals") or not build.is_running())
        while is_building(self.server, "totals"):
            if rounds == 1:
                self.move_a_shop()
            self.change_everything()
            if is_readable:
                count = len(self.orders) + len(self.events)
                assert self.db.execute("SELECT SUM(orders) FROM totals").fetchall() == [(count,)]
            rounds += 1
        build.succeeds()
        return rounds > 1


@pytest.mark.parametrize(
    "statement, is_there, factor",
    [
        (f"CREATE MATERIALIZED VIEW totals AS {totals(2)}", False, 2),
        (f"CREATE OR REPLACE MATERIALIZED VIEW totals AS {totals(2)}", True, 2),
        ("ALTER MATERIALIZED VIEW totals REBUILD", True, 1),
    ],
    ids=["create", "replace", "rebuild"],
)
def test_all_else_goes_on_and_the_view_is_exact(serve, tmp_path, statement, is_there, factor):
    (tmp_path / "events.csv").write_text("id,shop,n\n")
    server = serve(TABLES, *DATA, "--workers", "2")
    shop = Shop(server, tmp_path)
    if is_there:
        server.sql(f"CREATE MATERIALIZED VIEW totals AS {totals(1)}")
        server.sql("CREATE MATERIALIZED VIEW overall AS SELECT SUM(total) AS total FROM totals")
        server.sql("CREATE SINK s FROM totals WITH (connector = 'file', path = 'out')")

    # A build that is over too soon shows nothing, so it is tried again over more rows.
    for more in (1, 3, 12):
        shop.add_orders(more * FIRST_ORDERS)
        if shop.work_during(statement, is_there):
            break
        if not is_there:
            server.sql("DROP MATERIALIZED VIEW totals")
    else:
        pytest.fail("nothing was done during any build")

    assert view_state(server, "totals") == ("fresh",)
    assert sorted(server.sql("SELECT * FROM totals")) == shop.totals(factor)
    shop.change_everything()
    expected = shop.totals(factor)
    assert sorted(server.sql("SELECT * FROM totals")) == expected
    if is_there:
        assert server.sql("SELECT * FROM overall") == [(sum(row[2] for row in expected),)]
        eventually(lambda: summed(tmp_path / "out"), expected)
    server.kill()
    assert sorted(serve(None, *DATA).sql("SELECT * FROM totals")) == expected


def test_a_build_shows_its_progress_and_holds_up_nobody(serve):
    server = serve(LARGE, "--workers", "2")
    build = Pending(server.connect(), f"CREATE MATERIALIZED VIEW v AS {LONG_QUERY}")
    eventually(lambda: is_building(server, "v"))
    seen = []

    def has_advanced_twice():
        status, progress = view_state(server, "v", "status, progress")
        assert status == "building"
        seen.append(progress)
        return len(set(seen)) >= 3

    eventually(has_advanced_twice)
    assert seen == sorted(seen) and 0 <= seen[0] and seen[-1] < 1
    assert view_state(server, "v", "cpu_seconds > 0") == (True,)

    assert [server.http("GET", path).status for path in ("/metrics", "/healthz", "/v1/status")] == [200] * 3
    assert server.sql("INSERT INTO large VALUES (0); SELECT COUNT(*) FROM large") == [(LARGE_ROWS + 1,)]
    server.sql("CREATE MATERIALIZED VIEW other AS SELECT SUM(n) FROM small")
    assert server.sql("SELECT * FROM other") == [(30,)]
    with refused("42P01"):
        server.sql("SELECT * FROM v")
    assert build.is_running()


def test_dropping_the_table_of_a_build_leaves_no_view(serve):
    server = serve(LARGE)
    build = Pending(server.connect(), f"CREATE MATERIALIZED VIEW v AS {LONG_QUERY}")
    eventually(lambda: is_building(server, "v"))
    server.sql("DROP TABLE large CASCADE")
    assert not (build.error() or "XX").startswith("XX")
    assert view_state(server, "v") is None


def test_what_each_view_has_cost_and_holds(serve):
    rows = 20_000
    server = serve(
        f"""
        CREATE TABLE t (id INT);
        CREATE TABLE idle (id INT);
        CREATE MATERIALIZED VIEW costly AS SELECT SUM({slow(1, 8)}) AS n FROM t;
        CREATE MATERIALIZED VIEW wide AS SELECT id, repeat('x', 100) || id::text AS filler FROM t;
        CREATE MATERIALIZED VIEW untouched AS SELECT COUNT(*) AS n FROM idle;
        """
    )
    before = server.processor_seconds
    server.sql(f"INSERT INTO t SELECT i FROM generate_series(1, {rows}) AS g(i)")
    spent = server.processor_seconds - before
    seconds = dict(server.sql("SELECT name, cpu_seconds FROM information_schema.materialized_views"))
    assert seconds["untouched"] < spent / 4 < seconds["costly"] < server.processor_seconds + 0.1
    eventually(lambda: view_state(server, "wide", f"memory_bytes >= {100 * rows}"), (True,))
    assert view_state(server, "costly", f"memory_bytes < {10 * rows}") == (True,)
    assert server.sql("SELECT DISTINCT disk_bytes FROM information_schema.materialized_views") == [(0,)]


def test_rebuilding_a_sound_view_sends_nothing(serve, tmp_path):
    server = serve("""
        CREATE TABLE t (n INT);
        INSERT INTO t VALUES (1), (1), (2);
        CREATE MATERIALIZED VIEW v AS SELECT n, COUNT(*) AS copies FROM t GROUP BY n;
        CREATE SINK s FROM v WITH (connector = 'file', path = 'out');
    """)
    server.sql("ALTER MATERIALIZED VIEW v REBUILD")
    server.sql("INSERT INTO t VALUES (3)")
    assert server.stop() == 0
    changes = Counter((change["n"], change["copies"], change["_diff"]) for change in delivered(tmp_path / "out"))
    assert changes == {(1, 2, 1): 1, (2, 1, 1): 1, (3, 1, 1): 1}


def test_what_cannot_be_rebuilt(db):
    db.execute("CREATE TABLE t (n INT) WITH (retain = false); CREATE MATERIALIZED VIEW v AS SELECT SUM(n) FROM t")
    db.execute("INSERT INTO t VALUES (1), (2)")
    with refused("", "retain"):
        db.execute("ALTER MATERIALIZED VIEW v REBUILD")
    with refused("42809"):
        db.execute("ALTER MATERIALIZED VIEW t REBUILD")
    with refused("42P01"):
        db.execute("ALTER MATERIALIZED VIEW nothing REBUILD")
    assert db.execute("SELECT * FROM v").fetchall() == [(3,)]
