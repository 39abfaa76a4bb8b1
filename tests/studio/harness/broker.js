// A mosquitto of the test's own, and a client that publishes to it.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import mqtt from "mqtt";
import { freePort, start } from "./process.js";

/** With a login, `{username, password}`, it lets nobody else in. */
export async function startBroker(login) {
  const folder = mkdtempSync(join(tmpdir(), "rowcast-broker-"));
  const [settings, passwords] = [join(folder, "mosquitto.conf"), join(folder, "passwords")];
  const port = await freePort();
  if (login) execFileSync("mosquitto_passwd", ["-c", "-b", passwords, login.username, login.password]);
  const lines = [
    `listener ${port} 127.0.0.1`,
    `user ${userInfo().username}`,
    "set_tcp_nodelay true",
    "log_type information",
    "log_type error",
    "log_type subscribe",
    login ? `password_file ${passwords}` : "allow_anonymous true",
  ];
  writeFileSync(settings, lines.join("\n") + "\n");
  const server = start("mosquitto", ["-c", settings]);
  await server.prints(/ running/);
  const url = `mqtt://127.0.0.1:${port}`;
  const client = await mqtt.connectAsync(url, { ...login, reconnectPeriod: 0 });
  client.stream.setNoDelay(true);
  return {
    url,
    client,

    /** Waits until some client has subscribed to a filter. */
    isHeard: (filter = "#") => server.prints(new RegExp(` [012] ${filter.replace(/[$+]/g, "\\$&")}$`, "m")),

    /** Each message is `[topic, payload]`. A payload that is neither text nor bytes is sent as JSON. */
    async publish(messages) {
      for (const [topic, payload] of messages) {
        const isRaw = typeof payload === "string" || Buffer.isBuffer(payload);
        await client.publishAsync(topic, isRaw ? payload : JSON.stringify(payload), { qos: 1 });
      }
    },

    async stop() {
      await client.endAsync(true);
      await server.stop();
      rmSync(folder, { recursive: true });
    },
  };
}
