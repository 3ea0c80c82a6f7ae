"""Which view answers a query, if any, with DuckDB's rows as the expected ones before and after changes."""

import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import duckdb
import pytest

from refusal import refused
from rewriting import Pair, analyze, explain


def values(rows):
    def literal(value):
        return "NULL" if value is None else f"'{value}'" if isinstance(value, str | date) else str(value)

    return ", ".join(f"({', '.join(map(literal, row))})" for row in rows)


def orders(ids):
    draw = random.Random(ids[0])
    for key in ids:
        at = datetime.fromisoformat("2023-12-20") + timedelta(
            minutes=draw.randrange(80 * 1440) // 4000 * 4000 + key % 90
        )
        shop, item = draw.choice(["north", "south", "west", None]), draw.choice([1, 2, 3, 4, 5, None])
        amount = None if key % 11 == 0 else Decimal(draw.randrange(5000)) / 100
        yield key, shop, item, at, draw.randrange(1, 8), amount, draw.random() < 0.9


SHOP = f"""
CREATE TABLE orders (id INT PRIMARY KEY, shop TEXT, item INT, ts TIMESTAMP, qty INT, amount DECIMAL(9,2), paid BOOL);
CREATE TABLE items (item INT PRIMARY KEY, brand TEXT);
CREATE TABLE tags (item INT, tag TEXT);
INSERT INTO orders VALUES {values(orders(range(300)))};
INSERT INTO items VALUES (1, 'oak'), (2, 'oak'), (3, 'elm'), (4, NULL);
INSERT INTO tags VALUES (1, 'new'), (1, 'new'), (1, 'sale'), (2, 'sale')"""
CHANGES = f"""
INSERT INTO orders VALUES {values(orders(range(300, 320)))};
UPDATE orders SET shop = 'east', amount = amount + 1 WHERE id % 7 = 0;
DELETE FROM orders WHERE id % 5 = 0 OR shop = 'west';
UPDATE items SET brand = 'ash' WHERE item = 2"""


def comparable(value):
    """The engines give some numbers different types, and some means different scales."""
    if isinstance(value, list):
        return [comparable(each) for each in value]
    return round(float(value), 6) if isinstance(value, int | float | Decimal) else value


class Engines:
    def __init__(self, server, script):
        self.pair = Pair(server)
        self.db = self.pair.on
        self.duckdb = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        self.duckdb.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
        self.both(script)

    def both(self, script):
        self.db.execute(script.encode())
        self.duckdb.execute(script)

    def views(self, **definitions):
        for name, query in definitions.items():
            self.db.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}".encode())

    def check(self, query, *scans, theirs=None):
        """Just `scans` are read, and the rows are those that DuckDB gives for `theirs`, or for the query."""
        planned = explain(self.db, query)
        assert planned.scans == set(scans), f"{query}\n{planned.text}"
        assert self.pair.compare(query).scans == set(scans), query
        found, expected = (
            [comparable(list(row)) for row in cursor.fetchall()]
            for cursor in (self.db.execute(query.encode()), self.duckdb.execute(theirs or query))
        )
        if "LIMIT" not in query.rpartition(")")[2]:
            found, expected = sorted(found, key=repr), sorted(expected, key=repr)
        assert found == expected, query
        return planned

    def answers(self, queries, *scans):
        for query in queries:
            self.check(query, *scans)

    def passes_over(self, view, reasons, *scans):
        """`reasons` has, for each query, words of the reason that the view is not used."""
        for query, words in reasons.items():
            planned = self.check(query, *scans)
            assert words in planned.skipped.get(view, ""), f"{query}\n{planned.text}"


@pytest.fixture
def shop(server):
    return Engines(server, SHOP)


def before_and_after_changes(shop):
    yield
    shop.both(CHANGES)
    yield


TOTALS = "SELECT shop, item, COUNT(*) AS n, SUM(amount) AS total FROM orders GROUP BY shop, item"


