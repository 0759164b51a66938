// The embedding map. Similar frames are close together, so a region of only unseen frames lacks labels.

import { api, getThumbnailUrl } from "../lib/api.js";
import { h, setChildren, skipUnchanged } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatPercent } from "../lib/format.js";
import { renderCard, renderEmptyState, renderLegend } from "../lib/widgets.js";

const WIDTH = 1200;
const HEIGHT = 750;
const MARGIN = 0.06;
const HIT_RADIUS = 24; // in canvas pixels
const THUMBNAIL_SPACING = 260;
const RELOAD_MS = 30_000; // the summary does not reflect changes in robot caches
const STATES = { labeled: "labeled", queued: "queued", unseen: "unseen, on robots" };

export function renderMapCard(signal) {
  const body = h("div");
  const render = skipUnchanged((points) => {
    const hint = "It appears once robots report their caches to the cloud.";
    setChildren(
      body,
      points.length ? renderMap(points.map(toCanvasPoint)) : renderEmptyState("Nothing to map yet", hint),
    );
  });
  const reload = skipUnchanged(async () => render((await api.get("map")).points));
  fleet.subscribe(signal, ({ model, queued, labeled }) =>
    reload(model, queued, labeled, Math.floor(Date.now() / RELOAD_MS)),
  );
  return renderCard("Map of embeddings", body, renderLegend(STATES));
}

function toCanvasPoint(point) {
  const applyMargin = (fraction) => MARGIN + fraction * (1 - 2 * MARGIN);
  return { ...point, x: applyMargin(point.x) * WIDTH, y: applyMargin(point.y) * HEIGHT };
}

function renderMap(points) {
  const canvas = h("canvas", {
    width: WIDTH,
    height: HEIGHT,
    role: "img",
    "aria-label": `A map of ${points.length} frames`,
  });
  const tooltip = h("div");
  const showTooltip = skipUnchanged((point) => setChildren(tooltip, point && renderTooltip(point)));
  const findPointAt = ({ offsetX, offsetY }) => {
    const scale = WIDTH / canvas.clientWidth;
    const pointer = { x: offsetX * scale, y: offsetY * scale };
    const nearest = points.reduce((best, point) =>
      computeDistance(point, pointer) < computeDistance(best, pointer) ? point : best,
    );
    return computeDistance(nearest, pointer) < HIT_RADIUS ? nearest : null;
  };
  canvas.addEventListener("pointermove", (event) => showTooltip(findPointAt(event)));
  canvas.addEventListener("pointerleave", () => showTooltip(null));
  canvas.addEventListener("click", (event) => {
    const point = findPointAt(event);
    if (point && isStored(point)) location.hash = `#/frames/${point.id}`;
  });
  drawPoints(canvas, points);
  return h("div.map", canvas, selectSpacedPoints(points.filter(isStored)).map(renderThumbnail), tooltip);
}

function drawPoints(canvas, points) {
  const context = canvas.getContext("2d");
  const theme = getComputedStyle(document.documentElement);
  const radius = points.length > 1000 ? 4 : 7;
  context.globalAlpha = 0.75;
  for (const { x, y, state } of points) {
    context.fillStyle = theme.getPropertyValue(`--${state}`);
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    context.fill();
  }
}

function selectSpacedPoints(points) {
  const selected = [];
  for (const point of points)
    if (selected.every((other) => computeDistance(point, other) > THUMBNAIL_SPACING)) selected.push(point);
  return selected;
}

function renderThumbnail(point) {
  const image = h("img", { src: getThumbnailUrl(point.id), alt: `A ${point.state} frame` });
  return h(
    `a.map-thumbnail.${point.state}`,
    { href: `#/frames/${point.id}`, style: getAnchorStyle(point) },
    image,
  );
}

function renderTooltip(point) {
  const text = isStored(point)
    ? [point.state, point.robot].filter(Boolean).join(" · ")
    : `The image is still on ${point.robot}`;
  const image = isStored(point) && h("img", { src: getThumbnailUrl(point.id), alt: "" });
  return h("div.tooltip", { role: "tooltip", style: getAnchorStyle(point) }, image, text);
}

/** Anchors one corner of an element at the point, so that it extends toward the center of the map. */
function getAnchorStyle({ x, y }) {
  const [isRight, isBottom] = [x > WIDTH / 2, y > HEIGHT / 2];
  return {
    left: formatPercent(x / WIDTH),
    top: formatPercent(y / HEIGHT),
    translate: `${isRight ? -100 : 0}% ${isBottom ? -100 : 0}%`,
    "transform-origin": `${isRight ? "right" : "left"} ${isBottom ? "bottom" : "top"}`,
    [`border-${isBottom ? "bottom" : "top"}-${isRight ? "right" : "left"}-radius`]: 0,
  };
}

function isStored(point) {
  return point.state !== "unseen";
}

function computeDistance(a, b) {
  return Math.hypot(a.x - b.x, a.y - b.y);
}
