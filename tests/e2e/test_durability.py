"""What a data folder keeps over a restart, and scripts that are run again."""

import json
import time

import pytest

from product import command, eventually, run
from refusal import refused
from topics import comes_to, fresh, has_status, numbered, rejected

DATA = ("--data-dir", "data")


class Lasting:
    """A server that comes back from SIGKILL, each time with another number of workers."""

    def __init__(self, serve, takes_checkpoints):
        self.serve, self.takes_checkpoints, self.starts = serve, takes_checkpoints, 0
        self.start()

    def start(self):
        self.server = self.serve(None, *DATA, "--workers", str((2, 3, 1)[self.starts % 3]))
        self.starts += 1

    def kill(self):
        if self.takes_checkpoints:
            self.server.sql("CHECKPOINT")
        self.server.kill()

    def restart(self):
        self.kill()
        self.start()

    def sql(self, *statements):
        """Each commits by itself. The last one's rows."""
        return [self.server.sql(statement) for statement in statements][-1]

    def catalog(self):
        tables = ("schemata", "tables", "columns", "views", "sinks", "key_column_usage")
        queries = [f"SELECT * FROM information_schema.{name}" for name in tables]
        costs = "cpu_seconds, memory_bytes, disk_bytes"
        queries.append(f"SELECT * EXCEPT ({costs}) FROM information_schema.materialized_views")
        return {query: sorted(self.sql(query), key=str) for query in queries}

    def restart_unchanged(self):
        before = self.catalog()
        self.restart()
        assert self.catalog() == before


@pytest.fixture(params=[False, True], ids=["log", "checkpoint"])
def lasting(request, serve):
    return Lasting(serve, request.param)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def diffs(folder):
    """The `n` and `_diff` of each record in a sink's folder."""
    lines = [line for path in sorted(folder.glob("[0-9]*")) for line in path.read_text().splitlines()]
    return [(record["n"], record["_diff"]) for record in map(json.loads, lines)]


def folder_bytes(folder):
    while True:
        try:
            return sum(path.stat().st_size for path in folder.iterdir())
        except FileNotFoundError:
            continue


def test_schemas_types_defaults_and_constraints(lasting):
    lasting.sql(
        "CREATE SCHEMA shop; CREATE SCHEMA `my-project`.bare",
        """CREATE TABLE shop.t (id INT PRIMARY KEY, word VARCHAR(3) NOT NULL DEFAULT 'new', d DECIMAL(9,2) DEFAULT 1.5,
           f DOUBLE, b BYTEA, at TIMESTAMPTZ DEFAULT now(), i INTERVAL, list INT[], s STRUCT<a INT, b TEXT>)""",
        """INSERT INTO shop.t (id, f, b, i, list, s)
           VALUES (1, 'Infinity', x'00ff', INTERVAL '1 day', [1, NULL], {'a': 1, 'b': 'é'})""",
        "CREATE TABLE copied AS SELECT random() AS r",
    )
    before = [lasting.sql(f"SELECT * FROM {name}") for name in ("shop.t", "copied")]
    lasting.restart_unchanged()
    assert [lasting.sql(f"SELECT * FROM {name}") for name in ("shop.t", "copied")] == before
    lasting.sql("INSERT INTO shop.t (id) VALUES (2)")
    assert lasting.sql("SELECT word, d = 1.5, at IS NOT NULL FROM shop.t WHERE id = 2") == [("new", True, True)]
    for sqlstate, values in [("23505", "1, 'a'"), ("23502", "3, NULL"), ("22", "3, 'long'")]:
        with refused(sqlstate):
            lasting.sql(f"INSERT INTO shop.t (id, word) VALUES ({values})")


