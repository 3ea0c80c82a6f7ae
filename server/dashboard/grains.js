// The lengths of time that charts and the explorer group by. They are all counted in UTC, and the
// page's arithmetic here must agree with the server's DATE_TRUNC and DATE_BIN.

/**
 * @typedef {object} Grain
 * @property {string} name A unit of DATE_TRUNC, or an interval for DATE_BIN.
 * @property {number} ms Its length, which is an average if it has `months`.
 * @property {number} [months]
 */

export const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;
const MONTH_MS = 30.436875 * DAY_MS;
/** Weeks start on a Monday, and the first of 1970 was on January 5. */
const FIRST_MONDAY_MS = 4 * DAY_MS;

/** From the finest to the coarsest. @type {Grain[]} */
export const GRAINS = [
  { name: "second", ms: 1000 },
  { name: "5 seconds", ms: 5000 },
  { name: "15 seconds", ms: 15_000 },
  { name: "minute", ms: MINUTE_MS },
  { name: "5 minutes", ms: 5 * MINUTE_MS },
  { name: "15 minutes", ms: 15 * MINUTE_MS },
  { name: "hour", ms: HOUR_MS },
  { name: "6 hours", ms: 6 * HOUR_MS },
  { name: "day", ms: DAY_MS },
  { name: "week", ms: 7 * DAY_MS },
  { name: "month", ms: MONTH_MS, months: 1 },
  { name: "quarter", ms: 3 * MONTH_MS, months: 3 },
  { name: "year", ms: 12 * MONTH_MS, months: 12 },
  { name: "decade", ms: 120 * MONTH_MS, months: 120 },
];

/** @param {string} name One of those in `GRAINS`. */
export const grainNamed = (name) => /** @type {Grain} */ (GRAINS.find((grain) => grain.name === name));

/** The grains that a reader can pick for a date or a timestamp, coarsest first. @param {string} type */
export function offeredGrains(type) {
  const names = ["year", "quarter", "month", "week", "day", ...(type === "DATE" ? [] : ["hour", "minute"])];
  return names.map(grainNamed);
}

/**
 * SQL for the start of the period that a time is in, with the time's own type.
 * @param {string} term @param {string} type @param {Grain} grain
 */
export function truncated(term, type, { name }) {
  const start = name.includes(" ") ? `DATE_BIN(INTERVAL '${name}', ${term})` : `DATE_TRUNC('${name}', ${term})`;
  return type === "DATE" ? `CAST(${start} AS DATE)` : start;
}

/**
 * The start of the period that a time is in, or of one that many periods later.
 * @param {number} time Milliseconds since 1970.
 * @param {Grain} grain
 */
export function periodStart(time, { name, ms, months }, later = 0) {
  if (!months) {
    const origin = name === "week" ? FIRST_MONDAY_MS : 0;
    return origin + (Math.floor((time - origin) / ms) + later) * ms;
  }
  const date = new Date(time);
  const month = date.getUTCFullYear() * 12 + date.getUTCMonth();
  // Date.UTC would take the years up to 99 for 1900 and after.
  return new Date(0).setUTCFullYear(0, (Math.floor(month / months) + later) * months, 1);
}
