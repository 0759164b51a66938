// Entry point: handles sign-in and routes the URL fragment to a page.

import { api, setSignedOutListener } from "./lib/api.js";
import { reportError } from "./lib/dialogs.js";
import { fleet } from "./lib/fleet.js";
import { renderFleetPage } from "./fleet/page.js";
import { renderFramePage } from "./frames/frame_page.js";
import { renderFramesPage } from "./frames/page.js";
import { renderLabelPage } from "./label/page.js";
import { renderModelsPage } from "./models/page.js";
import { Shell } from "./shell.js";
import { renderSignInForm } from "./sign_in.js";

// A page takes `{ id, query, signal }` and returns its element. The signal aborts on navigation.
const PAGES = {
  fleet: renderFleetPage,
  label: renderLabelPage,
  frames: renderFramesPage,
  models: renderModelsPage,
};
const LINK_PREFIX = "#sign-in=";

const root = document.getElementById("app");
let shell = null;
let pageController = new AbortController();

function showPage() {
  const [path, search] = location.hash.slice(2).split("?");
  const [requestedName, id] = path.split("/");
  const name = Object.hasOwn(PAGES, requestedName) ? requestedName : "fleet";
  const renderPage = name === "frames" && id ? renderFramePage : PAGES[name];
  pageController.abort();
  pageController = new AbortController();
  shell.showPage(name, renderPage({ id, query: new URLSearchParams(search), signal: pageController.signal }));
}

async function resolveRoute() {
  if (location.hash.startsWith(LINK_PREFIX)) {
    const secret = location.hash.slice(LINK_PREFIX.length);
    history.replaceState(null, "", location.pathname);
    const signInError = await api.post("session", { secret }).then(
      () => null,
      (error) => error,
    );
    // A used link is not an error if the browser already has a session.
    return resolveRoute().catch((error) => showSignInForm((signInError ?? error).message));
  }
  if (!shell) {
    await fleet.start();
    shell = new Shell(signOut);
    root.replaceChildren(shell.element);
  }
  showPage();
}

function showSignInForm(errorMessage) {
  pageController.abort();
  fleet.stop();
  shell?.close();
  shell = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  root.replaceChildren(renderSignInForm(errorMessage, onNavigate));
  root.querySelector("input").focus();
}

async function signOut() {
  pageController.abort();
  await api.delete("session");
  showSignInForm("");
}

function onNavigate() {
  resolveRoute().catch((error) => showSignInForm(error.status === 401 ? "" : error.message));
}

setSignedOutListener(() => shell && showSignInForm("Your session has ended."));
addEventListener("unhandledrejection", (event) => reportError(event.reason));
addEventListener("hashchange", onNavigate);
onNavigate();
