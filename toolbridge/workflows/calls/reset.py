"""All that a run does about a Temporal reset.

A reset rewinds a run and not the world, so from then on any call with effects may have run before. The
workflow notices the reset here. An attempt may have been scheduled before that, so its activity also compares
run IDs, and reports the status `reset`.
"""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import workflow

from toolbridge.records.state import OpenCall, State

KEY_LIFETIME = timedelta(hours=23)  # payment APIs forget a key after 24
WARNING = "The run was reset, so this call may have run before."


def may_have_run_before(state: State, call: OpenCall) -> bool:
    if state.reset_at is None or call.policy is None or call.policy.effect == "read":
        return False
    return call.cleared_at is None or call.cleared_at < state.reset_at


def found_by_attempt(call: OpenCall) -> bool:
    """An attempt has met a reset, and nobody has since found that the call did not happen."""
    return call.reset != call.cleared_reset


def hides_from_reconcile(state: State, call: OpenCall) -> bool:
    """With no `key`, the same thing may have been done in other words, and so under another reference."""
    return call.key is None and may_have_run_before(state, call)


def task_fields(state: State, call: OpenCall) -> dict[str, Any]:
    """What an attempt's activity needs in order to notice a reset."""
    undone_since = state.branched_at if state.reset else workflow.info().workflow_start_time
    return {
        "original_run_id": workflow.info().original_execution_run_id,
        "reset": state.reset,
        "cleared_reset": call.cleared_reset,
        "key_protects_until": undone_since and undone_since + KEY_LIFETIME,
    }


def carried(state: State) -> State:
    """For continue-as-new. The run ID differs between replays, so it may go only into the next input."""
    if not _is_reset_execution():
        return state
    info = workflow.info()
    branched_at = state.branched_at if state.reset else info.workflow_start_time
    return state.model_copy(update={"reset": info.run_id, "branched_at": branched_at})


def _is_reset_execution() -> bool:
    """True for the part before the reset as well, so the workflow must not branch on this alone."""
    info = workflow.info()
    return info.run_id != info.original_execution_run_id


def _may_be_reset_execution() -> bool:
    """A client's replayer gives every execution its original run ID, so there only history can tell."""
    return _is_reset_execution() or workflow.unsafe.is_replaying()


class ResetWatch:
    """Sets `state.reset_at`, at the same point of every replay."""

    def __init__(self, state: State, wake: Callable[[], None]) -> None:
        self._state, self._wake = state, wake
        self._noticed_seed: int | None = None
        if _may_be_reset_execution():
            self._watching = asyncio.create_task(self._watch())

    def look(self) -> None:
        # A patch is refused throughout the replayed part, and granted in the first task after the reset.
        if self._noticed_seed is None:
            task = workflow.info().get_current_history_length()
            if not (_may_be_reset_execution() and workflow.patched(f"reset-{task}")):
                return
        if self._noticed_seed != (seed := workflow.random_seed()):  # each reset gives a new seed
            self._noticed_seed, self._state.reset_at = seed, workflow.now()
            self._wake()

    async def _watch(self) -> None:
        """For a run that nothing else would wake, such as one that waits for a person."""
        while True:
            await _next_seed()
            self.look()


async def _next_seed() -> None:
    seed = workflow.random_seed()
    await workflow.wait_condition(lambda: workflow.random_seed() != seed)
