"""Measures how fast CSV and Parquet are decoded, and what a query asks of S3, and prints Markdown tables.

The S3 server is that of the tests, which `tests/run --install` provides. It listens on loopback, behind a front that
records Viewmill's requests. The exit status is 1 if a byte is fetched twice or a listing goes beyond its table.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from command import check
from lake_writers import Delta, Iceberg
from product import Server, environment
from serve import ms, note
from store_fronts import Answer, Request
from stores import SECRETS, Cloud, s3_bucket, start_s3_server

# Each column's type, its value in row `n`, and an aggregate that needs its values.
COLUMNS = {
    "id": ("BIGINT", "n", "SUM(id)"),
    "shop": ("INTEGER", "hash(n, 1) % 1000", "SUM(shop)"),
    "qty": ("INTEGER", "IF(n % 13 = 0, NULL, 1 + hash(n, 2) % 9)", "SUM(qty)"),
    "amount": ("DECIMAL(12,2)", "hash(n, 3) % 50000 / 100", "SUM(amount)"),
    # Quarters add up exactly in any order.
    "weight": ("DOUBLE", "hash(n, 4) % 4000 / 4", "SUM(weight)"),
    "paid": ("BOOLEAN", "hash(n, 5) % 2 = 0", "COUNT(*) FILTER (WHERE paid)"),
    "due": (
        "DATE",
        "DATE '2025-01-01' + CAST(hash(n, 6) % 365 AS INTEGER)",
        "COUNT(*) FILTER (WHERE due < DATE '2025-07-01')",
    ),
    "placed": (
        "TIMESTAMP",
        "TIMESTAMP '2025-01-01' + to_seconds(hash(n, 7) % 30000000)",
        "COUNT(*) FILTER (WHERE placed < TIMESTAMP '2025-07-01 12:00:00')",
    ),
    "city": ("TEXT", "'city ' || hash(n, 8) % 50", "COUNT(*) FILTER (WHERE city = 'city 7')"),
    "note": ("TEXT", "IF(n % 10 = 0, 'a \"gift\", ', 'note ') || hash(n, 9) % 1000000", "SUM(LENGTH(note))"),
}
DECLARED = ", ".join(f"{name} {kind}" for name, (kind, _, _) in COLUMNS.items())
TWO = ("shop", "amount")
FILES = 2

Totals = list[Decimal]


@dataclass(frozen=True)
class Size:
    csv_rows: int = 1_500_000
    parquet_rows: int = 4_000_000
    object_rows: int = 200_000
    rounds: int = 3


QUICK = Size(csv_rows=20_000, parquet_rows=20_000, object_rows=20_000, rounds=1)


def orders(first: int, count: int) -> str:
    values = ", ".join(f"CAST({value} AS {kind}) AS {name}" for name, (kind, value, _) in COLUMNS.items())
    return f"SELECT {values} FROM range({first}, {first + count}) AS numbers(n)"


def totals(names: Sequence[str], table: str = "orders") -> str:
    return f"SELECT {', '.join(f'{COLUMNS[name][2]} AS {name}' for name in names)} FROM {table}"


def numbers(row: Sequence[Any]) -> Totals:
    return [Decimal(str(value)) for value in row]


def open_duckdb(threads: int) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": threads})


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def run_viewmill(binary: Path, script: str, threads: int) -> tuple[float, Totals]:
    line = [str(binary.resolve()), "run", "--format=csv", f"--workers={threads}", "-c", script]
    started = time.perf_counter()
    done = subprocess.run(line, capture_output=True, text=True, env=environment(), check=False)
    seconds = time.perf_counter() - started
    check(done.returncode == 0, f"{binary} failed: {done.stderr}")
    return seconds, numbers(list(csv.reader(done.stdout.strip().splitlines()))[-1])


def run_duckdb(query: str, threads: int) -> tuple[float, Totals]:
    with open_duckdb(threads) as db:
        started = time.perf_counter()
        (row,) = db.execute(query).fetchall()
        return time.perf_counter() - started, numbers(row)


def routes(format: str, files: Path) -> Iterator[tuple[str, str, Sequence[str]]]:
    """Each route's title, its script, and the columns that it reads."""
    every = list(COLUMNS)
    for title, option in ("file source", ""), ("file source with `retain = false`", ", retain = false"):
        source = f"CREATE TABLE orders ({DECLARED}) WITH (connector = 'file', path = '{files}'{option})"
        yield title, f"{source}; CREATE MATERIALIZED VIEW totals AS {totals(every)}; SELECT * FROM totals", every
    table = f"CREATE EXTERNAL TABLE orders ({DECLARED}) OPTIONS (format = '{format.upper()}', uris = ['{files}'])"
    for names in TWO, every:
        yield f"external table, {len(names)} of {len(COLUMNS)} columns", f"{table}; {totals(names)}", names


