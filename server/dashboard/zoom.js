// Zooms and pans a drawing inside a scrolling frame. Panning is the frame's own scrolling, so touch, the
// wheel and the scroll bars work as they do anywhere.

import { element } from "./dom.js";

const MIN_SCALE = 0.1;
const MAX_SCALE = 1.5;
const WHEEL_PX_TO_DOUBLE = 300;
/** A press that moves less than this is a click. */
const DRAG_PX = 4;

export class Zoom {
  #scale = 1;
  #frame;
  #drawing;
  /** A transform does not change the room that an element takes, so this takes the scaled drawing's. */
  #sizer = element("div", { class: "sizer" });

  /** @param {HTMLElement} frame @param {HTMLElement} drawing */
  constructor(frame, drawing) {
    this.#frame = frame;
    this.#drawing = drawing;
    this.#sizer.append(drawing);
    frame.replaceChildren(this.#sizer);
    new ResizeObserver(() => this.#apply()).observe(drawing);
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("dragstart", (event) => event.preventDefault());
    frame.addEventListener("wheel", (event) => {
      // A pinch on a touchpad arrives as the wheel with Ctrl.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.by(2 ** (-event.deltaY / WHEEL_PX_TO_DOUBLE), event);
    }, { passive: false });
  }

  /**
   * @param {number} factor
   * @param {{clientX: number, clientY: number}} [about] The point that stays still, or else the frame's middle.
   */
  by(factor, about) {
    const frame = this.#frame.getBoundingClientRect();
    const x = about?.clientX ?? frame.left + frame.width / 2;
    const y = about?.clientY ?? frame.top + frame.height / 2;
    const before = this.#sizer.getBoundingClientRect();
    this.#scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, this.#scale * factor));
    this.#apply();
    const after = this.#sizer.getBoundingClientRect();
    const grown = after.width / before.width;
    this.#frame.scrollBy(after.left + (x - before.left) * grown - x, after.top + (y - before.top) * grown - y);
  }

  /** Shows the whole drawing, or as much as fits at the least scale. */
  fit(leastScale = MIN_SCALE) {
    const across = this.#frame.offsetWidth / this.#drawing.offsetWidth;
    const down = parseFloat(getComputedStyle(this.#frame).maxHeight) / this.#drawing.offsetHeight;
    this.#scale = Math.max(leastScale, Math.min(1, across, down));
    this.#apply();
  }

  /** Scrolls the frame, and not the page as `scrollIntoView` would. @param {HTMLElement} part */
  reveal(part) {
    const inner = part.getBoundingClientRect();
    const outer = this.#frame.getBoundingClientRect();
    if (inner.left < outer.left || inner.right > outer.right) {
      this.#frame.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
    }
    if (inner.top < outer.top || inner.bottom > outer.bottom) {
      this.#frame.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
    }
  }

  #apply() {
    this.#drawing.style.scale = String(this.#scale);
    this.#sizer.style.width = `${Math.floor(this.#drawing.offsetWidth * this.#scale)}px`;
    this.#sizer.style.height = `${Math.floor(this.#drawing.offsetHeight * this.#scale)}px`;
  }

  /** @param {PointerEvent} press */
  #drag(press) {
    const frame = this.#frame;
    const isOnScrollBar = press.target === frame
      && (press.offsetX >= frame.clientWidth || press.offsetY >= frame.clientHeight);
    if (press.pointerType !== "mouse" || press.button !== 0 || isOnScrollBar) return;
    const { scrollLeft, scrollTop } = frame;
    const pressed = new AbortController();
    window.addEventListener("pointermove", ({ clientX, clientY }) => {
      const right = clientX - press.clientX;
      const down = clientY - press.clientY;
      if (Math.hypot(right, down) < DRAG_PX && !frame.hasPointerCapture(press.pointerId)) return;
      // The capture also keeps the release from clicking the card on which the drag began.
      frame.setPointerCapture(press.pointerId);
      frame.scrollTo(scrollLeft - right, scrollTop - down);
    }, { signal: pressed.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      window.addEventListener(end, () => pressed.abort(), { signal: pressed.signal });
    }
  }
}