def test_an_exact_match_ignores_aliases_and_order(shop):
    shop.views(
        v="""SELECT o.shop, i.brand, COUNT(*) AS n, SUM(o.qty * o.amount) AS total
             FROM orders o JOIN items i ON o.item = i.item WHERE o.qty > 1 AND o.paid GROUP BY o.shop, i.brand"""
    )
    queries = [
        """SELECT SUM(amount * qty) AS x, brand AS y, shop, COUNT(*) FROM items a, orders b
           WHERE paid AND a.item = b.item AND 1 < qty GROUP BY brand, shop""",
        """SELECT brand, shop, COUNT(*) FROM items JOIN (SELECT * FROM orders WHERE paid) p USING (item)
           WHERE qty > 1 GROUP BY ALL""",
    ]
    for _ in before_and_after_changes(shop):
        shop.answers(queries, "v")


def test_fewer_keys_and_filters_on_keys(shop):
    shop.views(v=TOTALS)
    queries = [
        "SELECT shop, SUM(amount), COUNT(*) FROM orders GROUP BY shop",
        "SELECT SUM(amount), COUNT(*) FROM orders",
        "SELECT SUM(amount), COUNT(*) FROM orders WHERE shop = 'nowhere'",
        "SELECT item, COUNT(*) FROM orders WHERE shop IN ('north', 'east') OR shop IS NULL GROUP BY item",
        "SELECT upper(shop), COUNT(*) FILTER (WHERE item > 2) FROM orders GROUP BY 1 HAVING SUM(amount) > 900",
        "SELECT shop, item, GROUPING(shop, item), SUM(amount) FROM orders GROUP BY CUBE (shop, item)",
        "SELECT shop, COUNT(DISTINCT item), MAX(item) FROM orders GROUP BY shop",
        "SELECT DISTINCT shop FROM orders",
    ]
    for _ in before_and_after_changes(shop):
        shop.answers(queries, "v")
    reasons = {
        "SELECT qty, COUNT(*) FROM orders GROUP BY qty": "qty",
        "SELECT COUNT(*) FROM orders WHERE qty = 2": "qty",
        "SELECT shop, MAX(amount) FROM orders GROUP BY shop": "amount",
        "SELECT shop, item FROM orders": "single rows",
    }
    shop.passes_over("v", reasons, "orders")


def test_subqueries_and_ctes(shop):
    shop.views(v=TOTALS)
    by_shop = "SELECT shop, SUM(amount) AS total FROM orders GROUP BY shop"
    queries = [
        f"WITH s AS ({by_shop}) SELECT shop FROM s WHERE total > (SELECT AVG(total) FROM s)",
        f"SELECT shop, RANK() OVER (ORDER BY total DESC) FROM ({by_shop}) s",
        f"{by_shop} UNION ALL SELECT 'all', SUM(amount) FROM orders",
    ]
    for _ in before_and_after_changes(shop):
        shop.answers(queries, "v")
        shop.check("SELECT item, (SELECT COUNT(*) FROM orders o WHERE o.item = i.item) FROM items i", "v", "items")
        shop.check("SELECT id FROM orders WHERE qty * 70 > (SELECT COUNT(*) FROM orders)", "v", "orders")


def by_time(grain, where="true"):
    return f"SELECT {grain} AS t, COUNT(*) AS n FROM orders WHERE {where} GROUP BY 1"


@pytest.mark.parametrize(
    "stored, nested, others",
    [
        ("hour", ["hour", "day", "week", "month", "year"], ["minute"]),
        ("day", ["week", "month", "quarter"], ["hour"]),
        ("week", ["week"], ["day", "month", "year"]),
        ("month", ["quarter", "year"], ["week"]),
    ],
)
def test_a_coarser_grain_where_it_nests(shop, stored, nested, others):
    shop.views(v=by_time(f"date_trunc('{stored}', ts)"))
    shop.both(CHANGES)
    shop.answers([by_time(f"date_trunc('{unit}', ts)") for unit in nested], "v")
    shop.passes_over("v", {by_time(f"date_trunc('{unit}', ts)"): "ts" for unit in others}, "orders")


def test_a_day_stands_for_its_times_at_midnight_only(shop):
    shop.views(v=by_time("CAST(ts AS DATE)"))
    month = "EXTRACT(MONTH FROM ts)"
    shop.check(by_time(month, "ts >= TIMESTAMP '2024-01-03' AND ts < TIMESTAMP '2024-02-10'"), "v")
    inside = ["ts >= TIMESTAMP '2024-01-03 12:00:00'", "ts > TIMESTAMP '2024-01-03'", "ts <= TIMESTAMP '2024-01-03'"]
    shop.passes_over("v", {by_time(month, where): "ts" for where in inside}, "orders")


