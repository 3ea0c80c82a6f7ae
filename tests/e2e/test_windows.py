"""Window functions give PostgreSQL's answers, once and as views under changes."""

import pytest

from extremes import Extremes
from oracle import ask, must

ORDERS = ["ASC NULLS FIRST", "ASC NULLS LAST", "DESC NULLS FIRST", "DESC NULLS LAST"]
HUGE = "9223372036854775807"


@pytest.fixture
def table(db, postgres):
    return Extremes(db, postgres)


def over(window):
    return f"SELECT id, {{}} FROM t WINDOW w AS ({window})"


def frames(near, far):
    """Every kind of frame, with two offsets. Some of them are empty."""
    return [
        f"{near} PRECEDING",
        f"BETWEEN {far} PRECEDING AND {near} PRECEDING",
        f"BETWEEN {near} PRECEDING AND {far} PRECEDING",
        f"BETWEEN {near} PRECEDING AND {far} FOLLOWING",
        f"BETWEEN {near} FOLLOWING AND {far} FOLLOWING",
        f"BETWEEN {far} FOLLOWING AND {near} FOLLOWING",
        f"BETWEEN CURRENT ROW AND {near} FOLLOWING",
        f"BETWEEN UNBOUNDED PRECEDING AND {near} PRECEDING",
        f"BETWEEN {far} FOLLOWING AND UNBOUNDED FOLLOWING",
    ]


WITHOUT_OFFSETS = [
    "UNBOUNDED PRECEDING",
    "CURRENT ROW",
    "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
]


@pytest.mark.parametrize("keys", ["n", "odd", "same", "s DESC NULLS FIRST, b"])
def test_ranks(table, keys):
    calls = [f"{name}() OVER w" for name in ("rank", "dense_rank", "percent_rank", "cume_dist")]
    for order in ORDERS:
        table.check(over(f"PARTITION BY p ORDER BY {keys} {order}"), calls)
    table.check(over(f"ORDER BY {keys} NULLS LAST"), calls[:2])


@pytest.mark.parametrize("partition", ["", "PARTITION BY odd", "PARTITION BY same, b", "PARTITION BY list"])
def test_partitions(table, partition):
    table.check(over(partition), ["count(*) OVER w", "sum(id) OVER w", "rank() OVER w", "cume_dist() OVER w"])
    buckets = [f"ntile({count}) OVER w" for count in ("1", "3", "7", "1000", "NULL", "pos")]
    table.check(over(f"{partition} ORDER BY id DESC"), ["row_number() OVER w", *buckets])


@pytest.mark.parametrize("name", ["lag", "lead"])
def test_lag_and_lead(table, name):
    arguments = ["s", "list", "span, 2", "i, 0", "i, -2", "i, NULL, 4", "i, n", "i, n, pos", "s, n, 'none'", "7, 1"]
    arguments += ["d, 2147483647, 1.5", "i, pos, NULL", "i, 1, big", "f, n, i", "list, n, list", "s, -2147483647, s"]
    table.check(over("PARTITION BY p ORDER BY id"), [f"{name}({each}) OVER w" for each in arguments])
    beyond = [(f"{name}(i, {offset}, 3) OVER w", "3") for offset in (HUGE, f"-{HUGE} - 1")]
    table.check(over("ORDER BY id"), beyond)


def test_ignore_nulls(table):
    def present(where, order, skipped):
        rows = f"FROM t u WHERE u.p IS NOT DISTINCT FROM t.p AND u.s IS NOT NULL AND {where}"
        return f"(SELECT u.s {rows} ORDER BY u.id {order} OFFSET {skipped} LIMIT 1)"

    near = "u.id BETWEEN t.id - 6 AND t.id + 3"
    calls = [
        ("lag(s) IGNORE NULLS OVER w", present("u.id < t.id", "DESC", 0)),
        ("lag(s, 3, '-') IGNORE NULLS OVER w", f"coalesce({present('u.id < t.id', 'DESC', 2)}, '-')"),
        ("lag(s, -2) IGNORE NULLS OVER w", present("u.id > t.id", "ASC", 1)),
        ("lead(s, pos) IGNORE NULLS OVER w", present("u.id > t.id AND t.pos > 0", "ASC", "t.pos - 1")),
        ("lead(s, 0) IGNORE NULLS OVER w", "s"),
        ("first_value(s) IGNORE NULLS OVER w", present(near, "ASC", 0)),
        ("last_value(s) IGNORE NULLS OVER w", present(near, "DESC", 0)),
        ("nth_value(s, 2) IGNORE NULLS OVER w", present(near, "ASC", 1)),
        ("array_agg(s) IGNORE NULLS OVER w", "array_agg(s) FILTER (WHERE s IS NOT NULL) OVER w"),
    ]
    table.check(over("PARTITION BY p ORDER BY id RANGE BETWEEN 6 PRECEDING AND 3 FOLLOWING"), calls)


