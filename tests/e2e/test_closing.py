"""Windows and joins that close: their rows are PostgreSQL's, and their state goes."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from histories import EMIT, SEEDS, WATERMARK, History, at, bag, events, literals, sunk
from product import eventually, run


def seconds(count):
    return f"INTERVAL '{count} seconds'"


def tumble(table, size=10):
    return f"TUMBLE({table}, ts, {seconds(size)})"


def hop(slide, size):
    return f"HOP(a, ts, {seconds(slide)}, {seconds(size)})"


def ranked(source, call, partition, order, bound):
    inner = f"SELECT *, {call}() OVER (PARTITION BY {partition} ORDER BY {order}) AS place FROM {source}"
    return f"SELECT * FROM ({inner}) r WHERE place <= {bound}"


SLICED = "COUNT(*) AS n, COUNT(v) AS known, SUM(v) AS total, AVG(v) AS mean, MIN(v) AS low, MAX(v) AS high"
WHOLE = """COUNT(DISTINCT v) AS kinds, ARRAY_AGG(v ORDER BY v NULLS FIRST) AS list,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY v) AS middle"""
COUNTS = f"SELECT window_start, window_end, k, COUNT(*) AS n FROM {tumble('a')} GROUP BY window_start, window_end, k"
BOTH = "(SELECT k, v, ts FROM a UNION ALL SELECT k, v, ts FROM b) u"
SAME_WINDOW = "x.window_start = y.window_start AND x.window_end = y.window_end AND x.k = y.k"
NEAR = f"a.k = b.k AND b.ts BETWEEN a.ts - {seconds(3)} AND a.ts + {seconds(7)}"

# Each query, with the time at which a row of its result closes.
GROUPS = {
    COUNTS: "window_end",
    f"SELECT window_start, k, {SLICED} FROM {tumble('a')} GROUP BY 1, 2": f"window_start + {seconds(10)}",
    f"SELECT window_end, {WHOLE} FROM {tumble('a', 7)} GROUP BY window_end": "window_end",
    f"SELECT window_end, SUM(v) FROM {tumble('a')} WHERE k = 2 GROUP BY 1 HAVING COUNT(*) < 3": "window_end",
    f"SELECT DISTINCT window_end, v FROM {tumble('a')}": "window_end",
    f"SELECT date_trunc('minute', ts) AS m, k, {SLICED} FROM a GROUP BY 1, 2": f"m + {seconds(60)}",
    "SELECT date_trunc('second', ts) AS s, COUNT(*) FROM a GROUP BY 1": f"s + {seconds(1)}",
    f"SELECT date_bin({seconds(13)}, ts) AS s, k, MAX(v) FROM a GROUP BY 1, 2": f"s + {seconds(13)}",
    f"SELECT date_bin({seconds(20)}, ts, TIMESTAMP '1960-01-01 00:00:03') AS s, SUM(v) FROM a GROUP BY 1": (
        f"s + {seconds(20)}"
    ),
}
HOPS = {
    f"SELECT window_start, window_end, k, {SLICED} FROM {hop(5, 20)} GROUP BY 1, 2, 3": "window_end",
    f"SELECT window_start, k, {SLICED} FROM {hop(4, 10)} GROUP BY 1, 2": f"window_start + {seconds(10)}",
    f"SELECT window_end, {SLICED} FROM {hop(7, 17)} GROUP BY 1": "window_end",
    f"SELECT window_end, {SLICED} FROM {hop(10, 4)} GROUP BY 1": "window_end",
    f"SELECT window_end, {WHOLE} FROM {hop(6, 15)} GROUP BY 1": "window_end",
    f"SELECT window_end, COUNT(*) FILTER (WHERE v > 3) FROM {hop(5, 15)} WHERE k <> 3 GROUP BY 1": "window_end",
    f"SELECT window_end, MAX(ts - window_start) FROM {hop(5, 15)} GROUP BY 1": "window_end",
    f"SELECT window_end, COUNT(*) FROM {hop(5, 15)} WHERE ts >= window_start + {seconds(2)} GROUP BY 1": "window_end",
}
BEST = "v DESC NULLS LAST, ts, k NULLS FIRST"
RANKINGS = {
    ranked(tumble("a"), "ROW_NUMBER", "window_start, window_end", BEST, 2): "window_end",
    ranked(tumble("a"), "ROW_NUMBER", "window_start, k", "ts DESC, v NULLS FIRST", 1): "window_end",
    ranked(hop(5, 10), "RANK", "window_end", "v NULLS LAST", 2): "window_end",
    ranked(f"({COUNTS}) c", "ROW_NUMBER", "window_end", "n DESC, k NULLS FIRST", 2): "window_end",
    ranked("a", "DENSE_RANK", "date_trunc('minute', ts)", "v NULLS LAST", 2): (
        f"date_trunc('minute', ts) + {seconds(60)}"
    ),
    f"""SELECT DISTINCT ON (window_end, k) window_end, k, v, ts FROM {tumble("a")}
        ORDER BY window_end, k, ts, v NULLS FIRST""": "window_end",
    f"SELECT window_end, v, SUM(v) OVER (PARTITION BY window_end ORDER BY ts) FROM {tumble('a')}": "window_end",
}
TWO_TABLES = {
    **{
        f"""SELECT {end} AS closes, x.k, x.v, y.v AS w
            FROM {tumble("a")} AS x {kind} JOIN {tumble("b")} AS y ON {SAME_WINDOW}""": "closes"
        for kind, end in [("INNER", "x.window_end"), ("LEFT", "x.window_end"), ("RIGHT", "y.window_end")]
    },
    **{
        f"""SELECT window_end, k, v FROM {tumble("a")} AS x
            WHERE {test} (SELECT 1 FROM {tumble("b")} AS y WHERE {SAME_WINDOW})""": "window_end"
        for test in ["EXISTS", "NOT EXISTS"]
    },
    f"""SELECT x.window_end, x.k, x.n, y.n AS m FROM ({COUNTS}) x
        LEFT JOIN ({COUNTS.replace("(a,", "(b,")}) y ON {SAME_WINDOW}""": "window_end",
    f"SELECT date_bin({seconds(10)}, ts) AS s, k, {SLICED} FROM {BOTH} GROUP BY 1, 2": f"s + {seconds(10)}",
}
# The rows of these are final once both watermarks are some way past `latest`.
PAIRS = "SELECT a.k, a.v, a.ts, b.v AS w, b.ts AS other FROM a"
LATER = "GREATEST(ts, other)"
BOUNDED_JOINS = {
    **{f"{PAIRS} {kind} JOIN b ON {NEAR}": LATER for kind in ["INNER", "LEFT", "RIGHT"]},
    f"{PAIRS} LEFT JOIN b ON a.k = b.k AND b.ts > a.ts AND b.ts < a.ts + {seconds(4)} AND a.v <> b.v": LATER,
    f"{PAIRS} JOIN b ON b.ts >= a.ts - {seconds(9)} AND b.ts <= a.ts - {seconds(8)}": LATER,
    f"{PAIRS} JOIN b ON a.ts = b.ts": LATER,
    f"SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE {NEAR})": "ts",
    f"SELECT * FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE {NEAR})": "ts",
    f"SELECT date_bin({seconds(5)}, a.ts) AS s, COUNT(*), SUM(b.v) FROM a LEFT JOIN b ON {NEAR} GROUP BY 1": "s",
}
FULL_JOINS = {
    f"{PAIRS} FULL JOIN b ON {NEAR}": LATER,
    f"""SELECT x.window_end AS ts, y.window_end AS other, x.v, y.v AS w
        FROM {tumble("a")} AS x FULL JOIN {tumble("b")} AS y ON {SAME_WINDOW}""": LATER,
}
SETTLED_AFTER = seconds(20)
# One open row is in at most four windows. Each has a group, its MIN, its MAX and a row that waits.
HELD_FOR_ONE_ROW = 16


def closed(query, closes, tables="a"):
    return f"SELECT * FROM ({query}) q WHERE {closes} <= watermark({tables})"


def two_streams(history, count=120):
    """Events of `a` and `b`, each with its table's name. Now one is ahead, and now the other."""
    waiting = {name: events(history.random, count, history.start_time) for name in "ab"}
    merged = []
    while any(waiting.values()):
        name, length = history.random.choice("ab"), history.random.randrange(1, 12)
        merged += [(name, row) for row in waiting[name][:length]]
        del waiting[name][:length]
    return merged


