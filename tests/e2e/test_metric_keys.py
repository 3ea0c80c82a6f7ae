"""Each key of a metric view's YAML, and the forms that a query takes."""

import json
from datetime import date
from itertools import count

import pytest

from metric_shop import TABLES, TAKINGS
from metric_star import Star, create, described, headings, running, scans

TOTAL = "measures: [{name: total, expr: SUM(amount)}]"
NUMBERS = count()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with running(tmp_path_factory.mktemp("keys"), TABLES + create("takings", TAKINGS)) as server:
        yield server


@pytest.fixture
def view(shop):
    """Defines a metric view from the parts of its YAML, and gives its name."""
    made = []

    def define(*parts):
        name = f"v{next(NUMBERS)}"
        shop.sql(create(name, "\n".join(parts)))
        made.append(name)
        return name

    yield define
    for name in reversed(made):
        shop.sql(f"DROP VIEW {name}")


def totals(server, name, field):
    return dict(server.sql(f"SELECT {field}, MEASURE(total) FROM {name} GROUP BY ALL"))


@pytest.mark.parametrize("version", ["", "version: 0.1", "version: 1.1", "version: '1.1'"])
def test_versions(shop, view, version):
    assert shop.sql(f"SELECT MEASURE(total) FROM {view(version, 'source: sales', TOTAL)}") == [(150,)]


@pytest.mark.parametrize("key", ["fields", "dimensions"])
def test_fields_need_no_measures(shop, view, key):
    name = view("source: sales", f"{key}: [{{name: thing, expr: upper(item)}}]")
    assert shop.sql(f"SELECT DISTINCT thing FROM {name} ORDER BY 1") == [("MUG",), ("PAN",), ("POT",)]


def test_sources_of_every_kind(shop, view):
    shop.sql("CREATE VIEW plain AS SELECT * FROM sales WHERE id < 3")
    shop.sql("CREATE MATERIALIZED VIEW kept AS SELECT amount + 1 AS amount FROM sales")
    for source, total in {
        "viewmill.public.sales": 150,
        "plain": 30,
        "kept": 154,
        "SELECT amount * staff AS amount FROM sales JOIN shops USING (shop_id)": 290,
        "(SELECT * FROM sales WHERE amount > (SELECT AVG(amount) FROM sales))": 120,
        "|\n  WITH s AS (SELECT amount FROM sales)\n  SELECT * FROM s UNION ALL SELECT 1": 151,
    }.items():
        assert shop.sql(f"SELECT MEASURE(total) FROM {view(f'source: {source}', TOTAL)}") == [(total,)], source


def test_a_metric_view_as_the_source_lends_its_fields_and_measures(shop, view):
    name = view(
        "source: takings",
        "filter: item <> 'pan'",
        "fields: [{name: place, expr: upper(city)}]",
        "measures: [{name: each, expr: MEASURE(total) / MEASURE(receipts)}]",
        "materialization: {materialized_views: [{name: m, type: aggregated, dimensions: [place], measures: [each]}]}",
    )
    query = f"SELECT place, MEASURE(each) FROM {name} GROUP BY ALL"
    assert dict(shop.sql(query)) == {"OSLO": 10, "ROME": 40, None: 80}
    assert scans(shop, query) == {f"{name}$m"}


def test_wildcards_pass_on_a_metric_view(shop, view):
    name = view("source: takings", "filter: item = 'mug'", "fields: [{expr: source.*}]", "measures: [{expr: source.*}]")
    assert totals(shop, name, "city") == {"Oslo": 10, "Rome": 40}


def test_the_filter_may_use_a_join_that_the_query_does_not(shop, view):
    assert totals(shop, view(TAKINGS, "filter: shop.staff < 5 OR amount = 80"), "item") == {
        "mug": 10,
        "pan": 20,
        "pot": 80,
    }


