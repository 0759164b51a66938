// The class selector. The first ten classes have digit shortcuts, and all are searchable by name.

import { renderSwatch } from "../lib/colors.js";
import { h, renderButton, setChildren, skipUnchanged } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { renderKey } from "./commands.js";

const DIGITS = [..."1234567890"];

export class ClassList {
  #list = h("div.class-list", { role: "group", "aria-label": "Select a class" });
  #searchInput;
  #onSelect;
  #selectedId = null;

  constructor(signal, onSelect, onSearchEnd) {
    this.#onSelect = onSelect;
    const onkeydown = ({ key }) => {
      if (key !== "Enter" && key !== "Escape") return;
      if (key === "Enter" && this.#findMatches().length) onSelect(this.#findMatches()[0]);
      this.#searchInput.value = "";
      this.#renderList();
      onSearchEnd();
    };
    const attributes = { placeholder: "Find a class ( / )", "aria-label": "Find a class" };
    this.#searchInput = h("input", { ...attributes, oninput: () => this.#renderList(), onkeydown });
    this.element = h("div.stack", this.#searchInput, this.#list);
    const render = skipUnchanged(() => this.#renderList());
    fleet.subscribe(signal, ({ classes }) => render(classes));
  }

  get commands() {
    const selectByDigit = (key) =>
      DIGITS.indexOf(key) in fleet.summary.classes && this.#onSelect(DIGITS.indexOf(key));
    return [
      { keys: DIGITS, run: selectByDigit },
      { keys: ["/"], run: () => this.#searchInput.focus() },
    ];
  }

  highlightClass(id) {
    this.#selectedId = id;
    for (const choice of this.#list.children) choice.ariaPressed = choice.value === String(id);
  }

  #findMatches() {
    const query = this.#searchInput.value.trim().toLowerCase();
    const names = fleet.summary.classes.map((name) => name.toLowerCase());
    const rankMatch = (id) => (names[id] === query) + names[id].startsWith(query);
    return [...names.keys()]
      .filter((id) => names[id].includes(query))
      .sort((a, b) => rankMatch(b) - rankMatch(a));
  }

  #renderList() {
    const { classes } = fleet.summary;
    const renderChoice = (id) =>
      renderButton(
        [renderSwatch(id), h("span.name", classes[id]), id in DIGITS && renderKey(DIGITS[id])],
        () => this.#onSelect(id),
        {
          value: id,
          onmousedown: (event) => event.preventDefault(),
        },
      );
    this.#searchInput.hidden = classes.length <= DIGITS.length;
    setChildren(this.#list, this.#findMatches().map(renderChoice));
    this.highlightClass(this.#selectedId);
  }
}