def append_both(history, piece):
    history.append(**{name: [row for table, row in piece if table == name] for name in "ab"})


def assert_state_goes(history, views):
    """One event in each table, an hour on, closes all else."""
    row = (1, 1, history.start_time + timedelta(hours=1))
    history.append(a=[row], b=[row])
    history.check()
    for view in views:
        plan = history.plan(view)
        assert "bounded: " in plan and "unbounded" not in plan, plan
        assert history.held(view) <= HELD_FOR_ONE_ROW, plan


@pytest.fixture
def streams(serve, postgres):
    def make(seed=0, options=""):
        history = History(serve, seed, postgres)
        history.stream("a", options)
        history.stream("b", options)
        return history

    return make


@SEEDS
@pytest.mark.parametrize(
    ("queries", "tables"),
    [(GROUPS, "a"), (HOPS, "a"), (RANKINGS, "a"), (TWO_TABLES, "a, b")],
    ids=["groups", "hops", "rankings", "two tables"],
)
def test_windows_close(streams, seed, queries, tables):
    history = streams(seed)

    def make_views():
        plain = [history.keep(query) for query in queries]
        return plain + [history.keep(f"{query} {EMIT}", closed(query, end, tables)) for query, end in queries.items()]

    views = make_views()
    for epoch, piece in enumerate(history.pieces(two_streams(history))):
        append_both(history, piece)
        if epoch == 6:
            views += make_views()
    assert_state_goes(history, views)


