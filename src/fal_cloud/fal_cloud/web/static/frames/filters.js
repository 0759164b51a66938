// Frame filter fields. Their names and values are those of the page's URL query.

import { h } from "../lib/dom.js";

const STATES = { labeled: "Labeled", queued: "Queued", skipped: "Skipped", any: "Any" };
const PURPOSES = { "": "Any", train: "Training", validation: "Validation" };

export function createFilterFields(query, robots, onchange) {
  const range = createRangeFields(query, robots, onchange);
  const state = renderSelect(STATES, query.get("state"), onchange);
  const purpose = renderSelect(PURPOSES, query.get("purpose"), onchange);
  return {
    fields: [h("label.inline", "State", state), h("label.inline", "Purpose", purpose), range.fields],
    getUrlQuery: () =>
      new URLSearchParams(
        omitEmptyValues({ state: state.value, purpose: purpose.value, ...range.getValues() }),
      ),
    getApiFilter: () =>
      omitEmptyValues({
        state: state.value !== "any" && state.value,
        purpose: purpose.value,
        ...range.getApiFilter(),
      }),
  };
}

/** Creates the fields for a robot and an inclusive date range in the browser's time zone. */
export function createRangeFields(query, robots, onchange) {
  const initialRobot = query.get("robot") ?? "";
  const robot = h(
    "select",
    { onchange },
    renderOption("", "All"),
    initialRobot && renderOption(initialRobot, initialRobot, initialRobot),
  );
  robots.then((response) =>
    robot.append(
      ...response.robots
        .filter(({ name }) => name !== initialRobot)
        .map(({ name }) => renderOption(name, name)),
    ),
  );
  const [from, to] = ["from", "to"].map((name) =>
    h("input", { type: "date", value: query.get(name), max: "9999-12-31", onchange }),
  );
  return {
    fields: [h("label.inline", "Robot", robot), h("label.inline", "From", from), h("label.inline", "To", to)],
    getValues: () => ({ robot: robot.value, from: from.value, to: to.value }),
    getApiFilter: () =>
      omitEmptyValues({
        robot: robot.value,
        since: getMidnightTimestamp(from.value, 0),
        until: getMidnightTimestamp(to.value, 1),
      }),
  };
}

function renderSelect(options, selectedValue, onchange) {
  return h(
    "select",
    { onchange },
    Object.entries(options).map(([value, text]) => renderOption(value, text, selectedValue)),
  );
}

function renderOption(value, text, selectedValue) {
  return h("option", { value, selected: value === selectedValue }, text);
}

function getMidnightTimestamp(day, dayOffset) {
  const start = new Date(`${day}T00:00`);
  return day && start.setDate(start.getDate() + dayOffset) / 1000;
}

function omitEmptyValues(values) {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== "" && value !== false));
}
