// One value in a table: text, a number, a struct or a ranked list. A cell remembers what the user has
// opened in it, so that a change of its value does not close it.

import { Exact, spelling } from "./api.js";
import { button, element } from "./dom.js";

/**
 * @import { Column, Value } from "./api.js"
 * @typedef {Map<string, number>} Opened How much to show of each list or text, by its path within the cell.
 */

/** How much of a list or a text is shown before the user asks for more. */
const LIST_ITEMS = 10;
const TEXT_CHARS = 400;
const MORE_ITEMS = 200;
/** A list that lost more entries than this is simply redrawn. */
const MAX_DEPARTURES = 3;
const REFILL_MS = 1100;

export class Cell {
  /** @type {Opened} */
  #opened = new Map();
  #column;
  #value;

  /** @param {Value} value @param {Column} column @param {string} classes */
  constructor(value, column, classes) {
    this.#column = column;
    this.#value = value;
    this.node = element("td", { class: classes }, this.#draw());
  }

  /** @param {Value} value @param {boolean} animates */
  update(value, animates) {
    const before = this.#value;
    if (before === value || spelling(before) === spelling(value)) return;
    this.#value = value;
    const drawn = this.#draw();
    this.node.replaceChildren(drawn);
    if (!animates) return;
    if (Array.isArray(before) && Array.isArray(value) && value.length) {
      refill(drawn, before, value, this.#opened.get("") ?? LIST_ITEMS);
    } else {
      const lit = { color: "var(--good)" };
      drawn.animate([{ ...lit, textShadow: "0 0 0.6px var(--good)" }, { ...lit, offset: 0.5 }, {}], REFILL_MS);
    }
  }

  /** A formatted value has its exact one as a tip. */
  #draw() {
    const value = this.#value;
    const text = this.#column.format?.(value);
    if (!text) return draw(value, this.#opened, "");
    return element("span", { class: "formatted", title: value instanceof Exact ? value.text : String(value) }, text);
  }
}

/** @param {string} text */
const rank = (text) => element("span", { class: "rank" }, text);

/** @param {Value} value @param {Opened} opened @param {string} path @returns {HTMLElement} */
function draw(value, opened, path) {
  if (value === null) return element("span", { class: "absent" }, "NULL");
  if (value instanceof Exact) return element("span", {}, value.text);
  if (Array.isArray(value)) return drawList(value, opened, path);
  if (value instanceof Map) {
    const fields = Array.from(value, ([name, field]) => {
      const label = element("span", { class: "field-name" }, name);
      return element("span", { class: "field", title: name }, label, draw(field, opened, `${path}/${name}`));
    });
    return element("span", { class: "struct" }, ...fields);
  }
  const text = String(value);
  if (text.length <= TEXT_CHARS || opened.has(path)) return element("span", { class: "text" }, text);
  const shown = element("span", { class: "text" }, text.slice(0, TEXT_CHARS));
  const open = () => {
    opened.set(path, Infinity);
    shown.replaceChildren(text);
  };
  shown.append(button("… show all", open, { class: "more" }));
  return shown;
}

/** @param {Value[]} items @param {Opened} opened @param {string} path @returns {HTMLElement} */
function drawList(items, opened, path) {
  if (items.length === 0) return element("span", { class: "absent" }, "empty");
  const limit = opened.get(path) ?? LIST_ITEMS;
  // A label and a figure explain themselves; more fields need their names.
  const isTerse = items.every((item) => item instanceof Map && item.size <= 2);
  const list = element("ol", { class: isTerse ? "ranked terse" : "ranked" });
  items.slice(0, limit).forEach((item, index) => {
    const drawn = draw(item, opened, `${path}/${index}`);
    list.append(element("li", index ? {} : { class: "first" }, rank(String(index + 1)), drawn));
  });
  if (items.length > limit) {
    const open = () => {
      opened.set(path, limit + MORE_ITEMS);
      list.replaceWith(drawList(items, opened, path));
    };
    const label = `${(items.length - limit).toLocaleString("en")} more`;
    list.append(element("li", {}, button(label, open, { class: "more" })));
  }
  return list;
}

/** @param {Element} target */
export function flash(target) {
  const washed = { backgroundColor: "var(--good-wash)" };
  target.animate([washed, { ...washed, offset: 0.5 }, {}], REFILL_MS * 1.6);
}

/**
 * Strikes out the entries that have left a list, then closes the gaps as the new ones come in.
 * @param {HTMLElement} list @param {Value[]} before @param {Value[]} after
 * @param {number} limit How many entries are shown.
 */
function refill(list, before, after, limit) {
  const entries = [...list.children];
  /** @type {(string | null)[]} */
  const left = before.slice(0, limit).map(spelling);
  /** The new entries below the last that stayed. @type {Element[]} */
  const arrivals = [];
  let climbers = 0;
  after.slice(0, limit).forEach((item, index) => {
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
  const missing = left.flatMap((text, index) => (text === null ? [] : [index]));
  const departures = missing.slice(0, Math.max(0, missing.length - climbers));
  if (departures.length > MAX_DEPARTURES) return;
  /** @param {Element} entry @param {boolean} opens */
  const slide = (entry, opens) => {
    const [open, shut] = [{ height: `${entry.clientHeight}px` }, { height: "0px" }];
    const [from, to] = opens ? [shut, open] : [open, shut];
    return entry.animate([from, { ...from, offset: 0.65, easing: "ease-in-out" }, to], REFILL_MS);
  };
  for (const [count, index] of departures.entries()) {
    const gone = element("li", { class: "gone", "aria-hidden": "true" });
    gone.append(rank("×"), draw(before[index], new Map(), ""));
    list.insertBefore(gone, list.children[index] ?? null);
    slide(gone, false).onfinish = () => gone.remove();
    if (arrivals[count]) slide(arrivals[count], true);
  }
}