def best_of(rounds: int, title: str, sides: list[Callable[[], tuple[float, Totals]]]) -> list[float]:
    """The sides take turns, and all must give one result."""
    turns = [[side() for side in sides] for _ in range(rounds)]
    results = {tuple(result) for turn in turns for _, result in turn}
    check(len(results) == 1, f"{title}: the results differ: {results}")
    return [min(seconds for seconds, _ in runs) for runs in zip(*turns, strict=True)]


def decoding(binaries: list[Path], folder: Path, size: Size, threads: int) -> None:
    print_head("Decoding", "Rows", "Viewmill", "DuckDB", "Ratio", *["Before", "Ratio"] * (len(binaries) - 1))
    types = {name: kind for name, (kind, _, _) in COLUMNS.items()}
    for format, rows, reader in [
        ("CSV", size.csv_rows, f"read_csv('{folder}/*.csv', header = true, columns = {types})"),
        ("Parquet", size.parquet_rows, f"read_parquet('{folder}/*.parquet')"),
    ]:
        extension, step = format.lower(), rows // FILES
        with open_duckdb(threads) as db:
            for at in range(FILES):
                db.execute(f"COPY ({orders(at * step, step)}) TO '{folder}/{at}.{extension}'")
        for route, script, names in routes(format, folder / f"*.{extension}"):
            sides: list[Callable[[], tuple[float, Totals]]] = [partial(run_duckdb, totals(names, reader), threads)]
            sides += [partial(run_viewmill, binary, script, threads) for binary in binaries]
            theirs, ours, *before = best_of(size.rounds, f"{format}, {route}", sides)
            beside = [cell for other in (theirs, *before) for cell in (ms(other), f"{ours / other:.2f}")]
            print_row(f"{format}, {route}", f"{rows:,}", ms(ours), *beside)
    print(
        f"\nEach time is the best of {size.rounds}, on {threads} threads. Each ratio is Viewmill's time over the other's."
    )
    print(f"Viewmill's is of the whole process. DuckDB is {duckdb.__version__}, and its start-up is left out.\n")


class Meter:
    """What a bucket's front has answered with. An answer counts whole, even if its reader hangs up early."""

    def __init__(self, bucket: Cloud) -> None:
        self.ranges: defaultdict[str, list[range]] = defaultdict(list)
        self.sizes: dict[str, int] = {}
        self.prefixes: list[str] = []
        self._bucket, self._answer = bucket.bucket, bucket.front.answer
        bucket.front.answer = self._record  # type: ignore[method-assign]

    def _record(self, request: Request) -> Answer:
        answer = self._answer(request)
        if request.is_list:
            self.prefixes.append(request.query.get("prefix", ""))
        elif request.method == "GET" and answer.status in (200, 206):
            key = request.path.removeprefix(f"/{self._bucket}/")
            part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", answer.headers.get("content-range", ""))
            start, self.sizes[key] = (int(part[1]), int(part[2])) if part else (0, len(answer.body))
            self.ranges[key].append(range(start, start + len(answer.body)))
        return answer

    def settle(self) -> None:
        """Waits for the requests that a query with a LIMIT had begun before it ended."""
        count = -1
        while count != (count := sum(map(len, self.ranges.values()))):
            time.sleep(0.5)

    def clear(self) -> None:
        self.ranges.clear()
        self.prefixes.clear()


def repeated(ranges: list[range]) -> list[range]:
    """The stretches that two or more of them cover."""
    found: list[range] = []
    reached = 0
    for part in sorted(ranges, key=lambda part: part.start):
        if again := range(part.start, min(part.stop, reached)):
            if found and again.start <= found[-1].stop:
                found[-1] = range(found[-1].start, max(found[-1].stop, again.stop))
            else:
                found.append(again)
        reached = max(reached, part.stop)
    return found


def fill(bucket: Cloud, folder: Path, rows: int, db: duckdb.DuckDBPyConnection) -> list[tuple[str, str, str]]:
    """Writes the same rows as each table, and gives each one's title, format and key."""
    delta, iceberg = Delta(bucket, folder, "delta"), Iceberg(bucket, folder, "iceberg")
    iceberg.create(db.sql(orders(0, 0)).to_arrow_table().schema)
    for at in range(FILES):
        query = orders(at * rows, rows)
        for extension in "csv", "json", "parquet":
            path = folder / f"object.{extension}"
            db.execute(f"COPY ({query}) TO '{path}'")
            bucket.put(f"{extension}/{at}.{extension}", path.read_bytes())
        bucket.put(f"events-2025-{at}.parquet", (folder / "object.parquet").read_bytes())
        table = db.sql(query).to_arrow_table()
        delta.write(table)
        iceberg.iceberg.append(table)
    iceberg.publish()
    bucket.put_all(dict.fromkeys(["events-2024-0.parquet", "events-2026-0.parquet", "csv-old/0.csv"], "not a table"))
    return [
        ("CSV", "CSV", "csv/*"),
        ("JSON", "JSON", "json/*"),
        ("Parquet", "PARQUET", "parquet/*"),
        ("Parquet at `events-2025-*`", "PARQUET", "events-2025-*"),
        ("Delta Lake", "DELTA_LAKE", "delta"),
        ("Iceberg", "ICEBERG", "iceberg"),
    ]


