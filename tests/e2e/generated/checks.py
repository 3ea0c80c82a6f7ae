"""Runs a round on both servers: each query once, in a DELETE that is rolled back, and as a view under writes."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from generated.marks import SORTED, for_postgres, for_viewmill, shrink
from generated.rounds import Case, Round
from generated.tables import TABLE_NAMES
from oracle import NUMBER, Answer, Connection, ask, must
from product import Server

ZONE = "SET timezone = 'America/New_York'"
ONCE, DELETE, VIEW = "run once", "in a DELETE", "as a view"
# A query with more rows than this is a product of tables, which is slow and shows nothing new.
MAX_ROWS = 1000
SHRINK_ATTEMPTS = 200
ROWS_SHOWN = 30

# docs/sql.md says that a view refuses these.
ONE_OFF_ONLY = re.compile(r"generate_series|WITH RECURSIVE")
# PostgreSQL names a column after these words and types. Viewmill may call it `?column?`.
WEAK_NAMES = {"case", "array", "exists", "row", "int4", "int8", "numeric", "float8", "text", "bool", "date"}
WEAK_NAMES |= {"timestamp", "interval"}

INTERVAL = 1186
INTERVAL_PART = re.compile(r"([+-]?\d+) (year|mon|day)|([+-]?)(\d+):(\d+):([\d.]+)")
DAYS = {"year": 360, "mon": 30, "day": 1}


def seconds(interval: str) -> Decimal:
    """The length by which intervals are compared."""
    total = Decimal(0)
    for count, unit, sign, hours, minutes, rest in INTERVAL_PART.findall(interval):
        if unit:
            total += int(count) * DAYS[unit] * 86400
        else:
            total += (int(hours) * 3600 + int(minutes) * 60 + Decimal(rest)) * (-1 if sign == "-" else 1)
    return total


def comparable(answer: Answer) -> list[tuple]:
    """Its rows, with equal numbers and equal intervals made alike. The generator's numbers are all exact."""

    def read(value: str | None, of: int):
        if value is None or value.startswith("{"):
            return value
        return seconds(value) if of == INTERVAL else Decimal(value) if of in NUMBER else value

    return [tuple(read(value, of) for value, of in zip(row, answer.types, strict=True)) for row in answer.rows]


def same_names(want: list[str], got: list[str]) -> bool:
    """Viewmill numbers a name's repeats: `sum`, `sum_1`."""
    if len(want) != len(got):
        return False
    seen = Counter()
    for wanted, name in zip(want, got, strict=True):
        if wanted in WEAK_NAMES and name.startswith("?column?"):
            wanted = "?column?"
        if name != (f"{wanted}_{seen[wanted]}" if seen[wanted] else wanted):
            return False
        seen[wanted] += 1
    return True


def difference(want: Answer, got: Answer, ordered: bool = False) -> str | None:
    """The kind of fault, which a shrunk query has to keep."""
    if got.sqlstate:
        return f"error {got.sqlstate}: " + re.sub(r'".*|\d+', "", got.message.partition("\n")[0])[:40]
    wanted_rows = comparable(want)
    rows = comparable(got)
    if Counter(wanted_rows) != Counter(rows):
        return "wrong rows"
    if ordered and wanted_rows != rows:
        return "wrong order"
    return None if same_names(want.names, got.names) else "wrong names"


@dataclass
class Failure:
    form: str
    kind: str
    case: Case
    want: Answer
    got: Answer
    # How many of the round's steps of writes came before it.
    steps: int = 0

    @property
    def text(self) -> str:
        return self.case.delete if self.form == DELETE else self.case.query

    def report(self, round_: Round) -> str:
        lines = [f"SEED={round_.seed}, {self.form}: {self.kind}"]
        lines += [f"  {for_viewmill(statement)};" for statement in round_.setup]
        lines += [f"  {'CREATE MATERIALIZED VIEW tried AS ' * (self.form == VIEW)}{for_viewmill(self.text)};"]
        lines += [f"  {'; '.join(step)};" for step in round_.steps[: self.steps]]
        for server, answer in (("PostgreSQL", self.want), ("Viewmill", self.got)):
            rows = answer.rows if self.kind == "wrong order" else sorted(answer.rows, key=str)
            more = f" and {len(rows) - ROWS_SHOWN} more" if len(rows) > ROWS_SHOWN else ""
            lines.append(f"  {server}: {replace(answer, rows=rows[:ROWS_SHOWN])}{more}")
        return "\n".join(lines)


