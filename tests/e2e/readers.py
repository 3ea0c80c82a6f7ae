"""One user's way in through each kind of client. All give sorted rows of text, or raise `Denied`."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import pytest

from product import PATIENCE_SECONDS, Reply, Server, basic, environment

Rows = list[tuple[str, ...]]
NULL = "\\N"


def password(user: str) -> str:
    return f"{user}: sésame"


def new_user(user: str) -> str:
    return f"CREATE USER {user} PASSWORD '{password(user)}';"


def spelled(rows: Iterable[Iterable[Any]]) -> Rows:
    return sorted(tuple(NULL if value is None else str(value) for value in row) for row in rows)


class Denied(Exception):
    """A failure, whose text starts with its SQLSTATE."""


@contextmanager
def denied(*words: str, sqlstate: str = "42501") -> Iterator[None]:
    with pytest.raises(Denied) as caught:
        yield
    said = str(caught.value)
    assert said.startswith(sqlstate) and all(word in said for word in words), said


@contextmanager
def as_denial() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise Denied(f"{error.sqlstate}: {error}") from None


class Simple:
    def __init__(self, server: Server, user: str) -> None:
        self.user = user
        self.db = server.connect() if user == "admin" else server.connect(user=user, password=password(user))
        self.notices: list[str] = []
        self.db.add_notice_handler(lambda notice: self.notices.append(notice.message_primary or ""))

    def _execute(self, sql: str) -> psycopg.Cursor[Any]:
        return self.db.execute(sql.encode(), prepare=False)

    def __call__(self, sql: str) -> Rows:
        with as_denial():
            if sql.startswith("COPY"):
                with self.db.cursor().copy(sql.encode()) as copy:
                    return spelled(copy.rows())
            cursor = self._execute(sql)
            while cursor.nextset():
                pass
            return spelled(cursor.fetchall()) if cursor.description else []

    def column(self, sql: str) -> list[str]:
        return [value for (value,) in self(sql)]

    def close(self) -> None:
        self.db.close()


class Prepared(Simple):
    """A statement is prepared at its first use, and kept."""

    def _execute(self, sql: str) -> psycopg.Cursor[Any]:
        return self.db.execute(sql.encode(), prepare=True, binary=True)


class Psql:
    def __init__(self, server: Server, user: str) -> None:
        settings = {"host": server.host, "port": server.pg_port, "user": user, "dbname": "viewmill"} | server.pg_tls
        address = " ".join(f"{name}='{value}'" for name, value in settings.items())
        self.process = subprocess.Popen(
            ["psql", "-X", "-Atq", "-F", "\t", "-P", f"null={NULL}", address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            env=environment({"PGPASSWORD": password(user)}),
        )

    def __call__(self, sql: str) -> Rows:
        assert self.process.stdin and self.process.stdout
        print(f"{sql};\n\\echo ended :SQLSTATE: :LAST_ERROR_MESSAGE", file=self.process.stdin, flush=True)
        rows = []
        while not (line := self.process.stdout.readline()).startswith("ended "):
            assert line, "psql exited"
            rows.append(line.rstrip("\n").split("\t"))
        if not line.startswith("ended 00000"):
            raise Denied(line.removeprefix("ended "))
        return spelled(rows)

    def close(self) -> None:
        self.process.communicate(timeout=PATIENCE_SECONDS)


def denial(error: dict[str, Any]) -> Denied:
    return Denied(f"{error['code']}: {error['message']} {error['hint']}")


class Http:
    def __init__(self, server: Server, user: str) -> None:
        self.server, self.headers = server, basic(user, password(user))

    def send(self, method: str, path: str, body: str | None = None) -> Reply:
        reply = self.server.http(method, path, body, self.headers)
        if reply.status != 200:
            error = reply.json()["error"]
            assert (reply.status == 403) == (error["code"] == "42501"), (reply.status, error)
            raise denial(error)
        return reply

    def __call__(self, sql: str) -> Rows:
        return spelled(self.send("POST", "/v1/sql", sql).json()["rows"])

    def close(self) -> None:
        """Each request has had a connection of its own."""


class Events:
    """A subscription by server-sent events. A change is its diff and then its row."""

    def __init__(self, server: Server, user: str, relation: str) -> None:
        self.response = server.request("GET", f"/v1/views/{relation}/changes", None, basic(user, password(user)))
        if self.response.status != 200:
            error = json.load(self.response)["error"]
            assert (self.response.status == 403) == (error["code"] == "42501"), error
            raise denial(error)

    def next_epoch(self) -> Rows:
        while not (line := self.response.readline()).startswith(b"data: "):
            assert line, "the stream ended"
        event = json.loads(line.removeprefix(b"data: "))
        if "error" in event:
            raise denial(event["error"])
        return spelled((change.pop("_diff"), *change.values()) for change in event["changes"])

    def close(self) -> None:
        self.response.close()


class Cursor:
    """A subscription by SUBSCRIBE."""

    def __init__(self, server: Server, user: str, relation: str) -> None:
        self.session = Simple(server, user)
        self.session(f"DECLARE changes CURSOR FOR SUBSCRIBE {relation}")

    def next_epoch(self, wait: str = f"{PATIENCE_SECONDS}s") -> Rows:
        return sorted(row[1:] for row in self.session(f"FETCH ALL changes WITH (timeout = '{wait}')"))

    def close(self) -> None:
        self.session.close()
