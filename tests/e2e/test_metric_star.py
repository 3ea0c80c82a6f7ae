"""Metric queries on a TPC-H star equal plain SQL on DuckDB, whichever materialization answers."""

import re

import pytest

from metric_star import CHANGES, Star, create, running, scans

SALES = """
version: 1.1
source: lineitem
filter: l_discount < 0.10
joins:
  - name: part
    source: part
    on: source.l_partkey = part.p_partkey
  - name: orders
    source: orders
    on: source.l_orderkey = orders.o_orderkey
    joins:
      - name: customer
        source: customer
        on: o_custkey = c_custkey
        joins:
          - name: nation
            source: nation
            on: c_nationkey = n_nationkey
            joins:
              - name: region
                source: region
                on: n_regionkey = r_regionkey
fields:
  - {name: day, expr: l_shipdate}
  - {name: month, expr: "CAST(date_trunc('month', day) AS DATE)"}
  - {name: flag, expr: l_returnflag}
  - {name: quantity, expr: l_quantity}
  - {name: brand, expr: part.p_brand}
  - {name: segment, expr: orders.customer.c_mktsegment}
  - {name: country, expr: orders.customer.nation.n_name}
  - {name: continent, expr: orders.customer.nation.region.r_name}
measures:
  - {name: lines, expr: COUNT(*)}
  - {name: revenue, expr: SUM(l_extendedprice * (1 - l_discount))}
  - {name: returned, expr: SUM(l_extendedprice) FILTER (WHERE flag = 'R')}
  - {name: dearest, expr: MAX(l_extendedprice)}
  - {name: mean_quantity, expr: AVG(quantity)}
  - {name: per_line, expr: MEASURE(revenue) / MEASURE(lines)}
  - {name: buyers, expr: COUNT(DISTINCT orders.o_custkey)}
  - {name: middle, expr: MEDIAN(l_quantity)}
  - {name: volume, expr: SUM(l_quantity * part.p_size)}
"""
AGGREGATED = """
materialization:
  mode: fresh
  materialized_views:
    - name: places
      type: aggregated
      dimensions: [continent, country, flag]
      measures: [lines, revenue, returned, dearest, mean_quantity, per_line, buyers]
    - {name: flags, type: aggregated, dimensions: [flag], measures: [lines, revenue, middle]}
    - {name: days, type: aggregated, dimensions: [day], measures: [volume]}
"""
UNAGGREGATED = "    - {name: wide, type: unaggregated}\n"

PLAIN_SALES = """
CREATE VIEW sales AS
SELECT *, l_shipdate AS day, CAST(date_trunc('month', l_shipdate) AS DATE) AS month, l_returnflag AS flag,
       l_quantity AS quantity, p_brand AS brand, c_mktsegment AS segment, n_name AS country, r_name AS continent
FROM lineitem LEFT JOIN part ON l_partkey = p_partkey LEFT JOIN orders ON l_orderkey = o_orderkey
LEFT JOIN customer ON o_custkey = c_custkey LEFT JOIN nation ON c_nationkey = n_nationkey
LEFT JOIN region ON n_regionkey = r_regionkey
WHERE l_discount < 0.10
"""
PLAIN_MEASURES = {
    "lines": "COUNT(*)",
    "revenue": "SUM(l_extendedprice - l_extendedprice * l_discount)",
    "returned": "SUM(CASE WHEN l_returnflag = 'R' THEN l_extendedprice END)",
    "dearest": "MAX(l_extendedprice)",
    "mean_quantity": "AVG(l_quantity)",
    "per_line": "AVG(l_extendedprice - l_extendedprice * l_discount)",
    "buyers": "COUNT(DISTINCT o_custkey)",
    "middle": "MEDIAN(l_quantity)",
    "volume": "SUM(l_quantity * p_size)",
}

