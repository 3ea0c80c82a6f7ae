// The server's HTTP routes. Rows are not read with JSON.parse, which rounds long numbers and
// reorders a struct's fields.

/**
 * @typedef {null | boolean | string | Exact | Value[] | Map<string, Value>} Value
 * @typedef {Value[]} Row
 * @typedef {{name: string, type: string, label?: string, comment?: string, format?: import("./format.js").Formatter}} Column
 * @typedef {{column: number, descending: boolean, nulls_first?: boolean}} SortKey
 * @typedef {{columns: Column[], rows: Row[], count?: number, warnings?: string[], isCut?: boolean}} Answer
 * @typedef {{user: string, epoch: number, error: string | null, epoch_p99_seconds: number, memory_bytes: number, memory_limit_bytes: number | null, objects: Relation[]}} Status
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
 * @property {number[]} reads
 * @property {number} changes
 * @property {number} state_rows
 * @property {number} state_bytes
 * @property {number | null} lag_records
 * @property {number} cpu_seconds
 * @property {number | null} progress How much of a build is done, from 0 to 1.
 * @property {string} status
 * @property {string | null} error
 */

const STATUS_TIMEOUT_MS = 8000;
/** The server sends a comment every 15 seconds. */
const MAX_SILENCE_MS = 40_000;
/** The most of one answer or one event that the page will hold. */
const MAX_CHARS = 16 << 20;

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
  /** @param {{message: string, code?: string, hint?: string | null, line?: number, column?: number}} fields */
  constructor({ message, code, hint, line, column }) {
    super(message);
    this.code = code;
    this.hint = hint;
    this.line = line;
    this.column = column;
  }
}

/** Whether the user lacks a privilege, or has had a change of access. @param {unknown} error */
export const isDenial = (error) => error instanceof Refusal && error.code === "42501";

/** @param {string} name */
export const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

/** One epoch has more changes than the page will hold. */
export class Flood extends Error {}

/** Reads the server's JSON, which has no white space between tokens. */
class Reader {
  static NUMBER = /[-+.\deE]+/y;

  /** @param {string} text @param {number} [at] */
  constructor(text, at = 0) {
    this.text = text;
    this.at = at;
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
 * A value as JSON again. Two values are the same if these are.
 * @param {Value} value
 * @returns {string}
 */
export function spelling(value) {
  if (value instanceof Exact) return value.text;
  if (Array.isArray(value)) return `[${value.map(spelling).join(",")}]`;
  if (value instanceof Map) return `{${Array.from(value, ([name, field]) => `${JSON.stringify(name)}:${spelling(field)}`).join(",")}}`;
  return JSON.stringify(value);
}

/** @param {Column} column */
export const isNumeric = ({ type }) => /^(SMALLINT|INTEGER|BIGINT|REAL|DOUBLE|DECIMAL\(\d+,-?\d+\))$/.test(type);

/** @param {Column} column */
export const isTime = ({ type }) => /^(DATE|TIMESTAMP|TIMESTAMPTZ)$/.test(type);

/** @param {string} route @param {RequestInit} options */
async function request(route, options) {
  const response = await fetch(new URL(route, HOME), options);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw body?.error?.message ? new Refusal(body.error) : new Error(`HTTP status ${response.status}`);
}

/** @param {Response} response */
async function* pieces(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @returns {Promise<Status>} */
export async function status() {
  return (await request("v1/status", { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) })).json();
}

/**
 * Of an answer that is too long, it gives the first rows.
 * @param {string} sql
 * @param {AbortSignal} signal
 * @returns {Promise<Answer>}
 */
export async function query(sql, signal) {
  let text = "";
  for await (const piece of pieces(await request("v1/sql", { method: "POST", body: sql, headers: { accept: "application/json" }, signal }))) {
    text += piece;
    if (text.length > MAX_CHARS) break;
  }
  const reader = new Reader(text, '{"columns":'.length);
  const columns = JSON.parse(spelling(reader.value()));
  const rows = [];
  reader.takes(',"rows":[');
  try {
    for (; !reader.takes("]"); reader.takes(",")) rows.push(/** @type {Row} */ (reader.value()));
    return { ...JSON.parse(`{${text.slice(reader.at + 1)}`), columns, rows };
  } catch (error) {
    if (text.length > MAX_CHARS) return { columns, rows, isCut: true };
    throw error;
  }
}

/**
 * A relation's rows, then each epoch's changes. EventSource would hide why a request was refused,
 * and would take an event of any size.
 * @param {Relation} relation
 * @param {AbortSignal} signal
 */
export async function* changes(relation, signal) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), MAX_SILENCE_MS);
  let [line, watchdog] = ["", watch()];
  try {
    const route = `v1/views/${encodeURIComponent(relation.path)}/changes`;
    for await (const piece of pieces(await request(route, { signal: AbortSignal.any([signal, silence.signal]) }))) {
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = piece.split("\n");
      lines[0] = line + lines[0];
      line = lines.pop() ?? "";
      if (line.length > MAX_CHARS) throw new Flood();
      for (const whole of lines) if (whole.startsWith("data: ")) yield event(whole.slice("data: ".length), relation.columns);
    }
  } finally {
    clearTimeout(watchdog);
  }
}

/** @param {string} data @param {Column[]} columns */
function event(data, columns) {
  const fields = /** @type {Map<string, Value>} */ (new Reader(data).value());
  if (fields.has("error")) throw new Refusal(JSON.parse(data).error);
  return /** @type {Map<string, Value>[]} */ (fields.get("changes")).map((change) => ({
    row: columns.map(({ name }) => change.get(name) ?? null),
    diff: /** @type {Exact} */ (change.get("_diff")).rounded,
  }));
}
