// The Export menu. The server writes the whole result, and escapes what a spreadsheet would run as a formula.

import { explanation, request } from "./api.js";
import { button, element, toast } from "./dom.js";
import { on } from "./socket.js";

/**
 * @import { Query } from "./api.js"
 * @typedef {{name: string} & (Query | {download: string})} Source A query to run, or the route of a kept result.
 */

const CSV = "text/csv";
const XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
const MAX_COPIED_BYTES = 16 << 20;
/** A browser needs a blob's address for a while after the click that starts its download. */
const DOWNLOAD_START_MS = 10_000;

/** Ends the exports under way when the user or their access changes. */
let underWay = new AbortController();
on("cleared", () => {
  underWay.abort();
  underWay = new AbortController();
});

/** @param {() => Source} source Asked at each click. @param {string} [note] Shown below the choices. */
export function exportMenu(source, note) {
  const summary = element("summary", { role: "button" }, "Export");
  const menu = element("details", { class: "menu" }, summary);
  /** @param {string} label @param {(source: Source) => Promise<void>} act */
  const choice = (label, act) => button(label, async () => {
    menu.open = false;
    summary.focus();
    if (summary.ariaBusy) return;
    const { signal } = underWay;
    summary.ariaBusy = "true";
    summary.textContent = "Exporting…";
    try {
      await act(source());
    } catch (error) {
      if (!signal.aborted) toast(`Nothing was exported: ${explanation(error)}`);
    }
    summary.ariaBusy = null;
    summary.textContent = "Export";
  });
  menu.append(element("div", {},
    choice("Download CSV", (chosen) => download(chosen, CSV, "csv")),
    choice("Download .xlsx", (chosen) => download(chosen, XLSX, "xlsx")),
    choice("Copy", copy),
    ...(note ? [element("p", { class: "quiet" }, note)] : [])));
  menu.addEventListener("focusout", ({ relatedTarget }) => {
    if (!menu.contains(/** @type {Node | null} */ (relatedTarget))) menu.open = false;
  });
  // Safari gives a clicked button no focus, so the menu would close before the click arrived.
  menu.lastElementChild?.addEventListener("mousedown", (event) => event.preventDefault());
  menu.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    menu.open = false;
    summary.focus();
  });
  return menu;
}

/** @param {Source} source @param {string} accept */
async function whole(source, accept) {
  const { signal } = underWay;
  if ("download" in source) return (await request(source.download, { accept, signal })).blob();
  const route = accept === CSV ? "v1/sql?escape_formulas=all" : "v1/sql";
  const json = { sql: source.sql, parameters: source.parameters ?? [] };
  return (await request(route, { json, accept, signal })).blob();
}

/** @param {Source} source @param {string} type @param {string} extension */
async function download(source, type, extension) {
  const href = URL.createObjectURL(await whole(source, type));
  element("a", { href, download: `${source.name}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_MS);
}

/** @param {Source} source */
async function copy(source) {
  const csv = await whole(source, CSV);
  if (csv.size > MAX_COPIED_BYTES) return toast("This is too large to copy. Download it instead.");
  try {
    await navigator.clipboard.writeText(tabSeparated(await csv.text()));
    toast("Rows copied");
  } catch {
    toast("The browser refused the clipboard. Download the rows instead.");
  }
}

/**
 * A spreadsheet splits pasted text at tabs. A value that holds one is quoted, or its rest would start a cell.
 * @param {string} csv
 */
function tabSeparated(csv) {
  return csv.replace(/"[^"]*"|[^",\r\n]+|,/g, (part) => {
    if (part === ",") return "\t";
    return part.includes("\t") && !part.startsWith('"') ? `"${part}"` : part;
  });
}
