"""The desk's agent."""

import os
from collections.abc import Sequence

from toolbridge import Agent, Model
from toolbridge.providers.scripted import ScriptedModel

from .exchanges import exchange
from .stand_in import next_line
from .tools import issue_refund, lookup_order, open_ticket, refund_quote, send_confirmation

INSTRUCTIONS = """\
You are the support desk of an online shop. Answer briefly, and only from what your tools return.
Look an order up before you speak of it. Quote a refund before you issue it, and issue one only when the
customer asks for it. If they send a photo, check that it shows the damage; the reviewer sees it too. Once a
refund is paid, send a confirmation. If a reviewer denies a refund, say so and give their reason. Open a
ticket for whatever you cannot settle."""


def support_agent(model: str | Model | Sequence[str | Model] | None = None) -> Agent:
    """The model defaults to DESK_MODEL. Without that, a script stands in, so that no key is needed."""
    named = os.environ.get("DESK_MODEL", "").replace(",", " ").split()
    return Agent(
        "support",
        model=model or named or ScriptedModel(next_line),
        instructions=INSTRUCTIONS,
        tools=[lookup_order, refund_quote, open_ticket, issue_refund, send_confirmation, exchange],
        max_steps=8,
        wrap_up=True,
    )
