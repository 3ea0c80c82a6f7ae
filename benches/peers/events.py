"""Nexmark's standard events as a CSV file for each table, from the program in nexmark-events.

They come 10,000 to the second, with times in milliseconds, so about ten share each time.
"""

import subprocess
from pathlib import Path

from command import check
from peers.case import Setting, whole

COLUMNS = {
    "person": "id BIGINT, name STRING, email STRING, card STRING, city STRING, state STRING, ts TIMESTAMP, "
    "extra STRING",
    "auction": "id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, ts TIMESTAMP, "
    "expires TIMESTAMP, seller BIGINT, category BIGINT, extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIMESTAMP, extra STRING",
    "side": "id BIGINT, label STRING",
}
# Where each stream's events stand in a round. The table `side` is no stream, but the labels that q13 looks up.
STREAMS = {"person": range(1), "auction": range(1, 4), "bid": range(4, 50)}
ROUND_EVENTS = 50
SIDE_ROWS = 10_000


def count_rows(table: str, events: int) -> int:
    if table not in STREAMS:
        return min(SIDE_ROWS, events)
    return sum(len(range(place, events, ROUND_EVENTS)) for place in STREAMS[table])


def csv(setting: Setting, table: str, events: int) -> Path:
    """The table's rows among the first so many events, with no header and no quotes."""
    path = setting.cache / f"nexmark-standard-{events}-{table}.csv"
    if path.exists():
        return path
    generator = setting.target / "nexmark-events/release/nexmark-events"
    check(generator.exists(), f"{generator} is missing; `benches/run peers` builds it")
    with whole(path) as part, part.open("w") as file:
        if table in STREAMS:
            subprocess.run([generator, table, str(events)], stdout=file, check=True)
        else:
            file.writelines(f"{at},label-{at}\n" for at in range(count_rows(table, events)))
    return path
