import { expect, test } from "../harness/fixtures.js";
import { button, expectNumbers, field, goTo, heading, region, topic } from "../harness/page.js";
import { FILE, MESSAGES, POLICY } from "../harness/pumps.js";

const TASMOTA = ["tele/shed/SENSOR", { Time: "2026-03-10T09:00:00", BME280: { Temperature: 21.5 }, TempUnit: "C" }];
const TANK = ["yard/tank", { litres: 812.5 }];

test.beforeEach(async ({ open, project, broker }) => {
  project.usePolicy(FILE, POLICY.replace('"id"', '"topic": "hall/+/state", "id"'));
  await open("messages", "--mqtt", broker.url);
  await broker.isHeard();
  await broker.publish([...MESSAGES, TASMOTA, TANK]);
});

test("the tree shows each topic, its payloads and its policy, and follows the broker", async ({ page, broker }) => {
  await expect(page.getByText("4 topics · 5 messages")).toBeVisible();
  await expect(topic(page, "hall/p1/state")).toContainText("pumps");
  await expect(topic(page, "yard/tank")).toContainText("no policy");
  await topic(page, "hall/p2/state").click();
  await expect(page.getByText("Taken by pumps.")).toBeVisible();
  await expect(region(page, "Recent messages").getByRole("article")).toHaveText([/bar\s*4\.5/]);
  await broker.publish([["hall/p2/state", { ...MESSAGES[1][1], bar: 7.75 }]]);
  await expect(region(page, "Recent messages").getByRole("article")).toHaveText([/bar\s*7\.75/, /bar\s*4\.5/]);
  await expect(topic(page, "hall/p2/state")).toContainText(/\d\/(s|min)/);
  await topic(page, "hall").click();
  await expect(topic(page, "hall/p1/state")).toBeHidden();
  await expect(topic(page, "hall")).toContainText("2 topics");
});

test("the search takes a word or a filter", async ({ page }) => {
  const [search, items] = [field(page, "Search topics"), page.getByRole("treeitem")];
  await search.fill("TANK");
  await expect(items).toHaveText([/yard\/tank/]);
  await search.fill("+/p2/#");
  await expect(items).toHaveText([/hall\/p2\/state/]);
  await search.fill("boiler");
  await expect(heading(page, "No topic matches")).toBeVisible();
  await search.fill("");
  await page.getByLabel("With no policy").check();
  await expect(items).toHaveText([/tele\/shed\/SENSOR/, /yard\/tank/]);
});

test("a topic with no policy has its suggestion one click away", async ({ page, project }) => {
  await topic(page, TASMOTA[0]).click();
  await expect(button(page, "Open tasmota")).toBeVisible();
  await button(page, "Add it as it is").click();
  await expect(topic(page, TASMOTA[0])).toContainText("tasmota");
  expect(project.read("rowcast.toml")).toContain("tasmota");
  await topic(page, TANK[0]).click();
  await button(page, "Open the draft").click();
  await expectNumbers(page, "litres", [812.5]);
});

test("adding all suggestions stores every topic", async ({ page, project, broker }) => {
  await expect(page.getByText("2 topics have no policy.")).toBeVisible();
  await button(page, "Suggest policies…").click();
  await button(page, "Add 2 policies").click();
  await button(page, "Start storing").click();
  await expect(heading(page, "Storing")).toBeVisible();
  await broker.publish([...MESSAGES, TASMOTA, TANK]);
  await expect.poll(() => project.peek("SELECT litres FROM yard.tank")).toEqual([{ litres: 812.5 }]);
  await expect(page.getByRole("link", { name: /^tasmota\./ })).toBeVisible();
  expect(project.rejects()).toEqual([]);
  expect(project.files("tests")).toHaveLength(2);
  project.run("test");
  await goTo(page, "Messages");
  await expect(topic(page, TANK[0])).not.toContainText("no policy");
});

test("looking stores nothing", async ({ page, project }) => {
  await expect(topic(page, TANK[0])).toBeVisible();
  await goTo(page, "Policy");
  await expect(region(page, "Rows")).toContainText("3 rows from 3 samples");
  for (const [view, title] of Object.entries({ Data: "No data yet", Rejects: "No rejects", Service: "Not storing" })) {
    await goTo(page, view);
    await expect(heading(page, title)).toBeVisible();
  }
  expect(project.files()).toEqual(["policies", FILE, "rowcast.toml"]);
  expect(project.files("..")).not.toContain("data");
});
