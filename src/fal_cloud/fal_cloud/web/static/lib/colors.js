// Class colors. All are light, for contrast with dark frames and with black text.

import { h } from "./dom.js";

const GOLDEN_ANGLE = 137.508; // keeps consecutive classes far apart in hue

export function getClassRgb(id) {
  const hue = (190 + id * GOLDEN_ANGLE) % 360;
  return [0, 8, 4].map((offset) => {
    const sector = (offset + hue / 30) % 12;
    return Math.round(255 * (0.7 - 0.29 * Math.max(-1, Math.min(sector - 3, 9 - sector, 1))));
  });
}

export function getClassColor(id) {
  return `rgb(${getClassRgb(id)})`;
}

export function renderSwatch(id) {
  return h("span.swatch", { style: { background: getClassColor(id) } });
}
