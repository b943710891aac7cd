"""A chat's life: the messages that it is sent, their receipts, interrupts, and closing when it is idle.

An interrupt is a queued message with `interrupt` set. While one waits, `Journal.halt` stops all other work.
"""

from datetime import datetime

from temporalio import workflow

from toolbridge.records import limits
from toolbridge.records.base import digest
from toolbridge.records.messages import AssistantMessage, Message, UserMessage
from toolbridge.records.runs import OTHER_CHAT, ChatMessage, HistoryMessage, QueueLoad, Receipt, Result
from toolbridge.records.text import clip
from toolbridge.records.undo import UndoNews
from toolbridge.workflows.compat import Change

from .journal import Journal

_REMEMBERED_MESSAGES = 10_000
_ANSWER_FIELDS = ("text", "output", "stopped", "failure", "handed_to", "staff", "files")


def seed(journal: Journal, history: list[HistoryMessage]) -> list[Message]:
    """Gives the messages for the transcript. They are only text: they have no calls, and approve nothing."""
    messages: list[Message] = []
    if history and history[0].role == "assistant":  # some vendors want the user to speak first
        messages.append(UserMessage(text="An earlier conversation follows.", notice=True))
    for said in history:
        messages.append((UserMessage if said.role == "user" else AssistantMessage)(text=said.content))
        journal.add("seeded", role=said.role, text=said.content)
    return messages


def receive(journal: Journal, say: ChatMessage) -> None:
    """Queue a message, once for each ID."""
    state = journal.state
    known = state.receipts.get(say.id)
    if known and not known.refusal:
        return
    state.receipts.pop(say.id, None)  # a refused message may be sent again
    refusal = _refusal(journal, say)
    state.receipts[say.id] = Receipt(digest=say.digest, refusal=refusal, origin=say.origin)
    if len(state.receipts) > _REMEMBERED_MESSAGES:
        del state.receipts[next(iter(state.receipts))]
    if refusal:
        journal.add("notice", text=f"A message was refused. {refusal}")
    else:
        if say.interrupt and not journal.format.has(Change.INTERRUPT):  # format 1 only queued it
            say.interrupt = None
        if say.files and not journal.format.has(Change.FILES):
            say.files = None
            journal.add("notice", text="A worker of an earlier release dropped this message's files.")
        say.preview = None
        state.queue.append(say)


def _refusal(journal: Journal, say: ChatMessage) -> str | None:
    state = journal.state
    if state.idle_timeout is None:
        return "This ID belongs to a run that is not a chat."
    if say.agent not in (None, state.agent) or say.context_digest not in (None, digest(state.context)):
        return OTHER_CHAT
    return QueueLoad(closing=state.closing).plus(state.queue).refusal(say)


def idle_until(journal: Journal) -> datetime | None:
    """When a chat that has nothing to do will close. `None` if it has work, or its time has come."""
    state = journal.state
    if state.queue or state.closing or journal.cancelled or not state.idle_timeout:
        return None
    state.idle_since = state.idle_since or journal.now()
    if state.takeover and state.takeover.expires_at:  # it goes back to its agent first, and is idle from then
        return state.takeover.expires_at
    closes_at = state.idle_since + state.idle_timeout
    state.closing = journal.now() >= closes_at
    return None if state.closing else closes_at


def mark_answered(journal: Journal) -> None:
    """Note where the current message's events lie. Its `answer` must be the next event."""
    state = journal.state
    if receipt := state.receipts.get(journal.exchange.message_id):
        receipt.first_event, receipt.last_event = state.asked_at, state.events
        receipt.run_id, receipt.inert = workflow.info().run_id, journal.exchange.inert


def answer_earlier(journal: Journal, answer: Result) -> None:
    """The messages that waited for staff before this one get its answer, each with its own record."""
    shared = {name: getattr(answer, name) for name in _ANSWER_FIELDS}
    for each in journal.exchange.earlier or ():
        if receipt := journal.state.receipts.get(each.message_id):
            receipt.first_event, receipt.last_event = each.first_event, journal.state.events
            receipt.run_id = workflow.info().run_id
        result = each.result.model_copy(update={**shared, "calls": [], "calls_omitted": True})
        journal.add("answer", message_id=each.message_id, result=result)


def hear_of_undo(journal: Journal, news: UndoNews) -> None:
    state = journal.state
    if news.id not in (state.undone or ()):
        state.undone = {**(state.undone or {}), news.id: clip(news.text, limits.NOTE_CHARS)}
        journal.add("notice", text=state.undone[news.id])


def news_for_model(journal: Journal) -> list[UserMessage]:
    """Taken just before a turn, since nothing may come between calls and their results."""
    undone = journal.state.undone or {}
    news = [UserMessage(text=f"[{text}]", notice=True) for text in undone.values() if text]
    undone.update(dict.fromkeys(undone))
    return news
