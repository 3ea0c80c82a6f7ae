// The SQL behind a chart. The server groups all of the rows, so a chart is true at any size: times
// and numbers are put in buckets, and categories and series beyond the largest become one remainder.
// A drawing comes from one query, and so from one epoch.

import { Exact, isTime } from "./api.js";
import { term } from "./filter-sql.js";
import { instant } from "./format.js";
import { DAY_MS, GRAINS, truncated } from "./grains.js";

/**
 * @import { Query, Row, Value } from "./api.js"
 * @import { Field } from "./filter-sql.js"
 * @import { Grain } from "./grains.js"
 * @import { Condition } from "./live.js"
 *
 * @typedef {Condition & {having?: string}} Scope The rows to chart. Only a metric view's groups have a `having`.
 * @typedef {{grain?: Grain, width?: number}} Bucket With neither, each value is a point of its own.
 *
 * @typedef {object} Plan What the reader asked to see.
 * @property {"categories" | "time" | "number" | "history"} axis
 * @property {Field | null} x It is null for a history.
 * @property {Field | null} y It is null for a count of rows.
 * @property {Field | null} series
 * @property {"sum" | "avg" | "min" | "max" | "count" | "measure"} aggregate
 * @property {Grain} [grain] The one that the reader picked.
 *
 * @typedef {object} Cell One value of a chart. A rank past the limit stands for the whole remainder.
 * @property {number} xRank
 * @property {number} seriesRank
 * @property {Value} x
 * @property {Value} series
 * @property {Value} y
 * @property {Value} total The sum of all the series at this x, if they can be added up.
 * @typedef {{cells: Cell[], xCount: number, seriesCount: number}} Figures The counts include the remainders.
 */

export const MAX_CATEGORIES = 20;
export const MAX_SERIES = 8;
/** A line has this many points at most, or `MAX_POINTS` if the reader picked its grain. */
const USUAL_POINTS = 400;
/** With all of the series and their remainder, this stays under the 10,000 rows that a watch may have. */
const MAX_POINTS = 1000;

/** Whether the values of two groups can be added up. A metric view's measure may be a ratio. @param {Plan} plan */
export const isAdditive = ({ aggregate }) => aggregate === "sum" || aggregate === "count";

/** @param {Field} column @param {Bucket} bucket */
function bucketed(column, { grain, width }) {
  if (grain) return truncated(term(column), column.type, grain);
  return width ? `FLOOR(${term(column)} / ${width})` : term(column);
}

/** @param {string} from @param {Scope} scope */
const source = (from, { sql }) => `FROM ${from}${sql && ` WHERE ${sql}`}`;

/**
 * Asks for the least and the greatest x that an axis has a place for, and how many there are.
 * @param {Field} x @param {Grain | undefined} grain @param {string} from @param {Scope} scope
 * @returns {Query}
 */
export function extentQuery(x, grain, from, scope) {
  // NaN sorts above Infinity.
  const finite = isTime(x)
    ? "x >= '0001-01-01' AND x < '10000-01-01'"
    : "ABS(CAST(x AS DOUBLE)) < CAST('Infinity' AS DOUBLE)";
  const sql = `WITH points (x) AS (SELECT ${bucketed(x, { grain })} ${source(from, scope)} GROUP BY 1)
SELECT MIN(x), MAX(x), COUNT(*) FROM points WHERE ${finite}`;
  return { sql, parameters: scope.parameters };
}

/** A value as a float, or NaN if it has no place on an axis. @param {Value} value */
export const toNumber = (value) => (value instanceof Exact ? value.rounded : NaN);

/** The least of 1, 2, 5, 10, 20 and so on, or of their fractions, that is no less than `size`. @param {number} size */
export function roundStep(size) {
  const power = Math.floor(Math.log10(size));
  const steps = [1, 2, 5].map((digit) => Number(`${digit}e${power}`));
  return steps.find((step) => step >= size) ?? Number(`1e${power + 1}`);
}

