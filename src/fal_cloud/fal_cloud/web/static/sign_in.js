import { api } from "./lib/api.js";
import { h, renderForm } from "./lib/dom.js";

export function renderSignInForm(errorMessage, onSignedIn) {
  const secretInput = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const signIn = async () => {
    await api.post("session", { secret: secretInput.value.split("#sign-in=").at(-1) });
    onSignedIn();
  };
  const fields = [
    h("h1.brand", h("img", { src: "static/icon.svg", alt: "" }), "fal"),
    h("p", "Open the link that ", h("code", "fal link"), " prints on the cloud's machine, or paste it here."),
    h("label", "Link, or the operator's token", secretInput),
    h("button.primary", "Sign in"),
  ];
  return h("div.sign-in.card", renderForm(signIn, fields, errorMessage));
}
