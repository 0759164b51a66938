const MAX_UNDO_STEPS = 50; // each step may hold a full mask

/** A label's versions, for undo and redo. Committed values are never mutated. */
export class History {
  onChange = () => {};
  #values;
  #index = 0;
  #original;

  constructor(value) {
    this.#values = [value];
    this.#original = value;
  }

  get value() {
    return this.#values[this.#index];
  }

  get isEdited() {
    return this.value !== this.#original;
  }

  commit(value) {
    this.#values = [...this.#values.slice(0, this.#index + 1).slice(-MAX_UNDO_STEPS), value];
    this.#index = this.#values.length - 1;
    this.onChange();
  }

  /** An `offset` of -1 undoes a step, and 1 redoes one. */
  moveBy(offset) {
    if (this.#index + offset in this.#values) this.#index += offset;
    this.onChange();
  }
}
