// Cards that show and start rounds and training runs.

import { api } from "../lib/api.js";
import { createRenderer, h, renderButton, renderForm } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatCount, formatDuration, formatQuantity, formatSentence } from "../lib/format.js";
import { renderCard } from "../lib/widgets.js";

const MAX_COMPLETED_TURNS = 3;
const MAX_VISIBLE_TURNS = 12;

export function renderRoundCard(signal) {
  const body = h("div.stack");
  const budgetInput = h("input.short", {
    type: "number",
    min: 1,
    required: true,
    value: fleet.summary.budget,
  });
  const startButton = h("button", "Start a round");
  const render = createRenderer(body, renderRoundStatus);
  fleet.subscribe(signal, ({ round, last_round: lastRoundId, requested }) => {
    startButton.disabled = round !== null;
    return render(round, lastRoundId, requested);
  });
  const requestRound = () =>
    api.post("rounds", { budget: budgetInput.valueAsNumber }).then(() => fleet.refresh());
  return renderCard(
    "Round",
    body,
    renderForm(requestRound, h("div.row.end", h("label.inline", "Frames", budgetInput), startButton)),
  );
}

function renderRoundStatus(round, lastRoundId, requested) {
  if (round === null) {
    const pendingText = requested ? ` Robots have yet to upload ${formatQuantity(requested, "frame")}.` : "";
    return h(
      "p.muted",
      lastRoundId ? `Round ${lastRoundId} is complete.${pendingText}` : "No round has run yet.",
    );
  }
  if (round.id === null)
    return h("p", "A round opens once the cloud and the robots have embedded frames with the current model.");
  const { id, robots, turn } = round;
  if (turn >= robots.length) return h("p", `Round ${id}: the cloud picks from the offers.`);
  const startIndex = Math.max(0, turn - MAX_COMPLETED_TURNS);
  const renderChip = (name, index) =>
    h("li", { class: index < turn && "done", "aria-current": index === turn && "step" }, name);
  return [
    h(
      "p",
      `Round ${id}: it is the turn of `,
      h("strong", robots[turn]),
      `, ${turn + 1} of ${robots.length}.`,
    ),
    h("ol.turns", robots.map(renderChip).slice(startIndex, startIndex + MAX_VISIBLE_TURNS)),
  ];
}

export function renderTrainingCard(signal) {
  const body = h("div.stack");
  const startButton = renderButton("Train now", () => api.post("trainings").then(() => fleet.refresh()));
  const render = createRenderer(body, renderTrainingStatus);
  fleet.subscribe(signal, ({ training, labeled }) => {
    startButton.disabled = !labeled || ["waiting", "running"].includes(training?.state);
    return render(training, labeled > 0);
  });
  return renderCard("Training", body, startButton);
}

function renderTrainingStatus(run, hasLabels) {
  if (run === null)
    return h("p.muted", hasLabels ? "Nothing has been trained yet." : "Training needs labeled frames.");
  const { id, state, step, steps, model, error, remaining_seconds: remainingSeconds } = run;
  if (state === "done")
    return h("p.muted", `Run ${id} produced `, h("a", { href: `#/models/${model}` }, `model ${model}`), ".");
  if (state === "failed") return h("p.error-message", formatSentence(`run ${id} failed: ${error}`));
  if (!steps) return [h("p", `Run ${id} is starting.`), h("progress")];
  const timeLeft = remainingSeconds ? `, about ${formatDuration(remainingSeconds)} left` : "";
  const stage =
    step < steps
      ? `step ${formatCount(step)} of ${formatCount(steps)}${timeLeft}`
      : "the gate scores the new model";
  return [h("p", `Run ${id}: ${stage}.`), h("progress", { value: step, max: steps })];
}
