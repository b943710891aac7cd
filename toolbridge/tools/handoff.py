"""Declaring where an agent may hand its conversation, and the tools with which its model does that."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from toolbridge.records.handoffs import (
    HUMAN,
    STAFF_IDLE,
    STAFF_WAIT,
    StaffTerms,
    Transfer,
    transfer_tool_name,
)
from toolbridge.records.people import Approvers, Escalation

from .options import checked_groups, require_duration, require_escalation
from .tool import AnyTool, tool


@dataclass(frozen=True, kw_only=True)
class Human:
    """Among an agent's `handoffs`, it lets the model put a chat in the inbox of these people."""

    groups: Sequence[str] = ()
    """Only people in one of these may take the agent's chats, asked or not. Empty means anyone."""
    timeout: timedelta = STAFF_WAIT
    """If nobody has taken the chat by then, the agent is told and goes on."""
    escalate: Mapping[timedelta, Sequence[str]] = field(default_factory=dict, hash=False)
    """After each wait, those groups may take it too, and `on_request` is called again."""
    idle_timeout: timedelta = STAFF_IDLE
    """If its holder does nothing for this long, the chat goes back to the inbox."""

    def __post_init__(self) -> None:
        checked_groups("Human's groups", self.groups)
        require_duration("Human's timeout", self.timeout)
        require_duration("Human's idle_timeout", self.idle_timeout)
        require_escalation("Human", self.escalate, self.timeout)

    @property
    def terms(self) -> StaffTerms:
        steps = [
            Escalation(after=wait, groups=checked_groups("escalate", groups))
            for wait, groups in sorted(self.escalate.items())
        ]
        takers = Approvers(groups=checked_groups("groups", self.groups), escalations=steps)
        return StaffTerms(takers=takers, timeout=self.timeout, idle_timeout=self.idle_timeout)


def _to_agent(reason: Annotated[str, Field(description="Why, in a sentence.")] = "") -> None:
    """Never called: the run itself hands the conversation over."""


def _to_human(
    reason: Annotated[str, Field(min_length=1, description="What the user needs, for whoever takes it.")],
) -> None:
    """Never called: the run itself puts the chat in the inbox."""


def transfer_tool(agent: str | None) -> AnyTool:
    """To that agent, or with `None` to a person."""
    made: AnyTool
    name = transfer_tool_name(agent or HUMAN)
    if agent:
        words = f"Hand this conversation to the agent {agent}. It reads all of it, and answers from then on."
        made = tool(name=name, description=words, effect="read")(_to_agent)
    else:
        words = "Ask a member of staff to take this conversation over. Tell the user that you are doing so."
        made = tool(name=name, description=words, effect="read")(_to_human)
    made.declaration = dataclasses.replace(made.declaration, transfer=Transfer(agent=agent))
    return made
