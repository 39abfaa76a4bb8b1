import { expect, test } from "../harness/fixtures.js";
import { button, expectNumbers, field, policyText, region, selectText, typeOver } from "../harness/page.js";
import { FILE, POLICY, pumpProject } from "../harness/pumps.js";

const EDITED = POLICY.replace("[bar]", "[amps]");
const THEIRS = POLICY.replace("[bar]", "[volts]");

test.beforeEach(async ({ page, open, project }) => {
  pumpProject(project);
  await open("policy", "pumps.jsonl");
  await expectNumbers(page, "bar", [2.5, 4.5, 3.5]);
});

test("rows and form follow the typing, and the file is saved as typed", async ({ page, project }) => {
  await button(region(page, "Form"), "bar").click();
  await typeOver(page, "[bar]", "[amps]");
  await expectNumbers(page, "bar", [2, 3, 4]);
  await expect(field(page, "Value from")).toHaveValue("[amps]");
  expect(project.read(FILE)).toBe(POLICY);
  await page.keyboard.press("Control+s");
  await expect.poll(() => project.read(FILE)).toBe(EDITED);
  await expect(page.getByText("Unsaved changes")).toBeHidden();
});

test("an error is marked at its span, and undo mends it", async ({ page }) => {
  const line = POLICY.split("\n").findIndex((text) => text.includes("float")) + 1;
  const marked = async () => (await page.locator(".editor .t-error").allTextContents()).join("");
  await selectText(page, "float");
  await page.keyboard.insertText("flaot");
  await expect(page.getByRole("button", { name: `Error in line ${line}.` })).toContainText("flaot");
  await expect.poll(marked).toMatch(/^"?flaot"?$/);
  await page.keyboard.press("Control+z");
  await expect(policyText(page)).toHaveValue(POLICY);
  await expect.poll(marked).toBe("");
});

test("completion offers the samples' keys, and the types", async ({ page }) => {
  const options = page.getByRole("listbox", { name: "Completions" }).getByRole("option");
  await selectText(page, "[bar]");
  await page.keyboard.type("[vo");
  await expect(options).toHaveText([/volts/]);
  await page.keyboard.press("Enter");
  await expectNumbers(page, "bar", [230, 400, 231]);
  await selectText(page, "float");
  await page.keyboard.type("bigi");
  await options.getByText("bigint", { exact: true }).click();
  await expect(policyText(page)).toHaveValue(THEIRS.replace("float", "bigint"));
});

test("a file that has changed on disk is not overwritten unasked", async ({ page, project }) => {
  await typeOver(page, "[bar]", "[amps]");
  project.write(FILE, THEIRS);
  await button(page, "Save").click();
  await button(page.getByRole("dialog", { name: "The file has changed" }), "Cancel").click();
  expect(project.read(FILE)).toBe(THEIRS);
  await expect(policyText(page)).toHaveValue(EDITED);
  await button(page, "Save").click();
  await button(page, "Overwrite it").click();
  await expect.poll(() => project.read(FILE)).toBe(EDITED);
});

test("with nothing edited, the page follows the file", async ({ page, project }) => {
  project.write(FILE, THEIRS);
  await expectNumbers(page, "bar", [230, 400, 231]);
});

test("unsaved work survives a reload", async ({ page, project }) => {
  await typeOver(page, "[bar]", "[amps]");
  await page.reload();
  await expect(policyText(page)).toHaveValue(EDITED);
  await expect(page.getByText("Unsaved changes")).toBeVisible();
  await expectNumbers(page, "bar", [2, 3, 4]);
  expect(project.read(FILE)).toBe(POLICY);
});
