"""Measures a cluster of two processes beside one process with as many workers in all, and prints Markdown tables.

Both run on the same cores of this machine, over loopback. The last table estimates larger clusters from the
processor time of these runs. It needs numpy and pyarrow.
"""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from command import begin, check
from peers.case import sql
from peers.changes import Changes, parquet
from peers.process import Line, Sample, pinned
from peers.workloads import MILLION, Workload

HOST = "127.0.0.1"
# Below those that the system hands out, so none is taken before its process starts.
PORTS = range(20_000, 30_000)
LAUNCHER = Path(__file__).parent / "peers" / "launcher.py"
QUICK_SCALE = 0.005
WORKLOADS = {
    "Sum, 1,000 groups": Workload("sum", Changes(20 * MILLION, 1000)),
    "Sum, a million groups": Workload("sum", Changes(4 * MILLION, MILLION)),
    "Top 10, 1,000 groups": Workload("top10", Changes(4 * MILLION, 1000)),
    "Top 10, a million groups": Workload("top10", Changes(4 * MILLION, MILLION)),
}
# The first process also has about 100 MiB of buffers for decoding, which a smaller state would not outweigh.
LARGE_STATE = Changes(12 * MILLION, 10 * MILLION, "even")
SHARED = {"Sum": Workload("sum", LARGE_STATE), "Top 10": Workload("top10", LARGE_STATE)}
# It needs both columns of every change, and keeps none.
NO_ROWS = "SELECT k, v FROM changes WHERE v < 0"


def free_addresses() -> list[str]:
    addresses = []
    for port in random.sample(PORTS, 100):
        with suppress(OSError), socket.create_server((HOST, port)):
            addresses.append(f"{HOST}:{port}")
    check(len(addresses) >= 2, f"no two ports are free in {PORTS}")
    return addresses[:2]


