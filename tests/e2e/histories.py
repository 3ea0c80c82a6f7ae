"""Seeded histories of writes, kills and restarts, through which views must agree with a peer or a model."""

import itertools
import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import duckdb
import psycopg
import pytest

# An even seed starts with one worker, and an odd one with three.
SEEDS = pytest.mark.parametrize("seed", [0, 1])
DELAY = timedelta(seconds=5)
WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '5 seconds'"
EMIT = "EMIT ON WINDOW CLOSE"
START = datetime.fromisoformat("2025-03-01 10:00:00")
BEFORE_1970 = datetime.fromisoformat("1969-12-31 23:57:00")
FOLDERS = itertools.count()


def at(seconds):
    return START + timedelta(seconds=seconds)


def literals(rows):
    def literal(value):
        if value is None:
            return "NULL"
        return str(value) if isinstance(value, int) else f"'{value}'"

    return ", ".join(f"({', '.join(map(literal, row))})" for row in rows)


def new_duckdb():
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})


def rounded(value):
    if type(value) in (float, Decimal):
        return float(f"{value:.11g}")
    return tuple(map(rounded, value)) if type(value) is list else value


def bag(rows):
    return Counter(tuple(map(rounded, row)) for row in rows)


def outcome(connection, sql):
    """The rows as a bag, or else the error."""
    try:
        return bag(connection.execute(sql).fetchall())
    except psycopg.Error as error:
        return error


def difference(want, got):
    """None if two outcomes agree. Errors do so by their SQLSTATE."""
    if isinstance(want, Counter) and isinstance(got, Counter):
        lacks, extra = (sorted(rows.items(), key=str)[:4] for rows in (want - got, got - want))
        return f"lacks {lacks}, and should not have {extra}" if lacks or extra else None
    if isinstance(want, psycopg.Error) and isinstance(got, psycopg.Error) and want.sqlstate == got.sqlstate:
        return None
    return f"want {want!r:.300}, got {got!r:.300}"


def binned(size, time):
    """`date_bin` from 1970. Some releases of PostgreSQL get their own wrong before the origin."""
    return f"(TIMESTAMP 'epoch' + floor(extract(epoch FROM {time}) / extract(epoch FROM {size})) * {size})"


def windows(kind, table, time, first, *rest):
    """A query that gives the rows of TUMBLE, HOP or SESSION in PostgreSQL."""
    if kind != "SESSION":
        size = rest[0] if rest else first
        starts = f"generate_series({binned(first, time)}, {time} - {size} + INTERVAL '1 microsecond', -{first})"
        return f"SELECT {table}.*, w AS window_start, w + {size} AS window_end FROM {table}, {starts} w"
    keys = ", ".join(["true::text", *rest])
    order, session = f"(PARTITION BY {keys} ORDER BY {time})", f"(PARTITION BY {keys}, number)"
    return f"""
        SELECT (whole).*, min({time}) OVER {session} AS window_start, max({time}) OVER {session} + {first} AS window_end
        FROM (SELECT *, count(*) FILTER (WHERE opens) OVER {order} AS number
              FROM (SELECT *, {table} AS whole, {time} - lag({time}) OVER {order} >= {first} AS opens
                    FROM {table} WHERE {time} IS NOT NULL) marked) numbered"""


def events(chance, count, start=START):
    """Rows of `k`, `v` and `ts` with ties, duplicates and NULLs. None is late, wherever the epochs end."""
    rows, clock = [], start
    while len(rows) < count:
        clock += timedelta(seconds=chance.choice([0, 0, 1, 1, 2, 4]) if chance.random() < 0.97 else 35)
        behind = chance.choice([0, 0, 0, 1, 2, 3, 5, 5, 0.000001])
        row = chance.choice([1, 1, 2, 3, None]), chance.choice([*range(8), None]), clock - timedelta(seconds=behind)
        rows += [row] * chance.choice([1, 1, 1, 1, 2])
    return rows


def sunk(folder, *columns):
    """Those fields of each record in a file sink's folder, which must have no others."""
    records = [json.loads(line) for path in sorted(folder.glob("[0-9]*")) for line in path.read_text().splitlines()]
    assert all(set(record) == set(columns) for record in records), records[0]
    return bag([as_time(record[name]) for name in columns] for record in records)


def as_time(value):
    return datetime.fromisoformat(value) if isinstance(value, str) else value


@dataclass
class Expectation:
    query: str
    # A query for the peer, or a function that gives the rows.
    expected: Any
    about: str
    is_one_off: bool = False


