"""Times a one-row write under 1,000 subscribers beside the same under one, and prints a Markdown table.

Each subscriber has a connection of its own, and follows one key of a table. The two servers run at
once and take turns, so that both meet the same load on the machine. It needs Linux and psycopg.
"""

import http.client
import json
import os
import random
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.parse import urlencode, urlsplit

from command import begin, check
from serve import (
    PATIENCE_SECONDS,
    Database,
    encoded,
    ms,
    note,
    print_row,
    processor_seconds,
    rows,
    start_viewmill,
)

QUERY = "SELECT id, balance FROM accounts WHERE id = {}"
MAX_RATIO = 3
MAX_SUBSCRIBER_KIB = 256

# A diff, a key and a balance.
Change = tuple[int, int, int]


@dataclass(frozen=True)
class Size:
    subscribers: int = 1000
    rounds: int = 5
    # For each round. Linux counts a process's time in hundredths of a second, so there must be many.
    writes: int = 4000
    idle_seconds: int = 5


QUICK = Size(subscribers=50, rounds=2, writes=200, idle_seconds=1)


class HttpSubscriber:
    def __init__(self, database: Database, address: str, key: int) -> None:
        connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
        connection.request("GET", "/v1/changes?" + urlencode({"sql": QUERY.format("$1"), "parameters": [key]}))
        self.response = connection.getresponse()
        check(self.response.status == 200, f"a subscription was refused with {self.response.status}")

    def receive(self, count: int) -> list[Change]:
        """The next epoch's changes, of which there should be `count`."""
        while not (line := self.response.readline()).startswith(b"data: "):
            check(line != b"", "a subscription ended")
        event = json.loads(line.removeprefix(b"data: "))
        check("changes" in event, f"a subscription failed: {event}")
        return [(change["_diff"], change["id"], change["balance"]) for change in event["changes"]]

    def close(self) -> None:
        self.response.close()


class PostgresqlSubscriber:
    def __init__(self, database: Database, address: str, key: int) -> None:
        self.connection = database.connect()
        self.connection.pgconn.exec_(f"COPY (SUBSCRIBE ({QUERY.format(key)})) TO STDOUT".encode())

    def receive(self, count: int) -> list[Change]:
        changes = []
        for _ in range(count):
            length, line = self.connection.pgconn.get_copy_data(0)
            check(length > 0, "a subscription ended")
            _, diff, key, balance = map(int, bytes(line).split())
            changes.append((diff, key, balance))
        return changes

    def close(self) -> None:
        self.connection.close()


Subscriber = HttpSubscriber | PostgresqlSubscriber
Subscribe = Callable[[Database, str, int], Subscriber]
PROTOCOLS: dict[str, Subscribe] = {"HTTP": HttpSubscriber, "PostgreSQL's protocol": PostgresqlSubscriber}


class Audience:
    """A server, the subscribers to its first keys, and what has been measured of the writes to those keys."""

    def __init__(self, database: Database, subscribers: list[Subscriber]) -> None:
        self.database = database
        self.subscribers = subscribers
        self.balances = [0] * len(subscribers)
        self.update = database.prepare("UPDATE accounts SET balance = $2 WHERE id = $1")
        self.draw = random.Random(1)
        self.writer_seconds: list[float] = []
        self.subscriber_seconds: list[float] = []
        self.processor_seconds = 0.0
        for key, subscriber in enumerate(subscribers):
            check(subscriber.receive(1) == [(1, key, 0)], f"subscriber {key} began with other rows than its own")

    def expect_increment(self, key: int, changes: list[Change]) -> None:
        old = self.balances[key]
        check(sorted(changes) == [(-1, key, old), (1, key, old + 1)], f"subscriber {key} was sent {changes}")
        self.balances[key] += 1

    def finish_write(self) -> None:
        while result := self.database.libpq.get_result():
            rows(result)

    def write(self, count: int) -> None:
        """One thread can time only the answer that it waits for first, so the two answers take turns."""
        before = processor_seconds(self.database.pid)
        for number in range(count):
            key = self.draw.randrange(len(self.subscribers))
            values = encoded(key, self.balances[key] + 1)
            started = time.perf_counter()
            self.database.libpq.send_query_prepared(self.update, values)
            if number % 2 == 0:
                self.finish_write()
                self.writer_seconds.append(time.perf_counter() - started)
                changes = self.subscribers[key].receive(2)
            else:
                changes = self.subscribers[key].receive(2)
                self.subscriber_seconds.append(time.perf_counter() - started)
                self.finish_write()
            self.expect_increment(key, changes)
        self.processor_seconds += processor_seconds(self.database.pid) - before

    def resident_kib(self) -> int:
        return int(Path(f"/proc/{self.database.pid}/status").read_text().partition("VmRSS:")[2].split()[0])

    def check_rows(self) -> None:
        """A last write to every key brings out any change that a subscriber was sent and should not have been."""
        self.database.sql("UPDATE accounts SET balance = balance + 1")
        for key, subscriber in enumerate(self.subscribers):
            self.expect_increment(key, subscriber.receive(2))
            held = tuple(encoded(key, self.balances[key]))
            check(self.database.sql(QUERY.format(key)) == [held], f"subscriber {key} differs from its query")


