"""Starts Apache Kafka, as the tests do, and prints a Markdown table of the benchmarks that need it.

The speeds come from the program `benches` beside the binary. The last row is of the real server, which five sources
with a backlog must not take past its memory limit.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from broker import Broker
from product import Server, eventually

BACKLOG = "Peak memory, five sources with a backlog"
SOURCES = 5
PARTITIONS = 8
LIMIT_MEBIBYTES = 400
# Each source has more to read than the limit would hold.
MESSAGES = 2_000_000
PADDING = "x" * 200
GROUPS = 1000
DRAIN_SECONDS = 600


def fill(broker: Broker, messages: int) -> str:
    """A new topic, whose message `n` has the amount `n`."""
    topic = broker.create_topic(partitions=PARTITIONS)
    producer = broker.producer({"linger.ms": 50})
    step = 50_000
    for first in range(0, messages, step):
        numbers = range(first, min(first + step, messages))
        broker.produce(topic, (f'{{"shop":{n % GROUPS},"amount":{n},"note":"{PADDING}"}}' for n in numbers), producer)
    return topic


def drain(broker: Broker, folder: Path, messages: int) -> float:
    """The server's peak memory in MiB, once every source has read the whole topic."""
    options = broker.options(fill(broker, messages))
    script = "".join(
        f"""CREATE TABLE t{source} (shop BIGINT, amount BIGINT, note TEXT) WITH ({options}, retain = false);
        CREATE MATERIALIZED VIEW v{source} AS SELECT shop, SUM(amount) AS total FROM t{source} GROUP BY shop;"""
        for source in range(SOURCES)
    )
    server = Server(folder, script, "--memory-limit", f"{LIMIT_MEBIBYTES}MiB")
    try:
        states = "SELECT status, records FROM information_schema.sources"
        eventually(lambda: server.sql(states), [("running", messages)] * SOURCES, DRAIN_SECONDS)
        for source in range(SOURCES):
            total = server.sql(f"SET freshness = 'source'; SELECT SUM(total) FROM v{source}")
            if total != [(sum(range(messages)),)]:
                sys.exit(f"error: the sum of source {source} is wrong")
        return server.peak_bytes / 2**20
    finally:
        server.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the viewmill binary, built with --release")
    parser.add_argument("words", nargs="*", help="run only the benchmarks with these in their names")
    arguments = parser.parse_args()
    os.environ["VIEWMILL_BIN"] = str(arguments.binary)
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(Path(folder) / "kafka", {"broker.session.timeout.ms": "60000"}, java_flags=[])
        try:
            line = [arguments.binary.with_name("benches"), "--kafka", *arguments.words]
            status = subprocess.run(line, env=os.environ | {"KAFKA_BOOTSTRAP": broker.address}, check=False).returncode
            if not all(word in BACKLOG for word in arguments.words):
                return status
            peak = drain(broker, Path(folder), MESSAGES)
        finally:
            broker.kill()
    ratio = peak / LIMIT_MEBIBYTES
    verdict = ": missed" if ratio > 1 else ""
    print(f"| {BACKLOG} | {peak:.2f} MiB | {LIMIT_MEBIBYTES:.2f} MiB | {ratio:.2f} | at most 1{verdict} |")
    return 1 if verdict else status


if __name__ == "__main__":
    sys.exit(main())
