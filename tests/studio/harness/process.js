// Programs that a test starts, and ends again.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export function start(program, args, options = {}) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  let output = "";
  let hasEnded = false;
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  child.on("error", (error) => (output += error.message));
  const ended = new Promise((resolve) => child.on("close", (code) => ((hasEnded = true), resolve(code))));
  return {
    pid: child.pid,
    ended,
    output: () => output,

    /** Waits until its output matches, and gives the match. */
    async prints(pattern) {
      const deadline = Date.now() + 20_000;
      while (!pattern.test(output)) {
        if (hasEnded || Date.now() > deadline) throw new Error(`${program} has not printed ${pattern}:\n${output}`);
        await sleep(20);
      }
      return output.match(pattern);
    },

    /** Gives its exit code, which is null if it had to be killed. */
    async stop(signal = "SIGTERM") {
      child.kill(signal);
      const timer = setTimeout(() => child.kill("SIGKILL"), 10_000);
      return ended.finally(() => clearTimeout(timer));
    },
  };
}