@contextmanager
def audience(binary: Path, workers: int | None, subscribe: Subscribe, count: int, size: Size) -> Iterator[Audience]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="viewmill-bench-"))
        database, metrics = stack.enter_context(start_viewmill(binary, Path(folder), workers))
        database.sql("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL)")
        database.sql(f"INSERT INTO accounts SELECT value, 0 FROM generate_series(0, {size.subscribers - 1})")
        address = urlsplit(metrics).netloc
        subscribers = [stack.enter_context(closing(subscribe(database, address, key))) for key in range(count)]
        yield Audience(database, subscribers)


def print_ratio(measure: str, many_seconds: float, one_seconds: float) -> None:
    check(one_seconds > 0, "there were too few writes to time")
    ratio = many_seconds / one_seconds
    target = f"At most {MAX_RATIO}x"
    print_row(measure, ms(many_seconds), ms(one_seconds), f"{ratio:.2f}x", target, ratio <= MAX_RATIO)


def measure(protocol: str, many: Audience, one: Audience, size: Size) -> None:
    for _ in range(size.rounds):
        many.write(size.writes)
        one.write(size.writes)
    writes = size.rounds * size.writes
    print_ratio(f"{protocol}: a write, to its writer", median(many.writer_seconds), median(one.writer_seconds))
    print_ratio(
        f"{protocol}: a write, to its subscriber", median(many.subscriber_seconds), median(one.subscriber_seconds)
    )
    print_ratio(
        f"{protocol}: the server's processor time for a write",
        many.processor_seconds / writes,
        one.processor_seconds / writes,
    )

    # Both servers have had as many writes, and so keep as many changes for resuming.
    many_kib = many.resident_kib()
    one_kib = one.resident_kib()
    each_kib = (many_kib - one_kib) / (size.subscribers - 1)
    print_row(
        f"{protocol}: resident memory",
        f"{many_kib / 1024:,.0f} MiB",
        f"{one_kib / 1024:,.0f} MiB",
        f"{each_kib:,.0f} KiB a subscriber",
        f"Under {MAX_SUBSCRIBER_KIB} KiB",
        each_kib < MAX_SUBSCRIBER_KIB,
    )

    before = {each: processor_seconds(each.database.pid) for each in (many, one)}
    time.sleep(size.idle_seconds)
    shares = [(processor_seconds(each.database.pid) - old) / size.idle_seconds for each, old in before.items()]
    print_row(f"{protocol}: share of a core with no writes", f"{shares[0]:.1%}", f"{shares[1]:.1%}", "", "", None)
    many.check_rows()
    one.check_rows()


def main() -> None:
    arguments = begin(__doc__)
    size = QUICK if arguments.quick else Size()
    os.environ["VIEWMILL_MAX_CONNECTIONS"] = str(2 * size.subscribers)
    # The usual soft limit is 1,024 files, for this process and for the servers that it starts.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"| Measure | {size.subscribers:,} subscribers | One | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for protocol, subscribe in PROTOCOLS.items():
        note(f"subscribing over {protocol}")
        with (
            audience(arguments.binary, arguments.workers, subscribe, size.subscribers, size) as many,
            audience(arguments.binary, arguments.workers, subscribe, 1, size) as one,
        ):
            measure(protocol, many, one, size)
    note("each subscriber was sent its own key's changes and no others, and holds the rows of its query")


if __name__ == "__main__":
    main()
