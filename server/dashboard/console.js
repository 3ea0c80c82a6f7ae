// The SQL console. It runs the selection, or else the whole draft, and only when the user says so. Its session is
// that of the window's socket, so it also says when a transaction is open and when the session has been lost.

import { Drafts } from "./console-drafts.js";
import { sqlLanguage, writtenName } from "./console-language.js";
import { locate, Report } from "./console-report.js";
import { DraftTabs } from "./console-tabs.js";
import { button, element, say } from "./dom.js";
import { Editor } from "./editor.js";
import { on, run } from "./socket.js";

/**
 * @import { Identity, Relation } from "./api.js"
 * @import { Transaction } from "./socket.js"
 */

const TRANSACTION_NOTES = {
  idle: "",
  open: "A transaction is open. Only this console sees its changes until it commits.",
  failed: "The transaction has failed. It can only be rolled back, wholly or to a savepoint.",
};

/**
 * A fast write is over before a double click is, so a button that only waited for the run would write twice.
 * @param {HTMLElement} target
 * @param {() => void} act
 */
function onSinglePress(target, act) {
  target.addEventListener("click", ({ detail }) => {
    if (detail <= 1) act();
  });
  target.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
}

export class Console {
  #drafts = new Drafts();
  #tabs = new DraftTabs(this.#drafts, () => {
    this.#showDraft();
    this.#editor.focus();
  });
  #editor;
  /** @type {Relation[]} */
  #relations = [];
  /** @type {Report | null} */
  #report = null;
  /** @type {{cancel: () => void, askedToCancel: boolean} | null} */
  #running = null;
  /** The session, once a statement has run in it. @type {{transaction: Transaction} | null} */
  #session = null;
  /** @type {string | null} */
  #user = null;

  #host = element("div", { id: "sql" });
  #unsaved = element("p", { class: "quiet console-unsaved", hidden: "" });
  #runLabel = element("span", {}, "Run");
  #runButton = element("button",
    { id: "run", class: "primary", type: "button", "aria-keyshortcuts": "Control+Enter Meta+Enter" },
    this.#runLabel, " ", element("kbd", { "aria-hidden": "true" }, "Ctrl ↵"));
  #cancelButton = button("Cancel", () => this.#cancel(), { id: "cancel", hidden: "" });
  #outcome = element("p", { id: "outcome", class: "quiet", role: "status" });
  #lossNote = element("p");
  #loss = element("div", { id: "session", class: "notice console-banner", role: "alert", hidden: "" },
    this.#lossNote,
    element("div", { class: "actions" }, button("Dismiss", () => (this.#loss.hidden = true))));
  #transactionNote = element("p");
  #commitButton = button("Commit", () => this.#run("COMMIT", null));
  #transaction = element("div", { id: "transaction", class: "notice console-banner", role: "status", hidden: "" },
    this.#transactionNote,
    element("div", { class: "actions" }, this.#commitButton, button("Roll back", () => this.#run("ROLLBACK", null))));
  #output = element("div");

  /** @param {HTMLElement} parent An empty element. */
  constructor(parent) {
    const toolbar = element("div", { class: "toolbar" }, this.#runButton, this.#cancelButton, this.#outcome);
    parent.append(this.#tabs.element, this.#host, this.#unsaved, toolbar, this.#loss, this.#transaction, this.#output);
    this.#editor = new Editor(this.#host, {
      label: "SQL console",
      language: sqlLanguage(() => this.#relations),
      run: () => this.#runDraft(),
      escape: () => this.#cancel(),
      edited: (sql) => {
        this.#drafts.edit(sql);
        this.#showDraft();
      },
      selected: () => this.#labelRun(),
    });
    onSinglePress(this.#runButton, () => this.#runDraft());
    on("opened", (identity) => this.#begin(identity));
    on("closed", () => this.#loseSession());
    on("cleared", (what) => (what === "access" ? this.#report?.clearRows() : this.#end()));
    this.#showDraft();
  }

  /** @param {Relation[]} relations The names to complete. @param {Relation} [shown] The one that the page shows. */
  setRelations(relations, shown) {
    this.#relations = relations;
    const isReadable = shown && shown.kind !== "sink" && !shown.is_metric;
    this.#editor.setPlaceholder(isReadable ? `SELECT * FROM ${writtenName(shown)} LIMIT 10` : "SELECT 1 + 1");
  }

  /** Shows SQL in a draft of its own, without running it. @param {string} sql @param {string} [note] */
  open(sql, note = "") {
    this.#drafts.open(sql);
    this.#showDraft();
    if (!this.#running) this.#outcome.textContent = note;
  }

  focus() {
    this.#host.scrollIntoView({ block: "nearest" });
    this.#editor.focus();
  }

  focusRun() {
    this.#runButton.focus();
  }

  /** The current draft, or null if it may hold a secret and so must not go into a link. */
  linkText() {
    const { sql, isSecret } = this.#drafts.current;
    return isSecret ? null : sql;
  }

  /** Deletes the drafts from the page and from the browser's storage. */
  forgetDrafts() {
    this.#drafts.forget();
    this.#tabs.forgetClosed();
    this.#showDraft();
  }

  /** @param {Identity} identity */
  #begin(identity) {
    // A socket that the page replaced on purpose has not been reported as closed.
    this.#loseSession();
    if (identity.user !== this.#user) this.#loss.hidden = true;
    this.#user = identity.user;
    this.#drafts.load(identity);
    this.#showDraft();
  }

  /** Takes all that belongs to the login off the page. */
  #end() {
    this.#loseSession();
    this.#report = null;
    this.#output.replaceChildren();
    this.#outcome.textContent = "";
    this.setRelations([]);
    this.#drafts.unload();
    this.#tabs.forgetClosed();
    this.#showDraft();
  }

  /** The notice stays until it is dismissed, because the next run may rely on what was lost. */
  #loseSession() {
    if (!this.#session) return;
    const sentences = [
      `The console's session ended with the connection, at ${new Date().toLocaleTimeString()}.`,
      "Its SET and USE no longer apply, and its temporary tables are gone.",
    ];
    // A run that was under way may have committed the transaction, which its report says.
    if (this.#session.transaction !== "idle" && !this.#running) {
      sentences.push("Its open transaction was rolled back.");
      this.#report?.rollBack();
    }
    this.#lossNote.textContent = sentences.join(" ");
    this.#loss.hidden = false;
    this.#session = null;
    this.#showTransaction();
  }

  #showDraft() {
    const { current } = this.#drafts;
    this.#drafts.noteCurrent();
    this.#editor.show(current);
    this.#tabs.draw();
    this.#labelRun();
    const isUnsaved = this.#user !== null && current.sql !== "" && current.copy === null;
    const reason = current.isSecret ? "it may hold a password or a key" : "the browser has no room for it";
    say(this.#unsaved, isUnsaved ? `This draft is not saved, as ${reason}.` : "");
  }

  #labelRun() {
    this.#runLabel.textContent = this.#editor.selection ? "Run selection" : "Run";
  }

  #showTransaction() {
    const transaction = this.#session?.transaction ?? "idle";
    this.#transactionNote.textContent = TRANSACTION_NOTES[transaction];
    this.#transaction.hidden = transaction === "idle";
    this.#commitButton.hidden = transaction !== "open";
  }

  #cancel() {
    if (!this.#running) return;
    this.#running.askedToCancel = true;
    this.#running.cancel();
    this.#outcome.textContent = "Cancelling…";
    this.#editor.focus();
  }

  #runDraft() {
    if (this.#running) return;
    const { text, selection } = this.#editor;
    const sql = text.slice(selection?.from, selection?.to);
    if (sql.trim()) this.#run(sql, { text, start: selection?.from ?? 0 });
    else this.#outcome.textContent = selection ? "The selection has no statement." : "Type a statement first.";
  }

  /**
   * @param {string} sql
   * @param {{text: string, start: number} | null} source The draft that it is a part of, and where it begins there.
   */
  async #run(sql, source) {
    if (this.#running) return;
    const report = new Report(this.#session?.transaction ?? "idle");
    this.#report = report;
    this.#output.replaceChildren(report.element);
    this.#outcome.textContent = "Running…";
    this.#editor.clearFault();
    const { done, cancel } = run(sql, (statement) => {
      this.#session = { transaction: statement.transaction };
      report.add(statement);
    });
    const running = { cancel, askedToCancel: false };
    this.#setRunning(running);
    const end = await done.catch(() => null);
    this.#setRunning(null);
    // The login ended during the run, and took the report with it.
    if (report !== this.#report) return;
    if (!end) {
      this.#outcome.textContent = report.interrupt();
      return;
    }
    if (this.#session) this.#session.transaction = end.transaction;
    this.#showTransaction();
    const place = end.error && source && locate(end.error, source.text, source.start);
    this.#outcome.textContent = report.finish(end, place, running.askedToCancel);
    // The user may have typed on, or gone to another draft, while it ran.
    if (place && source?.text === this.#editor.text) {
      this.#editor.markFault({ from: place.from, to: place.from + place.word.length });
    }
  }

  /** @param {{cancel: () => void, askedToCancel: boolean} | null} running */
  #setRunning(running) {
    this.#running = running;
    // A disabled button would drop the keyboard's focus.
    this.#runButton.ariaDisabled = running ? "true" : null;
    this.#cancelButton.hidden = !running;
  }
}
