// Box geometry in frame pixels. A handle is "" for the whole box, or the sides that move, such as "nw".

import { clamp } from "../lib/format.js";

export function createBox(a, b, frame) {
  return normalizeBox({ x_min: a.x, y_min: a.y, x_max: b.x, y_max: b.y }, frame);
}

export function dragBox(box, handle, dx, dy, frame) {
  if (handle === "") {
    dx = clamp(dx, -box.x_min, frame.width - box.x_max);
    dy = clamp(dy, -box.y_min, frame.height - box.y_max);
  }
  const isMoving = (side) => handle === "" || handle.includes(side);
  const sides = {
    x_min: box.x_min + dx * isMoving("w"),
    y_min: box.y_min + dy * isMoving("n"),
    x_max: box.x_max + dx * isMoving("e"),
    y_max: box.y_max + dy * isMoving("s"),
  };
  return normalizeBox(sides, frame);
}

export function getShortSide(box) {
  return Math.min(box.x_max - box.x_min, box.y_max - box.y_min);
}

/** Prefers the sides of the selected box, then the smallest box, so that a nested box can be selected. */
export function findHit(boxes, selectedIndex, point, tolerance) {
  const hits = boxes
    .map((box, index) => ({ index, handle: findHandle(box, point, tolerance) }))
    .filter(({ handle }) => handle !== null);
  const getArea = ({ index }) =>
    (boxes[index].x_max - boxes[index].x_min) * (boxes[index].y_max - boxes[index].y_min);
  return (
    hits.find(({ index, handle }) => index === selectedIndex && handle) ??
    hits.sort((a, b) => getArea(a) - getArea(b))[0]
  );
}

function findHandle(box, { x, y }, tolerance) {
  const handles = [
    findSide(y, box.y_min, box.y_max, tolerance, "ns"),
    findSide(x, box.x_min, box.x_max, tolerance, "we"),
  ];
  return handles.includes(null) ? null : handles.join("");
}

function findSide(coordinate, low, high, tolerance, [lowSide, highSide]) {
  if (coordinate < low - tolerance || coordinate > high + tolerance) return null;
  const innerTolerance = Math.min(tolerance, (high - low) / 4); // keeps the center of a small box draggable
  return coordinate < low + innerTolerance ? lowSide : coordinate > high - innerTolerance ? highSide : "";
}

function normalizeBox(box, { width, height }) {
  const clampAndSort = (coordinates, maximum) =>
    coordinates.map((coordinate) => clamp(coordinate, 0, maximum)).sort((a, b) => a - b);
  const [x_min, x_max] = clampAndSort([box.x_min, box.x_max], width);
  const [y_min, y_max] = clampAndSort([box.y_min, box.y_max], height);
  return { x_min, y_min, x_max, y_max };
}
