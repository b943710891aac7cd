"""A call that waits for word from outside, and that word."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, StrictInt, model_validator

from . import limits
from .base import Record, digest
from .people import Name, barred

_Text = Annotated[
    str, AfterValidator(lambda text: limits.require_text("result", text, limits.COMPLETION_BYTES))
]


class Wait(Record):
    """A call whose tool returned `Pending`, or that is paused."""

    workflow_id: str
    call_id: str
    tool: str
    note: str
    until: datetime
    attempt: int | None = None
    """The `ctx.attempt` that returned it."""
    paused: bool | None = None
    """The call has not begun, and waits for a pause to end. `until` is then when it was held."""
    groups: list[str] | None = None
    """With `excluded`, who may decide the call, and so may end the wait from the console."""
    excluded: str | None = None

    def why_not(self, by: str, groups: Iterable[str] | None = None) -> str | None:
        return barred(by, groups or (), self.groups or (), self.excluded)

    @property
    def id(self) -> str:
        return digest(self.workflow_id, self.call_id, self.until.timestamp())[:16]


class Completion(Record):
    """The payload of the `complete` signal."""

    # A misspelt `error` must not be taken for a success.
    model_config = ConfigDict(extra="forbid")

    call_id: Name
    result: _Text | None = None
    error: _Text | None = None
    attempt: Annotated[StrictInt, Field(ge=1)] | None = None
    """The `ctx.attempt` that it is about."""
    by: Name | None = None
    id: Name | None = None
    """Lets the sender ask for the verdict."""

    @property
    def sender(self) -> str:
        return self.by or "A callback"

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if (self.result is None) == (self.error is None):
            raise ValueError("give either `result` or `error`")
        return self
