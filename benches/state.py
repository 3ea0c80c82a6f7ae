"""Measures state beyond memory, shared indexes and what rows cost, and prints a Markdown table.

The input, the spill files and dbsp's storage are in a temporary folder, which needs 16 GiB; TMPDIR chooses its
disk. The runs in memory need as much memory. dbsp is measured too if DBSP_PEER names its program.
"""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psycopg
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from command import begin, check
from peers.changes import Changes, generate, triples

MIB = 2**20
NOTES = 1000
NOTE_CHARS = 250
EPOCH_ROWS = 100_000
SAMPLE_SECONDS = 0.005


@dataclass(frozen=True)
class Size:
    limit_bytes: int = 1024 * MIB
    changes: int = 46_000_000
    groups: int = 10_000
    join_rows: int = 1_000_000
    table_rows: int = 10_000_000


QUICK = Size(limit_bytes=256 * MIB, changes=40_000, groups=1000, join_rows=10_000, table_rows=50_000)

SOURCE = "connector = 'file', path = 'changes.parquet', envelope = 'diff', retain = false"
CHANGES = f"CREATE TABLE t (k BIGINT, v BIGINT, note TEXT) WITH ({SOURCE});"
LIVE = "(SELECT k, v FROM changes GROUP BY ALL HAVING SUM(diff) > 0)"
# Viewmill's script and DuckDB's query, which both end in a count and a sum.
WORKLOADS = {
    "top10": (
        f"""{CHANGES} CREATE MATERIALIZED VIEW top AS
        SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) <= 10;
        SELECT COUNT(*) AS n, SUM(v + octet_length(note)) AS s FROM top""",
        f"""SELECT COUNT(*), SUM(v + {NOTE_CHARS}) FROM
        (SELECT v FROM {LIVE} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) <= 10)""",
    ),
    # The deletion has a hundredth of the state read again.
    "join": (
        f"""CREATE TABLE dim AS SELECT k, k % 100 AS region FROM generate_series(0, $groups - 1) AS g(k); {CHANGES}
        CREATE MATERIALIZED VIEW joined AS
        SELECT COUNT(*) AS n, SUM(v + region + octet_length(note)) AS s FROM t JOIN dim USING (k);
        SELECT n FROM joined; DELETE FROM dim WHERE region = 0; SELECT * FROM joined""",
        f"SELECT COUNT(*), SUM(v + k % 100 + {NOTE_CHARS}) FROM {LIVE} WHERE k % 100 > 0",
    ),
    # Each retraction of the others is an update here.
    "keyed": (
        """CREATE TABLE t (v BIGINT PRIMARY KEY, k BIGINT, sign BIGINT, note TEXT)
        WITH (connector = 'file', path = 'records.parquet');
        CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n, SUM(k * sign) AS s FROM t; SELECT * FROM total""",
        "SELECT COUNT(*), SUM(k * sign) FROM (SELECT k, MIN(diff) AS sign FROM changes GROUP BY k, v)",
    ),
}
TITLES = {"top10": "Top 10", "join": "A join", "keyed": "A keyed table"}


def print_row(measure: str, result: str, beside: str, ratio: str, target: str, is_met: bool | None) -> None:
    verdict = {True: "Yes", False: "No", None: ""}[is_met]
    print(f"| {measure} | {result} | {beside} | {ratio} | {target} | {verdict} |", flush=True)


def mib(size: float) -> str:
    return f"{size / MIB:,.1f} MiB" if size < 100 * MIB else f"{size / MIB:,.0f} MiB"


def of_process(pid: int, file: str, field: str) -> int:
    """It is 0 once the process has ended."""
    try:
        found = re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0


@dataclass
class Run:
    seconds: float
    # Of anonymous memory, which is what a container's limit counts.
    peak_bytes: int
    # What went to files, and what had to come from the device because the page cache did not have it.
    written_bytes: int
    read_bytes: int
    result: tuple[int, int]


