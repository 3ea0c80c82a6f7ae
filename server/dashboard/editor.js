// The console's text editor, which is CodeMirror. It lives in a shadow root, because there it uses constructed
// style sheets. Elsewhere it would add a <style> element, which the content security policy refuses.

import {
  acceptCompletion, autocompletion, bracketMatching, classHighlighter, closeCompletion, Compartment, completionStatus,
  Decoration, defaultKeymap, drawSelection, EditorState, EditorView, history, historyKeymap, keymap, lineNumbers,
  moveCompletionSelection, placeholder, Prec, StateEffect, StateField, syntaxHighlighting,
} from "./vendor/codemirror.js";

/**
 * @import { Extension, StateEffectType } from "@codemirror/state"
 * @typedef {{from: number, to: number}} Span A part of the text, in UTF-16 units.
 */

/** The page's variables reach into the shadow root, so this serves both the light and the dark theme. */
const THEME = EditorView.theme({
  "&": { maxHeight: "min(60vh, 520px)", color: "var(--text)" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "inherit", lineHeight: "inherit" },
  ".cm-content": { minHeight: "140px", padding: "10px 0" },
  ".cm-line": { padding: "0 12px 0 4px" },
  ".cm-gutters": { border: "none", background: "none", color: "var(--quiet)", fontSize: "11px" },
  ".cm-lineNumbers .cm-gutterElement": { minWidth: "32px", paddingRight: "8px" },
  ".cm-cursor": { borderLeftColor: "var(--text)" },
  ".cm-placeholder": { color: "var(--quiet)" },
  ".cm-selectionBackground, &.cm-focused > .cm-scroller > .cm-selectionLayer .cm-selectionBackground": {
    background: "color-mix(in srgb, var(--accent) 24%, transparent)",
  },
  ".tok-keyword": { color: "var(--accent)" },
  ".tok-string": { color: "var(--good)" },
  ".tok-number, .tok-bool": { color: "var(--warn)" },
  ".tok-typeName": { color: "var(--source)" },
  ".tok-comment": { color: "var(--quiet)", fontStyle: "italic" },
  ".fault": { background: "var(--bad-wash)", textDecoration: "underline wavy var(--bad)", textUnderlineOffset: "3px" },
  ".cm-tooltip": {
    overflow: "hidden",
    border: "1px solid var(--wire)",
    borderRadius: "7px",
    background: "var(--panel)",
    boxShadow: "0 4px 16px #0003",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": { maxHeight: "15em", fontFamily: "inherit" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": { display: "flex", gap: "16px", padding: "4px 10px" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--accent-wash)", color: "inherit" },
  ".cm-completionMatchedText": { color: "var(--accent)", fontWeight: "700", textDecoration: "none" },
  ".cm-completionDetail": { marginLeft: "auto", color: "var(--quiet)", fontSize: "11px", fontStyle: "normal" },
});

/** @type {StateEffectType<Span | null>} */
const setFault = StateEffect.define();

/** Underlines the place of an error, until the text changes. */
const FAULT = StateField.define({
  create: () => Decoration.none,
  update(marks, { docChanged, effects }) {
    const effect = effects.find((each) => each.is(setFault));
    if (!effect) return docChanged ? Decoration.none : marks;
    /** @type {Span | null} */
    const span = effect.value;
    if (!span || span.from === span.to) return Decoration.none;
    return Decoration.set(Decoration.mark({ class: "fault" }).range(span.from, span.to));
  },
  provide: (field) => EditorView.decorations.from(field),
});

/**
 * No completion is chosen until the user picks one, so Enter never changes a word that was typed in full.
 * Tab takes the first, and still leaves the editor when none is offered.
 * @param {EditorView} view
 */
function completeWithTab(view) {
  return acceptCompletion(view) || (moveCompletionSelection(true)(view) && acceptCompletion(view));
}

/**
 * Types over a selection. Left to itself, Chromium would give the new text the old one's colour in a style
 * attribute, and report that as a breach of the content security policy.
 * @param {InputEvent} event
 * @param {EditorView} view
 */
function replaceSelection(event, view) {
  if (event.inputType !== "insertText" || event.data === null) return false;
  // Only Chromium has this method. The editor's own selection can be an event behind it.
  const selected = /** @type {{getSelection?: () => Selection | null}} */ (view.root).getSelection?.();
  if (!selected || selected.isCollapsed) return false;
  const range = selected.getRangeAt(0);
  const from = view.posAtDOM(range.startContainer, range.startOffset);
  const to = view.posAtDOM(range.endContainer, range.endOffset);
  const insert = view.state.toText(event.data);
  const selection = { anchor: from + insert.length };
  view.dispatch({ changes: { from, to, insert }, selection, scrollIntoView: true, userEvent: "input.type" });
  return true;
}

export class Editor {
  #view;
  #extensions;
  #placeholder = new Compartment();
  #placeholderText = "";
  /** Each draft keeps its own selection and undo history. @type {WeakMap<object, EditorState>} */
  #states = new WeakMap();
  /** @type {object | null} */
  #draft = null;

  /**
   * @param {HTMLElement} host
   * @param {object} options
   * @param {string} options.label
   * @param {Extension} options.language
   * @param {() => void} options.run Called for Ctrl+Enter.
   * @param {() => void} options.escape Called for an Escape that did not close the completions.
   * @param {(text: string) => void} options.edited
   * @param {() => void} options.selected
   */
  constructor(host, { label, language, run, escape, edited, selected }) {
    const handlers = EditorView.domEventHandlers({
      beforeinput: replaceSelection,
      keydown(event, view) {
        if (event.key === "Escape" && completionStatus(view.state) !== "active") escape();
        if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return false;
        closeCompletion(view);
        // Keys that are held down repeat, which must not repeat a write.
        if (!event.repeat) run();
        return true;
      },
    });
    this.#extensions = [
      Prec.highest(handlers),
      keymap.of([{ key: "Tab", run: completeWithTab }, ...defaultKeymap, ...historyKeymap]),
      EditorView.updateListener.of((update) => {
        if (update.docChanged) edited(update.state.doc.toString());
        if (update.docChanged || update.selectionSet) selected();
      }),
      EditorView.contentAttributes.of({ "aria-label": label }),
      EditorView.lineWrapping,
      language,
      autocompletion({ selectOnOpen: false, icons: false, interactionDelay: 0 }),
      bracketMatching(),
      drawSelection(),
      history(),
      lineNumbers(),
      syntaxHighlighting(classHighlighter),
      this.#placeholder.of([]),
      FAULT,
      THEME,
    ];
    const root = host.attachShadow({ mode: "open" });
    this.#view = new EditorView({ root, parent: root });
  }

  get text() {
    return this.#view.state.doc.toString();
  }

  /** @returns {Span | null} */
  get selection() {
    const { from, to } = this.#view.state.selection.main;
    return from === to ? null : { from, to };
  }

  /** @param {{sql: string}} draft */
  show(draft) {
    if (draft === this.#draft) return;
    if (this.#draft) this.#states.set(this.#draft, this.#view.state);
    this.#draft = draft;
    const state = this.#states.get(draft) ?? EditorState.create({ doc: draft.sql, extensions: this.#extensions });
    this.#view.setState(state);
    this.#showPlaceholder();
  }

  /** @param {string} text What is shown while the editor is empty. */
  setPlaceholder(text) {
    if (text === this.#placeholderText) return;
    this.#placeholderText = text;
    this.#showPlaceholder();
  }

  #showPlaceholder() {
    this.#view.dispatch({ effects: this.#placeholder.reconfigure(placeholder(this.#placeholderText)) });
  }

  /**
   * Underlines an error, and puts the cursor after it. A selection is left alone: without it, the next run
   * would be of the whole draft.
   * @param {Span} span
   */
  markFault(span) {
    const effects = [setFault.of(span), EditorView.scrollIntoView(span.from)];
    this.#view.dispatch({ effects, selection: this.selection ? undefined : { anchor: span.to } });
  }

  clearFault() {
    this.#view.dispatch({ effects: setFault.of(null) });
  }

  focus() {
    this.#view.focus();
  }
}