def test_each_kind_of_operator_goes_on_from_its_state(lasting):
    queries = [
        "SELECT g, COUNT(DISTINCT n), SUM(n), AVG(n / 7), STDDEV(n), BIT_OR(n), MIN(n), MEDIAN(n) FROM t GROUP BY g",
        "SELECT g, ARRAY_AGG(n ORDER BY n DESC LIMIT 2) FROM t GROUP BY ROLLUP (g)",
        "SELECT g, MAX(n), ARRAY_AGG(n ORDER BY n LIMIT 2) FROM grows GROUP BY g",
        "SELECT t.id, grows.n FROM t FULL JOIN grows ON t.n = grows.n",
        "SELECT id FROM t WHERE n NOT IN (SELECT n FROM grows)",
        "SELECT DISTINCT n FROM t EXCEPT SELECT n FROM grows",
        "SELECT id, n FROM t ORDER BY n, id LIMIT 3 OFFSET 1",
        "SELECT id, SUM(n) OVER (PARTITION BY g ORDER BY id) FROM t",
        "SELECT COUNT(*) FROM v3",
        "SELECT 1 AS n UNION ALL SELECT n FROM t",
    ]
    lasting.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, g INT, n INT); CREATE TABLE grows (g INT, n INT) WITH (envelope = 'append')",
        "INSERT INTO t SELECT value, value % 5, value * 7 % 23 FROM generate_series(1, 60)",
        *(f"CREATE MATERIALIZED VIEW v{at} AS {query}" for at, query in enumerate(queries)),
        "INSERT INTO grows SELECT g, n FROM t WHERE n < 9",
    )
    for writes in ("DELETE FROM t WHERE n < 3 OR n > 19; INSERT INTO grows VALUES (1, 11)", "DELETE FROM t"):
        lasting.restart()
        lasting.sql(writes)
        for at, query in enumerate(queries):
            assert sorted(lasting.sql(f"SELECT * FROM v{at}"), key=str) == sorted(lasting.sql(query), key=str), query


def test_added_columns(lasting):
    lasting.sql(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)",
        "CREATE VIEW plain AS SELECT * FROM t; CREATE MATERIALIZED VIEW kept AS SELECT * FROM t",
        "ALTER TABLE t ADD COLUMN n INT DEFAULT 7",
        "INSERT INTO t VALUES (2, 8)",
    )
    lasting.restart_unchanged()
    lasting.sql("INSERT INTO t (id) VALUES (3)")
    assert lasting.sql("SELECT * FROM t ORDER BY id") == [(1, 7), (2, 8), (3, 7)]
    for view in ("plain", "kept"):
        assert lasting.sql(f"SELECT * FROM {view} ORDER BY id") == [(1,), (2,), (3,)]


def test_replaced_views_and_what_reads_them(lasting, tmp_path):
    lasting.sql(
        "CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2)",
        "CREATE VIEW plain AS SELECT n FROM t",
        "CREATE MATERIALIZED VIEW v AS SELECT SUM(n) AS n FROM plain",
        "CREATE MATERIALIZED VIEW above AS SELECT n + 1 AS n FROM v",
        "CREATE SINK s FROM above WITH (connector = 'file', path = 'out')",
        "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT 'most' AS word, MAX(n)::BIGINT AS n FROM plain",
        "CREATE OR REPLACE VIEW plain AS SELECT (n * 10)::INT AS n FROM t WHERE n < 9",
    )
    lasting.restart_unchanged()
    lasting.sql("INSERT INTO t VALUES (3), (9)")
    assert lasting.sql("SELECT * FROM v, above") == [("most", 30, 31)]
    eventually(lambda: diffs(tmp_path / "out"), [(4, 1), (4, -1), (3, 1), (3, -1), (21, 1), (21, -1), (31, 1)])
    with refused("2BP01"):
        lasting.sql("DROP VIEW plain")


def test_a_view_keeps_the_table_that_its_name_first_found(lasting):
    lasting.sql(
        "CREATE SCHEMA a; CREATE TABLE a.t AS SELECT 1 AS n",
        "CREATE VIEW plain AS SELECT n FROM t; CREATE MATERIALIZED VIEW kept AS SELECT n FROM t",
        "CREATE TABLE public.t AS SELECT 'other' AS n",
    )
    lasting.restart()
    assert lasting.sql("SELECT * FROM plain, kept") == [(1, 1)]


