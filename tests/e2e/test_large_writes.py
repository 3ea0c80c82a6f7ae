"""A large write goes through its views in slices, which nobody sees, and other tables go on meanwhile."""

import json

import psycopg
import pytest

from builds import slow, works_for
from pending import Pending
from product import eventually
from shop import SHOP

ROWS = 60_000
BALLAST = f"CREATE TABLE ballast AS SELECT i AS id, 0 AS n FROM generate_series(1, {ROWS}) AS g(i);"
TOTALS = "CREATE MATERIALIZED VIEW totals AS SELECT id % 3 AS k, SUM(n) AS n FROM ballast GROUP BY 1;"
# A debug build would take over a minute of processor time for all the rows.
ENDLESS = " + ".join(slow(1, 50, f"id + {step}") for step in range(10))
# It takes a few seconds.
SLOW = slow(1, 12)
GATE = "PARTITION BY k REFRESH ASYNC PROPERTIES ('auto_refresh_partitions_limit' = '9')"


def costly(expression):
    return f"CREATE MATERIALIZED VIEW costly AS SELECT SUM({expression}) AS n FROM ballast WHERE n > 0;"


def begin_update(server):
    """Returns once the views have begun to take the rows."""
    before = server.processor_seconds
    server.sql("BEGIN; UPDATE ballast SET n = 1; ROLLBACK")
    preparing = server.processor_seconds - before
    writing = Pending(server.connect(), "UPDATE ballast SET n = 1")
    works_for(server, 3 * preparing + 0.3)
    return writing


def changes(folder):
    records = [json.loads(line) for file in sorted(folder.glob("[0-9]*")) for line in file.read_text().splitlines()]
    epochs = sorted({record["_epoch"] for record in records})
    return [sorted((r["k"], r["n"], r["_diff"]) for r in records if r["_epoch"] == epoch) for epoch in epochs]


def test_other_tables_and_their_views_go_on(serve):
    recent = "CREATE MATERIALIZED VIEW recent AS SELECT COUNT(*) AS n FROM ballast"
    recent += " WHERE TIMESTAMPTZ '2999-01-01' + n * INTERVAL '1 day' > now();"
    server = serve(SHOP + BALLAST + TOTALS + costly(ENDLESS) + recent, "--workers", "1")
    assert server.sql("SELECT SUM(n) FROM totals") == [(0,)]
    writing = begin_update(server)
    limited = "SET statement_timeout = '20s'; "
    server.sql(limited + "INSERT INTO orders (id, shop) VALUES (4, 'north')")
    server.sql(limited + f"INSERT INTO orders (id, shop) SELECT i, 'west' FROM generate_series(10, {ROWS + 9}) g(i)")
    found = server.sql(limited + "SELECT orders FROM shops WHERE shop <> 'south' ORDER BY shop")
    assert found == [(3,), (ROWS,)]
    assert server.sql(limited + "SELECT SUM(n) FROM totals") == [(0,)]
    # One that could meet the table half changed waits, and can give up.
    with pytest.raises(psycopg.errors.QueryCanceled):
        server.sql("SET statement_timeout = '300ms'; DROP MATERIALIZED VIEW totals")
    assert writing.is_running()


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_one_that_has_not_ended_leaves_nothing(serve, tmp_path, ending):
    flags = ("--workers", "1", "--data-dir", str(tmp_path / "data"))
    server = serve(SHOP + BALLAST + TOTALS + costly(ENDLESS), *flags)
    writing = begin_update(server)
    server.sql("INSERT INTO orders (id, shop) VALUES (4, 'north')")
    assert writing.is_running()
    getattr(server, ending)()
    server = serve("", *flags)
    assert server.sql("SELECT SUM(n) FROM totals") == server.sql("SELECT SUM(n) FROM ballast") == [(0,)]
    assert server.sql("SELECT orders FROM shops WHERE shop = 'north'") == [(3,)]
    server.sql("DROP MATERIALIZED VIEW costly; UPDATE ballast SET n = 2")
    assert server.sql("SELECT SUM(n) FROM totals") == [(2 * ROWS,)]


@pytest.mark.parametrize("refresh", ["", GATE], ids=["fresh", "gated"])
def test_a_sink_gets_it_as_one_epoch_and_once(serve, tmp_path, refresh):
    flags = ("--workers", "2", "--data-dir", str(tmp_path / "data"))
    sink = f"CREATE SINK s FROM totals WITH (connector = 'file', path = '{tmp_path / 'out'}');"
    totals = TOTALS.replace(" AS SELECT", f" {refresh} AS SELECT")
    server = serve(SHOP + BALLAST + totals + costly(SLOW) + sink, *flags)
    writing = Pending(server.connect(), "UPDATE ballast SET n = 1")
    seen = set()
    while writing.is_running():
        server.sql("UPDATE orders SET amount = amount + 1")
        seen.add(server.sql("SELECT SUM(n) FROM totals")[0][0])
    writing.succeeds()
    assert seen <= {0, ROWS}
    epochs = [[(k, 0, 1) for k in range(3)], [row for k in range(3) for row in [(k, 0, -1), (k, ROWS // 3, 1)]]]
    eventually(lambda: changes(tmp_path / "out"), epochs)
    server.kill()
    server = serve("", *flags)
    assert server.sql("SELECT n FROM costly") == server.sql("SELECT SUM(n) FROM totals") == [(ROWS,)]
    server.stop()
    assert changes(tmp_path / "out") == epochs
