// A table's rows, a page at a time, and the result of a query.

import { Refusal, call, latest } from "../../api.js";
import { fill, h, update } from "../../dom.js";
import { counted, number } from "../../format.js";
import { grid } from "../../parts/grid.js";
import { action, empty } from "../../parts/notices.js";
import { recall, remember } from "../../shell.js";

/** @typedef {import("../../types.js").StoredTable} StoredTable */
/** @typedef {import("../../types.js").Page} Page */

/**
 * @param {string} sql
 * @param {string} name
 */
function download(sql, name) {
  return h(
    "a",
    { class: "button", "data-key": "csv", href: `api/csv?${new URLSearchParams({ sql })}`, download: `${name}.csv` },
    "Download CSV",
  );
}

export function rowsPane() {
  /** @type {StoredTable} */
  let table;
  /** @type {{name: string | null, isDescending: boolean}} */
  let sort = { name: null, isDescending: false };
  let page = 0;
  const content = h("div", { class: "fills" });
  const foot = h("div", { class: "bar foot" });
  const element = h("div", { class: "fills" }, content, foot);

  /** @param {string} name */
  function onHeader(name) {
    [sort, page] = [{ name, isDescending: sort.name === name && !sort.isDescending }, 0];
    return load();
  }

  const load = latest(async () => {
    const { sqlName, rows: total, table: name } = table;
    /** @type {Page} */
    const { columns, rows, hasMore, first, sql } = await call("rows", {
      sqlName,
      sort: sort.name,
      isDescending: sort.isDescending,
      page,
    });
    const { scrollLeft = 0, scrollTop = 0 } = content.firstElementChild ?? {};
    // New rows do not move those that are being read.
    if (scrollTop === 0 || content.dataset.shows !== sql + first) {
      update(content, [columns, rows, sort], () =>
        rows.length > 0
          ? grid(columns, rows, { label: name, sort, onHeader })
          : empty("No rows", "This table is empty."),
      );
      content.firstElementChild?.scrollTo({ left: scrollLeft });
    }
    content.dataset.shows = sql + first;
    /** @type {(label: string, step: number, isPossible: boolean) => HTMLElement} */
    const turner = (label, step, isPossible) =>
      h("button", { "data-key": label, disabled: !isPossible, onclick: () => ((page += step), load()) }, label);
    const last = first + rows.length;
    update(foot, [first, last, total, hasMore, sql], () => [
      h(
        "span",
        {},
        rows.length > 0 && `Rows ${number(first + 1)} to ${number(last)} of ${number(Math.max(total ?? 0, last))}`,
      ),
      turner("Previous", -1, page > 0),
      turner("Next", 1, hasMore),
      download(sql, name),
    ]);
  });

  /** @param {StoredTable} next */
  function show(next) {
    if (next.sqlName !== table?.sqlName) {
      [sort, page] = [
        { name: next.columns.find((column) => column.role === "time")?.name ?? null, isDescending: true },
        0,
      ];
    }
    table = next;
    return load();
  }
  return { element, show };
}

export function sqlPane() {
  const text = h("textarea", {
    "aria-label": "SQL",
    rows: 4,
    spellcheck: "false",
    oninput: () => remember("sql", text.value),
  });
  const content = h(
    "div",
    { class: "fills" },
    empty("Ask the store", "The SQL is that of its database, and can only read. A table is named database.table."),
  );
  const foot = h("div", { class: "bar foot", hidden: true });
  const button = action("Run", run, "primary");
  const element = h(
    "div",
    { class: "fills" },
    h("div", { class: "sql" }, text, h("div", {}, button, h("small", { class: "muted" }, "Ctrl+Enter"))),
    content,
    foot,
  );
  text.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && button.click(),
  );

  async function run() {
    const sql = text.value;
    try {
      /** @type {Page} */
      const { columns, rows, hasMore, millis } = await call("sql", { sql });
      fill(
        content,
        rows.length > 0 ? grid(columns, rows, { label: "Result" }) : empty("No rows", "The query has found nothing."),
      );
      const count = hasMore
        ? `The first ${counted(rows.length, "row")}. The download has all`
        : counted(rows.length, "row");
      fill(foot, h("span", { role: "status" }, `${count} · ${number(millis)} ms`), download(sql, "query")).hidden =
        false;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(content, empty("The query was not run", error.message)).firstElementChild?.setAttribute("role", "alert");
      foot.hidden = true;
    }
  }

  /** @param {StoredTable} table */
  async function show(table) {
    if (document.activeElement !== text) text.value = recall("sql", "") || `SELECT * FROM ${table.sqlName} LIMIT 100`;
  }
  return { element, show };
}
