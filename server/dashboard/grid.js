// Draws one page of rows, with headings that sort and a pager. It neither sorts nor pages: table.js does that
// for rows in the page, and live.js has the server do it. Elements are kept from one update to the next, so
// that what changed can be seen changing.

import { isNumeric, spelling } from "./api.js";
import { Cell, flash } from "./cell.js";
import { button, counted, element, mayAnimate, say } from "./dom.js";

/**
 * @import { Column, Row, SortKey } from "./api.js"
 * @typedef {{node: HTMLTableRowElement, cells: Cell[], first: string}} Line `first` spells the row's first value.
 *
 * @typedef {object} Options
 * @property {string} label
 * @property {number[]} [key] The columns that tell a row from the others.
 * @property {SortKey} [leading] What the rows are ordered by until the user sorts them.
 * @property {SortKey | null} [sort]
 * @property {() => void} sorted
 * @property {(page: number) => void} turned Pages count from 0.
 */

export const PAGE_ROWS = 100;
const MOVE = { duration: 350, easing: "ease-out" };

class Pager {
  #page = 0;
  #pages = 1;
  #turned;
  #input = element("input", { type: "number", min: "1", "aria-label": "Page" });
  #total = element("span", { class: "quiet" });
  #backwards = [this.#step("«", "First page", () => 0), this.#step("‹", "Previous page", () => this.#page - 1)];
  #forwards = [this.#step("›", "Next page", () => this.#page + 1), this.#step("»", "Last page", () => Infinity)];
  node = element("div", { class: "actions pager", hidden: "" });

