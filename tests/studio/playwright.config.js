import { resolve } from "node:path";
import { defineConfig } from "@playwright/test";
import { launchOptions } from "./harness/browser.js";
import { ROOT } from "./harness/project.js";

export default defineConfig({
  testDir: "specs",
  outputDir: resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "studio"),
  forbidOnly: true,
  workers: 1,
  reporter: "list",
  timeout: 45_000,
  expect: { timeout: 8_000 },
  use: { launchOptions, actionTimeout: 8_000, timezoneId: "UTC", viewport: { width: 1440, height: 900 } },
});
