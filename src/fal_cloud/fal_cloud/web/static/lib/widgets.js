// Components shared by several pages.

import { h } from "./dom.js";

const VERDICT_VARIANTS = {
  passed: "success",
  failed: "error",
  fell: "error",
  "not enough evidence": "warning",
  "within noise": "warning",
};

export function renderCard(title, body, controls = null) {
  return h("section.card", { "aria-label": title }, h("div.card-header", h("h2", title), controls), body);
}

export function renderBadge(text, variant = "neutral") {
  return h(`span.badge.${variant}`, text);
}

export function renderVerdictBadge(verdict) {
  return renderBadge(verdict, VERDICT_VARIANTS[verdict]);
}

export function renderEmptyState(title, ...hint) {
  return h("div.empty-state", h("strong", title), h("p", hint));
}

export function renderDescriptionList(pairs) {
  const entries = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl",
    entries.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** A column is `{ title, renderCell, isNumeric }`, where `renderCell` takes a row. */
export function renderTable(columns, rows, getRowAttributes = () => ({})) {
  const getCellAttributes = (column) => ({ class: column.isNumeric && "numeric" });
  const headerRow = h(
    "tr",
    columns.map((column) => h("th", getCellAttributes(column), column.title)),
  );
  const renderRow = (row) =>
    h(
      "tr",
      getRowAttributes(row),
      columns.map((column) => h("td", getCellAttributes(column), column.renderCell(row))),
    );
  return h("div.table", h("table", h("thead", headerRow), h("tbody", rows.map(renderRow))));
}

export function createNumericColumn(title, renderCell) {
  return { title, renderCell, isNumeric: true };
}

/** `textByClass` maps the CSS class of each marker to its caption. */
export function renderLegend(textByClass) {
  return h(
    "div.legend",
    Object.entries(textByClass).map(([cssClass, text]) => h("span", h(`span.swatch.${cssClass}`), text)),
  );
}
