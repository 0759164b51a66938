// The leases of this page. Only user activity renews a lease, so those of an idle tab expire.

import { api } from "../lib/api.js";

const RENEWAL_INTERVAL_MS = 60_000; // a lease expires after ten minutes

export class Leases {
  #holder = crypto.getRandomValues(new Uint32Array(3)).join("-");
  #renewalTimes = new Map(); // milliseconds since the epoch, by frame id
  #signal;

  constructor(signal) {
    this.#signal = signal;
    const releaseAll = () => this.releaseAll();
    addEventListener("pagehide", releaseAll, { signal });
    signal.addEventListener("abort", releaseAll);
  }

  get count() {
    return this.#renewalTimes.size;
  }

  async acquireNext() {
    const frame = this.#signal.aborted ? null : await api.post(`queue/next?holder=${this.#holder}`);
    if (frame) this.#recordRenewal(frame.id);
    return frame;
  }

  /** Throws if another user now holds the lease. Only a queued frame needs one. */
  async renewLease({ id, state }) {
    if (state !== "queued" || Date.now() - this.#renewalTimes.get(id) < RENEWAL_INTERVAL_MS) return;
    this.removeLease(id);
    await api.put(this.#getLeasePath(id));
    this.#recordRenewal(id);
  }

  removeLease(id) {
    this.#renewalTimes.delete(id);
  }

  releaseAll() {
    const ids = [...this.#renewalTimes.keys()];
    this.#renewalTimes.clear();
    return Promise.allSettled(ids.map((id) => api.delete(this.#getLeasePath(id)))); // on failure, the lease expires
  }

  #recordRenewal(id) {
    this.#renewalTimes.set(id, Date.now());
    if (this.#signal.aborted) this.releaseAll();
  }

  #getLeasePath(id) {
    return `frames/${id}/lease?holder=${this.#holder}`;
  }
}
