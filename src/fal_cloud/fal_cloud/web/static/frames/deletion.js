// Dialogs that delete frames permanently.

import { api } from "../lib/api.js";
import { openDialog, showToast } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatQuantity, formatSentence } from "../lib/format.js";
import { createRangeFields } from "./filters.js";

const WARNING = "This cannot be undone. Models that are already trained are not affected.";

export function openDeleteFrameDialog(id, onDeleted) {
  const body = h(
    "p",
    `Its image, labels and embedding are deleted, and robots delete their copies. ${WARNING}`,
  );
  const onSubmit = () => api.delete(`frames/${id}`).then(onDeleted);
  openDialog({
    title: "Delete this frame permanently?",
    body,
    submitText: "Delete",
    onSubmit,
    isDestructive: true,
  });
}

export function openDeleteRangeDialog(query, onDeleted) {
  const previewText = h("strong");
  const range = createRangeFields(query, api.get("robots"), updatePreview);
  let previewedFilter = null; // the filter whose frame count is displayed

  async function updatePreview() {
    const filter = range.getApiFilter();
    previewedFilter = null;
    previewText.textContent = "Choose a robot, or dates, or both.";
    if (!Object.keys(filter).length) return;
    const { total, message } = await api.get("frames", { ...filter, limit: 0 }).catch((error) => error);
    if (JSON.stringify(filter) !== JSON.stringify(range.getApiFilter())) return;
    previewText.textContent = formatSentence(
      message ?? `this deletes ${formatQuantity(total, "stored frame")}, labeled or not`,
    );
    previewedFilter = message ? null : filter;
  }

  async function onSubmit() {
    if (!previewedFilter) throw new Error("nothing was deleted; check the robot and the dates");
    const { deleted } = await api.post("deletions", previewedFilter);
    showToast(`Deleted ${formatQuantity(deleted, "frame")}.`);
    await Promise.all([fleet.refresh(), onDeleted()]);
  }

  updatePreview();
  const body = [
    h("div.range-fields", range.fields),
    previewText,
    h("p", `Robots also delete the frames that they cached on those days. ${WARNING}`),
  ];
  openDialog({
    title: "Delete frames permanently",
    body,
    submitText: "Delete",
    onSubmit,
    isDestructive: true,
  });
}
