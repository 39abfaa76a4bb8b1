import { expect, test } from "../harness/fixtures.js";
import {
  button,
  cells,
  expectCells,
  expectNumbers,
  field,
  paste,
  policyText,
  region,
  saveAs,
} from "../harness/page.js";
import { jsonLines } from "../harness/project.js";
import { FILE, POLICY, READINGS, pumpProject } from "../harness/pumps.js";

test("clicks on a value, a list and a topic level make a policy, and a case that passes", async ({
  page,
  open,
  project,
}) => {
  const message = {
    shift: "late",
    probes: [
      { tag: "inlet", celsius: 61.5 },
      { tag: "outlet", celsius: 48.25 },
    ],
  };
  await open("messages");
  await paste(page, message, "works/kiln7/probes");
  await button(page, "Pick columns myself").click();
  await button(page, "Column for shift").click();
  await expectCells(page, "shift", ["late"]);
  await expect(field(page, "Type")).toHaveValue("varchar");
  await button(page, "A row for each of probes").click();
  await expectCells(page, "shift", ["late", "late"]);
  await button(page, "Column for probes.0.celsius").click();
  await expectNumbers(page, "celsius", [61.5, 48.25]);
  await expect(field(page, "Type")).toHaveValue("float");
  await button(page, "Column for topic level kiln7").click();
  await expect(field(page, "Value from")).toHaveValue("@topic[1]");
  await field(page, "Name").fill("kiln");
  await expectCells(page, "kiln", ["kiln7", "kiln7"]);
  await button(region(page, "Form"), "Table").click();
  await field(page, "Database").fill("heat");
  await field(page, "Table").fill("kilns");
  await expect(field(page, "heat.kilns")).toBeVisible();
  await saveAs(page, "policies/kilns.json");
  await expect(page.getByRole("dialog")).toBeHidden();

  expect(project.read("policies/kilns.json")).toBe(await policyText(page).inputValue());
  project.write("in.jsonl", jsonLines([message]));
  project.run("run", "policies/kilns.json", "in.jsonl", "--topic", "works/kiln7/probes");
  expect(project.query("SELECT kiln, shift, celsius FROM heat.kilns ORDER BY celsius DESC")).toEqual(
    message.probes.map(({ celsius }) => ({ kiln: "kiln7", shift: "late", celsius })),
  );
  project.run("test");
  project.write("policies/kilns.json", project.read("policies/kilns.json").replace("@topic[1]", "@topic[0]"));
  expect(project.attempt("test").status, "the case notices other rows").not.toBe(0);
});

test.describe("on a saved policy", () => {
  const choose = (page, column) => button(region(page, "Form"), column).click();

  test.beforeEach(async ({ page, open, project }) => {
    pumpProject(project);
    await open("policy", "pumps.jsonl");
    await expectNumbers(
      page,
      "bar",
      READINGS.map((it) => it.bar),
    );
  });

  test("the form's name and type change those words alone", async ({ page }) => {
    await choose(page, "bar");
    await field(page, "Name").selectText();
    await page.keyboard.type("pressure");
    await field(page, "Type").selectOption("varchar");
    await expect(policyText(page)).toHaveValue(POLICY.replace('"bar":', '"pressure":').replace('"float"', '"varchar"'));
    await expectCells(page, "pressure", ["2.5", "4.5", "3.5"]);
  });

  test("a default, a time zone, a scale and a formula reach the store", async ({ page, project }) => {
    await button(page, "Column for note").click();
    await expect(field(page, "Name")).toHaveValue("note");
    await field(page, "Default").pressSequentially("none");
    await expectCells(page, "note", ["oiled", "none", "none"]);
    await choose(page, "at");
    await field(page, "Time zone").pressSequentially("Asia/Tokyo");
    await expect.poll(async () => (await cells(page, "at"))[0]).toMatch(/^2026-03-09.23:00:00/);
    await choose(page, "bar");
    await field(page, "Scale").pressSequentially("0.5");
    await expectNumbers(
      page,
      "bar",
      READINGS.map((it) => it.bar / 2),
    );
    await choose(page, "+ Formula");
    await expect(field(page, "Name")).not.toHaveValue("bar");
    await field(page, "Name").fill("watts");
    await field(page, "Formula (compute)").fill("[volts] * [amps]");
    await expectNumbers(
      page,
      "watts",
      READINGS.map((it) => it.volts * it.amps),
    );
    await button(page, "Save").click();
    await expect(page.getByText(`Saved ${FILE}.`)).toBeVisible();

    for (const comment of POLICY.match(/(\/\/|#).*/g)) expect(project.read(FILE)).toContain(comment);
    project.run("run", FILE, "pumps.jsonl");
    expect(project.query("SELECT at, bar, note, watts FROM plant.pumps ORDER BY at")).toEqual(
      READINGS.map(({ bar, note = "none", volts, amps }, minute) => ({
        at: expect.stringMatching(`^2026-03-09.23:0${minute}:00`),
        bar: bar / 2,
        note,
        watts: volts * amps,
      })),
    );
  });

  test("a cell shows where its value came from", async ({ page }) => {
    await page.getByRole("cell", { name: "4.5", exact: true }).click();
    await expect(region(page, "Rows")).toContainText("bar is from [bar], which is 4.5");
    await expect(region(page, "Sample")).toContainText("2 of 3");
    await expect(field(page, "Name")).toHaveValue("bar");
  });

  test("undo takes a click back, and redo makes it again", async ({ page }) => {
    await button(page, "Column for volts").click();
    await expectNumbers(page, "volts", [230, 400, 231]);
    await button(page, "Undo").click();
    await expect(policyText(page)).toHaveValue(POLICY);
    await expectCells(page, "volts", null);
    await button(page, "Redo").click();
    await expectNumbers(page, "volts", [230, 400, 231]);
  });
});
