import { expect, test } from "../harness/fixtures.js";
import { button, expectNumbers, field, heading, topic } from "../harness/page.js";

test("the keyboard alone leads from an address to stored rows", async ({ page, open, project, broker }) => {
  const { keyboard } = page;
  const tabTo = async (control) => {
    await expect(control).toBeVisible();
    for (let presses = 0; presses < 80; presses++) {
      if (await control.evaluate((it) => it === document.activeElement)) return;
      await keyboard.press("Tab");
    }
    throw new Error(`Tab does not reach ${control}`);
  };
  const activate = (control) => tabTo(control).then(() => keyboard.press("Enter"));
  const tank = ["yard/tank", { full: false, litres: 812.5 }];

  await open("messages");
  await tabTo(field(page, "Broker's address"));
  await keyboard.type(`${broker.url}\n`);
  await broker.isHeard();
  await broker.publish([["gate", { open: true }], tank]);
  await expect(topic(page, "yard/tank")).toBeVisible();
  await tabTo(topic(page, "gate"));
  await keyboard.press("ArrowDown");
  await keyboard.press("Enter");
  await expect(page.getByText(/is ready for yard\/tank/)).toBeVisible();
  await activate(button(page, "Pick columns myself"));
  await tabTo(button(page, "Column for full"));
  await keyboard.press("ArrowDown");
  await keyboard.press("Enter");
  await expectNumbers(page, "litres", [812.5]);
  await activate(button(page, "Save…"));
  await activate(button(page.getByRole("dialog"), "Save"));
  await expect(page.getByRole("dialog")).toBeHidden();
  await activate(page.getByRole("link", { name: "Service" }));
  await activate(button(page, "Start storing"));
  await expect(heading(page, "Storing")).toBeVisible();
  await broker.publish([tank]);
  await expect.poll(() => project.peek("SELECT litres FROM yard.tank")).toEqual([{ litres: 812.5 }]);
  await activate(button(page, "See the data"));
  await activate(button(page, "Rows"));
  await expectNumbers(page, "litres", [812.5]);
});
