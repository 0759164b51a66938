// The page that shows one stored frame in the editor.

import { Leases } from "../label/leases.js";
import { loadFrame } from "../label/frame_loader.js";
import { Editor } from "../label/editor.js";
import { showToast } from "../lib/dialogs.js";
import { h, setChildren } from "../lib/dom.js";
import { formatSentence } from "../lib/format.js";
import { renderEmptyState } from "../lib/widgets.js";
import { Listing } from "./listing.js";

export function renderFramePage({ id, signal }) {
  const listing = Listing.latest;
  const listingUrl = listing?.url ?? "#/frames";
  const openNeighbor = async (offset) => {
    const neighborId = await listing?.findNeighborId(id, offset);
    if (!signal.aborted) location.replace(neighborId ? `#/frames/${neighborId}` : listingUrl);
  };
  const onFinished = (message) => {
    showToast(message);
    return openNeighbor(1);
  };
  const editor = new Editor(signal, new Leases(signal), {
    next: () => openNeighbor(1),
    previous: () => openNeighbor(-1),
    onFinished,
  });
  const page = h("div.full-height", editor.element);
  loadFrame(id).then(
    (loadedFrame) => editor.showFrame(loadedFrame),
    (error) =>
      setChildren(
        page,
        h(
          "div.empty-page",
          renderEmptyState("This frame cannot be shown", formatSentence(error.message)),
          h("a.button", { href: listingUrl }, "All frames"),
        ),
      ),
  );
  return page;
}
