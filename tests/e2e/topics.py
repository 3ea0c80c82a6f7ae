"""What the tests of connectors share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from broker import Message
from product import Server, Variables, command, eventually


def fails(sql: str, *words: str, cwd: Path | None = None, env: Variables = None) -> str:
    """What `viewmill run` says as it fails, which must hold the words."""
    done = command("run", "-c", sql, cwd=cwd, env=env)
    assert done.returncode == 1, done.stdout + done.stderr
    assert all(word in done.stderr for word in words) and "panicked" not in done.stderr, done.stderr
    return done.stderr


def numbered(*numbers: int) -> list[dict[str, int]]:
    return [{"n": n} for n in numbers]


def parsed(messages: Iterable[Message]) -> list[tuple[Any, Any]]:
    """Each key and value, from JSON."""
    return [(json.loads(m.key or "null"), json.loads(m.value or "null")) for m in messages]


def has_status(server: Server, kind: str, status: str, *words: str) -> str:
    """Waits until the one row of `sources` or `sinks` has the status, and the words in its error. Returns that."""

    def seen() -> Any:
        ((now, error),) = server.sql(f"SELECT status, error FROM information_schema.{kind}")
        errors.append(error or "")
        return now == status and all(word in errors[-1] for word in words) or (now, error)

    errors: list[str] = []
    eventually(seen, True)
    return errors[-1]


def comes_to(server: Server, *numbers: int) -> None:
    """Waits until these are the values of `t.n`."""
    eventually(lambda: server.sql("SELECT n FROM t ORDER BY n"), [(n,) for n in numbers])


def fresh(server: Server, query: str) -> list[tuple[Any, ...]]:
    return server.sql(f"SET freshness = 'source'; {query}")


def rejected(server: Server) -> list[tuple[Any, ...]]:
    """The bytes and the error of each skipped record, once the sources have been read to their ends."""
    fresh(server, "SELECT COUNT(*) FROM t")
    return server.sql("SELECT record, error FROM information_schema.rejected_records")


def becomes_ready(server: Server) -> None:
    eventually(lambda: server.http("GET", "/readyz").status, 200)
