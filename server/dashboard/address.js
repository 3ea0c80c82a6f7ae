// The fragment of the page's address, which says what is shown and so makes every view a link.

/**
 * @typedef {Record<string, string | string[] | null>} Parts A null removes its key.
 * @typedef {{route: () => URLSearchParams, amend: (parts: Parts) => void}} Address
 */

export const route = () => new URLSearchParams(location.hash.slice(1));

/** The present fragment with some parts changed. @param {Parts} parts */
export function amended(parts) {
  const changed = route();
  for (const [name, value] of Object.entries(parts)) {
    changed.delete(name);
    for (const each of [value ?? []].flat()) changed.append(name, each);
  }
  return `#${changed}`;
}

/** Changes the address with no new entry in the history. @param {Parts} parts */
export function amend(parts) {
  history.replaceState(null, "", amended(parts));
}

/** @param {string} name A relation's name, or its path. */
export const linkTo = (name) => `#${new URLSearchParams({ view: name })}`;

/**
 * A relation's name in a link: the short one, unless a dot inside quotes makes that another relation's too.
 * @param {import("./api.js").Relation} relation
 * @param {import("./api.js").Relation[]} all
 */
export function linkName({ id, name, path }, all) {
  return all.some((other) => other.id !== id && other.name === name) ? path : name;
}
