// The metric explorer. A choice of measures, fields, filters and parameters becomes a query, which
// is run again when the epoch moves. A link holds the choice and no SQL: its names must be the
// view's, its operators are looked up, and its values become literals.

import { isNumeric, isTime, query, quoted, Refusal } from "./api.js";
import { Chart } from "./chart.js";
import { byId, element, say } from "./dom.js";
import { formatter } from "./format.js";
import { Table } from "./table.js";

/**
 * @import { Column, Relation, SortKey } from "./api.js"
 * @typedef {Column & {kind: string, label: string, expression: string | null}} Part A row of `DESCRIBE EXTENDED`.
 * @typedef {{part: Part, operator: string, value: string}} Filter
 * @typedef {{route: () => URLSearchParams, amend: (parts: Record<string, string | string[] | null>) => void, changed: () => void}} Page
 */

const MAX_ROWS = 1000;
const MAX_SUGGESTIONS = 200;
const FIRST_MEASURES = 3;
/** After a query, the explorer rests this many times as long as it took. */
const REST_FACTOR = 4;
const GRAINS = ["year", "quarter", "month", "week", "day", "hour", "minute"];
/** By their names in a link. */
const OPERATORS = new Map([
  ["eq", { label: "=", sql: "=" }],
  ["ne", { label: "≠", sql: "<>" }],
  ["lt", { label: "<", sql: "<" }],
  ["le", { label: "≤", sql: "<=" }],
  ["gt", { label: ">", sql: ">" }],
  ["ge", { label: "≥", sql: ">=" }],
  ["has", { label: "contains", sql: "" }],
  ["null", { label: "is NULL", sql: "IS NULL" }],
  ["set", { label: "is not NULL", sql: "IS NOT NULL" }],
]);
/** The parts of a link that hold the choice. Each may be repeated. */
export const CHOICES = ["measure", "field", "grain", "filter", "parameter"];

/** @param {string} value @param {Part} part */
const literal = (value, part) => (isNumeric(part) && /^-?\d+(\.\d+)?$/.test(value) ? value : `'${value.replaceAll("'", "''")}'`);

/** @param {Part} part */
const term = ({ kind, name }) => (kind === "measure" ? `MEASURE(${quoted(name)})` : quoted(name));

/** @param {string} operator */
const takesValue = (operator) => operator !== "null" && operator !== "set";

/** @param {Part} part */
const operators = (part) => [...OPERATORS.keys()].filter((name) => name !== "has" || part.type === "TEXT");

/** @param {Part} part */
const grains = (part) => (part.kind !== "field" || !isTime(part) ? [] : part.type === "DATE" ? GRAINS.slice(0, -3) : GRAINS);

/** @param {Filter} filter */
function condition({ part, operator, value }) {
  if (operator === "has") return `STRPOS(LOWER(${term(part)}), LOWER(${literal(value, part)})) > 0`;
  return `${term(part)} ${OPERATORS.get(operator)?.sql}${takesValue(operator) ? ` ${literal(value, part)}` : ""}`;
}

/** In a link, these join a name to what is said of it, with colons. @param {string[]} words */
const pack = (...words) => words.map((word) => word.replaceAll("%", "%25").replaceAll(":", "%3A")).join(":");
/** @param {string} text */
const unpack = (text) => text.split(":").map((word) => word.replaceAll("%3A", ":").replaceAll("%25", "%"));

/** @param {Relation} relation @param {AbortSignal} signal @returns {Promise<Part[]>} */
async function describe(relation, signal) {
  const { columns, rows } = await query(`DESCRIBE EXTENDED ${relation.path}`, signal);
  return rows.map((row) => {
    const { name, kind, data_type: type, expression, comment, display_name: label, format } = Object.fromEntries(columns.map((column, index) => [column.name, /** @type {string} */ (row[index])]));
    return { name, kind, type, expression, comment: comment ?? "", label: label || name, format: formatter(format) };
  });
}

/** @param {string} title @param {(Node | string)[]} children */
function group(title, ...children) {
  return element("div", { class: "choices", role: "group", "aria-label": title }, element("h3", {}, title), element("div", {}, ...children));
}

