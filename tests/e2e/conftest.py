"""The servers that tests use."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg
import pytest

pytest.register_assert_rewrite(
    "broker", "builds", "connect", "oracle", "pending", "product", "recorded", "refusal", "topics", "upstream"
)
pytest.register_assert_rewrite("control")

from broker import Broker, ReplicatedCluster
from oracle import Postgres
from product import Server
from recorded.replay import Replay
from registry import Registry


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


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[Postgres]:
    started = Postgres()
    yield started
    started.stop()


@pytest.fixture
def postgres(postgres_server: Postgres) -> Iterator[psycopg.Connection[Any]]:
    """A connection to an empty database of a real PostgreSQL."""
    with postgres_server.new_database() as connection:
        yield connection


@pytest.fixture
def connect_to_postgres(postgres: psycopg.Connection[Any]) -> Iterator[Callable[..., psycopg.Connection[Any]]]:
    """Opens further connections to the database of `postgres`, as `Server.connect` does."""
    opened: list[psycopg.Connection[Any]] = []

    def connect(**options: Any) -> psycopg.Connection[Any]:
        opened.append(psycopg.connect(postgres.info.dsn, autocommit=True, **options))
        return opened[-1]

    yield connect
    # PostgreSQL would go on with the query of a client that has left.
    postgres.execute("""
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()
    """)
    for connection in opened:
        connection.close()


@pytest.fixture(scope="session")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """Shared by all tests, so none may stop it. Its session is long, so that a busy machine does not end it."""
    started = Broker(tmp_path_factory.mktemp("broker"), {"broker.session.timeout.ms": "60000"})
    yield started
    started.kill()


@pytest.fixture(scope="session")
def spare_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """The process behind `own_broker`, which passes from test to test because Java is slow to start."""
    started = Broker(tmp_path_factory.mktemp("broker"))
    yield started
    started.kill()


@pytest.fixture
def own_broker(spare_broker: Broker) -> Broker:
    """One with no topics, which a test may stop and need not start again."""
    spare_broker.start()
    spare_broker.delete_every_topic()
    return spare_broker


@pytest.fixture(scope="module")
def replicated(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ReplicatedCluster]:
    """Three brokers for the tests of one file. A test starts again those that it has stopped."""
    started = ReplicatedCluster(tmp_path_factory.mktemp("replicated"))
    yield started
    started.kill(*started.nodes)


@pytest.fixture
def registry() -> Iterator[Registry]:
    started = Registry()
    yield started
    started.stop()


@pytest.fixture
def replay(broker: Broker, registry: Registry, tmp_path: Path) -> Replay:
    """Makes sources of the events that were recorded from Debezium."""
    return Replay(broker, registry, tmp_path)