@pytest.mark.parametrize("frame", [*frames(1, 3), *frames(0, 1000)[1:6], *WITHOUT_OFFSETS])
def test_rows_frames(table, frame):
    calls = ["first_value(s)", "last_value(list)", "nth_value(d, 2)", "nth_value(id, pos)", "nth_value(id, NULL)"]
    calls += ["count(*)", "sum(big)", "min(s)", "max(odd)", "array_agg(n)", "string_agg(s, ', ')"]
    table.check(over(f"PARTITION BY p ORDER BY id DESC ROWS {frame}"), [f"{call} OVER w" for call in calls])


def check_frames(table, units, keys, all_frames):
    """The sum of a bit for each row says which rows a frame has, whatever the order of its peers."""
    for order in ORDERS:
        window = f"PARTITION BY p ORDER BY {keys} {order} {units}"
        calls = [f"sum(CAST(1 AS BIGINT) << id % 60) OVER ({window} {frame})" for frame in all_frames]
        table.check("SELECT id, {} FROM t", calls)


@pytest.mark.parametrize("keys", ["n", "same", "b NULLS LAST, odd"])
def test_groups_frames(table, keys):
    check_frames(table, "GROUPS", keys, [*frames(1, 2), *frames(0, 1000), *WITHOUT_OFFSETS])
    check_frames(table, "RANGE", keys, WITHOUT_OFFSETS)


def interval(text):
    return f"INTERVAL '{text}'"


@pytest.mark.parametrize(
    ("key", "near", "far"),
    [
        ("n", "0", "2"),
        ("small", "1", "40000"),
        ("i", "2", "4294967295"),
        ("big", "1", HUGE),
        ("d", "0.495", "0.5"),
        ("d", "1", "100000"),
        ("f", "0.25", "3"),
        ("odd", "1", "CAST('Infinity' AS DOUBLE PRECISION)"),
        ("r", "0.1", "1"),
        ("day", interval("1 second"), interval("1 mon")),
        ("clock", interval("30 minutes"), interval("1 day 23 hours")),
        ("ts", interval("5 hours"), interval("1 mon")),
        ("ts", interval("1 day -19 hours"), interval("1 mon -1 day")),
        ("tz", interval("1 hour"), interval("1 mon")),
        ("span", interval("1 hour"), interval("29 days")),
        ("same", interval("0"), interval("1 hour")),
    ],
)
def test_range_frames(table, key, near, far):
    check_frames(table, "RANGE", key, frames(near, far))


def test_offsets_past_every_row(table):
    calls = []
    for units in ("ROWS", "GROUPS"):
        calls += [
            (f"count(*) OVER (ORDER BY id {units} BETWEEN {HUGE} PRECEDING AND {HUGE} FOLLOWING)", "count(*) OVER ()"),
            (f"count(*) OVER (ORDER BY id {units} BETWEEN {HUGE} FOLLOWING AND {HUGE} FOLLOWING)", "0"),
        ]
    table.check("SELECT id, {} FROM t", calls)


SLIDING = ["ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING", "RANGE BETWEEN 9 PRECEDING AND 2 PRECEDING", ""]


@pytest.mark.parametrize("frame", SLIDING)
def test_aggregates(table, frame):
    calls = ["count(s)", "count(1)", "count(NULL)", "sum(2)", "bool_and(b)", "bool_or(b)", "every(b)"]
    calls += [f"{name}({column})" for name in ("sum", "avg") for column in ("small", "big", "d", "odd", "span")]
    calls += [f"{name}({column})" for name in ("min", "max") for column in ("i", "r", "day", "span", "list")]
    calls += [f"{name}({column})" for name in ("var_pop", "stddev") for column in ("n", "d", "odd")]
    calls += [f"{name}({column})" for name in ("bit_and", "bit_or", "bit_xor") for column in ("small", "big")]
    calls += [f"{name}(odd, f)" for name in ("corr", "covar_samp", "regr_count", "regr_slope", "regr_avgx")]
    calls += ["string_agg(s, s)", "string_agg(s, NULL)", "string_agg(bytes, bytes)", "array_agg(span)"]
    calls += [f"{call} FILTER (WHERE b)" for call in ("count(*)", "sum(i)", "min(s)", "array_agg(s)")]
    calls += ["string_agg(s, '') FILTER (WHERE n > 0)", "max(i) FILTER (WHERE NULL)", "sum(i) FILTER (WHERE true)"]
    table.check(over(f"PARTITION BY p ORDER BY id {frame}"), [f"{call} OVER w" for call in calls])


