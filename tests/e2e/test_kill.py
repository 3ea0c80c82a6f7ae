"""SIGKILL under load and during recovery, against a model, on one process and on two.

KILLS sets the number of kills under load on one process; two get a quarter as many, and are killed in turn.
SEED fixes the data and the choices, though not the threads' timing.
"""

import json
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg
import pytest

from broker import topic_name
from members import Members, assert_ends
from product import ANY_PORTS, eventually
from topics import fresh, parsed

KILLS = int(os.environ.get("KILLS", "8"))
SEED = int(os.environ.get("SEED", "1"))
BUCKETS, KEYS = 4, 30
COLUMNS = ("origin", "bucket", "records", "total", "top")

SCRIPT = """
CREATE TABLE entries (id INT PRIMARY KEY, n INT);
CREATE TABLE balances (id INT PRIMARY KEY, n INT);
CREATE TABLE notes (id INT, n INT);
CREATE TABLE clicks (id INT, n INT) WITH ({clicks});
CREATE TABLE prices (id INT PRIMARY KEY, n INT) WITH ({prices});
CREATE TABLE events (id INT, n INT) WITH (connector = 'file', path = 'events', format = 'csv', retain = false);
CREATE TABLE stock (id INT PRIMARY KEY, n INT) WITH (connector = 'file', path = 'stock', format = 'csv');
CREATE MATERIALIZED VIEW worth AS SELECT id, prices.n * stock.n AS n FROM prices JOIN stock USING (id);
CREATE MATERIALIZED VIEW totals AS
SELECT origin, id % {buckets} AS bucket, COUNT(*) AS records, SUM(n) AS total,
       ARRAY_AGG(n ORDER BY n DESC LIMIT 3) AS top
FROM ({everything}) AS everything GROUP BY origin, bucket;
CREATE SINK topic_diff FROM totals WITH ({topic_diff}, key = 'origin, bucket');
CREATE SINK topic_upsert FROM totals WITH ({topic_upsert}, envelope = 'upsert');
CREATE SINK file_diff FROM totals WITH (connector = 'file', path = 'diff');
CREATE SINK file_upsert FROM totals WITH (connector = 'file', path = 'upsert', envelope = 'upsert');
"""
WRITTEN = ("entries", "balances", "notes")
ORIGINS = (*WRITTEN, "clicks", "prices", "events", "stock", "worth")


def is_cut_off(error):
    """Whether the connection was lost, as opposed to the server refusing something."""
    return isinstance(error, psycopg.OperationalError) and error.sqlstate is None


class Writer:
    """A client that owns the ids of one parity. Its entries always add up to its balances."""

    def __init__(self, parity, seed):
        self.parity, self.chance, self.steps = parity, random.Random(seed), 0
        self.acknowledged = {name: {} for name in WRITTEN}
        # What the tables hold if the write that the kill cut off was committed.
        self.in_doubt = None
        self.transactions = 0

    def step(self):
        """The next write's statements, and the tables after them."""
        self.steps += 1
        tables = {name: dict(rows) for name, rows in self.acknowledged.items()}
        key, n = 2 * self.steps + self.parity, self.chance.randrange(1, 1000)
        if self.chance.random() < 0.4:
            tables["notes"][key] = n
            return [f"INSERT INTO notes VALUES ({key}, {n})"], tables
        if tables["entries"] and self.chance.random() < 0.4:
            key = self.chance.choice(list(tables["entries"]))
            first, n = f"DELETE FROM entries WHERE id = {key}", -tables["entries"].pop(key)
        else:
            first, tables["entries"][key] = f"INSERT INTO entries VALUES ({key}, {n})", n
        account = key % 8
        tables["balances"][account] = tables["balances"].get(account, 0) + n
        second = f"INSERT INTO balances VALUES ({account}, {n}) ON CONFLICT (id) DO UPDATE SET n = balances.n + {n}"
        return ["BEGIN", first, second, "COMMIT"], tables

    def work(self, db):
        while True:
            (*statements, last), tables = self.step()
            for statement in statements:
                db.execute(statement)
            self.in_doubt = tables
            db.execute(last)
            self.acknowledged, self.in_doubt = tables, None
            self.transactions += last == "COMMIT"

    def check(self, found):
        own = {name: sorted(row for row in rows if row[0] % 2 == self.parity) for name, rows in found.items()}
        if self.in_doubt and own == {name: sorted(rows.items()) for name, rows in self.in_doubt.items()}:
            self.acknowledged = self.in_doubt
        self.in_doubt = None
        assert own == {name: sorted(rows.items()) for name, rows in self.acknowledged.items()}


