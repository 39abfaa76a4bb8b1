// Messages: the live topic tree, beside one topic's payloads.

import { call, latest } from "../../api.js";
import { fill, h, roving, update } from "../../dom.js";
import { counted, number, rate } from "../../format.js";
import { action, callout, empty } from "../../parts/notices.js";
import { events, overview } from "../../shell.js";
import { open } from "../policy/drafts.js";
import { askForBroker, askForMessages, welcome } from "./sources.js";
import { askToAdopt, topicPane } from "./topic.js";

/** @typedef {import("../../types.js").TopicRow} TopicRow */

/** @type {string | null} */
let wanted = null;
events.addEventListener("topic", (event) => (wanted = /** @type {CustomEvent<string>} */ (event).detail));

/** @param {TopicRow} row */
function badge({ untaken, rejected, topics, policies }) {
  if (untaken > 0)
    return h("span", { class: "badge warn" }, untaken === topics ? "no policy" : `${number(untaken)} with no policy`);
  if (rejected > 0) return h("span", { class: "badge bad" }, "rejects");
  return h("span", { class: "badge" }, policies.length > 1 ? "several policies" : (policies[0] ?? "skipped"));
}

/** @returns {import("../../types.js").View} */
export function messagesView() {
  /** @type {Map<string, number>} */
  const pages = new Map();
  /** @type {Map<string, {element: HTMLElement, row: TopicRow}>} */
  let lines = new Map();
  const pane = topicPane();
  const search = h("input", {
    type: "search",
    placeholder: "Search, or type a filter",
    "aria-label": "Search topics",
    oninput: () => refreshTree(),
  });
  const onlyUntaken = h("input", { type: "checkbox", onchange: () => refreshTree() });
  const notice = h("div");
  const list = h("div", { class: "topics", role: "tree", "aria-label": "Topics" });
  const nothing = h("div");
  const totals = h("span");
  const left = h(
    "section",
    { class: "pane" },
    h("div", { class: "bar" }, search, h("label", { class: "check" }, onlyUntaken, "With no policy")),
    notice,
    h("div", { class: "scroll" }, list, nothing),
    h("div", { class: "bar foot" }, totals, action("Add messages…", askForMessages, "quiet")),
  );
  const both = h("div", { class: "split messages" }, left, pane.element);
  const start = welcome();
  const element = h("div", { class: "view" });
  roving(list, "[role=treeitem]");

  /**
   * @param {string} key
   * @param {string} how
   */
  function act(key, how) {
    const row = lines.get(key)?.row;
    if (!row) return;
    if (row.more > 0) pages.set(row.path, (pages.get(row.path) ?? 1) + 1);
    else if (how === "ArrowLeft" || how === "ArrowRight") pages.set(row.path, Number(how === "ArrowRight"));
    else if (row.isTopic && how !== "toggle") pane.show(row.path);
    else pages.set(row.path, Number(!row.isOpen));
    refreshTree();
  }

  /** @param {string} key */
  function newLine(key) {
    return h("div", {
      role: "treeitem",
      tabindex: -1,
      onmousedown: (event) => act(key, event.target.matches(".twisty") ? "toggle" : "click"),
      onkeydown: (event) => {
        if (!["Enter", " ", "ArrowLeft", "ArrowRight"].includes(event.key)) return;
        event.preventDefault();
        act(key, event.key);
      },
    });
  }

  /** @param {TopicRow[]} rows */
  function drawRows(rows) {
    const old = lines;
    lines = new Map();
    for (const [place, row] of rows.entries()) {
      const key = `${row.more > 0} ${row.path}`;
      const line = old.get(key)?.element ?? newLine(key);
      lines.set(key, { element: line, row });
      line.style.setProperty("--depth", String(row.depth));
      line.ariaLevel = String(row.depth + 1);
      line.ariaLabel = row.more > 0 ? null : row.path;
      line.ariaExpanded = row.isOpen === null ? null : String(row.isOpen);
      line.ariaSelected = String(row.isTopic && row.path === pane.name());
      const traffic = rate(row.rate) || counted(row.messages, "msg");
      update(
        line,
        [row.label, row.more, row.topics, row.untaken, row.rejected, row.policies, row.isOpen, traffic],
        () =>
          row.more > 0
            ? [
                h("span", { class: "twisty" }),
                h("span", { class: "link" }, `Show more of the other ${number(row.more)}`),
              ]
            : [
                h("span", { class: "twisty" }),
                h("span", { class: "name", title: row.path }, row.label || "(empty)"),
                row.isOpen === false && h("span", { class: "muted count" }, counted(row.topics, "topic")),
                (row.isOpen !== true || row.isTopic) && badge(row),
                h("span", { class: "rate" }, traffic),
              ],
      );
      if (list.children[place] !== line) list.insertBefore(line, list.children[place] ?? null);
    }
    for (const [key, line] of old) if (!lines.has(key)) line.element.remove();
    if (!list.querySelector("[tabindex='0']")) list.firstElementChild?.setAttribute("tabindex", "0");
  }

  const refreshTree = latest(async () => {
    /** @type {import("../../types.js").Topics} */
    const tree = await call("topics", {
      pages: Object.fromEntries(pages),
      search: search.value,
      onlyUntaken: onlyUntaken.checked,
    });
    const first = tree.rows.find((row) => row.isTopic);
    if (wanted !== null || (pane.name() === null && first)) pane.show(wanted ?? first?.path ?? "");
    wanted = null;
    drawRows(tree.rows);
    const leftOut = tree.leftOut > 0 && `${number(tree.leftOut)} messages on further topics are left out`;
    fill(
      totals,
      [counted(tree.topics, "topic"), counted(tree.messages, "message"), rate(tree.rate), leftOut]
        .filter(Boolean)
        .join(" · "),
    );
    const failure = overview.broker?.failure;
    const broken = overview.policies.find((file) => file.isBroken)?.name;
    update(notice, [tree.untaken, failure, broken], () => [
      broken &&
        callout(
          "bad",
          h("span", {}, `${broken} has an error.`),
          action("Open it", () => open({ kind: "file", name: broken })),
        ),
      failure && callout("bad", h("span", {}, failure), action("Change…", askForBroker)),
      tree.untaken > 0 &&
        callout(
          "warn",
          h("span", {}, `${counted(tree.untaken, "topic has", "topics have")} no policy.`),
          action("Suggest policies…", askToAdopt),
        ),
    ]);
    update(nothing, [tree.found > 0, tree.topics > 0], () => {
      if (tree.found > 0) return null;
      if (tree.topics > 0) return empty("No topic matches", "Change the search, or clear it.");
      return empty(
        "Waiting for messages",
        "Each topic shows here with its first message. If none comes, the broker may limit what this user can read.",
      );
    });
  });

  async function refresh() {
    const isUnused = overview.topics === 0 && (!overview.broker || (start.isConnected && !overview.broker.isConnected));
    const content = isUnused ? start : both;
    if (content.parentNode !== element) fill(element, content);
    if (!isUnused) await Promise.all([refreshTree(), pane.refresh()]);
  }
  events.addEventListener("topic", () => setTimeout(refresh));
  return { element, refresh };
}
