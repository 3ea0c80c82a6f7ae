// The controls that edit filters, for a relation's rows and for the metric explorer.
// filter-sql.js says what the filters mean.

import { isNumeric, isTime, quoted } from "./api.js";
import { button, element, say } from "./dom.js";
import {
  filterSql, isNested, isPercentage, OPERATORS, operatorsOf, readFilter, shifted, takesValue, term, unpack,
  writeFilter,
} from "./filter-sql.js";
import { labelOf } from "./format.js";
import { watch } from "./socket.js";

/**
 * @import { Field, Filter } from "./filter-sql.js"
 * @import { Condition } from "./live.js"
 *
 * @typedef {object} Hooks
 * @property {() => string} from What follows FROM in a query that suggests a column's values.
 * @property {() => void} changed
 */

const MAX_SUGGESTIONS = 200;
/** A blank input has no value, so the empty string is typed as `""`. Text of only such pairs takes one pair more. */
const QUOTE_PAIRS = /^("")*$/;
/** Each list of suggestions needs an id of its own in the page. */
let lastListId = 0;

/** @param {Field} column */
function placeholder(column) {
  if (isTime(column)) return "YYYY-MM-DD";
  if (isPercentage(column)) return "percent";
  return isNumeric(column) ? "number" : "value";
}

/** A value as its input shows it. @param {string} value @param {Field} column */
function toInput(value, column) {
  if (isPercentage(column)) return `${shifted(value, 2)}%`;
  return column.type === "TEXT" && QUOTE_PAIRS.test(value) ? `""${value}` : value;
}

/**
 * The value that an input's text stands for, or null if it is blank. Spaces count only in text.
 * @param {string} text @param {Field} column
 */
function fromInput(text, column) {
  if (text === "") return null;
  if (column.type === "TEXT") return QUOTE_PAIRS.test(text) ? text.slice(2) : text;
  return (isPercentage(column) ? shifted(text.replace("%", "").trim(), -2) : text.trim()) || null;
}

/** One filter: a column, an operator, and an input for each value. */
class FilterRow {
  root = element("span", { class: "filter" });
  #columns;
  #hooks;
  #subject = element("select", { "aria-label": "Filter on" });
  #operator = element("select", { "aria-label": "Operator" });
  /** Each holds an input, and the word that joins it to the one before. @type {HTMLElement[]} */
  #slots = [];
  #more = button("", () => this.#addValue("").focus(), { "aria-label": "Add a value", class: "more-values" });
  #suggestions = element("datalist", { id: `suggestions-${++lastListId}` });
  /** @type {{stop: () => void} | null} */
  #search = null;

