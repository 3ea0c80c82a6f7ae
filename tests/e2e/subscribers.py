"""A subscriber to a query over each protocol, which adds up the changes that it is sent."""

import itertools
import json
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

import psycopg
import pytest

from product import PATIENCE_SECONDS, Server, basic
from readers import as_denial, denial, password

Row = tuple[Any, ...]


@dataclass
class Event:
    """One epoch's changes, each a diff and then a row."""

    epoch: int
    changes: list[Row]
    kind: str = "message"


def changes_path(query: str, **options: Any) -> str:
    return "/v1/changes?" + urlencode({"sql": query, **options})


def write(server: Server, sql: str) -> int:
    """Runs statements as one transaction, and gives its epoch."""
    reply = server.http("POST", "/v1/sql", sql)
    assert reply.status == 200, reply.text
    return reply.json()["epoch"]


class Subscriber:
    """A refusal, at the start or later, is raised as `readers.Denied`."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = Counter(rows)
        self.epoch: int | None = None

    def _receive(self) -> Event:
        raise NotImplementedError

    def next_event(self) -> Event:
        event = self._receive()
        assert self.epoch is None or event.epoch > self.epoch, f"{event} came after epoch {self.epoch}"
        self.epoch = event.epoch
        if event.kind == "reset":
            self.rows.clear()
        for diff, *row in event.changes:
            self.rows[tuple(row)] += diff
        self.rows = Counter({row: count for row, count in self.rows.items() if count})
        return event

    def expect(self, rows: Iterable[Row], epoch: int | None = None) -> None:
        """Unless it has these rows already, its very next event gives it them."""
        expected = Counter(rows)
        if self.rows != expected:
            event = self.next_event()
            assert self.rows == expected, event
            assert epoch in (None, event.epoch), f"{event} is not of epoch {epoch}"


class OverHttp(Subscriber):
    """With `after`, it resumes as a browser does, and `rows` are those that it held then."""

    def __init__(
        self,
        server: Server,
        query: str,
        parameters: Sequence[Any] = (),
        *,
        user: str | None = None,
        snapshot: bool = True,
        after: int | None = None,
        rows: Iterable[Row] = (),
        path: str | None = None,
        cookie: str | None = None,
    ) -> None:
        super().__init__(rows)
        options = {"parameters": json.dumps(parameters)} if parameters else {}
        if not snapshot:
            options["snapshot"] = "false"
        headers = basic(user, password(user)) if user else {}
        if after is not None:
            headers["Last-Event-ID"] = str(after)
        if cookie:
            headers["Cookie"] = cookie
        self.response = server.request("GET", path or changes_path(query, **options), None, headers)
        if self.response.status != 200:
            with self.response:
                raise denial(json.load(self.response)["error"])
        assert self.response.headers["Content-Type"] == "text/event-stream"
        if after is None and path is None:
            self.next_event()

    def _receive(self) -> Event:
        fields: dict[str, str] = {}
        while (line := self.response.readline().decode()) != "\n" or "data" not in fields:
            assert line, "the stream ended"
            name, _, value = line.rstrip("\n").partition(": ")
            fields[name] = value
        data = json.loads(fields["data"], parse_float=Decimal)
        if fields.get("event") == "error":
            assert self.response.read() == b""
            raise denial(data["error"])
        assert fields["id"] == str(data["epoch"])
        changes = [(change.pop("_diff"), *change.values()) for change in data["changes"]]
        return Event(data["epoch"], changes, fields.get("event", "message"))

    def close(self) -> None:
        self.response.close()


class OverSql(Subscriber):
    """It reads from a cursor. Its first rows, if there are any, are its first event."""

    def __init__(
        self,
        server: Server,
        query: str,
        parameters: Sequence[Any] = (),
        *,
        user: str | None = None,
        snapshot: bool = True,
        after: int | None = None,
        rows: Iterable[Row] = (),
    ) -> None:
        super().__init__(rows)
        login = {"user": user, "password": password(user)} if user else {}
        self.db = server.connect(cursor_factory=psycopg.RawCursor, **login)
        self._fetched: deque[Event] = deque()
        statement = f"DECLARE changes CURSOR FOR SUBSCRIBE ({query})"
        if not snapshot:
            statement += " WITH (SNAPSHOT = false)"
        if after is not None:
            statement += f" AS OF {after}"
        with as_denial():
            self.db.execute(statement, parameters or None)

    def _receive(self) -> Event:
        if not self._fetched:
            with as_denial():
                rows = self.db.execute(f"FETCH ALL changes WITH (timeout = '{PATIENCE_SECONDS}s')").fetchall()
            assert rows, "nothing came"
            for epoch, own in itertools.groupby(rows, key=lambda row: row[0]):
                self._fetched.append(Event(epoch, [row[1:] for row in own]))
        return self._fetched.popleft()

    def close(self) -> None:
        self.db.close()


BOTH_PROTOCOLS = pytest.mark.parametrize("follow", [OverHttp, OverSql], ids=["http", "sql"])
