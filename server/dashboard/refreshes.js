// A relation's partitions, and for a materialized view its refresh state and latest task runs.
// They are polled from information_schema. A part with nothing to tell is hidden.

import { Exact, query, Refusal } from "./api.js";
import { counted, element, say } from "./dom.js";
import { Table } from "./table.js";

/** @import { Answer, Relation, Row, Value } from "./api.js" */

const POLL_MS = 2000;
/** Polling rests this many times as long as it took, to leave the server time for other work. */
const REST_FACTOR = 10;
const [MAX_RUNS, MAX_PARTITIONS] = [10, 1000];
const POLICIES = new Map([["ALWAYS", "Always fresh"], ["MANUAL", "Refreshed on demand"], ["ASYNC", "Refreshed on changes"], ["SCHEDULE", "Refreshed on a schedule"]]);
const STATE = "refresh_type, is_active, waiting_changes, waiting_partitions, last_refresh_finished_time, last_refresh_error_message, next_refresh_time";

/**
 * The condition that picks a relation's rows.
 * @param {Relation} relation
 * @param {string[]} columns Those with the catalog, the schema and the name.
 */
function naming({ path }, columns) {
  const parts = Array.from(path.matchAll(/"((?:[^"]|"")*)"/g), ([, part]) => part.replaceAll('""', '"').replaceAll("'", "''"));
  return columns.map((column, index) => `"${column}" = '${parts[index]}'`).join(" AND ");
}

/** @param {Value} value */
const amount = (value) => (value instanceof Exact ? value.rounded : 0);

/** @param {Value} time */
const moment = (time) => `${String(time).slice(0, 19).replace("T", " ")} UTC`;

/** @param {Row} state The columns of `STATE`. */
function summary([policy, isActive, changes, partitions, last, error, next]) {
  if (policy === "ALWAYS" && isActive) return "";
  const where = amount(partitions) > 1 ? ` in ${counted(amount(partitions), "partition")}` : "";
  return [
    isActive ? POLICIES.get(String(policy)) : "Inactive",
    amount(changes) ? `${counted(amount(changes), "change")} waiting${where}` : "nothing waiting",
    last && `last refresh ${error ? "failed " : ""}${moment(last)}`,
    next && `next ${moment(next)}`,
  ].filter(Boolean).join(" · ");
}

/** A table under a heading. */
class Listing {
  /** @type {Table | null} */
  #table = null;
  #body = element("div");
  #title;
  #limit;

  /** @param {string} id @param {string} title @param {number} limit */
  constructor(id, title, limit) {
    this.#title = title;
    this.#limit = limit;
    this.node = element("section", { id, hidden: "" }, element("div", { class: "toolbar" }, element("h2", {}, title)), this.#body);
  }

  /** @param {Answer} answer It has one row beyond the limit if there are more. */
  show({ columns, rows }) {
    this.node.hidden = rows.length === 0;
    if (this.node.hidden) return;
    this.#table ??= new Table(this.#body, columns, { label: this.#title });
    this.#table.show(rows.slice(0, this.#limit), { isWhole: rows.length <= this.#limit, isSorted: true });
  }
}

export class Refreshes {
  #stopped = new AbortController();
  #state = element("p", { id: "refresh-state", class: "toolbar quiet", hidden: "" });
  #failure = element("p", { id: "refresh-failure", class: "notice bad", role: "alert", hidden: "" });
  #runs = new Listing("task-runs", "Latest task runs", MAX_RUNS);
  #partitions = new Listing("partitions", "Partitions", MAX_PARTITIONS);
  #relation;

  /** @param {HTMLElement} rows What shows the relation's rows. The state goes before it, and the lists at its panel's end. @param {Relation} relation */
  constructor(rows, relation) {
    this.#relation = relation;
    rows.before(this.#state, this.#failure);
    rows.parentElement?.append(this.#runs.node, this.#partitions.node);
  }

  async follow() {
    this.pause();
    const { signal } = (this.#stopped = new AbortController());
    while (!signal.aborted && ["table", "materialized view"].includes(this.#relation.kind)) {
      const started = performance.now();
      // The page already says so when the server does not answer.
      await this.#poll(signal).catch((error) => error instanceof Refusal && say(this.#failure, `The partitions and refreshes cannot be read: ${error.message}`));
      await new Promise((resolve) => setTimeout(resolve, Math.max(POLL_MS, (performance.now() - started) * REST_FACTOR)));
    }
  }

  pause() {
    this.#stopped.abort();
  }

  close() {
    this.pause();
    for (const node of [this.#state, this.#failure, this.#runs.node, this.#partitions.node]) node.remove();
  }

  /** @param {AbortSignal} signal */
  async #poll(signal) {
    const isView = this.#relation.kind === "materialized view";
    const own = naming(this.#relation, ["table_catalog", "table_schema", "table_name"]);
    const figures = isView ? "waiting_changes, last_refresh_time" : "total_bytes";
    const partitions = `SELECT partition_name, total_rows, ${figures}, lower_bound, upper_bound, expires_at FROM information_schema.partitions`;
    this.#partitions.show(await query(`${partitions} WHERE ${own} AND partition_name IS NOT NULL ORDER BY partition_name DESC LIMIT ${MAX_PARTITIONS + 1}`, signal));
    const [state] = isView ? (await query(`SELECT ${STATE} FROM information_schema.materialized_views WHERE ${own}`, signal)).rows : [];
    say(this.#state, state ? summary(state) : "");
    say(this.#failure, state?.[5] ? `The last refresh failed: ${state[5]}` : "");
    if (!state) return;
    const runs = `SELECT create_time, "trigger", state, changes, partitions, error_message FROM information_schema.task_runs`;
    this.#runs.show(await query(`${runs} WHERE ${naming(this.#relation, ["catalog", "database", "table_name"])} ORDER BY create_time DESC, query_id DESC LIMIT ${MAX_RUNS + 1}`, signal));
  }
}
