// The SQL console. It runs what is in the editor only when the user says so.

import { query, Refusal } from "./api.js";
import { byId, counted, duration, element, say } from "./dom.js";
import { Table } from "./table.js";

/** @import { Answer } from "./api.js" */

/** How much of a long line is quoted on each side of an error. */
const CONTEXT_CHARS = 80;
/** The names of options whose values are secret, and an address with a password in it. */
const SECRET_OPTION = /passphrase|secret|token|jaas|key\.pem|oauthbearer|(access|account|master|sas|customer)_key|:\/\/[^\s/]*@/i;

/** It errs towards yes. @param {string} sql */
export const mayHoldSecret = (sql) => /password/i.test(sql) || (/\b(create|alter)\b/i.test(sql) && SECRET_OPTION.test(sql));

/**
 * Where the word at a line and column is in `sql`. The server counts both from 1, in code points.
 * @param {string} sql @param {number} line @param {number} column
 */
function locate(sql, line, column) {
  const lines = sql.split("\n");
  const text = lines[line - 1] ?? "";
  const before = [...text].slice(0, column - 1).join("");
  const word = /^("[^"]*"|'[^']*'|[\p{L}\p{N}_$]+|.?)/u.exec(text.slice(before.length))?.[0] ?? "";
  const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, before.length);
  return { before, word, after: text.slice(before.length + word.length), start };
}

export class Console {
  editor = /** @type {HTMLTextAreaElement} */ (byId("sql"));
  /** @type {AbortController | null} */
  #running = null;
  #ran;

  /** @param {() => void} ran Called after each run, which may have made or dropped something. */
  constructor(ran) {
    this.#ran = ran;
    byId("run").addEventListener("click", () => this.#run());
    byId("cancel").addEventListener("click", () => {
      this.#running?.abort();
      this.editor.focus();
    });
    byId("widen").addEventListener("click", () => {
      byId("widen").ariaPressed = String(document.querySelector("main")?.classList.toggle("wide"));
      byId("console").scrollIntoView({ block: "nearest" });
    });
    this.editor.addEventListener("input", () => this.#fit());
    this.editor.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#running?.abort();
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.#run();
    });
  }

  /** @param {string} sql @param {string} note */
  fill(sql, note) {
    this.editor.value = sql;
    this.#fit();
    this.#clear(note);
  }

  #fit() {
    this.editor.rows = Math.min(24, Math.max(6, this.editor.value.split("\n").length + 1));
  }

  /** @param {string} note */
  #clear(note) {
    byId("outcome").textContent = note;
    this.editor.ariaInvalid = null;
    for (const id of ["failure", "warnings", "result"]) byId(id).hidden = true;
  }

  async #run() {
    if (this.#running) return;
    const sql = this.editor.value;
    if (!sql.trim()) return this.#clear("Type a statement first.");
    const [{ signal }, started] = [(this.#running = new AbortController()), performance.now()];
    this.#clear("Running…");
    byId("run").ariaDisabled = "true";
    byId("cancel").hidden = false;
    try {
      this.#answer(await query(sql, signal), performance.now() - started);
    } catch (error) {
      if (signal.aborted) this.#clear("Cancelled. A write that had already finished still stands.");
      else this.#fail(sql, error instanceof Refusal ? error : new Refusal({ message: "The server did not answer.", hint: "check whether a write took effect before running it again" }));
    }
    this.#running = null;
    byId("run").ariaDisabled = null;
    byId("cancel").hidden = true;
    this.#ran();
  }

  /** @param {Answer} answer @param {number} elapsedMs */
  #answer({ columns, rows, count, warnings = [], isCut }, elapsedMs) {
    const summary = count === undefined ? counted(rows.length, "row") : count ? `${counted(count, "row")} changed` : "Done";
    this.#clear(`${summary} in ${duration(elapsedMs)}`);
    say(byId("warnings"), [...warnings, ...(isCut ? ["The answer is too long for the page, so only its first rows were read. Add a LIMIT."] : [])].join("\n"));
    if (count !== undefined) return;
    byId("result").hidden = false;
    new Table(byId("result"), columns, { label: "Result" }).show(rows, { isWhole: !isCut, isSorted: true });
  }

  /** @param {string} sql @param {Refusal} error */
  #fail(sql, { message, code, hint, line, column }) {
    this.#clear([line ? `Failed at line ${line}, column ${column}` : "Failed", ...(code ? [`SQLSTATE ${code}`] : [])].join(" · "));
    const failure = byId("failure");
    failure.replaceChildren(element("strong", {}, message));
    if (line && column) {
      const { before, word, after, start } = locate(sql, line, column);
      failure.append(element("pre", {}, element("span", { class: "quiet" }, `${line}  `), before.slice(-CONTEXT_CHARS), element("mark", {}, word || "␣"), after.slice(0, CONTEXT_CHARS)));
      // The user may have typed on, or gone elsewhere, while it ran.
      if (this.editor.value === sql && byId("console").contains(document.activeElement)) {
        this.editor.focus();
        this.editor.setSelectionRange(start, start + word.length);
      }
    }
    if (hint) failure.append(element("p", { class: "hint" }, `Hint: ${hint}`));
    failure.hidden = false;
    this.editor.ariaInvalid = "true";
  }
}
