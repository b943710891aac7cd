"""For each stage at which a call waits for work: starting its activity, and reading a failure of it."""

import asyncio
from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import limits, names
from toolbridge.records.calls import Finding, Policy
from toolbridge.records.children import Account
from toolbridge.records.keys import KeyAnswer, KeyChange, KeyTask
from toolbridge.records.state import OpenCall, Stage
from toolbridge.records.tasks import Report, ResultTask, Review, ReviewTask, ToolTask
from toolbridge.records.text import clip, cut, describe
from toolbridge.temporal.labels import label
from toolbridge.workflows import failures, priorities
from toolbridge.workflows.family import run_child
from toolbridge.workflows.journal import Journal

from . import keys, reset
from .completions import sender
from .inputs import ChildEnded, Input, Postponed

# A frozen worker's open polls can take an attempt and lose it, for up to a minute. Ten attempts last longer.
# A hook that itself fails is given up sooner, by its activity.
HOOK_RETRIES = RetryPolicy(maximum_attempts=10, maximum_interval=timedelta(seconds=8))
_KEY_RETRIES = RetryPolicy(maximum_attempts=30, maximum_interval=timedelta(seconds=15))
_UNTIL_IT_HAS_ENDED = RetryPolicy(maximum_attempts=3000, maximum_interval=timedelta(seconds=30))  # a day
_ONE_ATTEMPT = RetryPolicy(maximum_attempts=1)  # so that the workflow sees every outcome
_REMEMBERED_CHARS = 20_000


def title(call: OpenCall) -> str:
    return f"Step {call.record.step} · {describe(call.record.tool, call.record.arguments)}"


class Executor(ABC):
    """One piece of work for one call. What its activity returns is an input to the call's machine."""

    def __init__(self, journal: Journal, call: OpenCall) -> None:
        assert call.policy is not None
        self._journal, self._call, self._record = journal, call, call.record
        self._policy: Policy = call.policy
        self.queue_timeout = journal.exchange.settings.queue_timeout

    @property
    def queue(self) -> str | None:
        """`None` is the run's own."""
        return self._journal.exchange.settings.calls_queue

    @abstractmethod
    def start(self) -> "asyncio.Future[Any]": ...

    @abstractmethod
    def failed(self, error: ActivityError) -> Input: ...

    def _start(self, activity: str, task: object, summary: str, **options: Any) -> "asyncio.Future[Any]":
        hook_time = self._journal.exchange.settings.hook_time
        usual: dict[str, Any] = {
            "task_queue": self.queue,
            "priority": priorities.CALL,
            "start_to_close_timeout": self._policy.timeout + failures.GRACE + (hook_time or timedelta(0)),
            "heartbeat_timeout": failures.HEARTBEAT_TIMEOUT,
            "retry_policy": HOOK_RETRIES,
        }
        return workflow.start_activity(activity, task, summary=label(summary), **usual | options)

    def _note(self, text: str) -> None:
        self._journal.add("notice", call_id=self._record.id, text=text)

    @property
    def _max_result_chars(self) -> int:
        return min(
            self._policy.max_result_chars, limits.RESULT_CHARS_PER_TURN // len(self._journal.state.calls)
        )

    @property
    def _about(self) -> dict[str, Any]:
        record = self._record
        return {
            "scope": self._journal.call_scope(),
            "call_id": record.id,
            "tool": record.tool,
            "key": self._call.key,
        }


class ReviewExecutor(Executor):
    def start(self) -> "asyncio.Future[Any]":
        call = self._call
        args = (call.undecided[0].args or {}) if call.undecided else self._record.arguments
        task = ReviewTask(**self._about, args=args, edited=call.edited or bool(call.undecided))
        id = f"{self._record.id}-review"
        return self._start(names.REVIEW, task, f"Review: {title(call)}", result_type=Review, activity_id=id)

    def failed(self, error: ActivityError) -> Input:
        """The gate fails closed."""
        self._note(f"The review failed. {failures.why(error)}")
        return Review(status="refused", text="Not run: the call could not be prepared for review.")


class KeyExecutor(Executor):
    def start(self) -> "asyncio.Future[Any]":
        task = self.task()
        return self._start(
            names.CLAIM,
            task,
            f"Key ({task.change.action}): {title(self._call)}",
            result_type=KeyAnswer,
            activity_id=f"{self._record.id}-key",
            start_to_close_timeout=timedelta(seconds=60),
            retry_policy=_KEY_RETRIES,
        )

    def task(self) -> KeyTask:
        call = self._call
        assert self._policy.remember is not None
        change = KeyChange(
            action="begin" if call.stage is Stage.MARKING else "claim",
            claimant=keys.claimant(self._journal, call),
            remember=self._policy.remember,
            at=self._journal.now(),
            cleared=call.cleared_claimant,
        )
        if call.stage is Stage.RELEASING:
            change.action = keys.last_word(self._journal.state, call)
        if change.action == "done":
            change.claimant = call.inherited or change.claimant
            change.result = cut(self._record.result, _REMEMBERED_CHARS)
        key, instead_of = (call.edit_review.key, call.key) if call.edit_review else (call.key, None)
        return KeyTask(
            tool=self._record.tool, key=key or "", tree=call.key_tree, change=change, instead_of=instead_of
        )

    def failed(self, error: ActivityError) -> Input:
        self._note(f"The key's holder did not answer. {failures.why(error)}")
        return KeyAnswer(status="failed")


