// Writes a policy's file, and replays the rejects that it mends.

import { call } from "../../api.js";
import { h } from "../../dom.js";
import { counted, number } from "../../format.js";
import { action, dialog, field, form, toast } from "../../parts/notices.js";
import { overview, refreshOverview } from "../../shell.js";
import { choose, persist } from "./drafts.js";

/** @typedef {import("./drafts.js").Draft} Draft */

/**
 * @param {Draft} draft
 * @param {{path?: string, caseOf?: string | null, overwrites?: boolean}} [how]
 * @returns {Promise<boolean>} Whether it was saved.
 */
export async function save(draft, { path = draft.document.path, caseOf = null, overwrites = false } = {}) {
  const sent = { ...draft.document, path };
  const answer = await call("save", { document: sent, overwrites, caseOf });
  if (answer.conflict)
    return askToOverwrite(draft, path, answer.conflict, () => save(draft, { path, caseOf, overwrites: true }));
  // What was typed meanwhile stays.
  const text = draft.document.text === sent.text ? answer.document.text : draft.document.text;
  Object.assign(draft, { document: { ...answer.document, text }, opened: answer.document.text });
  persist();
  await refreshOverview();
  const next = overview.isStoring
    ? " Storing goes on with it."
    : overview.broker
      ? " Start storing under Service."
      : "";
  toast(
    answer.warning ?? `Saved ${path}${answer.case ? ` and ${answer.case}` : ""}.${next}`,
    answer.warning ? "bad" : "good",
  );
  return true;
}

/**
 * @param {Draft} draft
 * @param {string} path
 * @param {string} conflict
 * @param {() => Promise<boolean>} overwrite
 * @returns {Promise<boolean>}
 */
function askToOverwrite(draft, path, conflict, overwrite) {
  const isNew = draft.document.version === null;
  const cause = isNew ? "is there already" : `was ${conflict} on disk after you opened it`;
  return new Promise((resolve) => {
    const element = dialog(isNew ? "That file exists" : "The file has changed", (close, cancel) =>
      form(
        [h("p", {}, h("code", {}, path), ` ${cause}. Saving puts your text in its place.`)],
        "Overwrite it",
        () => overwrite().then(resolve).then(close),
        !isNew && conflict === "changed" && action("Drop my changes", () => revert(draft).then(close)),
        cancel,
      ),
    );
    element.addEventListener("close", () => resolve(false));
  });
}

/**
 * Goes back to what is on disk. A new policy is closed.
 * @param {Draft} draft
 */
export async function revert(draft) {
  const { name } = draft.document;
  const isListed = overview.policies.some((file) => file.name === name);
  const { document } = isListed ? await call("open", { kind: "file", name }) : { document: null };
  choose(document ? { document, opened: document.text, source: draft.source } : undefined, draft);
}

/**
 * @param {Draft} draft
 * @param {{id: string, count: number}} set
 * @param {() => void} done
 */
export function askToSave(draft, set, done) {
  const isNew = draft.document.version === null;
  const path = h("input", { required: true, value: draft.document.path, readonly: !isNew, spellcheck: "false" });
  const keeps = h("input", { type: "checkbox", checked: set.count > 0, disabled: set.count === 0 });
  const content = [
    field("File", path),
    h("label", { class: "check" }, keeps, "Keep samples as a test case"),
    h(
      "p",
      { class: "muted" },
      "With a case, ",
      h("code", {}, "rowcast test"),
      " tells you when a later change gives other rows. It holds up to 20 of the messages, and replaces the one that was kept before.",
    ),
  ];
  dialog("Save the policy", (close, cancel) =>
    form(
      content,
      "Save",
      async () =>
        (await save(draft, { path: path.value.trim(), caseOf: keeps.checked ? set.id : null })) && (close(), done()),
      cancel,
    ),
  );
}

/**
 * @param {import("../../types.js").Cause} cause
 * @returns {Promise<boolean>} Whether none is left.
 */
export async function replay(cause) {
  /** @type {{mended: number, rows: number, staying: [number, string][]}} */
  const { mended, rows, staying } = await call("replay", cause);
  const left = staying.map(([count, reason]) => ` ${number(count)} ${reason}.`).join("");
  toast(`Mended ${counted(mended, "reject")}, and stored ${counted(rows, "row")}.${left}`, mended > 0 ? "good" : "bad");
  return staying.length === 0;
}
