"""Measures queries that are rewritten onto views, beside `rewrite = off` and DuckDB, and prints a Markdown table.

The result cache is off, and rows change before every timed query. Viewmill is asked over loopback, and DuckDB runs in
this process. It needs psycopg and duckdb, and installs TPC-DS's generator with pip into a temporary folder.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import duckdb

from command import begin, check
from serve import Database, ms, note, rows, start_viewmill

SHOPS, DAYS = 100, 100
UNRELATED_VIEWS = 100
LOAD_ROWS = 500_000
# The extension loads only into its own version of DuckDB.
GENERATOR_PACKAGES = ["duckdb==1.5.5", "duckdb-extension-tpcds==1.5.5"]
GENERATOR = """
import duckdb, pathlib, sys
db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.execute(f"LOAD '{next(pathlib.Path().rglob('tpcds.duckdb_extension'))}'; {sys.argv[1]}")
"""

ORDERS = "id BIGINT PRIMARY KEY, shop INTEGER, day DATE, qty INTEGER, amount DECIMAL(12,2)"
DAILY = "SELECT shop, day, COUNT(*) AS orders, SUM(amount) AS revenue FROM orders GROUP BY shop, day"
DASHBOARD = """
    SELECT shop, COUNT(*) AS orders, SUM(amount) AS revenue FROM orders WHERE day >= DATE '2025-01-11'
    GROUP BY shop ORDER BY revenue DESC, shop LIMIT 10"""

STAR = {
    "date_dim": "d_date_sk INTEGER PRIMARY KEY, d_year INTEGER, d_moy INTEGER",
    "item": "i_item_sk INTEGER PRIMARY KEY, i_brand_id INTEGER, i_brand TEXT, i_manager_id INTEGER",
    "store_sales": "id BIGINT PRIMARY KEY, ss_sold_date_sk INT, ss_item_sk INT, ss_ext_sales_price DECIMAL(7,2)",
}
STAR_ROWS = {
    "date_dim": "d_date_sk, d_year, d_moy",
    "item": "i_item_sk, i_brand_id, i_brand, i_manager_id",
    "store_sales": "rowid, ss_sold_date_sk, ss_item_sk, ss_ext_sales_price",
}
SUMMARY = "SELECT ss_item_sk, ss_sold_date_sk, SUM(ss_ext_sales_price) AS sales FROM store_sales GROUP BY 1, 2"
QUERY_52 = """
    SELECT d.d_year, i.i_brand_id AS brand_id, i.i_brand AS brand, SUM(s.ss_ext_sales_price) AS sales
    FROM date_dim d, store_sales s, item i
    WHERE s.ss_sold_date_sk = d.d_date_sk AND i.i_item_sk = s.ss_item_sk
      AND d.d_year = 1998 AND d.d_moy = 12 AND i.i_manager_id = 1
    GROUP BY 1, 2, 3 ORDER BY d.d_year, sales DESC NULLS LAST, brand_id, brand LIMIT 100"""


@dataclass(frozen=True)
class Size:
    orders: int = 10_000_000
    scale_factor: float = 1
    rounds: int = 7
    # In each round, for a query that is rewritten; the others run once.
    repeats: int = 15
    changed_rows: int = 20


QUICK = Size(orders=20_000, scale_factor=0.01, rounds=1, repeats=2)


@dataclass(frozen=True)
class Times:
    """Medians, in seconds."""

    rewritten: float
    prepared: float
    unrewritten: float
    theirs: float


class Engines:
    def __init__(self, viewmill: Database, folder: Path, size: Size, threads: int | None) -> None:
        self.viewmill, self.folder, self.size, self.draw = viewmill, folder, size, random.Random(1)
        self.duckdb = duckdb.connect(config={"autoinstall_known_extensions": False})
        if threads:
            self.duckdb.execute(f"SET threads = {threads}")
        viewmill.sql("SET cache = off")

    def load(self, table: str, columns: str, source: str) -> int:
        """Gives both engines the rows of DuckDB's query `source`, and returns their number."""
        # An index would only slow DuckDB's load.
        self.duckdb.execute(f"CREATE TABLE {table} ({columns.replace(' PRIMARY KEY', '')})")
        self.duckdb.execute(f"INSERT INTO {table} {source}")
        self.viewmill.sql(f"CREATE TABLE {table} ({columns})")
        count, part = self.duckdb.execute(f"SELECT COUNT(*) FROM {table}").fetchall()[0][0], self.folder / "part.csv"
        for first in range(0, count, LOAD_ROWS):
            self.duckdb.execute(f"COPY (FROM {table} LIMIT {LOAD_ROWS} OFFSET {first}) TO '{part}' (HEADER false)")
            with self.viewmill.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)".encode()) as copy:
                copy.write(part.read_bytes())
        return int(count)

    def count(self, relation: str) -> int:
        return int(self.viewmill.sql(f"SELECT COUNT(*) FROM {relation}")[0][0] or 0)

    def changer(self, table: str, column: str, count: int) -> Callable[[], str]:
        def change() -> str:
            # Neighbours, which DuckDB finds without an index.
            first = self.draw.randrange(count - self.size.changed_rows)
            keys = ", ".join(map(str, range(first, first + self.size.changed_rows)))
            return f"UPDATE {table} SET {column} = {column} + 1 WHERE id IN ({keys})"

        return change

    def measure(self, query: str, scanned: str, change: Callable[[], str]) -> Times:
        viewmill, libpq, text = self.viewmill, self.viewmill.libpq, query.encode()
        check((f"scan: {scanned}".encode(),) in viewmill.sql(f"EXPLAIN ANALYZE {query}"), f"{scanned} was not read")
        name = viewmill.prepare(query)
        ways = {"rewritten": partial(libpq.exec_, text), "prepared": partial(libpq.exec_prepared, name, [])}
        times: dict[str, list[float]] = {way: [] for way in (*ways, "unrewritten", "theirs")}
        for _ in range(self.size.rounds):
            made = []
            for _ in range(self.size.repeats):
                for way, ask in ways.items():
                    made.append(change())
                    viewmill.sql(made[-1])
                    started = time.perf_counter()
                    result = ask()
                    times[way].append(time.perf_counter() - started)
                    answer = rows(result)
            check(viewmill.sql(query) == answer, "the prepared query has other rows than the unprepared")

            viewmill.sql("SET rewrite = off")
            started = time.perf_counter()
            result = libpq.exec_(text)
            times["unrewritten"].append(time.perf_counter() - started)
            check(rows(result) == answer, "the query has other rows with rewrite off")
            viewmill.sql("SET rewrite = on")

            # DuckDB catches up only now, or its scans would empty the processor's caches between Viewmill's queries.
            self.duckdb.execute("; ".join(made))
            started = time.perf_counter()
            theirs = self.duckdb.execute(query).fetchall()
            times["theirs"].append(time.perf_counter() - started)
            expected = [tuple(None if value is None else str(value).encode() for value in row) for row in theirs]
            check(bool(answer) and answer == expected, f"Viewmill read {answer}, and DuckDB {expected}")
        return Times(**{way: median(seconds) for way, seconds in times.items()})


