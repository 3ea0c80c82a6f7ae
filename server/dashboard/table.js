// A table of rows that the page holds, such as a console's result. It is sorted and paged here.

import { Exact } from "./api.js";
import { Grid, PAGE_ROWS } from "./grid.js";

/**
 * @import { Column, Row, Value } from "./api.js"
 *
 * @typedef {object} Options
 * @property {string} label
 * @property {number[]} [key] The columns that tell a row from the others.
 * @property {number[]} [descending] Columns in whose descending order the rows arrive. They are sorted by the rows'
 *   places, because their text would give another order.
 */

const SECONDS = { year: 360 * 86_400, mon: 30 * 86_400, day: 86_400 };

/** @template {string | number | bigint} T @param {T} a @param {T} b */
const natural = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

/** @param {string} interval As in `1 year 2 mons -3 days 04:05:06.5`. */
function seconds(interval) {
  const [, sign, hours, minutes, rest] = /(-?)(\d+):(\d+):([\d.]+)/.exec(interval) ?? ["", "", 0, 0, 0];
  const clock = (sign ? -1 : 1) * (Number(hours) * 3600 + Number(minutes) * 60 + Number(rest));
  const count = (/** @type {string} */ unit) => Number(new RegExp(`(-?\\d+) ${unit}`).exec(interval)?.[1] ?? 0);
  return Object.entries(SECONDS).reduce((sum, [unit, length]) => sum + length * count(unit), clock);
}

/**
 * Orders two values of one type as SQL does.
 * @param {Value} a @param {Value} b @param {string} type
 * @returns {number}
 */
function compare(a, b, type) {
  if (a === null || b === null) return Number(b === null) - Number(a === null);
  if (a instanceof Exact && b instanceof Exact) {
    // Numbers that round alike but are spelled differently are long integers or decimals of one scale.
    const isClose = a.rounded === b.rounded && a.text !== b.text && !/e/i.test(a.text + b.text);
    if (!isClose) return natural(a.rounded, b.rounded);
    return natural(BigInt(a.text.replace(".", "")), BigInt(b.text.replace(".", "")));
  }
  if (a instanceof Map && b instanceof Map) return compare([...a.values()], [...b.values()], "");
  if (Array.isArray(a) && Array.isArray(b)) {
    for (let index = 0; index < Math.min(a.length, b.length); index++) {
      const order = compare(a[index], b[index], type.slice(0, -2));
      if (order) return order;
    }
    return a.length - b.length;
  }
  if (type === "DOUBLE" || type === "REAL") {
    const places = ["-Infinity", "finite", "Infinity", "NaN"];
    const place = (/** @type {Value} */ value) => places.indexOf(typeof value === "string" ? value : "finite");
    return place(a) - place(b);
  }
  return type === "INTERVAL" ? natural(seconds(String(a)), seconds(String(b))) : natural(String(a), String(b));
}

export class Table {
  /** @type {Row[]} */
  #given = [];
  #isWhole = true;
  #page = 0;
  #columns;
  #descending;
  #grid;

  /** @param {HTMLElement} parent @param {Column[]} columns @param {Options} options */
  constructor(parent, columns, { label, key, descending = [] }) {
    this.#columns = columns;
    this.#descending = descending;
    const turned = (/** @type {number} */ page) => this.#turn(page);
    this.#grid = new Grid(parent, columns, { label, key, sorted: () => turned(0), turned });
  }

  /**
   * @param {Row[]} rows They keep their order until the user sorts them.
   * @param {{isWhole: boolean}} state Whether these are all the rows, or only the first.
   */
  show(rows, { isWhole }) {
    this.#given = rows;
    this.#isWhole = isWhole;
    this.#draw(true);
  }

  /** @param {number} page */
  #turn(page) {
    this.#page = page;
    this.#draw(false);
  }

  #sorted() {
    if (!this.#grid.sort) return this.#given;
    const { column, descending } = this.#grid.sort;
    if (this.#descending.includes(column)) return descending ? this.#given : this.#given.toReversed();
    const sign = descending ? -1 : 1;
    return this.#given.toSorted((a, b) => sign * compare(a[column], b[column], this.#columns[column].type));
  }

  /** @param {boolean} isUpdate */
  #draw(isUpdate) {
    const total = this.#given.length;
    this.#page = Math.max(0, Math.min(this.#page, Math.ceil(total / PAGE_ROWS) - 1));
    const first = this.#page * PAGE_ROWS;
    this.#grid.showRows(this.#sorted().slice(first, first + PAGE_ROWS), isUpdate);
    this.#grid.showPlace({ page: this.#page, pageRows: PAGE_ROWS, total, isWhole: this.#isWhole });
  }
}
