"""What a run and the agents that it runs as children tell each other."""

from datetime import timedelta

from pydantic import AwareDatetime, Field

from .base import Record
from .callbacks import Wait
from .calls import Halt
from .decisions import Request
from .keys import Tree
from .long_texts import Shortened
from .untrusted import Exposure
from .usage import Spend


class Parent(Record):
    """Part of a child's input."""

    workflow_id: str
    call_id: str
    tree: Tree | None = None
    """Set in a tree that began in format 2, which held its keys in locks of its own."""
    deadline: AwareDatetime | None = None
    root: str | None = None
    """The first run of the tree, if that is not the parent itself."""
    agents: list[str] | None = None
    """Those of all the runs above, whose budgets and pauses hold for the child too."""
    exposure: Exposure | None = None
    """Set if the model that wrote the task had read untrusted text."""


class SubagentUpdate(Record):
    """The payload of the `child` signal: all that a child and its own children wait for now."""

    workflow_id: str
    call_id: str
    order: tuple[AwareDatetime, int]
    """Signals can overtake each other."""
    requests: list[Request]
    waits: list[Wait]
    unchanged: list[str] | None = None
    """The requests and waits that are as the parent last heard, and are not sent again."""
    more: bool | None = None
    """There are further requests, which only the sub-agent itself can give."""
    settled: dict[str, str]
    """How the requests ended that the update before this had."""
    spend: Spend

    def completed_by(self, before: "SubagentUpdate | None") -> "SubagentUpdate":
        """With the unchanged requests and waits filled in from the update before it."""
        kept = set(self.unchanged or ())
        requests = [request for request in before.requests if request.id in kept] if before else []
        waits = [wait for wait in before.waits if wait.id in kept] if before else []
        whole = {"requests": requests + self.requests, "waits": waits + self.waits, "unchanged": None}
        return self.model_copy(update=whole)


class HaltCheck(Record):
    """A run's answer to a sub-agent that asks whether it may go on."""

    halt: Halt | None = None
    parent: str | None = None
    """The next run to ask."""


class SubagentResult(Shortened):
    """What a child did, however it ended."""

    answer: str | None = None
    """Set only if it finished its task."""
    ending: str = ""
    """Otherwise, why it did not."""
    effects: list[str] = Field(default_factory=list)
    unsure: list[str] = Field(default_factory=list)
    """The calls that may have had their effect."""
    may_land_for: timedelta = timedelta(0)
    settled: dict[str, str] = Field(default_factory=dict)
    spend: Spend | None = None
    text: str = ""
    """All of it for the parent's model, once the parent's guard has passed it."""
    blocked: str | None = None
    exposure: Exposure | None = None
