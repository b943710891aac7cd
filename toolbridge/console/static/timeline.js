// Appends a run's events as the server streams them.

import { nodesOf, refresh } from "./live.js";

export function follow(timeline) {
  const passing = document.getElementById("passing");
  let source = null;
  let ended = false;

  function show({ kind, seq, html }) {
    if (seq === null) {
      passing.replaceChildren(nodesOf(html));
    } else {
      passing.querySelector(".stalled-event")?.remove();
      if (["turn", "retry", "ended"].includes(kind)) passing.replaceChildren();
      timeline.append(nodesOf(html));
      timeline.dataset.last = seq;
      if (kind === "turn") timeline.dataset.start = seq;
      refresh();
    }
  }

  // A hidden tab lets go of its stream: a browser has only six connections to a host.
  function connect() {
    source?.close();
    if (ended || document.hidden) return;
    const address = new URL(timeline.dataset.stream, location.href);
    address.searchParams.set("start", timeline.dataset.start);
    address.searchParams.set("after", timeline.dataset.last);
    source = new EventSource(address);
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
  connect();
  keepEndInView("fromEnd" in timeline.dataset);
}

// A run's page opens on its state and buttons, and follows the end once the reader has gone there.
function keepEndInView(fromEnd) {
  const page = document.documentElement;
  let [following, was] = [fromEnd, scrollY];
  addEventListener("scroll", () => {
    following = innerHeight + scrollY >= page.scrollHeight - 40 || (following && scrollY >= was);
    was = scrollY;
  });
  document.addEventListener("submit", ({ target }) => (following ||= target.matches(".composer")));
  const follow = () => following && !document.querySelector("dialog[open]") && scrollTo(0, page.scrollHeight);
  new ResizeObserver(follow).observe(document.body);
}
