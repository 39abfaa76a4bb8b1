// From a click to the drawn chart of a large table.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { pipeline } from "node:stream/promises";
import { button } from "../harness/page.js";
import { startPostgres } from "../harness/postgres.js";
import { medianAndWorst, number, timeToShow } from "./measure.js";

const SERIES = 10;
const START = Date.UTC(2026, 2, 10);
const ROUNDS = 3;

function* lines(count) {
  for (let first = 0; first < count; first += 10_000) {
    let text = "";
    for (let row = first; row < Math.min(count, first + 10_000); row++) {
      const value = 10 * (row % SERIES) + 5 * Math.sin(row / 200_000) + Math.sin(row);
      text += `{"at":${START + row * 100},"sensor":"s${row % SERIES}","value":${value.toFixed(3)}}\n`;
    }
    yield text;
  }
}

async function load(project, store, count) {
  const schema = { at: { type: "timestamp" }, sensor: { type: "varchar" }, value: { type: "float" } };
  project.usePolicy(
    "readings.json",
    JSON.stringify({ mapping: { id: "readings", dbms: "plant", table: "readings", schema } }),
  );
  const options = { cwd: project.folder, env: project.env, stdio: ["pipe", "ignore", "inherit"] };
  const child = spawn("rowcast", ["run", "--quiet", "--out", store], options);
  const [[code]] = await Promise.all([once(child, "close"), pipeline(lines(count), child.stdin)]);
  if (code !== 0) throw new Error(`rowcast run ended with ${code}`);
}

export async function* chart(page, project, { small, postgres }) {
  const count = small ? 50_000 : 10_000_000;
  const server = postgres ? await startPostgres() : null;
  try {
    const store = server?.newDatabase() ?? "rowcast-data";
    await load(project, store, count);
    await page.goto((await project.studio("--out", store)).address);
    const whole = { event: "click", selector: "[role=status]", pattern: new RegExp(`^${number(count)} rows`) };
    const first = await timeToShow(page, whole, () => page.getByRole("link", { name: "Data" }).click());
    const drawn = await page.locator(".legend li:not(.span)").count();
    if (drawn !== SERIES) throw new Error(`The chart has ${drawn} lines`);

    const [zoomed, again] = [[], []];
    for (let round = 0; round < ROUNDS; round++) {
      const { x, y, width, height } = await page.locator("canvas").boundingBox();
      const from = x + width * (0.2 + 0.2 * round);
      await page.mouse.move(from, y + height / 2);
      await page.mouse.down();
      await page.mouse.move(from + width / 10, y + height / 2);
      const part = { event: "pointerup", selector: whole.selector, pattern: /^[\d,]+ rows/ };
      zoomed.push(await timeToShow(page, part, () => page.mouse.up()));
      again.push(await timeToShow(page, whole, () => button(page, "Reset zoom").click()));
    }
    const name = `${number(count)} rows in ${server ? "PostgreSQL" : "SQLite"}, ${SERIES} series`;
    yield [name, "Opening Data: the tables, and the whole span", `${number(first)} ms`];
    yield ["", `The whole span again: median and worst of ${ROUNDS}`, medianAndWorst(again)];
    yield ["", `Zoomed to a tenth: median and worst of ${ROUNDS}`, medianAndWorst(zoomed)];
  } finally {
    await server?.stop();
  }
}
