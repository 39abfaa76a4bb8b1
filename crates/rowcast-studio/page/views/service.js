// Service: starts and stops storing, and shows how it goes.

import { call, latest } from "../api.js";
import { h, prose, update } from "../dom.js";
import { bytes, counted, duration, number, roughly } from "../format.js";
import { action, callout, toast } from "../parts/notices.js";
import { go, overview, refreshOverview } from "../shell.js";
import { showTable } from "./data/index.js";
import { askForBroker } from "./messages/sources.js";

/** @typedef {import("../types.js").Status} Status */
/** @typedef {import("../dom.js").Child} Child */

/** Rates are those of so many seconds. */
const RECENT = 5;
const BARS = 60;

/**
 * @param {string} label
 * @param {string} value
 * @param {Child} detail
 * @param {number[]} [history]
 */
function tile(label, value, detail, history) {
  const most = Math.max(1, ...(history ?? []));
  const bars =
    history &&
    [...new Array(BARS).fill(0), ...history].slice(-BARS).map((count) => {
      const bar = h("i");
      bar.style.height = `${(100 * count) / most}%`;
      return bar;
    });
  return h(
    "div",
    { class: "card tile" },
    h("h2", {}, label),
    h("b", {}, value),
    h("small", { class: "muted" }, detail),
    bars && h("div", { class: "bars" }, bars),
  );
}

/** @param {Status} status */
function tiles({ isRunning, history, messages, rows, rejects, backlogBytes, commitMillis }) {
  /** @type {(label: string, place: number, total: number) => HTMLElement} */
  const rate = (label, place, total) => {
    const counts = history.map((second) => second[place]);
    const recent = counts.slice(-RECENT);
    const mean = recent.reduce((sum, count) => sum + count, 0) / Math.max(1, recent.length);
    return tile(label, isRunning ? roughly(mean) : "–", `${number(total)} in this run`, counts);
  };
  const commit =
    isRunning && commitMillis !== null
      ? `The last commit took ${duration(commitMillis / 1000)}`
      : "What waits for the store";
  return [
    rate("Messages a second", 0, messages),
    rate("Rows a second", 1, rows),
    tile("Lag", !isRunning ? "–" : backlogBytes > 0 ? bytes(backlogBytes) : "None", commit),
    tile("Rejects", number(rejects), rejects > 0 ? h("a", { href: "#rejects" }, "See why") : "In this run"),
  ];
}

/**
 * @param {string} title
 * @param {string} text
 */
function snippet(title, text) {
  const copy = action("Copy", () => navigator.clipboard.writeText(text).then(() => toast("Copied.")), "quiet");
  copy.ariaLabel = copy.dataset.key = `Copy ${title}`;
  return h("div", { class: "snippet" }, h("div", {}, h("h3", {}, title), copy), h("pre", { tabindex: 0 }, text));
}

/**
 * @param {string} title
 * @param {string} none
 * @param {Child[][]} lines
 */
function listing(title, none, lines) {
  const line = (/** @type {Child[]} */ [name, figure]) =>
    h("li", {}, h("span", {}, name), h("span", { class: "muted" }, figure));
  return [
    h("h2", {}, title),
    lines.length > 0 ? h("ul", { class: "figures" }, lines.map(line)) : h("p", { class: "muted" }, none),
  ];
}

