"""The cases that keep one view through a file of changes, beside dbsp, DuckDB or Viewmill itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from peers import oracle, sides
from peers.case import Case, Setting, Side, quoted, sql
from peers.changes import Changes, Keys, dimension, parquet, triples

MILLION = 1_000_000
VIEWS = ("sum", "minmax", "top10", "distinct", "join")
GROUPS = {"1k": 1_000, "1m": MILLION}

BASE_CHANGES = 5 * MILLION
# Where Viewmill would take under half a second, and the start of its process would show.
MORE_CHANGES = {"sum-1k": 40 * MILLION}
# The variations have a million groups. These sizes keep dbsp's runs to a few seconds.
VARIED_CHANGES = {"sum": 3 * MILLION, "top10": MILLION}
CHANGES_BY_EPOCH_ROWS = {100: 100_000, 1_000: 500_000, 10_000: MILLION}
ONCE_CHANGES = {"sum-1k": 40 * MILLION, "top10-1k": 40 * MILLION}
GROWTH_CHANGES = 2 * MILLION


@dataclass(frozen=True)
class Workload:
    view: str
    changes: Changes
    keys: Keys = "int"
    epoch_rows: int = sides.EPOCH_ROWS
    envelope: str = "diff"
    retains_rows: bool = False

    def but(self, **fields: object) -> "Workload":
        return replace(self, changes=replace(self.changes, **fields))  # type: ignore[arg-type]

    def scaled(self, scale: float) -> "Workload":
        """A small input also gets fewer groups and smaller epochs. No case does at its full size."""
        count = round(self.changes.count * scale)
        sized = self.but(count=count, groups=min(self.changes.groups, count * 10))
        return replace(sized, epoch_rows=min(self.epoch_rows, max(count // 4, 1)))

    def parquet(self, cache: Path) -> Path:
        return parquet(cache, self.changes, self.keys, has_score=self.view == "ties")

    def query(self, dialect: str = "") -> str:
        return sql(f"changes/{self.view}", dialect)


Sides = Callable[[str, Workload, Setting], dict[str, Side]]


def duckdb_tables(setting: Setting, workload: Workload) -> str:
    path = quoted(workload.parquet(setting.cache))
    tables = sql("changes/live.duckdb" if workload.changes.retracted_percent else "changes/all.duckdb", changes=path)
    if workload.view == "join":
        tables += sql(
            "changes/dim.duckdb", dim=quoted(dimension(setting.cache, workload.changes.groups, workload.keys))
        )
    return tables


def viewmill(setting: Setting, name: str, workload: Workload, workers: int = 1) -> Side:
    cache, changes, keys = setting.cache, workload.changes, workload.keys
    values = {"key_type": "TEXT" if keys == "text" else "BIGINT", "envelope": workload.envelope}
    values |= {"result": sql("result", query=workload.query()), "changes": workload.parquet(cache).name}
    values |= {"retain": "true" if workload.retains_rows else "false"}
    # A `_diff` that no envelope reads must be a column. No view reads it.
    values |= {"more": ", _diff BIGINT" if workload.envelope == "append" else ""}
    if workload.view == "ties":
        values["more"] += ", score BIGINT"
    if workload.view == "join":
        values |= {"dim": dimension(cache, changes.groups, keys).name}
        values |= {"nothing": parquet(cache, Changes(0, 1), keys).name}
    script = sql("changes/with_dim" if workload.view == "join" else "changes/alone", **values)

    def judge(who: str, result: Path) -> None:
        if changes.count:
            oracle.compare(who, result, duckdb_tables(setting, workload), workload.query("duckdb"))

    return sides.viewmill(setting, name, script, changes.count, judge, workers, workload.epoch_rows)


def dbsp(setting: Setting, name: str, workload: Workload) -> Side:
    changes, keys = workload.changes, workload.keys
    words = [workload.view, str(triples(setting.cache, changes, keys)), "--groups", str(changes.groups), "--keys", keys]

    def judge(who: str, result: Path) -> None:
        oracle.compare(who, result, duckdb_tables(setting, workload), workload.query("dbsp"), has_header=False)

    return sides.dbsp(setting, name, words, changes.count, judge, workload.epoch_rows)


def beside_dbsp(name: str, workload: Workload, setting: Setting) -> dict[str, Side]:
    ours = {"viewmill": viewmill(setting, name, workload)}
    return ours | {"dbsp": dbsp(setting, name, workload)} if setting.has_peers else ours


def beside_duckdb(name: str, workload: Workload, setting: Setting) -> dict[str, Side]:
    ours = {"viewmill": viewmill(setting, name, workload)}
    once = sides.duckdb(duckdb_tables(setting, workload), workload.query("duckdb"), workload.changes.count)
    return ours | {"duckdb": once} if setting.has_peers else ours


def on_two_workers(name: str, workload: Workload, setting: Setting) -> dict[str, Side]:
    # The result on one worker is checked beside dbsp.
    one = replace(viewmill(setting, name, workload), verify=lambda: None)
    return {"viewmill": viewmill(setting, name, workload, workers=2), "one worker": one}


def on_ten_times_the_rows(name: str, workload: Workload, setting: Setting) -> dict[str, Side]:
    """The run with no changes is subtracted from both, or the start of the process would flatter the larger."""
    return {
        "viewmill": viewmill(setting, name, workload.but(count=workload.changes.count * 10)),
        "a tenth": viewmill(setting, f"{name}-tenth", workload),
        "no changes": viewmill(setting, f"{name}-none", workload.but(count=0)),
    }


def scaled(make: Sides, name: str, workload: Workload, setting: Setting) -> dict[str, Side]:
    return make(name, workload.scaled(setting.scale), setting)


def variations(view: str) -> dict[str, Workload]:
    plain = Workload(view, Changes(VARIED_CHANGES[view], MILLION))
    return {
        "plain": plain,
        "text": replace(plain, keys="text"),
        "even": plain.but(spread="even"),
        "hot": plain.but(spread="hot"),
        "retract0": plain.but(retracted_percent=0),
        "retract50": plain.but(retracted_percent=50),
    } | {f"epoch{rows}": replace(plain.but(count=n), epoch_rows=rows) for rows, n in CHANGES_BY_EPOCH_ROWS.items()}


def cases() -> Iterator[Case]:
    base = {
        f"{view}-{size}": Workload(view, Changes(MORE_CHANGES.get(f"{view}-{size}", BASE_CHANGES), groups))
        for view in VIEWS
        for size, groups in GROUPS.items()
    }
    varied = {f"{view}-{how}": workload for view in VARIED_CHANGES for how, workload in variations(view).items()}
    few = {name: workload for name, workload in base.items() if workload.view in VARIED_CHANGES}
    once = {
        name: replace(workload.but(count=ONCE_CHANGES.get(name, BASE_CHANGES), retracted_percent=0), envelope="append")
        for name, workload in few.items()
    }
    for family, make, workloads in [
        ("base", beside_dbsp, base),
        ("vary", beside_dbsp, varied),
        ("workers", on_two_workers, base | {"sum-hot": base["sum-1m"].but(spread="hot", count=2 * BASE_CHANGES)}),
        ("once", beside_duckdb, once),
        ("growth", on_ten_times_the_rows, {name: w.but(count=GROWTH_CHANGES) for name, w in few.items()}),
    ]:
        for name, workload in workloads.items():
            yield Case(f"{family}-{name}", partial(scaled, make, f"{family}-{name}", workload))
