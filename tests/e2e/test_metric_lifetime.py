"""Metric views are altered, dropped, rolled back and recovered, with their materializations and dependants."""

import pytest

from metric_shop import BY_CITY, TABLES, TAKINGS
from metric_star import alter, create, described, scans
from product import run
from refusal import refused

QUERY = "SELECT city, MEASURE(total) AS total FROM takings GROUP BY ALL"
TOTALS = {"Oslo": 30, "Rome": 40, None: 80}
DOUBLED = {"Oslo": 60, "Rome": 80, None: 160}
DOUBLING = TAKINGS.replace("SUM(amount)", "SUM(amount + amount)")
OUTER = """
source: takings
fields: [{name: place, expr: city}]
measures: [{name: same, expr: MEASURE(total)}]
materialization: {materialized_views: [{name: places, type: aggregated, dimensions: [place], measures: [same]}]}
"""
DEPENDANTS = f"CREATE VIEW plain AS {QUERY}; CREATE MATERIALIZED VIEW kept AS {QUERY}; {create('above', OUTER)}"
SCRIPT = TABLES + create("takings", TAKINGS + BY_CITY)


@pytest.fixture
def shop(serve):
    return serve(SCRIPT)


def assert_all_show(server, expected):
    for query in (
        QUERY,
        "SELECT * FROM plain",
        "SELECT * FROM kept",
        "SELECT place, MEASURE(same) FROM above GROUP BY 1",
    ):
        assert dict(server.sql(query)) == expected, query


def materialized(server):
    return {name for (name,) in server.sql("SELECT name FROM information_schema.materialized_views")}


@pytest.mark.parametrize(
    "statement",
    [alter("takings", DOUBLING + BY_CITY), create("takings", DOUBLING + BY_CITY, "CREATE OR REPLACE")],
    ids=["alter", "replace"],
)
def test_a_new_definition_reaches_every_dependant(shop, statement):
    shop.sql(DEPENDANTS)
    assert_all_show(shop, TOTALS)
    shop.sql(statement)
    assert_all_show(shop, DOUBLED)
    shop.sql("UPDATE shops SET city = 'Oslo'")
    assert_all_show(shop, {"Oslo": 140, None: 160})
    shop.sql("DROP MATERIALIZED VIEW kept; DROP VIEW above")
    assert scans(shop, QUERY) == {"takings$cities"}


def test_a_subscriber_gets_the_new_definition_in_one_epoch(shop):
    shop.sql(DEPENDANTS)
    stream = shop.connect().cursor().stream("SUBSCRIBE kept")
    assert len([next(stream) for _ in TOTALS]) == 3
    shop.sql(alter("takings", DOUBLING))
    changes = [next(stream) for _ in range(6)]
    stream.close()
    assert len({epoch for epoch, *_ in changes}) == 1
    assert {city: total for _, diff, city, total in changes if diff > 0} == DOUBLED


def test_a_definition_that_breaks_a_dependant_changes_nothing(shop):
    shop.sql(DEPENDANTS)
    for broken in (
        TAKINGS.replace("name: total", "name: gross"),
        TAKINGS.replace("SUM(amount)", "AVG(amount)"),
        TAKINGS.replace("SUM(amount)", "SUM(price)"),
        "source: above\nfields: [{name: city, expr: place}]\nmeasures: [{name: total, expr: MEASURE(same)}]",
    ):
        with refused(""):
            shop.sql(alter("takings", broken))
    assert_all_show(shop, TOTALS)
    assert materialized(shop) == {"takings$cities", "kept", "above$places"}


def test_materializations_come_and_go_with_the_definition(shop):
    shop.sql(alter("takings", TAKINGS + BY_CITY.replace("cities", "towns")))
    assert (materialized(shop), scans(shop, QUERY)) == ({"takings$towns"}, {"takings$towns"})
    shop.sql(alter("takings", TAKINGS))
    assert (materialized(shop), scans(shop, QUERY)) == (set(), {"sales", "shops"})
    shop.sql(alter("takings", TAKINGS + BY_CITY))
    with refused("", "takings"):
        shop.sql('DROP MATERIALIZED VIEW "takings$cities"')
    with refused("", "takings"):
        shop.sql('CREATE OR REPLACE MATERIALIZED VIEW "takings$cities" AS SELECT 1 AS one')
    assert dict(shop.sql(QUERY)) == TOTALS
    shop.sql("DROP VIEW takings")
    assert materialized(shop) == set()


