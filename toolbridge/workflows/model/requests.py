"""Asking a model, for any purpose. Every request is made, billed and retried here."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import limits, names
from toolbridge.records.events import ABANDONED
from toolbridge.records.parts import Spans
from toolbridge.records.text import clip
from toolbridge.records.turns import Phase, SummaryTask, Turn, TurnFailure, TurnTask
from toolbridge.records.usage import Charge
from toolbridge.temporal.labels import label
from toolbridge.temporal.priorities import BATCH, FIRST_TURN_PRIORITY, LATER_TURN_PRIORITY
from toolbridge.workflows.activities import (
    GRACE,
    HEARTBEAT_TIMEOUT,
    MessageFailed,
    abandon,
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
_VAGUE_FAILURES = 3
_MISSES = 3
_MOST_JITTER = timedelta(seconds=30)


@dataclass(frozen=True)
class Ask:
    """What a request is for. With neither `summary` nor `probe`, it is for the conversation's next turn."""

    phase: Phase = "later"
    summary: SummaryTask | None = None
    probe: Spans | None = None

    @property
    def aside(self) -> str | None:
        return "summary" if self.summary else None if self.probe is None else "probe"


@dataclass(frozen=True)
class Refusal:
    """A model will not take a request, for its size or perhaps for something in it."""

    model: int
    text: str
    overflow: bool = False
    vague: bool = False
    """It has only failed again and again, which may be an outage."""


class Halted(Exception):
    """The run was halted, or went over its budget, before a model answered."""


class CutOff(Halted):
    """An interrupt or a cancellation stopped a turn, of which the user had seen this much."""

    def __init__(self, text: str, charge: Charge, latency: timedelta) -> None:
        super().__init__()
        self.text, self.charge, self.latency = text, charge, latency


class AgentMissing(Exception):
    """Workers keep lacking the agent that the run was handed to, so a deploy may have removed it."""


class Unanswered(Exception):
    """No model gave a turn. `text` is the last failure."""

    def __init__(self, text: str, refusal: Refusal | None) -> None:
        super().__init__(text)
        self.text, self.refusal = text, refusal