def test_rows_leave_a_now_view_while_the_server_is_down_and_after(lasting, tmp_path):
    lasting.sql(
        "CREATE TABLE t (n INT, until TIMESTAMPTZ); CREATE MATERIALIZED VIEW v AS SELECT n FROM t WHERE until > now()",
        "CREATE SINK s FROM v WITH (connector = 'file', path = 'out')",
        """INSERT INTO t VALUES (1, now() + INTERVAL '0.5 seconds'), (2, now() + INTERVAL '2 seconds'),
           (3, now() + INTERVAL '1 day')""",
    )
    lasting.kill()
    time.sleep(0.5)
    lasting.start()
    # No query prompts it.
    eventually(lambda: [n for n in (1, 2, 3) if sum(diff for m, diff in diffs(tmp_path / "out") if m == n)], [3])
    assert lasting.sql("SELECT * FROM v") == [(3,)]


def test_a_failing_view_still_fails_and_then_heals(lasting, tmp_path):
    lasting.sql(
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT DIV(12, n) AS n FROM t",
        "CREATE SINK s FROM v WITH (connector = 'file', path = 'out')",
        *(f"INSERT INTO t VALUES ({n})" for n in (1, 0, 2)),
    )
    lasting.restart_unchanged()
    with refused("22012"):
        lasting.sql("SELECT * FROM v")
    eventually(lambda: diffs(tmp_path / "out"), [(12, 1)])
    lasting.sql("DELETE FROM t WHERE n = 0")
    eventually(lambda: diffs(tmp_path / "out"), [(12, 1), (6, 1)])
    lasting.restart()
    assert lasting.sql("SELECT * FROM v ORDER BY n") == [(6,), (12,)]


def test_truncate_under_each_envelope(lasting):
    tables = {
        "keyed": "(n INT PRIMARY KEY)",
        "bag": "(n INT)",
        "grows": "(n INT) WITH (envelope = 'append')",
        "passes": "(n INT) WITH (retain = false)",
    }
    for name, rest in tables.items():
        lasting.sql(
            f"CREATE TABLE {name} {rest}; CREATE MATERIALIZED VIEW {name}_v AS SELECT COUNT(*), MAX(n) FROM {name}",
            f"INSERT INTO {name} VALUES (8), (9)",
            f"TRUNCATE {name}",
            f"INSERT INTO {name} VALUES (2)",
        )
    lasting.restart_unchanged()
    for name in tables:
        assert lasting.sql(f"INSERT INTO {name} VALUES (1)", f"SELECT * FROM {name}_v") == [(2, 2)], name
    with refused("", "retain"):
        lasting.sql("CREATE MATERIALIZED VIEW late AS SELECT * FROM passes")


def test_what_was_dropped_stays_dropped(lasting, tmp_path):
    lasting.sql(
        "CREATE SCHEMA a; CREATE TABLE a.x (n INT); CREATE TABLE t AS SELECT 1 AS n",
        "CREATE VIEW plain AS SELECT n FROM t; CREATE MATERIALIZED VIEW v AS SELECT n FROM plain",
        "CREATE SINK s FROM v WITH (connector = 'file', path = 'out')",
        "CREATE CONNECTION c WITH (type = 'kafka', brokers = '127.0.0.1:1')",
    )
    eventually(lambda: diffs(tmp_path / "out"), [(1, 1)])
    lasting.restart()
    lasting.sql("DROP TABLE t CASCADE; DROP SCHEMA a CASCADE; DROP CONNECTION c", "CREATE TABLE t AS SELECT 'new' AS w")
    lasting.restart_unchanged()
    assert lasting.sql("SELECT table_name FROM information_schema.tables") == [("t",)]
    assert lasting.sql("SELECT * FROM t") == [("new",)] and diffs(tmp_path / "out") == [(1, 1)]
    with refused("42"):
        lasting.sql("DROP CONNECTION c")


