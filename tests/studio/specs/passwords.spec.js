import { LOGIN, expect, test } from "../harness/fixtures.js";
import { button, connect, expectNumbers, goTo, heading, topic } from "../harness/page.js";
import { MESSAGES, pumpProject } from "../harness/pumps.js";

/** Gives a function that gives every answer so far, with its headers. */
function record(page) {
  const answers = [];
  page.on("requestfinished", (request) => {
    const read = async (response) => JSON.stringify(response.headers()) + (await response.text());
    // A request may finish as the page closes.
    answers.push(
      request
        .response()
        .then(read)
        .catch((error) => error),
    );
  });
  return async () =>
    (await Promise.all(answers)).map((it) => (it instanceof Error ? expect(it).toBeNull() : it)).join("\n");
}

for (const way of ["the form", "the environment"]) {
  test(`no answer holds a password, given the broker's by ${way}`, async ({
    page,
    open,
    project,
    lockedBroker,
    postgres,
  }) => {
    const answers = record(page);
    pumpProject(project);
    const out = ["--out", postgres.newDatabase()];
    if (way === "the form") {
      await open("messages", ...out);
      await connect(page, lockedBroker.url, LOGIN);
    } else {
      project.env.ROWCAST_MQTT_PASSWORD = LOGIN.password;
      await open("messages", ...out, "--mqtt", lockedBroker.url, "--mqtt-user", LOGIN.username);
    }
    await expect(heading(page, "Waiting for messages")).toBeVisible();
    await goTo(page, "Service");
    await button(page, "Start storing").click();
    await expect(heading(page, "Storing")).toBeVisible();
    await lockedBroker.publish([...MESSAGES, ["hall/p9/state", { ...MESSAGES[0][1], bar: "high" }]]);
    await expect(page.getByRole("link", { name: "plant.pumps" })).toBeVisible();
    await goTo(page, "Messages");
    await expect(topic(page, "hall/p1/state")).toBeVisible();
    await goTo(page, "Policy");
    await button(page, "Save").click();
    await expect(page.getByText(/^Saved /)).toBeVisible();
    await goTo(page, "Rejects");
    await expect(heading(page, "1 reject, with 1 cause")).toBeVisible();
    await goTo(page, "Data");
    await button(page, "Rows").click();
    await expectNumbers(page, "bar", [3.5, 4.5, 2.5]);

    const seen = await answers();
    expect(seen).toContain("postgres://ann");
    for (const password of [LOGIN.password, postgres.password]) {
      expect(seen.includes(password), `${password} in an answer`).toBe(false);
      expect(project.read("rowcast.toml")).not.toContain(password);
    }
  });
}

test("a store that refuses its password does not show it", async ({ page, open, project, postgres }) => {
  const answers = record(page);
  pumpProject(project);
  await open("data", "--out", postgres.newDatabase().replace(postgres.password, "not-this-one"));
  await expect(heading(page, "The store cannot be read")).toBeVisible();
  await goTo(page, "Service");
  await expect(heading(page, "the command")).toBeVisible();
  expect((await answers()).includes("not-this-one")).toBe(false);
});
