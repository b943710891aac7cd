// Sends a chat's messages in order. The box is emptied at once, so that the next message can be typed.

import { refresh } from "./live.js";
import { notify } from "./notices.js";
import { post, requireRoomFor, warn } from "./server.js";

const NO_ANSWER = "No answer came, so this may or may not have been sent. Sending it again is safe.";

let sending = Promise.resolve();
let unsent = null; // the very same message keeps its ID, so that sending it again after a lost reply is answered once

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.shiftKey || !event.target.matches(".composer textarea")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".composer")) return;
  event.preventDefault();
  const text = form.text.value;
  const chosen = [...form.files.files];
  if (!text.trim() && !chosen.length) return;
  const interrupt = event.submitter?.name === "interrupt";
  const id = unsent?.content === contentOf(text, interrupt, chosen) ? unsent.id : crypto.getRandomValues(new Uint32Array(3)).join("-");
  [form.text.value, form.files.value, form.ariaBusy, unsent] = ["", "", "true", null];
  form.querySelector("[role=alert]").hidden = true;
  const mine = (sending = sending.then(async () => {
    await send(form, { workflow_id: form.dataset.run, id, text, ...(interrupt && { interrupt }) }, chosen);
    if (sending === mine) form.ariaBusy = null;
    refresh();
  }));
});

const contentOf = (text, interrupt, files) =>
  JSON.stringify([text, Boolean(interrupt), files.map(({ name, size, lastModified }) => [name, size, lastModified])]);

const uploadOf = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",").at(-1) });
    reader.onerror = () => reject(Object.assign(new Error(`${file.name} cannot be read.`), { status: 400 }));
    reader.readAsDataURL(file);
  });

async function send(form, message, chosen) {
  try {
    requireRoomFor(chosen, form);
    const files = await Promise.all(chosen.map(uploadOf));
    const verdict = await post(form.dataset.address ?? "/api/messages", { ...message, files });
    if (verdict?.status === "unconfirmed") notify(form, { subject: message.text, message: verdict.message, tone: "warn", stays: true });
  } catch (error) {
    const again = new DataTransfer();
    for (const file of [...chosen, ...form.files.files]) again.items.add(file);
    form.files.files = again.files;
    unsent = { id: message.id, content: contentOf(message.text, message.interrupt, chosen) };
    form.text.value = [message.text, form.text.value].filter(Boolean).join("\n");
    warn(form.querySelector("[role=alert]"), error.status < 500 ? `Not sent. ${error.message}` : NO_ANSWER, error.status);
  }
}
