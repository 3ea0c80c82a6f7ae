"""Views that hold their changes until a refresh, and what tells of them."""

import json

import pytest

from product import eventually
from refusal import refused
from rewriting import explain

pytest_plugins = ["own_schema"]

QUERY = "SELECT day, SUM(n) AS n FROM t GROUP BY day"
ADD = "UPDATE t SET n = n + 1"
REFRESH = "REFRESH MATERIALIZED VIEW v"
P1, P2, P3 = "p20240101", "p20240102", "p20240103"
ALL = f"{P1},{P2},{P3}"


@pytest.fixture
def own(own):
    own.sql(
        "CREATE TABLE t (day DATE, n INT) PARTITION BY date_trunc('day', day)",
        "INSERT INTO t VALUES ('2024-01-01', 10), ('2024-01-02', 20), ('2024-01-03', 30)",
    )
    return own


def create(own, clauses, query=QUERY, name="v"):
    own.sql(f"CREATE MATERIALIZED VIEW {name} {clauses} AS {query}")
    return own.new_runs(name, '"trigger", state')


def shown(own, name="v"):
    return [n for (n,) in own.sql(f"SELECT n FROM {name} ORDER BY day")]


@pytest.mark.parametrize(
    ("clauses", "kind"),
    [
        ("", "ALWAYS"),
        ("REFRESH ASYNC", "ALWAYS"),
        ("REFRESH IMMEDIATE ASYNC PARTITION BY day", "ALWAYS"),
        ("PARTITION BY day CLUSTER BY n OPTIONS (enable_refresh = false, refresh_interval_minutes = 60)", "ALWAYS"),
        (
            'OPTIONS (max_staleness = INTERVAL "4:0:0" HOUR TO SECOND, allow_non_incremental_definition = true)',
            "ALWAYS",
        ),
        ("REFRESH MANUAL", "MANUAL"),
        ("REFRESH IMMEDIATE", "MANUAL"),
        ('COMMENT "sums" DISTRIBUTED BY HASH(day) BUCKETS 2 REFRESH MANUAL PARTITION BY day ORDER BY (day)', "MANUAL"),
        ("PARTITION BY date_trunc('month', day) DISTRIBUTED BY RANDOM REFRESH MANUAL", "MANUAL"),
        ("REFRESH ASYNC EVERY (INTERVAL 1 DAY)", "SCHEDULE"),
        ("REFRESH SCHEDULE START ('2200-01-01 10:00:00') EVERY (INTERVAL 1 SECOND)", "SCHEDULE"),
        ('REFRESH ASYNC PROPERTIES ("excluded_trigger_tables" = "t")', "ASYNC"),
    ],
)
def test_each_policy_shows_a_write_at_once_or_after_a_refresh(own, clauses, kind):
    create(own, clauses)
    statement = own.sql("SHOW CREATE MATERIALIZED VIEW v")[0][-1]
    own.sql("DROP MATERIALIZED VIEW v", statement, ADD)
    is_held = kind != "ALWAYS"
    assert shown(own) == ([10, 20, 30] if is_held else [11, 21, 31])
    assert own.state("v", "refresh_type, status") == (kind, "waiting" if is_held else "fresh")
    own.sql(REFRESH)
    assert (shown(own), own.state("v")) == ([11, 21, 31], ("fresh",))


def test_a_deferred_view_is_empty_until_its_first_refresh(own):
    assert create(own, "REFRESH DEFERRED MANUAL") == []
    assert shown(own) == [] and len(own.sql(QUERY)) == 3
    own.sql(f"CALL BQ.REFRESH_MATERIALIZED_VIEW('{own.name}.v')")
    assert shown(own) == [10, 20, 30]


def test_a_deferred_view_with_no_schedule_catches_up_at_the_first_change(own):
    create(own, "REFRESH DEFERRED ASYNC")
    assert shown(own) == []
    own.sql(f"{ADD} WHERE n = 10")
    assert shown(own) == [11, 20, 30]


