import { readFileSync } from "node:fs";
import { LOGIN, expect, test } from "../harness/fixtures.js";
import {
  button,
  cells,
  connect,
  expectCells,
  expectNumbers,
  heading,
  paste,
  policyText,
  region,
  saveAs,
  topic,
} from "../harness/page.js";
import { ROOT, parseLines } from "../harness/project.js";
import { MESSAGES } from "../harness/pumps.js";

test("the form refuses a wrong password, and connects with the right one", async ({ page, open, lockedBroker }) => {
  await open("messages");
  await connect(page, lockedBroker.url, { ...LOGIN, password: "not-this-one" });
  await expect(page.locator("form").getByRole("alert").first()).toContainText(/password/i);
  await connect(page, lockedBroker.url, LOGIN);
  await expect(heading(page, "Waiting for messages")).toBeVisible();
  await lockedBroker.isHeard();
  await lockedBroker.publish(MESSAGES);
  await expect(topic(page, "hall/p2/state")).toBeVisible();
});

test("a pasted message shows under its topic, and gets a draft", async ({ page, open }) => {
  await open("messages");
  await paste(page, { tank: "t4", litres: 812.5 }, "yard/tank");
  await expect(topic(page, "yard/tank")).toContainText("no policy");
  await expect(region(page, "Recent messages")).toContainText("812.5");
  await button(page, "Open the draft").click();
  await expectCells(page, "tank", ["t4"]);
  await expectNumbers(page, "litres", [812.5]);
});

test("a dropped CSV file gives a policy that loads it", async ({ page, open, project }) => {
  const text = "meter,kwh\nm1,10.5\nm2,20.25\n";
  await open("messages");
  await expect(heading(page, "Turn messages into tables")).toBeVisible();
  const dataTransfer = await page.evaluateHandle((content) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([content], "meters.csv", { type: "text/csv" }));
    return transfer;
  }, text);
  await page.dispatchEvent("body", "drop", { dataTransfer });
  await button(page, "Open the draft").click();
  await expectNumbers(page, "kwh", [10.5, 20.25]);
  await saveAs(page, "policies/meters.json");
  await expect(page.getByRole("dialog")).toBeHidden();

  project.write("meters.csv", text);
  project.run("run", "policies/meters.json", "meters.csv", "--dbms", "site", "--table", "meters");
  expect(project.query("SELECT meter, kwh FROM site.meters ORDER BY meter")).toEqual([
    { meter: "m1", kwh: 10.5 },
    { meter: "m2", kwh: 20.25 },
  ]);
  project.run("test");
});

test("a ready policy opens with its samples", async ({ page, open, project }) => {
  const samples = parseLines(readFileSync(`${ROOT}/policies/samples/kepware.jsonl`, "utf8"));
  await open("messages");
  await page.getByRole("button").getByText("kepware", { exact: true }).click();
  await expect(policyText(page)).toHaveValue(readFileSync(`${ROOT}/policies/kepware.json`, "utf8"));
  await expect(region(page, "Rows")).toContainText(`from ${samples.length} samples`);
  const [{ v: value }] = samples[0].values;
  await expect.poll(async () => (await cells(page, "value"))?.map(Number)).toContain(value);
  expect(project.files()).toEqual([]);
});

test("each view of an empty project says what to do next, at 1,024 pixels", async ({ page, open, project }) => {
  await page.setViewportSize({ width: 1024, height: 700 });
  const { address } = await open("messages");
  const titles = {
    policy: "No policy yet",
    data: "No data yet",
    rejects: "No rejects",
    service: "Nothing to store yet",
  };
  for (const [view, title] of Object.entries(titles)) {
    await page.goto(`${address}#${view}`);
    await expect(heading(page, title)).toBeVisible();
    await expect(page.getByRole("main").getByRole("button").first()).toBeInViewport();
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(1024);
  }
  expect(project.files()).toEqual([]);
});
