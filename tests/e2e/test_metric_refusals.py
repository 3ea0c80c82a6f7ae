"""A bad definition names its line and key, and a bad query its remedy."""

import pytest

from metric_shop import TABLES, TAKINGS
from metric_star import create, running
from refusal import refused

FIELD = "fields: [{name: item, expr: item}, {name: sold, expr: sold}]"
MEASURE = "measures: [{name: total, expr: SUM(amount)}]"
MANY = "joins: [{name: t, source: tags, using: [item], cardinality: one_to_many}]"
STORED = "materialization: {materialized_views: [{name: m, type: unaggregated}]}"


def field(keys):
    return f"fields: [{{name: f, {keys}}}]"


def measure(expr):
    return f"measures: [{{name: m, expr: '{expr}'}}]"


def join(keys):
    return f"joins: [{{name: j, source: shops, {keys}}}]\n{MEASURE}"


def window(keys):
    return f"measures: [{{name: m, expr: SUM(amount), window: [{{{keys}}}]}}]\n{FIELD}"


def stored(*entries):
    listed = ", ".join(f"{{{entry}}}" for entry in entries)
    return f"materialization: {{materialized_views: [{listed}]}}\n{FIELD}\n{MEASURE}"


# What follows `source: sales`, from line 3 on, and words of the error. The fault is on line 3.
FAULTS = [
    (f"version: 9\n{MEASURE}", "version"),
    ("mesures: []", "mesures", "measures"),
    (f"source: shops\n{MEASURE}", "source"),
    ("fields: item", "fields", "list"),
    (f"filter: amount\n{MEASURE}", "filter"),
    (f"filter: SUM(amount) > 1\n{MEASURE}", "filter", "aggregate"),
    (f"filter: id IN (SELECT 1)\n{MEASURE}", "filter", "subquer", "source"),
    ("fields: [{name: f}]", "fields[0]", "expr"),
    ("fields: [{expr: item}]", "fields[0]", "name"),
    (field("expr: colour"), "fields[0].expr", "colour"),
    (field("expr: amount +"), "fields[0].expr"),
    (field("expr: amount; DROP TABLE sales"), "fields[0].expr"),
    (field("expr: SUM(amount)"), "fields[0].expr", "measure"),
    (field("expr: (SELECT 1)"), "fields[0].expr", "subquer"),
    (field("expr: item, colour: red"), "fields[0]", "colour"),
    (field("expr: source.*"), "fields[0]", "name"),
    (field(f"expr: item, display_name: {'x' * 256}"), "fields[0].display_name", "255"),
    (field(f"expr: item, synonyms: [{'x' * 256}]"), "fields[0].synonyms", "255"),
    (field(f"expr: item, synonyms: {list('abcdefghijk')}"), "fields[0].synonyms", "10"),
    (field("expr: id, format: {}"), "fields[0].format", "type"),
    (field("expr: id, format: {type: roman}"), "fields[0].format.type", "currency"),
    (field("expr: id, format: {type: currency}"), "fields[0].format", "currency_code"),
    (field("expr: id, format: {type: currency, currency_code: euros}"), "fields[0].format.currency_code"),
    (field("expr: id, format: {type: number, abbreviation: short}"), "format.abbreviation", "compact"),
    (field("expr: id, format: {type: number, decimal_places: {type: max, places: -1}}"), "decimal_places.places"),
    (field("expr: sold, format: {type: date, date_format: soon}"), "format.date_format"),
    ("fields: [{name: a, expr: id}, {name: A, expr: item}]", "fields[1]"),
    ("fields: [{name: a, expr: b}, {name: b, expr: id}]", "fields[0].expr"),
    ("fields: [{name: item, expr: id}, {expr: source.*}]", "fields[1]", "item"),
    ("fields: [{expr: source.* EXCEPT (colour)}]", "fields[0].expr", "colour"),
    ("fields: [{expr: nobody.*}]", "fields[0].expr", "nobody"),
    (f"{field('expr: t.tag')}\n{MANY}", "fields[0].expr", "one_to_many"),
    (measure("amount"), "measures[0].expr", "aggregate"),
    (measure("SUM(amount) + id"), "measures[0].expr", "aggregate"),
    (measure("SUM(MAX(amount))"), "measures[0].expr"),
    (measure("SUM(item)"), "measures[0].expr"),
    (measure("SUM(amount) OVER ()"), "measures[0].expr", "window"),
    (measure("SUM(amount) / (SELECT 2)"), "measures[0].expr", "subquer"),
    (measure("MEASURE(nothing)"), "measures[0].expr", "nothing"),
    (measure("MEASURE(m) + 1"), "measures[0].expr", "cycle"),
    ("measures: [{name: a, expr: MEASURE(b)}, {name: b, expr: MEASURE(a)}]", "measures[", "cycle"),
    (f"measures: [{{name: item, expr: COUNT(*)}}]\n{FIELD}", "measures[0]", "item"),
    (f"{measure('SUM(t.rank * amount)')}\n{MANY}", "measures[0].expr", "one_to_many"),
    (f"{measure('SUM(amount) FILTER (WHERE t.rank = 1)')}\n{MANY}", "measures[0].expr", "one_to_many"),
    (join("cardinality: many_to_one"), "joins[0]", "on", "using"),
    (join("using: [shop_id], on: 'true'"), "joins[0]", "on", "using"),
    (join("using: [city]"), "joins[0].using", "city"),
    (join("on: j.colour = id"), "joins[0].on", "colour"),
    (join("on: j.shop_id = (SELECT 1)"), "joins[0].on", "subquer"),
    (join("using: [shop_id], cardinality: many_to_many"), "joins[0].cardinality", "one_to_many"),
    (join("using: [shop_id], rely: {at_most_one_match: perhaps}"), "joins[0].rely.at_most_one_match"),
    (
        join("using: [shop_id], cardinality: one_to_many, joins: [{name: k, source: shops, using: [city]}]"),
        "joins[0].joins[0]",
        "one_to_many",
    ),
    (f"joins: [{{name: j, source: nowhere, using: [id]}}]\n{MEASURE}", "joins[0].source", "nowhere"),
    (f"joins: [{{name: j, source: takings, using: [item]}}]\n{MEASURE}", "joins[0].source", "metric view"),
    (f"joins: [{{name: source, source: shops, using: [shop_id]}}]\n{MEASURE}", "joins[0].name"),
    (window("order: sold, range: current"), "window[0]", "semiadditive"),
    (window("order: colour, range: current, semiadditive: last"), "window[0].order", "colour"),
    (window("order: sold, range: recent, semiadditive: last"), "window[0].range", "trailing"),
    (window("order: sold, range: trailing 2 eons, semiadditive: last"), "window[0].range", "day"),
    (window("order: item, range: trailing 2 days, semiadditive: last"), "window[0]", "date"),
    (window("order: item, range: current, semiadditive: last, offset: -1 day"), "window[0]", "date"),
    (window("order: sold, range: current, semiadditive: middle"), "window[0].semiadditive", "last"),
    (f"parameters: [{{name: p}}]\n{MEASURE}", "parameters[0]", "data_type"),
    (f"parameters: [{{name: p, data_type: colour}}]\n{MEASURE}", "parameters[0].data_type"),
    (
        f"parameters: [{{name: p, data_type: int, default: 1}}, {{name: q, data_type: int}}]\n{MEASURE}",
        "parameters[1]",
        "default",
    ),
    (f"{STORED}\nparameters: [{{name: p, data_type: int}}]\n{MEASURE}", "materialization", "parameters"),
    (f"materialization: {{mode: lazy, materialized_views: []}}\n{MEASURE}", "materialization.mode", "relaxed"),
    (f"materialization: {{mode: relaxed, schedule: at dawn}}\n{MEASURE}", "materialization.schedule"),
    (f"materialization: {{schedule: TRIGGER ON UPDATE}}\n{MEASURE}", "materialization.schedule"),
    (stored("name: m, type: cube"), "materialized_views[0].type", "aggregated"),
    (stored("name: m, type: aggregated"), "materialized_views[0]", "dimensions"),
    (stored("name: m, type: aggregated, dimensions: [total]"), "materialized_views[0].dimensions", "total"),
    (stored("name: m, type: aggregated, measures: [item]"), "materialized_views[0].measures", "item"),
    (stored("name: m, type: unaggregated, measures: [total]"), "materialized_views[0]", "unaggregated"),
    (stored("name: m, type: unaggregated", "name: n, type: unaggregated"), "materialized_views[1]", "unaggregated"),
    (stored("name: m, type: unaggregated", "name: m, type: aggregated, measures: [total]"), "materialized_views[1]"),
]

