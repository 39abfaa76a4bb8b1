// The ways to get messages: a broker, a pasted text, a file, or a ready policy's samples.

import { Refusal, addMessages, call } from "../../api.js";
import { h } from "../../dom.js";
import { counted } from "../../format.js";
import { action, dialog, field, form, toast } from "../../parts/notices.js";
import { events, go, overview, refreshOverview } from "../../shell.js";
import { open } from "../policy/drafts.js";

/** Only so much of a file is looked at. */
const FILE_BYTES = 16 << 20;

/**
 * @param {() => void} [done]
 * @param {HTMLElement} [cancel]
 */
function brokerForm(done, cancel) {
  const url = h("input", {
    required: true,
    placeholder: "mqtt://localhost:1883",
    spellcheck: "false",
    value: overview.broker?.address,
  });
  const user = h("input", { autocomplete: "off", placeholder: "If it asks for one" });
  const password = h("input", { type: "password", autocomplete: "off" });
  const connect = async () => {
    await call("connect", { url: url.value, user: user.value, password: password.value });
    do await new Promise((resolve) => setTimeout(resolve, 100)).then(refreshOverview);
    while (!overview.broker?.isConnected && !overview.broker?.failure);
    if (overview.broker.failure) throw new Refusal(overview.broker.failure);
    done?.();
    go("messages");
  };
  const login = h("div", { class: "pair" }, field("User", user), field("Password", password));
  return form([field("Broker's address", url), login], "Connect", connect, cancel);
}

export function askForBroker() {
  dialog("Connect to a broker", brokerForm);
}

/**
 * @param {Blob | string} body
 * @param {Record<string, string>} origin
 */
async function add(body, origin) {
  const { name, count } = await addMessages(body, origin);
  await refreshOverview();
  go("messages");
  events.dispatchEvent(new CustomEvent("topic", { detail: name }));
  toast(`Read ${counted(count, "message")}.`);
}

/** @param {Iterable<File>} files */
async function addFiles(files) {
  for (const file of files) await add(file.slice(0, FILE_BYTES), { name: file.name });
}

/**
 * @param {() => void} [done]
 * @param {HTMLElement} [cancel]
 */
function pasteForm(done, cancel) {
  const text = h("textarea", {
    required: true,
    rows: 3,
    spellcheck: "false",
    placeholder: '{"pump": "p1", "bar": 2.5}',
  });
  const topic = h("input", { spellcheck: "false", placeholder: "If it has one" });
  const files = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: () => addFiles([...(files.files ?? [])]).then(done),
  });
  const paste = () => add(text.value, { topic: topic.value }).then(done);
  return form(
    [field("Message", text), field("Topic", topic), files],
    "Add message",
    paste,
    action("Choose a file…", () => files.click()),
    cancel,
  );
}

export function askForMessages() {
  dialog("Paste a message, or choose a file", pasteForm);
}

export function acceptDrops() {
  /** @param {DragEvent} event */
  const hasFiles = (event) => event.dataTransfer?.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dropping");
    return addFiles([...(event.dataTransfer?.files ?? [])]);
  });
}

/** @param {() => void} [done] */
export function readyChoices(done) {
  /** @param {{id: string, description: string | null}} ready */
  const choice = ({ id, description }) =>
    h(
      "button",
      { class: "choice", title: description, onclick: () => open({ kind: "ready", id }).then(done) },
      h("b", {}, id),
      h("span", {}, description),
    );
  return h("div", { class: "choices" }, overview.ready.map(choice));
}

export function welcome() {
  /**
   * @param {string} title
   * @param {string} text
   * @param {HTMLElement} content
   */
  const card = (title, text, content) =>
    h("section", { class: "card" }, h("h2", {}, title), h("p", { class: "muted" }, text), content);
  return h(
    "div",
    { class: "page welcome" },
    h("h1", {}, "Turn messages into tables"),
    h(
      "p",
      { class: "lead" },
      "Start with some messages. Then click the values that you want, store them, and see them in a chart.",
    ),
    h(
      "div",
      { class: "pair" },
      card("Connect to a broker", "The studio only looks. Nothing is stored until you start that.", brokerForm()),
      card("Paste a message", "Or drop a file on this page: JSON, CSV or a recording.", pasteForm()),
    ),
    card("Or try a ready policy", "Each comes with sample messages of its product.", readyChoices()),
  );
}
