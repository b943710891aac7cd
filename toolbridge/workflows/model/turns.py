"""Getting one turn from a model: its attempts, and falling back to another model."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import limits, names
from toolbridge.records.messages import files_of
from toolbridge.records.text import clip
from toolbridge.records.turns import Turn, TurnFailure, TurnTask
from toolbridge.records.usage import Charge
from toolbridge.temporal.labels import label
from toolbridge.workflows.activities import (
    FIRST_TURN_PRIORITY,
    GRACE,
    LATER_TURN_PRIORITY,
    TURN_HEARTBEAT_TIMEOUT,
    MessageFailed,
    lacked_key,
    why,
)
from toolbridge.workflows.compat import Change
from toolbridge.workflows.run.billing import bill, over_budget
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.visibility import after_decisions
from toolbridge.workflows.run.waiting import Waiter

from .fallback import Fallback
from .steps import Steps
from .transcript import Transcript

_UNUSABLE_TURNS = 5
_MOST_JITTER = timedelta(seconds=30)


class Turns:
    """Asks the agent's models, in their fallback order, until one gives a turn."""

    def __init__(self, journal: Journal, transcript: Transcript, waiter: Waiter, steps: Steps) -> None:
        self._steps = steps
        self._told_unseen: set[tuple[str, str]] = set()
        self._journal, self._transcript, self._waiter = journal, transcript, waiter

    async def next(self, *, wrap_up: bool = False) -> Turn | None:
        """`None` if the run was halted, or went over its budget, first. Raises if no model answers."""
        journal, exchange = self._journal, self._journal.exchange
        settings = exchange.settings
        self._transcript.fit()
        phase: Literal["first", "later", "wrap_up"] = "later" if exchange.result.steps else "first"
        fallback = Fallback(len(settings.models), exchange.model, settings.model_patience)
        billed: Counter[int] = Counter()
        unusable: Counter[int] = Counter()
        while not (journal.halt or over_budget(journal)):
            exchange.model = fallback.model
            try:
                return await self._attempt("wrap_up" if wrap_up else phase)
            except ActivityError as error:
                failure, text = self._failed(error)
            if failure.hook_failed and journal.format.has(Change.FAILED_HOOK):
                raise MessageFailed(text, type="HookFailed")
            if failure.kind == "overflow" and self._transcript.make_room(
                "The model's context window overflowed"
            ):
                continue
            # An outage is ridden out, but not a model that keeps giving or billing for unusable turns.
            billed[exchange.model] += (has_usage := bool(failure.charge and failure.charge.usage))
            unusable[exchange.model] += has_usage or bool(failure.persistent)
            final = (
                failure.kind != "transient"
                or billed[exchange.model] >= _UNUSABLE_TURNS
                or (
                    unusable[exchange.model] >= _UNUSABLE_TURNS
                    and journal.format.has(Change.UNREADABLE_REPLIES)
                )
            )
            at = fallback.after_failure(workflow.now(), final=final, retry_after=failure.retry_after)
            if at is None:
                alone = journal.state.idle_timeout and journal.format.has(Change.UNANSWERED_MESSAGE)
                failed = MessageFailed if alone else ApplicationError
                raise failed(f"No model answered. {text}", type="ModelUnreachable")
            await self._rest_until(at)
        return None

    async def _rest_until(self, at: datetime) -> None:
        """Wake a little late, so that runs that failed together do not all ask again together.

        Only the timer's length is random, which replay does not compare.
        """
        late = at + min((at - workflow.now()) / 2, _MOST_JITTER) * workflow.random().random()
        alarm = min(late, self._journal.exchange.deadline or late)
        while workflow.now() < at and not self._journal.halt:
            await self._waiter.until(lambda: self._journal.interrupted, {alarm: "Retry the model"})

    async def _attempt(self, phase: Literal["first", "later", "wrap_up"]) -> Turn | None:
        journal, state, exchange = self._journal, self._journal.state, self._journal.exchange
        step = state.step + 1
        hook_time = exchange.settings.hook_time or timedelta(0)  # besides a minute for the `key` hooks
        known, new = self._transcript.delta()
        activity = workflow.start_activity(
            names.MODEL,
            TurnTask(
                scope=journal.scope(),
                step=step,
                model=exchange.model,
                phase=phase,
                known=known,
                new=new,
                chat=bool(state.idle_timeout) or None,
                choices=exchange.choices,
                known_briefing=state.briefing.digest if state.briefing else None,
            ),
            result_type=Turn,
            activity_id=f"{step}-model",
            summary=label(f"Step {step} · {self._model}{after_decisions(journal)}"),
            start_to_close_timeout=exchange.settings.model_timeout + 6 * GRACE + 2 * hook_time,
            heartbeat_timeout=TURN_HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            priority=FIRST_TURN_PRIORITY if phase == "first" else LATER_TURN_PRIORITY,
        )
        if not await self._waiter.finished(activity, unless=lambda: journal.interrupted):
            if journal.interrupted:
                state.step = step  # its activity keeps this ID until its worker has heard
            self._retry("The model's turn was abandoned.", self._lost_charge())
            return None
        turn: Turn = activity.result()
        state.step, state.briefing = step, turn.briefing or state.briefing
        self._steps.note(state)
        exchange.result.steps += 1
        bill(journal, turn.charge, answered=True)
        self._tell_of_unseen(turn.unseen or {})
        self._transcript.append(turn.message)
        self._transcript.mark_cached()
        journal.add(
            "turn", text=turn.message.text, calls=turn.message.calls, charge=turn.charge, latency=turn.latency
        )
        return turn

    def _tell_of_unseen(self, reasons: dict[str, str]) -> None:
        """Once for each file, though every later turn lacks it too."""
        for message in self._journal.state.messages if reasons else ():
            for file in files_of(message):
                if (reason := reasons.get(file.digest)) and (file.digest, reason) not in self._told_unseen:
                    self._told_unseen.add((file.digest, reason))
                    self._journal.add("notice", text=f"The model was not shown {file.name!r}: {reason}.")

    def _failed(self, error: ActivityError) -> tuple[TurnFailure, str]:
        cause = error.cause
        if isinstance(cause, ApplicationError) and cause.type == TurnFailure.__name__:
            failure = TurnFailure.model_validate(cause.details[0])
            if failure.charge:
                bill(self._journal, failure.charge, answered=False)
        else:
            failure = TurnFailure(kind="transient", charge=None if lacked_key(error) else self._lost_charge())
        text = clip(f"{self._model}: {why(error)}", limits.NOTE_CHARS)
        self._retry(text, failure.charge)
        return failure, text

    @property
    def _model(self) -> str:
        exchange = self._journal.exchange
        return exchange.settings.models[exchange.model]

    def _retry(self, text: str, charge: Charge | None) -> None:
        self._journal.add("retry", text=text, charge=charge, model=self._model)

    def _lost_charge(self) -> Charge:
        charge = Charge(model=self._model, day=workflow.now().date())
        bill(self._journal, charge, answered=False)
        return charge
