"""Asks a server how it answers a query, and compares its answers with and without rewrite."""

from dataclasses import dataclass
from typing import Any

import psycopg

from product import Server

Connection = psycopg.Connection[Any]


@dataclass
class Explained:
    """The lines of an EXPLAIN that are not the plan."""

    text: str

    def values(self, label: str) -> list[str]:
        return [line.removeprefix(f"{label}: ") for line in self.text.splitlines() if line.startswith(f"{label}: ")]

    def one(self, label: str) -> str:
        found = self.values(label)
        assert len(found) == 1, self.text
        return found[0]

    @property
    def scans(self) -> set[str]:
        return set(self.values("scan"))

    @property
    def skipped(self) -> dict[str, str]:
        return dict(line.split(": ", 1) for line in self.values("skipped"))

    @property
    def bytes(self) -> int:
        return int(self.one("bytes"))


def explain(db: Connection, query: str) -> Explained:
    return Explained("\n".join(line for (line,) in db.execute(f"EXPLAIN {query}".encode(), prepare=False)))


def analyze(db: Connection, query: str) -> Explained:
    """Unlike the query itself, this fails if its rewritten plan does."""
    return explain(db, f"ANALYZE {query}")


@dataclass
class Answer:
    """Values are in the server's text, which has one spelling for each float and keeps a zero's sign."""

    columns: list[tuple[bytes | None, int, int]]
    rows: list[tuple[bytes | None, ...]]


def answer(db: Connection, query: str, is_ordered: bool = False) -> Answer:
    result = db.execute(query.encode(), prepare=False).pgresult
    assert result
    places = range(result.nfields)
    rows = [tuple(result.get_value(row, at) for at in places) for row in range(result.ntuples)]
    columns = [(result.fname(at), result.ftype(at), result.fmod(at)) for at in places]
    return Answer(columns, rows if is_ordered else sorted(rows, key=repr))


class Pair:
    """Two sessions with no cache, of which only `on` rewrites."""

    def __init__(self, server: Server) -> None:
        self.on, self.off = server.connect(), server.connect()
        self.on.execute("SET cache = off")
        self.off.execute("SET cache = off; SET rewrite = off")

    def compare(self, query: str, is_ordered: bool = False) -> Explained:
        """Checks that both give one answer, and tells how `on` came by it."""
        expected, found = answer(self.off, query, is_ordered), answer(self.on, query, is_ordered)
        ran = analyze(self.on, query)
        assert found == expected, f"with rewrite: {found}\nwithout: {expected}\n{ran.text}"
        assert int(ran.one("rows")) == len(found.rows), ran.text
        return ran
