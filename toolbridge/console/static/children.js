// Fills in the events of each sub-agent under its call, and keeps it fresh until that run has ended.
import { nodesOf } from "./live.js";
import { ask, pause } from "./server.js";

const drawnTo = new WeakMap();

export async function followChildren() {
  while (document.getElementById("timeline")) {
    const lists = document.hidden ? [] : [...document.querySelectorAll("[data-story]")];
    const news = await Promise.all(lists.map((list) => fill(list).catch(() => false))); // it may not have begun
    await pause(news.some(Boolean) ? 100 : 1500);
  }
}

async function fill(list) {
  const { events, first, ended } = await (await ask(list.dataset.story, { headers: { "X-Live": "1" } })).json();
  const fresh = events.slice(Math.max((drawnTo.get(list) ?? 0) - first, 0));
  list.append(nodesOf(fresh.join("")));
  drawnTo.set(list, first + events.length);
  if (ended) delete list.dataset.story;
  return fresh.length > 0;
}
