// A mask is a Uint8Array of class ids, in row-major order. The API encodes it as a base64 grayscale PNG.

import { getClassRgb } from "../lib/colors.js";
import { h } from "../lib/dom.js";

export const IGNORED = 255;

// RGBA for each value, packed into 32 bits in native byte order.
const createPalette = (rgba) => new Uint32Array(Uint8Array.from([...Array(256).keys()].flatMap(rgba)).buffer);
const COLORS = createPalette((id) => [...getClassRgb(id), id === IGNORED ? 0 : 255]);
const GRAYS = createPalette((id) => [id, id, id, 255]);

export async function decodePng(base64, { width, height }) {
  const png = new Blob([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]);
  const context = h("canvas", { width, height }).getContext("2d");
  context.imageSmoothingEnabled = false;
  context.drawImage(await createImageBitmap(png, { colorSpaceConversion: "none" }), 0, 0, width, height);
  const { data } = context.getImageData(0, 0, width, height);
  return new Uint8Array(width * height).map((_, index) => data[4 * index]);
}

export function encodePng(mask, { width, height }) {
  return drawMask(mask, h("canvas", { width, height }), GRAYS).toDataURL("image/png").split(",")[1];
}

export function drawMask(mask, canvas, colors = COLORS) {
  const image = new ImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let index = 0; index < mask.length; index++) pixels[index] = colors[mask[index]];
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function drawStroke(mask, { width, height }, from, to, radius, id) {
  const steps = Math.ceil((2 * Math.hypot(to.x - from.x, to.y - from.y)) / radius) || 1;
  for (let step = 1; step <= steps; step++) {
    const [x, y] = [from.x + ((to.x - from.x) * step) / steps, from.y + ((to.y - from.y) * step) / steps];
    for (
      let row = Math.max(0, Math.round(y - radius));
      row < Math.min(height, Math.round(y + radius));
      row++
    ) {
      const halfWidth = Math.sqrt(Math.max(0, radius ** 2 - (row + 0.5 - y) ** 2));
      const [left, right] = [
        Math.max(0, Math.round(x - halfWidth)),
        Math.min(width, Math.round(x + halfWidth)),
      ];
      if (left < right) mask.fill(id, row * width + left, row * width + right);
    }
  }
}

/** Assigns `id` to the 4-connected region of one class that contains the point. */
export function floodFill(mask, { width, height }, { x, y }, id) {
  if (x < 0 || y < 0 || x >= width || y >= height) return;
  const stack = [Math.floor(y) * width + Math.floor(x)];
  const replacedId = mask[stack[0]];
  while (replacedId !== id && stack.length) {
    const index = stack.pop();
    if (mask[index] !== replacedId) continue;
    mask[index] = id;
    stack.push(index - width, index + width);
    if (index % width > 0) stack.push(index - 1);
    if (index % width < width - 1) stack.push(index + 1);
  }
}