/** What the user has picked. */
class Choice {
  /** The fields and measures, in the order of picking. @type {Part[]} */
  picked = [];
  /** @type {Map<Part, string>} */
  grains = new Map();
  /** @type {Filter[]} */
  filters = [];
  /** @type {Map<Part, string>} */
  parameters = new Map();
  /** What the link has that the view does not. @type {string[]} */
  strays = [];

  /** @param {Part[]} parts @param {URLSearchParams} link */
  constructor(parts, link) {
    this.parts = parts;
    /** @type {(key: string, kinds: string[], take: (part: Part, word: string, value: string) => unknown) => void} */
    const read = (key, kinds, take) => {
      for (const text of new Set(link.getAll(key).filter(Boolean))) {
        const [name, word = "", value = ""] = unpack(text);
        const part = this.all(...kinds).find((each) => each.name === name);
        if (!part || !take(part, word, value)) this.strays.push(`the ${key} ${quoted(name)}`);
      }
    };
    for (const kind of ["field", "measure"]) read(kind, [kind], (part) => this.picked.includes(part) || this.picked.push(part));
    read("grain", ["field"], (part, grain) => grains(part).includes(grain) && this.grains.set(part, grain));
    read("filter", ["field", "measure"], (part, operator, value) => operators(part).includes(operator) && this.filters.push({ part, operator, value }));
    read("parameter", ["parameter"], (part, value) => this.parameters.set(part, value));
    if (!link.has("field") && !link.has("measure")) this.picked = [...this.all("field").slice(0, 1), ...this.all("measure").slice(0, FIRST_MEASURES)];
  }

  /** @param {string[]} kinds */
  all(...kinds) {
    return this.parts.filter(({ kind }) => kinds.includes(kind));
  }

  /** @param {string} kind */
  chosen(kind) {
    return this.picked.filter((part) => part.kind === kind);
  }

  get columns() {
    return [...this.chosen("field"), ...this.chosen("measure")];
  }

  /** A filter counts once it has its value. */
  get applied() {
    return this.filters.filter(({ operator, value }) => value !== "" || !takesValue(operator));
  }

  get given() {
    return [...this.parameters].filter(([, value]) => value !== "");
  }

  /** What the user must still do before there is a query. */
  get lack() {
    const needed = this.all("parameter").filter((part) => part.expression === null && !this.parameters.get(part));
    if (needed.length) return `Give a value for ${needed.map(({ label }) => label).join(", ")}.`;
    return this.picked.length ? "" : "Pick a measure or a field.";
  }

  /** Times run forward. Anything else has the largest first. @returns {SortKey[]} */
  get order() {
    const fields = this.chosen("field");
    const ties = fields.map((_, column) => ({ column, descending: false }));
    const isRanked = fields.length > 0 && !isTime(fields[0]) && this.picked.length > fields.length;
    return isRanked ? [{ column: fields.length, descending: true }, ...ties] : ties;
  }

  link() {
    const names = (/** @type {string} */ kind) => this.chosen(kind).map(({ name }) => pack(name));
    return {
      // An empty name tells a choice of nothing from no choice.
      measure: this.picked.length ? names("measure") : [""],
      field: names("field"),
      grain: [...this.grains].filter(([part, grain]) => grain && this.picked.includes(part)).map(([{ name }, grain]) => pack(name, grain)),
      filter: this.applied.map(({ part, operator, value }) => pack(part.name, operator, ...(takesValue(operator) ? [value] : []))),
      parameter: this.given.map(([{ name }, value]) => pack(name, value)),
    };
  }

  /** @param {Relation} relation */
  from({ name, path }) {
    const given = this.given.map(([part, value]) => `${quoted(part.name)} => ${literal(value, part)}`);
    return `FROM ${path.endsWith(`.${quoted(name)}`) && !name.includes(".") ? quoted(name) : path}${given.length ? `(${given.join(", ")})` : ""}`;
  }

