// A live chart of a relation or of a metric query. The controls give a plan, the server groups all
// of the rows by it, and each answer is drawn as bars or as lines, with a note of what it leaves out.
// A chart over times or numbers has a second watch, on their extent, which decides the buckets.

import { explanation, Refusal } from "./api.js";
import { Bars } from "./chart-bars.js";
import { Controls, title } from "./chart-controls.js";
import { Legend } from "./chart-legend.js";
import { Lines } from "./chart-lines.js";
import { History, linePoints, position } from "./chart-points.js";
import {
  chooseBucket, extentQuery, figuresQuery, isAdditive, MAX_CATEGORIES, MAX_SERIES, readFigures,
} from "./chart-query.js";
import { counted, element, say } from "./dom.js";
import { amountOf } from "./format.js";
import { watch } from "./socket.js";

/**
 * @import { Address } from "./address.js"
 * @import { Result } from "./api.js"
 * @import { Subject } from "./chart-controls.js"
 * @import { Bucket, Figures, Plan, Scope } from "./chart-query.js"
 * @import { Report } from "./live.js"
 */

/** @type {Partial<Record<Plan["aggregate"], string>>} */
const ADJECTIVES = { avg: "average ", min: "least ", max: "greatest " };

/** @param {Plan} plan */
const figureTitle = ({ y, aggregate }) => (y ? `${ADJECTIVES[aggregate] ?? ""}${title(y)}` : "rows");

/** @param {Plan} plan */
function chartTitle(plan) {
  const split = plan.series ? ` and ${title(plan.series)}` : "";
  return `Chart of ${figureTitle(plan)} by ${plan.x ? title(plan.x) : "time"}${split}`;
}

/**
 * What a reader must know to read the drawing rightly.
 * @param {Plan} plan @param {Bucket} bucket @param {Figures} figures
 */
function notes(plan, bucket, { cells, xCount, seriesCount }) {
  const { axis, x, y, series } = plan;
  if (!x) return ["Each value that the page has seen since this chart was opened. Times are in UTC."];
  const said = [];
  if (axis === "categories") {
    const rest = cells.find(({ xRank }) => xRank > MAX_CATEGORIES);
    if (rest) {
      const others = xCount - MAX_CATEGORIES;
      const subject = others === 1 ? "The other one comes" : `The other ${others.toLocaleString("en")} come`;
      said.push(`The largest ${MAX_CATEGORIES} of ${counted(xCount, "value")} of ${title(x)}.`);
      if (isAdditive(plan)) said.push(`${subject} to ${amountOf(rest.total, y ?? {})}.`);
    }
  } else {
    if (plan.grain && bucket.grain !== plan.grain) said.push(`There are too many ${plan.grain.name}s to draw.`);
    if (bucket.grain) said.push(`One point per ${bucket.grain.name}; the first and last may be partial.`);
    if (bucket.width) said.push(`One point per ${bucket.width} of ${title(x)}.`);
    if (x.type === "TIMESTAMPTZ") said.push("Times are in UTC.");
    if (cells.some((cell) => Number.isNaN(position(cell.x, plan, bucket)))) {
      said.push(`Left out: rows whose ${title(x)} is NULL or has no place on the axis.`);
    }
  }
  if (series && seriesCount > MAX_SERIES && !isAdditive(plan)) {
    said.push(`The largest ${MAX_SERIES} of ${counted(seriesCount, "value")} of ${title(series)} are drawn.`);
  }
  return said;
}

export class Chart {
  #parent;
  #subject;
  #scope;
  #reported;
  #controls;
  #figure = element("figure", { class: "chart" });
  #drawn = element("div");
  #caption = element("figcaption", { class: "quiet" });
  #blank = element("p", { class: "blank" });
  #failure = element("p", { class: "notice bad", role: "alert" });
  /** @type {{stop: () => void} | null} */
  #extentWatch = null;
  /** @type {{stop: () => void, sql: string} | null} */
  #figuresWatch = null;
  /** @type {Bars | null} */
  #bars = null;
  /** @type {Lines | null} */
  #lines = null;
  /** @type {Legend | null} */
  #legend = null;
  /** @type {History | null} */
  #history = null;

