"""An ordinary turn, on every adapter."""

import json
import threading
from dataclasses import replace

import pytest

from tests.support.vendor import Call, Reply, in_order
from tests.support.vendor.conversation import BRIEF, LOOKUP, QUESTION, answered, ask, converse, opened
from toolbridge.providers.base import Brief, Prompt, ToolSpec, WireCall
from toolbridge.records.usage import Usage

CALLS = [Call("lookup_order", {"order_id": "A-1"}, "one"), Call("lookup_order", {"order_id": "Å-2"}, "two")]


async def test_parallel_calls_and_their_results_make_the_round_trip(vendor, model):
    usage = Usage(input_tokens=7, cached_tokens=500, output_tokens=31)
    vendor.respond = in_order(Reply("One moment.", CALLS, usage), Reply("Both arrived."))
    first = await ask(model)
    transcript = answered([QUESTION], first)
    transcript[-1].is_error = True
    second = await ask(model, transcript)

    assert (first.text, first.stop, first.usage) == ("One moment.", "done", usage)
    assert [Call(call.name, json.loads(call.arguments), call.wire_id) for call in first.calls] == CALLS
    assert (second.text, second.calls) == ("Both arrived.", ())
    request = vendor.requests[1]
    assert (request.model, request.stream, request.instructions) == (
        model.id,
        model.stream,
        BRIEF.instructions,
    )
    assert request.messages[1].calls == CALLS
    assert request.messages[1].signed == (model.vendor != "chat")
    assert [(result.call_id, result.is_error) for result in request.results] == [
        ("one", False),
        ("two", True),
    ]


@pytest.mark.parametrize("stop", ["refused", "truncated"])
async def test_an_unfinished_turn_gives_no_calls(vendor, model, stop):
    vendor.respond = in_order(Reply("I was about to", CALLS, stop=stop))
    completion = await ask(model)
    assert (completion.stop, completion.text) == (stop, "I was about to")
    assert (completion.calls, completion.native) == ((), None)
    assert completion.usage.output_tokens == 10


async def test_missing_usage_is_not_zero(vendor, model):
    vendor.respond = in_order(Reply("Hi", usage=None))
    assert (await ask(model)).usage is None


@pytest.mark.parametrize("spec", ["openai", "anthropic", "chat"])
async def test_cache_writes_are_counted_apart(vendor, model):
    usage = Usage(input_tokens=3, cached_tokens=40, cache_write_tokens=500, output_tokens=6)
    vendor.respond = in_order(Reply("Hi", usage=usage))
    assert (await ask(model)).usage == usage


async def test_a_call_without_arguments_has_an_empty_object(vendor, model):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order", "", "one")]))
    assert (await ask(model)).calls == (WireCall("one", "lookup_order", "{}"),)


async def test_text_is_passed_on_before_the_turn_ends(vendor, spec):
    seen, arrived = [], threading.Event()

    def pieces():
        yield "First"
        yield " second" if arrived.wait(30) else " too late"

    def on_text(piece):
        seen.append(piece)
        arrived.set()

    vendor.respond = in_order(Reply(pieces()))
    async with opened(vendor.model(spec)) as provider:
        completion = await provider.complete(Prompt([QUESTION], BRIEF), on_text)
    assert (seen, completion.text) == (["First", " second"], "First second")


async def test_the_connection_is_used_again(vendor, model):
    async with opened(model) as provider:
        for _ in range(3):
            await provider.complete(Prompt([QUESTION], BRIEF), lambda _: None)
    assert len({request.connection for request in vendor.requests}) == 1


async def test_each_request_begins_with_the_one_before(vendor, model):
    vendor.respond = lambda _: Reply("Looking.", [Call("lookup_order", {"z": 1.5, "a": "é"})])
    transcript = [QUESTION]
    for _ in range(3):
        transcript = await converse(model, transcript)
    earlier, later = (request.raw for request in vendor.requests[1:])
    conversation_end = earlier.rindex(b"]")
    assert later.startswith(earlier[:conversation_end])
    assert b"delivered" in earlier[:conversation_end]


@pytest.mark.parametrize("choice", ["auto", "none", "required", "uber.ride"])
async def test_tool_choice_reaches_the_vendor(vendor, spec, choice):
    able = {"anthropic": "anthropic:claude-haiku-5-5"}.get(spec, spec)
    model = vendor.model(able, extra={"thinking": {"type": "disabled"}} if spec == "deepseek" else {})
    brief = Brief(tools=(LOOKUP, ToolSpec("uber.ride", "", LOOKUP.schema)), parallel_calls=False)
    assert model.objections(brief, choice) == []
    await ask(model, brief=brief, tool_choice=choice)
    (request,) = vendor.requests
    assert request.tool_choice == choice.replace(".", "_")
    assert request.parallel_calls == (spec == "google" or (spec, choice) == ("anthropic", "none"))


async def test_forbidden_names_are_mapped_without_collisions(vendor, spec):
    names = ["uber.ride", "uber_ride", "uber:ride", "9lives", "注文", "返金", "x" * 70, "x" * 71]
    brief = Brief(tools=tuple(ToolSpec(name, "", LOOKUP.schema) for name in names))
    vendor.respond = lambda request: Reply(calls=[Call(name) for name in request.tools])
    transcript = await converse(vendor.model(spec), brief=brief)
    await ask(vendor.model(spec), transcript, brief)
    assert [call.name for call in transcript[1].calls] == names
    assert [result.name for result in vendor.requests[1].results] == list(vendor.requests[0].tools)


async def test_the_output_cap_and_extra_fields_are_sent(vendor, spec):
    extra = {"generationConfig": {"temperature": 0}} if spec == "google" else {"temperature": 0}
    await ask(vendor.model(spec, max_output_tokens=77, extra=extra))
    body = vendor.requests[0].body
    fields = body.get("generationConfig", body)
    cap = {"openai": "max_output_tokens", "google": "maxOutputTokens"}.get(spec, "max_tokens")
    assert (fields[cap], fields["temperature"]) == (77, 0)


async def test_none_in_extra_removes_a_field(vendor):
    await ask(vendor.model("chat", extra={"stream_options": None}))
    assert "stream_options" not in vendor.requests[0].body


async def test_caching_is_on_by_default(vendor):
    for spec in ("anthropic", "openai", "openai"):
        await ask(vendor.model(spec))
    anthropic, openai, again = (request.body for request in vendor.requests)
    assert anthropic["cache_control"] == anthropic["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert openai["prompt_cache_key"] == again["prompt_cache_key"]


async def test_each_request_carries_its_own_instructions_and_tools(vendor, spec):
    briefs = [BRIEF, Brief("You sell.", (replace(LOOKUP, name="sell"),)), BRIEF]
    async with opened(vendor.model(spec)) as provider:
        for brief in briefs:
            await provider.complete(Prompt([QUESTION], brief), lambda _: None)
    assert [(request.instructions, *request.tools) for request in vendor.requests] == [
        (brief.instructions, brief.tools[0].name) for brief in briefs
    ]
