// The dataflow panel: all relations, or one's lineage, as cards joined by edges. The cards are one stop for the
// Tab key, and the arrow keys move among them.

import { linkName, linkTo } from "./address.js";
import { caption, Card } from "./card.js";
import { byId, counted, element, say } from "./dom.js";
import { layOut, lineage } from "./layout.js";
import { Zoom } from "./zoom.js";

/** @import { Relation } from "./api.js" */

const SVG = "http://www.w3.org/2000/svg";
/** A rate is the mean over this many statuses. */
const RATE_SAMPLES = 6;
/** With more relations than this, the graph starts on the chosen one's lineage. */
const MAX_SHOWN_UNASKED = 20;
/** Cards can still be read at this scale, so the graph goes no smaller unless it is asked to. */
const READABLE_SCALE = 0.75;
const ZOOM_STEP = 1.3;
/** @type {Record<string, [number, number] | undefined>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Graph {
  /** @type {Relation[]} */
  #relations = [];
  /** @type {Relation | undefined} */
  #selected;
  /** Whether the user chose the lineage or everything, if they have chosen. @type {boolean | null} */
  #wantsLineage = null;
  /** What the cards were laid out from. */
  #shape = "";
  /** What the zoom was last fitted to. */
  #scope = "";
  /** @type {Map<number, Card>} */
  #cards = new Map();
  /** @type {{from: number, to: number, boxes: HTMLElement[], path: SVGPathElement}[]} */
  #edges = [];
  /** @type {{at: number, changes: Map<number, number>}[]} */
  #samples = [];
  #drawing = element("div", { class: "layers" });
  #zoom = new Zoom(byId("graph"), this.#drawing);
  #resizes = new ResizeObserver(() => this.#route());

  constructor() {
    byId("graph").addEventListener("keydown", (event) => this.#press(event));
    byId("zoom-in").addEventListener("click", () => this.#zoom.by(ZOOM_STEP));
    byId("zoom-out").addEventListener("click", () => this.#zoom.by(1 / ZOOM_STEP));
    byId("zoom-fit").addEventListener("click", () => this.#zoom.fit());
    byId("lineage").addEventListener("click", () => {
      this.#wantsLineage = byId("lineage").ariaPressed !== "true";
      this.show(this.#relations, this.#selected);
    });
  }

  /** Takes the counts from which rates are worked out. @param {Relation[]} relations */
  sample(relations) {
    const changes = new Map(relations.map(({ id, changes }) => [id, changes]));
    this.#samples = [...this.#samples.slice(1 - RATE_SAMPLES), { at: performance.now(), changes }];
  }

  forgetRates() {
    this.#samples = [];
  }

  /** @param {Relation[]} relations @param {Relation | undefined} selected */
  show(relations, selected) {
    const hasMoved = selected?.path !== this.#selected?.path;
    this.#relations = relations;
    this.#selected = selected;
    const root = (this.#wantsLineage ?? relations.length > MAX_SHOWN_UNASKED) ? selected : undefined;
    const shown = root ? lineage(relations, root) : relations;
    byId("dataflow").hidden = relations.length === 0;
    byId("lineage").ariaPressed = String(root !== undefined);
    /** @param {string} noun */
    const tally = (noun) => counted(relations.filter(({ kind }) => kind.endsWith(noun)).length, noun);
    const part = shown.length < relations.length ? [`${shown.length} shown`] : [];
    say(byId("summary"), [tally("table"), tally("view"), tally("sink"), ...part].join(" · "));

    const shape = JSON.stringify(shown.map((each) => [each.id, each.path, caption(each), each.reads]));
    const isRebuilt = shape !== this.#shape;
    this.#shape = shape;
    if (isRebuilt) this.#build(shown);
    this.#update(shown);

    // The user's zoom outlasts the making and dropping of relations, but not a move to another lineage.
    const scope = shown.length ? (root?.path ?? "all") : "";
    const isRefitted = isRebuilt && scope !== this.#scope;
    this.#scope = scope;
    if (isRefitted && shown.length) this.#zoom.fit(READABLE_SCALE);
    const card = selected && this.#cards.get(selected.id);
    if (card && (hasMoved || isRefitted)) this.#zoom.reveal(card.node);
  }

  /** @param {Relation[]} shown */
  #update(shown) {
    const selectedId = this.#selected?.id;
    for (const relation of shown) {
      const card = /** @type {Card} */ (this.#cards.get(relation.id));
      card.show(relation, this.#rate(relation.id));
      card.node.ariaCurrent = String(relation.id === selectedId);
    }
    for (const { from, to, path } of this.#edges) {
      path.classList.toggle("busy", Boolean(this.#rate(from)));
      path.classList.toggle("near", from === selectedId || to === selectedId);
    }
    this.#setTabStop(this.#focusedId() ?? selectedId ?? shown[0]?.id);
  }

  #focusedId() {
    return [...this.#cards].find(([, { node }]) => node === document.activeElement)?.[0];
  }

  /** @param {number | undefined} stop */
  #setTabStop(stop) {
    for (const [id, { node }] of this.#cards) node.tabIndex = id === stop ? 0 : -1;
  }

  /** Changes a second. @param {number} id */
  #rate(id) {
    const known = this.#samples.filter(({ changes }) => changes.has(id));
    if (known.length < 2) return null;
    const first = known[0];
    const last = known[known.length - 1];
    return (Math.max(0, Number(last.changes.get(id)) - Number(first.changes.get(id))) * 1000) / (last.at - first.at);
  }

  /** @param {Relation[]} shown */
  #build(shown) {
    const focused = this.#focusedId();
    const { layers, edges } = layOut(shown);
    this.#cards = new Map(shown.map((each) => [each.id, new Card(each, linkTo(linkName(each, this.#relations)))]));
    const boxes = new Map(layers.flat().map((slot) => {
      const card = slot.relation && this.#cards.get(slot.relation.id);
      return [slot, card ? card.node : element("div", { class: "lane" })];
    }));
    /** @param {import("./layout.js").Slot[]} slots */
    const boxesOf = (slots) => slots.flatMap((slot) => boxes.get(slot) ?? []);
    const svg = document.createElementNS(SVG, "svg");
    svg.ariaHidden = "true";
    this.#edges = edges.map(({ from, to, route }) => {
      const path = svg.appendChild(document.createElementNS(SVG, "path"));
      path.classList.add("edge");
      return { from, to, boxes: boxesOf(route), path };
    });
    const columns = layers.map((layer) => element("div", { class: "layer" }, ...boxesOf(layer)));
    this.#drawing.replaceChildren(svg, ...columns);
    this.#resizes.disconnect();
    for (const { node } of this.#cards.values()) this.#resizes.observe(node);
    if (focused !== undefined) this.#cards.get(focused)?.node.focus({ preventScroll: true });
  }

  /** Draws the edges between where the browser has put the cards and lanes. */
  #route() {
    const outlines = this.#edges.map(({ boxes }) => {
      const level = (/** @type {HTMLElement} */ box) => box.offsetTop + box.offsetHeight / 2;
      const curves = boxes.slice(1).map((box, index) => {
        const before = boxes[index];
        const start = before.offsetLeft + before.offsetWidth;
        const middle = (start + box.offsetLeft) / 2;
        return `H${start}C${middle} ${level(before)} ${middle} ${level(box)} ${box.offsetLeft} ${level(box)}`;
      });
      return `M${boxes[0].offsetLeft + boxes[0].offsetWidth} ${level(boxes[0])}${curves.join("")}`;
    });
    // Writing only after all the reading spares the browser a layout for each edge.
    this.#edges.forEach(({ path }, index) => path.setAttribute("d", outlines[index]));
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { key, target } = event;
    if (event.altKey || event.metaKey || event.ctrlKey || !(target instanceof HTMLAnchorElement)) return;
    const direction = DIRECTIONS[key];
    if (direction) this.#step(target, direction);
    else if (key === "+" || key === "=") this.#zoom.by(ZOOM_STEP);
    else if (key === "-") this.#zoom.by(1 / ZOOM_STEP);
    else if (key === "0") this.#zoom.fit();
    else return;
    event.preventDefault();
  }

  /** Focuses the nearest card in a direction. @param {HTMLElement} from @param {[number, number]} direction */
  #step(from, [right, down]) {
    const offsets = Array.from(this.#cards, ([id, { node }]) => {
      return { id, node, x: node.offsetLeft - from.offsetLeft, y: node.offsetTop - from.offsetTop };
    });
    const ahead = offsets.filter(({ x, y }) => (right ? x * right > 0 : x === 0 && y * down > 0));
    const [nearest] = ahead.sort((a, b) => Math.abs(a.x) - Math.abs(b.x) || Math.abs(a.y) - Math.abs(b.y));
    if (!nearest) return;
    this.#setTabStop(nearest.id);
    nearest.node.focus({ preventScroll: true });
    this.#zoom.reveal(nearest.node);
  }
}
