// Assigns one class to the whole frame.

import { getClassColor } from "../lib/colors.js";
import { h, setChildren } from "../lib/dom.js";
import { getClassName } from "../lib/fleet.js";

export class ClassTool {
  static MISSING_LABEL_MESSAGE = "Select a class first.";

  static decodeLabel(label) {
    return label;
  }

  static encodeLabel({ class_id }) {
    return { class_name: getClassName(class_id) };
  }

  static renderPreview() {
    return [];
  }

  static describeLabel({ class_name }) {
    return class_name;
  }

  #history;
  #onClassChange;
  element = h("div.overlay");
  commands = [];

  constructor({ history, onClassChange }) {
    [this.#history, this.#onClassChange] = [history, onClassChange];
  }

  draw() {
    const { class_id: id = null, score = 1 } = this.#history.value ?? {};
    const renderTag = () =>
      h(
        "span.tag.frame-tag",
        { style: { "--color": getClassColor(id) } },
        getClassName(id),
        score < 1 && ` ${score.toFixed(2)}`,
      );
    setChildren(this.element, id !== null && renderTag());
    this.#onClassChange(id);
  }

  selectClass(id) {
    this.#history.commit({ class_id: id });
  }

  onPointerMove() {
    return "default";
  }

  startDrag() {
    return null;
  }
}
