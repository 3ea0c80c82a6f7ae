"""Sketches are near the exact answers, depend only on the values, keep their size and roll up."""

import math
import random

import pytest

from histories import EMIT, SEEDS, History, bag, events

DEFAULT_PRECISION = 15
EXACT_UP_TO = 1024
QUANTILE_ERROR = 0.0125
COLUMNS = "g INT, h INT, x BIGINT, f DOUBLE"
APPEND = "WITH (envelope = 'append')"
# How many rows each group has, and from how many values they are drawn.
GROUPS = {0: (3, 2), 1: (60, 40), 2: (1500, 700), 3: (9000, 1_000_000), None: (2500, 5000)}


def some_rows(chance):
    rows = [(4, 0, None, None)]
    for group, (count, values) in GROUPS.items():
        for _ in range(count):
            x = chance.randrange(values) - values // 4 if chance.random() < 0.95 else None
            rows.append((group, chance.randrange(3), x, x and math.copysign(1.003 ** (abs(x) % 3000 - 1500), x)))
    chance.shuffle(rows)
    return rows


def copy(history, rows, table="t"):
    with history.db.cursor().copy(f"COPY {table} FROM STDIN") as stream:
        for row in rows:
            stream.write_row(row)


def values_by_group(rows, column):
    groups = {}
    for row in rows:
        groups.setdefault(row[0], []).append(row[column])
    return {group: sorted(value for value in values if value is not None) for group, values in groups.items()}


def assert_count(estimate, values, precision=DEFAULT_PRECISION):
    """Within four of HyperLogLog's standard errors."""
    exact = len(set(values))
    assert abs(estimate - exact) <= math.ceil(4 * 1.04 / 2 ** (precision / 2) * exact), (estimate, exact, precision)