@pytest.mark.parametrize(
    "join",
    [
        "source: shops, on: source.shop_id = s.shop_id",
        "source: shops, 'on': source.shop_id = shop_id",
        "source: shops, using: [shop_id], cardinality: many_to_one",
        "source: 'SELECT shop_id AS k, city FROM shops', on: k = shop_id",
        "source: 'SELECT * FROM shops', using: [shop_id], rely: {at_most_one_match: true}",
    ],
)
def test_a_join_keeps_facts_with_no_match(shop, view, join):
    name = view("source: sales", f"joins: [{{name: s, {join}}}]", "fields: [{name: city, expr: s.city}]", TOTAL)
    assert totals(shop, name, "city") == {"Oslo": 30, "Rome": 40, None: 80}


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        ("using: [item]", {"gift": 50, "iron": 20, None: 80}),
        ("using: [item], rely: {at_most_one_match: false}", {"gift": 50, "iron": 20, None: 80}),
        ("on: t.item = source.item AND t.tag <> 'gift'", {"sale": 50, "iron": 20, None: 80}),
        ("on: t.item = source.item AND t.rank * 20 >= amount", {"gift": 10, "china": 40, "iron": 20, None: 80}),
        ("on: t.rank < source.id", {"gift": 140, None: 10}),
    ],
)
def test_of_several_matches_the_least_is_taken(shop, view, join, expected):
    name = view("source: sales", f"joins: [{{name: t, source: tags, {join}}}]", "fields: [{expr: t.*}]", TOTAL)
    assert totals(shop, name, "tag") == expected


def test_equal_facts_each_count_through_a_join(shop, view):
    name = view(
        "source: tags",
        "joins: [{name: s, source: sales, on: s.item = source.item AND s.amount > rank}]",
        "fields: [{name: item, expr: source.item}]",
        "measures: [{name: total, expr: SUM(s.amount)}]",
    )
    assert totals(shop, name, "item") == {"mug": 30, "pan": 40}


def test_one_table_joins_twice(shop, view):
    name = view(
        "source: sales",
        "joins:",
        "  - {name: here, source: shops, using: [shop_id]}",
        "  - {name: next, source: shops, on: next.shop_id = source.shop_id + 1}",
        "fields: [{name: route, expr: here.city || '-' || next.city}]",
        TOTAL,
    )
    assert totals(shop, name, "route") == {"Oslo-Rome": 30, None: 120}


def test_wildcards(shop, view):
    name = view(
        "source: sales",
        "joins: [{name: shop, source: shops, using: [shop_id]}]",
        "fields:",
        "  - expr: source.*",
        "  - expr: shop.* EXCEPT (shop_id, staff)",
        TOTAL,
    )
    fields = [field for kind, field in described(shop, name) if kind == "field"]
    assert fields == ["id", "shop_id", "item", "amount", "sold", "city"]
    assert totals(shop, name, "city") == {"Oslo": 30, "Rome": 40, None: 80}


def test_names_match_in_any_case_and_a_measure_names_its_column(shop, view):
    name = view(
        "source: sales", "fields: [{name: The Item, expr: ITEM}]", "measures: [{name: Total, expr: SUM(Amount)}]"
    )
    query = f"SELECT `the item`, MEASURE(TOTAL) FROM {name} t WHERE t.\"THE ITEM\" = 'mug' GROUP BY `The Item`"
    assert shop.sql(query) == [("mug", 50)]
    assert headings(shop, f"SELECT `The Item`, MEASURE(`Total`) FROM {name} GROUP BY ALL") == ["The Item", "Total"]


def test_a_source_column_wins_over_a_field_of_its_name(shop, view):
    name = view("source: sales", "fields: [{name: amount, expr: amount * 2}, {name: more, expr: amount + 1}]", TOTAL)
    assert shop.sql(f"SELECT amount, more, MEASURE(total) FROM {name} WHERE amount = 20 GROUP BY ALL") == [(20, 11, 10)]


