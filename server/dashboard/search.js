// Finds a relation by the words in its name.

import { linkName, linkTo } from "./address.js";
import { caption } from "./card.js";
import { breakable, byId, element, say } from "./dom.js";
import { healthBadge } from "./health.js";

/** @import { Relation } from "./api.js" */

const MAX_MATCHES = 50;

/**
 * The relations whose names hold every word: the one with just that name, then those that start so, then the rest.
 * @param {Relation[]} relations @param {string} text
 */
function matching(relations, text) {
  const wanted = text.trim().toLowerCase();
  const words = wanted.split(/\s+/);
  /** @param {Relation} relation */
  const rank = ({ name }) => (name.toLowerCase() === wanted ? 0 : name.toLowerCase().startsWith(wanted) ? 1 : 2);
  return relations
    .filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)))
    .sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, "en", { numeric: true }));
}

export class Search {
  #input = /** @type {HTMLInputElement} */ (byId("search"));
  #list = byId("matches");
  /** @type {Relation[]} */
  #relations = [];
  /** @type {Relation[]} */
  #matches = [];
  #active = 0;
  /** What the list was drawn from, so that a status which changes none of it leaves it alone. */
  #drawn = "";

  constructor() {
    this.#input.addEventListener("input", () => this.#open());
    this.#input.addEventListener("click", () => this.#open());
    this.#input.addEventListener("blur", () => this.#close());
    this.#input.addEventListener("keydown", (event) => this.#press(event));
    // The box keeps the focus, or the list would close before the click on it arrived.
    byId("found").addEventListener("mousedown", (event) => event.preventDefault());
  }

  /** @param {Relation[]} relations */
  setRelations(relations) {
    this.#relations = relations;
    if (!byId("found").hidden) this.#draw();
  }

  focus() {
    this.#input.focus();
    this.#input.select();
    this.#open();
  }

  clear() {
    this.#input.value = "";
    this.#close();
  }

  #open() {
    this.#active = 0;
    byId("found").hidden = false;
    this.#input.ariaExpanded = "true";
    this.#draw();
    this.#list.scrollTop = 0;
  }

  #close() {
    byId("found").hidden = true;
    this.#input.ariaExpanded = "false";
    this.#input.removeAttribute("aria-activedescendant");
    this.#list.replaceChildren();
    this.#matches = [];
    this.#drawn = "";
  }

  #draw() {
    const all = matching(this.#relations, this.#input.value);
    this.#matches = all.slice(0, MAX_MATCHES);
    const drawn = JSON.stringify(this.#matches.map(({ id, path, health }) => [id, path, health.state]));
    if (drawn !== this.#drawn) this.#list.replaceChildren(...this.#matches.map((each) => this.#option(each)));
    this.#drawn = drawn;
    const rest = all.length > MAX_MATCHES ? `${all.length - MAX_MATCHES} more. Type more of the name.` : "";
    say(byId("unlisted"), all.length ? rest : "Nothing has that name.");
    this.#activate(Math.max(0, Math.min(this.#active, this.#matches.length - 1)));
  }

  /** @param {Relation} relation */
  #option(relation) {
    const name = element("strong", {}, ...breakable(relation.name));
    const option = element("li", { id: `match-${relation.id}`, role: "option" }, name);
    if (relation.health.state !== "live") option.append(healthBadge(relation.health));
    option.append(element("span", { class: "quiet" }, caption(relation)));
    option.addEventListener("click", () => this.#choose(relation));
    return option;
  }

  /** @param {number} index */
  #activate(index) {
    this.#active = index;
    [...this.#list.children].forEach((option, place) => (option.ariaSelected = String(place === index)));
    this.#input.setAttribute("aria-activedescendant", this.#list.children[index]?.id ?? "");
  }

  /** @param {Relation} relation */
  #choose(relation) {
    location.hash = linkTo(linkName(relation, this.#relations));
    this.clear();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const count = this.#matches.length;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") {
      this.clear();
    } else if (event.key === "Enter" && count && !event.isComposing) {
      this.#choose(this.#matches[this.#active]);
    } else if (step) {
      event.preventDefault();
      if (count === 0) return this.#open();
      this.#activate((this.#active + step + count) % count);
      this.#list.children[this.#active].scrollIntoView({ block: "nearest" });
    }
  }
}
