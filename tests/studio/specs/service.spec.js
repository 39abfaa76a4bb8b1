import { expect, test } from "../harness/fixtures.js";
import { button, heading } from "../harness/page.js";
import { MESSAGES, pumpProject } from "../harness/pumps.js";

const tile = (page, title) => page.locator(".tile").filter({ has: heading(page, title) });
const snippet = (page, title) =>
  page
    .locator(".snippet")
    .filter({ has: heading(page, title) })
    .locator("pre");
const expectStored = (project, n) =>
  expect.poll(() => project.peek("SELECT count(*) AS n FROM plant.pumps")).toEqual([{ n }]);

test.beforeEach(({ project }) => pumpProject(project));

test("it starts, shows its rates, and stops, and the shown command goes on from there", async ({
  page,
  open,
  project,
  broker,
}) => {
  await open("service", "--mqtt", broker.url);
  await button(page, "Start storing").click();
  await expect(heading(page, "Storing")).toBeVisible();
  await broker.publish([...MESSAGES, ["hall/p9/state", { ...MESSAGES[0][1], bar: "high" }]]);
  await expect(tile(page, "Messages a second")).toContainText("4 in this run");
  await expect(tile(page, "Rows a second")).toContainText("3 in this run");
  await expect(tile(page, "Rows a second").locator("b")).toHaveText(/[1-9]/);
  await expect(tile(page, "Rejects").locator("b")).toHaveText("1");
  await expect(tile(page, "Lag").locator("b")).toHaveText("None");
  await expectStored(project, 3);

  await button(page, "Stop storing").click();
  await expect(heading(page, "Not storing")).toBeVisible();
  await broker.publish(MESSAGES);
  await expectStored(project, 3);

  // The broker has kept those for the session, which the command must share.
  const service = project.start("sh", "-c", `exec ${await snippet(page, "the command").textContent()}`);
  await service.prints(/^ready/m);
  await broker.publish(MESSAGES);
  await expectStored(project, 9);
  expect(await service.stop()).toBe(0);
});

test("the unit's command stores, with the flags that the studio was given", async ({ page, open, project, broker }) => {
  await open("service", "--mqtt", broker.url, "--out", "hall data", "--table", "north");
  const unit = await snippet(page, "the systemd unit").textContent();
  expect(unit).toContain(`\nWorkingDirectory=${project.folder}\n`);
  await project.start("sh", "-c", `exec ${unit.match(/^ExecStart=(\/.*)$/m)[1]}`).prints(/^ready/m);
  await broker.publish(MESSAGES);
  await expect.poll(() => project.peek("SELECT count(*) AS n FROM plant.north", "hall data")).toEqual([{ n: 3 }]);
});

test("the files that the studio was given are stored once", async ({ page, open, project }) => {
  await open("service", "pumps.jsonl");
  await button(page, "Store the files").click();
  await expect(heading(page, "plant.pumps")).toBeVisible();
  await page.goBack();
  await button(page, "Store the files").click();
  await expect(page.getByText("The store has these files already.")).toBeVisible();
  await expectStored(project, 3);
});
