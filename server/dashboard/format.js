// Values as a reader wants them: by a metric view's `format`, and by the grain that a time was cut to.
// They follow the reader's locale. Times are shown in UTC.

import { Exact, spelling } from "./api.js";
import { DAY_MS, MINUTE_MS } from "./grains.js";

/**
 * @import { Column, Value } from "./api.js"
 * @import { Grain } from "./grains.js"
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
/** A figure with more decimal places than this is most likely a quotient, whose last digits say nothing. */
const MAX_PLAIN_PLACES = 4;
/** Outside these sizes a figure is written with an exponent, as it could run to hundreds of digits. */
const MIN_PLAIN_SIZE = 1e-9;
const MAX_PLAIN_SIZE = 1e21;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
/** @type {Record<string, Intl.DateTimeFormatOptions["month"]>} */
const MONTHS = { locale_short_month: "short", locale_long_month: "long", locale_number_month: "numeric" };

/**
 * Milliseconds since 1970. A time with no zone is in UTC. One outside the years 0 to 9999 gives NaN.
 * @param {Value} time
 */
export function instant(time) {
  if (typeof time !== "string" || !/^\d{4}-\d\d-\d\d/.test(time)) return NaN;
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
    const bits = Math.log2(Math.max(Math.abs(value.rounded), 1));
    const power = Math.min(BYTE_UNITS.length - 1, Math.floor(bits / 10));
    return `${intl.format(value.rounded / 1024 ** power)} ${BYTE_UNITS[power]}`;
  };
}

/** An ISO week belongs to the year of its Thursday. @param {Date} date */
function isoWeek(date) {
  const thursday = new Date(date.getTime() + (3 - ((date.getUTCDay() + 6) % 7)) * DAY_MS);
  const days = (thursday.getTime() - new Date(thursday).setUTCMonth(0, 1)) / DAY_MS;
  return { year: thursday.getUTCFullYear(), week: Math.floor(days / 7) + 1 };
}

/** @param {Intl.DateTimeFormatOptions} options */
export const inUtc = (options) => new Intl.DateTimeFormat(undefined, { timeZone: "UTC", ...options });

/**
 * Writes the day of a time, or the longer period that its grain stands for.
 * @param {Format} format @param {Grain} [grain]
 * @returns {(date: Date) => string}
 */
function calendar({ date_format: style = "year_month_day", leading_zeros: zeros }, grain) {
  const isLocal = style in MONTHS;
  const isPadded = zeros ?? !isLocal;
  const width = isPadded ? "2-digit" : "numeric";
  const month = MONTHS[style] === "numeric" ? width : MONTHS[style];
  const pad = (/** @type {number} */ number) => String(number).padStart(isPadded ? 2 : 1, "0");
  const year = (/** @type {Date} */ date) => String(date.getUTCFullYear());
  if (grain?.name === "decade") return (date) => `${year(date)}s`;
  if (grain?.name === "year") return year;
  if (grain?.name === "quarter") return (date) => `Q${Math.floor(date.getUTCMonth() / 3) + 1} ${year(date)}`;
  const yearMonth = (/** @type {Date} */ date) => `${year(date)}-${pad(date.getUTCMonth() + 1)}`;
  if (grain?.name === "month") return isLocal ? inUtc({ year: "numeric", month }).format : yearMonth;
  if (style === "year_week" && (!grain || grain.name === "week")) {
    return (date) => {
      const { year, week } = isoWeek(date);
      return `${year}-W${pad(week)}`;
    };
  }
  const day = isLocal
    ? inUtc({ year: "numeric", month, day: width }).format
    : (/** @type {Date} */ date) => `${yearMonth(date)}-${pad(date.getUTCDate())}`;
  return grain?.name === "week" ? (date) => `Week of ${day(date)}` : day;
}

/**
 * Shows no more of a time than its grain has left: a month has no day, and a day has no hour.
 * @param {Format} format @param {Grain} [grain]
 * @returns {Formatter}
 */
function times(format, grain) {
  const { type, date_format: style = "year_month_day", time_format: clock } = format;
  const day = calendar(format, grain);
  const isPadded = format.leading_zeros ?? !(style in MONTHS);
  const hasSeconds = grain ? grain.ms < MINUTE_MS : clock !== "locale_hour_minute";
  const hour = isPadded ? "2-digit" : "numeric";
  const hours = inUtc({ hour, minute: "2-digit", second: hasSeconds ? "2-digit" : undefined });
  // The reader's grain wins over the view's format, or different periods would read alike.
  const hasClock = grain ? grain.ms < DAY_MS : type !== "date" && clock !== "no_time";
  const hasDay = Boolean(grain) || style !== "no_date";
  return (value) => {
    const date = new Date(instant(value));
    if (Number.isNaN(date.getTime())) return null;
    return [...(hasDay ? [day(date)] : []), ...(hasClock ? [hours.format(date)] : [])].join(" ");
  };
}

/** @param {string | null} json As `DESCRIBE EXTENDED` gives it. @returns {Format | undefined} */
export const readFormat = (json) => (json ? JSON.parse(json.toLowerCase()) : undefined);

/**
 * @param {Format | undefined} format
 * @param {Grain} [grain] What the values, which are then times, were cut to.
 * @returns {Formatter | undefined}
 */
export function formatter(format, grain) {
  try {
    if (format?.type.startsWith("date")) return times(format, grain);
    if (grain) return times({ type: "date_time", date_format: "locale_short_month" }, grain);
    return format && numbers(format);
  } catch {
    // A format that this browser refuses leaves the values as they are.
    return undefined;
  }
}

/** The most decimal places that a number is shown with. @param {Format} format */
export const shownPlaces = (format) => digits(format).maximumFractionDigits ?? 2;

/** A value as a label. @param {Value} value @param {Pick<Column, "format">} column */
export function labelOf(value, { format }) {
  if (value === null) return "NULL";
  return format?.(value) ?? (typeof value === "string" ? value : spelling(value));
}

/** A value as the name of a bar or a series, which is never blank. @type {typeof labelOf} */
export const nameOf = (value, column) => (value === "" ? "(empty)" : labelOf(value, column));

/** @param {number} number */
export function needsExponent(number) {
  const size = Math.abs(number);
  return size >= MAX_PLAIN_SIZE || (size > 0 && size < MIN_PLAIN_SIZE);
}

/** A value as an amount, whose digits are grouped. @param {Value} value @param {Pick<Column, "format">} column */
export function amountOf(value, column) {
  if (column.format || !(value instanceof Exact)) return labelOf(value, column);
  if (needsExponent(value.rounded)) return value.rounded.toLocaleString(undefined, { notation: "scientific" });
  const places = /\.(\d*)/.exec(value.text)?.[1].length ?? 0;
  /** @type {Intl.NumberFormatOptions} */
  const options = places > MAX_PLAIN_PLACES || /e/i.test(value.text)
    ? { maximumFractionDigits: 2, maximumSignificantDigits: 4, roundingPriority: "morePrecision" }
    : { minimumFractionDigits: places };
  return new Intl.NumberFormat(undefined, options).format(/** @type {`${number}`} */ (value.text));
}
