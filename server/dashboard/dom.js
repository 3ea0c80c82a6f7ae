// Making elements and the words in them. A string given here only ever becomes a text node.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * @param {string} label
 * @param {(event: MouseEvent) => void} clicked
 * @param {Record<string, string>} [attributes]
 */
export function button(label, clicked, attributes = {}) {
  const made = element("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", clicked);
  return made;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * Hides an element with nothing to say. The same text is left alone, so that a selection survives
 * and a screen reader does not repeat it.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function say(target, text) {
  if (target.textContent !== text) target.textContent = text;
  target.hidden = text === "";
}

/** A name in parts, so that a long one wraps between its words. @param {string} name */
export const breakable = (name) => name.split(/(?<=[_.$])/).flatMap((part) => [part, element("wbr")]);

/** A toast stays for this long, and longer for each character that there is to read. */
const TOAST_MS = 2000;
const TOAST_MS_PER_CHAR = 50;
let toastTimer = 0;

/** Shows a passing message at the foot of the window. @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS + text.length * TOAST_MS_PER_CHAR);
}

export const mayAnimate = () => !matchMedia("(prefers-reduced-motion: reduce)").matches;

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const scaled = count / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`);

/**
 * A word and how far its work has got, such as "Building 42%".
 * @param {string} word @param {number | null} progress
 */
export function progressed(word, progress) {
  return progress === null ? word : `${word} ${Math.floor(progress * 100)}%`;
}
