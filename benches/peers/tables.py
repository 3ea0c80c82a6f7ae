"""The results as Markdown."""

from collections.abc import Callable, Iterator
from math import floor, log10
from statistics import median

from peers import nexmark
from peers.results import Results, Timing
from peers.targets import (
    MEMORY_AT_MOST,
    MEMORY_CASE,
    Ratio,
    Sides,
    cpu_seconds,
    nexmark_mean,
    other_side,
    peak_bytes,
    ratio,
    seconds,
    seconds_a_change,
    tpch_worst,
)

WORDS = {
    "sum": "Sum",
    "minmax": "Min and max",
    "top10": "Top 10",
    "distinct": "Count distinct",
    "join": "Join",
    "ties": "Top 10 with ties",
    "retained": "Top 10, retained",
    "keyed": "Keyed updates",
    "memory": "A large keyed table",
    "kafka": "From Kafka to Kafka",
    "sparse": "integer keys",
    "uuid": "UUID keys",
    "1k": "1,000 groups",
    "1m": "a million groups",
    "plain": "unvaried",
    "text": "text keys",
    "even": "even keys",
    "hot": "a hot key",
    "retract0": "no retractions",
    "retract50": "50% retractions",
    "epoch100": "epochs of 100",
    "epoch1000": "epochs of 1,000",
    "epoch10000": "epochs of 10,000",
}
PROGRAMS = {"viewmill": "Viewmill", "dbsp": "`dbsp`", "flink": "Flink", "duckdb": "DuckDB"}
LEGEND = (
    "Speeds are in millions of changes a second, and in brackets for each CPU second. "
    "Each figure is a median, and ± is half of the runs' range. Epoch latency is p50 / p99. "
    "A case that names no number of groups has a million, or 1,000 if its table is keyed. "
    'In the table headed "Beside `dbsp`", where speed has a target, peak memory has one too: at most half.'
)
OTHER_RUN = "†"


def family(case: str) -> str:
    """The case of memory is a family of its own, since its ratio is not of speeds."""
    return case if case == MEMORY_CASE else case.split("-")[0]


def title(case: str) -> str:
    return ", ".join(WORDS.get(word, word) for word in case.split("-")[1:])


def figure(value: float, digits: int = 3) -> str:
    return f"{value:,.{max(digits - 1 - floor(log10(abs(value) or 1)), 0)}f}"


def spread(timing: Timing) -> str:
    walls = [sample.wall for sample in timing.samples]
    return f" ±{(max(walls) - min(walls)) / 2 / median(walls):.0%}" if len(walls) > 1 else ""


def speed(timing: Timing | None) -> str:
    if not timing:
        return ""
    millions, cpu = timing.changes / 1e6, cpu_seconds(timing)
    return f"{figure(millions / seconds(timing))}{spread(timing)} ({figure(millions / cpu)})"


def milliseconds(timing: Timing | None) -> str:
    return f"{figure(seconds(timing) * 1e3)} ms{spread(timing)}" if timing else ""


def latency(timing: Timing | None) -> str:
    if not timing:
        return ""
    pairs = [(sample.p50_ms or 0, sample.p99_ms or 0) for sample in timing.samples]
    return " / ".join(figure(median(values), 2) for values in zip(*pairs, strict=True))


def mebibytes(timing: Timing | None) -> str:
    return f"{peak / 2**20:,.0f}" if timing and (peak := peak_bytes(timing)) else ""


def verdict(found: Ratio | None) -> list[str]:
    if not found:
        return ["", ""]
    target = f"{found.target or ''}{': **missed**' if found.is_missed else ''}"
    return [figure(found.value) + ("" if found.is_of_one_run else OTHER_RUN), target]


def millions(sides: Sides) -> str:
    return f"{sides['viewmill'].changes / 1e6:g} M"


def beside_dbsp(case: str, sides: Sides) -> list[str]:
    ours, theirs = sides["viewmill"], other_side(sides)
    memory = ", ".join(filter(None, map(mebibytes, (ours, theirs))))
    if case.startswith("base") and theirs and (peak_bytes(ours) or 0) > MEMORY_AT_MOST * (peak_bytes(theirs) or 0):
        memory += ": **missed**"
    speeds = [speed(ours), speed(theirs), *verdict(ratio(case, sides))]
    return [millions(sides), *speeds, latency(ours), latency(theirs), memory]


def peak_memory(case: str, sides: Sides) -> list[str]:
    ours, theirs = sides["viewmill"], other_side(sides)
    peaks = [mebibytes(ours), mebibytes(theirs)]
    return [millions(sides), *peaks, *verdict(ratio(case, sides)), speed(ours), speed(theirs)]


