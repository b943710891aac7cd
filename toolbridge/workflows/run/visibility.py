"""What a run shows to the outside without being asked: memos, search attributes and current details."""

from __future__ import annotations

import json
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.common import (
    SearchAttributeKey,
    SearchAttributePair,
    SearchAttributeUpdate,
    TypedSearchAttributes,
)

from toolbridge.presentation.decisions import decided_labels
from toolbridge.presentation.handoffs import takeover_text
from toolbridge.presentation.requests import KINDS, details
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.callbacks import Wait
from toolbridge.records.decisions import Request
from toolbridge.records.handoffs import Holding
from toolbridge.records.runs import OpenRequests, QueueLoad, Title, title_of
from toolbridge.records.text import clip, visible
from toolbridge.records.usage import cost_text
from toolbridge.temporal.labels import fenced
from toolbridge.workflows.compat import Change

from .facts import rules

if TYPE_CHECKING:
    from .journal import Journal

AGENT = SearchAttributeKey.for_keyword(names.AGENT_ATTRIBUTE)
WAITING = SearchAttributeKey.for_keyword(names.WAITING_ATTRIBUTE)
ENDING = SearchAttributeKey.for_keyword(names.ENDING_ATTRIBUTE)
EXPIRES = SearchAttributeKey.for_datetime(names.EXPIRES_ATTRIBUTE)
INDEX = SearchAttributeKey.for_keyword_list(names.INDEX_ATTRIBUTE)

_MEMO_BYTES = 24_000
_INDEX_ENTRIES = 135  # an attribute holds 2 KB
_DETAILED = 3
_LISTED_WAITS = 10
_DETAIL_CHARS = 1200


