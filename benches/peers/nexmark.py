"""Nexmark's queries as views, beside Flink. Both read the same CSV files, and only those that a query needs."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from peers import flink, oracle, sides
from peers.case import Case, Setting, Side, quoted, sql, tables_in
from peers.events import COLUMNS, STREAMS, count_rows, csv

EVENTS, MIN_EVENTS = 1_000_000, 5_000
# Bids are 92% of the events, so a query that reads none gets more.
EVENTS_WITHOUT_BIDS = 5 * EVENTS
# Flink's result has to pass through JSON, so it is checked on an input this many times smaller.
# That is still 25 seconds of events, in which windows close.
CHECK_DIVISOR = 4

NOT_IN_VIEWMILL = {12: "its windows are of the time at which a bid is processed, which a view cannot read"}
NOT_IN_FLINK = {6: "Flink refuses a window of ten rows in the order of a time that has passed through a ranking"}
WATERMARK = ", WATERMARK FOR ts AS ts - INTERVAL '4' SECOND"
# These rankings may take any of the bids that tie. A further sort key would cost Flink its deduplication in q18.
TIES = {
    9: oracle.Ties(
        ("bidder", "bid_extra"), "SELECT auction AS id, bidder, price, ts AS bid_ts, extra AS bid_extra FROM bid"
    ),
    18: oracle.Ties(("price", "channel", "url", "extra"), "FROM bid"),
    19: oracle.Ties(("bidder", "channel", "url", "ts", "extra"), "FROM bid"),
}


def declare_table(setting: Setting, dialect: str, table: str, events: int) -> str:
    columns = COLUMNS[table].replace("TIMESTAMP", "TIMESTAMP(3)") if dialect == "flink" else COLUMNS[table]
    path, watermark = quoted(csv(setting, table, events)), WATERMARK if table in STREAMS else ""
    return sql("nexmark/table", dialect, name=table, columns=columns, watermark=watermark, path=path)


def beside_flink(number: int, setting: Setting) -> dict[str, Side]:
    name, query = f"nexmark-q{number}", partial(sql, f"nexmark/q{number}")
    tables = tables_in(query(), COLUMNS)
    timed = max(round((EVENTS if "bid" in tables else EVENTS_WITHOUT_BIDS) * setting.scale), MIN_EVENTS)
    changes = sum(count_rows(table, timed) for table in tables)

    def declare(dialect: str, events: int) -> list[str]:
        return [declare_table(setting, dialect, table, events) for table in tables]

    def judge(events: int, who: str, result: Path, has_header: bool = True) -> None:
        oracle.compare(who, result, "".join(declare("duckdb", events)), query("duckdb"), has_header, TIES.get(number))

    def job(events: int) -> flink.Job:
        return flink.Job(declare("flink", events), query("flink"))

    def verify_flink() -> None:
        events = max(timed // CHECK_DIVISOR, MIN_EVENTS)
        with tempfile.TemporaryDirectory(dir=setting.cache) as folder:
            judge(events, f"{name}: Flink", flink.result(setting, job(events), Path(folder)), has_header=False)

    script = "\n\n".join([*declare("viewmill", timed), sql("result", query=query())])
    ours = {"viewmill": sides.viewmill(setting, name, script, changes, partial(judge, timed))}
    if not setting.has_peers or number in NOT_IN_FLINK:
        return ours
    return ours | {"flink": Side(changes, partial(flink.time, setting, job(timed), job(0)), verify_flink)}


def cases() -> Iterator[Case]:
    numbers = (number for number in range(23) if number not in NOT_IN_VIEWMILL)
    return (Case(f"nexmark-q{number}", partial(beside_flink, number)) for number in numbers)
