"""Flink's side: jobs for one JVM, which stays warm from case to case, on one core."""

import csv
import json
import os
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from command import check
from peers.case import Setting
from peers.process import Sample, pinned

# A fixed heap with room to spare, so that it neither grows nor is often collected. The compiler threads must
# all exist at the start, when they are moved to other cores.
JVM_ARGS = "-Xms4g -Xmx4g -XX:+AlwaysPreTouch -XX:-UseDynamicNumberOfCompilerThreads"
MIN_SECONDS = 0.001


@dataclass(frozen=True)
class Job:
    tables: list[str]
    query: str
    # One of the tables, which takes the query's changes.
    sink: str | None = None


@cache
def peer(setting: Setting) -> subprocess.Popen[str]:
    """It ends with its input, and takes the JVM with it."""
    python = setting.target / "flink/bin/python"
    check(python.exists(), f"{python} is missing; `benches/run peers` installs Flink")
    line = pinned([python, "-I", Path(__file__).with_name("flink_peer.py")], 1)
    variables = os.environ | {"JVM_ARGS": JVM_ARGS}
    started = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, text=True)
    return setting.stack.enter_context(started)


def run(setting: Setting, job: Job, result: Path | None = None) -> Sample:
    process = peer(setting)
    assert process.stdin and process.stdout
    request = {"tables": job.tables, "query": job.query, "sink": job.sink, "result": result and str(result)}
    print(json.dumps(request), file=process.stdin, flush=True)
    # The JVM may print there too.
    answer = next((line for line in process.stdout if line.startswith('{"wall"')), "")
    if not answer:
        # The next case starts another.
        peer.cache_clear()
    check(bool(answer), f"Flink failed on:\n{job.query}")
    return Sample(**json.loads(answer))


def time(setting: Setting, job: Job, empty: Job) -> Sample:
    """What `job` takes beyond the same job on no rows. Peak memory is unknown, since all jobs share the heap."""
    idle, full = run(setting, empty), run(setting, job)
    return Sample(max(full.wall - idle.wall, MIN_SECONDS), max(full.cpu - idle.cpu, MIN_SECONDS))


def result(setting: Setting, job: Job, folder: Path) -> Path:
    """Adds up the job's changes, into a CSV file with no header."""
    run(setting, job, folder / "changes")
    rows: Counter[tuple[object, ...]] = Counter()
    for path in folder.glob("changes/part-*"):
        for line in path.read_text().splitlines():
            event = json.loads(line, parse_float=str)
            for field, diff in ("before", -1), ("after", 1):
                if event[field]:
                    rows[tuple(event[field].values())] += diff
    check(min(rows.values(), default=0) >= 0, f"Flink retracted a row that it had not given, on:\n{job.query}")
    with open(folder / "result.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows.elements())
    return folder / "result.csv"
