"""Watermarks: which rows are late or too far ahead, and what `retain` forgets."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from histories import DELAY, EMIT, SEEDS, WATERMARK, History, at, bag, events, literals, sunk
from product import eventually, run

COLUMNS = f"id INT, ts TIMESTAMP, {WATERMARK}"
WINDOWS = "SELECT window_end, COUNT(*) AS n FROM TUMBLE(t, ts, INTERVAL '10 seconds') GROUP BY window_end"
FAR = datetime.fromisoformat("2999-01-01")


class Model:
    """The rule for late records, over partitions of which none is idle."""

    def __init__(self, partitions=1):
        self.marks, self.rows, self.late = [None] * partitions, [], []

    def take(self, row, partition=0):
        mark, time = self.marks[partition], row[1]
        if mark and time < mark:
            self.late.append(row)
        else:
            self.rows.append(row)
            self.marks[partition] = max(mark or time - DELAY, time - DELAY)

    @property
    def watermark(self):
        return min(self.marks) if all(self.marks) else None

    def windows(self):
        starts = (time.replace(second=time.second // 10 * 10, microsecond=0) for _, time in self.rows)
        return Counter(start + timedelta(seconds=10) for start in starts).items()

    def closed(self):
        return [(end, n) for end, n in self.windows() if self.watermark and end <= self.watermark]

    def follow(self, history):
        history.expect("SELECT * FROM t", lambda: self.rows)
        history.keep(WINDOWS, self.windows)
        history.keep(f"{WINDOWS} {EMIT}", self.closed)
        history.expect(watermark_in("tables", "table_name"), lambda: [(self.watermark,)])

    def follow_source(self, history):
        self.follow(history)
        history.expect(watermark_in("sources", "name"), lambda: [(self.watermark,)])
        history.expect(COUNTERS, lambda: [("running", len(self.late), 0)])
        history.expect(
            "SELECT (text::JSONB ->> 'id')::INT, error LIKE '%late%' FROM information_schema.rejected_records",
            lambda: [(number, True) for number, _ in self.late],
        )


COUNTERS = "SELECT status, late_records, skipped_records FROM information_schema.sources"


def watermark_in(table, name):
    return f"SELECT watermark::TIMESTAMP FROM information_schema.{table} WHERE {name} = 't'"


def watermark(history):
    return history.sql(watermark_in("tables", "table_name"))[0][0]


def disordered(chance, count, first=0):
    """Rows of `id` and `ts`. Some are late, some by a microsecond, and some are just on the watermark."""
    rows, clock = [], 0
    for number in range(first, first + count):
        clock += chance.choice([0, 0, 1, 2, 5])
        rows.append((number, at(clock - chance.choice([0, 0, 0, 0, 2, 5, 5, 5.000001, 7, 40]))))
    return rows


def record(row):
    return {"id": row[0], "ts": row[1] and str(row[1])}


def append(path, rows):
    with path.open("a") as file:
        file.write("".join(json.dumps(record(row)) + "\n" for row in rows))


def insert(history, rows):
    history.sql(f"INSERT INTO t VALUES {literals(rows)}")


def copy(history, rows):
    with history.db.cursor().copy("COPY t FROM STDIN") as stream:
        for row in rows:
            stream.write_row(row)


@SEEDS
@pytest.mark.parametrize("write", [insert, copy])
def test_a_late_row_fails_its_write(serve, seed, write):
    history, model = History(serve, seed), Model()
    history.sql(f"CREATE TABLE t ({COLUMNS})")
    model.follow(history)
    failures = 0
    for piece in history.pieces(disordered(history.random, 150), 25):
        # The watermark moves only at a commit, so the order of a statement's rows does not matter.
        timely = [row for row in piece if not model.watermark or row[1] >= model.watermark]
        if timely != piece:
            with pytest.raises(psycopg.Error, match="watermark"):
                write(history, piece)
            failures += 1
            history.check()
        if timely:
            write(history, timely)
        for row in sorted(timely, key=lambda row: row[1]):
            model.take(row)
    assert failures > 3


def test_transactions_and_loads(serve):
    history = History(serve, 0)
    history.sql(f"CREATE TABLE t ({COLUMNS})")
    history.sql(f"BEGIN; INSERT INTO t VALUES (1, '{at(500)}'); ROLLBACK")
    assert watermark(history) is None
    history.sql("BEGIN")
    insert(history, [(2, at(100))])
    insert(history, [(3, at(0))])
    history.sql("COMMIT")
    assert watermark(history) == at(95)

    history.sql("BEGIN")
    insert(history, [(4, at(96))])
    history.server.sql(f"INSERT INTO t VALUES (5, '{at(200)}')")
    history.refuses("COMMIT", "watermark")

    reply = history.server.http("POST", "/v1/tables/t", json.dumps(record((6, at(194)))))
    assert 400 <= reply.status < 500 and "watermark" in reply.text, reply.text
    assert history.server.http("POST", "/v1/tables/t", json.dumps(record((7, at(195))))).status == 200
    assert history.sql("SELECT id FROM t ORDER BY id") == [(2,), (3,), (5,), (7,)]


@pytest.mark.parametrize("checkpoint", [False, True], ids=["log", "checkpoint"])
def test_truncate_keeps_the_watermark(serve, checkpoint):
    history = History(serve, 0)
    history.sql("CREATE TABLE t (id INT, ts TIMESTAMPTZ, WATERMARK FOR ts AS ts)")
    insert(history, [(1, "2025-03-01 12:00:30+02")])
    history.sql("TRUNCATE t")
    history.restart(checkpoint)
    assert watermark(history) == at(30)
    history.refuses(f"INSERT INTO t VALUES (2, '{at(29)}')", "watermark")
    insert(history, [(3, at(30))])
    assert history.sql("SELECT id FROM t") == [(3,)]


@SEEDS
def test_late_records_of_a_file(serve, tmp_path, seed):
    history, model = History(serve, seed, flags=("--epoch-rows", "4") * (seed % 2)), Model()
    (tmp_path / "t.jsonl").touch()
    history.sql(f"CREATE TABLE t ({COLUMNS}) WITH (connector = 'file', path = 't.jsonl')")
    model.follow_source(history)
    for piece in history.pieces(disordered(history.random, 150)):
        append(tmp_path / "t.jsonl", piece)
        for row in piece:
            model.take(row)
    assert len(model.late) > 10


def assert_run_agrees(model, options, flags, cwd):
    script = f"""CREATE TABLE t ({COLUMNS}) WITH ({options}); CREATE MATERIALIZED VIEW v AS {WINDOWS} {EMIT};
                 SELECT id FROM t ORDER BY id; SELECT n FROM v ORDER BY window_end; {COUNTERS}"""
    assert run(script, *flags, cwd=cwd) == [
        *({"id": number} for number, _ in sorted(model.rows)),
        *({"n": n} for _, n in sorted(model.closed())),
        {"status": "running", "late_records": len(model.late), "skipped_records": 0},
    ]


CUTS = [("--workers", "1", "--epoch-rows", "1"), ("--workers", "3", "--epoch-rows", "17"), ("--workers", "3")]


@pytest.mark.parametrize("flags", CUTS, ids=" ".join)
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_files_are_one_partition_wherever_epochs_end(tmp_path, flags, kind):
    rows, model = disordered(random.Random(5), 150), Model()
    (tmp_path / "in").mkdir()
    for part in range(3):
        path, share = tmp_path / "in" / f"part-{part}.{kind}", rows[part * 50 :][:50]
        if kind == "csv":
            path.write_text("id,ts\n" + "".join(f"{number},{time}\n" for number, time in share))
        else:
            append(path, share)
    for row in rows:
        model.take(row)
    assert_run_agrees(model, "connector = 'file', path = 'in'", flags, tmp_path)


def test_each_kafka_partition_has_its_own_watermark(serve, broker, tmp_path):
    topic, model = broker.create_topic(None, 3), Model(3)
    options = f"{broker.options(topic)}, idle_timeout = INTERVAL '1 hour'"
    history = History(serve, 1)
    history.sql(f"CREATE TABLE t ({COLUMNS}) WITH ({options})")
    model.follow_source(history)
    runs = [history.cut(disordered(history.random, 60, 100 * partition), 3) for partition in range(3)]
    turns = history.random.sample([0, 1, 2] * 3, 9)
    for epoch in history.epochs(len(turns)):
        partition = turns[epoch]
        piece = runs[partition].pop(0)
        broker.produce(topic, map(record, piece), partition=partition)
        for row in piece:
            model.take(row, partition)
    assert len(model.late) > 10 and model.closed()
    for flags in CUTS:
        assert_run_agrees(model, options, flags, tmp_path)


def test_an_idle_partition_is_left_out(serve, broker):
    topic, history = broker.create_topic(None, 4), History(serve, 0)

    def send(partition, number, second):
        broker.produce(topic, [record((number, at(second)))], partition=partition)

    # The last partition never has a record.
    for partition, second in enumerate([3, 105, 205]):
        send(partition, partition, second)
    history.sql(f"CREATE TABLE t ({COLUMNS}) WITH ({broker.options(topic)}, idle_timeout = '2 seconds')")
    history.view(f"SELECT window_end FROM TUMBLE(t, ts, INTERVAL '10 seconds') GROUP BY 1 {EMIT}", name="v")

    def while_one_is_busy():
        send(1, -1, 105)
        return watermark(history)

    eventually(while_one_is_busy, at(100), 30)
    assert history.sql("SELECT * FROM v") == [(at(10),)]

    # With all of them idle it is the greatest, and no record is needed to show that.
    history.sql("SET freshness = 'epoch'")
    eventually(lambda: watermark(history), at(200), 30)
    assert history.sql("SELECT * FROM v ORDER BY 1") == [(at(10),), (at(110),)]

    history.restart(other_workers=True)
    send(0, 10, 150)
    send(0, 11, 200)
    assert history.sql("SELECT id FROM t WHERE id >= 0 ORDER BY id") == [(0,), (1,), (2,), (11,)]
    assert history.sql(COUNTERS) == [("running", 1, 0)]
    assert watermark(history) == at(200)
    assert history.sql("SELECT * FROM v ORDER BY 1") == [(at(10),), (at(110),)]


@pytest.mark.parametrize(
    ("options", "hours"), [("", 1), ("WITH (max_ahead = INTERVAL '1 day')", 24), ("WITH (max_ahead = '3 hours')", 3)]
)
def test_a_time_far_ahead_fails_a_write(serve, options, hours):
    history = History(serve, 0)
    history.sql(f"CREATE TABLE t ({COLUMNS}) {options}")
    history.restart()
    bound = datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=hours)
    for time in bound + timedelta(minutes=20), FAR:
        history.refuses(f"INSERT INTO t VALUES (1, '{at(0)}'), (2, '{time}')", "max_ahead")
    for time in "infinity", "-infinity":
        history.refuses(f"INSERT INTO t VALUES (1, '{time}')", "infinite")
    assert watermark(history) is None
    insert(history, [(3, bound - timedelta(minutes=1))])
    assert watermark(history) == bound - timedelta(minutes=1) - DELAY
    assert history.sql("SELECT id FROM t") == [(3,)]


@pytest.mark.parametrize(("time", "cause"), [(FAR, "ahead of the clock"), (None, "null")], ids=["far ahead", "null"])
@pytest.mark.parametrize("on_error", ["stop", "skip"])
def test_a_bad_time_is_a_bad_record(serve, tmp_path, time, cause, on_error):
    history = History(serve, 0)
    append(tmp_path / "t.jsonl", [(1, at(20)), (2, at(0)), (3, time), (4, at(16)), (5, at(21))])
    history.sql(f"CREATE TABLE t ({COLUMNS}) WITH (connector = 'file', path = 't.jsonl', on_error = '{on_error}')")
    if on_error == "stop":
        eventually(lambda: history.sql(COUNTERS), [("stopped", 1, 0)], 30)
        assert cause in history.sql("SELECT error FROM information_schema.sources")[0][0].lower()
        assert watermark(history) == at(15)
        history.sql("ALTER TABLE t RESUME SKIP")
    for _ in range(2):
        assert history.sql("SELECT id FROM t ORDER BY id") == [(1,), (4,), (5,)]
        assert history.sql(COUNTERS) == [("running", 1, 1)]
        assert watermark(history) == at(16)
        errors = dict(history.sql("SELECT text::JSONB ->> 'id', lower(error) FROM information_schema.rejected_records"))
        assert errors.keys() == {"2", "3"} and "late" in errors["2"] and cause in errors["3"], errors
        history.restart()


RETAIN = "retain = INTERVAL '30 seconds'"
REMEMBERED = "(SELECT * FROM t WHERE ts >= watermark(t) - INTERVAL '30 seconds') t"
BY_KEY = "SELECT k, COUNT(*) AS n, MIN(ts) FROM {} GROUP BY k"


@SEEDS
def test_a_table_forgets_rows_and_retracts_nothing(serve, postgres, tmp_path, seed):
    history = History(serve, seed, postgres)
    history.stream("t", RETAIN)
    history.keep(BY_KEY.format("t"), name="totals")
    history.keep("SELECT * FROM t")
    history.keep("SELECT x.k, COUNT(*) FROM t x JOIN t y ON x.k = y.v GROUP BY 1")
    history.keep(f"{WINDOWS} {EMIT}", f"SELECT * FROM ({WINDOWS}) q WHERE window_end <= watermark(t)")
    history.sql("CREATE SINK s FROM t WITH (connector = 'file', path = 'out', envelope = 'append')")
    for query in "SELECT * FROM {}", "SELECT COUNT(*) FROM {}", "SELECT v FROM {} WHERE k = 1":
        history.expect(query.format("t"), query.format(REMEMBERED))
    for epoch, piece in enumerate(history.pieces(events(history.random, 200, history.start_time), 12)):
        history.append(t=piece)
        with_rewrite = history.server.sql(BY_KEY.format("t"))
        assert bag(with_rewrite) == history.want(BY_KEY.format(REMEMBERED))
        if epoch == 6:
            since = history.watermarks["t"] - timedelta(seconds=30)
            assert history.want(f"SELECT * FROM t WHERE ts < '{since}'")
            history.keep(BY_KEY.format("t"), BY_KEY.format(f"t WHERE ts >= '{since}'"))
    history.refuses("ALTER MATERIALIZED VIEW totals REBUILD", "retain")
    history.refuses(f"CREATE OR REPLACE MATERIALIZED VIEW totals AS {BY_KEY.format('t WHERE v > 1')}", "retain")
    history.check()
    assert history.server.stop() == 0
    assert sunk(tmp_path / "out", "k", "v", "ts") == history.want("SELECT * FROM t")


@SEEDS
def test_a_view_forgets_closed_rows_and_retracts_nothing(serve, postgres, tmp_path, seed):
    history = History(serve, seed, postgres)
    history.stream("t")
    recent, closed = "window_end > watermark(t) - INTERVAL '30 seconds'", "window_end <= watermark(t)"
    starts = WINDOWS.replace("window_end", "window_start")

    def make_views(changing=None, final=None):
        history.keep(WINDOWS, f"SELECT * FROM ({WINDOWS}) q WHERE {recent}", RETAIN, changing)
        history.keep(f"{WINDOWS} {EMIT}", f"SELECT * FROM ({WINDOWS}) q WHERE {recent} AND {closed}", RETAIN, final)
        history.keep(starts, f"SELECT window_end - INTERVAL '10 seconds', n FROM ({WINDOWS}) q WHERE {recent}", RETAIN)

    make_views("changing", "final")
    totals = "SELECT COUNT(*), SUM(n), MAX(n) FROM"
    history.keep(f"{totals} changing", f"{totals} ({WINDOWS}) q")
    history.keep(f"{totals} final", f"{totals} ({WINDOWS}) q WHERE {closed}")
    history.sql("CREATE SINK s FROM final WITH (connector = 'file', path = 'out', envelope = 'append')")
    for epoch, piece in enumerate(history.pieces(events(history.random, 200, history.start_time), 12)):
        history.append(t=piece)
        if epoch == 6:
            make_views()
    # These windows close and are forgotten in one epoch, and still reach the sink.
    history.append(t=[(1, 1, history.start_time + timedelta(hours=1))])
    history.check()
    assert history.server.stop() == 0
    assert sunk(tmp_path / "out", "window_end", "n") == history.want(f"SELECT * FROM ({WINDOWS}) q WHERE {closed}")


def test_tables_that_are_refused(serve):
    history = History(serve, 0)
    for rest, *words in [
        ("(n INT, WATERMARK FOR n AS n)", "TIMESTAMP"),
        ("(d DATE, WATERMARK FOR d AS d)", "TIMESTAMP"),
        ("(ts TIMESTAMP, WATERMARK FOR missing AS missing)", "missing"),
        ("(ts TIMESTAMP, other TIMESTAMP, WATERMARK FOR ts AS other)", "watermark"),
        ("(ts TIMESTAMP, WATERMARK FOR ts AS ts + INTERVAL '1 second')", "watermark"),
        ("(ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '-1 second')", "below zero"),
        ("(ts TIMESTAMP, WATERMARK FOR ts AS date_trunc('day', ts))", "watermark"),
        ("(ts TIMESTAMP, WATERMARK FOR ts AS now())", "watermark"),
        (f"({COLUMNS}, {WATERMARK})", "watermark"),
        (f"({COLUMNS}) WITH (connector = 'file', path = '.', format = 'json', envelope = 'diff')", "append"),
        (f"({COLUMNS}) PARTITION BY DATE(ts)", "watermark", "partition"),
        (f"({COLUMNS}) WITH (max_ahead = 'soon')", "max_ahead"),
        (f"({COLUMNS}) WITH (retain = INTERVAL '-1 hour')", "-1 hour"),
        (f"(ts TIMESTAMP) WITH (envelope = 'append', {RETAIN})", "watermark"),
        ("(ts TIMESTAMP) WITH (max_ahead = '1 hour')", "max_ahead"),
    ]:
        history.refuses(f"CREATE TABLE t {rest}", *words)
    assert history.sql("SHOW TABLES") == []


def test_statements_that_are_refused(serve, tmp_path):
    history = History(serve, 0)
    append(tmp_path / "f.jsonl", [(1, at(0))])
    history.sql(f"CREATE TABLE t ({COLUMNS}); CREATE TABLE plain (id INT, ts TIMESTAMP) WITH (envelope = 'append')")
    history.sql(f"CREATE TABLE f ({COLUMNS}) WITH (connector = 'file', path = 'f.jsonl')")
    insert(history, [(1, at(0))])
    history.refuses("INSERT INTO t VALUES (1, NULL)", "23502")
    history.refuses("UPDATE t SET id = 2", "append")
    history.refuses("DELETE FROM t", "append")
    history.refuses("ALTER TABLE f RESUME SNAPSHOT", "watermark")
    history.refuses(
        f"CREATE MATERIALIZED VIEW v OPTIONS ({RETAIN}) AS SELECT id, COUNT(*) FROM t GROUP BY id", "retain"
    )
    for query, reason in [
        (WINDOWS.replace("(t,", "(plain,"), "watermark"),
        ("SELECT id, COUNT(*) FROM t GROUP BY id", "window"),
        ("SELECT COUNT(*) FROM t", "window"),
        ("SELECT * FROM t ORDER BY ts DESC LIMIT 3", "window"),
        ("SELECT t.ts FROM t LEFT JOIN f ON t.id = f.id", "join"),
        (
            "SELECT date_trunc('hour', ts) FROM (SELECT ts FROM t UNION ALL SELECT ts FROM plain) u GROUP BY 1",
            "watermark",
        ),
    ]:
        history.refuses(f"CREATE MATERIALIZED VIEW v AS {query} {EMIT}", EMIT, reason)
        history.refuses(f"CREATE SINK s AS {query} {EMIT} WITH (connector = 'null')", EMIT, reason)
    history.refuses(f"CREATE VIEW v AS {WINDOWS} {EMIT}", "EMIT")
    history.refuses(f"{WINDOWS} {EMIT}", "EMIT")
