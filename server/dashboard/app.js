// Joins the page's parts. What is shown follows from two things: the server's status, which is
// polled, and the address's fragment, which is what makes a link.

import { HOME, Refusal, status } from "./api.js";
import { Chart } from "./chart.js";
import { Console, mayHoldSecret } from "./console.js";
import { byId, bytes, counted, duration, element, progressed, say } from "./dom.js";
import { CHOICES, Explorer } from "./explorer.js";
import { Graph } from "./graph.js";
import { Follower } from "./live.js";
import { Refreshes } from "./refreshes.js";
import { Table } from "./table.js";
import { startTheme } from "./theme.js";

/** @import { Relation, Status } from "./api.js" */

const STATUS_MS = 1000;
const TOAST_MS = 2500;
const TABS = ["table", "chart", "definition"];
/** The parts of a link that say how one relation is shown. */
const SETTINGS = ["sort", "desc", "x", "y", ...CHOICES];

/** One relation's table and chart, and what feeds them. */
class Pane {
  /** @type {Follower | null} */
  #follower = null;
  /** How the rows arrive, or null while they do not. @type {"stream" | "poll" | null} */
  feed = null;
  failure = "";

  /** @param {Relation} relation */
  constructor(relation) {
    const { name, columns, key, order } = relation;
    const column = columns.findIndex((each) => each.name === route.get("sort"));
    this.relation = relation;
    this.signature = signature(relation);
    this.isWhole = true;
    this.chart = new Chart(byId("chart"), relation, { x: route.get("x"), y: route.get("y"), chosen: (x, y) => amend({ x, y }) });
    this.table = new Table(byId("table"), columns, { label: name, key, order, sort: column < 0 ? null : { column, descending: route.has("desc") }, sorted: () => this.#sorted() });
    this.refreshes = new Refreshes(byId("table"), relation);
  }

  #sorted() {
    const { sort } = this.table;
    amend({ sort: sort && this.relation.columns[sort.column].name, desc: sort?.descending ? "1" : null });
    this.chart.show(this.table.rows, this.isWhole);
    if (this.#follower) this.#follower.sort = sort;
    if (this.feed === "poll") this.follow();
  }

  follow() {
    this.pause();
    if (this.relation.kind === "sink" || document.hidden) return;
    this.refreshes.follow();
    this.#follower = new Follower(this.relation, this.table.sort, {
      rows: ({ rows, isWhole, isPolled }) => {
        this.feed = isPolled ? "poll" : "stream";
        this.failure = "";
        this.isWhole = isWhole;
        this.table.show(rows, { isWhole, isSorted: isPolled });
        this.chart.show(this.table.rows, isWhole);
        showFreshness();
      },
      failed: (reason) => {
        this.feed = null;
        this.failure = reason;
        this.table.fail();
        showFreshness();
      },
    });
  }

  pause() {
    this.#follower?.stop();
    this.refreshes.pause();
    this.feed = null;
  }

  close() {
    this.pause();
    this.chart.destroy();
    this.refreshes.close();
  }
}

let route = new URLSearchParams();
/** @type {Status | null} */
let latest = null;
/** @type {Pane | Explorer | null} */
let pane = null;
let [isOffline, lastHeard, polls, pollTimer, toastTimer] = [false, new Date(), 0, 0, 0];
const graph = new Graph(byId("graph"), (relation) => `#${new URLSearchParams({ view: linkName(relation) })}`);
const sqlConsole = new Console(poll);

/** A pane is made anew when this changes. @param {Relation} relation */
function signature({ id, path, kind, columns, key, order, is_metric: isMetric, sql }) {
  return JSON.stringify([id, path, kind, columns, key, order, isMetric && sql]);
}

/** The short name, unless a dot inside quotes makes it another relation's too. @param {Relation} relation */
function linkName(relation) {
  return latest?.objects.some((other) => other.id !== relation.id && other.name === relation.name) ? relation.path : relation.name;
}

/** The relation that the link names, or else the one already shown, or else the first view. */
function selected() {
  const [all, name] = [latest?.objects ?? [], route.get("view")];
  if (name !== null) return all.find(({ path }) => path === name) ?? all.find((relation) => relation.name === name);
  const views = all.filter(({ kind, is_metric: isMetric }) => kind === "materialized view" || isMetric);
  return views.find(({ path }) => path === pane?.relation.path) ?? views[0] ?? all[0];
}