def test_a_refresh_covers_the_changed_partitions_in_its_range(own):
    assert create(own, "PARTITION BY day REFRESH MANUAL") == [("CREATE", "SUCCESS")]
    own.sql(f"{ADD} WHERE n > 10")
    assert own.partitions("v", "waiting_changes") == {P1: 0, P2: 2, P3: 2}
    assert own.state("v", "waiting_partitions, waiting_changes, table_rows") == (2, 4, 3)
    own.sql(f'{REFRESH} PARTITION START ("2024-01-01") END ("2024-01-03") WITH SYNC MODE')
    assert shown(own) == [10, 21, 30]
    ((*run, extra),) = own.new_runs("v", '"trigger", is_forced, partitions, partition_count, changes, extra_message')
    assert (run, json.loads(extra)["mvPartitionsToRefresh"]) == (["MANUAL", False, P2, 1, 2], [P2])
    times = own.partitions("v", "last_refresh_time")
    assert times[P1] == times[P3] < times[P2]
    own.sql(f"{REFRESH} FORCE")
    assert (shown(own), own.new_runs("v", "is_forced, partitions")) == ([10, 21, 31], [(True, ALL)])
    last = "last_refresh_state, last_refresh_force_refresh, last_refresh_mv_refresh_partitions, waiting_changes"
    assert own.state("v", last) == ("SUCCESS", True, ALL, 0)


def test_changes_that_cancel_leave_nothing_waiting(own):
    create(own, "PARTITION BY day REFRESH MANUAL")
    own.sql(ADD, "UPDATE t SET n = n - 1")
    assert own.state("v", "status, waiting_partitions, waiting_changes") == ("fresh", 0, 0)


@pytest.mark.parametrize(
    ("expression", "column"),
    [
        ("date_trunc('month', day)", "day"),
        ("str2date(day, '%Y/%m')", "to_char(day, '%Y/%m')"),
    ],
)
def test_a_view_is_partitioned_by_an_expression(own, expression, column):
    create(own, f"PARTITION BY {expression} REFRESH MANUAL", f"SELECT {column} AS day, n FROM t")
    own.sql("INSERT INTO t VALUES ('2023-12-31', 1), ('2024-02-01', 40)")
    own.sql(f"{REFRESH} PARTITION START ('2024-02-01') END ('2024-03-01')")
    assert sorted(shown(own)) == [10, 20, 30, 40]


def test_a_dropped_partition_leaves_a_held_view_at_its_refresh(own):
    create(own, "PARTITION BY day REFRESH MANUAL")
    own.sql(f"ALTER TABLE t DROP PARTITION {P1}")
    assert shown(own) == [10, 20, 30]
    own.sql(REFRESH)
    assert (own.partitions("v"), own.new_runs("v")) == ({P2: 1, P3: 1}, [(P1,)])


def test_each_run_of_a_split_refresh_is_a_row_and_an_epoch(own):
    create(own, 'PARTITION BY day REFRESH MANUAL PROPERTIES ("partition_refresh_number" = "2")')
    subscriber = own.follow("v")
    subscriber.next_epoch(3)
    own.sql(ADD, REFRESH)
    runs = own.new_runs("v", "partitions, job_id")
    assert [run[0] for run in runs] == [f"{P1},{P2}", P3] and runs[0][1] == runs[1][1]
    assert subscriber.next_epoch(4)[1] == ["-1 2024-01-01 10", "-1 2024-01-02 20", "1 2024-01-01 11", "1 2024-01-02 21"]
    assert subscriber.next_epoch(2)[1] == ["-1 2024-01-03 30", "1 2024-01-03 31"]


def test_dependants_get_the_net_change_at_the_refresh(own):
    create(own, "REFRESH MANUAL")
    create(own, "", "SELECT SUM(n)::INT AS n FROM v", "total")
    subscriber = own.follow("total")
    assert subscriber.next_epoch(1)[1] == ["1 60"]
    own.sql(ADD, ADD)
    create(own, "", "SELECT * FROM v", "later")
    assert (own.sql("SELECT * FROM total"), shown(own, "later")) == ([(60,)], [10, 20, 30])
    own.sql(f"{REFRESH} WITH ASYNC MODE")
    assert subscriber.next_epoch(2)[1] == ["-1 60", "1 66"]
    assert shown(own, "later") == [12, 22, 32]
    eventually(lambda: own.state("v", "last_refresh_state, status"), ("SUCCESS", "fresh"))


def test_a_transaction_does_not_see_its_writes_in_a_held_view(own):
    create(own, "REFRESH MANUAL")
    create(own, "", "SELECT * FROM v", "above")
    own.sql("BEGIN", ADD)
    assert shown(own) == shown(own, "above") == [10, 20, 30]
    assert own.sql(f"{QUERY} ORDER BY day")[0][1] == 11
    own.sql("ROLLBACK")


