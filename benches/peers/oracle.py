"""Compares an engine's result with DuckDB's, inside DuckDB, since a result may have millions of rows."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from command import check
from peers.case import quoted

# For a column that DuckDB computes in floating point.
RELATIVE_ERROR = 1e-9


@dataclass(frozen=True)
class Ties:
    """What a ranking leaves open when rows tie."""

    # The result's columns that depend on which of those rows is taken.
    open_columns: tuple[str, ...]
    # A query of the rows that can be taken, whose columns have the names that they have in the result.
    candidates: str


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    return database


def check_choices(database: duckdb.DuckDBPyConnection, who: str, ties: Ties) -> None:
    """Exits unless each row of `got` has taken a candidate of its own."""
    names = ", ".join(f'"{name}"' for name, *_ in database.execute(f"DESCRIBE {ties.candidates}").fetchall())
    for row in database.execute(f"SELECT {names} FROM got EXCEPT ALL ({ties.candidates}) LIMIT 1").fetchall():
        check(False, f"{who} has {row} more often than the input does")


def compare(who: str, result: Path, setup: str, query: str, has_header: bool = True, ties: Ties | None = None) -> None:
    """Exits unless the CSV file `result` has the rows of `query` in some order, and there are some."""
    with connect() as database:
        database.execute(f"{setup}; CREATE TABLE expected AS {query}")
        types = {f'"{name}"': kind for name, kind, *_ in database.execute("DESCRIBE expected").fetchall()}
        options = f"FORMAT csv, HEADER {has_header}, AUTO_DETECT false, ALLOW_QUOTED_NULLS false"
        database.execute(f"CREATE TABLE got AS FROM expected LIMIT 0; COPY got FROM {quoted(result)} ({options})")
        [(got, expected)] = database.execute("SELECT (SELECT COUNT(*) FROM got), COUNT(*) FROM expected").fetchall()
        check(got == expected, f"{who} has {got:,} rows, and DuckDB {expected:,}")
        check(expected > 0, f"{who} has no rows, so the input is too small to check it")
        if ties:
            check_choices(database, who, ties)
            for name in ties.open_columns:
                del types[f'"{name}"']
        same = " AND ".join(
            f"(g.{name} IS NOT DISTINCT FROM e.{name}"
            + (f" OR abs(g.{name} - e.{name}) <= {RELATIVE_ERROR} * abs(e.{name}))" if kind == "DOUBLE" else ")")
            for name, kind in types.items()
        )
        select = f"SELECT {', '.join(types)}"
        pairs = f"({select} FROM got ORDER BY ALL) g POSITIONAL JOIN ({select} FROM expected ORDER BY ALL) e"
        for ours, theirs in database.execute(f"SELECT g, e FROM {pairs} WHERE ({same}) IS NOT TRUE LIMIT 1").fetchall():
            check(False, f"{who} has {ours}, and DuckDB {theirs}")
