"""A sub-agent keeping its parent told of what it waits for."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from toolbridge.records import limits, names
from toolbridge.records.children import SubagentUpdate
from toolbridge.records.decisions import Request
from toolbridge.records.runs import OpenRequests
from toolbridge.records.usage import Spend

from .journal import Journal
from .visibility import version_of

_BYTES_AT_ONCE = limits.PLANNED_TURN_BYTES // 2 // limits.CHILDREN_PER_TURN  # a share of a parent's payload
# A parent cannot continue as new while a child is open, so its children's updates must fit one history.
_BYTES_IN_ALL = 1_500_000


class ParentLink:
    """One update is on its way at a time, so each need only hold what has changed."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._latest = OpenRequests(), Spend()
        self._told = None if journal.state.has_calls else self._latest[0]
        """What the parent has, or `None` if that is not known."""
        self._version = self._told and version_of(self._told)
        self._count = 0
        self.sending: list[asyncio.Future[Any]] = []

    def tell(self, awaited: OpenRequests, spend: Spend) -> None:
        self._latest = awaited, spend
        if all(sent.done() for sent in self.sending) and self._version != version_of(awaited):
            self.sending = [asyncio.create_task(self._catch_up())]

    async def _catch_up(self) -> None:
        parent = self._journal.state.parent
        assert parent is not None
        while self._version != (version := version_of(self._latest[0])):
            self._version, update = version, self._update(parent.call_id)
            if self._journal.state.told_bytes < 2 * _BYTES_IN_ALL:
                self._journal.state.told_bytes += len(update.to_json())
                with suppress(FailureError):  # the parent was terminated
                    await workflow.get_external_workflow_handle(parent.workflow_id).signal(
                        names.CHILD, update
                    )

    def _update(self, call_id: str) -> SubagentUpdate:
        (awaited, spend), state, told = self._latest, self._journal.state, self._told or OpenRequests()
        has_room = state.told_bytes < _BYTES_IN_ALL
        requests, waits = (_that_fit(awaited.requests), awaited.waits or []) if has_room else ([], [])
        kept = {r.id for r in requests if r in told.requests} | {
            w.id for w in waits if w in (told.waits or ())
        }
        self._told = OpenRequests(requests=requests, waits=waits).model_copy(deep=True)
        self._count += 1
        return SubagentUpdate(
            workflow_id=self._journal.workflow_id,
            call_id=call_id,
            order=(workflow.now(), self._count),
            requests=[request for request in requests if request.id not in kept],
            waits=[wait for wait in waits if wait.id not in kept],
            unchanged=sorted(kept) or None,
            more=not (has_room and awaited.complete and len(requests) == len(awaited.requests)) or None,
            settled={r.id: state.settled[r.id] for r in told.requests if r.id in state.settled},
            spend=spend,
        )


def _that_fit(requests: list[Request]) -> list[Request]:
    size = 0
    for count, request in enumerate(requests):
        if (size := size + len(request.to_json())) > _BYTES_AT_ONCE:
            return requests[:count]
    return requests
