// One numeric column against another column: a line over times or numbers, and bars over labels.
// Positions are rounded to floats; the legend shows each value with all of its digits.

import { Exact, isNumeric, isTime, spelling } from "./api.js";
import { compact, element, say } from "./dom.js";
import { instant } from "./format.js";
import { colour } from "./theme.js";

/**
 * @import { Column, Relation, Row, Value } from "./api.js"
 * @typedef {Pick<Relation, "columns" | "key" | "order">} Layout
 * @typedef {{x: number, y: number | null, label: string, text: string}} Point
 */

const MAX_BARS = 40;
const MAX_HISTORY = 600;
const HEIGHT = 380;
const FONT = "12px Inter, Roboto, Arial, sans-serif";
/** In place of a column for x: the first row's value at each change since the page showed it. */
const HISTORY = -1;

/** @param {Column} column */
const title = ({ name, label }) => label ?? name;

/** @param {Value} value */
const text = (value) => (typeof value === "string" ? value : value === null ? "NULL" : spelling(value));

/** The columns that a reader most likely wants. @param {Layout} relation */
function defaults({ columns, key, order }) {
  const all = [...columns.keys()];
  const numbers = all.filter((index) => isNumeric(columns[index]));
  const labels = all.filter((index) => !numbers.includes(index) && !/[\]>]$/.test(columns[index].type));
  const figures = numbers.filter((index) => !key.includes(index));
  const y = figures.find((index) => index === order[0]?.column) ?? figures[0] ?? numbers[0];
  return { x: labels.find((index) => isTime(columns[index])) ?? key.find((index) => index !== y) ?? labels[0] ?? HISTORY, y, numbers };
}

export class Chart {
  #columns;
  #key;
  #x = element("select");
  #y = element("select");
  #note = element("p", { class: "quiet" });
  #blank = element("p", { class: "blank" });
  #area = element("div", { class: "plot", role: "img" });
  #resizes = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));
  /** @type {import("uplot") | null} */
  #plot = null;
  /** What the plot was made for, as it cannot change its kind or colours. */
  #madeFor = "";
  /** @type {Row[]} */
  #rows = [];
  #isWhole = true;
  /** @type {{at: number, row: Row}[]} */
  #history = [];
  /** @type {Point[]} */
  #points = [];

