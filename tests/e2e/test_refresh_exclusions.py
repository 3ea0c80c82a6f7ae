"""Tables whose changes start no refresh, or add no partition to one."""

import pytest

pytest_plugins = ["own_schema"]

TRIGGER = '"excluded_trigger_tables" = "{0}"'
BOTH = TRIGGER + ', "excluded_refresh_tables" = "{0}"'


def pair(own, properties):
    """`a` and `b` have days 1 to 3, and `v` adds them day by day. Then all of `a` changes."""
    for name in "ab":
        own.sql(
            f"CREATE TABLE {name} (day DATE, n INT) PARTITION BY date_trunc('day', day)",
            f"INSERT INTO {name} VALUES ('2024-01-01', 0), ('2024-01-02', 0), ('2024-01-03', 0)",
        )
    own.sql(f"""CREATE MATERIALIZED VIEW v PARTITION BY day REFRESH ASYNC PROPERTIES ({properties.format("a")})
        AS SELECT a.day, a.n + b.n AS n FROM a JOIN b ON a.day = b.day""")
    own.new_runs("v")
    own.sql("UPDATE a SET n = 1")


def shown(own):
    return [n for (n,) in own.sql("SELECT n FROM v ORDER BY day")]


@pytest.mark.parametrize(
    ("properties", "partitions", "sums"),
    [
        (TRIGGER, "p20240101,p20240102,p20240103", [1, 1, 11]),
        (BOTH, "p20240103", [0, 0, 11]),
        (BOTH + ', "refresh_mode" = "FULL"', "p20240101,p20240102,p20240103", [1, 1, 11]),
    ],
    ids=["trigger", "both", "full"],
)
def test_a_change_to_the_other_table_starts_the_refresh(own, properties, partitions, sums):
    pair(own, properties)
    assert (shown(own), own.new_runs("v")) == ([0, 0, 0], [])
    own.sql("UPDATE b SET n = 10 WHERE day = '2024-01-03'")
    assert (shown(own), own.new_runs("v", '"trigger", partitions')) == (sums, [("CHANGE", partitions)])


def test_only_force_publishes_what_an_excluded_table_changed(own):
    pair(own, BOTH)
    own.sql("REFRESH MATERIALIZED VIEW v")
    assert (shown(own), own.state("v", "status, waiting_partitions")) == ([0, 0, 0], ("waiting", 3))
    assert own.sql("SELECT SUM(a.n + b.n) FROM a JOIN b ON a.day = b.day") == [(3,)]
    own.sql("REFRESH MATERIALIZED VIEW v PARTITION START ('2024-01-01') END ('2024-01-02') FORCE")
    assert shown(own) == [1, 0, 0]


def test_one_commit_to_both_tables_refreshes_only_the_partitions_of_the_other(own):
    pair(own, BOTH)
    own.sql("BEGIN; UPDATE a SET n = 2; UPDATE b SET n = 10 WHERE day = '2024-01-03'; COMMIT")
    assert (shown(own), own.new_runs("v")) == ([0, 0, 12], [("p20240103",)])


def test_emptying_the_lists_publishes_what_waits(own):
    pair(own, BOTH)
    own.sql('ALTER MATERIALIZED VIEW v SET ("excluded_trigger_tables" = "", "excluded_refresh_tables" = "")')
    assert (shown(own), own.state("v", "refresh_type")) == ([1, 1, 1], ("ALWAYS",))


@pytest.mark.parametrize(
    ("properties", "partitions", "depots"),
    [(TRIGGER, "p20240301,p20240302", ["Leeds", "Leeds"]), (BOTH, "p20240302", ["York", "Leeds"])],
    ids=["trigger", "both"],
)
def test_two_partitioned_tables_and_a_small_one_without_partitions(own, properties, partitions, depots):
    days = 'PARTITION BY RANGE(sent) (START ("2024-03-01") END ("2024-03-04") EVERY (INTERVAL 1 DAY))'
    own.sql(
        f"CREATE TABLE parcels (sent DATETIME, van INT) {days}",
        f"CREATE TABLE receipts (sent DATETIME, van INT) {days}",
        "CREATE TABLE vans (van INT, depot TEXT)",
        "INSERT INTO parcels VALUES ('2024-03-01 09:00:00', 1), ('2024-03-02 09:00:00', 1)",
        "INSERT INTO vans VALUES (1, 'York')",
        f"""CREATE MATERIALIZED VIEW rounds REFRESH ASYNC PARTITION BY day PROPERTIES ({properties.format("vans")}) AS
        SELECT date_trunc('day', p.sent) AS day, r.van IS NOT NULL AS is_signed, depot
        FROM parcels p LEFT JOIN receipts r ON r.van = p.van AND r.sent = p.sent LEFT JOIN vans ON vans.van = p.van""",
    )
    own.new_runs("rounds")
    own.sql("UPDATE vans SET depot = 'Leeds'", "INSERT INTO receipts VALUES ('2024-03-02 09:00:00', 1)")
    assert own.new_runs("rounds") == [(partitions,)]
    assert own.sql("SELECT is_signed, depot FROM rounds ORDER BY day") == list(zip([False, True], depots, strict=True))
    own.sql("ALTER TABLE parcels DROP PARTITION (p20240301)")
    assert (own.new_runs("rounds"), own.partitions("rounds")) == ([("p20240301",)], {"p20240302": 1})
    own.sql("TRUNCATE TABLE parcels")
    assert own.sql("SELECT * FROM rounds") == []