def print_row(measure: str, ours: float, other: float, ratio: str, target: str = "", is_met: bool = False) -> None:
    verdict = ("Yes" if is_met else "No") if target else ""
    print(f"| {measure} | {ms(ours)} | {ms(other)} | {ratio} | {target} | {verdict} |", flush=True)


def print_times(title: str, times: Times, has_targets: bool) -> None:
    for measure, ours, other, target in [
        (f"{title}, beside `rewrite = off`", times.rewritten, times.unrewritten, 100 * has_targets),
        (f"{title}, beside DuckDB", times.rewritten, times.theirs, 20 * has_targets),
        (f"{title}, prepared, beside DuckDB unprepared", times.prepared, times.theirs, 0),
    ]:
        ratio = other / ours
        print_row(measure, ours, other, f"{ratio:,.1f}x as fast", f"{target}x" if target else "", ratio >= target)


def add_unrelated_views(viewmill: Database) -> None:
    """Half are on the queried table. Each has a filter of its own, which the dashboard's rows do not all pass."""
    viewmill.sql(f"CREATE TABLE refunds ({ORDERS}); INSERT INTO refunds SELECT * FROM orders WHERE id < 1000")
    for at in range(UNRELATED_VIEWS):
        key, call = ["qty", "day", "day, qty"][at % 3], ["SUM", "AVG", "COUNT", "MAX", "SUM"][at % 5]
        viewmill.sql(f"""
            CREATE MATERIALIZED VIEW unrelated{at} AS SELECT {key}, {call}(amount)
            FROM {["orders", "refunds"][at % 2]} WHERE shop = {at} GROUP BY {key}""")


