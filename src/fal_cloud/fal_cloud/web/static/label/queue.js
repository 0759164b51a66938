// One user's position in the queue. The next frame is leased and prefetched while the current one is edited.

import { loadFrame, loadImage } from "./frame_loader.js";

export class Queue {
  #leases;
  #visitedIds = []; // ids of the frames that were shown
  #index = -1;
  #prefetched = null;

  constructor(leases) {
    this.#leases = leases;
  }

  get hasVisitedFrames() {
    return this.#visitedIds.length > 0;
  }

  async next() {
    return (await this.#revisitFrame(1)) ?? this.#advanceQueue();
  }

  previous() {
    return this.#revisitFrame(-1);
  }

  async #revisitFrame(offset) {
    for (let index = this.#index + offset; index in this.#visitedIds; index += offset) {
      const loadedFrame = await loadFrame(this.#visitedIds[index])
        .then((loaded) => this.#renewLease(loaded))
        .catch(ignoreLostFrame);
      if (loadedFrame) {
        this.#index = index;
        return loadedFrame;
      }
    }
    return null;
  }

  async #advanceQueue() {
    const prefetched = await this.#prefetched;
    const loadedFrame =
      (prefetched && (await this.#renewLease(prefetched).catch(ignoreLostFrame))) ??
      (await this.#leaseNextFrame());
    this.#prefetched = loadedFrame && this.#leaseNextFrame().catch(() => null);
    this.#index = loadedFrame ? this.#visitedIds.push(loadedFrame.frame.id) - 1 : this.#visitedIds.length;
    // The prefetch may have failed only because the connection was down.
    return loadedFrame && (loadedFrame.hasLoadError ? loadImage(loadedFrame.frame) : loadedFrame);
  }

  async #leaseNextFrame() {
    const frame = await this.#leases.acquireNext();
    return frame && loadImage(frame);
  }

  async #renewLease(loadedFrame) {
    await this.#leases.renewLease(loadedFrame.frame);
    return loadedFrame;
  }
}

/** Returns null if the frame was deleted (404) or leased to another user (409), and rethrows otherwise. */
function ignoreLostFrame(error) {
  if (error.status !== 404 && error.status !== 409) throw error;
  return null;
}