@SEEDS
def test_a_table_that_keeps_no_rows(streams, seed):
    history = streams(seed, "retain = false")
    views = []
    for queries, tables in (GROUPS, "a"), (HOPS, "a"), (RANKINGS, "a"), (TWO_TABLES, "a, b"):
        for query, end in history.random.sample(list(queries.items()), 2):
            views += [history.keep(query), history.keep(f"{query} {EMIT}", closed(query, end, tables))]
    views.append(history.keep(f"{PAIRS} LEFT JOIN b ON {NEAR}"))
    for piece in history.pieces(two_streams(history)):
        append_both(history, piece)
    assert_state_goes(history, views)


@SEEDS
def test_hops_under_retraction(serve, postgres, seed):
    history = History(serve, seed, postgres)
    history.write("CREATE TABLE a (k INT, v INT, ts TIMESTAMP)")
    for query in HOPS:
        history.keep(query, one_off=seed == 0)
    rows = [*events(history.random, 120, history.start_time), (1, 1, None)]
    history.random.shuffle(rows)
    for piece in history.pieces(rows, 7):
        gone, moved = history.random.sample(range(8), 2)
        history.write(f"""INSERT INTO a VALUES {literals(piece)}; DELETE FROM a WHERE v = {gone};
                          UPDATE a SET ts = ts - {seconds(3)} WHERE v = {moved}""")


@SEEDS
@pytest.mark.parametrize("queries", [BOUNDED_JOINS, FULL_JOINS], ids=["one side", "full"])
def test_joins_with_a_bound_on_time(streams, seed, queries):
    history = streams(seed)
    views = [history.keep(query) for query in queries]
    for epoch, piece in enumerate(history.pieces(two_streams(history))):
        append_both(history, piece)
        if epoch == 6:
            views += [history.keep(query) for query in queries]
    assert_state_goes(history, views)


@SEEDS
@pytest.mark.parametrize("queries", [BOUNDED_JOINS, FULL_JOINS], ids=["one side", "full"])
def test_joins_emit_only_final_rows(streams, seed, queries):
    history = streams(seed)
    views = {query: history.view(f"{query} {EMIT}") for query in queries}
    shown = {query: Counter() for query in queries}
    last = [(name, (1, 1, history.start_time + timedelta(hours=1))) for name in "ab"]
    for piece in history.pieces(two_streams(history) + last):
        append_both(history, piece)
        for query, latest in queries.items():
            now = history.got(f"SELECT * FROM {views[query]}")
            assert not shown[query] - now, f"taken back: {query}"
            assert not now - history.want(query), f"wrong: {query}"
            assert not history.want(closed(query, f"{latest} + {SETTLED_AFTER}", "a, b")) - now, f"overdue: {query}"
            shown[query] = now
    assert all(shown.values())
    assert_state_goes(history, views.values())


