"""Times Viewmill beside dbsp, Flink and DuckDB, checks that the results are equal, and keeps the samples as JSON."""

import argparse
import os
import shlex
import subprocess
import tomllib
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import median

from command import check
from peers import chart, debezium, nexmark, real, tables, tpch, workloads
from peers.case import Case, Setting, note
from peers.process import Sample
from peers.results import Results, Timing

HERE = Path(__file__).parent
# The case that starts a broker is last, so that no other runs beside it.
CASES = [*real.cases(), *workloads.cases(), *nexmark.cases(), *tpch.cases(), *debezium.cases()]
# Under this, the start of Viewmill's process is more than a few hundredths of a run.
SHORT_SECONDS = 0.5


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run peers", description=__doc__)
    add = parser.add_argument
    add("binary", type=Path, help="the viewmill binary, built with --release; benches/run gives it")
    add("words", nargs="*", help="each selects the cases that have all its parts, as base-top10 or q17 does")
    add("--runs", type=int, default=3, help="timed runs of each side; 0 only checks the results (default: 3)")
    add("--only", choices=["viewmill"], help="skip the peers; results are still checked against DuckDB")
    add("--scale", type=float, default=1, help="multiplies the size of every input")
    add("--target", type=Path, default=os.environ.get("CARGO_TARGET_DIR", HERE.parent.parent / "target"))
    add("--cache", type=Path, help="the folder for generated inputs (default: TARGET/peers/cache)")
    add("--list", action="store_true", help="print the names of the cases, and run nothing")
    add("--script", metavar="CASE", help="make a case's input, and print the command line of Viewmill's side")
    add(
        "--report",
        action="store_true",
        help="run nothing, but print the tables and draw the chart, as a whole run does",
    )
    add("--chart", type=Path, default=HERE.parent.parent / "docs/peers.svg", help="(default: docs/peers.svg)")
    arguments = parser.parse_intermixed_args()
    if arguments.runs < 0 or arguments.scale <= 0:
        parser.error("--runs must be 0 or more, and --scale above 0")
    check(os.access(arguments.binary, os.X_OK), f"{arguments.binary} is not a program")
    return arguments


def select(cases: list[Case], words: list[str]) -> list[Case]:
    def selects(word: str, case: Case) -> bool:
        return set(word.split("-")) <= set(case.name.split("-"))

    for word in words:
        check(any(selects(word, case) for case in cases), f"{word} selects no case; --list names them")
    return [case for case in cases if not words or any(selects(word, case) for word in words)]


def version_of(side: str, setting: Setting) -> str | None:
    match side:
        case "viewmill":
            return subprocess.check_output([setting.viewmill, "--version"], text=True).split()[-1]
        case "duckdb":
            return version("duckdb")
        case "flink":
            return (HERE / "flink-requirements.txt").read_text().strip().partition("==")[2]
        case "dbsp":
            packages = tomllib.loads((HERE / "dbsp/Cargo.lock").read_text())["package"]
            return next(str(package["version"]) for package in packages if package["name"] == "dbsp")
    return None


def summary(timing: Timing) -> str:
    walls = [sample.wall for sample in timing.samples]
    wall, cpu = median(walls), median(sample.cpu for sample in timing.samples)
    text = (
        f"{wall:7.3f} s ({min(walls):.3f} to {max(walls):.3f}), CPU {cpu:.3f} s, {timing.changes / wall / 1e6:.2f} M/s"
    )
    if peaks := [sample.peak_bytes for sample in timing.samples if sample.peak_bytes]:
        text += f", {median(peaks) / 2**20:,.0f} MiB"
    return text


def run(case: Case, setting: Setting, runs: int, began: str) -> dict[str, Timing]:
    sides = case.sides(setting)
    # This also brings the input into the page cache.
    for side in sides.values():
        side.verify()
    if not runs:
        note(f"{case.name:22} has DuckDB's result")
        return {}
    samples: dict[str, list[Sample]] = {name: [] for name in sides}
    for _ in range(runs):
        for name, side in sides.items():
            samples[name].append(side.time())
    timings = {name: Timing(side.changes, samples[name], began) for name, side in sides.items()}
    for name, timing in timings.items():
        is_short = name == "viewmill" and median(sample.wall for sample in timing.samples) < SHORT_SECONDS
        note(f"{case.name:22} {name:10} {summary(timing)}{'; a short run' if is_short else ''}")
    return timings


def run_all(cases: list[Case], setting: Setting, runs: int, stored: Path) -> list[str]:
    """Returns the cases that failed. They lose their earlier samples, and the others go on."""
    began, failed = datetime.now(UTC).isoformat(), []
    with setting.stack:
        for case in cases:
            try:
                timings = run(case, setting, runs, began)
            except SystemExit as fault:
                note(str(fault))
                failed.append(case.name)
                timings = {}
            results = Results.read(stored)
            if case.name in failed:
                results.cases.pop(case.name, None)
            elif timings:
                results.cases.setdefault(case.name, {}).update(timings)
            results.versions |= {side: found for side in timings if (found := version_of(side, setting))}
            results.write(stored)
    return failed


def report(stored: Results, picture: Path) -> None:
    results = Results(
        stored.versions, {case.name: stored.cases[case.name] for case in CASES if case.name in stored.cases}
    )
    check(bool(results.cases), "there are no results yet: run some cases first")
    print(tables.markdown(results))
    picture.write_text(chart.svg(results))


def main() -> None:
    arguments = parse()
    for name in [name for name in os.environ if name.startswith("VIEWMILL_")]:
        del os.environ[name]
    cases = select(CASES, [arguments.script] if arguments.script else arguments.words)
    if arguments.list:
        print(*(case.name for case in cases), sep="\n")
        return

    target = arguments.target.resolve()
    cache, stored = (arguments.cache or target / "peers/cache").resolve(), target / "peers/results.json"
    for folder in cache, stored.parent:
        folder.mkdir(parents=True, exist_ok=True)
    has_peers = not (arguments.only or arguments.script)
    setting = Setting(arguments.binary.resolve(), target, cache, arguments.scale, has_peers)
    if arguments.script:
        check(len(cases) == 1, f"{arguments.script} selects {len(cases)} cases; --list names them")
        line = cases[0].sides(setting)["viewmill"].line or []
        check(bool(line), f"{cases[0].name} has no command line, since its broker lasts only for a run")
        print(shlex.join(line))
        return

    failed = [] if arguments.report else run_all(cases, setting, arguments.runs, stored)
    check(not failed, f"these cases failed: {', '.join(failed)}")
    if arguments.report or (has_peers and arguments.runs and not arguments.words):
        report(Results.read(stored), arguments.chart)


if __name__ == "__main__":
    main()
