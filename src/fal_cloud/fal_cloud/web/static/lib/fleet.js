// The fleet summary, polled while the tab is visible.

import { api } from "./api.js";
import { reportError } from "./dialogs.js";

const POLL_MS = 2000;

class Fleet {
  summary = null;
  isReachable = true;
  #subscribers = new Set();
  #timer = null;
  #requestCount = 0;

  async start() {
    this.summary = await api.get("summary");
    this.isReachable = true;
    this.#schedulePoll();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#timer = null;
  }

  /** Calls `listener` now and after each poll until `signal` aborts. Calls never overlap. */
  subscribe(signal, listener) {
    let isBusy = false;
    const notify = async () => {
      if (isBusy) return;
      isBusy = true;
      try {
        await listener(this.summary);
      } catch (error) {
        if (error.status !== 0) reportError(error); // the shell already shows the outage
      }
      isBusy = false;
    };
    this.#subscribers.add(notify);
    signal.addEventListener("abort", () => this.#subscribers.delete(notify));
    notify();
  }

  async refresh() {
    const requestId = ++this.#requestCount;
    const summary = await api.get("summary").catch(() => null);
    if (requestId !== this.#requestCount) return;
    this.isReachable = summary !== null;
    this.summary = summary ?? this.summary;
    for (const notify of this.#subscribers) notify();
  }

  #schedulePoll() {
    const timer = (this.#timer = setTimeout(async () => {
      if (!document.hidden) await this.refresh();
      if (this.#timer === timer) this.#schedulePoll();
    }, POLL_MS));
  }
}

export const fleet = new Fleet();

export function getClassName(id) {
  return fleet.summary.classes[id] ?? `class ${id + 1}`;
}
