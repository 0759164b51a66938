// A loaded frame is `{ frame, image, hasLoadError }`: the frame's metadata and its decoded image.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";

export async function loadImage(frame) {
  const image = h("img", {
    src: `api/frames/${frame.id}/image`,
    alt: "The frame to label",
    draggable: "false",
  });
  const hasLoadError = await image.decode().then(
    () => false,
    () => true,
  );
  return { frame, image, hasLoadError };
}

export async function loadFrame(id) {
  return loadImage(await api.get(`frames/${encodeURIComponent(id)}`));
}
