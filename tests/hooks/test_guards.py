"""What a guard sees, and that nothing gets round it."""

import json
import re
import threading
from datetime import timedelta

import pytest
from pydantic import BaseModel

from tests.cli.invoking import cli
from tests.support.agents import Till, echo, scripted
from tests.support.histories import stored
from tests.support.vendor import Call, Raw, Reply, Vendor
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, Blocked, Guard, RunFailed, ToolError, connect, tool
from toolbridge.records.turns import UNREAD
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents

CARD = "4111111111111111"
PAY = call("pay", order="A", cents=500)


def mask(text, ctx):
    return re.sub(r"\d{16}", "[card]", text)


async def block_cards(text, ctx):
    if CARD in text:
        raise Blocked("No card numbers, please.")
    return text


def broken(text, ctx):
    raise OSError


async def test_the_model_the_story_and_reviewers_get_the_message_as_the_guard_left_it(launch):
    seen = []
    agent = scripted(
        lambda said: seen.append(said[0].text) or PAY, Till(approval=True).tool, guard=Guard(message=mask)
    )
    run = await launch(agent, f"Use {CARD}.")
    assert [(await request_of(run)).prompt, (await story(run))[0].text, *seen] == ["Use [card]."] * 3


@pytest.mark.history
async def test_a_blocked_message_never_reaches_the_model_and_leaves_the_chat_open(client, serve):
    await serve(scripted(lambda said: " ".join(m.text for m in said), guard=Guard(message=block_cards)))
    chat = client.chat("agent")
    blocked = await chat.send(CARD)
    assert (blocked.stopped, blocked.text, blocked.steps) == ("blocked", "No card numbers, please.", 0)
    assert (await chat.send("Hello.")).text == "Hello."
    assert CARD not in str(await story(chat))
    await chat.close()


@pytest.mark.parametrize("hook", [broken, lambda text, ctx: None], ids=["raises", "no_text"])
@pytest.mark.parametrize("place", ["message", "answer"])
async def test_a_guard_that_breaks_lets_nothing_through(launch, place, hook):
    run = await launch(
        scripted([CARD], guard=Guard(**{place: hook})), "Hello." if place == "answer" else CARD
    )
    with pytest.raises(RunFailed, match=re.escape(f"Guard({place}=) failed")) as failure:
        await run.result()
    assert CARD not in str([await story(run), failure.value.record])
    assert failure.value.record.steps == 0


async def test_a_result_is_guarded_whole_before_it_is_cut_or_stored(launch):
    @tool(effect="read", max_result_chars=12)
    def look(fails: bool):
        """Look."""
        if fails:
            raise ToolError(f"No {CARD}")
        return f"Card {CARD}"

    run = await launch(
        scripted(
            [[call("look", fails=False), call("look", fails=True)], "Done."], look, guard=Guard(result=mask)
        )
    )
    assert [made.result for made in (await run.result()).calls] == ["Card [card]", "No [card]"]
    assert CARD[:7].encode() not in await stored(run)


async def test_what_reconcile_finds_is_guarded(launch):
    till = Till(OSError(), reconcile=lambda args, ctx: CARD)
    run = await launch(scripted([PAY, "Done."], till.tool, guard=Guard(result=mask)))
    assert (await run.result()).calls[0].result == "[card]"


@pytest.mark.slow
async def test_a_late_result_is_guarded(launch):
    release = threading.Event()

    @tool(timeout=timedelta(seconds=1))
    def pay():
        """Pay."""
        return release.wait(60) and CARD

    run = await launch(scripted([call("pay"), "Done."], pay, guard=Guard(result=mask)))
    await request_of(run, "in_doubt")
    release.set()
    assert (await run.result()).calls[0].result == "[card]"
    assert CARD.encode() not in await stored(run)


def refuse(text, ctx):
    raise Blocked("Ask a person.")


@pytest.mark.history
@pytest.mark.parametrize(
    ("hook", "stopped", "text"),
    [(refuse, "blocked", "Ask a person."), (broken, "done", "Done.")],
    ids=["blocks", "breaks"],
)
async def test_a_guard_can_withhold_a_result_and_the_effect_still_happened(launch, hook, stopped, text):
    till = Till()
    result = await (await launch(scripted([PAY, "Done."], till.tool, guard=Guard(result=hook)))).result()
    assert [(made.outcome, made.result) for made in result.calls] == [("ok", "[A guard withheld this text.]")]
    assert (result.stopped, result.text, len(till.runs)) == (stopped, text, 1)


async def test_a_blocked_result_withdraws_the_turns_open_requests(launch):
    till = Till(approval=True)
    run = await launch(
        scripted([[PAY, call("echo", text=CARD)]], till.tool, echo, guard=Guard(result=block_cards))
    )
    result = await run.result()
    assert (result.stopped, [made.outcome for made in result.calls], till.runs) == (
        "blocked",
        ["stopped", "ok"],
        [],
    )


