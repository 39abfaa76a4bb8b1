import { readFileSync } from "node:fs";
import { expect, test } from "../harness/fixtures.js";
import { button, cells, field, heading } from "../harness/page.js";
import { FILE, pumpProject } from "../harness/pumps.js";

const START = Date.UTC(2026, 2, 10);
const PUMPS = ["p1", 'p2, "süd"'];
/** No two have the same pressure, and their order is not that of time. */
const READINGS = Array.from({ length: 250 }, (_, place) => ({
  at: new Date(START + place * 7001).toISOString(),
  pump: PUMPS[place % 2],
  bar: ((place * 97) % 251) - 100.5,
}));
const BARS = READINGS.map((it) => it.bar);
const RISING = BARS.toSorted((a, b) => a - b);

/** For each pixel that has readings: the pixel, and their least and greatest value. */
function extents(pump, [start, end], pixels) {
  const pixelOf = ({ at }) => Math.floor(((Date.parse(at) - start) * pixels) / (end - start));
  return Array.from({ length: pixels }, (_, pixel) => {
    const bars = READINGS.filter((it) => it.pump === pump && pixelOf(it) === pixel).map((it) => it.bar);
    return bars.length > 0 ? [[pixel, Math.min(...bars), Math.max(...bars)]] : [];
  }).flat();
}

async function download(page) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
  return readFileSync(await file.path(), "utf8")
    .trim()
    .split("\r\n");
}