def report(title: str, meter: Meter, own_prefix: str) -> tuple[bool, list[list[str]]]:
    """Prints a statement's row. Gives whether it met the targets, and a row for each object that it read."""
    objects, fetched, whole, twice = [], 0, 0, 0
    for key, ranges in sorted(meter.ranges.items()):
        count, again = sum(map(len, ranges)), repeated(ranges)
        fetched, whole, twice = fetched + count, whole + meter.sizes[key], twice + sum(map(len, again))
        stretches = ", ".join(f"{part.start}-{part.stop - 1}" for part in again)
        objects.append([title, f"`{key}`", str(len(ranges)), f"{count:,}", f"{meter.sizes[key]:,}", stretches])
    listed = ", ".join(f"`{prefix}`" if prefix else "the whole bucket" for prefix in sorted(set(meter.prefixes)))
    is_met = twice == 0 and all(prefix.startswith(own_prefix) for prefix in meter.prefixes)
    print_row(title, str(len(objects)), f"{fetched:,}", f"{whole:,}", f"{twice:,}", listed, "Yes" if is_met else "No")
    return is_met, objects


def requests(binary: Path, folder: Path, size: Size, threads: int) -> bool:
    """Whether no statement fetched a byte twice or listed beyond its table."""
    os.environ["VIEWMILL_BIN"] = str(binary)
    reports = []
    with closing(start_s3_server(folder)) as store, s3_bucket(store, folder) as bucket, open_duckdb(threads) as db:
        tables, meter = fill(bucket, folder, size.object_rows, db), Meter(bucket)
        every_row = f"({orders(0, FILES * size.object_rows)})"
        queries = [
            (f"{len(names)} columns", totals(names), numbers(db.execute(totals(names, every_row)).fetchall()[0]))
            for names in (TWO, list(COLUMNS))
        ]
        server = Server(folder, bucket.connection, f"--workers={threads}", env=SECRETS)
        try:
            print_head("Statement", "Objects", "Bytes fetched", "Their size", "Fetched twice", "Listed", "Met")
            for title, format, key in tables:
                # Inference would make the amounts of a text format DOUBLE.
                create = bucket.table("orders", format, key, columns=DECLARED if format in ("CSV", "JSON") else "")
                for step, sql, expected in [
                    ("`CREATE`", f"DROP TABLE IF EXISTS orders; {create}", None),
                    ("`LIMIT 1`", "SELECT * FROM orders LIMIT 1", None),
                    *queries,
                ]:
                    meter.clear()
                    rows = server.sql(sql)
                    meter.settle()
                    check(expected is None or numbers(rows[0]) == expected, f"{title}, {step}: {rows} is wrong")
                    reports.append(report(f"{title}, {step}", meter, key.removesuffix("*")))
        finally:
            server.kill()
    print("\nThe target is that no byte is fetched twice, and that only the table's own prefix is listed.\n")
    print_head("Statement", "Object", "Requests", "Bytes fetched", "Size", "Ranges fetched twice")
    for _, objects in reports:
        for cells in objects:
            print_row(*cells)
    return all(is_met for is_met, _ in reports)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the viewmill binary, built with --release")
    parser.add_argument("--before", type=Path, metavar="BINARY", help="another binary, to compare the decoding with")
    parser.add_argument("--only", choices=["decoding", "requests"], help="run one of the two parts")
    parser.add_argument("--workers", type=int, help="threads for Viewmill and DuckDB (default: the cores)")
    parser.add_argument("--quick", action="store_true", help="a small run, which only shows that the benchmark works")
    arguments = parser.parse_args()
    binaries = [binary for binary in (arguments.binary, arguments.before) if binary]
    for binary in binaries:
        check(os.access(binary, os.X_OK), f"{binary} is not a program")
    size, threads = QUICK if arguments.quick else Size(), arguments.workers or len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as name:
        if arguments.only != "requests":
            decoding(binaries, Path(name), size, threads)
        is_met = arguments.only == "decoding" or requests(arguments.binary, Path(name), size, threads)
    note("the results are equal to DuckDB's")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