class Visibility:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._shown = None if journal.state.has_calls else version_of(OpenRequests())
        self._awaited = ""
        self._queue_load = self.queue_load() if workflow.info().continued_run_id else QueueLoad()

    def waiting_for(self, requests: list[Request], waits: list[Wait], *, subagent: bool = False) -> None:
        """Publish the lists' and the inbox's view of this run, if it has changed."""
        awaited = OpenRequests(requests=requests, waits=waits[:_LISTED_WAITS] or None)
        if self._shown == (version := version_of(awaited) + names.SUBAGENT * subagent):
            return
        self._shown = version
        workflow.upsert_memo(
            {names.REQUESTS_MEMO: _memo_of(awaited), names.SPEND_MEMO: self._journal.state.spend}
        )
        if requests:
            kind = "in_doubt" if any(request.kind == "in_doubt" for request in requests) else "approval"
            due = min(request.expires_at or request.opened_at for request in requests)
            self._set(WAITING.value_set(kind), EXPIRES.value_set(due))
        elif waits:
            kind = names.PAUSED if any(wait.paused for wait in waits) else names.CALLBACK
            self._set(WAITING.value_set(kind), EXPIRES.value_set(min(wait.until for wait in waits)))
        elif subagent:
            self._set(WAITING.value_set(names.SUBAGENT), EXPIRES.value_unset())
        else:
            self._set(WAITING.value_unset(), EXPIRES.value_unset())
        parts = [*map(_instructions, requests[:_DETAILED]), *map(_how_to_complete, waits[:_DETAILED])]
        if more := len(requests) + len(waits) - len(parts):
            parts.append(f"{more} more: `toolbridge show` lists them.")
        self._awaited = "\n\n".join(parts)
        self.progressed()

    def show_holding(self) -> None:
        """While the agent is being stopped, its calls say what the chat waits for."""
        state, takeover = self._journal.state, self._journal.state.takeover
        holding = Holding(
            handed_to=state.handed_to,
            takeover=takeover,
            had_staff=bool(state.staff and state.staff.term) or None,
        )
        workflow.upsert_memo({names.HOLDING_MEMO: holding, names.SPEND_MEMO: state.spend})
        if not state.has_calls:
            self._set(WAITING.value_set(names.STAFF) if takeover else WAITING.value_unset())
        if (index := _index_with_tools(self._journal)) != list(
            workflow.info().typed_search_attributes.get(INDEX, ())
        ):
            workflow.upsert_search_attributes([INDEX.value_set(index)])
        self.progressed()

    def name_after(self, first_message: str) -> None:
        self._journal.state.title = title = title_of(first_message)
        workflow.upsert_memo({names.TITLE_MEMO: Title(text=title)})
        self.progressed()

    def progressed(self) -> None:
        state = self._journal.state
        progress = f"Step {state.step}. Cost so far: {cost_text(state.spend.total)}"
        progress += "\n\nIt has read untrusted text, so its effects need a person." if state.untrusted else ""
        parts = [
            state.title and fenced(visible(state.title)),
            progress,
            _holder(self._journal),
            self._awaited,
        ]
        workflow.set_current_details("\n\n".join(filter(None, parts)))

    def queue_load(self) -> QueueLoad:
        """One short message that is about to be taken is left out, which spares most messages two writes."""
        state, load = self._journal.state, QueueLoad(closing=self._journal.state.closing)
        passing = state.exchange is None and len(state.queue) == 1 and len(state.queue[0].text) < 10_000
        return load if passing or not state.idle_timeout else load.plus(state.queue)

    def show_queue(self) -> None:
        if self._journal.format.has(Change.QUEUE_MEMO) and self._queue_load != (load := self.queue_load()):
            self._queue_load = load
            workflow.upsert_memo({names.QUEUE_MEMO: load})

    def spent(self) -> None:
        workflow.upsert_memo({names.SPEND_MEMO: self._journal.state.spend})

    def unanswered(self, how: str | None) -> None:
        """A chat's latest message ended this way with no answer. `None` takes that back."""
        shown = workflow.info().typed_search_attributes.get(ENDING)
        if how != shown and self._journal.format.has(Change.CHAT_ENDING):
            self._set(ENDING.value_set(how) if how else ENDING.value_unset())

    def ended(self, how: str) -> None:
        self.spent()
        self._set(ENDING.value_set(how))

    def _set(self, *updates: SearchAttributeUpdate[Any]) -> None:
        """Each write costs a Temporal action, so only changes are written, and tools only along with them."""
        current = workflow.info().typed_search_attributes
        wanted = (*updates, AGENT.value_set(self._journal.state.agent))
        if changes := [update for update in wanted if current.get(update.key) != update.value]:
            if (index := _index_with_tools(self._journal)) != list(current.get(INDEX, ())):
                changes.append(INDEX.value_set(index))
            workflow.upsert_search_attributes(changes)


class _TooLarge(OpenRequests):
    version: str
    """Differs whenever the requests do, so that a reader knows when to ask for them again."""


def version_of(awaited: OpenRequests) -> str:
    requests = [
        (request.id, request.votes, *(str(step.after) for step in request.escalations or ()))
        for request in awaited.requests
    ]
    return digest(
        requests, [(wait.workflow_id, wait.call_id, str(wait.until)) for wait in awaited.waits or ()]
    )[:16]


def _memo_of(awaited: OpenRequests) -> OpenRequests:
    if len(awaited.to_json()) <= _MEMO_BYTES:
        return awaited
    return _TooLarge(complete=False, waits=awaited.waits, version=version_of(awaited))


def attributes_for_child(journal: Journal, agent: str) -> TypedSearchAttributes:
    """It has this run's context, so a search that finds this run finds it."""
    own_tools = _tool_entries(journal)
    index = [
        entry for entry in workflow.info().typed_search_attributes.get(INDEX, ()) if entry not in own_tools
    ]
    attributes = TypedSearchAttributes([SearchAttributePair(AGENT, agent)])
    return attributes.updated(SearchAttributePair(INDEX, index)) if index else attributes


