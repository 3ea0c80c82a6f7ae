"""Measures how little one piece of work delays another in `viewmill serve`, and prints a Markdown table.

Viewmill has its default options, and so a data folder. The benchmark needs what serve.py needs.
"""

import gc
import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import serve
from command import begin, check
from serve import PATIENCE_SECONDS, SHOPS, Database, Source, encoded, ms, note, p99, print_row, rows

CUSTOMERS = 100_000
REGIONS = 100
AMOUNTS = 1000
# The pause between one client's statements, so that it does not take a core for itself.
GAP_SECONDS = 0.001
ROWS_PER_TENANT = 10

JOIN_VIEW = """
    CREATE MATERIALIZED VIEW regions AS SELECT region, COUNT(*) AS orders, SUM(amount) AS revenue
    FROM orders JOIN customers ON orders.customer = customers.id GROUP BY region"""


@dataclass(frozen=True)
class Size:
    shop: serve.Size
    joined_orders: int = 5_000_000
    idle_look_ups: int = 2000
    # Between two questions of how far the source has come.
    burst: int = 100
    tenants: int = 1000
    # For each round.
    tenant_writes: int = 200


FULL = Size(serve.Size())
QUICK = Size(serve.QUICK, joined_orders=200_000, idle_look_ups=200, burst=3, tenants=20, tenant_writes=20)


@dataclass(frozen=True)
class Product:
    binary: Path
    workers: int | None

    @contextmanager
    def start(self, in_memory: bool = False) -> Iterator[tuple[Database, str, Path]]:
        """A new server, the address of its metrics, and its working folder."""
        with (
            tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder,
            serve.start_viewmill(self.binary, Path(folder), self.workers, in_memory) as (viewmill, metrics),
        ):
            yield viewmill, metrics, Path(folder)


def settle(viewmill: Database) -> None:
    """Or the next measure's syncs would wait for the load's checkpoint."""
    viewmill.sql("CHECKPOINT")
    os.sync()


def longest_wait(act: Callable[[], None], done: threading.Event) -> float:
    longest = 0.0
    while True:
        started = time.perf_counter()
        act()
        longest = max(longest, time.perf_counter() - started)
        if done.wait(GAP_SECONDS):
            return longest


def build_under_load(viewmill: Database, amounts: list[int], draw: random.Random) -> tuple[float, float, float]:
    """The seconds of the build, and of the longest write and read of its table. `amounts` follows the writes."""
    with viewmill.connect() as writer, viewmill.connect() as reader:
        rows(writer.pgconn.prepare(b"write", serve.UPDATE.encode()))
        rows(reader.pgconn.prepare(b"read", b"SELECT customer FROM orders WHERE id = $1"))

        def write() -> None:
            key = draw.randrange(len(amounts))
            amounts[key] = draw.randrange(AMOUNTS)
            rows(writer.pgconn.exec_prepared(b"write", encoded(key, amounts[key])))

        def read() -> None:
            key = draw.randrange(len(amounts))
            found = rows(reader.pgconn.exec_prepared(b"read", encoded(key)))
            check(found == [tuple(encoded(key % CUSTOMERS))], f"the order {key} was read as {found}")

        # The first run of each also plans it.
        write()
        read()
        done = threading.Event()
        with ThreadPoolExecutor(2) as pool:
            writing = pool.submit(longest_wait, write, done)
            reading = pool.submit(longest_wait, read, done)
            started = time.perf_counter()
            try:
                viewmill.sql(JOIN_VIEW)
                seconds = time.perf_counter() - started
            finally:
                done.set()
        return seconds, writing.result(), reading.result()