  /** @param {Relation} relation @param {SortKey | null} sort */
  sql(relation, sort) {
    const items = this.columns.map((part) => {
      const grain = this.grains.get(part);
      const cut = `DATE_TRUNC('${grain}', ${term(part)})`;
      const value = !grain ? term(part) : part.type === "DATE" ? `CAST(${cut} AS DATE)` : cut;
      return value === quoted(part.name) ? value : `${value} AS ${quoted(part.name)}`;
    });
    const conditions = (/** @type {string} */ kind) => this.applied.filter(({ part }) => part.kind === kind).map(condition).join("\n  AND ");
    const keys = [...(sort ? [sort] : []), ...this.order.filter(({ column }) => column !== sort?.column)];
    const clauses = {
      WHERE: conditions("field"),
      "GROUP BY": this.chosen("field").length ? "ALL" : "",
      HAVING: conditions("measure"),
      "ORDER BY": keys.map(({ column, descending }) => `${column + 1}${descending ? " DESC" : ""}`).join(", "),
    };
    const rest = Object.entries(clauses).filter(([, text]) => text).map((clause) => clause.join(" "));
    return [`SELECT ${items.join(",\n       ")}`, this.from(relation), ...rest].join("\n");
  }
}

/** The controls that edit a choice. */
class Picker {
  #choice;
  #hooks;
  #add = element("button", { type: "button" }, "Add filter");
  #lists = 0;

  /**
   * @param {HTMLElement} parent
   * @param {Choice} choice
   * @param {{changed: () => void, values: (field: Part) => Promise<string[]>}} hooks
   */
  constructor(parent, choice, hooks) {
    this.#choice = choice;
    this.#hooks = hooks;
    const kinds = {
      Parameters: choice.all("parameter").map((part) => this.#parameter(part)),
      Measures: choice.all("measure").map((part) => this.#chip(part)),
      Fields: choice.all("field").map((part) => this.#chip(part)),
      Filters: [...choice.filters.map((filter) => this.#filter(filter)), this.#add],
    };
    this.#add.addEventListener("click", () => {
      const filter = { part: choice.all("field")[0] ?? choice.all("measure")[0], operator: "eq", value: "" };
      const row = this.#filter(filter);
      choice.filters.push(filter);
      this.#add.before(row);
      row.querySelector("select")?.focus();
    });
    const comment = choice.all("view")[0]?.comment;
    const groups = Object.entries(kinds).filter(([, controls]) => controls.length).map(([title, controls]) => group(title, ...controls));
    parent.replaceChildren(...(comment ? [element("p", { class: "quiet" }, comment)] : []), ...groups);
  }

  /** @param {Part} part */
  #chip(part) {
    const choice = this.#choice;
    const button = element("button", { type: "button", title: [part.comment, part.expression].filter(Boolean).join("\n") }, part.label);
    const grain = element("select", { "aria-label": `Grain of ${part.label}` }, new Option("by value", ""), ...grains(part).map((each) => new Option(`by ${each}`, each)));
    const show = () => {
      button.ariaPressed = String(choice.picked.includes(part));
      grain.hidden = !choice.picked.includes(part);
    };
    grain.value = choice.grains.get(part) ?? "";
    button.addEventListener("click", () => {
      choice.picked = choice.picked.includes(part) ? choice.picked.filter((other) => other !== part) : [...choice.picked, part];
      show();
      this.#hooks.changed();
    });
    grain.addEventListener("change", () => {
      choice.grains.set(part, grain.value);
      this.#hooks.changed();
    });
    show();
    return element("span", { class: "joined" }, button, ...(grains(part).length ? [grain] : []));
  }

  /** @param {Part} part */
  #parameter(part) {
    const input = element("input", { placeholder: part.expression ?? part.type, title: part.type, autocomplete: "off" });
    input.value = this.#choice.parameters.get(part) ?? "";
    input.addEventListener("change", () => {
      this.#choice.parameters.set(part, input.value);
      this.#hooks.changed();
    });
    return element("label", {}, part.label, input);
  }

  /** @param {Filter} filter */
  #filter(filter) {
    const parts = this.#choice.all("field", "measure");
    const subject = element("select", { "aria-label": "Filter on" }, ...parts.map((part) => new Option(part.label, "", false, part === filter.part)));
    const operator = element("select", { "aria-label": "Operator" });
    const list = element("datalist", { id: `values-${++this.#lists}` });
    const input = element("input", { "aria-label": "Value", autocomplete: "off", value: filter.value, list: list.id });
    const remove = element("button", { type: "button", "aria-label": "Remove filter" }, "×");
    const row = element("span", { class: "joined filter" }, subject, operator, input, list, remove);
    const show = () => {
      const names = operators(filter.part);
      if (!names.includes(filter.operator)) filter.operator = "eq";
      if (operator.length !== names.length) operator.replaceChildren(...names.map((name) => new Option(OPERATORS.get(name)?.label, name)));
      operator.value = filter.operator;
      input.hidden = !takesValue(filter.operator);
      input.placeholder = isTime(filter.part) ? "YYYY-MM-DD" : isNumeric(filter.part) ? "number" : "value";
    };
    row.addEventListener("change", ({ target }) => {
      if (target === subject) {
        input.value = "";
        list.replaceChildren();
      }
      Object.assign(filter, { part: parts[subject.selectedIndex], operator: operator.value, value: input.value });
      show();
      this.#hooks.changed();
    });
    input.addEventListener("focus", async () => {
      const { part } = filter;
      if (part.kind !== "field" || list.options.length || !["TEXT", "BOOLEAN"].includes(part.type)) return;
      const values = await this.#hooks.values(part);
      if (part === filter.part) list.replaceChildren(...values.map((value) => element("option", { value })));
    });
    remove.addEventListener("click", () => {
      this.#choice.filters = this.#choice.filters.filter((other) => other !== filter);
      this.#add.focus();
      row.remove();
      this.#hooks.changed();
    });
    show();
    return row;
  }
}

