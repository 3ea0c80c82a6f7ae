"""The log of `serve` has a time and a level for each event that an operator must know of, as text or as JSON."""

from datetime import UTC, datetime, timedelta

import pytest

from log_lines import logged
from product import ANY_PORTS, command, eventually
from readers import Simple

SCRIPT = """
CREATE TABLE orders (id INT PRIMARY KEY, qty INT);
CREATE MATERIALIZED VIEW shares AS SELECT id, DIV(12, qty) AS share FROM orders;
CREATE VIEW halves AS SELECT id FROM shares WHERE share = 6;
CREATE SINK shares_out FROM shares WITH (connector = 'null');
"""
DEPENDANTS = ("shares", "halves", "shares_out")


@pytest.fixture(params=["text", "json"])
def server(request, serve):
    return serve(SCRIPT, "--log-format", request.param)


def levels(server, *words):
    """Waits for an event with those words."""
    return {line.level for line in eventually(lambda: logged(server, *words))}


def test_definitions_are_logged_and_queries_are_not(server):
    began = datetime.now(UTC) - timedelta(seconds=1)
    server.sql("INSERT INTO orders VALUES (424242, 1); SELECT 424242")
    server.sql("CREATE TABLE notes (\n  n INT\n)")
    server.sql("ALTER TABLE notes ADD COLUMN word TEXT")
    server.sql("DROP TABLE notes")
    for verb in ("CREATE", "ALTER", "DROP"):
        assert levels(server, verb, "notes") == {"INFO"}
    assert all(began <= line.time <= datetime.now(UTC) for line in logged(server, "notes"))
    assert server.stop() == 0
    assert logged(server, "424242") == []


def test_what_cascade_dropped_is_logged_and_told_to_the_client(server):
    admin = Simple(server, "admin")
    before = len(logged(server))
    admin("DROP TABLE orders CASCADE")
    assert [name for name in DEPENDANTS if name not in " ".join(admin.notices)] == []
    for name in DEPENDANTS:
        eventually(lambda name=name: any(name in line.message for line in logged(server)[before:]))


def test_a_failing_view_is_logged_once_and_not_at_each_epoch(server):
    server.sql("INSERT INTO orders VALUES (1, 0)")
    assert levels(server, "shares", "division by zero") <= {"WARN", "ERROR"}
    for key in range(2, 12):
        server.sql(f"INSERT INTO orders VALUES ({key}, 1)")
    # Its sink may have an event too.
    assert len(logged(server, "division by zero")) <= 2


def test_a_stopped_source_is_logged(server, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\nbad\n")
    server.sql("CREATE TABLE lines (n INT) WITH (connector = 'file', path = 'in.csv')")
    assert levels(server, "in.csv:3") <= {"WARN", "ERROR"}


def test_a_name_cannot_forge_an_event(server):
    server.sql('CREATE TABLE "a\n2030-01-01T00:00:00Z ERROR access: forged" (n INT)')
    assert levels(server, "forged") == {"INFO"}


def test_the_level_leaves_out_what_is_below_it(serve):
    server = serve(SCRIPT, env={"VIEWMILL_LOG_LEVEL": "warn"})
    server.sql("INSERT INTO orders VALUES (1, 0)")
    eventually(lambda: logged(server, "division by zero"))
    assert {line.level for line in logged(server)} <= {"WARN", "ERROR"}


@pytest.mark.parametrize("flag", ["--log-level", "--log-format"])
def test_wrong_usage(flag):
    done = command("serve", "--in-memory", flag, "loud", *ANY_PORTS)
    assert done.returncode == 2 and flag in done.stderr and "loud" in done.stderr
