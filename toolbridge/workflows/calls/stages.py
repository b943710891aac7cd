"""What each small machine is made of: stages, a rule for each, and executors for the work that they need."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.exceptions import ActivityError

from toolbridge.records import limits
from toolbridge.records.tasks import ResultTask
from toolbridge.records.undo import Undoing
from toolbridge.temporal.labels import label
from toolbridge.temporal.priorities import CALL_PRIORITY
from toolbridge.workflows.activities import GRACE, HEARTBEAT_TIMEOUT, HOOK_RETRIES

from . import untrusted

if TYPE_CHECKING:
    from .machine import CallMachine


class Stage(StrEnum):
    """What a call is waiting for. What has happened to it is in its attempts, and never in its stage."""

    READY = "ready"
    RESERVING = "reserving"
    COUNTING = "counting"
    REVIEWING = "reviewing"
    AWAITING_APPROVAL = "awaiting_approval"
    CHECKING = "checking"
    RECORDING = "recording"
    WRITING_INTENT = "writing_intent"
    RUNNING = "running"
    PAUSED = "paused"
    CHECKING_PAUSE = "checking_pause"
    AWAITING_CALLBACK = "awaiting_callback"
    GUARDING = "guarding"
    DELEGATED = "delegated"
    PLANNING = "planning"
    STEPPING = "stepping"
    TELLING = "telling"
    WITHDRAWING = "withdrawing"
    RECONCILING = "reconciling"
    IN_DOUBT = "in_doubt"
    SETTLING = "settling"
    RELEASING = "releasing"
    DONE = "done"


@dataclass(frozen=True)
class Tick:
    """The input that says that time has passed, or that something else in the run has moved."""


@dataclass(frozen=True)
class Rule:
    """One row of a machine's table."""

    inputs: Mapping[type, Callable[[CallMachine, Any], object]]
    """What each input does at this stage. A tick that is not listed does nothing."""
    executor: Callable[[CallMachine], Executor] | None = None
    """The work that the stage waits for. Its result is the next input."""
    alarm: str = ""
    """The label of the stage's timer, if it has one."""
    at_once: int | None = None
    """How many calls may have this work under way, if its input can be large."""


class Executor(ABC):
    """One piece of work for one call."""

    def __init__(self, call: CallMachine) -> None:
        self.call, self.journal = call, call.journal
        self.queue_timeout = call.journal.exchange.settings.queue_timeout

    @property
    def queue(self) -> str | None:
        """`None` is the run's own."""
        return self.journal.exchange.settings.calls_queue

    @abstractmethod
    def start(self) -> asyncio.Future[Any]: ...

    def result_of(self, returned: Any) -> object:
        """The input that stands for what the work returned."""
        return returned

    @abstractmethod
    def failed(self, error: ActivityError) -> object:
        """The input that stands for a failure of the work."""

    @property
    def unwanted(self) -> bool:
        """Whether to ask Temporal to cancel the work. Its outcome is still waited for."""
        return False

    def start_activity(self, name: str, task: object, summary: str, **options: Any) -> asyncio.Future[Any]:
        hook_time = self.journal.exchange.settings.hook_time or timedelta(0)
        usual: dict[str, Any] = {
            # An abandoned activity keeps its ID until its worker has heard, so each one gets its own.
            "activity_id": f"{self.call.record.id}-{name.rpartition('.')[2]}-{next(self.journal.numbers)}",
            "task_queue": self.queue,
            "priority": CALL_PRIORITY,
            "start_to_close_timeout": self.call.policy.timeout + GRACE + hook_time,
            "heartbeat_timeout": HEARTBEAT_TIMEOUT,
            "retry_policy": HOOK_RETRIES,
        }
        return workflow.start_activity(name, task, summary=label(summary), **usual | options)

    @property
    def result_limits(self) -> dict[str, Any]:
        """The fields that say in any task how much of its result is shown, and how much history may hold."""
        share = limits.RESULT_CHARS_PER_TURN // len(self.journal.state.calls)
        return {"max_result_chars": min(self.call.policy.max_result_chars, share), "max_kept_chars": share}

    @property
    def about(self) -> dict[str, Any]:
        """The fields that name the call in any task."""
        record, key = self.call.record, self.call.state.key
        scope = self.journal.call_scope()
        named: dict[str, Any] = {"scope": scope, "call_id": record.id, "tool": record.tool}
        named["exposed"] = untrusted.is_exposed(self.call) or None
        if record.saga or self.call.policy.undoable:
            named |= self._in_saga()
        return named | ({"key": key.digest, "salt": key.salt} if key else {})

    def _in_saga(self) -> dict[str, Any]:
        call, undo = self.call, self.call.state.undo
        outer = call.sibling(call.record.saga) if call.record.saga else None
        return {
            "saga": outer and outer.record.tool,
            "earlier": (outer and outer.state.saga and outer.state.saga.earlier) or None,
            "undoing": undo and Undoing(id=undo.effect.owner.attempt_id, result=undo.effect.result),
            "keeps_result": undo is None or None,
        }

    def result_task(self, **fields: Any) -> ResultTask:
        return ResultTask(**self.about, **self.result_limits, args={}, **fields)