def test_open_and_rolled_back_transactions_leave_nothing(lasting):
    lasting.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW v AS SELECT SUM(n) FROM t")
    before = lasting.catalog()
    lasting.sql("BEGIN; DROP TABLE t CASCADE; CREATE TABLE undone (n INT); ROLLBACK")
    lasting.server.connect().execute("""
        BEGIN; INSERT INTO t VALUES (10); DROP MATERIALIZED VIEW v; CREATE SCHEMA a;
        CREATE TABLE a.x AS SELECT 1 AS n; CREATE MATERIALIZED VIEW w AS SELECT n FROM t
    """)
    lasting.sql("INSERT INTO t VALUES (2)")
    lasting.restart()
    assert lasting.catalog() == before
    assert lasting.sql("INSERT INTO t VALUES (4)", "SELECT * FROM v") == [(7,)]


def test_a_transaction_that_spans_a_checkpoint(serve):
    server = serve("CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE old (n INT)", *DATA)
    db = server.connect()
    db.execute("BEGIN; UPDATE t SET n = 2; DROP TABLE old; CREATE TABLE new AS SELECT 3 AS n")
    server.sql("CHECKPOINT")
    db.execute("INSERT INTO new VALUES (4); COMMIT")
    server.kill()
    server = serve(None, *DATA)
    assert server.sql("SELECT n FROM t UNION ALL SELECT n FROM new ORDER BY n") == [(2,), (3,), (4,)]
    with refused("42P01"):
        server.sql("SELECT * FROM old")


def test_loads_by_http_and_copy(lasting):
    lasting.sql("CREATE TABLE t (n INT PRIMARY KEY)")
    assert lasting.server.http("POST", "/v1/tables/t", '{"n": 1}\n{"n": 2}').status == 200
    epoch = lasting.server.http("POST", "/v1/tables/t", '{"n": 2, "_op": "d"}').json()["epoch"]
    with lasting.server.connect().cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("3\n")
    lasting.restart()
    assert lasting.server.http("POST", "/v1/tables/t", '{"n": 4}').json()["epoch"] > epoch + 1
    comes_to(lasting.server, 1, 3, 4)


