// Frame counts at each stage of the pipeline, from seen to labeled.

import { createRenderer, h } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatCount, formatScore } from "../lib/format.js";

export function renderTotals(signal) {
  const element = h("section.tiles", { "aria-label": "Totals" });
  const render = createRenderer(element, (tiles) => tiles.map(renderTile));
  fleet.subscribe(signal, (summary) => render(describeTiles(summary)));
  return element;
}

function describeTiles(summary) {
  const { seen, offered, uploaded, requested, queued, labeled, validation, measure, model } = summary;
  return [
    ["Seen", formatCount(seen), "frames, by all robots"],
    ["Offered", formatCount(offered), "as embeddings"],
    ["Uploaded", formatCount(uploaded), requested ? `${formatCount(requested)} more requested` : "as images"],
    ["In the queue", formatCount(queued), "waiting for labels", "#/label"],
    [
      "Labeled",
      formatCount(labeled),
      validation ? `and ${formatCount(validation)} for validation` : "frames",
      "#/frames",
    ],
    [measure, formatScore(summary.score), `model ${model}, deployed`, `#/models/${model}`],
  ];
}

function renderTile([name, value, caption, href]) {
  return h(
    href ? "a.tile.card" : "div.tile.card",
    { href },
    h("span", name),
    h("strong", value),
    h("small", caption),
  );
}
