// The Slots tab. Every figure comes worded from the server; only the timeline is laid out here.

import { clockTime, h, table } from "./dom.js";

const STATES = {
  serving: "working for a client that is there",
  blocked: "no tokens during a neighbour's prefill",
  orphaned: "its client has gone",
  pinned: "held by a reader that is behind",
  leaked: "orphaned or pinned past the grace period",
  stuck: "no progress",
  foreign: "not our request",
  idle: "free",
  unobserved: "no answer",
};

export const badge = (text, tone = text) =>
  h("span", { class: `sh-badge sh-${tone.toLowerCase().replace(" ", "-")}` }, text);
const swatch = (state) => h("i", { class: `sh-swatch sh-is-${state}` });

export const links = (run) => [
  run.has_report && h("a", { href: `slothound/runs/${run.id}/report.html`, target: "_blank" }, "Open the report"),
  run.dashboard && h("a", { href: run.dashboard, target: "_blank", rel: "noreferrer" }, "Open in Grafana"),
];

function timeline(spans, [from, to]) {
  const place = (at) => (100 * (Math.max(at, from) - from)) / (to - from);
  const bars = spans.map(([start, end, state, leaked, client]) => {
    const title = [client, state, leaked && "leaked", `${(end - start).toFixed(1)} s`].filter(Boolean).join(", ");
    const width = place(end) - place(start);
    const style = `left:${place(start)}%;width:${width}%`;
    return h("span", { class: `sh-is-${leaked ? "leaked" : state}`, style, title }, width > 7 && client);
  });
  return h("div", { class: "sh-timeline" }, bars);
}

function slots(view, ended) {
  const rows = view.slots.map((slot) => [
    slot.slot,
    [swatch(slot.leaked ? "leaked" : slot.state), slot.state, slot.leaked && ", leaked"],
    slot.client,
    slot.tokens,
    timeline(slot.spans, view.timeline),
  ]);
  const axis = h("div", { class: "sh-axis" }, view.timeline.map((at) => h("span", {}, clockTime(at))));
  return [
    h("h3", {}, ended && !view.silent ? "Slots, at the last poll under load" : "Slots"),
    table("Slots", ["Slot", "State", "Client", "Tokens", axis], rows),
    h(
      "div",
      { class: "sh-legend" },
      Object.entries(STATES).map(([state, text]) =>
        h("span", {}, swatch(state), state, h("span", { class: "sh-dim" }, ` ${text}`)),
      ),
    ),
  ];
}

const clients = (view) =>
  table(
    "Clients",
    ["Client", "Kind", "Verdict", "Slot time", "Leaked", "Hang-ups", "Tokens for nobody", "Evidence"],
    view.clients.map((c) => [c.name, c.kind, badge(c.verdict), c.held, c.leaked, c.hang_ups, c.wasted, c.reason]),
  );

function freezes(view) {
  const rows = view.clients.filter((c) => c.stalled_by).map((c) => [c.name, c.longest_freeze, c.stalled_by]);
  const columns = ["Client", "Longest freeze", "Its streams stood still during the prefills of"];
  return rows.length > 0 && [h("h3", {}, "Who froze whom"), table("Who froze whom", columns, rows)];
}

const runs = (all) =>
  table(
    "Runs",
    ["Started", "Scenario", "Verdict", "Leaked share", "Folder", ""],
    all.toReversed().map((run) => [
      clockTime(run.started_at),
      run.simulated ? `${run.name} (simulated)` : run.name,
      run.status ? badge(run.status) : "running",
      run.leaked,
      run.folder,
      links(run),
    ]),
  );

export function slotsTab({ slots_view: view, findings, phase, runs: all }) {
  if (!view) return [h("p", {}, "No run yet.")];
  const figures = view.figures.map(([label, value, remark]) =>
    h("div", {}, h("span", { class: "sh-dim" }, label), h("strong", {}, value), h("span", { class: "sh-dim" }, remark)),
  );
  return [
    findings.map(({ label, tone, sentence }) => h("p", { class: "sh-finding" }, badge(label, tone), sentence)),
    figures.length > 0 && h("div", { class: "sh-figures" }, figures),
    view.slots.length > 0 ? slots(view, phase !== "loading") : h("p", {}, `No slots to show: ${view.reason}`),
    freezes(view),
    h("h3", {}, "Clients"),
    clients(view),
    h("h3", {}, "Runs"),
    runs(all),
  ];
}
