// The report of one run: a line for each statement as it finishes, its rows, and what went wrong.

import { account, describe, fates } from "./console-effects.js";
import { button, counted, duration, element, say } from "./dom.js";
import { exportMenu } from "./export.js";
import { problemList } from "./health.js";
import { Table } from "./table.js";

/**
 * @import { ErrorFields, Result } from "./api.js"
 * @import { Done, Statement, Transaction } from "./socket.js"
 * @typedef {{line: number, column: number, before: string, word: string, after: string, from: number}} Place
 */

/** How much of a long line is quoted on each side of an error. */
const CONTEXT_CHARS = 80;
/** Before this many last statements, only those with rows or a warning are listed until the user asks. */
const RECENT_STATEMENTS = 20;
const CANCELLED = "57014";
/** A click on a heading sorts only the rows in the page, while an export is of the result that the server kept. */
const EXPORT_NOTE = "Rows are exported in the query's own order. Use ORDER BY to change it.";

/**
 * Finds an error's place in the whole draft. The server counts in the text that it was sent, from 1, in code points.
 * @param {ErrorFields} error
 * @param {string} draft
 * @param {number} start Where in the draft the text that was sent begins.
 * @returns {Place | null}
 */
export function locate({ line, column }, draft, start) {
  if (!line || !column) return null;
  const sent = draft.slice(start).split("\n");
  const sentBefore = [...sent.slice(0, line - 1), [...(sent[line - 1] ?? "")].slice(0, column - 1).join("")];
  const from = Math.min(draft.length, start + sentBefore.join("\n").length);
  const linesBefore = draft.slice(0, from).split("\n");
  const before = linesBefore[linesBefore.length - 1];
  const [rest] = draft.slice(from).split("\n", 1);
  const word = /^("[^"]*"|'[^']*'|[\p{L}\p{N}_$]+|.?)/u.exec(rest)?.[0] ?? "";
  const after = rest.slice(word.length);
  return { line: linesBefore.length, column: [...before].length + 1, before, word, after, from };
}

/** @param {Place} place */
function excerpt({ line, before, word, after }) {
  return element("pre", {},
    element("span", { class: "quiet" }, `${line}  `),
    before.slice(-CONTEXT_CHARS),
    element("mark", {}, word || "␣"),
    after.slice(0, CONTEXT_CHARS));
}

/** @param {Result} result @param {string | null} download @param {number} number The statement's. */
function drawResult({ columns, rows, row_count: count, is_cut: isCut, health }, download, number) {
  const table = element("div");
  new Table(table, columns, { label: `Result of statement ${number}` }).show(rows, { isWhole: !isCut });
  const shown = element("div", { class: "statement-rows" }, table);
  if (isCut) {
    const advice = download ? "Export has them all." : "Add a filter or a LIMIT for the others.";
    const cut = `Only the first ${rows.length.toLocaleString("en")} of ${counted(count, "row")} are shown. ${advice}`;
    shown.prepend(element("p", { class: "notice" }, cut));
  }
  if (health.problems.length) shown.prepend(problemList(health));
  return shown;
}

