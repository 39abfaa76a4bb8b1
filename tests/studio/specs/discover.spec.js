// PAYLOADS may name a folder of further recordings to publish.

import { readFileSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import sparkplug from "sparkplug-payload";
import { expect, test } from "../harness/fixtures.js";
import { ROOT, parseLines } from "../harness/project.js";

const timestamp = Date.UTC(2026, 2, 10);
const encoded = (seq, metrics) => Buffer.from(sparkplug.get("spBv1.0").encodePayload({ timestamp, seq, metrics }));
const metric = (alias, value, name) => ({ alias, value, type: "Double", ...(name && { name }) });

const BIRTHS = [
  ["spBv1.0/Works/NBIRTH/edge1", encoded(0, [metric(1, 20.5, "Cabinet/Heat")])],
  ["spBv1.0/Works/DBIRTH/edge1/press", encoded(1, [metric(2, 100.5, "Ram/Force")])],
];
const DATA = [
  ["spBv1.0/Works/NDATA/edge1", encoded(2, [metric(1, 21.5)])],
  ["spBv1.0/Works/DDATA/edge1/press", encoded(3, [metric(2, 140.25)])],
];
const NUMBERS = [1, 2, 3].map((n) => [`levels/silo${n}/percent`, `${n}1.125`]);
const OVENS = [1, 2, 3].map((n) => [`bakery/oven${n}/climate`, { crust: { celsius: 180.375 + n }, steam: n > 1 }]);
const LOOMS = [1, 2].map((n) => [`mill/loom${n}/shift`, { weaver: `w${n}`, metres: 900.625 + n }]);

/** The lines of a folder's files that have a topic and a payload, as `mosquitto_sub -F %j` writes them. */
function recordings(folder) {
  const files = readdirSync(folder).filter((name) => name.endsWith(".jsonl"));
  const lines = files.flatMap((name) => readFileSync(join(folder, name), "utf8").split("\n"));
  // The payload's own text is sent, since parsing would round its 64-bit numbers.
  const messages = lines
    .filter((line) => line.startsWith('{"tst"'))
    .map((line) => {
      const { topic, payload } = JSON.parse(line);
      return [topic, typeof payload === "string" ? payload : line.match(/"payload":(.*)}\s*$/)[1]];
    });
  expect(messages.length, `recordings in ${folder}`).toBeGreaterThan(0);
  return messages;
}

async function discover(project, broker, messages) {
  const listener = project.start(
    "sh",
    "-c",
    `exec rowcast discover --mqtt ${broker.url} --for 3s --write . --format jsonl >../kinds`,
  );
  await Promise.all([broker.isHeard(), broker.isHeard("$aws/things/+/shadow/#")]);
  await broker.publish(messages);
  expect(await listener.ended, listener.output()).toBe(0);
  return parseLines(project.read("../kinds"));
}

test("the project that discover writes stores all that it heard", async ({ project, broker }) => {
  const folders = ["policies/samples", process.env.PAYLOADS].filter(Boolean);
  const recorded = folders.flatMap((folder) => recordings(resolve(ROOT, folder)));
  const messages = [...recorded, ...DATA, ...NUMBERS, ...OVENS, ...LOOMS];
  const kinds = await discover(project, broker, [...BIRTHS, ...messages]);

  const kind = (filter) => kinds.find((it) => it.filter === filter);
  expect(kind("levels/+/percent")).toMatchObject({ topics: 3, ready_policy: "" });
  expect(kind("bakery/+/climate")).toMatchObject({ topics: 3, format: "json", ready_policy: "" });
  expect(kind("mill/+/shift")).toMatchObject({ topics: 2, format: "json", ready_policy: "" });
  expect(kind("spBv1.0/#")).toMatchObject({ format: "sparkplug", ready_policy: "sparkplug" });
  const ready = kinds.map((it) => it.ready_policy);
  expect(ready).toEqual(expect.arrayContaining(["rtl-433", "shelly", "tasmota", "zigbee2mqtt"]));
  // Of the topics that start with $, it asks for those of AWS alone.
  const heard = [...BIRTHS, ...messages].filter(([topic]) => !/^\$(?!aws)/.test(topic));
  expect(kinds.reduce((sum, it) => sum + it.messages, 0)).toBe(heard.length);
  expect(project.files()).not.toContain("rowcast-data");
  project.run("test");

  const service = project.start("rowcast", "serve");
  await service.prints(/^ready/m);
  await broker.publish(messages.filter(([topic]) => !/\/[ND]BIRTH\//.test(topic)));
  const everything = () => parseLines(project.attempt("query").stdout).filter((it) => it.table);
  // Messages are stored in order, and the looms' are the last.
  await expect.poll(() => everything().find((it) => it.dbms === "mill")?.rows).toBe(LOOMS.length);
  expect(await service.stop(), service.output()).toBe(0);
  expect(project.rejects()).toEqual([]);

  const tables = everything();
  const rowsOf = (dbms) =>
    tables.filter((it) => it.dbms === dbms).flatMap((it) => project.query(`SELECT * FROM "${dbms}"."${it.table}"`));
  const valuesOf = (dbms) => rowsOf(dbms).map((row) => Object.values(row));
  const holding = (...values) => expect.arrayContaining(values);
  expect(valuesOf("levels")).toEqual(NUMBERS.map(([topic, text]) => holding(topic.split("/")[1], Number(text))));
  expect(valuesOf("bakery")).toEqual(OVENS.map(([topic, it]) => holding(topic.split("/")[1], it.crust.celsius)));
  expect(valuesOf("mill")).toEqual(LOOMS.map(([, it]) => holding(it.weaver, it.metres)));
  expect(rowsOf("sparkplug").filter((it) => it.group_id === "Works")).toMatchObject([
    { node: "edge1", name: "Cabinet/Heat", value: 21.5 },
    { device: "press", name: "Ram/Force", value: 140.25 },
  ]);
  // Each policy with a fixed database has rows there.
  for (const file of project.files("policies")) {
    const [, dbms] = project.read(`policies/${file}`).match(/"dbms": "([^"]*)"/);
    if (/^\w+$/.test(dbms))
      expect(
        tables.some((it) => it.dbms === dbms && it.rows > 0),
        `rows of ${file}`,
      ).toBe(true);
  }
});

test("rebirth is offered, turned off, for a node whose birth was not heard", async ({ project, broker }) => {
  await discover(project, broker, DATA);
  expect(project.read("rowcast.toml")).toMatch(/^rebirth = false/m);
  project.run("check");
});

test("rebirth is not offered when every birth was heard", async ({ project, broker }) => {
  await discover(project, broker, [...BIRTHS, ...DATA]);
  expect(project.read("rowcast.toml")).not.toContain("rebirth");
});