/** Changes the address with no new entry in the history. @param {Record<string, string | string[] | null>} parts */
function amend(parts) {
  const relation = selected();
  if (relation) route.set("view", linkName(relation));
  for (const [name, value] of Object.entries(parts)) {
    route.delete(name);
    for (const each of [value ?? []].flat()) route.append(name, each);
  }
  history.replaceState(null, "", `#${route}`);
}

function navigate() {
  const before = route;
  route = new URLSearchParams(location.hash.slice(1));
  const sql = route.get("sql");
  if (sql !== null && sql !== sqlConsole.editor.value) sqlConsole.fill(sql, "From a link, and not run. Read it before you run it.");
  if (route.getAll("sql").some(mayHoldSecret)) amend({ sql: null });
  if (SETTINGS.some((name) => JSON.stringify(route.getAll(name)) !== JSON.stringify(before.getAll(name)))) closePane();
  show();
}

function closePane() {
  pane?.close();
  pane = null;
}

function show() {
  if (!latest) return;
  const [{ objects }, relation] = [latest, selected()];
  const isEmpty = objects.length === 0 && !route.has("view") && latest.user === "admin";
  byId("welcome").hidden = !isEmpty;
  byId("relation").hidden = isEmpty;
  byId("dataflow").hidden = objects.length === 0;
  graph.show(objects, relation);
  const tally = (/** @type {string} */ noun) => counted(objects.filter(({ kind }) => kind.endsWith(noun)).length, noun);
  const failing = objects.filter(({ error }) => error !== null).length;
  say(byId("summary"), [...["table", "view", "sink"].map(tally), ...(failing ? [`${failing} with an error`] : [])].join(" · "));

  if (!relation || signature(relation) !== pane?.signature) closePane();
  if (relation && !pane) {
    pane = relation.is_metric ? new Explorer(relation, signature(relation), latest.epoch, { route: () => route, amend, changed: showFreshness }) : new Pane(relation);
    pane.follow();
  }
  if (pane instanceof Explorer && !isOffline) pane.advance(latest.epoch);
  const name = relation?.name ?? route.get("view") ?? "";
  document.title = name ? `${name} · Viewmill` : "Viewmill";
  say(byId("name"), name);
  byId("tabs").hidden = !relation;
  const open = relation?.kind === "sink" ? "definition" : (TABS.find((tab) => tab === route.get("tab")) ?? "table");
  say(byId("definition"), relation ? relation.sql || "Only admin can read the definition." : "");
  for (const tab of TABS) {
    const button = byId(`tab-${tab}`);
    button.hidden = relation?.kind === "sink" && tab !== open;
    button.ariaSelected = String(tab === open);
    button.tabIndex = tab === open ? 0 : -1;
    byId(tab).hidden = !relation || tab !== open;
  }
  byId("picker").hidden = byId("metric-query").hidden = !relation?.is_metric || open === "definition";
  const isPlain = relation && relation.kind !== "sink" && !relation.is_metric && /^[a-z_][a-z\d_]*$/.test(name);
  sqlConsole.editor.placeholder = isPlain ? `SELECT * FROM ${name} LIMIT 10` : "SELECT 1 + 1";
  showFreshness();
}

/** Why there is no relation to show. */
function absence() {
  if (latest?.user === "admin") return "There is no table, view or sink with this name. It will appear here if it is created.";
  return `${route.has("view") ? "No table or view with this name is" : "Nothing has been"} granted to you. It will appear here once it is.`;
}

