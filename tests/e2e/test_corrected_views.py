"""The committed folder whose views were computed under version 1 of the semantics is upgraded, once.

It must never be made again. The expected rows are those that PostgreSQL 15 gives for its scripts.
"""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from contents import failing, shows, summed
from product import eventually
from refusal import refused

FIXTURE = Path(__file__).parent.parent / "fixtures" / "corrected-views"
METRICS = "(SELECT r, MEASURE(n) FROM measured GROUP BY ALL) AS m"
REFUSED = {"ones", "labels", "coded$whole"}
DAY = datetime(2025, 1, 1)

UPGRADED = {
    "halves": [(2, 1), (4, 2), (8, 1)],
    "total": [(18,)],
    "by_tank": [(1, 6), (2, 12)],
    "cleaned": [(1, [1]), (2, []), (3, [None, 2])],
    "latest": [(2,)],
    "weighed": [(4,)],
    "unnamed": [(4, 3)],
    "lasts": [(1, None), (2, None), (3, None)],
    "spelt": [("17", 1), ("5", 1), ("7", 1), ("9", 1)],
    "dues": [(1, datetime(2025, 3, 3)), (2, datetime(2025, 3, 27))],
    '"measured$by_r"': [(2, 1), (4, 2), (8, 1)],
    METRICS: [(2, 1), (4, 2), (8, 1)],
}
RETRACTIONS = """
    DELETE FROM levels WHERE id IN (1, 4);
    DELETE FROM carts WHERE id IN (1, 3);
    DELETE FROM parcels WHERE id IN (2, 3);
    DELETE FROM invoices WHERE id = 2;
    DELETE FROM checks WHERE id > 1;
"""
RETRACTED = {
    "halves": [(4, 1), (8, 1)],
    "total": [(12,)],
    "by_tank": [(1, 4), (2, 8)],
    "cleaned": [(2, [])],
    "latest": [(1,)],
    "lasts": [(2, None)],
    "spelt": [("17", 1), ("7", 1)],
    "dues": [(1, datetime(2025, 3, 3))],
    METRICS: [(4, 1), (8, 1)],
    "sizes": [(1, 5)],
    "matches": [(1,)],
}


@pytest.fixture(params=["1", "3"], ids=["fewer workers", "more workers"])
def start(request, serve, tmp_path):
    """Starts a server on a copy of the folder, after killing the last. The lake's files are not there."""
    for name in ("data", "out"):
        shutil.copytree(FIXTURE / name, tmp_path / name)
    variables = {f"FIXTURE_{name.upper()}": str(tmp_path / "out" / name) for name in ("halves", "total", "ones")}
    started = []

    def start():
        if started:
            started[-1].kill()
        started.append(serve(None, "--data-dir", "data", "--workers", request.param, env=variables))
        return started[-1]

    return start


def test_corrected_views_are_built_again_once(start, tmp_path):
    def holds(server, expected):
        shows(server, expected)
        eventually(lambda: summed(tmp_path / "out" / "halves"), expected["halves"])
        eventually(lambda: summed(tmp_path / "out" / "total"), expected["total"])

    server = start()
    holds(server, UPGRADED)
    assert "built again for this version" in server.stderr
    assert failing(server) == REFUSED | {"sizes", "matches", "passed_sizes"}
    assert [row[:2] for row in server.sql("DESCRIBE unnamed")] == [("count", "BIGINT"), ("max", "BIGINT")]
    # It shows its last refresh, as the old build computed that.
    shows(server, {"on_demand": [(8,)]})
    server.sql("REFRESH MATERIALIZED VIEW on_demand WITH SYNC MODE")
    shows(server, {"on_demand": [(18,)]})

    server = start()
    holds(server, UPGRADED)
    assert "built again" not in server.stderr
    server.sql(RETRACTIONS)
    holds(server, RETRACTED)
    server.sql("CHECKPOINT")

    server = start()
    holds(server, RETRACTED)
    assert failing(server) == REFUSED | {"passed_sizes"}


def test_views_over_rows_that_are_gone_go_on(start):
    server = start()
    server.sql("INSERT INTO clicks VALUES ('2025-01-01 13:00:00', 'home', 6.5), ('2025-01-01 14:00:00', 'help', 1)")
    bad = [{"n": -2147483648, "word": "ab", "pattern": "b"}, {"n": 7, "word": "ab", "pattern": "("}]
    for row in bad:
        assert "passed_sizes" in failing(server)
        reply = server.http("POST", "/v1/tables/passed", json.dumps(row | {"_diff": -1}))
        assert reply.status == 200, reply.text
    # Halves still round up, or later rows would not be counted as the earlier ones were.
    expected = {
        "daily": [(DAY, "HELP", 1), (DAY, "HOME", 15)],
        "slowest": [("cart", 1), ("help", 1), ("home", 6.5)],
        "numbered_pages": [("321", 5)],
        "passed_sizes": [(5, 1)],
    }
    shows(server, expected)
    assert '"daily" goes on as an earlier version planned it' in server.stderr
    for _ in range(2):
        server = start()
        shows(server, expected)
        server.sql("CHECKPOINT")


def test_refused_definitions_fail_until_they_are_replaced(start, tmp_path):
    server = start()
    server.sql("INSERT INTO codes VALUES (4, '1', true)")
    server = start()
    for query in ("* FROM ones", "* FROM labelled", "* FROM labels", "MEASURE(n) FROM coded"):
        with refused("42", "stored definition", "CREATE OR REPLACE"):
            server.sql(f"SELECT {query}")
    with refused("42"):
        server.sql("INSERT INTO codes (id, code) VALUES (5, '1')")
    assert server.connect(user="ana", password="not a secret").execute("SELECT * FROM codes").fetchall() == []
    assert 'policy "only_ones"' in server.stderr
    eventually(lambda: summed(tmp_path / "out" / "ones"), [(1,), (3,)])

    server.sql("CREATE OR REPLACE MATERIALIZED VIEW ones AS SELECT id FROM codes WHERE code = '1'")
    server.sql("CREATE OR REPLACE VIEW labelled AS SELECT id, reverse('124') AS label FROM codes")
    server.sql("DROP VIEW coded")
    for _ in range(2):
        shows(server, {"ones": [(1,), (3,), (4,)], "labels": [("421", 4)]})
        eventually(lambda: summed(tmp_path / "out" / "ones"), [(1,), (3,), (4,)])
        assert not failing(server) & REFUSED
        server = start()
