"""Seeded insertions and retractions of rows (k, v), as files in the cache. No two insertions share a v."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from numpy.typing import NDArray

from peers.case import whole

SEED = 2013
MAX_BLOCK_CHANGES = 16_384
REGIONS = 100

Integers = NDArray[np.int64]
Keys = Literal["int", "text"]


@dataclass(frozen=True)
class Changes:
    count: int
    groups: int
    spread: Literal["even", "skewed", "hot"] = "skewed"
    retracted_percent: int = 20

    @property
    def name(self) -> str:
        return f"changes-{self.count}-{self.groups}-{self.spread}-{self.retracted_percent}"


def draw_keys(changes: Changes, random: np.random.Generator) -> Integers:
    if changes.spread == "skewed":
        return (random.random(changes.count) ** 3 * changes.groups).astype(np.int64)
    keys = random.integers(changes.groups, size=changes.count)
    if changes.spread == "hot":
        keys[random.random(changes.count) < 0.5] = 0
    return keys


def draw_origins(changes: Changes, random: np.random.Generator) -> Integers:
    """For each change, the position of the insertion of its row.

    A retraction draws evenly among the rows that were live when its block began, which are most of those live now.
    """
    retracts = random.random(changes.count) < changes.retracted_percent / 100
    if changes.retracted_percent >= 50:
        # Otherwise the table would stay nearly empty, and changes would cancel within their epoch.
        retracts[: changes.count // 5] = False
    origins, live = np.arange(changes.count), np.empty(changes.count, np.int64)
    start = held = 0
    while start < changes.count:
        block = slice(start, start + min(max(held // 8, 1), MAX_BLOCK_CHANGES))
        retracts[start] &= held > 0
        leaving, entering = start + np.flatnonzero(retracts[block]), start + np.flatnonzero(~retracts[block])
        holes = random.choice(held, len(leaving), replace=False)
        origins[leaving] = live[holes]
        live[held : held + len(entering)] = entering
        held += len(entering) - len(leaving)
        # The rows past the new end move into the holes before it.
        stays = np.ones(len(holes), bool)
        stays[holes[holes >= held] - held] = False
        live[holes[holes < held]] = live[held : held + len(holes)][stays]
        start = block.stop
    return origins


@lru_cache(maxsize=1)
def generate(changes: Changes) -> tuple[Integers, Integers, Integers]:
    """The key numbers, values and diffs."""
    random = np.random.default_rng(SEED)
    origins = draw_origins(changes, random)
    diffs = np.where(origins == np.arange(changes.count), 1, -1)
    return draw_keys(changes, random)[origins], random.permutation(changes.count)[origins], diffs


def spell(numbers: Integers, keys: Keys) -> pa.Array:
    column = pa.array(numbers)
    return (
        column
        if keys == "int"
        else pc.binary_join_element_wise("key-", pc.utf8_lpad(column.cast("string"), 7, "0"), "")
    )


def parquet(cache: Path, changes: Changes, keys: Keys) -> Path:
    path = cache / f"{changes.name}-{keys}.parquet"
    if not path.exists():
        numbers, values, diffs = generate(changes)
        with whole(path) as part:
            pq.write_table(pa.table({"k": spell(numbers, keys), "v": values, "_diff": diffs}), part)
    return path


def triples(cache: Path, changes: Changes) -> Path:
    """The same changes as little-endian 64-bit integers: key number, value, diff."""
    path = cache / f"{changes.name}.bin"
    if not path.exists():
        with whole(path) as part:
            np.column_stack(generate(changes)).astype("<i8", copy=False).tofile(part)
    return path


def dimension(cache: Path, groups: int, keys: Keys) -> Path:
    path, numbers = cache / f"dim-{groups}-{keys}.parquet", np.arange(groups)
    if not path.exists():
        columns = {"k": spell(numbers, keys), "region": numbers % REGIONS, "_diff": np.ones(groups, np.int64)}
        with whole(path) as part:
            pq.write_table(pa.table(columns), part)
    return path