/** Says whether the rows on the page are the current ones, and if not, why. */
function showFreshness() {
  const relation = selected();
  const condition = relation?.kind === "materialized view" && !isOffline ? relation.status : "";
  // A view cannot be read until its first build ends, which is no trouble.
  const failure = condition === "building" ? "" : (pane?.failure ?? "");
  const trouble = relation ? (relation.error ?? failure) : absence();
  const isStale = isOffline || trouble !== "" || condition === "suspended";
  const isLive = !isStale && Boolean(pane?.feed || relation?.kind === "sink");
  const pill = byId("freshness");
  const behind = { waiting: "Awaits refresh", inactive: "Inactive" }[condition];
  const notable = { building: progressed("Building", relation?.progress ?? null), suspended: "Suspended" }[condition];
  say(pill, notable ?? (isStale ? "Not live" : !isLive ? "Loading" : behind ?? (pane?.feed === "poll" ? "Polling" : "Live")));
  pill.className = `pill ${isStale ? "bad" : isLive && !behind && !notable ? "good" : ""}`;
  pill.title = pane?.feed === "poll" ? "This is too large to follow, or has no stream of changes that you may read, so its first rows are read again every few seconds or sooner." : "";
  say(byId("trouble"), isOffline ? "" : trouble);
  byId("relation").classList.toggle("stale", isStale);
}

/** @param {Status} status */
function showFigures({ user, epoch, epoch_p99_seconds: p99, memory_bytes: memory, memory_limit_bytes: limit }) {
  const load = { "p99 latency": duration(p99 * 1000), Memory: bytes(memory) + (limit ? ` of ${bytes(limit)}` : "") };
  const figures = { User: user, Epoch: epoch.toLocaleString("en"), ...(memory ? load : {}) };
  byId("figures").replaceChildren(...Object.entries(figures).map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

async function poll() {
  clearTimeout(pollTimer);
  const turn = ++polls;
  const answer = await status().catch((/** @type {Error} */ error) => error);
  if (turn !== polls) return;
  if (!document.hidden) pollTimer = setTimeout(poll, STATUS_MS);
  const wasOffline = isOffline;
  isOffline = answer instanceof Error;
  if (answer instanceof Error) {
    const cause = answer instanceof Refusal ? `The server refused: ${answer.message}.` : "The server is not answering.";
    say(byId("offline"), `Not live. ${cause}${latest ? ` This page is as of ${lastHeard.toLocaleTimeString()}.` : ""} Reconnecting…`);
    graph.sample(null);
  } else {
    [latest, lastHeard] = [answer, new Date()];
    say(byId("offline"), answer.error ? `The server is not healthy: ${answer.error}` : "");
    showFigures(answer);
    graph.sample(answer.objects);
    // The stream may have died without a word.
    if (wasOffline) pane?.follow();
  }
  document.body.classList.toggle("offline", isOffline);
  say(byId("connection"), isOffline ? "Not live" : "Connected");
  byId("connection").className = `pill ${isOffline ? "bad" : "good"}`;
  show();
}

/** @param {string} text */
function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/** @param {string | null} sql Only the console's own link has its SQL. */
async function share(sql) {
  if (sql !== null && mayHoldSecret(sql)) return toast("No link was made, as this SQL may hold a password or a key");
  amend({ sql });
  try {
    await navigator.clipboard.writeText(`${HOME}#${route}`);
    toast("Link copied");
  } catch {
    toast("Copy the link from the address bar");
  }
}

/** @param {string} tab */
function openTab(tab) {
  amend({ tab: tab === "table" ? null : tab });
  show();
  byId(`tab-${tab}`).focus();
}

TABS.forEach((tab, index) => {
  byId(`tab-${tab}`).addEventListener("click", () => openTab(tab));
  byId(`tab-${tab}`).addEventListener("keydown", (event) => {
    const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    openTab(TABS[(next + TABS.length) % TABS.length]);
  });
});
byId("share-relation").addEventListener("click", () => share(null));
byId("share-sql").addEventListener("click", () => share(sqlConsole.editor.value));
byId("to-console").addEventListener("click", () => sqlConsole.editor.focus());
byId("edit-query").addEventListener("click", () => {
  sqlConsole.fill(byId("metric-sql").textContent ?? "", "");
  sqlConsole.editor.focus();
});
byId("use-example").addEventListener("click", () => {
  sqlConsole.fill(byId("example").textContent ?? "", "");
  byId("run").focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === sqlConsole.editor || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  sqlConsole.editor.focus();
});
// A browser has six connections for each server, which the streams of hidden tabs would use up.
document.addEventListener("visibilitychange", () => {
  pane?.follow();
  showFreshness();
  if (!document.hidden) poll();
});
window.addEventListener("hashchange", navigate);
startTheme(byId("theme"), () => pane?.chart?.restyle());
navigate();
poll();
