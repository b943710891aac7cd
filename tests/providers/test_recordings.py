"""Real vendors' replies, served over loopback to the real SDKs."""

import json

import pytest

from tests.support.vendor import in_order
from tests.support.vendor.conversation import QUESTION, answered, ask
from tests.support.vendor.written import recorded
from toolbridge.providers.base import Brief, ModelError, ToolSpec

# For each exchange: the ending or error kind, the number of calls, and the uncached, cached, written
# and output tokens.
EXPECTED = {
    "anthropic/cache_write_read": [("done", 0, (3, 1111, 0, 406)), ("done", 0, (3, 1111, 418, 33))],
    "anthropic/error_400_effort": [("final", 0, None)],
    "anthropic/error_404_unknown_model": [("final", 0, None)],
    "anthropic/forced_tool": [("done", 1, (655, 0, 0, 38))],
    "anthropic/stream_redacted_thinking": [("done", 0, (92, 0, 0, 189))],
    "anthropic/stream_tool_call": [("done", 1, (1591, 0, 0, 175)), ("done", 0, (1007, 0, 0, 59))],
    "anthropic/thinking_tools": [("done", 1, (398, 0, 0, 155)), ("done", 0, (566, 0, 0, 126))],
    "chat/deepseek_reasoning_tools": [
        ("done", 1, (51, 512, 0, 116)),
        ("done", 2, (875, 0, 0, 79)),
        ("done", 0, (80, 896, 0, 61)),
    ],
    "chat/deepseek_stream_reasoning": [("done", 0, (6, 0, 0, 212))],
    "chat/error_400_tool_use_failed": [
        ("done", 1, None),
        ("done", 1, (301, 0, 0, 52)),
        ("done", 0, (80, 256, 0, 96)),
    ],
    "chat/error_429": [("transient", 0, None)],
    "chat/stream_error_after_200": [("final", 0, (43, 0, 0, 10))],
    "chat/stream_parallel_calls": [
        ("done", 2, (364, 0, 0, 40)),
        ("done", 1, (423, 0, 0, 15)),
        ("done", 1, (448, 0, 0, 49)),
    ],
    "gemini/blocked_answer": [("refused", 0, (14, 0, 0, 0))],
    "gemini/blocked_prompt": [("refused", 0, None)],
    "gemini/cache_read_validated": [("done", 1, (776, 0, 0, 243)), ("done", 0, (265, 594, 0, 28))],
    "gemini/error_404_unknown_model": [("final", 0, None)],
    "gemini/handoff_from_openai": [("done", 1, (107, 0, 0, 146))],
    "gemini/stream_tool_signature": [("done", 1, (29, 0, 0, 212)), ("done", 0, (257, 0, 0, 8))],
    "gemini/tool_call_with_id": [("done", 1, (29, 0, 0, 114)), ("done", 0, (161, 0, 0, 72))],
    "gemini/undeclared_tool_call": [("transient", 0, (22, 0, 0, 137))],
    "openai/cache_write_read": [("done", 0, (8, 0, 4012, 5)), ("done", 0, (8, 4012, 0, 5))],
    "openai/error_400_orphan_reasoning": [
        ("done", 0, (13, 0, 0, 248)),
        ("final", 0, None),
        ("done", 0, (142, 0, 0, 355)),
    ],
    "openai/error_400_unknown_model": [("final", 0, None)],
    "openai/forced_tool": [("done", 1, (68, 0, 0, 95))],
    "openai/reasoning_tools": [("done", 1, (124, 0, 0, 1926)), ("done", 0, (39, 2048, 0, 124))],
    "openai/stream_reasoning_phase_tools": [("done", 1, (63, 0, 0, 69)), ("done", 0, (147, 0, 0, 16))],
    "openai/tool_call": [("done", 1, (36, 0, 0, 12)), ("done", 0, (59, 0, 0, 11))],
}
STATE_FIELDS = {
    "anthropic/thinking_tools": "signature",
    "chat/deepseek_reasoning_tools": "reasoning_content",
    "gemini/stream_tool_signature": "thoughtSignature",
    "gemini/tool_call_with_id": "thoughtSignature",
    "openai/reasoning_tools": "encrypted_content",
    "openai/stream_reasoning_phase_tools": "encrypted_content",
}


def exchanges(corpus, case):
    return json.loads((corpus / "recorded" / f"{case}.json").read_bytes())["exchanges"]


def serving(vendor, case, exchange):
    """A model whose server gives the recorded answer."""
    vendor.checked = False
    vendor.respond = in_order(recorded(exchange))
    spec = "deepseek" if "deepseek" in case else case.split("/")[0].replace("gemini", "google")
    return vendor.model(spec, stream="sse" in exchange)


def objects(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects(item)


def calls_in(body):
    """Every call that a request or reply holds, in any vendor's form."""
    return [
        (each["name"], json.loads(each[key]) if isinstance(each[key], str) else each[key])
        for each in objects(body)
        for key in ("arguments", "input", "args")
        if "name" in each and key in each
    ]


def test_every_recording_is_covered(corpus):
    assert {f"{path.parent.name}/{path.stem}" for path in corpus.glob("recorded/*/*.json")} == set(EXPECTED)


@pytest.mark.parametrize("case", EXPECTED)
async def test_calls_endings_usage_and_errors(vendor, corpus, case):
    all_exchanges = exchanges(corpus, case)
    for position, (exchange, expected) in enumerate(zip(all_exchanges, EXPECTED[case], strict=True)):
        try:
            completion = await ask(serving(vendor, case, exchange))
            ending, calls, usage = completion.stop, completion.calls, completion.usage
        except ModelError as error:
            ending, calls, usage = error.kind, (), error.usage
        assert (ending, len(calls), usage and tuple(usage.model_dump().values())) == expected
        if ending == "done" and not calls:
            assert completion.text
        # A whole reply spells its calls out; so does the request that the recording client made next.
        witnessed = calls_in(
            [exchange.get("response"), [later["request"] for later in all_exchanges[position + 1 :]]]
        )
        for call in calls:
            arguments = json.loads(call.arguments)
            assert (call.name, arguments) in witnessed or (not witnessed and isinstance(arguments, dict))


@pytest.mark.parametrize(("case", "field"), STATE_FIELDS.items())
async def test_native_state_goes_back_exactly_as_it_came(vendor, corpus, case, field):
    first = exchanges(corpus, case)[0]
    model = serving(vendor, case, first)
    brief = Brief(tools=(ToolSpec("other", "", {}),))
    await ask(model, answered([QUESTION], await ask(model, brief=brief)), brief)
    lines = first.get("sse", "").splitlines()
    reply = [first.get("response"), [json.loads(line[5:]) for line in lines if line.startswith("data:")]]
    given, sent = (
        [each[field] for each in objects(body) if field in each] for body in (reply, vendor.requests[1].body)
    )
    assert sent == given[-1:] != []
