"""Real support conversations, replayed as chats through Temporal and the OpenAI SDK."""

import asyncio
import json
from collections import Counter

import pytest

from tests.support.vendor import Call, Reply, Vendor
from toolbridge import Agent, Tool

THE_END = "(The recording ends here.)"


class Recording:
    def __init__(self, row):
        self.id, self.domain = row["id"], row["domain"]
        system, *self.messages = row["messages"]
        self.instructions = system["content"]
        if self.messages[-1]["role"] == "user":  # it was never answered
            self.messages.pop()
        else:
            self.messages.append({"role": "assistant", "content": THE_END})
        self.turns = [message for message in self.messages if message["role"] == "assistant"]
        # By step and position, since a recorded call ID can repeat.
        results = (message["content"] for message in self.messages if message["role"] == "tool")
        self.calls = {
            (step, position): (
                made["function"]["name"],
                json.loads(made["function"]["arguments"]),
                next(results),
            )
            for step, turn in enumerate(self.turns, 1)
            for position, made in enumerate(turn.get("tool_calls") or [], 1)
        }

    def said(self, role):
        return [m["content"] or "" for m in self.messages if m["role"] == role and not m.get("tool_calls")]


def place(call_id):
    return tuple(map(int, call_id.split("-")[:2]))


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_all_90_conversations_replay(corpus, client, serve):
    rows = (corpus / "conversations.jsonl").read_text().splitlines()
    recordings = {recording.id: recording for recording in map(Recording, map(json.loads, rows))}
    declared = json.loads((corpus / "tools.json").read_text())
    ran, approved, ran_approved = [], set(), []

    def respond(request):
        recording = recordings[request.model]
        sent = [said.text for said in request.messages if said.role == "tool"]
        assert sent == [result or "(no output)" for result in recording.said("tool")[: len(sent)]]
        turn = recording.turns[request.turns]
        calls = [Call(**made["function"], id=made["id"]) for made in turn.get("tool_calls") or []]
        return Reply(turn["content"] or "", calls)

    def replayed(spec):
        async def run(args, ctx):
            made = (ctx.workflow_id, place(ctx.call_id), spec["name"], args)
            if (
                spec["state_changing"] or ctx.attempt == 1 or made not in ran
            ):  # a busy worker's read is retried
                ran.append(made)
            if spec["state_changing"]:
                ran_approved.append((ctx.workflow_id, ctx.call_id) in approved)
            return recordings[ctx.workflow_id].calls[place(ctx.call_id)][2]

        options = {"approval": True} if spec["state_changing"] else {"effect": "read"}
        return Tool.from_schema(
            spec["name"], spec["description"], spec["parameters"], run, max_result_chars=10_000, **options
        )

    async def review():
        while True:
            fresh = [r for r in await client.pending() if (r.workflow_id, r.call_id) not in approved]
            approved.update((r.workflow_id, r.call_id) for r in fresh)
            await asyncio.gather(*(client.run(r.workflow_id).approve(r.id, by="reviewer-1") for r in fresh))
            await asyncio.sleep(0.1)

    async def converse(recording):
        async with at_once:
            chat = client.chat(recording.id, id=recording.id)
            replies = [(await chat.send(text)).text for text in recording.said("user")]
            await chat.close()
        assert replies == recording.said("assistant"), recording.id

    tools = {domain: list(map(replayed, specs)) for domain, specs in declared.items()}
    at_once = asyncio.Semaphore(12)
    with Vendor(respond) as vendor:
        await serve(
            *(
                Agent(r.id, vendor.model(f"chat:{r.id}"), r.instructions, tools[r.domain], max_steps=50)
                for r in recordings.values()
            )
        )
        async with asyncio.TaskGroup() as tasks:
            reviewer = tasks.create_task(review())
            await asyncio.gather(*map(converse, recordings.values()))
            reviewer.cancel()

    recorded = [
        (r.id, at, name, args) for r in recordings.values() for at, (name, args, _) in r.calls.items()
    ]
    assert sorted(ran) == sorted(recorded)
    assert (len(recordings), len(ran), Counter(ran_approved)) == (90, 672, {True: 121})
    assert vendor.rejections == []
