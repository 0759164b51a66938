// The models page: the model list, the detail view of one model, and the current release.

import { api } from "../lib/api.js";
import { h, renderButton, setChildren, skipUnchanged } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatCount, formatScore } from "../lib/format.js";
import { createNumericColumn, renderCard, renderTable, renderVerdictBadge } from "../lib/widgets.js";
import { renderModelDetail, renderRoleBadge } from "./detail.js";
import { renderReleaseCard } from "./release.js";

const INITIAL_ROW_COUNT = 30;

export function renderModelsPage({ id, signal }) {
  const list = h("div.stack");
  const detail = h("div");
  const reload = skipUnchanged(async ({ deployedId, latestId }) => {
    const selectedId = Number(id) || latestId;
    const [{ models }, model, deployed] = await Promise.all(
      ["models", `models/${selectedId}`, `models/${deployedId}`].map((path) => api.get(path)),
    );
    showList(models.reverse(), selectedId, Math.max(INITIAL_ROW_COUNT, latestId - selectedId + 1));
    setChildren(detail, renderModelDetail(model, deployed));
  });

  function showList(models, selectedId, rowCount) {
    const getRowAttributes = (model) => ({
      "aria-current": model.id === selectedId && "true",
      onclick: () => (location.hash = `#/models/${model.id}`),
    });
    const moreButton = renderButton("Show older models", () => showList(models, selectedId, 4 * rowCount));
    setChildren(
      list,
      renderTable(createColumns(), models.slice(0, rowCount), getRowAttributes),
      rowCount < models.length && moreButton,
    );
  }

  fleet.subscribe(signal, ({ model, newest_model, canary, classes }) =>
    reload({ deployedId: model, latestId: newest_model, canary, classes }),
  );
  return h("div.page", renderReleaseCard(signal), h("div.models", renderCard("All models", list), detail));
}

function createColumns() {
  return [
    {
      title: "Model",
      renderCell: (model) => [h("a", { href: `#/models/${model.id}` }, model.id), renderRoleBadge(model.id)],
    },
    createNumericColumn("Labels", (model) => formatCount(model.labels)),
    createNumericColumn(fleet.summary.measure, (model) => formatScore(model.score)),
    { title: "Gate", renderCell: (model) => renderVerdictBadge(model.verdict) },
  ];
}
