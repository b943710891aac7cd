"""What a person is asked, what they answer, and what came of it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    computed_field,
    model_validator,
)

from . import limits
from .base import Arguments, Record
from .files import FileRef
from .people import Escalation, Groups, Name, barred
from .quotas import Excess
from .tenants import tenant_of
from .text import well_formed
from .untrusted import Source

# Half of an emoji in a reason must not cost a reviewer their denial.
Note = Annotated[
    str,
    Field(max_length=limits.NOTE_CHARS),
    BeforeValidator(lambda v: well_formed(v) if isinstance(v, str) else v),
]
RequestKind = Literal["approval", "in_doubt"]
Action = Literal["approve", "deny", "resolve"]


class Edit(Record):
    """How a reviewer changed a call."""

    by: str
    before: Arguments


class Superseded(Record):
    """What people approved, before the call's preview, arguments or schema changed under them."""

    preview: str
    args: Arguments
    approved_by: list[str]


class Request(Record):
    """A call that waits for a person."""

    id: str
    """Bound to these exact values; new for each edit and each doubt."""
    workflow_id: str
    call_id: str
    kind: Literal[RequestKind, "handoff"]
    """`handoff` is a chat that waits for a person. It is announced as a request is, and is not decided."""
    agent: str
    tool: str
    args: Arguments
    preview: str
    prompt: str
    """The start of the user's message that led to the call."""
    doubt: str | None = None
    """Why the outcome is unknown or, on an approval, why the call may have run before."""
    opened_at: datetime
    expires_at: datetime | None = None
    quorum: int = 1
    votes: list[str] = Field(default_factory=list)
    args_schema: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    """The run's context, without the names that begin with `_`. A call's own record leaves it out."""
    files: list[FileRef] | None = None
    """The run's latest files."""
    parent: str | None = None
    """The run that handed this one its task."""
    edit: Edit | None = None
    """Set if an edit led to these values."""
    superseded: Superseded | None = None
    """Set if people are asked again because the call is no longer what they approved."""
    may_land_until: datetime | None = None
    """For a call in doubt: the lost attempt may still have its effect until then."""
    reruns: bool | None = None
    """For a call in doubt: whether it goes on if it did not happen, as of when the request opened."""
    groups: list[str] | None = None
    """Only people in one of these may decide. Escalation adds to them. `None` means anyone."""
    excluded: str | None = None
    """The run's starter, if they may not decide."""
    escalations: list[Escalation] | None = None
    """Those whose wait has passed."""
    undoes: bool | None = None
    """It is about taking an effect back. Its arguments cannot be edited, and no halt withdraws it."""
    over: Excess | None = None
    """Set if people are asked because the call would pass a limit."""
    untrusted: list[Source] | None = None
    """Set if people are asked because the model had read untrusted text: the calls that brought it in."""
    copied: dict[str, list[str]] | None = None
    """By argument, the values that are in that text and in none of the user's messages."""
    salt: str | None = None
    """That of the call's key. Signatures cover it, so that no approval pays under two idempotency keys."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tenant(self) -> str | None:
        return tenant_of(self.workflow_id)

    def why_not(self, by: str, groups: Iterable[str] | None = None) -> str | None:
        """Why this person may not decide it, if they may not."""
        return barred(by, groups or (), self.groups or (), self.excluded)


class Signature(Record):
    """Ed25519, in base64. `records/signatures.py` says what it covers."""

    key: Name
    value: Name
    preview: Name
    """A digest of the sentence that the signer read."""


class Decision(Record):
    """The payload of the `decide` signal."""

    # A misspelt `args` must not approve the values that it was meant to replace.
    model_config = ConfigDict(extra="forbid")

    request_id: Name
    action: Action
    by: Name
    args: Arguments | None = None
    reason: Note | None = None
    happened: StrictBool | None = None
    result: Note | None = None
    id: Name | None = None
    """Lets the sender ask for the verdict."""
    sent_at: AwareDatetime | None = None
    seen: Name | None = None
    """With `args`: the digest of the preview that the editor read. If that has changed, it is refused."""
    groups: Groups | None = None
    """Those that `by` is in, as the sender vouches."""
    signature: Signature | None = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if self.args is not None:
            if self.action != "approve":
                raise ValueError("only `approve` takes `args`")
            limits.require_plain_json("argument object", self.args, limits.ARGUMENT_BYTES)
        if (self.action == "resolve") != (self.happened is not None):
            raise ValueError("`resolve` needs `happened`, and nothing else takes it")
        if self.result is not None and not self.happened:
            raise ValueError("only a call that happened has a `result`")
        return self


class Verdict(Record):
    """What a decision did."""

    status: Literal["settled", "counted", "refused", "unconfirmed"]
    """`counted` is a vote short of the quorum. `unconfirmed` is recorded, but no worker has judged it yet."""
    message: str
    at: datetime
    decision: Decision | None = None
    """`None` if the signal was malformed."""


class Verdicts(Record):
    by_id: dict[str, Verdict]
