"""The ratios to dbsp, Flink and DuckDB as SVG bars. The scale is logarithmic and starts at 1."""

from collections.abc import Iterator
from math import ceil, floor, log2

from peers.results import Results
from peers.tables import family, figure, title
from peers.targets import MEMORY_CASE, Ratio, nexmark_mean, ratio, tpch_worst

PANEL_WIDTH, LABEL_WIDTH, BARS_WIDTH = 460, 190, 220
ROW_HEIGHT, TOP, AXIS_HEIGHT, BOTTOM = 18, 40, 20, 32
INK, GRID, BAR, MISSED = "#1f2328", "#d8dee4", "#2f6fba", "#c9510c"


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def panel(heading: str, bars: dict[str, Ratio]) -> Iterator[str]:
    powers = [log2(value) for bar in bars.values() for value in (1, 2, bar.value, bar.target or 1)]
    least, most = floor(min(powers)), ceil(max(powers))

    def place(value: float) -> float:
        return LABEL_WIDTH + (log2(value) - least) / (most - least) * BARS_WIDTH

    yield text(12, 22, heading, weight="bold")
    for power in range(least, most + 1):
        yield box(place(2.0**power), TOP - 4, 1, len(bars) * ROW_HEIGHT + 4, GRID if power else INK)
        yield text(
            place(2.0**power), TOP + len(bars) * ROW_HEIGHT + 14, f"{'1/' * (power < 0)}{2 ** abs(power)}", "middle"
        )
    for row, (label, bar) in enumerate(bars.items()):
        y, (start, end) = TOP + row * ROW_HEIGHT, sorted([place(1), place(bar.value)])
        yield text(LABEL_WIDTH - 8, y + 10, label, "end")
        yield box(start, y, end - start, 12, MISSED if bar.is_missed else BAR)
        if bar.target:
            yield box(place(bar.target) - 1, y - 2, 2, 16, INK)
        yield text(PANEL_WIDTH - 12, y + 10, figure(bar.value), "end")


def svg(results: Results) -> str:
    def bars(wanted: str) -> dict[str, Ratio]:
        cases = {case: sides for case, sides in results.cases.items() if family(case) == wanted}
        return {title(case): found for case, sides in cases.items() if (found := ratio(case, sides))}

    mean, worst = nexmark_mean(results.cases), tpch_worst(results.cases)
    beside_dbsp = {
        "Times as fast as dbsp, on real shapes": bars("real"),
        "Peak memory, as a share of dbsp's": bars(MEMORY_CASE),
        "Times as fast as dbsp, with dense keys and 20% retractions": bars("base"),
    }
    beside_flink = {
        "Times as fast as Flink, on Nexmark": bars("nexmark") | ({"Geometric mean": mean[0]} if mean else {}),
        "Times Flink's changes for each CPU second, on Debezium's JSON": bars("debezium"),
    }
    beside_duckdb = {
        "Streamed TPC-H, in times one pass of DuckDB": {f"The worst, {title(worst[0])}": worst[1]} if worst else {},
    }
    columns = [panels for panels in (beside_dbsp, beside_flink | beside_duckdb) if any(panels.values())]
    drawn, height = [], TOP + BOTTOM
    for at, panels in enumerate(columns):
        top = 0
        for heading, rows in panels.items():
            if rows:
                drawn += [f'<g transform="translate({at * PANEL_WIDTH} {top})">', *panel(heading, rows), "</g>"]
                top += TOP + ROW_HEIGHT * len(rows) + AXIS_HEIGHT
        height = max(height, top + BOTTOM)
    width = PANEL_WIDTH * max(len(columns), 1)
    size = f'viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="{INK}">',
        "<title>Viewmill's speed beside dbsp, Flink and DuckDB</title>",
        box(0, 0, width, height, "#ffffff"),
        *drawn,
        text(12, height - 12, "One core each. A black mark is a target, and an orange bar misses it."),
        "</svg>\n",
    ]
    return "\n".join(lines)
