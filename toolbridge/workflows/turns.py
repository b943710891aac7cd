"""Getting one turn from a model: attempts, fallback and the bill."""

from collections import Counter
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import limits, names
from toolbridge.records.runs import SpendRow
from toolbridge.records.tasks import Scope, Turn, TurnFailure, TurnTask
from toolbridge.records.text import clip
from toolbridge.records.usage import Charge, Spend

from .fallback import Fallback
from .journal import Journal
from .transcript import Transcript
from .waiting import GRACE, HEARTBEAT_TIMEOUT, Waiter, label, lacked_key, why

_UNUSABLE_TURNS = 5


class Turns:
    def __init__(self, journal: Journal, transcript: Transcript, waiter: Waiter, scope: Scope) -> None:
        self._journal, self._transcript, self._waiter, self._scope = journal, transcript, waiter, scope

    async def next(self, *, wrap_up: bool = False) -> Turn | None:
        """`None` if the run was halted, or went over its budget, first. Fails the run if no model answers."""
        journal, exchange = self._journal, self._journal.exchange
        settings = exchange.settings
        if self._transcript.size > settings.context_budget:
            self._transcript.compact("The conversation outgrew its context budget")
        phase: Literal["first", "later", "wrap_up"] = "later" if exchange.result.steps else "first"
        fallback = Fallback(len(settings.models), exchange.model, settings.model_patience)
        unusable: Counter[int] = Counter()
        while not (journal.halt or self.over_budget):
            exchange.model = fallback.model
            try:
                return await self._attempt("wrap_up" if wrap_up else phase)
            except ActivityError as error:
                failure, text = self._failed(error)
            if failure.kind == "overflow" and self._transcript.compact(
                "The model's context window overflowed"
            ):
                continue
            # An outage is ridden out, but a model that keeps billing for unusable turns is not.
            unusable[exchange.model] += bool(failure.charge and failure.charge.usage)
            final = failure.kind != "transient" or unusable[exchange.model] >= _UNUSABLE_TURNS
            at = fallback.after_failure(workflow.now(), final=final, retry_after=failure.retry_after)
            if at is None:
                raise ApplicationError(f"No model answered. {text}", type="ModelUnreachable")
            while workflow.now() < at and not journal.halt:
                await self._waiter.until(lambda: False, {min(at, exchange.deadline or at): "Retry the model"})
        return None

    @property
    def over_budget(self) -> bool:
        """Over the whole run. A cost that is unknown cannot be shown to be under the cap."""
        cap = self._journal.exchange.settings.max_cost
        return cap is not None and ((cost := self._journal.state.spend.total.cost) is None or cost >= cap)

    async def _attempt(self, phase: Literal["first", "later", "wrap_up"]) -> Turn | None:
        journal, state, exchange = self._journal, self._journal.state, self._journal.exchange
        step = state.step + 1
        known, new = self._transcript.delta()
        activity = workflow.start_activity(
            names.MODEL,
            TurnTask(scope=self._scope, step=step, model=exchange.model, phase=phase, known=known, new=new),
            result_type=Turn,
            activity_id=f"{step}-model",
            summary=label(f"Step {step} · {exchange.settings.models[exchange.model]}"),
            start_to_close_timeout=exchange.settings.model_timeout + 6 * GRACE,  # and the `key` hooks
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        if not await self._waiter.finished(activity):
            journal.add("retry", text="The model's turn was abandoned.", charge=self._lost_charge())
            return None
        turn: Turn = activity.result()
        state.step = step
        exchange.result.steps += 1
        self._bill(turn.charge, answered=True)
        self._transcript.append(turn.message)
        self._transcript.mark_mirrored()
        journal.add(
            "turn", text=turn.message.text, calls=turn.message.calls, charge=turn.charge, latency=turn.latency
        )
        return turn

    def _failed(self, error: ActivityError) -> tuple[TurnFailure, str]:
        exchange, cause = self._journal.exchange, error.cause
        if isinstance(cause, ApplicationError) and cause.type == TurnFailure.__name__:
            failure = TurnFailure.model_validate(cause.details[0])
            if failure.charge:
                self._bill(failure.charge, answered=False)
        else:
            failure = TurnFailure(kind="transient", charge=None if lacked_key(error) else self._lost_charge())
        text = clip(f"{exchange.settings.models[exchange.model]}: {why(error)}", limits.NOTE_CHARS)
        self._journal.add("retry", text=text, charge=failure.charge)
        return failure, text

    def _lost_charge(self) -> Charge:
        exchange = self._journal.exchange
        charge = Charge(model=exchange.settings.models[exchange.model], day=workflow.now().date())
        self._bill(charge, answered=False)
        return charge

    def _bill(self, charge: Charge, *, answered: bool) -> None:
        state, spend = self._journal.state, Spend.of(charge, answered=answered)
        self._journal.exchange.result.spend += spend
        day = charge.day.isoformat()
        for row in state.spend.rows:
            if (row.model, row.day) == (charge.model, day):
                row.spend += spend
                return
        state.spend.rows.append(SpendRow(agent=state.agent, model=charge.model, day=day, spend=spend))
