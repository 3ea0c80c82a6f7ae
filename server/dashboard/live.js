// Keeps the page's copy of one relation current. A small one is held whole and changed by the
// server's events. Of a large one, a view that is not materialized, or one whose events this user
// may not have, the first rows are polled.

import { changes, Exact, Flood, isDenial, query, quoted, Refusal, spelling } from "./api.js";

/**
 * @import { Relation, Row, SortKey } from "./api.js"
 * @typedef {{rows: Row[], isWhole: boolean, isPolled: boolean}} Snapshot
 * @typedef {{rows: (snapshot: Snapshot) => void, failed: (reason: string) => void}} Listener
 */

const MAX_STREAMED_ROWS = 20_000;
const POLLED_ROWS = 1000;
const POLL_MS = 1000;
const RETRY_MS = 1500;
const DRAW_MS = 80;
/** Polling and drawing rest this many times as long as they took, to leave time for other work. */
const REST_FACTOR = 4;

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Follower {
  #stopped = new AbortController();
  #relation;
  #listener;
  /** The user's order, which a poll must ask for to get the right rows. @type {SortKey | null} */
  sort;

  /** @param {Relation} relation @param {SortKey | null} sort @param {Listener} listener */
  constructor(relation, sort, listener) {
    this.#relation = relation;
    this.#listener = listener;
    this.sort = sort;
    this.#run();
  }

  stop() {
    this.#stopped.abort();
  }

  async #run() {
    const { signal } = this.#stopped;
    const { kind, columns, order } = this.#relation;
    // Events lack a column that a view only sorts by, and cannot carry one named like their own field.
    let mayStream = kind !== "view" && order.every((key) => key.column < columns.length) && !columns.some(({ name }) => name === "_diff" || name === "_epoch");
    while (!signal.aborted) {
      const started = performance.now();
      try {
        if (mayStream && (await this.#isSmall())) {
          await this.#stream();
          await pause(DRAW_MS);
        } else {
          await this.#poll();
          await pause(Math.max(POLL_MS, (performance.now() - started) * REST_FACTOR));
        }
      } catch (error) {
        if (signal.aborted) return;
        if (error instanceof Flood || (mayStream && isDenial(error))) {
          mayStream = false;
          continue;
        }
        this.#listener.failed(error instanceof Refusal ? error.message : "The connection was lost. Reconnecting…");
        await pause(RETRY_MS);
      }
    }
  }

  async #isSmall() {
    const sql = `SELECT COUNT(*) FROM (SELECT 1 AS one FROM ${this.#relation.path} LIMIT ${MAX_STREAMED_ROWS + 1}) AS bounded`;
    const count = (await query(sql, this.#stopped.signal)).rows[0][0];
    return count instanceof Exact && count.rounded <= MAX_STREAMED_ROWS;
  }

  async #poll() {
    const { sort } = this;
    const order = sort ? ` ORDER BY ${sort.column + 1}${sort.descending ? " DESC" : ""}` : "";
    // A grant on some of the columns does not cover `*`.
    const names = this.#relation.columns.map(({ name }) => quoted(name)).join(", ");
    const { rows, isCut } = await query(`SELECT ${names} FROM ${this.#relation.path}${order} LIMIT ${POLLED_ROWS + 1}`, this.#stopped.signal);
    this.#stopped.signal.throwIfAborted();
    this.#listener.rows({ rows: rows.slice(0, POLLED_ROWS), isWhole: !isCut && rows.length <= POLLED_ROWS, isPolled: true });
  }

  /** Returns when the relation has grown too large, or the user's access has changed. */
  async #stream() {
    /** @type {Map<string, {row: Row, count: number}>} */
    const held = new Map();
    let [total, timer, due, hasBegun] = [0, 0, 0, false];
    const publish = () => {
      if (this.#stopped.signal.aborted) return;
      const started = performance.now();
      const rows = [];
      for (const { row, count } of held.values()) for (let copy = 0; copy < count; copy++) rows.push(row);
      timer = 0;
      this.#listener.rows({ rows, isWhole: true, isPolled: false });
      due = performance.now() + Math.max(DRAW_MS, (performance.now() - started) * REST_FACTOR);
    };
    try {
      for await (const epoch of changes(this.#relation, this.#stopped.signal)) {
        hasBegun = true;
        for (const { row, diff } of epoch) {
          const identity = spelling(row);
          const count = (held.get(identity)?.count ?? 0) + diff;
          if (count < 0) throw new Refusal({ message: "A row was retracted that the page does not have. Reading the rows again…" });
          if (count === 0) held.delete(identity);
          else held.set(identity, { row, count });
          total += diff;
        }
        // The margin keeps a relation near the limit from switching back and forth.
        if (total > MAX_STREAMED_ROWS * 1.1) return;
        timer ||= setTimeout(publish, due - performance.now());
      }
      throw new Error("the server ended the stream");
    } catch (error) {
      if (!hasBegun || !isDenial(error)) throw error;
    } finally {
      clearTimeout(timer);
    }
  }
}
