"""A few rules that play the desk's model where there is no key. They match words and understand nothing."""

import json
import re
from collections.abc import Sequence

from toolbridge.providers.scripted import Line, call
from toolbridge.records.messages import AssistantMessage, Message, ToolResult, UserMessage

_ORDER = re.compile(r"\b[A-Z]-[0-9]{4}\b")
_PERSON = re.compile(r"\b(person|human)\b", re.IGNORECASE)
_REASONS = {"wrong": "wrong_item", "late": "late", "damaged": "damaged"}
_SENTENCES = {
    "lookup_order": "Order {order_id} is {status}; its total is {total_usd} USD.",
    "refund_quote": "A refund of {order_id} comes to {amount_usd} USD.",
    "issue_refund": "It has been paid, as {refund_id}.",
    "send_confirmation": "A confirmation is on its way.",
}


def next_triage_line(messages: Sequence[Message]) -> Line:
    wanted = _ORDER.search(messages[-1].text) or _PERSON.search(messages[-1].text)
    return call("transfer_to_support") if wanted else "I am a script. Name an order, or ask for a person."


def next_line(messages: Sequence[Message]) -> Line:
    asked = max(i for i, m in enumerate(messages) if isinstance(m, UserMessage) and not m.notice)
    text, since = messages[asked].text, messages[asked:]
    calls = [made for message in since if isinstance(message, AssistantMessage) for made in message.calls]
    if _PERSON.search(text) and not any(made.name == "transfer_to_human" for made in calls):
        return call("transfer_to_human", reason="The customer asked for a person.")
    since = since[1 + 2 * sum(made.name.startswith("transfer_to_") for made in calls) :]  # with their results
    orders = list(dict.fromkeys(_ORDER.findall(text)))[:5]
    if not orders:
        return "I am a script, not a model. Name an order, as in: Refund A-2088, it arrived damaged."

    plan: list[Line] = [[call("lookup_order", order_id=order) for order in orders]]
    words = set(re.findall(r"\w+", text.lower()))
    if "exchange" in words and (product := re.search(r"\bS-[0-9]\b", text)):
        plan.append(call("exchange", order_id=orders[-1], sku=product[0]))
    elif words & {"refund", *_REASONS}:
        reason = next((reason for word, reason in _REASONS.items() if word in words), "damaged")
        plan.append(call("refund_quote", order_id=orders[-1], reason=reason))
        if "refund" in words and "would" not in words:
            plan.append(call("issue_refund", order_id=orders[-1], reason=reason))
            plan.append(call("send_confirmation", order_id=orders[-1]))

    turns = [message for message in since if isinstance(message, AssistantMessage)]
    results = [message for message in since if isinstance(message, ToolResult)]
    if len(turns) < len(plan) and not any(result.is_error for result in results):
        return plan[len(turns)]
    tools = {made.id: made.name for turn in turns for made in turn.calls}
    return " ".join(_sentence(tools[result.call_id], result) for result in results)


def _sentence(tool: str, result: ToolResult) -> str:
    try:
        return _SENTENCES[tool].format_map(json.loads(result.text))
    except (ValueError, KeyError, TypeError):  # an error, or a result with a reviewer's words in it
        return result.text
