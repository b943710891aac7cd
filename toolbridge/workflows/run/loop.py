"""The agent loop."""

from datetime import datetime
from itertools import takewhile
from typing import Literal

from toolbridge.records import limits
from toolbridge.records.messages import ToolResult, UserMessage
from toolbridge.records.runs import Result, Stopped
from toolbridge.records.turns import Turn
from toolbridge.workflows.activities import MessageFailed
from toolbridge.workflows.calls import transfers
from toolbridge.workflows.calls.driver import CallDriver
from toolbridge.workflows.calls.machine import OpenCall
from toolbridge.workflows.calls.turn import Calls
from toolbridge.workflows.compat import Change
from toolbridge.workflows.model.requests import AgentMissing
from toolbridge.workflows.model.steps import Steps
from toolbridge.workflows.model.transcript import Transcript
from toolbridge.workflows.model.turns import Turns
from toolbridge.workflows.released import conversion
from toolbridge.workflows.released.replay import ReleasedDriver

from . import chat, regenerating
from .billing import note_reset, over_budget
from .cancellation import CancellationRecord
from .continuation import Continuation
from .exchanges import Exchanges
from .handoffs import Handoffs
from .journal import Journal
from .screening import QueuePreviews
from .takeover import Takeovers
from .visibility import Visibility
from .waiting import Waiter

_Outcome = Literal[Stopped, "taken_over"] | None
"""Why the agent has stopped work on a message. `None` if the run was cancelled."""
_REPAIRS = 2
_SAY_SOMETHING = "Your last turn had no text and no tool call. Call a tool, or give your answer."
_WRAP_UP = "You have no tool calls left. Answer now with what you know, and say what is not done."


