"""Sinks over a restart, and backups."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import topic_name
from product import command, eventually, run
from refusal import refused
from topics import fresh, has_status, parsed

DATA, COPY = ("--data-dir", "data"), ("--data-dir", "copy")
TABLE = "CREATE TABLE t (n INT, word TEXT);"
TO_FOLDER = "CREATE SINK s FROM t WITH (connector = 'file', path = 'out');"


def in_folder(folder):
    return [json.loads(line)["n"] for path in sorted(folder.glob("[0-9]*")) for line in path.read_text().splitlines()]


def in_topic(broker, topic):
    return [value["n"] for _, value in parsed(broker.read(topic))]


def has_error(server, *words):
    def error():
        return server.sql("SELECT error FROM information_schema.sinks")[0][0] or ""

    eventually(lambda: all(word in error() for word in words) or error(), True)


@pytest.fixture(params=["file", "kafka"])
def sink(request, tmp_path, broker):
    """A statement that makes the sink `s`, and a function that gives the numbers it has delivered."""
    if request.param == "file":
        return TO_FOLDER, lambda: in_folder(tmp_path / "out")
    topic = broker.create_topic()
    return f"CREATE SINK s FROM t WITH ({broker.options(topic)});", lambda: in_topic(broker, topic)


def test_a_reader_may_take_the_files_away(serve, tmp_path):
    for n in (1, 2, 3):
        server = serve(TABLE + TO_FOLDER, *DATA)
        server.sql(f"INSERT INTO t VALUES ({n})")
        eventually(lambda: in_folder(tmp_path / "out"), [n])
        server.kill()
        for path in (tmp_path / "out").glob("[0-9]*"):
            path.unlink()


def test_a_file_that_was_committed_but_not_renamed_appears_once(serve, tmp_path):
    out, server = tmp_path / "out", serve(TABLE + TO_FOLDER + "INSERT INTO t VALUES (1)", *DATA)
    eventually(lambda: in_folder(out), [1])
    server.kill()
    (path,) = out.glob("[0-9]*")
    path.rename(out / f".unfinished-{int(path.stem)}")
    (out / f".unfinished-{int(path.stem) + 1}").write_text('{"n": 9')
    run("INSERT INTO t VALUES (2)", *DATA, cwd=tmp_path)
    assert in_folder(out) == [1, 2] and [path.name for path in out.glob(".*")] == [".sink"]


def test_a_folder_that_has_lost_its_record_stalls_the_sink(tmp_path):
    run(TABLE + TO_FOLDER + "INSERT INTO t VALUES (1)", *DATA, cwd=tmp_path)
    shutil.rmtree(tmp_path / "out")
    done = command("run", *DATA, "-c", "INSERT INTO t VALUES (2)", cwd=tmp_path)
    assert done.returncode == 1 and "lost its record" in done.stderr and "drop the sink" in done.stderr, done.stderr
    assert in_folder(tmp_path / "out") == []
    run("DROP SINK s;" + TO_FOLDER, *DATA, cwd=tmp_path)
    assert sorted(in_folder(tmp_path / "out")) == [1, 2]


def test_a_large_backlog_outlasts_checkpoints_and_kills(serve, tmp_path):
    out, server = tmp_path / "out", serve(TABLE + TO_FOLDER + "INSERT INTO t VALUES (0)", *DATA)
    eventually(lambda: in_folder(out), [0])
    out.rename(tmp_path / "away")
    out.write_text("a file in the folder's place")
    for n in range(1, 25):
        # Together they are more than a sink holds in memory, and only the backlog has them.
        server.sql(f"INSERT INTO t VALUES ({n}, REPEAT('x', 500000))")
        server.sql(f"DELETE FROM t WHERE n = {n}")
        if n == 20:
            server.sql("CHECKPOINT")
        if n in (20, 24):
            has_error(server, "out")
            server.kill()
            server = serve(None, *DATA)
    has_error(server, "out")
    server.kill()
    out.unlink()
    (tmp_path / "away").rename(out)
    assert serve(None, *DATA).stop() == 0
    assert in_folder(out) == [0, *sorted([*range(1, 25)] * 2)]


def test_a_backlog_waits_for_the_broker(serve, own_broker):
    topic = topic_name()
    server = serve(f"{TABLE} CREATE SINK s FROM t WITH ({own_broker.options(topic)}); INSERT INTO t VALUES (1)", *DATA)
    eventually(lambda: in_topic(own_broker, topic), [1])
    own_broker.stop()
    for statement in ("INSERT INTO t VALUES (2)", "CHECKPOINT", "INSERT INTO t VALUES (3)"):
        server.sql(statement)
    server.kill()
    server = serve(None, *DATA)
    server.sql("INSERT INTO t VALUES (4)")
    own_broker.start()
    eventually(lambda: in_topic(own_broker, topic), [1, 2, 3, 4])


def test_a_newer_process_fences_the_older_ones_producer(serve, broker):
    topic = broker.create_topic()
    older = serve(f"{TABLE} CREATE SINK s FROM t WITH ({broker.options(topic)}); INSERT INTO t VALUES (1)", *DATA)
    eventually(lambda: in_topic(broker, topic), [1])
    older.sql("BACKUP TO 'copy'")
    newer = serve(None, *COPY)
    newer.sql("ALTER SINK s RESUME")
    newer.sql("INSERT INTO t VALUES (2)")
    eventually(lambda: in_topic(broker, topic), [1, 2])
    older.sql("INSERT INTO t VALUES (99)")
    has_error(older, "newer process")
    newer.sql("INSERT INTO t VALUES (3)")
    eventually(lambda: in_topic(broker, topic), [1, 2, 3])
    has_status(newer, "sinks", "running")


def test_a_backup_under_load_holds_one_moment(serve, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    script = """
        CREATE TABLE a (n INT); CREATE TABLE b (n INT);
        CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) FROM a JOIN b USING (n);
        CREATE TABLE t (n INT) WITH (connector = 'file', path = 'in.csv', retain = false);
        CREATE MATERIALIZED VIEW total AS SELECT SUM(n) FROM t;
    """
    server, acknowledged, done = serve(script, *DATA), [], threading.Event()
    assert fresh(server, "SELECT * FROM total") == [(1,)]

    def write(db):
        while not done.is_set():
            db.execute(f"INSERT INTO a VALUES ({len(acknowledged)}); INSERT INTO b VALUES ({len(acknowledged)})")
            acknowledged.append(True)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write, server.connect())
        try:
            eventually(lambda: len(acknowledged) > 5)
            before = len(acknowledged)
            server.sql("BACKUP TO 'copy'")
            after = len(acknowledged)
            eventually(lambda: len(acknowledged) > after + 5)
        finally:
            done.set()
    writing.result()
    server.kill()
    shutil.rmtree(tmp_path / "data")
    with (tmp_path / "in.csv").open("a") as file:
        file.write("2\n")
    restored = serve(script, *COPY)
    ((a, b, joined),) = restored.sql("SELECT (SELECT COUNT(*) FROM a), (SELECT COUNT(*) FROM b), * FROM v")
    assert before <= a == b == joined <= after + 1
    assert fresh(restored, "SELECT * FROM total") == [(3,)]


def test_a_backup_overwrites_nothing(serve, tmp_path):
    server = serve(TABLE + "INSERT INTO t VALUES (1); BACKUP TO 'copy'; INSERT INTO t VALUES (2)", *DATA)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_text("mine")
    for name, words in [("copy", "not empty"), ("mine", "not empty"), ("data", "in use"), ("mine/notes", "notes")]:
        with refused("", words):
            server.sql(f"BACKUP TO '{name}'")
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]
    assert run("SELECT n FROM t", *COPY, cwd=tmp_path) == [{"n": 1}]


def test_a_restored_sink_goes_on_if_nothing_was_delivered_since(serve, sink, tmp_path):
    create, delivered = sink
    assert serve(f"{TABLE} {create} INSERT INTO t VALUES (1); BACKUP TO 'copy'", *DATA).stop() == 0
    run("ALTER SINK s RESUME; INSERT INTO t VALUES (2)", *COPY, cwd=tmp_path)
    assert delivered() == [1, 2]


def test_a_restored_sink_stalls_if_its_destination_is_ahead(serve, sink, tmp_path):
    create, delivered = sink
    run(f"{TABLE} {create} INSERT INTO t VALUES (1); BACKUP TO 'copy'; INSERT INTO t VALUES (2)", *DATA, cwd=tmp_path)
    # It still knows after its own epochs have passed the destination's, and after a restart.
    for script in "ALTER SINK s RESUME", None:
        restored = serve(script, *COPY)
        for n in (3, 4):
            restored.sql(f"INSERT INTO t VALUES ({n})")
        has_error(restored, "ahead of the data folder")
        assert restored.stop() == 0
    assert delivered() == [1, 2]
    run("DROP SINK s; CREATE SINK s FROM t WITH (connector = 'file', path = 'anew')", *COPY, cwd=tmp_path)
    assert set(in_folder(tmp_path / "anew")) == {1, 3, 4}


def test_a_sink_replaced_in_its_topic_goes_on(serve, broker, tmp_path):
    topic = broker.create_topic()
    create = f"CREATE OR REPLACE SINK s FROM t WITH ({broker.options(topic)}, \"kafka.message.max.bytes\" = '{{}}');"
    server = serve(TABLE + "INSERT INTO t VALUES (1);" + create.format(10_000), *DATA)
    eventually(lambda: in_topic(broker, topic), [1])
    server.sql("INSERT INTO t VALUES (2, REPEAT('x', 20000))")
    has_error(server, "large")
    server.sql(create.format(100_000))
    eventually(lambda: in_topic(broker, topic), [1, 2])
    server.kill()
    run("INSERT INTO t VALUES (3)", *DATA, cwd=tmp_path)
    assert in_topic(broker, topic) == [1, 2, 3]


def test_a_sink_replaced_in_its_folder_goes_on(tmp_path):
    create = "CREATE OR REPLACE SINK s FROM t WITH (connector = 'file', path = 'out', format = 'csv'{});"
    run(TABLE + create.format("") + "INSERT INTO t VALUES (1, '=a')", *DATA, cwd=tmp_path)
    run(create.format(", escape_formulas = true") + "INSERT INTO t VALUES (2, '=b')", *DATA, cwd=tmp_path)
    lines = [line for path in sorted((tmp_path / "out").glob("[0-9]*")) for line in path.read_text().splitlines()[1:]]
    assert [line.split(",")[1] for line in lines] == ["=a", "'=b"]


def test_changes_held_for_a_stopped_source_leave_though_it_yields_no_more(tmp_path):
    (tmp_path / "a.csv").write_text("n\nx\n")
    (tmp_path / "b.csv").write_text("n\n2\n2\n")
    script = """
        CREATE TABLE b (n INT) WITH (connector = 'file', path = 'b.csv');
        CREATE TABLE a (n INT) WITH (connector = 'file', path = 'a.csv');
        CREATE MATERIALIZED VIEW v AS SELECT n FROM a UNION ALL SELECT n FROM b;
        CREATE SINK s FROM v WITH (connector = 'file', path = 'out');
    """
    assert command("run", *DATA, "-c", script, cwd=tmp_path).returncode == 1
    command("run", *DATA, "-c", "CHECKPOINT", cwd=tmp_path)
    (tmp_path / "a.csv").write_text("n\n")
    run(script, *DATA, cwd=tmp_path)
    records = [json.loads(line) for path in (tmp_path / "out").glob("[0-9]*") for line in path.read_text().splitlines()]
    assert sum(record["n"] * record["_diff"] for record in records) == 4
