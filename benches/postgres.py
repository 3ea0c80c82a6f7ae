"""Measures a PostgreSQL source beside PostgreSQL's own tools, and prints a Markdown table.

The word `snapshot`, `backlog` or `latency` picks one measure. PostgreSQL is on loopback, with fsync on. Viewmill is
`serve`, with its default data folder and then with --in-memory. The targets are for the first.
"""

import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from command import begin, check
from files import print_head, print_row
from oracle import Postgres, programs
from product import PATIENCE_SECONDS, Server, eventually
from serve import ms, note, p99, rows, running
from upstream import Upstream, table

# The first three undo what the tests set. The last keeps the connection of a Viewmill that is frozen.
SETTINGS = {"fsync": "on", "jit": "on", "statement_timeout": "0", "wal_sender_timeout": "0"}
# Viewmill's flags, in the order of the table's columns.
MODES: list[list[str]] = [[], ["--in-memory"]]
CUSTOMERS = 10_000
RATE = 1000
CLIENTS = 4

ORDERS = """
    CREATE TABLE orders (
        id BIGINT PRIMARY KEY, customer INTEGER, quantity INTEGER, amount NUMERIC(12,2), placed TIMESTAMP, note TEXT)
"""
# The order whose key is `n`.
ORDER = f"""
    n, abs(hashint8(n) % {CUSTOMERS}), 1 + n % 9, abs(hashint8(-n) % 100000) / 100.0,
    TIMESTAMP '2025-01-01' + n * INTERVAL '1.001 seconds', 'note ' || abs(hashint8(n + 1) % 1000000)
"""
CHECKSUM = """
    SELECT COUNT(*), SUM(id), SUM(customer * quantity), SUM(amount * quantity), MIN(placed), MAX(placed),
           SUM(EXTRACT(MINUTE FROM placed)::INTEGER), SUM(SUBSTRING(note FROM 6)::INTEGER)
    FROM orders
"""
LEADERS = """
    SELECT c.name, COUNT(*) AS orders, SUM(o.amount) AS spent FROM orders o JOIN customers c ON c.id = o.customer
    GROUP BY c.name ORDER BY spent DESC, name LIMIT 10
"""
# Each transaction inserts 4 to 33 orders, updates as many, and deletes as many of the oldest.
TRADE = f"""
    CREATE PROCEDURE trade(changes BIGINT) LANGUAGE plpgsql AS $$
    DECLARE
        oldest BIGINT := (SELECT MIN(id) FROM orders);
        kept BIGINT := (SELECT COUNT(*) FROM orders);
        made BIGINT := 0;
        size INTEGER;
        updated BIGINT;
    BEGIN
        WHILE made < changes LOOP
            size := 4 + abs(hashint8(oldest) % 30);
            updated := oldest + abs(hashint8(-oldest) % kept);
            INSERT INTO orders SELECT {ORDER} FROM generate_series(oldest + kept, oldest + kept + size - 1) n;
            UPDATE orders SET amount = amount + 1.25 WHERE id >= updated AND id < updated + size;
            DELETE FROM orders WHERE id >= oldest AND id < oldest + size;
            COMMIT;
            oldest := oldest + size;
            made := made + 3 * size;
        END LOOP;
    END $$
"""
TICK = "INSERT INTO ticks (stamp) VALUES (EXTRACT(EPOCH FROM clock_timestamp()) * 1000000);\n"
# A value of 16 digits at the end of a message of pgoutput, which pg_recvlogical follows with a new line.
STAMP = re.compile(rb"t\0\0\0\x10(\d{16})\n")


@dataclass(frozen=True)
class Size:
    rounds: int = 3
    snapshot_rows: int = 10_000_000
    # The backlog's table has this many rows throughout.
    orders: int = 1_000_000
    changes: int = 3_000_000
    ticks: int = 30 * RATE


QUICK = Size(rounds=1, snapshot_rows=50_000, orders=10_000, changes=30_000, ticks=RATE)


