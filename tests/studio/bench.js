// Measures the studio's speed, and prints a Markdown table. It needs Linux, and the PATH of tests/services/tools.sh.
// Usage: node tests/studio/bench.js BINARY [--postgres] [--small] [--only typing|topics|chart]

import { parseArgs } from "node:util";
import { chromium } from "@playwright/test";
import { chart } from "./bench/chart.js";
import { topics } from "./bench/topics.js";
import { typing } from "./bench/typing.js";
import { launchOptions } from "./harness/browser.js";
import { newProject } from "./harness/project.js";

const {
  values: options,
  positionals: [binary],
} = parseArgs({
  allowPositionals: true,
  options: { postgres: { type: "boolean" }, small: { type: "boolean" }, only: { type: "string" } },
});
const parts = Object.entries({ typing, topics, chart }).filter(([name]) => name === (options.only ?? name));
if (!binary || parts.length === 0)
  throw new Error("Usage: bench.js BINARY [--postgres] [--small] [--only typing|topics|chart]");

console.log("| Case | Figure | Measured |\n|---|---|---:|");
const browser = await chromium.launch(launchOptions);
try {
  for (const [, measure] of parts) {
    const project = newProject(binary);
    const page = await browser.newPage({ viewport: { width: 1600, height: 900 } });
    try {
      for await (const row of measure(page, project, options)) console.log(`| ${row.join(" | ")} |`);
    } finally {
      await page.close();
      await project.remove();
    }
  }
} finally {
  await browser.close();
}
