// A metric view's `format`, in the reader's locale. Times are shown in UTC.

import { Exact } from "./api.js";

/**
 * @import { Value } from "./api.js"
 * @typedef {(value: Value) => string | null} Formatter Gives null for a value that it does not suit.
 *
 * @typedef {object} Format The YAML's keys.
 * @property {string} type
 * @property {{type?: string, places?: number}} [decimal_places]
 * @property {boolean} [hide_group_separator]
 * @property {string} [abbreviation]
 * @property {string} [currency_code]
 * @property {string} [date_format]
 * @property {string} [time_format]
 * @property {boolean} [leading_zeros]
 */

/** The most that every browser's Intl takes. */
const MAX_PLACES = 20;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const DAY_MS = 86_400_000;
/** @type {Record<string, Intl.DateTimeFormatOptions["month"]>} */
const MONTHS = { locale_short_month: "short", locale_long_month: "long", locale_number_month: "numeric" };

/** Milliseconds since 1970. A time with no zone is in UTC. @param {string} time */
export function instant(time) {
  const iso = time.replace(" ", "T");
  return Date.parse(/T[\d:.]+$/.test(iso) ? `${iso}Z` : iso);
}

/** @param {Format} format @returns {Intl.NumberFormatOptions} */
function digits({ type, decimal_places: rule }) {
  const places = Math.min(MAX_PLACES, rule?.places ?? 2);
  if (rule?.type === "all") return { maximumFractionDigits: MAX_PLACES };
  if (rule) return { minimumFractionDigits: rule.type === "exact" ? places : 0, maximumFractionDigits: places };
  return type === "currency" ? {} : { maximumFractionDigits: 2 };
}

/** @param {Format} format @returns {Formatter} */
function numbers(format) {
  const { type, abbreviation, currency_code: currency } = format;
  const intl = new Intl.NumberFormat(undefined, {
    ...digits(format),
    ...(type === "currency" ? { style: "currency", currency } : type === "percentage" ? { style: "percent" } : {}),
    ...(abbreviation === "compact" || abbreviation === "scientific" ? { notation: abbreviation } : {}),
    ...(format.hide_group_separator ? { useGrouping: false } : {}),
    signDisplay: "negative",
  });
  return (value) => {
    if (!(value instanceof Exact)) return null;
    // Given text, Intl keeps the digits that a float would lose.
    if (type !== "byte") return intl.format(/** @type {`${number}`} */ (value.text));
    const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(Math.abs(value.rounded), 1)) / 10));
    return `${intl.format(value.rounded / 1024 ** power)} ${BYTE_UNITS[power]}`;
  };
}

/** An ISO week belongs to the year of its Thursday. @param {Date} date */
function isoWeek(date) {
  const thursday = new Date(date.getTime() + (3 - ((date.getUTCDay() + 6) % 7)) * DAY_MS);
  const days = (thursday.getTime() - new Date(thursday).setUTCMonth(0, 1)) / DAY_MS;
  return { year: thursday.getUTCFullYear(), week: Math.floor(days / 7) + 1 };
}

/** @param {Format} format @returns {Formatter} */
function times({ type, date_format: style = "year_month_day", time_format: clock = "locale_hour_minute_second", leading_zeros: zeros }) {
  const month = MONTHS[style];
  const isPadded = zeros ?? !month;
  const width = isPadded ? "2-digit" : "numeric";
  const pad = (/** @type {number} */ number) => String(number).padStart(isPadded ? 2 : 1, "0");
  const calendar = new Intl.DateTimeFormat(undefined, { timeZone: "UTC", year: "numeric", month: month === "numeric" ? width : month, day: width });
  const hours = new Intl.DateTimeFormat(undefined, { timeZone: "UTC", hour: width, minute: "2-digit", second: clock === "locale_hour_minute" ? undefined : "2-digit" });
  const day = (/** @type {Date} */ date) => {
    if (month) return calendar.format(date);
    if (style !== "year_week") return `${date.getUTCFullYear()}-${pad(date.getUTCMonth() + 1)}-${pad(date.getUTCDate())}`;
    const { year, week } = isoWeek(date);
    return `${year}-W${pad(week)}`;
  };
  return (value) => {
    if (typeof value !== "string" || !/^\d{4}-\d\d-\d\d/.test(value)) return null;
    const date = new Date(instant(value));
    if (Number.isNaN(date.getTime())) return null;
    return [...(style === "no_date" ? [] : [day(date)]), ...(type === "date" || clock === "no_time" ? [] : [hours.format(date)])].join(" ");
  };
}

/**
 * @param {string | null} json As `DESCRIBE EXTENDED` gives it.
 * @returns {Formatter | undefined}
 */
export function formatter(json) {
  if (!json) return undefined;
  try {
    /** @type {Format} */
    const format = JSON.parse(json.toLowerCase());
    return format.type.startsWith("date") ? times(format) : numbers(format);
  } catch {
    // A format that this browser refuses leaves the values as they are.
    return undefined;
  }
}
