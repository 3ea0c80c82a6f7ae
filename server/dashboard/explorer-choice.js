// What the user has picked from a metric view, as a link and as a query. A link holds no SQL: its
// names must be the view's, and its values become literals, so that the query can be read and copied.

import { isTime, quoted } from "./api.js";
import { filterSql, literal, operand, pack, term, unpack } from "./filter-sql.js";
import { formatter } from "./format.js";
import { offeredGrains, truncated } from "./grains.js";

/**
 * @import { Relation, SortKey } from "./api.js"
 * @import { Field, Filter } from "./filter-sql.js"
 * @import { Grain } from "./grains.js"
 * @typedef {Field & {kind: string, label: string, expression: string | null}} Part A row of `DESCRIBE EXTENDED`.
 */

const FIRST_MEASURES = 3;

/** @param {Part} part */
export const grainsOf = (part) => (part.kind === "field" && isTime(part) ? offeredGrains(part.type) : []);

export class Choice {
  /** The fields and measures, in the order of picking. @type {Part[]} */
  picked = [];
  /** @type {Map<Part, Grain | undefined>} */
  grains = new Map();
  /** The filter editor keeps these, and their part of the link. @type {Filter[]} */
  filters = [];
  /** @type {Map<Part, string>} */
  parameters = new Map();
  /** What the link has that the view does not. @type {string[]} */
  strays = [];
  #relation;
  #parts;

  /** @param {Relation} relation @param {Part[]} parts @param {URLSearchParams} link */
  constructor(relation, parts, link) {
    this.#relation = relation;
    this.#parts = parts;
    for (const key of ["field", "measure", "grain", "parameter"]) {
      for (const text of new Set(link.getAll(key).filter(Boolean))) {
        const [name, word = ""] = unpack(text);
        if (!this.#take(key, name, word)) this.strays.push(`the ${key} ${quoted(name)}`);
      }
    }
    if (!link.has("field") && !link.has("measure")) {
      this.picked = [...this.all("field").slice(0, 1), ...this.all("measure").slice(0, FIRST_MEASURES)];
    }
  }

  /**
   * Follows one part of a link, and returns whether the view has a place for it.
   * @param {string} key @param {string} name @param {string} word
   */
  #take(key, name, word) {
    const part = this.all(key === "grain" ? "field" : key).find((each) => each.name === name);
    if (!part) return false;
    if (key === "grain") {
      this.grains.set(part, grainsOf(part).find((grain) => grain.name === word));
      return this.grains.get(part) !== undefined;
    }
    if (key === "parameter") this.parameters.set(part, word);
    else if (!this.picked.includes(part)) this.picked.push(part);
    return true;
  }

  /** @param {string[]} kinds */
  all(...kinds) {
    return this.#parts.filter(({ kind }) => kinds.includes(kind));
  }

  /** @param {string} kind */
  #chosen(kind) {
    return this.picked.filter((part) => part.kind === kind);
  }

  get #given() {
    return [...this.parameters].filter(([, value]) => value !== "");
  }

  /** The result's columns. A time is shown by the grain that it is cut to. @returns {Field[]} */
  get columns() {
    return [...this.#chosen("field"), ...this.#chosen("measure")].map((part) => {
      const grain = this.grains.get(part);
      return { ...part, grain, format: formatter(part.style, grain) };
    });
  }

  /** The places of the columns that tell the groups apart. */
  get key() {
    return [...this.#chosen("field").keys()];
  }

  /** Times run forward. Anything else has the largest first. @returns {SortKey[]} */
  get order() {
    const fields = this.#chosen("field");
    const ties = this.key.map((column) => ({ column, descending: false }));
    const isRanked = fields.length > 0 && !isTime(fields[0]) && this.picked.length > fields.length;
    return isRanked ? [{ column: fields.length, descending: true }, ...ties] : ties;
  }

  /** What the user must still do before there is a query. */
  get lack() {
    const needed = this.all("parameter").filter((part) => part.expression === null && !this.parameters.get(part));
    if (needed.length) return `Give a value for ${needed.map(({ label }) => label).join(", ")}.`;
    return this.picked.length ? "" : "Pick a measure or a field.";
  }

  link() {
    const names = (/** @type {string} */ kind) => this.#chosen(kind).map(({ name }) => pack(name));
    return {
      // An empty name tells a choice of nothing from no choice.
      measure: this.picked.length ? names("measure") : [""],
      field: names("field"),
      grain: this.columns.flatMap(({ name, grain }) => (grain ? [pack(name, grain.name)] : [])),
      parameter: this.#given.map(([{ name }, value]) => pack(name, value)),
    };
  }

  /** What follows FROM: the view, by its short name if that is enough, and its parameters. */
  get from() {
    const { name, path } = this.#relation;
    const view = path.endsWith(`.${quoted(name)}`) && !name.includes(".") ? quoted(name) : path;
    const given = this.#given.map(([part, value]) => `${quoted(part.name)} => ${operand(value, part, literal)}`);
    return given.length ? `${view}(${given.join(", ")})` : view;
  }

  /** The filters on fields, which pick rows, or on measures, which pick groups. @param {"field" | "measure"} kind */
  conditions(kind) {
    const filters = this.filters.filter(({ column }) => column.kind === kind);
    return filters.map((filter) => filterSql(filter, literal)).join("\n  AND ");
  }

  /** The query for the groups. @param {SortKey[]} order */
  sql(order) {
    const items = this.columns.map((column) => {
      const value = column.grain ? truncated(term(column), column.type, column.grain) : term(column);
      return value === quoted(column.name) ? value : `${value} AS ${quoted(column.name)}`;
    });
    const clauses = {
      SELECT: items.join(",\n       "),
      FROM: this.from,
      WHERE: this.conditions("field"),
      "GROUP BY": this.key.length ? "ALL" : "",
      HAVING: this.conditions("measure"),
      "ORDER BY": order.map(({ column, descending }) => `${column + 1}${descending ? " DESC" : ""}`).join(", "),
    };
    return Object.entries(clauses).filter(([, text]) => text).map((clause) => clause.join(" ")).join("\n");
  }
}
