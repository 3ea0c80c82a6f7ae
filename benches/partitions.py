"""Measures the refresh of one partition and a stream that expires, and prints a Markdown table.

The stream's rows carry the time at which they are written, so it runs for ten windows of real time.
Its data folder is in a temporary folder; TMPDIR chooses the disk. It needs Linux and psycopg.
"""

import re
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median

from command import begin, check
from durability import folder_bytes, mib, print_row
from serve import HOST, Database, ms, note, running, start_viewmill

FEW, MANY = 10, 1000
SHOPS = 100
WINDOWS = 10
SLICES_IN_WINDOW = 10
TICK_SECONDS = 0.1
FIRST_DAY = date(2020, 1, 1)
DAILY = "SELECT day, shop, COUNT(*) AS orders, SUM(amount) AS revenue FROM {} GROUP BY day, shop"
BIGGEST = "SELECT shop, COUNT(*) AS orders, MAX(id) AS latest FROM events GROUP BY shop"


@dataclass(frozen=True)
class Size:
    partition_rows: int = 1000
    refreshes: int = 301
    # A multiple of SLICES_IN_WINDOW.
    window_seconds: int = 20
    tick_rows: int = 5000


QUICK = Size(partition_rows=10, refreshes=5, window_seconds=1, tick_rows=3000)


def refresh(database: Database, size: Size) -> None:
    """The two views take turns, so that both meet the same load on the machine."""
    times: dict[int, list[float]] = {FEW: [], MANY: []}
    for days in times:
        database.sql(f"CREATE TABLE orders_{days} (day DATE, shop BIGINT, amount BIGINT) PARTITION BY day")
        database.sql(f"""
            INSERT INTO orders_{days} SELECT DATE '{FIRST_DAY}' + DIV(value, {size.partition_rows}), value % {SHOPS},
            value FROM generate_series(0, {days * size.partition_rows - 1})""")
        query = DAILY.format(f"orders_{days}")
        database.sql(f"CREATE MATERIALIZED VIEW daily_{days} PARTITION BY day REFRESH MANUAL AS {query}")
    for turn in range(size.refreshes):
        for days, taken in times.items():
            day = FIRST_DAY + timedelta(turn * 7 % days)
            values = ", ".join(f"('{day}', {shop}, {turn})" for shop in range(SHOPS))
            database.sql(f"INSERT INTO orders_{days} VALUES {values}")
            started = time.perf_counter()
            database.sql(f"REFRESH MATERIALIZED VIEW daily_{days}")
            taken.append(time.perf_counter() - started)
    database.sql("SET rewrite = off")
    for days in times:
        found, expected = database.sql(f"SELECT * FROM daily_{days}"), database.sql(DAILY.format(f"orders_{days}"))
        check(Counter(found) == Counter(expected), f"the view of {days} partitions differs from its query")
    counts = database.sql("SELECT DISTINCT partition_count FROM information_schema.task_runs WHERE trigger = 'MANUAL'")
    check(counts == [(b"1",)], "a refresh covered more or less than one partition")
    few, many = median(times[FEW]), median(times[MANY])
    print_row(
        f"Refresh of one changed partition of {MANY:,}, each of {size.partition_rows:,} rows",
        ms(many),
        f"{ms(few)} for one of {FEW}",
        f"{many / few:.2f}x",
        "At most 2x",
        many <= 2 * few,
    )


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024


def stream(database: Database, data: Path, size: Size) -> None:
    """Compares the peaks of the last three windows with those of the second to the fourth."""
    window = size.window_seconds
    database.sql(f"""
        CREATE TABLE events (id BIGINT PRIMARY KEY, shop BIGINT, ts TIMESTAMP)
        PARTITION BY time_slice(ts, INTERVAL {max(1, window // SLICES_IN_WINDOW)} second)
        OPTIONS (partition_expiration_days = {window / 86_400:.12f})""")
    database.sql(f"CREATE MATERIALIZED VIEW shops AS {BIGGEST}")
    peaks = {"Memory": [0] * WINDOWS, "Disk": [0] * WINDOWS}
    started, written = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < WINDOWS * window:
        database.sql(f"""
            INSERT INTO events SELECT value, value % {SHOPS}, TIMESTAMP '{datetime.now(UTC):%F %T.%f}'
            FROM generate_series({written}, {written + size.tick_rows - 1})""")
        written += size.tick_rows
        at = int(elapsed / window)
        for name, used in (("Memory", resident_bytes(database.pid)), ("Disk", folder_bytes(data))):
            peaks[name][at] = max(peaks[name][at], used)
        time.sleep(max(0, started + written / size.tick_rows * TICK_SECONDS - time.monotonic()))

    database.sql("ALTER TABLE events SET OPTIONS (partition_expiration_days = NULL)")
    database.sql("SET rewrite = off")
    ((first, count),) = database.sql("SELECT MIN(id), COUNT(*) FROM events")
    kept = range(int(first or written), written)
    check(0 < len(kept) < written / 2 and len(kept) == int(count or 0), "the table is not the stream's last rows")
    expected = {(b"%d" % (key % SHOPS), b"%d" % (len(kept) // SHOPS), b"%d" % key) for key in kept[-SHOPS:]}
    check(set(database.sql("SELECT * FROM shops")) == expected, "the view differs from the stream's last rows")
    for name, sizes in peaks.items():
        early, late = max(sizes[1:4]), max(sizes[-3:])
        print_row(
            f"{name} for a stream of {written:,} rows, kept for {window} s",
            f"{mib(late)} at the peak of windows 8 to 10",
            f"{mib(early)} in windows 2 to 4",
            f"{late / early:.2f}x",
            "At most 1.25x",
            late <= 1.25 * early,
        )


def main() -> None:
    arguments = begin(__doc__)
    size = QUICK if arguments.quick else Size()
    print("| Measure | Viewmill | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as name:
        folder = Path(name)
        with start_viewmill(arguments.binary, folder, arguments.workers) as (database, _):
            refresh(database, size)
        flags = ["--data-dir", "data", "--pg", f"{HOST}:0", "--http", f"{HOST}:0"]
        flags += [f"--workers={arguments.workers}"] if arguments.workers else []
        with running([arguments.binary.resolve(), "serve", *flags], cwd=folder, stdout=subprocess.PIPE) as process:
            assert process.stdout
            ready = re.match(r"viewmill ready pg=\S+:(\d+) ", process.stdout.readline().decode())
            check(ready is not None, "Viewmill did not start")
            assert ready
            stream(Database(process.pid, int(ready[1])), folder / "data", size)
    note("each view equals its query")


if __name__ == "__main__":
    main()
