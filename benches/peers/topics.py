"""Apache Kafka for the cases that need it: a broker, a topic of Debezium's events, and a sink's final rows."""

import csv
import json
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from command import check
from peers import oracle
from peers.case import Setting

if TYPE_CHECKING:
    from broker import Broker

# Kafka Connect's producer makes batches of this size, and does not compress them.
PRODUCER = {"batch.size": 16_384, "linger.ms": 50}
STEP_ROWS = 50_000


@cache
def broker(setting: Setting) -> "Broker":
    """It runs on the cores that the engines are not pinned to, until the last case has ended."""
    # Imported here, so that only these cases need tests/e2e on the path.
    from broker import Broker

    folder = setting.stack.enter_context(tempfile.TemporaryDirectory(dir=setting.cache))
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, allowed[:-1] or allowed)
    try:
        started = Broker(Path(folder), {"broker.session.timeout.ms": "60000"}, java_flags=[])
    finally:
        os.sched_setaffinity(0, allowed)
    setting.stack.callback(started.kill)
    return started


@cache
def of_events(setting: Setting, setup: str, query: str) -> str:
    """A topic of one partition. DuckDB's `query` gives each key and value, and whether a tombstone follows them."""
    kafka = broker(setting)
    topic, producer = kafka.create_topic(), kafka.producer(PRODUCER)
    with oracle.connect() as database:
        database.execute(f"{setup}; {query}")
        while events := database.fetchmany(STEP_ROWS):
            messages: list[tuple[str, str | None]] = []
            for key, value, is_deleted in events:
                messages += [(key, value), (key, None)] if is_deleted else [(key, value)]
            kafka.produce(topic, messages, producer)
    return topic


def write_compacted(setting: Setting, who: str, topic: str, result: Path) -> None:
    """Writes each key's last value, unless that is a tombstone, to a CSV file with no header."""
    latest = {message.key: message.value for message in broker(setting).read(topic)}
    with result.open("w", newline="") as file:
        for key, value in latest.items():
            if value is not None:
                row = json.loads(value)
                check(key is not None and json.loads(key).items() <= row.items(), f"{who} has {row} under {key!r}")
                csv.writer(file).writerow(row.values())
