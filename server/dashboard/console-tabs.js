// The row of tabs above the editor, one for each draft.

import { button, element } from "./dom.js";

/** @import { Draft, Drafts } from "./console-drafts.js" */

const TITLE_CHARS = 80;

/** @param {Draft} draft */
const title = ({ sql }) => sql.trimStart().slice(0, TITLE_CHARS).replace(/\s+/g, " ") || "Empty draft";

export class DraftTabs {
  #list = element("div", { class: "draft-list" });
  #reopen = button("Reopen closed draft", () => this.#act(() => this.#reopenLast()), { hidden: "" });
  element = element("div", { id: "drafts", role: "group", "aria-label": "Drafts" },
    this.#list,
    button("+", () => this.#act(() => this.#drafts.open("")), { "aria-label": "New draft", title: "New draft" }),
    element("div", { class: "actions" }, this.#reopen));
  /** A slip of the mouse must not lose a draft, so the last one closed can come back. @type {Draft | null} */
  #closed = null;
  #drafts;
  #chosen;

  /** @param {Drafts} drafts @param {() => void} chosen Called when the user has changed which draft is current. */
  constructor(drafts, chosen) {
    this.#drafts = drafts;
    this.#chosen = chosen;
  }

  draw() {
    const scrolled = this.#list.scrollLeft;
    const tabs = this.#drafts.all.map((draft) => this.#tab(draft));
    this.#list.replaceChildren(...tabs);
    // This brings the current tab into view. `scrollIntoView` would also move the page.
    const { offsetLeft, offsetWidth } = tabs[this.#drafts.all.indexOf(this.#drafts.current)];
    const least = offsetLeft + offsetWidth - this.#list.clientWidth;
    this.#list.scrollLeft = Math.min(offsetLeft, Math.max(scrolled, least));
    this.#reopen.hidden = this.#closed === null;
  }

  forgetClosed() {
    this.#closed = null;
  }

  /** @param {Draft} draft */
  #tab(draft) {
    const name = title(draft);
    const choose = () => this.#act(() => (this.#drafts.current = draft));
    const close = () => this.#act(() => this.#close(draft));
    const closer = button("×", close, { "aria-label": `Close the draft ${name}`, class: "draft-close" });
    // After the first click of two, the next draft's button is under the mouse.
    closer.addEventListener("click", (event) => event.detail > 1 && event.stopImmediatePropagation(), true);
    return element("div", { class: "draft" },
      button(name, choose, { "aria-current": String(draft === this.#drafts.current), title: name }),
      closer);
  }

  /** @param {Draft} draft */
  #close(draft) {
    if (draft.sql !== "") this.#closed = draft;
    this.#drafts.close(draft);
  }

  #reopenLast() {
    if (this.#closed) this.#drafts.add(this.#closed);
    this.#closed = null;
  }

  /** @param {() => void} change */
  #act(change) {
    change();
    this.#chosen();
  }
}
