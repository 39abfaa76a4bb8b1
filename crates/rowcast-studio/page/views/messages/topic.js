// One topic: which policy takes it, or which could, and its recent payloads.

import { call, latest } from "../../api.js";
import { fill, h, prose, update } from "../../dom.js";
import { bytes, counted, moment, rate } from "../../format.js";
import { action, callout, dialog, empty, form, toast } from "../../parts/notices.js";
import { tree } from "../../parts/tree.js";
import { go, overview, refreshOverview } from "../../shell.js";
import { open } from "../policy/drafts.js";

/** @typedef {import("../../types.js").Suggestion} Suggestion */
/** @typedef {import("../../types.js").Topic} Topic */
/** @typedef {import("../../types.js").Message} Message */

/** @param {string | null} topic With none, every topic that has no policy. */
async function adopt(topic) {
  const { files, warning } = await call("adopt", { topic });
  await refreshOverview();
  const next = overview.isStoring ? "" : " Start storing under Service.";
  toast(
    warning ?? `Added ${files.length === 1 ? files[0] : counted(files.length, "policy", "policies")}.${next}`,
    warning ? "bad" : "good",
  );
}

export async function askToAdopt() {
  /** @type {{kinds: Suggestion[]}} */
  const { kinds } = await call("suggest");
  if (kinds.length === 0)
    return toast("Messages with no topic get their policy one file at a time. Choose one in the list.", "bad");
  /** @param {Suggestion} kind */
  const line = ({ id, isReady, filters, topics }) =>
    h(
      "li",
      {},
      h("b", {}, id),
      h("span", { class: `badge ${isReady ? "good" : ""}` }, isReady ? "ready policy" : "draft"),
      h("span", { class: "muted" }, counted(topics, "topic")),
      h("code", {}, filters.slice(0, 4).join("  ") + (filters.length > 4 ? " …" : "")),
    );
  const text =
    "These store every topic that has no policy yet. Each gets a file in the project and a test case, and you can change it later.";
  dialog("Suggested policies", (close, cancel) =>
    form(
      [h("p", { class: "muted" }, text), h("ul", { class: "suggestions" }, kinds.map(line))],
      `Add ${counted(kinds.length, "policy", "policies")}`,
      () =>
        adopt(null)
          .then(close)
          .then(() => go("service")),
      cancel,
    ),
  );
}

/**
 * @param {string} topic
 * @param {Suggestion | null} kind
 * @param {() => Promise<void>} refresh
 */
function offer(topic, kind, refresh) {
  const scope = kind?.filters.length
    ? [" for ", h("code", {}, kind.filters[0]), kind.topics > 1 && ` (${counted(kind.topics, "topic")})`]
    : [];
  const text = !kind
    ? []
    : kind.isReady
      ? [" The ready policy ", h("b", {}, kind.id), " knows it."]
      : [" A draft with all of its values is ready", ...scope, "."];
  return callout(
    "warn stacked",
    h("p", {}, h("b", {}, "No policy takes this yet."), text),
    h(
      "div",
      { class: "actions" },
      action(
        kind?.isReady ? `Open ${kind.id}` : "Open the draft",
        () => open({ kind: "suggestion", topic }),
        "primary",
      ),
      action("Pick columns myself", () => open({ kind: "blank", topic })),
      action("Add it as it is", () => adopt(topic).then(refresh)),
    ),
  );
}

/** @param {Topic} topic */
function takers({ policies, reject }) {
  const files = overview.policies.filter((file) => file.ids.some((id) => policies.includes(id)));
  const buttons = files.map(({ name }) => action(`Open ${name}`, () => open({ kind: "file", name })));
  const taken = policies.length > 0 && `Taken by ${policies.join(", ")}.`;
  if (reject) return callout("bad", h("span", {}, taken, prose(` A recent message is rejected: ${reject}`)), buttons);
  return callout(
    "good",
    h("span", {}, taken || "A policy asks for this topic, and leaves its recent messages out."),
    buttons,
  );
}

/**
 * @param {Message} message
 * @param {boolean} isRaw
 */
function card({ received, format, bytes: size, raw, trees, fault }, isRaw) {
  const content =
    size === 0
      ? h("p", { class: "muted" }, "It is empty.")
      : isRaw || trees.length === 0
        ? h("pre", {}, raw)
        : trees.map((root) => tree(root));
  const title = h("h3", {}, moment(received), h("span", { class: "muted" }, `${format} · ${bytes(size)}`));
  return h("article", { class: "card message" }, title, fault && h("p", { class: "fault" }, fault), content);
}

export function topicPane() {
  /** @type {string | null} */
  let name = null;
  /** @type {Suggestion | null | undefined} Until it is asked for, undefined. */
  let suggestion;
  const title = h("h2", { class: "topic" });
  const traffic = h("span", { class: "muted" });
  const isRaw = h("input", { type: "checkbox", onchange: () => refresh() });
  const isPaused = h("input", { type: "checkbox" });
  const fate = h("div");
  const messages = h("div", { class: "scroll padded", tabindex: 0, role: "region", "aria-label": "Recent messages" });
  const bar = h(
    "div",
    { class: "bar" },
    title,
    traffic,
    h("label", { class: "check" }, isRaw, "Raw"),
    h("label", { class: "check" }, isPaused, "Pause"),
  );
  const element = h(
    "section",
    { class: "pane" },
    empty("Choose a topic", "Its recent messages show here, with the policy that takes them."),
  );
  /** @type {Message[]} */
  let shown = [];

  const refresh = latest(async () => {
    const asked = name;
    if (asked === null) return;
    /** @type {Topic | null} */
    const topic = await call("topic", { name: asked }).catch(() => null);
    if (asked !== name) return;
    if (!topic) return void (name = null);
    if (!bar.isConnected) fill(element, bar, fate, messages);
    fill(title, asked).title = asked;
    fill(traffic, [counted(topic.count, "message"), rate(topic.rate)].filter(Boolean).join(" · "));
    if (!isPaused.checked || shown.length === 0) shown = topic.messages;
    update(messages, [shown, isRaw.checked], () => shown.map((message) => card(message, isRaw.checked)));
    if (topic.isTaken) suggestion = undefined;
    else if (suggestion === undefined) {
      update(fate, [asked], () =>
        callout("warn stacked", h("p", {}, h("b", {}, "No policy takes this yet."), " Looking for one…")),
      );
      const { kinds } = await call("suggest", { topic: asked });
      if (asked !== name) return;
      suggestion = kinds[0] ?? null;
    }
    update(fate, [asked, topic.isTaken, topic.policies, topic.reject, suggestion, overview.policies], () =>
      topic.isTaken ? takers(topic) : offer(asked, suggestion ?? null, refresh),
    );
  });

  /** @param {string} topic */
  function show(topic) {
    [name, suggestion, shown] = [topic, undefined, []];
    messages.scrollTop = 0;
    refresh();
  }
  return { element, refresh, show, name: () => name };
}
