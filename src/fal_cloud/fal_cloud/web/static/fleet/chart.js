// A chart of each model's score against the size of its training set.

import { api } from "../lib/api.js";
import { h, setChildren, skipUnchanged, svg } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatCount, formatQuantity, formatScore } from "../lib/format.js";
import { renderCard, renderEmptyState, renderLegend } from "../lib/widgets.js";

const WIDTH = 600;
const HEIGHT = 375;
const PLOT = { left: 36, right: WIDTH - 28, top: 10, bottom: HEIGHT - 42 };
const SCORE_TICKS = [0, 0.2, 0.4, 0.6, 0.8, 1];
const MAX_MARKERS = 60;

export function renderChartCard(signal) {
  const body = h("div");
  const reload = skipUnchanged(async (deployedId) => {
    const scoredModels = (await api.get("models")).models.filter((model) => model.score !== null);
    const hint = "A model is scored after training, if validation frames are labeled.";
    setChildren(
      body,
      scoredModels.length ? renderChart(scoredModels, deployedId) : renderEmptyState("No score yet", hint),
    );
  });
  fleet.subscribe(signal, ({ model, newest_model }) => reload(model, newest_model));
  const legend = renderLegend({ deployed: "deployed", labeled: "other", failed: "failed the gate" });
  return renderCard(`${fleet.summary.measure} against labels`, body, legend);
}

function renderChart(models, deployedId) {
  const ticks = computeTicks(Math.max(...models.map((model) => model.labels)));
  const toX = (labels) => PLOT.left + (labels / ticks.at(-1)) * (PLOT.right - PLOT.left);
  const toY = (value) => PLOT.bottom - value * (PLOT.bottom - PLOT.top);
  const getMarkerClass = (model) =>
    model.id === deployedId ? "deployed" : model.verdict === "failed" ? "failed" : "labeled";
  const curve = models
    .filter((model) => getMarkerClass(model) !== "failed")
    .sort((a, b) => a.labels - b.labels);
  const markedModels = models.filter(
    (model, index) => model.id === deployedId || index >= models.length - MAX_MARKERS,
  );
  const renderMarker = (model) =>
    svg(
      "a",
      { href: `#/models/${model.id}` },
      svg(
        "title",
        `Model ${model.id}: ${formatScore(model.score)} from ${formatQuantity(model.labels, "label")}`,
      ),
      svg(`circle.${getMarkerClass(model)}`, {
        cx: toX(model.labels),
        cy: toY(model.score),
        r: model.id === deployedId ? 7 : 5,
      }),
    );
  return svg(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    SCORE_TICKS.map((tick) => [
      svg("line", { x1: PLOT.left, x2: PLOT.right, y1: toY(tick), y2: toY(tick) }),
      svg("text", { x: PLOT.left - 8, y: toY(tick) + 4, "text-anchor": "end" }, tick.toFixed(1)),
    ]),
    ticks.map((tick) =>
      svg("text", { x: toX(tick), y: PLOT.bottom + 20, "text-anchor": "middle" }, formatCount(tick)),
    ),
    svg(
      "text",
      { x: WIDTH / 2, y: HEIGHT - 3, "text-anchor": "middle" },
      "labeled frames that the model was trained on",
    ),
    svg("polyline", { points: curve.map((model) => `${toX(model.labels)},${toY(model.score)}`).join(" ") }),
    markedModels.map(renderMarker),
  );
}

function computeTicks(maximum) {
  const minStep = Math.max(1, maximum / 6);
  const step = [1, 2, 5, 10]
    .map((digit) => digit * 10 ** Math.floor(Math.log10(minStep)))
    .find((size) => size >= minStep);
  return Array.from({ length: Math.max(1, Math.ceil(maximum / step)) + 1 }, (_, index) => index * step);
}