class _OnToolsQueue(Executor):
    @property
    def queue(self) -> str | None:
        # On the run's own queue, a read starts at once on the worker that asks for it.
        plain_read = self._policy.effect == "read" and not self._policy.gated
        return self._policy.queue or (None if plain_read else super().queue)

    def _task(self) -> ToolTask:
        call, policy, state = self._call, self._policy, self._journal.state
        retried_since = call.first_try_at if call.unknown_since else None
        return ToolTask(
            **self._about,
            **reset.task_fields(state, call),
            args=self._record.arguments,
            effect=policy.effect,
            timeout=policy.timeout,
            attempt=len(self._record.attempts) + (call.stage is Stage.RUNNING),
            max_result_chars=self._max_result_chars,
            grant=call.grant,
            not_after=retried_since and retried_since + reset.KEY_LIFETIME,
            first=not call.unknown_since or None,
            edited=call.edited or None,
            gate_confirmed=call.gate_confirmed,
            key_marked=(call.holding == "marked" and not call.key_tree) or None,
            agent=policy.agent,
        )


class ReconcileExecutor(_OnToolsQueue):
    def start(self) -> "asyncio.Future[Any]":
        return self._start(
            names.RECONCILE,
            self._task(),
            f"Did it happen? {title(self._call)}",
            result_type=Finding,
            activity_id=f"{self._record.id}-reconcile",
            schedule_to_start_timeout=self.queue_timeout,
        )

    def failed(self, error: ActivityError) -> Input:
        return Finding(status="unknown", text=failures.why(error))


class AttemptExecutor(_OnToolsQueue):
    def start(self) -> "asyncio.Future[Any]":
        kinds, is_read = workflow.ActivityCancellationType, self._policy.effect == "read"
        approvers = " and ".join(self._record.approved_by)
        return self._start(
            self._record.tool,
            self._task(),
            f"Approved by {approvers}: {title(self._call)}" if approvers else title(self._call),
            result_type=Report,
            activity_id=self._record.id,
            schedule_to_start_timeout=self.queue_timeout,
            retry_policy=_ONE_ATTEMPT,
            cancellation_type=kinds.TRY_CANCEL if is_read else kinds.WAIT_CANCELLATION_COMPLETED,
        )

    def failed(self, error: ActivityError) -> Input:
        if not_begun := self._as_not_begun(error):
            believed = self._policy.effect == "read" or failures.never_began(error)
            if believed or not self._journal.patched("proof-of-no-start"):
                return not_begun
        cause = error.cause
        if isinstance(cause, ApplicationError) and cause.type == Report.__name__ and cause.details:
            return Report.model_validate(cause.details[0])
        return Report(status="unknown", text=clip(failures.why(error), limits.NOTE_CHARS))

    def _as_not_begun(self, error: ActivityError) -> Input | None:
        """What the failure says on its face. An interceptor's exception can look the same."""
        if failures.lacked_key(error):
            return Postponed(failures.why(error))
        if failures.unclaimed(error):
            queue = self._policy.queue or workflow.info().task_queue
            return Report(
                status="no_worker", text=f"Not run: no worker took it from the queue {queue!r} in time."
            )
        if failures.cancelled(error):
            return Report(status="not_started", text="Not run: the run is stopping.")
        if failures.not_found(error):
            return Report(status="not_started", text="Not run: this tool is no longer available.")
        return None


class AcceptExecutor(Executor):
    def start(self) -> "asyncio.Future[Any]":
        completion = self._call.completion
        assert completion is not None
        text = completion.error or completion.result or ""
        task = ResultTask(**self._about, args={}, max_result_chars=self._max_result_chars, text=text)
        summary, id = f"{sender(completion)} completed: {title(self._call)}", f"{self._record.id}-accept"
        return self._start(names.ACCEPT, task, summary, result_type=Report, activity_id=id)

    def failed(self, error: ActivityError) -> Input:
        """The guard fails closed, and the outcome stands."""
        self._note(f"The callback's result could not be checked. {failures.why(error)}")
        return Report(status="ok", text="[Its text is withheld, since it could not be checked.]")


class ChildExecutor(Executor):
    """While it is at work the run does not continue as new, which would cut the child off."""

    def start(self) -> "asyncio.Future[Any]":
        return asyncio.create_task(run_child(self._journal, self._call))

    def failed(self, error: ActivityError) -> Input:
        return ChildEnded()


class AccountExecutor(Executor):
    def start(self) -> "asyncio.Future[Any]":
        return self._start(
            names.ACCOUNT,
            ResultTask(
                **self._about, args={}, max_result_chars=self._max_result_chars, child=self._record.child
            ),
            f"What did it do? {title(self._call)}",
            result_type=Account,
            activity_id=f"{self._record.id}-account",
            start_to_close_timeout=timedelta(minutes=3),
            retry_policy=_UNTIL_IT_HAS_ENDED,
        )

    def failed(self, error: ActivityError) -> Input:
        why = f"What the agent did could not be read. {failures.why(error)}"
        return Account(unsure=[why], text=why)


EXECUTORS: dict[Stage, type[Executor]] = {
    Stage.CLAIMING: KeyExecutor,
    Stage.REVIEWING: ReviewExecutor,
    Stage.REVIEWING_EDIT: ReviewExecutor,
    Stage.CLAIMING_EDIT: KeyExecutor,
    Stage.MARKING: KeyExecutor,
    Stage.RUNNING: AttemptExecutor,
    Stage.ACCEPTING: AcceptExecutor,
    Stage.DELEGATED: ChildExecutor,
    Stage.ACCOUNTING: AccountExecutor,
    Stage.RECONCILING: ReconcileExecutor,
    Stage.RELEASING: KeyExecutor,
}
