"""Measures lake tables, on many files in MinIO and beside DuckDB on local Parquet, and prints a Markdown table.

MinIO listens on loopback, behind a relay that records Viewmill's requests. It needs psycopg, pyarrow and duckdb, and
`minio` on PATH or where `tests/run --install` puts it.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.parse import unquote
from urllib.request import urlopen

import duckdb
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.fs  # type: ignore[import-untyped]
import pyarrow.parquet  # type: ignore[import-untyped]

from command import begin, check
from serve import HOST, PATIENCE_SECONDS, Database, Row, ms, note, running, start_viewmill

USER, SECRET, BUCKET = "dummy", "dummy-secret", "lake"
FILES_A_PARTITION, ROWS_A_FILE, PAGE_KEYS = 10, 100, 1000
SHOPS, LOCAL_FILES = 1000, 8
AGGREGATE = """
    SELECT shop, COUNT(*), SUM(qty), SUM(amount), MAX(day) FROM orders
    WHERE day >= DATE '2025-01-11' GROUP BY shop ORDER BY shop"""


@dataclass(frozen=True)
class Size:
    files: int = 10_000
    orders: int = 50_000_000
    rounds: int = 7


QUICK = Size(files=100, orders=100_000, rounds=1)


class Relay:
    """Copies bytes to a port and back, and keeps the target of each request."""

    def __init__(self, port: int) -> None:
        self.targets: list[str] = []
        self._behind, self._listener = port, socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client, server = self._listener.accept()[0], socket.create_connection((HOST, self._behind))
            for ends in (client, server, True), (server, client, False):
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket, carries_requests: bool) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if carries_requests and (line := re.match(rb"(?:GET|HEAD) (\S+)", data)):
                    self.targets.append(unquote(line[1].decode()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def take(self) -> tuple[int, set[str]]:
        """The number of list requests, and the objects that were asked for, since the last call."""
        targets, self.targets = self.targets, []
        objects = [target.removeprefix("/") for target in targets if "list-type=" not in target]
        return len(targets) - len(objects), set(objects)


@contextmanager
def start_minio(folder: Path) -> Iterator[int]:
    installed = Path(__file__).parents[1] / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/minio/bin"
    program = shutil.which("minio") or shutil.which("minio", path=installed)
    check(program is not None, "minio was not found; put it on PATH, or run tests/run --install")
    with socket.create_server((HOST, 0)) as spare:
        port = spare.getsockname()[1]
    variables = {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    variables |= {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    line = [str(program), "server", str(folder / "minio"), "--address", f"{HOST}:{port}", "--quiet"]
    with running(line, env=variables | {"PATH": os.environ["PATH"]}, stdout=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            check(process.poll() is None and time.monotonic() < deadline, "MinIO did not start")
            with suppress(OSError), urlopen(f"http://{HOST}:{port}/minio/health/cluster"):
                break
            time.sleep(0.05)
        yield port


class Bucket:
    """The file numbered `n` holds the `ROWS_A_FILE` numbers from `n` on."""

    def __init__(self, port: int) -> None:
        self._client = pa.fs.S3FileSystem(
            endpoint_override=f"http://{HOST}:{port}",
            region="us-east-1",
            access_key=USER,
            secret_key=SECRET,
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )
        self._client.create_dir(BUCKET)

    def write(self, n: int) -> str:
        path = f"{BUCKET}/sales/part={n // FILES_A_PARTITION}/{n}.parquet"
        with self._client.open_output_stream(path) as out:
            pa.parquet.write_table(pa.table({"amount": range(n, n + ROWS_A_FILE)}), out)
        return path

    @staticmethod
    def totals(files: range) -> list[Row]:
        return [(b"%d" % (len(files) * ROWS_A_FILE), b"%d" % sum(sum(range(n, n + ROWS_A_FILE)) for n in files))]


def timed(viewmill: Database, sql: str) -> tuple[float, list[Row]]:
    started = time.perf_counter()
    answer = viewmill.sql(sql)
    return time.perf_counter() - started, answer


def print_row(measure: str, ours: str, other: str, target: str = "", is_met: bool = False) -> None:
    print(f"| {measure} | {ours} | {other} | {target} | {('Yes' if is_met else 'No') if target else ''} |", flush=True)


def create_tables(viewmill: Database, relay: Relay) -> None:
    viewmill.sql(f"""
        SET cache = off;
        CREATE CONNECTION minio WITH (type = 's3', endpoint = '{relay.url}', allow_http = true, region = 'us-east-1',
                                      access_key_id = '{USER}', secret_access_key = '{SECRET}')""")
    for name, cache in ("listed", ""), ("cached", ", max_staleness = INTERVAL 1 HOUR, metadata_cache_mode = 'MANUAL'"):
        viewmill.sql(f"""
            CREATE EXTERNAL TABLE {name} WITH CONNECTION minio WITH PARTITION COLUMNS (part BIGINT)
            OPTIONS (format = 'PARQUET', uris = ['s3://{BUCKET}/sales/*'], poll_interval = '1h',
                     hive_partition_uri_prefix = 's3://{BUCKET}/sales' {cache})""")
    viewmill.sql("ALTER EXTERNAL TABLE cached REFRESH")


def one_partition(viewmill: Database, relay: Relay, size: Size) -> None:
    times: dict[str, list[float]] = {"cached": [], "listed": []}
    lists = dict.fromkeys(times, 0)
    for part in range(size.rounds):
        expected = Bucket.totals(range(part * FILES_A_PARTITION, (part + 1) * FILES_A_PARTITION))
        for table, seconds in times.items():
            relay.take()
            took, answer = timed(viewmill, f"SELECT COUNT(*), SUM(amount) FROM {table} WHERE part = {part}")
            check(answer == expected, f"{table} gave {answer}, not {expected}")
            seconds.append(took)
            lists[table] = max(lists[table], relay.take()[0])
    check(lists["listed"] * PAGE_KEYS >= size.files, "the query without the cache did not list every file")
    cached, listed = median(times["cached"]), median(times["listed"])
    title = "One partition with the cache, beside none"
    print_row(f"{title}: list requests", str(lists["cached"]), str(lists["listed"]), "0", lists["cached"] == 0)
    ours = f"{ms(cached)}, {listed / cached:.1f}x as fast"
    print_row(f"{title}: time", ours, ms(listed), "10x", listed >= 10 * cached)


def one_new_file(viewmill: Database, relay: Relay, bucket: Bucket, size: Size) -> None:
    refresh = "ALTER EXTERNAL TABLE listed REFRESH; SELECT * FROM totals"
    relay.take()
    first, answer = timed(
        viewmill, f"CREATE MATERIALIZED VIEW totals AS SELECT COUNT(*), SUM(amount) FROM listed; {refresh}"
    )
    check(answer == Bucket.totals(range(size.files)), f"the view has {answer}")
    all_files, added = relay.take()[1], bucket.write(size.files)
    took, answer = timed(viewmill, refresh)
    check(answer == Bucket.totals(range(size.files + 1)), f"after a new file, the view has {answer}")
    read, title = relay.take()[1], "A view after one new file, beside its first read"
    print_row(f"{title}: files read", f"{len(read):,}", f"{len(all_files):,}", "That file", read == {added})
    print_row(f"{title}: time", ms(took), ms(first))


def cold_aggregate(binary: Path, folder: Path, size: Size, threads: int) -> None:
    """Each round has a new server and a new DuckDB, and times the table's creation too. The page cache is warm."""
    note(f"writing {size.orders:,} orders")
    settings: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}
    settings["threads"] = threads
    step, files = size.orders // LOCAL_FILES, folder / "orders-*.parquet"
    with duckdb.connect(config=settings) as db:
        for at in range(LOCAL_FILES):
            db.execute(f"""
                COPY (SELECT n AS id, CAST(hash(n) % {SHOPS} AS INTEGER) AS shop,
                             DATE '2025-01-01' + CAST(hash(n, 1) % 100 AS INTEGER) AS day,
                             CAST(1 + hash(n, 2) % 9 AS INTEGER) AS qty,
                             CAST(hash(n, 3) % 50000 / 100 AS DECIMAL(12,2)) AS amount, 'note ' || n % 9973 AS note
                      FROM range({at * step}, {(at + 1) * step}) AS numbers(n))
                TO '{folder}/orders-{at}.parquet'""")
    ours, theirs = [], []
    for _ in range(size.rounds):
        with start_viewmill(binary, folder, threads) as (viewmill, _):
            table = f"CREATE EXTERNAL TABLE orders OPTIONS (format = 'PARQUET', uris = ['{files}'])"
            took, answer = timed(viewmill, f"{table}; {AGGREGATE}")
            ours.append(took)
        with duckdb.connect(config=settings) as db:
            started = time.perf_counter()
            found = db.execute(f"CREATE VIEW orders AS FROM read_parquet('{files}'); {AGGREGATE}").fetchall()
            theirs.append(time.perf_counter() - started)
        expected = [tuple(str(value).encode() for value in row) for row in found]
        check(len(answer) == SHOPS and answer == expected, "the aggregate differs from DuckDB's")
    ratio = median(ours) / median(theirs)
    title = "A cold aggregate over local Parquet, beside DuckDB"
    print_row(title, f"{ms(median(ours))}, {ratio:.2f}x its time", ms(median(theirs)), "At most 1.5x", ratio <= 1.5)


def main() -> None:
    arguments = begin(__doc__, "threads for Viewmill and DuckDB")
    # Else Amazon's SDK, in pyarrow, asks a metadata address for its region.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    size, threads = QUICK if arguments.quick else Size(), arguments.workers or len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as name:
        folder = Path(name)
        with start_minio(folder) as port, start_viewmill(arguments.binary, folder, threads) as (viewmill, _):
            note(f"writing {size.files:,} files")
            bucket, relay = Bucket(port), Relay(port)
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(bucket.write, range(size.files)))
            create_tables(viewmill, relay)
            print("| Measure | Viewmill | Beside | Target | Met |\n|---|---|---|---|---|")
            one_partition(viewmill, relay, size)
            one_new_file(viewmill, relay, bucket, size)
        cold_aggregate(arguments.binary, folder, size, threads)
    print(f"\nMinIO has {size.files:,} files, {FILES_A_PARTITION} to a partition.")
    print(f"The aggregate reads {size.orders:,} rows on {threads} threads. DuckDB is {duckdb.__version__}.")
    note("the results are equal to those computed in Python and by DuckDB")


if __name__ == "__main__":
    main()
