"""Views that are slow to build and need little memory, and ways to watch a server at work."""

import time
from typing import Any

from product import Server, eventually

DIGEST_LENGTH = 32


def slow(factor: int, digests: int, of: str = "id") -> str:
    """An expression that equals `factor`. In a debug build each digest takes about 3 microseconds for each row."""
    text = f"CAST({of} AS TEXT)"
    for _ in range(digests):
        text = f"md5({text})"
    return f"(length({text}) - {DIGEST_LENGTH} + {factor})"


LARGE_ROWS = 2_000_000
LARGE = f"""
CREATE TABLE large (id INT);
INSERT INTO large SELECT i FROM generate_series(1, {LARGE_ROWS}) AS g(i);
CREATE TABLE small (id INT PRIMARY KEY, n INT);
INSERT INTO small VALUES (1, 10), (2, 20);
"""
# A debug build would take over a minute of processor time for it, so no test waits for its end.
LONG_QUERY = f"SELECT SUM({slow(1, 12)}) AS n FROM large"


def view_state(server: Server, view: str, columns: str = "status") -> tuple[Any, ...] | None:
    """The view's one row in `information_schema.materialized_views`, if it has one."""
    rows = server.sql(f"SELECT {columns} FROM information_schema.materialized_views WHERE name = '{view}'")
    assert len(rows) <= 1, rows
    return rows[0] if rows else None


def is_building(server: Server, view: str) -> bool:
    return view_state(server, view) == ("building",)


def works_for(server: Server, seconds: float) -> None:
    """Waits until the server has used so much more processor time."""
    before = server.processor_seconds
    eventually(lambda: server.processor_seconds >= before + seconds)


def comes_to_rest(server: Server) -> None:
    """The server stops computing, and does so long before `LONG_QUERY` could have ended by itself."""
    first = server.processor_seconds

    def is_at_rest() -> bool:
        before = server.processor_seconds
        assert before - first < 10, "the work goes on"
        time.sleep(0.3)
        return server.processor_seconds - before < 0.025

    eventually(is_at_rest)
