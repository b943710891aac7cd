"""Past a limit comes a refusal that names it, never a Temporal size error or a hang."""

import asyncio
import json
import os

import pytest

from tests.support.agents import Till, scripted
from tests.support.histories import executions
from tests.support.vendor import VENDORS, Call, Reply, Vendor, in_order
from tests.support.waiting import request_of, story
from toolbridge import Agent, Approval, DecisionRefused, Tool, ToolbridgeError, ToolError, tool
from toolbridge.providers.scripted import ScriptedCall
from toolbridge.records import limits
from toolbridge.testing import call

ODD = "a\x00b\ud800c"
MENDED = "a\x00b\ufffdc"


def returning(value, **options):
    def give(args, ctx):
        if isinstance(value, Exception):
            raise value
        return value

    return Tool.from_schema("give", "Give.", {"additionalProperties": True}, give, effect="read", **options)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"prompt": "x" * 500_001}, "limit on prompt size is 500,000"),
        ({"prompt": "\x00" * 100_000}, "limit on prompt size"),
        ({"context": {"a": "x" * 16_000}}, "limit on context size is 16,000"),
        ({"context": {"a": nested(10_000)}}, "nested too deeply"),
        ({"context": {"a": "\ud800"}}, "lone surrogate"),
        ({"id": "x" * 201}, "1 to 200 bytes"),
    ],
    ids=range(6),
)
async def test_input_over_a_limit_is_refused_before_it_starts(client, options, named):
    with pytest.raises(ToolbridgeError, match=named):
        await client.start("agent", **{"prompt": "Go."} | options)


async def test_the_largest_prompt_and_answer_go_through(launch):
    answer = "\U0001f600" * (limits.ANSWER_CHARS - 1000)
    result = await (await launch(scripted([answer]), "x" * limits.PROMPT_BYTES)).result()
    assert (result.stopped, result.text) == ("done", answer)


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["x" * 5_000_000, "\x00" * 250_000], ids=["long", "escaped"])
async def test_a_huge_answer_never_passes_for_a_whole_one(launch, answer):
    result = await (await launch(scripted([answer] * 9, max_steps=9))).result()
    assert result.stopped in ("truncated", "max_steps")


@pytest.mark.parametrize("value", ["x" * 50_000_000, ToolError("x" * 50_000_000)], ids=["result", "error"])
async def test_a_50_mb_result_is_cut(launch, value):
    (made,) = (await (await launch(scripted([call("give"), "Done."], returning(value)))).result()).calls
    assert len(made.result) < 20_200
    assert made.is_error or "the first 20,000 of 50,000,000 characters" in made.result


@pytest.mark.slow
async def test_the_most_calls_with_the_largest_results(launch):
    give = returning("\x00" * 300_000, max_result_chars=limits.RESULT_CHARS)
    run = await launch(scripted([[call("give", n=n) for n in range(limits.CALLS_PER_TURN)], "Done."], give))
    result = await run.result()
    assert (result.stopped, result.errors, len(result.calls)) == ("done", 0, limits.CALLS_PER_TURN)


@pytest.mark.history
async def test_5000_calls_in_one_turn_run_none_and_tell_the_model(launch):
    till = Till()
    flood = Reply(calls=[Call("pay", {"order": "A", "cents": n}) for n in range(5000)])
    with Vendor(in_order(flood, Reply("Done."))) as vendor:
        result = await (
            await launch(Agent("agent", vendor.model("chat", stream=False), tools=[till.tool]))
        ).result()
    assert (result.stopped, till.runs) == ("done", [])
    assert "the limit is 128 calls per turn" in vendor.requests[1].messages[-1].text


@pytest.mark.parametrize(("calls", "ran"), [(10, 10), (11, 0)])
async def test_the_turn_limit_counts_arguments_once(launch, calls, ran):
    turn = [call("give", text=os.urandom(49_000).hex()) for _ in range(calls)]
    run = await launch(scripted([turn, "Done."], returning("ran")))
    assert [made.result for made in (await run.result()).calls] == ["ran"] * ran
    notices = [event.text for event in await story(run) if event.kind == "notice"]
    assert ["the limit is 1,000,000 bytes" in text for text in notices] == ([] if ran else [True])


