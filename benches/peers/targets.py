"""Each case's ratio, of the medians of wall time, of CPU time or of peak memory, and what it should be."""

from dataclasses import dataclass
from statistics import geometric_mean, median

from peers.results import Timing

Sides = dict[str, Timing]


@dataclass(frozen=True)
class Ratio:
    value: float
    at_least: float | None = None
    at_most: float | None = None
    # Otherwise a partial run has replaced one side.
    is_of_one_run: bool = True

    @property
    def target(self) -> float | None:
        return self.at_least or self.at_most

    @property
    def is_missed(self) -> bool:
        return self.value < (self.at_least or 0) or self.value > (self.at_most or self.value)


AT_LEAST = {"base-sum": 5, "base-minmax": 4, "base-top10": 4, "base-distinct": 1.5, "base-join": 1.5}
AT_LEAST |= {"real-sum": 8, "real-ties": 5, "real-retained": 2.5, "real-keyed": 4}
AT_LEAST |= {"debezium": 5, "workers": 1.6}
AT_MOST = {"once": 3, "growth": 1.5, "tpch": 6}
NEXMARK_MEAN_AT_LEAST = 6
MEMORY_AT_MOST = 0.5
MEMORY_CASE = "real-memory"


def seconds(timing: Timing) -> float:
    return median(sample.wall for sample in timing.samples)


def cpu_seconds(timing: Timing) -> float:
    return median(sample.cpu for sample in timing.samples)


def peak_bytes(timing: Timing) -> float | None:
    peaks = [sample.peak_bytes for sample in timing.samples if sample.peak_bytes]
    return median(peaks) if peaks else None


def other_side(sides: Sides) -> Timing | None:
    return next((timing for name, timing in sides.items() if name not in ("viewmill", "no changes")), None)


def seconds_a_change(timing: Timing, sides: Sides) -> float:
    return (seconds(timing) - (seconds(sides["no changes"]) if "no changes" in sides else 0)) / timing.changes


def ratio(case: str, sides: Sides) -> Ratio | None:
    """Of peak memory for its own case, of times where the target is a most, and otherwise of speeds.

    Speeds through Kafka are for each CPU second, since an engine also waits for the broker.
    """
    if not (other := other_side(sides)):
        return None
    family, view, *_ = case.split("-")
    ours, theirs = (seconds_a_change(timing, sides) for timing in (sides["viewmill"], other))
    is_of_one_run = other.run == sides["viewmill"].run
    if case == MEMORY_CASE:
        our_peak, their_peak = peak_bytes(sides["viewmill"]), peak_bytes(other)
        assert our_peak and their_peak, "both sides are processes of their own"
        return Ratio(our_peak / their_peak, None, MEMORY_AT_MOST, is_of_one_run)
    if family == "debezium":
        ours, theirs = (cpu_seconds(timing) / timing.changes for timing in (sides["viewmill"], other))
    if family in AT_MOST:
        return Ratio(ours / theirs, None, AT_MOST[family], is_of_one_run)
    return Ratio(theirs / ours, AT_LEAST.get(f"{family}-{view}", AT_LEAST.get(family)), None, is_of_one_run)


def ratios_in(family: str, cases: dict[str, Sides]) -> dict[str, Ratio]:
    return {name: found for name, sides in cases.items() if name.startswith(family) and (found := ratio(name, sides))}


def tpch_worst(cases: dict[str, Sides]) -> tuple[str, Ratio] | None:
    """With the name of its case."""
    return max(ratios_in("tpch", cases).items(), key=lambda named: named[1].value, default=None)


def nexmark_mean(cases: dict[str, Sides]) -> tuple[Ratio, int] | None:
    """With the number of queries in it."""
    ratios = ratios_in("nexmark", cases).values()
    if not ratios:
        return None
    mean, is_of_one_run = geometric_mean(each.value for each in ratios), all(each.is_of_one_run for each in ratios)
    return Ratio(mean, NEXMARK_MEAN_AT_LEAST, None, is_of_one_run), len(ratios)
