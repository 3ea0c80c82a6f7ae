// A live table of any size. The server sorts, filters and pages it, and sends the page of rows again when that
// changes. The order is total, so a row moves only when it or one before it changes.

import { Exact, explanation, quoted, Refusal } from "./api.js";
import { Grid, PAGE_ROWS } from "./grid.js";
import { watch } from "./socket.js";

/**
 * @import { Address } from "./address.js"
 * @import { Column, Health, Parameter, Result, SortKey } from "./api.js"
 * @typedef {{sql: string, parameters: Parameter[]}} Condition Its `sql` is empty when there is no filter.
 * @typedef {{health: Health | null, error: Error | null}} Report With neither, the rows are on their way.
 *
 * @typedef {object} Source
 * @property {string} label
 * @property {string} from What follows FROM.
 * @property {Parameter[]} [parameters] Those in `from`, which a condition's own follow.
 * @property {Column[]} columns
 * @property {number[]} [key]
 * @property {SortKey[]} [order]
 */

/** The order that the address asks for. @param {Source} source @param {Address} address */
function chosenSort({ columns }, address) {
  const route = address.route();
  const column = columns.findIndex(({ name }) => name === route.get("sort"));
  return column < 0 ? null : { column, descending: route.has("desc") };
}

/** @param {Source} source @param {SortKey | null} sort */
function orderClause({ columns, key = [], order = [] }, sort) {
  if (columns.length === 0) return "";
  // The key settles most ties, but a mask can make keys equal, so every other column follows it.
  const ties = [...key, ...columns.keys()].map((column) => ({ column, descending: false }));
  /** @type {SortKey[]} */
  const keys = [...(sort ? [sort] : []), ...order, ...ties];
  /** @type {Map<number, string>} */
  const terms = new Map();
  for (const { column, descending, nulls_first: nullsFirst } of keys) {
    if (terms.has(column)) continue;
    const nulls = nullsFirst === undefined ? "" : ` NULLS ${nullsFirst ? "FIRST" : "LAST"}`;
    terms.set(column, `${column + 1}${descending ? " DESC" : ""}${nulls}`);
  }
  return ` ORDER BY ${[...terms.values()].join(", ")}`;
}

/** @param {string} outputs @param {Source} source @param {Condition | undefined} condition */
function select(outputs, { from, parameters = [] }, condition) {
  return {
    sql: `SELECT ${outputs} FROM ${from}${condition?.sql ? ` WHERE ${condition.sql}` : ""}`,
    parameters: [...parameters, ...(condition?.parameters ?? [])],
  };
}

/**
 * The query for all of a table's pages, in the order shown.
 * @param {Source} source @param {Condition | undefined} condition @param {Address} address
 */
export function wholeQuery(source, condition, address) {
  // A grant on some of the columns does not cover `*`.
  const { sql, parameters } = select(source.columns.map(({ name }) => quoted(name)).join(", "), source, condition);
  return { sql: sql + orderClause(source, chosenSort(source, address)), parameters };
}

export class LiveTable {
  #parent;
  #source;
  #address;
  #reported;
  #grid;
  /** @type {Condition | undefined} */
  #condition;
  #page = 0;
  #pageRows = PAGE_ROWS;
  /** How many rows pass the filter, once that is known. @type {number | null} */
  #total = null;
  /** Whether the rows on the page are those of the present watch. */
  #isShown = false;
  /** @type {{stop: () => void} | null} */
  #rowsWatch = null;
  /** @type {{stop: () => void} | null} */
  #countWatch = null;

  /**
   * @param {HTMLElement} parent
   * @param {Source} source
   * @param {{address: Address, condition?: Condition, reported: (report: Report) => void}} options
   */
  constructor(parent, source, { address, condition, reported }) {
    this.#parent = parent;
    this.#source = source;
    this.#address = address;
    this.#reported = reported;
    this.#grid = new Grid(parent, source.columns, {
      label: source.label,
      key: source.key,
      leading: source.order?.[0],
      sort: chosenSort(source, address),
      sorted: () => this.#sorted(),
      turned: (page) => this.#turn(page),
    });
    this.filter(condition);
  }

  /** @param {Condition | undefined} condition */
  filter(condition) {
    this.#condition = condition;
    this.#total = null;
    this.#turn(0);
    this.#countWatch?.stop();
    this.#countWatch = watch(select("COUNT(*)", this.#source, condition), {
      result: ({ rows: [[count]] }) => this.#counted(count instanceof Exact ? count.rounded : 0),
      // Whatever fails the count fails the rows too, and is shown in their place.
      failed: () => {},
    });
  }

  stop() {
    this.#rowsWatch?.stop();
    this.#countWatch?.stop();
    this.#parent.replaceChildren();
  }

  #sorted() {
    const { sort } = this.#grid;
    this.#address.amend({ sort: sort && this.#source.columns[sort.column].name, desc: sort?.descending ? "1" : null });
    this.#turn(0);
  }

  /** @param {number} page */
  #turn(page) {
    this.#page = page;
    this.#isShown = false;
    this.#grid.markOutdated();
    const { sql, parameters } = wholeQuery(this.#source, this.#condition, this.#address);
    const paged = `${sql} LIMIT ${this.#pageRows} OFFSET ${page * this.#pageRows}`;
    this.#rowsWatch?.stop();
    this.#rowsWatch = watch({ sql: paged, parameters }, {
      result: (result) => this.#show(result),
      failed: (error) => this.#fail(error),
    });
  }

  /** @param {Result} result */
  #show({ rows, is_cut: isCut, health }) {
    if (isCut && this.#pageRows > 1) return this.#shrinkPages(Math.max(1, rows.length));
    this.#grid.showRows(rows, this.#isShown);
    if (isCut && rows.length === 0) this.#grid.showFailure("This row is too large to show. Export it instead.");
    this.#isShown = true;
    this.#showPlace();
    this.#reported({ health, error: null });
  }

  /** Rows so large that the server cut a page short get smaller pages, or some could not be reached. */
  #shrinkPages(/** @type {number} */ pageRows) {
    const first = this.#page * this.#pageRows;
    this.#pageRows = pageRows;
    this.#turn(Math.floor(first / pageRows));
  }

  /** @param {Error} error */
  #fail(error) {
    // Rows outlast a lost connection, which the page announces, but not a refusal.
    if (error instanceof Refusal) {
      this.#isShown = false;
      this.#grid.showFailure(explanation(error));
    }
    this.#reported({ health: null, error });
  }

  /** @param {number} total */
  #counted(total) {
    this.#total = total;
    const lastPage = Math.max(0, Math.ceil(total / this.#pageRows) - 1);
    if (this.#page > lastPage) this.#turn(lastPage);
    else this.#showPlace();
  }

  #showPlace() {
    if (!this.#isShown || this.#total === null) return;
    this.#grid.showPlace({ page: this.#page, pageRows: this.#pageRows, total: this.#total, isWhole: true });
  }
}
