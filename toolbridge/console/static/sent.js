// Follows what this person has decided or cancelled, until it has an outcome. The browser keeps the list.

import { notify, withdraw } from "./notices.js";
import { ask, pause } from "./server.js";

const TONES = { unconfirmed: "warn", under_way: "info", in_doubt: "warn", done: "good", failed: "bad" };
const PREFIX = `toolbridge.sent ${JSON.stringify(document.body.dataset.person)} `;
const WEEK_MS = 7 * 24 * 3600_000;

const keys = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
const entries = () => keys().map((key) => JSON.parse(localStorage[key])).sort((a, b) => a.at - b.at);
const isOver = ({ status }) => status === "done" || status === "failed";
const save = (entry) => localStorage.setItem(entry.key, JSON.stringify(entry));

export function follow(run, subject, verdict) {
  const decision = verdict?.decision.id;
  const shown = verdict?.status === "unconfirmed";
  const message = verdict?.message ?? "It was sent.";
  const entry = { key: PREFIX + (decision ?? run), run, decision, subject, at: Date.now(), shown, message };
  save({ ...entry, status: shown ? "unconfirmed" : "under_way" });
  tell(JSON.parse(localStorage[entry.key]));
}

// What goes well at once is told in passing. Anything else stays until it is dismissed.
function tell(entry) {
  const { key, run, subject, status, message, shown } = entry;
  const link = { href: `/runs/?${new URLSearchParams({ id: run })}`, textContent: "See the run" };
  const onDismiss = () => (isOver(entry) ? localStorage.removeItem(key) : save({ ...entry, dismissed: status }));
  notify(key, { subject, message, link, tone: TONES[status], stays: shown, onDismiss });
}

async function update({ key, run, decision }) {
  const query = new URLSearchParams({ id: run, ...(decision && { decision }) });
  const outcome = await ask(`/api/outcomes/?${query}`).then((response) => response.json(), () => null);
  const entry = JSON.parse(localStorage.getItem(key)); // another tab may have changed it meanwhile
  if (!(outcome && entry)) return;
  const waited = outcome.status === "unconfirmed" && Date.now() - entry.at > 3000;
  const shown = entry.shown || waited || ["in_doubt", "failed"].includes(outcome.status);
  if (outcome.status === "unconfirmed" && entry.status === "unconfirmed") return; // the verdict said more
  if (shown || outcome.status !== "done") return save({ ...entry, ...outcome, shown });
  localStorage.removeItem(key);
  tell({ ...entry, ...outcome });
}

let staying = [];
function draw() {
  const now = entries().filter((entry) => entry.shown && entry.dismissed !== entry.status);
  for (const { key } of staying) if (!now.some((entry) => entry.key === key)) withdraw(key);
  (staying = now).forEach(tell);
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
