"""The desk's agents."""

import os
from collections.abc import Sequence

from toolbridge import Agent, Human, Model
from toolbridge.providers.scripted import ScriptedModel

from .exchanges import exchange
from .stand_in import next_line, next_triage_line
from .tools import issue_refund, lookup_order, open_ticket, refund_quote, send_confirmation

INSTRUCTIONS = """\
You are the support desk of an online shop. Answer briefly, and only from what your tools return.
Look an order up before you speak of it. Quote a refund before you issue it, and issue one only when the
customer asks for it. If they send a photo, check that it shows the damage; the reviewer sees it too. Once a
refund is paid, send a confirmation. If a reviewer denies a refund, say so and give their reason. Open a
ticket for whatever you cannot settle. In a chat, transfer to a person if the customer asks for one."""
TRIAGE = """\
You greet the customers of an online shop. Transfer anything about an order to support. Otherwise say
that the shop can help with orders, refunds and exchanges."""


def support_agent(model: str | Model | Sequence[str | Model] | None = None) -> Agent:
    """The model defaults to DESK_MODEL. Without that, a script stands in, so that no key is needed."""
    return Agent(
        "support",
        model=model or _named_models() or ScriptedModel(next_line),
        instructions=INSTRUCTIONS,
        tools=[lookup_order, refund_quote, open_ticket, issue_refund, send_confirmation, exchange],
        max_steps=8,
        wrap_up=True,
        handoffs=[Human()],
    )


def triage_agent(support: Agent) -> Agent:
    return Agent("triage", _named_models() or ScriptedModel(next_triage_line), TRIAGE, handoffs=[support])


def _named_models() -> list[str]:
    return os.environ.get("DESK_MODEL", "").replace(",", " ").split()
