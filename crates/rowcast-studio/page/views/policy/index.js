// Policy: a sample, the policy and its rows, side by side and in step.

import { Refusal, call, latest } from "../../api.js";
import { fill, h, prose, update } from "../../dom.js";
import { counted, number } from "../../format.js";
import { action, callout, dialog, empty, form, toast } from "../../parts/notices.js";
import { events, go, overview } from "../../shell.js";
import { readyChoices } from "../messages/sources.js";
import { choose, current, drafts, isEdited, isUnsaved, open, persist } from "./drafts.js";
import { editor } from "./editor.js";
import { formPane } from "./form.js";
import { history } from "./history.js";
import { rowsPane } from "./rows.js";
import { samplePane } from "./sample.js";
import { askToSave, replay, revert, save } from "./saving.js";

/** @typedef {import("./drafts.js").Draft} Draft */
/** @typedef {import("../../types.js").Preview} Preview */
/** @typedef {import("../../types.js").Token} Token */

function askForReady() {
  dialog("Start from a ready policy", (close, cancel) => [readyChoices(close), h("div", { class: "actions" }, cancel)]);
}

/** @param {Draft} draft */
function askToRevert(draft) {
  if (!isEdited(draft)) return revert(draft);
  dialog("Drop your changes?", (close, cancel) =>
    form(
      [
        h(
          "p",
          {},
          "What you have changed in ",
          h("code", {}, draft.document.path),
          " since it was saved will be lost.",
        ),
      ],
      "Drop them",
      () => revert(draft).then(close),
      cancel,
    ),
  );
}

/** @param {Draft} draft */
function chooser(draft) {
  const openDrafts = drafts().all;
  const files = overview.policies.filter((file) => openDrafts.every((it) => it.document.name !== file.name));
  const choices = [
    ...openDrafts.map((it) => ({
      label: (it.document.name ?? it.document.path) + (it !== draft ? " (unsaved)" : ""),
      pick: () => choose(it),
    })),
    ...files.map(({ name, isBroken }) => ({
      label: name + (isBroken ? " (has an error)" : ""),
      pick: () => open({ kind: "file", name }),
    })),
  ];
  const options = choices.map(({ label }, place) => h("option", { selected: openDrafts[place] === draft }, label));
  return h(
    "select",
    {
      "aria-label": "Policy file",
      "data-key": "file",
      onchange: (event) => choices[event.target.selectedIndex].pick(),
    },
    options,
  );
}

/**
 * The panes of one open policy.
 * @param {Draft} draft
 */
