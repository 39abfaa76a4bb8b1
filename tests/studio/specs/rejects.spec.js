import { expect, test } from "../harness/fixtures.js";
import { button, heading, region, typeOver } from "../harness/page.js";
import { FILE, POLICY, pumpProject } from "../harness/pumps.js";

const at = "2026-03-10 08:00:00";
const READINGS = [
  { at, pump: "p1", bar: 1.5 },
  { at, pump: "p2", pressure: 2.5 },
  { at, pump: "p3", pressure: 3.5 },
  { at, pump: "p4" },
  { at: "after lunch", pump: "p5", bar: 5.5 },
];

const group = (page, column) => page.getByRole("article").filter({ hasText: `Column ${column} in pumps` });
const stored = (project) => project.query("SELECT pump FROM plant.pumps ORDER BY pump").map((it) => it.pump);

test.beforeEach(async ({ page, open, project }) => {
  pumpProject(project, READINGS);
  project.attempt("run", FILE, "pumps.jsonl");
  await open("rejects");
  await expect(heading(page, "4 rejects, with 2 causes")).toBeVisible();
});

test("a group opens in the policy, which counts what an edit mends, and replays that", async ({ page, project }) => {
  await expect(group(page, "bar").locator(".count b")).toHaveText("3");
  await expect(group(page, "at")).toContainText("after lunch");
  await button(group(page, "bar"), "Mend in the policy").click();
  await expect(page.getByText("This text mends 0 of 3 rejects")).toBeVisible();
  await expect(region(page, "Sample")).toContainText("1 of 3");
  await typeOver(page, "[bar]", "[bar]:[pressure]");
  await expect(page.getByText("This text mends 2 of 3 rejects")).toBeVisible();
  expect(stored(project)).toEqual(["p1"]);

  await button(page, "Save and replay").click();
  await expect(heading(page, "2 rejects, with 2 causes")).toBeVisible();
  expect(project.read(FILE)).toBe(POLICY.replace("[bar]", "[bar]:[pressure]"));
  expect(project.query("SELECT bar FROM plant.pumps ORDER BY pump")).toEqual([
    { bar: 1.5 },
    { bar: 2.5 },
    { bar: 3.5 },
  ]);
  expect(project.rejects()).toHaveLength(2);
});

test("a replay takes its own group alone, with the policy as it is on disk", async ({ page, project }) => {
  await button(group(page, "bar"), "Replay").click();
  await expect(page.getByText("Mended 0 rejects")).toBeVisible();
  project.write(
    FILE,
    POLICY.replace('"[bar]"', '"[bar]", "default": 0').replace(
      '"timestamp", "bring": "[at]"',
      '"timestamp", "bring": "@received"',
    ),
  );
  await button(group(page, "bar"), "Replay").click();
  await expect(heading(page, "1 reject, with 1 cause")).toBeVisible();
  expect(stored(project)).toEqual(["p1", "p2", "p3", "p4"]);
  await button(group(page, "at"), "Replay").click();
  await expect(heading(page, "No rejects")).toBeVisible();
  expect(stored(project)).toEqual(["p1", "p2", "p3", "p4", "p5"]);
});
