// Modal dialogs and toast notifications.

import { h, renderButton, renderForm } from "./dom.js";
import { formatSentence } from "./format.js";

const TOAST_MS = 6000;

/** Opens a modal dialog, which closes when `onSubmit` resolves and shows the error if it rejects. */
export function openDialog({ title, body, submitText, onSubmit, isDestructive = false }) {
  const buttons = h(
    "div.row.end",
    renderButton("Cancel", () => dialog.close(), { autofocus: isDestructive }),
    h(isDestructive ? "button.danger" : "button.primary", submitText),
  );
  const submit = async () => {
    await onSubmit();
    dialog.close();
  };
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    renderForm(submit, [h("h2", title), body, buttons]),
  );
  document.body.append(dialog);
  dialog.showModal();
}

export function showToast(message, variant = "neutral") {
  const toasts = document.getElementById("toasts");
  const element = h(`div.toast.${variant}`, message);
  [...toasts.children].find((other) => other.textContent === message)?.remove();
  toasts.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

export function reportError(error) {
  if (error.status === undefined) console.error(error);
  if (error.status !== 401) showToast(formatSentence(error.message), "error");
}
