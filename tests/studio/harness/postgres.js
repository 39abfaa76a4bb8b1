// A PostgreSQL server of the tests' own, which asks for a password.

import { execFileSync } from "node:child_process";
import { chownSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { freePort, start } from "./process.js";

const NOBODY = 65534;
const PASSWORD = "gasket-7-flange";

export async function startPostgres() {
  const folder = mkdtempSync(join(tmpdir(), "rowcast-postgres-"));
  // PostgreSQL refuses to run as root.
  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : null;
  if (user) chownSync(folder, NOBODY, NOBODY);
  const options = { cwd: folder, ...user };
  writeFileSync(join(folder, "password"), PASSWORD);
  execFileSync(
    "initdb",
    "--no-sync -A scram-sha-256 --pwfile password -E UTF8 --locale C -U ann data".split(" "),
    options,
  );
  const port = await freePort();
  const server = start("postgres", ["-D", "data", "-h", "127.0.0.1", "-p", `${port}`, "-k", "", "-F"], options);
  await server.prints(/ready to accept connections/);
  const urlOf = (name) => `postgres://ann:${PASSWORD}@127.0.0.1:${port}/${name}`;
  let count = 0;
  return {
    password: PASSWORD,

    /** Gives its URL. */
    newDatabase() {
      const name = `plant${++count}`;
      execFileSync("psql", ["-X", urlOf("postgres"), "-c", `CREATE DATABASE ${name}`]);
      return urlOf(name);
    },

    async stop() {
      await server.stop("SIGQUIT");
      rmSync(folder, { recursive: true });
    },
  };
}
