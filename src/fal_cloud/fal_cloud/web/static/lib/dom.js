// Builds elements. Strings are always inserted as text nodes, so user input is never parsed as markup.

import { formatSentence } from "./format.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** `h("a.big", { href, onclick }, ...children)`. The attributes are optional. */
export function h(selector, ...rest) {
  return buildElement((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return buildElement((tag) => document.createElementNS(SVG_NAMESPACE, tag), selector, rest);
}

function buildElement(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (isRenderable(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return setChildren(element, rest);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isRenderable));
  return element;
}

function isRenderable(value) {
  return value !== null && value !== undefined && value !== false;
}

export function renderButton(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/** Returns a form that shows the error if `submit` rejects, and ignores submissions while one is pending. */
export function renderForm(submit, children, errorMessage = "") {
  const message = h("p.error-message", { role: "alert" }, formatSentence(errorMessage));
  let isSubmitting = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (isSubmitting) return;
    isSubmitting = true;
    message.textContent = "";
    await submit().catch((error) => (message.textContent = formatSentence(error.message)));
    isSubmitting = false;
  }
  return h("form", { onsubmit }, children, message);
}

/** Wraps `callback` to skip calls with unchanged arguments, which saves requests and keeps text selections. */
export function skipUnchanged(callback) {
  let previousKey;
  return async (...values) => {
    const key = JSON.stringify(values);
    if (key === previousKey) return;
    previousKey = key;
    try {
      await callback(...values);
    } catch (error) {
      previousKey = undefined;
      throw error;
    }
  };
}

/** Returns a function that replaces the children of `element` whenever its arguments change. */
export function createRenderer(element, render) {
  return skipUnchanged((...values) => setChildren(element, render(...values)));
}
