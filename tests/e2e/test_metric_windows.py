"""Window measures equal correlated subqueries on DuckDB."""

import pytest

from metric_star import CHANGES, Star, create, running, scans

SUM, BUYERS = "SUM(o_totalprice)", "COUNT(DISTINCT o_custkey)"

# A measure's aggregate, its window, and its frame in SQL over the first and last values in the group `g`.
WINDOWS = {
    "closing": (SUM, "{order: day, range: current, semiadditive: last}", "day = g.last"),
    "opening": (SUM, "{order: day, range: current, semiadditive: first}", "day = g.first"),
    "running": (SUM, "{order: day, range: cumulative, semiadditive: last}", "day <= g.last"),
    "before": (BUYERS, "{order: day, range: trailing 9 day, semiadditive: last}", "g.last - day BETWEEN 1 AND 9"),
    "until": (
        BUYERS,
        "{order: day, range: trailing 30 days inclusive, semiadditive: last}",
        "g.last - day BETWEEN 0 AND 30",
    ),
    "after": (
        "AVG(o_totalprice)",
        "{order: day, range: leading 1 month exclusive, semiadditive: first}",
        "day > g.first AND day <= g.first + INTERVAL 1 MONTH",
    ),
    "onwards": (
        "COUNT(*)",
        "{order: day, range: leading 1 year inclusive, semiadditive: last}",
        "day BETWEEN g.last AND g.last + INTERVAL 1 YEAR",
    ),
    "ever": (SUM, "{order: day, range: all, semiadditive: last, offset: -1 month}", "true"),
    "year_ago": (
        SUM,
        "{order: month, range: current, semiadditive: last, offset: -12 month}",
        "month = date_trunc('month', g.last) - INTERVAL 12 MONTH",
    ),
    "shifted": (
        "MAX(o_totalprice)",
        "{order: day, range: trailing 12 days, semiadditive: last, offset: 6 days}",
        "day >= g.last - 6 AND day < g.last + 6",
    ),
    "year_to_date": (
        SUM,
        "{order: day, range: cumulative, semiadditive: last}, {order: year, range: current, semiadditive: last}",
        "day <= g.last AND year(day) = year(g.last)",
    ),
}
TRENDS = """
source: orders
joins:
  - {name: customer, source: customer, on: o_custkey = c_custkey}
fields:
  - {name: day, expr: o_orderdate}
  - {name: month, expr: "CAST(date_trunc('month', o_orderdate) AS DATE)"}
  - {name: year, expr: EXTRACT(YEAR FROM o_orderdate)}
  - {name: status, expr: o_orderstatus}
  - {name: segment, expr: customer.c_mktsegment}
measures:
  - {name: total, expr: SUM(o_totalprice)}
"""
TRENDS += "".join(f"  - {{name: {name}, expr: {sql}, window: [{w}]}}\n" for name, (sql, w, _) in WINDOWS.items())
TRENDS += "  - {name: share, expr: MEASURE(total) / MEASURE(ever)}\n"
STORED = """
materialization:
  materialized_views:
    - {name: monthly, type: aggregated, dimensions: [month, status], measures: [total, running, before, year_ago]}
    - {name: wide, type: unaggregated}
"""
PLAIN = """
CREATE VIEW trends AS
SELECT *, o_orderdate AS day, CAST(date_trunc('month', o_orderdate) AS DATE) AS month, year(o_orderdate) AS year,
       o_orderstatus AS status, c_mktsegment AS segment
FROM orders LEFT JOIN customer ON o_custkey = c_custkey
"""


def queries(view, measures, keys, anchors="true", rows="true"):
    """A metric query and its plain form. `anchors` is a filter on time, and `rows` one on the other fields."""
    fields = "".join(f"{key}, " for key in keys)
    where = "" if anchors == rows == "true" else f"WHERE {anchors} AND {rows}"
    rest = f"{where} {'GROUP BY ALL' if keys else ''}"
    same = "".join(f" AND {key} IS NOT DISTINCT FROM g.{key}" for key in keys if key in ("status", "segment"))
    frames = [
        f"(SELECT CASE WHEN COUNT(*) > 0 THEN {sql} END FROM trends WHERE {frame} AND {rows}{same})"
        for sql, _, frame in map(WINDOWS.get, measures)
    ]
    groups = f"SELECT {fields} {SUM} AS total, MIN(day) AS first, MAX(day) AS last FROM trends {rest}"
    return (
        f"SELECT {fields} MEASURE(total), {', '.join(f'MEASURE({name})' for name in measures)} FROM {view} {rest}",
        f"SELECT {fields} total, {', '.join(frames)} FROM ({groups}) g",
    )


@pytest.fixture(scope="module")
def star(tmp_path_factory):
    with running(tmp_path_factory.mktemp("windows")) as server:
        star = Star(server)
        star.peer.execute(PLAIN)
        server.sql(create("trends", TRENDS))
        yield star


@pytest.mark.parametrize("measure", WINDOWS)
def test_each_range(star, measure):
    star.agree(*queries("trends", [measure], ["day"]))
    star.agree(*queries("trends", [measure], ["month", "segment"]))
    star.agree(*queries("trends", [measure], ["status"]))


def test_all_windows_at_once_with_no_groups(star):
    star.agree(*queries("trends", WINDOWS, []))


@pytest.mark.parametrize("anchors", ["day BETWEEN '1996-12-10' AND '1997-01-20'", "year = 1997"])
def test_a_filter_on_time_picks_anchors_and_other_filters_cut_frames(star, anchors):
    measures = ["running", "until", "year_ago", "year_to_date"]
    star.agree(*queries("trends", measures, ["month"], anchors, "status <> 'P'"))
    star.agree(*queries("trends", measures, [], anchors))


def test_no_anchor_gives_null(star):
    assert star.server.sql("SELECT MEASURE(running), MEASURE(until) FROM trends WHERE year = 2020") == [(None, None)]


def test_a_measure_builds_on_a_window_measure(star):
    star.agree(
        "SELECT year, MEASURE(share) FROM trends GROUP BY ALL",
        f"SELECT year, {SUM} / (SELECT {SUM} FROM orders) FROM trends GROUP BY year",
    )


def test_materialized_windows_follow_changes(server):
    star = Star(server)
    star.peer.execute(PLAIN)
    server.sql(create("stored", TRENDS + STORED))
    measures = ["running", "before", "year_ago"]
    exact, coarser = queries("stored", measures, ["month", "status"]), queries("stored", measures, ["month"])
    star.agree(*exact)
    for change in CHANGES.values():
        star.write(change)
        star.agree(*exact)
    star.agree(*coarser)
    star.agree(*queries("stored", measures, ["month", "status"], "month >= '1996-12-01'", "status = 'O'"))
    star.agree(*queries("stored", measures, ["month", "status"], "day < '1996-12-15'"))
    assert scans(server, exact[0]) == {"stored$monthly"}
    for query in (
        "SELECT month, status, MEASURE(running) FROM stored GROUP BY ALL",
        "SELECT month, status, MEASURE(total) FROM stored WHERE status = 'O' GROUP BY ALL",
    ):
        assert scans(server, query) == {"stored$monthly"}, query
    assert scans(server, coarser[0]) == {"stored$wide"}