def run(line: list[str], folder: Path) -> Run:
    """The program's last line must be JSON, with a count `n` and a sum `s`."""
    started, peak, written, read = time.perf_counter(), 0, 0, 0
    with subprocess.Popen(line, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, of_process(process.pid, "status", "RssAnon") * 1024)
            written = max(written, of_process(process.pid, "io", "wchar"))
            read = max(read, of_process(process.pid, "io", "read_bytes"))
            time.sleep(SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        check(process.returncode == 0, f"{line[0]} failed")
        printed = json.loads(process.communicate()[0].splitlines()[-1])
    return Run(seconds, peak, written, read, (int(printed["n"]), int(printed["s"])))


@dataclass
class Bench:
    binary: str
    flags: list[str]
    folder: Path
    size: Size

    def write_input(self, changes: Changes) -> Any:
        """Each row's note is one of a thousand. The result is the changes without it."""
        keys, values, diffs = generate(changes)
        texts = pa.array([f"{number:010}" * (NOTE_CHARS // 10) for number in range(NOTES)])
        notes = pa.DictionaryArray.from_arrays((values % NOTES).astype(np.int32), texts)
        for name, last in ("changes", "_diff"), ("records", "sign"):
            table = pa.table({"k": keys, "v": values, "note": notes, last: diffs})
            pq.write_table(table, self.folder / f"{name}.parquet", store_schema=False)
        return pa.table({"k": keys, "v": values, "diff": diffs})

    def beyond_memory(self) -> None:
        limit, peer = self.size.limit_bytes, os.environ.get("DBSP_PEER")
        changes = Changes(self.size.changes, self.size.groups, "even", retracted_percent=10)
        oracle = duckdb.connect()
        oracle.register("changes", self.write_input(changes))
        expected = {name: oracle.execute(query).fetchone() for name, (_, query) in WORKLOADS.items()}
        oracle.close()
        for name, (script, _) in WORKLOADS.items():
            line = [self.binary, "run", *self.flags, "--format=json", "--spill-dir=spill"]
            line += ["-c", script.replace("$groups", str(changes.groups))]
            whole = run([*line, "--memory-limit=1TiB"], self.folder)
            limited = run([*line, f"--memory-limit={limit}"], self.folder)
            check(whole.result == limited.result == expected[name], f"{name}: a result differs from DuckDB's")
            print_row(
                f"{TITLES[name]}, within {mib(limit)}",
                f"{self.speed(limited)}; {mib(limited.written_bytes)} written, {mib(limited.read_bytes)} read from the device",
                f"{self.speed(whole)}, with no limit",
                f"{whole.seconds / limited.seconds:.0%}",
                "Within the limit, and at least 33%",
                limited.peak_bytes <= limit and 3 * whole.seconds >= limited.seconds,
            )
            if peer:
                with tempfile.TemporaryDirectory(dir=self.folder) as storage:
                    line = [peer, name, str(triples(self.folder, changes)), "--storage", storage]
                    line += ["--memory", str(limit), "--groups", str(changes.groups), "--epoch-rows", str(EPOCH_ROWS)]
                    other = run([*line, "--workers", self.workers()], self.folder)
                check(other.result == expected[name], f"{name}: dbsp's result differs from DuckDB's")
                ratio = other.seconds / limited.seconds
                beside = f"{self.speed(other)}, `dbsp` with storage"
                print_row("The same", self.speed(limited), beside, f"{ratio:.2f}", "At least 3", ratio >= 3)

    def workers(self) -> str:
        return self.flags[0].partition("=")[2]

    def speed(self, done: Run) -> str:
        return f"{self.size.changes / done.seconds / 1e6:.2f} M/s in {mib(done.peak_bytes)}"

    @contextmanager
    def serve(self, *flags: str) -> Iterator[tuple[psycopg.Connection[Any], int]]:
        """A connection to a new server, and its process's number."""
        line = [self.binary, "serve", *self.flags, *flags, "--pg", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with subprocess.Popen(line, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                [port] = re.findall(r"ready pg=\S+:(\d+) ", process.stdout.readline().decode())
                with psycopg.connect(f"host=127.0.0.1 port={port} user=admin", autocommit=True) as db:
                    yield db, process.pid
            finally:
                process.kill()

    def shared_join(self, join: str) -> None:
        """The views differ in their filters, their groups and the columns that they add up."""
        rows = self.size.join_rows
        tables = [
            f"CREATE TABLE {name} AS SELECT i AS id, i * 7 % 1000 AS x, i * 13 % 100 AS y FROM range(0, {rows}) AS g(i)"
            for name in "ab"
        ]
        queries = [
            f"""SELECT {"ab"[n % 2]}.y % {n + 2}, SUM(a.{"xy"[n % 3 % 2]} + b.x) FROM a {join} b USING (id)
            WHERE a.x >= {n} GROUP BY 1"""
            for n in range(10)
        ]
        oracle, held = duckdb.connect(), []
        with self.serve("--in-memory") as (db, pid):
            for table in tables:
                oracle.execute(table)
                db.execute(table.replace(f"range(0, {rows})", f"generate_series(0, {rows - 1})").encode())
            for number, query in enumerate(queries):
                db.execute(f"CREATE MATERIALIZED VIEW v{number} AS {query}".encode())
                found = db.execute(f"SELECT * FROM v{number}".encode()).fetchall()
                check(sorted(found) == sorted(oracle.execute(query).fetchall()), "a view differs from DuckDB's")
                held += [settled_bytes(pid)] if number in (0, 9) else []
        one, ten = held
        measure = f"Ten views on one `{join}` of {rows:,} rows a side"
        print_row(measure, mib(ten), f"{mib(one)}, one view", f"{ten / one:.2f}", "At most 1.2", ten <= 1.2 * one)

    def row_costs(self) -> None:
        """A row is three `BIGINT`s and a text of 16 bytes with its length, which makes 44."""
        rows, table = self.size.table_rows, "CREATE TABLE t (id BIGINT, k BIGINT, v BIGINT, name TEXT"
        top = f"""{table}) WITH (envelope = 'diff', retain = false);
            CREATE MATERIALIZED VIEW top AS SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) <= 10"""
        for title, script, id, read, count in (
            ("A keyed table, with ids that count up", f"{table}, PRIMARY KEY (id))", "i", "t", rows),
            ("The same with scattered ids", f"{table}, PRIMARY KEY (id))", "i * 1000003", "t", rows),
            ("The same with the text for a key", f"{table}, PRIMARY KEY (name))", "i", "t", rows),
            ("A top 10 of 1,000 groups", top, "i", "top", 10_000),
        ):
            with self.serve("--in-memory") as (db, pid):
                db.execute(script.encode())
                before = settled_bytes(pid)
                fill(db, rows, id)
                check(db.execute(f"SELECT COUNT(*) FROM {read}".encode()).fetchall() == [(count,)], "a count is wrong")
                held, raw = settled_bytes(pid) - before, 44 * rows
            beside = f"{mib(raw)}, {rows:,} rows of 44 bytes"
            print_row(title, mib(held), beside, f"{held / raw:.2f}", "At most 1.5", held <= 1.5 * raw)

    def checkpoint(self) -> None:
        rows, data = self.size.table_rows, self.folder / "data"

        def stored() -> dict[str, int]:
            return {path.name: path.stat().st_size for path in data.iterdir() if not path.name.startswith("log")}

        top = "SELECT k, ARRAY_AGG(v ORDER BY v DESC LIMIT 10) FROM t GROUP BY k"
        with self.serve("--data-dir=data") as (db, _):
            db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT, v BIGINT, name TEXT)")
            db.execute(f"CREATE MATERIALIZED VIEW top AS {top}".encode())
            fill(db, rows, "i")
            db.execute("CHECKPOINT")
            before = stored()
            db.execute("UPDATE t SET v = v + 1 WHERE id % 100 = 0")
            db.execute("CHECKPOINT")
        written = sum(size for name, size in stored().items() if name not in before)
        with self.serve("--data-dir=data") as (db, _):
            db.execute("SET rewrite = off")
            found, expected = (sorted(db.execute(query.encode())) for query in ("SELECT * FROM top", top))
            check(found == expected, "the view differs from its query after a restart")
        whole = sum(before.values())
        measure = f"A checkpoint after 1% of {rows:,} rows under a top 10 has changed"
        print_row(measure, mib(written), f"{mib(whole)}, all", f"{written / whole:.1%}", "Under 5%", written < whole / 20)


def fill(db: psycopg.Connection[Any], rows: int, id: str) -> None:
    for start in range(0, rows, step := rows // 10):
        series = f"generate_series({start}::BIGINT, {start + step - 1}) AS g(i)"
        values = f"{id}, i % 1000, i * 7919 % 1000003, lpad(i::TEXT, 16, '0')"
        db.execute(f"INSERT INTO t SELECT {values} FROM {series}".encode())


def settled_bytes(pid: int) -> int:
    """An idle server gives back its free pages within two seconds."""
    time.sleep(3)
    return of_process(pid, "status", "RssAnon") * 1024


def main() -> None:
    arguments = begin(__doc__)
    flags = [f"--workers={arguments.workers or os.cpu_count()}"]
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder:
        bench = Bench(str(arguments.binary.resolve()), flags, Path(folder), QUICK if arguments.quick else Size())
        print("| Measure | Viewmill | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
        bench.shared_join("JOIN")
        bench.shared_join("LEFT JOIN")
        bench.row_costs()
        bench.checkpoint()
        bench.beyond_memory()


if __name__ == "__main__":
    main()
