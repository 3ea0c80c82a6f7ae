"""A database of a real PostgreSQL that Viewmill reads or writes, and the fixtures that give a test one."""

import signal
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest

from oracle import Postgres, must, programs, same_value
from product import Server, environment, eventually


class Upstream:
    """An empty database. It connects again after its server has been started again."""

    def __init__(self, server: Postgres) -> None:
        self.server = server
        self._connection = server.new_database()
        self.name = self._connection.info.dbname

    def sql(self, sql: str) -> list[tuple[Any, ...]]:
        """The last statement's rows."""
        if self._connection.closed:
            self._connection = self.server.connect(self.name)
        cursor = self._connection.execute(sql.encode(), prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    def halt(self, number: signal.Signals = signal.SIGQUIT) -> None:
        """Ends the server, by default as a crash would."""
        self._connection.close()
        self.server.halt(number)

    def connection(self, name: str = "shop", **options: str) -> str:
        """The `CREATE CONNECTION` that leads here. Each option's value is SQL."""
        usual = {"host": "'127.0.0.1'", "port": str(self.server.port), "database": f"'{self.name}'"}
        listed = ", ".join(f"{key} = {value}" for key, value in (usual | {"user": "'postgres'"} | options).items())
        return f"CREATE CONNECTION {name} WITH (type = 'postgres', {listed});"

    def pgbench(self, *arguments: str) -> subprocess.Popen[str]:
        line = [programs() / "pgbench", "-h", "127.0.0.1", "-p", str(self.server.port), "-U", "postgres"]
        output = subprocess.PIPE
        return subprocess.Popen(
            [*line, *arguments, self.name], stdout=output, stderr=subprocess.STDOUT, text=True, env=environment()
        )

    def slots(self) -> list[str]:
        rows = self.sql("SELECT slot_name FROM pg_replication_slots WHERE database = current_database() ORDER BY 1")
        return [name for (name,) in rows]

    def published(self) -> list[str]:
        return [name for (name,) in self.sql("SELECT tablename FROM pg_publication_tables ORDER BY 1")]

    def publications(self) -> list[str]:
        return [name for (name,) in self.sql("SELECT pubname FROM pg_publication ORDER BY 1")]

    def assert_same(self, server: Server, query: str, own_query: str | None = None) -> None:
        """Viewmill, once it has read to the database's present, answers as the database does, in the same order."""
        self.sql("SELECT 1")
        want = must(self._connection, query)
        with server.connect() as db:
            db.execute("SET freshness = 'source'")
            got = must(db, own_query or query)
        assert len(got.rows) == len(want.rows), (len(got.rows), len(want.rows), troubles(server))
        for wanted, row in zip(want.rows, got.rows, strict=True):
            pairs = zip(wanted, want.types, row, got.types, strict=True)
            assert wanted == row or all(same_value(*pair) for pair in pairs), (row, wanted, troubles(server))

    def drop(self) -> None:
        """Frees its slots and its disk for the next test."""
        self._connection.close()
        with self.server.connect("postgres") as other:
            ends = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = %s"
            eventually(lambda: other.execute(ends, [self.name]).fetchone(), (0,))
            other.execute(f"DROP DATABASE {self.name} WITH (FORCE)".encode())


def table(name: str, columns: str = "", source: str | None = None) -> str:
    """The `CREATE TABLE` that reads `source`, or else the table of the same name, over the connection `shop`."""
    declared = f"({columns})" if columns else ""
    literal = (source or name).replace("'", "''")
    return f"CREATE TABLE {name} {declared} WITH (connector = 'postgres', connection = 'shop', table = '{literal}');"


def troubles(server: Server) -> dict[str, tuple[str, str]]:
    """The status and the error of each source that is not running."""
    rows = server.sql("SELECT name, status, error FROM information_schema.sources WHERE status <> 'running'")
    return {name: (status, error) for name, status, error in rows}


@pytest.fixture(scope="session")
def upstream_server() -> Iterator[Postgres]:
    started = Postgres()
    yield started
    started.stop()


@pytest.fixture
def upstream(upstream_server: Postgres) -> Iterator[Upstream]:
    """A test names it before `serve`, so that its servers are gone before the database is."""
    database = Upstream(upstream_server)
    yield database
    database.drop()


@pytest.fixture
def own_upstream() -> Iterator[Upstream]:
    """One whose server the test may stop, and start with other settings."""
    server = Postgres()
    yield Upstream(server)
    server.stop()
