"""What sources and sinks of any connector share: reading afresh, skipped records, sinks on queries, and holds."""

import json
import shutil
from collections import Counter

import pytest

from product import command, eventually, run
from refusal import refused
from topics import comes_to, fresh, has_status, numbered

DATA, COPY = ("--data-dir", "data"), ("--data-dir", "copy")
TO_FOLDER = "WITH (connector = 'file', path = 'out')"
APPENDING = "WITH (connector = 'file', path = 'out', envelope = 'append')"
FROM_FILE = "connector = 'file', path = 'in.csv'"
REJECTED = "SELECT COUNT(*), COUNT(DISTINCT text) FROM information_schema.rejected_records"


def written(folder):
    return [json.loads(line) for path in sorted(folder.glob("[0-9]*")) for line in path.read_text().splitlines()]


def net(folder):
    """The values of `n` that a diff sink's changes add up to."""
    counts = Counter()
    for change in written(folder):
        counts[change["n"]] += change["_diff"]
    assert min(counts.values(), default=0) >= 0
    return sorted(counts.elements())


def test_resume_snapshot_gives_an_upsert_table_what_its_topic_holds(serve, broker, tmp_path):
    topic = broker.create_topic()
    broker.produce(topic, [({"id": n}, {"id": n, "n": n}) for n in (1, 2, 3)] + [({"id": 3}, {"id": 3, "n": 4})])
    table = f"CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH ({broker.options(topic)})"
    server = serve(f"{table}; CREATE SINK s FROM t {TO_FOLDER}", *DATA)
    eventually(lambda: net(tmp_path / "out"), [1, 2, 4])
    before = len(written(tmp_path / "out"))
    broker.expire(topic, 1)
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    assert server.sql("SELECT n FROM t ORDER BY n") == [(2,), (4,)]
    eventually(lambda: [(change["n"], change["_diff"]) for change in written(tmp_path / "out")[before:]], [(1, -1)])
    server.kill()
    broker.produce(topic, [({"id": 5}, {"id": 5, "n": 5})])
    comes_to(serve(None, *DATA), 2, 4, 5)


def test_resume_snapshot_builds_an_append_tables_views_again(serve, broker):
    topic = broker.create_topic()
    broker.produce(topic, numbered(1, 2, 3))
    view = "CREATE MATERIALIZED VIEW v AS SELECT MIN(n) AS least, COUNT(*) AS total FROM t"
    server = serve(f"CREATE TABLE t (n INT) WITH ({broker.options(topic)}); {view}", *DATA)
    comes_to(server, 1, 2, 3)
    broker.expire(topic, 2)
    server.sql("ALTER TABLE t ADD COLUMN place BIGINT METADATA FROM 'offset'")
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    assert server.sql("SELECT * FROM v") == [(3, 1)]
    server.kill()
    broker.produce(topic, numbered(4))
    server = serve(None, *DATA)
    assert fresh(server, "SELECT * FROM v") == [(3, 2)]
    assert server.sql("SELECT n, place FROM t ORDER BY n") == [(3, 2), (4, 3)]


