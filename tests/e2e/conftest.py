"""Servers that last for one test."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg
import pytest

pytest.register_assert_rewrite("product", "refusal")

from product import Server


@pytest.fixture
def serve(tmp_path: Path) -> Iterator[Callable[..., Server]]:
    """`serve(script, *flags, env=...)` starts a server whose relative paths are in `tmp_path`."""
    started: list[Server] = []

    def start(script: str | None = None, *flags: str, **options: Any) -> Server:
        started.append(Server(tmp_path, script, *flags, **options))
        return started[-1]

    yield start
    for server in started:
        server.kill()
        print(server.stderr)


@pytest.fixture
def server(serve: Callable[..., Server]) -> Server:
    return serve()


@pytest.fixture
def db(server: Server) -> psycopg.Connection[Any]:
    return server.connect()