def test_a_measure_keeps_its_brackets(shop, view):
    name = view(
        "source: sales",
        "fields: [{name: more, expr: amount + 1}]",
        "measures:",
        "  - {name: spread, expr: MAX(amount) - MIN(amount)}",
        "  - {name: twice, expr: MEASURE(spread) * 2 + SUM(more * 0)}",
    )
    assert shop.sql(f"SELECT MEASURE(twice), -MEASURE(spread) FROM {name}") == [(140, -70)]


@pytest.mark.parametrize(
    ("arguments", "total"),
    [("(20)", 140), ("(20, 2)", 280), ("(least_amount => 40)", 120), ("(rate => 3, least_amount => 80)", 240)],
)
def test_parameters(shop, view, arguments, total):
    name = view(
        "source: sales",
        "parameters: [{name: least_amount, data_type: int}, {name: rate, data_type: double, default: 1}]",
        "filter: amount >= least_amount",
        "measures: [{name: total, expr: SUM(amount) * rate}]",
    )
    assert shop.sql(f"SELECT MEASURE(total) FROM {name}{arguments}") == [(total,)]


def test_parameters_with_defaults_need_no_brackets(shop, view):
    name = view(
        "source: sales",
        "parameters: [{name: since, data_type: date, default: \"DATE '2025-02-01'\"}]",
        "fields: [{name: recent, expr: sold >= since}]",
        TOTAL,
    )
    assert totals(shop, name, "recent") == {False: 30, True: 120}
    assert totals(shop, f"{name}(since => '2025-03-01')", "recent") == {False: 70, True: 80}
    assert described(shop, name)["parameter", "since"]["data_type"].lower() == "date"


def test_a_client_binds_values(shop):
    query = "SELECT sold, MEASURE(total) FROM takings WHERE item = %s GROUP BY ALL HAVING MEASURE(total) > %s"
    assert shop.sql(query, ("mug", 10)) == [(date(2025, 2, 3), 40)]


def test_a_metric_query_serves_as_a_subquery(shop):
    assert shop.sql("SELECT id FROM sales WHERE amount * 2 > (SELECT MEASURE(total) FROM takings)") == [(4,)]
    both = "SELECT MEASURE(total) FROM takings UNION ALL SELECT MEASURE(receipts) FROM takings ORDER BY 1"
    assert shop.sql(both) == [(4,), (150,)]


def test_describe_extended_shows_the_metadata(shop, view):
    name = view(
        "comment: What the tills took",
        "source: sales",
        "fields:",
        "  - name: item",
        "    expr: item",
        "    comment: >-",
        "      What was",
        "      sold",
        "    display_name: Café item  # not part of the name",
        "    synonyms: [product, 'it''s']",
        "measures: [{name: total, expr: SUM(amount), comment: Gross, display_name: Total, synonyms: [takings]}]",
        "materialization: {materialized_views: [{name: m, type: aggregated, measures: [total]}]}",
    )
    rows = described(shop, name)
    assert [kind for kind, _ in rows] == ["view", "field", "measure", "materialization"]
    whole, item, total, stored = rows.values()
    assert " ".join(item) == "name kind data_type expression comment display_name synonyms format status"
    assert whole["comment"] == "What the tills took"
    assert (item["comment"], item["display_name"]) == ("What was sold", "Café item")
    assert json.loads(item["synonyms"]) == ["product", "it's"]
    assert (total["data_type"].lower(), total["expression"], total["comment"]) == ("bigint", "SUM(amount)", "Gross")
    assert stored["status"]