@SEEDS
@pytest.mark.parametrize("emit", ["", EMIT], ids=["changing", "final"])
def test_views_over_views(streams, seed, emit):
    history = streams(seed)

    def layer(name, query, end=None):
        expected = closed(query, end) if emit and end else query
        history.peer.execute(f"CREATE VIEW all_{name} AS {history.spelt(query)}")
        ours = query.replace("all_", "")
        return history.keep(f"{ours} {emit if end else ''}", expected, name=name)

    minutes = "SELECT date_trunc('minute', window_start) AS m, k, SUM(n) AS n, MAX(n) AS peak FROM all_counts"
    views = [
        layer("counts", COUNTS, "window_end"),
        layer("minutes", f"{minutes} GROUP BY 1, 2", f"m + {seconds(60)}"),
        layer("leaders", ranked("all_minutes", "ROW_NUMBER", "m", "n DESC, k NULLS FIRST", 1), f"m + {seconds(60)}"),
    ]
    layer("some_rows", "SELECT ts, v + 1 AS v FROM a WHERE k = 3")
    views.append(layer("sums", f"SELECT window_end, SUM(v) FROM {tumble('all_some_rows')} GROUP BY 1", "window_end"))
    peaks = "SELECT k, MAX(n), MIN(window_end) FROM {} GROUP BY k"
    source = f"({closed(COUNTS, 'window_end') if emit else COUNTS}) c"
    peak = history.keep(peaks.format("counts"), peaks.format(source))
    for piece in history.pieces(events(history.random, 200, history.start_time)):
        history.append(a=piece)
    assert_state_goes(history, views)
    assert ("append-only" in history.plan(peak)) == bool(emit), history.plan(peak)


def test_a_window_closes_as_the_watermark_reaches_its_end(streams):
    history = streams()
    history.view(f"SELECT window_start, COUNT(*) FROM {tumble('a')} GROUP BY 1 {EMIT}", name="v")
    history.append(a=[(1, 1, at(0)), (1, 1, at(14.999999))])
    assert history.sql("SELECT * FROM v") == []
    history.append(a=[(1, 1, at(9.999999))])
    assert history.sql("SELECT * FROM v") == []
    history.append(a=[(1, 1, at(15))])
    assert history.sql("SELECT * FROM v") == [(at(0), 2)]

    history.sql(f"BEGIN; INSERT INTO a VALUES (1, 1, '{at(10)}')")
    assert history.sql("SELECT * FROM v") == [(at(0), 2)]
    history.sql("COMMIT")
    history.append(a=[(1, 1, at(25))])
    assert history.sql("SELECT * FROM v ORDER BY 1") == [(at(0), 2), (at(10), 3)]


@pytest.mark.parametrize("unit", ["day", "week", "month"])
def test_days_close_in_the_zone_of_the_view(serve, postgres, unit):
    history = History(serve, 0, postgres)
    history.write("SET timezone = 'America/New_York'")
    history.write("CREATE TABLE t (ts TIMESTAMPTZ, WATERMARK FOR ts AS ts)", "CREATE TABLE t (ts TIMESTAMPTZ)")
    query = f"SELECT date_trunc('{unit}', ts) AS d, COUNT(*) FROM t GROUP BY 1"
    history.keep(query)
    history.keep(
        f"{query} {EMIT}", f"SELECT * FROM ({query}) q WHERE d + INTERVAL '1 {unit}' <= (SELECT MAX(ts) FROM t)"
    )
    # March 9 has 23 hours, and November 2 has 25.
    for day in "02-28", "03-09", "03-31", "11-02", "11-30":
        for time in "00:00", "22:59", "23:00", "23:59:59.999999", "24:00":
            history.write(f"INSERT INTO t VALUES (TIMESTAMP '2025-{day}' + INTERVAL '{time}')")
            history.check()


@pytest.mark.parametrize("day", ["ts::DATE", "date_trunc('day', ts)", "(ts AT TIME ZONE '{}')::DATE"])
@pytest.mark.parametrize(
    ("zone", "date", "times"),
    [
        # At 02:31, the clocks there went from 00:01 back to 23:01.
        ("America/St_Johns", "2010-11-07", ["02:00", "02:30:30", "02:40", "03:30", "04:00"]),
        # At 15:00, from 02:00 back to 23:00.
        ("Antarctica/Casey", "2010-03-04", ["12:30", "13:00", "13:30", "14:59", "15:10", "16:00", "17:00"]),
    ],
)
def test_a_day_that_begins_again_is_still_one_group(serve, postgres, day, zone, date, times):
    history = History(serve, 0, postgres)
    history.write(f"SET timezone = '{zone}'")
    history.write("CREATE TABLE t (ts TIMESTAMPTZ, WATERMARK FOR ts AS ts)", "CREATE TABLE t (ts TIMESTAMPTZ)")
    history.keep(f"SELECT {day.format(zone)} AS d, COUNT(*) FROM t GROUP BY 1")
    for time in times:
        history.write(f"INSERT INTO t VALUES ('{date} {time}+00')")
        history.check()