/** A metric view's pane. */
export class Explorer {
  /** @type {"epochs" | null} */
  feed = null;
  failure = "";
  /** @type {Chart | null} */
  chart = null;
  /** @type {Table | null} */
  #table = null;
  /** @type {Choice | null} */
  #choice = null;
  #page;
  #stopped = new AbortController();
  #isBusy = false;
  /** The epoch that the rows shown are at least as new as, or null if they must be read again. @type {number | null} */
  #shown = null;
  #epoch;
  #restsUntil = 0;

  /** @param {Relation} relation @param {string} signature @param {number} epoch @param {Page} page */
  constructor(relation, signature, epoch, page) {
    this.relation = relation;
    this.signature = signature;
    this.#epoch = epoch;
    this.#page = page;
    byId("picker").replaceChildren();
    this.#blank("Loading…");
  }

  follow() {
    this.pause();
    if (document.hidden) return;
    this.#stopped = new AbortController();
    this.#refresh();
  }

  /** Told at each poll of the server's status. @param {number} epoch */
  advance(epoch) {
    this.#epoch = epoch;
    if (epoch !== this.#shown && !this.#isBusy && !this.#stopped.signal.aborted && performance.now() >= this.#restsUntil) this.#refresh();
  }

  pause() {
    this.#stopped.abort();
    this.feed = null;
  }

  close() {
    this.pause();
    this.chart?.destroy();
    say(byId("strays"), "");
  }

  /** @param {string} text */
  #blank(text) {
    this.chart?.destroy();
    this.chart = this.#table = null;
    for (const id of ["table", "chart"]) byId(id).replaceChildren(element("p", { class: "blank" }, text));
    for (const id of ["answered", "metric-sql", "strays"]) say(byId(id), "");
    byId("edit-query").hidden = true;
  }

