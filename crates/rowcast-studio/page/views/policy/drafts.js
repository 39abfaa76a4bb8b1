// The policies that are open. The browser keeps those that are not saved, so they outlast a reload.

import { call } from "../../api.js";
import { toast } from "../../parts/notices.js";
import { events, go, recall, remember } from "../../shell.js";

/**
 * @typedef {object} Draft
 * @property {import("../../types.js").PolicyDocument} document
 * @property {string} opened The text as it was opened or saved.
 * @property {import("../../types.js").Source} source Where its samples come from.
 */

/** @typedef {{all: Draft[], current: number}} Drafts */

/** @type {Drafts | undefined} */
let known;

export function drafts() {
  return (known ??= recall("drafts", /** @type {Drafts} */ ({ all: [], current: -1 })));
}

/** @returns {Draft | undefined} */
export const current = () => drafts().all[drafts().current];

/** @param {Draft} draft */
export const isEdited = (draft) => draft.document.text !== draft.opened;

/** @param {Draft} draft */
export const isUnsaved = (draft) => isEdited(draft) || draft.document.name === null;

export function persist() {
  if (!remember("drafts", drafts()))
    toast("The browser has no room for unsaved work. Save it before you reload.", "bad");
}

/**
 * Only those that were edited stay open beside it.
 * @param {Draft | undefined} draft
 * @param {Draft} [dropped]
 */
export function choose(draft, dropped) {
  const all = drafts().all.filter((it) => it !== draft && it !== dropped && isEdited(it));
  known = { all: draft ? [draft, ...all] : all, current: draft || all.length > 0 ? 0 : -1 };
  persist();
  events.dispatchEvent(new Event("draft"));
}

/**
 * Shows a policy, with any unsaved work on it.
 * @param {Record<string, string>} opening
 * @param {import("../../types.js").Source} [samples] In place of its own.
 */
export async function open(opening, samples) {
  const { document, source } = await call("open", opening);
  const isSame = (/** @type {Draft} */ it) =>
    isEdited(it) && it.document.name === document.name && it.document.path === document.path;
  const draft = drafts().all.find(isSame) ?? { document, opened: document.text, source };
  draft.source = samples ?? source;
  choose(draft);
  go("policy");
}
