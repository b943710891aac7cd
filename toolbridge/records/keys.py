"""What is remembered of a key across runs, and what calls ask of its holder."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, Field, computed_field

from .base import Record, digest
from .decisions import Note
from .people import Name


def key_digest(tool: str, key: object) -> str:
    """A tool's key as it is stored, which is also the idempotency key of its calls."""
    parts = key if isinstance(key, tuple) else (key,)
    # Anything else may print differently in another process, and so pay twice; None would pay once for all.
    if not parts or not all(isinstance(p, str | int | UUID | Decimal) and p != "" for p in parts):
        raise TypeError(
            f"`key` must return a non-empty string, a number, a UUID or a tuple of them, not {key!r}"
        )
    spelt = [f"{p.normalize():f}" if isinstance(p, Decimal) else str(p) for p in parts]
    return digest(tool, *spelt)[:40]


class Tree(Record):
    """A run with its sub-agents and theirs, named by that first run."""

    workflow_id: str
    first_run_id: str


class Claimant(Record):
    """A call that asks for a key."""

    workflow_id: str
    first_run_id: str
    call_id: str
    fingerprint: str
    """A digest of its arguments and its run's context. Only a call with the same one may read its result."""

    @property
    def id(self) -> str:
        return digest(self.workflow_id, self.first_run_id, self.call_id)[:32]


class Forgetting(Record):
    by: Name
    reason: Annotated[Note, AfterValidator(str.strip), Field(min_length=1)]
    at: datetime


class HeldKey(Record):
    """All that a key's holder knows."""

    tool: str
    key: str
    tree: Tree | None = None
    """Set if the key holds only among these runs."""
    owner: Claimant | None = None
    """The call that may attempt the effect."""
    attempt: Claimant | None = None
    """The call that did attempt it."""
    result: str | None = None
    """Set once the effect is known to have happened."""
    until: datetime | None = None
    forgotten: Forgetting | None = None
    """The latest time that an operator made it forget."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> Literal["free", "claimed", "attempted", "done"]:
        if self.result is not None:
            return "done"
        return "attempted" if self.attempt else "claimed" if self.owner else "free"


class KeyChange(Record):
    """What a call asks of a key's holder."""

    action: Literal["claim", "begin", "done", "free", "leave"]
    """`free` says that nothing happened. `leave` gives the key up, and any attempt still counts."""
    claimant: Claimant
    remember: timedelta
    at: datetime
    replaces: str | None = None
    """The ID of an owner whose call is no longer open."""
    cleared: str | None = None
    """The ID of another call whose attempt was found not to have happened."""
    result: str | None = None


class KeyAnswer(Record):
    status: Literal["granted", "open", "done", "doubt", "failed"]
    other: Claimant | None = None
    """The call that is still open, that did it, or whose attempt has no known outcome."""
    result: str | None = None
    forgotten: Forgetting | None = None


class KeyTask(Record):
    tool: str
    key: str
    tree: Tree | None = None
    change: KeyChange
    instead_of: str | None = None
    """For an edit: the call's present key, which it leaves if it gets this one."""
