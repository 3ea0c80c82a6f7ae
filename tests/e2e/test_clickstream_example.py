"""examples/clickstream, beside a model that keeps every click."""

import csv
import json
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pytest

from product import Server, binary, environment, eventually

EXAMPLE = Path(__file__).parents[2] / "examples/clickstream"
DELAY, GAP, MINUTE, RETAINED = (timedelta(seconds=seconds) for seconds in (10, 30, 60, 300))
STEPS = ["product", "cart", "checkout"]
VIEWS = ["minutes", "sessions", "funnel"]
TIMES = {"minute", "started", "ended"}

Row = tuple[Any, ...]


def steps_taken(pages: list[str]) -> int:
    taken = 0
    for page in pages:
        taken += STEPS[taken : taken + 1] == [page]
    return taken


class Model:
    """`views` has each view's rows, with the ends of their windows."""

    def __init__(self, lines: list[str]) -> None:
        self.watermark, self.late = None, 0
        by_minute, by_visitor = defaultdict(list), defaultdict(list)
        for who, page, text in csv.reader(lines):
            ts = datetime.fromisoformat(text)
            if self.watermark and ts < self.watermark:
                self.late += 1
                continue
            self.watermark = max(self.watermark or ts - DELAY, ts - DELAY)
            by_minute[ts.replace(second=0), page].append(who)
            by_visitor[who].append((ts, page))

        self.views: dict[str, dict[Row, datetime]] = {name: {} for name in VIEWS}
        for (minute, page), visitors in by_minute.items():
            self.views["minutes"][minute, page, len(visitors), len(set(visitors))] = minute + MINUTE
        progress = defaultdict(list)
        for who, clicks in by_visitor.items():
            sessions = []
            for ts, page in sorted(clicks):
                if not sessions or ts - sessions[-1][-1][0] >= GAP:
                    sessions.append([])
                sessions[-1].append((ts, page))
            for session in sessions:
                started, ended, pages = session[0][0], session[-1][0] + GAP, [page for _, page in session]
                self.views["sessions"][who, started, ended, len(pages), " ".join(pages)] = ended
                progress[ended.replace(second=0)].append(steps_taken(pages))
        for minute, taken in progress.items():
            reached = (sum(steps >= least for steps in taken) for least in range(len(STEPS) + 1))
            self.views["funnel"][minute, *reached] = minute + MINUTE

    def closed(self, view: str, since: timedelta = timedelta.max) -> Counter[Row]:
        """The rows whose windows closed at most `since` ago."""
        return Counter(row for row, end in self.views[view].items() if timedelta() <= self.watermark - end <= since)


def history(folder: Path, view: str) -> Counter[Row]:
    rows = [json.loads(line) for path in folder.glob(f"out/{view}/[0-9]*") for line in path.read_text().splitlines()]
    return Counter(tuple(datetime.fromisoformat(v) if k in TIMES else v for k, v in row.items()) for row in rows)


@pytest.mark.parametrize("flags", [[], ["--late", "0.02", "--seed", "2"]], ids=["on time", "some late"])
def test_a_run_leaves_every_window_in_the_sinks(tmp_path: Path, flags: list[str]) -> None:
    variables = environment({"VIEWMILL_BIN": binary(), "CARGO_TARGET_DIR": str(tmp_path), "VIEWMILL_FORMAT": "json"})
    done = subprocess.run([EXAMPLE / "run", *flags], env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "clickstream"
    model = Model((folder / "clicks.csv").read_text().splitlines()[1:])
    assert bool(model.late) == bool(flags)
    for view in VIEWS:
        assert history(folder, view) == Counter(model.views[view].keys()), view
    latest = json.loads(done.stdout.splitlines()[-2])
    assert (datetime.fromisoformat(latest.pop("minute")), *latest.values()) == max(model.closed("funnel"))
    assert latest["sessions"] > latest["viewed"] > latest["carted"] > latest["bought"] > 0


def test_a_server_keeps_five_minutes_and_its_sinks_get_the_rest_through_a_crash(serve, tmp_path: Path) -> None:
    line = [sys.executable, str(EXAMPLE / "clicks.py"), "--minutes", "40", "--visitors", "60", "--late", "0.01"]
    header, *lines = subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines(keepends=True)
    (tmp_path / "clicks.csv").write_text(header)

    def start() -> Server:
        return serve((EXAMPLE / "clickstream.sql").read_text(), "--data-dir", "data", "--workers", "2")

    server, step = start(), len(lines) // 8
    for turn in range(8):
        with (tmp_path / "clicks.csv").open("a") as file:
            file.writelines(lines[turn * step : (turn + 1) * step])
        model = Model(lines[: (turn + 1) * step])
        for view in VIEWS:
            rows = Counter(server.sql(f"SET freshness = 'source'; SELECT * FROM {view}"))
            # A row's age may count from any time within its window.
            assert model.closed(view, RETAINED - MINUTE) <= rows <= model.closed(view, RETAINED), (turn, view)
        if turn == 2:
            server.sql("CHECKPOINT")
        if turn == 4:
            server.kill()
            server = start()

    assert server.sql("SELECT late_records FROM information_schema.sources") == [(model.late,)]
    for view in VIEWS:
        eventually(lambda view=view: history(tmp_path, view).total() >= model.closed(view).total())
        assert history(tmp_path, view) == model.closed(view), view
        plan = "\n".join(text for (text,) in server.sql(f"EXPLAIN MATERIALIZED VIEW {view}"))
        assert "bounded" in plan and "unbounded" not in plan, plan
