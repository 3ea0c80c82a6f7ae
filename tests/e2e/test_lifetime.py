"""Starting, stopping, and the demo."""

import json
import signal
import socket
from collections import defaultdict

import pytest

from product import ANY_PORTS, command, eventually
from shop import SHOP
from wire import Wire

SERVE = ("serve", "--in-memory")


def test_the_script_runs_before_the_ready_line(serve, tmp_path):
    (tmp_path / "a.csv").write_text("n\n20\n22\n")
    server = serve("CREATE TABLE a WITH (connector = 'file', path = 'a.csv'); SELECT SUM(n) AS answer FROM a")
    assert "answer" in server.printed and "42" in server.printed
    assert "memory only" in server.stderr
    assert server.stop() == 0
    assert server.process.stdout.read() == b""


def test_a_failing_script_is_not_served(tmp_path):
    (tmp_path / "bad.sql").write_text("CREATE TABLE t (n INT);\nSELECT * FROM nothing;")
    done = command(*SERVE, "bad.sql", *ANY_PORTS, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "bad.sql:2:" in done.stderr


@pytest.mark.parametrize("flag, other", [("--pg", "--http"), ("--http", "--pg")])
def test_a_busy_port_names_its_flag(flag, other):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        by_flag = command(*SERVE, flag, address, other, "127.0.0.1:0")
        by_variable = command(*SERVE, other, "127.0.0.1:0", env={f"VIEWMILL_{flag[2:].upper()}": address})
    for done in (by_flag, by_variable):
        assert (done.returncode, done.stdout) == (1, "")
        assert address in done.stderr and flag in done.stderr and other not in done.stderr


@pytest.mark.parametrize("flags", [("--memory-limit", "lots"), ("--max-connections", "0"), ("--format", "csv")])
def test_wrong_usage(flags):
    done = command(*SERVE, *flags, *ANY_PORTS)
    assert done.returncode == 2 and flags[0] in done.stderr


@pytest.mark.parametrize("flag, other", [("--pg", "--http"), ("--http", "--pg")])
@pytest.mark.parametrize("address", ["nonsense", "127.0.0.1:65536"])
def test_an_address_needs_a_port(flag, other, address):
    done = command(*SERVE, flag, address, other, "127.0.0.1:0")
    assert done.returncode == 2 and flag in done.stderr and "HOST:PORT" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_tells_the_clients_and_finishes_the_sinks(serve, tmp_path, number):
    server = serve(f"{SHOP} CREATE SINK kept FROM orders WITH (connector = 'file', path = 'out');")
    idle, writing, following = Wire(server), Wire(server), Wire(server)
    writing.query("BEGIN; DELETE FROM orders")
    writing.until("Z")
    following.query("SUBSCRIBE shops")
    following.until("D")
    events = server.request("GET", "/v1/views/shops/changes")
    server.sql("INSERT INTO orders (id, shop) VALUES (4, 'east')")
    assert server.stop(number) == 0
    assert [wire.error()["C"] for wire in (idle, writing, following)] == ["57P01"] * 3
    assert b"57P01" in events.read()
    files = list((tmp_path / "out").iterdir())
    assert all(file.suffix == ".json" for file in files)
    changes = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert sorted((change["id"], change["_diff"]) for change in changes) == [(n, 1) for n in (1, 2, 3, 4)]


def test_the_demos_leaderboard_refills_when_a_leader_is_cancelled(serve):
    server = serve(subcommand="demo")
    eventually(lambda: f"http://127.0.0.1:{server.http_port}/" in server.stderr)
    db, leaders = server.connect(), set()

    def a_leader_was_cancelled():
        sql = "SELECT shop, revenue::double, biggest, id, amount::double, status FROM leaderboard JOIN orders USING (shop)"
        live, cancelled, board = defaultdict(list), set(), {}
        for shop, revenue, biggest, key, amount, status in db.execute(sql):
            board[shop] = (revenue, [order["amount"] for order in biggest])
            cancelled.add(key) if status == "cancelled" else live[shop].append((amount, key))
        for shop, orders in live.items():
            amounts = sorted((amount for amount, _ in orders), reverse=True)
            assert board[shop] == (pytest.approx(sum(amounts)), pytest.approx(amounts[:3]))
            leaders.add(max(orders)[1])
        return leaders & cancelled

    eventually(a_leader_was_cancelled)
    assert server.sql("SELECT DISTINCT status FROM information_schema.materialized_views") == [("fresh",)]
    assert server.stop() == 0