  /**
   * @param {HTMLElement} parent
   * @param {Layout} relation
   * @param {{x: string | null, y: string | null, chosen: (x: string, y: string) => void}} options Columns by name; an empty x is the history.
   */
  constructor(parent, relation, options) {
    const [{ columns }, usual] = [relation, defaults(relation)];
    this.#columns = columns;
    this.#key = relation.key;
    if (!usual.numbers.length) {
      parent.replaceChildren(element("p", { class: "blank" }, "There is no numeric column to chart."));
      return;
    }
    this.#x.append(...columns.map((column, index) => new Option(title(column), String(index))), new Option("time (first row)", String(HISTORY)));
    this.#y.append(...usual.numbers.map((index) => new Option(title(columns[index]), String(index))));
    this.#x.value = String(options.x === "" ? HISTORY : ([...columns.keys()].find((index) => columns[index].name === options.x) ?? usual.x));
    this.#y.value = String(usual.numbers.find((index) => columns[index].name === options.y) ?? usual.y);
    const toolbar = element("div", { class: "toolbar" }, element("label", {}, "Show", this.#y), element("label", {}, "by", this.#x), this.#note);
    toolbar.addEventListener("change", () => {
      options.chosen(columns[Number(this.#x.value)]?.name ?? "", columns[Number(this.#y.value)].name);
      this.#draw();
    });
    parent.replaceChildren(toolbar, this.#blank, this.#area);
    this.#resizes.observe(this.#area);
  }

  /** @param {Row[]} rows @param {boolean} isWhole */
  show(rows, isWhole) {
    this.#rows = rows;
    this.#isWhole = isWhole;
    if (rows.length) this.#history = [...this.#history.slice(1 - MAX_HISTORY), { at: Date.now() / 1000, row: rows[0] }];
    this.#draw();
  }

  restyle() {
    this.#madeFor = "";
    this.#draw();
  }

  destroy() {
    this.#resizes.disconnect();
    this.#plot?.destroy();
  }

  #draw() {
    const width = this.#area.clientWidth;
    if (!width) return;
    const [x, y] = [Number(this.#x.value), Number(this.#y.value)];
    const scale = x === HISTORY || isTime(this.#columns[x]) ? "time" : isNumeric(this.#columns[x]) ? "number" : "label";
    /** @type {(row: Row, column: number) => string} */
    const shown = (row, column) => this.#columns[column].format?.(row[column]) ?? text(row[column]);
    // One part of a key does not tell the points apart.
    const naming = this.#key.includes(x) ? [x, ...this.#key.filter((column) => column !== x && column !== y)] : [x];
    /** @type {(row: Row, at: number, label: string) => Point} */
    const point = (row, at, label) => ({ x: at, y: row[y] instanceof Exact ? row[y].rounded : null, label, text: shown(row, y) });
    const all = x === HISTORY
      ? this.#history.map(({ at, row }) => point(row, at, new Date(at * 1000).toISOString().slice(11, 23)))
      : this.#rows.slice(0, scale === "label" ? MAX_BARS : undefined).map((row, index) => {
        const at = scale === "label" ? index : scale === "time" ? instant(text(row[x])) / 1000 : Number(text(row[x]));
        return point(row, at, naming.map((column) => shown(row, column)).join(" · "));
      });
    const points = (this.#points = all.filter((each) => Number.isFinite(each.x)).sort((a, b) => a.x - b.x));
    // A line through several values at one x would only zigzag.
    const shape = scale === "label" ? "bars" : points.some((each, index) => each.x === points[index - 1]?.x) ? "dots" : "line";
    const isPart = x !== HISTORY && (!this.#isWhole || all.length < this.#rows.length);
    say(this.#note, [isPart ? `The first ${all.length.toLocaleString("en")} rows.` : "", scale === "time" ? "Times are in UTC." : ""].join(" ").trim());
    say(this.#blank, points.length ? "" : "No rows to chart.");
    const [across, up] = [x === HISTORY ? "time" : naming.map((column) => title(this.#columns[column])).join(" · "), title(this.#columns[y])];
    this.#area.ariaLabel = `Chart of ${up} by ${across}, with ${points.length} values`;

    const wanted = points.length ? `${x} ${y} ${shape}` : "none";
    if (wanted !== this.#madeFor) {
      this.#plot?.destroy();
      this.#plot = points.length ? new uPlot(this.#options({ width, across, up, scale, shape }), [[], []], this.#area) : null;
      this.#madeFor = wanted;
    }
    if (this.#plot?.width !== width) this.#plot?.setSize({ width, height: HEIGHT });
    this.#plot?.setData([points.map((each) => each.x), points.map((each) => each.y)]);
  }

  /**
   * @param {{width: number, across: string, up: string, scale: string, shape: string}} plan
   * @returns {import("uplot").Options}
   */
  #options({ width, across, up, scale, shape }) {
    const [accent, line] = [colour("accent"), colour("line")];
    const wash = (/** @type {number} */ alpha) => accent.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);
    const axis = { stroke: colour("quiet"), font: FONT, ticks: { show: false }, grid: { stroke: line, width: 1 } };
    /** @type {(part: "label" | "text") => import("uplot").Series.Value} */
    const legend = (part) => (_plot, _value, _series, index) => (index === null ? "–" : (this.#points[index]?.[part] ?? "–"));
    /** @type {import("uplot").Axis} */
    const labels = {
      splits: (plot) => this.#points.map(({ x }) => x).filter((x) => x % Math.ceil((this.#points.length * 48) / plot.width) === 0),
      values: (plot, splits) => splits.map((x) => {
        const [label, room] = [this.#points[x]?.label ?? "", Math.floor((plot.width - 70) / splits.length / 7)];
        return label.length > room ? `${label.slice(0, room - 1)}…` : label;
      }),
    };
    const isBars = shape === "bars";
    const { format } = this.#columns[Number(this.#y.value)];
    const tick = (/** @type {number} */ value) => format?.(new Exact(String(value))) ?? compact(value);
    return {
      width,
      height: HEIGHT,
      padding: [12, 20, 0, 0],
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
      cursor: { y: false, drag: { x: false, y: false }, ...(isBars ? { x: false, points: { show: false } } : {}) },
      scales: {
        x: { time: scale === "time", ...(isBars ? { range: () => [-0.5, this.#points.length - 0.5] } : {}) },
        y: { range: (_plot, least, most) => [Math.min(0, least * 1.08), Math.max(0, most * 1.08) || (least < 0 ? 0 : 1)] },
      },
      axes: [
        { ...axis, grid: { show: false }, ...(isBars ? { ...labels, size: 32 } : { space: 90 }) },
        { ...axis, size: (_plot, ticks) => Math.max(56, ...(ticks ?? []).map((each) => each.length * 7 + 16)), space: 48, values: (_plot, splits) => splits.map(tick) },
      ],
      series: [
        { label: across, value: legend("label") },
        {
          label: up,
          value: legend("text"),
          stroke: accent,
          fill: wash(isBars ? 0.85 : 0.12),
          width: isBars ? 0 : 2,
          ...(isBars ? { paths: uPlot.paths.bars?.({ size: [0.62, 72], radius: 0.06 }), points: { show: false } } : { points: { fill: accent } }),
          ...(shape === "dots" ? { paths: () => null, points: { show: true, fill: accent } } : {}),
        },
      ],
    };
  }
}
