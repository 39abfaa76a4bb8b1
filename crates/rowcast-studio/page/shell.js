// What the views share: the overview of the project, the way between them, and what outlasts a reload.

import { call, latest } from "./api.js";

/** @type {import("./types.js").Overview} */
export let overview;

/** It has the event `overview` when that has been read again. */
export const events = new EventTarget();

export const refreshOverview = latest(async () => {
  overview = await call("overview");
  events.dispatchEvent(new Event("overview"));
});

/** @param {string} view */
export function go(view) {
  location.hash = view;
}

/**
 * @template T
 * @param {string} name
 * @param {T} fallback
 * @returns {T}
 */
export function recall(name, fallback) {
  return JSON.parse(localStorage.getItem(`${overview.folder} ${name}`) ?? "null") ?? fallback;
}

/**
 * @param {string} name
 * @param {unknown} value
 * @returns {boolean} Whether the browser had room for it.
 */
export function remember(name, value) {
  try {
    localStorage.setItem(`${overview.folder} ${name}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
