"""What is remembered of a key across runs, and what calls ask of its lock."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, Field, computed_field

from .base import Arguments, Record, digest
from .decisions import Note
from .long_texts import Shortened
from .people import Name, Terms

REMEMBERED_FOR = timedelta(days=90)
REMEMBERED_CHARS = 20_000


def parts_of(hook: str, value: object) -> list[str]:
    """What `key` or `per` returned, as text."""
    parts = value if isinstance(value, tuple) else (value,)
    # Anything else may print differently in another process, and so pay twice; None would pay once for all.
    if not parts or not all(isinstance(p, str | int | UUID | Decimal) and p != "" for p in parts):
        raise TypeError(
            f"`{hook}` must return a non-empty string, a number, a UUID or a tuple of them, not {value!r}"
        )
    return [f"{p.normalize():f}" if isinstance(p, Decimal) else str(p) for p in parts]


def key_digest(tool: str, key: object, tenant: str | None = None) -> str:
    """A tool's key as it is stored, which is also the idempotency key of its calls."""
    return digest(*([[tenant]] if tenant else []), tool, *parts_of("key", key))[:40]


def idempotency_key(key: str, salt: str | None) -> str:
    """A key that was freed after its effect must not look like a repeat to the system downstream."""
    return digest(key, salt)[:40] if salt else key


class Tree(Record):
    """A run with its sub-agents and theirs, named by that first run. In format 2 it had locks of its own."""

    workflow_id: str
    first_run_id: str


class KeyOwner(Record):
    """A call that asks for a key."""

    workflow_id: str
    first_run_id: str
    call_id: str
    fingerprint: str
    """A digest of its arguments and its run's context."""
    reset_at: datetime | None = None
    """Tells the call from the same call in a part of the run that a reset has undone."""

    @property
    def id(self) -> str:
        return digest(self.workflow_id, self.first_run_id, self.call_id)[:32]

    @property
    def attempt_id(self) -> str:
        return digest(self.id, self.reset_at.timestamp())[:32] if self.reset_at else self.id

    def shares_run_with(self, other: "KeyOwner") -> bool:
        return (self.workflow_id, self.first_run_id) == (other.workflow_id, other.first_run_id)

    def may_read_result_of(self, other: "KeyOwner") -> bool:
        return self.fingerprint == other.fingerprint or self.shares_run_with(other)


class Intent(Record):
    """What a later call needs in order to judge an attempt whose own run is gone."""

    number: int
    args: Arguments
    context: dict[str, Any]
    terms: Terms
    waits: bool
    """It may finish by a callback, long after its tool has returned."""
    timeout: timedelta
    record_id: str | None = None
    """The call's place in the archive, if it has one."""


class Purpose(Record):
    """What a key was taken for. The key is stored only as a digest, so people find it by this."""

    title: str
    args: Arguments | None = None
    """`None`, like `context`, if it is large."""
    context: dict[str, Any] | None = None


class Forgetting(Record):
    by: Name
    reason: Annotated[Note, AfterValidator(str.strip), Field(min_length=1)]
    at: datetime
    holder: str | None = None
    """The ID of the call that the person saw holding the key."""
    spelt: str | None = None
    """The key as they gave it, for the archive. With it, the key gets a new salt."""


class HeldKey(Record):
    """All that a key's lock knows."""

    tool: str
    key: str
    tenant: str | None = None
    """That of the latest call to hold it."""
    tree: Tree | None = None
    """Set if the key holds only among these runs."""
    owner: KeyOwner | None = None
    """The call that may attempt the effect."""
    attempt: KeyOwner | None = None
    """The call that did attempt it."""
    intent: Intent | None = None
    """What that attempt was, while its outcome is unknown. Format 2 did not keep it."""
    purpose: Purpose | None = None
    """Format 2 did not keep it."""
    result: str | None = None
    """Set once the effect is known to have happened."""
    raw: str | None = None
    """That result whole and unguarded, for an undo or a saga's later steps. It is never shown."""
    untrusted: bool | None = None
    """That result is untrusted, however the tool that reads it is declared."""
    kept_by: KeyOwner | None = None
    """The saga that may still undo it. While that is open, no other call may build on the result."""
    undoing: KeyOwner | None = None
    """The undo that has been attempted. It may have gone through, so nobody may build on the result."""
    until: datetime | None = None
    forgotten: Forgetting | None = None
    """The latest time that an operator made it forget."""
    salt: str | None = None
    """Changes each time that it is forgotten, and with it the idempotency key."""

    @property
    def holder(self) -> KeyOwner | None:
        return self.owner or self.attempt

    def shown(self) -> "HeldKey":
        """Without the whole context, which has private names, or a result that no guard has seen."""
        return self.model_copy(update={"intent": None, "raw": None})

    def clear(self) -> None:
        self.owner = self.attempt = self.intent = self.purpose = self.result = None
        self.raw = self.untrusted = self.kept_by = self.undoing = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> Literal["free", "claimed", "attempted", "done"]:
        if self.result is not None:
            return "done"
        return "attempted" if self.attempt else "claimed" if self.owner else "free"


class KeyChange(Record):
    """What a call asks of a key's lock."""

    action: Literal["claim", "begin", "done", "landed", "free", "leave"]
    """`free` says that nothing happened. `leave` gives the key up, and any attempt still counts.
    `landed` is `done` from a worker that reports late, and counts only if the key still has its `salt`.
    """
    claimant: KeyOwner
    remember: timedelta
    at: AwareDatetime
    intent: Intent | None = None
    purpose: Purpose | None = None
    replaces: str | None = None
    """The ID of an owner whose call is no longer open."""
    cleared: str | None = None
    """The `attempt_id` of another call whose attempt this one has found harmless."""
    result: str | None = None
    salt: str | None = None
    raw: str | None = None
    untrusted: bool | None = None
    saga: KeyOwner | None = None
    """The call that this one is a step of."""
    nothing_began: bool | None = None
    """With `claim`: the attempt that this call announced was held back."""


class KeyAnswer(Shortened):
    status: Literal["granted", "open", "done", "doubt", "failed"]
    other: KeyOwner | None = None
    """The call that is still open, that did it, or whose attempt has no known outcome."""
    intent: Intent | None = None
    result: str | None = None
    blocked: str | None = None
    """What the `result` guard gave the user to read, if it blocked that result."""
    forgotten: Forgetting | None = None
    raw: str | None = None
    salt: str | None = None
    asker: str | None = None
    """The `attempt_id` of the call that was granted the key. A reset can replay an old answer."""

    def repeats_call_of(self, asker: KeyOwner) -> bool:
        """The key is taken by an equal call of the asker's own run, perhaps one that a reset has undone."""
        other = self.other
        return other is not None and other.shares_run_with(asker) and other.fingerprint == asker.fingerprint
