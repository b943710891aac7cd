// A front end on the official client. It drops its connection at "waiting for review", and connects again.
import { HttpAgent } from "@ag-ui/client";

const [url, prompt] = process.argv.slice(2);
const open = () => new HttpAgent({ url, threadId: "thread-1", headers: { "x-customer": "c-1" } });
const say = (kind, value) => console.log(JSON.stringify({ kind, value }));

const agent = open();
agent.addMessage({ id: "m-1", role: "user", content: prompt });
await agent.runAgent({}, { onActivitySnapshotEvent: () => agent.abortRun() }).catch(() => {});
say("dropped", agent.messages);

const { result } = await agent.runAgent({}, {
  onActivitySnapshotEvent: ({ event }) => say("review", event.content),
  onTextMessageContentEvent: ({ event }) => say("delta", event.delta),
});
say("result", result);
say("messages", agent.messages);

const reloaded = open();
await reloaded.runAgent();
say("reloaded", reloaded.messages);
