// Fills in the events of each sub-agent under its call, and keeps them fresh until that run has ended.
import { nodesOf } from "./live.js";
import { ask, pause } from "./server.js";

export async function followChildren() {
  while (document.getElementById("timeline")) {
    const lists = document.hidden ? [] : [...document.querySelectorAll("[data-events]")];
    const moving = await Promise.all(lists.map((list) => fill(list).catch(() => false))); // it may not have begun
    await pause(moving.some(Boolean) ? 300 : 1500);
  }
}

async function fill(list) {
  const address = new URL(list.dataset.events, location.href);
  address.searchParams.set("start", list.dataset.next ?? 0);
  const { html, next, ended } = await (await ask(address, { headers: { "X-Live": "1" } })).json();
  const [events, now] = nodesOf(html).children;
  const moving = events.children.length > 0 || Boolean(now.querySelector(".text-event"));
  list.append(...events.children);
  list.nextElementSibling.replaceChildren(...now.children);
  list.dataset.next = next;
  if (ended) delete list.dataset.events;
  return moving;
}
