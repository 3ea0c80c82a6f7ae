// Light or dark: the system's choice until the user makes one, which is then remembered.

import { element } from "./dom.js";

const STORAGE_KEY = "viewmill-theme";

/** @param {HTMLElement} button */
export function startTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement.dataset;
  const isDark = () => (root.theme ? root.theme === "dark" : system.matches);
  const show = () => {
    button.textContent = isDark() ? "Light theme" : "Dark theme";
  };
  const stored = withStorage((storage) => storage.getItem(STORAGE_KEY));
  if (stored === "light" || stored === "dark") root.theme = stored;
  button.addEventListener("click", () => {
    const theme = (root.theme = isDark() ? "light" : "dark");
    withStorage((storage) => storage.setItem(STORAGE_KEY, theme));
    show();
  });
  system.addEventListener("change", show);
  show();
}

/**
 * A browser may refuse storage; the choice then lasts as long as the page.
 * @template T
 * @param {(storage: Storage) => T} use
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

/**
 * One of the style sheet's colours as a canvas can take it.
 * @param {string} name
 */
export function colour(name) {
  const probe = document.body.appendChild(element("span"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}
