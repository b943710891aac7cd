"""A tool's options, checked."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypedDict, get_args

from toolbridge.records.base import digest
from toolbridge.records.calls import Effect, Policy
from toolbridge.records.handoffs import Transfer
from toolbridge.records.keys import REMEMBERED_FOR
from toolbridge.records.limits import RESULT_CHARS, SHOWN_CHARS

from .approval import Approval, Args, Hook, RunHook
from .callables import Target
from .context import Pending
from .limit import Limit, require_distinct
from .old_key import OldKey
from .options import require_count, require_duration, require_hook
from .parameters import Parameters
from .undo import Undo, UndoFunction

# A frozen worker can lose six attempts: the one that it holds, and one for each of its five open polls.
# So an idempotent tool gets seven.
_DEFAULT_ATTEMPTS = {"read": 3, "idempotent": 7, "once": 3}


class OptionsFor(TypedDict, Generic[Args], total=False):
    """A tool's options, with hooks that take `Args`."""

    effect: Effect
    approval: bool | Approval[Args] | None
    reconcile: Hook[Args, object] | None
    settle: timedelta | None
    key: Hook[Args, object] | None
    remember: timedelta | None
    old_key: OldKey | None
    limits: Sequence[Limit]
    undo: UndoFunction | Undo | None
    untrusted: bool
    sends: bool
    safe_if: Hook[Args, bool] | None
    enabled: RunHook[bool] | None
    queue: str | None
    timeout: timedelta
    attempts: int | None
    max_result_chars: int
    strict: bool


ToolOptions: TypeAlias = OptionsFor[Any]


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """All that was declared of a tool, for the layers that plan, review and run its calls."""

    fn: Callable[..., Any]
    parameters: Parameters
    resource: AbstractAsyncContextManager[object] | None = None
    """What a worker holds open for as long as it serves the tool."""
    agent: Any = None
    """The `Agent` that it runs as a child."""
    steps: tuple[Any, ...] = ()
    """The tools of a saga."""
    undoes: Any = None
    """The tool whose effect it takes back."""
    transfer: Transfer | None = None
    effect: Effect = "once"
    approval: bool | Approval[Any] | None = None
    reconcile: Hook[Any, object] | None = None
    settle: timedelta | None = None
    key: Hook[Any, object] | None = None
    remember: timedelta | None = None
    old_key: OldKey | None = None
    limits: Sequence[Limit] = ()
    undo: UndoFunction | Undo | None = None
    untrusted: bool = False
    sends: bool = False
    safe_if: Hook[Any, bool] | None = None
    enabled: RunHook[bool] | None = None
    queue: str | None = None
    timeout: timedelta = timedelta(seconds=30)
    attempts: int | None = None
    max_result_chars: int = SHOWN_CHARS
    strict: bool = False

    def __post_init__(self) -> None:
        if self.effect not in get_args(Effect):
            raise ValueError(f"effect must be 'read', 'idempotent' or 'once', not {self.effect!r}")
        if not isinstance(self.approval, bool | Approval | None):
            raise TypeError("approval must be True or an Approval; pass a condition as Approval(when=...)")
        if self.effect == "read" and (self.key or self.reconcile or self.undo):
            raise ValueError("key, reconcile and undo are for tools with effects, and this one is a read")
        if self.settle is not None:
            if self.reconcile is None:
                raise ValueError("settle means nothing without reconcile")
            if self.settle != timedelta(0):
                require_duration("settle", self.settle)
        if self.remember is not None:
            if self.key is None:
                raise ValueError("remember needs a key, which names what must happen once")
            require_duration("remember", self.remember)
        if self.old_key is not None and not (self.key and isinstance(self.old_key, OldKey)):
            raise TypeError("old_key must be an OldKey, and needs a key")
        if not (isinstance(self.untrusted, bool) and isinstance(self.sends, bool)):
            raise TypeError("untrusted and sends must be True or False; pass a condition as safe_if=")
        if self.safe_if and self.effect == "read" and not self.sends:
            raise ValueError("safe_if is for a tool with effects, or a read with sends=True")
        require_distinct("limits", self.limits, Limit)
        if self.queue is not None and not (
            isinstance(self.queue, str) and 0 < len(self.queue.strip()) <= 200
        ):
            raise ValueError(f"queue must be a task queue's name, not {self.queue!r}")
        require_hook("enabled", self.enabled, ("ctx",))
        require_hook("safe_if", self.safe_if)
        require_hook("key", self.key)
        require_hook("reconcile", self.reconcile)
        require_duration("timeout", self.timeout)
        require_count("attempts", 1 if self.attempts is None else self.attempts, most=100)
        require_count("max_result_chars", self.max_result_chars, most=RESULT_CHARS)

    @cached_property
    def gate(self) -> Approval[Any] | None:
        return Approval() if self.approval is True else self.approval or None

    @property
    def can_do_harm(self) -> bool:
        """Whether untrusted text could act, or get data out, through it."""
        return (self.policy.acts or self.sends) and not self.undoes

    def is_gated(self, exposed: bool | None) -> bool:
        return self.gate is not None or bool(exposed and self.can_do_harm)

    @property
    def may_be_reviewed(self) -> bool:
        return self.gate is not None or any(limit.over for limit in self.limits)

    @cached_property
    def limit_rules(self) -> str | None:
        rules = sorted(
            (each.name, each.shared, each.per is None, each.caps.to_json().decode()) for each in self.limits
        )
        return digest(rules)[:16] if rules else None

    @cached_property
    def policy(self) -> Policy:
        return Policy(
            effect=self.effect,
            gated=self.gate is not None,
            timeout=self.timeout,
            attempts=self.attempts or _DEFAULT_ATTEMPTS[self.effect],
            max_result_chars=self.max_result_chars,
            queue=self.queue,
            reconciles=self.reconcile is not None,
            settle=self.settle,
            remember=self.remember or (REMEMBERED_FOR if self.key else None),
            waits=(not (self.agent or self.steps) and Target(self.fn).may_return(Pending)) or None,
            agent=self.agent and self.agent.name,
            undoable=self.undo is not None or None,
            steps=[step.name for step in self.steps] or None,
            limited=bool(self.limits) or None,
            untrusted=self.untrusted or None,
            sends=self.sends or None,
            transfer=self.transfer,
        )