@dataclass(frozen=True)
class Bench:
    """What one measure has: an empty database, and the means to start its readers."""

    database: Upstream
    size: Size
    flags: list[str]

    @property
    def address(self) -> str:
        return f"--dbname=host=127.0.0.1 port={self.database.server.port} user=postgres dbname={self.database.name}"

    def publish(self, tables: str) -> None:
        self.database.sql(f"CREATE PUBLICATION bench FOR TABLE {tables} WITH (publish_via_partition_root = true)")

    def load_orders(self, count: int) -> None:
        note(f"loading {count:,} orders")
        self.database.sql(f"{ORDERS}; INSERT INTO orders SELECT {ORDER} FROM generate_series(1, {count}::BIGINT) n")

    def settle(self) -> None:
        """Leaves PostgreSQL nothing to do in the background while a reader is timed."""
        self.database.sql("VACUUM ANALYZE")
        self.database.sql("CHECKPOINT")

    @contextmanager
    def slots_dropped(self) -> Iterator[None]:
        """Drops the slots that the block makes, once their readers have gone."""
        before = ",".join(self.database.slots())
        yield
        made = f"FROM pg_replication_slots WHERE slot_name <> ALL ('{{{before}}}')"
        eventually(lambda: self.database.sql(f"SELECT 1 {made} AND (active OR temporary)"), [])
        self.database.sql(f"SELECT pg_drop_replication_slot(slot_name) {made}")

    @contextmanager
    def viewmill(self, mode: list[str], script: str = "") -> Iterator[Server]:
        with self.slots_dropped(), tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder:
            script = self.database.connection(publication="'bench'") + script
            server = Server(Path(folder), script, *mode, *self.flags, default_folder=True)
            try:
                yield server
            finally:
                server.kill()

    @contextmanager
    def recvlogical(self) -> Iterator[list[str | Path]]:
        """The command that reads a new slot."""
        with self.slots_dropped():
            self.database.sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
            options = ["--option=proto_version=1", "--option=publication_names=bench"]
            yield [programs() / "pg_recvlogical", self.address, "--slot=peer", "--start", "--no-loop", *options]


