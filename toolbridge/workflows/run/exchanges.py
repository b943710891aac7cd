"""The beginning and the end of an exchange, which is one user message and the work that answers it."""

from temporalio import workflow

from toolbridge.records.files import FileRef
from toolbridge.records.messages import UserMessage
from toolbridge.records.runs import ChatMessage, Result, Stopped
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.text import clip
from toolbridge.records.turns import UNREAD, Attachment, Prepared
from toolbridge.workflows.compat import Change
from toolbridge.workflows.model.transcript import Transcript, keep_long_text

from . import chat, regenerating
from .billing import note_reset
from .journal import Journal
from .preparation import prepare
from .screening import seed_history
from .state import Awaiting, Exchange
from .visibility import Visibility
from .waiting import Waiter


class Exchanges:
    def __init__(
        self, journal: Journal, transcript: Transcript, waiter: Waiter, visibility: Visibility
    ) -> None:
        self.journal, self.state = journal, journal.state
        self.transcript, self.waiter, self.visibility = transcript, waiter, visibility

    async def prepared(self, settings: AgentSettings) -> Prepared | None:
        """`None` if the run was cancelled first."""
        if self.state.undo:  # no model reads its prompt
            return Prepared()
        failure = await seed_history(self.journal, self.waiter, self.transcript)
        if self.state.unseeded:
            return failure
        return await prepare(self.journal, self.waiter, settings, self.state.queue[0])

    def begin(self, say: ChatMessage, settings: AgentSettings, prepared: Prepared) -> None:
        state, text = self.state, say.text if prepared.text is None else prepared.text
        deadlines = [workflow.now() + settings.deadline if settings.deadline else None]
        deadlines.append(state.parent.deadline if state.parent else None)
        state.exchange = Exchange(
            message_id=say.id,
            prompt=clip(text, 500),
            settings=settings,
            deadline=min(filter(None, deadlines), default=None),
            began_at=workflow.now() if self.journal.format.is_current else None,
            inert=self.journal.format.is_current or None,
            blocked=prepared.blocked is not None or None,
            result=Result(text=prepared.blocked or "", failure=prepared.failure),
        )
        state.exchange.adopt(settings, prepared)
        if prepared.instructions is not None:
            state.instructions = prepared.instructions
        state.idle_since = None
        state.asked_at = state.events
        if self.journal.format.has(Change.SCREENING):
            state.unguarded = not settings.may_guard_messages or None
            if not (state.title or state.step or text == UNREAD):
                self.visibility.name_after(text)
        self.journal.add("message", text=text, files=say.files, replaces=say.replaces)
        self.visibility.unanswered(None)
        if prepared.blocked is None and prepared.failure is None:
            self._mark_files_as_earlier(but=say.files or [])
            if say.replaces:
                self.transcript.append(regenerating.begin(state, state.exchange, say))
            self._add_message(text, say.files or [], prepared.attachments or [])

    def follow_up(self, settings: AgentSettings, prepared: Prepared) -> None:
        """A message follows one that waits for staff. If no guard passes it, it ends by itself."""
        state, before, asked_at = self.state, self.journal.exchange, self.state.asked_at
        self.begin(state.queue.pop(0), settings, prepared)
        if prepared.blocked is None and prepared.failure is None:
            waiting = Awaiting(message_id=before.message_id, first_event=asked_at, result=before.result)
            self.journal.exchange.earlier = [*(before.earlier or ()), waiting]
        else:
            self.deliver("failed" if prepared.failure else "blocked")
            state.exchange, state.asked_at = before, asked_at

    def deliver(self, stopped: Stopped) -> Result:
        state, exchange = self.state, self.journal.exchange
        exchange.result.stopped, exchange.result.handed_to = stopped, state.handed_to
        if self.journal.format.has(Change.SHORT_COSTS):
            # Resets are otherwise noticed only when a call moves, and this run may have made none.
            self.waiter.resets.look()
            note_reset(self.journal)
        chat.answer_earlier(self.journal, exchange.result)
        chat.mark_answered(self.journal)
        self.journal.add(
            "answer", result=exchange.result.model_copy(update={"calls": [], "calls_omitted": True})
        )
        state.exchange = None
        if state.idle_timeout:
            self.visibility.spent()
            self.visibility.unanswered(None if stopped in ("done", "interrupted") else stopped)
        return exchange.result

    def _mark_files_as_earlier(self, but: list[FileRef]) -> None:
        if self.state.files and self.journal.format.has(Change.EARLIER_FILES):
            kept = (file for file in self.state.files if all(file.digest != new.digest for new in but))
            self.state.files = [file.model_copy(update={"earlier": True}) for file in kept]

    def _add_message(self, text: str, files: list[FileRef], read: list[Attachment]) -> None:
        """What the model is told of each file follows by itself, so that a vendor can refuse it alone."""
        by_name = {(each.file.digest, each.file.name): each for each in read}
        attachments = [by_name.get((file.digest, file.name)) or Attachment(file=file) for file in files]
        self.transcript.append(UserMessage(text=text, files=[each.file for each in attachments] or None))
        for each in attachments:
            if each.whole:
                keep_long_text(self.state, each.whole)
            if warning := each.file.warning:
                self.journal.warn(warning)
            if told := each.text or (warning and f"[{warning}]"):
                self.transcript.append(UserMessage(text=told, notice=True))