function workbench(draft) {
  let set = { id: "", count: 0 };
  /** @type {Preview | null} */
  let preview = null;
  let policy = 0;
  /** @type {string | null} */
  let column = draft.source.cause?.column ?? null;
  let isSameSubject = false;
  /** @type {Promise<unknown>} Changes are made one after the other. */
  let queue = Promise.resolve();
  const past = history();

  const toolbar = h("div", { class: "bar toolbar" });
  const mending = h("div");
  const problems = h("div", { class: "problems" });
  const sample = samplePane({
    change: (it) => change(() => it).then((fault) => fault && toast(fault, "bad")),
    onTurn: () => refresh(),
    resample,
  });
  const inspector = formPane({ change, select: (place, name) => select(place, name, true), selected: () => column });
  const text = editor({
    onInput: (next) => setText(next, "typing"),
    onCaret: selectAt,
    complete: (whole, caret) => call("complete", { text: whole, caret, set: set.id }),
  });
  const rows = rowsPane({
    async trace(origin, name) {
      const found = (await call("origin", { document: draft.document, set: set.id, origin, column: name })).origin;
      sample.turnTo(origin[0]);
      if (found)
        select(Math.max(0, preview?.policies?.findIndex((it) => it.id === found.policy) ?? 0), found.column, true);
      return found;
    },
    point,
  });
  const middle = h(
    "section",
    { class: "pane text", "aria-label": "Policy" },
    inspector.element,
    text.element,
    problems,
  );
  const element = h(
    "div",
    { class: "workbench", onkeydown },
    toolbar,
    mending,
    h("div", { class: "panes" }, sample.element, middle, rows.element),
  );

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    const work =
      key && { s: saveNow, y: () => travel(past.redo), z: () => travel(event.shiftKey ? past.redo : past.undo) }[key];
    if (!work) return;
    event.preventDefault();
    work();
  }

  /** @param {(text: string) => string} step */
  function travel(step) {
    isSameSubject = false;
    setText(step(draft.document.text), null);
  }

  /**
   * @param {string} next
   * @param {string | null} kind For the history, unless it comes from there.
   */
  function setText(next, kind) {
    if (kind !== null && next !== draft.document.text) past.note(draft.document.text, kind);
    draft.document.text = next;
    text.setText(next);
    const shown = refresh();
    persist();
    drawToolbar();
    return shown;
  }

  /**
   * @param {() => object} make
   * @param {string} [kind]
   * @returns {Promise<string | null>}
   */
  function change(make, kind = "") {
    const apply = async () => {
      const before = draft.document.text;
      const answer = await call("change", { text: before, policy, change: make(), set: set.id });
      if (before !== draft.document.text) return null;
      column = answer.column;
      isSameSubject &&= kind !== "";
      setText(answer.text, kind).then(() => kind === "" && select(policy, column, true));
      return null;
    };
    const done = queue.then(apply).catch((error) => (error instanceof Refusal ? error.message : Promise.reject(error)));
    queue = done.catch(() => null);
    return done;
  }

  /**
   * @param {number} place
   * @param {string | null} name
   * @param {boolean} reveals
   */
  function select(place, name, reveals) {
    const isOther = place !== policy;
    isSameSubject &&= !isOther && name === column;
    [policy, column] = [place, name];
    drawSelection();
    const owner = preview?.policies?.[policy];
    const span = (owner?.columns.find((it) => it.name === name) ?? owner)?.span;
    if (reveals && span) text.reveal(span[0]);
    if (reveals) rows.reveal(name);
    if (isOther) refresh();
  }

  /**
   * Shows a sample, and the entry that makes a column.
   * @param {number | null} index
   * @param {string | null} name
   */
  function point(index, name) {
    if (index !== null) sample.turnTo(index);
    const has = (/** @type {import("../../types.js").PolicyForm | undefined} */ it) =>
      it?.columns.some((other) => other.name === name);
    const place = has(preview?.policies?.[policy]) ? policy : (preview?.policies?.findIndex(has) ?? -1);
    select(place < 0 ? policy : place, place < 0 ? "*" : name, true);
  }

  /** @param {number} caret */
  function selectAt(caret) {
    const holds = (/** @type {{span: number[]}} */ { span }) => span[0] <= caret && caret <= span[1];
    const place = preview?.policies?.findIndex(holds) ?? -1;
    if (place >= 0) select(place, preview?.policies?.[place].columns.find(holds)?.name ?? null, false);
  }

  function drawSelection() {
    if (!preview) return;
    policy = Math.max(0, Math.min(policy, (preview.policies?.length ?? Infinity) - 1));
    const chosen = preview.policies?.[policy]?.columns.find((it) => it.name === column);
    /** @type {Token[]} */
    const marks = chosen ? [[chosen.span, "chosen"]] : [];
    for (const { span, isError } of preview.problems) {
      if (span)
        marks.push([
          [Math.min(span[0], draft.document.text.length - 1), Math.max(span[1], span[0] + 1)],
          isError ? "error" : "warning",
        ]);
    }
    text.decorate({ tokens: preview.tokens, marks });
    inspector.show(preview.policies, policy, isSameSubject);
    isSameSubject = true;
    sample.mark({ preview, selected: column });
  }

  const refresh = latest(async () => {
    const document = { ...draft.document };
    /** @type {Preview} */
    const answer = await call("preview", { document, set: set.id, sample: sample.index(), policy });
    if (answer.samples !== set.count) return void resample();
    rows.show(answer, sample.index());
    // Its places are those of an older text, and the next answer is on its way.
    if (document.text !== draft.document.text) return;
    const isFirst = preview === null;
    preview = answer;
    drawSelection();
    if (isFirst && column !== null) point(null, column);
    update(problems, answer.problems, () =>
      answer.problems.map(({ isError, message, help, span, line }) =>
        h(
          "button",
          { class: isError ? "bad" : "warn", onclick: () => span && text.select(span) },
          h("b", {}, `${isError ? "Error" : "Warning"}${line ? ` in line ${line}` : ""}. `),
          prose(message),
          " ",
          h("span", { class: "muted" }, prose(help)),
        ),
      ),
    );
    countMended();
  });

  const countMended = latest(async () => {
    const { cause } = draft.source;
    if (!cause) return void update(mending, null, () => null);
    const { count, mended } = await call("mend", { cause, document: draft.document });
    const finish = async () => {
      if (isUnsaved(draft) && !(await save(draft))) return;
      if (await replay(cause)) draft.source = { kind: "policy", name: draft.document.name ?? "" };
      persist();
      await resample();
      go("rejects");
    };
    update(mending, [count, mended, isUnsaved(draft)], () =>
      callout(
        mended === 0 ? "warn" : "good",
        h(
          "span",
          {},
          h("b", {}, `This text mends ${number(mended)} of ${counted(count, "reject")}`),
          ` (${cause.code}${cause.column ? ` in ${cause.column}` : ""}). They are the samples below.`,
        ),
        mended > 0 && action(isUnsaved(draft) ? "Save and replay" : "Replay", finish, "primary"),
      ),
    );
  });

  async function resample() {
    set = await call("samples", draft.source);
    await Promise.all([sample.use(set), void refresh()]);
  }

  function saved() {
    setText(draft.document.text, null);
  }

  async function saveNow() {
    await queue;
    if (draft.document.version === null) askToSave(draft, set, saved);
    else if (await save(draft)) saved();
  }

  function drawToolbar() {
    const state = draft.document.name === null ? "New, not saved yet" : isEdited(draft) ? "Unsaved changes" : "";
    const isNew = draft.document.version === null;
    /** @type {(label: string, step: (text: string) => string, isPossible: boolean) => HTMLElement} */
    const traveller = (label, step, isPossible) =>
      h("button", { class: "quiet", "data-key": label, disabled: !isPossible, onclick: () => travel(step) }, label);
    update(toolbar, [state, isNew, past.canUndo(), past.canRedo(), overview.policies, draft.document.name], () => [
      chooser(draft),
      state && h("span", { class: "badge warn" }, state),
      action("Ready policies…", askForReady, "quiet"),
      h("span", { class: "gap" }),
      traveller("Undo", past.undo, past.canUndo()),
      traveller("Redo", past.redo, past.canRedo()),
      action(draft.document.name === null ? "Discard" : "Revert", () => askToRevert(draft), "quiet"),
      !isNew && action("Save with test case…", () => askToSave(draft, set, saved)),
      action(isNew ? "Save…" : "Save", saveNow, "primary"),
    ]);
  }

  /** Follows the file on disk while nothing is edited, and takes samples while it has none. */
  async function keepUp() {
    drawToolbar();
    if (set.count === 0 && (set.id === "" || overview.topics > 0)) await resample();
    const { name, version } = draft.document;
    if (isUnsaved(draft) || version === null || overview.policies.every((file) => file.name !== name)) return;
    const { document } = await call("open", { kind: "file", name });
    if (isUnsaved(draft) || draft.document.version !== version || document.version === version) return;
    Object.assign(draft, { document, opened: document.text });
    setText(document.text, null);
  }

  text.setText(draft.document.text);
  return { element, keepUp, draft, source: draft.source };
}

