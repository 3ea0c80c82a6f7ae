// The shapes of what the server sends, and its plain HTTP routes. Rows are not read with JSON.parse,
// which rounds long numbers and reorders a struct's fields.

/**
 * @typedef {null | boolean | string | Exact | Value[] | Map<string, Value>} Value
 * @typedef {Value[]} Row
 * @typedef {{column: number, descending: boolean, nulls_first?: boolean}} SortKey
 * @typedef {null | boolean | number | string} Parameter A string is read as the type of its place in the query.
 * @typedef {{sql: string, parameters?: Parameter[]}} Query
 * @typedef {{message: string, code?: string, hint?: string | null, line?: number, column?: number}} ErrorFields
 * @typedef {"live" | "building" | "behind" | "waiting" | "skipping" | "stopped" | "failing"} State
 * @typedef {{state: State, problems: Problem[]}} Health
 *
 * @typedef {object} Column
 * @property {string} name
 * @property {string} type
 * @property {string} [label]
 * @property {string} [comment]
 * @property {import("./format.js").Formatter} [format]
 *
 * @typedef {object} Identity
 * @property {string} user
 * @property {string | null} viewer It is "admin" while admin views the page as `user`.
 * @property {boolean} can_log_out
 *
 * @typedef {object} Problem
 * @property {string | null} relation Where the problem starts, which may be upstream.
 * @property {State} state
 * @property {string} cause
 * @property {string | null} remedy
 * @property {string | null} statement SQL that mends it.
 * @property {string | null} inspect A query that shows more about it.
 *
 * @typedef {object} Result
 * @property {Column[]} columns
 * @property {Row[]} rows
 * @property {number} epoch
 * @property {number} row_count
 * @property {boolean} is_cut Whether `rows` holds only the first of the rows.
 * @property {string[]} warnings
 * @property {Health} health That of what the query read.
 *
 * @typedef {object} Status
 * @property {string} user
 * @property {string[]} [users] Only admin is told of them.
 * @property {number} epoch
 * @property {string | null} error
 * @property {number} epoch_p99_seconds
 * @property {number} memory_bytes
 * @property {number | null} memory_limit_bytes
 * @property {Relation[]} objects
 *
 * @typedef {object} Relation A table, view or sink.
 * @property {number} id
 * @property {string} name
 * @property {string} path The name in full, quoted for SQL.
 * @property {"table" | "view" | "materialized view" | "sink"} kind
 * @property {boolean} [is_metric]
 * @property {string | null} connector
 * @property {string} sql Empty, as the counts are 0, if it is kept from this user.
 * @property {Column[]} columns
 * @property {number[]} key
 * @property {SortKey[]} order
 * @property {boolean} keeps_rows It is false for a source whose records only pass through.
 * @property {number[]} reads
 * @property {number} changes
 * @property {number} state_rows
 * @property {number} state_bytes
 * @property {number | null} lag_records
 * @property {number} cpu_seconds
 * @property {number | null} progress How much of a build is done, from 0 to 1.
 * @property {Health} health
 */

/** The page's address without a user and password, which `fetch` refuses and a link must not hold. */
export const HOME = location.origin + location.pathname;

/** A number with all of its digits. */
export class Exact {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
    this.rounded = Number(text);
  }
}

/** An error that the server sent, as opposed to a failure to reach it. */
export class Refusal extends Error {
  /** @param {ErrorFields} fields @param {number} [httpStatus] */
  constructor({ message, code, hint, line, column }, httpStatus) {
    super(message);
    this.code = code;
    this.hint = hint;
    this.line = line;
    this.column = column;
    this.httpStatus = httpStatus;
  }
}

/** @param {string} name */
export const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

/** Reads the server's JSON, which has no white space between tokens. */
class Reader {
  static NUMBER = /[-+.\deE]+/y;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
    this.at = 0;
  }

  /** @param {string} word */
  takes(word) {
    const isNext = this.text.startsWith(word, this.at);
    if (isNext) this.at += word.length;
    return isNext;
  }

  /** @returns {string} */
  string() {
    const start = this.at++;
    while (this.at < this.text.length && this.text[this.at] !== '"') this.at += this.text[this.at] === "\\" ? 2 : 1;
    return JSON.parse(this.text.slice(start, ++this.at));
  }

  /** @returns {Value} */
  value() {
    if (this.text[this.at] === '"') return this.string();
    if (this.takes("[")) {
      const items = [];
      for (; !this.takes("]"); this.takes(",")) items.push(this.value());
      return items;
    }
    if (this.takes("{")) {
      const fields = new Map();
      for (; !this.takes("}"); this.takes(",")) {
        const name = this.string();
        this.takes(":");
        fields.set(name, this.value());
      }
      return fields;
    }
    if (this.takes("null")) return null;
    if (this.takes("true")) return true;
    if (this.takes("false")) return false;
    Reader.NUMBER.lastIndex = this.at;
    const digits = Reader.NUMBER.exec(this.text)?.[0];
    if (!digits) throw new SyntaxError("the server's answer cannot be read");
    this.at += digits.length;
    return new Exact(digits);
  }
}

/**
 * Reads a JSON text as JSON.parse does, except that each field named `rows` keeps its exact values.
 * @param {string} text
 * @returns {any}
 */
export const parseWithRows = (text) => plain(new Reader(text).value());

/** @param {Value} value @returns {unknown} */
function plain(value) {
  if (value instanceof Exact) return value.rounded;
  if (Array.isArray(value)) return value.map(plain);
  if (!(value instanceof Map)) return value;
  return Object.fromEntries(Array.from(value, ([name, field]) => [name, name === "rows" ? field : plain(field)]));
}

/**
 * A value as JSON again. Two values are the same if these are.
 * @param {Value} value
 * @returns {string}
 */
export function spelling(value) {
  if (value instanceof Exact) return value.text;
  if (Array.isArray(value)) return `[${value.map(spelling).join(",")}]`;
  if (!(value instanceof Map)) return JSON.stringify(value);
  return `{${Array.from(value, ([name, field]) => `${JSON.stringify(name)}:${spelling(field)}`).join(",")}}`;
}

/** @param {Column} column */
export const isNumeric = ({ type }) => /^(SMALLINT|INTEGER|BIGINT|REAL|DOUBLE|DECIMAL\(\d+,-?\d+\))$/.test(type);

/** @param {Column} column */
export const isTime = ({ type }) => /^(DATE|TIMESTAMP|TIMESTAMPTZ)$/.test(type);

/**
 * Calls a route with the page's login. It throws a `Refusal` if the server gives a reason for saying no.
 * @param {string} route
 * @param {{json?: object, accept?: string, signal?: AbortSignal}} [options] With `json`, the request is a POST.
 */
export async function request(route, { json, accept = "application/json", signal } = {}) {
  // This header keeps the browser's own password prompt, and any password that it remembers, out of the way.
  const headers = { "Viewmill-Page": "1", accept, ...(json && { "content-type": "application/json" }) };
  const method = json ? "POST" : "GET";
  const response = await fetch(new URL(route, HOME), { method, headers, body: JSON.stringify(json), signal });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  if (body?.error?.message) throw new Refusal(body.error, response.status);
  throw new Error(`HTTP status ${response.status}`);
}

/** What went wrong, in words for the user. @param {unknown} error */
export function explanation(error) {
  if (!(error instanceof Refusal)) return "The server is not answering.";
  return error.hint ? `${error.message}\nHint: ${error.hint}` : error.message;
}
