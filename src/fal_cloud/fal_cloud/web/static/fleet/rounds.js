import { api } from "../lib/api.js";
import { h, setChildren, skipUnchanged } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatBytes, formatCount, formatScore } from "../lib/format.js";
import { createNumericColumn, renderCard, renderTable } from "../lib/widgets.js";

const MAX_ROUNDS = 10;

export function renderRoundsCard(signal) {
  const body = h("div");
  const element = renderCard("Latest rounds", body);
  const reload = skipUnchanged(async () => {
    const { rounds } = await api.get("rounds", { last: MAX_ROUNDS });
    element.hidden = !rounds.length;
    setChildren(body, renderTable(createColumns(fleet.summary.measure), rounds.reverse()));
  });
  element.hidden = true;
  fleet.subscribe(signal, ({ last_round, offered, uploaded, labeled, model, score }) =>
    reload(last_round, offered, uploaded, labeled, model, score),
  );
  return element;
}

function createColumns(metricName) {
  return [
    { title: "Round", renderCell: (round) => round.id },
    createNumericColumn("Seen", (round) => formatCount(round.seen)),
    createNumericColumn("Offered", (round) => formatCount(round.offered)),
    createNumericColumn("Uploaded", (round) => formatCount(round.uploaded)),
    createNumericColumn("Labeled so far", (round) => formatCount(round.labeled)),
    createNumericColumn(
      "Robot turns",
      (round) => `${round.robot_turns} of ${round.robot_turns + round.cloud_turns}`,
    ),
    createNumericColumn("Sent", (round) => formatBytes(round.uplink_bytes)),
    createNumericColumn("Deployed model", (round) => round.model),
    createNumericColumn(metricName, (round) => formatScore(round.score)),
  ];
}
