// Follows what this person has decided or cancelled, until it has an outcome. The browser keeps the list.

import { ask, element, pause, toast } from "./server.js";

const TONES = { unconfirmed: "warn", under_way: "info", in_doubt: "warn", done: "good", failed: "bad" };
const PREFIX = `toolbridge.sent ${JSON.stringify(document.body.dataset.person)} `;
const WEEK_MS = 7 * 24 * 3600_000;

const keys = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
const entries = () => keys().map((key) => JSON.parse(localStorage[key])).sort((a, b) => a.at - b.at);
const isOver = ({ status }) => status === "done" || status === "failed";
const save = (entry) => localStorage.setItem(entry.key, JSON.stringify(entry));

export function remember(run, decision, subject, verdict) {
  const entry = { key: PREFIX + (decision ?? run), run, decision, subject, at: Date.now() };
  save({ ...entry, status: "under_way", shown: verdict === "unconfirmed", message: "It waits for a worker." });
  draw();
}

// What goes well at once is told in passing. Anything else stays on the page until it is dismissed.
async function update(entry) {
  const query = new URLSearchParams({ id: entry.run, ...(entry.decision && { decision: entry.decision }) });
  const outcome = await ask(`/api/outcomes/?${query}`).then((response) => response.json(), () => null);
  if (!(outcome && entry.key in localStorage)) return;
  const waited = outcome.status === "unconfirmed" && Date.now() - entry.at > 3000;
  const shown = entry.shown || waited || ["in_doubt", "failed"].includes(outcome.status);
  if (shown || outcome.status !== "done") return save({ ...entry, ...outcome, shown });
  localStorage.removeItem(entry.key);
  toast(outcome.message);
}

let drawn = "";
function draw() {
  const shown = entries().filter((entry) => entry.shown);
  if (drawn === (drawn = JSON.stringify(shown))) return;
  document.getElementById("sent").replaceChildren(...shown.map(row));
}

function row({ key, run, subject, status, message }) {
  const words = element("p", { className: "text" });
  const link = element("a", { href: `/runs/?${new URLSearchParams({ id: run })}`, textContent: run });
  words.append(element("strong", { textContent: subject }), " (", link, "): ", message);
  const onclick = () => (localStorage.removeItem(key), draw());
  const item = element("li", { className: `note ${TONES[status]}` });
  item.append(words, element("button", { className: "quiet", textContent: "Dismiss", onclick }));
  return item;
}

export async function followSent() {
  for (let round = 0; ; round++) {
    for (const entry of entries()) if (Date.now() - entry.at > WEEK_MS) localStorage.removeItem(entry.key);
    draw();
    const due = (entry) => !isOver(entry) && (round % 10 === 0 || Date.now() - entry.at < 120_000);
    if (!document.hidden) await Promise.all(entries().filter(due).map(update));
    draw();
    await pause(1500);
  }
}
