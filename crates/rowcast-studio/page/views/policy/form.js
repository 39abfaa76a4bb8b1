// The form of the chosen column, or of the policy itself.

import { fill, h, prose, update } from "../../dom.js";
import { action, field } from "../../parts/notices.js";
import { overview } from "../../shell.js";

/** @typedef {import("../../types.js").PolicyForm} PolicyForm */

const COLUMN_FIELDS = [
  ["name", "Name", ""],
  ["type", "Type", ""],
  ["bring", "Value from", "[key]"],
  ["default", "Default", "None"],
  ["null_if", "No value if", "Such as n/a"],
  ["scale", "Scale", "1"],
  ["timezone", "Time zone", "UTC"],
  ["format", "Time format", "Any usual one"],
  ["compute", "Formula (compute)", "Such as [volts] * [amps] / 1000"],
];
const SETTINGS = [
  ["dbms", "Database", ""],
  ["table", "Table", ""],
  ["topic", "Topic filter", "Every topic"],
  ["readings", "A row for each of (readings)", "The message"],
];

/**
 * @param {object} owner
 * @param {(make: () => object, kind?: string) => Promise<string | null>} owner.change Gives why it was refused.
 * @param {(policy: number, column: string | null) => void} owner.select
 * @param {() => string | null} owner.selected
 */
export function formPane({ change, select, selected }) {
  const tabs = h("div", { class: "tabs" });
  const fault = h("p", { class: "fault", role: "alert" });
  const body = h("div", { class: "fields" });
  const element = h("section", { class: "inspector", "aria-label": "Form" }, tabs, body, fault);
  const zones = h(
    "datalist",
    { id: "zones" },
    Intl.supportedValuesOf("timeZone").map((zone) => h("option", { value: zone })),
  );

  /**
   * @param {string[]} definition
   * @param {(value: string) => object} changeFor
   */
  function control([name, label, placeholder], changeFor) {
    /** @type {() => Promise<void>} */
    const oninput = async () => {
      const { value } = input;
      const refusal = await change(() => changeFor(value), `field ${name}`);
      fill(fault, refusal && prose(refusal));
    };
    const input =
      name === "type"
        ? h(
            "select",
            { oninput },
            overview.types.map((type) => h("option", {}, type)),
          )
        : h("input", {
            placeholder,
            spellcheck: "false",
            autocomplete: "off",
            list: name === "timezone" ? "zones" : null,
            oninput,
          });
    const wrapper = field(label, input);
    wrapper.dataset.name = name;
    return { name, input, wrapper };
  }

  const ofColumn = COLUMN_FIELDS.map((it) =>
    control(it, (value) => ({ kind: "set", column: selected(), field: it[0], value })),
  );
  const ofPolicy = SETTINGS.map((it) => control(it, (value) => ({ kind: "configure", setting: it[0], value })));
  const optional = h("input", {
    type: "checkbox",
    onchange() {
      const value = optional.checked ? "true" : "";
      change(() => ({ kind: "set", column: selected(), field: "optional", value }));
    },
  });
  const remove = action("Remove column", () => change(() => ({ kind: "remove", column: selected() })), "quiet danger");
  const ending = h(
    "div",
    { class: "ending" },
    h("label", { class: "check" }, optional, "May be absent"),
    remove,
    zones,
  );

  /**
   * What is being typed stays as it is.
   * @param {ReturnType<typeof control>[]} controls
   * @param {Record<string, string>} values
   * @param {boolean} isSameSubject
   */
  function setValues(controls, values, isSameSubject) {
    for (const { name, input } of controls) {
      const value = values[name] ?? "";
      if (input instanceof HTMLSelectElement) {
        update(input, value, () => [...new Set([...overview.types, value])].map((type) => h("option", {}, type)));
      } else if (isSameSubject && document.activeElement === input) continue;
      input.value = value;
    }
  }

  return {
    element,
    /**
     * @param {PolicyForm[] | null} policies None while the text has a syntax error.
     * @param {number} place
     * @param {boolean} isSameSubject Whether it is about the column or the policy that it was about before.
     */
    show(policies, place, isSameSubject) {
      element.inert = !policies;
      const policy = policies?.[place];
      if (!policies) return;
      element.hidden = !policy;
      if (!policy) return;
      if (!isSameSubject) fill(fault);
      const column = policy.columns.find((it) => it.name === selected());
      const names = policy.columns.map((it) => it.name);
      const ids = policies.map((it) => it.id);
      /** @type {(label: string, name: string | null) => HTMLElement} */
      const tab = (label, name) =>
        h(
          "button",
          {
            class: name === null ? "whole" : null,
            "data-key": `tab ${name}`,
            "aria-pressed": name === (column?.name ?? null),
            onclick: () => select(place, name),
          },
          label,
        );
      update(tabs, [ids, place, names, column?.name], () => [
        ids.length > 1 &&
          h(
            "select",
            {
              "aria-label": "Policy of this file",
              "data-key": "policy",
              onchange: (event) => select(event.target.selectedIndex, null),
            },
            ids.map((id, index) => h("option", { selected: index === place }, id)),
          ),
        tab("Table", null),
        ...names.map((name) => tab(name, name)),
        action("+ Formula", () => change(() => ({ kind: "add_formula" })), "add"),
      ]);
      const fields = column?.fields;
      if (!column) {
        update(body, "policy", () => ofPolicy.map((it) => it.wrapper));
        setValues(ofPolicy, policy.settings, isSameSubject);
      } else if (!fields) {
        const text =
          column.name === "*"
            ? "This stores each value that has no column of its own."
            : "This entry has several alternatives, or a script. Change it in the text.";
        update(body, text, () => [h("p", { class: "muted wide" }, text), ending]);
      } else {
        const isTime = /^(time|date)/i.test(fields.type ?? "");
        const suits = (/** @type {string} */ name) =>
          name in fields || (name === "scale" ? !isTime : isTime || !["timezone", "format"].includes(name));
        update(body, "column", () => [...ofColumn.map((it) => it.wrapper), ending]);
        for (const { name, wrapper, input } of ofColumn)
          wrapper.hidden = !suits(name) && document.activeElement !== input;
        setValues(ofColumn, fields, isSameSubject);
        optional.checked = "optional" in fields;
      }
      if (optional.parentElement) optional.parentElement.hidden = !fields;
    },
  };
}
