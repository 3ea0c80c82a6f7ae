// The controls that say what a chart shows. They start from the address, or else from what a reader
// most likely wants, and give a plan for chart-query.js.

import { isNumeric, isTime } from "./api.js";
import { element } from "./dom.js";
import { isNested } from "./filter-sql.js";
import { offeredGrains } from "./grains.js";

/**
 * @import { SortKey } from "./api.js"
 * @import { Plan } from "./chart-query.js"
 * @import { Field } from "./filter-sql.js"
 *
 * @typedef {object} Subject A relation, or what the explorer has picked from a metric view.
 * @property {string} path What follows FROM.
 * @property {Field[]} columns
 * @property {number[]} key
 * @property {SortKey[]} order
 * @property {boolean} [is_metric]
 */

const AGGREGATES = { sum: "sum of", avg: "average of", min: "least", max: "greatest", count: "count of rows" };

/** @param {Field} column */
export const title = ({ name, label }) => label ?? name;

/** Such numbers are names: they neither add up nor lie along a line. @param {Field} column */
const isIdentifier = (column) => isNumeric(column) && /(^|_)(id|key)$/i.test(column.name);

/** The columns that a chart can show. @param {Subject} subject */
export function figuresOf({ columns, is_metric: isMetric }) {
  return columns.filter((column) => isNumeric(column) && (!isMetric || column.kind === "measure"));
}

/** @param {Subject} subject */
const groupingsOf = ({ columns }) => columns.filter((column) => column.kind !== "measure" && !isNested(column));

/** @param {Subject} subject */
const keysOf = (subject) => groupingsOf(subject).filter((each) => subject.key.includes(subject.columns.indexOf(each)));

/** It is undefined if there is nothing better to show than a count. @param {Subject} subject */
function usualY(subject) {
  const amounts = figuresOf(subject).filter((column) => (
    column.kind === "measure" || !(keysOf(subject).includes(column) || isIdentifier(column))));
  return amounts.find((column) => column === subject.columns[subject.order[0]?.column]) ?? amounts[0];
}

/** It is undefined if there is nothing better to show than a history. @param {Subject} subject */
function usualX(subject) {
  const keys = keysOf(subject);
  const all = groupingsOf(subject);
  const isLabel = (/** @type {Field} */ column) => !isNumeric(column);
  return keys.find(isTime) ?? keys.find(isLabel) ?? all.find(isTime) ?? all.find(isLabel) ?? keys[0];
}

/**
 * Fills a list, and selects the first of the wanted values that it has.
 * @param {HTMLSelectElement} select
 * @param {string[][]} options The value and the label of each.
 * @param {(string | null | undefined)[]} wanted
 */
function offer(select, options, ...wanted) {
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  select.value = wanted.find((value) => options.some((option) => option[0] === value)) ?? options[0]?.[0] ?? "";
}

/** @param {Field[]} columns */
const named = (columns) => columns.map((column) => [column.name, title(column)]);

export class Controls {
  #subject;
  #aggregate = element("select", { "aria-label": "Aggregate" });
  #y = element("select", { "aria-label": "Show" });
  #x = element("select", { "aria-label": "by" });
  #step = element("select", { "aria-label": "Step" });
  #series = element("select", { "aria-label": "Split by" });
  #split = element("span", {}, "split by", this.#series);
  root = element("div", { class: "toolbar chart-controls" },
    element("span", {}, "Show", this.#aggregate, this.#y),
    element("span", {}, "by", this.#x, this.#step),
    this.#split);

  /**
   * @param {Subject} subject
   * @param {URLSearchParams} link An empty `x` asks for the history, and an empty `series` for no split.
   * @param {(link: Record<string, string | null>) => void} changed
   */
  constructor(subject, link, changed) {
    this.#subject = subject;
    const figures = figuresOf(subject);
    const aggregates = Object.entries(AGGREGATES).filter(([name]) => figures.length > 0 || name === "count");
    const hasAmount = usualY(subject) || figures.some(({ name }) => name === link.get("y"));
    offer(this.#aggregate, aggregates, link.get("aggregate"), hasAmount ? "sum" : "count");
    offer(this.#y, named(figures), link.get("y"), usualY(subject)?.name);
    const axes = [...named(groupingsOf(subject)), ["", "time, from now on"]];
    offer(this.#x, axes, link.get("x"), usualX(subject)?.name, "");
    this.#suitX(link.get("step"), link.get("series"));
    this.#hideUnused();
    this.root.addEventListener("change", ({ target }) => {
      if (target === this.#x) this.#suitX(null, null);
      this.#hideUnused();
      changed(this.#link());
    });
  }

  /** @returns {Plan} */
  get plan() {
    const x = this.#column(this.#x);
    const step = this.#step.value;
    const aggregate = /** @type {Plan["aggregate"]} */ (this.#subject.is_metric ? "measure" : this.#aggregate.value);
    const y = aggregate === "count" ? null : this.#column(this.#y);
    const plan = { x, y, aggregate, series: this.#column(this.#series) };
    if (!x) return { ...plan, axis: "history" };
    if (!isTime(x)) return { ...plan, axis: step === "line" ? "number" : "categories" };
    return { ...plan, axis: "time", grain: x.grain ?? offeredGrains(x.type).find(({ name }) => name === step) };
  }

  /** @param {HTMLSelectElement} select */
  #column(select) {
    return this.#subject.columns.find(({ name }) => name === select.value) ?? null;
  }

  /** Offers the steps and the series that suit the axis. @param {string | null} step @param {string | null} series */
  #suitX(step, series) {
    const x = this.#column(this.#x);
    if (x && isNumeric(x)) {
      offer(this.#step, [["line", "as a line"], ["bars", "as bars"]], step, isIdentifier(x) ? "bars" : "line");
    } else if (x && isTime(x) && !x.grain) {
      const grains = offeredGrains(x.type).map(({ name }) => [name, `per ${name}`]);
      offer(this.#step, [["auto", "automatic steps"], ...grains], step);
    } else {
      offer(this.#step, []);
    }
    const others = x ? groupingsOf(this.#subject).filter((column) => column !== x) : [];
    // One part of a key does not tell the rows apart, so another part makes the series.
    const keys = keysOf(this.#subject);
    const usual = x && keys.includes(x) ? keys.find((column) => column !== x) : undefined;
    offer(this.#series, [["", "nothing"], ...named(others)], series, usual?.name);
  }

  #hideUnused() {
    this.#aggregate.hidden = Boolean(this.#subject.is_metric);
    this.#y.hidden = !this.plan.y;
    this.#step.hidden = this.#step.length === 0;
    this.#split.hidden = this.#series.length === 1;
  }

  #link() {
    return {
      x: this.#x.length > 1 ? this.#x.value : null,
      y: this.#y.hidden ? null : this.#y.value,
      aggregate: this.#aggregate.hidden || this.#aggregate.value === "sum" ? null : this.#aggregate.value,
      step: this.#step.hidden || this.#step.value === "auto" ? null : this.#step.value,
      series: this.#split.hidden ? null : this.#series.value,
    };
  }
}
