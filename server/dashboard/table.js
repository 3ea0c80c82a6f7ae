// Rows as a sortable table, a page at a time. Elements are kept from one update to the next, so
// that what changed can be seen changing.

import { Exact, isNumeric, spelling } from "./api.js";
import { counted, element, mayAnimate, say } from "./dom.js";

/** @import { Column, Row, SortKey, Value } from "./api.js" */

const PAGE_ROWS = 100;
/** How much of a list or a text is shown before the user asks for more, and how much more then. */
const [LIST_ITEMS, MORE_ITEMS, TEXT_CHARS] = [10, 200, 400];
/** A list that lost more entries than this is simply redrawn. */
const MAX_DEPARTURES = 3;
const REFILL_MS = 1100;
const SECONDS = { year: 360 * 86_400, mon: 30 * 86_400, day: 86_400 };

/** @template {string | number | bigint} T @param {T} a @param {T} b */
const natural = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

/** @param {string} interval As in `1 year 2 mons -3 days 04:05:06.5`. */
function seconds(interval) {
  const [, sign, hours, minutes, rest] = /(-?)(\d+):(\d+):([\d.]+)/.exec(interval) ?? ["", "", 0, 0, 0];
  const clock = (sign ? -1 : 1) * (Number(hours) * 3600 + Number(minutes) * 60 + Number(rest));
  return Object.entries(SECONDS).reduce((sum, [unit, length]) => sum + length * Number(new RegExp(`(-?\\d+) ${unit}`).exec(interval)?.[1] ?? 0), clock);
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
    return isClose ? natural(BigInt(a.text.replace(".", "")), BigInt(b.text.replace(".", ""))) : natural(a.rounded, b.rounded);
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
    const place = (/** @type {Value} */ value) => ["-Infinity", null, "Infinity", "NaN"].indexOf(typeof value === "string" ? value : null);
    return place(a) - place(b);
  }
  return type === "INTERVAL" ? natural(seconds(String(a)), seconds(String(b))) : natural(String(a), String(b));
}

/** @param {string} label @param {(button: HTMLElement) => void} expand */
function moreButton(label, expand) {
  const button = element("button", { type: "button", class: "more" }, label);
  button.addEventListener("click", () => expand(button));
  return button;
}

/** @param {Value} value @returns {HTMLElement} */
function draw(value) {
  if (value === null) return element("span", { class: "absent" }, "NULL");
  if (value instanceof Exact) return element("span", {}, value.text);
  if (Array.isArray(value)) return value.length ? drawList(value, LIST_ITEMS) : element("span", { class: "absent" }, "empty");
  if (value instanceof Map) {
    const fields = Array.from(value, ([name, field]) => element("span", { class: "field", title: name }, element("span", { class: "field-name" }, name), draw(field)));
    return element("span", { class: "struct" }, ...fields);
  }
  const text = String(value);
  const shown = element("span", { class: "text" }, text.slice(0, TEXT_CHARS));
  if (text.length > TEXT_CHARS) shown.append(moreButton("… show all", () => shown.replaceChildren(text)));
  return shown;
}

/** A formatted value has its exact one as a tip. @param {Value} value @param {Column} column */
function drawCell(value, { format }) {
  const text = format?.(value);
  return text ? element("span", { class: "formatted", title: value instanceof Exact ? value.text : String(value) }, text) : draw(value);
}

/** @param {Value[]} items @param {number} limit @returns {HTMLElement} */
function drawList(items, limit) {
  // A label and a figure explain themselves; more fields need their names.
  const isTerse = items.every((item) => item instanceof Map && item.size <= 2);
  const entries = items.slice(0, limit).map((item, index) => element("li", index ? {} : { class: "first" }, element("span", { class: "rank" }, String(index + 1)), draw(item)));
  const list = element("ol", { class: isTerse ? "ranked terse" : "ranked" }, ...entries);
  if (items.length > limit) {
    const more = moreButton(`${(items.length - limit).toLocaleString("en")} more`, () => list.replaceWith(drawList(items, limit + MORE_ITEMS)));
    list.append(element("li", {}, more));
  }
  return list;
}

/** @param {Element} target */
function flash(target) {
  target.animate([{ backgroundColor: "var(--good-wash)" }, { backgroundColor: "var(--good-wash)", offset: 0.5 }, {}], REFILL_MS * 1.6);
}

/**
 * Strikes out the entries that have left a list, then closes the gaps as the new ones come in.
 * @param {HTMLElement} list @param {Value[]} before @param {Value[]} after
 */