class History:
    """A server with a data folder, and a peer that is sent the same writes."""

    def __init__(self, serve, seed, peer=None, flags=()):
        self.serve, self.peer, self.random = serve, peer, random.Random(seed)
        self.flags = ("--data-dir", f"data-{next(FOLDERS)}", *flags)
        self.workers = 3 if seed % 2 else 1
        self.start_time = BEFORE_1970 if seed % 2 else START
        self.expectations, self.watermarks, self.story = [], {}, []
        self._names, self._answers = (f"v{number}" for number in itertools.count()), {}
        self._start()

    def _start(self):
        self.server = self.serve(None, *self.flags, "--workers", str(self.workers))
        self.db = self.server.connect(prepare_threshold=None)
        self.db.execute("SET rewrite = off; SET freshness = 'source'")

    def restart(self, checkpoint=False, other_workers=False):
        if checkpoint:
            self.sql("CHECKPOINT")
        self.server.kill()
        if other_workers:
            self.workers = 4 - self.workers
        self.story.append(f"restart{' from a checkpoint' * checkpoint} on {self.workers}")
        self._start()

    def sql(self, sql):
        """Goes to Viewmill alone."""
        cursor = self.db.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def write(self, sql, theirs=None):
        self.sql(sql)
        self.peer.execute(theirs or sql)
        self._answers.clear()

    def stream(self, name, options=""):
        """Makes a table for `events`."""
        columns = "k INT, v INT, ts TIMESTAMP"
        with_options = f"WITH ({options})" if options else ""
        self.write(f"CREATE TABLE {name} ({columns}, {WATERMARK}) {with_options}", f"CREATE TABLE {name} ({columns})")

    def append(self, **tables):
        """Adds `events` to the tables in one commit."""
        filled = {name: rows for name, rows in tables.items() if rows}
        self.write("; ".join(f"INSERT INTO {name} VALUES {literals(rows)}" for name, rows in filled.items()))
        for name, rows in filled.items():
            reached = max(row[-1] for row in rows) - DELAY
            self.watermarks[name] = max(reached, self.watermarks.get(name, reached))

    def spelt(self, sql):
        """As the peer takes it. `watermark(a, b)` stands for the least of those tables' watermarks."""

        def least(found):
            times = [self.watermarks.get(name) for name in found[1].split(", ")]
            return f"TIMESTAMP '{min(times) if all(times) else '-infinity'}'"

        def subquery(found):
            return f"({windows(found[1], *found[2].split(', '))}){found[3] or ' AS windowed'}"

        sql = re.sub(r"watermark\(([^()]*)\)", least, sql)
        sql = re.sub(r"date_bin\(([^(),]*), ([^(),]*)\)", lambda found: binned(found[1], found[2]), sql)
        return re.sub(r"(TUMBLE|HOP|SESSION)\(([^()]*)\)( AS \w+)?", subquery, sql)

    def want(self, expected):
        if callable(expected):
            return bag(expected())
        if expected not in self._answers:
            answer = outcome(self.peer, self.spelt(expected))
            assert isinstance(answer, Counter) or answer.sqlstate.startswith("22"), f"{expected}\n{answer}"
            self._answers[expected] = answer
        return self._answers[expected]

    def got(self, query):
        return bag(self.sql(query))

    def expect(self, query, expected=None, about=""):
        """From now on the query must give what the peer gives for `expected`, or else for the same query."""
        self.expectations.append(Expectation(query, expected or query, about))

    def view(self, query, options="", name=None):
        name = name or next(self._names)
        try:
            self.sql(f"CREATE MATERIALIZED VIEW {name} {f'OPTIONS ({options})' if options else ''} AS {query}")
        except psycopg.Error as error:
            pytest.fail(f"{query}\n{error}", pytrace=False)
        return name

    def keep(self, query, expected=None, options="", name=None, one_off=False):
        """Makes a view, which is checked from now on. With `one_off`, so is the query itself. Returns its name."""
        name = self.view(query, options, name)
        self.expect(f"SELECT * FROM {name}", expected or query, query)
        if one_off:
            self.expectations.append(Expectation(query, expected or query, "as a one-off query", True))
        return name

    def check(self, one_offs=True):
        faults = [
            f"{each.query}: {each.about}\n    {fault}"
            for each in self.expectations
            if one_offs or not each.is_one_off
            if (fault := difference(self.want(each.expected), outcome(self.db, each.query)))
        ]
        assert not faults, "\n".join([f"after {self.story}, with the watermarks {self.watermarks}", *faults])

    def epochs(self, count):
        """Counts the epochs that the caller writes. It checks after each, and after each of three kinds of restart."""
        # Whether a checkpoint comes first, and whether the number of workers changes.
        kinds = [(False, self.random.random() < 0.5), (True, False), (True, True)]
        restarts = dict(zip(self.random.sample(range(count - 1), len(kinds)), kinds, strict=True))
        self.check()
        for epoch in range(count):
            yield epoch
            self.story.append(epoch)
            self.check()
            if epoch in restarts:
                self.restart(*restarts[epoch])
                self.check(one_offs=False)

    def cut(self, items, count):
        """The items in `count` runs of random lengths, none empty."""
        ends = [0, *sorted(self.random.sample(range(1, len(items)), count - 1)), len(items)]
        return [items[start:end] for start, end in itertools.pairwise(ends)]

    def pieces(self, items, count=10):
        """As `epochs`, but gives each epoch's share of the items."""
        runs = self.cut(items, count)
        return (runs[epoch] for epoch in self.epochs(count))

    def plan(self, view):
        return "\n".join(line for (line,) in self.sql(f"EXPLAIN MATERIALIZED VIEW {view}"))

    def held(self, view, unit="rows"):
        """What its operators hold, in `rows` or `bytes`, beside its result."""
        operators = re.sub(r"^stored rows.*", "", self.plan(view))
        return sum(map(int, re.findall(rf"[\[ ]{unit}: (\d+)[,\]]", operators)))

    def refuses(self, sql, *words):
        """The statement fails, not by an internal error, and what it says holds the words in any letter case."""
        with pytest.raises(psycopg.Error) as caught:
            self.sql(sql)
        # The error's text would also quote the statement.
        report = caught.value.diag
        said = f"{report.sqlstate}: {report.message_primary} {report.message_detail or ''} {report.message_hint or ''}"
        assert caught.value.sqlstate and not said.startswith(("XX", "08")), f"{sql}\n{said}"
        assert all(word.lower() in said.lower() for word in words), f"{sql}\n{said}"
