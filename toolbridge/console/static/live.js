// Keeps the page's [data-live] parts equal to the server's, without disturbing whoever is working in them.

import { reloadSaying } from "./notices.js";
import { ANOTHER_PERSON, ask, pause, warn } from "./server.js";

const MINUTE = { year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" };
const FORMATS = {
  minute: new Intl.DateTimeFormat([], MINUTE),
  second: new Intl.DateTimeFormat([], { ...MINUTE, second: "2-digit" }),
};

// Requests settled from this page. The inbox lags, and must not bring them back.
export const settled = new Set();

export function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    time.textContent = FORMATS[time.dataset.show].format(at);
    time.title = at.toUTCString();
  }
}

export function nodesOf(html) {
  const template = document.createElement("template");
  template.innerHTML = html; // escaped by the server, like the rest of the page
  localise(template.content);
  return template.content;
}

let running = null;
let wanted = false;

// One at a time, so that an older answer never lands on a newer one.
export function refresh() {
  wanted = true;
  running ??= (async () => {
    while (wanted) {
      wanted = false;
      await redraw();
    }
    running = null;
  })();
  return running;
}

async function redraw() {
  const offline = document.getElementById("offline");
  try {
    const card = document.querySelector(".request[data-run]:has(dialog[open])")?.dataset;
    const held = card ? encodeURIComponent(`${card.key} ${card.run}`) : "";
    const response = await ask(location.href, { headers: { "X-Live": "1", "X-Open-Request": held } });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    localise(fresh);
    document.title = fresh.title;
    for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
    offline.hidden = true;
    document.dispatchEvent(new Event("redrawn"));
  } catch (error) {
    const idle = ![...document.querySelectorAll("dialog, .composer")].some(inUse);
    if (error.status === ANOTHER_PERSON && idle) return reloadSaying(error.message);
    warn(offline, `This page is not up to date. ${error.status ? error.message : "The console does not answer."}`, error.status);
  }
}

export async function keepFresh() {
  const every = () => Number(document.querySelector("[data-every]")?.dataset.every);
  document.addEventListener("visibilitychange", () => document.hidden || (every() && refresh()));
  while (every()) {
    await pause(document.hidden ? 30_000 : every());
    await refresh();
  }
}

export async function reloadOnceAvailable() {
  do await pause(2000);
  while (await fetch(location.href).then(({ status }) => status === 503, () => true));
  location.reload();
}

const keyOf = (node) => node.dataset?.key ?? node.dataset?.name;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!("keep" in old.dataset)) {
    delete old.dataset.gone;
    if (!old.matches("details, dialog, form")) patchAttributes(old, fresh); // theirs say what the person is doing
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
}

// A node with a key is only ever patched from the same key, so a request's buttons never become another's.
function patchChildren(parent, fresh) {
  const spare = [...parent.childNodes];
  const nodes = [...fresh.childNodes].filter((node) => !settled.has(keyOf(node))).map((node) => {
    const at = spare.findIndex((old) => old.nodeName === node.nodeName && keyOf(old) === keyOf(node));
    if (at < 0) return node;
    const [old] = spare.splice(at, 1);
    patch(old, node);
    return old;
  });
  const focused = spare.find((old) => !inUse(old) && old.contains(document.activeElement));
  const heirs = focused ? neighboursOf(focused) : null;
  for (const old of spare) inUse(old) ? (old.dataset.gone = "") : old.remove();
  // Moving a node would close its dialog or drop its focus, so the others move around it.
  let next = null;
  for (const node of nodes.reverse()) {
    const stays = node.parentNode === parent && (inUse(node) || node.contains(document.activeElement));
    if (!stays && (node.parentNode !== parent || node.nextSibling !== next)) parent.insertBefore(node, next);
    next = node;
  }
  if (heirs) focusFirstOf(heirs);
}

// The requests after this node's own, and then those before it, nearest first.
export function neighboursOf(node) {
  const cards = [...document.querySelectorAll(".request")];
  const at = cards.indexOf(node.closest(".request"));
  return at < 0 ? [] : [...cards.slice(node.matches(".request") ? at + 1 : at), ...cards.slice(0, at).reverse()];
}

// A heading and not a button, so that a repeated key decides nothing.
export function focusFirstOf(cards) {
  const heading = cards.find((card) => card.isConnected)?.querySelector("h2");
  heading ? heading.focus() : document.getElementById("main").focus({ preventScroll: true });
}

const inUse = (node) =>
  node.matches?.("dialog[open], :has(dialog[open])") || (node.matches?.(".composer") && (node.text.value || node.files.files.length || node.ariaBusy));
