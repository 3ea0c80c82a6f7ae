// The panel of the chosen relation: its health, and a tab for each way to look at it. Only the open tab
// watches the server.

import { amend, route } from "./address.js";
import { Refusal } from "./api.js";
import { Chart } from "./chart.js";
import { byId, progressed, say } from "./dom.js";
import { Explorer } from "./explorer.js";
import { exportMenu } from "./export.js";
import { FilterEditor } from "./filters.js";
import { healthBadge, offerToConsole, problemList } from "./health.js";
import { LiveTable, wholeQuery } from "./live.js";
import { Operators } from "./operators.js";
import { Refreshes } from "./refreshes.js";

/**
 * @import { Address } from "./address.js"
 * @import { Relation } from "./api.js"
 * @import { Report, Source } from "./live.js"
 * @typedef {"table" | "chart" | "operators" | "definition"} Tab
 */

/** @type {Tab[]} */
const TABS = ["table", "chart", "operators", "definition"];

/** @param {Relation} relation @param {boolean} isAdmin @returns {Tab[]} */
function tabsOf({ kind, keeps_rows: keepsRows }, isAdmin) {
  if (kind === "sink" || keepsRows === false) return ["definition"];
  return TABS.filter((tab) => tab !== "operators" || (isAdmin && kind === "materialized view"));
}

/** What the panel's parts were made from. They are made anew when it changes. @param {Relation} relation */
function signature({ id, path, kind, columns, key, order, is_metric: isMetric, sql }) {
  return JSON.stringify([id, path, kind, columns, key, order, isMetric && sql]);
}

/** @param {Relation} relation @returns {Source} */
function sourceOf({ name, path, columns, key, order }) {
  return { label: name, from: path, columns, key, order };
}

