// A materialized view's operators in the order of its plan, with the memory and the time that each has taken.

import { Exact, explanation, Refusal } from "./api.js";
import { bytes, duration, element, say } from "./dom.js";
import { watch } from "./socket.js";

/** @import { Relation, Row, Value } from "./api.js" */

/** Operators deeper than this are indented no further, or they would have no room for their names. */
const MAX_INDENTS = 12;

/** @param {Value} value */
const amount = (value) => (value instanceof Exact ? value.rounded : 0);

/**
 * A figure over a bar for its share of the view's whole. An operator that is not measured has neither.
 * @param {Value} value @param {number} whole @param {(figure: number) => string} inWords
 */
function measured(value, whole, inWords) {
  if (value === null) return element("td");
  const share = amount(value) / (whole || 1);
  const bar = element("span");
  bar.style.width = `${share * 100}%`;
  const title = `${Math.round(share * 100)}% of the view's`;
  return element("td", { class: "number", title }, inWords(amount(value)), element("span", { class: "share" }, bar));
}

export class Operators {
  #parent;
  #watch;
  #body = element("tbody");
  #note = element("p", { class: "blank" }, "Loading…");
  #totals = element("p", { class: "toolbar quiet", hidden: "" });

  /** @param {HTMLElement} parent @param {Relation} relation */
  constructor(parent, { path }) {
    this.#parent = parent;
    const heads = ["Rows", "Memory", "Time"].map((name) => element("th", { scope: "col", class: "number" }, name));
    const head = element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "Operator"), ...heads));
    const table = element("table", { class: "rows operators", "aria-label": "Operators" }, head, this.#body);
    parent.replaceChildren(element("div", { class: "scroller", tabindex: "0" }, table), this.#note, this.#totals);
    this.#watch = watch({ operators: path }, {
      result: ({ rows }) => this.#show(rows, rows.length ? "" : "This view has no operators running."),
      failed: (error) => {
        if (error instanceof Refusal) this.#show([], explanation(error));
      },
    });
  }

  /** @param {Row[]} rows @param {string} note */
  #show(rows, note) {
    const allBytes = rows.reduce((sum, row) => sum + amount(row[3]), 0);
    const allSeconds = rows.reduce((sum, row) => sum + amount(row[4]), 0);
    this.#body.replaceChildren(...rows.map(([depth, operator, held, size, seconds]) => {
      const name = element("code", {}, String(operator));
      name.style.setProperty("--depth", String(Math.min(amount(depth), MAX_INDENTS)));
      return element("tr", {},
        element("td", {}, name),
        element("td", { class: "number" }, held === null ? "" : amount(held).toLocaleString("en")),
        measured(size, allBytes, bytes),
        measured(seconds, allSeconds, (figure) => duration(figure * 1000)));
    }));
    say(this.#note, note);
    const totals = `${bytes(allBytes)} of state and ${duration(allSeconds * 1000)} of processor time in all`;
    say(this.#totals, rows.length ? totals : "");
  }

  stop() {
    this.#watch.stop();
    this.#parent.replaceChildren();
  }
}
