"""The other tests mean something only if the loopback vendor rejects illegal requests."""

import json

import httpx2
import pytest

from tests.support.vendor import Call, Reply, Vendor, in_order
from tests.support.vendor.conversation import LOOKUP, ask, converse
from toolbridge.providers.base import ModelError
from toolbridge.providers.transport.http import tls_context

GONE = object()
STRICT = {"type": "function", "name": "lookup_order", "strict": True}
CLOSED = {**LOOKUP.schema, "additionalProperties": False}
BOUNDED = {**CLOSED, "properties": {"order_id": {"type": "integer", "minimum": 1}}}
# Changes to a legal second request: the place, its new value, and the complaint.
DAMAGE = [
    ("openai", "input/1/encrypted_content", GONE, "not found"),
    ("openai", "input/1/id", "rs_other", "could not be verified"),
    ("openai", "input/1", GONE, "without its reasoning"),
    ("openai", "input/2/id", GONE, "without its following item"),
    ("openai", "input/2/phase", GONE, "phase"),
    ("openai", "input/3/call_id", "x" * 65, "1 to 64"),
    ("openai", "input/3/arguments", "{", "Invalid JSON"),
    ("openai", "input/6", GONE, "must be answered"),
    ("openai", "tools/0/strict", GONE, "Without strict"),
    ("openai", "tools/0/strict", True, "additionalProperties"),
    ("openai", "tools/0", {**STRICT, "parameters": {**CLOSED, "required": []}}, "must be required"),
    ("openai", "tools/0", {**STRICT, "parameters": {**CLOSED, "default": {}}}, "do not permit"),
    ("openai", "tools/0/name", "uber.ride", "Invalid tool name"),
    ("anthropic", "max_tokens", GONE, "max_tokens"),
    ("anthropic", "system/0/text", "Be brief.", "different conversation"),
    ("anthropic", "tools/0/description", "Changed.", "different conversation"),
    ("anthropic", "messages/0/content/0/text", "Changed.", "different conversation"),
    ("anthropic", "messages/1/content/0/signature", "foreign", "different conversation"),
    ("anthropic", "messages/1/content/1/text", "", "must not be empty"),
    ("anthropic", "messages/1/content/2/id", "a:b", "Invalid tool_use ID"),
    ("anthropic", "messages/1/content/2/input", [], "must be an object"),
    ("anthropic", "messages/1/content/2/input", {"n": float("nan")}, "Invalid JSON"),
    ("anthropic", "messages/2/content/0/content", "\ud800", "Invalid JSON"),
    ("anthropic", "tool_choice/type", "any", "Forced tool use"),
    ("anthropic", "tools/0", {"name": "f", "strict": True, "input_schema": BOUNDED}, "do not permit"),
    ("google", "contents/1/parts/1/thoughtSignature", GONE, "missing a thought_signature"),
    ("google", "contents/1/parts/1/thoughtSignature", "Zm9yZWlnbg==", "Corrupted"),
    ("google", "contents/2/parts/1", GONE, "all the calls"),
    ("google", "contents/2/parts/0/functionResponse/id", GONE, "answers no call"),
    ("google", "contents/2/parts/0/functionResponse/name", "other", "name of its call"),
    ("google", "tools/0/functionDeclarations/0/parametersJsonSchema/const", {}, "Unsupported keyword"),
    ("deepseek", "messages/2/reasoning_content", GONE, "must be passed back"),
    ("deepseek", "tool_choice", "required", "Thinking mode"),
    ("deepseek", "tools/0/function/strict", True, "beta"),
    ("chat", "messages/2/tool_calls/1/id", "one", "unique"),
    ("chat", "messages/2/tool_calls/0/id", "", "1 to 64"),
    ("chat", "messages/2/tool_calls", GONE, "answers no call"),
    ("chat", "messages/1/content", "", "must not be empty"),
    ("chat", "tools", GONE, "must declare tools"),
]


def damaged(body, place, value):
    *steps, last = (int(step) if step.isdigit() else step for step in place.split("/"))
    owner = body
    for step in steps:
        owner = owner[step]
    if value is GONE:
        del owner[last]
    else:
        owner[last] = value
    return json.dumps(body)


@pytest.mark.parametrize(("spec", "place", "value", "complaint"), DAMAGE)
async def test_an_illegal_request_is_rejected(vendor, spec, place, value, complaint):
    vendor.respond = in_order(
        Reply("Looking.", [Call("lookup_order", id="one"), Call("lookup_order", id="two")])
    )
    await ask(vendor.model(spec), await converse(vendor.model(spec)))
    legal = vendor.requests[1]
    headers = {name: value for name, value in legal.headers.items() if name != "content-length"}
    async with httpx2.AsyncClient(verify=tls_context(), headers=headers) as client:
        response = await client.post(vendor.url(spec) + legal.path, content=damaged(legal.body, place, value))
    assert response.status_code == 400
    assert complaint in vendor.rejections[0]


async def test_a_crash_in_the_tests_own_function_is_raised_again():
    with pytest.raises(ZeroDivisionError), Vendor(lambda _: 1 / 0) as vendor, pytest.raises(ModelError):
        await ask(vendor.model("chat"))
