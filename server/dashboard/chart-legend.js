// A chart's series: their colours, and the legend that names them and reads out their values.

import { spelling } from "./api.js";
import { isAdditive, MAX_SERIES } from "./chart-query.js";
import { counted, element } from "./dom.js";
import { nameOf } from "./format.js";

/**
 * @import { Figures, Plan } from "./chart-query.js"
 * @typedef {object} Series
 * @property {number} rank It is the `seriesRank` of its cells.
 * @property {string} label
 * @property {string} colour The name of a colour in chart.css.
 */

const COLOURS = Array.from({ length: MAX_SERIES }, (_, index) => `series-${index + 1}`);
const NATURAL = new Intl.Collator(undefined, { numeric: true });

/** @param {HTMLElement} target @param {Series} series */
export function paint(target, { colour }) {
  target.style.background = `var(--${colour})`;
  return target;
}

export class Legend {
  root = element("div", { class: "legend" });
  /** In the order shown. @type {Series[]} */
  series = [];
  /** Each series keeps its colour for as long as it is drawn, however its rank changes. @type {Map<string, string>} */
  #colours = new Map();
  #plan;
  #title;

  /** @param {Plan} plan @param {string} title What the values are, which names a lone series. */
  constructor(plan, title) {
    this.#plan = plan;
    this.#title = title;
    this.series = [{ rank: 1, label: title, colour: COLOURS[0] }];
  }

  /** Finds the series in a new answer. @param {Figures} figures */
  update({ cells, seriesCount }) {
    const column = this.#plan.series;
    if (!column) return;
    const kept = cells.filter(({ seriesRank }) => seriesRank <= MAX_SERIES);
    const values = new Map(kept.map(({ seriesRank, series }) => [seriesRank, series]));
    const found = Array.from(values, ([rank, value]) => ({ rank, key: spelling(value), value }));
    found.sort((a, b) => NATURAL.compare(a.key, b.key));
    this.#colours = new Map([...this.#colours].filter(([key]) => found.some((series) => series.key === key)));
    this.series = found.map(({ rank, key, value }) => {
      const taken = [...this.#colours.values()];
      const colour = this.#colours.get(key) ?? COLOURS.filter((each) => !taken.includes(each))[0];
      this.#colours.set(key, colour);
      return { rank, label: nameOf(value, column), colour };
    });
    if (seriesCount > MAX_SERIES && isAdditive(this.#plan)) {
      const label = counted(seriesCount - MAX_SERIES, "other");
      this.series.push({ rank: MAX_SERIES + 1, label, colour: "series-rest" });
    }
  }

  /**
   * @param {string} heading The category or the point that is read out.
   * @param {(series: Series) => string} valueOf
   */
  show(heading, valueOf) {
    const items = this.series.map((series) => element("li", {},
      paint(element("span", { class: "swatch" }), series),
      element("span", { class: "legend-label", title: series.label }, series.label),
      element("span", { class: "legend-value" }, valueOf(series))));
    const list = element("ul", { "aria-label": `Legend of ${this.#title}` }, ...items);
    this.root.replaceChildren(element("p", { class: "legend-heading" }, heading), list);
  }
}
