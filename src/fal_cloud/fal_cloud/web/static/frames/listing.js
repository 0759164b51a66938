import { api } from "../lib/api.js";

/** The frames that match a filter, fetched one page at a time. */
export class Listing {
  static latest = null; // the listing that Previous and Next navigate on a frame's page

  ids = [];
  total = 0;
  #filter;
  #cursor = null;

  constructor(filter, url) {
    this.#filter = filter;
    this.url = url;
  }

  get hasMore() {
    return this.#cursor !== null;
  }

  async fetchNextPage() {
    const { frames, total, next } = await api.get("frames", {
      ...this.#filter,
      ...(this.#cursor && { after: this.#cursor }),
    });
    [this.total, this.#cursor] = [total, next];
    this.ids.push(...frames.map((frame) => frame.id));
    return frames;
  }

  async findNeighborId(id, offset) {
    if (!this.ids.includes(id)) return undefined;
    const index = this.ids.indexOf(id) + offset;
    if (index === this.ids.length && this.hasMore) await this.fetchNextPage();
    return this.ids[index];
  }
}
