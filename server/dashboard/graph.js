// The dataflow, left to right. Each relation stands one layer after the last that it reads, and an
// edge that passes over a layer gets a lane there, so that it never runs behind a node.

import { bytes, compact, duration, element, progressed, say } from "./dom.js";

/**
 * @import { Relation } from "./api.js"
 * @typedef {{box: HTMLElement, inputs: Slot[], place: number}} Slot A node or a lane.
 */

const SVG = "http://www.w3.org/2000/svg";
/** A rate is the mean over this many polls. */
const RATE_SAMPLES = 6;

/** @param {Relation} relation */
function caption({ kind, connector, is_metric: isMetric }) {
  if (isMetric) return "metric view";
  return connector ? `${connector} ${kind === "table" ? "source" : kind}` : kind;
}

/** Whether its counts are kept from this user, and so read 0. @param {Relation} relation */
const isUncounted = ({ sql, changes, state_rows: rows }) => sql === "" && changes === 0 && rows === 0;

/** @param {Relation} relation */
function state(relation) {
  const { kind, is_metric: isMetric, status, state_rows: rows, state_bytes: size, lag_records: lag, changes } = relation;
  if (kind === "view") return isMetric ? "measures by any field" : "computed when read";
  if (status === "building") return progressed(status, relation.progress);
  if (status === "suspended" || isUncounted(relation)) return status;
  if (kind === "sink") return `${status} · ${compact(changes)} sent`;
  const held = `${compact(rows)} ${rows === 1 ? "row" : "rows"} · ${bytes(size)}`;
  return kind === "table" ? `${held}${lag === null ? "" : ` · lag ${compact(lag)}`}` : `${status === "waiting" || status === "inactive" ? `${status} · ` : ""}state ${held}`;
}

/** The error without the relation's own name, for which a node has no room. @param {Relation} relation */
function cause({ kind, name, error }) {
  const own = `${kind} "${name}": `;
  return error?.startsWith(own) ? error.slice(own.length) : error;
}

export class Graph {
  #parent;
  #link;
  #shape = "";
  /** @type {string | undefined} */
  #selected;
  /** @type {Map<number, HTMLElement>} */
  #nodes = new Map();
  /** @type {{from: number, to: number, route: Slot[], path: SVGPathElement}[]} */
  #edges = [];
  /** @type {{at: number, changes: Map<number, number>}[]} */
  #samples = [];
  #resizes = new ResizeObserver(() => this.#route());

