// The metric explorer. A choice of measures, fields, filters and parameters becomes a query, whose
// groups are shown as a live table or chart. The health that it reports is that of what the query
// really read, which may be a materialization that is behind.

import { explanation, parseWithRows, request } from "./api.js";
import { Chart } from "./chart.js";
import { figuresOf } from "./chart-controls.js";
import { button, element, say } from "./dom.js";
import { Choice } from "./explorer-choice.js";
import { drawPicker } from "./explorer-picker.js";
import { exportMenu } from "./export.js";
import { formatter, readFormat } from "./format.js";
import { LiveTable } from "./live.js";
import { watch } from "./socket.js";

/**
 * @import { Address } from "./address.js"
 * @import { Relation, Row } from "./api.js"
 * @import { Part } from "./explorer-choice.js"
 * @import { Report } from "./live.js"
 *
 * @typedef {object} Options
 * @property {Address} address
 * @property {"table" | "chart"} tab
 * @property {(report: Report | null) => void} reported It is given null while there is no query.
 * @property {(sql: string) => void} edit Opens a query in the console.
 */

const RETRY_MS = 2000;

/** @param {Relation} relation @param {AbortSignal} signal @returns {Promise<Part[]>} */
async function describe({ path }, signal) {
  const response = await request("v1/sql", { json: { sql: `DESCRIBE EXTENDED ${path}` }, signal });
  /** @type {{columns: {name: string}[], rows: string[][]}} */
  const { columns, rows } = parseWithRows(await response.text());
  return rows.map((row) => {
    const fields = Object.fromEntries(columns.map(({ name }, index) => [name, row[index]]));
    const { name, kind, data_type: type, expression, comment, display_name: label } = fields;
    const style = readFormat(fields.format);
    return { name, kind, type, expression, comment, label: label || name, style, format: formatter(style) };
  });
}

/** Says what a query's plan reads, unless that is kept from this user. @param {Row[]} plan @param {string} view */
function origin(plan, view) {
  const scans = [...new Set(plan.flatMap(([line]) => /^scan: (.*)$/s.exec(String(line))?.[1] ?? []))];
  if (scans.includes("(hidden)")) return "";
  const isStored = scans.length > 0 && scans.every((name) => name.startsWith(`${view}$`));
  if (!isStored) return `Computed from ${scans.join(", ") || "no table"}`;
  return `Answered by the materialization ${scans.map((name) => name.slice(view.length + 1)).join(", ")}`;
}

export class Explorer {
  #parent;
  #relation;
  #options;
  #tab;
  #stopped = new AbortController();
  #retryTimer = 0;
  /** @type {Choice | null} */
  #choice = null;
  /** @type {LiveTable | Chart | null} */
  #content = null;
  /** @type {{stop: () => void} | null} */
  #planWatch = null;
  #picker = element("div", { class: "picker" });
  #strays = element("p", { class: "notice strays", role: "status", hidden: "" });
  #groups = element("div", { class: "groups" });
  #origin = element("p", { class: "quiet origin", role: "status" });
  #sql = element("pre", { class: "metric-sql" });
  #foot = element("div", { class: "metric-query" });

  /** @param {HTMLElement} parent @param {Relation} relation @param {Options} options */
  constructor(parent, relation, options) {
    this.#parent = parent;
    this.#relation = relation;
    this.#options = options;
    this.#tab = options.tab;
    const edit = button("Edit in the console", () => options.edit(this.#sql.textContent));
    const menu = exportMenu(() => ({ name: relation.name, sql: this.#sql.textContent }));
    const actions = element("div", { class: "actions" }, edit, menu);
    this.#foot.append(element("div", { class: "toolbar" }, this.#origin, actions), this.#sql);
    parent.replaceChildren(this.#picker, this.#strays, this.#groups, this.#foot);
    this.#clear("Loading…");
    this.#start();
  }

  /** @param {"table" | "chart"} tab */
  open(tab) {
    this.#tab = tab;
    if (this.#choice) this.#show(this.#choice);
  }

  stop() {
    this.#stopped.abort();
    clearTimeout(this.#retryTimer);
    this.#clear("");
    this.#parent.replaceChildren();
  }

  async #start() {
    const { signal } = this.#stopped;
    const { address, reported } = this.#options;
    const parts = await describe(this.#relation, signal).catch((/** @type {Error} */ error) => error);
    if (signal.aborted) return;
    if (parts instanceof Error) {
      this.#clear(explanation(parts));
      reported({ health: null, error: parts });
      this.#retryTimer = setTimeout(() => this.#start(), RETRY_MS);
      return;
    }
    const choice = new Choice(this.#relation, parts, address.route());
    this.#choice = choice;
    drawPicker(this.#picker, choice, address.route().getAll("filter"), (link) => {
      address.amend(link);
      say(this.#strays, "");
      this.#show(choice);
    });
    const strays = choice.strays.join(", ");
    say(this.#strays, strays && `Left out, as this view has no place for it: ${strays}.`);
    this.#show(choice);
  }

  /** Ends the watches, and removes their rows, which must not stand under another choice. @param {string} text */
  #clear(text) {
    this.#content?.stop();
    this.#planWatch?.stop();
    this.#content = null;
    this.#groups.replaceChildren(element("p", { class: "blank" }, text));
    this.#foot.hidden = true;
    say(this.#origin, "");
  }

  /** @param {Choice} choice */
  #show(choice) {
    const { address, reported } = this.#options;
    const { columns, key, order } = choice;
    const subject = { path: choice.from, columns, key, order, is_metric: true };
    const hasNoFigure = this.#tab === "chart" && figuresOf(subject).length === 0;
    const lack = choice.lack || (hasNoFigure ? "Pick a measure that is a number to chart it." : "");
    this.#clear(lack);
    // With no query to read, the view's own health is all that there is to say.
    reported(lack ? null : { health: null, error: null });
    if (lack) return;
    this.#showSql(choice);
    if (this.#tab === "chart") {
      const condition = { sql: choice.conditions("field"), parameters: [], having: choice.conditions("measure") };
      this.#content = new Chart(this.#groups, subject, { address, condition, reported });
    } else {
      this.#showTable(choice);
    }
  }

  /** @param {Choice} choice */
  #showTable(choice) {
    const { address, reported } = this.#options;
    const { name } = this.#relation;
    const { columns, key, order } = choice;
    const sql = choice.sql([]);
    /** The table puts its sort in the address, and the SQL that is shown follows it. @type {Address["amend"]} */
    const amend = (parts) => {
      address.amend(parts);
      this.#showSql(choice);
    };
    const source = { label: name, from: `(${sql}) AS chosen`, columns, key, order };
    this.#content = new LiveTable(this.#groups, source, { address: { ...address, amend }, reported });
    this.#planWatch = watch({ sql: `EXPLAIN ${sql}` }, {
      result: ({ rows }) => say(this.#origin, origin(rows, name)),
      failed: () => say(this.#origin, ""),
    });
  }

  /** @param {Choice} choice */
  #showSql(choice) {
    const route = this.#options.address.route();
    const column = choice.columns.findIndex(({ name }) => name === route.get("sort"));
    const sort = column < 0 ? [] : [{ column, descending: route.has("desc") }];
    this.#sql.textContent = choice.sql([...sort, ...choice.order.filter((key) => key.column !== column)]);
    this.#foot.hidden = false;
  }
}
