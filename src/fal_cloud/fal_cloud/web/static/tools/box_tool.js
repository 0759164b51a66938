// Draws, moves, resizes and deletes boxes.

import { getClassColor } from "../lib/colors.js";
import { h, setChildren } from "../lib/dom.js";
import { getClassName } from "../lib/fleet.js";
import { formatPercent } from "../lib/format.js";
import { createBox, dragBox, findHit, getShortSide } from "./box_geometry.js";

// In screen pixels.
const HIT_TOLERANCE = 7;
const MIN_DRAG_DISTANCE = 3;

export class BoxTool {
  static EMPTY_LABEL = [];
  static MISSING_LABEL_MESSAGE = "Draw a box, or press E if the frame has no objects.";
  static GESTURES = { "Draw, move, resize": "drag", "Draw over a box": "Shift-drag" };

  static decodeLabel(label) {
    // Only predicted boxes have a confidence to display.
    return (label?.boxes ?? []).map((box) => ({ ...box, score: box.score < 1 ? box.score : undefined }));
  }

  static encodeLabel(boxes) {
    return { boxes: boxes.map((box) => ({ ...box, class_name: getClassName(box.class_id) })) };
  }

  static renderPreview({ boxes }, frame) {
    return boxes.map((box) => renderBox(box, frame));
  }

  static describeLabel({ boxes }) {
    const names = Map.groupBy(boxes, (box) => box.class_name);
    return [...names].map(([name, { length }]) => `${length} ${name}`).join(", ") || "no objects";
  }

  #boxes = h("div");
  #guides = h("div.guides");
  #selectedIndex = null;
  #classId;
  #frame;
  #history;
  #viewport;
  #onClassChange;
  element = h("div.overlay", this.#guides, this.#boxes);

  constructor({ frame, history, viewport, onClassChange, previousTool }) {
    [this.#frame, this.#history, this.#viewport, this.#onClassChange] = [
      frame,
      history,
      viewport,
      onClassChange,
    ];
    this.#classId = previousTool ? previousTool.#classId : 0;
  }

  get commands() {
    const countBoxes = () => this.#history.value.length;
    return [
      { name: "Delete the box", keys: ["Delete", "Backspace"], run: () => this.#deleteSelected() },
      {
        name: "Select the next box",
        keys: ["B"],
        run: () => countBoxes() && this.#selectBox(((this.#selectedIndex ?? -1) + 1) % countBoxes()),
      },
      { name: "Select none", keys: ["Escape"], run: () => this.#selectBox(null) },
    ];
  }

  draw(boxes = this.#history.value) {
    if (!(this.#selectedIndex in boxes)) this.#selectedIndex = null;
    const renderTaggedBox = (box, index) => {
      const tag = h(
        "span.tag",
        getClassName(box.class_id),
        box.score !== undefined && ` ${box.score.toFixed(2)}`,
      );
      const isSelected = index === this.#selectedIndex;
      return renderBox(box, this.#frame, isSelected, [
        tag,
        isSelected && ["nw", "ne", "sw", "se"].map((corner) => h(`i.${corner}`)),
      ]);
    };
    setChildren(this.#boxes, boxes.map(renderTaggedBox));
    this.#classId = boxes[this.#selectedIndex]?.class_id ?? this.#classId;
    this.#onClassChange(this.#classId);
  }

  selectClass(id) {
    this.#classId = id;
    if (this.#selectedIndex === null) this.draw();
    else this.#history.commit(this.#withSelected({ class_id: id }));
  }

  onPointerMove(point, event) {
    this.#guides.style.setProperty("--x", formatPercent(point.x / this.#frame.width));
    this.#guides.style.setProperty("--y", formatPercent(point.y / this.#frame.height));
    const hit = this.#findHit(point, event);
    return hit ? (hit.handle ? `${hit.handle}-resize` : "move") : "crosshair";
  }

  startDrag(start, event) {
    const hit = this.#findHit(start, event);
    const boxes = this.#history.value;
    const minDistance = MIN_DRAG_DISTANCE / this.#viewport.scale;
    let edited = null;
    this.#selectBox(hit?.index ?? null);
    const move = (point) => {
      const [dx, dy] = [point.x - start.x, point.y - start.y];
      if (!edited && Math.hypot(dx, dy) < minDistance) return;
      this.#selectedIndex = hit?.index ?? boxes.length;
      edited = hit
        ? this.#withSelected(dragBox(boxes[hit.index], hit.handle, dx, dy, this.#frame))
        : [...boxes, { ...createBox(start, point, this.#frame), class_id: this.#classId }];
      this.draw(edited);
    };
    const end = () => {
      const isUsable =
        edited && (hit?.handle === "" || getShortSide(edited[this.#selectedIndex]) >= minDistance);
      if (isUsable) this.#history.commit(edited);
      else this.draw();
    };
    return { move, end };
  }

  #findHit(point, event) {
    return event.shiftKey
      ? null
      : findHit(this.#history.value, this.#selectedIndex, point, HIT_TOLERANCE / this.#viewport.scale);
  }

  #selectBox(index) {
    this.#selectedIndex = index;
    this.draw();
  }

  #withSelected(change) {
    const boxes = this.#history.value;
    return boxes.with(this.#selectedIndex, { ...boxes[this.#selectedIndex], ...change, score: undefined });
  }

  #deleteSelected() {
    if (this.#selectedIndex === null) return;
    const remaining = this.#history.value.toSpliced(this.#selectedIndex, 1);
    this.#selectedIndex = null;
    this.#history.commit(remaining);
  }
}

function renderBox(box, { width, height }, isSelected = false, children = []) {
  const style = {
    left: formatPercent(box.x_min / width),
    top: formatPercent(box.y_min / height),
    width: formatPercent((box.x_max - box.x_min) / width),
    height: formatPercent((box.y_max - box.y_min) / height),
    "--color": getClassColor(box.class_id),
  };
  return h(isSelected ? "div.box.selected" : "div.box", { style }, children);
}
