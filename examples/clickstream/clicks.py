"""Prints the clicks of a shop's visitors as CSV, in the order of their arrival. The same flags give the same clicks."""

import argparse
import heapq
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

OPENING = datetime(2025, 3, 1, 10, tzinfo=UTC)
# Where a visitor may go from each page. None leaves the shop.
NEXT: dict[str, list[str | None]] = {
    "home": ["search", "search", "product", "product", None],
    "search": ["search", "product", "product", "product", None],
    "product": ["product", "search", "cart", "cart", None],
    "cart": ["product", "checkout", "checkout", None],
    "checkout": ["home", None, None, None],
}
# Seconds. The watermark of clickstream.sql allows for the first.
MOST_DELAY, LATE_DELAY = 10, 90


def visit(draw: random.Random, second: int) -> Iterator[tuple[int, str]]:
    """Now and then a visitor pauses for long enough to begin another session."""
    page: str | None = draw.choice(["home", "home", "search", "product", "cart"])
    while page:
        yield second, page
        second += draw.randint(25, 45) if draw.random() < 0.1 else draw.randint(1, 12)
        page = draw.choice(NEXT[page])


def clicks(minutes: int, visitors: int, late: float, seed: int) -> Iterator[tuple[str, str, int]]:
    draw = random.Random(seed)
    on_the_way: list[tuple[int, str, str, int]] = []
    for now in range(minutes * 60):
        for number in range(now * visitors // 60, (now + 1) * visitors // 60):
            for second, page in visit(draw, now):
                delay = LATE_DELAY if draw.random() < late else draw.randint(0, MOST_DELAY)
                heapq.heappush(on_the_way, (second + delay, f"v{number:08}", page, second))
        while on_the_way and on_the_way[0][0] <= now:
            yield heapq.heappop(on_the_way)[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="how long the shop is open (default: 30)")
    parser.add_argument("--visitors", type=int, default=200, help="new visitors a minute (default: 200)")
    parser.add_argument("--late", type=float, default=0, help=f"the share of clicks that take {LATE_DELAY} s to arrive")
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    times = [f"{OPENING + timedelta(seconds=second):%Y-%m-%d %H:%M:%S}" for second in range(flags.minutes * 60)]
    print("who,page,ts")
    rows = clicks(flags.minutes, flags.visitors, flags.late, flags.seed)
    sys.stdout.writelines(f"{who},{page},{times[second]}\n" for who, page, second in rows)


if __name__ == "__main__":
    main()
