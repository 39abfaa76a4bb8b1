// The rows that the samples give, their rejects, and where a cell's value came from.

import { fill, h, prose, update } from "../../dom.js";
import { counted, number } from "../../format.js";
import { grid } from "../../parts/grid.js";
import { action, callout, empty } from "../../parts/notices.js";

/** @typedef {import("../../types.js").Results} Results */
/** @typedef {import("../../types.js").Origin} Origin */

const HINT = "Click a cell to see where its value came from.";

/**
 * @param {string} column
 * @param {Origin | null} origin
 */
function sentence(column, origin) {
  const name = h("b", {}, column);
  if (!origin) return [name, " is not in this row."];
  const { path, raw, acted, operands } = origin;
  if (path === null) return [name, ` is ${acted === "constant" ? "a constant" : `the ${acted}`}.`];
  const given = operands.flatMap(([operand, value]) => ["; ", h("code", {}, operand), ` is ${value ?? "absent"}`]);
  return [
    name,
    " is from ",
    h("code", {}, path),
    raw === null ? ", which is absent" : `, which is ${raw}`,
    ...given,
    acted ? `; then ${acted}.` : ".",
  ];
}

/**
 * @param {object} owner
 * @param {(origin: import("../../types.js").Span, column: string) => Promise<Origin | null>} owner.trace
 * @param {(sample: number | null, column: string | null) => void} owner.point
 */
export function rowsPane({ trace, point }) {
  /** @type {Results | null} */
  let results = null;
  let samples = 0;
  let sample = 0;
  let chosen = "";
  const summary = h("span", { class: "muted", role: "status" });
  const tables = h("div", { class: "tabs" });
  const causes = h("div", { class: "causes" });
  const content = h("div", { class: "fills" });
  const origin = h("p", { class: "bar foot origin", "aria-live": "polite" }, HINT);
  const element = h(
    "section",
    { class: "pane rows", "aria-label": "Rows" },
    h("div", { class: "bar" }, h("h2", {}, "Rows"), tables, summary),
    causes,
    content,
    origin,
  );

  /** @param {Results} shown */
  function nothing({ rejected, skips }) {
    const reasons = Object.keys(skips).join("; ");
    if (samples === 0)
      return empty("No rows yet", "With sample messages, the rows that this policy makes of them show here.");
    if (rejected > 0) return empty("Every row is rejected", "Mend the causes above. The rows follow as you type.");
    return empty(
      "No rows",
      reasons ? `The policy skips the samples: ${reasons}.` : "Click a value of the sample to make it a column.",
    );
  }

  /** @param {import("../../types.js").RowTable} table */
  function tableGrid({ name, columns, rows }) {
    /** @type {(row: number, column: number) => Promise<void>} */
    const onCell = async (row, column) => {
      const [place, name] = [rows[row].origin, columns[column].name];
      fill(
        origin,
        h("span", {}, place ? sentence(name, await trace(place, name)) : "This row sums up a window of time."),
      );
    };
    return grid(
      columns,
      rows.map((row) => row.cells),
      { label: name, onCell, onHeader: (column) => point(null, column) },
    );
  }

  function draw() {
    if (!results)
      return void update(content, "broken", () =>
        empty("The policy has an error", "It is marked in the text. Rows show when it is mended."),
      );
    const shown = results;
    const table = shown.tables.find((it) => it.name === chosen) ?? shown.tables[0];
    const skipped = Object.values(shown.skips).reduce((sum, count) => sum + count, 0);
    const parts = [
      `${counted(shown.rows, "row")} from ${counted(samples, "sample")}`,
      shown.rejected > 0 && `${number(shown.rejected)} rejected`,
      skipped > 0 && `${number(skipped)} skipped`,
    ];
    fill(summary, parts.filter(Boolean).join(" · ")).title = Object.entries(shown.skips)
      .map(([reason, count]) => `${count} skipped: ${reason}`)
      .join("\n");
    update(causes, shown.causes, () =>
      shown.causes.map(({ count, column, message, help, sample }) =>
        callout(
          "bad",
          h(
            "span",
            {},
            h("b", {}, `${number(count)} rejected${column ? ` in ${column}` : ""}. `),
            prose(message),
            " ",
            h("span", { class: "muted" }, prose(help)),
          ),
          action("Show", () => point(sample, column)),
        ),
      ),
    );
    /** @param {string} name */
    const choose = (name) => ((chosen = name), draw());
    update(tables, [shown.tables.map((it) => [it.name, it.count]), table?.name], () =>
      shown.tables.map(({ name, count }) =>
        h(
          "button",
          { "data-key": name, "aria-pressed": name === table.name, onclick: () => choose(name) },
          name,
          h("small", {}, number(count)),
        ),
      ),
    );
    const { scrollLeft = 0 } = content.firstElementChild ?? {};
    update(
      content,
      table ?? [samples, shown.rejected, shown.skips],
      () => (fill(origin, HINT), table ? tableGrid(table) : nothing(shown)),
    );
    if (scrollLeft > 0) content.firstElementChild?.scrollTo({ left: scrollLeft });
    for (const [place, line] of content.querySelectorAll("tbody tr").entries())
      line.classList.toggle("marked", table.rows[place].origin?.[0] === sample);
  }

  return {
    element,
    /**
     * Scrolls a column into view.
     * @param {string | null} column
     */
    reveal(column) {
      const heading = [...content.querySelectorAll("th")].find(
        (it) => it.querySelector("button")?.firstChild?.textContent === column,
      );
      heading?.scrollIntoView({ block: "nearest", inline: "nearest" });
    },
    /**
     * While the text has an error, the last rows stay, faded.
     * @param {import("../../types.js").Preview} preview
     * @param {number} current
     */
    show(preview, current) {
      element.classList.toggle("stale", !preview.results && results !== null);
      [results, samples, sample] = [preview.results ?? results, preview.samples, current];
      draw();
      if (!preview.results) fill(summary, "Waiting for the error to be mended");
    },
  };
}
