// Joins slothound's parts to Locust's page. That page is React's: nothing of it is changed, and ours go in beside it.

import { chartsTab } from "./charts.js";
import { get, h } from "./dom.js";
import { extendEdit, extendForm } from "./form.js";
import { badge, links, slotsTab } from "./slots.js";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const ROWS =
  "Each request counts once: as total (completed), hang-up (left on purpose) or failed. TTFT and stall rows hold " +
  "further times of those same requests, and are not part of Aggregated.";
const INVALID = "This run is invalid. What Locust shows of it below is no measurement of the server.";

const banner = h("div", { class: "sh sh-banner", role: "status" });
const panel = h("section", { class: "sh" });
const shown = new Map();
let live = null;
let silent = false;
let dialog = ""; // this tab's latest Edit

const tab = () => new URLSearchParams(location.search).get("tab") ?? "stats";

// Redraws only on a change, so that a link stays under the pointer and a selection stays selected.
function show(element, parts) {
  const fresh = h("div", {}, parts);
  if (shown.get(element) === fresh.innerHTML) return;
  shown.set(element, fresh.innerHTML);
  element.replaceChildren(...fresh.childNodes);
}

function verdict() {
  const run = live.runs.at(-1);
  if (silent) return [badge("no answer", "warning"), "slothound does not answer. What stands here is old."];
  const alert = (text) => text && h("p", { class: "sh-trouble", role: "alert" }, text);
  if (!run || !live.slots_view || live.phase === "starting") return [live.note, alert(live.refusal)];
  const { silent: unanswered, headline, freeze } = live.slots_view;
  return [
    freeze && h("div", { class: "sh-freeze" }, badge(freeze.label, "warning"), freeze.sentence),
    badge(run.status ?? live.slots_view.verdict),
    run.simulated && badge("simulated", "warning"),
    h("span", { class: "sh-reason" }, live.note && !unanswered ? `${live.note}…` : headline),
    !run.simulated && run.server && h("span", { class: "sh-dim" }, run.server),
    links(run),
    [live.refusal, run.error || run.problem].map(alert),
  ];
}

function draw() {
  for (const form of document.querySelectorAll("form")) {
    if (form.elements.host && !form.querySelector(".sh-mix")) extendForm(form);
    if (form.elements.userCount && !form.elements.host && !form.elements.edit_dialog) dialog = extendEdit(form);
    const [progress, text] = [form.querySelector(".sh-progress"), live?.note ? `${live.note}…` : ""];
    if (progress && progress.textContent !== text) progress.textContent = text;
  }
  const tabs = document.querySelector("main [role=tablist]")?.closest("main > * > *");
  if (!tabs || !live) return;
  if (!banner.isConnected) tabs.after(banner, panel);
  show(banner, verdict());
  const views = {
    slots: () => (silent ? h("p", {}, "The slots are not shown while slothound does not answer.") : slotsTab(live)),
    charts: () => (live.slots_view?.invalid ? h("p", {}, INVALID) : chartsTab(live, tabs.clientWidth)),
    stats: () => h("p", { class: "sh-dim sh-caption" }, live.slots_view?.invalid ? INVALID : ROWS),
  };
  show(panel, views[tab()]?.() ?? []);
}

async function poll() {
  try {
    live = await get(`live?dialog=${dialog}${tab() === "charts" ? "&series" : ""}`, PATIENCE_MS);
    silent = false;
  } catch {
    silent = true;
  }
  draw();
  setTimeout(poll, POLL_MS);
}

new MutationObserver(draw).observe(document.body, { childList: true, subtree: true });
draw();
poll();
