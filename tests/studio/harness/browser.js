// How the system's Chromium is started.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
const executablePath = process.env.CHROMIUM || onPath.find((path) => existsSync(path));
if (!executablePath) throw new Error("Put chromium on PATH, or set CHROMIUM to its path.");

export const launchOptions = {
  executablePath,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
};
