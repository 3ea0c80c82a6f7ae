"""Partitioned tables: each way to divide them, their statements, expiry and pruning."""

from datetime import UTC, datetime, timedelta

import pytest

from refusal import refused
from rewriting import analyze, explain

pytest_plugins = ["own_schema"]

COLUMNS = "n INT, day DATE, ts TIMESTAMP, city TEXT"
ROWS = """INSERT INTO t VALUES (7, '2024-01-31', '2024-01-31 05:59:59', 'oslo'),
    (10, '2024-02-01', '2024-02-01 00:00:00', 'rome'), (19, '2024-02-01', '2024-02-01 00:59:00', 'oslo')"""
BY_DAY = {"p20240131": 1, "p20240201": 2}
BY_HOUR = {"p2024013105": 1, "p2024020100": 2}
BY_MONTH = {"p202401": 1, "p202402": 2}
DAILY = f"CREATE TABLE t ({COLUMNS}) PARTITION BY date_trunc('day', ts)"
RANGED = """CREATE TABLE t (n INT) PARTITION BY RANGE(n)
    (PARTITION low VALUES LESS THAN ("10"), PARTITION high VALUES [("20"), ("30")))"""
LISTED = """CREATE TABLE t (city TEXT) PARTITION BY LIST (city)
    (PARTITION north VALUES IN ("oslo", "turku"), PARTITION south VALUES IN ("rome"))"""


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("date_trunc('hour', ts)", BY_HOUR),
        ("date_trunc('day', ts)", BY_DAY),
        ("date_trunc('month', day)", BY_MONTH),
        ("date_trunc('year', ts)", {"p2024": 3}),
        ("time_slice(ts, INTERVAL 6 hour)", {"p2024013100": 1, "p2024020100": 2}),
        ("DATE(ts)", BY_DAY),
        ("TIMESTAMP_TRUNC(ts, HOUR)", BY_HOUR),
        ("DATE_TRUNC(day, MONTH)", BY_MONTH),
        ("day", BY_DAY),
        ("n", {"p7": 1, "p10": 1, "p19": 1}),
        ("day, city", {"p20240131_oslo": 1, "p20240201_rome": 1, "p20240201_oslo": 1}),
        ("(day, city)", {"p20240131_oslo": 1, "p20240201_rome": 1, "p20240201_oslo": 1}),
        ("RANGE_BUCKET(n, GENERATE_ARRAY(0, 30, 10))", {"p0": 1, "p10": 2}),
        (
            'RANGE(day) (PARTITION old VALUES LESS THAN ("2024-02-01"), PARTITION rest VALUES LESS THAN MAXVALUE)',
            {"old": 1, "rest": 2},
        ),
        ('RANGE(n) (PARTITION a VALUES [("0"), ("10")), PARTITION b VALUES [("10"), ("20")))', {"a": 1, "b": 2}),
        ('RANGE(day) (START ("2024-01-31") END ("2024-02-03") EVERY (INTERVAL 1 DAY))', BY_DAY | {"p20240202": 0}),
        ("LIST (city) (PARTITION a VALUES IN ('oslo', 'turku'), PARTITION b VALUES IN ('rome'))", {"a": 2, "b": 1}),
    ],
)
def test_each_scheme_places_its_rows_and_is_shown_as_it_runs(own, scheme, expected):
    own.sql(f"CREATE TABLE t ({COLUMNS}) PARTITION BY {scheme}", ROWS)
    assert own.partitions("t") == expected
    assert own.lines("SELECT n FROM t") == ["10", "19", "7"]
    statement = own.sql("SHOW CREATE TABLE t")[0][-1]
    own.sql("DROP TABLE t", statement, ROWS)
    assert own.partitions("t") == expected


def test_show_partitions_gives_the_bounds_and_sizes(own):
    own.sql(RANGED, "INSERT INTO t VALUES (20), (20), (29)")
    columns = "partition_name, lower_bound, upper_bound, total_rows, total_bytes, expires_at"
    shown = own.sql("SHOW PARTITIONS FROM t")
    assert [row[:4] for row in shown] == [("low", None, "10", 0), ("high", "20", "30", 3)]
    assert shown[0][4] < shown[1][4]
    assert sorted(own.about("partitions", "t", f"{columns}, last_refresh_time, waiting_changes")) == sorted(shown)


