"""Too many, too large and too slow: each is refused clearly, and the server goes on."""

import socket
import struct

import psycopg
import pytest

from metrics import metrics
from product import eventually
from refusal import assert_refused, refused
from shop import ENDLESS, SHOP
from wire import Wire

MIB = 1 << 20


def connects(server):
    try:
        return server.sql("SELECT 1")
    except psycopg.OperationalError:
        return None


def test_postgresql_connections(serve):
    server = serve(None, "--max-connections", "2")
    first, second = server.connect(), Wire(server)
    with pytest.raises(psycopg.OperationalError, match="already 2 connections"):
        server.connect()
    assert first.execute("SELECT 1").fetchone() == (1,)
    second.vanish()
    eventually(lambda: connects(server))


def test_http_connections(serve):
    server = serve(SHOP, "--max-connections", "2")
    streams = [server.request("GET", "/v1/views/shops/changes") for _ in range(5)]
    assert [stream.status for stream in streams] == [200] * 5
    kept = server.idle_connections(2)
    assert_refused(server.http("GET", "/metrics"), 503, "53300", "--max-connections")
    kept[0].close()
    eventually(lambda: server.http("GET", "/metrics").status, 200)


def test_sizes(server, db):
    wire = Wire(server)
    wire.socket.sendall(b"Q" + struct.pack("!i", 64 * MIB + 1))
    assert wire.error()["C"] == "54000"
    with refused("54000", "16 MiB"):
        db.execute(f"SELECT '{'x' * 16 * MIB}'")
    with refused("54"):
        db.execute("SELECT " + "(" * 5000 + "1" + ")" * 5000)
    db.execute("CREATE TABLE t (n INT)")
    for path, size, limit in [("/v1/sql", 16 * MIB, "16 MiB"), ("/v1/tables/t", 1024 * MIB, "1 GiB")]:
        assert_refused(server.http("POST", path, None, {"Content-Length": str(size + 1)}), 413, "54000", limit)


def test_a_heavy_query_does_not_hold_up_epochs(serve):
    server = serve(SHOP)
    heavy, db, changes = Wire(server), server.connect(), server.connect()
    heavy.query(f"{ENDLESS}, orders")
    changes.execute("DECLARE changes CURSOR FOR SUBSCRIBE orders; MOVE ALL changes")
    for n in range(10, 40):
        db.execute("INSERT INTO orders (id, shop) VALUES (%s, 'east')", [n])
        assert db.execute("SELECT orders FROM shops WHERE shop = 'east'").fetchone() == (n - 9,)
        assert db.execute("SELECT COUNT(*) FROM orders").fetchone() == (n - 6,)
        assert changes.execute("FETCH changes").fetchone()[1:3] == (1, n)
    assert server.stop() == 0
    assert heavy.error()["C"] == "57P01", "the query must still have been running"


def test_an_http_query_ends_when_its_client_goes(server):
    client = server.http_connection()
    client.request("POST", "/v1/sql", ENDLESS)
    eventually(lambda: metrics(server)["clients"], 1)
    client.close()
    eventually(lambda: metrics(server)["clients"], 0)


def test_an_http_query_may_set_its_timeout(server):
    reply = server.http("POST", "/v1/sql", f"SET statement_timeout = '200ms'; {ENDLESS}")
    assert_refused(reply, 400, "57014", "statement_timeout")


def test_an_http_load_that_is_cut_short_leaves_nothing(server):
    server.sql("CREATE TABLE t (n INT)")
    client = server.http_connection()
    client.request("POST", "/v1/tables/t", b"n\n1\n", {"Content-Type": "text/csv", "Content-Length": "100"})
    client.sock.shutdown(socket.SHUT_WR)
    assert client.getresponse().status == 400
    assert server.sql("SELECT * FROM t") == []


def test_a_query_that_needs_too_much_memory_is_refused(serve):
    server = serve(SHOP, "--memory-limit", "300MiB")
    with refused("53200", "--memory-limit"):
        server.sql("SELECT repeat('x', 1000) || a::text FROM generate_series(1, 2000000) AS t(a) ORDER BY 1")
    eventually(lambda: server.http("POST", "/v1/sql", "INSERT INTO orders (id, shop) VALUES (4, 'x')").status, 200)


def test_near_the_memory_limit_sources_pause_and_go_on_after_a_drop(serve, tmp_path):
    lines = tmp_path / "lines.csv"
    lines.write_text("n\n1\n")
    script = """
        CREATE TABLE lines WITH (connector = 'file', path = 'lines.csv');
        CREATE TABLE ballast (filler TEXT);
        CREATE TABLE notes (n INT);
        INSERT INTO notes VALUES (1);
    """
    # No state can go to a folder that is a file.
    server = serve(script, "--memory-limit", "300MiB", "--spill-dir", "lines.csv")
    db, status = server.connect(), "SELECT status FROM information_schema.sources"

    def is_full():
        grow = "INSERT INTO ballast SELECT repeat('x', 10000) || a::text FROM generate_series(1, 400) AS t(a)"
        reply = server.http("POST", "/v1/sql", grow)
        return reply.status != 200 and server.sql(status) == [("paused",)] and reply

    def count():
        return db.execute("SELECT COUNT(*) FROM lines").fetchone()[0]

    def written():
        return lines.read_text().count("\n") - 1

    def holds_a_line_back():
        assert_refused(eventually(is_full), 503, "53200", "ballast", "--memory-limit")
        with lines.open("a") as file:
            file.write("2\n")
        # A little memory that is given back ends the pause, and the next try then fills it again.
        return count() < written() and server.http("GET", "/healthz").status == 503

    eventually(count, 1)
    eventually(holds_a_line_back)
    assert db.execute("DELETE FROM notes").rowcount == 1
    assert metrics(server)["memory_bytes"] < 300 * MIB
    db.execute("DROP TABLE ballast")
    eventually(count, written())
    eventually(lambda: server.sql(status), [("running",)])
    assert db.execute("INSERT INTO notes VALUES (2)").rowcount == 1