class Checker:
    """`counts` says how many queries PostgreSQL answered, and how many of those had rows."""

    def __init__(self, folder: Path, postgres: Connection, workers: int) -> None:
        self.folder = folder
        self.workers = workers
        self.theirs = postgres
        self.counts = Counter()
        must(postgres, f"SET statement_timeout = '5s'; {ZONE}")
        self._start()

    def _start(self) -> None:
        self.server = Server(self.folder, None, "--workers", str(self.workers))
        self.ours = self.server.connect()
        must(self.ours, f"SET rewrite = off; SET cache = off; SET statement_timeout = '60s'; {ZONE}")

    def _load(self, round_: Round) -> None:
        """Makes the tables afresh, which drops their views. A server that a query has broken is replaced."""
        setup = "; ".join(round_.setup)
        drop = f"DROP TABLE IF EXISTS {', '.join(TABLE_NAMES)} CASCADE"
        must(self.theirs, f"{drop}; {for_postgres(setup)}")
        if ask(self.ours, drop).sqlstate:
            self.server.kill()
            self._start()
        must(self.ours, for_viewmill(setup))

    def check(self, round_: Round) -> list[Failure]:
        """At most one failure for each case."""
        self._load(round_)
        failures = []
        sound = []
        for case in round_.cases:
            want = self._wanted(case)
            self.counts.update(made=1, answered=want is not None, with_rows=bool(want and want.rows))
            if not want:
                continue
            if failure := self._once(case, want) or self._delete(case):
                failures.append(failure)
                if self.ours.closed:
                    self._load(round_)
            else:
                sound.append((case, want))
        found = self._views(round_, sound)
        # One view that stops the server fails all the others.
        if len(found) > 1 and any(failure.got.sqlstate in ("08006", "XX000") for failure in found):
            alone = [self._again(round_, VIEW, failure.case) for failure in found]
            found = [failure for failure in alone if failure] or found
        return failures + found

    def _wanted(self, case: Case) -> Answer | None:
        want = ask(self.theirs, for_postgres(case.query))
        assert not self.theirs.closed, want
        return None if want.sqlstate or len(want.rows) > MAX_ROWS else want

    def _once(self, case: Case, want: Answer) -> Failure | None:
        got = ask(self.ours, for_viewmill(case.query))
        kind = difference(want, got, ordered=SORTED in case.query)
        return Failure(ONCE, kind, case, want, got) if kind else None

    def _delete(self, case: Case) -> Failure | None:
        def rows_left(connection: Connection, delete: str) -> Answer:
            answer = ask(connection, f"BEGIN; {delete}; SELECT * FROM {case.target}")
            ask(connection, "ROLLBACK")
            return answer

        want = rows_left(self.theirs, for_postgres(case.delete))
        if want.sqlstate:
            return None
        got = rows_left(self.ours, for_viewmill(case.delete))
        kind = difference(want, got)
        return Failure(DELETE, kind, case, want, got) if kind else None

    def _views(self, round_: Round, cases: list[tuple[Case, Answer]]) -> list[Failure]:
        """All the views take the same writes."""
        failures = []
        views = {}
        for at, (case, want) in enumerate(cases):
            name = f"view_{round_.seed}_{at}"
            got = ask(self.ours, f"CREATE MATERIALIZED VIEW {name} AS {for_viewmill(case.query)}")
            if not got.sqlstate:
                views[name] = (case, want)
            elif got.sqlstate != "0A000" or not ONE_OFF_ONLY.search(case.query):
                failures.append(Failure(VIEW, difference(want, got), case, want, got))
        created = ", ".join(views)

        for steps, writes in enumerate([[], *round_.steps]):
            written = Answer()
            if writes:
                must(self.theirs, "; ".join(writes))
                written = ask(self.ours, "; ".join(writes))
            for name, (case, first) in list(views.items()):
                want = self._wanted(case) if writes else first
                if not want:
                    continue
                got = written if written.sqlstate else ask(self.ours, f"SELECT * FROM {name}")
                if kind := difference(want, got):
                    failures.append(Failure(VIEW, kind, case, want, got, steps))
                    del views[name]
        # A view that reads no table would outlive them.
        if created:
            ask(self.ours, f"DROP MATERIALIZED VIEW {created}")
        return failures

    def _again(self, round_: Round, form: str, case: Case, loaded: bool = False) -> Failure | None:
        if not loaded or self.ours.closed:
            self._load(round_)
        if form == DELETE:
            return self._delete(case)
        want = self._wanted(case)
        if not want:
            return None
        if form == ONCE:
            return self._once(case, want)
        failures = self._views(round_, [(case, want)])
        self._load(round_)
        return failures[0] if failures else None

    def shrunk(self, round_: Round, failure: Failure) -> Failure:
        smallest = failure

        def still_fails(text: str) -> bool:
            nonlocal smallest
            again = self._again(round_, failure.form, Case(text, text, failure.case.target), loaded=True)
            if not again or again.kind != failure.kind:
                return False
            smallest = again
            return True

        self._load(round_)
        shrink(failure.text, still_fails, SHRINK_ATTEMPTS)
        return smallest