def test_starrocks_storage_clauses_are_accepted_with_a_notice(own):
    notices = []
    own.db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    own.sql(
        """CREATE TABLE t (day DATE NOT NULL, n INT) DUPLICATE KEY(day) PARTITION BY date_trunc('day', day)
        DISTRIBUTED BY HASH(n) BUCKETS 4 PROPERTIES ("replication_num" = "1")""",
        "CREATE TABLE k (day DATE NOT NULL, n INT) PRIMARY KEY(day, n) PARTITION BY day",
        "CREATE TABLE b (day DATE, n INT) PARTITION BY day CLUSTER BY n",
        "INSERT INTO t VALUES ('2024-01-01', 1), ('2024-01-01', 1)",
    )
    assert own.partitions("t") == {"p20240101": 2}
    assert all(clause in " ".join(notices) for clause in ("DISTRIBUTED BY", "CLUSTER BY")), notices
    with refused("23505"):
        own.sql("INSERT INTO k VALUES ('2024-01-01', 1), ('2024-01-01', 1)")


def test_a_keyed_row_moves_between_partitions(own):
    own.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, day DATE) PARTITION BY day",
        "INSERT INTO t VALUES (1, '2024-01-01'), (2, '2024-01-01'), (3, NULL)",
        "UPDATE t SET day = '2024-01-02' WHERE id = 1",
    )
    assert own.partitions("t") == {"p20240101": 1, "p20240102": 1, "p$null": 1}
    with refused("23505"):
        own.sql("INSERT INTO t VALUES (2, '2024-01-03')")
    own.sql("ALTER TABLE t DROP PARTITION p20240101", "INSERT INTO t VALUES (2, '2024-01-03')")
    assert own.lines("SELECT * FROM t WHERE id IN (1, 2, 3)") == ["1 2024-01-02", "2 2024-01-03", "3 None"]


@pytest.mark.parametrize(
    ("removal", "left"),
    [
        ("ALTER TABLE t DROP PARTITION p20240102", {1: 1, 3: 1, 4: 1}),
        ("ALTER TABLE t DROP PARTITION IF EXISTS p20240102 FORCE", {1: 1, 3: 1, 4: 1}),
        ("ALTER TABLE t DROP PARTITION IF EXISTS p20240109", {1: 1, 2: 1, 3: 1, 4: 1}),
        ("ALTER TABLE t DROP PARTITION (p20240101, p20240104)", {2: 1, 3: 1}),
        ("ALTER TABLE t DROP PARTITIONS (p20240101, p20240104)", {2: 1, 3: 1}),
        ('ALTER TABLE t DROP PARTITIONS START ("2024-01-02") END ("2024-01-04") EVERY (INTERVAL 1 DAY)', {1: 1, 4: 1}),
        ("ALTER TABLE t DROP PARTITIONS WHERE ts < '2024-01-03'", {3: 1, 4: 1}),
        ("ALTER TABLE t DROP PARTITIONS WHERE ts < '2024-01-02 23:00:00'", {2: 1, 3: 1, 4: 1}),
        ("TRUNCATE TABLE t PARTITION (p20240101, p20240103)", {1: 0, 2: 1, 3: 0, 4: 1}),
        ("TRUNCATE TABLE t", {1: 0, 2: 0, 3: 0, 4: 0}),
    ],
)
@pytest.mark.parametrize("kind", ["", "WITH (envelope = 'append')"], ids=["plain", "append"])
def test_a_removal_takes_whole_partitions_out_of_the_table_and_its_view(own, kind, removal, left):
    own.sql(
        f"CREATE TABLE t (n INT, ts TIMESTAMP) PARTITION BY date_trunc('day', ts) {kind}",
        "CREATE MATERIALIZED VIEW v AS SELECT MIN(n) AS least, MAX(n) AS most, COUNT(*) AS n FROM t",
        "INSERT INTO t VALUES " + ", ".join(f"({n}, '2024-01-0{n} 12:00:00')" for n in (1, 2, 3, 4)),
        removal,
    )
    kept = [n for n, rows in left.items() if rows]
    assert own.partitions("t") == {f"p2024010{n}": rows for n, rows in left.items()}
    assert own.sql("SELECT n FROM t ORDER BY n") == [(n,) for n in kept]
    assert own.sql("SELECT * FROM v") == [(min(kept, default=None), max(kept, default=None), len(kept))]
    own.sql("INSERT INTO t VALUES (9, '2024-01-02 00:00:00')")
    assert own.sql("SELECT most, n FROM v") == [(9, len(kept) + 1)]


