// Turns the cells of a chart over times or numbers into the points of its lines.

import { spelling } from "./api.js";
import { evidentGrain } from "./chart-axes.js";
import { toNumber } from "./chart-query.js";
import { formatter, instant, labelOf } from "./format.js";
import { grainNamed, periodStart } from "./grains.js";

/**
 * @import { Value } from "./api.js"
 * @import { Bucket, Cell, Plan } from "./chart-query.js"
 * @import { Grain } from "./grains.js"
 *
 * @typedef {object} Point The values of all the series at one x.
 * @property {number} at
 * @property {() => string} label
 * @property {Map<number, Value>} values By the series' rank.
 *
 * @typedef {object} Points
 * @property {Point[]} points In order.
 * @property {boolean} hasGaps Whether a line breaks at a point for which it has no value.
 * @property {Grain} [grain] That of the times.
 */

const MAX_HISTORY = 600;
const CLOCK = formatter(undefined, grainNamed("second"));

/** Where a cell lies along the axis, or NaN. @param {Value} x @param {Plan} plan @param {Bucket} bucket */
export function position(x, { axis }, { width }) {
  if (axis === "time") return instant(x);
  return width ? multiple(toNumber(x), width) : toNumber(x);
}

/** Three times 0.1 is not quite 0.3 in floats. @param {number} count @param {number} width */
const multiple = (count, width) => Number((count * width).toPrecision(15));

/**
 * A bucket with no rows becomes a point with no values. A line drawn across it would show amounts that never were.
 * @param {Cell[]} cells In the order of x.
 * @param {Plan} plan @param {Bucket} bucket
 * @returns {Points}
 */
export function linePoints(cells, plan, bucket) {
  const { width } = bucket;
  const column = plan.x ?? { style: undefined, format: undefined };
  /** @type {{x: Value, at: number, values: Map<number, Value>}[]} */
  const found = [];
  for (const { x, xRank, seriesRank, y } of cells) {
    found[xRank] ??= { x, at: position(x, plan, bucket), values: new Map() };
    found[xRank].values.set(seriesRank, y);
  }
  const placed = found.filter(({ at }) => !Number.isNaN(at));
  const grain = bucket.grain ?? (plan.axis === "time" ? evidentGrain(placed.map(({ at }) => at)) : undefined);
  const format = (bucket.grain ? undefined : column.format) ?? formatter(column.style, grain);

  /** @param {number} at */
  const following = (at) => {
    if (bucket.grain) return periodStart(at, bucket.grain, 1);
    return width ? multiple(Math.round(at / width) + 1, width) : Infinity;
  };
  /** @param {number} at @param {Value} x */
  const label = (at, x) => {
    if (width) return `${at} to under ${following(at)}`;
    return labelOf(x ?? new Date(at).toISOString(), { format });
  };
  const points = placed.flatMap(({ x, at, values }, index) => {
    const point = { at, label: () => label(at, x), values };
    const next = following(at);
    const isBeforeGap = next < placed[index + 1]?.at;
    return isBeforeGap ? [point, { at: next, label: () => label(next, null), values: new Map() }] : [point];
  });
  return { points, hasGaps: Boolean(bucket.grain ?? width), grain };
}

/** The values that one figure has had since its chart was opened, timed by the browser's clock. */
export class History {
  /** @type {Point[]} */
  #points = [];

  /**
   * @param {Value | undefined} value It is undefined for a time in which the value was not known.
   * @returns {Points}
   */
  add(value) {
    const last = this.#points.at(-1);
    // The clock may be set back.
    const at = Math.max(Date.now(), (last?.at ?? 0) + 1);
    const label = () => CLOCK?.(new Date(at).toISOString()) ?? "";
    const values = new Map(value === undefined ? [] : [[1, value]]);
    if (spelling([...(last?.values.values() ?? [])]) !== spelling([...values.values()])) {
      this.#points = [...this.#points.slice(1 - MAX_HISTORY), { at, label, values }];
    }
    return { points: this.#points, hasGaps: true };
  }
}
