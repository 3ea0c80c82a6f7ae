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
# A row's score is its v modulo this, as in dbsp/src/ties.rs.
SCORES = 1_000

Integers = NDArray[np.int64]
Keys = Literal["int", "sparse", "text"]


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


def integer_keys(numbers: Integers, keys: Keys) -> Integers:
    """Sparse keys are spread over all 64 bits. Any others are their own numbers."""
    if keys != "sparse":
        return numbers
    groups = int(numbers.max(initial=0)) + 1
    return np.random.default_rng(SEED).integers(-(2**63), 2**63, size=groups)[numbers]


def spell(numbers: Integers, keys: Keys) -> pa.Array:
    column = pa.array(integer_keys(numbers, keys))
    if keys == "text":
        return pc.binary_join_element_wise("key-", pc.utf8_lpad(column.cast("string"), 7, "0"), "")
    return column


def parquet(cache: Path, changes: Changes, keys: Keys, has_score: bool = False) -> Path:
    path = cache / f"{changes.name}-{keys}{'-scored' if has_score else ''}.parquet"
    if not path.exists():
        numbers, values, diffs = generate(changes)
        columns = {"k": spell(numbers, keys), "v": values, "_diff": diffs}
        if has_score:
            columns["score"] = values % SCORES
        with whole(path) as part:
            pq.write_table(pa.table(columns), part)
    return path


def triples(cache: Path, changes: Changes, keys: Keys = "int") -> Path:
    """The same changes as little-endian 64-bit integers: key, value, diff. A text key is given by its number."""
    path = cache / f"{changes.name}{'-sparse' if keys == 'sparse' else ''}.bin"
    if not path.exists():
        numbers, values, diffs = generate(changes)
        with whole(path) as part:
            np.column_stack([integer_keys(numbers, keys), values, diffs]).astype("<i8", copy=False).tofile(part)
    return path


def dimension(cache: Path, groups: int, keys: Keys) -> Path:
    path, numbers = cache / f"dim-{groups}-{keys}.parquet", np.arange(groups)
    if not path.exists():
        columns = {"k": spell(numbers, keys), "region": numbers % REGIONS, "_diff": np.ones(groups, np.int64)}
        with whole(path) as part:
            pq.write_table(pa.table(columns), part)
    return path