export class RelationPanel {
  /** @type {Relation | null} */
  #relation = null;
  /** @type {Tab | null} */
  #tab = null;
  /** @type {LiveTable | Chart | Explorer | Operators | null} */
  #content = null;
  /** @type {FilterEditor | null} */
  #filters = null;
  /** @type {Refreshes | null} */
  #refreshes = null;
  /** The last word from the open tab's query, or null if it has none. @type {Report | null} */
  #report = null;
  #isOffline = false;
  #isAdmin = false;
  #linkName = "";
  /** A setting belongs to one relation, so a link that has one names the relation too. @type {Address} */
  address = { route, amend: (parts) => amend(this.#relation ? { view: this.#linkName, ...parts } : parts) };

  constructor() {
    for (const tab of TABS) {
      byId(`tab-${tab}`).addEventListener("click", () => this.#choose(tab));
      byId(`tab-${tab}`).addEventListener("keydown", (event) => this.#step(event, tab));
    }
  }

  /** @param {Relation} relation @param {string} linkName @param {boolean} isAdmin */
  show(relation, linkName, isAdmin) {
    if (this.#relation && signature(this.#relation) !== signature(relation)) this.clear();
    const isNew = this.#relation === null;
    this.#relation = relation;
    this.#linkName = linkName;
    this.#isAdmin = isAdmin;
    if (isNew) this.#start(relation);
    say(byId("name"), relation.name);
    const definition = relation.sql || "Only admin can read the definition.";
    if (byId("definition").textContent !== definition) byId("definition").textContent = definition;
    this.#openTab(relation);
    this.#showHealth();
  }

  /** Shows why there is no relation. @param {string} name @param {string} reason */
  showAbsence(name, reason) {
    if (this.#relation) this.clear();
    say(byId("name"), name);
    say(byId("note"), reason);
  }

  /** @param {boolean} isOffline */
  setOffline(isOffline) {
    this.#isOffline = isOffline;
    this.#showHealth();
  }

  /** Stops every watch, and leaves nothing of the relation in the page. */
  clear() {
    this.#content?.stop();
    this.#refreshes?.stop();
    this.#relation = this.#tab = this.#content = this.#filters = this.#refreshes = this.#report = null;
    for (const id of ["name", "freshness", "trouble", "note", "filters", "export", "explorer", "definition"]) {
      byId(id).replaceChildren();
    }
    for (const id of ["freshness", "trouble", "note", "tabs", "tools", "explorer", ...TABS]) byId(id).hidden = true;
  }

  /** @param {Relation} relation */
  #start(relation) {
    this.#refreshes = new Refreshes(byId("refresh-state"), byId("listings"), relation);
    const passes = "This source keeps no rows. Its records pass through to the views and sinks that read it.";
    say(byId("note"), relation.keeps_rows === false ? passes : "");
    if (relation.is_metric || !tabsOf(relation, this.#isAdmin).includes("table")) return;
    const filters = new FilterEditor(byId("filters"), relation.columns, {
      link: route().getAll("filter"),
      from: () => relation.path,
      changed: () => {
        this.address.amend({ filter: filters.link() });
        const content = this.#content;
        if (content instanceof LiveTable || content instanceof Chart) content.filter(filters.condition());
      },
    });
    this.#filters = filters;
    const query = () => wholeQuery(sourceOf(relation), filters.condition(), this.address);
    byId("export").replaceChildren(exportMenu(() => ({ name: relation.name, ...query() })));
  }

  /** Opens the tab that the address names. @param {Relation} relation */
  #openTab(relation) {
    const tabs = tabsOf(relation, this.#isAdmin);
    const open = tabs.find((tab) => tab === route().get("tab")) ?? tabs[0];
    if (open === this.#tab) return;
    this.#tab = open;
    const hasRows = open === "table" || open === "chart";
    const explores = hasRows && Boolean(relation.is_metric);
    for (const tab of TABS) {
      const button = byId(`tab-${tab}`);
      button.hidden = !tabs.includes(tab);
      button.ariaSelected = String(tab === open);
      button.tabIndex = tab === open ? 0 : -1;
      byId(tab).hidden = tab !== open || explores;
    }
    byId("tabs").hidden = false;
    byId("explorer").hidden = !explores;
    byId("tools").hidden = !hasRows || explores;
    if (hasRows && this.#content instanceof Explorer) return this.#content.open(open);
    this.#content?.stop();
    this.#report = hasRows ? { health: null, error: null } : null;
    this.#content = this.#makeContent(relation, open);
  }

  /** @param {Relation} relation @param {Tab} tab */
  #makeContent(relation, tab) {
    if (tab === "definition") return null;
    if (tab === "operators") return new Operators(byId("operators"), relation);
    const { address } = this;
    const reported = (/** @type {Report | null} */ report) => {
      this.#report = report;
      this.#showHealth();
    };
    if (relation.is_metric) {
      return new Explorer(byId("explorer"), relation, { address, tab, reported, edit: offerToConsole });
    }
    const options = { address, condition: /** @type {FilterEditor} */ (this.#filters).condition(), reported };
    if (tab === "chart") return new Chart(byId("chart"), relation, options);
    return new LiveTable(byId("table"), sourceOf(relation), options);
  }

  #showHealth() {
    if (!this.#relation) return;
    const report = this.#report;
    // The query's health goes first, as it may have read something other than the relation.
    const health = report?.health ?? this.#relation.health;
    const isCutOff = this.#isOffline || Boolean(report?.error && !(report.error instanceof Refusal));
    const badge = byId("freshness");
    if (isCutOff) {
      say(badge, "Not live");
      badge.className = "pill bad";
    } else if (health.state === "live" && report && !report.health) {
      say(badge, report.error ? "Not shown" : "Loading");
      badge.className = "pill";
    } else {
      healthBadge(health, badge);
      if (health.state === "building") say(badge, progressed("Building", this.#relation.progress));
    }
    problemList(health, byId("trouble"));
    byId("relation").classList.toggle("stale", isCutOff);
  }

  /** @param {Tab} tab */
  #choose(tab) {
    if (!this.#relation) return;
    this.address.amend({ tab: tab === "table" ? null : tab });
    this.#openTab(this.#relation);
    this.#showHealth();
    byId(`tab-${tab}`).focus();
  }

  /** @param {KeyboardEvent} event @param {Tab} from */
  #step(event, from) {
    const tabs = this.#relation ? tabsOf(this.#relation, this.#isAdmin) : [];
    const index = tabs.indexOf(from);
    const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#choose(tabs[(next + tabs.length) % tabs.length]);
  }
}
