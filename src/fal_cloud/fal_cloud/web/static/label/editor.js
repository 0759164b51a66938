// The label editor, which edits one frame with the tool for the fleet's task.

import { openDeleteFrameDialog } from "../frames/deletion.js";
import { api } from "../lib/api.js";
import { reportError, showToast } from "../lib/dialogs.js";
import { h, renderButton, setChildren } from "../lib/dom.js";
import { fleet } from "../lib/fleet.js";
import { formatSentence } from "../lib/format.js";
import { TOOLS } from "../tools/index.js";
import { ClassList } from "./class_list.js";
import { getShortcut, renderCommandButton, renderShortcutHelp } from "./commands.js";
import { getAuthor, renderAuthorField, renderFrameMetadata } from "./frame_metadata.js";
import { History } from "./history.js";
import { loadFrame } from "./frame_loader.js";
import { Viewport } from "./viewport.js";

const VIEW_GESTURES = { Zoom: "wheel", Pan: "right-drag" };
const drafts = new Map(); // unsaved edits by frame and version, which persist across navigation

export class Editor {
  #Tool = TOOLS[fleet.summary.label_kind];
  #notice = h("div.notice", { role: "alert", hidden: true });
  #toolbar = h("div.toolbar");
  #metadata = h("div.stack");
  #help = h("div");
  #commands = [];
  #loadedFrame = null;
  #shownClasses = []; // when the frame was shown; the labeler has not looked for a class that is added later
  #isBusy = false;
  #leases;
  #navigation;
  #viewport;
  #classList;
  #history;
  #tool;

