"""The cases of the shapes that users bring, beside dbsp: sparse keys, ties, retained rows and keyed updates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from peers import oracle, sides
from peers.case import Case, Setting, Side, quoted, sql
from peers.changes import Changes
from peers.flights import KEY_TYPES, Flights, parquet, records
from peers.workloads import GROUPS, MILLION, Workload, beside_dbsp, scaled

SUM_CHANGES = {"1k": 40 * MILLION, "1m": 6 * MILLION}
TIES_CHANGES = {"1k": 15 * MILLION, "1m": 3 * MILLION}
# With half as many possible keys as changes, 50% are inserts, 40% updates and 10% deletes.
KEYED_CHANGES = 3 * MILLION
# Over 10 million rows stay, and dbsp holds at least 120 bytes for each, in its table and its ranking.
LARGE_TABLE = Flights(11 * MILLION, 100 * MILLION, "text")


def keyed(name: str, full_size: Flights, setting: Setting) -> dict[str, Side]:
    """The README's view over a table with a primary key, which both sides keep."""
    count = round(full_size.count * setting.scale)
    flights = replace(full_size, count=count, possible_keys=round(full_size.possible_keys * setting.scale))
    epoch_rows = min(sides.EPOCH_ROWS, max(count // 4, 1))
    changes = parquet(setting.cache, flights)
    table = sql("flights/table.duckdb", changes=quoted(changes))

    def judge_viewmill(who: str, result: Path) -> None:
        oracle.compare(who, result, table, sql("flights/carriers.duckdb"))

    def judge_dbsp(who: str, result: Path) -> None:
        oracle.compare(who, result, table, sql("flights/carriers.dbsp"), has_header=False)

    view = sql("result", query=sql("flights/carriers"))
    script = sql("flights/table", key_type=KEY_TYPES[flights.keys], changes=changes.name, result=view)
    both = {"viewmill": sides.viewmill(setting, name, script, count, judge_viewmill, epoch_rows=epoch_rows)}
    if setting.has_peers:
        words = ["flights", str(records(setting.cache, flights)), "--keys", flights.keys]
        both["dbsp"] = sides.dbsp(setting, name, words, count, judge_dbsp, epoch_rows)
    return both


def cases() -> Iterator[Case]:
    sums = {size: Workload("sum", Changes(SUM_CHANGES[size], groups), "sparse") for size, groups in GROUPS.items()}
    ties = {size: Workload("ties", Changes(TIES_CHANGES[size], groups), "sparse") for size, groups in GROUPS.items()}
    retained = {size: replace(workload, retains_rows=True) for size, workload in ties.items()}
    for shape, workloads in ("sum", sums), ("ties", ties), ("retained", retained):
        for size, workload in workloads.items():
            name = f"real-{shape}-{size}"
            yield Case(name, partial(scaled, beside_dbsp, name, workload))
    for keys in KEY_TYPES:
        name = f"real-keyed-{keys}"
        yield Case(name, partial(keyed, name, Flights(KEYED_CHANGES, KEYED_CHANGES // 2, keys)))
    yield Case("real-memory", partial(keyed, "real-memory", LARGE_TABLE))