def test_a_resume_snapshot_that_fails_leaves_the_table_where_it_was(serve, broker):
    topic = broker.create_topic()
    broker.produce(topic, [{"n": 1}, {"n": "bad"}, {"n": 2}])
    server = serve(f"CREATE TABLE t (n INT) WITH ({broker.options(topic)})")
    has_status(server, "sources", "stopped", "offset 1")
    server.sql("ALTER TABLE t RESUME SKIP")
    comes_to(server, 1, 2)
    with refused("", "offset 1", "ALTER TABLE t SET OPTIONS (on_error = 'skip')"):
        server.sql("ALTER TABLE t RESUME SNAPSHOT")
    broker.produce(topic, numbered(3))
    comes_to(server, 1, 2, 3)
    server.sql("ALTER TABLE t SET OPTIONS (on_error = 'skip'); ALTER TABLE t RESUME SNAPSHOT")
    assert fresh(server, "SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]
    assert server.sql(REJECTED) == [(2, 1)]


def test_resume_snapshot_reads_files_again(serve, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n2\n")
    server = serve(f"CREATE TABLE t (n INT) WITH ({FROM_FILE})")
    comes_to(server, 1, 2)
    server.sql("TRUNCATE t")
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    assert fresh(server, "SELECT n FROM t ORDER BY n") == [(1,), (2,)]


def test_a_hint_names_its_table(serve, broker):
    topic = broker.create_topic()
    broker.produce(topic, [{"n": "bad"}])
    server = serve(f'CREATE SCHEMA shop; CREATE TABLE shop."Odd" (n INT) WITH ({broker.options(topic)})')
    has_status(server, "sources", "stopped", 'ALTER TABLE "shop"."Odd" RESUME')


def test_all_skipped_records_are_kept_until_they_are_cleared(serve, tmp_path):
    count = 12_000
    (tmp_path / "in.csv").write_text("n\n1\n" + "".join(f"bad{n}\n" for n in range(count)))
    server = serve(f"CREATE TABLE t (n INT) WITH ({FROM_FILE}, on_error = 'skip')", *DATA)
    assert fresh(server, "SELECT n FROM t") == [(1,)]
    for statement in ("SELECT 1", "CHECKPOINT"):
        server.sql(statement)
        server.kill()
        server = serve(None, *DATA)
        assert server.sql(REJECTED) == [(count, count)]
    server.sql("BACKUP TO 'copy'")
    server.sql("ALTER TABLE t CLEAR REJECTED")
    server.kill()
    server = serve(None, *DATA)
    assert server.sql(REJECTED) == [(0, 0)]
    assert server.sql("SELECT skipped_records FROM information_schema.sources") == [(0,)]
    assert serve(None, *COPY).sql(REJECTED) == [(count, count)]


def test_a_sink_on_a_query_lasts_and_takes_its_view_with_it(serve, tmp_path):
    sink = f"SINK s AS SELECT n * 10 AS n FROM t {TO_FOLDER}"
    server = serve(f"CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2); CREATE {sink}", *DATA)
    server.kill()
    server = serve(None, *DATA)
    server.sql(f"CREATE OR REPLACE {sink}")
    server.sql("DELETE FROM t WHERE n = 1")
    eventually(lambda: net(tmp_path / "out"), [20])
    with refused("2BP01", 'belongs to sink "s"'):
        server.sql('DROP MATERIALIZED VIEW "s$query"')
    server.sql("CREATE OR REPLACE SINK s AS SELECT n + 1 AS n FROM t WITH (connector = 'file', path = 'other')")
    eventually(lambda: net(tmp_path / "other"), [3])
    assert server.sql("SHOW MATERIALIZED VIEWS") == [("s$query",)]
    server.sql("DROP SINK s")
    assert server.sql("SHOW MATERIALIZED VIEWS") == []
    server.sql("DROP TABLE t")


def test_an_append_sink_writes_bare_rows_and_its_relation_keeps_them(server, tmp_path):
    server.sql("CREATE TABLE t (n INT) WITH (envelope = 'append')")
    server.sql("CREATE MATERIALIZED VIEW v AS SELECT n FROM t WHERE n > 1")
    server.sql(f"CREATE SINK s FROM v {APPENDING}")
    server.sql("INSERT INTO t VALUES (1), (2), (2)")
    eventually(lambda: written(tmp_path / "out"), numbered(2, 2))
    for statement in ("TRUNCATE t", "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT n FROM t WHERE n > 5"):
        with refused("2BP01", 'sink "s"', "could lose rows"):
            server.sql(statement)
    assert server.sql("SELECT COUNT(*) FROM v") == [(2,)]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (f"CREATE SINK s FROM plain {APPENDING}", "can only grow"),
        (f"CREATE SINK s AS SELECT COUNT(*) FROM growing {APPENDING}", "can only grow"),
        ("CREATE SINK s AS SELECT n FROM plain", "WITH"),
        ("ALTER SINK plain RESUME", "not a sink"),
        ("ALTER TABLE plain RESUME SNAPSHOT", "no connector"),
        ("ALTER TABLE plain CLEAR REJECTED", "no connector"),
        ("ALTER TABLE plain ADD COLUMN topic TEXT METADATA", "no connector"),
        ("CREATE TABLE other (topic TEXT METADATA)", "no connector"),
        ("ALTER TABLE passing RESUME SNAPSHOT", "retain = false"),
        ("ALTER TABLE passing SET OPTIONS (topic_pattern = 'a.*')", "cannot be changed"),
    ],
)
def test_refusals(server, tmp_path, statement, words):
    (tmp_path / "in.csv").write_text("n\n1\n")
    server.sql(f"""
        CREATE TABLE plain (n INT);
        CREATE TABLE growing (n INT) WITH (envelope = 'append');
        CREATE TABLE passing (n INT) WITH ({FROM_FILE}, retain = false)
    """)
    with refused("", words):
        server.sql(statement)
    assert server.sql("SHOW MATERIALIZED VIEWS") == []


@pytest.mark.parametrize("is_backup", [True, False], ids=["backup", "copied"])
def test_a_copys_sink_is_held_until_it_is_resumed(serve, tmp_path, is_backup):
    script = f"CREATE TABLE t (n INT); CREATE SINK s FROM t {TO_FOLDER}; INSERT INTO t VALUES (1)"
    run(f"{script}; BACKUP TO 'copy'" if is_backup else script, *DATA, cwd=tmp_path)
    if not is_backup:
        shutil.copytree(tmp_path / "data", tmp_path / "copy")
    looked = command("run", *COPY, "--format", "json", "-c", "SELECT n FROM t", cwd=tmp_path)
    assert (looked.returncode, json.loads(looked.stdout)) == (1, {"n": 1}), looked.stderr
    for n, statement in [(2, "SELECT 1"), (3, "CHECKPOINT"), (4, "SELECT 1")]:
        server = serve(None, *COPY)
        server.sql(f"INSERT INTO t VALUES ({n})")
        has_status(server, "sinks", "stalled", "ALTER SINK s RESUME")
        eventually(lambda server=server: 'sink "s" is stalled' in server.stderr)
        server.sql(statement)
        server.kill()
    assert net(tmp_path / "out") == [1]
    run("ALTER SINK s RESUME", *COPY, cwd=tmp_path)
    run("INSERT INTO t VALUES (5)", *COPY, cwd=tmp_path)
    assert net(tmp_path / "out") == [1, 2, 3, 4, 5]
