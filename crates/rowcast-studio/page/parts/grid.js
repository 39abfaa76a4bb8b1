// Rows under a header. It draws more of them as it is scrolled.

import { h } from "../dom.js";

const BATCH = 40;

/**
 * @typedef {object} Options
 * @property {string} label
 * @property {(name: string) => void} [onHeader]
 * @property {{name: string | null, isDescending: boolean}} [sort]
 * @property {(row: number, column: number) => void} [onCell] With this, the arrow keys move between cells.
 */

/**
 * @param {import("../types.js").Column[]} columns
 * @param {import("../types.js").Cells[]} rows
 * @param {Options} options
 */
export function grid(columns, rows, { label, onHeader, sort, onCell }) {
  /** @param {import("../types.js").Column} column */
  const heading = ({ name, isNumber, declared }) => {
    const order = sort?.name !== name ? null : sort.isDescending ? "descending" : "ascending";
    const content = [name, declared && h("small", {}, declared)];
    const inside = onHeader
      ? h("button", { "data-key": `header ${name}`, onclick: () => onHeader(name) }, content)
      : content;
    return h("th", { scope: "col", class: isNumber ? "number" : null, "aria-sort": order }, inside);
  };
  const body = h("tbody");
  const drawMore = () => {
    const first = body.rows.length;
    for (const [offset, cells] of rows.slice(first, first + BATCH).entries()) {
      const line = body.insertRow();
      for (const [place, column] of columns.entries()) {
        const cell = line.insertCell();
        cell.textContent = cells[place] ?? "NULL";
        cell.className = (cells[place] == null ? "null " : "") + (column.isNumber ? "number" : "");
        if (onCell) cell.tabIndex = first + offset + place === 0 ? 0 : -1;
      }
    }
  };
  const table = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, columns.map(heading))), body);
  /** @type {() => boolean} */
  const isNearEnd = () => element.scrollTop + 2 * element.clientHeight > element.scrollHeight;
  const element = h(
    "div",
    { class: "grid", tabindex: onCell ? null : 0, onscroll: () => isNearEnd() && drawMore() },
    table,
  );
  drawMore();

  /** @param {Event} event */
  const placeOf = ({ target }) =>
    target instanceof HTMLTableCellElement && target.parentElement instanceof HTMLTableRowElement
      ? [target.parentElement.sectionRowIndex, target.cellIndex]
      : null;
  body.addEventListener("focusin", (event) => {
    const place = placeOf(event);
    if (place) onCell?.(place[0], place[1]);
  });
  body.addEventListener("keydown", (event) => {
    const place = placeOf(event);
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!place || !step) return;
    event.preventDefault();
    body.rows[place[0] + step[0]]?.cells[place[1] + step[1]]?.focus();
  });
  return element;
}
