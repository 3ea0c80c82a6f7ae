// The controls that edit the explorer's choice: parameters, measures, fields with their grains, and filters.

import { button, element } from "./dom.js";
import { grainsOf } from "./explorer-choice.js";
import { FilterEditor } from "./filters.js";

/** @import { Choice, Part } from "./explorer-choice.js" */

/** @param {string} title @param {HTMLElement[]} controls */
function group(title, controls) {
  const attributes = { class: "choices", role: "group", "aria-label": title };
  return element("div", attributes, element("h3", {}, title), element("div", {}, ...controls));
}

/**
 * A button that picks a field or a measure, and for a time the list of its grains.
 * @param {Choice} choice @param {Part} part @param {() => void} changed
 */
function chip(choice, part, changed) {
  const grains = grainsOf(part);
  const select = element("select", { "aria-label": `Grain of ${part.label}` }, new Option("by value", ""));
  select.append(...grains.map(({ name }) => new Option(`by ${name}`, name)));
  select.value = choice.grains.get(part)?.name ?? "";
  select.addEventListener("change", () => {
    choice.grains.set(part, grains.find(({ name }) => name === select.value));
    changed();
  });
  const toggle = button(part.label, () => {
    if (choice.picked.includes(part)) choice.picked = choice.picked.filter((other) => other !== part);
    else choice.picked.push(part);
    show();
    changed();
  }, { title: [part.comment, part.expression].filter(Boolean).join("\n") });
  const show = () => {
    toggle.ariaPressed = String(choice.picked.includes(part));
    select.hidden = !choice.picked.includes(part);
  };
  show();
  return element("span", { class: "chip" }, toggle, ...(grains.length ? [select] : []));
}

/** @param {Choice} choice @param {Part} part @param {() => void} changed */
function parameter(choice, part, changed) {
  const input = element("input", { placeholder: part.expression ?? part.type, title: part.type, autocomplete: "off" });
  input.value = choice.parameters.get(part) ?? "";
  input.addEventListener("change", () => {
    choice.parameters.set(part, input.value);
    changed();
  });
  return element("label", {}, part.label, input);
}

/**
 * Draws the controls, and gives the choice the link's filters.
 * @param {HTMLElement} parent
 * @param {Choice} choice
 * @param {string[]} filterLink
 * @param {(link: Record<string, string[]>) => void} changed It is given the whole choice, as the address holds it.
 */
export function drawPicker(parent, choice, filterLink, changed) {
  const announce = () => {
    choice.filters = editor.applied;
    changed({ ...choice.link(), filter: editor.link() });
  };
  const filters = element("div");
  const options = { link: filterLink, from: () => choice.from, changed: announce };
  const editor = new FilterEditor(filters, choice.all("field", "measure"), options);
  choice.filters = editor.applied;
  const groups = {
    Parameters: choice.all("parameter").map((part) => parameter(choice, part, announce)),
    Measures: choice.all("measure").map((part) => chip(choice, part, announce)),
    Fields: choice.all("field").map((part) => chip(choice, part, announce)),
    Filters: [filters],
  };
  const comment = choice.all("view")[0]?.comment;
  parent.replaceChildren(...(comment ? [element("p", { class: "quiet" }, comment)] : []));
  for (const [title, controls] of Object.entries(groups)) {
    if (controls.length) parent.append(group(title, controls));
  }
}
