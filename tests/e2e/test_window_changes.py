"""Window functions and percentiles stay right as a few rows change in large partitions and groups."""

import pytest

from histories import SEEDS, History, literals, new_duckdb

TABLE = "CREATE TABLE t (p INT, o INT, v INT)"
# Rows that tie in this order are equal, so a frame of ROWS has one meaning.
TOTAL = "ORDER BY o NULLS FIRST, v NULLS FIRST"
SPAN = 300
SUMS = ["SUM(v)", "COUNT(v)", "COUNT(*)", "AVG(v)"]
EXTREMES = ["MIN(v)", "MAX(v)"]
ENDS = ["FIRST_VALUE(v)", "LAST_VALUE(v)", "NTH_VALUE(v, 2)"]
FRAMES = [
    "UNBOUNDED PRECEDING",
    "3 PRECEDING",
    "BETWEEN 2 PRECEDING AND 4 FOLLOWING",
    "BETWEEN 70 PRECEDING AND 2 PRECEDING",
    "BETWEEN 1 FOLLOWING AND 5 FOLLOWING",
    "BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING",
    "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
]


def over(calls, window, partition="PARTITION BY p"):
    columns = ", ".join(f"{call} OVER w AS c{number}" for number, call in enumerate(calls))
    return f"SELECT p, o, v, {columns} FROM t WINDOW w AS ({partition} {window})"


def some_rows(chance, count, low=0, high=SPAN):
    """Most are in one partition. They have ties, duplicates and NULLs."""
    rows = []
    while len(rows) < count:
        order = chance.randrange(low, high) if chance.random() < 0.98 else None
        value = chance.randrange(-50, 50) if chance.random() < 0.75 else None
        rows += [(chance.choice([1] * 8 + [2, None]), order, value)] * chance.choice([1] * 8 + [2, 3])
    return rows


def load(serve, seed, peer):
    history = History(serve, seed, peer)
    history.write(f"{TABLE}; INSERT INTO t VALUES {literals(some_rows(history.random, 400))}")
    return history


def change(history):
    """Each kind of change once, in a random order."""
    chance = history.random

    def insert(*arguments):
        return f"INSERT INTO t VALUES {literals(some_rows(chance, *arguments))}"

    def near(width):
        low = chance.randrange(SPAN - width)
        return f"o BETWEEN {low} AND {low + width}"

    writes = [
        f"INSERT INTO t VALUES (1, {SPAN + 1}, 7)",
        "INSERT INTO t VALUES (1, -2, -60), (1, NULL, 60)",
        insert(2),
        insert(150, 100, 130),
        f"DELETE FROM t WHERE {near(1)}",
        f"DELETE FROM t WHERE {near(90)}; {insert(2)}",
        f"DELETE FROM t WHERE o IS NULL OR o < 3 OR o > {SPAN - 3}",
        f"UPDATE t SET v = NULL WHERE {near(12)}; UPDATE t SET v = v + 1 WHERE {near(2)}",
        f"UPDATE t SET o = o + 3 WHERE {near(2)}; UPDATE t SET p = 2 WHERE {near(2)}",
        "DELETE FROM t WHERE p = 2; INSERT INTO t VALUES (2, 5, 5), (3, 5, NULL)",
    ]
    chance.shuffle(writes)
    for epoch in history.epochs(len(writes)):
        history.write(writes[epoch])


@SEEDS
def test_neighbours_and_ranks(serve, postgres, seed):
    history = load(serve, seed, postgres)
    history.keep(over(["LAG(v)", "SUM(v)"], TOTAL), one_off=True)
    history.keep(over(["LAG(v, 3, 99)", "LEAD(v, 2)", "LAG(o, 0)", "LAG(o, -1)"], TOTAL))
    history.keep(over(["LEAD(v, 150)", "LAG(v, 1, o)"], "ORDER BY o DESC NULLS FIRST, v NULLS LAST, p NULLS LAST", ""))
    history.keep(over(["LAG(o, v % 4)"], TOTAL))
    history.keep(over(["ROW_NUMBER()"], TOTAL))
    history.keep(over(["RANK()", "DENSE_RANK()"], "ORDER BY o DESC NULLS LAST"))
    history.keep(over(["NTILE(7)", "CUME_DIST()", "LEAD(v)"], TOTAL))
    history.keep(over(SUMS + EXTREMES, ""))
    # Ties are settled by the other columns.
    history.keep(over(["LAG(v)", "ROW_NUMBER()"], "ORDER BY o"), over(["LAG(v)", "ROW_NUMBER()"], TOTAL))
    change(history)


@pytest.mark.parametrize(("seed", "calls"), [(0, SUMS), (1, EXTREMES), (2, ENDS)], ids=["sums", "extremes", "ends"])
@pytest.mark.parametrize("unit", ["ROWS", "RANGE", "GROUPS"])
def test_frames(serve, postgres, seed, calls, unit):
    history = load(serve, seed + len(unit), postgres)
    if calls is ENDS and unit != "ROWS":
        calls = [call.replace("(v", "(o") for call in calls]
    for frame in FRAMES:
        key = f"o {history.random.choice(['ASC', 'DESC'])} NULLS {history.random.choice(['FIRST', 'LAST'])}"
        history.keep(over(calls, f"ORDER BY {key}{', v NULLS FIRST' * (unit == 'ROWS')} {unit} {frame}"))
    change(history)