def test_ranges_that_imply_the_filter(shop):
    shop.views(v="SELECT qty, SUM(amount) AS total FROM orders WHERE qty >= 2 AND qty < 7 GROUP BY qty")
    query = "SELECT SUM(amount) FROM orders WHERE {}".format
    within = ["qty BETWEEN 2 AND 6", "qty = 3", "qty IN (2, 5)", "qty > 2 AND qty <= 4", "qty = 2 OR qty = 6"]
    for _ in before_and_after_changes(shop):
        shop.answers(map(query, within), "v")
    beyond = ["qty >= 2", "qty BETWEEN 2 AND 7", "qty IN (1, 5)", "qty = 3 OR qty IS NULL", "true"]
    shop.passes_over("v", {query(where): "only the rows where qty" for where in beyond}, "orders")


def test_a_view_with_having_serves_only_as_strict_a_query(shop):
    query = "SELECT shop, item, COUNT(*) AS n FROM orders GROUP BY shop, item HAVING COUNT(*) > {}".format
    shop.views(v=query(10))
    shop.answers([query(10), query(13)], "v")
    reasons = {query(9): "only the groups", "SELECT shop, COUNT(*) FROM orders GROUP BY shop": "only the groups"}
    shop.passes_over("v", reasons, "orders")


def test_a_view_with_a_limit_serves_only_its_first_rows(shop):
    query = "SELECT item, SUM(amount) AS total FROM orders GROUP BY item ORDER BY total {}, item LIMIT {}".format
    shop.views(v=query("DESC", 4))
    for _ in before_and_after_changes(shop):
        shop.answers([query("DESC", 4), query("DESC", "2 OFFSET 2")], "v")
    shop.passes_over("v", {query("DESC", "2 OFFSET 3"): "LIMIT", query("ASC", 2): "LIMIT"}, "orders")


def test_views_with_joins(shop):
    query = "SELECT {} FROM orders o {} JOIN items i ON o.item = i.item GROUP BY ALL".format
    shop.views(inside=query("shop, brand, COUNT(*) AS n", "INNER"), beside=query("shop, brand, COUNT(*) AS n", "LEFT"))
    for _ in before_and_after_changes(shop):
        shop.check(query("brand, COUNT(*)", "INNER"), "inside")
        shop.check(query("brand, COUNT(*)", "LEFT"), "beside")
        # A left join on a primary key neither adds rows nor drops them.
        shop.check("SELECT shop, COUNT(*) FROM orders GROUP BY shop", "beside")
    other_join = "SELECT brand, COUNT(*) FROM orders o JOIN items i ON o.qty = i.item GROUP BY brand"
    shop.passes_over("inside", {other_join: "joins on"}, "orders", "items")


def test_a_join_that_repeats_rows_is_not_ignored(shop):
    shop.views(v="SELECT shop, COUNT(*) AS n FROM orders o LEFT JOIN tags t ON o.item = t.item GROUP BY shop")
    shop.passes_over("v", {"SELECT shop, COUNT(*) FROM orders GROUP BY shop": "joins"}, "orders")


def test_a_self_join_matches_from_either_side(shop):
    query = "SELECT {0}.shop, COUNT(*) AS n FROM orders a JOIN orders b ON {0}.qty = {1}.id GROUP BY 1".format
    shop.views(v=query("a", "b"))
    shop.answers([query("a", "b"), query("b", "a")], "v")
    shop.check("SELECT b.shop, COUNT(*) FROM orders a JOIN orders b ON a.qty = b.id GROUP BY 1", "orders")


def test_an_aggregate_goes_below_a_star_join(shop):
    shop.views(v=TOTALS)
    for _ in before_and_after_changes(shop):
        shop.check("SELECT brand, SUM(amount) FROM orders LEFT JOIN items USING (item) GROUP BY brand", "v", "items")
        shop.check("SELECT tag, COUNT(*), SUM(amount) FROM orders JOIN tags USING (item) GROUP BY tag", "v", "tags")
    unkept = "SELECT brand, COUNT(*) FROM orders o JOIN items i ON o.qty = i.item GROUP BY brand"
    shop.passes_over("v", {unkept: "qty"}, "orders", "items")


