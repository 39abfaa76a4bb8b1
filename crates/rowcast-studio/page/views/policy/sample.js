// One sample at a time, as a tree to pick columns from.

import { call, latest } from "../../api.js";
import { fill, h } from "../../dom.js";
import { number } from "../../format.js";
import { action, empty } from "../../parts/notices.js";
import { tree } from "../../parts/tree.js";
import { askForMessages } from "../messages/sources.js";

/**
 * @param {object} owner
 * @param {(change: object) => void} owner.change
 * @param {() => void} owner.onTurn
 * @param {() => Promise<void>} owner.resample
 */
export function samplePane({ change, onTurn, resample }) {
  let set = { id: "", count: 0 };
  let index = 0;
  /** @type {{preview: import("../../types.js").Preview | null, selected: string | null}} */
  let marks = { preview: null, selected: null };
  const place = h("span", { class: "muted place" });
  const previous = h(
    "button",
    { class: "quiet icon", "aria-label": "Previous sample", onclick: () => turnTo(index - 1) },
    "‹",
  );
  const next = h("button", { class: "quiet icon", "aria-label": "Next sample", onclick: () => turnTo(index + 1) }, "›");
  const fresh = h(
    "button",
    { class: "quiet icon", "aria-label": "Take fresh samples", title: "Take fresh samples", onclick: resample },
    "↻",
  );
  const content = h("div", { class: "scroll" });
  const element = h(
    "section",
    { class: "pane sample", "aria-label": "Sample" },
    h("div", { class: "bar" }, h("h2", {}, "Sample"), previous, place, next, fresh),
    content,
  );

  /** Names the column of each value and level that has one. */
  function mark() {
    const { preview, selected } = marks;
    const names = new Map([
      ...(preview?.picked ?? []).map(([steps, name]) => /** @type {const} */ ([JSON.stringify(steps), name])),
      ...(preview?.levels ?? []).map(([level, name]) => /** @type {const} */ ([`level ${level}`, name])),
    ]);
    for (const line of content.querySelectorAll("button[data-steps]")) {
      const name = names.get(line.getAttribute("data-steps") ?? "");
      line.classList.toggle("picked", name !== undefined);
      line.classList.toggle("selected", name === selected);
      const hint = line.querySelector(".hint:not(.always)");
      if (hint) hint.textContent = name ?? "+ Column";
    }
  }

  const load = latest(async () => {
    /** @type {{message: import("../../types.js").Message | null}} */
    const { message } = await call("sample", { set: set.id, index });
    fill(place, set.count > 0 ? `${number(index + 1)} of ${number(set.count)}` : "none");
    previous.disabled = next.disabled = set.count < 2;
    if (!message) {
      return void fill(
        content,
        empty(
          "No sample yet",
          "Wait for a message and take fresh samples, or add one.",
          action("Add messages…", askForMessages),
        ),
      );
    }
    /** @type {(text: string, level: number) => HTMLElement} */
    const levelButton = (text, level) =>
      h(
        "button",
        {
          "data-steps": `level ${level}`,
          "aria-label": `Column for topic level ${text}`,
          title: "Make this level a column",
          onclick: () => change({ kind: "add_level", level }),
        },
        text || " ",
      );
    const picking = {
      onValue: (/** @type {unknown} */ steps) => change({ kind: "add_value", steps }),
      onList: (/** @type {unknown} */ steps) => change({ kind: "walk_over", steps }),
    };
    fill(
      content,
      h(
        "p",
        { class: "muted note" },
        message.topic === null
          ? "Click a value to make it a column."
          : "Click a value, or a level of the topic, to make it a column.",
      ),
      message.topic !== null && h("div", { class: "levels" }, message.topic.split("/").map(levelButton)),
      message.fault && h("p", { class: "fault note" }, message.fault),
      message.trees.length > 0 ? tree(message.trees[0], picking) : h("pre", { class: "note" }, message.raw),
    );
    mark();
  });

  /** @param {number} wanted */
  function turnTo(wanted) {
    const before = index;
    index = (wanted + set.count) % set.count || 0;
    if (index !== before) Promise.all([load(), onTurn()]);
  }

  return {
    element,
    turnTo,
    index: () => index,
    /** @param {typeof set} taken */
    use(taken) {
      [set, index] = [taken, 0];
      return load();
    },
    /** @param {typeof marks} next */
    mark(next) {
      marks = next;
      mark();
    },
  };
}
