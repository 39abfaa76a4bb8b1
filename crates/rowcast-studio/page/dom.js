// Builds elements. Text only ever goes into text nodes, so no topic or payload can be markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * An attribute that starts with `on` is a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name.startsWith("aria-") ? value != null : value != null && value !== false) {
      element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
    }
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children. The focus stays with the one that has the same `data-key`.
 * @template {HTMLElement} Parent
 * @param {Parent} element
 * @param {...(Child | Child[])} children
 * @returns {Parent}
 */
export function fill(element, ...children) {
  const focused = document.activeElement;
  const key = element.isConnected && focused instanceof HTMLElement && element.contains(focused) && focused.dataset.key;
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
  if (key) {
    const successor = [...element.querySelectorAll("[data-key]")].find((it) => it.getAttribute("data-key") === key);
    if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  }
  return element;
}

/**
 * A sentence of the server's, in which backticks mark code.
 * @param {string | null} text
 */
export function prose(text) {
  const parts = (text ?? "").split(/`([^`]+)`/);
  return h(
    "span",
    {},
    parts.map((part, place) => (place % 2 === 1 ? h("code", {}, part) : part)),
  );
}

/** @type {WeakMap<HTMLElement, string>} */
const drawn = new WeakMap();

/**
 * Fills an element only if what it shows has changed, so that a selection and a click outlast a refresh.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => Child | Child[]} children
 */
export function update(element, data, children) {
  const text = JSON.stringify(data) ?? "";
  if (drawn.get(element) !== text) fill(element, children());
  drawn.set(element, text);
}

/**
 * Lets the arrow keys move among some of an element's descendants, of which one is a stop for Tab.
 * @param {HTMLElement} element
 * @param {string} selector
 */
export function roving(element, selector) {
  const items = () => [...element.querySelectorAll(selector)].filter((it) => it instanceof HTMLElement);
  element.addEventListener("focusin", ({ target }) => {
    if (!(target instanceof HTMLElement) || !target.matches(selector)) return;
    for (const item of items()) item.tabIndex = item === target ? 0 : -1;
  });
  element.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.findIndex((item) => item === event.target);
    const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: all.length - 1 }[event.key];
    if (at < 0 || next === undefined) return;
    event.preventDefault();
    all[next]?.focus();
  });
}
