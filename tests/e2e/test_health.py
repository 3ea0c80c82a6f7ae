"""`/healthz` says whether the server can take a write, and is never refused for load."""

from product import eventually
from refusal import refused
from shop import SHOP
from topics import fresh

pytest_plugins = "full_disk"

DATA = ("--data-dir", "data")


def health(server):
    return server.http("GET", "/healthz").status


def test_it_is_answered_when_every_connection_is_taken(serve):
    server = serve(SHOP, "--max-connections", "3")
    kept = server.idle_connections(3)
    assert server.http("POST", "/v1/sql", "SELECT 1").status == 503
    assert [server.http("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]
    for connection in kept:
        connection.close()


def test_a_failing_view_is_not_the_servers_fault(serve):
    server = serve(SHOP + "CREATE MATERIALIZED VIEW shares AS SELECT 90 / amount FROM orders")
    server.sql("UPDATE orders SET amount = 0")
    with refused("22012"):
        server.sql("SELECT * FROM shares")
    assert health(server) == 200


def test_a_full_disk_is_reported_until_there_is_room_and_then_all_goes_on(fill_disk, serve, tmp_path):
    lines = tmp_path / "in.csv"
    lines.write_text("n\n100\n")
    script = """
        CREATE TABLE t (n INT, filler TEXT);
        CREATE TABLE lines (n INT) WITH (connector = 'file', path = 'in.csv');
        CREATE MATERIALIZED VIEW v AS SELECT SUM(n) FROM (SELECT n FROM t UNION ALL SELECT n FROM lines) AS parts;
        INSERT INTO t VALUES (1, repeat('x', 50000));
    """
    server = serve(script, *DATA)
    assert fresh(server, "SELECT * FROM v") == [(101,)]
    assert health(server) == 200

    # The write-ahead log is past this size, and the file that holds standard error is not.
    fill_disk(server, 40_000)
    for statement in ("INSERT INTO t VALUES (20)", "CREATE MATERIALIZED VIEW late AS SELECT n FROM t"):
        with refused("53100"):
            server.sql(statement)
    reply = server.http("GET", "/healthz")
    assert reply.status == 503 and "disk is full" in reply.text, reply.text
    with lines.open("a") as file:
        file.write("200\n")
    eventually(lambda: server.sql("SELECT error IS NOT NULL FROM information_schema.sources"), [(True,)])
    assert server.sql("SELECT * FROM v") == [(101,)]

    fill_disk(server, None)
    eventually(lambda: health(server), 200)
    server.sql("INSERT INTO t VALUES (3)")
    eventually(lambda: server.sql("SELECT * FROM v"), [(304,)])
    with refused("42P01"):
        server.sql("SELECT * FROM late")
    server.kill()
    assert fresh(serve(None, *DATA), "SELECT * FROM v") == [(304,)]
