// What a filter means, in SQL and in a link. A filter matches what the reader sees: a day takes in
// all of its hours, and a percentage is compared as it is rounded on the page.
// A link holds no SQL: its names must be columns, its operators are looked up, and its values stay values.

import { isNumeric, isTime, quoted } from "./api.js";
import { instant, shownPlaces } from "./format.js";
import { grainNamed, periodStart } from "./grains.js";

/**
 * @import { Column } from "./api.js"
 * @typedef {Column & {kind?: string, style?: import("./format.js").Format, grain?: import("./grains.js").Grain}} Field
 *   A column. One of a metric view also has its `kind`, its format as `style`, and perhaps the grain that was picked.
 * @typedef {{column: Field, operator: string, values: string[]}} Filter A percentage's value is its fraction.
 * @typedef {(value: string) => string} Bind Gives the SQL that stands for a value: a literal or a placeholder.
 */

/**
 * By their names in a link. One that takes several values has the word that is shown between them.
 * @type {Record<string, {label: string, sql: string, joiner?: string}>}
 */
export const OPERATORS = {
  eq: { label: "=", sql: "=", joiner: "or" },
  ne: { label: "≠", sql: "<>", joiner: "nor" },
  lt: { label: "<", sql: "<" },
  le: { label: "≤", sql: "<=" },
  gt: { label: ">", sql: ">" },
  ge: { label: "≥", sql: ">=" },
  has: { label: "contains", sql: "STRPOS", joiner: "or" },
  null: { label: "is NULL", sql: "IS NULL" },
  set: { label: "is not NULL", sql: "IS NOT NULL" },
};
const DECIMAL = /^(-?)(?=\.?\d)(\d*)\.?(\d*)$/;
/** A time that stops after its year, month, day, minute or second. */
const PARTIAL_TIME = /^\d{4}(-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d)?)?)?)?$/;
/** The unit of such a time, by the length of its text. @type {Record<number, string>} */
const UNITS = { 4: "year", 7: "month", 10: "day", 16: "minute", 19: "second" };

/** A column in a query. @param {Field} column */
export const term = ({ kind, name }) => (kind === "measure" ? `MEASURE(${quoted(name)})` : quoted(name));

/** @type {Bind} */
export const literal = (value) => `'${value.replaceAll("'", "''")}'`;

/** Whether a column holds arrays, structs or JSON. @param {Column} column */
export const isNested = ({ type }) => /[\]>]$|^JSONB$/.test(type);

/** @param {Field} column */
export const isPercentage = (column) => isNumeric(column) && column.style?.type === "percentage";

/** @param {string} operator */
export const takesValue = (operator) => operator !== "null" && operator !== "set";

/** The names of the operators that suit a column. @param {Column} column */
export function operatorsOf(column) {
  if (isNested(column)) return ["has", "null", "set"];
  return Object.keys(OPERATORS).filter((name) => name !== "has" || column.type === "TEXT");
}

/** In a link, a name and what is said of it are joined with colons. @param {string[]} words */
export const pack = (...words) => words.map((word) => word.replaceAll("%", "%25").replaceAll(":", "%3A")).join(":");

/** @param {string} text */
export const unpack = (text) => text.split(":").map((word) => word.replaceAll("%3A", ":").replaceAll("%25", "%"));

/** Gives null if the link's filter does not suit any of the columns. @param {string} text @param {Field[]} columns */
export function readFilter(text, columns) {
  const [name, operator, ...values] = unpack(text);
  const column = columns.find((each) => each.name === name);
  if (!column || !operatorsOf(column).includes(operator)) return null;
  if (values.length > 1 && !OPERATORS[operator].joiner) return null;
  const given = values.filter((value) => value !== "" || column.type === "TEXT");
  return { column, operator, values: takesValue(operator) ? given : [] };
}

/** @param {Filter} filter */
export const writeFilter = ({ column, operator, values }) => pack(column.name, operator, ...values);

/**
 * Multiplies a number by a power of ten, as text, since 33.3 / 100 is not 0.333 in floats. Other text is left alone.
 * @param {string} text @param {number} power
 */
