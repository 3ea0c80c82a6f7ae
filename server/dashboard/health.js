// Shows a health as the server worked it out: a badge for the state, and each problem with its remedy.

import { linkTo } from "./address.js";
import { explanation, request } from "./api.js";
import { button, element, say } from "./dom.js";

/** @import { Health, Problem, State } from "./api.js" */

/** Each state's words and colour, from best to worst. @type {Record<State, {label: string, tone: string}>} */
export const STATES = {
  live: { label: "Live", tone: "good" },
  skipping: { label: "Skipping", tone: "warn" },
  building: { label: "Building", tone: "warn" },
  waiting: { label: "Awaits refresh", tone: "warn" },
  behind: { label: "Behind", tone: "warn" },
  stopped: { label: "Stopped", tone: "bad" },
  failing: { label: "Failing", tone: "bad" },
};

/** The cause that each remedy was last run for, by its statement. @type {Map<string, string>} */
const tried = new Map();

/**
 * The statement that passes over a bad record, if the server advises it and RESUME has not got past that record.
 * @param {Problem} problem
 */
function skipStatement({ statement, cause, remedy }) {
  const isStuck = statement?.endsWith(" RESUME") && tried.get(statement) === cause;
  return isStuck && remedy?.includes("RESUME SKIP") ? `${statement} SKIP` : null;
}

/**
 * @param {Health} health
 * @param {HTMLElement} [badge] One that was made before, to bring up to date.
 */
export function healthBadge({ state }, badge = element("span")) {
  say(badge, STATES[state].label);
  badge.className = `pill ${STATES[state].tone}`;
  return badge;
}

/**
 * A list that is hidden while there are no problems.
 * @param {Health} health
 * @param {HTMLElement} [list] One that was made before, to bring up to date. A problem that lasts keeps its
 *   buttons, so that a cause whose figures change does not take them from under the pointer.
 */
export function problemList({ problems }, list = element("ul")) {
  list.classList.add("problems");
  list.hidden = problems.length === 0;
  problems.forEach((problem, index) => {
    const { relation, state, statement, inspect } = problem;
    const identity = JSON.stringify([relation, state, statement, inspect, skipStatement(problem)]);
    let item = /** @type {HTMLElement | undefined} */ (list.children[index]);
    if (item?.dataset.identity !== identity) {
      item?.remove();
      item = list.insertBefore(problemItem(problem), list.children[index] ?? null);
      item.dataset.identity = identity;
    }
    say(/** @type {HTMLElement} */ (item.querySelector(".cause")), problem.cause);
    say(/** @type {HTMLElement} */ (item.querySelector(".remedy")), problem.remedy ?? "");
  });
  while (list.children.length > problems.length) list.lastElementChild?.remove();
  return list;
}

/** @param {Problem} problem */
function problemItem(problem) {
  const { relation, state, statement, inspect } = problem;
  const title = element("strong", {}, STATES[state].label);
  if (relation !== null) title.append(": ", element("a", { href: linkTo(relation) }, relation));
  const item = element("li", { class: `notice ${STATES[state].tone}` }, title);
  const cause = element("p", { class: "cause" });
  item.append(cause, element("p", { class: "remedy" }));
  // The query goes first, as the statement may clear the records that it shows.
  if (inspect) {
    const open = button("Open in the console", () => offerToConsole(inspect));
    item.append(element("div", { class: "offer" }, element("code", {}, inspect), open));
  }
  const outcome = element("p", { class: "outcome", role: "status", hidden: "" });
  /** @param {string} sql @param {string} label */
  const offer = (sql, label) => {
    const run = button(label, () => mend(sql, cause.textContent ?? "", run, outcome));
    return element("div", { class: "offer" }, element("code", {}, sql), run);
  };
  if (statement) item.append(offer(statement, "Run"), outcome);
  const skip = skipStatement(problem);
  if (skip) {
    outcome.before(offer(skip, "Skip the record"));
    say(outcome, "RESUME has run, and the source is still stopped.");
  }
  return item;
}

/** Asks the page to put SQL in the console, where the user can read it and run it. @param {string} sql */
export function offerToConsole(sql) {
  document.dispatchEvent(new CustomEvent("offer-sql", { detail: sql }));
}

/**
 * Runs a remedy outside the console's session, which may be read-only or in a transaction.
 * @param {string} sql @param {string} cause @param {HTMLElement} trigger @param {HTMLElement} outcome
 */
async function mend(sql, cause, trigger, outcome) {
  if (trigger.ariaDisabled) return;
  trigger.ariaDisabled = "true";
  say(outcome, "Running…");
  try {
    await request("v1/sql", { json: { sql } });
    tried.set(sql, cause);
    say(outcome, "The statement has run.");
  } catch (error) {
    say(outcome, explanation(error));
  }
  trigger.ariaDisabled = null;
}