def test_a_declared_partition_is_added_and_dropped(own):
    own.sql(
        RANGED,
        'ALTER TABLE t ADD PARTITION middle VALUES [("10"), ("20"))',
        'ALTER TABLE t ADD PARTITION IF NOT EXISTS middle VALUES [("10"), ("20"))',
        "ALTER TABLE t ADD PARTITION top VALUES LESS THAN MAXVALUE",
        "INSERT INTO t VALUES (9), (10), (19), (30)",
    )
    assert own.partitions("t") == {"low": 1, "middle": 2, "high": 0, "top": 1}
    own.sql("ALTER TABLE t DROP PARTITION middle")
    with refused("23514", "15"):
        own.sql("INSERT INTO t VALUES (15)")
    own.sql("DROP TABLE t", LISTED, "ALTER TABLE t ADD PARTITION west VALUES IN ('cork')")
    own.sql("INSERT INTO t VALUES ('cork'), ('turku')")
    assert own.partitions("t") == {"north": 1, "south": 0, "west": 1}


@pytest.mark.parametrize(
    ("table", "statement", "words"),
    [
        (RANGED, "ALTER TABLE t DROP PARTITION nowhere", ["nowhere"]),
        (RANGED, "ALTER TABLE t DROP PARTITION (low, nowhere)", ["nowhere"]),
        (RANGED, "TRUNCATE TABLE t PARTITION (low, nowhere)", ["nowhere"]),
        (RANGED, 'ALTER TABLE t ADD PARTITION wide VALUES [("15"), ("21"))', ["wide", "high"]),
        (RANGED, 'ALTER TABLE t ADD PARTITION low VALUES [("40"), ("50"))', ["low"]),
        (RANGED, 'ALTER TABLE t ADD PARTITION back VALUES [("50"), ("40"))', ["back"]),
        (RANGED, 'ALTER TABLE t ADD PARTITION odd VALUES [("forty"), ("50"))', ["forty"]),
        (RANGED, "INSERT INTO t VALUES (2), (15)", ["15", "partition"]),
        (RANGED, "INSERT INTO t VALUES (30)", ["30", "partition"]),
        (RANGED, "UPDATE t SET n = 15", ["15", "partition"]),
        (RANGED, 'ALTER TABLE t SET ("partition_ttl" = "2 DAY")', ["partition_ttl"]),
        (LISTED, "INSERT INTO t VALUES ('rome'), ('lima')", ["lima", "partition"]),
        (LISTED, "ALTER TABLE t ADD PARTITION more VALUES IN ('turku')", ["more", "north"]),
        (DAILY, 'ALTER TABLE t ADD PARTITION p VALUES LESS THAN ("2020-01-01")', ["ADD PARTITION"]),
        (DAILY, "ALTER TABLE t DROP PARTITIONS WHERE city = 'oslo'", ["city"]),
        (DAILY, 'ALTER TABLE t SET ("partition_live_number" = "1", "partition_tll" = "1 DAY")', ["partition_tll"]),
        (DAILY, "ALTER TABLE t SET OPTIONS (partition_expiration_days = -1)", ["partition_expiration_days"]),
        (DAILY, 'ALTER TABLE t SET ("partition_ttl" = "2 EONS")', ["partition_ttl"]),
        (DAILY, "BEGIN; ALTER TABLE t DROP PARTITION p20240131", ["transaction"]),
        (DAILY, "BEGIN; TRUNCATE TABLE t PARTITION (p20240131)", ["transaction"]),
    ],
)
def test_a_bad_statement_names_its_fault_and_changes_nothing(own, table, statement, words):
    rows = {RANGED: "INSERT INTO t VALUES (1)", LISTED: "INSERT INTO t VALUES ('oslo')", DAILY: ROWS}[table]
    own.sql(table, rows)
    before = own.partitions("t"), own.lines("SELECT * FROM t")
    with refused("", *words):
        own.sql(*statement.split("; "))
    own.sql("ROLLBACK")
    assert (own.partitions("t"), own.lines("SELECT * FROM t")) == before