def on_two_workers(case: str, sides: Sides) -> list[str]:
    return [millions(sides), speed(sides["viewmill"]), speed(other_side(sides)), *verdict(ratio(case, sides))]


def beside_duckdb(case: str, sides: Sides) -> list[str]:
    times = [milliseconds(sides["viewmill"]), milliseconds(other_side(sides))]
    return [millions(sides), *times, *verdict(ratio(case, sides))]


def growth(case: str, sides: Sides) -> list[str]:
    timings = sides["viewmill"], sides["a tenth"]
    times = [f"{figure(seconds_a_change(timing, sides) * 1e9)} ns{spread(timing)}" for timing in timings]
    return [millions(sides), *times, *verdict(ratio(case, sides))]


def beside_flink(case: str, sides: Sides) -> list[str]:
    ours = sides["viewmill"]
    return [speed(ours), speed(other_side(sides)), *verdict(ratio(case, sides)), latency(ours), mebibytes(ours)]


def through_kafka(case: str, sides: Sides) -> list[str]:
    return [millions(sides), *beside_flink(case, sides)]


def streamed(case: str, sides: Sides) -> list[str]:
    ours = sides["viewmill"]
    times = [milliseconds(ours), milliseconds(other_side(sides))]
    return [speed(ours), latency(ours), mebibytes(ours), *times, *verdict(ratio(case, sides))]


# The families of cases in each table, its header, and a case's cells after its title.
TABLES: list[tuple[tuple[str, ...], str, Callable[[str, Sides], list[str]]]] = [
    (
        ("real",),
        "Real shapes | Changes | Viewmill | `dbsp` | Ratio | At least | Epoch, ms | `dbsp`'s | Peak MiB of each",
        beside_dbsp,
    ),
    (
        (MEMORY_CASE,),
        "Peak memory | Changes | Viewmill, MiB | `dbsp`, MiB | Ratio | At most | Viewmill's speed | `dbsp`'s",
        peak_memory,
    ),
    (
        ("base", "vary"),
        "Beside `dbsp` | Changes | Viewmill | `dbsp` | Ratio | At least | Epoch, ms | `dbsp`'s | Peak MiB of each",
        beside_dbsp,
    ),
    (("workers",), "Workers | Changes | Two | One | Ratio | At least", on_two_workers),
    (("once",), "A whole Parquet file | Rows | Viewmill, kept | DuckDB, once | Ratio | At most", beside_duckdb),
    (("growth",), "Ten times the rows | Changes | Each change | At a tenth | Ratio | At most", growth),
    (("nexmark",), "Nexmark | Viewmill | Flink | Ratio | At least | Epoch, ms | Peak MiB", beside_flink),
    (
        ("debezium",),
        "Debezium's JSON | Changes | Viewmill | Flink | Ratio for each CPU second | At least | Epoch, ms | Peak MiB",
        through_kafka,
    ),
    (("tpch",), "TPC-H | Viewmill | Epoch, ms | Peak MiB | Whole stream | DuckDB, once | Ratio | At most", streamed),
]


def paragraphs(results: Results) -> Iterator[str]:
    versions = ", ".join(
        f"{name} {results.versions[side]}" for side, name in PROGRAMS.items() if side in results.versions
    )
    yield f"{LEGEND} The versions are {versions}."
    for families, header, cells in TABLES:
        cases = {case: sides for case, sides in results.cases.items() if family(case) in families}
        rows = [[title(case), *cells(case, sides)] for case, sides in cases.items()]
        if mean := nexmark_mean(cases):
            rows.append([f"Geometric mean of {mean[1]}", "", "", *verdict(mean[0]), "", ""])
        if worst := tpch_worst(cases):
            rows.append([f"The worst, {title(worst[0])}", "", "", "", "", "", *verdict(worst[1])])
        if rows:
            lines = [f"| {header} |", "|---" * len(rows[0]) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
            yield "\n".join(lines).replace("|  ", "| ")
        if rows and "nexmark" in families:
            absent = sorted((nexmark.NOT_IN_FLINK | nexmark.NOT_IN_VIEWMILL).items())
            yield " ".join(f"q{number} is not compared: {reason}." for number, reason in absent)


def markdown(results: Results) -> str:
    text = "\n\n".join(paragraphs(results))
    return f"{text}\n\n{OTHER_RUN} The two sides are from different runs." if OTHER_RUN in text else text
