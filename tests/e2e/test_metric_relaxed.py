"""Metric views whose materializations are published on a schedule or on demand."""

from metric_shop import BY_CITY, TABLES, TAKINGS
from metric_star import alter, create, scans
from product import eventually
from readers import Simple, new_user

QUERY = "SELECT city, MEASURE(total) FROM takings GROUP BY ALL"
RELAXED = TAKINGS + BY_CITY.replace("mode: fresh", "mode: relaxed")
BEFORE, AFTER = {"Oslo": 30, "Rome": 40, None: 80}, {"Oslo": 32, "Rome": 41, None: 81}
ADD = "UPDATE sales SET amount = amount + 1"


def test_matching_queries_read_the_last_refresh(serve):
    server = serve(TABLES + create("takings", RELAXED), "--data-dir", "data")
    server.sql(ADD)
    server.kill()
    server = serve(None, "--data-dir", "data")
    assert (dict(server.sql(QUERY)), scans(server, QUERY)) == (BEFORE, {"takings$cities"})
    assert server.sql("SELECT MEASURE(total) FROM takings") == [(150,)]
    assert server.sql("SELECT MEASURE(total) FROM takings WHERE item = 'pan'") == [(21,)]
    assert dict(server.sql(f"SET rewrite = off; {QUERY}")) == AFTER
    server.sql("REFRESH MATERIALIZED VIEW takings")
    assert dict(server.sql(QUERY)) == AFTER


def test_a_view_that_is_computed_for_its_reader_is_not_answered_from_the_last_refresh(serve):
    by_item = """
source: sales
fields: [{name: item, expr: item}]
measures: [{name: total, expr: SUM(amount)}]
materialization:
  mode: relaxed
  materialized_views: [{name: items, type: aggregated, dimensions: [item], measures: [total]}]
"""
    server = serve(TABLES + create("takings", by_item))
    server.sql(f"""
        CREATE MATERIALIZED VIEW whole AS SELECT SUM(amount) AS total FROM sales;
        {new_user("ana")} GRANT SELECT ON SCHEMA public TO ana;
        CREATE ROW ACCESS POLICY mugs ON sales GRANT TO (ana) FILTER USING (item = 'mug');
        {ADD}""")
    ana = Simple(server, "ana")
    assert ana("SELECT MEASURE(total) FROM takings") == [("50",)]
    assert ana("SELECT total FROM whole") == [("52",)]


def test_one_refresh_publishes_every_materialization(serve):
    server = serve(TABLES + create("takings", RELAXED + "    - {name: wide, type: unaggregated}") + ADD)
    pans = "SELECT MEASURE(total) FROM takings WHERE item = 'pan'"
    assert (dict(server.sql(QUERY)), server.sql(pans)) == (BEFORE, [(20,)])
    server.sql("REFRESH MATERIALIZED VIEW takings")
    assert (dict(server.sql(QUERY)), server.sql(pans)) == (AFTER, [(21,)])


def test_a_schedule_publishes_and_fresh_mode_ends_it(serve):
    server = serve(TABLES + create("takings", RELAXED + "  schedule: every 1 second") + ADD)
    kind = "SELECT refresh_type FROM information_schema.materialized_views"
    eventually(lambda: dict(server.sql(QUERY)), AFTER)
    assert server.sql(kind) == [("SCHEDULE",)]
    server.sql(alter("takings", TAKINGS + BY_CITY))
    server.sql("UPDATE sales SET amount = amount - 1")
    assert (dict(server.sql(QUERY)), server.sql(kind)) == (BEFORE, [("ALWAYS",)])