QUERIES = [
    ("SELECT total FROM takings", "MEASURE(`total`)"),
    ("SELECT SUM(total) FROM takings", "MEASURE(`total`)"),
    ("SELECT city FROM takings GROUP BY city HAVING receipts > 1", "MEASURE(`receipts`)"),
    ("SELECT * FROM takings", "MEASURE"),
    ("SELECT t.* FROM takings t", "MEASURE"),
    ("SELECT MEASURE(total) FROM takings JOIN tags USING (item)", "CTE"),
    ("SELECT tag FROM tags LEFT JOIN takings USING (item)", "CTE"),
    ("SELECT MEASURE(total) FROM takings, tags", "CTE"),
    ("SELECT MEASURE(total) OVER () FROM takings", "OVER"),
    ("SELECT MEASURE(DISTINCT total) FROM takings", "MEASURE"),
    ("SELECT MEASURE(total + 1) FROM takings", "MEASURE"),
    ("SELECT MEASURE(total, receipts) FROM takings", "MEASURE"),
    ("SELECT MEASURE(profit) FROM takings", "profit"),
    ("SELECT MEASURE(city) FROM takings", "city", "field"),
    ("SELECT MEASURE(amount) FROM sales", "metric view"),
    ("SELECT amount FROM takings", "amount"),
    ("SELECT city, MEASURE(total) FROM takings", "GROUP BY"),
    ("SELECT city FROM takings WHERE MEASURE(total) > 1 GROUP BY city", "HAVING"),
    ("SELECT MEASURE(m) FROM windowed GROUP BY ROLLUP (item)", "grouping sets"),
    ("SELECT MEASURE(m) FROM fanned GROUP BY CUBE (item)", "grouping sets"),
    ("SELECT MEASURE(total) FROM tuned", "floor_price"),
    ("SELECT MEASURE(total) FROM tuned(1, 2)", "tuned"),
    ("SELECT MEASURE(total) FROM tuned(1, colour => 2)", "colour"),
    ("SELECT MEASURE(total) FROM tuned(1, floor_price => 2)", "floor_price"),
    ("SELECT MEASURE(total) FROM takings(1)", "parameter"),
    ("INSERT INTO takings VALUES ('a')", "takings"),
    ("DELETE FROM takings", "takings"),
    ("SUBSCRIBE takings", "takings"),
    ("CREATE SINK s FROM takings WITH (connector = 'null')", "takings"),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    views = {
        "takings": TAKINGS,
        "windowed": f"source: sales\n{window('order: sold, range: cumulative, semiadditive: last')}",
        "fanned": f"source: sales\n{MANY}\nfields: [{{name: item, expr: source.item}}]\n{measure('SUM(t.rank)')}",
        "tuned": f"source: sales\nparameters: [{{name: floor_price, data_type: int}}]\n{MEASURE}",
    }
    script = TABLES + "".join(create(name, yaml) for name, yaml in views.items())
    with running(tmp_path_factory.mktemp("refusals"), script) as server:
        yield server


@pytest.fixture
def refuses(shop):
    """Checks that a definition is refused with these words, and leaves nothing behind."""

    def check(yaml, *words, sqlstate=""):
        try:
            with refused(sqlstate, *words):
                shop.sql(create("bad", yaml))
            assert shop.sql("SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'bad%'") == []
        finally:
            shop.sql("DROP VIEW IF EXISTS bad")

    return check


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[0].split("\n")[0][:100])
def test_a_fault_names_its_line_and_key(refuses, fault):
    refuses(f"source: sales\n{fault[0]}", "line 3", *fault[1:])


