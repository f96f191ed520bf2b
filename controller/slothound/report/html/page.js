"use strict";
// Draws each chart from the JSON that follows it: the open ones at once, and a folded one when it is opened.
const config = {
  responsive: true,
  displaylogo: false,
  typesetMath: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  toImageButtonOptions: { filename: "slothound", scale: 2 },
};

async function draw(within) {
  for (const chart of within.querySelectorAll(".chart")) {
    if (chart.data || chart.closest("details:not([open])")) continue;
    const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
    try {
      await Plotly.newPlot(chart, data, layout, config);
    } catch (error) {
      console.error(error); // and the other charts are still drawn
    }
    await new Promise((resume) => setTimeout(resume)); // the reader can scroll meanwhile
  }
  within.dataset.drawn = "";
}

for (const fold of document.querySelectorAll("details")) {
  fold.addEventListener("toggle", () => fold.open && draw(fold));
}
draw(document.body);
