// The current release, and the robots that do not run it.

import { api } from "../lib/api.js";
import { createRenderer, h, renderButton } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatCount, formatQuantity } from "../lib/format.js";
import { renderCard } from "../lib/widgets.js";
import { openRollbackDialog } from "./actions.js";

const MAX_LISTED_ROBOTS = 10;

export function renderReleaseCard(signal) {
  const body = h("div.stack");
  const rollbackButton = renderButton("", openRollbackDialog, { hidden: true });
  const render = createRenderer(body, renderRelease);
  fleet.subscribe(signal, async ({ model, canary, previous_model: previous }) => {
    rollbackButton.hidden = !canary && !previous;
    rollbackButton.textContent = canary ? "End the canary" : `Roll back to model ${previous}`;
    const robots = (await api.get("robots")).robots.filter((robot) => !robot.revoked);
    const outdated = robots.filter((robot) => robot.model !== robot.released);
    const failing = outdated
      .filter((robot) => robot.problem)
      .map(({ name, model, problem }) => ({ name, model, problem }));
    await render(model, canary, robots.length, outdated.length, failing);
  });
  return renderCard("Release", body, rollbackButton);
}

function renderRelease(model, canary, robotCount, outdatedCount, failing) {
  const renderModelLink = (id) => h("a", { href: `#/models/${id}` }, `Model ${id}`);
  const unlistedCount = canary && canary.robots.length - MAX_LISTED_ROBOTS;
  return [
    h(
      "p",
      [renderModelLink(model), " is deployed. "],
      canary && [
        renderModelLink(canary.model),
        ` is a canary on ${canary.robots.slice(0, MAX_LISTED_ROBOTS).join(", ")}`,
        unlistedCount > 0 && ` and ${unlistedCount} more`,
        ". ",
      ],
      robotCount > 0 &&
        h(
          "span.muted",
          `Up to date: ${formatCount(robotCount - outdatedCount)} of ${formatQuantity(robotCount, "robot")}.`,
        ),
    ),
    failing
      .slice(0, MAX_LISTED_ROBOTS)
      .map(({ name, model: currentModel, problem }) =>
        h(
          "p.error-message",
          h("strong", name),
          currentModel ? ` keeps model ${currentModel}: ` : " has no model: ",
          problem,
        ),
      ),
    failing.length > MAX_LISTED_ROBOTS &&
      h("a", { href: "#/fleet" }, `And ${formatQuantity(failing.length - MAX_LISTED_ROBOTS, "more robot")}`),
  ];
}
