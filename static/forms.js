// Sends forms, says when the server cannot be reached, and keeps what a person is doing when a page refreshes itself.
// The server alone keeps a form from acting twice. A form that it did not accept waits in this tab's own storage.

import { draftOf, hasTypedText, rememberEntries, rememberPage, restoreDraft, user } from "./page-state.js";

const POLL_TIMEOUT_MS = 15_000;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Notices

function notify(id, tone, ...content) {
  dismiss(id);
  const holder = document.querySelector(".page-notices") ?? document.body.appendChild(element("div", { className: "page-notices" }));
  const close = element("button", { className: "link", type: "button", onclick: () => dismiss(id) }, "Dismiss");
  const notice = element("div", { id, className: `notice ${tone}` }, ...content, id === "cut-off" ? "" : close);
  notice.setAttribute("role", "alert");
  holder.append(notice);
}

function dismiss(id) {
  document.getElementById(id)?.remove();
}

const UNREACHABLE = "The server could not be reached.";

// A proxy's own page has no place in ours.
const hasFailed = ({ status, header }) => status >= 500 || (status >= 400 && header("HX-Push-Url") !== "false");

function causeOf({ status, header, text }) {
  const refusal = header("HX-Retarget") === "body" && new DOMParser().parseFromString(text, "text/html");
  return (refusal && refusal.querySelector("main [role=alert]")?.textContent) || `The server answered with error ${status}.`;
}

function sayNotSent(cause) {
  const advice = " What you entered is still here. Send it again: it will not be done twice.";
  notify("not-sent", "error", element("strong", {}, "This was not confirmed. "), cause, advice);
}

function sayLost(texts) {
  const text = element("pre", { className: "text" }, texts.join("\n\n"));
  if (texts.length) notify(`lost-${Date.now()}`, "warning", "This page has changed, and no longer has a place for what you had written:", text);
}

// Drafts

const DRAFT = "draft ";

/** Keeps a form that was not accepted, until its author next opens this page. An out-of-date one keeps only what they changed. */
function keepDraft(draft, { status, header }) {
  if (!draft.values.length || !(header("Gepa-Unsent") || header("HX-Retarget"))) return;
  sessionStorage.setItem(DRAFT + location.pathname, JSON.stringify(status === 409 ? { ...draft, hidden: [] } : draft));
}

/** Takes this page's draft out of storage, and drops every draft once someone else has signed in. */
function takeDraft() {
  let found = null;
  for (const key of user() ? Object.keys(sessionStorage).filter((each) => each.startsWith(DRAFT)) : []) {
    const draft = JSON.parse(sessionStorage.getItem(key));
    if (draft.user === user() && key !== DRAFT + location.pathname) continue;
    sessionStorage.removeItem(key);
    if (draft.user === user()) found = draft;
  }
  return found;
}

function bringBack(draft) {
  const { fields, lost } = restoreDraft(draft);
  sayLost(lost);
  if (!fields.length) return;
  const files = fields[0].form?.querySelector("[type=file]") ? " Choose your files again." : "";
  notify("draft", "warning", `What you had entered is back, and has not been sent.${files}`);
  fields[0].focus();
}

// Polling

let lastHeard = new Date();
let cutOffBy = null;

/** Says that the page is out of date, and hides each verdict that is marked `data-live`. */
function cutOff(cause, ...advice) {
  if (cause === cutOffBy) return;
  cutOffBy = cause;
  const since = lastHeard.toLocaleTimeString();
  notify("cut-off", "warning", element("strong", {}, `This page has not been updated since ${since}. `), cause, " ", ...advice);
  document.documentElement.classList.add("cut-off");
  for (const live of document.querySelectorAll("[data-live]:not(:has(.unknown))")) {
    const badge = element("span", { className: "badge warning" }, "Unknown");
    live.append(element("p", { className: "unknown" }, badge, ` There has been no news since ${since}.`));
  }
}

function heard() {
  [lastHeard, cutOffBy] = [new Date(), null];
  dismiss("cut-off");
  document.documentElement.classList.remove("cut-off");
  document.querySelectorAll("[data-live] > .unknown").forEach((note) => note.remove());
}

const isRefresh = ({ requestConfig }) => requestConfig.verb === "get";

/** Fetches the whole page again, in place, where a reload would lose what is being typed. */
function refreshPage() {
  htmx.ajax("get", location.pathname + location.search, { source: document.body, target: document.body, swap: "innerHTML" });
}

document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb === "get") detail.timeout = POLL_TIMEOUT_MS;
  else dismiss("not-sent");
});

for (const failure of ["htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(failure, ({ detail }) => (isRefresh(detail) ? cutOff(UNREACHABLE, "It keeps trying.") : sayNotSent(UNREACHABLE)));
}

// Replacing a button between its press and its release would swallow the click.
let isPressed = false;
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(type, () => (isPressed = type === "pointerdown"), true);
}

