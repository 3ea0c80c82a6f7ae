"""A plugin with the fixture `own`: a test's own schema, on a server that its module shares."""

import itertools
from collections.abc import Iterator

import pytest

from product import Server
from schemas import Schema

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("shared"), None, "--workers", "2")
    yield server
    server.kill()
    print(server.stderr)


@pytest.fixture
def own(shared_server: Server) -> Iterator[Schema]:
    name = f"own_{next(NUMBERS)}"
    yield Schema(shared_server, name)
    shared_server.sql(f"DROP SCHEMA {name} CASCADE")