  /** @param {Part[]} parts */
  #start(parts) {
    const choice = (this.#choice = new Choice(parts, this.#page.route()));
    new Picker(byId("picker"), choice, {
      changed: () => {
        this.#page.amend(choice.link());
        if (!choice.lack && choice.sql(this.relation, this.#table?.sort ?? null) === byId("metric-sql").textContent) return;
        this.#lay(choice);
        this.failure = "";
        this.follow();
        this.#page.changed();
      },
      values: async (field) => {
        const sql = `SELECT ${term(field)} ${choice.from(this.relation)} GROUP BY ALL ORDER BY 1 LIMIT ${MAX_SUGGESTIONS}`;
        const answer = await query(sql, this.#stopped.signal).catch(() => null);
        return answer?.rows.flatMap(([value]) => (value === null ? [] : [String(value)])) ?? [];
      },
    });
    this.#lay(choice);
    say(byId("strays"), choice.strays.length ? `Left out, as this view has no place for it: ${choice.strays.join(", ")}.` : "");
    return choice;
  }

  /** Makes an empty table and chart, so that no rows of an earlier choice stand under this one. @param {Choice} choice */
  #lay(choice) {
    this.#blank(choice.lack);
    if (choice.lack) return;
    const [{ columns, order }, route, { amend }] = [choice, this.#page.route(), this.#page];
    const key = [...choice.chosen("field").keys()];
    const column = columns.findIndex(({ name }) => name === route.get("sort"));
    const sorted = () => {
      const { sort } = table;
      amend({ sort: sort && columns[sort.column].name, desc: sort?.descending ? "1" : null });
      this.follow();
    };
    const table = (this.#table = new Table(byId("table"), columns, { label: this.relation.name, key, order, sort: column < 0 ? null : { column, descending: route.has("desc") }, sorted }));
    this.chart = new Chart(byId("chart"), { columns, key, order }, { x: route.get("x"), y: route.get("y"), chosen: (x, y) => amend({ x, y }) });
    byId("edit-query").hidden = false;
  }

  async #refresh() {
    const [{ signal }, epoch, started] = [this.#stopped, this.#epoch, performance.now()];
    this.#isBusy = true;
    try {
      const choice = this.#choice ?? this.#start(await describe(this.relation, signal));
      const warnings = this.#table ? await this.#read(choice, this.#table, signal) : [];
      [this.feed, this.failure, this.#shown] = ["epochs", warnings.join("\n"), epoch];
    } catch (error) {
      if (signal.aborted) return;
      const reason = error instanceof Refusal ? `${error.message}${error.hint ? `\nHint: ${error.hint}` : ""}` : "The connection was lost. Reconnecting…";
      [this.feed, this.failure, this.#shown] = [null, reason, null];
      if (this.#choice) this.#table?.fail();
      else this.#blank("The view cannot be read.");
    }
    this.#isBusy = false;
    this.#restsUntil = performance.now() + (performance.now() - started) * REST_FACTOR;
    this.#page.changed();
  }

  /** Returns the server's warnings, such as that a source has stopped. @param {Choice} choice @param {Table} table @param {AbortSignal} signal */
  async #read(choice, table, signal) {
    const sql = choice.sql(this.relation, table.sort);
    const bounded = `${sql}\nLIMIT ${MAX_ROWS + 1}`;
    say(byId("metric-sql"), sql);
    const [{ rows, isCut, warnings = [] }, plan] = await Promise.all([query(bounded, signal), query(`EXPLAIN ${bounded}`, signal)]);
    signal.throwIfAborted();
    const isWhole = !isCut && rows.length <= MAX_ROWS;
    table.show(rows.slice(0, MAX_ROWS), { isWhole, isSorted: true });
    this.chart?.show(table.rows, isWhole);
    const scans = [...new Set(plan.rows.flatMap(([line]) => /^scan: (.*)$/s.exec(String(line))?.[1] ?? []))];
    const stored = scans.filter((name) => name.startsWith(`${this.relation.name}$`)).map((name) => name.slice(this.relation.name.length + 1));
    const isStored = stored.length > 0 && stored.length === scans.length;
    const origin = isStored ? `Answered by the materialization ${stored.join(", ")}` : `Computed from ${scans.join(", ") || "no table"}`;
    say(byId("answered"), scans.includes("(hidden)") ? "" : origin);
    byId("answered").classList.toggle("stored", isStored);
    return warnings;
  }
}
