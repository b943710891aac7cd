// Folds a list's filters on a phone, and sends a form with files without leaving it, so that a refusal loses none.

import { ask, requireRoomFor, warn } from "./server.js";

const NO_ANSWER = "No answer came, so this may or may not have started. Sending it again is safe.";

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-unfold]")) target.ariaExpanded = String(target.ariaExpanded !== "true");
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-in-place]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const alert = form.querySelector("[role=alert]");
  [form.ariaBusy, alert.hidden] = ["true", true];
  try {
    requireRoomFor([...form.files.files], form);
    const body = new FormData(form, event.submitter);
    location.assign((await ask(form.action, { method: "POST", body, headers: { "X-Live": "1" } })).url);
  } catch (error) {
    warn(alert, error.status ? error.message : NO_ANSWER, error.status);
    alert.scrollIntoView({ block: "nearest" });
  }
  form.ariaBusy = null;
});
