"""The pause machine: a call that its worker found paused waits, and then goes on as any first attempt."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import Record, digest
from toolbridge.records.callbacks import Wait
from toolbridge.records.pauses import Pause, PauseCheck
from toolbridge.records.text import clip

from .stages import Executor, Rule, Stage, Tick

if TYPE_CHECKING:
    from .machine import CallMachine

_SHORTEST, _LONGEST = timedelta(seconds=3), timedelta(minutes=5)


class PauseState(Record):
    pause: Pause
    since: datetime


@dataclass(frozen=True)
class Resumed:
    """The input that says that some pause has been lifted."""


def begin(call: CallMachine, pause: Pause) -> None:
    """Its key is unmarked first, or ending the run would leave a doubt about an attempt that never began."""
    call.state.pause = PauseState(pause=pause, since=call.now())
    call.note(f"{call.record.tool} waits: {_note(pause)}")
    call.hand_back()


def wait(call: CallMachine) -> None:
    """Each call looks again at a time of its own, in case nothing wakes it."""
    assert call.state.pause is not None
    spread = 1 + int(digest(call.journal.workflow_id, call.record.id)[:2], 16) / 256
    pause = min(max((call.now() - call.state.pause.since) / 2, _SHORTEST), _LONGEST)
    call.enter(Stage.PAUSED, until=call.now() + pause * spread)


def open_waits(call: CallMachine) -> list[Wait]:
    if not (state := call.state.pause) or call.stage not in RULES:
        return []
    about = {"workflow_id": call.journal.workflow_id, "call_id": call.record.id, "tool": call.record.tool}
    return [Wait.model_validate({**about, "note": _note(state.pause), "until": state.since, "paused": True})]


def _note(pause: Pause) -> str:
    return clip(f"{pause.by} paused it. {pause.reason}".strip(), 300)


def _is_pointless(call: CallMachine) -> bool:
    return bool(call.halt) or call.has_evidence


def _keep_waiting(call: CallMachine, given: Tick | Resumed) -> None:
    if _is_pointless(call):
        call.state.pause = None
        call.hand_back()
    elif call.due or isinstance(given, Resumed):
        call.enter(Stage.CHECKING_PAUSE)


def _checked(call: CallMachine, check: PauseCheck) -> None:
    assert call.state.pause is not None
    if check.pause:
        call.state.pause.pause = check.pause
        return wait(call)
    call.state.pause = None
    call.note(f"{call.record.tool} is no longer paused.")
    return call.hand_back()


class CheckExecutor(Executor):
    def start(self) -> asyncio.Future[Any]:
        task = self.result_task()
        return workflow.start_local_activity(
            names.CHECK_PAUSE,
            task.pause_subject(self.call.journal.workflow_id, acts=self.call.policy.acts),
            result_type=PauseCheck,
            summary="Is it still paused?",
            start_to_close_timeout=timedelta(seconds=8),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )

    def failed(self, error: ActivityError) -> object:
        assert self.call.state.pause is not None
        return PauseCheck(pause=self.call.state.pause.pause)


RULES = {
    Stage.PAUSED: Rule({Tick: _keep_waiting, Resumed: _keep_waiting}, alarm="Look at the pause again"),
    Stage.CHECKING_PAUSE: Rule({PauseCheck: _checked}, CheckExecutor),
}
