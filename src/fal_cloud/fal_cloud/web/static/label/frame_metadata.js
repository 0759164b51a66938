// The metadata of the frame in the editor, and the author field.

import { h } from "../lib/dom.js";
import { formatDate, formatSentence } from "../lib/format.js";
import { renderBadge, renderDescriptionList } from "../lib/widgets.js";

const AUTHOR_KEY = "fal.author";
const MAX_LISTED_CLASSES = 10;

export function renderFrameMetadata(frame, classes) {
  const isValidation = frame.purpose === "validation";
  return [
    h("div.row.wrap", renderStateBadge(frame), isValidation && renderBadge("validation", "accent")),
    frame.reason && h("div", h("h3", "Selection reason"), h("p", formatSentence(frame.reason))),
    isValidation && !frame.label && h("p.muted", "Models are scored on this frame, so it has no pre-label."),
    frame.label && renderCoverageHint(classes.filter((name) => !frame.covered_classes.includes(name))),
    renderDescriptionList({
      Robot: frame.robot,
      Source: frame.source,
      Taken: formatDate(frame.taken_at),
      Round: frame.round,
      Labeled: frame.label && `${formatDate(frame.labeled_at)}, by ${frame.author}`,
    }),
  ];
}

function renderCoverageHint(uncovered) {
  if (!uncovered.length) return null;
  const omittedCount = uncovered.length - MAX_LISTED_CLASSES;
  const names =
    uncovered.slice(0, MAX_LISTED_CLASSES).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
  return h(
    "div",
    h("h3", "Classes not covered"),
    h("p", `${names}. Label their objects before you save, because a saved label covers every class.`),
  );
}

function renderStateBadge({ state, prelabel }) {
  if (state === "queued") return prelabel ? renderBadge("pre-label", "warning") : renderBadge("no label yet");
  return renderBadge(state, state === "labeled" ? "success" : "neutral");
}

export function getAuthor() {
  return localStorage.getItem(AUTHOR_KEY) || "operator";
}

export function renderAuthorField(onDone) {
  const oninput = ({ target }) => localStorage.setItem(AUTHOR_KEY, target.value.trim());
  const onkeydown = ({ key }) => key === "Enter" && onDone();
  return h(
    "label.inline",
    "Your name",
    h("input.grow", { value: getAuthor(), maxlength: 100, oninput, onkeydown }),
  );
}
