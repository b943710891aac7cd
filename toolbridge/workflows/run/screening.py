"""Passing the guards the text that no turn has reached yet: a chat's `history`, and its queued messages."""

import asyncio
from datetime import timedelta
from functools import partial

from temporalio import workflow
from temporalio.exceptions import ActivityError

from toolbridge.records import limits, names
from toolbridge.records.runs import ChatMessage, HistoryMessage
from toolbridge.records.text import excerpt
from toolbridge.records.turns import UNREAD, Prepared, Screened, ScreenTask
from toolbridge.temporal.priorities import FIRST_TURN_PRIORITY
from toolbridge.workflows.activities import HEARTBEAT_TIMEOUT, HOOK_RETRIES, why
from toolbridge.workflows.compat import Change
from toolbridge.workflows.model.transcript import Transcript

from . import chat
from .journal import Journal
from .state import State
from .waiting import Waiter


async def seed_history(journal: Journal, waiter: Waiter, transcript: Transcript) -> Prepared | None:
    """Gives a failure for the message that waits, if the guards failed. The next message tries again."""
    if not (history := journal.state.unseeded):
        return None
    screening = _screen(journal, history, "Guard the chat's history")
    try:
        if not await waiter.finished(screening):
            return None
        screened = screening.result()
    except ActivityError as error:
        screened = Screened(failure=why(error))
    if screened.failure:
        return Prepared(text=UNREAD, failure=f"The chat's history could not be guarded. {screened.failure}")
    journal.state.unseeded = None
    transcript.append(*chat.seed(journal, screened.applied_to(history)))
    return None


class QueuePreviews:
    """People read a queued message before they decide, so its guard cannot wait for its turn."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._asked: set[str] = set()

    def keep_up(self) -> None:
        state = self._journal.state
        if state.exchange and not is_unguarded(state) and self._journal.format.has(Change.SCREENING):
            for say in state.queue:
                if say.preview is None and say.id not in self._asked:
                    self._asked.add(say.id)
                    said = HistoryMessage(role="user", content=say.text)
                    screening = _screen(self._journal, [said], "Guard a queued message")
                    screening.add_done_callback(partial(_keep_preview, say))


def _keep_preview(say: ChatMessage, screening: "asyncio.Future[Screened]") -> None:
    if not (screening.cancelled() or screening.exception() or screening.result().failure):
        say.preview = excerpt(screening.result().changed.get(0, say.text).strip(), limits.QUEUED_CHARS_SHOWN)


def is_unguarded(state: State) -> bool:
    """As far as the run knows from its latest message. Until it knows, no waiting message is shown."""
    return not state.exchange.settings.may_guard_messages if state.exchange else bool(state.unguarded)


def as_shown(state: State, say: ChatMessage) -> ChatMessage:
    text = (
        excerpt(say.text.strip(), limits.QUEUED_CHARS_SHOWN) if is_unguarded(state) else say.preview or UNREAD
    )
    return say.model_copy(update={"text": text, "preview": None})


def _screen(journal: Journal, said: list[HistoryMessage], summary: str) -> "asyncio.Future[Screened]":
    return workflow.start_activity(
        names.SCREEN,
        ScreenTask(scope=journal.scope(), said=said),
        result_type=Screened,
        summary=summary,
        start_to_close_timeout=timedelta(minutes=30),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=HOOK_RETRIES,
        priority=FIRST_TURN_PRIORITY,
    )