  /** @param {Field[]} columns @param {Filter} filter @param {Hooks & {removed: () => void}} hooks */
  constructor(columns, filter, hooks) {
    this.#columns = columns;
    this.#hooks = hooks;
    this.#subject.append(...columns.map(({ name, label }) => new Option(label ?? name)));
    this.#subject.selectedIndex = columns.indexOf(filter.column);
    const remove = button("×", hooks.removed, { "aria-label": "Remove filter" });
    this.root.append(this.#subject, this.#operator, this.#suggestions, this.#more, remove);
    this.#reset(filter.operator, filter.values);
    this.root.addEventListener("change", ({ target }) => {
      if (target === this.#subject) this.#reset(this.#operator.value, []);
      if (target === this.#operator) this.#suitOperator();
      hooks.changed();
    });
  }

  get #column() {
    return this.#columns[this.#subject.selectedIndex];
  }

  /** @returns {Filter} */
  get filter() {
    const inputs = this.#slots.filter((slot) => !slot.hidden).flatMap((slot) => [...slot.querySelectorAll("input")]);
    const values = inputs.map(({ value }) => fromInput(value, this.#column)).filter((value) => value !== null);
    return { column: this.#column, operator: this.#operator.value, values };
  }

  focus() {
    this.#subject.focus();
  }

  /** Lays the controls out for the chosen column. @param {string} operator @param {string[]} values */
  #reset(operator, values) {
    const names = operatorsOf(this.#column);
    this.#operator.replaceChildren(...names.map((name) => new Option(OPERATORS[name].label, name)));
    this.#operator.value = names.includes(operator) ? operator : names[0];
    this.#search?.stop();
    this.#suggestions.replaceChildren();
    for (const slot of this.#slots.splice(0)) slot.remove();
    for (const value of values) this.#addValue(toInput(value, this.#column));
    if (!values.length) this.#addValue("");
  }

  /** @param {string} value */
  #addValue(value) {
    const input = element("input", {
      "aria-label": "Value", autocomplete: "off", list: this.#suggestions.id, placeholder: placeholder(this.#column),
    });
    const slot = element("span", { class: "value" }, element("span", { class: "joiner" }), input);
    input.value = value;
    input.addEventListener("focus", () => this.#suggest(""));
    input.addEventListener("input", () => this.#suggest(fromInput(input.value, this.#column) ?? ""));
    // A value is taken away by emptying its input. It goes only once the focus has found its new place.
    input.addEventListener("blur", () => setTimeout(() => {
      if (input.value !== "" || this.#slots.length === 1 || document.activeElement === input) return;
      this.#slots = this.#slots.filter((other) => other !== slot);
      slot.remove();
      this.#suitOperator();
    }));
    this.#slots.push(slot);
    this.#more.before(slot);
    this.#suitOperator();
    return input;
  }

  /** Shows as many inputs as the operator takes. */
  #suitOperator() {
    const operator = this.#operator.value;
    const { joiner = "" } = OPERATORS[operator];
    this.#slots.forEach((slot, index) => {
      slot.hidden = !takesValue(operator) || (index > 0 && !joiner);
      say(/** @type {HTMLElement} */ (slot.firstElementChild), index > 0 ? joiner : "");
    });
    say(this.#more, joiner && `${joiner}…`);
  }

  /** Offers the column's values that hold what has been typed. @param {string} typed */
  #suggest(typed) {
    const column = this.#column;
    if (column.kind === "measure" || isNumeric(column) || isTime(column) || isNested(column)) return;
    const where = filterSql({ column, operator: "has", values: [typed] }, () => "$1");
    const sql = `SELECT ${term(column)} FROM ${this.#hooks.from()} WHERE ${where} GROUP BY 1 ORDER BY 1`;
    this.#search?.stop();
    // One answer is enough, and a list that changed while it was open would be hard to pick from.
    const search = watch({ sql: `${sql} LIMIT ${MAX_SUGGESTIONS}`, parameters: [typed] }, {
      result: ({ rows }) => {
        search.stop();
        const texts = rows.map(([value]) => toInput(labelOf(value, {}), column));
        this.#suggestions.replaceChildren(...texts.map((value) => element("option", { value })));
      },
      failed: () => search.stop(),
    });
    this.#search = search;
  }
}

export class FilterEditor {
  /** @type {FilterRow[]} */
  #rows = [];
  #columns;
  #hooks;
  #add = button("Add filter", () => {
    this.#addRow({ column: this.#columns[0], operator: "eq", values: [] }).focus();
  });
  #strays = element("p", { class: "notice strays", role: "status" });
  /** The filters when `changed` was last called. */
  #announced;

  /**
   * @param {HTMLElement} parent
   * @param {Field[]} columns
   * @param {Hooks & {link: string[]}} options `link` has the filters to start with, as `link()` gave them.
   */
  constructor(parent, columns, { link, from, changed }) {
    this.#columns = columns;
    this.#hooks = { from, changed };
    this.#add.hidden = columns.length === 0;
    parent.replaceChildren(element("div", { class: "filters" }, this.#add, this.#strays));
    const strays = [];
    for (const text of new Set(link.filter(Boolean))) {
      const filter = readFilter(text, columns);
      if (filter) this.#addRow(filter);
      else strays.push(`the filter ${quoted(unpack(text)[0])}`);
    }
    say(this.#strays, strays.length ? `Left out, as it does not suit the columns: ${strays.join(", ")}.` : "");
    this.#announced = JSON.stringify(this.link());
  }

  /** A filter counts once it has a value. */
  get applied() {
    const filters = this.#rows.map((row) => row.filter);
    return filters.filter(({ operator, values }) => values.length || !takesValue(operator));
  }

  /** All of the filters, to put after WHERE. @returns {Condition} */
  condition() {
    /** @type {string[]} */
    const parameters = [];
    const bind = (/** @type {string} */ value) => {
      parameters.push(value);
      return `$${parameters.length}`;
    };
    return { sql: this.applied.map((filter) => filterSql(filter, bind)).join(" AND "), parameters };
  }

  /** The filters as the address holds them. */
  link() {
    return this.applied.map(writeFilter);
  }

  /** @param {Filter} filter */
  #addRow(filter) {
    const row = new FilterRow(this.#columns, filter, {
      from: this.#hooks.from,
      changed: () => this.#announce(),
      removed: () => {
        this.#rows = this.#rows.filter((other) => other !== row);
        this.#add.focus();
        row.root.remove();
        this.#announce();
      },
    });
    this.#rows.push(row);
    this.#add.before(row.root);
    return row;
  }

  /** An edit that leaves the meaning as it was, such as picking a new filter's column, is not passed on. */
  #announce() {
    const filters = JSON.stringify(this.link());
    if (filters === this.#announced) return;
    this.#announced = filters;
    say(this.#strays, "");
    this.#hooks.changed();
  }
}
