// A relation's partitions, and for a materialized view its refresh policy and latest task runs. They are
// watched in information_schema. A part with nothing to tell is hidden.

import { Exact, Refusal } from "./api.js";
import { counted, element, say } from "./dom.js";
import { watch } from "./socket.js";
import { Table } from "./table.js";

/** @import { Relation, Result, Row, Value } from "./api.js" */

const MAX_RUNS = 10;
const MAX_PARTITIONS = 1000;
const POLICIES = new Map([
  ["ALWAYS", "Always fresh"],
  ["MANUAL", "Refreshed on demand"],
  ["ASYNC", "Refreshed on changes"],
  ["SCHEDULE", "Refreshed on a schedule"],
]);
const OWN = "table_catalog = $1 AND table_schema = $2 AND table_name = $3";
const STATE = `
  SELECT refresh_type, is_active, waiting_changes, waiting_partitions, last_refresh_finished_time,
    last_refresh_error_message, next_refresh_time
  FROM information_schema.materialized_views WHERE ${OWN}`;
const RUNS = `
  SELECT create_time, "trigger", state, changes, partitions, error_message FROM information_schema.task_runs
  WHERE "catalog" = $1 AND "database" = $2 AND table_name = $3
  ORDER BY create_time DESC, query_id DESC LIMIT ${MAX_RUNS + 1}`;

/** @param {string} figures The columns that only a table has, or only a view. */
const partitionsQuery = (figures) => `
  SELECT partition_name, lower_bound, upper_bound, total_rows, ${figures}, expires_at
  FROM information_schema.partitions WHERE ${OWN} AND partition_name IS NOT NULL
  ORDER BY partition_ordinal_position DESC LIMIT ${MAX_PARTITIONS + 1}`;

/** The catalog, the schema and the name. @param {string} path */
const pathParts = (path) => Array.from(path.matchAll(/"((?:[^"]|"")*)"/g), ([, part]) => part.replaceAll('""', '"'));

/** @param {Value} time */
const moment = (time) => `${String(time).slice(0, 19).replace("T", " ")} UTC`;

/** @param {Row} state A row of `STATE`. */
function summary([policy, isActive, changes, partitions, last, error, next]) {
  if (policy === "ALWAYS" && isActive) return "";
  const parts = [isActive ? POLICIES.get(String(policy)) : "Inactive"];
  // The counts are kept from a user who may not see every row, so their absence does not mean that nothing waits.
  if (changes instanceof Exact && changes.rounded > 0) {
    const isSpread = partitions instanceof Exact && partitions.rounded > 1;
    const where = isSpread ? ` in ${counted(partitions.rounded, "partition")}` : "";
    parts.push(`${counted(changes.rounded, "change")} waiting${where}`);
  }
  if (last) parts.push(`last refresh ${error ? "failed " : ""}${moment(last)}`);
  if (next) parts.push(`next ${moment(next)}`);
  return parts.join(" · ");
}

/** A table under a heading. */
class Listing {
  /** @type {Table | null} */
  #table = null;
  #body = element("div");
  #limit;
  #options;

  /** @param {string} id @param {number} limit @param {import("./table.js").Options} options */
  constructor(id, limit, options) {
    this.#limit = limit;
    this.#options = options;
    const title = element("div", { class: "toolbar" }, element("h3", {}, options.label));
    this.node = element("section", { id, class: "listing", hidden: "" }, title, this.#body);
  }

  /** @param {Result} result It has one row beyond the limit if there are more. */
  show({ columns, rows }) {
    this.node.hidden = rows.length === 0;
    this.#table ??= new Table(this.#body, columns, this.#options);
    this.#table.show(rows.slice(0, this.#limit), { isWhole: rows.length <= this.#limit });
  }
}

export class Refreshes {
  #failure = element("p", { class: "notice bad", role: "alert", hidden: "" });
  /** @type {{stop: () => void}[]} */
  #watches = [];
  #state;
  #lists;
  #parameters;

  /** @param {HTMLElement} state Takes the policy's line. @param {HTMLElement} lists @param {Relation} relation */
  constructor(state, lists, { kind, path }) {
    this.#state = state;
    this.#lists = lists;
    this.#parameters = pathParts(path);
    const runs = new Listing("task-runs", MAX_RUNS, { label: "Latest task runs" });
    const options = { label: "Partitions", key: [0], descending: [0, 1, 2] };
    const partitions = new Listing("partitions", MAX_PARTITIONS, options);
    lists.replaceChildren(this.#failure, runs.node, partitions.node);
    if (kind === "table") this.#follow(partitionsQuery("total_bytes"), (result) => partitions.show(result));
    if (kind !== "materialized view") return;
    this.#follow(partitionsQuery("waiting_changes, last_refresh_time"), (result) => partitions.show(result));
    this.#follow(RUNS, (result) => runs.show(result));
    this.#follow(STATE, ({ rows }) => say(state, rows.length ? summary(rows[0]) : ""));
  }

  /** @param {string} sql @param {(result: Result) => void} show */
  #follow(sql, show) {
    this.#watches.push(watch({ sql, parameters: this.#parameters }, {
      result: (result) => {
        say(this.#failure, "");
        show(result);
      },
      failed: (error) => {
        // The page already says so when the server does not answer.
        if (!(error instanceof Refusal)) return;
        say(this.#failure, `The partitions and refreshes cannot be read: ${error.message}`);
      },
    }));
  }

  stop() {
    for (const each of this.#watches) each.stop();
    say(this.#state, "");
    this.#lists.replaceChildren();
  }
}
