"""A view that needs more memory and disk than there is fails alone, and REBUILD brings it back."""

import pytest

from builds import view_state
from contents import delivered, summed
from log_lines import logged
from product import command, eventually
from refusal import refused

LIMIT_MIB = 400
# No folder can be made there, so state stays in memory, as it does when the disk is full.
NO_ROOM = ("--spill-dir", "/dev/null/spill")
FLAGS = ("--data-dir", "data", "--memory-limit", f"{LIMIT_MIB}MiB", "--workers", "2", *NO_ROOM)
NOTE = "x" * 200
TABLES = f"""
CREATE TABLE notes (id INT PRIMARY KEY, k INT, note TEXT);
CREATE TABLE hits (id INT PRIMARY KEY, k INT);
INSERT INTO notes SELECT i, 0, '{NOTE}' FROM generate_series(1, 2000) AS g(i);
INSERT INTO notes VALUES (-1, 1, 'one');
INSERT INTO hits VALUES (-1, 1), (-2, 1);
CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) AS n FROM hits;
"""
PAIRS = "CREATE MATERIALIZED VIEW pairs AS SELECT hits.id AS hit, notes.id, note FROM hits JOIN notes USING (k);"
READERS = """
CREATE MATERIALIZED VIEW above AS SELECT COUNT(*) AS n, SUM(hit) AS total FROM pairs;
CREATE SINK s FROM pairs WITH (connector = 'file', path = 'out');
"""
# It makes 20 million pairs, which are ten times the limit.
EXPLOSION = "INSERT INTO hits SELECT i, 0 FROM generate_series(1, 10000) AS g(i)"


def assert_suspended(server):
    status, error = view_state(server, "pairs", "status, error")
    assert status == "suspended" and "memory" in error
    for view in ("pairs", "above"):
        with refused("", "pairs", "suspended"):
            server.sql(f"SELECT * FROM {view}")
    assert view_state(server, "counted") == ("fresh",)
    assert server.http("GET", "/healthz").status == 200
    assert server.peak_bytes < 2 * LIMIT_MIB << 20


@pytest.mark.parametrize("restart", [None, "log", "checkpoint"])
def test_a_join_that_explodes_is_suspended_alone_until_it_is_rebuilt(serve, tmp_path, restart):
    server = serve(TABLES + PAIRS + READERS, *FLAGS)
    server.sql(EXPLOSION)
    assert_suspended(server)
    eventually(lambda: [line for line in logged(server, "pairs", "suspended") if line.level in ("WARN", "ERROR")])
    server.sql("DELETE FROM hits WHERE id = -2; INSERT INTO hits VALUES (-3, 1)")
    assert server.sql("SELECT * FROM counted") == [(10_002,)]

    if restart:
        if restart == "checkpoint":
            server.sql("CHECKPOINT")
        server.kill()
        server = serve(None, *FLAGS)
        assert_suspended(server)
        assert server.sql("SELECT * FROM counted") == [(10_002,)]

    server.sql("DELETE FROM hits WHERE k = 0")
    assert view_state(server, "pairs") == ("suspended",)
    server.sql("ALTER MATERIALIZED VIEW pairs REBUILD")
    assert view_state(server, "pairs", "status, error") == ("fresh", None)
    expected = [(-3, -1, "one"), (-1, -1, "one")]
    assert server.sql("SELECT * FROM pairs ORDER BY hit") == expected
    assert server.sql("SELECT * FROM above") == [(2, -4)]
    eventually(lambda: summed(tmp_path / "out"), expected)
    changes = sorted((change["hit"], change["_diff"]) for change in delivered(tmp_path / "out"))
    assert changes == [(-3, 1), (-2, -1), (-2, 1), (-1, 1)]

    server.kill()
    server = serve(None, *FLAGS)
    server.sql("INSERT INTO hits VALUES (-4, 1)")
    assert server.sql("SELECT * FROM above") == [(3, -8)]


def test_a_rebuild_that_explodes_again_fails_and_the_view_can_be_dropped(serve):
    server = serve(TABLES + PAIRS + READERS, *FLAGS)
    server.sql(EXPLOSION)
    with refused("53200"):
        server.sql("ALTER MATERIALIZED VIEW pairs REBUILD")
    assert_suspended(server)
    server.sql("DROP MATERIALIZED VIEW pairs CASCADE")
    assert server.sql("SELECT name FROM information_schema.materialized_views") == [("counted",)]


def test_a_view_that_explodes_as_it_is_built_is_not_made(serve):
    server = serve(TABLES + EXPLOSION, *FLAGS)
    with refused("53200", "--memory-limit"):
        server.sql(PAIRS)
    assert view_state(server, "pairs") is None
    assert server.peak_bytes < 2 * LIMIT_MIB << 20
    server.sql("INSERT INTO hits VALUES (-3, 1)")
    assert server.sql("SELECT * FROM counted") == [(10_003,)]


def test_an_explosion_that_safe_mode_let_through_keeps_the_sink(serve, tmp_path):
    serve(TABLES + PAIRS + READERS, *FLAGS).kill()
    server = serve(None, *FLAGS, "--safe-mode")
    server.sql(EXPLOSION)
    server.sql("DELETE FROM hits WHERE k = 0 OR id = -2")
    server.kill()
    server = serve(None, *FLAGS)
    assert_suspended(server)
    server.sql("ALTER MATERIALIZED VIEW pairs REBUILD")
    eventually(lambda: summed(tmp_path / "out"), [(-1, -1, "one")])


def test_a_view_that_fails_only_in_the_replay_is_not_left_behind_its_sink(serve, tmp_path):
    server = serve(TABLES + PAIRS + "CREATE SINK s FROM pairs WITH (connector = 'null')", "--data-dir", "data")
    server.sql("CHECKPOINT")
    server.sql("INSERT INTO hits SELECT i, 0 FROM generate_series(1, 300) AS g(i)")
    server.kill()
    low = ("--data-dir", "data", "--memory-limit", "150MiB", "--workers", "1", *NO_ROOM)
    done = command("run", *low, "-c", "SELECT 1", cwd=tmp_path)
    assert done.returncode == 1 and 'feeds sink "s"' in done.stderr and "--safe-mode" in done.stderr
    assert serve(None, "--data-dir", "data").sql("SELECT * FROM counted") == [(302,)]
