"""A checkpoint writes only the runs that are new, and a restart reads cold ones only when they are wanted."""

import re
import shutil

import pytest

from product import command, eventually
from refusal import refused

DATA = ("--data-dir", "data", "--workers", "2")
ROWS = 30_000
SCRIPT = f"""
CREATE TABLE t (id INT {{key}}, k INT, s TEXT);
INSERT INTO t SELECT i, i % 100, md5(i::text) FROM generate_series(1, {ROWS}) AS g(i);
CREATE TABLE u AS SELECT i AS k FROM generate_series(0, 49) AS g(i);
"""
VIEWS = {
    "none": "SELECT COUNT(*) FROM u",
    "top": "SELECT k, ARRAY_AGG(s ORDER BY s LIMIT 2) FROM t GROUP BY k",
    "join": "SELECT MAX(s || k::text) FROM t JOIN u USING (k)",
    "outer_join": "SELECT COUNT(s || u.k::text) FROM t LEFT JOIN u USING (k)",
    "window": "SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY s) = 1",
    "groups": "SELECT s, COUNT(*) FROM t GROUP BY s",
    "rows": "SELECT id, s FROM t",
}


def stored(folder):
    """The size of each file but the logs."""
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.name.startswith(("runs", "checkpoint"))}


def written_by_checkpoint(server):
    before = stored(server.folder / "data")
    server.sql("CHECKPOINT")
    return sum(size for name, size in stored(server.folder / "data").items() if name not in before)


def check_view(server, query):
    expected = server.sql(f"SET rewrite = off; {query}")
    assert sorted(server.sql("SELECT * FROM v")) == sorted(expected)


@pytest.mark.parametrize("key, view", [("", "rows"), *(("PRIMARY KEY", view) for view in VIEWS)])
def test_a_checkpoint_writes_what_has_changed(serve, tmp_path, key, view):
    server = serve(SCRIPT.format(key=key) + f"CREATE MATERIALIZED VIEW v AS {VIEWS[view]}; CHECKPOINT", *DATA)
    server.sql("CHECKPOINT")
    whole = sum(stored(tmp_path / "data").values())
    shares = []
    for turn in range(2):
        server.sql(f"UPDATE t SET s = md5(s) WHERE id % 101 = {turn}")
        shares.append(written_by_checkpoint(server) / whole)
        server.kill()
        server = serve(None, *DATA)
        check_view(server, VIEWS[view])
    # One of the two may also join the short runs of the view's build, which are more on a busy machine.
    assert min(shares) < 0.1 and max(shares) < 0.3
    assert server.sql("SELECT COUNT(*), COUNT(*) FILTER (WHERE s = md5(id::text)) FROM t") == [(ROWS, ROWS - 595)]


def test_runs_are_compressed(serve, tmp_path):
    server = serve("CREATE TABLE t AS SELECT repeat('abc', 100) AS s FROM generate_series(1, 10000)", *DATA)
    server.sql("CHECKPOINT")
    assert sum(stored(tmp_path / "data").values()) < 300 * 10_000 / 10


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_the_folder_follows_the_live_rows(serve, tmp_path, key):
    server = serve(SCRIPT.format(key=key) + f"CREATE MATERIALIZED VIEW v AS {VIEWS['rows']}; CHECKPOINT", *DATA)
    whole = sum(stored(tmp_path / "data").values())
    for turn in range(24):
        server.sql(f"UPDATE t SET s = md5(s) WHERE id % 8 = {turn % 8}")
        server.sql("CHECKPOINT")
        files = stored(tmp_path / "data")
        assert sum(files.values()) < 4 * whole
        assert len(files) <= 18
    server.sql("DELETE FROM t WHERE id > 10")
    server.sql("CHECKPOINT")
    assert sum(stored(tmp_path / "data").values()) < whole / 20
    server.kill()
    check_view(serve(None, *DATA), VIEWS["rows"])


