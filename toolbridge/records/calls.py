"""One tool call: its plan, and its audit record."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from .base import Arguments, Record
from .decisions import Request, Verdict
from .files import FileRef
from .handoffs import Transfer
from .long_texts import Shortened
from .people import Approvers
from .text import compact_json, describe

Effect = Literal["read", "idempotent", "once"]
Outcome = Literal["ok", "error", "invalid", "denied", "expired", "stopped", "undone"]
"""Every outcome but `ok` means that no effect of the call stands, except a denial after a reset."""

Halt = Literal["cancelled", "blocked", "interrupted", "deadline", "taken_over"]
"""Why nothing new may start."""
HALTS: dict[Halt, str] = {
    "cancelled": "the run was cancelled",
    "blocked": "a guard blocked the message",
    "interrupted": "the user interrupted with a new message",
    "deadline": "the run's deadline passed",
    "taken_over": "a member of staff took the chat over",
}


def edit_note(arguments: Arguments) -> str:
    """The line that tells a model of an edit, beside the call's result."""
    return f"A reviewer changed the arguments to {compact_json(arguments)}."


class Policy(Record):
    """How a tool is run, as it was declared when the model called it."""

    effect: Effect
    gated: bool
    timeout: timedelta
    attempts: int
    max_result_chars: int
    queue: str | None = None
    reconciles: bool = False
    settle: timedelta | None = None
    remember: timedelta | None = None
    waits: bool | None = None
    """Its annotation says that it may return `Pending`."""
    agent: str | None = None
    """Set if it runs that agent as a child."""
    limited: bool | None = None
    undoable: bool | None = None
    steps: list[str] | None = None
    """Set for a saga."""
    untrusted: bool | None = None
    sends: bool | None = None
    transfer: Transfer | None = None

    @property
    def only_checks(self) -> bool:
        """Its attempt only passes the checks of every call. A sub-agent or a saga's steps do the work."""
        return bool(self.agent) or self.steps is not None

    @property
    def acts(self) -> bool:
        return self.effect != "read" and not self.only_checks


class Plan(Record):
    """The verdict on a call's arguments: a policy to run it by, or a problem to tell the model."""

    args: Arguments = Field(default_factory=dict)
    policy: Policy | None = None
    key: str | None = None
    """A digest of the tool's name and its `key`."""
    problem: str | None = None
    app_failed: bool | None = None
    """The `problem` comes from the application, and the model's arguments are not at fault."""
    repaired: bool | None = None
    """`args` was recovered from damaged text, which the record keeps."""
    blocked: str | None = None
    """What the `result` guard gave the user to read, if it blocked the `problem`."""
    shared: list[str] | None = None
    """For a step, the parameters that its saga's other steps take too."""
    is_old_key: bool | None = None
    """`key` is the tool's `old_key`, since an attempt was made under that."""
    deciders: Approvers | None = None
    """For a doubt about a call that nobody has been asked to approve."""


AttemptStatus = Literal["ok", "refused", "not_started", "no_worker", "unknown", "reset", "pending"]


RAISED = "It raised "
"""Begins the `detail` of an attempt whose tool raised something other than `ToolError`."""


class Attempt(Record):
    status: AttemptStatus
    """Only after `unknown` and `reset` may the effect have happened without our knowing."""
    detail: str = ""
    started_at: datetime
    ended_at: datetime


class Finding(Shortened):
    """What was learned of a call in doubt: from `reconcile`, or from a worker that reported late."""

    status: Literal["happened", "not_happened", "unknown", "undone"]
    text: str = ""
    raw: str | None = None
    """The whole result, on its way to what is kept for an undo. No record that people read has it."""
    attempt: int | None = None
    """Set if this is the late report of the attempt with this number."""
    contradicts: str | None = None
    """What a person or `reconcile` had said, if the late report shows it to be wrong."""
    blocked: str | None = None
    """What the `result` guard gave the user to read, if it blocked the text."""


class KeyHeld(Record):
    """The key that kept a call from running."""

    key: str
    """Its digest."""
    by: str
    """The run that holds it."""


class Call(Record):
    """The audit record of a call."""

    id: str
    tool: str
    arguments: Arguments
    """The values that the tool received, or would have."""
    written: str | None = None
    """The start of what the model wrote, if that was invalid, repaired or edited by a reviewer."""
    step: int
    asked_by: str
    """The model that made the call."""
    result: str = ""
    files: list[FileRef] | None = None
    outcome: Outcome | None = None
    shared_from: str | None = None
    """The earlier call with the same key whose outcome this one took."""
    repeats: str | None = None
    """Set if a key answered this call, which then had no effect of its own: the run that made the effect."""
    key_held: KeyHeld | None = None
    approved_by: list[str] = Field(default_factory=list)
    requests: list[Request] = Field(default_factory=list)
    decisions: list[Verdict] = Field(default_factory=list)
    attempts: list[Attempt] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    completions: list[Verdict] | None = None
    child: str | None = None
    """The ID of the run that it started."""
    steps: list[str] | None = None
    """Set for a saga, whose effects are those of its steps."""
    saga: str | None = None
    """For a step or an undo, the call that opened it."""
    undoes: str | None = None
    """For an undo, the call whose effect it takes back."""
    effect: Effect | None = None
    """`None` if it could not be planned. Formats 1 and 2 did not say."""
    untrusted: bool | None = None
    """Its result may hold text that outsiders wrote."""
    undoable: bool | None = None
    """When it ended, `run.undo` could have taken it back."""
    started_at: datetime
    duration: timedelta | None = None

    @property
    def title(self) -> str:
        return f"Step {self.step} · {describe(self.tool, self.arguments)}"

    @property
    def place(self) -> tuple[int, int, str]:
        """Sorts calls as they were asked for, with a saga's steps and undos after it."""
        return self.step, int(self.id.split("-")[1]), self.id

    @property
    def is_error(self) -> bool:
        return self.outcome not in ("ok", None)

    @property
    def known_tool(self) -> str | None:
        """For logs and metrics. An invalid call's name may be anything that the model wrote."""
        return None if self.outcome == "invalid" else self.tool
