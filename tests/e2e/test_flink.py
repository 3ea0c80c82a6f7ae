"""Closed windows, sessions and joins in time equal Apache Flink's on the same events, but for what is named here."""

import json
import os
import random
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from kafka_node import QUICK_START
from product import Server, run

JARS = Path(__file__).parents[2] / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/flink/lib"
SEED = int(os.environ.get("SEED", "1"))
MILLISECOND = timedelta(milliseconds=1)
ORIGIN = datetime.fromtimestamp(0, UTC).replace(tzinfo=None)
# Times are milliseconds since 1970. This one is 2025-03-01 10:00.
START = 1_740_823_200_000
DELAY = 5000
# The seeded times are multiples of this, so many fall on a window's edge, on the watermark, or a gap apart.
STEP = 500
END_OF_INPUT = 2**63 - 1
HEADER = "id,who,url,amount,ts\n"

Rows = Counter[tuple[Any, ...]]


class Event(NamedTuple):
    id: int
    who: str
    url: str
    amount: int
    ts: int


def seeded(seed: int, count: int, pace: int) -> list[Event]:
    """In the order of their arrival, with some behind the watermark. No visitor has two at one time."""
    draw, clock, events = random.Random(seed), START, {}
    while len(events) < count:
        # A long silence leaves windows empty, and then closes several at once.
        clock += 150_000 if draw.random() < 0.002 else STEP * draw.randrange(pace)
        lag = draw.randrange(80_000 // STEP) if draw.random() < 0.03 else draw.randrange(DELAY // STEP + 3)
        who, url, ts = f"u{int(draw.triangular(0, 12, 0))}", f"/{draw.choice('aabbcde')}", clock - STEP * lag
        events.setdefault((who, ts), Event(len(events), who, url, draw.randrange(20), ts))
    return list(events.values())


def visits(*times: int) -> list[Event]:
    """One visitor's, at these offsets from START. Their amounts fall."""
    return [Event(at, "u", "/", 9 - at, START + ts) for at, ts in enumerate(times)]


TABLES = {
    "clicks": seeded(SEED, 3000, 3),
    "orders": seeded(SEED + 1_000_000, 1000, 7),
    "a_gap_apart": visits(0, 10_000),
    "behind": visits(30_000, 1000),
    "almost_closed": visits(0, 59_999 + DELAY),
    "tied": visits(0, 0),
}

TOTALS = "COUNT(*) AS n, SUM(amount) AS total, MIN(amount) AS low, MAX(ts) AS latest"
WINDOW = "window_start, window_end"
MINUTE = "TUMBLE(clicks, ts, INTERVAL '1' MINUTE)"
SLIDING = "HOP(clicks, ts, INTERVAL '20' SECOND, INTERVAL '1' MINUTE)"


def totals(windows: str, *keys: str, extra: str = "") -> str:
    grouped = ", ".join([WINDOW, *keys])
    return f"SELECT {grouped}, {TOTALS}{extra} FROM {windows} GROUP BY {grouped}"


def ranked(columns: str, rows: str, over: str, bound: str) -> str:
    numbered = f"SELECT {columns}, ROW_NUMBER() OVER (PARTITION BY {WINDOW}{over}) AS place FROM {rows}"
    return f"SELECT {columns}, place FROM ({numbered}) WHERE place {bound}"


def joined(kind: str, condition: str) -> str:
    return f"SELECT c.id, o.id AS bought FROM clicks c {kind} JOIN orders o ON c.who = o.who AND {condition}"


VISITORS = ", COUNT(DISTINCT who) AS visitors"
WINDOWS = {
    "tumble": totals(MINUTE, "url", extra=VISITORS),
    "tumble_of_7_seconds": totals("TUMBLE(clicks, ts, INTERVAL '7' SECOND)"),
    "tumble_having": totals(MINUTE, "who") + " HAVING COUNT(*) > 10",
    "hop": totals(SLIDING, "url"),
    "hop_distinct": totals(SLIDING, "url", extra=VISITORS),
    "sessions": totals("SESSION(clicks, ts, INTERVAL '10' SECOND, who)", "who"),
    "sessions_by_two_keys": totals("SESSION(clicks, ts, INTERVAL '30' SECOND, who, url)", "who", "url"),
    "sessions_with_no_key": totals("SESSION(clicks, ts, INTERVAL '2' SECOND)", extra=VISITORS),
    "top_rows": ranked(f"{WINDOW}, url, id, amount", MINUTE, ", url ORDER BY amount DESC, id", "<= 3"),
    "top_rows_of_hop": ranked(f"{WINDOW}, id, amount", SLIDING, " ORDER BY amount DESC, id", "<= 2"),
    "top_groups": ranked(f"{WINDOW}, who, n", f"({totals(MINUTE, 'who')})", " ORDER BY n DESC, who", "<= 3"),
    "first_of_each": ranked(f"{WINDOW}, who, id", MINUTE, ", who ORDER BY ts", "= 1"),
    "last_of_each": ranked(f"{WINDOW}, who, id", MINUTE, ", who ORDER BY ts DESC", "= 1"),
}
SOON_AFTER = "o.ts BETWEEN c.ts AND c.ts + INTERVAL '10' SECOND"
JOINS = {
    "inner_interval": joined("INNER", SOON_AFTER),
    "left_interval": joined("LEFT", SOON_AFTER),
    "full_interval": joined("FULL", SOON_AFTER),
    "open_interval": joined("LEFT", "o.ts > c.ts - INTERVAL '8' SECOND AND o.ts < c.ts + INTERVAL '3' SECOND"),
    "equal_windows": """
        SELECT c.id, o.id AS bought FROM TUMBLE(clicks, ts, INTERVAL '15' SECOND) c
        JOIN TUMBLE(orders, ts, INTERVAL '15' SECOND) o
        ON c.who = o.who AND c.window_start = o.window_start AND c.window_end = o.window_end""",
}
# Each has a test of how the two differ, and is given to Flink with no allowance for that.
DIFFERENCES = {
    "a_gap_apart": f"SELECT COUNT(*) FROM SESSION(a_gap_apart, ts, INTERVAL '10' SECOND, who) GROUP BY who, {WINDOW}",
    "behind": f"SELECT COUNT(*) FROM TUMBLE(behind, ts, INTERVAL '1' MINUTE) GROUP BY {WINDOW}",
    "almost_closed": f"SELECT window_start FROM TUMBLE(almost_closed, ts, INTERVAL '1' MINUTE) GROUP BY {WINDOW}",
    "tied": ranked("amount", "TUMBLE(tied, ts, INTERVAL '1' MINUTE)", ", who ORDER BY ts", "= 1"),
}
IS_LATE = "COALESCE(ts < CURRENT_WATERMARK(ts), FALSE)"


def in_flinks_syntax(query: str) -> str:
    def call(match: re.Match[str]) -> str:
        table, _, *rest = match[2].split(", ")
        keys = ", ".join(word for word in rest if not word.startswith("INTERVAL"))
        sizes = ", ".join(word for word in rest if word.startswith("INTERVAL"))
        return f"TABLE({match[1]}(TABLE {table}{keys and f' PARTITION BY ({keys})'}, DESCRIPTOR(ts), {sizes}))"

    return re.sub(r"(TUMBLE|HOP|SESSION)\(([^)]*)\)", call, query)


def by_viewmills_rules(query: str) -> str:
    """Has Flink leave out every row that is behind its watermark, and part the rows that are exactly a gap apart."""
    if "SESSION" in query:
        query = re.sub(r"INTERVAL '(\d+)'", lambda gap: f"INTERVAL '{int(gap[1]) - 1}.999'", query)
        query = query.replace("window_end", "window_end + INTERVAL '0.001' SECOND", 1)
    query = re.sub(r"\b(clicks|orders)\b", r"timely_\1", in_flinks_syntax(query))
    timely = (f"timely_{name} AS (SELECT * FROM {name} WHERE NOT {IS_LATE})" for name in ("clicks", "orders"))
    return f"WITH {', '.join(timely)} {query}"


def lines(events: Iterable[Event]) -> str:
    rows = ((*event[:-1], (ORIGIN + event.ts * MILLISECOND).isoformat()) for event in events)
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


class Flink:
    """Its answers to all the queries, from one job."""

    def __init__(self, folder: Path) -> None:
        assert JARS.is_dir(), f"{JARS} is missing: run tests/run --install, with the same CARGO_TARGET_DIR"
        queries = {name: by_viewmills_rules(query) for name, query in (WINDOWS | JOINS).items()}
        queries |= {name: in_flinks_syntax(query) for name, query in DIFFERENCES.items()}
        queries["late"] = f"SELECT id FROM clicks WHERE {IS_LATE}"
        for name, query in queries.items():
            (folder / f"{name}.sql").write_text(query)
        for name, events in TABLES.items():
            (folder / f"{name}.csv").write_text(HEADER + lines(events))
        # The job's classes must be on the class path, where a source file that Java runs is not.
        source, path = Path(__file__).with_name("FlinkQueries.java"), f"{JARS}/*:{folder}"
        flags = [*QUICK_START, "-Xmx1g", "-XX:-UsePerfData", f"-Djava.io.tmpdir={folder}"]
        for line in (
            ["javac", "-proc:none", "-cp", path, "-d", folder, source],
            ["java", *flags, "-cp", path, source.stem, folder, str(DELAY)],
        ):
            done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
        self._results = defaultdict(list)
        for name, watermark, row in map(json.loads, done.stdout.splitlines()):
            self._results[name].append((watermark, tuple(row)))
        assert self._results.keys() == queries.keys()

    def rows(self, query: str, watermark: int = END_OF_INPUT) -> Rows:
        """Those that it had given once it had reached `watermark`."""
        return Counter(row for given, row in self._results[query] if given <= watermark)


@pytest.fixture(scope="module")
def flink(tmp_path_factory: pytest.TempPathFactory) -> Flink:
    return Flink(tmp_path_factory.mktemp("flink"))


def source(folder: Path, name: str, events: Iterable[Event], options: str = "", delay: str = "'5' SECOND") -> str:
    (folder / f"{name}.csv").write_text(HEADER + lines(events))
    return f"""
        CREATE TABLE {name} (id BIGINT, who TEXT, url TEXT, amount BIGINT, ts TIMESTAMP,
                             WATERMARK FOR ts AS ts - INTERVAL {delay})
        WITH (connector = 'file', path = '{name}.csv', format = 'csv'{options});
    """


def counted(rows: Iterable[Iterable[Any]]) -> Rows:
    """Takes a client's rows or the values of JSON objects, and makes numbers of their times."""

    def plain(value: Any) -> Any:
        if isinstance(value, str) and value[0].isdigit():
            value = datetime.fromisoformat(value)
        return (value - ORIGIN) // MILLISECOND if isinstance(value, datetime) else value

    return Counter(tuple(map(plain, row)) for row in rows)


def fresh(server: Server, query: str) -> Rows:
    return counted(server.sql(f"SET freshness = 'source'; {query}"))


def sunk(folder: Path, query: str, *flags: str) -> Rows:
    """What a sink has been given by the end of a run."""
    sink = f"CREATE SINK s AS {query} EMIT ON WINDOW CLOSE WITH (connector = 'file', path = 'out', envelope = 'append')"
    tables = (source(folder, name, events, ", retain = false") for name, events in TABLES.items() if name in query)
    run("".join(tables) + sink, *flags, cwd=folder)
    written = [line for path in folder.glob("out/[0-9]*") for line in path.read_text().splitlines()]
    return counted(json.loads(line).values() for line in written)


def pieces(events: list[Event], count: int) -> list[list[Event]]:
    cuts = sorted(random.Random(SEED).sample(range(1, len(events)), count - 1))
    return [events[start:end] for start, end in zip([0, *cuts], [*cuts, len(events)], strict=True)]


def append(path: Path, events: list[Event]) -> None:
    with path.open("a") as file:
        file.write(lines(events))


def test_the_events_reach_the_edges(flink):
    late = {number for (number,) in flink.rows("late")}
    timely = [event for event in TABLES["clicks"] if event.id not in late]
    assert 50 < len(late) < len(timely) / 4
    assert sum(event.ts % 60_000 == 0 for event in timely) > 5
    assert sum(event.ts == max(other.ts for other in timely[: at + 1]) - DELAY for at, event in enumerate(timely)) > 5
    sessions = flink.rows("sessions")
    assert {(who, start) for start, _, who, *_ in sessions} & {(who, end) for _, end, who, *_ in sessions}
    assert {bought is None for _, bought in flink.rows("left_interval")} == {False, True}


@pytest.mark.parametrize("name", WINDOWS | JOINS)
def test_a_sink_gets_each_of_flinks_rows_once(flink, tmp_path, name):
    assert sunk(tmp_path, (WINDOWS | JOINS)[name], "--workers", "2", "--epoch-rows", "200") == flink.rows(name)


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_close_when_flinks_do(flink, serve, tmp_path, name):
    """A view that does not wait for them has the same rows in the end. The server is killed on the way."""
    script = f"""
        {source(tmp_path, "clicks", [])}
        CREATE MATERIALIZED VIEW closed AS {WINDOWS[name]} EMIT ON WINDOW CLOSE;
        CREATE MATERIALIZED VIEW so_far AS {WINDOWS[name]};
    """
    server, watermark = serve(script, "--data-dir", "data", "--workers", "1"), 0
    for turn, events in enumerate(pieces(TABLES["clicks"], 12)):
        append(tmp_path / "clicks.csv", events)
        watermark = max(watermark, *(event.ts - DELAY for event in events))
        assert fresh(server, "SELECT * FROM closed") == flink.rows(name, watermark), f"after piece {turn}"
        if turn == 4:
            server.sql("CHECKPOINT")
        if turn == 6:
            server.kill()
            server = serve(script, "--data-dir", "data", "--workers", "3")
    assert fresh(server, "SELECT * FROM so_far") == flink.rows(name)


def test_windows_over_windows_add_up_to_flinks(flink, serve, tmp_path):
    script = f"""
        {source(tmp_path, "clicks", TABLES["clicks"])}
        CREATE MATERIALIZED VIEW slices AS {totals("TUMBLE(clicks, ts, INTERVAL '20' SECOND)", "url")}
        EMIT ON WINDOW CLOSE;
        CREATE MATERIALIZED VIEW closed AS SELECT {WINDOW}, url, SUM(n), SUM(total), MIN(low), MAX(latest)
        FROM HOP(slices, window_start, INTERVAL '20' SECOND, INTERVAL '1' MINUTE) GROUP BY {WINDOW}, url
        EMIT ON WINDOW CLOSE;
    """
    watermark = max(event.ts for event in TABLES["clicks"]) - DELAY
    assert fresh(serve(script, "--workers", "2"), "SELECT * FROM closed") == flink.rows("hop", watermark)


@pytest.mark.parametrize("name", JOINS)
def test_a_join_in_time_has_flinks_rows(flink, serve, tmp_path, name):
    """The two sides are cut at other times, so now one is ahead and now the other."""
    tables = "".join(source(tmp_path, table, [], ", retain = false") for table in ("clicks", "orders"))
    server = serve(f"{tables} CREATE MATERIALIZED VIEW pairs AS {JOINS[name]}", "--workers", "2")
    for clicks, orders in zip(pieces(TABLES["clicks"], 12), pieces(TABLES["orders"], 12), strict=True):
        append(tmp_path / "clicks.csv", clicks)
        append(tmp_path / "orders.csv", orders)
        pairs = fresh(server, "SELECT * FROM pairs")
    assert pairs == flink.rows(name)


@pytest.mark.parametrize("delay", ["'5' SECOND", "'5000 milliseconds'"])
def test_the_late_rows_are_those_behind_flinks_watermark(flink, serve, tmp_path, delay):
    server = serve(source(tmp_path, "clicks", TABLES["clicks"], delay=delay), "--workers", "1")
    late = flink.rows("late")
    assert fresh(server, "SELECT id FROM clicks") + late == Counter((event.id,) for event in TABLES["clicks"])
    assert server.sql("SELECT late_records FROM information_schema.sources") == [(late.total(),)]
    assert server.sql("SELECT COUNT(*) FROM information_schema.rejected_records") == [(late.total(),)]


def test_only_flink_puts_rows_a_gap_apart_in_one_session(flink, tmp_path):
    assert flink.rows("a_gap_apart") == {(2,): 1}
    assert sunk(tmp_path, DIFFERENCES["a_gap_apart"]) == {(1,): 2}


def test_only_flink_takes_a_late_row_whose_window_is_open(flink, tmp_path):
    assert flink.rows("behind") == {(2,): 1}
    assert sunk(tmp_path, DIFFERENCES["behind"]) == {(1,): 1}


def test_flink_closes_a_window_a_millisecond_sooner(flink, serve, tmp_path):
    assert flink.rows("almost_closed", START + 59_999) == {(START,): 1}
    view = f"CREATE MATERIALIZED VIEW closed AS {DIFFERENCES['almost_closed']} EMIT ON WINDOW CLOSE"
    server = serve(source(tmp_path, "almost_closed", TABLES["almost_closed"]) + view, "--workers", "1")
    assert fresh(server, "SELECT * FROM closed") == {}
    append(tmp_path / "almost_closed.csv", visits(60_000 + DELAY))
    assert fresh(server, "SELECT * FROM closed") == {(START,): 1}


def test_of_tied_rows_flink_keeps_the_first_and_viewmill_the_least(flink, tmp_path):
    assert flink.rows("tied") == {(9, 1): 1}
    assert sunk(tmp_path, DIFFERENCES["tied"]) == {(8, 1): 1}
