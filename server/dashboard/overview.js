// What the page says of the server as a whole: the connection, its figures, and every problem in one list.

import { amended, route } from "./address.js";
import { Refusal } from "./api.js";
import { byId, bytes, counted, duration, element, say } from "./dom.js";
import { problemList, STATES } from "./health.js";

/** @import { Problem, Relation, Status } from "./api.js" */

/** Each problem once, though all that is downstream of it has it too. The worst come first. @param {Relation[]} all */
function distinctProblems(all) {
  /** @type {Map<string, Problem>} */
  const problems = new Map();
  for (const { name, health } of all) {
    for (const problem of health.problems) {
      const relation = problem.relation ?? name;
      problems.set(JSON.stringify([relation, problem.state, problem.cause]), { ...problem, relation });
    }
  }
  const states = Object.keys(STATES);
  return [...problems.values()].sort((a, b) => states.indexOf(b.state) - states.indexOf(a.state));
}

/** @param {Relation[]} relations */
export function showProblems(relations) {
  const problems = distinctProblems(relations);
  const state = problems[0]?.state ?? "live";
  const link = byId("problem-count");
  say(link, problems.length ? counted(problems.length, "problem") : "");
  link.className = `pill ${STATES[state].tone}`;
  link.setAttribute("href", amended({ problems: "1" }));
  byId("close-problems").setAttribute("href", amended({ problems: null }));
  const isOpen = route().has("problems");
  byId("problems").hidden = !isOpen;
  byId("no-problems").hidden = problems.length > 0;
  problemList({ state, problems: isOpen ? problems : [] }, byId("all-problems"));
}

/** @param {Status} status */
export function showServer({ epoch, error, epoch_p99_seconds: p99, memory_bytes: memory, memory_limit_bytes: limit }) {
  const figures = [["Epoch", epoch.toLocaleString("en")]];
  // A figure that is kept from this user is 0.
  if (p99) figures.push(["p99 latency", duration(p99 * 1000)]);
  if (memory) figures.push(["Memory", bytes(memory) + (limit ? ` of ${bytes(limit)}` : "")]);
  byId("figures").replaceChildren(...figures.map(([name, value]) => {
    return element("div", {}, element("dt", {}, name), element("dd", {}, value));
  }));
  showConnection("Connected", "good", error ? `The server is not healthy: ${error}` : "");
}

/** @param {Error} error @param {Date | null} lastHeard */
export function showOffline(error, lastHeard) {
  const cause = error instanceof Refusal ? `The server refused: ${error.message}.` : "The server is not answering.";
  const age = lastHeard ? ` This page is as of ${lastHeard.toLocaleTimeString()}.` : "";
  showConnection("Not live", "bad", `Not live. ${cause}${age} Reconnecting…`);
}

export function clearOverview() {
  byId("figures").replaceChildren();
  showProblems([]);
  byId("problems").hidden = true;
  showConnection("", "", "");
}

/** @param {string} word @param {string} tone @param {string} banner */
function showConnection(word, tone, banner) {
  say(byId("connection"), word);
  byId("connection").className = `pill ${tone}`;
  say(byId("offline"), banner);
  document.body.classList.toggle("offline", tone === "bad");
}
