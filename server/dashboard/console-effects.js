// What the statements of a run did, in words, and which of their changes were kept. The server only says whether a
// transaction is open after each statement, so the rest is worked out from that.

import { counted } from "./dom.js";

/**
 * @import { Statement, Transaction } from "./socket.js"
 * @typedef {"kept" | "not committed" | "rolled back" | "unknown"} Fate
 */

/** The tags of statements that change no data and no definition. */
const CHANGES_NOTHING = /^(SELECT|SHOW|EXPLAIN|DESCRIBE|FETCH|BEGIN|START|COMMIT|ROLLBACK|SAVEPOINT|RELEASE)\b/;
/** @type {Record<string, string>} */
const ROW_VERBS = { INSERT: "inserted", UPDATE: "updated", DELETE: "deleted", MERGE: "merged", COPY: "copied" };
/** @type {Record<string, string>} */
const OBJECT_VERBS = {
  CREATE: "created",
  ALTER: "altered",
  DROP: "dropped",
  TRUNCATE: "truncated",
  REFRESH: "refreshed",
};
/** @type {Record<string, string>} */
const PHRASES = {
  BEGIN: "Transaction begun",
  COMMIT: "Committed",
  ROLLBACK: "Rolled back",
  SAVEPOINT: "Savepoint set",
  RELEASE: "Savepoint released",
  SET: "Setting changed",
  RESET: "Setting reset",
  GRANT: "Granted",
  REVOKE: "Revoked",
};

/** Such as "2 rows updated" or "Table created". @param {Statement} statement */
export function describe({ tag, text, result }) {
  const [verb, ...rest] = tag.split(" ");
  if (verb in ROW_VERBS) return `${counted(Number(rest.at(-1)), "row")} ${ROW_VERBS[verb]}`;
  if (result) return counted(result.row_count, "row");
  const object = rest.join(" ");
  if (!(verb in OBJECT_VERBS && object)) return PHRASES[tag] ?? tag;
  const phrase = `${object[0]}${object.slice(1).toLowerCase()} ${OBJECT_VERBS[verb]}`;
  // The tag is the same whether or not such a statement had anything to do.
  return /\bif\s+(not\s+)?exists\b/i.test(text) ? `${phrase}, if need be` : phrase;
}

/** The name at the end of `SAVEPOINT s` or `ROLLBACK TO s`. @param {Statement} statement */
function savepointName({ text }) {
  const [, inQuotes, plain] = /(?:"([^"]+)"|([^\s";]+))[\s;]*$/.exec(text) ?? [];
  return inQuotes ?? plain?.toLowerCase();
}

/**
 * What became of each statement's changes, or null for one that makes none.
 * @param {Statement[]} statements Those that succeeded.
 * @param {Transaction | null} end The session's state after the run, or null if the connection was lost first.
 * @returns {(Fate | null)[]}
 */
export function fates(statements, end) {
  /** @type {(Fate | null)[]} */
  const all = [];
  /** Settles the uncommitted statements from one place on. @param {number} start @param {Fate} fate */
  const settle = (start, fate) => {
    for (let index = start; index < all.length; index++) {
      if (all[index] === "not committed") all[index] = fate;
    }
  };
  for (const [index, statement] of statements.entries()) {
    const { tag, transaction } = statement;
    if (tag === "COMMIT") {
      settle(0, "kept");
    } else if (tag === "ROLLBACK" && transaction === "idle") {
      settle(0, "rolled back");
    } else if (tag === "ROLLBACK") {
      const name = savepointName(statement);
      const earlier = statements.slice(0, index);
      const place = earlier.findLastIndex((each) => each.tag === "SAVEPOINT" && savepointName(each) === name);
      // A savepoint that an earlier run set comes before all of this run's statements.
      settle(place + 1, "rolled back");
    }
    if (CHANGES_NOTHING.test(tag)) all.push(null);
    else all.push(transaction === "idle" ? "kept" : "not committed");
  }
  // A COMMIT that fails ends its transaction. One that was sent over a lost connection may have succeeded.
  if (end === "idle") settle(0, "rolled back");
  if (end === null) settle(0, "unknown");
  return all;
}

/** Such as "Statement 2 was" or "Statements 1–3 and 5 were". @param {number[]} numbers In rising order. */
function subject(numbers) {
  const starts = numbers.filter((number, index) => numbers[index - 1] !== number - 1);
  const ends = numbers.filter((number, index) => numbers[index + 1] !== number + 1);
  const ranges = starts.map((start, index) => (start === ends[index] ? `${start}` : `${start}–${ends[index]}`));
  const list = new Intl.ListFormat("en-GB").format(ranges);
  return numbers.length === 1 ? `Statement ${list} was` : `Statements ${list} were`;
}

/**
 * A sentence for each fate that some statement met.
 * @param {(Fate | null)[]} all
 * @param {number} skipped How many statements came after the one that failed.
 */
export function account(all, skipped) {
  const sentences = [];
  for (const fate of ["kept", "rolled back", "not committed"]) {
    const numbers = [...all.keys()].filter((index) => all[index] === fate).map((index) => index + 1);
    if (numbers.length) sentences.push(`${subject(numbers)} ${fate}.`);
  }
  const notRun = Array.from({ length: skipped }, (_, index) => all.length + 2 + index);
  if (skipped) sentences.push(`${subject(notRun)} not run.`);
  return sentences;
}
