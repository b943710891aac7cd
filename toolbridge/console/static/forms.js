// Opens dialogs, and sends [data-post] forms to the API as JSON.

import { ask, refresh, settled } from "./live.js";

const NO_ANSWER = "No answer came, so this may or may not have been recorded. Sending it again is safe.";

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-open]");
  opener?.closest(".request, [data-live]").querySelector(`dialog[data-name=${opener.dataset.open}]`).showModal();
  target.closest("[data-close]")?.closest("dialog").close();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  if (event.target.matches(".composer textarea") && !event.shiftKey) {
    event.preventDefault();
    event.target.form.requestSubmit();
  } else if (event.target.matches(".field :is(input, select)")) {
    event.preventDefault(); // an edit approves, which must not be a slip of the finger
  }
});

// A control is touched if it differs from what the server drew; what the browser made of that is irrelevant.
function touched(control) {
  if (!control) return false;
  if (control.type !== "select-one") return control.value !== control.defaultValue;
  return control.selectedIndex !== Math.max([...control.options].findIndex((option) => option.defaultSelected), 0);
}

function changeOf(field) {
  const [control, mode] = [field.querySelector("[data-value]"), field.querySelector("[data-mode]")];
  const asValue = !mode || mode.value === "value";
  if (!(touched(mode) || (asValue && touched(control)))) return null;
  const written_as = asValue ? field.dataset.writtenAs : mode.value;
  return { path: JSON.parse(field.dataset.path), written_as, value: control.value };
}

document.addEventListener("input", ({ target }) => {
  delete target.form?.dataset.messageId;
  const field = target.closest(".field");
  if (!field) return;
  const mode = field.querySelector("[data-mode]");
  if (mode && target !== mode) mode.value = "value";
  field.classList.toggle("changed", changeOf(field) !== null);
});

function bodyOf(form) {
  const body = JSON.parse(form.dataset.fixed);
  for (const control of form.querySelectorAll("[name]")) if (control.value) body[control.name] = control.value;
  if ("original" in body) body.changes = [...form.querySelectorAll(".field")].map(changeOf).filter(Boolean);
  // The same text keeps its ID, so that sending it again after a lost reply is answered once.
  if ("text" in body) body.id = form.dataset.messageId ??= crypto.getRandomValues(new Uint32Array(3)).join("-");
  return JSON.stringify(body);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const alert = form.querySelector("[role=alert]");
  [form.ariaBusy, alert.hidden] = ["true", true];
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await ask(form.dataset.post, { method: "POST", headers, body: bodyOf(form) });
    const verdict = response.status === 204 ? null : await response.json();
    form.closest("dialog")?.close();
    if (verdict) report(form.closest(".request"), verdict);
    else form.reset();
    delete form.dataset.messageId;
  } catch (error) {
    [alert.textContent, alert.hidden] = [error.status < 500 ? error.message : NO_ANSWER, false];
    if (!alert.checkVisibility()) toast(alert.textContent); // the dialog was closed while it was being sent
  }
  form.ariaBusy = null;
  refresh();
});

function report(card, { status, message }) {
  toast(message);
  if (status === "unconfirmed") {
    Object.assign(card.querySelector("[data-outcome]"), { textContent: `Your decision: ${message}`, hidden: false });
  } else if (status === "settled") {
    settled.add(card.dataset.key);
    // The next card and not one of its buttons, so that a repeated key decides nothing.
    const next = card.nextElementSibling?.querySelector("h2") ?? document.getElementById("main");
    card.remove();
    next.focus({ preventScroll: true });
  }
}

function toast(message) {
  const note = Object.assign(document.createElement("p"), { textContent: message });
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 8000);
}