def assert_quantiles(got, values, parts, error=QUANTILE_ERROR):
    exact = [values[part * (len(values) - 1) // parts] for part in range(parts + 1)] if values else None
    if len(set(values)) <= EXACT_UP_TO:
        assert got == exact
    else:
        rounding = 0.5 if isinstance(values[0], int) else 0
        for estimate, value in zip(got, exact, strict=True):
            assert abs(estimate - value) <= error * abs(value) + rounding
        assert got == sorted(got)


def count(arguments):
    return f"HLL_COUNT.EXTRACT(HLL_COUNT.INIT({arguments}))"


SKETCHES = f"""SELECT g, {count("x")} AS usual, {count("x, 10")} AS coarse, {count("x::TEXT, 21")} AS fine,
    APPROX_QUANTILES(x, 4) AS quartiles, APPROX_QUANTILES(f, 10) AS deciles FROM t GROUP BY g"""


def assert_near(got, rows):
    integers, floats = values_by_group(rows, 2), values_by_group(rows, 3)
    assert sorted((row[0] for row in got), key=str) == sorted(integers, key=str)
    for group, usual, coarse, fine, quartiles, deciles in got:
        for estimate, precision in (usual, DEFAULT_PRECISION), (coarse, 10), (fine, 21):
            assert_count(estimate, integers[group], precision)
        assert_quantiles(quartiles, integers[group], 4)
        assert_quantiles(deciles, floats[group], 10)


def test_any_history_of_the_same_rows_gives_one_result_near_the_exact_one(serve):
    rows, results = some_rows(random.Random(7)), []
    for seed, options in enumerate([APPEND, "WITH (envelope = 'append', retain = false)", ""]):
        history = History(serve, seed)
        history.sql(f"CREATE TABLE t ({COLUMNS}) {options}")
        history.view(SKETCHES, name="v")
        order = sorted(rows, key=lambda row: row[2] or 0) if seed == 1 else history.random.sample(rows, len(rows))
        written = []
        for piece in history.pieces(order, 6):
            copy(history, piece)
            written += piece
            assert_near(history.sql("SELECT * FROM v"), written)
        if not options:
            extra = [(group, 9, 2_000_000 + n, n / 7) for group in (1, 2, 3) for n in range(1200)]
            copy(history, extra)
            assert_near(history.sql("SELECT * FROM v"), rows + extra)
            history.restart(checkpoint=True, other_workers=True)
            history.sql("DELETE FROM t WHERE h = 9")
            results.append(history.sql(SKETCHES))
        results.append(history.sql("SELECT * FROM v"))
    assert all(sorted(result, key=str) == sorted(results[0], key=str) for result in results)


@pytest.mark.parametrize("distinct", [1, 2, EXACT_UP_TO, EXACT_UP_TO + 1])
def test_quantiles_are_exact_for_few_values(db, distinct):
    values = sorted(n * 1009 for n in range(distinct) for _ in range(1 + n % 3))
    for parts in 1, 7, 100:
        query = f"""SELECT APPROX_QUANTILES(n * 1009, {parts})
                    FROM generate_series(0, {distinct - 1}) s(n), generate_series(0, 2) c(copy) WHERE copy <= n % 3"""
        assert_quantiles(db.execute(query).fetchone()[0], values, parts)


def test_quantiles_over_many_orders_of_magnitude(db):
    values = sorted(sign * 1.01**n for sign in (-1, 1) for n in range(-1500, 1500))
    query = """SELECT APPROX_QUANTILES(sign * power(1.01::DOUBLE, n), 100)
               FROM generate_series(-1500, 1499) s(n), (VALUES (-1), (1)) signs(sign)"""
    # So wide a range has more buckets than a sketch holds, so the error doubles once.
    assert_quantiles(db.execute(query).fetchone()[0], values, 100, error=2 * QUANTILE_ERROR)


@SEEDS
def test_merged_sketches_count_the_union(serve, seed):
    history = History(serve, seed)
    history.sql(f"CREATE TABLE t ({COLUMNS}) {APPEND}")
    history.view("SELECT g, h, HLL_COUNT.INIT(x, 12) AS sketch FROM t GROUP BY g, h", name="parts")
    history.view("SELECT g, HLL_COUNT.MERGE(sketch) FROM parts GROUP BY g", name="merged")
    history.view("SELECT g, HLL_COUNT.MERGE_PARTIAL(sketch) AS sketch FROM parts GROUP BY g", name="halfway")
    history.view("SELECT HLL_COUNT.MERGE(sketch) FROM halfway", name="whole")
    written = []
    for piece in history.pieces(some_rows(history.random)[:6000], 5):
        copy(history, piece)
        written += piece
        merged, exact = dict(history.sql("SELECT * FROM merged")), values_by_group(written, 2)
        assert merged.keys() == exact.keys()
        for group, values in exact.items():
            assert_count(merged[group], values, 12)
        assert dict(history.sql("SELECT g, HLL_COUNT.EXTRACT(sketch) FROM halfway")) == merged
        assert dict(history.sql(f"SELECT g, {count('x, 12')} FROM t GROUP BY g")) == merged
        assert_count(history.sql("SELECT * FROM whole")[0][0], [x for each in exact.values() for x in each], 12)

    history.sql("CREATE TABLE stored AS SELECT sketch FROM parts")
    history.sql("INSERT INTO stored SELECT HLL_COUNT.INIT(n::BIGINT, 10) FROM generate_series(1, 3000) s(n)")
    union = [row[2] for row in written if row[2] is not None] + list(range(1, 3001))
    assert_count(history.sql("SELECT HLL_COUNT.MERGE(sketch) FROM stored")[0][0], union, 10)


def test_sketches_roll_up_in_rewrite(serve):
    history = History(serve, 1)
    rows = some_rows(history.random)
    history.sql(f"CREATE TABLE t ({COLUMNS}) {APPEND}")
    history.view("SELECT g, h, HLL_COUNT.INIT(x), APPROX_QUANTILES(x, 4) FROM t GROUP BY g, h", name="parts")
    copy(history, rows)
    exact = values_by_group(rows, 2)
    for call, assert_close in (
        (count("x"), assert_count),
        ("APPROX_QUANTILES(x, 4)", lambda *a: assert_quantiles(*a, 4)),
    ):
        query = f"SELECT g, {call} FROM t GROUP BY g"
        history.sql("SET rewrite = off; SET cache = off")
        direct = history.got(query)
        history.sql("SET rewrite = on")
        assert "scan: parts" in str(history.sql(f"EXPLAIN {query}"))
        rolled = history.sql(query)
        assert bag(rolled) == direct
        for group, result in rolled:
            assert_close(result, exact[group])
    assert "scan: parts" not in str(history.sql(f"EXPLAIN SELECT g, {count('x, 18')} FROM t GROUP BY g"))


def test_a_sketch_stops_growing(serve):
    history = History(serve, 0)
    history.sql("CREATE TABLE t (x DOUBLE) WITH (envelope = 'append', retain = false)")
    views = [history.view(f"SELECT {call} FROM t") for call in (count("x::TEXT, 12"), "APPROX_QUANTILES(x, 4)")]
    sizes = []
    for parts in 11, 13, 47, 101:
        history.sql(f"INSERT INTO t SELECT n / {parts} FROM generate_series({parts}, {parts * 1000}) s(n)")
        sizes.append([history.held(view, "bytes") for view in views])
    # The last two writes bring six times as many values as the first two, in the same range.
    assert all(0 < later <= 1.25 * earlier for earlier, later in zip(sizes[1], sizes[3], strict=True)), sizes


def test_sketches_in_windows_that_close(serve, postgres):
    history = History(serve, 1, postgres)
    history.stream("t")
    query = "SELECT window_end, {}, {} FROM HOP(t, ts, INTERVAL '10 seconds', INTERVAL '30 seconds') GROUP BY 1"
    ends = "CASE WHEN COUNT(v) > 0 THEN ARRAY[MIN(v), MAX(v)] END"
    # So few values do not collide in a sketch of 32,768 registers.
    ours, theirs = query.format(count("v"), "APPROX_QUANTILES(v, 1)"), query.format("COUNT(DISTINCT v)", ends)
    history.keep(ours, theirs)
    history.keep(f"{ours} {EMIT}", f"SELECT * FROM ({theirs}) q WHERE window_end <= watermark(t)")
    for piece in history.pieces(events(history.random, 150), 6):
        history.append(t=piece)


def test_no_values_and_bad_arguments(serve):
    history = History(serve, 0)
    history.sql("CREATE TABLE t (x BIGINT, s BYTEA)")
    query = f"""SELECT HLL_COUNT.INIT(x), {count("x")}, HLL_COUNT.MERGE(s), HLL_COUNT.MERGE_PARTIAL(s),
                APPROX_QUANTILES(x, 2) FROM t"""
    history.keep(query, lambda: [(None, 0, 0, None, None)], one_off=True)
    history.check()
    history.sql("INSERT INTO t VALUES (NULL, NULL)")
    history.check()
    for precision in 9, 22, "x":
        history.refuses(f"SELECT HLL_COUNT.INIT(x, {precision}) FROM t", "precision")
    for arguments in "x, 0", "x, -1", "x, x", "s, 2":
        history.refuses(f"SELECT APPROX_QUANTILES({arguments}) FROM t", "APPROX_QUANTILES")

    ((sketch,),) = history.sql("SELECT HLL_COUNT.INIT(n, 10) FROM generate_series(1, 5000) s(n)")
    for damaged in b"not a sketch", sketch[:3], sketch[: len(sketch) // 2]:
        history.sql(f"INSERT INTO t VALUES (NULL, x'{damaged.hex()}')")
        for reading in "SELECT HLL_COUNT.EXTRACT(s) FROM t", query, "SELECT * FROM v0":
            history.refuses(reading, "sketch")
        history.sql("DELETE FROM t")
        history.check()