def test_queries_are_not_answered_from_views_that_lack_rows(streams):
    history = streams()
    history.view(f"{COUNTS} {EMIT}")
    history.view(COUNTS, f"retain = {seconds(10)}")
    history.sql("SET rewrite = on")
    history.expect(COUNTS)
    history.expect(f"SELECT k, COUNT(*) FROM {tumble('a')} GROUP BY k")
    for piece in history.cut(events(history.random, 80), 4):
        history.append(a=piece)
        history.check()


@SEEDS
def test_a_join_with_a_plain_table_ends_event_time(streams, seed):
    history = streams(seed)
    history.write("CREATE TABLE names (k INT PRIMARY KEY, name INT); INSERT INTO names VALUES (1, 1), (2, 2)")
    query = f"SELECT window_end, name, COUNT(*) FROM {tumble('a')} AS x JOIN names USING (k) GROUP BY 1, 2"
    view = history.keep(query)
    history.keep(f"SELECT c.*, name FROM ({COUNTS}) c LEFT JOIN names USING (k)")
    history.refuses(f"CREATE MATERIALIZED VIEW never AS {query} {EMIT}", "watermark")
    for piece in history.pieces(events(history.random, 100), 6):
        history.append(a=piece)
        history.write(f"UPDATE names SET name = name + 1 WHERE k = {history.random.choice([1, 2])}")
    assert "unbounded: " in history.plan(view)


@SEEDS
def test_what_cannot_close_keeps_its_state(streams, seed):
    history = streams(seed)
    queries = [
        "SELECT k, COUNT(DISTINCT v) FROM a GROUP BY k",
        "SELECT extract(second FROM ts)::INT, COUNT(*) FROM a GROUP BY 1",
        f"SELECT date_trunc('minute', ts - v * {seconds(30)}), COUNT(*) FROM a GROUP BY 1",
        f"SELECT window_end, COUNT(*) FROM {tumble('a')} GROUP BY ROLLUP (window_end)",
        f"SELECT a.ts, COUNT(*) FROM a JOIN b ON ({NEAR}) OR a.v = b.v GROUP BY 1",
        "SELECT date_trunc('minute', a.ts), COUNT(*) FROM a JOIN b ON a.v = b.v AND a.ts <= b.ts GROUP BY 1",
        "SELECT date_trunc('minute', a.ts), COUNT(*) FROM a JOIN b ON a.v = b.v AND a.ts >= b.ts GROUP BY 1",
        f"SELECT window_end, COUNT(*) FROM {tumble('a')} WHERE v >= (SELECT AVG(v) FROM b) GROUP BY 1",
        "SELECT date_trunc('minute', ts), COUNT(*) FROM (SELECT ts FROM a ORDER BY ts DESC LIMIT 30) l GROUP BY 1",
        "SELECT date_trunc('minute', ts), COUNT(*) FROM (SELECT MAX(ts) AS ts FROM a GROUP BY k, v) l GROUP BY 1",
    ]
    views = [history.keep(query) for query in queries]
    for piece in history.pieces(two_streams(history)):
        append_both(history, piece)
    for view in views[:3]:
        assert "unbounded: " in history.plan(view)


@SEEDS
def test_append_sinks_get_each_row_once(streams, tmp_path, seed):
    history = streams(seed)
    sink = "WITH (connector = 'file', envelope = 'append', path = '{}')"
    history.view(f"{COUNTS} {EMIT}", name="counts")
    history.sql(f"CREATE SINK of_view FROM counts {sink.format('view')}")
    history.sql(f"CREATE SINK of_query AS {COUNTS} {EMIT} {sink.format('query')}")
    history.sql(f"CREATE SINK of_dependant AS SELECT * FROM counts WHERE n > 0 {sink.format('dependant')}")
    history.refuses(f"CREATE SINK changing AS {COUNTS} {sink.format('changing')}", "append")
    for epoch, piece in enumerate(history.pieces(events(history.random, 200))):
        history.append(a=piece)
        if epoch == 5:
            history.sql(f"CREATE SINK made_late FROM counts {sink.format('late')}")
    history.refuses("TRUNCATE a", "sink")
    history.refuses(f"CREATE OR REPLACE MATERIALIZED VIEW counts AS {COUNTS} HAVING COUNT(*) > 1 {EMIT}", "sink")
    assert history.server.stop() == 0
    for folder in "view", "query", "dependant", "late":
        got = sunk(tmp_path / folder, "window_start", "window_end", "k", "n")
        assert got == history.want(closed(COUNTS, "window_end")), folder