def test_views_over_views(shop):
    shop.db.execute("CREATE VIEW plain AS SELECT * FROM orders")
    shop.views(v=TOTALS.replace("orders", "plain"), upper="SELECT shop, SUM(total) AS total FROM v GROUP BY shop")
    by_shop = "SELECT shop, SUM(amount) FROM orders GROUP BY shop"
    for _ in before_and_after_changes(shop):
        shop.check(by_shop, "upper")
        shop.check(by_shop.replace("orders", "plain"), "upper", theirs=by_shop)
        shop.check("SELECT item, SUM(amount) FROM orders GROUP BY item", "v")


def test_the_cheapest_view_is_chosen(shop):
    count = "SELECT {0}, COUNT(*) AS n FROM orders GROUP BY {0}".format
    shop.views(fine=count("shop, item, qty"), coarse=count("shop, paid"), middle=count("shop, item"))
    planned = shop.check(count("shop"), "coarse")
    assert planned.skipped == {"fine": "coarse is cheaper", "middle": "coarse is cheaper"}
    shop.db.execute("DROP MATERIALIZED VIEW coarse")
    shop.check(count("shop"), "middle")


@pytest.mark.parametrize(
    "stored, wanted",
    [
        ("SUM(qty), SUM(amount), COUNT(*), COUNT(amount), MIN(amount), MAX(ts)", None),
        ("BIT_AND(qty), BIT_OR(qty), BIT_XOR(qty), BOOL_AND(paid), BOOL_OR(paid)", None),
        ("AVG(amount), AVG(qty), STDDEV(qty), VAR_POP(amount), CORR(qty, amount)", None),
        ("SUM(amount) FILTER (WHERE paid), MAX_BY(qty, id)", None),
        ("SUM(amount), COUNT(amount)", "AVG(amount)"),
        ("SUM(amount) / SUM(qty)", "SUM(amount) / SUM(qty), SUM(qty)"),
    ],
)
def test_aggregates_roll_up(shop, stored, wanted):
    shop.views(v=f"SELECT shop, item, {stored} FROM orders GROUP BY shop, item")
    queries = [f"SELECT {key}{wanted or stored} FROM orders GROUP BY ALL" for key in ("shop, ", "")]
    for _ in before_and_after_changes(shop):
        shop.answers(queries, "v")


@pytest.mark.parametrize("call", ["COUNT(DISTINCT qty)", "MEDIAN(qty)", "ARRAY_AGG(qty ORDER BY id)"])
def test_others_need_the_same_keys(shop, call):
    query = f"SELECT {{0}}, {call} FROM orders GROUP BY {{0}}".format
    shop.views(v=query("shop, item"))
    shop.check(query("item, shop"), "v")
    shop.passes_over("v", {query("shop"): "cannot be rolled up"}, "orders")


def test_a_top_n_comes_from_a_longer_or_finer_one(shop):
    def top(keys, count):
        calls = (f"ARRAY_AGG(id ORDER BY amount DESC LIMIT {count})", f"list(id ORDER BY amount DESC, id)[1:{count}]")
        return [f"SELECT {keys}, {call} FROM orders GROUP BY {keys}" for call in calls]

    shop.views(v=top("shop, item", 4)[0])
    for _ in before_and_after_changes(shop):
        for keys, count, scan in [("shop, item", 2, "v"), ("shop", 4, "v"), ("item", 3, "v"), ("shop", 5, "orders")]:
            ours, theirs = top(keys, count)
            shop.check(ours, scan, theirs=theirs)


def test_a_float_sum_is_rounded_only_once(server):
    # Each group's own sum loses its small value.
    rows = [(1, 1e16), (1, 0.1), (2, -1e16), (2, 0.7), (3, 1e-9)]
    db = Pair(server).on
    db.execute(f"""
        CREATE TABLE t (k INT, x DOUBLE); INSERT INTO t VALUES {values(rows)};
        CREATE MATERIALIZED VIEW v AS SELECT k, SUM(x), AVG(x) FROM t GROUP BY k""")
    query, exact = "SELECT SUM(x), AVG(x) FROM t", sum(Fraction(x) for _, x in rows)
    assert analyze(db, query).scans == {"v"}
    assert db.execute(query).fetchall() == [(float(exact), float(exact / len(rows)))]


