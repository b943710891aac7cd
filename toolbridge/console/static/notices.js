// Tells the person what came of something. Each subject has one notice, in a strip that ends the window.

import { element } from "./server.js";

const [PASSING_MS, MOST_SHOWN] = [8000, 2];
const tray = document.getElementById("notices");
const notices = new Map();
let showsAll = false;

// `tone` is a class of base.css. One that `stays` must be dismissed. `link` has an href and its textContent.
export function notify(key, { subject = "", message, tone = "info", link, stays = false, onDismiss }) {
  const said = JSON.stringify([message, tone, stays]);
  if (notices.get(key)?.said === said) return;
  clearTimeout(notices.get(key)?.timer);
  notices.delete(key);
  const words = element("p");
  if (subject) words.append(element("strong", { textContent: shortened(subject) }), " ");
  words.append(element("bdi", { textContent: message }));
  if (link) words.append(" ", element("a", link));
  const onclick = () => (withdraw(key), onDismiss?.());
  const row = element("div", { className: `notice note ${tone}` });
  row.append(words, element("button", { className: "quiet", textContent: "Dismiss", onclick }));
  notices.set(key, { row, said, stays, tone, timer: stays ? null : setTimeout(() => withdraw(key), PASSING_MS) });
  draw();
  // An open dialog hides the strip, and bad news should not wait for it to close.
  const inDialog = tone === "bad" && document.querySelector("dialog[open] .elsewhere");
  if (inDialog) [inDialog.textContent, inDialog.hidden] = [`About something else: ${words.textContent}`, false];
}

export function withdraw(key) {
  clearTimeout(notices.get(key)?.timer);
  if (notices.delete(key)) draw();
}

const shortened = (text) => (text.length > 80 ? `${text.slice(0, 79)}…` : text);

// The newest is always shown, and then failures before anything else.
function draw() {
  const [newest, ...older] = [...notices.values()].reverse();
  const rows = newest ? [newest, ...older.sort((a, b) => (b.tone === "bad") - (a.tone === "bad"))].map(({ row }) => row) : [];
  showsAll &&= rows.length > MOST_SHOWN;
  const hidden = showsAll ? [] : rows.splice(MOST_SHOWN);
  const failed = hidden.filter((row) => row.matches(".bad")).length;
  const textContent = `Show ${hidden.length} more${failed ? `, of which ${failed} failed` : ""}`;
  if (hidden.length) rows.push(element("button", { className: "quiet", textContent, onclick: () => ((showsAll = true), draw()) }));
  const hadFocus = tray.contains(document.activeElement);
  tray.replaceChildren(...rows);
  if (hadFocus) (tray.querySelector("button") ?? document.getElementById("main")).focus({ preventScroll: true });
}

// So that the browser scrolls a focused button clear of the strip.
new ResizeObserver(() => (document.documentElement.style.scrollPaddingBottom = `${tray.offsetHeight + 8}px`)).observe(tray);

export function reloadSaying(message) {
  sessionStorage.notice = message;
  location.reload();
}

if (sessionStorage.notice) notify("reload", { message: sessionStorage.notice, tone: "warn" });
delete sessionStorage.notice;
