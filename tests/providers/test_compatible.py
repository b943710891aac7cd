"""Each kind of thing that Chat Completions servers do differently."""

import asyncio
import json
import re

import httpx2
import pytest

from tests.support.vendor import Call, Failure, Raw, Reply, in_order
from tests.support.vendor.conversation import BRIEF, QUESTION, answered, ask, converse, opened
from tests.support.vendor.written import DONE, USAGE, chunk, outcome, piece, stream, whole
from toolbridge.providers.base import Completion, ModelError, Prompt, WireCall
from toolbridge.providers.failures import VendorError
from toolbridge.providers.repair import repaired
from toolbridge.providers.reply import Reply as Read
from toolbridge.providers.transport.events import events_of
from toolbridge.records.messages import Native, UserMessage
from toolbridge.records.usage import Usage

THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    ("contents", "text"),
    [
        (["", [THOUGHT], [THOUGHT, {"type": "text", "text": "He"}], "llo"], "Hello"),
        (["\n<th", "ink>Hm.</th", "ink>\n", "\nHe", "llo"], "Hello"),
        (["<think>Hm.</think>"], ""),
        (["<", "b>Use <think>", "</think></b>"], "<b>Use <think></think></b>"),
    ],
)
async def test_thinking_is_neither_text_nor_shown(vendor, contents, text):
    vendor.respond = in_order(stream(*(chunk(content=each) for each in contents), chunk("stop")))
    shown = []
    async with opened(vendor.model("chat")) as provider:
        completion = await provider.complete(Prompt([QUESTION], BRIEF), shown.append)
    assert (completion.text, "".join(shown)) == (text, text)


CALL = piece('{"order_id": "A"}', "lookup_order")


@pytest.mark.parametrize(
    ("events", "ending"),
    [
        ([CALL, chunk("TOOL_USE")], "done"),
        ([CALL, chunk(""), DONE], "done"),
        ([CALL, "data: [DONE]"], "done"),
        ([piece("", "lookup_order"), USAGE, DONE], "done"),
        ([CALL, chunk("MAX_TOKENS"), DONE], "truncated"),
        ([CALL, chunk("sensitive"), DONE], "refused"),
        ([CALL, USAGE], "outage"),
        ([CALL, 'data: {"choices": [{"finish_reason": "st'], "outage"),
        ([piece('{"order_id": "A', "lookup_order"), DONE], "outage"),
        ([piece("", "lookup_order"), DONE], "outage"),
        ([piece("{}", "lookup_order"), DONE], "outage"),
        ([piece("{}", "clock"), DONE], "done"),
        ([CALL, chunk("error"), DONE], "outage"),
        ([CALL, chunk("unheard_of"), DONE], "unreadable"),
        ([{"output": "Hello"}, DONE], "unreadable"),
    ],
)
async def test_finish_reasons(vendor, events, ending):
    result = await outcome(vendor, "chat", stream(*events))
    if isinstance(result, ModelError):
        assert (result.kind, "unreadable" if result.persistent else "outage") == ("transient", ending)
    else:
        assert (result.stop, len(result.calls)) == (ending, ending == "done")


async def test_a_turn_that_gives_no_reason_and_used_all_its_tokens_is_truncated(vendor):
    vendor.respond = in_order(stream(chunk(content="Hal"), USAGE, DONE))
    assert (await ask(vendor.model("chat", max_output_tokens=10))).stop == "truncated"


@pytest.mark.parametrize("fault", ["stall", "reset"])
async def test_nothing_after_done_spoils_a_turn(fault):
    async def pieces():
        yield f'data: {{"a": 1}}\n\n{DONE}'.encode()
        if fault == "stall":
            await asyncio.Event().wait()
        raise httpx2.ReadError("reset")

    assert await events_in(pieces()) == [{"a": 1}]