async def test_defaults_that_would_overfill_a_turn_run_nothing(launch):
    @tool(effect="read")
    def fill(text: str = "x" * 90_000) -> str:
        """Fill."""
        return "ran"

    result = await (await launch(scripted([[call("fill")] * 30, "Done."], fill))).result()
    assert (result.text, result.calls) == ("Done.", [])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ('{"a":' + "[" * 10_000 + "]" * 10_000 + "}", "the limit is 32 levels"),
        ('{"a":' + "[" * 40 + "]" * 40 + "}", "the limit is 32 levels"),
        (json.dumps({"a": "x" * 3_000_000}), "limit on argument object size is 100,000"),
        ('{"a": "\\ud800"}', "lone surrogate"),
        ('{"a": ' + "9" * 50_000 + "}", "digits"),
    ],
    ids=range(5),
)
async def test_arguments_over_a_limit_are_an_error_result(launch, arguments, named):
    script = [ScriptedCall(name="give", arguments=arguments), "Done."]
    (made,) = (await (await launch(scripted(script, returning("ran")))).result()).calls
    assert (made.outcome, named in made.result) == ("invalid", True)


async def test_a_result_too_deep_to_write_is_still_a_result(launch):
    (made,) = (
        await (await launch(scripted([call("give"), "Done."], returning(nested(10_000))))).result()
    ).calls
    assert (made.outcome, "succeeded" in made.result) == ("ok", True)


@pytest.mark.parametrize("name", VENDORS)
async def test_nul_and_lone_surrogates_pass_everywhere(launch, client, name):
    calls = [Call("give"), Call("pay", {"order": "\x00", "cents": 1})]
    with Vendor(in_order(Reply(ODD, calls), Reply(ODD))) as vendor:
        run = await launch(
            Agent("agent", vendor.model(name), tools=[returning(ODD), Till(approval=True).tool]), ODD
        )
        await run.deny((await request_of(run)).id, by="reviewer-1", reason=ODD)
        result = await run.result()
    assert (result.text, result.calls[0].result, vendor.rejections) == (MENDED, MENDED, [])
    assert result.calls[1].result.endswith(MENDED)


async def test_an_edit_over_a_limit_is_refused(launch):
    run = await launch(scripted([call("pay", order="A", cents=1)], Till(approval=Approval(quorum=2)).tool))
    request = await request_of(run)
    for order, named in [("x" * 100_000, "size"), (nested(10_000), "nested")]:
        with pytest.raises(DecisionRefused, match=named):
            await run.approve(request.id, by="reviewer-1", args={"order": order, "cents": 1})
    for cents in range(2, 2 + limits.EDITS_PER_CALL):
        await run.approve(request.id, by="reviewer-1", args={"order": "A", "cents": cents})
        (request,) = (await run.status()).requests
    with pytest.raises(DecisionRefused, match="limit of 10 edits"):
        await run.approve(request.id, by="reviewer-1", args={"order": "A", "cents": 1})


@pytest.mark.slow
async def test_too_many_queued_messages(client, serve):
    await serve(scripted([call("pay", order="A", cents=1)], Till(approval=True).tool))
    chat = client.chat("agent")
    await chat.submit("Pay.")
    await request_of(chat)
    await asyncio.gather(*(chat.submit("Hello?") for _ in range(limits.QUEUED_MESSAGES)))
    with pytest.raises(ToolbridgeError, match="limit of 100 queued messages"):
        await chat.send("Hello?")


@pytest.mark.slow
async def test_a_flood_of_signals_changes_nothing_and_history_starts_afresh(launch):
    till = Till(approval=True)
    run = await launch(scripted([call("pay", order="A", cents=1), "Done."], till.tool))
    request = await request_of(run)

    async def flood():
        for n in range(30):
            junk = {
                "request_id": f"guess-{n}",
                "action": "approve",
                "by": "x",
                "reason": os.urandom(1000).hex(),
            }
            await run.handle.signal("decide", junk | {"args": {"junk": "x" * 10_000}})

    await asyncio.gather(*(flood() for _ in range(20)))
    assert till.runs == []
    await run.approve(request.id, by="reviewer-1")
    assert ((await run.result()).text, len(till.runs)) == ("Done.", 1)
    assert len(await executions(run)) > 1
    assert sum(event.kind == "decision" for event in await story(run)) == 601
