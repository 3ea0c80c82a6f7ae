"""Measures what `--data-dir` costs, and prints a Markdown table.

The input and the data folders are in a temporary folder; TMPDIR chooses its disk. Files are read
from the page cache, so a restart is not timed from cold. It needs psycopg and pyarrow.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psycopg
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]
import pyarrow.csv  # type: ignore[import-untyped]
import pyarrow.parquet  # type: ignore[import-untyped]

from command import begin, check

HOST = "127.0.0.1"
SHOPS = 1000
MAX_AMOUNT = 1_000_000
DATA = ("--data-dir", "data")
SCRIPT = """
    CREATE TABLE orders (id BIGINT {key}, shop INTEGER, amount INTEGER) WITH (connector = 'file', path = '{path}');
    CREATE MATERIALIZED VIEW shops AS
    SELECT shop, SUM(amount) AS revenue, ARRAY_AGG(amount ORDER BY amount DESC LIMIT 10) AS biggest
    FROM orders GROUP BY shop;"""
RESULT = "SELECT FORMAT('%t %t %t', shop, revenue, biggest) AS row FROM shops ORDER BY shop"
# The least time between two automatic checkpoints, with some to spare.
SETTLE_SECONDS = 1.5


@dataclass(frozen=True)
class Size:
    bulk_rows: int = 10_000_000
    rounds: int = 3
    live_rows: int = 1_000_000
    # Each is one change to every live row.
    passes: int = 50
    states: tuple[int, ...] = (1_000_000, 10_000_000)


QUICK = Size(bulk_rows=40_000, rounds=1, live_rows=5000, passes=30, states=(5000, 50_000))


def print_row(measure: str, result: str, beside: str, ratio: str, target: str, is_met: bool) -> None:
    verdict = "Yes" if is_met else "No"
    print(f"| {measure} | {result} | {beside} | {ratio} | {target} | {verdict} |", flush=True)


def write_orders(path: Path, rows: int, seed: int, is_shuffled: bool = False) -> None:
    """One row for each id below `rows`, with a random shop and amount."""

    def drawn(limit: int, stream: int) -> Any:
        return pc.floor(pc.multiply(pc.random(rows, initializer=3 * seed + stream), limit)).cast(pa.int32())

    ids = pc.sort_indices(drawn(rows, 0)).cast(pa.int64()) if is_shuffled else pa.arange(0, rows)
    table = pa.table({"id": ids, "shop": drawn(SHOPS, 1), "amount": drawn(MAX_AMOUNT, 2)})
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        pyarrow.parquet.write_table(table, path, use_dictionary=False)


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    address: str
    started: float

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.address, autocommit=True)

    def result(self) -> list[str]:
        """The view, once it holds all of the input."""
        with self.connect() as connection:
            connection.execute("SET freshness = 'source'")
            return [row for (row,) in connection.execute(RESULT)]


@dataclass
class Bench:
    program: list[str]
    folder: Path
    size: Size

    def line(self, subcommand: str, *flags: str) -> list[str]:
        return [self.program[0], subcommand, *self.program[1:], *flags]

    def clear(self) -> None:
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        # Or the next run's syncs would wait for the input to be written back.
        os.sync()

    def run(self, script: str, *flags: str) -> tuple[float, list[str]]:
        """The seconds from start to exit, and the view."""
        line, started = self.line("run", "--format=json", *flags, "-c", script + RESULT), time.perf_counter()
        done = subprocess.run(line, cwd=self.folder, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - started
        check(done.returncode == 0, f"Viewmill said: {done.stderr}")
        return seconds, [json.loads(row)["row"] for row in done.stdout.splitlines()]

    @contextmanager
    def serve(self, script: str = "") -> Iterator[Server]:
        """A server on the data folder, which ends by SIGKILL."""
        (self.folder / "script.sql").write_text(script)
        line = self.line("serve", "script.sql", *DATA, "--pg", f"{HOST}:0", "--http", f"{HOST}:0")
        started = time.perf_counter()
        with subprocess.Popen(line, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                ready = re.match(r"viewmill ready pg=\S+:(\d+) ", process.stdout.readline().decode())
                check(ready is not None, "Viewmill did not start")
                assert ready
                yield Server(process, f"host={HOST} port={ready[1]} user=admin sslmode=disable", started)
            finally:
                process.kill()

    def bulk(self, title: str, name: str) -> None:
        rows, script = self.size.bulk_rows, SCRIPT.format(key="", path=name)
        write_orders(self.folder / name, rows, 1)
        times = []
        for _ in range(self.size.rounds):
            self.clear()
            (memory, expected), (durable, found) = self.run(script), self.run(script, *DATA)
            check(len(found) == SHOPS and found == expected, "the durable run's view differs")
            times.append((memory, durable))
        check(self.run("", *DATA)[1] == expected, "the view differs after a restart")
        memory, durable = map(median, zip(*times))
        print_row(
            f"Bulk load of {rows:,} rows from {title}",
            f"{rows / durable:,.0f} rows a second",
            f"{rows / memory:,.0f} in memory",
            f"{memory / durable:.0%}",
            "At least 60%",
            memory / durable >= 0.6,
        )

    def settled_bytes(self) -> int:
        """The folder's size once no checkpoint is under way."""
        sizes = [-1, folder_bytes(self.folder / "data")]
        while sizes[-1] != sizes[-2] or any(self.folder.glob("data/*.draft")):
            time.sleep(SETTLE_SECONDS)
            sizes.append(folder_bytes(self.folder / "data"))
        return sizes[-1]

    def release(self, server: Server, paths: list[Path]) -> tuple[list[str], int]:
        """Gives the server more input. The view after it, and the folder's greatest size meanwhile."""
        for path in paths:
            os.link(path, self.folder / "released" / path.name)
        with ThreadPoolExecutor(1) as pool:
            result, peak = pool.submit(server.result), 0
            while True:
                peak = max(peak, folder_bytes(self.folder / "data"))
                with suppress(TimeoutError):
                    return result.result(0.02), peak

    def restart_and_size(self) -> None:
        rows, passes = self.size.live_rows, self.size.passes
        paths = [self.folder / "changes" / f"{number:03}.parquet" for number in range(passes)]
        for number, path in enumerate(paths):
            write_orders(path, rows, number, is_shuffled=True)
        self.clear()
        again, expected = self.run(SCRIPT.format(key="PRIMARY KEY", path="changes"))

        # The first pass inserts. Two more update, and then twenty in all.
        (self.folder / "released").mkdir()
        os.link(paths[0], self.folder / "released" / paths[0].name)
        with self.serve(SCRIPT.format(key="PRIMARY KEY", path="released")) as server:
            self.release(server, paths[1:3])
            early = self.settled_bytes()
            _, peak = self.release(server, paths[3:21])
            late = self.settled_bytes()
            check(self.release(server, paths[21:])[0] == expected, "the durable run's view differs")

        for ending in ("`kill -9`", "a clean stop"):
            stored = folder_bytes(self.folder / "data")
            with self.serve() as server:
                found, seconds = server.result(), time.perf_counter() - server.started
                check(found == expected, f"the view differs after {ending}")
                server.process.send_signal(signal.SIGTERM)
                check(server.process.wait() == 0, "Viewmill did not stop cleanly")
            print_row(
                f"Restart after {rows * passes:,} changes to {rows:,} rows and {ending}",
                f"{seconds:.2f} s to the first answer, from {mib(stored)}",
                f"{again:.1f} s to process them in memory",
                f"1/{again / seconds:.1f}",
                "Under 1/20",
                seconds < again / 20,
            )
        print_row(
            f"Folder size after {20 * rows:,} updates to {rows:,} keys",
            f"{mib(late)} at rest; {mib(peak)} at the peak",
            f"{mib(early)} after {2 * rows:,}",
            f"{late / early:.2f}x",
            "At most 2x",
            late <= 2 * early,
        )

    def pause(self, rows: int) -> None:
        """One client writes without a rest to a small table with a view, while another takes checkpoints."""
        write_orders(self.folder / "state.parquet", rows, 1)
        script = SCRIPT.format(key="PRIMARY KEY", path="state.parquet")
        ticks = "CREATE TABLE ticks (n BIGINT); CREATE MATERIALIZED VIEW tally AS SELECT COUNT(*) FROM ticks"
        expected = self.run(script)[1]
        self.clear()
        with self.serve(script + ticks) as server, server.connect() as writer, server.connect() as other:
            check(server.result() == expected, "the durable run's view differs")
            latencies: list[float] = []
            rounds = []
            # It waits for any automatic one.
            other.execute("CHECKPOINT")

            def timed(connection: psycopg.Connection[Any], statement: bytes) -> float:
                started = time.perf_counter()
                connection.execute(statement)
                return time.perf_counter() - started

            usual = [timed(writer, b"INSERT INTO ticks VALUES (1)") for _ in range(50)]
            with ThreadPoolExecutor(1) as pool:
                for _ in range(self.size.rounds):
                    checkpoint, first = pool.submit(timed, other, b"CHECKPOINT"), len(latencies)
                    while len(latencies) == first or not checkpoint.done():
                        latencies.append(timed(writer, b"INSERT INTO ticks VALUES (1)"))
                    rounds.append((max(latencies[first:]), checkpoint.result()))
        with self.serve() as server, server.connect() as reader:
            tally = reader.execute("SELECT * FROM tally").fetchall()
            check(tally == [(len(usual) + len(latencies),)], "a write was lost")
            check(server.result() == expected, "the view differs after a restart")
        longest, duration = map(median, zip(*rounds))
        print_row(
            f"Longest write during a checkpoint of {rows:,} rows",
            f"{longest * 1000:,.1f} ms; usually {median(usual) * 1000:.1f} ms",
            f"{duration * 1000:,.0f} ms for the checkpoint",
            f"{longest / duration:.0%}",
            "Under 10%",
            longest < duration / 10,
        )


def main() -> None:
    arguments = begin(__doc__)
    program = [str(arguments.binary.resolve()), *([f"--workers={arguments.workers}"] if arguments.workers else [])]
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder:
        bench = Bench(program, Path(folder), QUICK if arguments.quick else Size())
        print("| Measure | With `--data-dir` | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
        bench.bulk("CSV", "bulk.csv")
        bench.bulk("Parquet", "bulk.parquet")
        bench.restart_and_size()
        for rows in bench.size.states:
            bench.pause(rows)
    print("the results in memory, with a data folder and after each restart are equal", file=sys.stderr)


if __name__ == "__main__":
    main()
