"""Handing a chat to another agent or to a person, and what that person then does."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field, StrictBool, model_validator

from . import limits
from .base import Arguments, Record
from .decisions import Decision, Note, Request, Signature
from .files import Files
from .people import Approvers, Escalation, Groups, Name, barred, legible, person

HUMAN = "human"
STAFF_WAIT, STAFF_IDLE = timedelta(minutes=30), timedelta(minutes=15)
StaffAction = Literal["take_over", "say", "release"]
TakeoverChange = Literal["asked", "escalated", "taken", "passed", "returned", "lapsed", "expired", "released"]


def transfer_tool_name(target: str) -> str:
    return f"transfer_to_{target}"


class Transfer(Record):
    """Where a call hands the conversation."""

    agent: str | None = None
    """`None` for a person."""


class StaffTerms(Record):
    """Who may take an agent's chats, and how long a chat waits for them."""

    takers: Approvers = Field(default_factory=Approvers)
    timeout: timedelta = STAFF_WAIT
    idle_timeout: timedelta = STAFF_IDLE


class Takeover(Record):
    """A chat that waits for a person, or that a person has."""

    id: str
    """New each time that the chat enters the inbox."""
    state: Literal["waiting", "stopping", "held"]
    """`stopping`: someone has taken it, and the agent's calls have yet to end."""
    since: datetime
    reason: str = ""
    holder: str | None = None
    groups: list[str] | None = None
    """Only people in one of these may take it. `None` means anyone."""
    escalations: list[Escalation] | None = None
    expires_at: datetime | None = None
    """When a chat that waits goes back to its agent, or one that is held goes back to the inbox."""

    def is_held_by(self, name: str) -> bool:
        return self.holder is not None and person(self.holder) == person(name)

    def why_not(self, by: str, groups: list[str] | None) -> str | None:
        """Why this person may not take it, if they may not."""
        return barred(by, groups or (), self.groups or (), None)

    def as_request(
        self, workflow_id: str, agent: str, prompt: str, context: dict[str, Any] | None
    ) -> Request:
        """For whatever tells people of requests."""
        return Request(
            id=self.id,
            workflow_id=workflow_id,
            call_id="0-0-staff",
            kind="handoff",
            agent=agent,
            tool=transfer_tool_name(HUMAN),
            args={},
            preview=self.reason,
            prompt=prompt,
            opened_at=self.since,
            expires_at=self.expires_at,
            context=context or None,
            groups=self.groups,
            escalations=self.escalations,
        )


class Holding(Record):
    """The memo that tells lists who has a run now."""

    handed_to: str | None = None
    takeover: Takeover | None = None
    had_staff: bool | None = None
    """A person has had it, and may have spoken while nobody listened."""


def _checked_words(text: str) -> str:
    if not text.strip():
        raise ValueError("The message is empty.")
    return limits.require_text("message", text, limits.STAFF_MESSAGE_BYTES)


_FIELDS: dict[StaffAction, set[str]] = {
    "take_over": {"instead_of"},
    "say": {"text", "files", "message_id"},
    "release": {"note", "to_inbox"},
}


class StaffAct(Record):
    """The payload of the `staff` signal."""

    model_config = ConfigDict(extra="forbid")

    action: StaffAction
    by: Annotated[Name, AfterValidator(legible)]
    groups: Groups | None = None
    instead_of: Name | None = None
    text: Annotated[str, AfterValidator(_checked_words)] | None = None
    files: Files | None = None
    message_id: Name | None = None
    """A message whose ID is sent again is said once."""
    note: Note | None = None
    to_inbox: StrictBool | None = None
    term: int | None = None
    """How often the chat had changed hands. A signature covers it, so that it cannot be used again later."""
    id: Name | None = None
    """Lets the sender ask for the verdict."""
    sent_at: AwareDatetime | None = None
    signature: Signature | None = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        foreign = set().union(*_FIELDS.values()) - _FIELDS[self.action]
        if given := sorted(name for name in foreign if getattr(self, name) is not None):
            raise ValueError(f"`{self.action}` takes no `{given[0]}`")
        if self.action == "say" and self.text is None:
            raise ValueError("`say` needs `text`")
        return self

    @property
    def about(self) -> Arguments:
        """What is signed and archived, besides who sent it."""
        return self.model_dump(mode="json", include={*_FIELDS[self.action], "term"}, exclude_none=True)

    @property
    def decision(self) -> Decision:
        """An act is signed, checked and verified as an approval of itself."""
        sender = {name: getattr(self, name) for name in ("by", "groups", "id", "sent_at", "signature")}
        return Decision(request_id=self.action, action="approve", **sender)
