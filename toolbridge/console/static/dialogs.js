// Opens dialogs, and sends their forms to the API as JSON.

import { changesIn } from "./fields.js";
import { refresh, settled } from "./live.js";
import { remember } from "./sent.js";
import { ANOTHER_PERSON, post, reloadSaying, toast, warn } from "./server.js";

const NO_ANSWER = "No answer came, so this may or may not have been recorded. Sending it again is safe.";
const STILLNESS_MS = 600;

// The edit that a form has previewed. Its second step sends this, whatever the fields hold by then.
const previewed = new WeakMap();

// A dialog takes no clicks until the pointer has rested, so the gesture that opened it cannot confirm it.
let resting = null;
function holdOff() {
  document.body.classList.add("holding-off");
  clearTimeout(resting);
  resting = setTimeout(() => document.body.classList.remove("holding-off"), STILLNESS_MS);
}
document.addEventListener("pointerdown", () => document.body.matches(".holding-off") && holdOff());

// Nor can a click that was meant for what the dialog said a moment ago.
new MutationObserver((changes) => {
  const inDialog = ({ target }) => (target.closest ? target : target.parentElement)?.closest("dialog[open] :is(.warnings, .consequence)");
  if (changes.some(inDialog)) holdOff();
}).observe(document.body, { subtree: true, childList: true, characterData: true });

function showStep(form, edit) {
  edit ? previewed.set(form, edit) : previewed.delete(form);
  form.classList.toggle("previewed", Boolean(edit));
  form.querySelector("[role=alert]").hidden = true;
  form.querySelector("h2").focus(); // and not a button, so that a repeated key confirms nothing
  holdOff();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (event.detail > 1 && target.closest("dialog [type=submit]")) event.preventDefault(); // a slow double click
  const opener = target.closest("[data-open]");
  if (opener) {
    const dialog = opener.closest(".request, [data-live]").querySelector(`dialog[data-name=${opener.dataset.open}]`);
    dialog.firstElementChild.reset();
    dialog.showModal();
    showStep(dialog.firstElementChild, null);
  } else if (target.closest("[data-close]")) {
    const form = target.closest("form");
    previewed.has(form) ? showStep(form, null) : form.parentElement.close();
  }
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const alert = form.querySelector("[role=alert]");
  if (form.reason && !form.reason.value.trim()) return warn(alert, "Give a reason: this one is only spaces.");
  const body = JSON.parse(form.dataset.fixed);
  for (const control of form.querySelectorAll("[name]")) if (control.value.trim()) body[control.name] = control.value;
  const previewing = "original" in body && !previewed.has(form);
  [form.ariaBusy, alert.hidden] = ["true", true];
  try {
    await (previewing ? preview(form, body) : send(form, previewed.get(form) ?? body));
  } catch (error) {
    if (error.status === ANOTHER_PERSON) return reloadSaying(`Nothing was sent. ${error.message}`);
    warn(alert, previewing || error.status < 500 ? error.message : NO_ANSWER, error.status);
    if (!alert.checkVisibility()) toast(alert.textContent); // the dialog was closed while it was being sent
  }
  form.ariaBusy = null;
  refresh();
});

async function preview(form, body) {
  body.changes = changesIn(form);
  const { seen, html } = await post(`${form.dataset.post}/preview`, body);
  form.querySelector("[data-key=preview]").innerHTML = html; // escaped by the server, like the rest of the page
  showStep(form, { ...body, seen });
}

async function send(form, body) {
  const verdict = await post(form.dataset.post, body);
  const card = form.closest(".request");
  form.parentElement.close();
  if (form.parentElement.dataset.name === "cancel") remember(body.workflow_id, null, "Your cancellation");
  if (!verdict) return;
  const subject = previewed.has(form) ? form.querySelector(".second-step .subject") : card.querySelector("h2");
  remember(body.workflow_id, verdict.decision.id, `Your decision on “${subject.textContent}”`, verdict.status);
  toast(verdict.message);
  if (verdict.status === "unconfirmed" || (verdict.status === "counted" && !body.seen)) return;
  settled.add(card.dataset.key);
  // The next card and not one of its buttons, so that a repeated key decides nothing.
  const next = card.nextElementSibling?.querySelector("h2") ?? document.getElementById("main");
  card.remove();
  next.focus({ preventScroll: true });
}
