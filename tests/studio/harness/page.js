// The page's controls, found as a user finds them: by role and name.

import { expect } from "@playwright/test";

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const field = (scope, name) => scope.getByLabel(name, { exact: true });
export const heading = (scope, name) => scope.getByRole("heading", { name, exact: true });
export const topic = (page, name) => page.getByRole("treeitem", { name, exact: true });
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const policyText = (page) => field(page, "Policy text");

export const goTo = (page, view) => page.getByRole("navigation").getByRole("link", { name: view }).click();

/** The drawn cells of a column of the table in view, or null if it has no such column. */
export const cells = (page, column) =>
  page.evaluate((name) => {
    const table = document.querySelector("main table");
    const names = [...(table?.tHead.rows[0].cells ?? [])].map(
      (cell) => (cell.querySelector("button") ?? cell).firstChild.textContent,
    );
    return names.includes(name)
      ? [...table.tBodies[0].rows].map((row) => row.cells[names.indexOf(name)].textContent)
      : null;
  }, column);

export const expectCells = (page, column, expected) => expect.poll(() => cells(page, column), column).toEqual(expected);

export const expectNumbers = (page, column, expected) =>
  expect.poll(async () => (await cells(page, column))?.map(Number), column).toEqual(expected);

/** Selects the first such part of the policy's text, so that typing replaces it. */
export async function selectText(page, part) {
  await expect.poll(() => policyText(page).inputValue()).toContain(part);
  await policyText(page).evaluate((area, wanted) => {
    const start = area.value.indexOf(wanted);
    area.focus();
    area.setSelectionRange(start, start + wanted.length);
  }, part);
}

export async function typeOver(page, part, text) {
  await selectText(page, part);
  await page.keyboard.type(text);
  await page.keyboard.press("Escape");
}

export async function connect(page, url, { username = "", password = "" } = {}) {
  await field(page, "Broker's address").fill(url);
  await field(page, "User").fill(username);
  await field(page, "Password").fill(password);
  await button(page, "Connect").click();
}

export async function paste(page, message, name = "") {
  await field(page, "Message").fill(JSON.stringify(message));
  await field(page, "Topic").fill(name);
  await button(page, "Add message").click();
}

export async function saveAs(page, path) {
  await button(page, "Save…").click();
  await field(page, "File").fill(path);
  await button(page.getByRole("dialog"), "Save").click();
}
