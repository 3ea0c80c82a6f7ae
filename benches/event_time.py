"""Measures windows that close, window functions, an as-of join and recursion, and prints a Markdown table.

The word `clickstream`, `window`, `asof` or `reach` picks one measure. `--visitors`, `--partition`, `--events`,
`--edges` and `--changes` set the sizes. Viewmill is `serve` with its defaults, and its data folder is in a temporary
folder; TMPDIR chooses the disk. It needs Linux and PostgreSQL's server.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import mean, median
from typing import Any

import duckdb
import numpy as np
import psycopg

from command import begin, check
from durability import folder_bytes
from oracle import Postgres
from product import Server
from resident import anonymous_bytes
from serve import ms, note, print_row

Connection = psycopg.Connection[Any]

EXAMPLE = Path(__file__).parents[1] / "examples/clickstream"
FEW_WINDOWS, MANY_WINDOWS = 10, 100
PIECES_IN_WINDOW = 6
# The log grows and is cut in turn, so sizes are the mean over this many windows.
SAMPLED_WINDOWS = 3
SYMBOLS = 1000
# The first two undo what the tests set. The others keep the graph and the search in memory.
SETTINGS = {"jit": "on", "statement_timeout": "0", "shared_buffers": "1GB", "work_mem": "1GB"}

# DuckDB's answers to the example's views. No click is late.
CLICKSTREAM = {
    "minutes": "SELECT date_trunc('minute', ts), page, count(*), count(DISTINCT who) FROM clicks GROUP BY ALL",
    "sessions": """
        SELECT who, min(ts), max(ts) + INTERVAL 30 SECOND AS ended, count(*), string_agg(page, ' ' ORDER BY ts) AS path
        FROM (SELECT *, count(*) FILTER (pause >= INTERVAL 30 SECOND) OVER (PARTITION BY who ORDER BY ts) AS number
              FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY who ORDER BY ts) AS pause FROM clicks))
        GROUP BY who, number""",
    "funnel": """
        SELECT date_trunc('minute', ended), count(*), count_if(path LIKE '%product%'),
               count_if(path LIKE '%product%cart%'), count_if(path LIKE '%product%cart%checkout%')
        FROM sessions GROUP BY ALL""",
}
RUNNING = """
    SELECT account, id, SUM(amount) OVER (PARTITION BY account ORDER BY id) AS balance,
           LAG(amount) OVER (PARTITION BY account ORDER BY id) AS previous
    FROM {}
"""
PRICED = """
    SELECT t.symbol, t.ts, t.quantity, q.ts AS quoted, q.price
    FROM trades t ASOF LEFT JOIN quotes q ON t.symbol = q.symbol AND t.ts >= q.ts
"""
REACH = """
    WITH RECURSIVE found (node) AS (
        SELECT node FROM roots UNION SELECT e.target FROM found f JOIN edges e ON e.origin = f.node)
    SELECT node FROM found
"""


@dataclass(frozen=True)
class Size:
    # New ones in each minute, who click about five times each.
    visitors: int = 10_000
    # The rows of the larger partition. The smaller has a hundredth of them.
    partition: int = 1_000_000
    # Of each side of the as-of join.
    events: int = 1_000_000
    edges: int = 1_000_000
    # The rows that are added to each partition, and the edges that are deleted and put back.
    changes: int = 300


QUICK = Size(visitors=30, partition=5000, events=5000, edges=5000, changes=10)


@dataclass(frozen=True)
class Bench:
    """What one measure has: an empty folder, and a DuckDB."""

    folder: Path
    size: Size
    flags: list[str]
    duck: duckdb.DuckDBPyConnection

    @contextmanager
    def viewmill(self, script: str | None = None) -> Iterator[tuple[Server, Connection]]:
        server = Server(self.folder, script, *self.flags, default_folder=True)
        try:
            connection = server.connect()
            connection.execute("SET statement_timeout = 0; SET freshness = 'source'")
            yield server, connection
        finally:
            server.kill()

    def check_equal(self, name: str, found: str, expected: str) -> None:
        """Both are DuckDB's queries."""
        extra, missing = f"({found}) EXCEPT ALL ({expected})", f"({expected}) EXCEPT ALL ({found})"
        rows = self.duck.sql(f"({extra}) UNION ALL ({missing}) LIMIT 3").fetchall()
        check(not rows, f"{name} differs from DuckDB's answer, as in {rows}")

    def check_view(self, connection: Connection, view: str, expected: str) -> None:
        path = self.folder / f"{view}.csv"
        with path.open("wb") as file, connection.cursor().copy(f"COPY {view} TO STDOUT (FORMAT csv)") as copy:
            file.writelines(copy)
        self.duck.sql(f"CREATE TABLE found_{view} AS {expected} LIMIT 0")
        self.duck.sql(f"COPY found_{view} FROM '{path}' (HEADER false)")
        self.check_equal(view, f"FROM found_{view}", expected)