function refill(list, before, after) {
  const entries = [...list.children];
  /** @type {(string | null)[]} */
  const left = before.slice(0, LIST_ITEMS).map(spelling);
  /** The new entries below the last that stayed. @type {Element[]} */
  const arrivals = [];
  let climbers = 0;
  after.slice(0, LIST_ITEMS).forEach((item, index) => {
    const place = left.indexOf(spelling(item));
    if (place < 0) {
      flash(entries[index]);
      arrivals.push(entries[index]);
    } else {
      left[place] = null;
      climbers += arrivals.splice(0).length;
    }
  });
  // An entry that a better one pushed off the end has not been removed, so it is not struck out.
  const departures = left.flatMap((text, index) => (text === null ? [] : [index])).slice(0, climbers ? -climbers : undefined);
  if (departures.length > MAX_DEPARTURES) return;
  /** @param {Element} entry @param {boolean} opens */
  const slide = (entry, opens) => {
    const [open, shut] = [{ height: `${entry.clientHeight}px` }, { height: "0px" }];
    const [from, to] = opens ? [shut, open] : [open, shut];
    return entry.animate([from, { ...from, offset: 0.65, easing: "ease-in-out" }, to], REFILL_MS);
  };
  for (const [count, index] of departures.entries()) {
    const gone = element("li", { class: "gone", "aria-hidden": "true" }, element("span", { class: "rank" }, "×"), draw(before[index]));
    list.insertBefore(gone, list.children[index] ?? null);
    slide(gone, false).onfinish = () => gone.remove();
    if (arrivals[count]) slide(arrivals[count], true);
  }
}

export class Table {
  /** The user's order, which goes before the relation's own. @type {SortKey | null} */
  sort;
  /** In the order shown. @type {Row[]} */
  rows = [];
  /** @type {Row[]} */
  #given = [];
  #columns;
  #options;
  #page = 0;
  #isWhole = true;
  #isSorted = true;
  #hasDrawn = false;
  /** @type {Map<string, {line: HTMLTableRowElement, row: Row}>} */
  #lines = new Map();
  #heads;
  #body = element("tbody");
  #blank = element("p", { class: "blank" }, "Loading…");
  #count = element("p", { class: "quiet count" });
  #previous = element("button", { type: "button", hidden: "" }, "Previous");
  #next = element("button", { type: "button", hidden: "" }, "Next");

