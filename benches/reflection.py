"""Measures SQLAlchemy's `MetaData.reflect` of 1,000 tables beside PostgreSQL, and prints a Markdown table.

Both servers are on loopback. Each round has a new engine, whose connecting is not timed.
"""

import gc
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from command import begin, check
from control import Database, pair
from files import print_head, print_row
from oracle import Postgres
from product import Server
from serve import ms, note

TARGET = 2
# PostgreSQL locks each new relation until its commit, and has room for only so many locks.
TABLES_PER_COMMIT = 100


def definition(n: int) -> str:
    return f"""
        CREATE TABLE t{n} (
            id BIGINT PRIMARY KEY, code VARCHAR({10 + n % 50}) NOT NULL UNIQUE, customer INTEGER NOT NULL, note TEXT,
            amount NUMERIC(12,2) DEFAULT {n}, paid BOOLEAN, day DATE, placed TIMESTAMPTZ, tags TEXT[], extra_{n} JSONB);
        CREATE INDEX t{n}_by_customer ON t{n} (customer, day);
        COMMENT ON TABLE t{n} IS 'Table {n}';
    """


def described(table: sa.Table, dialect: sa.Dialect) -> tuple[Any, ...]:
    columns = [str(sa.schema.CreateColumn(column).compile(dialect=dialect)) for column in table.columns]
    keys = sorted(str(sa.schema.AddConstraint(key).compile(dialect=dialect)) for key in table.constraints)
    indexes = sorted(str(sa.schema.CreateIndex(index).compile(dialect=dialect)) for index in table.indexes)
    return table.comment, columns, keys, indexes


def reflect(database: Database) -> tuple[float, float, dict[str, tuple[Any, ...]]]:
    """The whole time, the part of it in which this process waited, and what was found."""
    engine = sa.create_engine(sa.make_url(database.url).set(drivername="postgresql+psycopg"))
    metadata = sa.MetaData()
    with engine.connect() as connection:
        gc.collect()
        started, worked = time.perf_counter(), time.process_time()
        metadata.reflect(connection)
        seconds = time.perf_counter() - started
        waited = seconds - (time.process_time() - worked)
    engine.dispose()
    return seconds, waited, {name: described(table, engine.dialect) for name, table in metadata.tables.items()}


def main() -> int:
    arguments = begin(__doc__)
    tables, rounds = (20, 1) if arguments.quick else (1000, 5)
    flags = [f"--workers={arguments.workers}"] if arguments.workers else []
    os.environ["VIEWMILL_BIN"] = str(arguments.binary)
    with ExitStack() as stack:
        postgres = Postgres()
        stack.callback(postgres.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="viewmill-bench-")))
        server = Server(folder, None, *flags)
        stack.callback(server.kill)
        control, viewmill = pair(stack.enter_context(postgres.new_database()), server)
        note(f"making {tables:,} tables")
        for first in range(0, tables, TABLES_PER_COMMIT):
            for database in control, viewmill:
                database.sql("".join(map(definition, range(tables)[first : first + TABLES_PER_COMMIT])))
        # Or PostgreSQL would plan for the catalog of an empty database.
        control.sql("VACUUM ANALYZE")
        turns = [(reflect(viewmill), reflect(control)) for _ in range(rounds)]
    for (*_, got), (*_, wanted) in turns:
        check(len(got) == len(wanted) == tables, f"{len(got)} and {len(wanted)} tables were found")
        for name, table in wanted.items():
            check(got.get(name) == table, f"{name} is {got.get(name)}, and in PostgreSQL {table}")

    ours, theirs = (min(run[:2] for run in runs) for runs in zip(*turns, strict=True))
    print_head("Measure", "Viewmill", "PostgreSQL", "Ratio", "Target")
    ratio = ours[0] / theirs[0]
    print_row(f"Reflecting {tables:,} tables", ms(ours[0]), ms(theirs[0]), f"{ratio:.2f}", f"At most {TARGET}")
    print_row("Of that, waiting for the server", ms(ours[1]), ms(theirs[1]), f"{ours[1] / theirs[1]:.2f}", "")
    print(f"\nEach side's round is its best of {rounds}.")
    return 0 if ratio <= TARGET or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
