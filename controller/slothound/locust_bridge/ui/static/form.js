// The scenario and the client mix, inside Locust's start form. Locust sends every named input; the server checks them.

import { get, h } from "./dom.js";

const menu = await get("menu");
const chosen = { scenario: menu.scenarios[0].name, cell: "1" };
const mixOf = () => get(`mix?${new URLSearchParams(chosen)}`);
let mix = await mixOf(); // it outlives the dialog, so the next start opens with the last one's edits

const labelled = (text, input, kind = "") => h("label", { class: kind }, h("span", {}, text), input);

function select(name, options, value, onchange) {
  const items = options.map(([key, text, why]) =>
    h("option", { value: key, selected: key === value, disabled: Boolean(why), title: why }, text),
  );
  return h("select", { name, onchange: (event) => onchange(event.target.value) }, items);
}

// React keeps its own copy of a field's value, and takes a new one only from an input event.
function setUsers(form, users) {
  const input = form.elements.userCount;
  Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(input, users);
  input.dispatchEvent(new Event("input", { bubbles: true }));
}

// Ties Locust's Edit dialog to the run that is on as it opens. Returns the name under which a refusal is kept.
export function extendEdit(form) {
  const dialog = String(Math.random());
  const start = h("input", { type: "hidden", name: "edit_start" });
  form.append(h("input", { type: "hidden", name: "edit_dialog", value: dialog }), start);
  get("live").then(
    (live) => (start.value = live.start),
    () => {}, // the banner tells of it
  );
  return dialog;
}

export function extendForm(form) {
  const panel = h("div", { class: "sh sh-mix" });
  const posted = h("input", { type: "hidden", name: "clients" });

  function store() {
    const values = (fields) => Object.fromEntries(fields.map((field) => [field.key, field.value]));
    posted.value = JSON.stringify(mix.clients.map(({ name, kind, fields }) => ({ name, kind, values: values(fields) })));
  }

  async function choose(change) {
    Object.assign(chosen, change);
    const asked = JSON.stringify(chosen);
    const answer = await mixOf();
    if (asked !== JSON.stringify(chosen)) return;
    mix = answer;
    setUsers(form, mix.users);
    draw();
  }

  function add(blank) {
    let name = blank.kind;
    for (let n = 2; mix.clients.some((client) => client.name === name); n++) name = `${blank.kind}-${n}`;
    mix.clients.push({ ...structuredClone(blank), name, added: true });
    setUsers(form, Number(form.elements.userCount.value) + 1);
    draw();
  }

  function remove(client) {
    mix.clients.splice(mix.clients.indexOf(client), 1);
    draw();
  }

  function input(holder, key, attributes) {
    const oninput = (event) => {
      holder[key] = event.target.value;
      store();
    };
    if (["true", "false"].includes(holder[key]) && key === "value") {
      const option = (value, text) => h("option", { value, selected: value === holder[key] }, text);
      return h("select", { oninput }, option("false", "no"), option("true", "yes"));
    }
    return h("input", { value: holder[key], oninput, spellcheck: "false", ...attributes });
  }

  const card = (client) =>
    h(
      "div",
      { class: "sh-client", role: "group", "aria-label": client.name },
      h(
        "div",
        { class: "sh-who" },
        client.added ? input(client, "name", { "aria-label": "Name" }) : h("strong", {}, client.name),
        h("span", { class: "sh-dim" }, [client.kind, client.schedule].filter(Boolean).join(", ")),
        h("button", { type: "button", onclick: () => remove(client) }, "Remove"),
      ),
      h(
        "div",
        { class: "sh-fields" },
        client.fields.map((field) =>
          labelled(
            field.label,
            input(field, "value", { placeholder: field.blank }),
            field.value.length > 14 ? "sh-wide" : "",
          ),
        ),
      ),
    );

  function draw() {
    const scenario = menu.scenarios.find(({ name }) => name === chosen.scenario);
    const names = [
      ...menu.scenarios.map(({ name }) => [name, name]),
      ...Object.entries(menu.unavailable).map(([name, why]) => [name, `${name} (not for this server)`, why]),
    ];
    const cells = scenario.cells.map((text, index) => [String(index + 1), `${index + 1}: ${text}`]);
    const parts = [
      h(
        "div",
        { class: "sh-choice" },
        labelled("Scenario", select("scenario", names, chosen.scenario, (name) => choose({ scenario: name, cell: "1" }))),
        cells.length > 1 &&
          labelled("Cell (a start runs one cell of the sweep)", select("cell", cells, chosen.cell, (cell) => choose({ cell }))),
      ),
      scenario.description && h("p", {}, scenario.description),
      mix.clients.map(card),
      h(
        "div",
        { class: "sh-add" },
        h("span", { class: "sh-dim" }, "Add a client:"),
        mix.kinds.map((blank) => h("button", { type: "button", onclick: () => add(blank) }, blank.kind)),
      ),
      h(
        "p",
        { class: "sh-dim" },
        "The users below are shared out by weight, and each client gets at least one. " +
          "Open-loop and batch clients keep their own schedule, and are not counted.",
      ),
      posted,
    ];
    panel.replaceChildren(...parts.flat().filter(Boolean));
    store();
  }

  draw();
  form.prepend(panel);
  form.append(h("p", { class: "sh sh-dim sh-progress", role: "status" }));
  form.elements.host.disabled = menu.launched;
  if (!window.templateArgs.num_users && form.elements.userCount.value === "1") setUsers(form, mix.users);
}
