"""What each command keeps when it is not told."""

from product import ANY_PORTS, command, eventually, run
from refusal import refused

TABLE = "CREATE TABLE t AS SELECT 1 AS n"


def made(folder):
    """The harness's own files are hidden."""
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_serve_keeps_its_data(serve, tmp_path):
    server = serve(default_folder=True)
    server.sql(TABLE)
    server.kill()
    assert made(tmp_path) == ["viewmill-data"]
    assert serve(default_folder=True).sql("SELECT * FROM t") == [(1,)]


def test_in_memory_neither_opens_nor_makes_a_folder(serve, tmp_path):
    serve(TABLE, "--in-memory", default_folder=True)
    serve(TABLE, env={"VIEWMILL_IN_MEMORY": "true"}, default_folder=True)
    assert made(tmp_path) == []
    run(TABLE, "--data-dir", "viewmill-data", cwd=tmp_path)
    with refused("42P01"):
        serve(None, "--in-memory", default_folder=True).sql("SELECT * FROM t")


def test_in_memory_with_a_folder_is_wrong_usage(tmp_path):
    done = command("serve", "--in-memory", "--data-dir", "data", *ANY_PORTS, cwd=tmp_path)
    assert done.returncode == 2 and "--in-memory" in done.stderr and "--data-dir" in done.stderr
    assert made(tmp_path) == []


def test_run_and_demo_keep_nothing(serve, tmp_path):
    run(TABLE, cwd=tmp_path)
    assert serve(subcommand="demo").stop() == 0
    assert made(tmp_path) == []


def test_the_demo_leaves_a_visitors_orders_alone(serve):
    def count(server):
        return server.sql("SELECT COUNT(*) FROM orders WHERE item = 'My own'")

    def trades(server):
        """Waits for some more of the shop's orders, each of which retires an old one."""
        newest = "SELECT MAX(placed) FROM orders WHERE item <> 'My own'"
        for _ in range(3):
            before = server.sql(newest)
            eventually(lambda before=before: server.sql(newest) != before)

    server = serve(None, "--data-dir", "data", subcommand="demo")
    # One is as old as any of the shop's own, and one is far ahead of them.
    server.sql("""
        INSERT INTO orders VALUES (-1, 'Lima', 'My own', 5, 'placed', now() - INTERVAL '1 day'),
                                  (1000000, 'Lima', 'My own', 5, 'placed', now())
    """)
    trades(server)
    assert server.stop() == 0
    server = serve(None, "--data-dir", "data", subcommand="demo")
    assert count(server) == [(2,)]
    trades(server)
    assert count(server) == [(2,)]