def carried_attributes(journal: Journal) -> TypedSearchAttributes:
    """For the next execution, which will not know the tools that this one called."""
    current, index = workflow.info().typed_search_attributes, _index_with_tools(journal)
    return current.updated(SearchAttributePair(INDEX, index)) if index else current


def tool_entry(tool: str) -> str:
    """What the index holds for a run that has called the tool."""
    return digest("tool", tool)[:12]


def _index_with_tools(journal: Journal) -> list[str]:
    """Empty for a run that started without the attribute, since it may not be registered."""
    index = list(workflow.info().typed_search_attributes.get(INDEX, ()))
    return list(dict.fromkeys(index + _tool_entries(journal)))[:_INDEX_ENTRIES] if index else []


def _tool_entries(journal: Journal) -> list[str]:
    finished = (event.call.known_tool for event in journal.events if event.call)
    under_way = (call.record.tool for call in journal.state.calls if call.policy)
    return [tool_entry(tool) for tool in dict.fromkeys([*finished, *under_way]) if tool]


def after_decisions(journal: Journal) -> str:
    """Ends the label of a model's turn. A signal has no label, and a denial starts nothing else."""
    since_turn = takewhile(lambda event: event.kind not in ("turn", "message"), reversed(journal.events))
    told = [words for event in since_turn if event.call for words in decided_labels(event.call)]
    return f" · after {', '.join(told)}" if told else ""


def _holder(journal: Journal) -> str:
    state = journal.state
    lines = [f"The agent {state.handed_to} has it now."] if state.handed_to else []
    if takeover := state.takeover:
        lines += [takeover_text(takeover), takeover.reason]
    return fenced(visible(" ".join(lines).strip())) if lines else ""


def _instructions(request: Request) -> str:
    signal: dict[str, object] = {"request_id": request.id, "by": "YOUR NAME"}
    if request.kind == "approval":
        heading = f"Waiting for approval ({len(request.votes)} of {request.quorum})"
        signal["action"] = "approve"
        other = 'To deny, send `"action": "deny"` and a `"reason"`.'
    else:
        heading = KINDS[request.kind].question
        signal |= {"action": "resolve", "happened": True}
        other = 'If it did not, send `"happened": false`, and it runs again unless the run is stopping.'
    if request.groups:
        signal["groups"] = ["YOUR GROUP"]
    about = (detail.text for detail in details(request, without={"agent", "votes"}))
    whole = "\n".join([request.preview, json.dumps(request.args, ensure_ascii=False, indent=2), *about])
    seen = visible(whole[: _DETAIL_CHARS + 1])
    if len(seen) > _DETAIL_CHARS:
        other += " The call is cut short above: read all of it in the console before you decide."
    how = f"Send the signal `{names.DECIDE}` with:\n\n{fenced(json.dumps(signal, indent=2))}\n\n{other}"
    if (given := rules.get(None)) and given.check:
        how = "Only signed decisions count, so decide it in the console."
    return f"**{heading}**\n\n{fenced(clip(seen, _DETAIL_CHARS))}\n\n{how}"


def _how_to_complete(wait: Wait) -> str:
    if wait.paused:
        why = fenced(visible(f"{wait.tool}: {wait.note}"))
        return f"**Paused**\n\n{why}\n\n`toolbridge resume` lets it go on."
    attempt = {"attempt": wait.attempt} if wait.attempt else {}
    signal = json.dumps({"call_id": wait.call_id, **attempt, "result": "WHAT CAME OF IT"}, indent=2)
    return (
        f"**Waiting for a callback until {wait.until:%Y-%m-%d %H:%M} UTC**\n\n"
        f"{fenced(visible(f'{wait.tool}: {wait.note}'))}\n\n"
        f"Send the signal `{names.COMPLETE}` with:\n\n{fenced(signal)}\n\n"
        'If nothing happened, send `"error"` in place of `"result"`.'
    )
