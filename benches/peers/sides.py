"""The sides that all workloads share: `viewmill run` on a script, a circuit of dbsp, and DuckDB computing a query once."""

import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from peers.case import Setting, Side
from peers.process import Line, Sample, measure, measure_peer, pinned

EPOCH_ROWS = 100_000

# Takes a name for messages and a CSV file, and exits if its rows are wrong. Only Viewmill's has a header.
Judge = Callable[[str, Path], None]


def time_viewmill(line: Line) -> Sample:
    """`line` is a `viewmill run` with `--stats`."""
    sample, stats = measure(line)
    [(p50, p99)] = re.findall(r"epoch latency: p50 (\S+) ms, p99 (\S+) ms", stats)
    return replace(sample, p50_ms=float(p50), p99_ms=float(p99))


def viewmill(
    setting: Setting, name: str, script: str, changes: int, judge: Judge, workers: int = 1, epoch_rows: int = EPOCH_ROWS
) -> Side:
    """`script` keeps a view named `result`. Its paths are relative to the cache."""
    path = setting.cache / f"{name}.sql"
    path.write_text(f"{script}\n")
    flags = ["--workers", str(workers), "--epoch-rows", str(epoch_rows), "--stats"]
    line = pinned([setting.viewmill, "run", path, *flags], workers)

    def verify() -> None:
        with tempfile.TemporaryDirectory(dir=setting.cache) as folder:
            printed = Path(folder, "result.csv")
            measure([*line, "--format", "csv", "-c", "SELECT * FROM result"], printed)
            # The script's own queries, which only order its loads, each print a header and an empty line.
            printed.write_bytes(printed.read_bytes().rpartition(b"\n\n")[2])
            judge(f"{name}: Viewmill", printed)

    return Side(changes, lambda: time_viewmill(line), verify, line)


def dbsp(setting: Setting, name: str, words: list[str], changes: int, judge: Judge, epoch_rows: int) -> Side:
    """`words` name the workload, its file and its own flags, as dbsp/src/main.rs takes them."""
    program = setting.target / "dbsp/release/dbsp-peer"
    line = pinned([program, *words, "--workers", "1", "--epoch-rows", str(epoch_rows)], 1)

    def verify() -> None:
        with tempfile.TemporaryDirectory(dir=setting.cache) as folder:
            result = Path(folder, "result.csv")
            measure_peer([*line, "--result", result])
            judge(f"{name}: dbsp", result)

    return Side(changes, lambda: measure_peer(line), verify)


def duckdb(setup: str, query: str, changes: int) -> Side:
    """On one thread. It has nothing to verify, since the other sides are checked against it."""
    line = pinned([sys.executable, "-I", Path(__file__).with_name("duckdb_peer.py"), "1", setup, query], 1)
    return Side(changes, lambda: measure_peer(line), lambda: None)
