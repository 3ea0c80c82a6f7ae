// Where an axis has its ticks, and what they say. A tick is never finer than the values: years and
// counts have no fractions, and days have no hours.

import { Exact } from "./api.js";
import { roundStep } from "./chart-query.js";
import { formatter, inUtc, needsExponent } from "./format.js";
import { DAY_MS, grainNamed, GRAINS, MINUTE_MS, periodStart } from "./grains.js";

/**
 * @import { Formatter } from "./format.js"
 * @import { Grain } from "./grains.js"
 * @typedef {{at: number, text: string}} Tick
 */

/**
 * The grain that times with no stated one seem to have, such as those of a view that groups by month.
 * @param {number[]} times
 */
export function evidentGrain(times) {
  // One date that happens to be the first of January says nothing of years.
  const names = [...(times.length > 1 ? ["year", "month"] : []), "day", "minute", "second"];
  return names.map(grainNamed).find((grain) => times.every((time) => periodStart(time, grain) === time));
}

/**
 * How ticks a unit apart are written. The second line gives their context, and is shown only where it changes.
 * @param {Grain} unit @param {Grain} grain That of the values.
 * @returns {((time: number) => string)[]}
 */
function tickLines(unit, grain) {
  const year = inUtc({ year: "numeric" }).format;
  if ((unit.months ?? 0) >= 12) return [year];
  if (grain.name === "quarter") return [(time) => formatter(undefined, grain)?.(new Date(time).toISOString()) ?? ""];
  if (unit.months) return [inUtc({ month: "short" }).format, year];
  if (unit.ms >= DAY_MS) return [inUtc({ month: "short", day: "numeric" }).format, year];
  const second = unit.ms < MINUTE_MS ? "2-digit" : undefined;
  const clock = inUtc({ hour: "2-digit", minute: "2-digit", second, hourCycle: "h23" });
  return [clock.format, inUtc({ dateStyle: "medium" }).format];
}

/**
 * @param {number} first @param {number} last
 * @param {number} room How many ticks fit.
 * @param {Grain} [grain] That of the values.
 * @returns {Tick[]}
 */
export function timeTicks(first, last, room, grain = GRAINS[0]) {
  const span = last - first;
  const unit = GRAINS.findLast(({ ms }) => ms >= grain.ms && span / ms >= Math.max(2, room / 3)) ?? grain;
  const every = Math.max(1, Math.ceil(span / unit.ms / room));
  /** @type {number[]} */
  const times = [];
  for (let time = periodStart(first, unit); time <= last; time = periodStart(time, unit, 1)) {
    // Counting from 1970 keeps the same ticks as a live chart moves along.
    if (time >= first && Math.round(time / unit.ms) % every === 0) times.push(time);
  }
  if (!times.length) times.push(first);
  const [main, context] = tickLines(unit, grain);
  return times.map((at, index) => {
    const hasNewContext = context && (index === 0 || context(at) !== context(times[index - 1]));
    return { at, text: hasNewContext ? `${main(at)}\n${context(at)}` : main(at) };
  });
}

/**
 * @param {number} least @param {number} most
 * @param {number} room How many ticks fit.
 * @param {{isWhole: boolean, format?: Formatter, mayBeYears?: boolean, encloses?: boolean}} values
 *   With `encloses`, the first and the last tick lie at or beyond `least` and `most`.
 * @returns {Tick[]}
 */
export function numberTicks(least, most, room, { isWhole, format, mayBeYears, encloses }) {
  // A step must be large enough to change a float of this size.
  const finest = Math.max(isWhole ? 1 : Number.MIN_VALUE, Math.abs(most) * 1e-14);
  const step = roundStep(Math.max(finest, most / room - least / room));
  const places = [];
  const first = encloses ? Math.floor(least / step) : Math.ceil(least / step);
  const last = encloses ? Math.ceil(most / step) : Math.floor(most / step);
  for (let index = first; index <= last; index++) {
    // Adding zero turns -0 into 0.
    const place = Number((index * step).toPrecision(15)) + 0;
    if (Number.isFinite(place)) places.push(place);
  }
  if (!places.length || least === most) places.splice(0, Infinity, least);
  const isYears = mayBeYears && isWhole && least >= 1000 && most <= 9999;
  const notation = needsExponent(step) ? "scientific" : step >= 10_000 ? "compact" : "standard";
  const plain = new Intl.NumberFormat(undefined, { notation, maximumSignificantDigits: 15, useGrouping: !isYears });
  return places.map((at) => ({ at, text: format?.(new Exact(String(at))) ?? plain.format(at) }));
}