# A query, and the aggregated materialization that answers it.
QUERIES = {
    "exact": ("SELECT flag, country, continent, MEASURE(buyers), MEASURE(per_line) FROM sales GROUP BY ALL", "places"),
    "exact before rollup": ("SELECT flag, MEASURE(revenue), MEASURE(lines) FROM sales GROUP BY flag", "flags"),
    "exact and filtered": ("SELECT flag, MEASURE(middle) FROM sales WHERE flag <> 'N' GROUP BY 1", "flags"),
    "rollup": ("SELECT continent, MEASURE(returned), MEASURE(dearest) FROM sales GROUP BY ALL", "places"),
    "rollup of ratios": ("SELECT country, MEASURE(mean_quantity), MEASURE(per_line) FROM sales GROUP BY 1", "places"),
    "rollup to one row": ("SELECT MEASURE(lines), MEASURE(dearest) FROM sales WHERE continent = 'AFRICA'", "places"),
    "rollup of no rows": ("SELECT MEASURE(lines), MEASURE(revenue) FROM sales WHERE country = 'MU'", "places"),
    "coarser field": ("SELECT month, MEASURE(volume) FROM sales GROUP BY month", "days"),
    "coarser expression": ("SELECT EXTRACT(YEAR FROM day), MEASURE(volume) FROM sales GROUP BY 1", "days"),
    "top countries": (
        (
            "SELECT country, MEASURE(revenue) / 2 AS half FROM sales GROUP BY country "
            "HAVING MEASURE(lines) > 20 ORDER BY MEASURE(revenue) DESC LIMIT 3"
        ),
        "places",
    ),
    "joined through a CTE": (
        (
            "WITH m AS (SELECT country, MEASURE(revenue) AS r FROM sales GROUP BY ALL) "
            "SELECT country, r, k FROM m JOIN (VALUES ('PERU', 1), ('EGYPT', 2)) AS t (c, k) ON c = country"
        ),
        "places",
    ),
    "distinct does not roll up": ("SELECT continent, MEASURE(buyers) FROM sales GROUP BY ALL", None),
    "median does not roll up": ("SELECT MEASURE(middle) FROM sales", None),
    "field not stored": ("SELECT brand, segment, MEASURE(revenue), MEASURE(volume) FROM sales GROUP BY ALL", None),
    "filter not stored": ("SELECT flag, MEASURE(revenue) FROM sales WHERE quantity > 25 GROUP BY ALL", None),
    "field aggregated": ("SELECT flag, SUM(quantity), MEASURE(lines) FROM sales GROUP BY flag", None),
    "fields alone": ("SELECT day, brand, quantity FROM sales WHERE segment = 'BUILDING'", None),
    "grouping sets": ("SELECT brand, flag, MEASURE(buyers) FROM sales GROUP BY ROLLUP (brand, flag)", None),
    "ranked": ("SELECT brand, RANK() OVER (ORDER BY MEASURE(revenue)) FROM sales GROUP BY brand", None),
}
KEPT = "SELECT segment, MEASURE(dearest), MEASURE(buyers) FROM sales GROUP BY ALL"

ACCOUNTS = """
source: customer
joins:
  - {name: nation, source: nation, on: c_nationkey = n_nationkey}
  - name: orders
    source: orders
    on: source.c_custkey = orders.o_custkey
    cardinality: one_to_many
    joins:
      - {name: items, source: lineitem, on: l_orderkey = o_orderkey, cardinality: one_to_many}
  - {name: peers, source: customer, on: source.c_nationkey = peers.c_nationkey, cardinality: one_to_many}
fields:
  - {name: segment, expr: source.c_mktsegment}
  - {name: country, expr: nation.n_name}
measures:
  - {name: customers, expr: COUNT(1)}
  - {name: balance, expr: SUM(source.c_acctbal)}
  - {name: placed, expr: COUNT(orders.o_orderkey)}
  - {name: spent, expr: SUM(orders.o_totalprice) FILTER (WHERE orders.o_orderstatus <> 'P')}
  - {name: units, expr: SUM(orders.items.l_quantity)}
  - {name: compatriots, expr: COUNT(peers.c_custkey)}
  - {name: orders_each, expr: MEASURE(placed) / COUNT(1)}
"""
ACCOUNTS_STORED = """
materialization:
  mode: fresh
  materialized_views:
    - name: segments
      type: aggregated
      dimensions: [segment]
      measures: [customers, balance, placed, spent, units, compatriots, orders_each]
"""
ACCOUNT_MEASURES = ", ".join(
    f"MEASURE({name})" for name in ("customers", "balance", "placed", "spent", "units", "compatriots", "orders_each")
)
PLAIN_ACCOUNTS = """
CREATE VIEW accounts AS
SELECT c_mktsegment AS segment, n_name AS country, c_acctbal,
       (SELECT COUNT(*) FROM orders WHERE o_custkey = c.c_custkey) AS placed,
       (SELECT SUM(o_totalprice) FROM orders WHERE o_custkey = c.c_custkey AND o_orderstatus <> 'P') AS spent,
       (SELECT SUM(l_quantity) FROM orders JOIN lineitem ON l_orderkey = o_orderkey
        WHERE o_custkey = c.c_custkey) AS units,
       (SELECT COUNT(*) FROM customer p WHERE p.c_nationkey = c.c_nationkey) AS compatriots
FROM customer c LEFT JOIN nation ON c_nationkey = n_nationkey
"""
PLAIN_ACCOUNT_MEASURES = (
    "COUNT(*), SUM(c_acctbal), SUM(placed), SUM(spent), SUM(units), SUM(compatriots), SUM(placed) / COUNT(*)"
)


