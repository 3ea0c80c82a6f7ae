"""SESSION gives the islands that PostgreSQL finds with window functions, as they merge, split and close."""

from datetime import timedelta

import pytest

from histories import EMIT, SEEDS, History, at, events, literals, sunk

GAP = "INTERVAL '4 seconds'"
BY_KEY = f"SESSION(t, ts, {GAP}, k)"
TOTALS = f"SELECT k, window_start, window_end, COUNT(*) AS n FROM {BY_KEY} GROUP BY k, window_start, window_end"
CLOSING = [
    TOTALS,
    f"SELECT k, v, ts, window_start, window_end FROM {BY_KEY}",
    f"SELECT window_start, window_end, SUM(v), MIN(v), AVG(v) FROM SESSION(t, ts, {GAP}) GROUP BY 1, 2",
    "SELECT k, v, window_end, COUNT(*) FROM SESSION(t, ts, INTERVAL '20 seconds', k, v) GROUP BY 1, 2, 3",
    f"SELECT k, window_end, COUNT(DISTINCT v), ARRAY_AGG(v ORDER BY ts, v NULLS FIRST) FROM {BY_KEY} GROUP BY 1, 2",
    # Rows that a filter above leaves out still hold a session together.
    f"SELECT k, window_start, window_end, MAX(v) FROM {BY_KEY} WHERE v > 3 GROUP BY 1, 2, 3",
    f"SELECT window_end, COUNT(*) FROM {BY_KEY} GROUP BY 1",
    f"""SELECT * FROM (SELECT k, v, window_end, RANK() OVER (PARTITION BY k, window_end ORDER BY ts) AS place
        FROM {BY_KEY}) r WHERE place = 1""",
]
OTHERS = [
    f"SELECT k, window_start, COUNT(*) FROM {BY_KEY} GROUP BY 1, 2",
    f"SELECT k, COUNT(*), MAX(window_end - window_start) FROM ({TOTALS}) s GROUP BY k",
    f"SELECT v, window_start FROM {BY_KEY} WHERE k = 1 AND ts > window_start",
]


@SEEDS
def test_sessions_merge_and_split(serve, postgres, seed):
    history = History(serve, seed, postgres)
    chance = history.random
    history.write("CREATE TABLE t (k INT, v INT, ts TIMESTAMP)")
    for query in CLOSING + OTHERS:
        history.keep(query, one_off=True)
    rows = [*events(chance, 160, history.start_time), (1, 1, None), (None, 2, None)]
    chance.shuffle(rows)
    for epoch, piece in enumerate(history.pieces(rows, 12)):
        some = f"v = {chance.randrange(8)}"
        change = [
            f"DELETE FROM t WHERE {some}",
            f"UPDATE t SET ts = ts + INTERVAL '{chance.choice([-4, -1, 3])} seconds' WHERE {some}",
            f"UPDATE t SET k = NULLIF(v % 4, 0) WHERE {some}",
        ][epoch % 3]
        history.write(f"INSERT INTO t VALUES {literals(piece)}; {change}")
        if epoch == 8:
            history.keep(TOTALS)
    history.write("DELETE FROM t")
    history.check()


@SEEDS
def test_one_row_at_a_time(serve, seed):
    history = History(serve, seed)
    times = []

    def sessions():
        found = []
        for time in sorted(times):
            if found and time - found[-1][-1] < 4:
                found[-1].append(time)
            else:
                found.append([time])
        return [(None, at(each[0]), at(each[-1] + 4), len(each)) for each in found]

    history.sql("CREATE TABLE t (k INT, v INT, ts TIMESTAMP)")
    history.keep(TOTALS, sessions)
    for _ in history.epochs(120):
        if len(times) > history.random.randrange(4, 20):
            gone = history.random.choice(times)
            times[:] = [time for time in times if time != gone]
            history.sql(f"DELETE FROM t WHERE ts = '{at(gone)}'")
        else:
            times.append(history.random.randrange(30))
            history.sql(f"INSERT INTO t (ts) VALUES ('{at(times[-1])}')")


def closed(query):
    return f"SELECT * FROM ({query}) q WHERE window_end <= watermark(t)"


@SEEDS
@pytest.mark.parametrize("retain", ["true", "false"])
def test_sessions_close(serve, postgres, tmp_path, seed, retain):
    history = History(serve, seed, postgres)
    history.stream("t", f"retain = {retain}")

    def make_views():
        return [history.keep(q) for q in CLOSING] + [history.keep(f"{q} {EMIT}", closed(q)) for q in CLOSING]

    views = make_views()
    for query in OTHERS:
        history.keep(query)
    history.sql(f"CREATE SINK s AS {TOTALS} {EMIT} WITH (connector = 'file', envelope = 'append', path = 'out')")
    for epoch, piece in enumerate(history.pieces(events(history.random, 160, history.start_time), 12)):
        history.append(t=piece)
        if epoch == 8 and retain == "true":
            views += make_views()

    history.append(t=[(1, 1, history.start_time + timedelta(hours=1))])
    history.check()
    for view in views:
        plan = history.plan(view)
        assert "bounded: " in plan and "unbounded" not in plan and history.held(view) <= 6, plan
    assert history.server.stop() == 0
    assert sunk(tmp_path / "out", "k", "window_start", "window_end", "n") == history.want(closed(TOTALS))


def test_a_session_stays_open_behind_the_watermark_while_rows_extend_it(serve, postgres):
    history = History(serve, 0, postgres)
    history.stream("t")
    history.view(f"{TOTALS} {EMIT}", name="v")
    for second in range(0, 61, 3):
        history.append(t=[(1, 1, at(second))])
    history.append(t=[(2, 1, at(68.999999))])
    assert history.sql("SELECT * FROM v") == []
    history.append(t=[(2, 1, at(69))])
    assert history.sql("SELECT * FROM v") == [(1, at(0), at(64), 21)]
    history.append(t=[(1, 1, at(64))])
    history.append(t=[(2, 1, at(73))])
    assert history.sql("SELECT * FROM v ORDER BY 2") == [(1, at(0), at(64), 21), (1, at(64), at(68), 1)]


def test_refusals(serve, postgres):
    history = History(serve, 0, postgres)
    history.stream("t")
    history.sql("CREATE TABLE plain (k INT, ts TIMESTAMP)")
    for arguments in "t, ts", f"t, k, {GAP}", "t, ts, INTERVAL '0 seconds'", "t, ts, INTERVAL '-1 second'", "t, ts, v":
        history.refuses(f"SELECT * FROM SESSION({arguments})", "SESSION")
    history.refuses(f"SELECT * FROM SESSION(t, ts, {GAP}, missing)", "missing")
    history.refuses(f"CREATE MATERIALIZED VIEW v AS {OTHERS[0]} {EMIT}", "window_end")
    history.refuses(f"CREATE MATERIALIZED VIEW v AS {TOTALS.replace('(t,', '(plain,')} {EMIT}", "watermark")
