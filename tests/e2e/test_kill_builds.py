"""SIGKILL while views are being built under writes, checkpoints and a file sink, against a model.

KILLS sets the number of kills that find a build under way. SEED fixes the choices, though not the threads' timing.
"""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import psycopg
import pytest

from builds import slow
from contents import delivered, summed
from product import eventually

KILLS = int(os.environ.get("KILLS", "5"))
SEED = int(os.environ.get("SEED", "1"))
GROUPS = 4
KEYS = 40
# They never change, and make each build take many steps.
BALLAST_ROWS = 40_000


def totals(factor):
    return f"""
        SELECT id % {GROUPS} AS g, COUNT(*) AS entries, SUM(n * {slow(factor, 1)}) AS total, MAX(n) AS most,
               {factor} AS factor
        FROM entries GROUP BY 1"""


SCRIPT = f"""
CREATE TABLE entries (id INT PRIMARY KEY, n INT);
INSERT INTO entries SELECT i, i % 97 FROM generate_series({KEYS}, {KEYS + BALLAST_ROWS - 1}) AS g(i);
CREATE MATERIALIZED VIEW totals AS {totals(1)};
CREATE MATERIALIZED VIEW overall AS SELECT SUM(total) AS total FROM totals;
CREATE SINK s FROM totals WITH (connector = 'file', path = 'out');
"""
EXTRA = "CREATE MATERIALIZED VIEW extra AS SELECT COUNT(*), SUM(a.n * b.n) FROM entries a JOIN entries b USING (id)"


class Client:
    """Sends one statement after another, and knows the state that each leads to."""

    def __init__(self, seed, state):
        self.chance = random.Random(seed)
        self.acknowledged = state
        # The statement that has been sent and not answered, and the state if it was committed.
        self.in_doubt = None
        self.steps = 0

    def work(self, db):
        while True:
            statement, state = self.in_doubt = self.next_step()
            db.execute(statement)
            self.acknowledged = state
            self.in_doubt = None
            self.steps += 1

    def check(self, found):
        if self.in_doubt and found == self.in_doubt[1]:
            self.acknowledged = found
        self.in_doubt = None
        assert found == self.acknowledged


class Writer(Client):
    """Its state is the rows of `entries` that are not ballast."""

    def next_step(self):
        rows = dict(self.acknowledged)
        key = self.chance.randrange(KEYS)
        if key in rows and self.chance.random() < 0.4:
            del rows[key]
            return f"DELETE FROM entries WHERE id = {key}", rows
        n = rows[key] = self.chance.randrange(1000)
        return f"INSERT INTO entries VALUES ({key}, {n}) ON CONFLICT (id) DO UPDATE SET n = {n}", rows


class Builder(Client):
    """Its state is the factor in the definition of `totals`, and whether `extra` exists."""

    def next_step(self):
        factor, has_extra = self.acknowledged
        steps = [
            (f"CREATE OR REPLACE MATERIALIZED VIEW totals AS {totals(factor + 1)}", (factor + 1, has_extra)),
            ("ALTER MATERIALIZED VIEW totals REBUILD", (factor, has_extra)),
            ("DROP MATERIALIZED VIEW extra", (factor, False)) if has_extra else (EXTRA, (factor, True)),
        ]
        return self.chance.choice(steps)

    def was_building(self):
        return self.in_doubt is not None and not self.in_doubt[0].startswith("DROP")


def until_cut_off(work, db):
    try:
        work(db)
    except psycopg.OperationalError as error:
        # One with a SQLSTATE is a refusal, and not a lost connection.
        if error.sqlstate:
            raise


def kill_under_load(server, writer, builder, chance):
    killed = threading.Event()
    rests = [chance.uniform(0, 1.5) for _ in range(5)]

    def take_checkpoints(db):
        for rest in rests:
            killed.wait(rest)
            db.execute("CHECKPOINT")

    works = [(work, server.connect()) for work in (writer.work, builder.work, take_checkpoints)]
    writes, builds = writer.steps + 2, builder.steps + chance.randrange(2)
    with ThreadPoolExecutor(len(works)) as pool:
        tasks = [pool.submit(until_cut_off, *work) for work in works]
        try:
            # However slow the machine is, there are writes to lose, and half of the time a definition too.
            eventually(lambda: writer.steps >= writes and builder.steps >= builds or tasks[0].done() or tasks[1].done())
            time.sleep(chance.uniform(0, 0.6))
        finally:
            server.process.kill()
            killed.set()
    server.kill()
    for task in tasks:
        task.result()


def check(server, writer, builder, out):
    statuses = dict(server.sql("SELECT name, status FROM information_schema.materialized_views"))
    assert set(statuses.values()) == {"fresh"}, statuses
    ((factor,),) = server.sql("SELECT DISTINCT factor FROM totals")
    builder.check((factor, "extra" in statuses))
    writer.check(dict(server.sql(f"SELECT id, n FROM entries WHERE id < {KEYS}")))

    entries = {key: key % 97 for key in range(KEYS, KEYS + BALLAST_ROWS)} | writer.acknowledged
    groups = [[n for key, n in entries.items() if key % GROUPS == group] for group in range(GROUPS)]
    expected = [(group, len(ns), factor * sum(ns), max(ns), factor) for group, ns in enumerate(groups)]
    assert sorted(server.sql("SELECT * FROM totals")) == expected
    assert server.sql("SELECT * FROM overall") == [(factor * sum(entries.values()),)]
    if "extra" in statuses:
        assert server.sql("SELECT * FROM extra") == [(len(entries), sum(n * n for n in entries.values()))]
    eventually(lambda: summed(out), expected)


def check_history(out):
    """After each epoch, the sink's changes add up to one row for each group, all from one definition."""
    counts, last_epoch = Counter(), -1
    for epoch, changes in groupby(delivered(out), key=lambda change: change["_epoch"]):
        assert epoch > last_epoch
        last_epoch = epoch
        for change in changes:
            counts[change["g"], change["factor"], change["entries"], change["total"], change["most"]] += change["_diff"]
        counts = Counter({row: count for row, count in counts.items() if count})
        assert sorted((row[0], count) for row, count in counts.items()) == [(g, 1) for g in range(GROUPS)], epoch
        assert len({row[1] for row in counts}) == 1, epoch


@pytest.mark.timeout(600 + 60 * KILLS)
def test_a_build_is_there_whole_or_not_at_all(serve, tmp_path):
    chance = random.Random(SEED)
    writer = Writer(chance.random(), {})
    builder = Builder(chance.random(), (1, False))

    def start():
        return serve(SCRIPT, "--data-dir", "data", "--workers", str(chance.randint(1, 3)))

    server, kills = start(), 0
    while kills < KILLS:
        print(f"SEED={SEED}, after {kills} kills")
        kill_under_load(server, writer, builder, chance)
        kills += builder.was_building()
        server = start()
        check(server, writer, builder, tmp_path / "out")
    assert server.stop() == 0
    check_history(tmp_path / "out")