class Feeder:
    """Adds records to two topics and two folders."""

    def __init__(self, folder, broker, seed):
        self.folder, self.broker, self.chance = folder, broker, random.Random(seed)
        self.topics = {"clicks": broker.create_topic(partitions=3), "prices": broker.create_topic(partitions=2)}
        self.tables = {name: {} for name in ("clicks", "prices", "events", "stock")}
        self.records, self.files = Counter(), {}
        for name in ("events", "stock"):
            (folder / name).mkdir()

    def changes(self, name, is_keyed):
        """Ids and values, of which None is a delete."""
        rows = self.tables[name]
        for _ in range(self.chance.randrange(1, 10 if is_keyed else 60)):
            self.records[name] += 1
            key, n = self.chance.randrange(KEYS) if is_keyed else self.records[name], self.chance.randrange(1, 1000)
            if key in rows and self.chance.random() < 0.3:
                del rows[key]
            else:
                rows[key] = n
            yield key, rows.get(key)

    def append(self, name, header, lines):
        text = "".join(lines)
        # Under upsert the order of records matters, so that source keeps to one file.
        if name not in self.files or name == "events" and self.chance.random() < 0.02:
            self.files[name], text = self.folder / name / f"{self.records[name]:09}.csv", header + text
        cut = self.chance.randrange(len(text))
        for part in (text[:cut], text[cut:]):
            with self.files[name].open("a") as file:
                file.write(part)
            time.sleep(0.002)

    def feed(self):
        self.broker.produce(self.topics["clicks"], [{"id": key, "n": n} for key, n in self.changes("clicks", False)])
        prices = [({"id": key}, n and {"id": key, "n": n}) for key, n in self.changes("prices", True)]
        self.broker.produce(self.topics["prices"], prices)
        self.append("events", "id,n\n", (f"{key},{n}\n" for key, n in self.changes("events", False)))
        stock = (f"{key},{n},u\n" if n else f"{key},,d\n" for key, n in self.changes("stock", True))
        self.append("stock", "id,n,_op\n", stock)


def as_row(values):
    origin, bucket, records, total, top = values
    return origin, bucket, records, int(total), tuple(top)


def as_change(record):
    return record["_epoch"], record["_diff"], as_row(record[column] for column in COLUMNS)


def summed(changes):
    counts = Counter()
    for _, diff, row in changes:
        counts[row] += diff
    return {row: count for row, count in counts.items() if count}


def by_group(pairs):
    groups = defaultdict(list)
    for group, value in pairs:
        groups[group].append(value)
    return dict(groups)