class Loop:
    """Asks the model, runs its calls, and asks again, until each of the user's messages has an answer."""

    def __init__(self, journal: Journal) -> None:
        self.journal, self.state = journal, journal.state
        self.transcript = Transcript(journal)
        self.steps = Steps()
        self.visibility = Visibility(journal)
        self.cancellation = CancellationRecord(journal)
        self.waiter = Waiter(journal, self._before_waiting)
        self.previews = QueuePreviews(journal)
        self.takeovers = Takeovers(journal, self.transcript, self.waiter, self.visibility)
        self._handoffs = Handoffs(journal, self.transcript, self.waiter, self.visibility)
        self._exchanges = Exchanges(journal, self.transcript, self.waiter, self.visibility)
        self._turns = Turns(journal, self.transcript, self.waiter, self.steps)
        self._continuation = Continuation(journal, self.transcript, self.visibility)
        self.driver: CallDriver | ReleasedDriver = conversion.driver_for(
            journal, self.waiter, self.visibility
        )
        journal.format.on_moving_up = self._move_up

    def _before_waiting(self) -> None:
        self.visibility.show_queue()
        if note_reset(self.journal):
            self.visibility.spent()
        self.cancellation.write_if_due()

    def _move_up(self) -> None:
        assert isinstance(self.driver, ReleasedDriver)
        self.driver = conversion.move_up(self.journal, self.waiter, self.visibility, self.driver)

    @property
    def calls(self) -> Calls:
        """For queries, which also read an execution that has not moved up to today's format."""
        if isinstance(self.driver, CallDriver):
            return self.driver.calls
        return Calls(self.journal, conversion.converted(self.state))

    async def serve(self) -> Result | None:
        """Answer each message in order. Returns the last answer, or `None` if cancelled."""
        result = Result(stopped="done")
        while self.state.exchange or await self._take_message():
            self.previews.keep_up()
            stopped = await self._answer_or_fail()
            if stopped is None:
                return None
            result = self._exchanges.deliver(stopped)
        answered = not (self.state.queue or self.state.idle_timeout)
        return result if answered or not self.journal.cancelled else None

    async def _answer_or_fail(self) -> Stopped | None:
        result = self.journal.exchange.result
        try:
            if result.failure:
                raise MessageFailed(result.failure, type="HookFailed")
            return await (self._carry_out_undo() if self.state.undo else self._answer())
        except MessageFailed as failure:
            if not self.state.idle_timeout:
                raise
            result.failure = failure.message
            return "failed"

    async def _carry_out_undo(self) -> Stopped:
        assert self.state.undo is not None
        if not self.state.has_calls:
            self.calls.open_order(self.state.undo)
        await self._finish_calls()
        self.journal.exchange.result.text = self.state.messages[-1].text
        return "done"

    async def _answer(self) -> Stopped | None:
        """By whoever has the chat. The message stays open while that changes."""
        while True:
            await self._finish_calls()
            await self._leave_to_staff()
            if self.journal.exchange.result.staff:
                return "done"
            try:
                stopped = await self._agents_answer()
            except AgentMissing:
                self.journal.exchange.unprepared = True
                continue
            if stopped != "taken_over":
                return stopped

    async def _leave_to_staff(self) -> None:
        """Until they answer, or the chat is the agent's again. They must see each new message at once."""
        state = self.state
        while self._keep_takeover_up() and not (self.journal.cancelled or self.journal.exchange.blocked):
            exchange = self.journal.exchange
            if exchange.result.staff:
                return
            if not state.queue or len(exchange.earlier or ()) >= limits.QUEUED_MESSAGES:
                self._continue_if_long()
                await self.waiter.until(self.waiter.next_signal(), self.takeovers.alarms)
            elif settings := await self._handoffs.settings():
                prepared = await self._exchanges.prepared(settings)
                if prepared and state.takeover and not exchange.result.staff:
                    self._exchanges.follow_up(settings, prepared)

    def _keep_takeover_up(self) -> bool:
        """No call may be open. True if the chat is not the agent's."""
        self.takeovers.agent_has_stopped()
        self.takeovers.keep_time()
        return self.state.takeover is not None

    async def _agents_answer(self) -> _Outcome:
        exchange = self.journal.exchange
        while True:
            await self._finish_calls()
            self._continue_if_long()
            if self.state.takeover:
                return self._why_halted() if self.journal.cancelled or exchange.blocked else "taken_over"
            await self._handoffs.get_ready()
            if self.journal.halt and (exchange.unprepared or self.state.unguarded_part):
                return self._why_halted()
            if exchange.is_out_of_steps and not self.journal.halt:
                return await self._wrap_up()
            self.transcript.append(*chat.news_for_model(self.journal))
            turn = await self._turns.next()
            if turn is None:
                return self._why_halted()
            self.visibility.progressed()
            if turn.message.calls:
                regenerating.check_effects(exchange, turn)
                self.driver.open(turn)
            elif _is_empty(turn) and self.journal.format.has(Change.EMPTY_TURNS):
                if stopped := self._after_empty_turn():
                    return stopped
            elif turn.problem is None or (turn.stop == "invalid_output" and exchange.repairs == _REPAIRS):
                return self._conclude(turn)
            else:
                exchange.repairs += turn.stop == "invalid_output"
                self._tell_model(turn.problem)

    def _after_empty_turn(self) -> Stopped | None:
        """Ask again, or else end. Silence is an answer only after calls that did what was asked."""
        exchange, since_asked = self.journal.exchange, self.transcript.since_request()
        since_calls = takewhile(lambda m: not isinstance(m, ToolResult), reversed(since_asked))
        asked_again = sum(m.text == _SAY_SOMETHING for m in since_calls)
        if asked_again < _REPAIRS and not exchange.is_out_of_steps:
            self._tell_model(_SAY_SOMETHING)
            return None
        self.journal.add("notice", text="The model gave no answer: its last turn had no text and no call.")
        return "done" if any(isinstance(m, ToolResult) and not m.is_error for m in since_asked) else "empty"

    async def _finish_calls(self) -> None:
        while self.state.has_calls:
            self.driver.advance()
            if self.driver.finished:
                transfer = transfers.chosen(self.state.calls)
                self.transcript.append(*self.driver.close())
                if transfer:
                    self._transfer(transfer)
            else:
                self._continue_if_long()
                await self.driver.wait()

    def _transfer(self, call: OpenCall) -> None:
        reason = call.record.arguments.get("reason", "")
        if agent := call.policy and call.policy.transfer and call.policy.transfer.agent:
            self._handoffs.transfer(agent, reason)
        else:
            self.takeovers.ask_for_person(reason)

    async def _wrap_up(self) -> _Outcome:
        if self.journal.exchange.settings.wrap_up and not over_budget(self.journal):
            self._tell_model(_WRAP_UP)
            turn = await self._turns.next(wrap_up=True)
            if turn is None:
                return self._why_halted()
            if (stopped := self._conclude(turn)) != "done":
                return stopped
        return "max_steps"

    def _why_halted(self) -> _Outcome:
        halt = self.journal.halt
        if halt == "taken_over" and self.state.parent:
            return "interrupted"
        return (
            None
            if halt == "cancelled"
            else halt or ("budget" if self.journal.exchange.out_of_budget else "max_cost")
        )

    def _conclude(self, turn: Turn) -> Stopped:
        result = self.journal.exchange.result
        result.text, result.output = turn.message.text, turn.output
        return "truncated" if turn.stop == "over_limit" else turn.stop

    def _tell_model(self, text: str) -> None:
        self.transcript.append(UserMessage(text=text, notice=True))
        self.journal.add("notice", text=text)

    async def _take_message(self) -> bool:
        while wakes := await self._idle_until():
            self._continue_if_long()
            alarms = self.takeovers.alarms or {wakes: "Close the idle chat"}
            await self.waiter.until(self.waiter.next_signal(), alarms)
        state = self.state
        wanted = state.queue and not self.journal.cancelled
        settings = await self._handoffs.settings() if wanted else None
        if settings and (prepared := await self._exchanges.prepared(settings)):
            self._exchanges.begin(state.queue.pop(0), settings, prepared)
            self.takeovers.judge(settings)
        return state.exchange is not None

    async def _idle_until(self) -> datetime | None:
        if self.takeovers.needs_settings and (settings := await self._handoffs.settings()):
            self.takeovers.judge(settings)
        self._keep_takeover_up()
        return chat.idle_until(self.journal)

    def _continue_if_long(self) -> None:
        # A cancellation, or one that is on its way from a parent, would not be carried.
        if (
            self.driver.idle
            and self.takeovers.idle
            and not (self.journal.cancelled or self.journal.halt_above)
        ):
            self._continuation.take_if_due()


def _is_empty(turn: Turn) -> bool:
    return turn.stop == "done" and not turn.message.text.strip()
