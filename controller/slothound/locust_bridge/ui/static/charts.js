// Charts by client, above Locust's own, which can draw only its total.

import { clockTime, h, svg } from "./dom.js";

const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#7b68ee"];
const HEIGHT = 200;
const MARGIN = { left: 60, right: 40, top: 12, bottom: 26 };
const seconds = (value) => (value && value < 1 ? `${+(value * 1000).toPrecision(3)} ms` : `${+value.toPrecision(3)} s`);
const CHARTS = [
  ["ttft", "Time to first token by client", "median", seconds],
  ["total", "Total time by client", "median of completed requests", seconds],
  ["stalls", "Stalls by client", "count; readers that pace themselves are left out", String],
];

function ticks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 4));
  const step = [1, 2, 5, 10].map((times) => times * power).find((each) => highest / each <= 4);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, index) => index * step);
}

function chart(lines, [from, to], width, show, colourOf) {
  const highest = lines.flatMap(([, points]) => points).reduce((most, [, value]) => Math.max(most, value), 0);
  const levels = ticks(show === String ? Math.max(highest, 4) : highest || 1);
  const x = (at) => MARGIN.left + ((at - from) / (to - from)) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => HEIGHT - MARGIN.bottom - (value / levels.at(-1)) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const times = (width < 700 ? [0, 1] : [0, 0.25, 0.5, 0.75, 1]).map((part) => from + part * (to - from));
  return svg(
    "svg",
    { width, height: HEIGHT },
    levels.map((level) => [
      svg("line", { x1: x(from), x2: x(to), y1: y(level), y2: y(level) }),
      svg("text", { x: x(from) - 8, y: y(level) + 4, "text-anchor": "end" }, show(level)),
    ]),
    times.map((at) => svg("text", { x: x(at), y: HEIGHT - 6, "text-anchor": "middle" }, clockTime(at))),
    lines.map(([name, points]) => [
      svg("polyline", { points: points.map(([at, value]) => [x(at), y(value)]).join(" "), stroke: colourOf(name) }),
      points
        .slice(-200)
        .map(([at, value]) =>
          svg(
            "circle",
            { cx: x(at), cy: y(value), r: 3, fill: colourOf(name) },
            svg("title", {}, `${name}: ${show(value)} at ${clockTime(at)}`),
          ),
        ),
    ]),
  );
}

export function chartsTab({ series, slots_view: view }, width) {
  if (!series || !view) return [];
  const names = view.clients.map(({ name }) => name);
  const colourOf = (name) => COLOURS[names.indexOf(name) % COLOURS.length];
  const lines = Object.values(series).flatMap(Object.values).filter((points) => points.length);
  const from = Math.min(...lines.map((points) => points[0][0]));
  const span = [from, Math.max(from + 12, ...lines.map((points) => points.at(-1)[0]))];
  return CHARTS.map(([key, title, remark, show]) => {
    const own = Object.entries(series[key]).sort(([a], [b]) => names.indexOf(a) - names.indexOf(b));
    const legend = ([name]) => h("span", {}, h("i", { class: "sh-swatch", style: `background:${colourOf(name)}` }), name);
    return h(
      "figure",
      { "aria-label": title },
      h("h3", {}, title, h("span", { class: "sh-dim" }, remark)),
      h("div", { class: "sh-legend" }, own.map(legend)),
      own.length ? chart(own, span, width, show, colourOf) : h("p", { class: "sh-dim" }, "No request has one yet."),
    );
  });
}