class Answer(BaseModel):
    said: str
    count: int


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai", "anthropic", "google", "chat"])
async def test_with_an_answer_guard_no_unguarded_text_is_live_stored_or_returned(client, serve, name):
    beats = set()

    def slowly():
        yield f"I see {CARD}."
        assert streamed.wait(30)

    streamed = threading.Event()
    escaped = json.dumps({"said": CARD, "count": 1}).replace("4", "\\u0034")
    turns = iter(
        [Reply(slowly(), [Call("echo", {"text": "."})]), Reply(json.dumps({"said": CARD})), Reply(escaped)]
    )
    with Vendor(lambda _: next(turns)) as vendor:
        await serve(Agent("agent", vendor.model(name), tools=[echo], output=Answer, guard=Guard(answer=mask)))
        chat = client.chat("agent")
        await chat.submit("Go.", "first")

        async def has_beaten():
            for turn in (await chat.handle.describe()).raw_description.pending_activities:
                beats.update(
                    [turn.heartbeat_details.SerializeToString()]
                    if turn.HasField("last_heartbeat_time")
                    else []
                )
            return beats

        await eventually(has_beaten)
        streamed.set()
        result = await chat.send("Go.", id="first")
    assert (result.output, beats, vendor.rejections) == ({"said": "[card]", "count": 1}, {b""}, [])
    assert b"111111111111" not in await stored(chat)


@pytest.mark.history
async def test_a_blocked_answer_runs_none_of_its_calls_and_leaves_the_chat_open(client, serve):
    till, turns = Till(), iter([Reply(CARD, [Call("pay", {"order": "A", "cents": 1})]), Reply("Hello.")])
    with Vendor(lambda _: next(turns)) as vendor:
        await serve(
            Agent("agent", vendor.model("anthropic"), tools=[till.tool], guard=Guard(answer=block_cards))
        )
        chat = client.chat("agent")
        blocked = await chat.send("Go.")
        assert (blocked.stopped, blocked.text, till.runs) == ("blocked", "No card numbers, please.", [])
        assert (bool(blocked.cost), (await chat.send("Again.")).text) == (True, "Hello.")
    await chat.close()


async def test_a_reply_that_is_quoted_in_an_error_is_guarded_too(launch):
    replies = iter([Raw(f"<html>{CARD}</html>", content_type="text/html"), Reply("Done.")])
    with Vendor(lambda _: next(replies)) as vendor:
        run = await launch(Agent("agent", vendor.model("chat", stream=False), guard=Guard(answer=mask)))
        assert "<html>[card]" in (await next_event(run, "retry")).text
        await run.result()


@pytest.mark.slow
async def test_history_titles_queued_messages_labels_and_logs_are_all_guarded(client, caplog):
    caplog.set_level("DEBUG", "toolbridge")
    sent, told, till = [], [], Till(OSError(f"Declined: {CARD}"), approval=True)
    guard = Guard(message=mask, result=mask)
    agent = scripted(lambda said: sent.append(said) or PAY, till.tool, guard=guard, on_request=told.append)
    history = [{"role": role, "content": f"It is {CARD}."} for role in ("user", "assistant")]
    chat = client.chat("agent", history=history)

    async def shown():
        described = await chat.handle.describe()
        listed = [run for run in await client.runs() if run.id == chat.id]
        labels = [await described.static_summary(), await described.memo(), described.search_attributes]
        printed = [(await cli(*words)).output for words in (["show", chat.id], ["approvals"])]
        return str([await chat.status(), await story(chat), await chat.history(), listed, labels, printed])

    async def queued():
        return [say.text for say in (await chat.status()).backlog.messages]

    async def previewed():
        return await queued() == ["No, [card]."]

    await chat.post(f"Use {CARD}.")
    assert CARD not in await shown()  # no worker has run it yet
    async with serve_agents(await connect(), [agent]):
        request = await request_of(chat)
        await chat.post(f"No, {CARD}.")
        await eventually(previewed)
        await chat.approve(request.id, by="reviewer-1")
        assert "Declined: [card]" in (await request_of(chat, "in_doubt")).doubt
        await eventually(lambda: len(told) == 2)
        assert (await chat.status()).title == "Use [card]."
        assert [message.text for message in sent[0]] == ["It is [card].", "It is [card].", "Use [card]."]
        assert CARD not in f"{await shown()} {told} {caplog.text}"


@pytest.mark.slow
async def test_history_that_a_guard_blocks_is_left_out_and_a_broken_guard_is_tried_again(
    client, serve, caplog
):
    broken = [True]

    async def guard(text, ctx):
        if broken and CARD in text:
            raise ValueError(text)
        return await block_cards(text, ctx)

    await serve(scripted(lambda said: "|".join(m.text for m in said), guard=Guard(message=guard)))
    chat = client.chat("agent", history=[{"role": "user", "content": text} for text in (CARD, "Hi.")])
    with pytest.raises(RunFailed, match="history could not be guarded"):
        await chat.send("One.")
    assert ("ValueError" in caplog.text, CARD in caplog.text) == (True, False)
    broken.clear()
    assert (await chat.send("Two.")).text == f"{UNREAD}|Hi.|Two."
    assert (await chat.send("Three.")).text.endswith("|Three.")
    assert (await chat.status()).title == "Two."
