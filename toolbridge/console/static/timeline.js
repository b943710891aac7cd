// Appends a run's events as the server streams them.

import { localise, refresh } from "./live.js";

export function follow(timeline) {
  const passing = document.getElementById("passing");
  let source = null;
  let ended = false;

  function show({ kind, seq, html }) {
    const drawn = document.createElement("template");
    drawn.innerHTML = html; // escaped by the server, like the rest of the page
    localise(drawn.content);
    const atEnd = scrollY > 0 && innerHeight + scrollY >= document.documentElement.scrollHeight - 40;
    if (seq === null) {
      passing.replaceChildren(drawn.content);
    } else {
      passing.querySelector(".stalled-event")?.remove();
      if (["turn", "retry", "ended"].includes(kind)) passing.replaceChildren();
      timeline.append(drawn.content);
      timeline.dataset.last = seq;
      refresh();
    }
    if (atEnd) scrollTo(0, document.documentElement.scrollHeight);
  }

  // A hidden tab lets go of its stream: a browser has only six connections to a host.
  function connect() {
    source?.close();
    if (ended || document.hidden) return;
    source = new EventSource(`${timeline.dataset.stream}?after=${timeline.dataset.last}`);
    source.onopen = refresh;
    source.onmessage = ({ data }) => show(JSON.parse(data));
    source.onerror = () => {
      source.close();
      refresh();
      setTimeout(connect, 3000);
    };
    source.addEventListener("end", () => {
      ended = true;
      source.close();
      passing.replaceChildren();
      refresh();
    });
  }

  document.addEventListener("visibilitychange", connect);
  setInterval(() => ended || document.hidden || refresh(), 30_000); // for the time that a request has left
  connect();
}
