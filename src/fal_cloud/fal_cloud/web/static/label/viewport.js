// Shows a frame with zoom and pan, and forwards pointer events to a tool in frame coordinates.

import { h, setChildren } from "../lib/dom.js";
import { clamp } from "../lib/format.js";

const PADDING = 24;
const MAX_ZOOM = 40;
const WHEEL_PIXELS_PER_DOUBLING = 400;

export class Viewport {
  scale = 1; // screen pixels per frame pixel
  #layer = h("div.layer");
  #frame = { width: 1, height: 1 };
  #center = { x: 0, y: 0 };
  #zoom = 1;
  #tool = null;
  #drag = null;
  #isSpaceDown = false;

  constructor(signal) {
    const events = {
      onpointerdown: (event) => this.#onPointerDown(event),
      onpointermove: (event) => this.#onPointerMove(event),
      onlostpointercapture: () => this.endDrag(),
      oncontextmenu: (event) => event.preventDefault(),
      onwheel: (event) => this.#onWheel(event),
    };
    this.element = h("div.viewport", { tabindex: -1, ...events }, this.#layer);
    const resizeObserver = new ResizeObserver(() => this.#updateLayout());
    resizeObserver.observe(this.element);
    signal.addEventListener("abort", () => resizeObserver.disconnect());
    const onSpace = (event) => event.key === " " && (this.#isSpaceDown = event.type === "keydown");
    for (const type of ["keydown", "keyup"]) addEventListener(type, onSpace, { signal });
  }

  get isDragging() {
    return this.#drag !== null;
  }

  get commands() {
    return [
      { name: "Zoom in", keys: ["+", "="], run: () => this.#zoomBy(1.5, this.#center), isRepeatable: true },
      { name: "Zoom out", keys: ["-"], run: () => this.#zoomBy(1 / 1.5, this.#center), isRepeatable: true },
      { name: "Fit", keys: ["F"], run: () => this.#fitFrame() },
      { name: "Hide the label", keys: ["H"], run: () => this.#layer.classList.toggle("label-hidden") },
    ];
  }

  showFrame({ frame, image }, tool) {
    [this.#frame, this.#tool, this.#drag] = [frame, tool, null];
    this.#layer.classList.remove("label-hidden");
    setChildren(this.#layer, image, tool.element);
    this.#fitFrame();
  }

  endDrag() {
    const drag = this.#drag;
    this.#drag = null;
    drag?.end?.();
  }

  #onPointerDown(event) {
    if (this.#drag) return;
    const start = this.#toFramePoint(event);
    const pan = ({ x, y }) => this.#moveTo(this.#center.x + start.x - x, this.#center.y + start.y - y);
    this.#drag = event.button !== 0 || this.#isSpaceDown ? { move: pan } : this.#tool.startDrag(start, event);
    this.element.setPointerCapture(event.pointerId);
  }

  #onPointerMove(event) {
    const point = this.#toFramePoint(event);
    this.#drag?.move(point);
    const cursor = this.#tool.onPointerMove(point, event);
    if (!this.#drag) this.element.style.cursor = this.#isSpaceDown ? "grab" : cursor;
  }

  #onWheel(event) {
    event.preventDefault();
    this.#zoomBy(2 ** (-event.deltaY / WHEEL_PIXELS_PER_DOUBLING), this.#toFramePoint(event));
  }

  #toFramePoint({ clientX, clientY }) {
    const { left, top } = this.#layer.getBoundingClientRect();
    return { x: (clientX - left) / this.scale, y: (clientY - top) / this.scale };
  }

  #fitFrame() {
    this.#zoom = 1;
    this.#moveTo(this.#frame.width / 2, this.#frame.height / 2);
  }

  #zoomBy(factor, anchor) {
    const previousZoom = this.#zoom;
    this.#zoom = clamp(previousZoom * factor, 1, MAX_ZOOM);
    if (this.#zoom === 1) return this.#fitFrame();
    const ratio = previousZoom / this.#zoom;
    this.#moveTo(
      anchor.x + (this.#center.x - anchor.x) * ratio,
      anchor.y + (this.#center.y - anchor.y) * ratio,
    );
  }

  #moveTo(x, y) {
    this.#center = { x: clamp(x, 0, this.#frame.width), y: clamp(y, 0, this.#frame.height) };
    this.#updateLayout();
  }

  #updateLayout() {
    const { width, height } = this.#frame;
    const { clientWidth, clientHeight } = this.element;
    this.scale =
      this.#zoom * Math.min((clientWidth - 2 * PADDING) / width, (clientHeight - 2 * PADDING) / height);
    Object.assign(this.#layer.style, {
      width: `${width * this.scale}px`,
      height: `${height * this.scale}px`,
      left: `${clientWidth / 2 - this.#center.x * this.scale}px`,
      top: `${clientHeight / 2 - this.#center.y * this.scale}px`,
    });
  }
}