export function shifted(text, power) {
  const match = DECIMAL.exec(text);
  if (!match) return text;
  const [, sign, whole, fraction] = match;
  const zeros = "0".repeat(Math.abs(power));
  const digits = zeros + whole + fraction + zeros;
  const point = zeros.length + whole.length + power;
  const before = digits.slice(0, point).replace(/^0+/, "") || "0";
  const after = digits.slice(point).replace(/0+$/, "");
  return sign + before + (after && `.${after}`);
}

/**
 * The period that a partial time such as `2025-01` stands for, from its start to just before its end.
 * Any other value gives null, and the server then reads it or says why it cannot.
 * @param {string} value @param {Column} column
 */
function period(value, column) {
  if (!isTime(column) || !PARTIAL_TIME.test(value)) return null;
  const hasClock = value.length > "2025-01-31".length;
  if (hasClock && column.type === "DATE") return null;
  const written = (/** @type {number} */ time) => {
    const [day, clock] = new Date(time).toISOString().replace(/^\+0/, "").split(/[T.]/);
    return hasClock ? `${day} ${clock}` : day;
  };
  const start = instant(value + "0000-01-01".slice(value.length));
  // A browser takes February 30 for a day in March.
  if (Number.isNaN(start) || !written(start).startsWith(value.replace("T", " "))) return null;
  return { start: written(start), end: written(periodStart(start, grainNamed(UNITS[value.length]), 1)) };
}

/**
 * A number is written out, as a placeholder would take the column's type and so refuse or round a
 * fraction. Only a REAL needs that rounding, without which 0.1 would match nothing.
 * @param {string} value @param {Column} column @param {Bind} bind
 */
export function operand(value, column, bind) {
  return isNumeric(column) && column.type !== "REAL" && DECIMAL.test(value) ? value : bind(value);
}

/**
 * What a filter compares. A percentage is rounded as it is shown, or as finely as it was typed.
 * @param {Filter} filter
 */
function subject({ column, values }) {
  if (!isPercentage(column) || !column.style || column.style.decimal_places?.type === "all") return term(column);
  const typedPlaces = values.map((value) => DECIMAL.exec(value)?.[3].length ?? 0);
  return `ROUND(${term(column)}, ${Math.max(shownPlaces(column.style) + 2, ...typedPlaces)})`;
}

/** The test of one of a filter's values. @param {Filter} filter @param {string} value @param {Bind} bind */
function comparison(filter, value, bind) {
  const { column, operator } = filter;
  const left = subject(filter);
  if (operator === "has") {
    const text = column.type === "TEXT" ? left : `CAST(${left} AS TEXT)`;
    return `STRPOS(LOWER(${text}), LOWER(${bind(value)})) > 0`;
  }
  const whole = period(value, column);
  const isOneDate = column.type === "DATE" && whole?.start === value;
  if (!whole || isOneDate) return `${left} ${OPERATORS[operator].sql} ${operand(value, column, bind)}`;
  switch (operator) {
    case "eq":
      return `(${left} >= ${bind(whole.start)} AND ${left} < ${bind(whole.end)})`;
    case "ne":
      return `(${left} < ${bind(whole.start)} OR ${left} >= ${bind(whole.end)})`;
    case "le":
      return `${left} < ${bind(whole.end)}`;
    case "gt":
      return `${left} >= ${bind(whole.end)}`;
    default:
      return `${left} ${OPERATORS[operator].sql} ${bind(whole.start)}`;
  }
}

/**
 * SQL for a filter that has its values. It can be joined to others with AND.
 * @param {Filter} filter @param {Bind} bind
 */
export function filterSql(filter, bind) {
  const { column, operator, values } = filter;
  if (!takesValue(operator)) return `${term(column)} ${OPERATORS[operator].sql}`;
  if (values.length === 1) return comparison(filter, values[0], bind);
  if (operator === "has" || isTime(column)) {
    return `(${values.map((value) => comparison(filter, value, bind)).join(operator === "ne" ? " AND " : " OR ")})`;
  }
  const list = values.map((value) => operand(value, column, bind)).join(", ");
  return `${subject(filter)} ${operator === "ne" ? "NOT IN" : "IN"} (${list})`;
}