  /** @param {HTMLElement} parent @param {(relation: Relation) => string} link */
  constructor(parent, link) {
    this.#parent = parent;
    this.#link = link;
    parent.addEventListener("keydown", (event) => this.#step(event));
  }

  /** Takes the counts from which rates are worked out. With none, the old ones are forgotten. @param {Relation[] | null} relations */
  sample(relations) {
    this.#samples = relations ? [...this.#samples.slice(1 - RATE_SAMPLES), { at: performance.now(), changes: new Map(relations.map(({ id, changes }) => [id, changes])) }] : [];
  }

  /** @param {Relation[]} relations @param {Relation | undefined} selected */
  show(relations, selected) {
    const shape = JSON.stringify(relations.map(({ id, path, kind, reads }) => [id, path, kind, reads]));
    if (shape !== this.#shape) this.#build(relations);
    this.#shape = shape;
    for (const relation of relations) {
      const node = /** @type {HTMLElement} */ (this.#nodes.get(relation.id));
      const rate = this.#rate(relation.id);
      const fault = relation.error === null ? "" : `${relation.status}: ${cause(relation)}`;
      const texts = [caption(relation), relation.name, relation.kind === "view" || isUncounted(relation) || rate === null ? "" : `${compact(rate < 10 ? Number(rate.toFixed(1)) : Math.round(rate))}/s`, state(relation), fault];
      texts.forEach((text, index) => say(/** @type {HTMLElement} */ (node.children[index]), text));
      const cost = relation.cpu_seconds > 0 ? `${duration(relation.cpu_seconds * 1000)} of processor time` : "";
      node.title = [relation.name, cost, fault].filter(Boolean).join("\n");
      node.ariaCurrent = String(relation === selected);
      node.classList.toggle("failing", fault !== "");
      node.classList.toggle("building", relation.status === "building");
    }
    for (const { from, to, path } of this.#edges) {
      path.classList.toggle("busy", Boolean(this.#rate(from)));
      path.classList.toggle("near", from === selected?.id || to === selected?.id);
    }
    const node = selected && selected.path !== this.#selected && this.#nodes.get(selected.id);
    if (node) this.#reveal(node);
    this.#selected = selected?.path;
  }

  /** Changes a second. @param {number} id */
  #rate(id) {
    const known = this.#samples.filter(({ changes }) => changes.has(id));
    const [first, last] = [known[0], known[known.length - 1]];
    return known.length < 2 ? null : (Math.max(0, Number(last.changes.get(id)) - Number(first.changes.get(id))) * 1000) / (last.at - first.at);
  }

  /** @param {Relation[]} relations */
  #build(relations) {
    const byId = new Map(relations.map((relation) => [relation.id, relation]));
    const focused = [...this.#nodes].find(([, node]) => node === document.activeElement)?.[0];
    /** @type {Slot[][]} */
    const layers = [];
    /** A relation's node, then the lanes that carry its changes on. @type {Map<number, {depth: number, slots: Slot[]}>} */
    const placed = new Map();
    /** @type {(depth: number, box: HTMLElement, inputs: Slot[]) => Slot} */
    const put = (depth, box, inputs) => {
      const slot = { box, inputs, place: 0 };
      (layers[depth] ??= []).push(slot);
      return slot;
    };
    const svg = document.createElementNS(SVG, "svg");
    svg.ariaHidden = "true";
    this.#nodes = new Map();
    this.#edges = [];
    /** @type {(relation: Relation) => {depth: number, slots: Slot[]}} */
    const place = (relation) => {
      const known = placed.get(relation.id);
      if (known) return known;
      const inputs = relation.reads.flatMap((id) => byId.get(id) ?? []).map((input) => ({ id: input.id, ...place(input) }));
      const depth = Math.max(0, ...inputs.map((input) => input.depth + 1));
      const slot = put(depth, this.#node(relation), []);
      for (const { id, depth: start, slots } of inputs) {
        while (start + slots.length < depth) slots.push(put(start + slots.length, element("div", { class: "lane" }), slots.slice(-1)));
        const [route, path] = [slots.slice(0, depth - start), svg.appendChild(document.createElementNS(SVG, "path"))];
        path.classList.add("edge");
        slot.inputs.push(...route.slice(-1));
        this.#edges.push({ from: id, to: relation.id, route: [...route, slot], path });
      }
      const made = { depth, slots: [slot] };
      placed.set(relation.id, made);
      return made;
    };
    relations.forEach(place);
    // Standing level with its inputs keeps most of a slot's edges from crossing others.
    const level = (/** @type {Slot} */ { inputs }) => inputs.reduce((sum, input) => sum + input.place / inputs.length, 0);
    for (const layer of layers) layer.sort((a, b) => level(a) - level(b)).forEach((slot, index) => (slot.place = index));
    const whole = element("div", { class: "layers" }, svg, ...layers.map((layer) => element("div", { class: "layer" }, ...layer.map(({ box }) => box))));
    this.#parent.replaceChildren(whole);
    this.#resizes.disconnect();
    for (const box of [whole, ...this.#nodes.values()]) this.#resizes.observe(box);
    if (focused !== undefined) this.#nodes.get(focused)?.focus();
  }

  /** @param {Relation} relation */
  #node(relation) {
    const rate = element("span", { class: "rate", title: relation.kind === "table" ? "Records a second" : "Changes a second" });
    const parts = [element("span", { class: "kind" }), element("strong"), rate, element("span", { class: "state" }), element("span", { class: "fault" })];
    const node = element("a", { class: "node", href: this.#link(relation), "data-kind": relation.kind }, ...parts);
    this.#nodes.set(relation.id, node);
    return node;
  }

  #route() {
    for (const { route, path } of this.#edges) {
      const stops = route.map(({ box }) => ({ left: box.offsetLeft, right: box.offsetLeft + box.offsetWidth, y: box.offsetTop + box.offsetHeight / 2 }));
      const curves = stops.slice(1).map((stop, index) => {
        const before = stops[index];
        const middle = (before.right + stop.left) / 2;
        return `H${before.right}C${middle} ${before.y} ${middle} ${stop.y} ${stop.left} ${stop.y}`;
      });
      path.setAttribute("d", `M${stops[0].right} ${stops[0].y}${curves.join("")}`);
    }
  }

  /** Scrolls the graph, and not the page as `scrollIntoView` would. @param {HTMLElement} node */
  #reveal(node) {
    const [inner, outer] = [node, this.#parent].map((box) => box.getBoundingClientRect());
    if (inner.left < outer.left || inner.right > outer.right) this.#parent.scrollLeft = node.offsetLeft - (outer.width - inner.width) / 2;
    if (inner.top < outer.top || inner.bottom > outer.bottom) this.#parent.scrollTop = node.offsetTop - (outer.height - inner.height) / 2;
  }

  /** An arrow key moves the focus to the nearest node in its direction. @param {KeyboardEvent} event */
  #step(event) {
    const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const from = event.target;
    if (!direction || event.altKey || event.metaKey || !(from instanceof HTMLAnchorElement)) return;
    const offsets = Array.from(this.#nodes.values(), (node) => ({ node, x: node.offsetLeft - from.offsetLeft, y: node.offsetTop - from.offsetTop }));
    const ahead = offsets.filter(({ x, y }) => (direction[0] ? x * direction[0] > 0 : x === 0 && y * direction[1] > 0));
    ahead.sort((a, b) => Math.abs(a.x) - Math.abs(b.x) || Math.abs(a.y) - Math.abs(b.y))[0]?.node.focus();
    event.preventDefault();
  }
}