class Requests:
    def __init__(self, journal: Journal, transcript: Transcript, waiter: Waiter, steps: Steps) -> None:
        self._steps = steps
        self._journal, self._transcript, self._waiter = journal, transcript, waiter

    async def ask(
        self,
        ask: Ask,
        *,
        only: int | None = None,
        patience: timedelta = timedelta.max,
        make_room: Callable[[Refusal], Awaitable[bool]] | None = None,
    ) -> Turn:
        """Ask the agent's models in their fallback order, or `only` one. Raises `Halted` or `Unanswered`."""
        journal, exchange = self._journal, self._journal.exchange
        count = len(exchange.settings.models)
        order = [(exchange.model + offset) % count for offset in range(count)] if only is None else [only]
        fallback = Fallback(order, min(patience, exchange.settings.model_patience))
        billed: Counter[int] = Counter()
        unusable: Counter[int] = Counter()
        vague: Counter[int] = Counter()
        refusals: list[Refusal] = []
        began, misses = workflow.now(), 0
        while not (journal.halt or over_budget(journal)):
            model = fallback.model
            exchange.model = exchange.model if ask.aside else model
            try:
                return await self._send(ask, model)
            except ActivityError as error:
                failure, text = self._failed(ask, model, error)
            if failure.kind == "budget":
                await self._wait_for_budget(failure, text, workflow.now() - began)
                continue
            if failure.hook_failed and journal.format.has(Change.FAILED_HOOK):
                raise MessageFailed(text, type="HookFailed")
            misses += bool(failure.agent_missing and journal.state.handed_to)
            if misses == _MISSES:
                raise AgentMissing
            if failure.is_refusal:
                refusal = Refusal(model, text, overflow=failure.kind == "overflow")
                if refusal.overflow and make_room and await make_room(refusal):
                    continue
                refusals.append(refusal)
            vague[model] += bool(failure.vague)
            suspect = failure.vague and vague[model] == _VAGUE_FAILURES
            if suspect and make_room and await make_room(Refusal(model, text, vague=True)):
                vague[model] = 0
                continue
            # An outage is ridden out, but not a model that keeps giving or billing for unusable turns.
            billed[model] += (has_usage := bool(failure.charge and failure.charge.usage))
            unusable[model] += has_usage or bool(failure.persistent)
            final = (
                failure.kind != "transient"
                or billed[model] >= _UNUSABLE_TURNS
                or (unusable[model] >= _UNUSABLE_TURNS and journal.format.has(Change.UNREADABLE_REPLIES))
            )
            at = fallback.after_failure(workflow.now(), final=final, retry_after=failure.retry_after)
            if at is None:
                raise Unanswered(text, refusals[0] if refusals else None)
            await self._rest_until(at)
        raise Halted

    async def _wait_for_budget(self, failure: TurnFailure, text: str, waited: timedelta) -> None:
        if failure.retry_after:
            await self._rest_until(workflow.now() + min(failure.retry_after + waited / 4, _MOST_JITTER))
        else:
            self._journal.exchange.out_of_budget = True
            self._journal.add("notice", text=text)

    async def _rest_until(self, at: datetime) -> None:
        """Wake a little late, so that runs that failed together do not all ask again together.

        Only the timer's length is random, which replay does not compare.
        """
        late = at + min((at - workflow.now()) / 2, _MOST_JITTER) * workflow.random().random()
        alarm = min(late, self._journal.exchange.deadline or late)
        while workflow.now() < at and not self._journal.halt:
            await self._waiter.until(lambda: self._journal.interrupted, {alarm: "Retry the model"})

    async def _send(self, ask: Ask, model: int) -> Turn:
        """One request to one model."""
        journal, began = self._journal, workflow.now()
        step = journal.state.step + 1
        activity = self._start(ask, model, step)
        await self._waiter.wait_for(activity, unless=lambda: journal.interrupted)
        interrupted_turn = (journal.interrupted or journal.cancelled) and not ask.aside
        seen = await self._text_seen(activity, step) if interrupted_turn else ""
        if activity.done():
            turn: Turn = activity.result()
            bill(journal, turn.charge, answered=True)
            return turn
        abandon(activity)
        if interrupted_turn and (journal.interrupted or seen.strip()):
            journal.state.step = step  # its activity keeps this ID until its worker has heard
        charge = self._lost_charge(model)
        if seen.strip():
            raise CutOff(seen, charge, workflow.now() - began)
        self._note_no_turn(ask)
        journal.add("retry", text=ABANDONED, charge=charge, model=self._name(model))
        raise Halted

    def _start(self, ask: Ask, model: int, step: int) -> "asyncio.Future[Any]":
        journal, state, exchange = self._journal, self._journal.state, self._journal.exchange
        hook_time = exchange.settings.hook_time or timedelta(0)  # besides a minute for the `key` hooks
        known, new = self._transcript.delta()
        purpose = f" · {ask.aside}" if ask.aside else after_decisions(journal)
        agent = f"{state.active_agent} · " if state.handed else ""
        return workflow.start_activity(
            names.MODEL,
            TurnTask(
                scope=journal.scope(),
                step=step,
                own_step=state.own_steps + 1 if state.handed else None,
                model=model,
                phase=ask.phase,
                known=known,
                new=new,
                chat=bool(state.idle_timeout) or None,
                batch=workflow.info().priority.priority_key == BATCH or None,
                choices=exchange.choices,
                known_briefing=state.briefing.digest if state.briefing else None,
                has_long_texts=bool(state.long_texts) or None,
                summary=ask.summary,
                probe=ask.probe,
            ),
            result_type=Turn,
            activity_id=f"{step}-{ask.aside}-{next(journal.numbers)}" if ask.aside else f"{step}-model",
            summary=label(f"Step {step} · {agent}{self._name(model)}{purpose}"),
            start_to_close_timeout=exchange.settings.model_timeout + 6 * GRACE + 2 * hook_time,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            priority=FIRST_TURN_PRIORITY if ask.phase == "first" else LATER_TURN_PRIORITY,
        )

    async def _text_seen(self, activity: "asyncio.Future[Any]", step: int) -> str:
        """Readers get live text from the activity's heartbeat, so the latest one has all that they saw."""
        if activity.done() or not self._journal.format.has(Change.CUT_OFF_ANSWER):
            return ""
        reading = workflow.start_local_activity(
            names.LIVE_TEXT,
            f"{step}-model",
            summary="Read what the model had written",
            start_to_close_timeout=timedelta(seconds=3),
            retry_policy=RetryPolicy(maximum_attempts=2),
        )
        while not reading.done():  # even in a run that is cancelled
            await self._waiter.until(reading.done)
        if reading.exception():
            return ""
        if (text := reading.result()) is None:  # the turn has just ended, and its result is on its way
            await self._waiter.wait_for(activity)
        return text or ""

    def _failed(self, ask: Ask, model: int, error: ActivityError) -> tuple[TurnFailure, str]:
        cause = error.cause
        if isinstance(cause, ApplicationError) and cause.type == TurnFailure.__name__:
            failure = TurnFailure.model_validate(cause.details[0])
            if failure.charge:
                bill(self._journal, failure.charge, answered=False)
        else:
            failure = TurnFailure(
                kind="transient", charge=None if lacked_key(error) else self._lost_charge(model)
            )
        if failure.kind == "budget":
            return failure, why(error)
        text = clip(f"{self._name(model)}: {why(error)}", limits.NOTE_CHARS)
        if ask.probe is None or failure.charge or not failure.is_refusal:  # else it is the probe's answer
            self._journal.state.briefing = failure.briefing or self._journal.state.briefing
            self._note_no_turn(ask)
            self._journal.add("retry", text=text, charge=failure.charge, model=self._name(model))
        return failure, text

    def _note_no_turn(self, ask: Ask) -> None:
        if not ask.aside:
            self._steps.note_no_turn(self._journal.state)

    def _name(self, model: int) -> str:
        return self._journal.exchange.settings.models[model]

    def _lost_charge(self, model: int) -> Charge:
        charge = Charge(model=self._name(model), day=workflow.now().date())
        bill(self._journal, charge, answered=False)
        return charge