def test_a_prepared_query_follows_the_views_and_the_setting(shop):
    query, db = "SELECT COUNT(*) FROM orders WHERE item = %s", shop.db

    def check():
        for item in (1, 4):
            expected = shop.duckdb.execute(query % item).fetchall()
            assert db.execute(query, [item], prepare=True).fetchall() == expected

    check()
    shop.views(few="SELECT item, COUNT(*) FROM orders WHERE item < 3 GROUP BY item")
    check()
    shop.views(v=TOTALS)
    shop.both(CHANGES)
    # Only the view is small enough.
    db.execute(f"SET maximum_bytes = {explain(shop.pair.off, query % 1).bytes - 1}")
    check()
    db.execute("SET rewrite = off")
    with refused("54000"):
        check()
    db.execute("RESET rewrite; RESET maximum_bytes; DROP MATERIALIZED VIEW v")
    check()


def test_a_failing_view_is_not_used_until_it_heals(shop):
    shop.views(v="SELECT shop, COUNT(*) AS n, SUM(1 / qty) AS share FROM orders GROUP BY shop")
    query = "SELECT shop, COUNT(*) FROM orders GROUP BY shop"
    shop.both("UPDATE orders SET qty = 0 WHERE id = 1")
    shop.passes_over("v", {query: "fail"}, "orders")
    shop.both("DELETE FROM orders WHERE id = 1")
    shop.check(query, "v")


def test_a_view_that_reads_the_clock_is_not_used(shop):
    query = "SELECT shop, COUNT(*) AS n FROM orders WHERE ts < now() GROUP BY shop"
    shop.views(v=query)
    planned = explain(shop.db, query)
    assert planned.scans == {"orders"} and "now()" in planned.skipped["v"]


def test_a_table_that_keeps_no_rows_cannot_be_queried_through_its_view(db):
    query = "SELECT x, COUNT(*) FROM events GROUP BY x"
    db.execute("CREATE TABLE events (x INT) WITH (envelope = 'append', retain = false)")
    db.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
    with refused("", "retain"):
        db.execute(query)


def test_a_transaction_sees_its_own_writes(shop):
    shop.views(v=TOTALS)
    query = "SELECT shop, COUNT(*) FROM orders GROUP BY shop"
    with shop.db.transaction():
        shop.both("DELETE FROM tags")
        shop.check(query, "v")
        shop.both("DELETE FROM orders WHERE qty > 3")
        planned = explain(shop.db, query)
        assert planned.scans == {"orders"} and "transaction" in planned.skipped["v"]
        assert set(shop.db.execute(query)) == set(shop.duckdb.execute(query).fetchall())
    shop.check(query, "v")


def test_a_look_up_by_key_reads_the_table(shop):
    shop.views(v="SELECT id, qty FROM orders WHERE paid")
    shop.check("SELECT id FROM orders WHERE paid AND qty = 2", "v")
    shop.passes_over("v", {"SELECT qty FROM orders WHERE paid AND id = 7": "key"}, "orders")


def test_a_view_never_comes_to_depend_on_one_that_it_does_not_name(shop):
    by_shop = "SELECT shop, COUNT(*) AS n FROM orders GROUP BY shop"
    shop.views(v=TOTALS, later=by_shop)
    shop.db.execute("DROP MATERIALIZED VIEW v")
    shop.both(CHANGES)
    shop.check(by_shop, "later")


DAY = "CAST(sold_datetime AS DATE)"
RECENT, PROMOTED = f"{DAY} >= '2021-01-01'", "promo_id IS NOT NULL"


