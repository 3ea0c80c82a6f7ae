"""Ways of writing a query on a window measure. A materialization must change none of their answers."""

from datetime import timedelta

import psycopg
import pytest

from metric_star import create, running, scans

TABLES = """
CREATE TABLE s (id INT PRIMARY KEY, city TEXT, amt INT, d DATE, f DOUBLE);
INSERT INTO s VALUES (1, 'Oslo', 10, '2025-01-05', CAST('-0.0' AS DOUBLE)), (2, 'Oslo', 20, '2025-01-20', 1),
                     (3, 'Rome', 40, '2025-01-03', 2);
CREATE TABLE promo (city TEXT, day DATE);
"""
YAML = """
source: s
fields: [{name: day, expr: d}, {name: city, expr: city}]
measures:
  - {name: rev, expr: SUM(amt)}
  - {name: least, expr: MIN(f)}
  - {name: wait, expr: "MAX(amt * INTERVAL '1 hour')"}
  - {name: share, expr: 70 * SUM(amt) / SUM(SUM(amt)) OVER ()}
  - {name: cum, expr: SUM(amt), window: [{order: day, range: cumulative, semiadditive: last}]}
"""
STORED = """materialization:
  materialized_views:
    - {name: a, type: aggregated, dimensions: [city], measures: [rev, least, wait, cum]}
    - {name: b, type: aggregated, dimensions: [city], measures: [share, cum]}"""
ANSWERS = [
    ("SELECT city, MEASURE(rev) * 2 AS rev FROM v GROUP BY city HAVING rev > 70", [("Rome", 80)]),
    ("SELECT city, MEASURE(cum) FROM v GROUP BY city HAVING MEASURE(rev) > 35", [("Rome", 40)]),
    ("SELECT city, -MEASURE(rev) AS rev FROM v GROUP BY city ORDER BY rev + 0 LIMIT 1", [("Rome", -40)]),
    ("SELECT city, MEASURE(share) FROM v WHERE city = 'Oslo' GROUP BY ALL", [("Oslo", 70)]),
    ("SELECT city, CAST(MEASURE(least) AS TEXT) FROM v GROUP BY 1 ORDER BY 1", [("Oslo", "-0"), ("Rome", "2")]),
    ("SELECT MEASURE(wait) FROM v WHERE city = 'Rome' GROUP BY city", [(timedelta(hours=40),)]),
    ("SELECT city, MEASURE(cum) FROM v GROUP BY (1) ORDER BY 1", [("Oslo", 30), ("Rome", 40)]),
    ("SELECT MEASURE(cum) FROM v GROUP BY ()", [(70,)]),
    ("WITH v AS (SELECT MEASURE(rev) AS r FROM v) SELECT r FROM v", [(70,)]),
    ("SELECT (WITH v AS (SELECT 1 AS n) SELECT n FROM v), (SELECT MEASURE(rev) FROM v)", [(1, 70)]),
]


@pytest.fixture(scope="module", params=["", STORED], ids=["plain", "materialized"])
def cities(request, tmp_path_factory):
    with running(tmp_path_factory.mktemp("edges"), TABLES + create("v", YAML + request.param)) as server:
        query = "SELECT MEASURE(cum) FROM v WHERE city = 'Rome' GROUP BY city"
        assert scans(server, query) == {"v$a" if request.param else "s"}
        yield server


@pytest.mark.parametrize(("query", "rows"), ANSWERS)
def test_answers(cities, query, rows):
    assert cities.sql(query) == rows


@pytest.mark.parametrize(
    "rest",
    [
        "WHERE city IN (SELECT city FROM promo WHERE day < '2025-02-01')",
        "WHERE NOT (city = 'Rome' OR day < '2025-01-01')",
        "GROUP BY city || day",
    ],
)
def test_a_frame_is_not_cut_by_halves(cities, rest):
    with pytest.raises(psycopg.Error, match="names both day and city"):
        cities.sql(f"SELECT MEASURE(cum) FROM v {rest}")


@pytest.mark.parametrize("text", ["007", "+47", "1e3", "TRUE", "user"])
def test_a_text_default_stays_text(cities, text):
    yaml = f"""
        source: s
        parameters: [{{name: p, data_type: string, default: "{text}"}}]
        fields: [{{name: given, expr: p}}]"""
    cities.sql(create("given", yaml, "CREATE OR REPLACE"))
    assert cities.sql("SELECT given FROM given GROUP BY ALL") == [(text,)]


def test_rows_under_a_shared_parent_are_refused(cities):
    yaml = """
        source: s
        joins:
          - {name: p, source: promo, using: [city], joins: [{name: t, source: s, using: [city], cardinality: one_to_many}]}
        measures: [{name: n, expr: SUM(p.t.amt)}]"""
    with pytest.raises(psycopg.Error, match="once for each fact"):
        cities.sql(create("shared", yaml))
