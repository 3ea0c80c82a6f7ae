"""pgbench's transfers, into Viewmill and back out, with either side killed at random.

KILLS sets how many there are, and SEED which.
"""

import contextlib
import os
import random
import threading
import time
from collections import Counter
from itertools import groupby

import psycopg
import pytest

from product import eventually
from upstream import troubles

pytest_plugins = "upstream"

KILLS = int(os.environ.get("KILLS", "10"))
SEED = int(os.environ.get("SEED", "1"))

SUMS = """
    SELECT (SELECT SUM(abalance) FROM pgbench_accounts) AS accounts, (SELECT SUM(tbalance) FROM pgbench_tellers) AS tellers,
           (SELECT SUM(bbalance) FROM pgbench_branches) AS branches, (SELECT SUM(delta) FROM pgbench_history) AS history
"""
TELLERS = "SELECT tid, COUNT(*) AS n, SUM(delta) AS total FROM pgbench_history GROUP BY tid"
MOVED = "SELECT abalance % 1000 AS remainder FROM pgbench_accounts WHERE abalance <> 0"
SCRIPT = f"""
    IMPORT FOREIGN SCHEMA public FROM SERVER shop INTO public;
    CREATE MATERIALIZED VIEW sums AS {SUMS};
    CREATE SINK sums_out FROM sums WITH (connector = 'postgres', connection = 'shop', table = 'results.sums');
    CREATE SINK tellers AS {TELLERS} WITH (connector = 'postgres', connection = 'shop', table = 'results.tellers');
    CREATE SINK moved AS {MOVED} WITH (connector = 'postgres', connection = 'shop', table = 'results.moved');
"""
TABLES = {
    "pgbench_accounts": "aid, bid, abalance",
    "pgbench_tellers": "tid, bid, tbalance",
    "pgbench_branches": "bid, bbalance",
    "pgbench_history": "tid, bid, aid, delta, mtime",
}


class Subscriber(threading.Thread):
    """Keeps the changes of `sums` until its server is gone."""

    def __init__(self, server):
        super().__init__()
        self.changes = []
        self._db = psycopg.connect(host=server.host, port=server.pg_port, user="admin", autocommit=True)
        self.start()

    def run(self):
        with self._db:
            try:
                for change in self._db.cursor().stream("SUBSCRIBE sums"):
                    self.changes.append(change)
            except psycopg.OperationalError:
                return

    def rows(self):
        """The view's rows after each epoch. The last may have been cut short by the kill."""
        self.join()
        rows = Counter()
        for _, changes in [(epoch, list(changes)) for epoch, changes in groupby(self.changes, lambda row: row[0])][:-1]:
            for _, diff, *row in changes:
                rows[tuple(row)] += diff
            yield list(rows.elements())
            rows = +rows


def assert_balanced(rows):
    assert len(rows) == 1, rows
    assert len({total or 0 for total in rows[0]}) == 1, rows


@pytest.mark.timeout(600 + 10 * KILLS)
def test_every_epoch_has_whole_transfers_and_tables_and_sinks_end_equal(own_upstream, serve):
    upstream = own_upstream
    dice = random.Random(SEED)
    with upstream.pgbench("--initialize", "--quiet") as setup:
        assert setup.wait() == 0, setup.stdout.read()
    upstream.sql("ALTER TABLE pgbench_history REPLICA IDENTITY FULL; CREATE SCHEMA results")
    script = upstream.connection() + SCRIPT

    def transfer():
        return upstream.pgbench("--no-vacuum", "--client=3", "--rate=300", "--time=100000")

    def ask_for_snapshot(server, name):
        """The table's snapshot goes on in the background."""
        db = server.connect()
        db.execute("SET statement_timeout = '100ms'")
        with contextlib.suppress(psycopg.OperationalError):
            db.execute(f"ALTER TABLE {name} RESUME SNAPSHOT")

    writers = transfer()
    server = serve(script, "--data-dir", "data")
    subscribers = [Subscriber(server)]
    kills = Counter()
    try:
        for number in range(KILLS):
            # The first kills fall in the first snapshot, and some later ones in another.
            time.sleep(dice.uniform(0, 0.2 if number < 2 else 1.5))
            if dice.random() < 0.3:
                ask_for_snapshot(server, dice.choice(["pgbench_accounts", "pgbench_accounts", "pgbench_history"]))
            is_building = any(status == "building" for status, _ in troubles(server).values())
            victims = dice.choice([["viewmill"], ["viewmill"], ["postgres"], ["viewmill", "postgres"]])
            kills[" and ".join(victims) + (" in a snapshot" if is_building else "")] += 1
            if "viewmill" in victims:
                server.kill()
            if "postgres" in victims:
                upstream.halt()
                writers.communicate()
                upstream.server.start()
                writers = transfer()
            if "viewmill" in victims:
                server = serve(script, "--data-dir", "data", "--workers", dice.choice("12"))
                subscribers.append(Subscriber(server))
            if upstream.sql("SELECT to_regclass('results.sums')") != [(None,)]:
                assert_balanced(upstream.sql("SELECT * FROM results.sums") or [(0,)])
        eventually(lambda: troubles(server), {})
        eventually(lambda: len(subscribers[-1].changes) > 20)
    finally:
        writers.terminate()
        writers.communicate()
    eventually(lambda: upstream.sql("SELECT * FROM pg_stat_activity WHERE application_name = 'pgbench'"), [])
    for name, columns in TABLES.items():
        upstream.assert_same(server, f"SELECT {columns} FROM {name} ORDER BY {columns}")
    for name, query in ("sums", SUMS), ("tellers", TELLERS), ("moved", MOVED):
        written = f"SELECT * FROM results.{name} ORDER BY 1"
        eventually(lambda written=written: upstream.sql(written), upstream.sql(f"{query} ORDER BY 1"))
    assert len(upstream.slots()) == 1
    server.kill()
    epochs = [rows for subscriber in subscribers for rows in subscriber.rows()]
    for rows in epochs:
        assert_balanced(rows)
    print(f"{len(epochs)} epochs were seen. Kills: {dict(kills)}")
