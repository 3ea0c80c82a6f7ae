"""The ratios to dbsp and Flink as SVG bars. The scale is logarithmic and starts at 1, so a loss points left."""

from collections.abc import Iterator
from math import ceil, floor, log2

from peers.results import Results
from peers.tables import figure, title
from peers.targets import Ratio, nexmark_mean, ratio

PANEL_WIDTH, LABEL_WIDTH, BARS_WIDTH = 460, 190, 220
ROW_HEIGHT, TOP, BOTTOM = 18, 40, 52
INK, GRID, BAR, MISSED = "#1f2328", "#d8dee4", "#2f6fba", "#c9510c"


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def panel(left: int, heading: str, bars: dict[str, Ratio]) -> Iterator[str]:
    powers = [log2(value) for bar in bars.values() for value in (1, 2, bar.value, bar.at_least or 1)]
    least, most = floor(min(powers)), ceil(max(powers))

    def place(value: float) -> float:
        return left + LABEL_WIDTH + (log2(value) - least) / (most - least) * BARS_WIDTH

    yield text(left + 12, 22, heading, weight="bold")
    for power in range(least, most + 1):
        yield box(place(2.0**power), TOP - 4, 1, len(bars) * ROW_HEIGHT + 4, GRID if power else INK)
        yield text(
            place(2.0**power), TOP + len(bars) * ROW_HEIGHT + 14, f"{'1/' * (power < 0)}{2 ** abs(power)}", "middle"
        )
    for row, (label, bar) in enumerate(bars.items()):
        y, (start, end) = TOP + row * ROW_HEIGHT, sorted([place(1), place(bar.value)])
        yield text(left + LABEL_WIDTH - 8, y + 10, label, "end")
        yield box(start, y, end - start, 12, MISSED if bar.is_missed else BAR)
        if bar.at_least:
            yield box(place(bar.at_least) - 1, y - 2, 2, 16, INK)
        yield text(left + PANEL_WIDTH - 12, y + 10, figure(bar.value), "end")


def svg(results: Results) -> str:
    def bars(family: str) -> dict[str, Ratio]:
        cases = {case: sides for case, sides in results.cases.items() if case.startswith(family)}
        return {title(case): found for case, sides in cases.items() if (found := ratio(case, sides))}

    mean = nexmark_mean(results.cases)
    panels = {
        "Times as fast as dbsp, with 20% retractions": bars("base"),
        "Times as fast as Flink, on Nexmark": bars("nexmark") | ({"Geometric mean": mean[0]} if mean else {}),
    }
    drawn = [(heading, rows) for heading, rows in panels.items() if rows]
    width, height = PANEL_WIDTH * max(len(drawn), 1), TOP + ROW_HEIGHT * max(map(len, panels.values())) + BOTTOM
    size = f'viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="{INK}">',
        "<title>Viewmill's speed beside dbsp and Flink</title>",
        box(0, 0, width, height, "#ffffff"),
        *(line for at, (heading, rows) in enumerate(drawn) for line in panel(at * PANEL_WIDTH, heading, rows)),
        text(12, height - 12, "One core each. A black mark is a target, and an orange bar misses it."),
        "</svg>\n",
    ]
    return "\n".join(lines)
