// Data: the store's tables, as rows and as a chart, and a box for SQL.

import { Refusal, call, latest } from "../../api.js";
import { fill, h, roving, update } from "../../dom.js";
import { counted, number } from "../../format.js";
import { action, empty } from "../../parts/notices.js";
import { go, overview, recall, remember } from "../../shell.js";
import { chartPane } from "./chart.js";
import { rowsPane, sqlPane } from "./rows.js";

/** @typedef {import("../../types.js").StoredTable} StoredTable */

/** While it is storing, the view is read again after so many times as long as that took, and no sooner than this. */
const PATIENCE = 10;
const LEAST_PAUSE = 1900;

/** @param {StoredTable} table */
const nameOf = ({ dbms, table }) => `${dbms}.${table}`;

/** @param {string} name */
export function showTable(name) {
  remember("data", { ...recall("data", { tab: "Chart" }), table: name });
  go("data");
}

/** @returns {import("../../types.js").View} */
export function dataView() {
  /** @type {StoredTable[]} */
  let tables = [];
  let due = 0;
  const choice = () => recall("data", { table: "", tab: "Chart" });
  const panes = { Chart: chartPane(), Rows: rowsPane(), SQL: sqlPane() };
  const search = h("input", {
    type: "search",
    placeholder: "Search tables",
    "aria-label": "Search tables",
    oninput: () => drawList(),
  });
  const list = h("div", { class: "scroll list", role: "group", "aria-label": "Tables" });
  const store = h("span", { class: "muted" });
  const bar = h("div", { class: "bar" });
  const content = h("div", { class: "fills" });
  const left = h(
    "section",
    { class: "pane" },
    h("div", { class: "bar" }, search),
    list,
    h("div", { class: "bar foot" }, store),
  );
  const both = h("div", { class: "split data" }, left, h("section", { class: "pane" }, bar, content));
  const element = h("div", { class: "view", onshown: () => (due = 0) });
  roving(list, "button");

  /** @returns {StoredTable | undefined} */
  const chosen = () => tables.find((table) => nameOf(table) === choice().table) ?? tables[0];

  /** @param {object} change */
  function choose(change) {
    remember("data", { ...choice(), ...change });
    drawList();
    return drawTable();
  }

  function drawList() {
    const found = tables.filter((table) => nameOf(table).toLowerCase().includes(search.value.toLowerCase()));
    /** @param {StoredTable} table */
    const line = (table) => {
      const name = nameOf(table);
      const size = table.rows === null ? counted(table.files ?? 0, "file") : number(table.rows);
      const attributes = {
        "data-key": name,
        "aria-label": name,
        "aria-pressed": table === chosen(),
        title: name,
        onmousedown: () => choose({ table: name }),
      };
      const onclick = (/** @type {MouseEvent} */ event) => event.detail === 0 && choose({ table: name });
      return h(
        "button",
        { ...attributes, onclick },
        h("span", {}, h("span", { class: "muted" }, `${table.dbms}.`), table.table),
        h("small", {}, size),
      );
    };
    update(list, [found, choice().table], () =>
      found.length > 0 ? found.map(line) : h("p", { class: "muted note" }, "No table matches."),
    );
  }

  async function drawTable() {
    const table = chosen();
    if (!table) return;
    const [tab, pane] = Object.entries(panes).find(([name]) => name === choice().tab) ?? ["Chart", panes.Chart];
    update(bar, [nameOf(table), tab], () => [
      h("h2", { class: "topic" }, nameOf(table)),
      h(
        "div",
        { class: "segments" },
        Object.keys(panes).map((name) =>
          h("button", { "data-key": name, "aria-pressed": name === tab, onclick: () => choose({ tab: name }) }, name),
        ),
      ),
      action("Refresh", reload),
    ]);
    if (table.files !== null) {
      return void fill(
        content,
        empty(
          "This table is a folder of files",
          "Rows and charts are for SQLite and PostgreSQL. Read these files with DuckDB or a like tool.",
        ),
      );
    }
    if (pane.element.parentNode !== content) fill(content, pane.element);
    await pane.show(table);
  }

  const reload = latest(async () => {
    const started = performance.now();
    due = Infinity;
    try {
      const answer = await call("tables");
      tables = answer.tables;
      fill(store, answer.store).title = answer.store;
      const next =
        overview.policies.length > 0
          ? action("Go to Service", () => go("service"), "primary")
          : action("Choose a topic", () => go("messages"), "primary");
      const text = overview.isStoring
        ? "Storing has started. A table shows here with its first row."
        : `Save a policy, and start storing. Its tables in ${answer.store} then show here.`;
      update(element, [tables.length > 0 || text, tables.length > 0 || next.textContent], () =>
        tables.length > 0 ? both : empty("No data yet", text, next),
      );
      drawList();
      await drawTable();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      update(element, error.message, () =>
        empty("The store cannot be read", error.message, action("Try again", reload, "primary")),
      );
    } finally {
      const now = performance.now();
      due = now + Math.max(LEAST_PAUSE, PATIENCE * (now - started));
    }
  });

  async function refresh() {
    if (due === 0 || ((overview.isStoring || tables.length === 0) && performance.now() > due)) reload();
  }
  return { element, refresh };
}