  /**
   * @param {HTMLElement} parent
   * @param {Column[]} columns
   * @param {{label: string, key?: number[], order?: SortKey[], sort?: SortKey | null, sorted?: () => void}} options
   */
  constructor(parent, columns, options) {
    this.#columns = columns;
    this.#options = options;
    this.sort = options.sort ?? null;
    this.#heads = columns.map((column, index) => {
      const note = column.comment || column.type;
      const button = element("button", { type: "button" }, element("span", {}, column.label ?? column.name), element("small", { title: note, class: column.comment ? "comment" : "" }, note));
      button.addEventListener("click", () => this.#sortBy(index));
      return element("th", { scope: "col", class: isNumeric(column) ? "number" : "" }, button);
    });
    const table = element("table", { class: "rows", "aria-label": options.label }, element("thead", {}, element("tr", {}, ...this.#heads)), this.#body);
    const scroller = element("div", { class: "scroller", tabindex: "0", role: "group", "aria-label": options.label }, table);
    [this.#previous, this.#next].forEach((button, forward) => button.addEventListener("click", () => {
      this.#page += forward ? 1 : -1;
      this.#draw(false);
      scroller.scrollTop = 0;
    }));
    parent.replaceChildren(scroller, this.#blank, element("div", { class: "toolbar" }, this.#count, element("div", { class: "actions" }, this.#previous, this.#next)));
  }

  /**
   * @param {Row[]} rows
   * @param {{isWhole: boolean, isSorted: boolean}} state With `isSorted`, the rows come in the relation's own order.
   */
  show(rows, { isWhole, isSorted }) {
    this.#given = rows;
    this.#isWhole = isWhole;
    this.#isSorted = isSorted;
    this.#arrange();
    this.#draw(this.#hasDrawn && mayAnimate() && this.#body.checkVisibility());
    this.#hasDrawn = true;
  }

  /** Says that no rows could be read, unless some are shown already. */
  fail() {
    if (!this.#hasDrawn) say(this.#blank, "The rows cannot be read.");
  }

  /** Ascending, then descending, then the relation's own order. @param {number} column */
  #sortBy(column) {
    const current = this.sort?.column === column ? this.sort : null;
    this.sort = current?.descending ? null : { column, descending: current !== null };
    this.#page = 0;
    this.#arrange();
    if (this.#hasDrawn) this.#draw(false);
    this.#options.sorted?.();
  }

  #arrange() {
    const { key = [], order = [] } = this.#options;
    // Events come in no order, so ties are settled by the values, or rows would jump about.
    const ties = [...key, ...this.#columns.keys()].map((column) => ({ column, descending: false }));
    /** @type {SortKey[]} */
    const keys = [...(this.sort ? [this.sort] : []), ...(this.#isSorted ? [] : [...order, ...ties])];
    this.rows = this.#given.toSorted((a, b) => {
      for (const { column, descending, nulls_first: nullsFirst = !descending } of keys) {
        const order = compare(a[column], b[column], this.#columns[column].type);
        const isReversed = a[column] === null || b[column] === null ? !nullsFirst : descending;
        if (order) return isReversed ? -order : order;
      }
      return 0;
    });
  }

  /** @param {boolean} animates */
  #draw(animates) {
    const { key = [], order = [] } = this.#options;
    const pages = Math.max(1, Math.ceil(this.rows.length / PAGE_ROWS));
    this.#page = Math.max(0, Math.min(this.#page, pages - 1));
    const [first, old] = [this.#page * PAGE_ROWS, this.#lines];
    const tops = new Map(animates ? Array.from(old.values(), ({ line }) => [line, line.offsetTop]) : []);
    this.#lines = new Map();
    for (const row of this.rows.slice(first, first + PAGE_ROWS)) {
      let identity = spelling(key.length ? key.map((column) => row[column]) : row);
      while (this.#lines.has(identity)) identity += "+";
      const kept = old.get(identity);
      old.delete(identity);
      this.#lines.set(identity, { line: kept ? this.#amend(kept, row, animates) : this.#line(row, animates), row });
    }
    for (const { line } of old.values()) line.remove();
    const lines = Array.from(this.#lines.values(), ({ line }) => line);
    lines.forEach((line, index) => this.#body.children[index] === line || this.#body.insertBefore(line, this.#body.children[index] ?? null));
    const moves = animates ? lines.map((line) => (tops.get(line) ?? line.offsetTop) - line.offsetTop) : [];
    moves.forEach((by, index) => by && lines[index].animate({ translate: [`0 ${by}px`, "0 0"] }, { duration: 350, easing: "ease-out" }));

    const leading = this.sort ?? order[0];
    this.#heads.forEach((head, column) => (head.ariaSort = leading?.column === column ? (leading.descending ? "descending" : "ascending") : null));
    const total = `${this.#isWhole ? "" : "the first "}${counted(this.rows.length, "row")}`;
    say(this.#count, pages > 1 || !this.#isWhole ? `${(first + 1).toLocaleString("en")}–${(first + lines.length).toLocaleString("en")} of ${total}` : total);
    say(this.#blank, lines.length ? "" : "No rows.");
    this.#previous.hidden = this.#next.hidden = pages === 1;
    // A disabled button would drop the keyboard's focus.
    this.#previous.ariaDisabled = String(this.#page === 0);
    this.#next.ariaDisabled = String(this.#page === pages - 1);
  }

  /** @param {Row} row @param {boolean} animates */
  #line(row, animates) {
    const classes = (/** @type {number} */ column) => `${isNumeric(this.#columns[column]) ? "number" : ""} ${this.#options.key?.includes(column) ? "key" : ""}`;
    const line = element("tr", {}, ...row.map((value, column) => element("td", { class: classes(column) }, drawCell(value, this.#columns[column]))));
    if (animates) flash(line);
    return line;
  }

  /** @param {{line: HTMLTableRowElement, row: Row}} kept @param {Row} row @param {boolean} animates */
  #amend({ line, row: old }, row, animates) {
    row.forEach((value, column) => {
      const before = old[column];
      if (before === value || spelling(before) === spelling(value)) return;
      const drawn = drawCell(value, this.#columns[column]);
      line.cells[column].replaceChildren(drawn);
      if (!animates) return;
      if (Array.isArray(before) && Array.isArray(value) && value.length) refill(drawn, before, value);
      else drawn.animate([{ color: "var(--good)", textShadow: "0 0 0.6px var(--good)" }, { color: "var(--good)", offset: 0.5 }, {}], REFILL_MS);
    });
    return line;
  }
}
