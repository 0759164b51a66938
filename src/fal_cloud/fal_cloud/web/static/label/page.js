// The labeling page, which shows queued frames in priority order.

import { createRenderer, h, renderButton } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatQuantity } from "../lib/format.js";
import { renderEmptyState } from "../lib/widgets.js";
import { Leases } from "./leases.js";
import { Queue } from "./queue.js";
import { Editor } from "./editor.js";

export function renderLabelPage({ signal }) {
  const leases = new Leases(signal);
  const queue = new Queue(leases);
  const emptyState = h("div.empty-page");
  const updateEmptyState = createRenderer(emptyState, renderEmptyQueue);
  const next = async () => showFrame(await queue.next());
  const previous = async () => {
    const loadedFrame = await queue.previous();
    if (loadedFrame) await showFrame(loadedFrame);
  };
  const editor = new Editor(signal, leases, { next, previous, onFinished: next });

  async function showFrame(loadedFrame) {
    if (!loadedFrame) await updateEmptyState(fleet.summary.queued, leases.count, queue.hasVisitedFrames);
    emptyState.hidden = Boolean(loadedFrame);
    await editor.showFrame(loadedFrame);
  }

  function renderEmptyQueue(queued, heldCount, hasVisitedFrames) {
    const restartQueue = () => editor.runExclusive(() => leases.releaseAll().then(next));
    const othersCount = queued - heldCount;
    return [
      heldCount
        ? renderEmptyState(
            "That was the last frame",
            `You left ${formatQuantity(heldCount, "frame")} unlabeled.`,
          )
        : othersCount > 0
          ? renderEmptyState(
              "No frame is available",
              `Other users are labeling the last ${formatQuantity(othersCount, "frame")}.`,
            )
          : renderEmptyState("The queue is empty", "Frames appear here when a round selects them."),
      h(
        "div.row",
        hasVisitedFrames && renderButton("Back to the last frame", () => editor.runExclusive(previous)),
        heldCount
          ? renderButton("Show them again", restartQueue, { class: "primary" })
          : h("a.button", { href: "#/fleet" }, "Go to the fleet"),
      ),
    ];
  }

  fleet.subscribe(signal, () => editor.isEmpty && editor.runExclusive(next));
  return h("div.full-height", editor.element, emptyState);
}
