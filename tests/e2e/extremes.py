"""A seeded table of NULLs, ties and extreme values on both servers, and queries that must agree over it."""

import math
import random

from oracle import DOUBLE, Answer, ask, must, same_value

# Each column's type and values. Sums of these floats are exact, so the order of adding cannot matter.
COLUMNS = {
    "p": ("INTEGER", ["1", "1", "2", "3"]),
    "n": ("INTEGER", ["-2", "-1", "0", "1", "1", "2", "3", "5"]),
    "pos": ("INTEGER", ["1", "2", "3", "7", "2147483647"]),
    "small": ("SMALLINT", ["-32768", "-3", "0", "6", "7", "32767"]),
    "i": ("INTEGER", ["-2147483648", "-2147483647", "-1", "0", "2", "3", "2147483645", "2147483647"]),
    "big": ("BIGINT", ["-9223372036854775808", "-4", "0", "1", "9223372036854775806", "9223372036854775807"]),
    "d": ("DECIMAL(6,2)", ["-9999.99", "-0.01", "0", "1.25", "1.74", "1.75", "2.25", "9999.99"]),
    "f": ("DOUBLE PRECISION", ["-2.5", "0", "0.25", "1", "1.5", "4", "1024"]),
    "odd": ("DOUBLE PRECISION", ["-Infinity", "-1", "-0", "0", "0.5", "1", "1", "2", "3", "Infinity", "NaN"]),
    "r": ("REAL", ["-Infinity", "0.1", "0.2", "0.3", "1", "16777216", "NaN"]),
    "b": ("BOOLEAN", ["true", "true", "false"]),
    "s": ("TEXT", ["", "a", "a", "B", "é", "x y"]),
    "bytes": ("BYTEA", ["", "\\x00", "\\xff01", "ab"]),
    "day": ("DATE", ["1969-12-31", "2024-01-30", "2024-01-31", "2024-02-29", "2024-03-01", "2024-03-31"]),
    "clock": ("TIME", ["00:00", "00:30", "01:00", "12:00:00.000001", "23:00", "23:59:59.999999"]),
    "ts": ("TIMESTAMP", ["2024-01-30 20:00", "2024-01-31 01:00", "2024-02-29 12:00", "2024-03-30 23:00", "2024-03-31"]),
    "tz": ("TIMESTAMPTZ", ["2024-01-31 23:00+00", "2024-02-01 01:00+02", "2024-02-01 00:00+00", "2024-02-29 23:00+00"]),
    "span": ("INTERVAL", ["-1 day", "0", "0.000001 sec", "1 hour", "23 hours", "2 days", "1 mon -1 day", "1 year"]),
    "same": ("INTERVAL", ["1 day", "24 hours", "30 days", "1 mon", "720 hours", "25 hours"]),
    "list": ("INTEGER[]", ["{}", "{1}", "{1,NULL}", "{1,2}", "{NULL}", "{2}"]),
}
ROWS = 60
ROUNDS = 3
# PostgreSQL rounds at each step of a variance, so its zero may be this far from zero.
NEAR_ZERO = 1e-9


def agree(want, want_type, got, got_type):
    if same_value(want, want_type, got, got_type):
        return True
    if want is None or got is None or got_type not in DOUBLE:
        return False
    return math.isclose(float(want), float(got), rel_tol=NEAR_ZERO, abs_tol=NEAR_ZERO)


def differences(calls, want: Answer, got: Answer):
    """The first difference in each call's column. The rows are told apart by their first column."""
    if want.sqlstate or got.sqlstate:
        return [] if want.sqlstate == got.sqlstate else [f"{calls}: want {str(want)[:200]}, got {str(got)[:200]}"]
    if sorted(str(row[0]) for row in want.rows) != sorted(str(row[0]) for row in got.rows):
        return [f"{calls}: other rows: want {want}, got {got}"]
    found = []
    ours = {row[0]: row for row in got.rows}
    for at, call in enumerate(calls, 1):
        for row in want.rows:
            if not agree(row[at], want.types[at], ours[row[0]][at], got.types[at]):
                found.append(f"{call} at {row[0]}: want {row[at]!r}, got {ours[row[0]][at]!r}")
                break
    return found


class Extremes:
    """The table `t`, whose `id` is unique and whose other columns may be NULL."""

    def __init__(self, ours, theirs, seed=1):
        self.ours = ours
        self.theirs = theirs
        self.random = random.Random(seed)
        self.next_id = 0
        must(ours, "SET rewrite = off")
        self.write(f"CREATE TABLE t (id INTEGER, {', '.join(f'{name} {kind}' for name, (kind, _) in COLUMNS.items())})")
        self.insert(ROWS)

    def write(self, sql):
        must(self.theirs, sql)
        must(self.ours, sql)

    def insert(self, count):
        rows = []
        for _ in range(count):
            self.next_id += 1
            row = [str(self.next_id)]
            for _, values in COLUMNS.values():
                row.append("NULL" if self.random.random() < 0.15 else f"'{self.random.choice(values)}'")
            rows.append(f"({', '.join(row)})")
        self.write(f"INSERT INTO t VALUES {', '.join(rows)}")

    def change(self):
        self.write(f"DELETE FROM t WHERE id % 4 = {self.random.randrange(4)}")
        self.write(f"UPDATE t SET p = n, n = p WHERE id % 7 = {self.random.randrange(7)}")
        self.insert(ROWS // 4)

    def check(self, template, calls):
        """Runs `template` with `calls` in its braces, once and as a view under changes.

        A call that PostgreSQL spells in another way is a pair: ours, then its.
        """
        pairs = [(call, call) if isinstance(call, str) else call for call in calls]
        ours, theirs = (
            template.format(", ".join(f"{pair[side]} AS c{at}" for at, pair in enumerate(pairs))) for side in (0, 1)
        )
        names = [pair[0] for pair in pairs]
        found = differences(names, must(self.theirs, theirs), ask(self.ours, ours))
        assert not found, "\n".join([template, *found])

        must(self.ours, f"CREATE MATERIALIZED VIEW kept AS {ours}")
        for _ in range(ROUNDS):
            self.change()
            found = differences(names, must(self.theirs, theirs), ask(self.ours, "SELECT * FROM kept"))
            assert not found, "\n".join([f"as a view: {template}", *found])
        must(self.ours, "DROP MATERIALIZED VIEW kept")

    def check_error(self, query):
        """The query fails as it does in PostgreSQL, once and as a view."""
        want = ask(self.theirs, query)
        assert want.sqlstate, query
        got = ask(self.ours, query)
        assert got.sqlstate == want.sqlstate, f"want {want}, got {got}"
        got = ask(self.ours, f"CREATE MATERIALIZED VIEW failing AS {query}")
        if not got.sqlstate:
            got = ask(self.ours, "SELECT * FROM failing")
            must(self.ours, "DROP MATERIALIZED VIEW failing")
        assert got.sqlstate == want.sqlstate, f"as a view: want {want}, got {got}"
