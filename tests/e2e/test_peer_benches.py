"""Benchmarks on tiny inputs: Viewmill's side of benches/peers, checked against DuckDB, and benches/postgres.py."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pytest

from product import binary, environment

BENCHES = Path(__file__).parents[2] / "benches"


@pytest.fixture(scope="module")
def target(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("target")
    built = BENCHES.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "nexmark-events"
    (folder / "nexmark-events").symlink_to(built)
    return folder


def harness(target: Path, *words: str | Path, program: Path | None = None) -> subprocess.CompletedProcess[str]:
    line = [sys.executable, "-m", "peers", program or binary(), "--target", target, "--scale", "0.0005", *words]
    return subprocess.run(line, cwd=BENCHES, env=environment(), capture_output=True, text=True, check=False)


def succeed(target: Path, *words: str | Path) -> str:
    done = harness(target, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("family", "cases"),
    [
        ("real", 10),
        ("base", 10),
        ("vary", 18),
        ("workers", 11),
        ("once", 4),
        ("growth", 4),
        ("nexmark", 22),
        ("tpch", 22),
    ],
)
def test_every_case_equals_duckdb(target: Path, family: str, cases: int) -> None:
    done = harness(target, family, "--only", "viewmill", "--runs", "0")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("has DuckDB's result") == cases


def test_a_wrong_result_fails_its_case(target: Path, tmp_path: Path) -> None:
    wrong = tmp_path / "wrong"
    wrong.write_text(f"#!/bin/sh\n{shlex.quote(binary())} \"$@\" | sed '2s/$/1/'\n")
    wrong.chmod(0o755)
    done = harness(target, "base-sum-1k", "--only", "viewmill", "--runs", "0", program=wrong)
    assert done.returncode == 1
    assert "base-sum-1k: Viewmill has {" in done.stderr


def test_a_fifth_of_the_changes_retract_a_live_row(target: Path) -> None:
    script = Path(shlex.split(succeed(target, "--script", "base-sum-1k"))[5])
    name = script.read_text().split("path = '")[1].split("'")[0]
    changes = duckdb.execute("SELECT k, v, _diff FROM read_parquet(?)", [str(script.with_name(name))]).fetchall()
    live = {}
    for key, value, diff in changes:
        if diff == 1:
            assert value not in live
            live[value] = key
        else:
            assert (diff, live.pop(value)) == (-1, key)
    assert len(live) / len(changes) == pytest.approx(0.8 - 0.2, abs=0.03)


def test_keyed_changes_insert_update_and_delete_live_rows(target: Path) -> None:
    script = Path(shlex.split(succeed(target, "--script", "real-keyed-uuid"))[5])
    assert "retain" not in script.read_text()
    name = script.read_text().split("path = '")[1].split("'")[0]
    changes = duckdb.execute("SELECT id, _op FROM read_parquet(?)", [str(script.with_name(name))]).fetchall()
    live, counts = set(), {"inserts": 0, "updates": 0, "deletes": 0}
    for key, op in changes:
        if op == "d":
            live.remove(key)
            counts["deletes"] += 1
        else:
            counts["updates" if key in live else "inserts"] += 1
            live.add(key)
    shares = {kind: count / len(changes) for kind, count in counts.items()}
    assert shares == pytest.approx({"inserts": 0.5, "updates": 0.4, "deletes": 0.1}, abs=0.04)


def test_timed_runs_are_merged_into_one_report(tmp_path: Path) -> None:
    succeed(tmp_path, "once-sum-1m", "--runs", "2")
    succeed(tmp_path, "base-top10-1k", "--only", "viewmill", "--runs", "1")
    stored = json.loads((tmp_path / "peers/results.json").read_text())["cases"]
    runs = {(case, side): len(timing["samples"]) for case, sides in stored.items() for side, timing in sides.items()}
    assert runs == {("once-sum-1m", "viewmill"): 2, ("once-sum-1m", "duckdb"): 2, ("base-top10-1k", "viewmill"): 1}
    report = succeed(tmp_path, "--report", "--chart", tmp_path / "chart.svg")
    for part in "| Sum, a million groups |", "| Top 10, 1,000 groups |", f"DuckDB {duckdb.__version__}":
        assert part in report


def test_the_report_marks_what_is_missed(tmp_path: Path) -> None:
    def side(seconds: list[float], mebibytes: int = 10, changes: int = 10_000_000, run: str = "first") -> object:
        rest = {"peak_bytes": mebibytes << 20, "p50_ms": 1.5, "p99_ms": 20}
        return {"changes": changes, "run": run, "samples": [{"wall": s, "cpu": s / 2, **rest} for s in seconds]}

    cases = {
        "real-sum-1k": {"viewmill": side([1]), "dbsp": side([7])},
        "real-ties-1k": {"viewmill": side([1]), "dbsp": side([5.5])},
        "real-retained-1k": {"viewmill": side([1]), "dbsp": side([3])},
        "real-keyed-uuid": {"viewmill": side([1]), "dbsp": side([3.5])},
        "real-memory": {"viewmill": side([1], 1200), "dbsp": side([9], 2000)},
        "base-sum-1k": {"viewmill": side([0.9, 1, 1.1]), "dbsp": side([6], 30)},
        "base-sum-1m": {"viewmill": side([2]), "dbsp": side([8], 15, run="second")},
        "growth-sum-1k": {"viewmill": side([21]), "a tenth": side([2], changes=1_000_000), "no changes": side([1])},
        "nexmark-q0": {"viewmill": side([1]), "flink": side([0.5])},
        "nexmark-q17": {"viewmill": side([1]), "flink": side([32])},
        "tpch-q1": {"viewmill": side([7]), "duckdb": side([1])},
        "tpch-q2": {"viewmill": side([2]), "duckdb": side([1])},
        "debezium-kafka": {"viewmill": side([1]), "flink": side([4.5])},
    }
    (tmp_path / "peers").mkdir()
    (tmp_path / "peers/results.json").write_text(json.dumps({"versions": {}, "cases": cases}))
    report = succeed(tmp_path, "--report", "--chart", tmp_path / "chart.svg")
    for row in [
        "| 7.00 | 8: **missed** |",
        "| 5.50 | 5 |",
        "| 3.00 | 2.5 |",
        "| Keyed updates, UUID keys | 10 M | 10.0 (20.0) | 2.86 (5.71) | 3.50 | 4: **missed** |",
        "| A large keyed table | 10 M | 1,200 | 2,000 | 0.600 | 0.5: **missed** |",
        "| Sum, 1,000 groups | 10 M | 10.0 ±10% (20.0) | 1.67 (3.33) | 6.00 | 5 | 1.5 / 20 | 1.5 / 20 | 10, 30 |",
        "| 4.00† | 5: **missed** | 1.5 / 20 | 1.5 / 20 | 10, 15: **missed** |",
        "| 2,000 ns | 1,000 ns | 2.00 | 1.5: **missed** |",
        "| 32.0 | |",
        "| Geometric mean of 2 | | | 4.00 | 6: **missed** |",
        "| The worst, q1 | | | | | | 7.00 | 6: **missed** |",
        "| 4.50 | 5: **missed** |",
    ]:
        assert row in report
    labels = list(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"3.50", "0.600", "6.00", "0.500", "32.0", "Geometric mean"} <= set(labels)


@pytest.mark.parametrize(
    ("words", "measures"), [([], ["Snapshot", "Backlog", "Commit"]), (["snapshot"], ["Snapshot"])], ids=["all", "one"]
)
def test_the_postgres_measures_equal_postgresql(words: list[str], measures: list[str]) -> None:
    line = [sys.executable, str(BENCHES / "postgres.py"), binary(), *words, "--quick"]
    env = environment({"PYTHONPATH": str(Path(__file__).parent)})
    done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [row.split()[1] for row in done.stdout.splitlines() if row.startswith("| ")] == ["Measure", *measures]


def test_the_event_time_measures_equal_their_peers() -> None:
    line = [sys.executable, str(BENCHES / "event_time.py"), binary(), "--quick"]
    env = environment({"PYTHONPATH": str(Path(__file__).parent)})
    done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for measure in "Clickstream", "One row", "As-of join", "One edge":
        assert f"| {measure} " in done.stdout


def test_reflection_equals_postgresql() -> None:
    line = [sys.executable, str(BENCHES / "reflection.py"), binary(), "--quick"]
    env = environment({"PYTHONPATH": str(Path(__file__).parent)})
    done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "| Reflecting 20 tables " in done.stdout
