"""Recorded replies of compatible servers, served over loopback to the real SDK."""

import json

import pytest

from tests.support.vendor import Reply, in_order
from tests.support.vendor.conversation import QUESTION, answered, ask
from tests.support.vendor.written import outcome, recorded
from toolbridge.providers.base import ModelError

# For each exchange: how the text begins, the calls, and the uncached, cached and output tokens.
# `None` is no turn, and to be asked again.
EXPECTED = {
    "azure_chat": [("The capital of France", [], (14, 0, 9))],
    "cerebras_tool_call": [("...", [], (304, 0, 25)), ("", ["final_result"], (364, 0, 33))],
    "gemini_call_without_id": [("", ["get_current_time"], (35, 0, 74)), ("The current", [], (66, 0, 34))],
    "groq_400_text_not_call": [None, ("", ["final_result"], (254, 0, 174))],
    "groq_stream_text_then_error": [None],
    "groq_stream_tool_use_failed": [
        ("", ["get_something_by_name"], None),
        ("", ["get_something_by_name"], (304, 0, 49)),
    ],
    "groq_stream_usage_in_x_groq": [("...", [], (21, 0, 988))],
    "huggingface_stream": [("Paris", [], (40, 0, 2))],
    "huggingface_tool_call": [("", ["final_result"], (19, 0, 29))],
    "mistral_stream_list_content": [("To cross the street safely", [], (10, 0, 232))],
    "mistral_tool_cached": [("", ["get_weather"], (1, 76, 12)), ("The current weather", [], (1, 99, 29))],
    "ollama_tool_call": [("Paris.", [], (134, 0, 122)), ("", ["final_result"], (206, 0, 194))],
    "openrouter_call_without_arguments": [("...", ["find_education_content"], (568, 0, 48))],
    "openrouter_stream_reasoning": [("2 + 2 = 4", [], (43, 0, 36))],
    "snowflake_stream": [("4", [], (22, 0, 5))],
    "snowflake_tool_call": [("", ["get_weather"], (568, 0, 55)), ("The weather in", [], (642, 0, 21))],
    "zai_stream_thinking": [("4", [], (13, 0, 564))],
}
WANTED_BACK = {
    "role",
    "content",
    "tool_calls",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "extra_content",
}


def test_every_recording_is_covered(corpus):
    assert {path.stem.removeprefix("compat_") for path in corpus.glob("servers/compat_*")} == set(EXPECTED)


@pytest.mark.parametrize("case", EXPECTED)
async def test_a_reply_is_read_and_goes_back_with_only_what_is_wanted(vendor, corpus, case):
    vendor.checked = False
    exchanges = json.loads((corpus / "servers" / f"compat_{case}.json").read_bytes())["exchanges"]
    for exchange, expected in zip(exchanges, EXPECTED[case], strict=True):
        turn = await outcome(vendor, "chat", recorded(exchange))
        if expected is None:
            assert (type(turn), turn.kind, turn.usage) == (ModelError, "transient", None)
            continue
        text, calls, tokens = expected
        assert (turn.stop, [call.name for call in turn.calls], bool(turn.text)) == ("done", calls, bool(text))
        assert turn.text.startswith(text.removesuffix("..."))
        usage = turn.usage
        assert (usage and (usage.input_tokens, usage.cached_tokens, usage.output_tokens)) == tokens

        vendor.respond = in_order(Reply("Fine."))
        await ask(vendor.model("chat"), answered([QUESTION], turn))
        sent = vendor.requests[-1].body["messages"][2]
        assert sent.keys() <= WANTED_BACK
        assert all(call.keys() == {"id", "type", "function"} for call in sent.get("tool_calls", []))
