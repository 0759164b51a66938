// A command is `{ name, keys, run }`, which defines a shortcut, a button and a line of help.

import { h, renderButton } from "../lib/dom.js";

const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc", Delete: "Del" };

/** Returns the shortcut of a key event, such as "E" or "Ctrl+Shift+Z", or null if it is for another control. */
export function getShortcut(event) {
  const isTyping = event.target.closest("input, select, textarea");
  const isPressingControl = event.key === "Enter" && event.target.closest("a, button, summary");
  if (isTyping || isPressingControl || document.querySelector("dialog")) return null;
  if (event.altKey && !event.getModifierState("AltGraph")) return null;
  // Digits are matched by physical key, since some layouts need Shift for them.
  const digit = !event.shiftKey && /^Digit(\d)$/.exec(event.code)?.[1];
  const key = digit || (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const hasCtrl = (event.ctrlKey && !event.altKey) || event.metaKey;
  return hasCtrl ? `Ctrl+${event.shiftKey ? "Shift+" : ""}${key}` : key;
}

export function renderKey(key) {
  return h("kbd", { "aria-hidden": "true" }, KEY_NAMES[key] ?? key);
}

export function renderCommandButton({ name, keys, run, buttonClass }) {
  // A click does not move the focus, so that Enter still accepts the label.
  return renderButton([name, renderKey(keys[0])], run, {
    class: buttonClass,
    onmousedown: (event) => event.preventDefault(),
  });
}

export function renderShortcutHelp(commands, gestures) {
  const lines = [
    ...Object.entries(gestures),
    ...commands.map(({ name, keys }) => [name, renderKey(keys[0])]),
  ];
  return h(
    "dl.help",
    lines.map(([name, shortcut]) => [h("dt", name), h("dd", shortcut)]),
  );
}
