"""Functions, operators and casts give PostgreSQL's values and SQLSTATEs. The expressions are in compared/."""

import itertools
import random
import re
import string
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

import compared
from oracle import Answer, ask, must, same_value
from product import Server

ROOT = Path(__file__).resolve().parents[2]
OURS, THEIRS = 0, 1

# These bound the queries for one expression, as each takes a debug binary some milliseconds.
FAILING_ROWS = 8
LITERAL_FORMS = 3
MIXED_FORMS = 3
SEARCHES_FOR_A_FAILING_ROW = 40
DIFFERENCES_SHOWN = 25

# docs/sql.md says that a view refuses these.
ONE_OFF_ONLY = re.compile(r"generate_series|generate_subscripts|->|\bnow\(|\bcurrent_", re.IGNORECASE)


def side_of(text_or_pair, side):
    return text_or_pair if isinstance(text_or_pair, str) else text_or_pair[side]


@dataclass(frozen=True)
class Sample:
    table: str
    type: str | tuple[str, str]
    literals: list

    def cast(self, at, side):
        return f"CAST({side_of(self.literals[at], side)} AS {side_of(self.type, side)})"


class Expression:
    """An expression with holes. Its combinations of values are numbered, and that number is the column `n`."""

    def __init__(self, area, samples, written):
        self.written = written
        fields = string.Formatter().parse(side_of(written, OURS))
        self.names = [name for _, name, repeated, _ in fields if name and not repeated]
        self.holes = [Sample(f"{area}_{list(samples).index(name)}", *samples[name]) for name in self.names]
        self.combinations = list(itertools.product(*(range(len(hole.literals)) for hole in self.holes)))
        self.table = "_".join(["combinations", *(hole.table.removeprefix(area) for hole in self.holes), area])

    def sql(self, side, literals=None):
        """Its text over the table's columns, but for the holes to which `literals` gives a value's place."""
        text = ""
        seen = Counter()
        for before, name, repeated, _ in string.Formatter().parse(side_of(self.written, side)):
            text += before
            if not name:
                continue
            places = [at for at, other in enumerate(self.names) if other == name]
            if repeated:
                at = places[int(repeated) - 1]
            else:
                at = places[seen[name] % len(places)]
                seen[name] += 1
            text += self.holes[at].cast(literals[at], side) if at in (literals or {}) else f"hole_{at}"
        return text

    def select(self, side, numbers, literals=None):
        query = f"SELECT n, {self.sql(side, literals)} AS result FROM {self.table}"
        if len(numbers) == len(self.combinations):
            return query
        return f"{query} WHERE n IN ({', '.join(map(str, numbers))})"

    def arguments(self, number):
        values = [side_of(hole.literals[at], OURS) for hole, at in zip(self.holes, self.combinations[number])]
        return f"({', '.join(values)})"


class Servers:
    """Both servers, with the tables that the expressions so far have needed."""

    def __init__(self, folder, postgres):
        self.folder = folder
        self.theirs = postgres
        self._start()

    def _start(self):
        self.server = Server(self.folder)
        self.ours = self.server.connect()
        must(self.ours, "SET rewrite = off; SET cache = off; SET statement_timeout = '60s'")
        self.tables = set()

    def prepare(self, expression):
        # An expression that brings the server down should fail alone.
        if self.ours.closed:
            self.server.kill()
            self._start()
        for hole in expression.holes:
            self._create(hole.table, lambda side, hole=hole: self._sample_table(hole, side))
        self._create(expression.table, lambda _: self._combinations_table(expression))

    def _create(self, table, statements):
        if table not in self.tables:
            must(self.theirs, f"DROP TABLE IF EXISTS {table}; {statements(THEIRS)}")
            must(self.ours, statements(OURS))
            self.tables.add(table)

    @staticmethod
    def _sample_table(sample, side):
        rows = ", ".join(f"({at}, {sample.cast(at, side)})" for at in range(len(sample.literals)))
        create = f"CREATE TABLE {sample.table} (n BIGINT, v {side_of(sample.type, side)})"
        return f"{create}; INSERT INTO {sample.table} VALUES {rows}"

    @staticmethod
    def _combinations_table(expression):
        number = "0"
        columns = ""
        tables = []
        for at, hole in enumerate(expression.holes):
            number = f"({number}) * {len(hole.literals)} + s{at}.n"
            columns += f", s{at}.v AS hole_{at}"
            tables.append(f"{hole.table} s{at}")
        source = f" FROM {' CROSS JOIN '.join(tables)}" if tables else ""
        return f"CREATE TABLE {expression.table} AS SELECT {number} AS n{columns}{source}"


