// Where each relation stands in the graph, which runs from left to right. A relation stands after all that it
// reads. An edge that passes over a layer gets a lane there, so that it never runs behind a card.

/**
 * @import { Relation } from "./api.js"
 * @typedef {{relation: Relation | null, inputs: Slot[], place: number}} Slot A card, or with no relation a lane.
 * @typedef {{from: number, to: number, route: Slot[]}} Edge
 */

/** A layer may always have this many cards, before those that nothing reads move on to later layers. */
const MIN_LAYER_CARDS = 5;
const NATURAL = new Intl.Collator("en", { numeric: true });

/**
 * A relation with all that it reads and all that reads it, however indirectly.
 * @param {Relation[]} relations @param {Relation} root
 */
export function lineage(relations, root) {
  const byId = new Map(relations.map((relation) => [relation.id, relation]));
  // A set's iterator also visits what is added on the way.
  const upstream = new Set([root.id]);
  for (const id of upstream) for (const input of byId.get(id)?.reads ?? []) upstream.add(input);
  const downstream = new Set([root.id]);
  for (const id of downstream) {
    for (const reader of relations) if (reader.reads.includes(id)) downstream.add(reader.id);
  }
  return relations.filter(({ id }) => upstream.has(id) || downstream.has(id));
}

/** @param {Relation[]} shown @returns {{layers: Slot[][], edges: Edge[]}} */
export function layOut(shown) {
  const relations = shown.toSorted((a, b) => NATURAL.compare(a.name, b.name));
  const byId = new Map(relations.map((relation) => [relation.id, relation]));
  /** How many read each relation that is read. @type {Map<number, number>} */
  const readers = new Map();
  for (const id of relations.flatMap(({ reads }) => reads)) readers.set(id, (readers.get(id) ?? 0) + 1);
  // A hundred views of one table would otherwise make one column, far too tall to see.
  const maxCards = Math.max(MIN_LAYER_CARDS, Math.ceil(Math.sqrt(relations.length * 0.6)));
  /** @type {Slot[][]} */
  const layers = [];
  /** @type {Edge[]} */
  const edges = [];
  /** Each relation's card, then the lanes that lead on. @type {Map<number, {depth: number, slots: Slot[]}>} */
  const placed = new Map();

  /** @param {number} depth @param {Relation | null} relation @param {Slot[]} inputs */
  function put(depth, relation, inputs) {
    const slot = { relation, inputs, place: 0 };
    (layers[depth] ??= []).push(slot);
    return slot;
  }

  /** @param {Relation} relation @returns {{depth: number, slots: Slot[]}} */
  function place(relation) {
    const known = placed.get(relation.id);
    if (known) return known;
    const inputs = relation.reads.flatMap((id) => byId.get(id) ?? []).map((input) => ({ ...place(input), input }));
    let depth = Math.max(0, ...inputs.map((input) => input.depth + 1));
    while (!readers.has(relation.id) && layers[depth]?.filter((slot) => slot.relation).length >= maxCards) depth++;
    const card = put(depth, relation, []);
    for (const { input, depth: start, slots } of inputs) {
      while (start + slots.length < depth) slots.push(put(start + slots.length, null, slots.slice(-1)));
      const route = slots.slice(0, depth - start);
      card.inputs.push(...route.slice(-1));
      edges.push({ from: input.id, to: relation.id, route: [...route, card] });
    }
    const made = { depth, slots: [card] };
    placed.set(relation.id, made);
    return made;
  }

  relations.filter(({ id }) => readers.has(id)).forEach(place);
  // Those with few siblings go first and stay near their inputs. Many siblings share one lane, so they can go far.
  const siblings = (/** @type {Relation} */ { reads }) => Math.max(0, ...reads.map((id) => readers.get(id) ?? 0));
  relations.toSorted((a, b) => siblings(a) - siblings(b)).forEach(place);
  // Standing level with its inputs keeps most of a slot's edges from crossing others.
  const level = (/** @type {Slot} */ { inputs }) => inputs.reduce((sum, { place }) => sum + place / inputs.length, 0);
  for (const layer of layers) {
    layer.sort((a, b) => level(a) - level(b));
    layer.forEach((slot, index) => (slot.place = index));
  }
  return { layers, edges };
}
