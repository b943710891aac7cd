"""What a run and the agents that it runs as children tell each other."""

from datetime import datetime, timedelta

from pydantic import Field

from .base import Record
from .callbacks import Wait
from .decisions import Request
from .keys import Tree
from .usage import Spend


class Parent(Record):
    """Part of a child's input."""

    workflow_id: str
    call_id: str
    tree: Tree
    deadline: datetime | None = None


class ChildNews(Record):
    """The payload of the `child` signal: all that a child and its own children wait for now."""

    workflow_id: str
    call_id: str
    order: tuple[datetime, int]
    """Signals can overtake each other."""
    requests: list[Request]
    waits: list[Wait]
    settled: dict[str, str]
    """How the requests ended that the news before this had."""
    spend: Spend


class Account(Record):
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
