"""Runs a client against a real PostgreSQL and then against Viewmill, and requires that it sees the same."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import psycopg

from oracle import Connection
from product import Server

# The rows come first, since PostgreSQL's materialized view would not follow them.
SHOP = """
CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT NOT NULL, item VARCHAR(20), amount DECIMAL(12,2) DEFAULT 1);
INSERT INTO orders VALUES (1, 'north', 'kettle', 30), (2, 'north', 'mug', 8), (3, 'south', 'pan', 45.5);
CREATE MATERIALIZED VIEW shops AS
SELECT shop, COUNT(*) AS orders, SUM(amount)::DECIMAL(14,2) AS revenue, ARRAY_AGG(id ORDER BY amount) AS ids
FROM orders GROUP BY shop;
CREATE VIEW dear AS SELECT id, shop FROM orders WHERE amount > 20;
"""


@dataclass(frozen=True)
class Database:
    """An empty database on loopback, and a user who may do anything in it."""

    port: int
    user: str
    name: str

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}@127.0.0.1:{self.port}/{self.name}"

    def connect(self) -> Connection:
        return psycopg.connect(self.url, autocommit=True)

    def sql(self, sql: str) -> list[tuple[Any, ...]]:
        """The first statement's rows, on a connection of its own."""
        with self.connect() as connection:
            cursor = connection.execute(sql.encode())
            return cursor.fetchall() if cursor.description else []


def pair(postgres: Connection, server: Server) -> tuple[Database, Database]:
    """The control and Viewmill, under one name, since clients report it."""
    name = postgres.info.dbname
    return Database(postgres.info.port, "postgres", name), Database(server.pg_port, "admin", name)


def require_same(scenario: Callable[[Database], Iterator[Any]], control: Database, viewmill: Database) -> None:
    """A difference is thrown into the scenario, so that the traceback shows the `yield` that it came from."""
    wanted = list(scenario(control))
    assert wanted, "the scenario yields nothing"
    running: Any = scenario(viewmill)
    for want, got in zip(wanted, running, strict=True):
        try:
            assert got == want
        except AssertionError as difference:
            running.throw(difference)


def controlled(scenario: Callable[[Database], Iterator[Any]]) -> Callable[..., None]:
    """Makes a test of a generator that takes a `Database` and yields what its client sees."""

    def test(postgres: Connection, server: Server) -> None:
        require_same(scenario, *pair(postgres, server))

    return test
