// The dialog that adds and renames classes.

import { api } from "./lib/api.js";
import { renderSwatch } from "./lib/colors.js";
import { openDialog } from "./lib/dialogs.js";
import { h } from "./lib/dom.js";
import { fleet } from "./lib/fleet.js";

export function openClassDialog() {
  const savedNames = [...fleet.summary.classes];
  const fields = savedNames.map((name, id) =>
    renderNameInput({ value: name, required: true, "aria-label": `Class ${id + 1}` }),
  );
  const newClassInput = renderNameInput({
    placeholder: "New class",
    "aria-label": "New class",
    autofocus: true,
  });

  async function saveClasses() {
    for (const [id, { value: name }] of fields.entries()) {
      if (name !== savedNames[id]) await api.put(`classes/${id}`, { name });
      savedNames[id] = name;
    }
    if (newClassInput.value.trim()) await api.post("classes", { name: newClassInput.value });
    await fleet.refresh();
  }

  const body = [
    h(
      "div.class-fields",
      fields.map((field, id) => h("div.row", renderSwatch(id), field)),
    ),
    h("div.row", h("span.swatch"), newClassInput),
    h(
      "p.muted",
      "A renamed class keeps its labels. A class cannot be removed. Existing boxes and masks do not cover a new class, so their frames neither train nor evaluate it until you save them again.",
    ),
  ];
  openDialog({ title: "Classes", body, submitText: "Save", onSubmit: saveClasses });
}

function renderNameInput(attributes) {
  return h("input.grow", { maxlength: 100, ...attributes });
}
