"""Handing a run to another agent, whose settings, hooks and guards then apply to the same conversation."""

from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import limits, names
from toolbridge.records.messages import Cursor, Message, UserMessage, latest_prompt, without_native
from toolbridge.records.runs import ChatMessage
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.text import clip
from toolbridge.records.turns import UNREAD, Prepared, Reread, RereadTask
from toolbridge.temporal.priorities import LATER_TURN_PRIORITY
from toolbridge.workflows.activities import HEARTBEAT_TIMEOUT, HOOK_RETRIES, MessageFailed, why
from toolbridge.workflows.model.transcript import Transcript

from .journal import Journal
from .preparation import load_settings, prepare
from .state import Handed, Unguarded
from .visibility import Visibility
from .waiting import Waiter


class Handoffs:
    def __init__(
        self, journal: Journal, transcript: Transcript, waiter: Waiter, visibility: Visibility
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._transcript, self._waiter, self._visibility = transcript, waiter, visibility

    def transfer(self, agent: str, reason: str) -> None:
        """No call may be open, since a call is planned, signed and run as one agent's."""
        state = self._state
        steps = {**(state.handed.steps if state.handed else {}), state.active_agent: state.own_steps}
        state.handed = Handed(agent=agent, at_step=state.step, steps=steps)
        state.unguarded_part, state.unguarded = Unguarded(), None
        if exchange := state.exchange:
            exchange.unprepared, exchange.handed_at = True, exchange.result.steps
        self._journal.add("transfer", agent=agent, text=clip(reason, limits.NOTE_CHARS))
        self._visibility.show_holding()

    async def settings(self) -> AgentSettings | None:
        """Those of the agent that has the run. `None` if it was cancelled first."""
        try:
            return await load_settings(self._journal, self._waiter)
        except ApplicationError:
            if (gone := self._state.handed_to) is None:
                raise
        first = self._state.agent
        self.transfer(first, text := f"The agent {gone} is no longer served, so {first} has the chat again.")
        self._transcript.append(UserMessage(text=f"[{text}]", notice=True))
        return await load_settings(self._journal, self._waiter)

    async def get_ready(self) -> None:
        """Before each turn. The run is halted if it returns with any of this left to do."""
        if self._journal.exchange.unprepared and not self._journal.halt:
            await self._prepare_again()
        if self._state.unguarded_part and not self._journal.halt:
            await self._guard_earlier(self._state.unguarded_part)

    async def _prepare_again(self) -> None:
        journal, exchange = self._journal, self._journal.exchange
        say = ChatMessage.model_construct(id=exchange.message_id, text=latest_prompt(self._state.messages))
        settings = await self.settings()
        if not (settings and (prepared := await prepare(journal, self._waiter, settings, say))):
            return
        exchange.adopt(settings, prepared)
        exchange.model, exchange.unprepared, exchange.out_of_budget = 0, None, None
        exchange.count_time_from(exchange.began_at or journal.now())
        if prepared.instructions is not None:
            self._state.instructions = prepared.instructions
        self._keep_as_guarded(prepared)
        journal.heed_guard(prepared.blocked)
        if prepared.failure:
            raise MessageFailed(prepared.failure, type="HookFailed")

    def _keep_as_guarded(self, prepared: Prepared) -> None:
        """After a failure the message stays whole, and is among the earlier ones when the next one comes."""
        if prepared.text is not None and not prepared.failure and (place := self._transcript.request) >= 0:
            files = {"files": None} if prepared.text == UNREAD else {}
            self._replace(
                {place: self._state.messages[place].model_copy(update={"text": prepared.text, **files})}
            )
            self._journal.exchange.prompt = clip(prepared.text, 500)

    async def _guard_earlier(self, part: Unguarded) -> None:
        """Nothing changes until every page has passed, so after a failure the next message tries again."""
        state = self._state
        if self._journal.exchange.settings.guards_input:
            notes = [] if part.staff_only else [state.summary or "", *state.effects]
            pages = [await self._reread(part, part.after, notes)]
            while (last := pages[-1]) and last.more:
                pages.append(await self._reread(part, last.end, []))
            if last is None:
                return
            for page in filter(None, pages):
                self._replace(page.changed)
                if page.notes:  # compaction writes its note again from these
                    state.summary, state.effects = page.notes[0] or None, page.notes[1:]
        state.unguarded_part = None

    async def _reread(self, part: Unguarded, after: Cursor, notes: list[str]) -> Reread | None:
        task = RereadTask(
            scope=self._journal.scope(),
            after=after,
            but=self._transcript.request,
            staff_only=part.staff_only,
            notes=notes,
        )
        reading = workflow.start_activity(
            names.REREAD,
            task,
            result_type=Reread,
            summary="Guard what staff wrote"
            if part.staff_only
            else "Guard the conversation for its new agent",
            start_to_close_timeout=timedelta(minutes=30),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=HOOK_RETRIES,
            priority=LATER_TURN_PRIORITY,
        )
        try:
            page: Reread | None = reading.result() if await self._waiter.finished(reading) else None
        except ActivityError as error:
            page = Reread(end=after, failure=why(error))
        if page and page.failure:
            raise MessageFailed(
                f"The earlier messages could not be guarded. {page.failure}", type="HookFailed"
            )
        return page

    def _replace(self, changed: dict[int, Message]) -> None:
        if changed:
            messages = [changed.get(place, message) for place, message in enumerate(self._state.messages)]
            self._transcript.replace(without_native(messages))
