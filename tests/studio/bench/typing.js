// From a keystroke in the policy's text to the rows that it gives.

import { selectText } from "../harness/page.js";
import { jsonLines } from "../harness/project.js";
import { medianAndWorst, timeToShow } from "./measure.js";

const SAMPLES = 200;
const VALUES = ["volts", "amps", "hertz", "celsius", "bar", "rpm", "flow", "hours"];

export async function* typing(page, project, { small }) {
  const schema = {
    scaled: { type: "bigint", compute: "[count] * 1" },
    at: { type: "timestamp" },
    pump: { type: "varchar" },
    ...Object.fromEntries(VALUES.map((name) => [name, { type: "float" }])),
  };
  const sample = (_, place) => ({
    count: 11 + place,
    at: new Date(Date.UTC(2026, 2, 10) + place * 1000).toISOString(),
    pump: `p${place % 10}`,
    ...Object.fromEntries(VALUES.map((name, index) => [name, place + index / 8])),
  });
  project.usePolicy(
    "pumps.json",
    JSON.stringify({ mapping: { id: "pumps", dbms: "plant", table: "pumps", schema } }, null, 2),
  );
  project.write("pumps.jsonl", jsonLines(Array.from({ length: SAMPLES }, sample)));
  await page.goto(`${(await project.studio("pumps.jsonl")).address}#policy`);
  await page.getByText(`${SAMPLES} rows from ${SAMPLES} samples`).waitFor();

  const times = [];
  for (let stroke = 0; stroke < (small ? 5 : 100); stroke++) {
    const [before, after] = [1 + (stroke % 9), 1 + ((stroke + 1) % 9)];
    await selectText(page, `* ${before}`);
    await page.evaluate(() => (document.activeElement.selectionStart += 2));
    const wanted = {
      event: "keydown",
      selector: "tbody tr:first-child td:first-child",
      pattern: new RegExp(`^${11 * after}$`),
    };
    times.push(await timeToShow(page, wanted, () => page.keyboard.press(`${after}`)));
  }
  const name = `${SAMPLES} samples, ${Object.keys(schema).length} columns`;
  yield [name, `Keystroke to drawn rows: median and worst of ${times.length}`, medianAndWorst(times)];
}
