// Joins the page's parts. What is shown follows from two things: the server's status, which the socket brings
// each second, and the address's fragment, which is what makes a link.

import { amend, amended, linkName, route } from "./address.js";
import { HOME } from "./api.js";
import { Console } from "./console.js";
import { byId, toast } from "./dom.js";
import { Graph } from "./graph.js";
import { Login } from "./login.js";
import { clearOverview, showOffline, showProblems, showServer } from "./overview.js";
import { RelationPanel } from "./relation.js";
import { Search } from "./search.js";
import { connect, on } from "./socket.js";
import { startTheme } from "./theme.js";

/** @import { Relation, Status } from "./api.js" */

/** The parts of an address that the relation's panel need not be made anew for. */
const PASSING_PARTS = ["view", "tab", "problems", "sql"];

/** @type {Status | null} */
let latest = null;
/** @type {Date | null} */
let lastHeard = null;
/** The path of the relation that is shown. @type {string | undefined} */
let shownPath;
const graph = new Graph();
const panel = new RelationPanel();
const search = new Search();
const sqlConsole = new Console(byId("console-body"));
const login = new Login(() => sqlConsole.forgetDrafts());

/** The relation that the link names, or else the view already shown, or else the first. @param {Relation[]} all */
function selected(all) {
  const name = route().get("view");
  if (name !== null) return all.find(({ path }) => path === name) ?? all.find((relation) => relation.name === name);
  const views = all.filter(({ kind, is_metric: isMetric }) => kind === "materialized view" || isMetric);
  return views.find(({ path }) => path === shownPath) ?? views[0] ?? all[0];
}

/** Why there is no relation to show. @param {string} user */
function absence(user) {
  if (user === "admin") return "There is no table, view or sink with this name. It will appear here if it is created.";
  const subject = route().has("view") ? "No table or view with this name is" : "Nothing has been";
  return `${subject} granted to you. It will appear here once it is.`;
}

function show() {
  if (!latest) return;
  const { objects, user } = latest;
  const relation = selected(objects);
  const name = relation?.name ?? route().get("view") ?? "";
  const isEmpty = objects.length === 0 && !route().has("view") && user === "admin";
  shownPath = relation?.path;
  document.title = name ? `${name} · Viewmill` : "Viewmill";
  byId("welcome").hidden = !isEmpty;
  byId("relation").hidden = isEmpty;
  if (relation) panel.show(relation, linkName(relation, objects), user === "admin");
  else panel.showAbsence(name, absence(user));
  graph.show(objects, relation);
  showProblems(objects);
  search.setRelations(objects);
  sqlConsole.setRelations(objects, relation);
}

/** Takes every row, name and figure out of the page. The next status brings back what may still be seen. */
function clear() {
  latest = lastHeard = null;
  document.title = "Viewmill";
  byId("relation").hidden = byId("welcome").hidden = true;
  panel.clear();
  graph.forgetRates();
  graph.show([], undefined);
  search.setRelations([]);
  sqlConsole.setRelations([], undefined);
  clearOverview();
}

/** Moves a link's SQL to the console, so that neither the history nor a reload has it. */
function takeLinkedSql() {
  const sql = route().get("sql");
  if (sql === null) return;
  amend({ sql: null });
  sqlConsole.open(sql, "From a link, and not run. Read it before you run it.");
}

/** How an address says to show its relation. @param {string} url */
function settings(url) {
  const parts = new URLSearchParams(new URL(url).hash.slice(1));
  for (const name of PASSING_PARTS) parts.delete(name);
  return String(parts);
}

/** @param {string | null} sql Only the console's own link has its SQL. */
async function share(sql) {
  panel.address.amend({});
  const link = HOME + amended({ sql, problems: null });
  try {
    await navigator.clipboard.writeText(link);
    toast("Link copied");
  } catch {
    // A page that is not served securely has no clipboard.
    prompt("Copy this link", link);
  }
}

on("opened", (identity) => {
  login.show(identity);
  byId("page").hidden = false;
});
on("status", (status) => {
  latest = status;
  lastHeard = new Date();
  showServer(status);
  login.setUsers(status.users ?? []);
  graph.sample(status.objects);
  panel.setOffline(false);
  show();
});
on("closed", (error) => {
  showOffline(error, lastHeard);
  graph.forgetRates();
  panel.setOffline(true);
});
on("cleared", (what) => {
  clear();
  if (what !== "login") return;
  login.clear();
  search.clear();
});
on("unauthenticated", () => {
  byId("page").hidden = true;
  login.ask();
});

window.addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (settings(oldURL) !== settings(newURL)) panel.clear();
  takeLinkedSql();
  show();
});
document.addEventListener("offer-sql", (event) => {
  sqlConsole.open(/** @type {CustomEvent<string>} */ (event).detail);
  sqlConsole.focus();
});
document.addEventListener("keydown", (event) => {
  // The console's editor is in a shadow root, which hides it from `event.target`.
  const [target] = event.composedPath();
  const isTyping = target instanceof HTMLElement && (target.isContentEditable || target.matches("input, select"));
  const isChord = event.ctrlKey || event.metaKey;
  if (event.defaultPrevented) return;
  if (event.key === "k" && isChord) search.focus();
  else if (event.key === "/" && !isChord && !isTyping) sqlConsole.focus();
  else return;
  event.preventDefault();
});
byId("share-relation").addEventListener("click", () => share(null));
byId("share-sql").addEventListener("click", () => {
  const sql = sqlConsole.linkText();
  if (sql === null) toast("No link was made, as this SQL may hold a password or a key");
  else share(sql);
});
byId("to-console").addEventListener("click", () => sqlConsole.focus());
byId("widen").addEventListener("click", () => {
  byId("widen").ariaPressed = String(byId("page").classList.toggle("wide"));
  byId("console").scrollIntoView({ block: "nearest" });
});
byId("use-example").addEventListener("click", () => {
  sqlConsole.open(byId("example").textContent ?? "");
  sqlConsole.focusRun();
});
startTheme(byId("theme"));
takeLinkedSql();
connect();