async def events_in(content):
    response = httpx2.Response(200, content=content, request=httpx2.Request("POST", "http://127.0.0.1"))
    return [event async for event in events_of(response, Read(print, ""), streamed=True)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_any_legal_event_stream_is_read_however_it_is_split(newline, size):
    lines = [
        '\ufeffdata: {"a":',
        'data:"\xe9\u2028"}',
        "",
        "id: 1",
        ": ping",
        "",
        "retry: 5",
        "",
        "data:",
        "",
    ]
    lines += ["event: ping", "data: alive", "", "data", "", "future: field", 'data: {"b": 2}', ""]
    body = "".join(line + newline for line in lines).encode()

    async def pieces():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    assert await events_in(pieces()) == [{"a": "\xe9\u2028"}, {"b": 2}]


@pytest.mark.parametrize(
    "answer", [Raw("<html>Sign in</html>", content_type="text/html"), stream("data: Sign in\n\n")]
)
async def test_a_reply_that_cannot_be_read_is_quoted(vendor, model, answer):
    vendor.respond = in_order(answer)
    with pytest.raises(ModelError, match=r"The server sent: .*Sign in") as caught:
        await ask(model)
    assert caught.value.persistent


async def test_a_stream_of_another_format_cannot_be_read(vendor, spec):
    error = await outcome(vendor, spec, stream({"type": "token", "token": "Hel"}, {"type": "end"}))
    assert (error.persistent, '{"type": "end"}' in str(error)) == (True, True)


@pytest.mark.parametrize(
    ("written", "reading"),
    [
        ('{}{"a": 1}', {"a": 1}),
        ('{"a": 1}{}', {"a": 1}),
        ('{"a": 1}\n{"a": 1}', {"a": 1}),
        ("null", {}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        ('```json\n{"a": 1}\n```', {"a": 1}),
        ('{"a": 1}}</tool_call>', {"a": 1}),
        ('{"a": "x\ny"}', {"a": "x\ny"}),
    ],
)
async def test_damage_with_one_reading_is_repaired_in_history(vendor, spec, written, reading):
    await ask(
        vendor.model(spec), answered([QUESTION], Completion(calls=(WireCall("", "lookup_order", written),)))
    )
    assert vendor.requests[0].messages[1].calls[0].arguments == reading


@pytest.mark.parametrize(
    "written",
    ['{"a": 1}{"a": 2}', '{"a": 1}{"b": 2}', '{"a": 1', '{}{"a": 1', '{"a": {}}, "b": 2}', "[{}]", '"a"'],
)
def test_damage_with_no_reading_or_several_is_left(written):
    assert repaired(written) == written


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        *(
            (400, {"message": words}, "overflow")
            for words in (
                "Input is too long for requested model.",
                "input length and `max_tokens` exceed context limit: 190000 + 16384 > 200000",
                "Context size has been exceeded.",
                "The input (4300 tokens) is longer than the model's context length (4096 tokens).",
                "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
                "This model's maximum prompt length is 131072 but the request contains 200000 tokens.",
                "Please reduce the length of the messages or completion.",
                "Your request exceeded model token limit: 262144",
                "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
                "Your input exceeds the context window of this model.",
            )
        ),
        (429, {"message": "Too many tokens, please wait before trying again."}, "transient"),
        (200, {"type": "throttlingException", "message": "Too many tokens."}, "transient"),
        (413, {"message": "Request too large on tokens per minute (TPM): Limit 6000"}, "transient"),
        (
            429,
            {"message": "You exceeded your current quota, please check your plan and billing."},
            "transient",
        ),
        (500, {"message": "context deadline exceeded"}, "transient"),
        (
            400,
            {"message": "max_tokens: 100000 > 64000, the maximum allowed number of output tokens"},
            "final",
        ),
        (400, {"message": "Invalid 'messages[2].tool_calls[0].id': string too long."}, "final"),
        (400, {"code": "tool_use_failed", "failed_generation": "The prompt is too long"}, "transient"),
        (200, {"type": "invalid_request_error", "code": "request_timeout"}, "transient"),
        (400, {"type": "invalid_request_error", "code": "rate_limit_exceeded"}, "transient"),
        (200, {"type": "invalid_request_error", "code": "503"}, "transient"),
        (429, "Your team has either used all available credits or reached its spending limit.", "final"),
        (429, {"message": "Insufficient balance or no resource package. Please recharge."}, "final"),
        (429, {"message": "Your prepayment credits are depleted."}, "final"),
        *(
            (status, {"message": words}, "final")
            for status in (200, 500)
            for words in (
                "Error code: 400 - {'error': {'message': 'Unknown parameter: top_k'}}",
                "400 Bad Request",
                "Upstream error: request failed with status code 422",
                "provider returned 400: no",
                'API error {"code": 400, "message": "no"}',
                "image input is not supported",
                "The prompt was stopped by our content management policy.",
            )
        ),
        (200, {"message": "HTTP 401 Unauthorized"}, "final"),
        (200, {"message": "No.", "status_code": 400}, "final"),
        (200, {"message": "No.", "code": "content_filter"}, "final"),
        (200, {"message": "Error code: 400 - no", "code": "500"}, "final"),
        (200, {"message": "Error code: 429 - slow"}, "transient"),
        (200, {"message": "Error code: 503 - down", "type": "invalid_request_error"}, "transient"),
        (200, {"message": "The stream broke after 400 tokens."}, "transient"),
        (200, {"message": "400 tokens were written before the server failed."}, "transient"),
        (502, {"message": "upstream returned 404"}, "transient"),
        (503, {"message": "The content filter is unavailable."}, "transient"),
        (400, {"message": "Range of input length should be [1, 30720]"}, "overflow"),
        (400, {"message": "Request payload size exceeds the limit: 20971520 bytes."}, "overflow"),
    ],
)
def test_what_an_error_means(status, error, kind):
    assert VendorError({"error": error}, status).classified().kind == kind


