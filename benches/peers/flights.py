"""Seeded inserts, updates and deletes of flights with a primary key, as files in the cache.

An update changes a flight's delay. A delete is always of a live row, and its key may be inserted again later.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from numpy.typing import NDArray

from peers.case import whole
from peers.changes import SEED, Integers

CARRIERS = 1_000
# In days since 1970, as Parquet holds a date.
FIRST_DAY = 15_706
# The chance that a change to a live row deletes it.
DELETED_SHARE = 0.2

PrimaryKeys = Literal["sparse", "uuid", "text"]
KEY_TYPES: dict[PrimaryKeys, str] = {"sparse": "BIGINT", "uuid": "UUID", "text": "TEXT"}


@dataclass(frozen=True)
class Flights:
    count: int
    # Each change draws evenly among this many primary keys. More of them make more inserts and a larger table.
    possible_keys: int
    keys: PrimaryKeys

    @property
    def name(self) -> str:
        return f"flights-{self.count}-{self.possible_keys}-{self.keys}"


def draw_histories(flights: Flights, random: np.random.Generator) -> tuple[Integers, NDArray[np.bool_]]:
    """For each change, the position of the first change to its key, and whether it is a delete."""
    numbers = random.integers(flights.possible_keys, size=flights.count)
    by_key = np.argsort(numbers, kind="stable")
    is_first = np.diff(numbers[by_key], prepend=-1) != 0
    is_drawn = ~is_first & (random.random(flights.count) < DELETED_SHARE)
    origins, deletes = np.empty(flights.count, np.int64), np.empty(flights.count, bool)
    origins[by_key] = by_key[is_first][np.cumsum(is_first) - 1]
    # A row that the change before may have deleted is not deleted again.
    deletes[by_key] = is_drawn & ~np.roll(is_drawn, 1)
    return origins, deletes


def draw_keys(flights: Flights, random: np.random.Generator) -> NDArray[np.generic]:
    if flights.keys == "sparse":
        return random.integers(-(2**63), 2**63, size=flights.count).astype("<i8")
    if flights.keys == "uuid":
        return np.frombuffer(random.bytes(16 * flights.count), "V16")
    letters = random.integers(ord("a"), ord("z") + 1, size=(flights.count, 20), dtype=np.uint8)
    letters[:, :4] = list(b"flt_")
    return letters.view("S20").ravel()


@lru_cache(maxsize=1)
def generate(flights: Flights) -> NDArray[np.void]:
    """Packed records, as dbsp/src/flights.rs reads them."""
    random, count = np.random.default_rng(SEED), flights.count
    origins, deletes = draw_histories(flights, random)
    names = np.array([f"carrier-{number:04}" for number in range(CARRIERS)], "S12")
    columns = {
        "id": draw_keys(flights, random)[origins],
        "carrier": names[(random.random(count) ** 3 * CARRIERS).astype(np.int64)[origins]],
        # In minutes: most flights are about on time, and a few are hours late.
        "delay": (random.exponential(40, count) - 20).astype("<i4"),
        "flight": random.integers(1, 10_000, size=count).astype("<i4")[origins],
        "day": random.integers(FIRST_DAY, FIRST_DAY + 365, size=count).astype("<i4")[origins],
        "is_deleted": deletes.astype("<i4"),
    }
    return np.rec.fromarrays(list(columns.values()), names=list(columns))  # type: ignore[call-overload,no-any-return]


def key_column(ids: NDArray[np.generic], keys: PrimaryKeys) -> pa.Array:
    if keys == "uuid":
        return pa.Array.from_buffers(pa.uuid(), len(ids), [None, pa.py_buffer(ids.tobytes())])
    return pa.array(ids, pa.string() if keys == "text" else pa.int64())


def parquet(cache: Path, flights: Flights) -> Path:
    path = cache / f"{flights.name}.parquet"
    if not path.exists():
        rows = generate(flights)
        columns = {
            "id": key_column(rows["id"], flights.keys),
            "carrier": pa.array(rows["carrier"], pa.string()),
            "delay": pa.array(rows["delay"]),
            "flight": pa.array(rows["flight"]),
            "day": pa.array(rows["day"]).cast(pa.date32()),
            "_op": pa.array(["u", "d"]).take(pa.array(rows["is_deleted"])),
        }
        with whole(path) as part:
            pq.write_table(pa.table(columns), part)
    return path


def records(cache: Path, flights: Flights) -> Path:
    """The same changes for dbsp."""
    path = cache / f"{flights.name}.bin"
    if not path.exists():
        with whole(path) as part:
            generate(flights).tofile(part)
    return path
