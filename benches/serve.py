"""Measures `viewmill serve` beside PostgreSQL, and prints a Markdown table.

Both servers listen on loopback, keep their files in a temporary folder and are driven through
libpq with prepared statements. It needs Linux, PostgreSQL's programs and psycopg.
"""

import itertools
import math
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psycopg
from psycopg import pq

from command import begin, check

HOST = "127.0.0.1"
SHOPS = 1000
TOP = 10
MAX_AMOUNT = 1_000_000
PATIENCE_SECONDS = 60
FEED_TICK_SECONDS = 0.002
# A source that was fed at less than this share of the rate, or ended further behind, was not running at that rate.
MIN_FED_SHARE, MAX_LAG_SECONDS = 0.98, 0.25

TABLE = "CREATE TABLE orders (id INTEGER PRIMARY KEY, shop INTEGER NOT NULL, amount INTEGER NOT NULL)"
TOTALS = "shop, COUNT(*) AS orders, SUM(amount) AS revenue"
VIEW = f"SELECT {TOTALS}, ARRAY_AGG(amount ORDER BY amount DESC LIMIT {TOP}) AS biggest FROM {{}} GROUP BY shop"
# PostgreSQL has no LIMIT in an aggregate. The first is the nearest to it; the second is tuned for the index.
POSTGRESQL_VIEWS = {
    "shops": f"SELECT {TOTALS}, (ARRAY_AGG(amount ORDER BY amount DESC))[1:{TOP}] AS biggest FROM orders GROUP BY shop",
    "shops_tuned": f"""
        SELECT {TOTALS}, ARRAY(SELECT amount FROM orders WHERE shop = o.shop ORDER BY amount DESC LIMIT {TOP}) biggest
        FROM orders o GROUP BY shop""",
}
# Viewmill runs in memory, so PostgreSQL waits for no disk either.
POSTGRESQL_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "shared_buffers": "512MB",
    "work_mem": "256MB",
    "random_page_cost": "1.1",
    "jit": "off",
    # It is vacuumed between measures instead.
    "autovacuum": "off",
}
UPDATE = "UPDATE orders SET amount = $2 WHERE id = $1"

Row = tuple[bytes | None, ...]


@dataclass(frozen=True)
class Size:
    orders: int = 1_000_000
    rounds: int = 3
    look_up_seconds: int = 4
    # For each round. PostgreSQL makes the same changes, but refreshes after only some.
    changes: int = 1000
    refreshes: int = 5
    backlog: int = 10_000_000
    writes: int = 1500
    write_gap_seconds: float = 0.01
    idle_seconds: int = 10


QUICK = Size(
    orders=20_000,
    rounds=1,
    look_up_seconds=1,
    changes=20,
    refreshes=2,
    backlog=500_000,
    writes=40,
    write_gap_seconds=0.1,
    idle_seconds=2,
)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def rows(result: pq.abc.PGresult | None) -> list[Row]:
    assert result
    check(result.status in (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK), result.get_error_message())
    return [tuple(result.get_value(row, column) for column in range(result.nfields)) for row in range(result.ntuples)]


def encoded(*values: int) -> list[bytes]:
    return [b"%d" % value for value in values]


class Database:
    """A server, and one connection to it. Timed calls go straight to libpq, to leave Python little to do."""

    def __init__(self, pid: int, port: int) -> None:
        self.pid = pid
        self.address = f"host={HOST} port={port} user=admin dbname=postgres sslmode=disable gssencmode=disable"
        self.connection = self.connect()
        self.libpq = self.connection.pgconn

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.address, autocommit=True)

    def sql(self, sql: str) -> list[Row]:
        return rows(self.libpq.exec_(sql.encode()))

    def prepare(self, sql: str) -> bytes:
        name = b"s%x" % random.getrandbits(64)
        rows(self.libpq.prepare(name, sql.encode()))
        return name


