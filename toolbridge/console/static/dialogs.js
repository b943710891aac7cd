// Opens dialogs, keeps their buttons true to what the page knows, and sends their forms to the API as JSON.

import { changesIn } from "./fields.js";
import { focusFirstOf, neighboursOf, refresh, settled } from "./live.js";
import { notify, reloadSaying } from "./notices.js";
import { follow } from "./sent.js";
import { ANOTHER_PERSON, ask, post, warn } from "./server.js";

const NO_ANSWER = "No answer came, so this may or may not have been recorded. Sending it again is safe.";
const STILLNESS_MS = 600;

// The edit that a form has previewed. Its second step sends this, whatever the fields hold by then.
const previewed = new WeakMap();
// The IDs of the changes that the open dialog began with, or that the person has acknowledged since.
let read = new Set();
const GONE = "This can no longer be done: something has changed. Go back to see what.";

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

const idsOf = (form) => [...form.querySelectorAll("[data-change]")].map((note) => note.dataset.change);

// Stops the button unless the dialog is still true and all that has changed in it has been read.
function check(form) {
  const [box, submit] = [form.querySelector(".unread"), form.querySelector("[type=submit]")];
  const gone = Boolean(form.closest("[data-gone]"));
  const unread = gone ? [] : [...form.querySelectorAll("[data-change]")].filter((note) => !read.has(note.dataset.change));
  const ids = unread.map((note) => note.dataset.change).join(" ");
  if (ids !== (box.dataset.ids ?? "")) {
    const copies = unread.map((note) => note.cloneNode(true));
    for (const copy of copies) delete copy.dataset.change;
    box.querySelector("div").replaceChildren(...copies);
    [box.dataset.ids, box.hidden] = [ids, !ids];
    holdOff();
  }
  const stops = gone || Boolean(ids) || Boolean(form.querySelector("[data-refused]"));
  if (stops && document.activeElement === submit) (ids ? box : form.querySelector("h2")).focus({ preventScroll: true });
  submit.disabled = stops;
  if (gone && !form.ariaBusy && !form.matches(".gone")) sayWhyGone(form);
  if (!gone && form.matches(".gone")) form.querySelector("[role=alert]").hidden = true;
  form.classList.toggle("gone", gone && !form.ariaBusy);
}

async function sayWhyGone(form) {
  const alert = form.querySelector("[role=alert]");
  warn(alert, GONE);
  const why = form.dataset.why && (await ask(form.dataset.why).then((response) => response.json(), () => null));
  if (why && form.matches(".gone")) warn(alert, why.message);
}

document.addEventListener("redrawn", () => document.querySelectorAll("dialog[open] form").forEach(check));
document.addEventListener("close", refresh, true);

function showStep(form, edit, then = "") {
  edit ? previewed.set(form, edit) : previewed.delete(form);
  form.classList.toggle("previewed", Boolean(edit));
  Object.assign(form.querySelector(".previewed-only"), { textContent: then, hidden: !then });
  form.querySelector("[role=alert]").hidden = !form.matches(".gone");
  form.querySelector("h2").focus(); // and not a button, so that a repeated key confirms nothing
  holdOff();
}

// What was typed in it before is still there.
function open(opener) {
  const selector = `dialog[data-name=${opener.dataset.open}]`;
  const dialog = opener.closest(`:has(${selector})`).querySelector(selector);
  const form = dialog.firstElementChild;
  read = new Set(idsOf(form));
  form.querySelector(".elsewhere").hidden = true;
  dialog.showModal();
  showStep(form, null);
  check(form);
  refresh();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const form = target.closest("dialog form");
  if (event.detail > 1 && target.closest("dialog [type=submit]")) event.preventDefault(); // a slow double click
  if (target.closest("[data-open]")) {
    open(target.closest("[data-open]"));
  } else if (target.closest("[data-close]")) {
    previewed.has(form) && !form.matches(".gone") ? showStep(form, null) : form.parentElement.close();
  } else if (target.closest("[data-acknowledge]")) {
    for (const id of form.querySelector(".unread").dataset.ids.split(" ")) read.add(id);
    form.querySelector("[role=alert]").hidden = true;
    check(form);
    form.querySelector("h2").focus({ preventScroll: true });
  }
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const alert = form.querySelector("[role=alert]");
  if ([...form.querySelectorAll("[required]")].some((control) => !control.value.trim())) {
    return warn(alert, "Write something: this is only spaces.");
  }
  const body = JSON.parse(form.dataset.fixed);
  for (const control of form.querySelectorAll("[name]")) if (control.value.trim()) body[control.name] = control.value;
  const previewing = "original" in body && !previewed.has(form);
  [form.ariaBusy, alert.hidden] = ["true", true];
  try {
    await (previewing ? preview(form, body) : send(form, previewed.get(form) ?? body));
  } catch (error) {
    if (error.status === ANOTHER_PERSON) return reloadSaying(`Nothing was sent. ${error.message}`);
    warn(alert, previewing || error.status < 500 ? error.message : NO_ANSWER, error.status);
    const closedMeanwhile = !alert.checkVisibility();
    if (closedMeanwhile) notify(form, { subject: form.dataset.about, message: alert.textContent, tone: "bad", stays: true });
  }
  form.ariaBusy = null;
  refresh();
});

async function preview(form, body) {
  body.changes = changesIn(form);
  const { seen, html, then } = await post(`${form.dataset.post}/preview`, body);
  form.querySelector("[data-key=preview]").innerHTML = html; // escaped by the server, like the rest of the page
  showStep(form, { ...body, seen }, then);
}

async function send(form, body) {
  const answer = await post(form.dataset.post, "read" in body ? { ...body, read: [...read] } : body);
  const subject = previewed.has(form) ? form.querySelector(".second-step .subject").textContent : form.dataset.about;
  const [card, wasOpen] = [form.closest(".request"), form.parentElement.open];
  form.parentElement.close();
  form.reset();
  if (answer?.decision || form.parentElement.dataset.name === "cancel") follow(body.workflow_id, subject, answer);
  else notify(form, { subject, message: answer?.message ?? form.dataset.done, stays: answer?.status === "unconfirmed" });
  if (!card) return;
  const heirs = [...neighboursOf(card), card];
  if (answer.status === "settled" || (answer.status === "counted" && body.seen)) {
    settled.add(card.dataset.key);
    card.remove();
  }
  if (wasOpen) focusFirstOf(heirs);
}
