"""As-of joins give DuckDB's rows."""

from datetime import timedelta

import pytest

from histories import SEEDS, History, events, literals, new_duckdb

COLUMNS = "a.k, a.v, a.ts, b.v AS w, b.ts AS other"
COMPARISONS = [">=", ">", "<=", "<"]


def least(keys="k, ts", rows="b"):
    """`b` with only the least of the rows that tie, among which DuckDB would take any."""
    return f"(SELECT * FROM {rows} QUALIFY ROW_NUMBER() OVER (PARTITION BY {keys} ORDER BY v NULLS FIRST) = 1) b"


def pair(template, keys="k, ts"):
    return template.format("b"), template.format(least(keys))


def joined(kind, comparison):
    return pair(f"SELECT {COLUMNS} FROM a ASOF {kind} JOIN {{}} ON a.k = b.k AND a.ts {comparison} b.ts")


def lateral(comparison, columns="v, ts"):
    order = "DESC" if ">" in comparison else "ASC"
    return (
        f"LATERAL (SELECT {columns} FROM b WHERE b.k = a.k AND a.ts {comparison} b.ts ORDER BY b.ts {order} LIMIT 1) b"
    )


# Our query, and then DuckDB's.
PLAIN = [joined(kind, comparison) for kind in ("", "LEFT") for comparison in COMPARISONS]
SPELLINGS = [
    (f"SELECT {COLUMNS} FROM a ASOF JOIN b MATCH_CONDITION (a.ts >= b.ts) ON a.k = b.k", joined("LEFT", ">=")[1]),
    (f"SELECT {COLUMNS} FROM a ASOF JOIN b MATCH_CONDITION (a.ts < b.ts) ON a.k = b.k", joined("LEFT", "<")[1]),
    (f"SELECT {COLUMNS} FROM a ASOF JOIN b ON b.ts < a.ts AND b.k = a.k", joined("", ">")[1]),
    (f"SELECT {COLUMNS} FROM a, {lateral('>=')}", joined("", ">=")[1]),
    (f"SELECT {COLUMNS} FROM a CROSS JOIN {lateral('<')}", joined("", "<")[1]),
    (f"SELECT {COLUMNS} FROM a LEFT JOIN {lateral('>')} ON true", joined("LEFT", ">")[1]),
    (
        f"""SELECT {COLUMNS} FROM a LEFT JOIN
            LATERAL (SELECT * FROM b WHERE b.k = a.k AND b.ts <= a.ts ORDER BY b.ts DESC LIMIT 1) b ON true""",
        joined("LEFT", ">=")[1],
    ),
]
SHAPES = [
    pair("SELECT a.v, a.ts, b.v AS w FROM a ASOF LEFT JOIN {} ON a.ts >= b.ts", "ts"),
    pair(f"SELECT {COLUMNS} FROM a ASOF JOIN {{}} ON a.k = b.k AND a.v = b.v AND a.ts > b.ts", "k, v, ts"),
    pair(f"SELECT {COLUMNS} FROM a ASOF LEFT JOIN {{}} ON a.k + 1 = b.k AND a.ts - INTERVAL '3 seconds' >= b.ts"),
    pair("SELECT a.k, a.v, b.v AS w FROM a ASOF LEFT JOIN {} ON a.k = b.k AND a.v > b.v", "k, v"),
    # A filter above the join must not choose another row of `b`.
    pair(f"SELECT {COLUMNS} FROM a ASOF JOIN {{}} ON a.k = b.k AND a.ts >= b.ts WHERE b.v + 0 > 3 AND a.v < 6"),
    pair("SELECT a.k, a.ts FROM a ASOF LEFT JOIN {} ON a.k = b.k AND a.ts >= b.ts WHERE b.v IS NULL"),
    pair("SELECT a.k, COUNT(*), SUM(a.v * b.v), MAX(b.v) FROM a ASOF JOIN {} ON a.k = b.k AND a.ts >= b.ts GROUP BY 1"),
    pair("""SELECT date_trunc('minute', a.ts), COUNT(*), MIN(b.v)
            FROM a ASOF LEFT JOIN {} ON a.k = b.k AND a.ts <= b.ts GROUP BY 1"""),
    pair("""SELECT date_trunc('minute', b.ts), COUNT(*), MIN(a.v), MAX(b.v)
            FROM a ASOF JOIN {} ON a.k = b.k AND a.ts >= b.ts GROUP BY 1"""),
    ("SELECT a.ts, b.ts AS other FROM a ASOF JOIN a b ON a.k = b.k AND a.ts > b.ts",) * 2,
    (
        f"SELECT {COLUMNS} FROM a ASOF JOIN (SELECT * FROM b WHERE v > 3) b ON a.k = b.k AND a.ts >= b.ts",
        f"""SELECT {COLUMNS} FROM a ASOF JOIN {least(rows="(FROM b WHERE v > 3)")} ON a.k = b.k AND a.ts >= b.ts""",
    ),
]
# These look like as-of joins and are not, or have a condition that applies before or after the choice.
LOOKALIKES = [
    f"SELECT {COLUMNS} FROM a LEFT JOIN LATERAL (SELECT v, ts FROM b WHERE b.k = a.k AND b.ts <= a.ts {rest}) b ON {on}"
    for rest, on in [
        ("ORDER BY ts, v NULLS FIRST LIMIT 1", "true"),
        ("ORDER BY ts DESC, v NULLS FIRST LIMIT 2", "true"),
        ("ORDER BY ts DESC, v NULLS FIRST LIMIT 1 OFFSET 1", "true"),
        ("ORDER BY ts DESC, v DESC NULLS LAST LIMIT 1", "true"),
        ("AND b.v <> a.v ORDER BY ts DESC, v LIMIT 1", "true"),
        ("AND b.v > 3 ORDER BY ts DESC, v LIMIT 1", "true"),
        ("ORDER BY ts DESC, v NULLS FIRST LIMIT 1", "b.v > 3"),
    ]
]


