import { api } from "../lib/api.js";
import { createRenderer, h } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatAge, formatBytes, formatCount, formatQuantity } from "../lib/format.js";
import {
  createNumericColumn,
  renderBadge,
  renderCard,
  renderEmptyState,
  renderTable,
} from "../lib/widgets.js";

const MAX_ROWS = 50;

const COLUMNS = [
  {
    title: "Robot",
    renderCell: (robot) =>
      h("a", { href: `#/frames?${new URLSearchParams({ robot: robot.name })}` }, robot.name),
  },
  {
    title: "State",
    renderCell: (robot) => [
      renderBadge(...robot.state),
      robot.problem && h("div.error-message", robot.problem),
    ],
  },
  { title: "Model", renderCell: renderModelCell },
  createNumericColumn("Frames per second", (robot) => (robot.present ? robot.frame_rate.toFixed(1) : "–")),
  createNumericColumn("Seen", (robot) => formatCount(robot.frames_seen)),
  createNumericColumn("Cached", (robot) => formatCount(robot.cached)),
  createNumericColumn("Cache size", (robot) => formatBytes(robot.cache_bytes)),
  createNumericColumn("To upload", (robot) => formatCount(robot.requested)),
  createNumericColumn("Sent", (robot) => formatBytes(robot.uplink_bytes)),
];

export function renderRobotsCard(signal) {
  const body = h("div.robots");
  const searchInput = h("input", {
    type: "search",
    placeholder: "Find a robot",
    "aria-label": "Find a robot",
    oninput: updateTable,
  });
  const onlineText = h("span.muted.grow");
  const render = createRenderer(body, renderRobotTable);
  let robots = [];

  function updateTable() {
    const matches = robots.filter(({ name }) =>
      name.toLowerCase().includes(searchInput.value.trim().toLowerCase()),
    );
    searchInput.hidden = !robots.length;
    onlineText.textContent = robots.length
      ? `${formatCount(robots.filter((robot) => robot.present).length)} of ${formatCount(robots.length)} online`
      : "";
    const rows = matches.slice(0, MAX_ROWS).map((robot) => ({ ...robot, state: getStateBadge(robot) }));
    return render(rows, matches.length, robots.length);
  }

  fleet.subscribe(signal, async () => {
    ({ robots } = await api.get("robots"));
    robots.sort((a, b) => getSortPriority(b) - getSortPriority(a));
    await updateTable();
  });
  return renderCard("Robots", body, [onlineText, searchInput]);
}

function renderRobotTable(rows, matchCount, totalCount) {
  if (!totalCount)
    return renderEmptyState("No robots yet", "Add one with ", h("code", "fal robots add NAME"), ".");
  const hiddenCount = matchCount - rows.length;
  return [
    renderTable(COLUMNS, rows),
    hiddenCount > 0 && h("p.muted", `Search to see ${formatQuantity(hiddenCount, "more robot")}.`),
  ];
}

function getSortPriority(robot) {
  return robot.revoked ? -1 : 2 * Boolean(robot.problem) + !robot.present;
}

function getStateBadge(robot) {
  if (robot.revoked) return ["revoked"];
  if (robot.last_contact === null) return [robot.model ? "offline" : "never connected"];
  if (!robot.present) return [`offline, seen ${formatAge(robot.last_contact)}`, "warning"];
  if (robot.holding) return ["not uploading", "warning"];
  return [robot.on_graph ? "online" : "online, HTTP only", "success"];
}

function renderModelCell({ model, released, revoked }) {
  const isCanary = model === fleet.summary.canary?.model;
  return [
    model ? h("a", { href: `#/models/${model}` }, model) : "–",
    isCanary && renderBadge("canary", "accent"),
    model !== null && model !== released && !revoked && renderBadge(`should run ${released}`, "warning"),
  ];
}
