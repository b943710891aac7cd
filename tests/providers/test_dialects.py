"""What only one wire format can say, as replies written out in that format."""

import json

import pytest

from tests.support.vendor import Reply
from tests.support.vendor.conversation import QUESTION, answered, ask
from tests.support.vendor.written import chunk, outcome, piece, stream, whole
from toolbridge.providers.base import ModelError, WireCall
from toolbridge.records.usage import Usage


def candidate(reason, *parts):
    content = {"role": "model", "parts": parts}
    return {
        "candidates": [{"content": content, "finishReason": reason}],
        "usageMetadata": {"promptTokenCount": 9},
    }


def message(reason, *blocks, **usage):
    return {
        "content": blocks,
        "stop_reason": reason,
        "usage": {"input_tokens": 5, "output_tokens": 2, **usage},
    }


def said(text, **rest):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **rest}


GEMINI_CALL = {"functionCall": {"name": "lookup_order", "args": {}}}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "lookup_order", "input": {}}
ENDINGS = [
    ("chat", stream(piece("{}", "f"), chunk("length"), chunk("stop")), "truncated"),
    ("chat", stream(chunk(refusal="No."), chunk("stop")), "refused"),
    ("chat", stream(chunk("tool_calls")), "transient"),
    ("chat", stream(piece("{}", "f"), chunk("tool_calls"), {"error": {"code": 502}}), "transient"),
    ("chat", stream(chunk("stop"), {"error": {"code": 400}}), "final"),
    ("chat", whole({"error": {"code": 402, "message": "No credit."}}), "final"),
    ("chat", whole({"error": {"code": "tool_use_failed", "failed_generation": "<f"}}, 400), "transient"),
    ("deepseek", stream(piece("{}", "f"), chunk("insufficient_system_resource")), "transient"),
    ("deepseek", stream(chunk("aborted")), "transient"),
    ("openai", stream({"type": "error", "code": "server_error", "message": "Oops."}), "transient"),
    ("openai", stream({"type": "error", "error": {"code": "context_length_exceeded"}}), "overflow"),
    (
        "openai",
        stream({"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}}),
        "final",
    ),
    (
        "openai",
        whole({"status": "failed", "error": {"code": "rate_limit_exceeded"}, "usage": None}),
        "transient",
    ),
    ("openai", whole({"status": "failed", "error": {"code": "bio_policy"}}), "refused"),
    (
        "openai",
        whole({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}),
        "refused",
    ),
    ("openai", whole({"status": "completed", "output": [said("Hal", status="incomplete")]}), "truncated"),
    ("openai", whole({"status": "cancelled", "output": [said("Hi")]}), "transient"),
    ("anthropic", stream({"type": "error", "error": {"type": "overloaded_error"}}), "transient"),
    ("anthropic", stream({"type": "error", "error": {"type": "invalid_request_error"}}), "final"),
    ("anthropic", whole(message("model_context_window_exceeded", TOOL_USE)), "truncated"),
    ("anthropic", whole(message("schema_enforcement_failed", TOOL_USE)), "transient"),
    ("anthropic", whole(message("pause_turn")), "transient"),
    ("google", whole({"promptFeedback": {"blockReason": "OTHER"}}), "refused"),
    ("google", whole(candidate("RECITATION")), "refused"),
    ("google", whole(candidate("CONTINUATION", GEMINI_CALL)), "truncated"),
    ("google", whole(candidate("UNEXPECTED_TOOL_CALL", GEMINI_CALL)), "transient"),
    ("google", whole(candidate("A_REASON_FROM_THE_FUTURE", GEMINI_CALL)), "transient"),
    ("google", whole(candidate("MISSING_THOUGHT_SIGNATURE")), "final"),
    (
        "google",
        stream(candidate(None, GEMINI_CALL), {"error": {"code": 503, "message": "Busy."}}),
        "transient",
    ),
    ("google", stream({"error": {"code": 400, "message": "Bad."}}), "final"),
]


@pytest.mark.parametrize(("spec", "answer", "expected"), ENDINGS)
async def test_endings(vendor, spec, answer, expected):
    result = await outcome(vendor, spec, answer)
    if isinstance(result, ModelError):
        assert (result.kind, result.billed) == (expected, True)
    else:
        assert (result.stop, result.calls) == (expected, ())


async def test_a_failed_turn_keeps_the_usage_that_it_reported(vendor):
    error = await outcome(vendor, "google", whole(candidate("MALFORMED_FUNCTION_CALL")))
    assert error.usage == Usage(input_tokens=9)


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("[1", "f", id="a"), piece("]"), piece("[2]", "f", id="b")],
        [piece("[1]", "f", id="a", index=0), piece("[2]", "f", id="b", index=0)],
        [piece("[1]", "f"), piece("[2]", "f")],
        [
            piece("[2", "f", id="b", index=1),
            piece("[1]", "f", id="a", index=0),
            piece("]", "f", id="b", index=1),
        ],
    ],
    ids=["no index", "one index", "no index or id", "out of order with repeated names"],
)
async def test_streamed_calls_of_loose_servers(vendor, pieces):
    completion = await outcome(vendor, "chat", stream(*pieces, chunk("stop")))
    assert [(call.name, call.arguments) for call in completion.calls] == [("f", "[1]"), ("f", "[2]")]