def make_tables(history):
    for name in "ab":
        history.write(f"CREATE TABLE {name} (k INT, v INT, ts TIMESTAMP)")


def change_both(history):
    chance = history.random
    rows = [(name, row) for name in "ab" for row in [*events(chance, 70), (1, 1, None), (2, None, None)]]
    chance.shuffle(rows)
    for piece in history.pieces(rows):
        shares = {name: [row for table, row in piece if table == name] for name in "ab"}
        writes = [f"INSERT INTO {name} VALUES {literals(share)}" for name, share in shares.items() if share]
        for name in chance.sample("ab", chance.choice([1, 2])):
            change = chance.choice(["DELETE FROM {}", "UPDATE {} SET ts = ts - INTERVAL '2 s'", "UPDATE {} SET v = k"])
            writes.append(f"{change.format(name)} WHERE v = {chance.randrange(8)}")
        history.write("; ".join(writes))
    history.write("DELETE FROM b")
    history.check()


@SEEDS
@pytest.mark.parametrize("pairs", [PLAIN, SPELLINGS, SHAPES], ids=["plain", "spellings", "shapes"])
def test_as_of_joins_under_changes(serve, seed, pairs):
    history = History(serve, seed, new_duckdb())
    make_tables(history)
    for ours, theirs in pairs:
        view = history.keep(ours, theirs, one_off=True)
        assert "as-of join" in history.plan(view), ours
    change_both(history)


@SEEDS
def test_other_lateral_subqueries_keep_their_meaning(serve, postgres, seed):
    history = History(serve, seed, postgres)
    make_tables(history)
    for query in LOOKALIKES:
        history.keep(query)
    change_both(history)


@SEEDS
def test_as_of_joins_of_streams(serve, seed):
    history = History(serve, seed, new_duckdb())
    history.stream("a")
    history.stream("b")
    for ours, theirs in PLAIN + SHAPES:
        history.keep(ours, theirs)
    left, right = (history.cut(events(history.random, count, history.start_time), 10) for count in (120, 90))
    for epoch in history.epochs(10):
        history.append(a=left[epoch], b=right[epoch])
        if epoch == 6:
            history.keep(*joined("LEFT", ">="))
    # The last row of each key is still the nearest, however far behind the watermark it is.
    for hours in 1, 2:
        time = history.start_time + timedelta(hours=hours)
        history.append(a=[(k, 1, time) for k in (1, 2, 3)], b=[(9, 1, time)])
        history.check()


@SEEDS
def test_each_row_is_held_once(serve, seed):
    history = History(serve, seed, new_duckdb())
    make_tables(history)
    views = [history.keep(*each) for each in (joined("LEFT", ">="), SPELLINGS[3])]
    for name, step in ("a", 3), ("b", 7):
        history.write(f"""INSERT INTO {name} SELECT n % 2, n, TIMESTAMP '2025-03-01' + n * {step} * INTERVAL '1 second'
                          FROM generate_series(1, 1500) s(n)""")
    for epoch in history.epochs(5):
        low = history.random.randrange(600)
        history.write(f"DELETE FROM b WHERE v BETWEEN {low} AND {low + 200 * (epoch % 2)}")
    for view in views:
        assert 1500 <= history.held(view) <= 3000, history.plan(view)


def test_refusals(serve):
    history = History(serve, 0, new_duckdb())
    make_tables(history)
    for condition in [
        "a.k = b.k",
        "a.k = b.k AND a.ts <> b.ts",
        "a.ts >= b.ts AND a.v >= b.v",
        "a.k = b.k OR a.ts > b.ts",
    ]:
        history.refuses(f"SELECT 1 FROM a ASOF JOIN b ON {condition}", "ASOF")
    history.refuses("SELECT 1 FROM a ASOF JOIN b MATCH_CONDITION (a.ts = b.ts) ON a.k = b.k", "ASOF")
