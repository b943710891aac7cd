// Asking the console, and telling the person what it said.

export const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));
export const element = (name, properties) => Object.assign(document.createElement(name), properties);

export const SIGNED_OUT = 401;
export const ANOTHER_PERSON = 412;

export async function ask(address, { headers, ...options } = {}) {
  headers = { ...headers, "X-Shown-As": encodeURIComponent(document.body.dataset.person) };
  const response = await fetch(address, { ...options, headers, signal: AbortSignal.timeout(70_000) });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `The server answered ${response.status}.` }));
  const words = response.status === SIGNED_OUT ? "You are signed out." : message;
  throw Object.assign(new Error(words), { status: response.status });
}

export async function post(address, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await ask(address, { method: "POST", headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

export function warn(note, message, status) {
  [note.textContent, note.hidden] = [message, false];
  if (status !== SIGNED_OUT) return;
  const link = element("a", { href: "/sign-in", target: "_blank", textContent: "Sign in again" });
  note.append(" ", link, " in a new tab, and this one will carry on.");
}

// Checked before sending, since a browser reports a refused upload only as a broken connection.
export function requireRoomFor(files, form) {
  const [size, most] = [files.reduce((sum, file) => sum + file.size, 0), Number(form.dataset.mostBytes)];
  const words = `These files have ${Math.ceil(size / 1e6)} MB, and the limit is ${most / 1e6} MB at once.`;
  if (size > most) throw Object.assign(new Error(words), { status: 413 });
}