  /** `navigation` has `next`, `previous` and `onFinished`, which show another frame or leave the page. */
  constructor(signal, leases, navigation) {
    [this.#leases, this.#navigation] = [leases, navigation];
    this.#viewport = new Viewport(signal);
    this.#classList = new ClassList(
      signal,
      (id) => this.#tool.selectClass(id),
      () => this.#focusViewport(),
    );
    const sidebar = h(
      "aside",
      h("div", h("h3", "Class"), this.#classList.element),
      this.#metadata,
      this.#help,
      renderAuthorField(() => this.#focusViewport()),
      renderButton("Delete this frame permanently…", () => this.#confirmDeletion(), {
        class: "ghost danger",
      }),
    );
    const main = h("div.editor-main", this.#notice, this.#viewport.element, this.#toolbar);
    this.#viewport.element.addEventListener("pointerdown", () => this.#renewLease());
    this.element = h("div.editor", { hidden: true }, main, sidebar);
    addEventListener("keydown", (event) => this.#onKey(event), { signal, capture: true });
    addEventListener(
      "beforeunload",
      (event) => this.#loadedFrame && this.#history.isEdited && event.preventDefault(),
      { signal },
    );
    fleet.subscribe(signal, () => this.#pollPrelabel());
  }

  get isEmpty() {
    return this.#loadedFrame === null;
  }

  async showFrame(loadedFrame) {
    const frame = loadedFrame?.frame;
    const history =
      loadedFrame &&
      (drafts.get(getDraftKey(frame)) ??
        new History(await this.#Tool.decodeLabel(frame.label ?? frame.prelabel, frame)));
    [this.#loadedFrame, this.#history] = [loadedFrame, history];
    this.element.hidden = !loadedFrame;
    if (!loadedFrame) return;
    this.element.dataset.frame = frame.id;
    this.#shownClasses = fleet.summary.classes;
    const onClassChange = (id) => this.#classList.highlightClass(id);
    this.#tool = new this.#Tool({
      frame,
      history,
      viewport: this.#viewport,
      onClassChange,
      previousTool: this.#tool,
    });
    history.onChange = () => {
      if (history.isEdited) drafts.set(getDraftKey(frame), history);
      else drafts.delete(getDraftKey(frame));
      this.#tool.draw();
    };
    this.#tool.draw();
    this.#updateCommands(frame);
    setChildren(this.#metadata, renderFrameMetadata(frame, this.#shownClasses));
    this.#viewport.showFrame(loadedFrame, this.#tool);
    this.#focusViewport();
    this.#renewLease();
  }

  /** Ignores `action` while another runs, so that a second key press cannot submit a frame before it is shown. */
  async runExclusive(action) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    await action().catch(reportError);
    this.#isBusy = false;
  }

  #updateCommands({ state }) {
    const makeExclusive = (action) => () => this.runExclusive(action);
    const toolbarCommands = [
      {
        name: state === "queued" ? "Accept" : "Save",
        keys: ["Enter"],
        run: makeExclusive(() => this.#acceptLabel()),
        buttonClass: "primary",
      },
      this.#Tool.EMPTY_LABEL &&
        state !== "labeled" && {
          name: "Empty",
          keys: ["E"],
          run: makeExclusive(() => this.#saveLabel(this.#Tool.EMPTY_LABEL)),
        },
      state === "queued" && { name: "Skip", keys: ["S"], run: makeExclusive(() => this.#skipFrame()) },
      {
        name: "Previous",
        keys: ["P", "ArrowLeft"],
        run: makeExclusive(this.#navigation.previous),
        buttonClass: "align-end",
      },
      { name: "Next", keys: ["N", "ArrowRight"], run: makeExclusive(this.#navigation.next) },
      {
        name: "Undo",
        keys: ["Ctrl+Z"],
        run: () => this.#history.moveBy(-1),
        isRepeatable: true,
        buttonClass: "align-end",
      },
    ].filter(Boolean);
    const redo = {
      name: "Redo",
      keys: ["Ctrl+Y", "Ctrl+Shift+Z"],
      run: () => this.#history.moveBy(1),
      isRepeatable: true,
    };
    const otherCommands = [...this.#tool.commands, redo, ...this.#viewport.commands];
    this.#commands = [...toolbarCommands, ...otherCommands, ...this.#classList.commands];
    setChildren(this.#toolbar, toolbarCommands.map(renderCommandButton));
    setChildren(
      this.#help,
      h("h3", "Mouse and keys"),
      renderShortcutHelp(otherCommands, { ...this.#Tool.GESTURES, ...VIEW_GESTURES }),
    );
  }

  #onKey(event) {
    const key = this.#loadedFrame && getShortcut(event);
    const command = this.#commands.find(({ keys }) => keys.includes(key));
    if (!command) return;
    event.preventDefault();
    if (event.repeat && !command.isRepeatable) return;
    this.#viewport.endDrag();
    command.run(key);
    if (!this.#isBusy) this.#renewLease();
  }

  async #acceptLabel() {
    const { frame } = this.#loadedFrame;
    if (frame.label || frame.prelabel || this.#history.isEdited) await this.#saveLabel(this.#history.value);
    else showToast(this.#Tool.MISSING_LABEL_MESSAGE);
  }

  async #saveLabel(value) {
    if (this.#loadedFrame.hasLoadError) return;
    const { frame } = this.#loadedFrame;
    const label = {
      ...(await this.#Tool.encodeLabel(value, frame)),
      covered_classes: this.#shownClasses,
      author: getAuthor(),
      replaces: frame.version,
    };
    await this.#submitFrame("Saved.", (id) => api.put(`frames/${id}/label`, label));
  }

  #skipFrame() {
    return this.#submitFrame("Skipped.", (id) => api.post(`frames/${id}/skip`));
  }

  async #submitFrame(message, sendRequest) {
    const { frame } = this.#loadedFrame;
    try {
      await this.#leases.renewLease(frame);
      await sendRequest(frame.id);
    } catch (error) {
      if (error.status === 409) await this.showFrame(await loadFrame(frame.id));
      throw error;
    }
    await this.#finishFrame(frame, message);
  }

  async #finishFrame(frame, message) {
    drafts.delete(getDraftKey(frame));
    this.#leases.removeLease(frame.id);
    fleet.refresh();
    await this.#navigation.onFinished(message);
  }

  #confirmDeletion() {
    const { frame } = this.#loadedFrame;
    openDeleteFrameDialog(frame.id, () => this.runExclusive(() => this.#finishFrame(frame, "Deleted.")));
  }

  async #renewLease() {
    const loadedFrame = this.#loadedFrame;
    const leaseError = await this.#leases.renewLease(loadedFrame.frame).catch((error) => error.message);
    if (loadedFrame !== this.#loadedFrame) return;
    this.#notice.textContent = formatSentence(
      loadedFrame.hasLoadError ? "this frame's image cannot be loaded" : (leaseError ?? ""),
    );
    this.#notice.hidden = !this.#notice.textContent;
  }

  /** Fetches the pre-label of a frame that was leased before the pre-labeler processed it. */
  async #pollPrelabel() {
    const loadedFrame = this.#loadedFrame;
    const isWaiting = () =>
      loadedFrame === this.#loadedFrame && !this.#history.isEdited && !this.#viewport.isDragging;
    if (
      loadedFrame?.frame.state !== "queued" ||
      loadedFrame.frame.purpose !== "train" ||
      loadedFrame.frame.prelabel ||
      !isWaiting()
    )
      return;
    const frame = await api.get(`frames/${loadedFrame.frame.id}`).catch(() => loadedFrame.frame);
    if (frame.prelabel && isWaiting())
      await this.runExclusive(() => this.showFrame({ ...loadedFrame, frame }));
  }

  #focusViewport() {
    this.#viewport.element.focus();
  }
}

function getDraftKey({ id, version }) {
  return `${id} ${version}`;
}
