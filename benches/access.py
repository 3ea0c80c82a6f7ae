"""Times a tenant's query on a view beside admin's with the same filter, and prints a Markdown table.

The tenant names no filter: a row access policy adds it. The result cache is off, so each query
reads the view. It needs psycopg.
"""

import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psycopg
from psycopg.pq.abc import PGconn

from command import begin, check
from durability import print_row
from serve import Database, Row, ms, note, rows, start_viewmill

TENANT = "t7"
PASSWORD = "only for this run"
MAX_AMOUNT = 997
VIEWS = {"by_tenant": ["tenant"], "by_item": ["tenant", "item"]}
POLICIES = {"a constant": f"tenant = '{TENANT}'", "`current_user()`": "tenant = current_user()"}


@dataclass(frozen=True)
class Size:
    orders: int = 1_000_000
    tenants: int = 1000
    items: int = 100
    queries: int = 501


QUICK = Size(orders=2000, tenants=20, items=10, queries=11)


def load(admin: Database, size: Size) -> None:
    admin.sql("CREATE TABLE orders (id BIGINT PRIMARY KEY, tenant TEXT, item BIGINT, amount BIGINT)")
    admin.sql(f"""
        INSERT INTO orders
        SELECT value, 't' || CAST(value % {size.tenants} AS TEXT), DIV(value, {size.tenants}) % {size.items},
               value % {MAX_AMOUNT}
        FROM generate_series(0, {size.orders - 1})""")
    admin.sql(f"CREATE USER {TENANT} PASSWORD '{PASSWORD}'")
    for view, keys in VIEWS.items():
        listed = ", ".join(keys)
        admin.sql(f"CREATE MATERIALIZED VIEW {view} AS SELECT {listed}, SUM(amount) FROM orders GROUP BY {listed}")
        admin.sql(f"GRANT SELECT ON {view} TO {TENANT}")


def expected(keys: list[str], size: Size) -> Counter[Row]:
    sums: Counter[Row] = Counter()
    for order in range(int(TENANT[1:]), size.orders, size.tenants):
        sums[(TENANT.encode(), b"%d" % (order // size.tenants % size.items))[: len(keys)]] += order % MAX_AMOUNT
    return Counter((*group, b"%d" % total) for group, total in sums.items())


def medians(asked: list[tuple[PGconn, str]], is_prepared: bool, answer: Counter[Row], size: Size) -> list[float]:
    """The sessions take turns, so that both meet the same load on the machine."""
    times: list[list[float]] = [[] for _ in asked]
    for session, query in asked:
        rows(session.exec_(b"DEALLOCATE ALL"))
        rows(session.exec_(b"SET cache = off"))
        rows(session.prepare(b"timed", query.encode()))
    for _ in range(size.queries):
        for (session, query), taken in zip(asked, times, strict=True):
            started = time.perf_counter()
            result = session.exec_prepared(b"timed", []) if is_prepared else session.exec_(query.encode())
            taken.append(time.perf_counter() - started)
            check(Counter(rows(result)) == answer, f"{query} gave other rows than the tenant's")
    return [median(taken) for taken in times]


def measure(admin: Database, tenant: PGconn, size: Size) -> None:
    for policy, condition in POLICIES.items():
        admin.sql(f"CREATE OR REPLACE ROW ACCESS POLICY own ON orders GRANT TO ({TENANT}) FILTER USING ({condition})")
        for view, keys in VIEWS.items():
            query = f"SELECT * FROM {view}"
            asked = [(tenant, query), (admin.libpq, f"{query} WHERE tenant = '{TENANT}'")]
            for form in ("simple", "prepared"):
                ours, theirs = medians(asked, form == "prepared", expected(keys, size), size)
                print_row(
                    f"A {form} query on a view by {' and '.join(keys)}, under a policy with {policy}",
                    ms(ours),
                    ms(theirs),
                    f"{ours / theirs:.2f}x",
                    "At most 1.5x",
                    ours <= 1.5 * theirs,
                )


def main() -> None:
    arguments = begin(__doc__)
    size = QUICK if arguments.quick else Size()
    print("| Measure | The tenant | `admin` | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder,
        start_viewmill(arguments.binary, Path(folder), arguments.workers) as (admin, _),
    ):
        note(f"loading {size.orders:,} orders of {size.tenants:,} tenants")
        load(admin, size)
        with psycopg.connect(admin.address, user=TENANT, password=PASSWORD, autocommit=True) as tenant:
            measure(admin, tenant.pgconn, size)
    note("the tenant and admin got the same rows, which are those of a model")


if __name__ == "__main__":
    main()
