// Which columns are charted, by which series, and over which span of time.

import { Refusal, call, latest } from "../../api.js";
import { fill, h, update } from "../../dom.js";
import { counted } from "../../format.js";
import { action, empty, field } from "../../parts/notices.js";
import { recall, remember } from "../../shell.js";
import { plot } from "./plot.js";

/** @typedef {import("../../types.js").StoredTable} StoredTable */
/** @typedef {{time: string, values: string[], series: string[]}} Choice */

const SPANS = { All: 0, "Last 15 minutes": 900e3, "Last hour": 3600e3, "Last day": 86400e3, "Last week": 604800e3 };
/** Columns that usually say whose a row is. */
const SERIES = /^(device|sensor|tag|name|topic_\d+|entity(_id)?|resource|thing|meter|machine|field|id|.*_id)$/;

/**
 * @param {StoredTable} table
 * @param {string} role
 */
const named = (table, role) => table.columns.filter((column) => column.role === role).map((column) => column.name);

/**
 * What was chosen for a table before, as far as it still has those columns; or a guess.
 * @param {StoredTable} table
 * @returns {Choice}
 */
function choiceFor(table) {
  const values = named(table, "value");
  const first =
    values.find((name) => name === "value") ?? table.columns.find((column) => column.isFloat)?.name ?? values[0];
  const labels = named(table, "label").filter((name) => SERIES.test(name));
  const series = labels.filter((name) => !name.endsWith("id") || labels.length === 1).slice(0, 2);
  const choice = recall(`chart ${table.sqlName}`, { time: "", values: first ? [first] : [], series });
  const has = (/** @type {string} */ name) => table.columns.some((column) => column.name === name);
  return {
    time: has(choice.time) ? choice.time : named(table, "time")[0],
    values: choice.values.filter(has),
    series: choice.series.filter(has),
  };
}

export function chartPane() {
  /** @type {StoredTable} */
  let table;
  /** @type {import("../../types.js").Span | null} */
  let zoom = null;
  const controls = h("div", { class: "pickers" });
  const span = h(
    "select",
    { onchange: () => zoomTo(null) },
    Object.keys(SPANS).map((name) => h("option", {}, name)),
  );
  const search = h("input", { type: "search", placeholder: "Any", oninput: () => load() });
  const reset = action("Reset zoom", () => zoomTo(null));
  const note = h("span", { role: "status" });
  const picture = plot({ onZoom: zoomTo, onResize: () => table && load() });
  const nothing = h("div", { class: "overlay" });
  const foot = h("div", { class: "bar foot" }, note, reset, field("Series", search), field("Span", span));
  const element = h(
    "div",
    { class: "fills" },
    controls,
    h("div", { class: "fills stage" }, picture.element, nothing),
    foot,
  );

  /** @param {typeof zoom} next */
  function zoomTo(next) {
    zoom = next;
    return load();
  }

  /** @param {Choice} choice */
  function drawControls(choice) {
    /** @param {Partial<Choice>} change */
    const choose = (change) => (remember(`chart ${table.sqlName}`, { ...choice, ...change }), load());
    /** @type {(label: string, key: "values" | "series", names: string[]) => HTMLElement | false} */
    const picker = (label, key, names) =>
      names.length > 0 &&
      h(
        "div",
        { class: "tabs", role: "group", "aria-label": label },
        h("span", { class: "label" }, label),
        names.map((name) => {
          const isOn = choice[key].includes(name);
          const onclick = () =>
            choose({ [key]: isOn ? choice[key].filter((it) => it !== name) : [...choice[key], name] });
          return h("button", { "data-key": `${key} ${name}`, "aria-pressed": isOn, onclick }, name);
        }),
      );
    const times = named(table, "time");
    const time = (/** @type {string} */ name) =>
      h(
        "button",
        { "data-key": `time ${name}`, "aria-pressed": name === choice.time, onclick: () => choose({ time: name }) },
        name,
      );
    const labels = table.columns.filter(
      (column) => column.role === "label" || (!column.isFloat && SERIES.test(column.name)),
    );
    update(controls, [table.sqlName, table.columns, choice], () => [
      picker("Values", "values", named(table, "value")),
      picker(
        "A line for each",
        "series",
        labels.map((column) => column.name),
      ),
      times.length > 1 &&
        h(
          "div",
          { class: "tabs", role: "group", "aria-label": "Time" },
          h("span", { class: "label" }, "Time"),
          times.map(time),
        ),
    ]);
  }

  /**
   * @param {string} title
   * @param {string} text
   */
  function explain(title, text) {
    picture.draw(null);
    fill(note);
    update(nothing, [title, text], () => empty(title, text));
  }

  const load = latest(async () => {
    const choice = choiceFor(table);
    drawControls(choice);
    reset.hidden = zoom === null;
    if (!choice.time)
      return explain(
        "This table has no time",
        "A chart needs a timestamp column. Add one to the policy, or look at the rows.",
      );
    if (named(table, "value").length === 0)
      return explain(
        "This table has no numbers",
        "A chart needs a column of numbers or booleans. Its rows are under Rows.",
      );
    if (choice.values.length === 0) return explain("Choose a value", "Click one or more of the columns above.");
    const length = Object.values(SPANS)[span.selectedIndex];
    const request = { ...choice, dbms: table.dbms, table: table.table, search: search.value, pixels: picture.pixels() };
    element.ariaBusy = "true";
    try {
      /** @type {import("../../types.js").Chart} */
      const chart = await call("chart", {
        ...request,
        span: zoom ?? (length > 0 ? [Date.now() - length, Date.now()] : null),
      });
      if (chart.lines.length === 0)
        return explain("Nothing to chart", "These columns have no number here. Choose others, or a longer span.");
      update(nothing, null, () => null);
      picture.draw(chart);
      fill(
        note,
        `${counted(chart.rows, "row")}${chart.hasMore ? " of the first series. Search for others" : ""} · Drag to zoom`,
      );
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      explain("The chart cannot be drawn", error.message);
    } finally {
      element.ariaBusy = null;
    }
  });

  /** @param {StoredTable} next */
  function show(next) {
    if (next.sqlName !== table?.sqlName) [zoom, search.value] = [null, ""];
    table = next;
    return load();
  }
  return { element, show };
}
