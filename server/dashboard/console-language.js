// The SQL that the console's editor knows: the words to colour, and the names to complete. It reads names out of
// the statement at the cursor and does not parse it, so it also works on a statement that is half written.

import { quoted } from "./api.js";
import { ifNotIn, SQLDialect, syntaxTree } from "./vendor/codemirror.js";

/**
 * @import { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete"
 * @import { Relation } from "./api.js"
 */

/** A name that is one of these is completed in quotes. */
const RESERVED = `all and any array as asc between both case cast check column constraint create cross current_date
  current_timestamp current_user default desc distinct do else end except exists false fetch for from full grant group
  having ilike in inner intersect interval into is join lateral leading left like limit natural not null offset on or
  order outer primary qualify returning right select table then to trailing true union unique user using values when
  where window with`.split(/\s+/);
const OTHER_KEYWORDS = `add alter analyze asof begin by cascade comment commit conflict connection copy database delete
  describe drop explain filter first function if index insert key last materialized measure merge nothing nulls over
  partition password policy recursive refresh release rename replace reset resume revoke role rollback rows savepoint
  schema set show sink subscribe suspend temporary transaction truncate update use view watermark`.split(/\s+/);
const TYPES = `bigint boolean bytea date decimal double int integer json jsonb numeric real smallint struct text time
  timestamp timestamptz uuid varchar`.split(/\s+/);
const KEYWORDS = [...RESERVED, ...OTHER_KEYWORDS, ...TYPES].map((word) => ({ label: word.toUpperCase(), boost: -1 }));

const DIALECT = SQLDialect.define({
  keywords: [...RESERVED, ...OTHER_KEYWORDS].join(" "),
  types: TYPES.join(" "),
  doubleDollarQuotedStrings: true,
  operatorChars: "+-*/<>=~!@#%^&|?",
  specialVar: "",
});

const NAME = String.raw`(?:"(?:[^"]|"")+"|[\p{L}_][\p{L}\p{N}_$]*)`;
const NAMES = new RegExp(NAME, "gu");
const PATHS = new RegExp(String.raw`${NAME}(?:\.${NAME})*`, "gu");
const QUALIFIER = new RegExp(String.raw`(?:${NAME}\.)+$`, "u");
const BEFORE_RELATION = /\b(from|join|into|update|table|view|describe|subscribe|truncate)\s+$/i;
/** How far the text is read on each side of the cursor, which keeps typing fast in a huge statement. */
const MAX_STATEMENT_CHARS = 20_000;
const MAX_TYPED_CHARS = 300;

/** The names in a path such as `shop."Order lines"`, as the server reads them. @param {string} path */
function split(path) {
  const names = path.match(NAMES) ?? [];
  return names.map((name) => (name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : name.toLowerCase()));
}

/** A name as it must be written. @param {string} name */
const written = (name) => (/^[a-z_][a-z\d_]*$/.test(name) && !RESERVED.includes(name) ? name : quoted(name));

/** @param {string[]} path @param {string[]} end */
const endsWith = (path, end) => end.every((name, index) => name === path.at(index - end.length));

/** A relation's name as it must be written, with its schema if it needs one. @param {Relation} relation */
export function writtenName({ name, path }) {
  const names = split(path);
  const start = names.findLastIndex((_, index) => names.slice(index).join(".") === name);
  return names.slice(Math.max(0, start)).map(written).join(".");
}

/** The part of a name that is before the cursor, with its opening quote. @param {CompletionContext} context */
function typedWord(context) {
  const inQuotes = context.tokenBefore(["QuotedIdentifier"])?.text;
  if (inQuotes && !inQuotes.slice(1).endsWith('"')) return inQuotes;
  const before = context.state.sliceDoc(Math.max(0, context.pos - MAX_TYPED_CHARS), context.pos);
  return /[\p{L}_][\p{L}\p{N}_$]*$/u.exec(before)?.[0] ?? "";
}

/** The text of the statement that the cursor is in. @param {CompletionContext} context */
function statementAt({ state, pos }) {
  let from = Math.max(0, pos - MAX_STATEMENT_CHARS);
  let to = Math.min(state.doc.length, pos + MAX_STATEMENT_CHARS);
  syntaxTree(state).iterate({
    from,
    to,
    enter(node) {
      if (node.name !== ";") return;
      if (node.to <= pos) from = node.to;
      else to = Math.min(to, node.from);
    },
  });
  return state.sliceDoc(from, to);
}

/**
 * Each relation that a statement names, with the names by which it may qualify that relation's columns.
 * @param {string} statement
 * @param {Relation[]} relations
 */
function mentions(statement, relations) {
  const paths = (statement.match(PATHS) ?? []).filter((path) => path.toLowerCase() !== "as").map(split);
  return relations.flatMap((relation) => {
    const own = split(relation.path);
    const places = [...paths.keys()].filter((index) => endsWith(own, paths[index]));
    // The word after a relation is its alias if it has one, and otherwise a keyword that qualifies nothing.
    const aliases = places.map((index) => paths[index + 1]?.[0]);
    return places.length ? [{ relation, own, aliases }] : [];
  });
}

/** @param {Relation} relation @returns {Completion[]} */
function columnsOf({ columns }) {
  return columns.map(({ name, type }) => ({ label: name, apply: written(name), detail: type, boost: 2 }));
}

/**
 * @param {CompletionContext} context
 * @param {Relation[]} relations
 * @returns {CompletionResult | null}
 */
function complete(context, relations) {
  const { state, pos } = context;
  const word = typedWord(context);
  const from = pos - word.length;
  const before = state.sliceDoc(Math.max(0, from - MAX_TYPED_CHARS), from);
  const prefix = QUALIFIER.exec(before)?.[0] ?? "";
  if (!word && !prefix && !context.explicit) return null;

  const qualifier = split(prefix);
  const wantsRelation = BEFORE_RELATION.test(before.slice(0, before.length - prefix.length));
  /** @type {Completion[]} */
  const options = [];
  for (const { relation, own, aliases } of wantsRelation ? [] : mentions(statementAt(context), relations)) {
    if (endsWith(own, qualifier) || aliases.includes(qualifier[0])) options.push(...columnsOf(relation));
  }
  for (const relation of relations) {
    const { name, kind: detail } = relation;
    const own = split(relation.path);
    const last = own[own.length - 1];
    if (!prefix) options.push({ label: name, apply: writtenName(relation), detail, boost: 1 });
    else if (endsWith(own.slice(0, -1), qualifier)) options.push({ label: last, apply: written(last), detail });
    else if (endsWith(own, qualifier)) options.push(...columnsOf(relation));
  }
  if (word.startsWith('"')) {
    // The opening quote is part of what was typed, so it must be part of what that is matched with.
    const to = state.sliceDoc(pos, pos + 1) === '"' ? pos + 1 : pos;
    return { from, to, options: options.map((option) => ({ ...option, label: quoted(option.label) })) };
  }
  if (!prefix && !wantsRelation) options.push(...KEYWORDS);
  return { from, options };
}

/** @param {() => Relation[]} relations Asked at each completion. */
export function sqlLanguage(relations) {
  const source = (/** @type {CompletionContext} */ context) => complete(context, relations());
  const autocomplete = ifNotIn(["String", "Number", "LineComment", "BlockComment"], source);
  return [DIALECT.language, DIALECT.language.data.of({ autocomplete })];
}
