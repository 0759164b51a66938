// Model actions. Every change to the release requires confirmation in a dialog.

import { api } from "../lib/api.js";
import { openDialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatSentence } from "../lib/format.js";
import { renderBadge } from "../lib/widgets.js";

export function openPromoteDialog(model) {
  const body = h(
    "p",
    `It replaces model ${fleet.summary.model} on all robots, without a restart. You can roll back.`,
  );
  openReleaseDialog(model, "promote", { title: `Promote model ${model.id}?`, body, submitText: "Promote" });
}

export async function openCanaryDialog(model) {
  const robots = (await api.get("robots")).robots.filter((robot) => !robot.revoked);
  const canaryRobots = fleet.summary.canary?.robots ?? [];
  const renderCheckbox = ({ name, present }) =>
    h(
      "label.inline",
      h("input", { type: "checkbox", value: name, checked: canaryRobots.includes(name) }),
      name,
      !present && renderBadge("offline"),
    );
  const list = h("div.checkbox-list", robots.map(renderCheckbox));
  const body = [h("p", `Only these robots run it. The others keep model ${fleet.summary.model}.`), list];
  const getRequestBody = () => ({
    robots: [...list.querySelectorAll(":checked")].map((checkbox) => checkbox.value),
  });
  openReleaseDialog(
    model,
    "canary",
    { title: `Try model ${model.id} on some robots`, body, submitText: "Start the canary" },
    getRequestBody,
  );
}

function openReleaseDialog(model, route, { title, body, submitText }, getRequestBody = () => undefined) {
  const hasFailed = model.verdict === "failed";
  openDialog({
    title,
    body: [
      model.verdict !== "passed" &&
        h(hasFailed ? "p.error-message" : "p", `Gate: ${model.verdict}. ${formatSentence(model.reason)}`),
      body,
    ],
    submitText: hasFailed ? `${submitText} anyway` : submitText,
    isDestructive: hasFailed,
    onSubmit: () =>
      api
        .post(`models/${model.id}/${route}?force=${hasFailed}`, getRequestBody())
        .then(() => fleet.refresh()),
  });
}

export function openRollbackDialog() {
  const { model, canary, previous_model: previous } = fleet.summary;
  const target = canary ? model : previous;
  openDialog({
    title: canary ? "End the canary?" : "Roll back?",
    body: h("p", `All robots will run model ${target}.`),
    submitText: canary ? "End the canary" : "Roll back",
    // The target is promoted by id, so two concurrent rollbacks do not go back two releases.
    onSubmit: () => api.post(`models/${target}/promote?force=true`).then(() => fleet.refresh()),
  });
}

export function openExportDialog(model) {
  const descriptions = {
    pt: fleet.summary.task === "detection" ? "Ultralytics checkpoint (.pt)" : "torch.export program (.pt)",
    onnx: "ONNX (.onnx)",
  };
  const renderRadio = ([value, description]) =>
    h(
      "label.inline",
      h("input", { type: "radio", name: "format", value, checked: value === "pt" }),
      description,
    );
  const list = h("div.checkbox-list", Object.entries(descriptions).map(renderRadio));
  openDialog({
    title: `Export model ${model.id}`,
    body: [h("p", "The file runs without fal."), list],
    submitText: "Download",
    onSubmit: () => downloadModel(model, list.querySelector(":checked").value),
  });
}

async function downloadModel(model, format) {
  const href = URL.createObjectURL(await api.getBlob(`models/${model.id}/export?format=${format}`));
  h("a", { href, download: `fal-model-${model.id}.${format}` }).click();
  URL.revokeObjectURL(href);
}
