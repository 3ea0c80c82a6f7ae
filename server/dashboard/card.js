// A relation's card in the graph: its kind, its whole name, its rate, its size and its health.

import { breakable, bytes, compact, duration, element, progressed, say } from "./dom.js";
import { STATES } from "./health.js";

/** @import { Relation } from "./api.js" */

/** @param {Relation} relation */
export function caption({ kind, connector, is_metric: isMetric }) {
  if (isMetric) return "metric view";
  return connector ? `${connector} ${kind === "table" ? "source" : kind}` : kind;
}

/** Whether its counts are kept from this user, and so read 0. @param {Relation} relation */
const isUncounted = ({ sql, changes, state_rows: rows }) => sql === "" && changes === 0 && rows === 0;

/** @param {Relation} relation */
function size(relation) {
  const { kind, state_rows: rows, lag_records: lag, health } = relation;
  if (kind === "view") return relation.is_metric ? "measures by any field" : "computed when read";
  if (isUncounted(relation)) return "";
  if (kind === "sink") return `${compact(relation.changes)} sent`;
  const held = `${compact(rows)} ${rows === 1 ? "row" : "rows"} · ${bytes(relation.state_bytes)}`;
  if (kind !== "table") return `state ${held}`;
  // A lag of 0 would read as "all is well" beside a problem.
  const showsLag = lag !== null && (lag > 0 || health.state === "live");
  return `${relation.keeps_rows === false ? "keeps no rows" : held}${showsLag ? ` · lag ${compact(lag)}` : ""}`;
}

/** @param {Relation} relation */
function fault({ name, health: { state, problems }, progress }) {
  if (state === "live") return "";
  const { label } = STATES[state];
  const problem = problems.find((each) => each.state === state);
  if (problem?.relation && problem.relation !== name) return `${label}: through ${problem.relation}`;
  if (state === "building") return progressed(label, progress);
  return problem ? `${label}: ${problem.cause}` : label;
}

export class Card {
  #rate = element("span", { class: "rate" });
  #size = element("span", { class: "state" });
  #fault = element("span", { class: "fault" });

  /** @param {Relation} relation @param {string} href */
  constructor(relation, href) {
    this.#rate.title = relation.kind === "table" ? "Records a second" : "Changes a second";
    const kind = element("span", { class: "kind" }, caption(relation));
    const name = element("strong", {}, ...breakable(relation.name));
    this.node = element("a", { class: "node", href, "data-kind": relation.kind });
    this.node.append(kind, this.#rate, name, this.#size, this.#fault);
  }

  /** @param {Relation} relation @param {number | null} rate Changes a second. */
  show(relation, rate) {
    const hasRate = rate !== null && relation.kind !== "view" && !isUncounted(relation);
    say(this.#rate, hasRate ? `${compact(rate < 10 ? Number(rate.toFixed(1)) : Math.round(rate))}/s` : "");
    say(this.#size, size(relation));
    say(this.#fault, fault(relation));
    const cost = relation.cpu_seconds > 0 ? `${duration(relation.cpu_seconds * 1000)} of processor time` : "";
    this.node.title = [relation.name, cost, fault(relation)].filter(Boolean).join("\n");
    this.node.dataset.tone = STATES[relation.health.state].tone;
  }
}
