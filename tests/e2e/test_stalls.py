"""One client's long work holds up no other client. `test_builds.py` shows the same of a build."""

import pytest

from builds import slow, works_for
from metrics import metrics
from pending import Pending
from shop import ENDLESS, SHOP

ROWS = 50_000
BALLAST = f"CREATE TABLE ballast AS SELECT i AS id, 0 AS n FROM generate_series(1, {ROWS}) AS g(i);"
# For all those rows, a debug build would take over a minute of processor time.
COSTLY = " + ".join(slow(1, 50, f"id + {step}") for step in range(10))


def assert_answers(server):
    """Each of these logs in anew."""
    assert server.sql("SELECT 1") == [(1,)]
    assert server.sql("SELECT COUNT(*), SUM(n) FROM ballast") == [(ROWS, 0)]
    assert server.http("POST", "/v1/sql", "SELECT item FROM orders WHERE id = 2").json()["rows"] == [["mug"]]
    assert metrics(server)["epoch"] > 0
    assert server.http("GET", "/healthz").status == 200


@pytest.mark.parametrize(
    "write",
    [
        f"UPDATE ballast SET n = {COSTLY}",
        f"DELETE FROM ballast WHERE {COSTLY} > 0",
        f"INSERT INTO ballast SELECT 0, ({ENDLESS})",
    ],
    ids=["update", "delete", "insert"],
)
def test_a_slow_write_holds_up_no_reader_and_no_other_table(serve, write):
    server = serve(SHOP + BALLAST, "--workers", "1")
    writing = Pending(server.connect(), write)
    works_for(server, 0.5)
    assert_answers(server)
    server.sql("INSERT INTO orders (id, shop) VALUES (4, 'north')")
    assert server.sql("SELECT orders FROM shops WHERE shop = 'north'") == [(3,)]
    assert writing.is_running()


def test_a_long_epoch_holds_up_no_reader_and_no_sigterm(serve):
    view = f"CREATE MATERIALIZED VIEW costly AS SELECT SUM({COSTLY}) FROM ballast WHERE n > 0"
    server = serve(SHOP + BALLAST + view, "--workers", "1")
    writing = Pending(server.connect(), "UPDATE ballast SET n = 1")
    # That is several times what it takes to find the rows, so the view has them by then.
    works_for(server, 1.5)
    assert_answers(server)
    assert writing.is_running()
    server.stop()
    assert writing.error(), "the server waited for the epoch's end"


def test_more_slow_queries_than_workers_starve_no_short_one(serve):
    server = serve(SHOP, "--workers", "2")
    queries = [Pending(server.connect(), ENDLESS) for _ in range(3)]
    works_for(server, 0.5)
    grouped = "SELECT item, COUNT(*) FROM orders WHERE shop = 'south' GROUP BY item"
    assert server.sql(f"SET statement_timeout = '60s'; {grouped}") == [("pan", 1)]
    assert all(query.is_running() for query in queries)
