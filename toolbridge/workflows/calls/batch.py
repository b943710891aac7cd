"""The calls of one turn: their order, and the results that they leave in the transcript."""

from toolbridge.records import limits
from toolbridge.records.calls import Call
from toolbridge.records.decisions import Request
from toolbridge.records.messages import ToolResult
from toolbridge.records.state import OpenCall, Stage
from toolbridge.records.tasks import Review
from toolbridge.records.text import clip
from toolbridge.records.turns import Turn
from toolbridge.workflows.journal import Journal

from .approval import Judge
from .machine import CallLife

_CALL_BYTES_IN_RESULT = 16_000  # more would store every tool result in history a third time


class Calls:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.lives = [CallLife(journal, call) for call in journal.state.calls]
        self.judge = Judge(journal, self.lives)

    @property
    def finished(self) -> bool:
        return all(life.call.stage is Stage.DONE for life in self.lives)

    @property
    def requests(self) -> list[Request]:
        return [life.call.request for life in self.lives if life.call.request]

    def open(self, turn: Turn) -> None:
        journal, now = self._journal, self._journal.now()
        for asked, plan in zip(turn.message.calls, turn.plans, strict=True):
            record = Call(
                id=asked.id,
                tool=asked.name,
                arguments=plan.args,
                written=clip(asked.arguments, limits.NOTE_CHARS) if plan.problem or plan.repaired else None,
                step=journal.state.step,
                asked_by=turn.charge.model,
                started_at=now,
            )
            call = OpenCall(record=record, policy=plan.policy, key=plan.key, entered_at=now)
            journal.state.calls.append(call)
            self.lives.append(life := CallLife(journal, call))
            if plan.problem:
                life.finish("error" if plan.app_failed else "invalid", plan.problem)

    def advance(self) -> None:
        """Make every move that needs no I/O, in call order."""
        stages = None
        while stages != (stages := [life.call.stage for life in self.lives]):
            for life in self.lives:
                self._advance(life)
                if life.call.stage is not Stage.DONE and not self._journal.exchange.settings.parallel_calls:
                    break

    def _advance(self, life: CallLife) -> None:
        if life.call.stage is Stage.PLANNED:
            life.begin()
        if life.call.stage is Stage.REVIEWING_EDIT and self._journal.halt:
            self.judge.edit_reviewed(life, Review(status="refused", text="the run is stopping."))
        if life.call.stage is Stage.SHARING:
            first = next(other.record for other in self.lives if other.record.id == life.record.shared_from)
            if first.outcome:
                life.share(first.outcome, first.result)
        life.tick()

    def close(self) -> list[ToolResult]:
        """One result for each call, in call order."""
        exchange, results = self._journal.exchange, []
        for life in self.lives:
            record, policy = life.record, life.call.policy
            had_effect = policy is not None and policy.effect != "read" and not record.is_error
            results.append(
                ToolResult(
                    call_id=record.id,
                    text=record.result,
                    is_error=record.is_error,
                    consequential=had_effect or bool(record.requests),
                )
            )
            exchange.result.errors += record.is_error
            if not exchange.result.calls_omitted:
                exchange.result.calls.append(record)
                exchange.result_bytes += len(record.to_json())
                if exchange.result_bytes > _CALL_BYTES_IN_RESULT:
                    exchange.result.calls, exchange.result.calls_omitted = [], True
        self.lives.clear()
        self._journal.state.calls.clear()
        return results
