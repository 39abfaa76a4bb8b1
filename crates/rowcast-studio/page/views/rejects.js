// Rejects: the messages that could not be stored, by their cause.

import { Refusal, call, latest } from "../api.js";
import { h, prose, update } from "../dom.js";
import { counted, moment, number } from "../format.js";
import { action, empty } from "../parts/notices.js";
import { go } from "../shell.js";
import { open } from "./policy/drafts.js";
import { replay } from "./policy/saving.js";

/** @typedef {import("../types.js").RejectGroup} RejectGroup */

/** @returns {import("../types.js").View} */
export function rejectsView() {
  let due = 0;
  const element = h("div", { class: "view scroll", onshown: () => (due = 0) });

  /** @param {RejectGroup} group */
  function card({ cause, count, first, last, message, help, topic, payload, file }) {
    const mend =
      file &&
      action("Mend in the policy", () => open({ kind: "file", name: file }, { kind: "rejects", cause }), "primary");
    const again = action("Replay", () => replay(cause).then(load));
    for (const button of [mend, again]) if (button) button.dataset.key += JSON.stringify(cause);
    const times = count > 1 && moment(first) !== moment(last) ? `${moment(first)} to ${moment(last)}` : moment(last);
    return h(
      "article",
      { class: "card group" },
      h("div", { class: "count" }, h("b", {}, number(count)), h("span", { class: "badge bad" }, cause.code)),
      h(
        "div",
        {},
        h(
          "h2",
          {},
          cause.column ? ["Column ", h("code", {}, cause.column)] : "The whole message",
          cause.policy && [" in ", h("code", {}, cause.policy)],
        ),
        h("p", {}, prose(message)),
        h("p", { class: "muted" }, prose(help)),
        h("pre", {}, topic && h("span", { class: "muted" }, `${topic}  `), payload),
        h("small", { class: "muted" }, `Received ${times}${file ? "" : " · Its policy is not in this project"}`),
      ),
      h("div", { class: "actions" }, mend, again),
    );
  }

  const load = latest(async () => {
    const started = performance.now();
    due = Infinity;
    try {
      /** @type {{groups: RejectGroup[]}} */
      const { groups } = await call("rejects");
      const total = groups.reduce((sum, group) => sum + group.count, 0);
      const lead =
        "These messages are kept, and nothing of them is lost. Mend the policy, and replay them to store their rows.";
      const none =
        "A message that does not suit its policy is kept here with the reason, until you mend the policy and replay it.";
      update(element, groups, () =>
        groups.length === 0
          ? empty(
              "No rejects",
              none,
              action("Look at the data", () => go("data")),
            )
          : h(
              "div",
              { class: "page" },
              h("h1", {}, `${counted(total, "reject")}, with ${counted(groups.length, "cause")}`),
              h("p", { class: "lead" }, lead),
              groups.map(card),
            ),
      );
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      update(element, error.message, () =>
        empty("The rejects cannot be read", error.message, action("Try again", load, "primary")),
      );
    } finally {
      // Reading them must not keep the machine busy.
      due = performance.now() + Math.max(1900, 10 * (performance.now() - started));
    }
  });

  return { element, refresh: async () => void (performance.now() > due && load()) };
}