def test_files_that_grow_change_and_go_while_the_server_is_down(lasting, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    for name, text in {"grows": "1\n2", "before": "3\n", "during": "4\n", "goes": "5\n", "stays": "6\n"}.items():
        (folder / f"{name}.csv").write_text("n\n" + text)
    lasting.sql(
        "CREATE TABLE t (n INT) WITH (connector = 'file', path = 'in', on_delete = 'retract')",
        "CREATE MATERIALIZED VIEW v AS SELECT ARRAY_AGG(n ORDER BY n) FROM t",
    )
    comes_to(lasting.server, 1, 3, 4, 5, 6)
    (folder / "before.csv").write_text("n\n30\n")
    comes_to(lasting.server, 1, 4, 5, 6, 30)
    lasting.kill()
    append(folder / "grows.csv", "0\n")
    (folder / "during.csv").write_text("n\n40\n")
    (folder / "goes.csv").unlink()
    (folder / "added.csv").write_text("n\n7\n")
    for begin in (lasting.start, lasting.restart):
        begin()
        comes_to(lasting.server, 1, 6, 7, 20, 30, 40)
        assert fresh(lasting.server, "SELECT * FROM v") == [([1, 6, 7, 20, 30, 40],)]


def test_a_source_that_keeps_no_rows_needs_no_old_file(lasting, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    lasting.sql(
        "CREATE TABLE t WITH (connector = 'file', path = '*.csv', retain = false)",
        "CREATE MATERIALIZED VIEW v AS SELECT SUM(n) FROM t",
    )
    assert fresh(lasting.server, "SELECT * FROM v") == [(3,)]
    (tmp_path / "a.csv").unlink()
    lasting.restart_unchanged()
    (tmp_path / "b.csv").write_text("n\n4\n")
    assert fresh(lasting.server, "SELECT * FROM v") == [(7,)]


def test_a_truncated_source_and_a_changed_path_read_nothing_again(lasting, tmp_path):
    for n, name in enumerate(("a.csv", "b.csv"), 1):
        (tmp_path / name).write_text(f"n\n{n}\n")
    lasting.sql("CREATE TABLE t (n INT) WITH (connector = 'file', path = 'a.csv')")
    comes_to(lasting.server, 1)
    lasting.sql("TRUNCATE t", "ALTER TABLE t SET OPTIONS (path = 'b.csv')")
    comes_to(lasting.server, 2)
    lasting.restart()
    append(tmp_path / "b.csv", "3\n")
    assert fresh(lasting.server, "SELECT n FROM t ORDER BY n") == [(2,), (3,)]


def test_rejected_records(lasting, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\nbad\n")
    lasting.sql("CREATE TABLE t (n INT) WITH (connector = 'file', path = 'a.csv', on_error = 'skip')")
    (first,) = rejected(lasting.server)
    lasting.restart()
    append(tmp_path / "a.csv", "worse\n2\n")
    kept, (record, error) = rejected(lasting.server)
    assert kept == first and b"worse" in record and "a.csv:4" in error
    assert lasting.sql("SELECT records, skipped_records FROM information_schema.sources") == [(2, 2)]


def test_a_stopped_source_stops_at_the_same_record_until_it_is_skipped(lasting, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\nbad\n2\n")
    lasting.sql("CREATE TABLE t (n INT) WITH (connector = 'file', path = 'a.csv')")
    has_status(lasting.server, "sources", "stopped", "a.csv:3")
    lasting.restart()
    has_status(lasting.server, "sources", "stopped", "a.csv:3")
    lasting.sql("ALTER TABLE t RESUME SKIP")
    comes_to(lasting.server, 1, 2)
    lasting.restart()
    assert fresh(lasting.server, "SELECT n FROM t ORDER BY n") == [(1,), (2,)]
    has_status(lasting.server, "sources", "running")


def test_a_topic_goes_on_from_its_offsets_even_with_start_latest(lasting, broker):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, numbered(1))
    lasting.sql(
        f"CREATE CONNECTION c WITH (type = 'kafka', brokers = '{broker.address}')",
        f"CREATE TABLE t (n INT) WITH (connection = 'c', topic = '{topic}', start = 'latest')",
    )
    assert fresh(lasting.server, "SELECT n FROM t") == []
    for n in (2, 3):
        lasting.kill()
        broker.produce(topic, numbered(n), partition=n % 2)
        lasting.start()
        assert fresh(lasting.server, "SELECT n FROM t ORDER BY n") == [(2,), (3,)][: n - 1]


PIPELINE = """
CREATE TABLE once AS SELECT 1 AS n;
CREATE SCHEMA shop;
CREATE TABLE shop.t (n INT) WITH (connector = 'file', path = 'in.csv', retain = false);
CREATE TABLE starts (n INT);
ALTER TABLE starts ADD COLUMN word TEXT;
CREATE VIEW plain AS SELECT n FROM shop.t;
CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT SUM(n) AS n FROM plain HAVING COUNT(*) > 0;
CREATE SINK s FROM v WITH (connector = 'file', path = 'out');
INSERT INTO starts (n) VALUES (1);
"""
TALLY = "SELECT n, (SELECT COUNT(*) FROM starts) AS starts, (SELECT COUNT(*) FROM once) AS once FROM v"


def test_run_resumes_a_script_and_repeats_its_writes(tmp_path):
    (tmp_path / "in.csv").write_text("n\n")
    respelled = "-- The same.\n" + PIPELINE.replace("CREATE", "create").replace(" AS ", "\n  as ")
    for starts, (script, more, n) in enumerate([(PIPELINE, "1\n", 1), (PIPELINE, "", 1), (respelled, "2\n", 3)], 1):
        append(tmp_path / "in.csv", more)
        assert run(script + TALLY, *DATA, cwd=tmp_path) == [{"n": n, "starts": starts, "once": 1}]
    assert diffs(tmp_path / "out") == [(1, 1), (1, -1), (3, 1)]


def test_serve_resumes_a_script_after_a_kill_and_after_a_stop(serve, tmp_path):
    (tmp_path / "in.csv").write_text("n\n")
    for starts in (1, 2, 3):
        append(tmp_path / "in.csv", "1\n")
        server = serve(PIPELINE, *DATA)
        assert fresh(server, TALLY) == [(starts, 1, 1)]
        assert "memory only" not in server.stderr and (starts == 1 or "recovered" in server.stderr)
        if starts == 1:
            server.kill()
        else:
            assert server.stop() == 0
    assert diffs(tmp_path / "out") == [(1, 1), (1, -1), (2, 1), (2, -1), (3, 1)]


def test_paths_hold_from_another_working_directory(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    run(PIPELINE, *DATA, cwd=tmp_path)
    append(tmp_path / "in.csv", "2\n")
    (tmp_path / "elsewhere").mkdir()
    assert run("SELECT * FROM v", cwd=tmp_path / "elsewhere", env={"VIEWMILL_DATA_DIR": "../data"}) == [{"n": 3}]
    assert diffs(tmp_path / "out") == [(1, 1), (1, -1), (3, 1)]


def test_a_different_definition_is_refused_with_its_remedy(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    run(PIPELINE, *DATA, cwd=tmp_path)
    for statement, remedy in [
        ("CREATE TABLE starts (n BIGINT)", "DROP"),
        ("CREATE VIEW plain AS SELECT 2 AS n", "OR REPLACE"),
        ("CREATE MATERIALIZED VIEW v AS SELECT 2 AS n", "OR REPLACE"),
        ("CREATE SINK s FROM v WITH (connector = 'file', path = 'OUT')", "OR REPLACE"),
    ]:
        done = command("run", *DATA, "-c", statement, cwd=tmp_path)
        assert done.returncode == 1 and "already exists" in done.stderr and remedy in done.stderr, done.stderr
    assert run(TALLY, *DATA, cwd=tmp_path) == [{"n": 1, "starts": 1, "once": 1}]


def test_a_script_that_failed_keeps_what_it_had_done(tmp_path):
    script = "CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW v AS SELECT {} FROM t; SELECT * FROM v"
    assert command("run", *DATA, "-c", script.format("typo"), cwd=tmp_path).returncode == 1
    assert run("INSERT INTO t VALUES (2);" + script.format("SUM(n) AS n"), *DATA, cwd=tmp_path) == [{"n": 3}]


def test_the_folder_follows_the_live_data(serve, tmp_path):
    server, folder = serve(None, *DATA), tmp_path / "data"
    server.sql("""
        CREATE TABLE t (id INT PRIMARY KEY, n INT, word TEXT);
        INSERT INTO t SELECT value, 0, MD5(value::TEXT) FROM generate_series(1, 60000)
    """)
    server.sql("CHECKPOINT")
    full = folder_bytes(folder)
    for _ in range(10):
        server.sql("UPDATE t SET n = n + 1")
    eventually(lambda: folder_bytes(folder) <= 2 * full)
    server.sql("DELETE FROM t WHERE id % 3 > 0")
    server.sql("CHECKPOINT")
    assert folder_bytes(folder) < 0.5 * full
    assert sorted(path.name.split("-")[0] for path in folder.iterdir()) == ["FORMAT", "checkpoint", "log", "runs"]
    server.sql("DROP TABLE t")
    eventually(lambda: folder_bytes(folder) < full / 100)


def test_a_clean_stop_takes_the_checkpoint_that_it_has_cut_short(serve, tmp_path):
    server, folder = serve(None, *DATA), tmp_path / "data"
    server.sql("CREATE TABLE t AS SELECT value, MD5(value::TEXT) AS word FROM generate_series(1, 200000)")
    server.stop()
    assert [path.stat().st_size < 2**20 for path in folder.glob("log-*")] == [True]
    assert serve(None, *DATA).sql("SELECT COUNT(*) FROM t") == [(200_000,)]


def test_with_no_folder_checkpoint_and_backup_are_refused(server, tmp_path):
    for statement in ("CHECKPOINT", "BACKUP TO 'copy'"):
        with refused("55", "--data-dir"):
            server.sql(statement)
    assert not (tmp_path / "copy").exists()