for (const engine of ["SQLite", "PostgreSQL"]) {
  test.describe(engine, () => {
    let store;
    let studio;

    test.beforeEach(async ({ page, open, project, postgres }) => {
      store = engine === "SQLite" ? "rowcast-data" : postgres.newDatabase();
      pumpProject(project, READINGS);
      project.run("run", FILE, "pumps.jsonl", "--out", store);
      studio = await open("data", "--out", store);
      await expect(heading(page, "plant.pumps")).toBeVisible();
    });

    test("rows are paged, sorted and downloaded", async ({ page }) => {
      // The rest of a page is drawn as it is scrolled to.
      const startsWith = (bars) =>
        expect.poll(async () => (await cells(page, "bar"))?.slice(0, 20).map(Number)).toEqual(bars.slice(0, 20));
      await button(page, "Rows").click();
      await expect(page.getByText("Rows 1 to 100 of 250")).toBeVisible();
      await startsWith(BARS.toReversed());
      await button(page, "bar").click();
      await startsWith(RISING);
      await button(page, "Next").click();
      await startsWith(RISING.slice(100));
      await button(page, "Next").click();
      await expect(page.getByText("Rows 201 to 250 of 250")).toBeVisible();
      await expect(button(page, "Next")).toBeDisabled();
      await page.getByRole("row").last().scrollIntoViewIfNeeded();
      await expect.poll(async () => (await cells(page, "bar")).map(Number)).toEqual(RISING.slice(200));
      await button(page, "bar").click();
      await startsWith(RISING.toReversed());
      expect(await download(page)).toHaveLength(1 + READINGS.length);
    });

    test("the chart has a line for each series, and zooms", async ({ page }) => {
      const [canvas, lines] = [page.locator("canvas"), field(page, "Lines").locator("li:not(.span)")];
      await expect(page.getByText("250 rows · Drag to zoom")).toBeVisible();
      await button(field(page, "A line for each"), "pump").click();
      await expect(lines).toHaveText(PUMPS);
      const colouredPixels = await canvas.evaluate((it) => {
        const { data } = it.getContext("2d").getImageData(0, 0, it.width, it.height);
        return data.filter((red, at) => at % 4 === 0 && data[at + 3] > 200 && Math.abs(red - data[at + 2]) > 60).length;
      });
      expect(colouredPixels).toBeGreaterThan(1000);

      const { x, y, width, height } = await canvas.boundingBox();
      await page.mouse.move(x + width * 0.4, y + height / 2);
      await page.mouse.down();
      await page.mouse.move(x + width * 0.6, y + height / 2);
      const [request] = await Promise.all([page.waitForRequest("**/api/chart"), page.mouse.up()]);
      const [start, end] = request.postDataJSON().span;
      const inside = READINGS.filter(({ at }) => start <= Date.parse(at) && Date.parse(at) < end).length;
      expect(Math.abs(inside - READINGS.length / 5)).toBeLessThan(10);
      await expect(page.getByText(`${inside} rows · Drag to zoom`, { exact: true })).toBeVisible();
      await button(page, "Reset zoom").click();
      await expect(page.getByText("250 rows · Drag to zoom")).toBeVisible();
      await field(page, "Series").fill("p1");
      await expect(lines).toHaveText(["p1"]);
    });

    test("the chart keeps each pixel's minimum and maximum", async () => {
      const request = { dbms: "plant", table: "pumps", time: "at", values: ["bar"], series: ["pump"], search: "" };
      const cases = [
        [null, 13],
        [[START - 500, START + 1_800_000], 17],
        [[START + 300_000, START + 900_000], 7],
        [[START + 300_000, START + 900_000], 1000],
      ];
      for (const [span, pixels] of cases) {
        const chart = await studio.call("chart", { ...request, span, pixels });
        if (span) expect(chart.span).toEqual(span);
        else expect(chart.rows).toBe(READINGS.length);
        expect(chart.lines).toEqual(
          PUMPS.map((series) => ({ series, column: "bar", points: extents(series, chart.span, pixels) })),
        );
      }
    });

    test("SQL is answered and downloaded, and its faults are shown", async ({ page }) => {
      const most = PUMPS.map((pump) => Math.max(...READINGS.filter((it) => it.pump === pump).map((it) => it.bar)));
      await button(page, "SQL").click();
      await field(page, "SQL").fill("SELECT pump, max(bar) AS most FROM plant.pumps GROUP BY pump ORDER BY pump");
      await button(page, "Run").click();
      await expect.poll(() => cells(page, "most")).toEqual(most.map(String));
      expect(await download(page)).toEqual(["pump,most", `p1,${most[0]}`, `"p2, ""süd""",${most[1]}`]);
      await field(page, "SQL").fill("SELECT torque FROM plant.pumps");
      await page.keyboard.press("Control+Enter");
      await expect(page.getByRole("main").getByRole("alert")).toContainText("torque");
    });

    test("SQL that writes is refused", async ({ project }) => {
      const own = {
        SQLite: [`VACUUM plant INTO '${project.path("copy.db")}'`, `ATTACH '${project.path("copy.db")}' AS copy`],
        PostgreSQL: [
          "WITH gone AS (DELETE FROM plant.pumps RETURNING 1) SELECT count(*) FROM gone",
          "SELECT * INTO plant.copy FROM plant.pumps",
          "COMMIT; BEGIN READ WRITE; DELETE FROM plant.pumps; COMMIT",
        ],
      };
      const statements = [
        "DELETE FROM plant.pumps",
        "UPDATE plant.pumps SET bar = 0 RETURNING bar",
        "INSERT INTO plant.pumps (bar) VALUES (1)",
        "DROP TABLE plant.pumps",
        "CREATE TABLE plant.copy (n int)",
        "SELECT 1; DELETE FROM plant.pumps",
        ...own[engine],
      ];
      for (const sql of statements) {
        expect(await studio.call("sql", { sql }), sql).toHaveProperty("error");
        const csv = fetch(`${studio.address}api/csv?${new URLSearchParams({ sql })}`);
        expect(await csv.then((it) => it.text().then(() => it.ok)).catch(() => false), sql).toBe(false);
      }
      expect(project.query("SELECT bar FROM plant.pumps ORDER BY at", store).map((it) => it.bar)).toEqual(BARS);
      expect((await studio.call("tables")).tables.map((it) => it.table)).toEqual(["pumps"]);
      expect(project.files()).not.toContain("copy.db");
    });
  });
}
