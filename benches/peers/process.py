"""Runs a program on a given number of cores, and measures it.

Every engine here has threads beside its workers, for reading, merging or collecting garbage. Only pinning makes
their threads equal.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from command import check

Line = Sequence[str | Path]


@dataclass(frozen=True)
class Sample:
    """One timed run. Times are in seconds."""

    wall: float
    cpu: float
    peak_bytes: int | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None


def pinned(line: Line, cores: int) -> list[str]:
    taskset = shutil.which("taskset")
    check(taskset is not None, "taskset, of util-linux, is not on PATH")
    allowed = sorted(os.sched_getaffinity(0))
    return [str(taskset), "--cpu-list", ",".join(map(str, allowed[-cores:])), *map(str, line)]


def measure(line: Line, output: Path | None = None) -> tuple[Sample, str]:
    """What the whole process used, and its standard error. Its standard output goes to `output`, or nowhere."""
    with tempfile.NamedTemporaryFile() as report, open(output or os.devnull, "wb") as stdout:
        launcher: Line = [sys.executable, "-I", "-S", Path(__file__).with_name("launcher.py"), report.name]
        done = subprocess.run(
            [*launcher, *line], stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False
        )
        check(done.returncode == 0, f"{shlex.join(map(str, line))} failed:\n{done.stderr}")
        return Sample(**json.load(report)), done.stderr


def measure_peer(line: Line) -> Sample:
    """For a program that leaves out its own start-up, and prints `wall`, `cpu` and perhaps `epochs_ms` as JSON."""
    with tempfile.NamedTemporaryFile() as output:
        whole, _ = measure(line, Path(output.name))
        printed = json.load(output)
    sample = Sample(printed["wall"], printed["cpu"], whole.peak_bytes)
    if epochs := sorted(printed.get("epochs_ms", [])):
        return replace(sample, p50_ms=epochs[(len(epochs) - 1) // 2], p99_ms=epochs[(len(epochs) * 99 - 1) // 100])
    return sample