export class Report {
  #failure = element("div", { id: "failure", class: "notice bad", role: "alert", hidden: "" });
  #list = element("ol", { id: "statements", "aria-label": "Statements that ran" });
  /** The lines that are folded away, or null once the user has asked for all. @type {HTMLElement[] | null} */
  #folded = [];
  #unfoldButton = button("", () => this.#unfold(), { class: "statement-unfold", hidden: "" });
  element = element("div", {}, this.#failure, this.#unfoldButton, this.#list);
  /** Their rows are only in the tables, so that `clearRows` leaves none behind. @type {Statement[]} */
  #statements = [];
  /** Where each statement's fate is written. @type {HTMLElement[]} */
  #fateLabels = [];
  #lastEffect = "";
  #started = performance.now();
  #transactionBefore;

  /** @param {Transaction} transaction The session's state before the run. */
  constructor(transaction) {
    this.#transactionBefore = transaction;
  }

  /** @param {Statement} statement */
  add(statement) {
    const { text, seconds, result, download } = statement;
    const number = this.#statements.push({ ...statement, result: null });
    const fate = element("span", { class: "statement-fate" });
    this.#fateLabels.push(fate);
    this.#lastEffect = describe(statement);
    const head = element("div", { class: "statement-head" },
      element("span", { class: "statement-number" }, String(number)),
      element("code", { title: text }, text),
      element("div", { class: "statement-facts" },
        element("span", { class: "statement-effect" }, this.#lastEffect),
        fate,
        element("span", { class: "quiet" }, duration(seconds * 1000))));
    if (download) head.append(exportMenu(() => ({ name: "result", download }), EXPORT_NOTE));
    const item = element("li", {}, head);
    for (const warning of new Set([...statement.warnings, ...(result?.warnings ?? [])])) {
      item.append(element("p", { class: "notice" }, warning));
    }
    if (result) item.append(drawResult(result, download, number));
    this.#list.append(item);
    const old = this.#list.children[number - 1 - RECENT_STATEMENTS];
    if (this.#folded && old instanceof HTMLElement && old.childElementCount === 1) {
      old.hidden = true;
      this.#folded.push(old);
      say(this.#unfoldButton, `Show ${counted(this.#folded.length, "earlier statement")}`);
    }
  }

  #unfold() {
    for (const item of this.#folded ?? []) item.hidden = false;
    this.#folded = null;
    this.#unfoldButton.hidden = true;
  }

  /**
   * Ends the report, and sums it up in a line.
   * @param {Done} done
   * @param {Place | null} place That of the error.
   * @param {boolean} askedToCancel
   */
  finish({ transaction, error, skipped }, place, askedToCancel) {
    const all = this.#showFates(transaction);
    const count = this.#statements.length;
    if (!error) {
      if (count === 0) return "There was no statement to run.";
      const effect = count === 1 ? this.#lastEffect : `${counted(count, "statement")} ran`;
      const summary = `${effect} in ${duration(performance.now() - this.#started)}`;
      return askedToCancel ? `Finished before it could be cancelled. ${summary}` : summary;
    }

    const sentences = account(all, skipped);
    const before = this.#statements.at(-1)?.transaction ?? this.#transactionBefore;
    if (before !== "idle" && transaction === "idle") sentences.unshift("The transaction was rolled back.");
    else if (this.#transactionBefore === "idle" && !all.includes("kept")) sentences.unshift("Nothing was changed.");
    // A statement's time limit gives the same code as a cancel.
    const isCancelled = askedToCancel && error.code === CANCELLED;
    if (count + skipped > 0) sentences.unshift(`Statement ${count + 1} ${isCancelled ? "was cancelled" : "failed"}.`);
    if (isCancelled) {
      this.#failure.classList.remove("bad");
      this.#fail("The run was cancelled.", [], sentences);
      return "Cancelled";
    }
    const details = [];
    if (place) details.push(excerpt(place));
    if (error.hint) details.push(element("p", {}, `Hint: ${error.hint}`));
    this.#fail(error.message, details, sentences);
    const summary = place ? `Failed at line ${place.line}, column ${place.column}` : "Failed";
    return error.code ? `${summary} · SQLSTATE ${error.code}` : summary;
  }

  /** Ends the report of a run whose connection was lost, and sums it up in a line. */
  interrupt() {
    const sentences = account(this.#showFates(null), 0);
    const count = this.#statements.length;
    const rest = count ? `Anything after statement ${count}` : "It";
    sentences.push(`${rest} may or may not have taken effect. Check before you run it again.`);
    this.#fail("The connection was lost during the run.", [], sentences);
    return "The outcome is unknown";
  }

  /** Marks what the run left uncommitted, once the session that held it has ended. */
  rollBack() {
    for (const label of this.#fateLabels) {
      if (label.dataset.fate === "not committed") label.textContent = label.dataset.fate = "rolled back";
    }
  }

  /** Takes every row off the page, with the menus that would fetch them again. */
  clearRows() {
    for (const rows of this.#list.querySelectorAll(".statement-rows")) {
      rows.replaceWith(element("p", { class: "notice" }, "These rows were cleared, as access has changed."));
    }
    for (const menu of this.#list.querySelectorAll(".menu")) menu.remove();
  }

  /** @param {Transaction | null} end */
  #showFates(end) {
    const all = fates(this.#statements, end);
    for (const [index, label] of this.#fateLabels.entries()) {
      label.dataset.fate = all[index] ?? "";
      // To be kept is the usual fate, so only the others are written out.
      if (all[index] !== "kept") label.textContent = all[index];
    }
    return all;
  }

  /** @param {string} message @param {HTMLElement[]} details @param {string[]} sentences On what was kept. */
  #fail(message, details, sentences) {
    this.#failure.append(element("strong", {}, message), ...details);
    if (sentences.length) this.#failure.append(element("p", { class: "console-account" }, sentences.join(" ")));
    this.#failure.hidden = false;
  }
}
