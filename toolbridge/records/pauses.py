"""The stop switch: what is paused, and the changes that people make to that."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from .base import Record
from .decisions import Note, Request
from .people import Name
from .tenants import tenant_of

NO_TENANT = ""
"""As the tenant of a pause, it stops only the runs that have none."""


class Pause(Record):
    """With neither `tool` nor `agent`, it stops every effect. With no `tenant`, it holds for all."""

    tool: Name | None = None
    agent: Name | None = None
    tenant: str | None = None
    by: Name
    reason: Annotated[Note, AfterValidator(str.strip)]
    at: datetime

    @property
    def target(self) -> tuple[str | None, str | None, str | None]:
        return self.tool, self.agent, self.tenant

    def stops(self, subject: "PauseSubject") -> bool:
        named = _among(self.tool, subject.tools) and _among(self.agent, subject.agents)
        return (
            self.tenant in (None, subject.tenant or NO_TENANT)
            and named
            and bool(self.tool or self.agent or subject.acts)
        )


def _among(name: str | None, names: Collection[str]) -> bool:
    return name is None or name in names


class PauseSubject(Record):
    """A call, as far as a pause is concerned."""

    tenant: str | None = None
    agents: list[str]
    """Its own, and those above it."""
    tools: list[str]
    """Its own, and its saga's."""
    acts: bool


def is_held(request: Request, pauses: Iterable[Pause]) -> bool:
    """Whether its call would wait once it is approved."""
    tenant = tenant_of(request.workflow_id)
    subject = PauseSubject(tenant=tenant, agents=[request.agent], tools=[request.tool], acts=True)
    return any(pause.stops(subject) for pause in pauses)


class PauseChange(Record):
    """The payload of the signal `change`."""

    pause: Pause
    lifts: bool = False
    """Then `by`, `reason` and `at` are those of the resumption."""


class Pauses(Record):
    active: list[Pause] = Field(default_factory=list)

    def after(self, change: PauseChange) -> "Pauses":
        others = [pause for pause in self.active if pause.target != change.pause.target]
        return Pauses(active=others if change.lifts else [*others, change.pause])


class PauseCheck(Record):
    pause: Pause | None = None
