// Paints a class on each pixel, with a brush or a flood fill. Training and evaluation ignore unpainted pixels.

import { h } from "../lib/dom.js";
import { clamp, formatPercent } from "../lib/format.js";
import { IGNORED, decodePng, drawMask, drawStroke, encodePng, floodFill } from "./mask_pixels.js";

const PREVIEW_SIZE = { width: 240, height: 180 }; // stretched to the thumbnail
const BRUSH_STEP = 1.4;

export class MaskTool {
  static MISSING_LABEL_MESSAGE = "Paint the frame first, or press S to skip it.";
  static GESTURES = { Paint: "drag", "Fill a region": "Shift-click" };

  static decodeLabel(label, frame) {
    return label ? decodePng(label.mask, frame) : new Uint8Array(frame.width * frame.height).fill(IGNORED);
  }

  static encodeLabel(mask, frame) {
    return { mask: encodePng(mask, frame) };
  }

  static renderPreview(label) {
    const canvas = h("canvas.mask", PREVIEW_SIZE);
    decodePng(label.mask, PREVIEW_SIZE).then((mask) => drawMask(mask, canvas));
    return canvas;
  }

  static describeLabel() {
    return "mask";
  }

  #brush = h("div.brush");
  #classId;
  #brushWidth; // in screen pixels, so that zooming in makes it finer
  #canvas;
  #frame;
  #history;
  #viewport;
  #onClassChange;

  constructor({ frame, history, viewport, onClassChange, previousTool }) {
    [this.#frame, this.#history, this.#viewport, this.#onClassChange] = [
      frame,
      history,
      viewport,
      onClassChange,
    ];
    this.#classId = previousTool ? previousTool.#classId : 0;
    this.#setBrushWidth(previousTool ? previousTool.#brushWidth : 32);
    this.#canvas = h("canvas.mask", { width: frame.width, height: frame.height });
    this.element = h("div.overlay", this.#canvas, this.#brush);
  }

  get commands() {
    return [
      { name: "Eraser", keys: ["X"], run: () => this.selectClass(IGNORED) },
      {
        name: "Smaller brush",
        keys: ["["],
        run: () => this.#setBrushWidth(this.#brushWidth / BRUSH_STEP),
        isRepeatable: true,
      },
      {
        name: "Larger brush",
        keys: ["]"],
        run: () => this.#setBrushWidth(this.#brushWidth * BRUSH_STEP),
        isRepeatable: true,
      },
    ];
  }

  draw() {
    drawMask(this.#history.value, this.#canvas);
    this.#onClassChange(this.#classId);
  }

  selectClass(id) {
    this.#classId = id;
    this.#onClassChange(id);
  }

  onPointerMove({ x, y }, event) {
    Object.assign(this.#brush.style, {
      left: formatPercent(x / this.#frame.width),
      top: formatPercent(y / this.#frame.height),
    });
    this.#brush.hidden = event.shiftKey;
    return event.shiftKey ? "cell" : "crosshair";
  }

  startDrag(start, event) {
    const mask = this.#history.value.slice();
    const end = () =>
      mask.some((id, index) => id !== this.#history.value[index]) && this.#history.commit(mask);
    if (event.shiftKey) {
      floodFill(mask, this.#frame, start, this.#classId);
      return { move() {}, end };
    }
    let from = start;
    const move = (to) => {
      drawStroke(
        mask,
        this.#frame,
        from,
        to,
        Math.max(0.75, this.#brushWidth / 2 / this.#viewport.scale),
        this.#classId,
      );
      from = to;
      drawMask(mask, this.#canvas);
    };
    move(start);
    return { move, end };
  }

  #setBrushWidth(width) {
    this.#brushWidth = clamp(width, 3, 400);
    this.#brush.style.width = `${this.#brushWidth}px`;
  }
}