def measure_build(product: Product, size: Size) -> None:
    note(f"loading {size.joined_orders:,} orders")
    amounts = [key % AMOUNTS for key in range(size.joined_orders)]
    draw = random.Random(1)
    rounds = []
    with product.start() as (viewmill, _, _):
        viewmill.sql(f"""
            CREATE TABLE customers (id INTEGER PRIMARY KEY, region INTEGER NOT NULL);
            INSERT INTO customers SELECT i, i % {REGIONS} FROM generate_series(0, {CUSTOMERS - 1}) AS g(i);
            CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER NOT NULL, amount INTEGER NOT NULL);
            INSERT INTO orders SELECT i, i % {CUSTOMERS}, i % {AMOUNTS}
            FROM generate_series(0, {size.joined_orders - 1}) AS g(i)""")
        for _ in range(size.shop.rounds):
            settle(viewmill)
            rounds.append(build_under_load(viewmill, amounts, draw))
            # REGIONS divides CUSTOMERS, so an order's region is its id's remainder.
            regions = [amounts[region::REGIONS] for region in range(REGIONS)]
            expected = [tuple(encoded(region, len(own), sum(own))) for region, own in enumerate(regions)]
            check(viewmill.sql("SELECT * FROM regions ORDER BY region") == expected, "the built view is wrong")
            viewmill.sql("DROP MATERIALIZED VIEW regions")

    rounds.sort(key=lambda times: max(times[1:]) / times[0])
    seconds, write, read = rounds[len(rounds) // 2]
    share = max(write, read) / seconds
    print_row(
        f"The longest wait while a join view over {size.joined_orders:,} rows is built",
        f"A write {ms(write)}, a read {ms(read)}",
        f"{ms(seconds)}, the build",
        f"{share:.1%}",
        "Under 2%",
        share < 0.02,
    )


def paced_look_ups(viewmill: Database, statement: bytes, shops: range, count: int) -> list[float]:
    """One that is held up by the one before counts from when it was due, or a stall would count only once."""
    latencies = []
    due = time.perf_counter()
    for shop in random.choices(shops, k=count):
        due += GAP_SECONDS
        early = due - time.perf_counter()
        if early > 0:
            time.sleep(early)
        started = time.perf_counter() if early > 0 else due
        result = viewmill.libpq.exec_prepared(statement, encoded(shop))
        latencies.append(time.perf_counter() - started)
        check([row[0] for row in rows(result)] == encoded(shop), f"the look-up of {shop} gave other rows")
    return latencies


def look_ups_through_a_backlog(source: Source, statement: bytes, shops: range, size: Size) -> tuple[list[float], float]:
    """The latencies from the source's first records until its last, and its records a second meanwhile."""
    before = source.written
    waiting = source.folder / f"{before}.partial"
    waiting.write_bytes(source.HEADER)
    source.append(waiting, 2 * size.shop.backlog)
    os.sync()
    waiting.rename(waiting.with_suffix(".csv"))
    deadline = time.perf_counter() + PATIENCE_SECONDS

    def taken() -> int:
        check(time.perf_counter() < deadline, "the source did not get through its backlog")
        return source.taken()

    while (first := taken()) == before:
        time.sleep(0.005)
    started = time.perf_counter()
    latencies: list[float] = []
    rate = 0.0
    while True:
        latest = paced_look_ups(source.viewmill, statement, shops, size.burst)
        count = taken()
        # The source was at rest for some of these.
        if count == source.written:
            break
        latencies += latest
        rate = (count - first) / (time.perf_counter() - started)
    check(bool(latencies), "the backlog is too small to time")
    waiting.with_suffix(".csv").unlink()
    return latencies, rate


def measure_look_ups(product: Product, size: Size) -> None:
    programs = serve.postgresql_programs()
    with serve.start_postgresql(programs) as postgresql, product.start() as (viewmill, metrics, folder):
        note(f"loading {size.shop.orders:,} orders into both servers")
        serve.load(viewmill, postgresql, size.shop)
        serve.check_views(viewmill, postgresql)
        settle(viewmill)
        rounds = [
            [serve.look_up(each, programs / "pgbench", folder, size.shop) for each in (viewmill, postgresql)]
            for _ in range(size.shop.rounds)
        ]
        ours, theirs = map(median, zip(*rounds))
        print_row(
            "A prepared look-up of one group",
            ms(ours),
            f"{ms(theirs)}, PostgreSQL's of an indexed row",
            f"{ours / theirs:.2f}x",
            "At most 1.2x",
            ours / theirs <= 1.2,
        )

        source = Source(viewmill, metrics, folder)
        alone = source.full_speed(size.shop.backlog)
        for title, view, shops in [
            ("Its p99 while a source runs at full speed", "shops", range(SHOPS)),
            ("The same, in the view that the source changes", "event_shops", range(1000, 1000 + SHOPS)),
        ]:
            statement = viewmill.prepare(f"SELECT * FROM {view} WHERE shop = $1")
            settle(viewmill)
            paced_look_ups(viewmill, statement, shops, size.burst)
            idle = p99(paced_look_ups(viewmill, statement, shops, size.idle_look_ups))
            latencies, rate = look_ups_through_a_backlog(source, statement, shops, size)
            busy = p99(latencies)
            print_row(
                title,
                f"{ms(busy)}, with the source at {rate:,.0f} of its {alone:,.0f} records a second",
                f"{ms(idle)}, idle",
                f"{busy / idle:.1f}x",
                "At most 3x",
                busy / idle <= 3,
            )
        source.check_totals()
        serve.check_views(viewmill, postgresql)


class Tenants:
    """One table of all the tenants' orders, and a view for each of the first few tenants."""

    def __init__(self, viewmill: Database, tenants: int, views: int) -> None:
        self.viewmill = viewmill
        self.views = views
        self.amounts = [1] * (tenants * ROWS_PER_TENANT)
        self.draw = random.Random(2)
        viewmill.sql(f"""
            CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant INTEGER NOT NULL, amount INTEGER NOT NULL);
            INSERT INTO orders SELECT i, DIV(i, {ROWS_PER_TENANT}), 1
            FROM generate_series(0, {len(self.amounts) - 1}) AS g(i)""")
        for tenant in range(views):
            viewmill.sql(f"""
                CREATE MATERIALIZED VIEW tenant_{tenant} AS
                SELECT COUNT(*) AS orders, SUM(amount) AS revenue FROM orders WHERE tenant = {tenant}""")
        self.update = viewmill.prepare(serve.UPDATE)

    def write(self) -> float:
        """The seconds of a write that changes one view."""
        key = self.draw.randrange(self.views * ROWS_PER_TENANT)
        self.amounts[key] += 1
        values = encoded(key, self.amounts[key])
        started = time.perf_counter()
        result = self.viewmill.libpq.exec_prepared(self.update, values)
        seconds = time.perf_counter() - started
        rows(result)
        return seconds

    def check_views(self) -> None:
        for tenant in range(self.views):
            own = self.amounts[tenant * ROWS_PER_TENANT : (tenant + 1) * ROWS_PER_TENANT]
            found = self.viewmill.sql(f"SELECT * FROM tenant_{tenant}")
            check(found == [tuple(encoded(len(own), sum(own)))], f"the view of tenant {tenant} is wrong")


def measure_tenants(product: Product, size: Size, in_memory: bool) -> None:
    note(f"making {size.tenants:,} views")
    with product.start(in_memory) as (first, _, _), product.start(in_memory) as (second, _, _):
        sides = [Tenants(first, size.tenants, size.tenants), Tenants(second, size.tenants, 1)]
        rounds = [
            [median(side.write() for _ in range(size.tenant_writes)) for side in sides] for _ in range(size.shop.rounds)
        ]
        for side in sides:
            side.check_views()
    many, one = map(median, zip(*rounds))
    title = f"One write under {size.tenants:,} views that each filter on another tenant"
    if in_memory:
        title = "The same with `--in-memory`, where no sync hides the views' cost"
    print_row(title, ms(many), f"{ms(one)}, under one view", f"{many / one:.1f}x", "At most 3x", many / one <= 3)


def main() -> None:
    arguments = begin(__doc__)
    # A collection walks the model of 5 million rows, which would count as the server's delay.
    gc.disable()
    product = Product(arguments.binary, arguments.workers)
    size = QUICK if arguments.quick else FULL
    print("| Measure | Viewmill | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    measure_build(product, size)
    measure_look_ups(product, size)
    for in_memory in (False, True):
        measure_tenants(product, size, in_memory)
    note("each view equals PostgreSQL's, or a model")


if __name__ == "__main__":
    main()
