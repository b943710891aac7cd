"""What a run shows to the outside without being asked: memos, search attributes and current details."""

import json
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from toolbridge.records import names
from toolbridge.records.decisions import OpenRequests, Request
from toolbridge.records.text import clip, visible
from toolbridge.records.usage import dollars
from toolbridge.temporal.labels import fenced

from .journal import Journal

AGENT = SearchAttributeKey.for_keyword(names.AGENT_ATTRIBUTE)
WAITING = SearchAttributeKey.for_keyword(names.WAITING_ATTRIBUTE)
ENDING = SearchAttributeKey.for_keyword(names.ENDING_ATTRIBUTE)
EXPIRES = SearchAttributeKey.for_datetime(names.EXPIRES_ATTRIBUTE)

_MEMO_BYTES = 24_000
_DETAILED_REQUESTS = 3
_DETAIL_CHARS = 1200


class Visibility:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._requests: list[tuple[str, int]] | None = None if journal.state.calls else []
        self._awaited = ""

    def waiting_for(self, requests: list[Request]) -> None:
        """Publish the inbox's view of this run, if it has changed."""
        if self._requests == (shown := [(request.id, len(request.votes)) for request in requests]):
            return
        self._requests = shown
        memo = OpenRequests(requests=requests)
        if len(memo.to_json()) > _MEMO_BYTES:
            memo = OpenRequests(complete=False)
        workflow.upsert_memo({names.REQUESTS_MEMO: memo, names.SPEND_MEMO: self._journal.state.spend})
        if requests:
            kind = "in_doubt" if any(request.kind == "in_doubt" for request in requests) else "approval"
            due = min(request.expires_at or request.opened_at for request in requests)
            self._set(WAITING.value_set(kind), EXPIRES.value_set(due))
        else:
            self._set(WAITING.value_unset(), EXPIRES.value_unset())
        self._awaited = "\n\n".join(map(_instructions, requests[:_DETAILED_REQUESTS]))
        if len(requests) > _DETAILED_REQUESTS:
            self._awaited += (
                f"\n\n{len(requests) - _DETAILED_REQUESTS} more: `toolbridge approvals` lists them."
            )
        self.progressed()

    def progressed(self) -> None:
        state = self._journal.state
        progress = f"Step {state.step}. Cost so far: {dollars(state.spend.total.cost)}"
        workflow.set_current_details(f"{progress}\n\n{self._awaited}".strip())

    def spent(self) -> None:
        workflow.upsert_memo({names.SPEND_MEMO: self._journal.state.spend})

    def ended(self, how: str) -> None:
        self.spent()
        self._set(ENDING.value_set(how))

    def _set(self, *updates: SearchAttributeUpdate[Any]) -> None:
        """Each write costs a Temporal action, so only changes are written."""
        current = workflow.info().typed_search_attributes
        wanted = (*updates, AGENT.value_set(self._journal.state.agent))
        if changes := [update for update in wanted if current.get(update.key) != update.value]:
            workflow.upsert_search_attributes(changes)


def _instructions(request: Request) -> str:
    signal: dict[str, object] = {"request_id": request.id, "by": "YOUR NAME"}
    if request.kind == "approval":
        heading = f"Waiting for approval ({len(request.votes)} of {request.quorum})"
        signal["action"] = "approve"
        other = 'To deny, send `"action": "deny"` and a `"reason"`.'
    else:
        heading = "In doubt: did this happen?"
        signal |= {"action": "resolve", "happened": True}
        other = 'If it did not, send `"happened": false`, and it runs again.'
    whole = f"{request.preview}\n{json.dumps(request.args, ensure_ascii=False, indent=2)}"
    seen = visible(whole[: _DETAIL_CHARS + 1])
    if len(seen) > _DETAIL_CHARS:
        other += " The call is cut short above: read all of it in the console before you decide."
    return (
        f"**{heading}**\n\n{fenced(clip(seen, _DETAIL_CHARS))}\n\n"
        f"Send the signal `{names.DECIDE}` with:\n\n{fenced(json.dumps(signal, indent=2))}\n\n{other}"
    )