class Trial:
    def __init__(self, folder, broker, members):
        self.folder, self.broker, self.members, self.chance = folder, broker, members, random.Random(SEED)
        self.writers = [Writer(parity, self.chance.random()) for parity in (0, 1)]
        self.feeder = Feeder(folder, broker, self.chance.random())
        self.topics = {"topic_diff": broker.create_topic(topic_name(), 2), "topic_upsert": topic_name()}
        self.script = SCRIPT.format(
            buckets=BUCKETS,
            everything=" UNION ALL ".join(f"SELECT '{name}' AS origin, id, n FROM {name}" for name in ORIGINS),
            **{name: broker.options(topic) for name, topic in (self.feeder.topics | self.topics).items()},
        )
        self.server, self.start_seconds, self.subscriptions = None, 0, []

    def flags(self):
        """Those of the first process alone. It also chooses how many workers each process will have."""
        epochs = self.chance.choice([[], ["--epoch-rows", "25"]])
        self.members.workers = self.chance.randint(1, 4 // len(self.members.addresses))
        return ["--data-dir", "data", *epochs]

    def start(self):
        script = self.script if self.server is None or self.chance.random() < 0.5 else None
        started = time.monotonic()
        self.server = self.members.serve(script, *self.flags())
        self.start_seconds = time.monotonic() - started
        found = {name: self.server.sql(f"SELECT id, n FROM {name}") for name in WRITTEN}
        for writer in self.writers:
            writer.check(found)

    def kill_in_recovery(self):
        """At some point of the time that the last start took."""
        flags = self.flags()
        workers = self.members.start_workers()
        first = self.members.start(0, "serve", *flags, *self.members.flags(), *ANY_PORTS)
        time.sleep(self.chance.random() * self.start_seconds)
        first.kill()
        assert_ends(first, -signal.SIGKILL)
        # One that has not met the first yet would wait for it.
        for worker in workers:
            worker.kill()

    def kill_under_load(self, victim):
        killed, seen = threading.Event(), []
        self.subscriptions.append(seen)
        rests = [self.chance.uniform(0, 1) for _ in range(10)]

        def subscribe(db):
            for epoch, diff, *values in db.cursor().stream("SUBSCRIBE totals"):
                seen.append((epoch, diff, as_row(values)))

        def take_checkpoints(db):
            for rest in rests:
                killed.wait(rest)
                db.execute("CHECKPOINT")

        def feed():
            while not killed.wait(0.01):
                self.feeder.feed()

        def until_cut_off(work, db):
            try:
                work(db)
            except psycopg.Error as error:
                if not is_cut_off(error):
                    raise

        clients = [(work, self.server.connect()) for work in (subscribe, take_checkpoints)]
        clients += [(writer.work, self.server.connect()) for writer in self.writers]
        with ThreadPoolExecutor(len(clients) + 1) as pool:
            tasks = [pool.submit(feed), *(pool.submit(until_cut_off, *client) for client in clients)]
            try:
                # However slow the machine is, the first kill finds something to lose.
                eventually(self.has_worked)
                time.sleep(self.chance.uniform(0.05, 1.1))
            finally:
                self.members.started[victim].process.kill()
                killed.set()
        self.members.assert_lost(victim)
        self.server.kill()
        for task in tasks:
            task.result()

    def has_worked(self):
        return all(writer.transactions >= 5 for writer in self.writers) and any(self.subscriptions)

    def model(self):
        """The rows of `totals`, each with a count of 1."""
        tables = {name: self.writers[0].acknowledged[name] | self.writers[1].acknowledged[name] for name in WRITTEN}
        tables |= self.feeder.tables
        tables["worth"] = {
            key: n * tables["stock"][key] for key, n in tables["prices"].items() if key in tables["stock"]
        }
        groups = by_group(((name, key % BUCKETS), n) for name, rows in tables.items() for key, n in rows.items())
        return {(*group, len(ns), sum(ns), tuple(sorted(ns, reverse=True)[:3])): 1 for group, ns in groups.items()}

    def check_view(self):
        assert Counter(map(as_row, fresh(self.server, "SELECT * FROM totals"))) == self.model()
        sources = self.server.sql("SELECT name, status, records FROM information_schema.sources ORDER BY name")
        assert sources == [(name, "running", count) for name, count in sorted(self.feeder.records.items())]

    def files(self, name):
        """Each file's epoch and records, in the order of their names."""
        paths = sorted((self.folder / name).glob("[0-9]*"))
        return [(int(path.stem), list(map(json.loads, path.read_text().splitlines()))) for path in paths]

    def messages(self, name):
        return parsed(self.broker.read(self.topics[name]))

    def history(self):
        """The view's changes, from the folder of diffs. No epoch is in two files."""
        changes, last = [], -1
        for epoch, records in self.files("diff"):
            assert all(last < record["_epoch"] <= epoch for record in records), (last, epoch)
            changes += map(as_change, records)
            last = epoch
        assert [change[0] for change in changes] == sorted(change[0] for change in changes)
        return changes

    def check_epochs(self, epochs):
        """Each epoch has whole transactions, and each subscriber saw only epochs that lasted."""
        snapshots = by_group((seen[0][0], seen) for seen in self.subscriptions if seen)
        rows = {}
        for epoch in sorted(epochs.keys() | snapshots.keys()):
            for _, diff, row in epochs.get(epoch, []):
                assert (diff, rows.pop(row[:2], None)) in ((1, None), (-1, row)), (epoch, diff, row)
                rows |= {row[:2]: row} if diff > 0 else {}
            entries, balances = (sum(row[3] for row in rows.values() if row[0] == name) for name in WRITTEN[:2])
            assert entries == balances, epoch
            for seen in snapshots.get(epoch, []):
                first, *later = by_group((change[0], change) for change in seen).values()
                # The kill may cut an epoch short.
                assert set(first) <= {(epoch, 1, row) for row in rows.values()}, epoch
                for changes in later:
                    assert set(changes) <= set(epochs.get(changes[0][0], [])), changes

    def sink_errors(self):
        is_running = self.server.process.poll() is None
        return is_running and self.server.sql("SELECT name, error FROM information_schema.sinks")

    def check_sinks(self):
        model = self.model()
        eventually(lambda: summed(self.history()), model)
        history = self.history()
        epochs = by_group((change[0], change) for change in history)
        self.check_epochs(epochs)

        # The other sinks must tell the same story of each group, step by step.
        diffs = by_group((change[2][:2], change) for change in history)
        upserts = by_group(
            pair
            for changes in epochs.values()
            for pair in {row[:2]: row if diff > 0 else None for _, diff, row in changes}.items()
        )

        def upsert(key, value):
            return (key["origin"], key["bucket"]), value and as_row(value[column] for column in COLUMNS)

        def topic_diff():
            return by_group(
                ((key["origin"], key["bucket"]), as_change(value)) for key, value in self.messages("topic_diff")
            )

        def topic_upsert():
            return by_group(upsert(*message) for message in self.messages("topic_upsert"))

        def file_upsert():
            records = (record for _, records in self.files("upsert") for record in records)
            return by_group(upsert(record, record if record["_op"] == "u" else None) for record in records)

        for sink, expected in ((file_upsert, upserts), (topic_diff, diffs), (topic_upsert, upserts)):
            # The comparison after the wait shows the first difference, and not all of both.
            with suppress(AssertionError):
                eventually(lambda sink=sink, expected=expected: sink() == expected)
            assert sink() == expected, f"{sink.__name__}: {self.sink_errors()}"


@pytest.mark.timeout(600 + 60 * KILLS)
@pytest.mark.parametrize("processes", [1, 2])
def test_nothing_is_lost_and_nothing_is_repeated(tmp_path, broker, processes):
    kills = KILLS if processes == 1 else max(KILLS // 4, 2)
    with ExitStack() as stack:
        trial = Trial(tmp_path, broker, Members(stack, tmp_path, processes))
        stack.callback(lambda: print(*(member.stderr for member in trial.members.started.values())))
        trial.start()
        # So that every subscription begins with some rows.
        trial.feeder.feed()
        trial.check_view()
        for kill in range(1, kills + 1):
            print(f"SEED={SEED}, kill {kill}")
            trial.kill_under_load(kill % processes)
            trial.feeder.feed()
            if kill % 2:
                trial.kill_in_recovery()
            trial.start()
            # After the other starts, the next kill may find the sources still catching up.
            if kill % 3 == 0 or kill == kills:
                trial.check_view()
        trial.check_sinks()
        trial.members.stop()
        trial.check_sinks()
