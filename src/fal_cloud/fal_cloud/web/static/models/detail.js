// The detail view of a model: the gate's verdict, per-class scores and actions.

import { h, renderButton } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import {
  formatCount,
  formatDate,
  formatPercent,
  formatQuantity,
  formatScore,
  formatSentence,
} from "../lib/format.js";
import {
  createNumericColumn,
  renderBadge,
  renderCard,
  renderEmptyState,
  renderTable,
  renderVerdictBadge,
} from "../lib/widgets.js";
import { openCanaryDialog, openExportDialog, openPromoteDialog } from "./actions.js";

export function renderRoleBadge(id) {
  const { model, canary } = fleet.summary;
  return id === model
    ? renderBadge("deployed", "accent")
    : id === canary?.model && renderBadge("canary", "accent");
}

export function renderModelDetail(model, deployed) {
  const isDeployed = model.id === deployed.id;
  const isNewer = model.id > deployed.id && model.verdict === "passed";
  const actions = [
    h("span.grow", renderRoleBadge(model.id)),
    renderButton("Export…", () => openExportDialog(model)),
    !isDeployed && renderButton("Canary…", () => openCanaryDialog(model)),
    !isDeployed && renderButton("Promote…", () => openPromoteDialog(model), { class: isNewer && "primary" }),
  ];
  const body = [
    h(
      "p.muted",
      model.labels ? `Trained on ${formatQuantity(model.labels, "labeled frame")}, ` : "Created ",
      `${formatDate(model.created_at)}.`,
      model.architecture && ` ${model.architecture} at ${model.image_size} pixels.`,
    ),
    [model.provenance, ...model.notes]
      .filter((text) => text && text !== model.reason)
      .map((text) => h("p.muted", formatSentence(text))),
    h("p", renderVerdictBadge(model.verdict), " ", formatSentence(model.reason)),
    model.class_scores
      ? renderScoreTable(model, deployed)
      : renderEmptyState("No scores", "Models are scored on labeled validation frames at each training run."),
  ];
  return renderCard(`Model ${model.id}`, body, actions);
}

/** A row's `name` is null for the overall score. */
function renderScoreTable(model, deployed) {
  const { measure: metricName, label_kind: kind } = fleet.summary;
  const gate = model.gate?.overall && model.gate;
  const selectByClass = (overall, byClass, name) =>
    name === null ? overall : Object.hasOwn(byClass ?? {}, name) ? byClass[name] : undefined;
  const getChange = (name) => selectByClass(gate.overall, gate.by_class, name);
  const createScoreGetter = (source) => (name) => selectByClass(source.score, source.class_scores, name);
  // The gate's two columns use the same frames. Later runs evaluate the deployed model on more frames.
  const getModelScore =
    gate && model.id !== deployed.id ? (name) => getChange(name)?.after : createScoreGetter(model);
  const formatHeading = (id) => `Model ${id}${id === deployed.id ? ", deployed" : ""}`;
  const createScoreColumn = (id, source) =>
    createNumericColumn(formatHeading(id), (name) => renderScoreBar(source(name)));
  const gateColumns = gate && [
    model.id === deployed.id &&
      gate.overall.after !== model.score &&
      createScoreColumn(`${model.id} at the gate`, (name) => getChange(name)?.after),
    createScoreColumn(gate.against, (name) => getChange(name)?.before),
    createNumericColumn(
      "Change",
      (name) => getChange(name) && formatDifference(getChange(name).after - getChange(name).before),
    ),
    createNumericColumn("Noise", (name) => getChange(name) && `±${formatScore(getChange(name).noise)}`),
    { title: "Gate", renderCell: (name) => getChange(name) && renderVerdictBadge(getChange(name).verdict) },
  ];
  const columns = [
    { title: "Class", renderCell: (name) => name ?? h("strong", metricName) },
    createNumericColumn(
      kind === "boxes" ? "Boxes" : "Frames",
      (name) => name !== null && formatCount(model.class_support[name]),
    ),
    ![model.id, gate?.against].includes(deployed.id) &&
      createScoreColumn(deployed.id, createScoreGetter(deployed)),
    createScoreColumn(model.id, getModelScore),
    gateColumns,
  ];
  const note =
    gate &&
    `The gate scored models ${model.id} and ${gate.against} on the same ${formatQuantity(gate.frames, "validation frame")}. Noise is the change in a score that sampling alone can cause.`;
  return [
    renderTable(columns.flat().filter(Boolean), [null, ...Object.keys(model.class_scores)]),
    note && h("p.muted", note),
  ];
}

function renderScoreBar(value) {
  return h(
    "span.score",
    h("span.bar", h("span", { style: { width: formatPercent(value ?? 0) } })),
    formatScore(value),
  );
}

function formatDifference(difference) {
  return `${difference < 0 ? "−" : "+"}${formatScore(Math.abs(difference))}`;
}