  /** @param {(page: number) => void} turned */
  constructor(turned) {
    this.#turned = turned;
    this.node.append(...this.#backwards, this.#input, this.#total, ...this.#forwards);
    this.#input.addEventListener("change", () => this.#turn(Math.floor(this.#input.valueAsNumber || 1) - 1));
  }

  /** @param {string} sign @param {string} label @param {() => number} target */
  #step(sign, label, target) {
    return button(sign, () => this.#turn(target()), { "aria-label": label, title: label });
  }

  /** @param {number} target */
  #turn(target) {
    const page = Math.max(0, Math.min(target, this.#pages - 1));
    this.#input.value = String(page + 1);
    if (page === this.#page) return;
    this.#page = page;
    this.#turned(page);
  }

  /** @param {number} page @param {number} pages */
  show(page, pages) {
    // A number that the user is typing is left alone.
    if (page !== this.#page || document.activeElement !== this.#input) this.#input.value = String(page + 1);
    this.#page = page;
    this.#pages = pages;
    this.node.hidden = pages <= 1;
    say(this.#total, `of ${pages.toLocaleString("en")}`);
    // A disabled button would drop the keyboard's focus.
    for (const step of this.#backwards) step.ariaDisabled = String(page === 0);
    for (const step of this.#forwards) step.ariaDisabled = String(page >= pages - 1);
  }
}

export class Grid {
  /** The user's order, which goes before the rows' own. @type {SortKey | null} */
  sort;
  #columns;
  #options;
  #heads;
  #pager;
  #hasRows = false;
  /** By what tells each row from the others. @type {Map<string, Line>} */
  #lines = new Map();
  #body = element("tbody");
  #blank = element("p", { class: "blank" }, "Loading…");
  #count = element("p", { class: "quiet count" });
  #foot = element("div", { class: "toolbar", hidden: "" }, this.#count);

  /** @param {HTMLElement} parent @param {Column[]} columns @param {Options} options */
  constructor(parent, columns, options) {
    this.#columns = columns;
    this.#options = options;
    this.sort = options.sort ?? null;
    this.#heads = columns.map((column, index) => this.#head(column, index));
    const head = element("thead", {}, element("tr", {}, ...this.#heads));
    const table = element("table", { class: "rows", "aria-label": options.label }, head, this.#body);
    const scroller = element("div", { class: "scroller", tabindex: "0", role: "group", "aria-label": options.label });
    scroller.append(table);
    this.#pager = new Pager((page) => {
      scroller.scrollTop = 0;
      options.turned(page);
    });
    this.#foot.append(this.#pager.node);
    this.#markSort();
    parent.replaceChildren(scroller, this.#blank, this.#foot);
  }

  /** @param {Column} column @param {number} index */
  #head(column, index) {
    const note = column.comment || column.type;
    const sorter = button("", () => this.#sortBy(index));
    sorter.append(element("span", {}, column.label ?? column.name));
    sorter.append(element("small", { title: note, class: column.comment ? "comment" : "" }, note));
    return element("th", { scope: "col", class: isNumeric(column) ? "number" : "" }, sorter);
  }

  /** Ascending, then descending, then the rows' own order. @param {number} column */
  #sortBy(column) {
    const current = this.sort?.column === column ? this.sort : null;
    this.sort = current?.descending ? null : { column, descending: current !== null };
    this.#markSort();
    this.#options.sorted();
  }

  #markSort() {
    const leading = this.sort ?? this.#options.leading;
    const direction = leading?.descending ? "descending" : "ascending";
    this.#heads.forEach((head, column) => (head.ariaSort = leading?.column === column ? direction : null));
  }

  /** Marks the rows as not those that were asked for, until the next are shown. */
  markOutdated() {
    this.#body.ariaBusy = "true";
  }

  /** Shows a reason in place of the rows. @param {string} reason */
  showFailure(reason) {
    this.showRows([], false);
    this.#hasRows = false;
    this.#foot.hidden = true;
    say(this.#blank, reason);
  }

  /** @param {Row[]} rows @param {boolean} isUpdate Whether they are a later state of the rows that are shown. */
  showRows(rows, isUpdate) {
    const animates = isUpdate && this.#hasRows && mayAnimate() && this.#body.checkVisibility();
    const tops = new Map(animates ? Array.from(this.#lines.values(), ({ node }) => [node, node.offsetTop]) : []);
    this.#lines = this.#match(rows, isUpdate, animates);
    const nodes = Array.from(this.#lines.values(), ({ node }) => node);
    nodes.forEach((node, index) => {
      if (this.#body.children[index] !== node) this.#body.insertBefore(node, this.#body.children[index] ?? null);
    });
    const moves = animates ? nodes.map((node) => (tops.get(node) ?? node.offsetTop) - node.offsetTop) : [];
    moves.forEach((by, index) => {
      if (by) nodes[index].animate({ translate: [`0 ${by}px`, "0 0"] }, MOVE);
    });
    this.#hasRows = true;
    this.#body.ariaBusy = null;
    say(this.#blank, rows.length ? "" : "No rows.");
  }

  /**
   * Says where the rows that are shown stand among all.
   * @param {{page: number, pageRows: number, total: number, isWhole: boolean}} place
   */
  showPlace({ page, pageRows, total, isWhole }) {
    const pages = Math.ceil(total / pageRows);
    const all = `${isWhole ? "" : "the first "}${counted(total, "row")}`;
    const range = [page * pageRows + 1, Math.min(total, (page + 1) * pageRows)].map((row) => row.toLocaleString("en"));
    say(this.#count, pages > 1 || !isWhole ? `${range.join("–")} of ${all}` : all);
    this.#pager.show(page, pages);
    this.#foot.hidden = total === 0;
  }

  /**
   * Gives each row its line, which is the one it had if it was shown before, and removes the other lines.
   * @param {Row[]} rows @param {boolean} isUpdate @param {boolean} animates
   */
  #match(rows, isUpdate, animates) {
    const { key = [] } = this.#options;
    /** @type {Map<string, Row>} */
    const wanted = new Map();
    for (const row of rows) {
      let identity = spelling(key.length ? key.map((column) => row[column]) : row);
      while (wanted.has(identity)) identity += "+";
      wanted.set(identity, row);
    }
    const spare = [...this.#lines].filter(([identity]) => !wanted.has(identity)).map(([, line]) => line);
    /** @type {Map<string, Line>} */
    const lines = new Map();
    for (const [identity, row] of wanted) {
      const first = spelling(row[0] ?? null);
      const kept = this.#lines.get(identity) ?? (isUpdate && !key.length ? takeAlike(spare, first) : undefined);
      kept?.cells.forEach((cell, column) => cell.update(row[column], animates));
      lines.set(identity, { ...(kept ?? this.#line(row, animates)), first });
    }
    for (const { node } of spare) node.remove();
    return lines;
  }

  /** @param {Row} row @param {boolean} animates */
  #line(row, animates) {
    const cells = this.#columns.map((column, index) => {
      const classes = [isNumeric(column) ? "number" : "", this.#options.key?.includes(index) ? "key" : ""];
      return new Cell(row[index], column, classes.join(" "));
    });
    const node = element("tr", {}, ...cells.map((cell) => cell.node));
    if (animates) flash(node);
    return { node, cells };
  }
}

/**
 * With no key, a changed row is a new one. It takes over the line of a row that left with the same first value,
 * or of the only one that left, so that what the user opened there stays open.
 * @param {Line[]} spare @param {string} first
 */
function takeAlike(spare, first) {
  const place = spare.length === 1 ? 0 : spare.findIndex((line) => line.first === first);
  return place < 0 ? undefined : spare.splice(place, 1)[0];
}
