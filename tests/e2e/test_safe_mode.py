"""`--safe-mode` opens the tables and the catalog, and runs no view, source or sink."""

import pytest

from contents import delivered, shows, summed
from product import eventually
from refusal import refused
from topics import fresh

DATA = ("--data-dir", "data")
SCRIPT = """
CREATE TABLE t (id INT PRIMARY KEY, n INT);
CREATE TABLE lines (n INT) WITH (connector = 'file', path = 'in.csv');
CREATE TABLE passing (n INT) WITH (retain = false);
INSERT INTO t VALUES (1, 10), (2, 20);
CREATE MATERIALIZED VIEW bad AS SELECT a.id, b.n FROM t a, t b;
CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM (SELECT n FROM t UNION ALL SELECT n FROM lines) AS parts;
CREATE MATERIALIZED VIEW above AS SELECT n + 1 AS n FROM total;
CREATE MATERIALIZED VIEW passed AS SELECT SUM(n) AS n FROM passing;
CREATE SINK s FROM total WITH (connector = 'file', path = 'out');
INSERT INTO passing VALUES (5);
CHECKPOINT;
"""
VIEWS = "SELECT name FROM information_schema.materialized_views ORDER BY name"


@pytest.fixture
def folder(serve, tmp_path):
    """What a killed server left, with some rows only in its log. A line has been added to its source since."""
    (tmp_path / "in.csv").write_text("n\n100\n")
    server = serve(SCRIPT, *DATA)
    server.sql("INSERT INTO t VALUES (3, 30); INSERT INTO passing VALUES (6)")
    assert fresh(server, "SELECT * FROM total") == [(160,)]
    server.kill()
    with (tmp_path / "in.csv").open("a") as file:
        file.write("200\n")
    return tmp_path


@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "stopped"])
def test_a_view_is_dropped_and_the_others_are_exact_afterwards(serve, folder, is_killed):
    sent = delivered(folder / "out")
    server = serve(None, *DATA, "--safe-mode")
    assert server.sql(VIEWS) == [("above",), ("bad",), ("passed",), ("total",)]
    with refused("", "safe"):
        server.sql("SELECT * FROM total")
    assert server.sql("SELECT SUM(n) FROM t") == [(60,)]
    server.sql("DROP MATERIALIZED VIEW bad")
    shows(server, {"t": [(1, 10), (2, 20), (3, 30)], "lines": [(100,)]})
    if is_killed:
        server.kill()
    else:
        assert server.stop() == 0
    assert delivered(folder / "out") == sent

    server = serve(None, *DATA)
    assert server.sql(VIEWS) == [("above",), ("passed",), ("total",)]
    server.sql("DELETE FROM t WHERE id = 1; INSERT INTO passing VALUES (7)")
    assert fresh(server, "SELECT * FROM total") == [(350,)]
    # No table has the rows of `passed`, so its state must have come through.
    shows(server, {"above": [(351,)], "passed": [(18,)]})
    eventually(lambda: summed(folder / "out"), [(350,)])


def test_a_look_in_safe_mode_changes_nothing(serve, folder):
    server = serve(None, *DATA, env={"VIEWMILL_SAFE_MODE": "true"})
    with refused("", "safe"):
        server.sql("SELECT * FROM bad")
    assert server.stop() == 0
    server = serve(None, *DATA)
    assert fresh(server, "SELECT * FROM total") == [(360,)]
    shows(server, {"bad": [(key, n) for key in (1, 2, 3) for n in (10, 20, 30)], "passed": [(11,)]})
