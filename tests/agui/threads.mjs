// Front ends on the official client that post only their newest message, reload, regenerate and edit.
import { HttpAgent } from "@ag-ui/client";

const [url, pdf] = process.argv.slice(2);
const open = (Kind = HttpAgent) => new Kind({ url, threadId: "thread-2", headers: { "x-customer": "c-1" } });
const say = (kind, agent) => console.log(JSON.stringify({ kind, value: agent.messages }));
const user = (id, content) => ({ id, role: "user", content });

class NewestOnly extends HttpAgent {
  requestInit(input) {
    return super.requestInit({ ...input, messages: input.messages.slice(-1) });
  }
}

const agent = open(NewestOnly);
const file = { type: "document", source: { type: "data", value: pdf, mimeType: "application/pdf" } };
agent.addMessage(user("m-1", [{ ...file, metadata: { filename: "bill.pdf" } }]));
await agent.runAgent();
agent.addMessage(user("m-2", "Pay A."));
await agent.runAgent();
say("newest only", agent);

agent.setMessages(agent.messages.slice(0, 3));
await agent.runAgent();
say("regenerated", agent);

agent.setMessages([...agent.messages.slice(0, 2), user("m-2", "Pay B.")]);
await agent.runAgent();
say("edited", agent);

const suggesting = open();
suggesting.addMessage(user("s-1", "Suggest what the user could say next."));
await suggesting.runAgent({ forwardedProps: { toolChoice: { type: "function", function: { name: "suggest" } } } });
say("suggested", suggesting);

// One message waits for a reviewer, and another is queued behind it.
const leave = { onActivitySnapshotEvent: () => agent.abortRun() };
agent.addMessage(user("m-3", "Pay C."));
await agent.runAgent({}, leave).catch(() => {});
agent.addMessage(user("m-4", "Thanks."));
await agent.runAgent({}, { onRunStartedEvent: () => agent.abortRun() }).catch(() => {});

const reloaded = open();
let first = true;
await reloaded.runAgent({}, {
  onMessagesChanged: ({ messages }) => {
    if (first && messages.length) say("reloaded", { messages });
    first &&= !messages.length;
  },
});
say("followed", reloaded);