def test_lines_count_from_the_opening_quote(shop):
    yaml = "source: sales\n\n# Money\nmeasures:\n  - name: a\n    expr: COUNT(*)\n  - name: b\n    expr: SUM(price)"
    with refused("42", "line 9, measures[1].expr: ", "price"):
        shop.sql("\n\n\n" + create("bad", yaml))


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("", ["empty"]),
        ("- a list", ["line 2"]),
        (MEASURE, ["source"]),
        ("source: sales", ["fields", "measures"]),
        (f"source: nowhere\n{MEASURE}", ["line 2, source", "nowhere"]),
        (f"source: DELETE FROM sales\n{MEASURE}", ["line 2, source"]),
        (f"source: sales\n{FIELD}\ndimensions: [{{name: id, expr: id}}]", ["fields", "dimensions"]),
        ("source: sales\nmeasures:\n  - name: a\n   expr: COUNT(*)", ["line 5"]),
        ("source: sales\nfilter: `id` > 1", ["line 3"]),
        (f"source: takings\n{STORED}\n{measure('MEASURE(total)')}", ["line 3", "unaggregated"]),
    ],
)
def test_faults_of_the_whole_document(refuses, yaml, words):
    refuses(yaml, *words)


def test_size_and_depth_are_limited(refuses):
    refuses(f"source: sales\n{MEASURE}\ncomment: {'x' * 2**20}", "1 MiB")
    refuses(f"source: sales\nfields: {'[' * 40}{']' * 40}", "line 3", "32")


@pytest.mark.parametrize("where", ["filter: item = current_user()", field("expr: current_user")])
def test_a_materialization_cannot_depend_on_the_caller(refuses, where):
    refuses(f"source: sales\n{where}\n{MEASURE}\n{STORED}", "current_user", "materialization", sqlstate="42K0E")


def test_a_materialization_cannot_be_volatile(refuses):
    refuses(f"source: sales\n{field('expr: random()')}\n{MEASURE}\n{STORED}", "random")


@pytest.mark.parametrize("case", QUERIES, ids=lambda case: case[0])
def test_a_bad_query_is_refused(shop, case):
    with refused("", *case[1:]):
        shop.sql(case[0])