def test_the_eight_queries_that_bigquery_documents(server):
    times = ["2020-06-01 10:00:00", "2020-12-31 23:59:59", "2021-01-01 00:00:00", "2021-01-01 09:00:00", "2022-03-04"]
    rows = [(n % 3, times[n % 5], [None, 7, 8, 7][n % 4], n % 7, n * 3 - 40, n * 5) for n in range(120)]
    engines = Engines(
        server,
        f"""CREATE TABLE store_sales (store_id INT, sold_datetime TIMESTAMP, promo_id INT, customer_id INT,
                                      net_profit DECIMAL(9,2), net_paid DECIMAL(9,2));
            INSERT INTO store_sales VALUES {values(rows)}""",
    )
    engines.views(
        v=f"""SELECT store_id, {DAY} AS sold_date, SUM(net_profit) AS profit FROM store_sales
              WHERE {RECENT} AND {PROMOTED} GROUP BY 1, 2"""
    )

    def query(*tests, extra=""):
        return f"SELECT SUM(net_profit){extra} FROM store_sales WHERE {' AND '.join(tests)}"

    rewritten = [query(RECENT, PROMOTED), query(RECENT, PROMOTED, "store_id = 2")]
    engines.answers([*rewritten, query(f"{DAY} >= '2022-01-01'", PROMOTED)], "v")
    reasons = {
        query(RECENT, PROMOTED, extra=", SUM(net_paid)"): "net_paid",
        query(RECENT, PROMOTED, "customer_id = 5"): "customer_id",
        query("sold_datetime = '2021-01-01 09:00:00'", PROMOTED): "sold_datetime",
        query(RECENT, "promo_id = 7"): "promo_id",
        query(f"{DAY} >= '2020-01-01'", PROMOTED): "2021-01-01",
    }
    engines.passes_over("v", reasons, "store_sales")


def test_tpcds_query_52_uses_a_summary_of_the_facts(server):
    draw = random.Random(52)
    dates = [(key, 1997 + key // 12, key % 12 + 1) for key in range(10, 26)]
    items = [(key, key % 5, f"brand {key % 5}", 1 + key % 2) for key in range(12)]
    sales = [
        (draw.choice([None, 11, 22, 23, 23, 24]), draw.randrange(13), Decimal(draw.randrange(9999)) / 100)
        for _ in range(400)
    ]
    engines = Engines(
        server,
        f"""CREATE TABLE date_dim (d_date_sk INT PRIMARY KEY, d_year INT, d_moy INT);
            CREATE TABLE item (i_item_sk INT PRIMARY KEY, i_brand_id INT, i_brand TEXT, i_manager_id INT);
            CREATE TABLE store_sales (ss_sold_date_sk INT, ss_item_sk INT, ss_ext_sales_price DECIMAL(7,2));
            INSERT INTO date_dim VALUES {values(dates)}; INSERT INTO item VALUES {values(items)};
            INSERT INTO store_sales VALUES {values(sales)}""",
    )
    engines.views(summary="SELECT ss_item_sk, ss_sold_date_sk, SUM(ss_ext_sales_price) FROM store_sales GROUP BY 1, 2")
    query = """
        SELECT d.d_year, i.i_brand_id AS brand_id, i.i_brand AS brand, SUM(s.ss_ext_sales_price) AS sales
        FROM date_dim d, store_sales s, item i
        WHERE s.ss_sold_date_sk = d.d_date_sk AND i.i_item_sk = s.ss_item_sk
          AND d.d_year = 1998 AND d.d_moy = 12 AND i.i_manager_id = 1
        GROUP BY 1, 2, 3 ORDER BY d.d_year, sales DESC, brand_id LIMIT 100"""
    engines.check(query, "summary", "date_dim", "item")
    engines.both("UPDATE item SET i_manager_id = 1 WHERE i_item_sk < 4; DELETE FROM store_sales WHERE ss_item_sk = 6")
    engines.check(query, "summary", "date_dim", "item")
    assert len(engines.db.execute(query).fetchall()) == 5


def test_a_view_that_hardly_shrinks_its_table_is_not_added_up_again(serve):
    pair = Pair(
        serve("""
        CREATE TABLE sales AS SELECT value % 7 AS shop, value % 4000 AS item, value AS n FROM generate_series(1, 30000);
        CREATE MATERIALIZED VIEW fine AS SELECT shop, item, SUM(n) AS n FROM sales GROUP BY shop, item
        """)
    )
    rollup = "SELECT shop, SUM(n) FROM sales GROUP BY shop"
    ran = pair.compare(rollup)
    assert ran.scans == {"sales"} and "nearly as many groups" in ran.skipped["fine"]
    assert pair.compare("SELECT shop, item, SUM(n) FROM sales GROUP BY shop, item").scans == {"fine"}
    assert pair.compare("SELECT SUM(n) FROM sales WHERE shop = 1 AND item IN (1, 8)").scans == {"fine"}
    pair.on.execute("INSERT INTO sales SELECT * FROM sales")
    # A connection keeps the plan of a text that it has seen.
    assert pair.compare(f"{rollup} ORDER BY shop").scans == {"fine"}
