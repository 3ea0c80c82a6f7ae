"""A pytest plugin that reads files through each route: a file source, an external table and an HTTP load.

`source`, `external` and `upload` are one route each. A test that takes `read` runs through all three, and one that
takes `scan` through the two that find files and infer columns. Each call makes a table `t` and returns an `Outcome`.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest

from file_bytes import save
from product import Reply, Server, command

ROWS = "SELECT * FROM t"
TYPES = "SELECT column_name, full_data_type FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position"
FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "parquet": "parquet", "avro": "avro"}
MEDIA_TYPES = {"csv": "text/csv", "json": "application/json", "parquet": "application/vnd.apache.parquet"}

Files = bytes | str | Mapping[str, bytes | str]
Options = dict[str, Any]


@dataclass
class Outcome:
    """Values are as JSON has them, with fractions as `Decimal`. `name` is what messages call the file."""

    name: str
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    warnings: str = ""
    error: str | None = None

    def gives(self, *rows: tuple[Any, ...]) -> "Outcome":
        """It has these rows, in any order."""
        assert self.error is None, self.error
        assert len(self.rows) == len(rows), self
        assert all(self.rows.count(row) == rows.count(row) for row in rows), self
        return self

    def warns(self, *words: str) -> "Outcome":
        assert self.error is None, self.error
        assert self.warnings and all(word in self.warnings for word in words), self
        return self

    def silently(self) -> None:
        assert not self.warnings, self.warnings

    def fails(self, *words: str, line: int | None = None) -> None:
        assert self.error is not None, self
        # The refusal of an unknown option lists all the others, and so holds most words that a test looks for.
        assert "unknown option" not in self.error, self.error
        place = [f"{self.name}:{line}:"] if line else []
        assert all(word in self.error for word in [*words, *place]), self.error


def literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else json.dumps(value)


def listed(options: Options) -> str:
    return ", ".join(f"{name} = {literal(value)}" for name, value in options.items())


def format_of(name: str) -> str:
    return next(FORMATS[part] for part in name.split(".")[1:] if part in FORMATS)


class Route:
    """Its folders are named by numbers, because a message that quotes a test's name would hold that test's words."""

    def __init__(self, server: Server, folders: Iterator[Path]) -> None:
        self.server, self._folders = server, folders

    def __call__(
        self,
        files: Files,
        columns: str = "",
        name: str = "a.csv",
        query: str = ROWS,
        path: str | None = None,
        skip: bool = False,
        **options: Any,
    ) -> Outcome:
        """Reads one file called `name`, or several in a folder `d`. `skip` passes over bad records."""
        self.folder = next(self._folders)
        if isinstance(files, Mapping):
            save(self.folder / "d", files)
            name, path = next(iter(files)), path or "d"
        else:
            save(self.folder, {name: files})
        outcome = Outcome(name)
        self.read(outcome, path or name, columns and f"({columns})", query, skip, options)
        return outcome

    def read(self, outcome: Outcome, path: str, columns: str, query: str, skip: bool, options: Options) -> None:
        raise NotImplementedError


class Source(Route):
    """It uses `viewmill run`, which reads to the end and says what went wrong before it exits."""

    def read(self, outcome: Outcome, path: str, columns: str, query: str, skip: bool, options: Options) -> None:
        options = {"connector": "file", "path": path} | options | ({"on_error": "skip"} if skip else {})
        self._run(outcome, f"CREATE TABLE t {columns} WITH ({listed(options)}); {query}; {TYPES}")

    def _run(self, outcome: Outcome, sql: str) -> None:
        done = command("run", "--format", "json", "-c", sql, cwd=self.folder)
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr
        if done.returncode:
            outcome.error = done.stderr
            return
        outcome.warnings = done.stderr
        for line in filter(None, done.stdout.split("\n")):
            row = json.loads(line, parse_float=Decimal)
            if "column_name" in row:
                outcome.types[row["column_name"]] = row["full_data_type"]
            else:
                outcome.rows.append(tuple(row.values()))


class Served(Route):
    def ask(self, query: str = ROWS) -> Outcome:
        """A further statement on the table that the last call made."""
        outcome = Outcome("")
        self._query(outcome, query)
        return outcome

    def _take(self, outcome: Outcome, reply: Reply) -> list[Any]:
        assert reply.status < 500, reply.text
        answer = json.loads(reply.body, parse_float=Decimal)
        outcome.warnings += "".join(f"{warning}\n" for warning in answer.get("warnings", []))
        if "error" in answer:
            outcome.error = f"{answer['error']['message']}\n{answer['error']['hint']}"
        return answer.get("rows", [])

    def _post(self, outcome: Outcome, sql: str) -> list[Any]:
        return [] if outcome.error else self._take(outcome, self.server.http("POST", "/v1/sql", sql))

    def _query(self, outcome: Outcome, query: str) -> None:
        outcome.rows = [tuple(row) for row in self._post(outcome, query)]
        outcome.types = dict(self._post(outcome, TYPES))


class External(Served):
    def read(self, outcome: Outcome, path: str, columns: str, query: str, skip: bool, options: Options) -> None:
        """It takes two more options: `partitioned`, and `uris` that are relative to the folder."""
        partitions = "WITH PARTITION COLUMNS" if options.pop("partitioned", False) else ""
        options["format"] = (options.get("format") or format_of(outcome.name)).upper()
        options["uris"] = [f"{self.folder}/{uri}" for uri in options.get("uris", [path])]
        options |= {"max_bad_records": 100} if skip else {}
        self.server.sql("DROP TABLE IF EXISTS t CASCADE")
        self._post(outcome, f"CREATE EXTERNAL TABLE t {columns} {partitions} OPTIONS ({listed(options)})")
        self._query(outcome, query)


class Upload(Served):
    def read(self, outcome: Outcome, path: str, columns: str, query: str, skip: bool, options: Options) -> None:
        """It takes one more option, the request's `headers`. The response is kept as `reply`."""
        assert columns and not skip, "a load needs a table, and is applied whole"
        headers = {"Content-Type": MEDIA_TYPES[options.pop("format", None) or format_of(path)]}
        headers |= options.pop("headers", {})
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in options.items()}
        self.server.sql("DROP TABLE IF EXISTS t CASCADE")
        self.server.sql(f"CREATE TABLE t {columns}")
        target = "/v1/tables/t" + (f"?{urlencode(texts)}" if texts else "")
        self.reply = self.server.http("POST", target, (self.folder / path).read_bytes(), headers)
        outcome.name = "body"
        self._take(outcome, self.reply)
        if outcome.error:
            assert self.server.sql("SELECT COUNT(*) FROM t") == [(0,)]
        self._query(outcome, query)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """One server for the tests of a file."""
    started = Server(tmp_path_factory.mktemp("routes"))
    yield started
    started.kill()


@pytest.fixture(scope="module")
def numbered_folders(shared_server: Server) -> Iterator[Path]:
    """The names of folders that are not yet made."""
    return map(shared_server.folder.joinpath, map(str, itertools.count()))


@pytest.fixture
def source(shared_server: Server, numbered_folders: Iterator[Path]) -> Source:
    return Source(shared_server, numbered_folders)


@pytest.fixture
def external(shared_server: Server, numbered_folders: Iterator[Path]) -> External:
    return External(shared_server, numbered_folders)


@pytest.fixture
def upload(shared_server: Server, numbered_folders: Iterator[Path]) -> Upload:
    return Upload(shared_server, numbered_folders)


@pytest.fixture(params=["source", "external", "upload"])
def read(request: pytest.FixtureRequest) -> Route:
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["source", "external"])
def scan(request: pytest.FixtureRequest) -> Route:
    return request.getfixturevalue(request.param)