def damage(folder, text):
    """Changes a byte of `text` wherever a file of runs has it, and returns the names of those."""
    damaged = []
    for path in folder.glob("runs-*"):
        if text in (content := path.read_bytes()):
            path.write_bytes(content.replace(text, b"?" + text[1:]))
            damaged.append(path.name)
    assert damaged
    return damaged


NAMES = "CREATE TABLE t (s TEXT PRIMARY KEY); INSERT INTO t VALUES ('a rather long name'), ('b');"


@pytest.mark.parametrize("flags", [(), ("--spill-all",)], ids=["hot", "cold"])
def test_a_view_with_a_damaged_run_fails_alone_and_is_rebuilt(serve, tmp_path, flags):
    server = serve(f"{NAMES} CREATE MATERIALIZED VIEW v AS SELECT upper(s) FROM t; CHECKPOINT", *DATA, *flags)
    server.kill()
    [name] = damage(tmp_path / "data", b"A RATHER")
    server = serve(None, *DATA)
    with refused("", name, "is damaged"):
        server.sql("SELECT * FROM v")
    assert server.sql("SELECT status FROM information_schema.materialized_views") == [("suspended",)]
    server.sql("INSERT INTO t VALUES ('c')")
    server.sql("CHECKPOINT")
    server.sql("ALTER MATERIALIZED VIEW v REBUILD")
    assert sorted(server.sql("SELECT * FROM v")) == [("A RATHER LONG NAME",), ("B",), ("C",)]


def test_a_table_with_a_damaged_or_missing_run_is_named_at_the_start(serve, tmp_path):
    serve(f"{NAMES} CHECKPOINT", *DATA).kill()
    [name] = damage(tmp_path / "data", b"a rather")
    for fault in "is damaged", "is missing":
        done = command("run", *DATA, "-c", "SELECT 1", cwd=tmp_path)
        assert done.returncode == 1
        assert all(words in done.stderr for words in (name, 'table "t"', fault)), done.stderr
        (tmp_path / "data" / name).unlink(missing_ok=True)


def test_a_damaged_cold_run_fails_its_readers_and_a_backup(serve, tmp_path):
    serve(f"{NAMES} CREATE TABLE other AS SELECT 1 AS n; CHECKPOINT", *DATA, "--spill-all").kill()
    [name] = damage(tmp_path / "data", b"a rather")
    server = serve(None, *DATA)
    for statement in "SELECT * FROM t", "INSERT INTO t VALUES ('c')", "CREATE INDEX ON t (s)", "BACKUP TO 'copy'":
        with refused("", name, "is damaged"):
            server.sql(statement)
    assert "panicked" not in server.stderr
    server.sql("DROP TABLE t")
    server.sql("CHECKPOINT")
    assert server.sql("SELECT * FROM other") == [(1,)]


def test_a_restart_loads_cold_state_only_when_it_is_wanted(serve, tmp_path):
    script = SCRIPT.format(key="PRIMARY KEY") + f"CREATE MATERIALIZED VIEW v AS {VIEWS['top']}; CHECKPOINT"
    serve(script, *DATA, "--spill-all").kill()
    server = serve(None, *DATA)
    held = "SELECT memory_bytes, disk_bytes > 0 FROM information_schema.materialized_views"
    assert server.sql(held) == [(0, True)]
    [in_memory] = re.findall(r'viewmill_state_bytes{name="t"} (\d+)', server.http("GET", "/metrics").text)
    assert int(in_memory) < ROWS
    # Neither of these loads anything, and the backup has all.
    server.sql("CHECKPOINT; BACKUP TO 'copy'")
    assert server.sql(held) == [(0, True)]
    server.sql("DELETE FROM t WHERE id < 100")
    eventually(lambda: server.sql(held)[0][0] > 0)
    check_view(server, VIEWS["top"])
    server.kill()
    shutil.rmtree(tmp_path / "data")
    server = serve(None, "--data-dir", "copy")
    assert server.sql("SELECT COUNT(*) FROM t") == [(ROWS,)]
    check_view(server, VIEWS["top"])