def test_a_schedule_runs_by_itself(own):
    create(own, "REFRESH ASYNC EVERY (INTERVAL 1 SECOND)", "SELECT SUM(n) FROM t")
    subscriber = own.follow("v")
    subscriber.next_epoch(1)
    own.sql(ADD)
    assert subscriber.next_epoch(2)[1] == ["-1 60", "1 63"]
    assert ("SCHEDULE", 2) in own.new_runs("v", '"trigger", changes')
    assert own.state("v", "next_refresh_time > last_refresh_start_time") == (True,)


def test_enable_refresh_pauses_automatic_refreshes(own):
    create(own, "REFRESH ASYNC EVERY (INTERVAL 1 DAY) OPTIONS (enable_refresh = false)")
    own.sql(ADD)
    assert own.state("v", "status, next_refresh_time") == ("waiting", None)
    own.sql("ALTER MATERIALIZED VIEW v SET OPTIONS (enable_refresh = true)")
    eventually(lambda: shown(own), [11, 21, 31])


def test_an_automatic_refresh_covers_only_the_newest_partitions(own):
    create(own, 'PARTITION BY day REFRESH ASYNC PROPERTIES ("auto_refresh_partitions_limit" = "2")')
    own.sql(REFRESH, ADD)
    assert shown(own) == [10, 21, 31]
    own.sql(REFRESH)
    assert shown(own) == [11, 21, 31]


@pytest.mark.parametrize("scheme", ["ASYNC", "MANUAL"])
def test_a_view_keeps_only_its_newest_partitions(own, scheme):
    create(own, f'PARTITION BY day REFRESH {scheme} PROPERTIES ("partition_ttl_number" = "2")')
    own.sql("INSERT INTO t VALUES ('2024-01-04', 40)", ADD, REFRESH)
    assert shown(own) == [31, 41]
    assert (len(own.sql(QUERY)), explain(own.db, QUERY).scans) == (4, {f"{own.name}.t"})


@pytest.mark.parametrize("clauses", ["", "REFRESH MANUAL"])
def test_an_inactive_view_is_read_but_not_refreshed_or_used(own, clauses):
    create(own, clauses)
    own.sql("ALTER MATERIALIZED VIEW v INACTIVE")
    assert explain(own.db, QUERY).scans == {f"{own.name}.t"}
    own.sql(ADD)
    with refused("", "inactive", "ACTIVE"):
        own.sql(REFRESH)
    assert (shown(own), own.state("v", "status, is_active")) == ([10, 20, 30], ("inactive", False))
    own.sql("ALTER MATERIALIZED VIEW v ACTIVE")
    assert (shown(own), own.state("v", "is_active, inactive_reason")) == ([11, 21, 31], (True, None))
    assert explain(own.db, QUERY).scans == {f"{own.name}.v"}


def test_the_scheme_and_properties_are_altered(own):
    create(own, "PARTITION BY day")
    own.sql("ALTER MATERIALIZED VIEW v REFRESH MANUAL", ADD)
    assert shown(own) == [10, 20, 30]
    own.new_runs("v")
    own.sql('ALTER MATERIALIZED VIEW v SET ("partition_refresh_number" = "1")', REFRESH)
    assert own.new_runs("v") == [(P1,), (P2,), (P3,)]
    statement = own.sql("SHOW CREATE MATERIALIZED VIEW v")[0][-1]
    assert "MANUAL" in statement and "partition_refresh_number" in statement
    own.sql(ADD, "ALTER MATERIALIZED VIEW v REFRESH ASYNC")
    assert shown(own) == [12, 22, 32]
    own.sql(ADD)
    assert shown(own) == [13, 23, 33]


