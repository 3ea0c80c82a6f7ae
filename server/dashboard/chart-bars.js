// Draws categories as horizontal bars, which leave room for long names on any screen. Series are
// stacked if they can be added up, and otherwise lie side by side.

import { spelling } from "./api.js";
import { paint } from "./chart-legend.js";
import { isAdditive, MAX_CATEGORIES, toNumber } from "./chart-query.js";
import { element } from "./dom.js";
import { amountOf, labelOf, nameOf } from "./format.js";

/**
 * @import { Value } from "./api.js"
 * @import { Legend, Series } from "./chart-legend.js"
 * @import { Cell, Figures, Plan } from "./chart-query.js"
 * @typedef {{series: Series, value: Value, from: number, to: number}} Segment
 * @typedef {{segments: Segment[], value: Value}} Bar
 * @typedef {{key: string, label: string, bars: Bar[], size: number}} Category
 */

/** A value that is NULL or not finite is written out, and has no length. @param {Value} value */
const lengthOf = (value) => toNumber(value) || 0;

/**
 * Lays gains end to end to the right of zero, and losses to its left.
 * @param {{series: Series, value: Value}[]} parts
 */
function stack(parts) {
  let gains = 0;
  let losses = 0;
  return parts.map((part) => {
    const length = lengthOf(part.value);
    const from = length < 0 ? losses + length : gains;
    if (length < 0) losses += length;
    else gains += length;
    return { ...part, from, to: from + Math.abs(length) };
  });
}

export class Bars {
  #list = element("ol", { class: "bars" });
  #plan;
  #legend;
  /** @type {Category[]} */
  #categories = [];
  /** The key of the category that the legend reads out. @type {string | undefined} */
  #pointed;

  /** @param {HTMLElement} parent @param {Plan} plan @param {Legend} legend */
  constructor(parent, plan, legend) {
    this.#plan = plan;
    this.#legend = legend;
    legend.root.hidden = !plan.series;
    parent.replaceChildren(legend.root, this.#list);
    this.#list.addEventListener("pointerover", ({ target }) => {
      this.#pointed = /** @type {HTMLElement} */ (target).closest("li")?.dataset.key ?? this.#pointed;
      this.#readOut();
    });
  }

  /** @param {Figures} figures */
  show({ cells }) {
    const ranks = new Set(cells.map(({ xRank }) => xRank).filter((rank) => rank <= MAX_CATEGORIES));
    this.#categories = [...ranks].map((rank) => this.#category(cells.filter(({ xRank }) => xRank === rank)));
    this.#categories.sort((a, b) => b.size - a.size);
    const segments = this.#categories.flatMap(({ bars }) => bars.flatMap((bar) => bar.segments));
    const least = Math.min(0, ...segments.map(({ from }) => from));
    const most = Math.max(0, ...segments.map(({ to }) => to));
    const place = (/** @type {number} */ value) => (100 * (value - least)) / (most - least || 1);
    this.#list.style.setProperty("--zero", `${place(0)}%`);
    this.#list.replaceChildren(...this.#categories.map((category) => this.#row(category, place)));
    this.#readOut();
  }

  /** @param {Cell[]} cells Those of one category. @returns {Category} */
  #category(cells) {
    const [{ x, total }] = cells;
    const parts = this.#legend.series.flatMap((series) => (
      cells.filter(({ seriesRank }) => seriesRank === series.rank).map(({ y }) => ({ series, value: y }))));
    const bars = isAdditive(this.#plan)
      ? [{ segments: stack(parts), value: total }]
      : parts.map((part) => ({ segments: stack([part]), value: part.value }));
    const size = Math.max(-Number.MAX_VALUE, ...bars.map(({ value }) => lengthOf(value)));
    return { key: spelling(x), label: nameOf(x, this.#plan.x ?? {}), bars, size };
  }

  /** @param {Value} value */
  #amount(value) {
    return amountOf(value, this.#plan.y ?? {});
  }

  /** @param {Category} category @param {(value: number) => number} place From 0 to 100. */
  #row({ key, label, bars }, place) {
    const lines = bars.flatMap(({ segments, value }) => {
      const pieces = segments.map(({ series, value, from, to }) => {
        const title = `${series.label}: ${this.#amount(value)}`;
        const piece = paint(element("span", this.#plan.series ? { title, role: "img" } : {}), series);
        piece.style.left = `${place(from)}%`;
        piece.style.width = `${place(to) - place(from)}%`;
        return piece;
      });
      const amount = element("span", { class: "bar-value", title: labelOf(value, {}) }, this.#amount(value));
      return [element("span", { class: "bar-track" }, ...pieces), amount];
    });
    const isAbsent = key === "null" || key === '""';
    const name = element("span", { class: isAbsent ? "bar-label absent" : "bar-label", title: label }, label);
    name.style.gridRow = `span ${Math.max(1, bars.length)}`;
    return element("li", { class: bars.length > 1 ? "bar-row grouped" : "bar-row", "data-key": key }, name, ...lines);
  }

  #readOut() {
    const category = this.#categories.find(({ key }) => key === this.#pointed) ?? this.#categories[0];
    const segments = category.bars.flatMap((bar) => bar.segments);
    this.#legend.show(category.label, (series) => {
      const segment = segments.find((each) => each.series === series);
      return segment ? this.#amount(segment.value) : "–";
    });
  }
}
