// Draws lines over times or numbers, with uPlot. Positions are rounded to floats, but the legend
// reads out the server's own values: those under the pointer, or else the last.

import { numberTicks, timeTicks } from "./chart-axes.js";
import { toNumber } from "./chart-query.js";
import { element } from "./dom.js";
import { amountOf } from "./format.js";
import { colour } from "./theme.js";

/**
 * @import { Tick } from "./chart-axes.js"
 * @import { Legend, Series } from "./chart-legend.js"
 * @import { Points } from "./chart-points.js"
 * @import { Plan } from "./chart-query.js"
 * @typedef {import("uplot")} Plot
 */

const FONT = "12px Inter, Roboto, Arial, sans-serif";
const CHARACTER_PX = 7;
const X_TICK_PX = 80;
const Y_TICK_PX = 44;

/**
 * The points that no line leads to or from, which would not be seen without a dot.
 * @param {ArrayLike<number | null | undefined>} values A line passes over `undefined`, and breaks at `null`.
 */
function lonePoints(values) {
  const stops = Array.from(values, (_, index) => index).filter((index) => values[index] !== undefined);
  const hasValue = (/** @type {number} */ stop) => typeof values[stops[stop]] === "number";
  return stops.filter((_, stop) => hasValue(stop) && !hasValue(stop - 1) && !hasValue(stop + 1));
}

export class Lines {
  #area = element("div", { class: "lines", role: "img" });
  #plan;
  #legend;
  /** @type {Points} */
  #data = { points: [], hasGaps: false };
  /** @type {Plot | null} */
  #plot = null;
  /** They are found together with the axis's range. @type {Tick[]} */
  #yTicks = [];
  /** The colours that the plot was made with, as it cannot change them. */
  #colours = "";
  #system = matchMedia("(prefers-color-scheme: dark)");
  #themes = new MutationObserver(() => this.#restyle());
  #sizes = new ResizeObserver(() => requestAnimationFrame(() => this.#plot?.setSize(this.#size())));

  /** @param {HTMLElement} parent @param {Plan} plan @param {Legend} legend */
  constructor(parent, plan, legend) {
    this.#plan = plan;
    this.#legend = legend;
    parent.replaceChildren(legend.root, this.#area);
    this.#system.addEventListener("change", this.#restyle);
    this.#themes.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    this.#sizes.observe(this.#area);
  }

  /** @param {Points} data It has at least one point. */
  show(data) {
    this.#data = data;
    const { points, hasGaps } = data;
    const lines = this.#legend.series.map(({ rank }) => points.map(({ values }) => {
      if (!values.has(rank)) return hasGaps ? null : undefined;
      const value = toNumber(values.get(rank) ?? null);
      return Number.isNaN(value) ? null : value;
    }));
    const colours = this.#legend.series.map((series) => series.colour).join();
    if (colours !== this.#colours) {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(), [[], ...lines.map(() => [])], this.#area);
      this.#colours = colours;
    }
    this.#plot?.setData([points.map(({ at }) => at), ...lines]);
    this.#readOut();
  }

  stop() {
    this.#system.removeEventListener("change", this.#restyle);
    this.#themes.disconnect();
    this.#sizes.disconnect();
    this.#plot?.destroy();
    this.#plot = null;
  }

  #restyle = () => {
    this.#colours = "";
    this.show(this.#data);
  };

  #size() {
    return { width: this.#area.clientWidth, height: this.#area.clientHeight };
  }

  #readOut() {
    const { points } = this.#data;
    const point = points[this.#plot?.cursor.idx ?? -1] ?? points[points.length - 1];
    this.#legend.show(point.label(), ({ rank }) => {
      const value = point.values.get(rank);
      return value === undefined ? "–" : amountOf(value, this.#plan.y ?? {});
    });
  }

  /** @param {Plot} plot */
  #xTicks(plot) {
    const { points, grain } = this.#data;
    const first = points[0].at;
    const last = points[points.length - 1].at;
    const room = Math.max(2, Math.floor(plot.width / X_TICK_PX) - 1);
    const isWhole = points.every(({ at }) => Number.isInteger(at));
    const ticks = this.#plan.axis === "number"
      ? numberTicks(first, last, room, { isWhole, format: this.#plan.x?.format, mayBeYears: true })
      : timeTicks(first, last, room, grain);
    // A screen reader cannot see what is on a canvas.
    this.#area.ariaLabel = `Lines, with ticks at ${ticks.map(({ text }) => text.replace("\n", " ")).join("; ")}`;
    return ticks;
  }

  /**
   * The axis takes in zero, so that heights are in proportion to the values, and has a tick at each end.
   * @param {Plot} plot @param {number} least @param {number} most
   * @returns {[number, number]}
   */
  #yRange(plot, least, most) {
    const [from, to] = least || most ? [Math.min(0, least), Math.max(0, most)] : [0, 1];
    const isWhole = plot.data.slice(1).every((line) => Array.from(line).every((value) => !((value ?? 0) % 1)));
    const room = Math.max(2, Math.floor(this.#size().height / Y_TICK_PX) - 1);
    this.#yTicks = numberTicks(from, to, room, { isWhole, format: this.#plan.y?.format, encloses: true });
    const [bottom, top] = [this.#yTicks[0], this.#yTicks[this.#yTicks.length - 1]];
    this.#area.ariaDescription = `The axis of values runs from ${bottom.text} to ${top.text}`;
    return [Math.min(from, bottom.at), Math.max(to, top.at)];
  }

  /** Leaves a margin at each end, so that no dot is cut in half. @returns {[number, number]} */
  #xRange() {
    const { points } = this.#data;
    const first = points[0].at;
    const last = points[points.length - 1].at;
    const margin = (last - first) / 50 || Math.max(1, Math.abs(last) * 1e-9);
    return [first - margin, last + margin];
  }

  /** @param {(plot: Plot) => Tick[]} ticksOf @returns {import("uplot").Axis} */
  #axis(ticksOf) {
    return {
      stroke: colour("quiet"),
      font: FONT,
      ticks: { show: false },
      grid: { stroke: colour("line"), width: 1 },
      splits: (plot) => ticksOf(plot).map(({ at }) => at),
      values: (plot) => ticksOf(plot).map(({ text }) => text),
    };
  }

  /** @param {Series} series @returns {import("uplot").Series} */
  #line(series) {
    const stroke = colour(series.colour);
    return {
      stroke,
      width: 2,
      // A figure keeps its value until it changes, so a slope would show values that it never had.
      ...(this.#plan.axis === "history" && { paths: uPlot.paths.stepped?.({ align: 1, extend: true }) }),
      points: { fill: stroke, filter: (plot, index, hasRoom) => (hasRoom ? null : lonePoints(plot.data[index])) },
    };
  }

  /** @returns {import("uplot").Options} */
  #options() {
    /** @type {import("uplot").Axis.Size} */
    const size = (_plot, texts) => Math.max(3, ...(texts ?? []).map(({ length }) => length)) * CHARACTER_PX + 16;
    return {
      ...this.#size(),
      padding: [12, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      hooks: { setCursor: [() => this.#readOut()] },
      scales: {
        x: { time: false, range: () => this.#xRange() },
        y: { range: (plot, least, most) => this.#yRange(plot, least, most) },
      },
      axes: [
        { ...this.#axis((plot) => this.#xTicks(plot)), grid: { show: false }, size: 48 },
        { ...this.#axis(() => this.#yTicks), size },
      ],
      series: [{}, ...this.#legend.series.map((series) => this.#line(series))],
    };
  }
}