document.addEventListener("htmx:beforeOnLoad", (event) => {
  const { xhr } = event.detail;
  const header = (name) => xhr.getResponseHeader(name);
  const answer = { status: xhr.status, header, text: xhr.responseText };
  if (hasFailed(answer)) {
    event.preventDefault();
    return isRefresh(event.detail) ? cutOff(causeOf(answer), "It keeps trying.") : sayNotSent(causeOf(answer));
  }
  if (!isRefresh(event.detail)) return keepDraft(draftOf(event.detail.elt.closest("form")), answer);
  if (document.querySelector("form[aria-busy]")) return event.preventDefault();
  if (header("HX-Trigger")?.includes("sessionEnded")) {
    if (!hasTypedText()) return;
    event.preventDefault();
    const link = element("a", { href: location.href, target: "_blank" }, "Sign in in a new tab");
    return cutOff("Your session has ended.", link, ", and what you have typed stays here.");
  }
  if (isPressed) return event.preventDefault();
  if (header("HX-Refresh") || (header("HX-Redirect") && hasTypedText())) {
    event.preventDefault();
    return refreshPage();
  }
  heard();
});

let restorePage = null;
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const notices = [...document.querySelectorAll(".page-notices")];
  const restore = detail.shouldSwap && isRefresh(detail) ? rememberPage() : null;
  restorePage = restore && (() => {
    document.body.append(...notices.filter((each) => !each.isConnected));
    sayLost(restore());
  });
});
document.addEventListener("htmx:afterSwap", () => {
  restorePage?.();
  restorePage = null;
});

// Sending

// The second click of a double click could land on a button of the next page, which nobody has read.
document.addEventListener("click", (event) => {
  const button = event.target.closest?.("button");
  if (event.detail > 1 && button?.type === "submit" && button.form?.method === "post") event.preventDefault();
}, true);

/** Sends a form in the background, so that the page stays as it is, with its text and files, if the server does not answer. */
async function send(form, submitter) {
  const fields = new FormData(form, submitter);
  const address = submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  // The server names the next page in a header, so a real redirect is a proxy's.
  const response = await fetch(address, { method: "POST", body, headers: { "Gepa-Form": "true" }, redirect: "error" });
  return { status: response.status, header: (name) => response.headers.get(name), text: await response.text() };
}

function goTo(address) {
  // From this page's own address, a browser would only scroll to the hash, and not load the page again.
  history.pushState(null, "", "?");
  location.replace(address);
}

/** Shows a page that is itself the answer, such as a new token. A reload then gives the form's page, and sends nothing. */
function show(html, isRefused) {
  history.pushState(null, "", location.pathname + location.search);
  const restoreEntries = rememberEntries();
  htmx.swap(document.body, html, { swapStyle: "innerHTML" });
  if (isRefused) restoreEntries();
  heard();
  scrollTo(0, 0);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  // A password is left to the browser, whose password manager watches for it.
  if (form.querySelector("[type=password]")) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  ["not-sent", "draft"].forEach(dismiss);
  if (form.getAttribute("action")?.endsWith("/logout/")) sessionStorage.clear();
  const sent = draftOf(form);
  const answer = await send(form, event.submitter).catch(() => null);
  const stay = (cause) => {
    form.removeAttribute("aria-busy");
    sayNotSent(cause);
  };
  if (!answer || hasFailed(answer)) return stay(answer ? causeOf(answer) : UNREACHABLE);
  try {
    keepDraft(sent, answer);
  } catch {
    // Storage is full or switched off, so the text is safe only on this page.
    return stay(answer.header("Gepa-Unsent") ? "Your session has ended. Copy your text, and sign in again." : causeOf(answer));
  }
  // Back then brings the text, under a stamp that the server knows if it has acted.
  history.replaceState({ ...history.state, sent }, "");
  if (answer.header("HX-Redirect")) goTo(answer.header("HX-Redirect"));
  else show(answer.text, answer.status >= 400);
});

addEventListener("popstate", ({ state }) => {
  if (!state?.sent) return;
  history.replaceState({ ...state, isBack: true }, "");
  location.reload();
});

addEventListener("pageshow", () => {
  document.querySelector("form[aria-busy]")?.removeAttribute("aria-busy");
  const { sent, isBack, ...rest } = history.state ?? {};
  if (sent) history.replaceState(rest, "");
  const isReturn = sent && (isBack || performance.getEntriesByType("navigation")[0]?.type === "back_forward");
  // The browser puts text back by itself, even for the next person to sign in.
  if (isReturn && sent.user !== user()) [...document.forms].forEach((form) => form.reset());
  const draft = takeDraft();
  if (draft) bringBack(draft);
  else if (isReturn) restoreDraft(sent);
});
