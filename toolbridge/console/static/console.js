import "./chat.js";
import { followChildren } from "./children.js";
import "./dialogs.js";
import "./forms.js";
import { keepFresh, localise, reloadOnceAvailable } from "./live.js";
import { followSent } from "./sent.js";
import { follow } from "./timeline.js";

document.body.classList.add("scripted");
localise(document);
keepFresh();
followChildren();
if (document.body.dataset.person) followSent();
if (document.querySelector("[data-retry]")) reloadOnceAvailable();
const timeline = document.querySelector("[data-stream]");
if (timeline) follow(timeline);
