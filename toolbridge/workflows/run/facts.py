"""What a run learns from its worker and not from its history: signatures, the store, and resets.

Each answer is written into history, so that any replay gets the same one with no keys and no settings.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from temporalio import workflow

from toolbridge.records.decisions import Decision
from toolbridge.records.signatures import SIGNATURE_ERRORS, SignatureError, Subject
from toolbridge.workflows.markers import marked

if TYPE_CHECKING:
    from .state import State

Check = Callable[[Subject, Decision], SignatureError | None]


@dataclass(frozen=True)
class WorkerRules:
    check: Check | None = None
    """Set if only signed decisions count."""
    archives: bool = False


rules: ContextVar[WorkerRules] = ContextVar("rules")
"""Set by an interceptor. A worker without it cannot judge a decision, and fails the task."""


class Facts:
    """The agent's settings record the worker's rules once for each message. A marker records the rest."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._decisions = self._records = 0

    def signature_error_in(self, subject: Subject, decision: Decision) -> SignatureError | None:
        """A decision counts only if history says that it was verified, or that nobody had to sign."""
        self._decisions += 1
        anyone = self._state.exchange and self._state.exchange.settings.trusts_anyone
        if workflow.unsafe.is_replaying():
            possible = ["verified", "not-needed", *SIGNATURE_ERRORS]
        elif check := rules.get().check:
            possible = [check(subject, decision) or "verified"]
        else:
            possible = [] if anyone else ["not-needed"]
        found = next((fact for fact in possible if marked(f"signature-{self._decisions}-{fact}")), None)
        if found is None:
            return None if anyone else "unsigned"
        return next((error for error in SIGNATURE_ERRORS if error == found), None)

    def archives(self) -> bool:
        assert self._state.exchange is not None
        settings = self._state.exchange.settings
        if not settings.archives and (workflow.unsafe.is_replaying() or rules.get().archives):
            self._records += 1
            # The worker has been given a store since this message began.
            settings.archives = marked(f"store-{self._records}")
        return bool(settings.archives)


class ResetWatch:
    """Sets `state.reset_at` when Temporal has reset the run, at the same point of every replay."""

    def __init__(self, state: State, wake: Callable[[], None]) -> None:
        self._state, self._wake = state, wake
        self._noticed_seed: int | None = None
        if _may_be_reset_execution():
            self._watching, loop = asyncio.create_task(self._watch()), asyncio.get_running_loop()
            # The SDK tries no condition after a new seed, unless it has something else to run.
            workflow.register_random_seed_callback(lambda _: state.format and loop.call_soon(lambda: None))  # type: ignore[arg-type]

    def look(self) -> None:
        # The marker is missing throughout the replayed part, and is written in the first task after it.
        if self._noticed_seed is None:
            task = workflow.info().get_current_history_length()
            if not (_may_be_reset_execution() and marked(f"reset-{task}")):
                return
        if self._noticed_seed != (seed := workflow.random_seed()):  # each reset gives a new seed
            self._noticed_seed, self._state.reset_at = seed, workflow.now()
            self._state.branched_at = self._state.branched_at or workflow.info().workflow_start_time
            self._wake()

    async def _watch(self) -> None:
        """For a run that nothing else would wake, such as one that waits for a person."""
        while True:
            await _next_seed()
            self.look()


def _may_be_reset_execution() -> bool:
    """A client's replayer gives every execution its original run ID, so there only history can tell."""
    info = workflow.info()
    return info.run_id != info.original_execution_run_id or workflow.unsafe.is_replaying()


async def _next_seed() -> None:
    seed = workflow.random_seed()
    await workflow.wait_condition(lambda: workflow.random_seed() != seed)