@pytest.mark.parametrize(
    ("clauses", "words"),
    [
        ("PARTITION BY missing", ["missing"]),
        ("PARTITION BY date_trunc('day', city)", ["city"]),
        ("PARTITION BY date_trunc('eon', ts)", ["eon"]),
        ("PARTITION BY n + 1", ["n + 1"]),
        ("PARTITION BY time_slice(ts, INTERVAL 0 day)", []),
        ("PARTITION BY RANGE_BUCKET(n, GENERATE_ARRAY(0, 10, 0))", []),
        (
            'PARTITION BY RANGE(n) (PARTITION one VALUES [("0"), ("5")), PARTITION two VALUES [("4"), ("9")))',
            ["one", "two"],
        ),
        ('PARTITION BY RANGE(n) (PARTITION p VALUES LESS THAN ("1"), PARTITION p VALUES LESS THAN ("2"))', ['"p"']),
        ('PARTITION BY RANGE(n) (START ("0") END ("2000000000") EVERY (1))', ["partitions"]),
        ('PARTITION BY day PROPERTIES ("partition_live_numbr" = "3")', ["partition_live_numbr"]),
        ('PARTITION BY day PROPERTIES ("partition_live_number" = "many")', ["partition_live_number"]),
        ("PARTITION BY city OPTIONS (partition_expiration_days = 1)", ["by time"]),
        ("OPTIONS (partition_expiration_days = 1)", ["PARTITION BY"]),
    ],
)
def test_a_bad_definition_makes_no_table(own, clauses, words):
    with refused("", *words):
        own.sql(f"CREATE TABLE t ({COLUMNS}) {clauses}")
    assert own.sql("SHOW TABLES") == []


def test_a_table_without_partitions_refuses_their_statements(own):
    own.sql("CREATE TABLE t AS SELECT 1 AS n")
    for statement in ("ALTER TABLE t DROP PARTITION p1", "TRUNCATE TABLE t PARTITION (p1)"):
        with refused("", "partition"):
            own.sql(statement)
    assert own.sql("SELECT * FROM t") == [(1,)]


def days_ago(days):
    return datetime.now(UTC).date() - timedelta(days)


@pytest.mark.parametrize(
    "age", ["OPTIONS (partition_expiration_days = 30.5)", 'PROPERTIES ("partition_ttl" = "1 MONTH")']
)
def test_a_late_row_is_counted_and_a_late_upsert_deletes_its_key(own, age):
    recent, old = days_ago(5), days_ago(50)
    own.sql(
        f"CREATE TABLE t (id INT PRIMARY KEY, day DATE) PARTITION BY day {age}",
        "CREATE MATERIALIZED VIEW v AS SELECT ARRAY_AGG(id) FROM t",
        f"INSERT INTO t VALUES (1, '{recent}'), (2, '{recent}'), (3, '{old}'), (4, NULL)",
        f"INSERT INTO t VALUES (2, '{old}') ON CONFLICT (id) DO UPDATE SET day = excluded.day",
    )
    assert own.sql("SELECT * FROM v") == [([1, 4],)]
    assert own.partitions("t") == {f"p{recent:%Y%m%d}": 1, "p$null": 1}
    assert own.about("tables", "t", "expired_records") == [(2,)]


def test_a_shorter_age_expires_partitions_at_once(own):
    recent, old = days_ago(5), days_ago(50)
    own.sql(
        "CREATE TABLE t (day DATE) PARTITION BY day",
        f"INSERT INTO t VALUES ('{recent}'), ('{old}')",
        "ALTER TABLE t SET OPTIONS (partition_expiration_days = 10)",
    )
    assert own.sql("SELECT * FROM t") == [(recent,)]
    assert own.partitions("t", "expires_at::DATE") == {f"p{recent:%Y%m%d}": recent + timedelta(11)}
    own.sql("ALTER TABLE t SET OPTIONS (partition_expiration_days = NULL)")
    assert own.partitions("t", "expires_at") == {f"p{recent:%Y%m%d}": None}