/** @returns {import("../types.js").View} */
export function serviceView() {
  const [head, faults, figures, byHand] = ["card head", "faults", "tiles", "card"].map((name) =>
    h("div", { class: name }),
  );
  const [tables, silent] = [h("section", { class: "card" }), h("section", { class: "card" })];
  const element = h(
    "div",
    { class: "view scroll" },
    h("div", { class: "page" }, head, faults, figures, h("div", { class: "pair" }, tables, silent), byHand),
  );
  let refusal = "";

  /** @param {string} request */
  async function turn(request) {
    refusal = await call(request).then(
      () => "",
      (error) => error.message,
    );
    await refreshOverview();
    await refresh();
  }

  async function load() {
    const { messages, rows, rejects } = await call("load");
    toast(
      messages === 0
        ? "The store has these files already."
        : `Stored ${counted(rows, "row")} from ${counted(messages, "message")}, with ${counted(rejects, "reject")}.`,
    );
    go("data");
  }

  /** @param {Status} status */
  function heading({ isRunning, isReady, stores }) {
    const { broker, policies, hasInputs } = overview;
    const route = `${broker ? `from ${broker.address} ` : ""}into ${stores.join(" and ")}, with ${counted(policies.length, "policy", "policies")}`;
    const loading =
      hasInputs && policies.length > 0 && !isRunning && action("Store the files", load, broker ? "" : "primary");
    /** @type {[string, string, ...Child[]]} */
    let parts = [
      "Not storing",
      `Messages will go ${route}. Each is stored exactly once.`,
      action("Start storing", () => turn("start"), "primary"),
    ];
    if (isRunning) {
      parts = [
        isReady ? "Storing" : "Connecting…",
        `Messages go ${route}.`,
        action("See the data", () => go("data")),
        action("Stop storing", () => turn("stop"), "danger"),
      ];
    } else if (policies.length === 0) {
      parts = [
        "Nothing to store yet",
        "Storing needs a saved policy. Choose a topic, and make one for it.",
        action("Choose a topic", () => go("messages"), "primary"),
      ];
    } else if (!broker) {
      parts = [
        "No broker yet",
        `Connect to one, and its messages can go ${route}.`,
        action("Connect…", askForBroker, loading ? "" : "primary"),
      ];
    }
    const [title, text, ...actions] = parts;
    const words = h(
      "div",
      {},
      h("h1", { class: isRunning && isReady ? "live" : null }, title),
      h("p", { class: "muted" }, text),
    );
    return [words, h("div", { class: "actions" }, loading, actions)];
  }

  const refresh = latest(async () => {
    /** @type {Status} */
    const status = await call("service");
    const problems = [refusal, status.failure, ...(status.isReady ? status.problems : [])].filter(Boolean);
    update(
      head,
      [status.isRunning, status.isReady, status.stores, overview.broker?.address, overview.policies.length],
      () => heading(status),
    );
    update(faults, problems, () => problems.map((text) => callout("bad", h("span", { role: "alert" }, prose(text)))));
    update(figures, status, () => tiles(status));
    /** @param {string} name */
    const link = (name) =>
      h(
        "a",
        { href: "#data", "data-key": name, onmousedown: () => showTable(name), onclick: () => showTable(name) },
        name,
      );
    update(tables, status.tables, () =>
      listing(
        "Rows in this run",
        "Each table that gets rows shows here.",
        status.tables.map((it) => [link(`${it.dbms}.${it.table}`), number(it.rows)]),
      ),
    );
    const quiet = status.silent.map(({ topic, usual, since }) => [
      topic,
      `for ${duration(Math.floor(since))}, usually ${duration(usual)}`,
    ]);
    const title = status.silentCount > 0 ? counted(status.silentCount, "silent topic") : "Silent topics";
    update(silent, [title, quiet], () =>
      listing(title, "None. A topic shows here when it has paused for five times as long as usual.", quiet),
    );
    update(byHand, [status.command, status.unit, status.needsPassword], () => [
      h("h2", {}, "The same without this page"),
      h(
        "p",
        { class: "muted" },
        "Storing from here ends with the studio. To store for good, stop it here and run the command, which goes on where this left off.",
        status.needsPassword && [" Give it the broker's password in ", h("code", {}, "ROWCAST_MQTT_PASSWORD"), "."],
      ),
      snippet("the command", status.command),
      snippet("the systemd unit", `# /etc/systemd/system/rowcast.service\n${status.unit}`),
    ]);
  });
  return { element, refresh };
}