  /**
   * @param {HTMLElement} parent
   * @param {Subject} subject
   * @param {{address: Address, condition: Scope, reported: (report: Report) => void}} options
   */
  constructor(parent, subject, { address, condition, reported }) {
    this.#parent = parent;
    this.#subject = subject;
    this.#scope = condition;
    this.#reported = reported;
    this.#controls = new Controls(subject, address.route(), (link) => {
      address.amend(link);
      this.#restart();
    });
    this.#figure.append(this.#drawn, this.#caption);
    parent.replaceChildren(this.#controls.root, this.#failure, this.#blank, this.#figure);
    this.#start();
  }

  /** @param {Scope} condition */
  filter(condition) {
    this.#scope = condition;
    this.#restart();
  }

  stop() {
    this.#extentWatch?.stop();
    this.#stopFigures();
    this.#clear("");
    this.#parent.replaceChildren();
  }

  #restart() {
    this.#extentWatch?.stop();
    this.#stopFigures();
    this.#reported({ health: null, error: null });
    this.#start();
  }

  #stopFigures() {
    this.#figuresWatch?.stop();
    this.#figuresWatch = null;
  }

  /** Takes the drawing away, so that it never stands under another plan's name. @param {string} text */
  #clear(text) {
    this.#lines?.stop();
    this.#lines = null;
    this.#bars = null;
    this.#drawn.replaceChildren();
    this.#figure.hidden = true;
    say(this.#blank, text);
    say(this.#failure, "");
  }

  #start() {
    const { plan } = this.#controls;
    this.#clear("Loading…");
    this.#figure.ariaLabel = chartTitle(plan);
    this.#legend = new Legend(plan, figureTitle(plan));
    this.#history = plan.x ? null : new History();
    if (!plan.x || plan.axis === "categories") {
      this.#follow(plan, {});
      return;
    }
    this.#extentWatch = watch(extentQuery(plan.x, plan.grain, this.#subject.path, this.#scope), {
      result: ({ rows }) => this.#follow(plan, chooseBucket(plan, rows[0])),
      failed: (error) => {
        this.#stopFigures();
        this.#fail(error);
      },
    });
  }

  /** @param {Plan} plan @param {Bucket} bucket */
  #follow(plan, bucket) {
    const query = figuresQuery(plan, bucket, this.#subject.path, this.#scope);
    if (query.sql === this.#figuresWatch?.sql) return;
    this.#stopFigures();
    const { stop } = watch(query, {
      result: (result) => {
        this.#draw(plan, bucket, result);
        this.#reported({ health: result.health, error: null });
      },
      failed: (error) => this.#fail(error),
    });
    this.#figuresWatch = { stop, sql: query.sql };
  }

  /** @param {Error} error */
  #fail(error) {
    this.#history?.add(undefined);
    // A drawing outlasts a lost connection, which the page announces, but not a refusal.
    if (error instanceof Refusal) {
      this.#clear("");
      say(this.#failure, explanation(error));
    }
    this.#reported({ health: null, error });
  }

  /** @param {Plan} plan @param {Bucket} bucket @param {Result} result */
  #draw(plan, bucket, { rows, is_cut: isCut }) {
    // A burst of rows can outgrow the buckets before their extent has been read again.
    if (isCut) return this.#clear("There are too many values to draw.");
    if (!rows.length && !this.#history) return this.#clear("No rows to chart.");
    const figures = readFigures(rows);
    const legend = /** @type {Legend} */ (this.#legend);
    legend.update(figures);
    if (plan.axis === "categories") {
      this.#reveal();
      this.#bars ??= new Bars(this.#drawn, plan, legend);
      this.#bars.show(figures);
    } else {
      const line = this.#history?.add(figures.cells[0]?.y ?? null) ?? linePoints(figures.cells, plan, bucket);
      if (!line.points.length) return this.#clear("No row has a value that the axis has a place for.");
      this.#reveal();
      this.#lines ??= new Lines(this.#drawn, plan, legend);
      this.#lines.show(line);
    }
    const said = notes(plan, bucket, figures);
    const isRegrouped = this.#subject.key.length > [plan.x, plan.series].filter(Boolean).length;
    if (this.#scope.having && isRegrouped) said.push("Filters on measures apply to the chart's own groups.");
    say(this.#caption, said.join(" "));
  }

  /** Lines need the figure to be laid out, to learn their size. */
  #reveal() {
    say(this.#blank, "");
    say(this.#failure, "");
    this.#figure.hidden = false;
  }
}
