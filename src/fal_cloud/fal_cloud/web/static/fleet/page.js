import { h } from "../lib/dom.js";
import { renderRoundCard, renderTrainingCard } from "./activity.js";
import { renderChartCard } from "./chart.js";
import { renderMapCard } from "./map.js";
import { renderRobotsCard } from "./robots.js";
import { renderRoundsCard } from "./rounds.js";
import { renderTotals } from "./totals.js";

export function renderFleetPage({ signal }) {
  return h(
    "div.page",
    renderTotals(signal),
    h("div.two-columns", renderRoundCard(signal), renderTrainingCard(signal)),
    renderRobotsCard(signal),
    h("div.two-columns", renderChartCard(signal), renderMapCard(signal)),
    renderRoundsCard(signal),
  );
}