@pytest.mark.parametrize(
    ("status", "message", "rejected"),
    [
        (400, "No.", True),
        (403, "Flagged.", True),
        (200, "Error code: 400", True),
        (400, "API key not valid.", False),
        (400, "Your credit balance is too low.", False),
        (401, "No.", False),
        (404, "No.", False),
    ],
)
def test_only_some_final_errors_can_be_the_conversations_fault(status, message, rejected):
    assert VendorError({"error": {"message": message}}, status).classified().rejected == rejected


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt_tokens": 1000, "cache_creation_input_tokens": 600, "cache_read_input_tokens": 300},
        {"prompt_tokens": 100, "cache_creation_input_tokens": 600, "cache_read_input_tokens": 300},
        {
            "prompt_tokens": 400,
            "cache_creation_input_tokens": 600,
            "prompt_tokens_details": {"cached_tokens": 300},
        },
        {
            "prompt_tokens": 1000,
            "prompt_tokens_details": {"cached_tokens": 300, "cache_creation_tokens": 600},
        },
    ],
)
async def test_a_gateways_cache_writes_are_counted_as_writes(vendor, counts):
    usage = {"completion_tokens": 7, "cache_creation": {"ephemeral_1h_input_tokens": 50}, **counts}
    turn = await outcome(
        vendor, "chat", stream(chunk("stop", content="Hi."), {"choices": [], "usage": usage})
    )
    assert turn.usage == Usage(input_tokens=100, cached_tokens=300, cache_write_tokens=600, output_tokens=7)
    assert turn.hour_cache_write_tokens == 50


@pytest.mark.parametrize(
    "frame",
    [
        'error: {"code": 400, "message": "%s"}\n\n',
        'event: error\ndata: {"message": "%s"}\n\n',
        "event: error\ndata: %s\n\n",
        'data: {"object": "error", "message": "%s"}\n\n',
        '{\n  "error": {\n    "message": "%s"\n  }\n}\n',
    ],
)
async def test_an_overflow_inside_a_stream(vendor, spec, frame):
    error = await outcome(vendor, spec, stream(frame % "the request exceeds the available context size"))
    assert error.kind == "overflow"


async def test_only_known_state_goes_back_even_from_a_turn_that_was_stored_with_more(vendor):
    first = await outcome(
        vendor, "chat", stream(chunk(channel="analysis", reasoning="Hm."), CALL, chunk("stop"))
    )
    assert json.loads(first.native.data) == {"reasoning": "Hm."}
    stored = Native(
        binding=first.native.binding, data='{"reasoning":"Hm.","channel":"a","tool_calls":[{"x":1}]}'
    )
    await ask(vendor.model("chat"), answered([QUESTION], Completion(calls=first.calls, native=stored)))
    sent = vendor.requests[-1].body["messages"][2]
    assert (sent["reasoning"], "channel" in sent, "x" in sent["tool_calls"][0]) == ("Hm.", False, False)


def mistral(request):
    roles = [message["role"] for message in request.body["messages"]]
    if "tool user" in " ".join(roles):
        return Failure(400, "Unexpected role 'user' after role 'tool'")
    for call in (call for said in request.messages for call in said.calls):
        if not re.fullmatch("[A-Za-z0-9]{9}", call.id):
            return Failure(400, f"Tool call id was {call.id} but must be a-z, A-Z, 0-9, with a length of 9.")
    return Reply("Accepted.")


def gemini(request):
    for message in request.body["messages"]:
        if "tool_calls" in message and "extra_content" not in message["tool_calls"][0]:
            error = {
                "code": 400,
                "message": "Function call is missing a thought_signature in functionCall parts.",
            }
            return whole([{"error": error}], 400)
    return Reply("Accepted.")


@pytest.mark.parametrize(
    ("server", "name", "requests"),
    [
        (mistral, "codestral-latest", 2),
        (mistral, "alias", 3),
        (gemini, "gemini-4-argon", 2),
        (gemini, "alias", 3),
    ],
)
@pytest.mark.parametrize("ending", [[], [UserMessage(text="Answer now.", notice=True)]])
async def test_a_rebuilt_turn_is_accepted(vendor, server, name, requests, ending):
    vendor.respond = in_order(Reply(calls=[Call("lookup_order"), Call("lookup_order")]))
    prompt = Prompt([*await converse(vendor.model("openai")), *ending], BRIEF)
    vendor.respond, vendor.requests = server, []
    async with opened(vendor.model(f"chat:{name}")) as provider:
        assert [(await provider.complete(prompt, print)).text for _ in range(2)] == ["Accepted."] * 2
    assert (len(vendor.requests), vendor.rejections) == (requests, [])


async def test_a_complaint_that_stays_is_final(vendor):
    error = await outcome(vendor, "chat", whole({"message": "Unexpected role 'user' after role 'tool'"}, 400))
    assert (error.kind, len(vendor.requests)) == ("final", 2)
