// An empty project folder, and the binary that $ROWCAST names, run in it.

import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { start } from "./process.js";

export const ROOT = resolve(import.meta.dirname, "../../..");

export const jsonLines = (values) => values.map((value) => JSON.stringify(value) + "\n").join("");

export const parseLines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));

export function newProject(binary = process.env.ROWCAST) {
  if (!binary) throw new Error("Set ROWCAST to the binary's path, or use tests/studio/run.");
  const outside = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "rowcast-studio-")));
  const [folder, bin] = [join(outside, "plant"), join(outside, "bin")];
  for (const path of [folder, bin]) fs.mkdirSync(path);
  // A command that the page shows calls it by this name.
  fs.symlinkSync(resolve(binary), join(bin, "rowcast"));
  const env = { PATH: `${bin}:${process.env.PATH}`, HOME: outside, XDG_DATA_HOME: join(outside, "data") };
  const children = [];

  const project = {
    folder,
    /** The folder above the project's. */
    outside,
    env,
    path: (name) => resolve(folder, name),
    read: (name) => fs.readFileSync(project.path(name), "utf8"),
    files: (name = ".") => fs.readdirSync(project.path(name), { recursive: true }).sort(),

    write(name, text) {
      fs.mkdirSync(dirname(project.path(name)), { recursive: true });
      fs.writeFileSync(project.path(name), text);
    },

    /** Makes it a project of this one policy. */
    usePolicy(name, text) {
      project.write(name, text);
      project.write("rowcast.toml", `[[policy]]\nuse = "${name}"\n`);
    },

    attempt: (...args) => spawnSync("rowcast", args, { cwd: folder, env, encoding: "utf8", maxBuffer: 1 << 28 }),

    /** Gives what it prints, and throws if it fails. */
    run(...args) {
      const { status, stdout, stderr } = project.attempt(...args);
      if (status !== 0) throw new Error(`rowcast ${args.join(" ")} ended with ${status}:\n${stdout}${stderr}`);
      return stdout;
    },

    query: (sql, store = "rowcast-data") => parseLines(project.run("query", store, sql)),

    /** As `query`, but for polling: it gives the error's text while the table is not there. */
    peek(sql, store = "rowcast-data") {
      const { status, stdout, stderr } = project.attempt("query", store, sql);
      return status === 0 ? parseLines(stdout) : stderr;
    },

    rejects: () => parseLines(project.run("rejects", "list", "--format", "jsonl")),

    start(program, ...args) {
      children.push(start(program, args, { cwd: folder, env }));
      return children.at(-1);
    },

    async studio(...args) {
      const child = project.start("rowcast", "studio", "--no-open", ...args);
      const [, address] = await child.prints(/^ready.*?(http:\/\/\S+\/)\s/m);
      const call = async (name, request = {}) => {
        const headers = { "content-type": "application/json" };
        const response = await fetch(`${address}api/${name}`, {
          method: "POST",
          headers,
          body: JSON.stringify(request),
        });
        if (!response.ok) throw new Error(`${name}: ${response.status} ${await response.text()}`);
        return response.json();
      };
      return { ...child, address, call };
    },

    output: () => children.map((child) => child.output()).join(""),

    async remove() {
      await Promise.all(children.map((child) => child.stop()));
      fs.rmSync(outside, { recursive: true });
    },
  };
  return project;
}
