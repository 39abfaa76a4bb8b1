// The frame of the page, and the clock that refreshes the view in it.

import { Refusal, Unreachable } from "./api.js";
import { fill, h, update } from "./dom.js";
import { toast } from "./parts/notices.js";
import { events, overview, refreshOverview } from "./shell.js";
import { dataView } from "./views/data/index.js";
import { messagesView } from "./views/messages/index.js";
import { acceptDrops, askForBroker } from "./views/messages/sources.js";
import { policyView } from "./views/policy/index.js";
import { rejectsView } from "./views/rejects.js";
import { serviceView } from "./views/service.js";

const makers = {
  Messages: messagesView,
  Policy: policyView,
  Data: dataView,
  Rejects: rejectsView,
  Service: serviceView,
};
/** @type {Map<string, import("./types.js").View>} */
const views = new Map();

const links = Object.keys(makers).map((name) => h("a", { href: `#${name.toLowerCase()}` }, name));
const status = h("div", { class: "status" });
const banner = h("div", { class: "banner", role: "alert" });
const main = h("main");
const theme = h(
  "button",
  { class: "quiet icon", "aria-label": "Switch between light and dark", title: "Light or dark", onclick: switchTheme },
  "◐",
);

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
  events.dispatchEvent(new Event("theme"));
}

function drawStatus() {
  const { broker, isStoring, folder, problem } = overview;
  const tone = !broker ? "" : broker.isConnected ? "good" : broker.failure ? "bad" : "warn";
  const state = !broker || broker.isConnected ? "" : broker.failure ? " is not connected" : " is being called";
  update(status, [broker, isStoring, folder], () => [
    h("span", { class: "folder", title: folder }, folder.split(/[\\/]/).pop()),
    isStoring && h("a", { class: "pill good", href: "#service" }, "Storing"),
    h(
      "button",
      { class: `pill ${tone}`, "data-key": "broker", title: "Connect to a broker", onclick: askForBroker },
      broker ? broker.address + state : "No broker",
    ),
  ]);
  update(banner, problem, () => problem && `The project cannot be read. ${problem}`);
}

function currentView() {
  const [name, make] = Object.entries(makers).find(([it]) => `#${it.toLowerCase()}` === location.hash) ?? [
    "Messages",
    messagesView,
  ];
  const view = views.get(name) ?? make();
  views.set(name, view);
  if (!view.element.isConnected) {
    fill(main, view.element);
    view.element.dispatchEvent(new Event("shown"));
    document.title = `${name} · rowcast studio`;
    for (const link of links) link.ariaCurrent = link.textContent === name ? "page" : null;
  }
  return view;
}

async function tick() {
  try {
    if (!document.hidden || !overview) await refreshOverview().then(() => currentView().refresh());
  } catch (error) {
    if (error instanceof Unreachable) return void fill(banner, error.message);
    if (!(error instanceof Refusal)) reportError(error);
  }
  setTimeout(tick, 1000);
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal || event.reason instanceof Unreachable)) return;
  event.preventDefault();
  toast(event.reason.message, "bad");
});
addEventListener("hashchange", () => overview && currentView().refresh());
events.addEventListener("overview", drawStatus);
const chosenTheme = localStorage.getItem("theme");
if (chosenTheme) document.documentElement.dataset.theme = chosenTheme;

const brand = h(
  "span",
  { class: "brand" },
  h("img", { src: "icon.svg", alt: "" }),
  "rowcast ",
  h("span", {}, "studio"),
);
fill(document.body, h("header", {}, brand, h("nav", { "aria-label": "Views" }, links), status, theme), banner, main);
acceptDrops();
tick();
