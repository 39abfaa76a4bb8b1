// The topic tree, open in the page, under a busy broker.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { startBroker } from "../harness/broker.js";
import { topic } from "../harness/page.js";
import { medianAndWorst, number } from "./measure.js";

function cpuSeconds(pid) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11, 13);
  return (Number(user) + Number(system)) / Number(execFileSync("getconf", ["CLK_TCK"]));
}

const peakMiB = (pid) => readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1] / 1024;

async function publish(client, { count, rate, seconds }) {
  const started = performance.now();
  for (let sent = 0; sent < rate * seconds; await sleep(5)) {
    const due = Math.min(rate * seconds, ((performance.now() - started) * rate) / 1000);
    for (; sent < due; sent++) {
      const place = sent % count;
      const payload = JSON.stringify({ at: Date.now(), value: (sent % 997) / 4, quality: "good" });
      client.publish(`plant/line${Math.floor(place / 100)}/sensor${place % 100}`, payload);
    }
  }
}

function watchPage() {
  window.seen = { tasks: [], requests: [] };
  new PerformanceObserver((list) => {
    for (const { entryType, name, duration } of list.getEntries()) {
      if (entryType === "longtask") window.seen.tasks.push(duration);
      else if (name.endsWith("/api/topics")) window.seen.requests.push(duration);
    }
  }).observe({ entryTypes: ["longtask", "resource"] });
}

export async function* topics(page, project, { small }) {
  const load = small ? { count: 500, rate: 500, seconds: 4 } : { count: 10_000, rate: 5000, seconds: 60 };
  const schema = { at: { type: "timestamp" }, value: { type: "float" } };
  project.usePolicy(
    "lines.json",
    JSON.stringify({ mapping: { id: "lines", topic: "plant/#", dbms: "plant", table: "lines", schema } }),
  );
  const broker = await startBroker();
  try {
    const studio = await project.studio("--mqtt", broker.url);
    await broker.isHeard();
    await page.goto(studio.address);
    await page.evaluate(watchPage);
    const [started, cpuBefore] = [performance.now(), cpuSeconds(studio.pid)];
    const openBranch = topic(page, "plant/line1").press("ArrowRight");
    await Promise.all([publish(broker.client, load), openBranch]);
    const cpu = (cpuSeconds(studio.pid) - cpuBefore) / ((performance.now() - started) / 1000);
    await sleep(1000);
    const { tasks, requests } = await page.evaluate(() => window.seen);
    const tree = await studio.call("topics", { pages: {}, search: "", onlyUntaken: false });

    const name = `${number(load.count)} topics, ${number(load.rate)} messages a second, ${load.seconds} s`;
    const share = Math.floor((10_000 * tree.messages) / (load.rate * load.seconds)) / 100;
    yield [name, "Messages counted", `${share}%, on ${number(tree.topics)} topics`];
    yield ["", `The tree's request: median and worst of ${requests.length}`, medianAndWorst(requests)];
    // The browser reports no shorter task.
    yield ["", "The page's longest task", tasks.length > 0 ? `${number(Math.max(...tasks))} ms` : "under 50 ms"];
    yield ["", "The studio's CPU", `${number(100 * cpu)}% of a core`];
    yield ["", "The studio's peak memory", `${number(peakMiB(studio.pid))} MiB`];
  } finally {
    await broker.stop();
  }
}
