// What a test may ask for. Any error in the page, or a request that leaves the studio, fails it.

import { test as base, expect as baseExpect } from "@playwright/test";
import { startBroker } from "./broker.js";
import { startPostgres } from "./postgres.js";
import { newProject } from "./project.js";

export const expect = baseExpect;

export const LOGIN = { username: "ann", password: "valve-9-sprocket" };

const brokerWith =
  (login) =>
  async ({}, use) => {
    const broker = await startBroker(login);
    await use(broker);
    await broker.stop();
  };

export const test = base.extend({
  broker: brokerWith(),
  lockedBroker: brokerWith(LOGIN),

  postgres: [
    async ({}, use) => {
      const server = await startPostgres();
      await use(server);
      await server.stop();
    },
    { scope: "worker" },
  ],

  async project({}, use, info) {
    const project = newProject();
    await use(project);
    await project.remove();
    if (info.status !== "passed") await info.attach("rowcast's output", { body: project.output() });
    expect(project.output()).not.toContain("panicked");
  },

  // It asks for the project so as to close before the studio ends.
  async page({ page, project }, use) {
    const faults = [];
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("request", (request) => {
      if (new URL(request.url()).hostname !== "127.0.0.1") faults.push(`A request for ${request.url()}`);
    });
    await use(page);
    const seen = [...faults];
    await page.close();
    expect(seen, `errors in the page of ${project.folder}`).toEqual([]);
  },

  /** Starts the studio with some arguments, and shows a view of it. */
  async open({ page, project }, use) {
    await use(async (view, ...args) => {
      const studio = await project.studio(...args);
      await page.goto(`${studio.address}#${view}`);
      return studio;
    });
  },
});