@contextmanager
def launched(line: Line, stem: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """What it used and printed goes to files named for `stem`. It does not outlast the block."""
    launcher: Line = [sys.executable, "-I", "-S", LAUNCHER, f"{stem}.json", *line]
    with (
        open(f"{stem}.out", "wb") as stdout,
        open(f"{stem}.err", "wb") as stderr,
        subprocess.Popen(launcher, stdout=stdout, stderr=stderr, start_new_session=True) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@dataclass
class Bench:
    program: Path
    folder: Path
    # In each of two processes.
    workers: int
    rounds: int

    def run(self, processes: int, workload: Workload, result: str) -> list[Sample]:
        """What each process used, when `result` follows the table's definition."""
        path = parquet(self.folder, workload.changes, "int")
        script = self.folder / "script.sql"
        values = {"key_type": "BIGINT", "more": "", "envelope": "diff", "changes": path.name, "result": result}
        script.write_text(sql("changes/alone", retain="false", **values))
        flags = [f"--workers={2 * self.workers // processes}"]
        flags += [f"--peers={','.join(free_addresses())}"] if processes == 2 else []
        lines: list[Line] = [["run", script, "--format=csv", f"--epoch-rows={workload.epoch_rows}"]]
        lines += [["worker", "--index=1"]] if processes == 2 else []
        with ExitStack() as stack:
            started = [
                stack.enter_context(
                    launched(pinned([self.program, *line, *flags], 2 * self.workers), self.folder / str(index))
                )
                for index, line in enumerate(lines)
            ]
            # A process would wait for ever for one that failed to start.
            while None in (statuses := [process.poll() for process in started]) and not any(statuses):
                with suppress(subprocess.TimeoutExpired):
                    started[statuses.index(None)].wait(0.2)
        said = "".join((self.folder / f"{index}.err").read_text() for index in range(processes))
        check(not any(statuses), f"Viewmill said: {said}")
        return [Sample(**json.loads((self.folder / f"{index}.json").read_text())) for index in range(processes)]

    def rows(self, processes: int, workload: Workload) -> list[bytes]:
        self.run(processes, workload, view(workload.query()) + "SELECT * FROM result")
        return sorted((self.folder / "0.out").read_bytes().splitlines()[1:])

    def speed(self, title: str, workload: Workload) -> None:
        """With a null sink, so the view's changes also travel back to the first process."""
        expected = self.rows(1, workload)
        check(bool(expected) and self.rows(2, workload) == expected, f"{title}: the cluster's view differs")
        result, count = sql("result", query=workload.query()), workload.changes.count
        times = [[self.run(processes, workload, result)[0].wall for processes in (1, 2)] for _ in range(self.rounds)]
        one, two = map(median, zip(*times))
        rates = f"{count / two / MILLION:.2f} M/s", f"{count / one / MILLION:.2f} M/s"
        print_row(title, *rates, f"{one / two:.0%}", "At least 70%", "Yes" if one / two >= 0.7 else "No")

    def above_empty(self, processes: int, workload: Workload, query: str, rounds: int = 1) -> list[Sample]:
        """What each process used for a view with no sink, beyond what it uses when there are no changes.

        Costs are differences of these, which noise would swamp, so each is from the least disturbed run.
        """
        empty, loaded = (
            min((self.run(processes, each, view(query)) for _ in range(rounds)), key=total_cpu)
            for each in (workload.but(count=0, groups=1), workload)
        )
        return [
            Sample(full.wall - idle.wall, full.cpu - idle.cpu, (full.peak_bytes or 0) - (idle.peak_bytes or 0))
            for full, idle in zip(loaded, empty)
        ]

    def share(self, title: str, workload: Workload) -> None:
        first, second = (sample.peak_bytes or 0 for sample in self.above_empty(2, workload, workload.query()))
        buffers = [mib(sample.peak_bytes or 0) for sample in self.above_empty(2, workload, NO_ROWS)]
        share = second / max(first + second, 1)
        print_row(
            title,
            f"{mib(second)}, to the first's {mib(first)}",
            f"{buffers[1]} and {buffers[0]} for a view that keeps nothing",
            f"{share:.0%}",
            "40% to 60%",
            "Yes" if 0.4 <= share <= 0.6 else "No",
        )

    def costs(self, title: str, workload: Workload) -> None:
        """More machines share only what the two processes share, so the first's excess caps a cluster."""
        [one], [first, second] = (self.above_empty(n, workload, workload.query(), self.rounds) for n in (1, 2))
        times = (f"{sample.cpu / workload.changes.count * 1e9:,.0f} ns" for sample in (one, first, second))
        excess = first.cpu - second.cpu
        print_row(title, *times, f"{one.cpu / excess:.1f}x" if excess > 0 else "Too few changes")


def total_cpu(processes: list[Sample]) -> float:
    return sum(sample.cpu for sample in processes)


def view(query: str) -> str:
    return f"CREATE MATERIALIZED VIEW result AS {query};"


def mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    arguments = begin(__doc__, "dataflow threads, of which each of two processes has half")
    workers = max((arguments.workers or len(os.sched_getaffinity(0))) // 2, 1)
    scale = QUICK_SCALE if arguments.quick else 1
    workloads = {title: full.scaled(scale) for title, full in WORKLOADS.items()}
    with tempfile.TemporaryDirectory(prefix="viewmill-bench-") as folder:
        bench = Bench(arguments.binary.resolve(), Path(folder), workers, 1 if arguments.quick else 5)
        sides = f"Two processes, `--workers {workers}`", f"One process, `--workers {2 * workers}`"
        print_header("Measure", *sides, "Ratio", "Target", "Met")
        for title, workload in workloads.items():
            bench.speed(title, workload)
        print()
        print_header("Peak memory above an empty run's", "The second process", "Beside", "Share", "Target", "Met")
        for title, full in SHARED.items():
            bench.share(title, full.scaled(scale))
        print()
        print_header("Processor time for a change", "One process", "The first of two", "The second", "Estimated cap")
        for title, workload in workloads.items():
            bench.costs(title, workload)
    print("the views on two processes and on one are equal", file=sys.stderr)


if __name__ == "__main__":
    main()
