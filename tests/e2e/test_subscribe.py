"""SUBSCRIBE: alone, through COPY and through a cursor."""

import random
from collections import Counter
from itertools import islice

import pytest

from metrics import metrics
from product import PATIENCE_SECONDS, eventually
from refusal import refused
from wire import Wire


@pytest.fixture
def server(serve):
    return serve("""
        CREATE TABLE t (id INT PRIMARY KEY, team TEXT, n INT);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2);
        CREATE MATERIALIZED VIEW teams AS SELECT team, SUM(n) AS n FROM t GROUP BY team;
    """)


def by_copy(db):
    with db.cursor().copy("COPY (SUBSCRIBE teams) TO STDOUT") as copy:
        copy.set_types(["int8", "int8", "text", "int8"])
        yield from copy.rows()


def by_cursor(db):
    with db.transaction(), db.cursor("changes") as cursor:
        cursor.execute("SUBSCRIBE teams")
        assert [column.name for column in cursor.description] == ["_epoch", "_diff", "team", "n"]
        while True:
            yield from cursor.fetchmany(100)


def by_stream(db):
    return db.cursor().stream("SUBSCRIBE teams", binary=True)


def one_epoch(rows, count):
    """The epoch of the next rows, and the rest of each."""
    taken = list(islice(rows, count))
    assert len({row[0] for row in taken}) == 1, taken
    return taken[0][0], [row[1:] for row in taken]


def fetch(db, wait=f"{PATIENCE_SECONDS}s"):
    return [row[1:] for row in db.execute(f"FETCH ALL changes WITH (timeout = '{wait}')")]


@pytest.mark.parametrize("follow", [by_copy, by_cursor, by_stream])
def test_the_rows_then_each_epochs_net_changes_until_the_drop(server, db, follow):
    rows = follow(db)
    first, changes = one_epoch(rows, 2)
    assert sorted(changes) == [(1, "a", 1), (1, "b", 2)]
    server.sql("UPDATE t SET id = 3 WHERE id = 2")
    server.sql("BEGIN; INSERT INTO t VALUES (4, 'a', 10); INSERT INTO t VALUES (5, 'a', 100); COMMIT")
    second, changes = one_epoch(rows, 2)
    assert changes == [(-1, "a", 1), (1, "a", 111)]
    server.sql("DELETE FROM t WHERE team = 'b'")
    third, changes = one_epoch(rows, 1)
    assert changes == [(-1, "b", 2)]
    assert first < second < third
    server.sql("DROP MATERIALIZED VIEW teams")
    with refused("", "teams", "dropped"):
        next(rows)


def test_the_changes_add_up_to_a_model(server, db):
    db.execute("DECLARE changes CURSOR FOR SUBSCRIBE teams")
    writer, chance, model = server.connect(), random.Random(4), {1: ("a", 1), 2: ("b", 2)}
    for _ in range(80):
        key, row = chance.randrange(8), (chance.choice("abc"), chance.randrange(100))
        writer.execute("DELETE FROM t WHERE id = %s", [key])
        model.pop(key, None)
        if chance.random() < 0.7:
            writer.execute("INSERT INTO t VALUES (%s, %s, %s)", [key, *row])
            model[key] = row
    writer.execute("INSERT INTO t VALUES (99, 'end', 0)")
    held = Counter()
    while not held["end", 0]:
        for diff, *row in fetch(db):
            held[tuple(row)] += diff
            assert held[tuple(row)] in (0, 1)
    sums = {(team, sum(n for other, n in model.values() if other == team)) for team, _ in model.values()}
    assert set(+held) == sums | {("end", 0)}


def test_a_subscriber_waits_out_an_error_and_follows_a_replacement(server, db):
    server.sql("CREATE MATERIALIZED VIEW shares AS SELECT id, DIV(12, n) AS share FROM t WHERE id = 1")
    db.execute("DECLARE changes CURSOR FOR SUBSCRIBE shares")
    assert fetch(db) == [(1, 1, 12)]
    server.sql("UPDATE t SET n = 0 WHERE id = 1")
    assert fetch(db, "100ms") == []
    server.sql("UPDATE t SET n = 3 WHERE id = 1")
    assert fetch(db) == [(-1, 1, 12), (1, 1, 4)]
    server.sql("CREATE OR REPLACE MATERIALIZED VIEW shares AS SELECT id, DIV(12, n) AS share FROM t")
    assert fetch(db) == [(1, 2, 6)]


def test_cancel_ends_a_subscription(db):
    rows = by_copy(db)
    one_epoch(rows, 2)
    db.cancel_safe()
    with refused("57014"):
        next(rows)
    assert db.execute("SELECT 1").fetchone() == (1,)


def test_a_subscriber_that_vanishes_is_forgotten(server):
    wire = Wire(server)
    wire.query("SUBSCRIBE t")
    wire.until("D")
    wire.vanish()
    eventually(lambda: metrics(server)["clients"], 0)


def test_what_cannot_be_followed(db):
    db.execute("CREATE SINK nowhere FROM t WITH (connector = 'null')")
    with refused("42809", "nowhere"):
        db.execute("SUBSCRIBE nowhere")
    with refused("42P01"):
        db.execute("SUBSCRIBE nothing")


def test_a_slow_subscriber_is_dropped_and_holds_up_nobody(serve):
    server = serve("""
        CREATE TABLE t (n INT);
        INSERT INTO t VALUES (0);
        CREATE MATERIALIZED VIEW wide AS SELECT n, repeat('x', 4000000) AS filler FROM t;
    """)
    writer, prompt, wire = server.connect(), server.connect(), Wire(server)
    wire.query("SUBSCRIBE wide")
    wire.until("T")
    events = server.request("GET", "/v1/views/wide/changes")
    prompt.execute("DECLARE changes CURSOR FOR SUBSCRIBE t")
    assert fetch(prompt) == [(1, 0)]
    for n in range(48):
        writer.execute("UPDATE t SET n = n + 1")
        assert fetch(prompt) == [(-1, n), (1, n + 1)]
    error = wire.error()
    assert error["C"] == "54000" and "behind" in error["M"]
    last = events.read().decode().strip().split("\n\n")[-1]
    assert last.startswith("event: error\n") and "behind" in last