async def test_a_servers_own_fields_go_back(vendor):
    signature = {"google": {"thought_signature": "c2ln"}}
    first = stream(
        chunk(reasoning_details=[{"index": 0, "type": "reasoning.text", "text": "Hm, "}]),
        chunk(reasoning_details=[{"index": 0, "type": "reasoning.text", "text": "yes.", "signature": "s"}]),
        piece("{}", "lookup_order", id="a", index=0, extra_content=signature),
        chunk("tool_calls"),
    )
    completion = await outcome(vendor, "chat", first, Reply("Done."))
    await ask(vendor.model("chat"), answered([QUESTION], completion))
    turn = vendor.requests[1].body["messages"][2]
    assert turn["reasoning_details"] == [
        {"index": 0, "type": "reasoning.text", "text": "Hm, yes.", "signature": "s"}
    ]
    assert turn["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"total_tokens": 25}, Usage(input_tokens=10, output_tokens=15)),
        (
            {"prompt_cache_hit_tokens": 4, "prompt_tokens_details": {"cached_tokens": 4}},
            Usage(input_tokens=6, cached_tokens=4, output_tokens=5),
        ),
        ({"prompt_cache_hit_tokens": 11}, None),
        ({"completion_tokens": -1}, None),
        ({"completion_tokens": None}, None),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
    ],
)
async def test_chat_usage(vendor, counts, expected):
    last = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, **counts}}
    assert (await outcome(vendor, "chat", stream(chunk("stop", content="Hi"), last))).usage == expected


async def test_arguments_that_groq_refuses_become_a_call_for_us_to_refuse(vendor):
    generation = json.dumps({"name": "lookup_order", "arguments": {"order": 1}})
    refusal = whole({"error": {"code": "tool_use_failed", "failed_generation": generation}}, 400)
    completion = await outcome(vendor, "chat", refusal)
    assert (completion.calls, completion.usage) == ((WireCall("", "lookup_order", '{"order": 1}'),), None)


async def test_commentary_is_not_part_of_the_final_answer(vendor):
    output = [said("Let me think.", phase="commentary"), said('{"ok": true}', phase="final_answer")]
    assert (
        await outcome(vendor, "openai", whole({"status": "completed", "output": output}))
    ).text == '{"ok": true}'


@pytest.mark.parametrize(
    "output",
    [
        [{"type": "reasoning", "id": "rs"}, said("Hi")],
        [said("Hi"), {"type": "reasoning", "encrypted_content": "x"}],
    ],
    ids=["not encrypted", "nothing follows"],
)
async def test_reasoning_that_openai_would_not_take_back_is_not_kept(vendor, output):
    completion = await outcome(vendor, "openai", whole({"status": "completed", "output": output}))
    assert (completion.text, completion.native) == ("Hi", None)


async def test_a_paused_turn_is_continued(vendor):
    vendor.checked = False
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "A-1042"}}
    begun = [{"type": "text", "text": "Searching. "}, search]
    rest = [{"type": "text", "text": "Found it."}, TOOL_USE]
    completion = await outcome(
        vendor, "anthropic", whole(message("pause_turn", *begun)), whole(message("tool_use", *rest))
    )
    assert vendor.requests[1].body["messages"][-1] == {"role": "assistant", "content": begun}
    assert (completion.text, completion.calls) == (
        "Searching. Found it.",
        (WireCall("a", "lookup_order", "{}"),),
    )
    assert completion.usage == Usage(input_tokens=10, output_tokens=4)
    assert json.loads(completion.native.data) == begun + rest


async def test_cache_writes_for_an_hour_are_reported(vendor):
    split = {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 70}
    reply = message("end_turn", cache_creation_input_tokens=100, cache_creation=split)
    completion = await outcome(vendor, "anthropic", whole(reply))
    assert (completion.usage.cache_write_tokens, completion.hour_cache_write_tokens) == (100, 70)


async def test_geminis_thoughts_are_kept_but_not_shown(vendor):
    thought = {"text": "Hm.", "thought": True, "fieldFromTheFuture": {"b": 1, "a": 2}}
    chunks = stream(
        candidate(None, thought, {"text": "Hel"}), candidate("STOP", {"text": "lo"}, {"text": ""})
    )
    completion = await outcome(vendor, "google", chunks)
    assert completion.text == "Hello"
    assert completion.native.data == json.dumps([thought, {"text": "Hello"}], separators=(",", ":"))


async def test_a_streamed_tool_block_may_start_without_input(vendor):
    events = stream(
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "tool_use", "id": "a", "name": "f"},
        },
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": '{"n":1}'},
        },
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    )
    assert (await outcome(vendor, "anthropic", events)).calls == (WireCall("a", "f", '{"n":1}'),)
