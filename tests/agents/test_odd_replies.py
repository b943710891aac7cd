"""Whole runs against servers and models that misbehave."""

import json

import pytest
from pydantic import BaseModel

from tests.support.agents import Till, echo, scripted
from tests.support.vendor import VENDORS, Call, Raw, Reply, Vendor, in_order
from tests.support.vendor.written import chunk, stream, whole
from tests.support.waiting import story
from toolbridge import Agent, RunFailed, tool
from toolbridge.providers.scripted import ScriptedCall
from toolbridge.testing import call

ODD_REPLIES = 16


class Line(BaseModel):
    sku: str
    count: int


class Weather(BaseModel):
    city: str
    warm: bool


@tool(effect="read", max_result_chars=20_000)
def weather(city: str) -> str:
    """Say what the weather is."""
    return "Cold. " * (2_000 if city == "everywhere" else 1)


@tool(effect="read")
def clock() -> str:
    """Say what the time is."""
    return "Noon."


@tool(effect="read")
def quote(lines: list[Line], best: Line | None = None, note: str | list[int] = "") -> str:
    """Price some lines."""
    return "Ten."


def as_answer(written):
    if "stream" not in written:
        return whole(written["body"], written["status"])
    events = written["stream"]
    return stream(*(chunk(e.get("finish"), **e["delta"]) if is_chunk(e) else e for e in events))


def is_chunk(event):
    return isinstance(event, dict) and isinstance(event.get("delta"), dict)


def odd_server(case, requests):
    def respond(request):
        if "overflow" in case:
            if len(request.raw) > 9_000:
                return as_answer(case["overflow"])
            return (
                Reply("Finished.")
                if request.turns
                else Reply(calls=[Call("weather", {"city": "everywhere"})])
            )
        if any(not result.is_error for result in request.results):
            return Reply("Finished.")
        if len(requests()) > case.get("times", 1) and case.keys() & {"times", "then"}:
            return (
                as_answer(case["then"])
                if "then" in case
                else Reply(calls=[Call("weather", {"city": "Oslo"})])
            )
        return as_answer(case["reply"])

    return respond


@pytest.mark.slow
@pytest.mark.parametrize("row", range(ODD_REPLIES))
async def test_the_corpus_of_odd_replies(launch, corpus, row):
    cases = (corpus / "odd-replies.jsonl").read_text().splitlines()
    assert len(cases) == ODD_REPLIES
    case = json.loads(cases[row])
    with Vendor(odd_server(case, lambda: vendor.requests)) as vendor:
        model = vendor.model(case.get("model", {}).get("spec", "chat"))
        output = Weather if case.get("output") else None
        run = await launch(Agent("agent", model, tools=[weather, clock, quote], output=output))
        try:
            result = await run.result()
        except RunFailed as failure:
            result = failure.record
    seen = {
        "stopped": result.stopped or "FAILED",
        "ran": [[made.tool, made.arguments] for made in result.calls if made.outcome == "ok"],
        "text": result.text,
        "output": result.output,
        "requests": len(vendor.requests),
    }
    for ran in seen["ran"]:
        ran[1].pop("note", None)
    assert {name: seen[name] for name in case["expect"]} == case["expect"], case["name"]
    assert (result.compacted, vendor.rejections) == ("overflow" in case, [])


@pytest.mark.parametrize("name", VENDORS)
async def test_an_empty_turn_is_asked_again(launch, name):
    with Vendor(in_order(Reply(""), Reply(" \n"), Reply("Hello."))) as vendor:
        result = await (await launch(Agent("agent", vendor.model(name)))).result()
    assert (result.stopped, result.text, result.steps, vendor.rejections) == ("done", "Hello.", 3, [])


@pytest.mark.history
@pytest.mark.parametrize(
    ("first", "stopped", "steps"),
    [("", "empty", 3), (call("echo", text="hi"), "done", 4), (call("echo"), "empty", 4)],
    ids=["no-call", "a-call-ran", "a-call-was-invalid"],
)
async def test_silence_is_an_answer_only_after_calls_ran(launch, first, stopped, steps):
    run = await launch(scripted([first, ""], echo))
    result = await run.result()
    assert (result.stopped, result.steps) == (stopped, steps)
    assert "gave no answer" in [event.text for event in await story(run) if event.kind == "notice"][-1]


async def test_calls_for_an_earlier_message_do_not_make_silence_an_answer(client, serve):
    await serve(scripted([call("echo", text="hi"), "Done.", ""], echo, max_steps=2))
    chat = client.chat("agent", id=f"chat-{client.settings.task_queue}")
    assert [(await chat.send(text)).stopped for text in ("One.", "Two.")] == ["done", "empty"]


@pytest.mark.slow
@pytest.mark.history
async def test_a_reply_that_cannot_be_read_is_given_up_and_quoted(launch):
    with Vendor(in_order(Raw("<html>Please sign in</html>", content_type="text/html"))) as vendor:
        run = await launch(Agent("agent", vendor.model("chat")))
        with pytest.raises(RunFailed, match="Please sign in"):
            await run.result()
    assert len(vendor.requests) == 5


async def test_repaired_arguments_are_validated_and_the_record_keeps_what_was_written(launch):
    line = {"sku": "K1", "count": 2}
    written = [
        json.dumps({"lines": json.dumps([json.dumps(line)]), "best": json.dumps(line), "note": "[1]"}),
        '{}{"lines": []}',
        json.dumps({"lines": json.dumps([{"sku": "K1", "count": "2"}])}),
        json.dumps({"lines": '[{"sku": "K1", "count": 1, "count": 9}]'}),
        '{"lines": []}',
    ]
    turn = [ScriptedCall(name="quote", arguments=text) for text in written]
    calls = (await (await launch(scripted([turn, "Done."], quote))).result()).calls
    assert [made.outcome for made in calls] == ["ok", "ok", "invalid", "invalid", "ok"]
    assert calls[0].arguments == {"lines": [line], "best": line, "note": "[1]"}
    assert [made.written for made in calls] == [*written[:-1], None]


async def test_a_key_that_raises_is_the_applications_error(launch):
    till = Till(key=lambda args, ctx: ctx.context["tenant"])
    result = await (await launch(scripted([call("pay", order="A", cents=1), "Sorry."], till.tool))).result()
    assert ([made.outcome for made in result.calls], till.runs) == (["error"], [])
    assert "the application raised KeyError" in result.calls[0].result