def plain(query):
    return re.sub(r"MEASURE\((\w+)\)", lambda found: PLAIN_MEASURES[found[1]], query)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Two servers, since a query may read any view's materialization. Only the second has an unaggregated one."""
    with running(tmp_path_factory.mktemp("star")) as first, running(tmp_path_factory.mktemp("star")) as second:
        summed, wide = Star(first), Star(second)
        for star in (summed, wide):
            star.peer.execute(f"{PLAIN_SALES}; {PLAIN_ACCOUNTS}")
        first.sql(create("sales", SALES + AGGREGATED) + create("accounts", ACCOUNTS + ACCOUNTS_STORED))
        second.sql(create("sales", SALES + AGGREGATED + UNAGGREGATED) + f"CREATE MATERIALIZED VIEW kept AS {KEPT}")
        yield summed, wide


@pytest.fixture(scope="module", params=["loaded", "changed"])
def stars(request, loaded):
    if request.param == "changed":
        for star in loaded:
            for change in CHANGES.values():
                star.write(change)
    return loaded


@pytest.mark.parametrize("case", QUERIES)
def test_a_query_equals_plain_sql(stars, case):
    (summed, wide), (query, materialization) = stars, QUERIES[case]
    summed.agree(f"SET rewrite = off; {query}", plain(query))
    wide.agree(query, plain(query))
    if materialization:
        summed.agree(query, plain(query))


def test_a_materialized_view_over_a_metric_view_follows_it(stars):
    stars[1].agree("SELECT * FROM kept", plain(KEPT))


@pytest.mark.parametrize(
    ("fields", "rest"),
    [("segment,", "GROUP BY ALL"), ("country,", "WHERE segment <> 'BUILDING' GROUP BY ALL"), ("", "")],
)
def test_one_to_many_joins_multiply_nothing(stars, fields, rest):
    query = f"SELECT {fields} {ACCOUNT_MEASURES} FROM accounts {rest}"
    expected = f"SELECT {fields} {PLAIN_ACCOUNT_MEASURES} FROM accounts {rest}"
    stars[0].agree(f"SET rewrite = off; {query}", expected)
    stars[0].agree(query, expected)


@pytest.mark.parametrize("case", QUERIES)
def test_the_order_is_exact_then_rollup_then_unaggregated_then_source(loaded, case):
    (summed, wide), (query, materialization) = loaded, QUERIES[case]
    assert scans(wide.server, query) == {f"sales${materialization or 'wide'}"}
    read = scans(summed.server, query)
    if materialization:
        assert read == {f"sales${materialization}"}
    else:
        assert "lineitem" in read and not any("$" in name for name in read)


@pytest.mark.parametrize("measures", [ACCOUNT_MEASURES, "MEASURE(units), MEASURE(balance)"], ids=["all", "some"])
def test_a_one_to_many_view_uses_an_exact_materialization(loaded, measures):
    assert scans(loaded[0].server, f"SELECT segment, {measures} FROM accounts GROUP BY ALL") == {"accounts$segments"}


def test_with_rewrite_off_only_the_joins_that_a_query_needs_are_read(loaded):
    connection = loaded[0].server.connect()
    connection.execute("SET rewrite = off")
    for query, tables in {
        "SELECT flag, MEASURE(revenue) FROM sales GROUP BY ALL": {"lineitem"},
        "SELECT MEASURE(volume) FROM sales": {"lineitem", "part"},
        "SELECT MEASURE(lines) FROM sales WHERE country = 'PERU'": {"lineitem", "orders", "customer", "nation"},
        "SELECT MEASURE(balance) FROM accounts": {"customer"},
    }.items():
        plan = "\n".join(text for (text,) in connection.execute(f"EXPLAIN {query}"))
        assert set(re.findall(r"^scan: (.*)", plan, re.MULTILINE)) == tables, query


def test_a_materialization_changes_no_type(loaded):
    connection = loaded[0].server.connect()

    def columns(query):
        return [tuple(column) for column in connection.execute(query).description]

    query = "SELECT continent, MEASURE(lines), MEASURE(revenue), MEASURE(mean_quantity), MEASURE(per_line) FROM sales"
    rolled_up = columns(f"{query} GROUP BY ALL")
    connection.execute("SET rewrite = off")
    assert columns(f"{query} GROUP BY ALL") == rolled_up