@pytest.mark.parametrize("name", ["partition_live_number", "partition_ttl_number"])
def test_only_the_newest_partitions_are_kept_besides_those_to_come(own, name):
    own.sql(
        f"""CREATE TABLE t (day DATE) PARTITION BY date_trunc('year', day) PROPERTIES ("{name}" = "2")""",
        "INSERT INTO t VALUES ('2001-01-01'), ('2002-01-01'), ('2200-01-01')",
    )
    assert set(own.partitions("t")) == {"p2001", "p2002", "p2200"}
    own.sql("INSERT INTO t VALUES ('2004-01-01')")
    assert set(own.partitions("t")) == {"p2002", "p2004", "p2200"}
    own.sql("ALTER TABLE t DROP PARTITION p2004", "INSERT INTO t VALUES ('2001-06-01')")
    assert own.lines("SELECT * FROM t") == ["2002-01-01", "2200-01-01"]
    assert own.about("tables", "t", "expired_records") == [(1,)]


CONDITIONS = [
    ("ts >= '2024-01-19'", 2),
    ("ts < TIMESTAMP '2024-01-02 00:00:01'", 2),
    ("ts BETWEEN '2024-01-05 10:00:00' AND '2024-01-06 10:00:00' AND n > 3", 2),
    ("ts = '2024-01-03' OR ts > '2024-01-20 01:00:00'", 2),
    ("ts IN ('2024-01-03', '2024-01-09')", 2),
    ("ts::DATE = '2024-01-07'", 1),
    ("date_trunc('day', ts) = '2024-01-07'", 1),
    ("ts IS NULL", 1),
    ("ts > '2030-01-01'", 0),
    ("NOT ts < '2024-01-20'", 1),
    ("ts <> '2024-01-03'", 21),
    ("ts < '2024-01-02' OR n = 400", 21),
]


def test_a_query_reads_only_the_partitions_it_needs(own):
    rows = """SELECT value AS n, CASE WHEN value < 2000 THEN
        TIMESTAMP '2024-01-01' + value * INTERVAL '864 seconds' END AS ts FROM generate_series(0, 2099)"""
    own.sql(
        "SET cache = off",
        f"CREATE TABLE whole AS {rows}",
        "CREATE TABLE t (n BIGINT, ts TIMESTAMP) PARTITION BY DATE(ts)",
        "INSERT INTO t SELECT * FROM whole",
    )
    each = explain(own.db, "SELECT * FROM t").bytes / 21
    for condition, needed in CONDITIONS:
        query = f"SELECT * FROM t WHERE {condition}"
        assert own.lines(query) == own.lines(f"SELECT * FROM whole WHERE {condition}"), condition
        assert max(explain(own.db, query).bytes, analyze(own.db, query).bytes) < (needed + 0.9) * each, condition


def test_a_required_partition_filter(own):
    own.sql(f"{DAILY} OPTIONS (require_partition_filter = true)", ROWS)
    for query in ("SELECT * FROM t", "SELECT * FROM t WHERE n = 7", "SELECT * FROM t WHERE ts < '2024-02-01' OR n = 7"):
        with refused("", "ts", "filter"):
            own.sql(query)
    assert own.sql("SELECT n FROM t WHERE ts < '2024-02-01'") == [(7,)]
    own.sql("ALTER TABLE t SET OPTIONS (require_partition_filter = false)")
    assert own.sql("SELECT COUNT(*) FROM t") == [(3,)]


def test_a_transaction_reads_its_own_rows_in_a_new_partition(own):
    own.sql(DAILY, ROWS, "BEGIN", "UPDATE t SET ts = '2025-01-01' WHERE n = 7")
    assert own.sql("SELECT n FROM t WHERE ts > '2024-06-01'") == [(7,)]
    own.sql("ROLLBACK")
    assert own.partitions("t") == BY_DAY


def test_a_commit_does_not_write_to_a_partition_that_was_dropped_meanwhile(own):
    own.sql(RANGED, "BEGIN", "INSERT INTO t VALUES (1), (25)")
    own.server.sql(f"ALTER TABLE {own.name}.t DROP PARTITION high")
    with refused("", "25"):
        own.sql("COMMIT")
    assert own.partitions("t") == {"low": 0}