def test_a_closed_row_reaches_a_sink_with_no_further_write(streams, tmp_path):
    history = streams()
    history.sql(f"CREATE SINK s AS {COUNTS} {EMIT} WITH (connector = 'file', envelope = 'append', path = 'out')")
    history.append(a=[(1, 1, at(3)), (1, 1, at(15))])
    eventually(lambda: sunk(tmp_path / "out", "window_start", "window_end", "k", "n"), bag([(at(0), at(10), 1, 1)]), 30)


@pytest.mark.parametrize("flags", [("--workers", "1"), ("--workers", "3", "--epoch-rows", "7")], ids=["one", "many"])
@pytest.mark.parametrize("lasts", [False, True], ids=["no folder", "data folder"])
def test_the_end_of_a_run(tmp_path, flags, lasts):
    times = [ts for _, _, ts in events(random.Random(3), 100)]
    (tmp_path / "a.csv").write_text("ts\n" + "".join(f"{ts}\n" for ts in times))
    counts = Counter(ts.replace(second=ts.second // 10 * 10, microsecond=0) for ts in times)
    early = {start: n for start, n in counts.items() if start + timedelta(seconds=15) <= max(times)}
    script = f"""
        CREATE TABLE a (ts TIMESTAMP, {WATERMARK}) WITH (connector = 'file', path = 'a.csv');
        CREATE MATERIALIZED VIEW v AS SELECT window_start AS s, COUNT(*) AS n FROM {tumble("a")} GROUP BY 1 {EMIT};
        CREATE SINK direct FROM v WITH (connector = 'file', envelope = 'append', path = 'direct');
        CREATE SINK above AS SELECT date_trunc('hour', s) AS h, SUM(n)::BIGINT AS n FROM v
          WHERE s >= '{at(0)}' GROUP BY 1 {EMIT} WITH (connector = 'file', envelope = 'append', path = 'above');
        SELECT COUNT(*) AS n FROM v"""
    assert run(script, *flags, *["--data-dir", "data"] * lasts, cwd=tmp_path) == [{"n": len(early)}]
    assert len(early) < len(counts)
    assert sunk(tmp_path / "direct", "s", "n") == bag((early if lasts else counts).items())
    assert sunk(tmp_path / "above", "h", "n") == bag([] if lasts else [(at(0), sum(ts >= at(0) for ts in times))])


FEWER = COUNTS.replace("GROUP BY", "WHERE v < 4 GROUP BY")


@SEEDS
@pytest.mark.parametrize(
    ("statement", "afterwards"),
    [
        (f"CREATE OR REPLACE MATERIALIZED VIEW base AS {FEWER} {EMIT}", closed(FEWER, "window_end")),
        (f"CREATE OR REPLACE MATERIALIZED VIEW base AS {FEWER}", FEWER),
        ("ALTER MATERIALIZED VIEW base REBUILD", closed(COUNTS, "window_end")),
        ("TRUNCATE a", closed(COUNTS, "window_end")),
    ],
    ids=["replace", "replace by one that changes", "rebuild", "truncate"],
)
def test_dependants_of_a_view_that_only_grows_stay_right(streams, seed, statement, afterwards):
    history = streams(seed)
    definition = closed(COUNTS, "window_end")
    history.view(f"{COUNTS} {EMIT}", name="base")

    def over_base(query):
        return lambda: history.want(f"WITH base AS ({definition}) {query}").elements()

    minutes = "SELECT date_trunc('minute', window_start) AS m, MAX(n) AS n FROM base GROUP BY 1"
    history.keep(minutes, over_base(minutes), name="minutes")
    history.keep("SELECT MIN(m), SUM(n) FROM minutes", over_base(f"SELECT MIN(m), SUM(n) FROM ({minutes}) m"))
    for query in [
        "SELECT * FROM base",
        "SELECT k, MAX(n), MIN(n), MIN(window_end) FROM base GROUP BY k",
        "SELECT DISTINCT n FROM base",
        "SELECT * FROM base ORDER BY n DESC, window_end, k NULLS FIRST LIMIT 3",
        "SELECT x.window_end, x.n, y.n AS m FROM base x JOIN base y ON x.window_end = y.window_end AND x.k < y.k",
    ]:
        history.keep(query, over_base(query))
    for epoch, piece in enumerate(history.pieces(events(history.random, 200), 8)):
        history.append(a=piece)
        if epoch == 4:
            (history.write if statement.startswith("TRUNCATE") else history.sql)(statement)
            definition = afterwards