def test_formats_are_kept_and_change_no_value(shop, view):
    numbers = [
        {"type": "number", "decimal_places": {"type": "max", "places": 2}, "abbreviation": "compact"},
        {"type": "number", "decimal_places": {"type": "all"}, "abbreviation": "scientific"},
        {"type": "currency", "currency_code": "EUR", "hide_group_separator": True, "abbreviation": "none"},
        {"type": "percentage", "decimal_places": {"type": "exact", "places": 1}},
        {"type": "byte", "hide_group_separator": False},
    ]
    styles = ("year_month_day", "locale_short_month", "locale_long_month", "locale_number_month", "year_week")
    clocks = ("no_time", "locale_hour_minute", "locale_hour_minute_second")
    dates = [{"type": "date", "date_format": style, "leading_zeros": True} for style in styles]
    dates += [{"type": "date_time", "date_format": "year_month_day", "time_format": clock} for clock in clocks]
    fields = [{"name": f"f{n}", "expr": "sold", "format": shape} for n, shape in enumerate(dates)]
    measures = [{"name": f"m{n}", "expr": "SUM(amount)", "format": shape} for n, shape in enumerate(numbers)]
    name = view(json.dumps({"source": "sales", "fields": fields, "measures": measures}))
    assert [json.loads(row["format"]) for row in described(shop, name).values() if row["format"]] == dates + numbers
    assert shop.sql(f"SELECT MEASURE(m3) FROM {name}") == [(150,)]


def test_a_materialization_may_hold_only_dimensions_or_only_measures(shop, view):
    name = view(
        TAKINGS,
        "materialization:",
        "  materialized_views:",
        "    - {name: items, type: aggregated, dimensions: [ITEM]}",
        "    - {name: grand, type: aggregated, measures: [Receipts]}",
    )
    items, grand = f"SELECT item FROM {name} GROUP BY item ORDER BY item", f"SELECT MEASURE(receipts) FROM {name}"
    assert (shop.sql(items), scans(shop, items)) == ([("mug",), ("pan",), ("pot",)], {f"{name}$items"})
    assert (shop.sql(grand), scans(shop, grand)) == ([(4,)], {f"{name}$grand"})
    assert len(shop.sql(f"SELECT item FROM {name}")) == 4


def test_a_definition_written_for_databricks(server):
    star, connection, notices = Star(server), server.connect(), []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    connection.execute("CREATE SCHEMA main.finance")
    yaml = """
        version: 1.1
        source: viewmill.public.orders
        dimensions:
          - name: Order Month
            expr: DATE_TRUNC('MONTH', o_orderdate)
          - name: Order Status
            expr: CASE o_orderstatus WHEN 'O' THEN 'Open' ELSE 'Closed' END
        measures:
          # Names may hold spaces.
          - name: Order Count
            expr: COUNT(1)

          - name: Basket
            expr: SUM(o_totalprice) / COUNT(DISTINCT o_orderkey)
        materialization:
          schedule: every 2 hours
          mode: fresh
          materialized_views:
            - name: everything
              type: unaggregated
              cluster_by:
                auto: true
            - name: monthly
              type: aggregated
              dimensions:
                - Order Month
                - Order Status
              measures:
                - Order Count
                - Basket
              partition_by: [Order Month]
            - name: statuses
              type: aggregated
              dimensions: [Order Status]
              cluster_by:
                cols:
                  - Order Status
    """
    connection.execute(create("main.finance.kpis", yaml, "CREATE OR REPLACE"))
    assert all(key in " ".join(notices) for key in ("schedule", "cluster_by", "partition_by")), notices
    query = (
        "SELECT CAST(`Order Month` AS DATE), `Order Status`, MEASURE(`Order Count`), MEASURE(Basket) "
        "FROM main.finance.kpis GROUP BY `Order Month`, `Order Status` ORDER BY `Order Month`, 2"
    )
    star.agree(
        query,
        "SELECT date_trunc('month', o_orderdate)::DATE, IF(o_orderstatus = 'O', 'Open', 'Closed'), COUNT(*), "
        "SUM(o_totalprice) / COUNT(*) FROM orders GROUP BY ALL ORDER BY 1, 2",
    )
    (read,) = scans(server, query)
    assert read.endswith("kpis$monthly")
