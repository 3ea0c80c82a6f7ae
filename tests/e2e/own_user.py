"""A plugin with the fixtures `admin` and `ana`: a test's own schema and user, on a shared server."""

import itertools
from collections.abc import Iterator

import pytest

from product import Server
from readers import Simple, new_user

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("guarded"), new_user("ana") + new_user("bo"), "--workers", "2")
    yield server
    server.kill()
    print(server.stderr)


@pytest.fixture
def schema() -> str:
    return f"own_{next(NUMBERS)}"


@pytest.fixture
def admin(guarded: Server, schema: str) -> Iterator[Simple]:
    session = Simple(guarded, "admin")
    session(f"CREATE SCHEMA {schema}; USE {schema}")
    yield session
    session.close()
    guarded.sql(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def ana(guarded: Server, admin: Simple, schema: str) -> Iterator[Simple]:
    """Starts in the test's schema, with no grants."""
    session = Simple(guarded, "ana")
    admin(f"GRANT SELECT ON SCHEMA {schema} TO ana")
    session(f"USE {schema}")
    admin(f"REVOKE SELECT ON SCHEMA {schema} FROM ana")
    yield session
    session.close()
