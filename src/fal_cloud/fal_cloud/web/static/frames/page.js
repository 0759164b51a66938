// Stored frames, newest first, with their labels.

import { api, getThumbnailUrl } from "../lib/api.js";
import { h, renderButton, setChildren } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatDate, formatQuantity } from "../lib/format.js";
import { renderBadge, renderEmptyState } from "../lib/widgets.js";
import { TOOLS } from "../tools/index.js";
import { openDeleteRangeDialog } from "./deletion.js";
import { createFilterFields } from "./filters.js";
import { Listing } from "./listing.js";

export function renderFramesPage({ query }) {
  const totalText = h("span.muted.grow");
  const grid = h("div.frames");
  const moreButton = renderButton("Show more", () => appendPage(), { hidden: true });
  const filters = createFilterFields(query, api.get("robots"), () => {
    history.replaceState(null, "", `#/frames?${filters.getUrlQuery()}`);
    return reloadListing();
  });
  let listing;

  function reloadListing() {
    listing = Listing.latest = new Listing(filters.getApiFilter(), location.hash);
    setChildren(grid);
    return appendPage();
  }

  async function appendPage() {
    const requestedListing = listing;
    moreButton.hidden = true;
    const frames = await requestedListing
      .fetchNextPage()
      .finally(() => (moreButton.hidden = !listing.hasMore));
    if (requestedListing !== listing) return;
    totalText.textContent = formatQuantity(listing.total, "frame");
    grid.append(...frames.map(renderFrameCard));
    if (!listing.total)
      setChildren(
        grid,
        renderEmptyState(
          "No frames match",
          "Frames that you label in ",
          h("a", { href: "#/label" }, "Label"),
          " appear here.",
        ),
      );
  }

  reloadListing();
  const deleteButton = renderButton(
    "Delete by robot and date…",
    () => openDeleteRangeDialog(filters.getUrlQuery(), reloadListing),
    {
      class: "ghost danger",
    },
  );
  return h(
    "div.page",
    h("div.row.wrap", filters.fields, totalText, deleteButton),
    grid,
    h("div.row.center", moreButton),
  );
}

function renderFrameCard(frame) {
  const Tool = TOOLS[fleet.summary.label_kind];
  const thumbnail = h(
    "div.thumbnail",
    { style: { "--ratio": frame.width / frame.height } },
    h("img", { src: getThumbnailUrl(frame.id), alt: "", loading: "lazy" }),
    frame.label && Tool.renderPreview(frame.label, frame),
  );
  return h(
    "a.frame.card",
    { href: `#/frames/${frame.id}` },
    h("div.thumbnail-area", thumbnail),
    h(
      "div.row",
      h("span.name", frame.label ? Tool.describeLabel(frame.label) : frame.state),
      frame.purpose === "validation" && renderBadge("validation", "accent"),
    ),
    h("small.name", [frame.robot, formatDate(frame.taken_at)].filter(Boolean).join(" · ")),
  );
}
