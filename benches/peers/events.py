"""Seeded events in the proportions and skew of Nexmark's generator, as a CSV file for each table.

Of each 50 events, one is a person, three are auctions and 46 are bids. They are a millisecond apart, so that no
query meets a tie. Names and filler have about the usual lengths, but not the usual letters.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]
import pyarrow.csv  # type: ignore[import-untyped]

from peers.case import whole
from peers.changes import SEED, Integers

COLUMNS = {
    "person": "id BIGINT, name STRING, email STRING, card STRING, city STRING, state STRING, ts TIMESTAMP, "
    "extra STRING",
    "auction": "id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, ts TIMESTAMP, "
    "expires TIMESTAMP, seller BIGINT, category BIGINT, extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIMESTAMP, extra STRING",
    "side": "id BIGINT, label STRING",
}
# Where each table's events stand in a round.
PLACES = {"person": range(1), "auction": range(1, 4), "bid": range(4, 50)}
ROUND_EVENTS = 50
START = np.datetime64("2025-03-01T07:55:00", "ms")
FIRST_ID = 1_000
ACTIVE_PEOPLE, OPEN_AUCTIONS = 1_000, 100
# An event may name one of the next few ids before it exists.
LEAD_IDS = 10
# The hot person or auction is replaced after this many more.
HOT_IDS = 100
CHANNELS, SIDE_ROWS = 10_000, 10_000
HOT_CHANNELS = ["Google", "Facebook", "Baidu", "Apple"]


def count_rows(table: str, events: int) -> int:
    return events // ROUND_EVENTS * len(PLACES[table]) if table in PLACES else min(SIDE_ROWS, events)


class Draw:
    """Random columns for the events of one table."""

    def __init__(self, table: str, events: int) -> None:
        self.random = np.random.default_rng([SEED, list(COLUMNS).index(table)])
        places = np.array(PLACES[table])
        self.count = count_rows(table, events)
        # Also the number of the latest person.
        self.rounds: Integers = np.arange(self.count) // len(places)
        self.times = START + self.rounds * ROUND_EVENTS + np.resize(places, self.count)

    def letters(self, shortest: int, longest: int, count: int | None = None) -> pa.Array:
        lengths = self.random.integers(shortest, longest + 1, self.count if count is None else count)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        text = self.random.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8)
        return pa.LargeStringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(text))

    def among(self, words: Sequence[str]) -> pa.Array:
        return pa.array(words).take(self.random.integers(len(words), size=self.count))

    def prices(self) -> Integers:
        return np.rint(100 * 10 ** (6 * self.random.random(self.count))).astype(np.int64)

    def ids(self, latest: Integers, recent: int, hot_share: float, hot_offset: int = 0) -> Integers:
        cold = self.random.integers(np.maximum(latest - recent, 0), latest + 1 + LEAD_IDS)
        hot = latest // HOT_IDS * HOT_IDS + hot_offset
        return FIRST_ID + np.where(self.random.random(self.count) < hot_share, hot, cold)


def people(draw: Draw) -> list[object]:
    cities = ["Phoenix", "Los Angeles", "San Francisco", "Boise", "Portland", "Bend", "Seattle", "Kent", "Cheyenne"]
    places = [draw.among(cities), draw.among(["AZ", "CA", "ID", "OR", "WA", "WY"])]
    details = [draw.letters(8, 14), draw.letters(12, 17), draw.letters(19, 19)]
    return [FIRST_ID + draw.rounds, *details, *places, draw.times, draw.letters(110, 165)]


def auctions(draw: Draw) -> list[object]:
    initial, horizon_ms = draw.prices(), OPEN_AUCTIONS * ROUND_EVENTS // len(PLACES["auction"])
    return [
        FIRST_ID + np.arange(draw.count),
        draw.letters(3, 20),
        draw.letters(3, 100),
        initial,
        initial + draw.prices(),
        draw.times,
        draw.times + draw.random.integers(1, 2 * horizon_ms, draw.count),
        draw.ids(draw.rounds, ACTIVE_PEOPLE, hot_share=0.75),
        draw.random.integers(10, 15, draw.count),
        draw.letters(310, 465),
    ]


def bids(draw: Draw) -> list[object]:
    names = HOT_CHANNELS + [f"channel-{number}" for number in range(CHANNELS)]
    folders = zip(*(draw.letters(3, 5, len(names)).to_pylist() for _ in range(3)), strict=True)
    urls = [
        f"https://www.example.com/{'/'.join(path)}/item.htm?query=1"
        + (f"&channel_id={at}" if at >= len(HOT_CHANNELS) and at % 10 else "")
        for at, path in enumerate(folders)
    ]
    hot = draw.random.integers(len(HOT_CHANNELS), size=draw.count)
    cold = draw.random.integers(len(HOT_CHANNELS), len(names), draw.count)
    channels = np.where(draw.random.random(draw.count) < 0.5, hot, cold)
    return [
        draw.ids((draw.rounds + 1) * len(PLACES["auction"]) - 1, OPEN_AUCTIONS, hot_share=0.5),
        draw.ids(draw.rounds, ACTIVE_PEOPLE, hot_share=0.75, hot_offset=1),
        draw.prices(),
        pc.take(names, channels),
        pc.take(urls, channels),
        draw.times,
        draw.letters(54, 82),
    ]


def csv(cache: Path, table: str, events: int) -> Path:
    """With no header, and no quotes."""
    path = cache / f"nexmark-{events}-{table}.csv"
    if path.exists():
        return path
    if table == "side":
        ids = np.arange(count_rows(table, events))
        columns: list[object] = [ids, [f"label-{at}" for at in ids]]
    else:
        columns = {"person": people, "auction": auctions, "bid": bids}[table](Draw(table, events))
    with whole(path) as part:
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table({str(at): column for at, column in enumerate(columns)}), part, options)
    return path