def test_rename_and_swap_move_only_the_names(own):
    create(own, "REFRESH MANUAL")
    create(own, "", "SELECT day, -n AS n FROM t", "other")
    create(own, "", "SELECT * FROM v", "above")
    own.sql("CREATE VIEW plain AS SELECT * FROM v", ADD, "ALTER MATERIALIZED VIEW v SWAP WITH other")
    assert (shown(own), shown(own, "other")) == ([-11, -21, -31], [10, 20, 30])
    own.sql("ALTER MATERIALIZED VIEW other RENAME held", "REFRESH MATERIALIZED VIEW held")
    assert shown(own, "held") == shown(own, "above") == shown(own, "plain") == [11, 21, 31]
    assert "held" in own.sql("SHOW CREATE MATERIALIZED VIEW held")[0][-1]
    with refused("42P01", "other"):
        own.sql(f"SELECT * FROM {own.name}.other")


def test_replacing_a_view_changes_its_policy_too(own):
    create(own, "REFRESH MANUAL")
    create(own, "", "SELECT * FROM v", "above")
    own.sql(ADD, f"CREATE OR REPLACE MATERIALIZED VIEW v AS {QUERY}", ADD)
    assert shown(own, "above") == [12, 22, 32]
    own.sql(f"CREATE OR REPLACE MATERIALIZED VIEW v PARTITION BY day REFRESH MANUAL AS {QUERY}", ADD)
    assert shown(own, "above") == [12, 22, 32]
    own.sql(REFRESH)
    assert shown(own, "above") == [13, 23, 33]


def test_a_failed_refresh_leaves_the_last_good_result(own):
    create(own, "PARTITION BY day REFRESH MANUAL", "SELECT day, DIV(60, n) AS n FROM t")
    create(own, "", "SELECT * FROM v", "above")
    own.sql("UPDATE t SET n = n - 10")
    with refused("22012", "zero"):
        own.sql(REFRESH)
    assert shown(own) == shown(own, "above") == [6, 3, 2]
    ((state, code, message),) = own.new_runs("v", "state, error_code, error_message")
    assert (state, code) == ("FAILED", "22012") and "zero" in message
    assert own.state("v", "last_refresh_state, last_refresh_error_message") == ("FAILED", message)
    with refused("22012"):
        own.sql("SELECT day, DIV(60, n) AS n FROM t")
    own.sql("DELETE FROM t WHERE n = 0", REFRESH)
    assert shown(own) == shown(own, "above") == [6, 3]
    assert own.state("v", "status, last_refresh_error_message") == ("fresh", None)


@pytest.mark.parametrize(
    ("properties", "when_fresh", "when_behind"),
    [
        ('"query_rewrite_consistency" = "checked"', "v", "t"),
        ('"query_rewrite_consistency" = "loose"', "v", "v"),
        ('"query_rewrite_consistency" = "force_mv"', "v", "v"),
        ('"query_rewrite_consistency" = "disable"', "t", "t"),
        ('"mv_rewrite_staleness_second" = "86400"', "v", "v"),
    ],
)
def test_rewrite_reads_a_view_that_is_behind_only_if_it_allows_that(own, properties, when_fresh, when_behind):
    create(own, f"REFRESH MANUAL PROPERTIES ({properties})")
    total = "SELECT SUM(n) FROM t"
    assert (own.sql(total), explain(own.db, total).scans) == ([(60,)], {f"{own.name}.{when_fresh}"})
    own.sql(ADD)
    plan = explain(own.db, total)
    assert (own.sql(total), plan.scans) == ([(60 if when_behind == "v" else 63,)], {f"{own.name}.{when_behind}"})
    assert (f"{own.name}.v" in plan.skipped) == (when_behind == "t")
    own.sql(REFRESH)
    assert own.sql(total) == [(63,)]


def test_a_prepared_query_follows_whether_the_view_is_behind(own):
    create(own, "REFRESH MANUAL")
    for statement, total in [(REFRESH, 60), (ADD, 63), (REFRESH, 63), (ADD, 66)]:
        own.sql(statement)
        assert own.db.execute("SELECT SUM(n) FROM t", prepare=True).fetchall() == [(total,)]


def test_rewrite_passes_over_a_fresh_view_of_one_that_is_behind(own):
    create(own, "REFRESH MANUAL", "SELECT day, n FROM t")
    create(own, "", "SELECT SUM(n) AS n FROM v", "above")
    own.sql(ADD)
    assert own.sql("SELECT SUM(n) FROM t") == [(63,)]
    assert own.sql("SELECT SUM(n) FROM v") == [(60,)]