/**
 * The finest bucket that leaves few enough points.
 * @param {Plan} plan @param {Row} extent The row of `extentQuery`.
 * @returns {Bucket}
 */
export function chooseBucket({ axis, x, grain }, [least, most, count]) {
  const limit = grain ? MAX_POINTS : USUAL_POINTS;
  if (toNumber(count) <= limit) return { grain };
  if (axis === "number") {
    const width = toNumber(most) / limit - toNumber(least) / limit;
    // Long integers that are close together may round to the same float.
    return { width: roundStep(Math.max(width, Math.abs(toNumber(most)) * 1e-14)) };
  }
  const span = instant(most) - instant(least);
  const finest = grain?.ms ?? (x?.type === "DATE" ? DAY_MS : 0);
  return { grain: GRAINS.find(({ ms }) => ms > finest && span / ms < USUAL_POINTS) ?? GRAINS.at(-1) };
}

/** @param {Plan} plan */
function figure({ y, aggregate }) {
  if (!y) return "COUNT(*)";
  return aggregate === "measure" ? term(y) : `${aggregate.toUpperCase()}(${term(y)})`;
}

/**
 * Asks for the cells of a chart. Categories and series are ranked by size, where a loss is as large as a gain.
 * @param {Plan} plan @param {Bucket} bucket @param {string} from @param {Scope} scope
 * @returns {Query}
 */
export function figuresQuery(plan, bucket, from, scope) {
  const { axis, x, series } = plan;
  const items = [x ? bucketed(x, bucket) : "NULL", series ? bucketed(series, series) : "NULL", figure(plan)];
  const groups = [...(x ? [1] : []), ...(series ? [2] : [])];
  const grouping = (x ? ` GROUP BY ${groups.join(", ")}` : "") + (scope.having ? ` HAVING ${scope.having}` : "");
  const size = "ABS(CAST(y AS DOUBLE))";
  const xSize = series ? `${isAdditive(plan) ? "SUM" : "MAX"}(${size}) OVER (PARTITION BY x)` : size;
  const isRanked = axis === "categories";
  const xPlace = isRanked ? `LEAST(x_rank, ${MAX_CATEGORIES + 1})` : "x_rank";
  const values = isAdditive(plan) ? `SUM(y), SUM(SUM(y)) OVER (PARTITION BY ${xPlace})` : "ANY_VALUE(y), NULL";
  const sql = `WITH cells (x, series, y) AS (SELECT ${items.join(", ")} ${source(from, scope)}${grouping}),
sized AS (
  SELECT *, ${isRanked ? xSize : "0"} AS x_size,
         ${series ? `SUM(${size}) OVER (PARTITION BY series)` : "0"} AS series_size
  FROM cells),
ranked AS (
  SELECT *, DENSE_RANK() OVER (ORDER BY x_size DESC, x) AS x_rank,
         ${series ? "DENSE_RANK() OVER (ORDER BY series_size DESC, series)" : "1"} AS series_rank
  FROM sized)
SELECT ${xPlace}, LEAST(series_rank, ${MAX_SERIES + 1}), MAX(x_rank), MAX(series_rank),
       ANY_VALUE(x), ANY_VALUE(series), ${values}
FROM ranked GROUP BY 1, 2 ORDER BY 1, 2`;
  return { sql, parameters: scope.parameters };
}

/** @param {Row[]} rows Those of `figuresQuery`. @returns {Figures} */
export function readFigures(rows) {
  const greatest = (/** @type {number} */ column) => Math.max(0, ...rows.map((row) => toNumber(row[column])));
  const cells = rows.map(([xRank, seriesRank, , , x, series, y, total]) => (
    { xRank: toNumber(xRank), seriesRank: toNumber(seriesRank), x, series, y, total }));
  return { cells, xCount: greatest(2), seriesCount: greatest(3) };
}