@contextmanager
def running(line: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            # Both servers take it as an order to drop their clients and stop.
            process.send_signal(signal.SIGINT)
            try:
                process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()


def postgresql_programs() -> Path:
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    if shutil.which("pg_config"):
        told = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True, check=False)
        folders.insert(0, Path(told.stdout.strip()))
    found = [
        folder for folder in folders if all((folder / name).exists() for name in ("initdb", "postgres", "pgbench"))
    ]
    check(bool(found), "initdb, postgres and pgbench were not found; install PostgreSQL, or put its pg_config on PATH")
    return found[0]


@contextmanager
def start_postgresql(programs: Path) -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="viewmill-postgresql-") as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
            options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        flags = ["--username=admin", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run([programs / "initdb", "-D", "data", *flags], check=True, **options)
        with socket.create_server((HOST, 0)) as spare:
            port = spare.getsockname()[1]
        settings = [f"--{name}={value}" for name, value in POSTGRESQL_SETTINGS.items()]
        log = Path(folder, "log")
        line: list[str | Path] = [programs / "postgres", "-D", "data", f"--port={port}", *settings]
        with log.open("wb") as errors, running(line, stderr=errors, **options) as process:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while "ready to accept connections" not in log.read_text():
                check(process.poll() is None and time.monotonic() < deadline, f"PostgreSQL said: {log.read_text()}")
                time.sleep(0.05)
            yield Database(process.pid, port)


@contextmanager
def start_viewmill(
    binary: Path, folder: Path, workers: int | None, in_memory: bool = True
) -> Iterator[tuple[Database, str]]:
    """Also gives the address of its metrics. Unless it is in memory, it has its default data folder in `folder`."""
    flags = ["--pg", f"{HOST}:0", "--http", f"{HOST}:0", *([f"--workers={workers}"] if workers else [])]
    if in_memory:
        flags.append("--in-memory")
    with running([binary.resolve(), "serve", *flags], cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout
        ready = re.match(r"viewmill ready pg=\S+:(\d+) http=(\S+)", process.stdout.readline().decode())
        check(ready is not None, "Viewmill did not start")
        assert ready
        yield Database(process.pid, int(ready[1])), f"http://{ready[2]}/metrics"


def load(viewmill: Database, postgresql: Database, size: Size) -> None:
    draw = random.Random(1)
    data = b"".join(b"%d\t%d\t%d\n" % (key, key % SHOPS, draw.randrange(MAX_AMOUNT)) for key in range(size.orders))
    for database in (viewmill, postgresql):
        database.sql(TABLE)
        with database.connection.cursor().copy("COPY orders FROM STDIN") as copy:
            copy.write(data)
    viewmill.sql(f"CREATE MATERIALIZED VIEW shops AS {VIEW.format('orders')}")
    postgresql.sql("CREATE INDEX ON orders (shop, amount DESC)")
    for name, query in POSTGRESQL_VIEWS.items():
        postgresql.sql(f"CREATE MATERIALIZED VIEW {name} AS {query}; CREATE UNIQUE INDEX ON {name} (shop)")
    postgresql.sql("VACUUM ANALYZE")
    postgresql.sql("CHECKPOINT")


def check_views(viewmill: Database, postgresql: Database) -> None:
    ours = viewmill.sql("SELECT * FROM shops ORDER BY shop")
    for name in POSTGRESQL_VIEWS:
        theirs = postgresql.sql(f"REFRESH MATERIALIZED VIEW {name}; SELECT * FROM {name} ORDER BY shop")
        check(len(ours) == SHOPS and ours == theirs, f"the view differs from PostgreSQL's {name}")


def look_up(database: Database, pgbench: Path, folder: Path, size: Size) -> float:
    """pgbench's mean latency, in seconds."""
    script = folder / "look-up.sql"
    script.write_text(f"\\set shop random(0, {SHOPS - 1})\nSELECT * FROM shops WHERE shop = :shop;\n")
    flags = ["--no-vacuum", "--protocol=prepared", "--client=1", "--random-seed=1", f"--time={size.look_up_seconds}"]
    done = subprocess.run(
        [pgbench, *flags, "-f", script, database.address], capture_output=True, text=True, check=False
    )
    rate = re.search(r"^tps = ([\d.]+)", done.stdout, re.MULTILINE)
    check(done.returncode == 0 and rate is not None, f"pgbench said: {done.stderr}")
    assert rate
    return 1 / float(rate[1])


def changes(size: Size) -> Iterator[tuple[int, int]]:
    """Keys and amounts. An order becomes its shop's biggest and then its least, so each changes a top-N."""
    draw = random.Random(2)
    for amount in itertools.count(MAX_AMOUNT):
        key = draw.randrange(size.orders)
        yield from ((key, amount), (key, -amount))


def change_and_read(
    viewmill: Database, postgresql: Database, edits: Iterator[tuple[int, int]], size: Size
) -> tuple[float, dict[str, float]]:
    """The median seconds from sending a change to holding its shop's row: Viewmill's, and for each other view."""
    read = "SELECT * FROM {} WHERE shop = $1"
    our_update, our_read = viewmill.prepare(UPDATE), viewmill.prepare(read.format("shops"))
    their_update = postgresql.prepare(UPDATE)
    their_reads = {name: postgresql.prepare(read.format(name)) for name in POSTGRESQL_VIEWS}

    def timed(database: Database, *calls: tuple[bytes, list[bytes]]) -> tuple[float, list[Row]]:
        started = time.perf_counter()
        results = [database.libpq.exec_prepared(name, values) for name, values in calls]
        return time.perf_counter() - started, [row for result in results for row in rows(result)]

    refreshes = {name: postgresql.prepare(f"REFRESH MATERIALIZED VIEW {name}") for name in POSTGRESQL_VIEWS}
    ours: list[float] = []
    theirs: dict[str, list[float]] = {name: [] for name in POSTGRESQL_VIEWS}
    for _ in range(size.rounds):
        made = [(encoded(key, amount), encoded(key % SHOPS)) for key, amount in itertools.islice(edits, size.changes)]
        answers = [timed(viewmill, (our_update, values), (our_read, shop)) for values, shop in made]
        ours += [seconds for seconds, _ in answers]
        turns = [name for name in POSTGRESQL_VIEWS for _ in range(size.refreshes)]
        for (values, shop), (_, expected), name in itertools.zip_longest(made, answers, turns):
            if name is None:
                timed(postgresql, (their_update, values))
                continue
            seconds, answer = timed(
                postgresql, (their_update, values), (refreshes[name], []), (their_reads[name], shop)
            )
            check(answer == expected, f"after a change Viewmill read {expected}, and PostgreSQL {answer}")
            theirs[name].append(seconds)
        postgresql.sql("VACUUM orders")
    return median(ours), {name: median(times) for name, times in theirs.items()}


class Source:
    """A followed CSV file under a view like `shops`. Its lines have one length, and repeat after a block."""

    BLOCK_LINES = 100_000
    HEADER = b"id,shop,amount\n"

    def __init__(self, viewmill: Database, metrics: str, folder: Path) -> None:
        self.viewmill, self.metrics, self.folder = viewmill, metrics, folder / "events"
        draw = random.Random(3)
        self.amounts = [draw.randrange(MAX_AMOUNT // 10, MAX_AMOUNT) for _ in range(self.BLOCK_LINES)]
        lines = [b"%d,%d,%d\n" % (10**6 + n, 1000 + draw.randrange(SHOPS), a) for n, a in enumerate(self.amounts)]
        self.block, self.line_bytes, self.written = memoryview(b"".join(lines)), len(lines[0]), 0
        self.folder.mkdir()
        (self.folder / "live.csv").write_bytes(self.HEADER)
        viewmill.sql(f"""
            CREATE TABLE events (id INTEGER, shop INTEGER, amount INTEGER)
            WITH (connector = 'file', path = 'events/*.csv', retain = false);
            CREATE MATERIALIZED VIEW event_shops AS {VIEW.format("events")}""")

    def append(self, path: Path, count: int) -> None:
        with path.open("ab") as file:
            while count > 0:
                first = self.written % self.BLOCK_LINES
                part = min(count, self.BLOCK_LINES - first)
                file.write(self.block[first * self.line_bytes : (first + part) * self.line_bytes])
                self.written, count = self.written + part, count - part

    def taken(self) -> int:
        """Asks over HTTP, since a source takes smaller epochs while there are SQL clients."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.metrics) as answer:
            found = re.search(rb'^viewmill_records_total\{name="events"\} (\d+)', answer.read(), re.MULTILINE)
        assert found
        return int(found[1])

    def full_speed(self, backlog: int) -> float:
        """Records a second through a backlog, from the first that are seen to be taken."""
        waiting = self.folder / "backlog.partial"
        waiting.write_bytes(self.HEADER)
        self.append(waiting, backlog)
        time.sleep(1)
        waiting.rename(waiting.with_suffix(".csv"))
        samples, deadline = [(time.perf_counter(), 0)], time.perf_counter() + PATIENCE_SECONDS
        while samples[-1][1] < backlog:
            check(samples[-1][0] < deadline, "the source did not get through its backlog")
            time.sleep(0.02)
            taken = self.taken()
            samples.append((time.perf_counter(), taken))
        (start, first), (end, last) = next(sample for sample in samples if sample[1]), samples[-1]
        check(last > first, "the backlog is too small to time")
        return (last - first) / (end - start)

    def feed(self, rate: float, done: threading.Event) -> tuple[float, float]:
        """Appends `rate` lines a second. Gives the rate achieved, and the seconds that the source ended behind."""
        started, before = time.perf_counter(), self.written
        while not done.wait(FEED_TICK_SECONDS):
            self.append(self.folder / "live.csv", before + int((time.perf_counter() - started) * rate) - self.written)
        return (self.written - before) / (time.perf_counter() - started), (self.written - self.taken()) / rate

    def check_totals(self) -> None:
        blocks, rest = divmod(self.written, self.BLOCK_LINES)
        expected = tuple(encoded(self.written, blocks * sum(self.amounts) + sum(self.amounts[:rest])))
        found = self.viewmill.sql("SET freshness = 'source'; SELECT SUM(orders), SUM(revenue) FROM event_shops")
        self.viewmill.sql("RESET freshness")
        check(found == [expected], f"the source's view has {found}, and its files {expected}")


def subscribe(connection: psycopg.Connection[Any]) -> Iterator[list[bytes]]:
    """The fields of each row that enters `shops` from now on."""
    libpq = connection.pgconn
    libpq.exec_(b"COPY (SUBSCRIBE shops) TO STDOUT")

    def entering() -> Iterator[list[bytes]]:
        while True:
            length, line = libpq.get_copy_data(0)
            check(length > 0, "the subscription ended")
            _, diff, *fields = bytes(line).split()
            if diff == b"1":
                yield fields

    entered = entering()
    for _ in range(SHOPS):
        next(entered)
    return entered


def write_to_subscriber(viewmill: Database, edits: Iterator[tuple[int, int]], size: Size) -> list[float]:
    """The seconds from sending each write to receiving its shop's new row on another connection."""
    update, made = viewmill.prepare(UPDATE), list(itertools.islice(edits, size.writes))
    draw, latencies = random.Random(4), []
    with viewmill.connect() as connection:
        entered, due = subscribe(connection), time.perf_counter()
        for key, amount in made:
            # A write that is held up by the one before counts from when it was due, or a stall would count only once.
            due += size.write_gap_seconds * draw.uniform(0.5, 1.5)
            early = due - time.perf_counter()
            if early > 0:
                time.sleep(early)
            started = time.perf_counter() if early > 0 else due
            viewmill.libpq.send_query_prepared(update, encoded(key, amount))
            shop, _, _, biggest = next(entered)
            latencies.append(time.perf_counter() - started)
            is_first = biggest.startswith(b"{%d," % abs(amount))
            check(int(shop) == key % SHOPS and is_first == (amount > 0), "the subscriber was sent another row")
            while result := viewmill.libpq.get_result():
                rows(result)
        connection.close()
    return latencies


def processor_seconds(pid: int) -> float:
    """Of a process and its children, living or ended."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if str(pid) in (path.parent.name, fields[1]):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def idle_shares(viewmill: Database, postgresql: Database, size: Size) -> list[float]:
    """The share of a core that each takes, with a subscriber waiting and a file being followed."""
    with viewmill.connect() as connection:
        subscribe(connection)
        time.sleep(1)
        pids, started = (viewmill.pid, postgresql.pid), time.perf_counter()
        before = [processor_seconds(pid) for pid in pids]
        time.sleep(size.idle_seconds)
        shares = [(processor_seconds(pid) - old) / (time.perf_counter() - started) for pid, old in zip(pids, before)]
        connection.close()
    return shares


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds * 1000:,.0f} ms"


def p99(values: list[float]) -> float:
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


def print_row(measure: str, ours: str, theirs: str, ratio: str, target: str, is_met: bool | None) -> None:
    verdict = {True: "Yes", False: "No", None: ""}[is_met]
    print(f"| {measure} | {ours} | {theirs} | {ratio} | {target} | {verdict} |", flush=True)


def measure(viewmill: Database, postgresql: Database, metrics: str, pgbench: Path, folder: Path, size: Size) -> None:
    note(f"loading {size.orders:,} orders")
    load(viewmill, postgresql, size)
    check_views(viewmill, postgresql)
    version = postgresql.libpq.server_version
    print(f"{size.orders:,} orders in {SHOPS:,} shops; PostgreSQL {version // 10000}.{version % 10000}.\n")
    print("| Measure | Viewmill | PostgreSQL | Ratio | Target | Met |\n|---|---|---|---|---|---|")

    rounds = [[look_up(each, pgbench, folder, size) for each in (viewmill, postgresql)] for _ in range(size.rounds)]
    ours, theirs = map(median, zip(*rounds))
    ratio, title = ours / theirs, "Prepared look-up of one group"
    print_row(title, ms(ours), ms(theirs), f"{ratio:.2f}x the time", "At most 1.2x", ratio <= 1.2)

    edits = changes(size)
    ours, by_view = change_and_read(viewmill, postgresql, edits, size)
    titles = [f"Change a row, then read the fresh top {TOP}", "The same, with PostgreSQL's view tuned for its index"]
    for title, theirs in zip(titles, by_view.values()):
        print_row(title, ms(ours), ms(theirs), f"{theirs / ours:,.0f}x as fast", "500x", theirs / ours >= 500)

    source = Source(viewmill, metrics, folder)
    quiet = write_to_subscriber(viewmill, edits, size)
    print_row("Write to subscriber, idle", f"p50 {ms(median(quiet))}, p99 {ms(p99(quiet))}", "", "", "", None)
    full_speed, done = source.full_speed(size.backlog), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(source.feed, full_speed / 2, done)
        try:
            busy = write_to_subscriber(viewmill, edits, size)
        finally:
            done.set()
    rate, lag = feeding.result()
    print_row(
        f"Write to subscriber, with a source at {rate:,.0f} of its full {full_speed:,.0f} records a second",
        f"p50 {ms(median(busy))}, p99 {ms(p99(busy))}; the source ended {ms(lag)} behind",
        "",
        f"{p99(busy) / p99(quiet):.1f}x the idle p99",
        "p99 under 10 ms",
        p99(busy) < 0.01 and rate >= MIN_FED_SHARE * full_speed / 2 and lag <= MAX_LAG_SECONDS,
    )
    source.check_totals()

    ours, theirs = idle_shares(viewmill, postgresql, size)
    print_row("An idle server's share of a core", f"{ours:.1%}", f"{theirs:.1%}", "", "Under 1%", ours < 0.01)

    # PostgreSQL catches up with the writes that the subscriber saw.
    for key, amount in itertools.islice(changes(size), size.rounds * size.changes + 2 * size.writes):
        postgresql.sql(f"UPDATE orders SET amount = {amount} WHERE id = {key}")
    check_views(viewmill, postgresql)
    note("the two servers' results are equal")


def main() -> None:
    arguments = begin(__doc__)
    programs = postgresql_programs()
    with (
        tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder,
        start_postgresql(programs) as postgresql,
        start_viewmill(arguments.binary, Path(folder), arguments.workers) as (viewmill, metrics),
    ):
        measure(viewmill, postgresql, metrics, programs / "pgbench", Path(folder), QUICK if arguments.quick else Size())


if __name__ == "__main__":
    main()
