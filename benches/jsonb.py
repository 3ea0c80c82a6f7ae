"""Measures a view that takes three properties from a JSONB column of twenty, and prints a Markdown table.

It stands beside the same view over declared columns, and beside DuckDB's single pass over the same file.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from command import begin
from files import Totals, best_of, open_duckdb, print_head, print_row, run_duckdb, run_viewmill
from serve import ms

# Each property's type, and its value in row `n`.
PROPERTIES = {
    **{f"text_{at}": ("TEXT", f"'value ' || hash(n, {at}) % 100000") for at in range(8)},
    "channel": ("TEXT", "'channel ' || hash(n, 20) % 50"),
    **{f"number_{at}": ("INTEGER", f"hash(n, {30 + at}) % 100000") for at in range(7)},
    "total": ("INTEGER", "hash(n, 40) % 500"),
    "qty": ("INTEGER", "1 + hash(n, 41) % 9"),
    "paid": ("BOOLEAN", "hash(n, 42) % 2 = 0"),
    "gift": ("BOOLEAN", "hash(n, 43) % 9 = 0"),
}
USED = ("channel", "total", "qty")
FROM_JSON = ("body->>'channel'", "(body->>'total')::INTEGER", "(body->>'qty')::INTEGER")
CHECKSUM = "SELECT COUNT(*) AS a, SUM(total * LENGTH(channel)) AS b, SUM(qty * total) AS c"


def grouped(values: tuple[str, ...], table: str) -> str:
    channel, total, qty = values
    return f"SELECT {channel} AS channel, SUM({total}) AS total, SUM({qty}) AS qty FROM {table} GROUP BY 1"


def script(columns: str, path: Path, values: tuple[str, ...], options: str) -> str:
    return f"""
        CREATE TABLE events (id BIGINT, {columns}) WITH (connector = 'file', path = '{path}'{options});
        CREATE MATERIALIZED VIEW channels AS {grouped(values, "events")};
        {CHECKSUM} FROM channels
    """


def main() -> int:
    arguments = begin(__doc__, "threads for Viewmill and DuckDB")
    rows, rounds = (20_000, 1) if arguments.quick else (2_000_000, 3)
    threads = arguments.workers or len(os.sched_getaffinity(0))
    declared = ", ".join(f"{name} {kind}" for name, (kind, _) in PROPERTIES.items())
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder:
        flat, nested = Path(folder, "flat.json"), Path(folder, "nested.json")
        values = ", ".join(f"CAST({value} AS {kind}) AS {name}" for name, (kind, value) in PROPERTIES.items())
        with open_duckdb(threads) as db:
            db.execute(f"CREATE VIEW events AS SELECT n AS id, {values} FROM range({rows}) AS numbers(n)")
            db.execute(f"COPY events TO '{flat}'")
            db.execute(f"COPY (SELECT id, struct_pack({', '.join(PROPERTIES)}) AS body FROM events) TO '{nested}'")
        events = f"read_json('{nested}', columns = {{id: 'BIGINT', body: 'JSON'}})"
        print_head("Table", "`JSONB`", "Declared columns", "Rate against that", "DuckDB", "Rate against that")
        is_met = True
        for title, options in ("With its rows", ""), ("`retain = false`", ", retain = false"):
            sides: list[Callable[[], tuple[float, Totals]]] = [
                partial(run_viewmill, arguments.binary, script("body JSONB", nested, FROM_JSON, options), threads),
                partial(run_viewmill, arguments.binary, script(declared, flat, USED, options), threads),
                partial(run_duckdb, f"{CHECKSUM} FROM ({grouped(FROM_JSON, events)})", threads),
            ]
            ours, typed, theirs = best_of(rounds, title, sides)
            print_row(title, ms(ours), ms(typed), f"{typed / ours:.2f}", ms(theirs), f"{theirs / ours:.2f}")
            is_met &= typed / ours >= 0.5 and theirs / ours >= 1
    print(f"\nEach time is the best of {rounds}, for {rows:,} rows on {threads} threads. The targets are 0.5 and 1.")
    return 0 if is_met or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
