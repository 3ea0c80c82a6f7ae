"""Recorded messages as the sources of tables, and the rows that those tables should come to."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import recorded
from broker import Cluster
from oracle import Connection, Row, must, same_value
from product import Server
from recorded import Recorded
from recorded.as_avro import as_avro
from registry import Registry

DEBEZIUM = "envelope = 'debezium'"
ITEMS = "id INT PRIMARY KEY, shop TEXT, n INT"
ACCOUNTS = "id INT PRIMARY KEY, balance INT"
TRANSFERS = "id INT PRIMARY KEY, amount INT"
NOTES = """id INT PRIMARY KEY, n INT, body TEXT, data BYTEA, tree JSONB, labels TEXT[], numbers INT[], days DATE[],
    tokens UUID[]"""
# The table `types` of postgres.sql, as a user of Viewmill would declare it.
POSTGRES_TYPES = """id INT PRIMARY KEY, yes BOOLEAN, small SMALLINT, whole INT, big BIGINT, single REAL,
    twice DOUBLE PRECISION, price NUMERIC(12,2), wide NUMERIC(38,10), free NUMERIC(38,9), cash NUMERIC(19,2),
    words TEXT, short VARCHAR(20), data BYTEA, token UUID, doc JSON, tree JSONB, feeling TEXT, day DATE, clock TIME,
    clock_ms TIME, moment TIMESTAMP, moment_ms TIMESTAMP, instant TIMESTAMPTZ, span INTERVAL, address TEXT,
    period TEXT, numbers INT[], labels TEXT[], prices NUMERIC(12,2)[], days DATE[], moments TIMESTAMP[], tokens UUID[]"""


class Replay:
    """Each of `recorded`, `topic` and `file` gives the WITH options of a table that reads the messages."""

    def __init__(self, broker: Cluster, registry: Registry, folder: Path) -> None:
        self.broker, self.registry, self.folder = broker, registry, folder

    def send(self, topic: str, messages: Iterable[Recorded]) -> None:
        for message in messages:
            pair = (message.key, message.value)
            self.broker.produce(topic, [pair], partition=message.partition, headers=message.headers)

    def topic(self, messages: list[Recorded], partitions: int | None = None) -> str:
        name = self.broker.create_topic(None, partitions or 1 + max(message.partition for message in messages))
        self.send(name, messages)
        return self.broker.options(name)

    def file(self, messages: list[Recorded]) -> str:
        """It has neither keys nor headers, and so no tombstones."""
        path = self.folder / "events.jsonl"
        path.write_bytes(b"".join(message.value + b"\n" for message in messages if message.value))
        return f"connector = 'file', path = '{path}'"

    def recorded(self, database: str, form: str, table: str) -> str:
        """The forms `avro` and `file` are made from the form `schema`."""
        if form == "file":
            return self.file(recorded.messages(database, "schema", table))
        if form == "avro":
            name = self.broker.create_topic()
            self.send(name, as_avro(recorded.messages(database, "schema", table), name, self.registry.url))
            return f"{self.broker.options(name)}, {self.registry.options}"
        return self.topic(recorded.messages(database, form, table))


def table(columns: str, *options: str, name: str = "t") -> str:
    return f"CREATE TABLE {name} ({columns}) WITH ({', '.join(options)});"


def plain_rows(database: str, name: str) -> list[dict[str, Any]]:
    """The database's rows of a table that has only integers and words, as `viewmill run` prints them."""
    return [
        {column: int(text) if text and text.isdigit() else text for column, text in row.items()}
        for row in recorded.rows(database, name)
    ]


def differences(
    server: Server, postgres: Connection, columns: str, rows: list[dict[str, Any]], name: str = "t"
) -> list[Row]:
    """Where a table differs from a database's rows, once PostgreSQL has read their text into the same columns."""
    got = must(server.connect(), f"SET freshness = 'source'; SELECT * FROM {name} ORDER BY id")
    assert server.sql("SELECT name, error FROM information_schema.sources WHERE status = 'stopped'") == []
    with postgres.transaction(force_rollback=True):
        must(postgres, f"CREATE TEMPORARY TABLE expected ({columns.replace(' JSON,', ' JSONB,')})")
        with postgres.cursor().copy(f"COPY expected ({', '.join(got.names)}) FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row([row[column] for column in got.names])
        want = must(postgres, f"SELECT {', '.join(got.names)} FROM expected ORDER BY id")
    assert [row[0] for row in got.rows] == [row[0] for row in want.rows]
    found = []
    for want_row, got_row in zip(want.rows, got.rows, strict=True):
        for at, column in enumerate(got.names):
            if not same_value(want_row[at], want.types[at], got_row[at], got.types[at]):
                found.append((want_row[0], column, want_row[at], got_row[at]))
    return found