@SEEDS
def test_ignore_nulls(serve, seed):
    history = load(serve, seed, new_duckdb())
    for calls, frame in [
        (["LAG(v{})"], ""),
        (["LEAD(v{})", "LAG(v, 3, 99{})", "LEAD(v, 2{})"], ""),
        (["LAST_VALUE(v{})", "FIRST_VALUE(v{})"], "ROWS UNBOUNDED PRECEDING"),
        (["FIRST_VALUE(v{})"], "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
        (["FIRST_VALUE(v{})", "LAST_VALUE(v{})", "NTH_VALUE(v, 2{})"], "ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING"),
    ]:
        ours = [f"{call.format('')} IGNORE NULLS" for call in calls]
        theirs = [call.format(" IGNORE NULLS") for call in calls]
        history.keep(over(ours, f"{TOTAL} {frame}"), over(theirs, f"{TOTAL} {frame}"))
    change(history)


@SEEDS
def test_other_types_and_several_windows(serve, postgres, seed):
    history = load(serve, seed, postgres)
    time = "TIMESTAMP '2025-03-01' + o * INTERVAL '1 minute'"
    history.keep(over(["SUM(v * 0.25)", "SUM(v::FLOAT8 / 4)", "SUM(v * INTERVAL '1 second')"], TOTAL))
    history.keep(over(["SUM(v) FILTER (WHERE v > 0)", "BOOL_AND(v < 45)", "BIT_XOR(v)", "MAX(v::TEXT)"], TOTAL))
    history.keep(over(["VAR_POP(v)", "ARRAY_AGG(v)"], f"{TOTAL} ROWS 2 PRECEDING"))
    history.keep(over(["SUM(v)", "MAX(v)"], f"ORDER BY {time} NULLS FIRST RANGE INTERVAL '5 minutes' PRECEDING"))
    history.keep(f"""
        SELECT p, o, v, SUM(v) OVER (PARTITION BY p {TOTAL} ROWS 5 PRECEDING) AS moving,
               COUNT(*) OVER (PARTITION BY p {TOTAL}) AS running, RANK() OVER (ORDER BY v NULLS FIRST) FROM t""")
    history.keep(f"SELECT p, SUM(ABS(v - c0)), MAX(c0) FROM ({over(['LAG(v)'], TOTAL)}) l GROUP BY p")
    change(history)


@SEEDS
def test_a_stream_that_grows_at_its_end(serve, postgres, seed):
    history = History(serve, seed, postgres)
    history.write(f"{TABLE} WITH (envelope = 'append')", TABLE)
    history.keep(over(["SUM(v)", "LAG(v)", "ROW_NUMBER()", "MAX(v)"], f"{TOTAL} ROWS UNBOUNDED PRECEDING"))
    history.keep(over(["LEAD(v)", "MIN(v)"], f"{TOTAL} ROWS 10 PRECEDING"))
    history.keep(over(["SUM(v)", "RANK()"], "ORDER BY o NULLS FIRST"))
    rows = [row for low in range(0, SPAN, 3) for row in some_rows(history.random, 4, low, low + 8)]
    for piece in history.pieces(rows, 14):
        history.write(f"INSERT INTO t VALUES {literals(piece)}")


@SEEDS
@pytest.mark.parametrize("grows", [False, True], ids=["retracting", "append-only"])
def test_percentiles_of_large_groups(serve, postgres, seed, grows):
    history = History(serve, seed, postgres)
    chance = history.random
    history.write(TABLE + " WITH (envelope = 'append')" * grows, TABLE)

    def within(call, order):
        return f"PERCENTILE_{call} WITHIN GROUP (ORDER BY {order})"

    def grouped(*calls):
        return f"SELECT p, {', '.join(calls)} FROM t GROUP BY p"

    def insert(count, low, high):
        rows = [(p, o, o and o // 40) for p, o, _ in some_rows(chance, count, low, high)]
        return f"INSERT INTO t VALUES {literals(rows)}"

    history.keep(grouped("MEDIAN(o)"), grouped(within("CONT(0.5)", "o")), one_off=True)
    history.keep("SELECT MEDIAN(v), COUNT(*) FROM t", f"SELECT {within('CONT(0.5)', 'v')}, COUNT(*) FROM t")
    history.keep(grouped(*(within(f"CONT({fraction})", "o") for fraction in (0, 0.01, 0.37, 0.999, 1))))
    history.keep(grouped(*(within(f"DISC({fraction})", "o") for fraction in (0, 0.25, 0.5, 0.95, 1)), "MIN(o)"))
    history.keep(grouped(within("CONT(0.9)", "o DESC"), within("DISC(0.1)", "o DESC"), within("DISC(0.5)", "o::TEXT")))
    history.keep(grouped(f"{within('CONT(0.75)', 'o * 0.5')} FILTER (WHERE o % 3 > 0)"))
    history.write(insert(2500, 0, 20_000))
    writes = [insert(1, 0, 20_000), insert(1, -9, 0), insert(900, 20_000, 30_000), insert(700, 9_000, 9_003)]
    writes += [insert(3, 9_000, 11_000), insert(1500, -5_000, 0)]
    if not grows:
        writes += [f"DELETE FROM t WHERE {rows}" for rows in ("o BETWEEN 7000 AND 13000", "o < 30", "o % 97 = 0")]
        writes += ["UPDATE t SET o = -o WHERE o % 5 = 0"]
    chance.shuffle(writes)
    if not grows:
        writes += ["DELETE FROM t WHERE o % 200 <> 0", insert(1500, 0, 20_000), "DELETE FROM t WHERE o IS NOT NULL"]
    for epoch in history.epochs(len(writes)):
        history.write(writes[epoch])
