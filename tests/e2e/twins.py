"""A plugin with the fixture `twins`: one script goes to PostgreSQL and to Viewmill, whose answers must agree.

A script has a statement on each line, which goes on over any indented lines after it.

    !statement      must fail in PostgreSQL, as no other may
    b: statement    runs in a second session
    -- refresh      brings PostgreSQL's materialized views up to date
    -- checkpoint   has Viewmill take one
    -- restart      kills Viewmill and starts it again, and ends PostgreSQL's sessions
"""

import re
import textwrap
from collections.abc import Callable, Iterator

import pytest

from oracle import Answer, Connection, ask, must, same_value
from product import Server, eventually

DATA = ("--data-dir", "data", "--workers", "2")
STATEMENT = re.compile(r"(?:(\w): )?(!?)(.*)", re.DOTALL)


def same_answer(want: Answer, got: Answer, is_ordered: bool, is_typed: bool) -> bool:
    if want.sqlstate or got.sqlstate:
        return want.sqlstate == got.sqlstate
    # Viewmill numbers the names that repeat.
    if len(set(want.names)) == len(want.names) and want.names != got.names:
        return False
    if (len(want.rows), len(want.names)) != (len(got.rows), len(got.names)) or is_typed and want.types != got.types:
        return False
    wanted, found = (rows if is_ordered else sorted(rows, key=str) for rows in (want.rows, got.rows))
    return all(
        same_value(*values)
        for wanted_row, row in zip(wanted, found, strict=True)
        for values in zip(wanted_row, want.types, row, got.types, strict=True)
    )


class Twins:
    """Both databases have the name `database`."""

    def __init__(self, postgres: Connection, connect: Callable[[], Connection], serve: Callable[..., Server]) -> None:
        self._postgres, self._connect, self._serve = postgres, connect, serve
        self.database = postgres.info.dbname
        self.server = serve(None, *DATA)
        self._sessions: dict[str, tuple[Connection, Connection]] = {}

    def session(self, name: str = "a") -> tuple[Connection, Connection]:
        """PostgreSQL's connection and Viewmill's."""
        if name not in self._sessions:
            self._sessions[name] = self._connect(), self.server.connect(dbname=self.database)
        return self._sessions[name]

    def restart(self) -> None:
        self.server.kill()
        for control, _ in self._sessions.values():
            control.close()
        self._sessions.clear()
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        eventually(lambda: must(self._postgres, others).rows, [])
        self.server = self._serve(None, *DATA)

    def _refresh(self) -> None:
        for (view,) in must(self._postgres, "SELECT oid::regclass FROM pg_class WHERE relkind = 'm' ORDER BY oid").rows:
            must(self._postgres, f"REFRESH MATERIALIZED VIEW {view}")

    def _differences(self, script: str, is_typed: bool) -> Iterator[str]:
        actions = {
            "-- refresh": self._refresh,
            "-- checkpoint": lambda: self.server.sql("CHECKPOINT"),
            "-- restart": self.restart,
        }
        for line in re.split(r"\n+(?=\S)", textwrap.dedent(script).strip()):
            if line in actions:
                actions[line]()
                continue
            session, fails, sql = STATEMENT.fullmatch(line).groups()
            control, viewmill = self.session(session or "a")
            want = ask(control, sql)
            assert bool(want.sqlstate) == bool(fails), f"the script is wrong: {line}\n{want}"
            got = ask(viewmill, sql)
            if not same_answer(want, got, bool(re.search(r"ORDER BY [^()]*$", sql)), is_typed):
                types = (want.types, got.types) if is_typed else ("", "")
                yield f"{line}\n  PostgreSQL: {want} {types[0]}\n  Viewmill:   {got} {types[1]}"

    def agree(self, script: str, is_typed: bool = False) -> None:
        """Runs the whole script, and reports every statement whose SQLSTATE, names, rows or types differ."""
        if differences := list(self._differences(script, is_typed)):
            pytest.fail("\n".join(differences), pytrace=False)


@pytest.fixture
def twins(postgres: Connection, connect_to_postgres: Callable[[], Connection], serve: Callable[..., Server]) -> Twins:
    return Twins(postgres, connect_to_postgres, serve)
