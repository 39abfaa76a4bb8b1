import { mkdirSync, symlinkSync } from "node:fs";
import { request } from "node:http";
import { expect, test } from "../harness/fixtures.js";
import { button, expectCells, goTo, heading, region, topic } from "../harness/page.js";
import { FILE, POLICY, READINGS, pumpProject } from "../harness/pumps.js";

/** `fetch` would not send another Host. */
function send(studio, path, headers = {}) {
  const isCall = path.includes("api/");
  const options = {
    path,
    method: isCall ? "POST" : "GET",
    headers: { "content-type": "application/json", ...headers },
  };
  return new Promise((resolve, reject) => {
    request(studio.address, options, (response) => resolve(response.resume()))
      .on("error", reject)
      .end(isCall ? "{}" : "");
  });
}

test("a request needs the token, and the studio's own Host and Origin", async ({ project }) => {
  const [studio, other] = [await project.studio(), await project.studio()];
  const { hostname, origin, port, pathname: home } = new URL(studio.address);
  expect(hostname).toBe("127.0.0.1");
  const status = async (path, headers) => (await send(studio, path, headers)).statusCode;
  for (const path of ["", "main.js", "api/overview"]) {
    expect(await status(home + path, { origin }), path).toBe(200);
    for (const wrong of ["/", new URL(other.address).pathname, `${home.slice(0, -2)}/`, `${home.slice(0, -1)}0/`]) {
      expect(await status(wrong + path), wrong + path).toBe(403);
    }
    for (const host of [`plant.example:${port}`, `127.0.0.1.plant.example:${port}`, "localhost.plant.example"]) {
      expect(await status(home + path, { host }), host).toBe(403);
      expect(await status(home + path, { host, origin: `http://${host}` }), host).toBe(403);
    }
    for (const foreign of ["http://plant.example", "null", new URL(other.address).origin]) {
      expect(await status(home + path, { origin: foreign }), foreign).toBe(403);
    }
  }
  const policy = (await send(studio, home)).headers["content-security-policy"];
  expect(policy).toContain("default-src 'none'");
  expect(policy).not.toMatch(/unsafe|\*|https?:/);
});

test("a policy is saved in the project's folder alone", async ({ project }) => {
  const beside = project.path("../beside");
  project.write("../beside/old.json", "untouched");
  mkdirSync(project.path("policies"));
  symlinkSync(beside, project.path("door"));
  symlinkSync(`${beside}/old.json`, project.path("policies/link.json"));
  symlinkSync(`${beside}/absent.json`, project.path("policies/dangling.json"));
  const studio = await project.studio();
  const save = (path) =>
    studio.call("save", { document: { name: null, path, text: POLICY, version: null, filters: [] }, overwrites: true });
  const paths = [
    "../beside/new.json",
    "policies/../../beside/new.json",
    "absent/../../beside/new.json",
    `${beside}/new.json`,
    "door/new.json",
    "door/deeper/new.json",
    "policies/link.json",
    "policies/dangling.json",
  ];
  for (const path of paths) expect((await save(path)).error, path).toContain("outside the project");
  expect(project.files(beside)).toEqual(["old.json"]);
  expect(project.read("../beside/old.json")).toBe("untouched");
  await save(FILE);
  expect(project.read(FILE)).toBe(POLICY);
});

test("HTML in a topic or a payload stays text in every view", async ({ page, open, project, broker }) => {
  const html = '<img class="planted" src="icon.svg" onload="console.error(1)">';
  const staysText = async (scope) => {
    await expect(scope).toContainText(html);
    await expect(page.locator(".planted")).toHaveCount(0);
  };
  pumpProject(project);
  await open("service", "--mqtt", broker.url);
  await button(page, "Start storing").click();
  await expect(heading(page, "Storing")).toBeVisible();
  await broker.publish([
    [html, { ...READINGS[0], pump: html, [html]: 1 }],
    [html, { ...READINGS[0], pump: html, bar: html }],
  ]);
  await expect(page.getByRole("link", { name: "plant.pumps" })).toBeVisible();
  await goTo(page, "Messages");
  await staysText(topic(page, html));
  await staysText(region(page, "Recent messages"));
  await goTo(page, "Policy");
  await staysText(region(page, "Sample"));
  await staysText(page.getByRole("table"));
  await goTo(page, "Rejects");
  await staysText(page.getByRole("article"));
  await goTo(page, "Data");
  await button(page, "pump").click();
  await staysText(page.getByRole("list", { name: "Lines" }));
  await button(page, "Rows").click();
  await expectCells(page, "pump", [html]);
  await staysText(page.getByRole("table"));
});