@pytest.fixture(scope="module")
def servers(tmp_path_factory, postgres_server):
    with postgres_server.new_database() as postgres:
        both = Servers(tmp_path_factory.mktemp("functions"), postgres)
        yield both
        both.server.kill()


def by_number(answer, numbers):
    """Splits an answer into one for each combination. A function that returns a set gives each several rows."""
    if answer.sqlstate:
        return dict.fromkeys(numbers, answer)
    answers = {number: Answer(types=answer.types[1:]) for number in numbers}
    for number, value in answer.rows:
        answers[int(number)].rows.append((value,))
    return answers


def agree(want, got):
    if want.sqlstate or got.sqlstate:
        return want.sqlstate == got.sqlstate
    if len(want.rows) != len(got.rows):
        return False
    pairs = zip(sorted(want.rows, key=str), sorted(got.rows, key=str), strict=True)
    return all(same_value(a, want.types[0], b, got.types[0]) for (a,), (b,) in pairs)


def shown(answer):
    if answer.sqlstate:
        return str(answer)
    return ", ".join("NULL" if value is None else repr(value[:200]) for (value,) in answer.rows) or "no rows"


class Comparison:
    """Asks Viewmill for one expression in each form, and collects what differs from PostgreSQL's answers."""

    def __init__(self, servers, expression):
        self.ours = servers.ours
        self.expression = expression
        self.random = random.Random(expression.sql(OURS))
        self.differences = {}
        self.searches_left = SEARCHES_FOR_A_FAILING_ROW

        numbers = range(len(expression.combinations))
        whole = ask(servers.theirs, expression.select(THEIRS, numbers))
        self.wanted = by_number(whole, numbers)
        if whole.sqlstate:
            for number in numbers:
                self.wanted |= by_number(ask(servers.theirs, expression.select(THEIRS, [number])), [number])
        self.answered = [number for number in numbers if not self.wanted[number].sqlstate]

    def _check(self, form, answers):
        for number, got in answers.items():
            want = self.wanted[number]
            if not agree(want, got):
                line = f"{self.expression.arguments(number)} {form}: want {shown(want)}, got {shown(got)}"
                self.differences.setdefault(number, line)

    def _check_rows(self, form, numbers, literals=None):
        """One query for all of the rows. If it fails, it is halved to find the rows at fault."""
        got = ask(self.ours, self.expression.select(OURS, numbers, literals))
        if not got.sqlstate or len(numbers) == 1:
            self._check(form, by_number(got, numbers))
        elif self.searches_left == 0 or got.sqlstate.startswith(("42", "08")):
            self.differences.setdefault(got.message, f"{len(numbers)} rows {form}: want values, got {got}")
        else:
            self.searches_left -= 1
            before = len(self.differences)
            self._check_rows(form, numbers[: len(numbers) // 2], literals)
            self._check_rows(form, numbers[len(numbers) // 2 :], literals)
            if len(self.differences) == before:
                self.differences.setdefault(got.message, f"{len(numbers)} rows {form}: want values, got {got}")

    def _some(self, numbers, count):
        return self.random.sample(numbers, min(count, len(numbers)))

    def from_columns(self):
        if self.answered:
            self._check_rows("from columns", self.answered)

    def as_a_view(self):
        if not self.answered or self.differences:
            return
        query = self.expression.select(OURS, self.answered)
        got = ask(self.ours, f"CREATE MATERIALIZED VIEW compared AS {query}")
        if got.sqlstate == "0A000" and ONE_OFF_ONLY.search(query):
            return
        if not got.sqlstate:
            got = ask(self.ours, "SELECT * FROM compared")
            must(self.ours, "DROP MATERIALIZED VIEW compared")
        self._check("in a view", by_number(got, self.answered))

    def failing_rows(self):
        """The kinds of error take turns, so that a rare one is asked as well."""
        kinds = {}
        for number, want in self.wanted.items():
            if want.sqlstate:
                kinds.setdefault((want.sqlstate, want.message[:20]), []).append(number)
        turns = itertools.zip_longest(*(self._some(numbers, FAILING_ROWS) for numbers in kinds.values()))
        chosen = [number for turn in turns for number in turn if number is not None]
        for number in chosen[:FAILING_ROWS]:
            self._check_rows("from columns", [number])

    def as_literals(self):
        for number in self._some(list(self.wanted), LITERAL_FORMS):
            literals = dict(enumerate(self.expression.combinations[number]))
            got = ask(self.ours, f"SELECT {number} AS n, {self.expression.sql(OURS, literals)} AS result")
            self._check("as literals", by_number(got, [number]))

    def with_some_literals(self):
        """A kernel takes another path for an argument that is the same in every row."""
        holes = range(len(self.expression.holes))
        if len(holes) < 2:
            return
        combinations = self.expression.combinations
        for number in self._some(self.answered, MIXED_FORMS):
            fixed = sorted(self.random.sample(holes, self.random.randrange(1, len(holes))))
            literals = {at: combinations[number][at] for at in fixed}
            alike = [other for other in self.answered if all(combinations[other][at] == literals[at] for at in fixed)]
            self._check_rows(f"with literals in holes {[at + 1 for at in fixed]}", alike, literals)


def cases():
    for area, module in compared.areas().items():
        for written in module.EXPRESSIONS:
            yield pytest.param(area, module.SAMPLES, written, id=f"{area}: {side_of(written, OURS)}")


@pytest.mark.parametrize(("area", "samples", "written"), list(cases()))
def test_as_postgresql(servers, area, samples, written):
    expression = Expression(area, samples, written)
    servers.prepare(expression)
    comparison = Comparison(servers, expression)
    comparison.from_columns()
    comparison.as_a_view()
    comparison.failing_rows()
    comparison.as_literals()
    comparison.with_some_literals()
    if lines := list(comparison.differences.values()):
        heading = f"{side_of(written, OURS)}: {len(lines)} of {len(expression.combinations)} combinations differ"
        pytest.fail("\n".join([heading, *lines[:DIFFERENCES_SHOWN]]), pytrace=False)


def test_every_function_that_postgresql_has_is_compared(postgres):
    manual = (ROOT / "docs/functions.md").read_text()
    documented = set(re.findall(r"^\| *`(\w+)\(", manual.lower(), re.MULTILINE))
    assert len(documented) > 100
    # What is volatile, or tells only of the clock or the session, cannot be compared. `format` is BigQuery's.
    steady = "provolatile = 'i' OR (provolatile = 's' AND pronargs > 0)"
    known = must(postgres, f"SELECT proname FROM pg_proc WHERE ({steady}) AND proname <> 'format'")
    shared = documented & {name for (name,) in known.rows}

    texts = [side_of(written, OURS) for module in compared.areas().values() for written in module.EXPRESSIONS]
    of_catalog = ("pg_catalog", "session_settings", "bi_statements", "owners", "temporary_tables")
    for tests in ("aggregates", "windows", "constraints", "json_and_uuids", *of_catalog):
        texts.append((ROOT / f"tests/e2e/test_{tests}.py").read_text())
    texts += [(ROOT / f"tests/e2e/generated/{area}.py").read_text() for area in ("aggregates", "windows")]
    named = set(re.findall(r"(\w+)\(", "\n".join(texts).lower()))
    assert not shared - named, f"never compared: {', '.join(sorted(shared - named))}"