def timed(line: list[str | Path]) -> float:
    started = time.perf_counter()
    done = subprocess.run(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    check(done.returncode == 0, f"{line[0]} said: {done.stderr}")
    return time.perf_counter() - started


def fresh(query: str) -> str:
    return f"SET freshness = 'source'; {query}"


def report_rates(title: str, count: int, tool: str, rounds: list[list[float]], target: float) -> bool:
    """Each round has the seconds of the tool, and then those of each mode."""
    theirs, *ours = map(min, zip(*rounds, strict=True))
    their_rate, *our_rates = (f"{ms(seconds)}, {count / seconds:,.0f} a second" for seconds in (theirs, *ours))
    cells = [f"{rate}: {theirs / seconds:.0%}" for rate, seconds in zip(our_rates, ours, strict=True)]
    is_met: bool = theirs / ours[0] >= target
    print_row(title, *cells, f"{tool}: {their_rate}", f"{target:.0%} of its rate", "Yes" if is_met else "No")
    return is_met


def snapshot(bench: Bench) -> bool:
    """The time is from CREATE TABLE until the last row has been read back. It includes making the slot."""
    count = bench.size.snapshot_rows
    bench.load_orders(count)
    bench.publish("orders")
    bench.settle()
    expected, rounds = bench.database.sql(CHECKSUM), []
    for _ in range(bench.size.rounds):
        times = [timed([programs() / "psql", "-X", bench.address, "--command=COPY orders TO STDOUT"])]
        for mode in MODES:
            with bench.viewmill(mode) as server:
                started = time.perf_counter()
                server.sql(table("orders"))
                last = server.sql(fresh(f"SELECT id FROM orders WHERE id = {count}"))
                times.append(time.perf_counter() - started)
                check(last == [(count,)] and server.sql(CHECKSUM) == expected, "the snapshot differs from its table")
        rounds.append(times)
    return report_rates(f"Snapshot of {count:,} rows", count, "`COPY` by `psql`", rounds, 0.7)


def drain(bench: Bench, servers: list[Server]) -> list[float]:
    """Makes one backlog while the servers are frozen. Gives the seconds of pg_recvlogical, and of each in its turn.

    A server's time is from its thaw until it answers with the fresh top 10, so it has no start-up in it. Its sender
    is ahead by what the socket holds, which is a few megabytes.
    """
    database = bench.database
    with ExitStack() as stack:
        line = stack.enter_context(bench.recvlogical())
        freezes = [stack.enter_context(ExitStack()) for _ in servers]
        for server, freeze in zip(servers, freezes, strict=True):
            freeze.enter_context(server.frozen())
        note(f"making {bench.size.changes:,} changes")
        # This only makes the backlog sooner. The checkpoint flushes all of it.
        database.sql("SET synchronous_commit = off")
        database.sql(f"CALL trade({bench.size.changes})")
        database.sql("RESET synchronous_commit")
        bench.settle()
        # The log ends with a change, so that each reader knows at once that it is at the end.
        database.sql("UPDATE customers SET name = name WHERE id = 0")
        ((end,),) = database.sql("SELECT pg_current_wal_flush_lsn()::TEXT")
        expected, checksum = database.sql(LEADERS), database.sql(CHECKSUM)

        times = [timed([*line, f"--endpos={end}", f"--file={os.devnull}"])]
        for server, freeze in zip(servers, freezes, strict=True):
            started = time.perf_counter()
            freeze.close()
            leaders = server.sql(fresh("SELECT * FROM leaders ORDER BY spent DESC, name"))
            times.append(time.perf_counter() - started)
            check(leaders == expected and server.sql(CHECKSUM) == checksum, "the drained rows differ from PostgreSQL's")
            # Whatever it has left to do in the background must not slow the next.
            freeze.enter_context(server.frozen())
    return times


def backlog(bench: Bench) -> bool:
    database = bench.database
    bench.load_orders(bench.size.orders)
    database.sql(f"""
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT);
        INSERT INTO customers SELECT n, 'customer ' || n FROM generate_series(0, {CUSTOMERS - 1}) n; {TRADE}""")
    bench.publish("orders, customers")
    bench.settle()
    script = f"{table('orders')} {table('customers')} CREATE MATERIALIZED VIEW leaders AS {LEADERS}"
    senders = "SELECT slot_name, active_pid FROM pg_replication_slots ORDER BY 1"
    rounds = []
    for _ in range(bench.size.rounds):
        with ExitStack() as stack:
            servers = []
            for mode in MODES:
                servers.append(stack.enter_context(bench.viewmill(mode, script)))
                # It must have made its slot before the next starts, or that would count as the next one's.
                servers[-1].sql(fresh("SELECT * FROM leaders"))
            eventually(lambda: len(database.sql(senders)), len(servers))
            before = database.sql(senders)
            rounds.append(drain(bench, servers))
            check(database.sql(senders) == before, "Viewmill lost its stream while it was frozen")
    title = f"Backlog of {bench.size.changes:,} changes, into a join and a top 10"
    return report_rates(title, bench.size.changes, "`pg_recvlogical`", rounds, 0.8)


def subscribed(server: Server) -> Iterator[int]:
    """Subscribes now, and gives each row's stamp as it arrives."""
    libpq = server.connect().pgconn
    libpq.exec_(b"COPY (SUBSCRIBE ticks) TO STDOUT")

    def stamps() -> Iterator[int]:
        # A call that waited within libpq would hold Python's lock, and stop the thread that starts pgbench.
        while (data := libpq.get_copy_data(1))[0] >= 0:
            if data[0]:
                yield int(bytes(data[1]).split()[-1])
            else:
                select.select([libpq.socket], [], [])
                libpq.consume_input()
        rows(libpq.get_result())

    return stamps()


def received(process: "subprocess.Popen[bytes]") -> Iterator[int]:
    """The stamps that pg_recvlogical prints."""
    assert process.stdout
    rest = b""
    while data := os.read(process.stdout.fileno(), 65536):
        *found, rest = STAMP.split(rest + data)
        yield from map(int, found[1::2])


def tick(bench: Bench, stamps: Iterator[int], reader: "subprocess.Popen[bytes]") -> tuple[list[float], float]:
    """The seconds from each row's stamp to its arrival, and the transactions a second that pgbench reached."""
    count = bench.size.ticks

    def listen() -> list[tuple[int, float]]:
        return [(stamp, time.time()) for _, stamp in zip(range(count), stamps, strict=False)]

    flags = ["--no-vacuum", "--protocol=prepared", "--random-seed=1", f"--client={CLIENTS}", f"--rate={RATE}"]
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as script, ThreadPoolExecutor(1) as pool:
        print(TICK, file=script, flush=True)
        listening = pool.submit(listen)
        try:
            pgbench = bench.database.pgbench(*flags, f"--transactions={count // CLIENTS}", f"--file={script.name}")
            said = pgbench.communicate()[0]
            check(pgbench.returncode == 0, f"pgbench said: {said}")
            arrivals = listening.result(PATIENCE_SECONDS)
        finally:
            # This also ends a listener that is still waiting.
            reader.kill()
    written = [stamp for (stamp,) in bench.database.sql("SELECT stamp FROM ticks ORDER BY 1")]
    check(sorted(stamp for stamp, _ in arrivals) == written, "the rows that arrived differ from PostgreSQL's")
    bench.database.sql("TRUNCATE ticks")
    return [arrived - stamp / 1e6 for stamp, arrived in arrivals], count * 1e6 / (written[-1] - written[0])


def latency(bench: Bench) -> bool:
    bench.database.sql("CREATE TABLE ticks (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, stamp BIGINT)")
    bench.publish("ticks")
    bench.settle()
    results = []
    for mode in MODES:
        with bench.viewmill(mode, table("ticks")) as server:
            server.sql(fresh("SELECT * FROM ticks"))
            results.append(tick(bench, subscribed(server), server.process))
    with bench.recvlogical() as line, running([*line, "--file=-"], stdout=subprocess.PIPE) as process:
        eventually(lambda: bench.database.sql("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"))
        results.append(tick(bench, received(process), process))
    *ours, theirs = (f"p50 {ms(median(each))}, p99 {ms(p99(each))}, at {rate:,.0f} a second" for each, rate in results)
    latencies, rate = results[0]
    is_met = p99(latencies) < 0.01 and rate >= 0.95 * RATE
    title = f"Commit to subscriber, at {RATE:,} transactions a second"
    print_row(title, *ours, f"`pg_recvlogical`: {theirs}", "p99 under 10 ms", "Yes" if is_met else "No")
    return is_met


MEASURES = {"snapshot": snapshot, "backlog": backlog, "latency": latency}


def main() -> int:
    chosen = [word for word in MEASURES if word in sys.argv[1:]] or list(MEASURES)
    sys.argv[1:] = [word for word in sys.argv[1:] if word not in MEASURES]
    arguments = begin(__doc__)
    os.environ["VIEWMILL_BIN"] = str(arguments.binary)
    size = QUICK if arguments.quick else Size()
    flags = [f"--workers={arguments.workers}"] if arguments.workers else []
    postgres, is_met = Postgres(SETTINGS), True
    try:
        print_head("Measure", "Viewmill", "With `--in-memory`", "PostgreSQL's tool", "Target", "Met")
        for word in chosen:
            database = Upstream(postgres)
            ((version,),) = database.sql("SHOW server_version")
            is_met &= MEASURES[word](Bench(database, size, flags))
            database.drop()
    finally:
        postgres.stop()
    print(
        f"\nPostgreSQL {version.split()[0]} shares the cores with its reader. Each rate is the best of {size.rounds}. "
        "A backlog is made while Viewmill is frozen, so its time has no start-up. "
        "A latency is from `clock_timestamp()` in the `INSERT` until a client in Python has the row, "
        "so it includes PostgreSQL's commit, fsync and decoding."
    )
    return 0 if is_met or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
