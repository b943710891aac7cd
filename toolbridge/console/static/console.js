import "./forms.js";
import { keepFresh, localise } from "./live.js";
import { follow } from "./timeline.js";

localise(document);
const polled = document.querySelector("[data-every]");
if (polled) keepFresh(Number(polled.dataset.every));
const timeline = document.querySelector("[data-stream]");
if (timeline) follow(timeline);