def amount(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:,.1f} KiB"


def report(title: str, ours: str, beside: str, ratio: float, most: float | None) -> bool:
    is_met = None if most is None else ratio <= most
    print_row(title, ours, beside, f"{ratio:.2f}x", "" if most is None else f"At most {most}x", is_met)
    return is_met is not False


def timed(connection: Connection, sql: str) -> float:
    started = time.perf_counter()
    connection.execute(sql, prepare=False)
    return time.perf_counter() - started


def of_view(connection: Connection, view: str, figure: str) -> float:
    query = f"SELECT {figure} FROM information_schema.materialized_views WHERE name = '{view}'"
    ((value,),) = connection.execute(query)
    return float(value)


def footprint(server: Server) -> dict[str, int]:
    own = re.findall(r"^viewmill_state_bytes\{.*\} (\d+)$", server.http("GET", "/metrics").text, re.MULTILINE)
    ((spilled,),) = server.sql("SELECT SUM(disk_bytes) FROM information_schema.materialized_views")
    return {
        "anonymous resident memory": anonymous_bytes(server.process.pid),
        "the views' and the table's own bytes": sum(map(int, own)) + int(spilled),
        "data folder": folder_bytes(server.folder / "viewmill-data"),
    }


def clickstream(bench: Bench) -> bool:
    """One server follows a file, which gets the next piece once it has read the last."""
    line = [sys.executable, f"{EXAMPLE}/clicks.py", f"--minutes={MANY_WINDOWS}", f"--visitors={bench.size.visitors}"]
    header, *lines = subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout.splitlines(keepends=True)
    source, pieces = bench.folder / "clicks.csv", MANY_WINDOWS * PIECES_IN_WINDOW
    source.write_bytes(header)
    samples: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    with bench.viewmill((EXAMPLE / "clickstream.sql").read_text()) as (server, connection):
        for piece in range(pieces):
            with source.open("ab") as file:
                file.write(b"".join(lines[piece * len(lines) // pieces : (piece + 1) * len(lines) // pieces]))
            connection.execute("SELECT * FROM funnel")
            for windows in FEW_WINDOWS, MANY_WINDOWS:
                left = windows * PIECES_IN_WINDOW - piece - 1
                if 0 <= left < SAMPLED_WINDOWS * PIECES_IN_WINDOW:
                    for name, size in footprint(server).items():
                        samples[f"{name}, as it runs"][windows].append(size)
                if left == 0:
                    connection.execute("CHECKPOINT")
                    for name, size in footprint(server).items():
                        samples[f"{name}, after `CHECKPOINT`"][windows].append(size)
        check(server.stop() == 0, f"Viewmill did not finish its sinks: {server.stderr}")

    bench.duck.sql(f"CREATE TABLE clicks AS FROM '{source}'")
    watermark = "(SELECT max(ts) - INTERVAL 10 SECOND FROM clicks)"
    for view, query in CLICKSTREAM.items():
        bench.duck.sql(f"CREATE TABLE {view} AS {query}")
        end = "ended" if view == "sessions" else "#1 + INTERVAL 1 MINUTE"
        written = f"FROM read_json('{bench.folder}/out/{view}/[0-9]*')"
        bench.duck.sql(f"CREATE TABLE found_{view} AS FROM {view} LIMIT 0; INSERT INTO found_{view} {written}")
        bench.check_equal(view, f"FROM found_{view}", f"FROM {view} WHERE {end} <= {watermark}")
    is_met = True
    for name, sizes in samples.items():
        few, many = mean(sizes[FEW_WINDOWS]), mean(sizes[MANY_WINDOWS])
        title = f"Clickstream of {len(lines):,} clicks in {MANY_WINDOWS} windows: {name}"
        is_met &= report(title, amount(many), f"{amount(few)} at {FEW_WINDOWS}", many / few, 1.1)
    return is_met


def window(bench: Bench) -> bool:
    """The two views take turns, so that both meet the same load. A commit's sync is in its time, but not in theirs."""
    few, many, changes = bench.size.partition // 100, bench.size.partition, bench.size.changes
    times: dict[int, list[float]] = {few: [], many: []}

    def entries(count: int) -> str:
        return f"SELECT n AS id, 1 AS account, n * 7919 % 1000 AS amount FROM generate_series(1, {count}) s (n)"

    with bench.viewmill() as (_, connection):
        for rows in times:
            connection.execute(f"CREATE TABLE entries_{rows} (id BIGINT PRIMARY KEY, account BIGINT, amount BIGINT)")
            connection.execute(f"INSERT INTO entries_{rows} {entries(rows)}")
            connection.execute(f"CREATE MATERIALIZED VIEW running_{rows} AS {RUNNING.format(f'entries_{rows}')}")
        connection.execute("CHECKPOINT")
        before = {rows: of_view(connection, f"running_{rows}", "cpu_seconds") for rows in times}
        for turn in range(1, changes + 1):
            for rows, taken in times.items():
                values = rows + turn, 1, (rows + turn) * 7919 % 1000
                taken.append(timed(connection, f"INSERT INTO entries_{rows} VALUES {values}"))
        after = {rows: of_view(connection, f"running_{rows}", "cpu_seconds") for rows in times}
        for rows in times:
            bench.check_view(connection, f"running_{rows}", RUNNING.format(f"({entries(rows + changes)})"))
    is_met = True
    for name, seconds in {
        "median `INSERT`": {rows: median(taken) for rows, taken in times.items()},
        "the view's mean processor time": {rows: (after[rows] - before[rows]) / changes for rows in times},
    }.items():
        title = f"One row at the end of a partition of {many:,}, under a running total and `LAG`: {name}"
        is_met &= report(title, ms(seconds[many]), f"{ms(seconds[few])} for {few:,}", seconds[many] / seconds[few], 2)
    return is_met


def asof(bench: Bench) -> bool:
    """The view uses every column, and there is no watermark, so the join must hold every row."""
    count, raw = bench.size.events, 0
    with bench.viewmill() as (_, connection):
        for seed, (table, column) in enumerate([("trades", "quantity"), ("quotes", "price")]):
            # No two quotes have the same time, so the join has one right answer.
            bench.duck.sql(f"""
                CREATE TABLE {table} AS
                SELECT (hash(n, {seed}) % {SYMBOLS})::BIGINT AS symbol,
                       TIMESTAMP '2025-03-01' + to_milliseconds(n * 10 + (hash(n + {seed}) % 10)::BIGINT) AS ts,
                       (hash(-n, {seed}) % 100000)::BIGINT AS {column}
                FROM range({count}) r (n);
                COPY {table} TO '{bench.folder}/{table}.parquet'""")
            raw += bench.duck.table(table).to_arrow_table().nbytes
            connection.execute(f"CREATE TABLE {table} WITH (connector = 'file', path = '{table}.parquet')")
        connection.execute(f"CREATE MATERIALIZED VIEW priced AS {PRICED}")
        bench.check_view(connection, "priced", PRICED)
        plan = "\n".join(text for (text,) in connection.execute("EXPLAIN MATERIALIZED VIEW priced"))
        whole = of_view(connection, "priced", "memory_bytes + disk_bytes")
    state = whole - sum(map(int, re.findall(r"stored rows.*?bytes: (\d+)", plan)))
    check(state > 0, f"the join shows no state:\n{plan}")
    title, beside = f"As-of join of {count:,} trades to as many quotes", f"{amount(raw)} of inputs in Arrow"
    is_met = report(f"{title}: its state", amount(state), beside, state / raw, 1.5)
    report(f"{title}: with the view's rows", amount(whole), beside, whole / raw, None)
    return is_met


def reach(bench: Bench) -> bool:
    """A random graph with two edges for each node, of which about four fifths can be reached, and many cycles."""
    count, draw = bench.size.edges, np.random.default_rng(1)
    nodes = count // 2
    edges = [divmod(pair, nodes) for pair in draw.choice(nodes * nodes, count, replace=False).tolist()]
    changed = edges[: bench.size.changes]
    steps = {
        "deleted": [f"DELETE FROM edges WHERE origin = {origin} AND target = {target}" for origin, target in changed],
        "added": [f"INSERT INTO edges VALUES {edge}" for edge in changed],
    }
    server, is_met = Postgres(SETTINGS), True
    try:
        with server.new_database() as postgres, bench.viewmill() as (_, viewmill):
            for connection in viewmill, postgres:
                connection.execute("CREATE TABLE edges (origin BIGINT, target BIGINT, PRIMARY KEY (origin, target))")
                connection.execute("CREATE TABLE roots AS SELECT n::BIGINT AS node FROM generate_series(0, 9) s (n)")
                with connection.cursor().copy("COPY edges FROM STDIN") as copy:
                    copy.write("".join(f"{origin}\t{target}\n" for origin, target in edges))
            postgres.execute("VACUUM ANALYZE")
            built = timed(viewmill, f"CREATE MATERIALIZED VIEW reach AS {REACH}")
            note(f"the recursive view was built in {ms(built)}")
            for connection in viewmill, postgres:
                connection.execute("CHECKPOINT")
            for name, statements in steps.items():
                times = [timed(viewmill, statement) for statement in statements]
                postgres.execute(";".join(statements))
                theirs = min(timed(postgres, f"SELECT COUNT(*) FROM ({REACH}) r") for _ in range(3))
                expected = sorted(postgres.execute(REACH))
                check(sorted(viewmill.execute("SELECT * FROM reach")) == expected, "the view differs from PostgreSQL's")
                ratio = theirs / mean(times)
                print_row(
                    f"One edge {name}, under reachability over {count:,} edges to {len(expected):,} nodes",
                    f"{ms(mean(times))} on average; median {ms(median(times))}, slowest {ms(max(times))}",
                    f"{ms(theirs)} for PostgreSQL {postgres.info.server_version // 10000} to compute it again",
                    f"{ratio:,.1f}x faster",
                    "100x faster",
                    ratio >= 100,
                )
                is_met &= ratio >= 100
    finally:
        server.stop()
    return is_met


MEASURES = {"clickstream": clickstream, "window": window, "asof": asof, "reach": reach}


def main() -> int:
    sizes = argparse.ArgumentParser(add_help=False)
    for field in fields(Size):
        sizes.add_argument(f"--{field.name}", type=int, default=argparse.SUPPRESS)
    given, words = sizes.parse_known_args()
    chosen = [word for word in MEASURES if word in words] or list(MEASURES)
    sys.argv[1:] = [word for word in words if word not in MEASURES]
    arguments = begin(__doc__)
    os.environ["VIEWMILL_BIN"] = str(arguments.binary)
    size = replace(QUICK if arguments.quick else Size(), **vars(given))
    flags = [f"--workers={arguments.workers}"] if arguments.workers else []
    print("| Measure | Viewmill | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    is_met = True
    for word in chosen:
        with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder, duckdb.connect() as duck:
            is_met &= MEASURES[word](Bench(Path(folder), size, flags, duck))
    note("each result equals DuckDB's or PostgreSQL's")
    return 0 if is_met or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