def test_drops_need_cascade(shop):
    shop.sql(DEPENDANTS)
    for statement in ("DROP TABLE shops", "DROP VIEW takings"):
        with refused("2BP01", "CASCADE"):
            shop.sql(statement)
    shop.sql("DROP TABLE shops CASCADE")
    assert {row[0] for row in shop.sql("SELECT table_name FROM information_schema.tables")} == {"sales", "tags"}


def test_replacing_a_source_view_reaches_the_materializations(shop):
    shop.sql("CREATE VIEW chosen AS SELECT * FROM sales")
    shop.sql(alter("takings", TAKINGS.replace("source: sales", "source: chosen") + BY_CITY))
    shop.sql("CREATE OR REPLACE VIEW chosen AS SELECT * FROM sales WHERE item = 'mug'")
    assert dict(shop.sql(QUERY)) == {"Oslo": 10, "Rome": 40}
    with refused(""):
        shop.sql("CREATE OR REPLACE VIEW chosen AS SELECT id FROM sales")


def test_a_transaction_sees_its_own_writes_and_can_undo_a_create(shop):
    connection = shop.connect(autocommit=False)
    connection.execute("DELETE FROM sales WHERE id > 1")
    assert connection.execute(QUERY).fetchall() == [("Oslo", 10)]
    assert dict(shop.sql(QUERY)) == TOTALS
    connection.rollback()
    connection.execute(create("brief", TAKINGS + BY_CITY))
    connection.rollback()
    assert materialized(shop) == {"takings$cities"}


def test_a_failing_measure_heals_and_spares_the_others(shop):
    yaml = TAKINGS + "  - {name: inverse, expr: SUM(80 / amount)}" + BY_CITY.replace("[total]", "[total, inverse]")
    shop.sql(alter("takings", yaml))
    shop.sql("UPDATE sales SET amount = 0 WHERE id = 4")
    with refused("22012"):
        shop.sql("SELECT MEASURE(inverse) FROM takings")
    assert dict(shop.sql(QUERY)) == TOTALS | {None: 0}
    shop.sql("DELETE FROM sales WHERE id = 4")
    assert shop.sql("SELECT MEASURE(inverse) FROM takings") == [(14,)]


def test_show_create_gives_a_statement_that_runs(shop):
    statement = shop.sql("SHOW CREATE VIEW takings")[0][-1]
    shop.sql("DROP VIEW takings")
    shop.sql(statement)
    assert (dict(shop.sql(QUERY)), scans(shop, QUERY)) == (TOTALS, {"takings$cities"})


@pytest.mark.parametrize("checkpoint", [False, True], ids=["log", "checkpoint"])
def test_a_restart_keeps_definitions_and_materializations(serve, checkpoint):
    def restarted(server):
        if checkpoint:
            server.sql("CHECKPOINT")
        server.kill()
        return serve(None, "--data-dir", "data")

    server = serve(
        SCRIPT + DEPENDANTS + create("wild", "source: shops\nfields: [{expr: source.*}]"), "--data-dir", "data"
    )
    server.sql("ALTER TABLE shops ADD COLUMN owner TEXT")
    before = described(server, "takings")
    server = restarted(server)
    assert described(server, "takings") == before
    assert [name for kind, name in described(server, "wild") if kind == "field"] == ["shop_id", "city", "staff"]
    assert_all_show(server, TOTALS)

    server.sql(alter("takings", DOUBLING + BY_CITY + "    - {name: wide, type: unaggregated}"))
    server.sql("INSERT INTO shops VALUES (9, 'Rome', 1)")
    server = restarted(server)
    assert_all_show(server, {"Oslo": 60, "Rome": 240})
    server.sql("DELETE FROM sales WHERE id = 1")
    assert_all_show(server, {"Oslo": 40, "Rome": 240})
    server.sql("DROP MATERIALIZED VIEW kept; DROP VIEW above")
    assert scans(server, QUERY) == {"takings$cities"}
    assert scans(server, "SELECT item, MEASURE(receipts) FROM takings GROUP BY ALL") == {"takings$wide"}
    with refused("", "takings"):
        server.sql('DROP MATERIALIZED VIEW "takings$cities"')

    server.sql("DROP VIEW takings CASCADE")
    assert materialized(restarted(server)) == set()


def test_a_script_with_an_alter_runs_again(tmp_path):
    tables = TABLES.split("INSERT")[0] + "INSERT INTO sales (amount, id) SELECT 5, COUNT(*) FROM sales;"
    script = tables + create("takings", TAKINGS + BY_CITY) + alter("takings", DOUBLING + BY_CITY) + QUERY
    for total in (10, 20):
        assert run(script, "--data-dir", "data", cwd=tmp_path) == [{"city": None, "total": total}]