def dashboard(engines: Engines) -> str:
    size = engines.size
    note(f"loading {size.orders:,} orders")
    source = f"""
        SELECT n, hash(n) % {SHOPS}, DATE '2025-01-01' + CAST(n * {DAYS} // {size.orders} AS INTEGER),
               1 + hash(n, 1) % 9, hash(n, 2) % 50000 / 100 FROM range({size.orders}) AS numbers(n)"""
    change = engines.changer("orders", "amount", engines.load("orders", ORDERS, source))
    engines.viewmill.sql(f"CREATE MATERIALIZED VIEW daily AS {DAILY}")
    groups, alone = engines.count("daily"), engines.measure(DASHBOARD, "daily", change)
    print_times("Dashboard", alone, has_targets=True)

    add_unrelated_views(engines.viewmill)
    among = engines.measure(DASHBOARD, "daily", change)
    title, added = f"Dashboard with {UNRELATED_VIEWS} unrelated views", among.rewritten / alone.rewritten - 1
    print_row(f"{title}, beside none", among.rewritten, alone.rewritten, f"{added:+.0%}", "Under +20%", added < 0.2)
    added = among.prepared / alone.prepared - 1
    print_row(f"{title}, beside none, both prepared", among.prepared, alone.prepared, f"{added:+.0%}")
    engines.viewmill.sql("DROP TABLE orders, refunds CASCADE")
    engines.duckdb.execute("DROP TABLE orders")
    return f"The dashboard has {size.orders:,} orders in {groups:,} groups."


def tpcds(engines: Engines) -> str:
    folder, scale = engines.folder, engines.size.scale_factor
    note(f"generating TPC-DS at scale factor {scale}")
    flags = ["--quiet", "--disable-pip-version-check", "--target", "."]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, *GENERATOR_PACKAGES], cwd=folder, check=True)
    copies = [f"COPY (SELECT {columns} FROM {table}) TO '{table}.parquet'" for table, columns in STAR_ROWS.items()]
    script = "; ".join([f"CALL dsdgen(sf = {scale})", *copies])
    subprocess.run([sys.executable, "-c", GENERATOR, script], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    counts = {table: engines.load(table, STAR[table], f"FROM '{folder / table}.parquet'") for table in STAR}
    engines.viewmill.sql(f"CREATE MATERIALIZED VIEW summary AS {SUMMARY}")
    change = engines.changer("store_sales", "ss_ext_sales_price", counts["store_sales"])
    # The summary is nearly as large as its table, so rewrite must pass it over.
    print_times("TPC-DS 52", engines.measure(QUERY_52, "store_sales", change), has_targets=False)
    return f"TPC-DS at scale factor {scale} has {counts['store_sales']:,} sales in {engines.count('summary'):,} groups."


def main() -> None:
    arguments = begin(__doc__, "threads for Viewmill's dataflow and DuckDB")
    with (
        tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder,
        start_viewmill(arguments.binary, Path(folder), arguments.workers) as (viewmill, _),
    ):
        engines = Engines(viewmill, Path(folder), QUICK if arguments.quick else Size(), arguments.workers)
        print("| Measure | Rewritten | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
        print("", dashboard(engines), tpcds(engines), f"DuckDB is {duckdb.__version__}.", sep="\n")
    note("the results are equal with rewrite, without it and in DuckDB")


if __name__ == "__main__":
    main()