/** @returns {import("../../types.js").View} */
export function policyView() {
  const element = h("div", { class: "view" });
  /** @type {ReturnType<typeof workbench> | null} */
  let bench = null;

  const refresh = latest(async () => {
    const [first] = overview.policies;
    let fault = "";
    if (!current() && first && element.isConnected)
      await open({ kind: "file", name: first.name }).catch((error) => (fault = error.message));
    const draft = current();
    if (!draft) {
      bench = null;
      const next = action("Choose a topic", () => go("messages"), "primary");
      const others = overview.policies
        .slice(1, 6)
        .map(({ name }) => action(`Open ${name}`, () => open({ kind: "file", name })));
      const text =
        "A policy says which values of a message become which columns. Start from one of your topics, or from the ready policy of a product.";
      return update(element, [fault, overview.policies], () =>
        empty(
          fault ? "The policy cannot be opened" : "No policy yet",
          fault || text,
          next,
          action("Ready policies…", askForReady),
          ...others,
        ),
      );
    }
    if (bench?.draft !== draft || bench.source !== draft.source) {
      bench = workbench(draft);
      update(element, null, () => null);
      fill(element, bench.element);
    }
    await bench.keepUp();
  });
  events.addEventListener("draft", () => element.isConnected && refresh());
  return { element, refresh };
}
