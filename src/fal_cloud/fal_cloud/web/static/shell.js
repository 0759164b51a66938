// The application shell: the navigation bar and the container of the current page.

import { openClassDialog } from "./class_dialog.js";
import { h, renderButton } from "./lib/dom.js";
import { fleet } from "./lib/fleet.js";
import { formatCount } from "./lib/format.js";

const TITLES = { fleet: "Fleet", label: "Label", frames: "Frames", models: "Models" };

export class Shell {
  #controller = new AbortController();
  #main = h("main");
  #links = Object.entries(TITLES).map(([name, title]) => h("a", { href: `#/${name}` }, title));

  constructor(signOut) {
    const queueBadge = h("span.count", { title: "Frames in the queue", "aria-hidden": "true" });
    const outageBanner = h("div.outage", { role: "alert" }, "The cloud is unreachable. Retrying…");
    this.#links[1].append(queueBadge);
    this.element = h(
      "div.shell",
      h(
        "header",
        h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "fal"),
        h("nav", this.#links),
        renderButton("Classes", openClassDialog, { class: "ghost" }),
        renderButton("Sign out", signOut, { class: "ghost" }),
      ),
      outageBanner,
      this.#main,
    );
    fleet.subscribe(this.#controller.signal, ({ queued }) => {
      queueBadge.textContent = formatCount(queued);
      queueBadge.hidden = !queued;
      outageBanner.hidden = fleet.isReachable;
    });
  }

  showPage(name, page) {
    document.title = `${TITLES[name]} · fal`;
    for (const link of this.#links) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    this.#main.replaceChildren(page);
    this.#main.scrollTop = 0;
  }

  close() {
    this.#controller.abort();
  }
}
