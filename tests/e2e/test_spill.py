"""Tables and views with more state than --memory-limit keep it on disk, and their rows stay right."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from members import Members
from product import Server, eventually, run
from refusal import refused
from resident import MIB, watched

LIMIT = 200 * MIB
FLAGS = ("--memory-limit", str(LIMIT), "--workers", "2")
DATA = ("--data-dir", "data")
ROWS = 120_000
WIDTH = 2000
SCRIPT = """
CREATE TABLE t (id INT {key}, k INT, s TEXT);
CREATE TABLE u (k INT PRIMARY KEY, weight INT);
INSERT INTO u SELECT i, i + 1 FROM generate_series(0, 99) AS g(i);
"""
FILL = f"INSERT INTO t SELECT i, i % 1000, lpad(i::text, 6, '0') || repeat('x', {WIDTH}) FROM generate_series(1, {ROWS}) g(i)"


def first_ids(ids):
    return [(k, min(id for id in ids if id % 1000 == k)) for k in (0, 1)]


# Each view, a query of it, and that query's rows for the ids that the table has.
VIEWS = {
    "least": (
        "SELECT k, MIN(s) AS s FROM t GROUP BY k",
        "SELECT k, left(s, 6)::int FROM v WHERE k < 2 ORDER BY k",
        first_ids,
    ),
    "top": (
        "SELECT * FROM t ORDER BY id LIMIT 3",
        "SELECT id FROM v ORDER BY id",
        lambda ids: [(id,) for id in ids[:3]],
    ),
    "join": (
        "SELECT SUM(length(s || weight::text)) FROM t JOIN u USING (k)",
        "SELECT * FROM v",
        lambda ids: [(sum(WIDTH + 6 + len(str(id % 1000 + 1)) for id in ids if id % 1000 < 100),)],
    ),
    "outer_join": (
        "SELECT COUNT(s || weight::text), COUNT(*) AS n FROM t LEFT JOIN u USING (k)",
        "SELECT * FROM v",
        lambda ids: [(sum(id % 1000 < 100 for id in ids), len(ids))],
    ),
    "distinct": ("SELECT COUNT(DISTINCT s) FROM t", "SELECT * FROM v", lambda ids: [(len(ids),)]),
    "rows": (
        "SELECT id, s FROM t",
        "SELECT SUM(id), MAX(length(s)) FROM v",
        lambda ids: [(sum(ids), WIDTH + 6)],
    ),
}


def spill_files(server):
    """They have no names, so they are reached through the process."""
    links = Path(f"/proc/{server.process.pid}/fd").iterdir()
    return [
        link for link in links if str(link.resolve()).startswith(str(server.folder)) and "deleted" in os.readlink(link)
    ]


@pytest.mark.parametrize("view, query, model", VIEWS.values(), ids=list(VIEWS))
def test_a_view_larger_than_memory_is_written_read_and_restarted(serve, tmp_path, view, query, model):
    server = serve(SCRIPT.format(key="PRIMARY KEY") + f"CREATE MATERIALIZED VIEW v AS {view}", *FLAGS, *DATA)
    ids = list(range(1, ROWS + 1))
    with watched(server.process.pid) as peak:
        server.sql(FILL)
        assert server.sql(query) == model(ids)
        eventually(lambda: server.sql("SELECT disk_bytes > 0 FROM information_schema.materialized_views"), [(True,)])
        server.sql("CHECKPOINT")
        server.sql("DELETE FROM t WHERE id < 30000 OR id % 7 = 0")
        ids = [id for id in ids if id >= 30_000 and id % 7]
        assert server.sql(query) == model(ids)
    assert peak.bytes <= LIMIT
    server.kill()
    assert {path.name.partition("-")[0] for path in (tmp_path / "data").iterdir()} == {
        "FORMAT",
        "checkpoint",
        "log",
        "runs",
    }
    server = serve(None, *FLAGS, *DATA)
    assert server.sql(query) == model(ids)
    assert server.sql("SELECT left(s, 7) FROM t WHERE id = 100001") == [("100001x",)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_all_of_a_table_larger_than_memory_can_be_changed_and_deleted(serve, key):
    server = serve(SCRIPT.format(key=key), *FLAGS, "--spill-dir", "spill")
    with watched(server.process.pid) as peak:
        server.sql(FILL)
        server.sql("UPDATE t SET k = 1")
        assert server.sql("SELECT SUM(k), MAX(length(s)) FROM t") == [(ROWS, WIDTH + 6)]
        server.sql("DELETE FROM t")
        assert server.sql("SELECT COUNT(*) FROM t") == [(0,)]
    assert peak.bytes <= LIMIT
    eventually(lambda: sum(file.stat().st_blocks for file in spill_files(server)) * 512 < 16 * MIB)


def test_rows_of_a_hundred_kilobytes_are_indexed_stored_and_deleted_within_the_limit(serve):
    server = serve(
        SCRIPT.format(key="PRIMARY KEY") + "CREATE MATERIALIZED VIEW v AS SELECT id, s FROM t", *FLAGS, *DATA
    )
    with watched(server.process.pid) as peak:
        for first in range(0, 2400, 100):
            server.sql(
                f"INSERT INTO t SELECT i, 1, repeat(md5(i::text), 3000) FROM generate_series({first}, {first + 99}) i"
            )
        server.sql("CREATE INDEX ON t (k, id)")
        for statement in "CHECKPOINT", "CHECKPOINT", "DELETE FROM t WHERE id % 2 = 0":
            server.sql(statement)
        assert server.sql("SELECT COUNT(*), SUM(length(s)) FROM v") == [(1200, 1200 * 96_000)]
        server.sql("DELETE FROM t WHERE id > 0")
    assert peak.bytes <= LIMIT


def test_one_row_may_change_more_rows_of_a_join_than_fit_in_memory(serve):
    view = "SELECT id, s, weight FROM t LEFT JOIN u ON u.k = DIV(t.k, 1000)"
    server = serve(SCRIPT.format(key="PRIMARY KEY") + f"CREATE MATERIALIZED VIEW v AS {view}; {FILL}", *FLAGS)
    with watched(server.process.pid) as peak:
        server.sql("DELETE FROM u WHERE k = 0")
        assert server.sql("SELECT COUNT(*), COUNT(weight) FROM v") == [(ROWS, 0)]
    assert peak.bytes <= LIMIT


def test_the_narrow_columns_of_a_table_larger_than_memory_are_sorted_and_joined(serve):
    server = serve(SCRIPT.format(key="PRIMARY KEY") + FILL, *FLAGS)
    with watched(server.process.pid) as peak:
        assert server.sql("SELECT MAX(n) FROM (SELECT ROW_NUMBER() OVER (ORDER BY k, id) AS n FROM t)") == [(ROWS,)]
        for wide in "ab":
            assert server.sql(f"SELECT SUM(length({wide}.s)) FROM t a JOIN t b USING (id)") == [(ROWS * (WIDTH + 6),)]
        server.sql("DELETE FROM t WHERE id IN (SELECT id FROM t WHERE k < 900)")
    assert server.sql("SELECT COUNT(*), MIN(k) FROM t") == [(ROWS // 10, 900)]
    assert peak.bytes <= LIMIT


def test_a_table_larger_than_memory_is_joined_to_a_small_one_in_any_way(serve):
    """A tenth of its rows have a match. So has each row of the small table, but for one."""
    server = serve(SCRIPT.format(key="PRIMARY KEY") + f"INSERT INTO u VALUES (-1, 0); {FILL}", *FLAGS)
    matched = ROWS // 10
    joins = {
        "JOIN u USING (k)": (matched, matched),
        "LEFT JOIN u USING (k)": (ROWS, ROWS),
        "LEFT JOIN u ON u.k = t.k AND weight > id WHERE weight IS NULL": (ROWS - 99, ROWS - 99),
        "RIGHT JOIN u USING (k)": (matched + 1, matched),
        "FULL JOIN u USING (k)": (ROWS + 1, ROWS),
        "WHERE k IN (SELECT k FROM u)": (matched, matched),
        "WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.k = t.k)": (ROWS - matched, ROWS - matched),
        "WHERE k = 999 OR EXISTS (SELECT 1 FROM u WHERE u.k = t.k)": (matched + ROWS // 1000, matched + ROWS // 1000),
    }
    with watched(server.process.pid) as peak:
        for join, (rows, texts) in joins.items():
            assert server.sql(f"SELECT COUNT(*), SUM(octet_length(s)) FROM t {join}") == [
                (rows, texts * (WIDTH + 6))
            ], join
        server.sql("DELETE FROM t WHERE k IN (SELECT k FROM u)")
    assert server.sql("SELECT COUNT(*), MIN(k) FROM t") == [(ROWS - matched, 100)]
    assert peak.bytes <= LIMIT


def test_a_copy_may_be_larger_than_memory(serve):
    server = serve(SCRIPT.format(key=""), *FLAGS)
    with watched(server.process.pid) as peak, server.connect() as db, db.cursor().copy("COPY t FROM STDIN") as copy:
        for id in range(ROWS):
            copy.write(f"{id}\t1\t{'x' * WIDTH}\n")
    assert server.sql("SELECT SUM(id), SUM(length(s)) FROM t") == [(sum(range(ROWS)), ROWS * WIDTH)]
    assert peak.bytes <= LIMIT


def test_a_band_join_searches_the_rows_that_are_on_disk(serve):
    """The points fill several pages, and the ranges lie within one, across several, and outside all."""
    points = [(n, n * 7 % 5000) for n in range(30_000)]
    ranges = [(n, n * 37 - 100, n * 37 - 100 + (2000 if n % 50 == 0 else n % 5)) for n in range(150)]
    script = """CREATE TABLE points (id INT PRIMARY KEY, x INT, s TEXT); CREATE TABLE ranges (id INT PRIMARY KEY, low INT, high INT);
    CREATE MATERIALIZED VIEW v AS SELECT r.id, COUNT(s || low::text) AS n FROM points JOIN ranges r ON x BETWEEN low AND high GROUP BY 1"""
    server = serve(script, "--spill-all")
    server.sql("INSERT INTO points SELECT n, n * 7 % 5000, repeat('x', 50) FROM generate_series(0, 29999) n")
    server.sql("INSERT INTO ranges VALUES " + ", ".join(map(str, ranges)))
    server.sql("DELETE FROM points WHERE id % 3 = 0")
    counts = [(id, sum(low <= x <= high for n, x in points if n % 3)) for id, low, high in ranges]
    assert server.sql("SELECT * FROM v ORDER BY id") == [(id, count) for id, count in counts if count]


def test_a_script_may_have_more_state_than_memory(tmp_path):
    view, query, model = VIEWS["top"]
    script = (
        SCRIPT.format(key="") + f"CREATE MATERIALIZED VIEW v AS {view}; {FILL}; DELETE FROM t WHERE id < 500; {query}"
    )
    assert [(row["id"],) for row in run(script, *FLAGS, cwd=tmp_path)] == model(range(500, ROWS))


def test_each_process_of_a_cluster_spills_its_own_state(tmp_path):
    view, query, model = VIEWS["least"]
    with ExitStack() as stack:
        members = Members(stack, tmp_path, 2)
        flags = (*members.flags(), "--memory-limit", str(LIMIT))
        worker = members.start(1, "worker", "--index", "1", *flags, "--spill-dir", "own")
        server = Server(tmp_path, SCRIPT.format(key="") + f"CREATE MATERIALIZED VIEW v AS {view}", *flags)
        stack.callback(server.kill)
        with watched(worker.process.pid) as peak:
            server.sql(FILL)
            assert server.sql(query) == model(range(1, ROWS + 1))
        assert peak.bytes <= LIMIT
        assert any("/own/" in os.readlink(link) for link in Path(f"/proc/{worker.process.pid}/fd").iterdir())


def test_with_no_room_to_spill_writes_are_refused_until_there_is(serve, tmp_path):
    (tmp_path / "spill").write_text("a file is in the folder's place")
    server = serve("CREATE TABLE t (s TEXT); CREATE TABLE notes AS SELECT 1 AS n", *FLAGS, "--spill-dir", "spill")
    grow = "INSERT INTO t SELECT repeat('x', 10000) || i::text FROM generate_series(1, 400) AS g(i)"
    with refused("53200", 'table "t"', "cannot be moved to spill", "--spill-dir"):
        for _ in range(100):
            server.sql(grow)
    [(rows,)] = server.sql("SELECT COUNT(*) FROM t")
    server.sql("DELETE FROM notes")
    (tmp_path / "spill").unlink()
    eventually(lambda: server.http("POST", "/v1/sql", grow).status, 200)
    assert server.sql("SELECT COUNT(*) FROM t") == [(rows + 400,)]


def test_a_damaged_run_is_named_and_its_view_is_rebuilt(serve):
    script = "CREATE TABLE t (n INT PRIMARY KEY); CREATE MATERIALIZED VIEW v AS SELECT MIN(n * 1000003 + 424242424242) FROM t"
    server = serve(script, "--spill-all", "--spill-dir", "spill", "--workers", "1")
    server.sql("INSERT INTO t SELECT * FROM generate_series(1, 100)")
    # A ranking keeps a number as a word in the order of the values.
    word = ((50 * 1000003 + 424242424242) ^ 2**63).to_bytes(8, "little")

    def damage():
        for link in spill_files(server):
            with link.open("r+b") as file:
                if (at := file.read().find(word)) >= 0:
                    file.seek(at)
                    return file.write(b"\xff")

    eventually(damage)
    server.sql("DELETE FROM t WHERE n <= 60")
    with refused("", "spill", "is damaged"):
        server.sql("SELECT * FROM v")
    server.sql("ALTER MATERIALIZED VIEW v REBUILD")
    assert server.sql("SELECT * FROM v") == [(61 * 1000003 + 424242424242,)]


@pytest.mark.parametrize("order", ["{view}; {fill}", "{fill}; {view}"], ids=["written", "built"])
def test_a_join_that_makes_many_rows_of_each_is_replayed_within_the_limit(serve, order):
    view = "CREATE MATERIALIZED VIEW v AS SELECT id, weight, repeat('x', 2000) || id::text AS s FROM t JOIN u ON t.k = DIV(u.k, 6)"
    fill = "INSERT INTO t SELECT i, 0, '' FROM generate_series(1, 33000) AS g(i)"
    server = serve(SCRIPT.format(key=""), *FLAGS, *DATA)
    for statement in order.format(view=view, fill=fill).split(";"):
        server.sql(statement)
    server.kill()
    server = serve(None, *FLAGS, *DATA)
    assert server.sql("SELECT COUNT(*), SUM(weight) FROM v") == [(6 * 33_000, 33_000 * sum(range(1, 7)))]