def test_aggregates_that_postgresql_has_only_for_groups(table):
    rows = "FROM t u WHERE u.p IS NOT DISTINCT FROM t.p AND u.id BETWEEN t.id - 20 AND t.id + 5"
    firsts = f"FROM (SELECT s, min(id) AS id {rows} GROUP BY s) firsts"
    alike = ["count(DISTINCT odd)", "count(DISTINCT same)", "sum(DISTINCT n)", "avg(DISTINCT d) FILTER (WHERE b)"]
    calls = [(f"{call} OVER w", f"(SELECT {call} {rows})") for call in alike]
    calls += [
        ("median(n) OVER w", f"(SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY n) {rows})"),
        ("median(span) OVER w", f"(SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY span) {rows})"),
        (
            "median(DISTINCT f) OVER w",
            f"(SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY f) FROM (SELECT DISTINCT f {rows}) once)",
        ),
        ("countif(b) OVER w", "count(*) FILTER (WHERE b) OVER w"),
        ("max_by(id, n) OVER w", f"(SELECT id {rows} AND n IS NOT NULL ORDER BY n DESC, id LIMIT 1)"),
        ("array_agg(DISTINCT s) OVER w", f"(SELECT array_agg(s ORDER BY id) {firsts})"),
        ("string_agg(DISTINCT s, '/') OVER w", f"(SELECT string_agg(s, '/' ORDER BY id) {firsts})"),
    ]
    table.check(over("PARTITION BY p ORDER BY id RANGE BETWEEN 20 PRECEDING AND 5 FOLLOWING"), calls)


@pytest.mark.parametrize(
    "call",
    [
        "ntile(0) OVER ()",
        "ntile(-pos) OVER (PARTITION BY p ORDER BY id)",
        "nth_value(s, 0) OVER ()",
        "nth_value(s, n) OVER (ORDER BY id)",
        "count(*) OVER (ORDER BY id ROWS -1 PRECEDING)",
        "count(*) OVER (ORDER BY id ROWS NULL PRECEDING)",
        "count(*) OVER (ORDER BY d RANGE -0.5 PRECEDING)",
        "count(*) OVER (ORDER BY f RANGE CAST('NaN' AS DOUBLE PRECISION) PRECEDING)",
        "count(*) OVER (ORDER BY ts RANGE INTERVAL '1 day -25 hours' PRECEDING)",
        "count(*) OVER (ORDER BY clock RANGE INTERVAL '1 day -1 hour' PRECEDING)",
        "count(*) OVER (ORDER BY ts RANGE INTERVAL '300000 years' PRECEDING)",
        "count(*) OVER (ORDER BY s RANGE 1 PRECEDING)",
        "count(*) OVER (ORDER BY ts RANGE 1 PRECEDING)",
        "count(*) OVER (ORDER BY n, id RANGE 1 PRECEDING)",
        "count(*) OVER (GROUPS 1 PRECEDING)",
        "sum(s) OVER ()",
    ],
)
def test_errors(table, call):
    table.check_error(f"SELECT id, {call} AS c FROM t")


def test_an_error_leaves_with_its_row(db):
    must(db, "CREATE TABLE t (p INT, n INT); INSERT INTO t VALUES (1, 1), (2, 1)")
    must(db, "CREATE MATERIALIZED VIEW v AS SELECT p, nth_value(p, n) OVER (PARTITION BY p) AS nth FROM t")
    must(db, "INSERT INTO t VALUES (1, 0), (2, 0), (3, 1)")
    must(db, "DELETE FROM t WHERE p = 1 AND n = 0")
    assert ask(db, "SELECT * FROM v").sqlstate == "22016"
    must(db, "DELETE FROM t WHERE n = 0")
    assert must(db, "SELECT * FROM v ORDER BY p").rows == [("1", "1"), ("2", "2"), ("3", "3")]


def test_wide_frames_slide(db):
    """Working out each of these frames afresh would take billions of steps."""
    rows = 100_000
    window = f"ORDER BY n ROWS BETWEEN {rows // 2} PRECEDING AND CURRENT ROW"
    calls = ", ".join(f"{call} OVER w" for call in ("sum(n)", "min(n)", "median(n)", "count(DISTINCT n)"))
    must(db, "SET statement_timeout = '60s'")
    query = f"SELECT n, {calls} FROM generate_series(1, {rows}) AS g(n) WINDOW w AS ({window}) ORDER BY n DESC LIMIT 1"
    assert db.execute(query).fetchall() == [(rows, sum(range(rows // 2, rows + 1)), 50_000, 75_000, 50_001)]


def test_frames_collect_within_a_limit(db):
    assert ask(db, "SELECT array_agg(n) OVER () FROM generate_series(1, 20000) AS g(n)").sqlstate == "54000"
