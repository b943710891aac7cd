"""What is kept of a call so that it can be undone, and the order to undo it afterwards."""

from datetime import datetime
from typing import Any, Literal

from . import limits
from .base import Arguments, Record, digest
from .calls import Policy
from .decisions import Note
from .keys import REMEMBERED_CHARS, Intent, KeyOwner, key_digest
from .people import Name, Terms
from .quotas import Hold
from .tenants import tenant_of
from .text import compact_json, describe

TOO_LARGE = ""
"""Stands for a result that could not be kept. No JSON is empty."""


def kept(result: str) -> str:
    return result if len(compact_json(result).encode()) <= limits.KEPT_RESULT_BYTES else TOO_LARGE


def kept_with_key(result: str | None) -> str | None:
    return result if len(result or "") <= REMEMBERED_CHARS else TOO_LARGE


def undo_name(tool: str) -> str:
    return f"{tool}.undo"


class Undoable(Record):
    """One effect. It holds the result as no guard has seen it, so it is never shown."""

    state: Literal["happened", "unknown", "not_happened"]
    """It is `unknown` only if its run ended in mid-attempt."""
    owner: KeyOwner
    tool: str
    policy: Policy
    intent: Intent
    """What it ran with."""
    result: str | None = None
    """As JSON. `None` if a person confirmed the effect and gave no result."""
    made_at: datetime | None = None
    """`None` if it was made in a part of the run that a reset has undone."""
    key: str | None = None
    salt: str | None = None
    holds: list[Hold] | None = None

    @property
    def args(self) -> Arguments:
        return self.intent.args

    @property
    def title(self) -> str:
        return describe(self.tool, self.args, 200)

    @property
    def undo_key(self) -> str:
        """Held by its undo, so that it is undone once, by whichever run."""
        return key_digest(undo_name(self.tool), self.owner.attempt_id, tenant_of(self.owner.workflow_id))


class UndoTarget(Record):
    """A call or a whole saga, with what an undo needs of its run."""

    workflow_id: str
    call_id: str
    title: str
    agent: str
    context: dict[str, Any]
    started_by: str | None = None
    root: str | None = None
    """The run that the user writes to, if this is a sub-agent's."""
    terms: Terms
    record_id: str | None = None
    effects: list[Undoable]
    """In the order in which they happened."""
    is_open: bool = False

    @property
    def run_id(self) -> str:
        return undo_run_id(self.workflow_id, self.call_id)


def undo_run_id(workflow_id: str, call_id: str) -> str:
    """The run that undoes a call afterwards. It begins as the call's own does, and so has its tenant."""
    return f"{workflow_id.encode()[:150].decode(errors='ignore')}.undo-{digest(workflow_id, call_id)[:12]}"


class UndoOrder(Record):
    target: UndoTarget
    by: Name
    reason: Note


class Undoing(Record):
    """What a task says of the effect that its call undoes."""

    id: str
    result: str | None = None


class Withdrawal(Record):
    """Tells an effect's key, limits and record what its undo has come to."""

    phase: Literal["begin", "done", "abandon"]
    effect: Undoable
    by: KeyOwner


class UndoNews(Record):
    """What to tell a whole saga's record, and a chat that is open, once an order is carried out."""

    record_id: str | None = None
    workflow_id: str
    id: str
    text: str
