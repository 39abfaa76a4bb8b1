// The policy's text. A transparent text area lies over a coloured copy, whose tokens come from the server.

import { latest } from "../../api.js";
import { fill, h } from "../../dom.js";

/** @typedef {import("../../types.js").Span} Span */
/** @typedef {import("../../types.js").Token} Token */

/**
 * Where two texts differ: the start, and the end in the first.
 * @param {string} before
 * @param {string} after
 */
function difference(before, after) {
  const most = Math.min(before.length, after.length);
  let start = 0;
  let tail = 0;
  while (start < most && before[start] === after[start]) start++;
  while (tail < most - start && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return [start, before.length - tail];
}

/**
 * For each line, its text in runs, each with its classes.
 * @param {string} text
 * @param {Token[][]} layers
 * @returns {[string, string][][]}
 */
function runsOf(text, layers) {
  const classes = new Array(text.length).fill("");
  for (const [[start, end], name] of layers.flat()) {
    for (let at = start; at < Math.min(end, text.length); at++) classes[at] += ` ${name}`;
  }
  let offset = 0;
  return text.split("\n").map((line) => {
    /** @type {[string, string][]} */
    const runs = [];
    for (let start = 0, at = 1; at <= line.length; at++) {
      if (at < line.length && classes[offset + at] === classes[offset + start]) continue;
      runs.push([line.slice(start, at), classes[offset + start]]);
      start = at;
    }
    offset += line.length + 1;
    return runs;
  });
}

/**
 * @param {object} owner
 * @param {(text: string) => void} owner.onInput
 * @param {(caret: number) => void} owner.onCaret
 * @param {(text: string, caret: number) => Promise<{span: Span, words: string[]}>} owner.complete
 */
export function editor({ onInput, onCaret, complete }) {
  let text = "";
  /** @type {{tokens: Token[], marks: Token[]}} */
  let layers = { tokens: [], marks: [] };
  /** @type {string[]} What each drawn line shows. */
  let drawn = [];
  let offer = { span: [0, 0], words: /** @type {string[]} */ ([]), chosen: 0 };
  const copy = h("div", { class: "copy", "aria-hidden": true });
  const menu = h("ul", {
    class: "completions",
    id: "completions",
    role: "listbox",
    "aria-label": "Completions",
    hidden: true,
  });
  const area = h("textarea", {
    "aria-label": "Policy text",
    spellcheck: "false",
    autocapitalize: "off",
    "aria-autocomplete": "list",
    "aria-controls": "completions",
  });
  const sheet = h("div", { class: "sheet" }, copy, area, menu);
  const element = h("div", { class: "editor" }, sheet);

  function draw() {
    const lines = runsOf(text, [layers.tokens, layers.marks]);
    const keys = lines.map((runs) => JSON.stringify(runs));
    let start = 0;
    let tail = 0;
    const most = Math.min(keys.length, drawn.length);
    while (start < most && keys[start] === drawn[start]) start++;
    while (tail < most - start && keys.at(-1 - tail) === drawn.at(-1 - tail)) tail++;
    for (let count = drawn.length - tail - start; count > 0; count--) copy.children[start].remove();
    const next = copy.children[start] ?? null;
    for (const runs of lines.slice(start, lines.length - tail)) {
      copy.insertBefore(
        h(
          "div",
          {},
          runs.map(([part, names]) => (names ? h("span", { class: names.replaceAll(" ", " t-") }, part) : part)),
        ),
        next,
      );
    }
    drawn = keys;
  }

  /**
   * Until the server has seen a text, the old colours move with it.
   * @param {string} next
   */
  function follow(next) {
    const [start, end] = difference(text, next);
    const shift = (/** @type {number} */ at) =>
      at >= end && at > start ? at + next.length - text.length : Math.min(at, start);
    /** @type {(token: Token) => Token} */
    const moved = ([[from, to], name]) => [
      [from >= end ? from + next.length - text.length : shift(from), shift(to)],
      name,
    ];
    layers = { tokens: layers.tokens.map(moved), marks: layers.marks.map(moved) };
    const caret = end + next.length - text.length;
    text = next;
    draw();
    return caret;
  }

  /** @param {number} at */
  function boxAt(at) {
    const before = text.slice(0, at).split("\n");
    const line = copy.children[before.length - 1];
    let rest = before.at(-1)?.length ?? 0;
    const walker = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
    for (let node = walker.nextNode(); node instanceof Text; node = walker.nextNode()) {
      if (rest <= node.length) {
        const range = new Range();
        range.setStart(node, rest);
        range.collapse(true);
        return range.getBoundingClientRect();
      }
      rest -= node.length;
    }
    return line.getBoundingClientRect();
  }

  function drawMenu() {
    menu.hidden = offer.words.length === 0;
    area.setAttribute("aria-activedescendant", menu.hidden ? "" : `completion-${offer.chosen}`);
    if (menu.hidden) return;
    /** @type {(word: string, place: number) => HTMLElement} */
    const item = (word, place) =>
      h(
        "li",
        {
          role: "option",
          id: `completion-${place}`,
          "aria-selected": place === offer.chosen,
          onmousedown: (event) => accept(event, word),
        },
        word,
      );
    fill(menu, offer.words.map(item));
    const box = boxAt(offer.span[0]);
    const isLow = box.bottom + menu.offsetHeight > innerHeight;
    menu.style.left = `${Math.min(box.left, innerWidth - menu.offsetWidth - 8)}px`;
    menu.style.top = `${isLow ? box.top - menu.offsetHeight : box.bottom + 2}px`;
    menu.children[offer.chosen].scrollIntoView({ block: "nearest" });
  }

  function closeMenu() {
    offer.words = [];
    drawMenu();
  }

  /**
   * @param {Event} event
   * @param {string} word
   */
  function accept(event, word) {
    event.preventDefault();
    area.setRangeText(word, offer.span[0], offer.span[1], "end");
    closeMenu();
    typed();
  }

  const suggest = latest(async () => {
    const [asked, caret] = [text, area.selectionStart];
    const found = await complete(asked, caret);
    if (asked !== text || caret !== area.selectionStart || document.activeElement !== area) return;
    offer = { ...found, chosen: 0 };
    drawMenu();
  });

  function typed() {
    follow(area.value);
    onInput(text);
  }

  area.addEventListener("input", (event) => {
    closeMenu();
    typed();
    const { inputType, data } = /** @type {InputEvent} */ (event);
    if (inputType === "insertText" && data?.trim()) suggest();
  });
  area.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === " " && event.ctrlKey) return void (event.preventDefault(), suggest());
    if (!menu.hidden && step) {
      event.preventDefault();
      offer.chosen = (offer.chosen + step + offer.words.length) % offer.words.length;
      drawMenu();
    } else if (!menu.hidden && (event.key === "Enter" || event.key === "Tab")) {
      accept(event, offer.words[offer.chosen]);
    } else if (event.key === "Enter" && !event.isComposing) {
      event.preventDefault();
      const line = text.slice(0, area.selectionStart).split("\n").at(-1) ?? "";
      area.setRangeText(`\n${line.match(/^\s*/)?.[0]}`, area.selectionStart, area.selectionEnd, "end");
      typed();
      reveal(area.selectionStart);
    } else if (/^(Escape|Arrow|Home|End|Page)/.test(event.key)) closeMenu();
  });
  area.addEventListener("keyup", (event) => /^(Arrow|Home|End|Page)/.test(event.key) && onCaret(area.selectionStart));
  area.addEventListener("click", () => (closeMenu(), onCaret(area.selectionStart)));
  area.addEventListener("blur", closeMenu);
  // It is as tall as its text, but may lag behind that for a frame.
  area.addEventListener("scroll", () => area.scrollTo(0, 0));

  /** @param {number} at */
  function reveal(at) {
    const [box, frame] = [boxAt(at), element.getBoundingClientRect()];
    if (box.top < frame.top || box.bottom > frame.bottom - 20)
      element.scrollTop += box.top - frame.top - frame.height / 2;
  }

  return {
    element,
    reveal,
    /** @param {string} next */
    setText(next) {
      if (next === text) return;
      area.value = next;
      const caret = follow(next);
      area.setSelectionRange(caret, caret);
    },
    /** @param {Partial<typeof layers>} next */
    decorate(next) {
      layers = { ...layers, ...next };
      draw();
    },
    /** @param {Span} span */
    select([start, end]) {
      area.focus({ preventScroll: true });
      area.setSelectionRange(start, end);
      reveal(start);
    },
  };
}
