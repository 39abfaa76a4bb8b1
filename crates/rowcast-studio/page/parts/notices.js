// Ways to tell the user something, and to ask.

import { Refusal } from "../api.js";
import { fill, h, prose } from "../dom.js";

/** @typedef {import("../dom.js").Child} Child */

const toasts = h("div", { class: "toasts", role: "status" });

/**
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const element = h("div", { class: `toast ${tone}`, onclick: () => element.remove() }, prose(text));
  if (!toasts.isConnected) document.body.append(toasts);
  fill(toasts, [...toasts.children].filter((it) => it.textContent !== text).slice(-1), element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 12000);
}

/**
 * What stands in for content that is not there, with what to do next.
 * @param {string} title
 * @param {string} text
 * @param {...Child} actions
 */
export function empty(title, text, ...actions) {
  return h(
    "div",
    { class: "empty" },
    h("h2", {}, title),
    h("p", {}, prose(text)),
    h("div", { class: "actions" }, actions),
  );
}

/**
 * @param {string} tone
 * @param {...(Child | Child[])} children
 */
export function callout(tone, ...children) {
  return h("div", { class: `callout ${tone}` }, ...children);
}

/**
 * A button that is busy until its work is done.
 * @param {string} label
 * @param {() => Promise<unknown> | unknown} work
 * @param {string} [kind]
 */
export function action(label, work, kind = "") {
  const onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await work();
    } finally {
      button.ariaBusy = null;
    }
  };
  const button = h("button", { type: "button", class: kind, "data-key": label, onclick }, label);
  return button;
}

/**
 * A control under its label.
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.ariaLabel = label;
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/**
 * A form that shows the server's refusal in itself.
 * @param {Child[]} content
 * @param {string} verb
 * @param {() => Promise<unknown> | unknown} submit
 * @param {...Child} others Further buttons.
 */
export function form(content, verb, submit, ...others) {
  const fault = h("p", { class: "fault", role: "alert" });
  const button = h("button", { class: "primary" }, verb);
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    fill(fault);
    try {
      await submit();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(fault, prose(error.message));
    } finally {
      button.ariaBusy = null;
    }
  };
  return h("form", { onsubmit }, content, fault, h("div", { class: "actions" }, button, others));
}

/**
 * @param {string} title
 * @param {(close: () => void, cancel: HTMLElement) => Child | Child[]} content
 */
export function dialog(title, content) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() });
  const close = () => element.close();
  document.body.append(fill(element, h("h2", {}, title), content(close, action("Cancel", close))));
  element.showModal();
  return element;
}
