// Keeps the page's [data-live] parts equal to the server's, without disturbing whoever is working in them.

const FORMATS = {
  day: new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }),
  clock: new Intl.DateTimeFormat([], { timeStyle: "medium" }),
};

// Requests settled from this page. The inbox lags, and must not bring them back.
export const settled = new Set();

export function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    time.textContent = FORMATS[time.dataset.show].format(at);
    time.title = at.toLocaleString();
  }
}

export async function ask(address, options) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(70_000) });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `The server answered ${response.status}.` }));
  const signedOut = "You are signed out. Sign in again in another tab, and this one will carry on.";
  throw Object.assign(new Error(response.status === 401 ? signedOut : message), { status: response.status });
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
    const response = await ask(location.href, { headers: { "X-Live": "1" } });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    localise(fresh);
    document.title = fresh.title;
    for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
    offline.hidden = true;
  } catch (error) {
    offline.textContent = `This page is not up to date. ${error.status ? error.message : "The console does not answer."}`;
    offline.hidden = false;
  }
}

export async function keepFresh(pause) {
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  for (;;) {
    await new Promise((wake) => setTimeout(wake, document.hidden ? 30_000 : pause));
    await refresh();
  }
}

const keyOf = (node) => node.dataset?.key ?? node.dataset?.name;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!("keep" in old.dataset)) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    patchChildren(old, fresh);
  }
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
  for (const old of spare) inUse(old) ? markGone(old) : old.remove();
  // Moving a node would close its dialog or drop its focus, so the others move around it.
  let next = null;
  for (const node of nodes.reverse()) {
    const stays = node.parentNode === parent && (inUse(node) || node.contains(document.activeElement));
    if (!stays && (node.parentNode !== parent || node.nextSibling !== next)) parent.insertBefore(node, next);
    next = node;
  }
}

const inUse = (node) => node.querySelector?.("dialog[open]") || (node.matches?.(".composer") && node.text.value);

function markGone(node) {
  const alert = node.querySelector("dialog[open] [role=alert]");
  if (alert?.hidden && node.matches(".request") && !node.querySelector("form[aria-busy]")) {
    alert.textContent = "This has left the list: someone may have decided it. If so, sending will tell you who.";
    alert.hidden = false;
  }
}