def test_a_held_view_does_not_answer_from_a_fresh_one(own):
    create(own, "REFRESH MANUAL", "SELECT day, SUM(n) AS n, AVG(n) AS mean FROM t GROUP BY day")
    create(own, "", name="live")
    own.sql(ADD)
    assert own.sql("SELECT SUM(n), AVG(mean) FROM v") == [(60, 20.0)]
    assert own.sql("SELECT n FROM v WHERE day = '2024-01-02'") == [(20,)]


def test_the_history_of_runs_is_bounded(own):
    create(own, 'PARTITION BY n REFRESH MANUAL PROPERTIES ("partition_refresh_number" = "1")', "SELECT n FROM t")
    own.sql("INSERT INTO t SELECT DATE '2024-01-01', value FROM generate_series(101, 1110)", REFRESH)
    assert {name for (name,) in own.new_runs("v")} == {f"p{n}" for n in range(111, 1111)}


@pytest.mark.parametrize(
    ("clauses", "words"),
    [
        ("PARTITION BY missing", ["missing"]),
        ('PROPERTIES ("partition_refresh_numbers" = "1")', ["partition_refresh_numbers"]),
        ('PARTITION BY day PROPERTIES ("partition_refresh_number" = "0.5")', ["partition_refresh_number"]),
        ('REFRESH ASYNC PROPERTIES ("excluded_trigger_tables" = "t, nowhere")', ["nowhere"]),
        ('REFRESH ASYNC PROPERTIES ("excluded_refresh_tables" = "unread")', ["unread"]),
        ('PROPERTIES ("query_rewrite_consistency" = "sloppy")', ["sloppy", "loose"]),
        ('PROPERTIES ("refresh_mode" = "SOME")', ["refresh_mode"]),
        ('PROPERTIES ("partition_ttl" = "1 DAY")', ["partition_ttl"]),
        ("OPTIONS (enable_refrsh = true)", ["enable_refrsh"]),
        ("OPTIONS (refresh_interval_minutes = -1)", ["refresh_interval_minutes"]),
        ("REFRESH ASYNC EVERY (INTERVAL 0 SECOND)", ["EVERY"]),
        ("REFRESH ASYNC START ('soon') EVERY (INTERVAL 1 DAY)", ["soon"]),
        ("REFRESH MANUAL REFRESH ASYNC", ["REFRESH"]),
    ],
)
def test_a_bad_definition_makes_no_view(own, clauses, words):
    own.sql("CREATE TABLE unread (n INT)")
    with refused("", *words):
        create(own, clauses)
    assert own.sql("SHOW MATERIALIZED VIEWS") == []


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("REFRESH MATERIALIZED VIEW nowhere", ["nowhere"]),
        ("REFRESH MATERIALIZED VIEW t", ["materialized view"]),
        ("CALL BQ.REFRESH_MATERIALIZED_VIEW('nowhere')", ["nowhere"]),
        (f"{REFRESH} PARTITION START ('early') END ('2024-01-09')", ["early"]),
        (f"{REFRESH} PARTITION START ('2024-01-09') END ('2024-01-01')", ["START"]),
        ("REFRESH MATERIALIZED VIEW whole PARTITION START ('2024-01-01') END ('2024-01-09')", ["whole", "partition"]),
        (f"BEGIN; {REFRESH}", ["transaction"]),
        ("ALTER MATERIALIZED VIEW v RENAME t", ["exists"]),
        ("ALTER MATERIALIZED VIEW v SWAP WITH t", ["materialized view"]),
        ('ALTER MATERIALIZED VIEW v SET ("partition_ttl_number" = "1", "colour" = "red")', ["colour"]),
        ('ALTER MATERIALIZED VIEW v SET ("excluded_refresh_tables" = "nowhere")', ["nowhere"]),
    ],
)
def test_a_bad_statement_names_its_fault_and_changes_nothing(own, statement, words):
    create(own, "PARTITION BY day REFRESH MANUAL")
    create(own, "REFRESH MANUAL", name="whole")
    own.sql(ADD)
    with refused("", *words):
        own.sql(*statement.split("; "))
    own.sql("ROLLBACK")
    assert shown(own) == shown(own, "whole") == [10, 20, 30]


def test_a_first_refresh_has_the_rows_that_its_own_message_wrote(own):
    own.sql(f"{ADD}; CREATE MATERIALIZED VIEW v REFRESH MANUAL AS {QUERY}")
    assert shown(own) == [11, 21, 31]
