// A message as a tree, whose values can be picked.

import { h, roving } from "../dom.js";
import { counted, number } from "../format.js";

/** @typedef {import("../types.js").Step} Step */
/** @typedef {import("../types.js").Branch} Branch */

/**
 * @typedef {object} Picking
 * @property {(steps: Step[]) => void} onValue
 * @property {(steps: Step[]) => void} onList
 */

/**
 * Each line has its steps in `data-steps`.
 * @param {Branch} root
 * @param {Picking} [picking]
 */
export function tree(root, picking) {
  /** @type {HTMLElement[]} */
  const lines = [];
  /**
   * @param {Branch} branch
   * @param {Step[]} steps
   */
  const add = ({ step, kind, text, children, more }, steps) => {
    const isLeaf = kind !== "object" && kind !== "list";
    const size = children.length + more;
    const key = step !== null && h("span", { class: "key" }, String(step));
    const shown = isLeaf ? (kind === "string" ? `"${text}"` : text) : counted(size, kind === "list" ? "item" : "key");
    const value = h("span", { class: `value ${kind}`, title: isLeaf ? text : null }, shown);
    const name = steps.join(".") || "the message";
    const common = { class: "line", "data-steps": JSON.stringify(steps), "data-key": JSON.stringify(steps) };
    const isWalkable =
      step !== null && size > 0 && (kind === "list" || children.every((child) => child.kind === "object"));
    /** @type {HTMLElement} */
    let line = h("div", common, key, value);
    if (picking && isLeaf) {
      const onclick = () => picking.onValue(steps);
      line = h(
        "button",
        { ...common, "aria-label": `Column for ${name}`, onclick },
        key,
        value,
        h("span", { class: "hint" }, "+ Column"),
      );
    } else if (picking && isWalkable) {
      const onclick = () => picking.onList(steps);
      line = h(
        "button",
        { ...common, "aria-label": `A row for each of ${name}`, onclick },
        key,
        value,
        h("span", { class: "hint always" }, "A row each"),
      );
    }
    if (step !== null || isLeaf || size === 0) lines.push(line);
    line.style.setProperty("--depth", String(Math.max(steps.length - 1, 0)));
    for (const child of children) add(child, [...steps, child.step ?? ""]);
    if (more > 0) lines.push(h("div", { class: "line muted" }, `and ${number(more)} more`));
  };
  add(root, []);
  const element = h("div", { class: "tree" }, lines);
  for (const [place, button] of element.querySelectorAll("button").entries()) button.tabIndex = place === 0 ? 0 : -1;
  roving(element, "button");
  return element;
}
